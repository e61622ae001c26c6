//! ConfigReleases and ConfigRevisions. A ConfigMap with history has one release of its own name, and a revision for each
//! content that is kept.

use std::collections::BTreeSet;
use std::sync::Arc;

use kube::api::ListParams;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::conditions::WithConditions;
use super::rules::{Labels, Outcome, OwnedContent, Release, Revision};
use super::stored_content::{decode_content, encode_content};
use crate::api::{ConfigRevision, CustomResource, Metadata};
use crate::client::{
    ApiError, CustomApi, JsonEndpoint, Name, Reflector, Scope, Summarised, TypedEndpoint, if_found, only_named,
};
use crate::model::writers::Writers;
use crate::model::{ContentId, ResourceVersion, Selector, Snapshot};
use crate::support::budget::{Tenant, Transfer};

const OWNER_LABEL: &str = "csi-cm/config-map-uid";
/// A label of a release, `true` or `false`. Nodes list the staged ones.
const STAGED_LABEL: &str = "csi-cm/staged";
/// A label of a release that `has_failed_content`, whose value is `true`. The policy csi-cm-failed-content selects by it.
const FAILED_LABEL: &str = "csi-cm/failed";
/// An annotation of a staged release, with `LabelSets`. As labels, they would make Argo CD prune the release.
const SELECTED_BY: &str = "csi-cm/selected-by";
const LONGEST_PREFIX: usize = 180;
const PAGE_SIZE: u32 = 50;
const METADATA_PAGE_SIZE: u32 = 250;
/// A revision is held as JSON, in base64 and as protobuf on its way.
pub const TRANSFER_FACTOR: usize = 4;

/// The history of the ConfigMap of this name, and how far its latest revision has come. Read it with `csi-cm history`.
#[derive(Clone, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct ConfigRelease<Status: Default = Release> {
    pub metadata: Metadata,
    // Atomic, so that `managedFields` does not list every field.
    #[cfg_attr(test, schemars(extend("x-kubernetes-map-type" = "atomic")))]
    pub status: Status,
}

impl<Status> CustomResource for ConfigRelease<Status>
where
    Status: Clone + Default + Serialize + DeserializeOwned + Send + Sync + 'static,
{
    const KIND: &str = "ConfigRelease";
    const PLURAL: &str = "configreleases";

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }
}

pub type ReleaseEndpoint = TypedEndpoint<ConfigRelease>;

/// A release with its own `resourceVersion`.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredRelease {
    pub version: ResourceVersion,
    pub release: Release,
}

impl From<ConfigRelease> for StoredRelease {
    fn from(object: ConfigRelease) -> Self {
        Self { version: object.metadata.resource_version, release: object.status }
    }
}

impl Summarised for Arc<StoredRelease> {
    fn weight(&self) -> u64 {
        self.release.weight()
    }
}

impl Release {
    /// Whether a pod that reads the ConfigMap itself gets content that has failed.
    pub fn has_failed_content(&self) -> bool {
        let mut current = self.trial().into_iter().chain(self.latest());
        self.staged && (current.any(|revision| revision.outcome == Outcome::Failed) || self.start_failure().is_some())
    }

    /// About how much memory it takes.
    pub fn weight(&self) -> u64 {
        let of_revision = |revision: &Revision| {
            512 + revision.failure.as_ref().map_or(0, String::len)
                + revision.changed_keys.iter().map(|key| 48 + key.as_str().len()).sum::<usize>()
        };
        let of_progress = self.progress.as_ref().map_or(0, |progress| {
            8 * progress.marks.count()
                + 320 * (progress.pods.len() + progress.copies.len() + progress.keys.as_ref().map_or(0, Vec::len))
        });
        let known = self.known.as_ref().map_or(0, |known| known.workloads.len());
        let rollouts = self.progress.as_ref().map_or(0, |progress| progress.rollouts.len());
        let of_workloads = 320 * (known + 4 * (rollouts + self.exceptions.len()) + self.stuck.len());
        (self.revisions.iter().map(of_revision).sum::<usize>() + of_workloads + of_progress + 64 * self.suspects.len())
            as u64
    }
}

/// The ConfigMap's labels in its last good revision and in that on trial, as in `a=1,b=2;a=1;`.
#[derive(Default, PartialEq)]
pub struct LabelSets(Box<str>);

impl LabelSets {
    pub fn of(metadata: &Metadata) -> Self {
        Self(metadata.annotations.get(SELECTED_BY).map_or("", String::as_str).into())
    }

    pub fn within(release: &Release) -> Self {
        let mut sets = Vec::from_iter(release.last_good().into_iter().chain(release.trial()).flat_map(|it| &it.labels));
        sets.dedup();
        let pairs = |set: &Labels| Vec::from_iter(set.iter().map(|(name, value)| format!("{name}={value}"))).join(",");
        Self(sets.into_iter().map(|set| pairs(set) + ";").collect())
    }

    pub fn any_matches(&self, selector: &Selector) -> bool {
        self.0.split_terminator(';').any(|set| {
            selector.matches(|label| set.split(',').find_map(|pair| pair.strip_prefix(label)?.strip_prefix('=')))
        })
    }

    pub fn bytes(&self) -> usize {
        self.0.len()
    }
}

/// The metadata of the staged releases of one namespace, or of all.
pub fn staged_scope(client: &kube::Client, namespace: Option<&str>) -> Scope<JsonEndpoint<IgnoredAny>> {
    CustomApi::<ConfigRelease>::within(client, namespace)
        .metadata(ListParams::default().labels(&format!("{STAGED_LABEL}=true")).limit(METADATA_PAGE_SIZE))
}

pub fn scope(client: kube::Client, (namespace, name): &Name) -> Scope<ReleaseEndpoint> {
    CustomApi::namespaced(&client, namespace).objects(only_named(name))
}

/// Each method takes the ConfigMap's name.
#[derive(Clone)]
pub struct Releases {
    pub client: kube::Client,
}

impl Releases {
    pub fn with(client: kube::Client) -> Self {
        Self { client }
    }

    /// Keeps the reflector current with all of the cluster's releases, for ever.
    pub async fn watch<T: Summarised>(
        &self,
        reflector: &Reflector<T>,
        summarise: fn(StoredRelease) -> T,
        changed: impl Fn(Option<&Name>) + Sync,
    ) {
        let scope = CustomApi::<ConfigRelease>::all(&self.client).objects(ListParams::default().limit(PAGE_SIZE));
        reflector.run(scope, |object| Some(summarise(object.into())), changed).await
    }

    /// `None` also if releases are not installed.
    pub async fn read(&self, (namespace, name): &Name) -> Result<Option<StoredRelease>, ApiError> {
        if_found(self.releases(namespace).get(name).await.map(Into::into))
    }

    /// Creates the release, or replaces it if it is still at `version`. Returns its new version.
    pub async fn write(
        &self,
        name: &Name,
        release: &Release,
        version: Option<ResourceVersion>,
    ) -> Result<ResourceVersion, ApiError> {
        let metadata = metadata_of(&name.1, release, version);
        let status = WithConditions::from(release.clone());
        CustomApi::namespaced(&self.client, &name.0).write(ConfigRelease { metadata, status }).await
    }

    /// It is no error if the other replica has come first.
    pub async fn delete(&self, (namespace, name): &Name, version: ResourceVersion) -> Result<(), ApiError> {
        if_found(self.releases(namespace).delete(name, Some(version)).await).map(drop)
    }

    /// Stores the content of the release's latest revision. It is no error if the other replica has.
    pub async fn store_content(
        &self,
        name: &Name,
        release: &Release,
        OwnedContent { snapshot, owners }: &OwnedContent,
        tenant: &Arc<Tenant>,
    ) -> Result<(), ApiError> {
        let uid = &release.config_map_uid;
        let bytes = release.latest().map_or(0, |latest| latest.bytes);
        let _room = Transfer::commit(tenant, TRANSFER_FACTOR * bytes as usize).await;
        let metadata = Metadata::new(&revision_name(&name.1, uid, snapshot.version), None).with_label(OWNER_LABEL, uid);
        let metadata = with_owner(metadata, &name.1, release);
        let content = encode_content(snapshot, owners.as_ref().unwrap_or(&Writers::new()));
        self.revisions(&name.0).create_if_absent(ConfigRevision { metadata, content }).await
    }

    /// Gives the stored revisions the owner that their release has, or none.
    pub async fn set_owners(&self, (namespace, name): &Name, release: &Release) -> Result<(), ApiError> {
        let patch =
            json!({"metadata": {"ownerReferences": with_owner(Metadata::default(), name, release).owner_references}});
        for revision in &release.revisions {
            let name = revision_name(name, release.uid_of(revision), revision.version);
            if_found(self.revisions(namespace).merge_patch(&name, &patch).await)?;
        }
        Ok(())
    }

    /// `None` if the revision's object is gone, or has other content than its release says.
    pub async fn content(
        &self,
        (namespace, name): &Name,
        uid: &str,
        revision: &Revision,
        tenant: &Arc<Tenant>,
    ) -> Result<Option<OwnedContent>, ApiError> {
        let _room = Transfer::commit(tenant, TRANSFER_FACTOR * revision.bytes as usize).await;
        let name = revision_name(name, uid, revision.version);
        let Some(object) = if_found(self.revisions(namespace).get(&name).await)? else { return Ok(None) };
        let Ok((content, owners)) = tenant.work(move || decode_content(object.content)).await else { return Ok(None) };
        let id = ContentId::of(uid, content.values.iter().map(|(key, value)| (key.as_str(), value.digest())));
        let snapshot = Snapshot { version: revision.version, ..content };
        Ok((id == revision.id).then_some(OwnedContent { snapshot, owners }))
    }

    /// Deletes each stored content of the ConfigMaps with these UIDs whose version is unwanted.
    pub async fn prune(
        &self,
        (namespace, _): &Name,
        uids: &BTreeSet<String>,
        is_unwanted: impl Fn(ResourceVersion) -> bool,
    ) -> Result<(), ApiError> {
        if uids.is_empty() {
            return Ok(());
        }
        let labels = format!("{OWNER_LABEL} in ({})", Vec::from_iter(uids.iter().cloned()).join(","));
        let selection = ListParams::default().labels(&labels).match_any();
        self.delete_contents(namespace, selection, |_, _, version| is_unwanted(version)).await
    }

    /// Also finds the contents of earlier ConfigMaps of this name, if a replica has ended before it pruned them.
    pub async fn prune_by_name(
        &self,
        (namespace, name): &Name,
        uids: &BTreeSet<String>,
        is_unwanted: impl Fn(ResourceVersion) -> bool,
    ) -> Result<(), ApiError> {
        let selection = ListParams::default().labels(OWNER_LABEL).limit(METADATA_PAGE_SIZE);
        // A long name's prefix may be another's too.
        let is_ours =
            |prefix: &str, uid: &str| uids.contains(uid) || (prefix == name && name.len() < LONGEST_PREFIX / 2);
        self.delete_contents(namespace, selection, |prefix, uid, version| is_ours(prefix, uid) && is_unwanted(version))
            .await
    }

    /// `is_unwanted` takes the three parts of each name.
    async fn delete_contents(
        &self,
        namespace: &str,
        selection: ListParams,
        is_unwanted: impl Fn(&str, &str, ResourceVersion) -> bool,
    ) -> Result<(), ApiError> {
        let api = self.revisions(namespace);
        let mut names = Vec::new();
        api.metadata(selection).for_each(|object| names.push(object.metadata.name)).await?;
        names.retain(|name| match name.rsplitn(3, '.').collect::<Vec<_>>()[..] {
            [version, uid, prefix] => version.parse().is_ok_and(|version| is_unwanted(prefix, uid, version)),
            _ => false,
        });
        for name in names {
            if_found(api.delete(&name, None).await)?;
        }
        Ok(())
    }

    fn releases(&self, namespace: &str) -> CustomApi<ConfigRelease> {
        CustomApi::namespaced(&self.client, namespace)
    }

    pub fn revisions(&self, namespace: &str) -> CustomApi<ConfigRevision> {
        CustomApi::namespaced(&self.client, namespace)
    }
}

pub fn metadata_of(name: &str, release: &Release, replaces: Option<ResourceVersion>) -> Metadata {
    let mut metadata = Metadata::new(name, replaces).with_label(STAGED_LABEL, &release.staged.to_string());
    if release.staged {
        metadata.annotations.insert(SELECTED_BY.into(), LabelSets::within(release).0.into());
    }
    if release.has_failed_content() {
        metadata = metadata.with_label(FAILED_LABEL, "true");
    }
    with_owner(metadata, name, release)
}

/// History without stages goes with its ConfigMap. A release without revisions stays until their objects are deleted.
fn with_owner(metadata: Metadata, name: &str, release: &Release) -> Metadata {
    let is_owned = !release.staged && !release.revisions.is_empty();
    if is_owned { metadata.owned_by(("v1", "ConfigMap"), name, &release.config_map_uid) } else { metadata }
}

/// Each version has its own name, so a revision that one replica prunes is never one that the other has just reused.
fn revision_name(config_map: &str, uid: &str, version: ResourceVersion) -> String {
    format!("{}.{uid}.{version}", name_prefix(config_map))
}

pub fn name_prefix(config_map: &str) -> &str {
    config_map[..config_map.floor_char_boundary(LONGEST_PREFIX)].trim_end_matches(['.', '-'])
}

#[test]
fn the_charts_schema_is_that_of_the_type_and_takes_what_was_stored() {
    crate::api::schema::check::<ConfigRelease<WithConditions>>();
}

#[test]
fn a_release_is_labelled_while_its_config_map_has_content_that_failed() {
    let is_labelled = |latest: &str, mut stored: serde_json::Value| {
        stored["revisions"] = json!([{"number": 1, "outcome": "Failed"}, {"number": 2, "outcome": latest}]);
        metadata_of("c", &serde_json::from_value(stored).unwrap(), None).labels.contains_key(FAILED_LABEL)
    };
    let outcomes = ["Failed", "Releasing", "Complete"];
    assert_eq!(outcomes.map(|latest| is_labelled(latest, json!({"staged": true}))), [true, false, false]);
    assert!(!is_labelled("Failed", json!({})));
    let excepted = |exception| is_labelled("Complete", json!({"staged": true, "exceptions": {"w": exception}}));
    assert_eq!([json!({"failure": "pod a has exited"}), json!({})].map(excepted), [true, false]);
}
