//! What `status` and `wait` read of a namespace. All of it needs only the built-in role `view`.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::ResourceQuota;
use kube::Api;
use kube::api::{GetParams, ListParams, LogParams, VersionMatch};
use kube::core::Request;
use serde::de::IgnoredAny;
use serde_json::Value as Json;

use super::edition::Edition;
use super::reverts::{Content, Past};
use crate::api::{CustomResource, NodeReport, Report};
use crate::client::{
    ApiError, ConfigMaps, CsiPod, CustomApi, Informer, JsonEndpoint, JsonObject, NamespacedClient, Object, Pods, Scope,
    Summarised, TypedEndpoint, UNFINISHED, WorkloadKind, if_found, namespace_labels, source, timed,
};
use crate::model::writers::COMMIT_MANAGER;
use crate::model::{ALL_NAMESPACES, Choice, Origin, Quantity, ResourceVersion, Snapshot};
use crate::release::Releases;
use crate::release::rules::{OwnedContent, Release};
use crate::support::budget::Budget;

pub(super) const PAGE_SIZE: u32 = 250;
/// An API server that cannot reach a kubelet keeps trying for far longer.
const PROBE_PATIENCE: Duration = Duration::from_secs(2);
/// Each earlier version of a ConfigMap takes a request.
pub(super) const MOST_EARLIER_VERSIONS: usize = 50;
const REPORT_COUNT: &str = "count/nodereports.config.csi-cm";

impl NamespacedClient {
    pub(super) async fn config_map(&self, name: &str) -> Result<Informer<Edition>, ApiError> {
        let scope = source::scope(self.client(), &Origin::named(self.name(), name), &Budget::fixed().tenant(""));
        self.informer(scope, |config_map| Some(Edition::of(&config_map))).await
    }

    /// As it is now, or as it was at that version of the cluster. The API server keeps those for five minutes or more.
    pub(super) async fn read_config_map(
        &self,
        name: &str,
        at: Option<ResourceVersion>,
    ) -> Result<Option<Edition>, ApiError> {
        let mut selection = source::selection(&Choice::Name(name.into()));
        if let Some(version) = at {
            selection = selection.at(&version.to_string()).matching(VersionMatch::Exact);
        }
        let all = ConfigMaps::new(self.client(), Some(self.name()), &Budget::fixed().tenant(""));
        let mut found = None;
        Scope::new(all, selection).for_each(|config_map| found = Some(Edition::of(&config_map))).await?;
        Ok(found)
    }

    /// The versions before this one, as far as the API server and the history have them. What cannot be read is unknown.
    pub(super) async fn past(&self, edition: &Edition, release: Option<&Release>) -> Past {
        let name = (self.name().to_owned(), edition.target.name.clone());
        let mut past = Past::default();
        let mut oldest = edition.target.version;
        while !past.is_whole && past.contents.len() < MOST_EARLIER_VERSIONS {
            match self.read_config_map(&name.1, Some(ResourceVersion(oldest.0.saturating_sub(1)))).await {
                Ok(Some(earlier)) => {
                    oldest = earlier.target.version;
                    past.contents.push(Content::from(&earlier));
                }
                Ok(None) => past.is_whole = true,
                Err(_) => break,
            }
        }
        let Some(release) = release else { return past };
        let releases = Releases::with(self.client());
        for revision in release.revisions.iter().rev().filter(|revision| revision.version < oldest) {
            let read = releases.content(&name, release.uid_of(revision), revision, &Budget::fixed().tenant("")).await;
            let Ok(Some(OwnedContent { snapshot, owners })) = read else { continue };
            let saved = owners.unwrap_or_default().remove(COMMIT_MANAGER).unwrap_or_default();
            past.contents.push(Content { snapshot: Snapshot { saved, ..snapshot }, labels: revision.labels.clone() });
        }
        past
    }

    /// Whether the controller is about to try a failed release again, because a ConfigMap that failed with it has changed.
    pub(super) async fn has_changed_group(&self, release: &Release) -> bool {
        let releases = Releases::with(self.client());
        for member in release.stopping().flat_map(|failure| &failure.group) {
            let Ok(Some(config_map)) = self.read_config_map(&member.name, None).await else { continue };
            let Ok(Some(theirs)) = releases.read(&(self.name().into(), member.name.clone())).await else { continue };
            if theirs.release.attempt > member.attempt || config_map.target.version > theirs.release.config_map_version
            {
                return true;
            }
        }
        false
    }

    /// Names a quota that refuses a further node's report. One that may not be read cannot be named.
    pub(super) async fn quota_on_reports(&self) -> Result<Option<String>, ApiError> {
        match timed(Api::<ResourceQuota>::namespaced(self.client(), self.name()).list(&ListParams::default())).await {
            Err(error) if error.code == Some(403) => Ok(None),
            quotas => Ok(quotas?.iter().find(|quota| refuses_reports(quota)).map(|quota| {
                let name = quota.metadata.name.as_deref().unwrap_or_default();
                format!(
                    "the ResourceQuota {name} allows no further NodeReports, so pods may have it unseen; raise its {REPORT_COUNT} above the number of nodes"
                )
            })),
        }
    }

    /// The nodes' reports, without the groups that name other ConfigMaps.
    pub(super) async fn reports(&self, config_maps: BTreeSet<String>) -> Result<Informer<Arc<Report>>, ApiError> {
        let summary = move |NodeReport { status: mut report, .. }| {
            report.groups.retain(|group| group.state.config_map.as_ref().is_none_or(|name| config_maps.contains(name)));
            Some(Arc::new(report))
        };
        self.informer(self.report_api().objects(ListParams::default().limit(PAGE_SIZE)), summary).await
    }

    /// The unfinished pods that have an inline CSI volume, or use one of these ConfigMaps in another way.
    pub(super) async fn pods(&self, config_maps: BTreeSet<String>) -> Result<Informer<Arc<CsiPod>>, ApiError> {
        let counts =
            move |pod: &Arc<CsiPod>| !pod.volumes.is_empty() || !pod.other_config_maps.is_disjoint(&config_maps);
        let summary = move |pod| Some(Arc::new(CsiPod::from(pod))).filter(&counts);
        self.informer(self.unfinished_pods(), summary).await
    }

    pub(super) fn unfinished_pods(&self) -> Scope<Pods> {
        Scope::new(self.all_pods(), ListParams::default().limit(PAGE_SIZE).fields(UNFINISHED))
    }

    /// `None` for the client of all namespaces.
    pub fn one_namespace(&self) -> Option<&str> {
        (self.name() != ALL_NAMESPACES).then(|| self.name())
    }

    pub(super) fn custom_objects<K: CustomResource>(&self) -> Scope<TypedEndpoint<K>> {
        let client = self.client();
        let api =
            self.one_namespace().map_or_else(|| CustomApi::all(&client), |its| CustomApi::namespaced(&client, its));
        api.objects(ListParams::default().limit(PAGE_SIZE))
    }

    /// Without the copies that pods are pinned to.
    pub(super) fn config_maps(&self, choice: &Choice) -> Scope<ConfigMaps> {
        let origin = Origin { namespace: self.name().into(), choice: choice.clone() };
        source::scope(self.client(), &origin, &Budget::fixed().tenant(""))
    }

    pub(super) async fn workloads<T: Summarised + 'static>(
        &self,
        kind: WorkloadKind,
        summarise: fn(WorkloadKind, &Json) -> Option<T>,
    ) -> Result<Informer<T>, ApiError> {
        let path = format!("/apis/apps/v1/namespaces/{}/{}", self.name(), kind.plural());
        let scope = Scope::new(JsonEndpoint::new(self.client(), path), ListParams::default().limit(PAGE_SIZE));
        let summary = move |JsonObject::<Json, Json> { metadata, spec, status }| {
            summarise(kind, &serde_json::json!({"metadata": metadata, "spec": spec, "status": status}))
        };
        self.informer(scope, summary).await
    }

    pub(super) async fn pod(&self, name: &str) -> Result<CsiPod, ApiError> {
        self.all_pods().get(name, &GetParams::default(), CsiPod::from).await
    }

    pub(super) async fn whole_pod(&self, name: &str) -> Result<Json, ApiError> {
        let request = Request::new(self.path("pods")).get(name, &GetParams::default());
        timed(self.client().request(request.map_err(kube::Error::BuildRequest)?)).await
    }

    pub(super) async fn label(&self, name: &str) -> Result<Option<String>, ApiError> {
        Ok(namespace_labels(&self.client(), self.name()).await?.and_then(|mut labels| labels.remove(name)))
    }

    /// A node that has no report here has an empty one.
    pub(super) async fn report(&self, node: &str) -> Result<Report, ApiError> {
        if node.is_empty() {
            return Ok(Report::default());
        }
        Ok(if_found(self.report_api().get(node).await)?.unwrap_or_default().status)
    }

    /// The `resourceVersion` of the ConfigMap that changed last. `None` if there is none.
    pub(super) async fn newest_version(&self, choice: &Choice) -> Result<Option<ResourceVersion>, ApiError> {
        let all = JsonEndpoint::<IgnoredAny>::new(self.client(), self.path("configmaps")).metadata_only();
        let scope = Scope::new(all, source::selection(choice));
        let mut newest = None;
        scope.for_each(|config_map| newest = newest.max(Some(config_map.version()))).await?;
        Ok(newest)
    }

    /// The role `view` cannot read nodes. But asking for none of the pod's log makes the API server look its node up,
    /// and gets 404 if that is deleted.
    pub(super) async fn has_lost_its_node(&self, pod: &CsiPod) -> bool {
        let nothing =
            LogParams { container: Some(pod.first_container.clone()), tail_lines: Some(0), ..Default::default() };
        let Ok(request) = Request::new(self.path("pods")).logs(&pod.name, &nothing) else { return false };
        let reply = tokio::time::timeout(PROBE_PATIENCE, timed(self.client().request_text(request))).await;
        matches!(reply, Ok(Err(error)) if error.is_not_found(&pod.node))
    }

    fn report_api(&self) -> CustomApi<NodeReport> {
        CustomApi::namespaced(&self.client(), self.name())
    }

    pub(super) fn all_pods(&self) -> Pods {
        Pods::new(self.client(), self.one_namespace(), &Budget::fixed().tenant(""))
    }

    pub(super) fn path(&self, resource: &str) -> String {
        if self.name() == ALL_NAMESPACES {
            format!("/api/v1/{resource}")
        } else {
            format!("/api/v1/namespaces/{}/{resource}", self.name())
        }
    }
}

/// The API server also refuses while it has not counted them.
fn refuses_reports(quota: &ResourceQuota) -> bool {
    let hard = quota.spec.as_ref().and_then(|spec| spec.hard.as_ref()?.get(REPORT_COUNT));
    let used = quota.status.as_ref().and_then(|status| status.used.as_ref()?.get(REPORT_COUNT));
    let [hard, used] = [hard, used].map(|count| Some(count?.0.parse::<Quantity>().ok()?.nanos));
    hard.is_some_and(|hard| used.is_none_or(|used| used >= hard))
}

#[test]
fn only_a_quota_on_reports_that_has_no_room_refuses_them() {
    let refuses = |resource: &str, hard: &str, used: Option<&str>| {
        let used = used.map(|used| serde_json::json!({resource: used}));
        let quota = serde_json::json!({"spec": {"hard": {resource: hard}}, "status": {"used": used}});
        refuses_reports(&serde_json::from_value(quota).unwrap())
    };
    let counts = [("0", Some("0")), ("3", Some("3")), ("5", None), ("1k", Some("999"))];
    assert_eq!(counts.map(|(hard, used)| refuses(REPORT_COUNT, hard, used)), [true, true, true, false]);
    assert!(!refuses("pods", "0", Some("0")));
}
