//! ConfigAssignments. Nodes watch these in the place of the staged releases, which are large and change often.
//!
//! The controller derives each from the release of its name, which alone is the truth. The fields' stored names never change.
//! An empty one is a placeholder: it tells the nodes to hold edits back, since a release is about to stage the ConfigMap.

use kube::api::ListParams;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Value as Json, json};

use super::rules::{Outcome, Release, Revision};
use super::store::ConfigRelease;
use crate::api::{API_VERSION, CustomResource, Metadata};
use crate::client::{CustomApi, Name, Scope, TypedEndpoint, only_named};
use crate::model::{ContentId, Digest, ResourceVersion};

const PAGE_SIZE: u32 = 100;
const RENEWS: &str = "config.csi-cm/renews";

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ConfigAssignment {
    pub metadata: Metadata,
    pub status: Assignment,
}

impl CustomResource for ConfigAssignment {
    const KIND: &str = "ConfigAssignment";
    const PLURAL: &str = "configassignments";

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }
}

/// `Release::for_nodes`, in few bytes.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Assignment {
    #[serde(serialize_with = "without_defaults")]
    release: Release,
    /// The revisions that were good, and of which there is no more to say.
    past: Vec<PastRevision>,
}

/// Its number, id, version and bytes.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct PastRevision(u64, ContentId, ResourceVersion, u64);

impl From<PastRevision> for Revision {
    fn from(PastRevision(number, id, version, bytes): PastRevision) -> Self {
        Self { number, id, version, bytes, outcome: Outcome::Complete, ..Self::default() }
    }
}

impl Assignment {
    pub fn of(release: &Release) -> Self {
        let mut release = release.for_nodes();
        let short = |it: &Revision| PastRevision(it.number, it.id, it.version, it.bytes);
        let past =
            release.revisions.extract_if(.., |it| Revision::from(short(it)) == *it).map(|it| short(&it)).collect();
        Self { release, past }
    }

    pub fn is_placeholder(&self) -> bool {
        !self.release.staged
    }

    pub fn into_release(self) -> Release {
        let Self { mut release, past } = self;
        release.revisions.extend(past.into_iter().map(Revision::from));
        release.revisions.sort_by_key(|revision| revision.number);
        release
    }

    pub fn digest(&self) -> Digest {
        Digest::of(&serde_json::to_vec(self).unwrap_or_default())
    }
}

/// A release stores many fields even if they are empty.
fn without_defaults<S: Serializer>(release: &Release, serializer: S) -> Result<S::Ok, S::Error> {
    fn prune<T: Default + Serialize>(_: &T, stored: &mut Json) {
        let defaults = json!(T::default());
        stored.as_object_mut().into_iter().for_each(|it| it.retain(|name, value| defaults.get(name) != Some(value)));
    }
    let mut stored = json!(release);
    release.revisions.iter().enumerate().for_each(|(index, it)| prune(it, &mut stored["revisions"][index]));
    release.failures.iter().enumerate().for_each(|(index, it)| prune(it, &mut stored["failures"][index]));
    release.progress.iter().for_each(|it| prune(it, &mut stored["progress"]));
    prune(release, &mut stored);
    stored.serialize(serializer)
}

impl ConfigAssignment {
    /// It goes with its release.
    pub fn new(name: &str, release_uid: &str, status: Assignment, replaces: Option<ResourceVersion>) -> Self {
        let owner = (API_VERSION, <ConfigRelease>::KIND);
        Self { metadata: Metadata::new(name, replaces).owned_by(owner, name, release_uid), status }
    }

    pub fn placeholder(name: &str, replaces: Option<ResourceVersion>) -> Self {
        let mut metadata = Metadata::new(name, replaces);
        // A write that changes nothing would not give it a new version.
        metadata.annotations.extend(replaces.map(|version| (RENEWS.into(), version.to_string())));
        Self { metadata, status: Assignment::default() }
    }
}

/// Those of one namespace, or of all.
pub fn all(client: &kube::Client, namespace: Option<&str>) -> Scope<TypedEndpoint<ConfigAssignment>> {
    CustomApi::within(client, namespace).objects(ListParams::default().limit(PAGE_SIZE))
}

pub fn scope(client: &kube::Client, (namespace, name): &Name) -> Scope<TypedEndpoint<ConfigAssignment>> {
    CustomApi::namespaced(client, namespace).objects(only_named(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn samples() -> Vec<ConfigRelease> {
        serde_json::from_str(include_str!("../api/samples/configreleases.json")).unwrap()
    }

    #[test]
    fn what_is_written_reads_back_as_all_that_nodes_need() {
        for ConfigRelease { status: release, .. } in samples() {
            let read: Assignment = serde_json::from_value(json!(Assignment::of(&release))).unwrap();
            assert_eq!(read.digest(), Assignment::of(&release).digest());
            assert_eq!(read.into_release(), release.for_nodes());
        }
    }

    #[test]
    fn the_stored_form_stays() {
        let stored = json!({"past": [[1, "ea46748e171abd2dd4dba5b86bb65893", "790", 5]], "release": {
            "configMapUid": "u", "configMapVersion": "812", "staged": true, "good": 1, "progress": {"marks": "SZ-FBO"},
            "revisions": [{"number": 2, "id": "0f3a748e171abd2dd4dba5b86bb65811", "version": "812", "bytes": 6}],
        }});
        let mut release = serde_json::from_value::<Assignment>(stored.clone()).unwrap().into_release();
        let pod = json!({"uid": "77aa", "name": "web-0", "witness": true, "heldAt": 7});
        release.progress = serde_json::from_value(json!({"stage": 2, "waiting": "long", "pods": [pod]})).unwrap();
        release.revisions[1].time = "2026-12-31T10:00:00Z".into();
        assert_eq!(json!(Assignment::of(&release)), stored);
    }

    #[test]
    fn a_thousand_staged_pods_take_six_kilobytes_and_only_until_all_have_their_turn() {
        let pods =
            Vec::from_iter((0..1000).map(|n| json!({"namespace": "shop", "name": "web", "uid": format!("{n:036}")})));
        let size = |since: Json| {
            let progress = json!({"pods": pods, "everyoneSince": since});
            let release = serde_json::from_value(json!({"revisions": [{}], "progress": progress})).unwrap();
            json!(Assignment::of(&release)).to_string().len() / 1000
        };
        assert_eq!([Json::Null, json!("2026-12-31T10:00:00.000000Z")].map(size), [6, 0]);
    }
}
