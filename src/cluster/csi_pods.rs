//! A pod, with no more than the commands need to tell which inline CSI volumes it has.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Deserialize;

use super::Summarised;
use super::json::JsonObject;
use crate::content::condition::{Condition, SYNCED};

#[derive(Debug, Default, PartialEq)]
pub struct CsiPod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub node: String,
    /// It runs, and is not being deleted.
    pub is_running: bool,
    pub first_container: String,
    /// Those that a container mounts. The kubelet leaves the others alone.
    pub volumes: Vec<CsiVolume>,
    pub condition: Option<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CsiVolume {
    #[serde(skip)]
    pub name: String,
    pub driver: String,
    pub read_only: bool,
    #[serde(rename = "volumeAttributes")]
    pub attributes: BTreeMap<String, String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    node_name: String,
    volumes: Vec<Volume>,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
}

#[derive(Clone, Deserialize)]
struct Volume {
    name: String,
    csi: Option<CsiVolume>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    name: String,
    volume_mounts: Vec<VolumeMount>,
}

#[derive(Clone, Deserialize)]
struct VolumeMount {
    name: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Status {
    phase: String,
    conditions: Vec<AnyCondition>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct AnyCondition {
    r#type: String,
    status: String,
    reason: String,
    message: String,
}

impl From<JsonObject<Spec, Status>> for CsiPod {
    fn from(JsonObject { metadata, spec, status }: JsonObject<Spec, Status>) -> Self {
        let (spec, status) = (spec.unwrap_or_default(), status.unwrap_or_default());
        let mounts = spec.containers.iter().chain(&spec.init_containers).flat_map(|container| &container.volume_mounts);
        let mounted: BTreeSet<_> = mounts.map(|mount| &mount.name).collect();
        let volumes = spec.volumes.into_iter().filter(|volume| mounted.contains(&volume.name));
        let ours = status.conditions.into_iter().find(|condition| condition.r#type == SYNCED);
        Self {
            namespace: metadata.namespace,
            name: metadata.name,
            uid: metadata.uid,
            node: spec.node_name,
            is_running: status.phase == "Running" && metadata.deletion_timestamp.is_none(),
            first_container: spec.containers.first().map(|container| container.name.clone()).unwrap_or_default(),
            volumes: volumes.filter_map(|volume| Some(CsiVolume { name: volume.name, ..volume.csi? })).collect(),
            condition: ours.map(|ours| Condition {
                is_synced: ours.status == "True",
                reason: ours.reason,
                message: ours.message,
            }),
        }
    }
}

impl Summarised for Arc<CsiPod> {
    fn weight(&self) -> u64 {
        let attributes = self.volumes.iter().flat_map(|volume| &volume.attributes);
        256 + attributes.map(|(name, value)| 64 + (name.len() + value.len()) as u64).sum::<u64>()
    }
}
