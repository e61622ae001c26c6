//! Reads the cluster with the user's own rights, and notes what those do not show.
//!
//! It first finds the namespaces that a change may reach: from the nodes' reports, and from the pods and workloads of the
//! whole cluster if the user may list them. Only those namespaces are then read in full.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};
use kube::api::ListParams;
use serde_json::Value as Json;

use super::change::Change;
use super::preview::{ConfigMapPreview, Preview};
use super::reach::{Workloads, is_rolled, reach, reported_namespaces};
use super::stages::Delivery;
use super::touch::{Touch, keys_for};
use crate::api::annotations::{Annotations, Defaults};
use crate::api::{NodeReport, Report};
use crate::attributes::consumers::origin_of;
use crate::client::explain::explain;
use crate::client::{
    ApiError, CsiPod, CustomApi, Name, NamespacedClient, Pods, UNFINISHED, WholeObjects, WorkloadKind, if_found,
    namespace_metadata,
};
use crate::model::document::{objects, text};
use crate::model::text::{listed, quoted};
use crate::model::{is_namespace, is_object_name};
use crate::protect::{CRON_JOB, Workload};
use crate::release::Releases;

const MOST_CONFIG_MAPS: usize = 1000;
const AT_ONCE: usize = 8;

/// What a ConfigMap's own namespace tells.
#[derive(Default)]
struct Home {
    defaults: Defaults,
    reports: Vec<Report>,
}

struct Survey {
    api: WholeObjects,
    not_seen: Vec<String>,
}

/// `client` has the namespace of the objects that name none. With `replaces`, each manifest is the whole object.
pub async fn preview(
    client: &NamespacedClient,
    documents: &[Json],
    replaces: bool,
    shows_values: bool,
) -> Result<Preview, String> {
    let mut survey = Survey { api: WholeObjects(client.client()), not_seen: Vec::new() };
    let changes = survey.changes(config_maps_in(documents, client.name())?, replaces).await?;
    let moving = Vec::from_iter(changes.iter().filter(|change| change.may_reach_pods()));
    let mut homes = BTreeMap::new();
    for namespace in BTreeSet::from_iter(moving.iter().map(|change| &change.name.0)) {
        homes.insert(namespace.clone(), survey.home(namespace).await?);
    }
    let in_file = workloads_in(documents, client.name());
    let mut namespaces = survey.namespaces_with_users(&moving).await?;
    for change in &moving {
        namespaces.insert(change.name.0.clone());
        namespaces.extend(reported_namespaces(change, &homes[&change.name.0].reports));
        let uses_it =
            |namespace, all: &[Workload]| all.iter().any(|it| Touch::of(&it.template, namespace, change).is_some());
        namespaces.extend(in_file.iter().filter(|(namespace, all)| uses_it(namespace, all)).map(|(it, _)| it.clone()));
    }
    let live = survey.workloads(namespaces, &moving).await?;
    let has_seen_all = survey.not_seen.is_empty();

    let mut config_maps = Vec::new();
    for change in &changes {
        let Some(Home { defaults, reports }) = homes.get(&change.name.0).filter(|_| change.may_reach_pods()) else {
            config_maps.push(ConfigMapPreview::of(change, Default::default(), None, &Defaults::new(), shows_values));
            continue;
        };
        let reach = reach(change, &live, &in_file, reports);
        // Charts change a label with every version.
        if change.keys.is_empty() && !change.is_new() && reach.reached.is_empty() {
            config_maps.push(ConfigMapPreview::of(change, reach, None, defaults, shows_values));
            continue;
        }
        let is_used = !has_seen_all || !reach.reached.is_empty() || !reach.spared.is_empty();
        let release = Releases::with(client.client()).read(&change.name).await;
        let release =
            survey.unless_forbidden(if_found(release), "ConfigReleases", &change.name.0, "the stages are unknown")?;
        let delivery = release.map_or(Delivery::Unknown, |stored| {
            Delivery::of(change, stored.flatten().as_ref().map(|stored| &stored.release), is_used)
        });
        config_maps.push(ConfigMapPreview::of(change, reach, Some(delivery), defaults, shows_values));
    }
    let secrets = objects(documents).filter(|object| object["kind"] == "Secret").count();
    survey.not_seen.extend((secrets > 0).then(|| format!("the file's {secrets} Secret(s) are not compared")));
    Ok(Preview { config_maps, not_seen: survey.not_seen })
}

fn namespace_of<'a>(object: &'a Json, default: &'a str) -> &'a str {
    object["metadata"]["namespace"].as_str().filter(|name| !name.is_empty()).unwrap_or(default)
}

fn config_maps_in<'a>(documents: &'a [Json], default_namespace: &str) -> Result<BTreeMap<Name, &'a Json>, String> {
    let mut all = BTreeMap::new();
    for object in objects(documents).filter(|object| object["kind"] == "ConfigMap") {
        let namespace = namespace_of(object, default_namespace);
        let name = text(&object["metadata"]["name"]);
        if !is_namespace(namespace) || !is_object_name(name) {
            let name = quoted(&format!("{namespace}/{name}"));
            return Err(format!("ConfigMap {name} needs a name and a namespace of lower-case letters, digits and '-'"));
        }
        if all.insert((namespace.into(), name.into()), object).is_some_and(|earlier| earlier != object) {
            return Err(format!("ConfigMap {namespace}/{name} is there twice, with differences; remove one"));
        }
    }
    match all.len() {
        0 => Err("the manifests have no ConfigMap".into()),
        1..=MOST_CONFIG_MAPS => Ok(all),
        _ => Err(format!("the manifests have more than {MOST_CONFIG_MAPS} ConfigMaps; give fewer at a time")),
    }
}

/// Each kind of workload, with the path of its API group and its plural.
fn kinds() -> impl Iterator<Item = (&'static str, &'static str, String)> {
    let rolling = WorkloadKind::ALL.into_iter().map(|kind| (kind.name(), "/apis/apps/v1", kind.plural()));
    rolling.chain([CRON_JOB, "Job"].map(|kind| (kind, "/apis/batch/v1", format!("{}s", kind.to_lowercase()))))
}

/// Any other Job is known by its pods or its CronJob, or is over.
fn with_kind(kind: &str, object: Json) -> Option<(&str, Json)> {
    (kind != "Job" || object["spec"]["suspend"] == true).then_some((kind, object))
}

pub(super) fn workloads_in(documents: &[Json], default_namespace: &str) -> Workloads {
    let mut by_namespace = BTreeMap::<_, Vec<_>>::new();
    for object in objects(documents).filter(|object| is_namespace(namespace_of(object, default_namespace))) {
        if let Some((kind, ..)) = kinds().find(|(kind, ..)| object["kind"] == *kind) {
            by_namespace
                .entry(namespace_of(object, default_namespace))
                .or_default()
                .extend(with_kind(kind, object.clone()));
        }
    }
    by_namespace.into_iter().map(|(namespace, all)| (namespace.into(), Workload::all(all, Vec::new()))).collect()
}

impl Survey {
    async fn changes(&self, manifests: BTreeMap<Name, &Json>, replaces: bool) -> Result<Vec<Change>, String> {
        let change = async |((namespace, name), manifest): (Name, &Json)| {
            let live = self.api.get(&format!("/api/v1/namespaces/{namespace}/configmaps"), &name).await;
            let live = live.map_err(|error| explain("ConfigMaps", &namespace, &error))?.unwrap_or_default();
            let subject = format!("ConfigMap {namespace}/{name}");
            Change::of((namespace, name), manifest, live, replaces).map_err(|cause| format!("{subject}: {cause}"))
        };
        stream::iter(manifests).map(change).buffered(AT_ONCE).try_collect().await
    }

    async fn home(&mut self, namespace: &str) -> Result<Home, String> {
        let mut home = Home::default();
        let metadata = namespace_metadata(&self.api.0, namespace).await;
        match self.unless_forbidden(metadata, "Namespace object", namespace, "its csi-cm/validate is not checked")? {
            Some(Some(metadata)) => {
                home.defaults = Annotations::new(metadata.annotations.unwrap_or_default()).into_defaults()
            }
            Some(None) => self.not_seen.push(format!("namespace {namespace} does not exist; check -n")),
            None => {}
        }
        let scope =
            CustomApi::<NodeReport>::namespaced(&self.api.0, namespace).objects(ListParams::default().limit(250));
        let listed = if_found(scope.for_each(|report| home.reports.push(report.status)).await);
        let loss = "pods of namespaces that you may not read are missing";
        let is_partial = |report: &Report| report.incomplete || report.groups.iter().any(|group| group.unlisted > 0);
        match self.unless_forbidden(listed, "NodeReports", namespace, loss)? {
            Some(None) => self.not_seen.push(format!("the nodes write no reports, so {loss}")),
            _ if home.reports.iter().any(is_partial) => {
                self.not_seen.push(format!("a node's report on namespace {namespace} is incomplete, so some {loss}"))
            }
            _ => {}
        }
        Ok(home)
    }

    /// Those in which a pod or a workload has one of the ConfigMaps, as far as the user may list the whole cluster.
    async fn namespaces_with_users(&mut self, changes: &[&Change]) -> Result<BTreeSet<String>, String> {
        let mut found = BTreeSet::new();
        if changes.is_empty() {
            return Ok(found);
        }
        let listed = async {
            let mut note_pod = |pod: CsiPod| {
                let mut origins = pod.volumes.iter().filter_map(|volume| origin_of(&pod, volume));
                if origins.any(|(options, _)| changes.iter().any(|it| keys_for(&options.config_map, it).is_some())) {
                    found.insert(pod.namespace);
                }
            };
            Pods::unfinished(self.api.0.clone()).for_each(|pod| note_pod(pod.into())).await?;
            for (kind, group, plural) in kinds() {
                let if_user = |object: Json| {
                    let namespace = text(&object["metadata"]["namespace"]).to_owned();
                    let workload = Workload::all(vec![with_kind(kind, object)?], Vec::new()).pop()?;
                    let has = |change: &&Change| {
                        Touch::of(&workload.template, &namespace, change).is_some()
                            || workload.rolling_kind().is_some_and(|kind| is_rolled(change, kind, &workload.object))
                    };
                    changes.iter().any(has).then_some(namespace)
                };
                found.extend(self.api.summaries(&format!("{group}/{plural}"), ListParams::default(), if_user).await?);
            }
            Ok::<_, ApiError>(())
        };
        match listed.await {
            Err(error) if error.code == Some(403) => self.not_seen.push(
                "you may not list the pods and workloads of all namespaces. So of other namespaces, only the pods that \
                 nodes report are found, and no workload without pods, none that only names the ConfigMap in \
                 csi-cm/rollout, and no volume that selects from all namespaces"
                    .into(),
            ),
            listed => listed.map_err(|error| format!("cannot list the cluster's pods and workloads: {error}"))?,
        }
        Ok(found)
    }

    /// Leaves out the namespaces that may not be read.
    async fn workloads(&mut self, namespaces: BTreeSet<String>, changes: &[&Change]) -> Result<Workloads, String> {
        let read = async |namespace: String| (workloads_of(&self.api, &namespace, changes).await, namespace);
        let mut workloads = Workloads::new();
        let mut forbidden = Vec::new();
        for (read, namespace) in stream::iter(namespaces).map(read).buffered(AT_ONCE).collect::<Vec<_>>().await {
            match read {
                Ok(all) => _ = workloads.insert(namespace, all),
                Err(error) if error.code == Some(403) => forbidden.push(namespace),
                Err(error) => return Err(explain("pods and workloads", &namespace, &error)),
            }
        }
        if !forbidden.is_empty() {
            self.not_seen.push(format!(
                "you may not read the pods and workloads of namespace {}. So only their csi-cm volumes are found, and not \
                 which keys they use or whether they roll",
                listed(forbidden)
            ));
        }
        Ok(workloads)
    }

    /// `None` if the user may not read it. `loss` says what follows from that.
    fn unless_forbidden<T>(
        &mut self,
        read: Result<T, ApiError>,
        kind: &str,
        namespace: &str,
        loss: &str,
    ) -> Result<Option<T>, String> {
        match read {
            Err(error) if error.code == Some(403) => {
                let sentence = format!("you may not read the {kind} of namespace {namespace}, so {loss}");
                if !self.not_seen.contains(&sentence) {
                    self.not_seen.push(sentence);
                }
                Ok(None)
            }
            read => read.map(Some).map_err(|error| explain(kind, namespace, &error)),
        }
    }
}

async fn workloads_of(api: &WholeObjects, namespace: &str, changes: &[&Change]) -> Result<Vec<Workload>, ApiError> {
    let mut objects = Vec::new();
    for (kind, group, plural) in kinds() {
        let path = format!("{group}/namespaces/{namespace}/{plural}");
        objects.extend(api.summaries(&path, ListParams::default(), |object| with_kind(kind, object)).await?);
    }
    // A rollout replaces a workload's other pods too, so their names are kept.
    let slim = |mut pod: Json| {
        pod["status"].take();
        if !changes.iter().any(|change| Touch::of(&pod, namespace, change).is_some()) {
            pod["spec"].take();
        }
        Some(pod)
    };
    let path = format!("/api/v1/namespaces/{namespace}/pods");
    Ok(Workload::all(objects, api.summaries(&path, ListParams::default().fields(UNFINISHED), slim).await?))
}
