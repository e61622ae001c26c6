//! A pod, with no more than is needed to tell which inline CSI volumes it has, and how it is doing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::Deserialize;

use super::Summarised;
use super::json::{JsonObject, Metadata};
use crate::content::condition::{Condition, SYNCED};
use crate::content::is_partial_mount;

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
    /// Those that it has in `env`, or as built-in volumes.
    pub other_config_maps: BTreeSet<String>,
    pub condition: Option<Condition>,
    pub health: PodHealth,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodHealth {
    /// As `ReplicaSet/web`. All of a Deployment's ReplicaSets have the same name here.
    pub workload: Option<String>,
    /// It is being deleted or evicted, or has done its work.
    pub is_ending: bool,
    /// A container has failed, and is not restarted.
    pub has_failed: bool,
    /// Of all its containers.
    pub restarts: u64,
    /// In seconds since 1970. `None` while it is not ready.
    pub ready_since: Option<i64>,
    /// That of a container which has ended, and has not been started again.
    pub exit_code: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CsiVolume {
    #[serde(skip)]
    pub name: String,
    /// `None` if a container mounts all of it.
    #[serde(skip)]
    pub sub_paths: Option<Vec<String>>,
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

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Volume {
    name: String,
    csi: Option<CsiVolume>,
    config_map: Option<Named>,
    projected: Option<Projected>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Named {
    name: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Projected {
    sources: Option<Vec<Reference>>,
}

/// Anything that may name a ConfigMap.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Reference {
    #[serde(alias = "configMapRef", alias = "configMapKeyRef")]
    config_map: Option<Named>,
    value_from: Option<Box<Reference>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    name: String,
    volume_mounts: Vec<VolumeMount>,
    env: Vec<Reference>,
    env_from: Vec<Reference>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VolumeMount {
    name: String,
    sub_path: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    phase: String,
    reason: String,
    conditions: Vec<AnyCondition>,
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AnyCondition {
    r#type: String,
    status: String,
    reason: String,
    message: String,
    last_transition_time: Option<Time>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    restart_count: u64,
    state: ContainerState,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct ContainerState {
    terminated: Option<Terminated>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Terminated {
    exit_code: i64,
}

impl From<JsonObject<Spec, Status>> for CsiPod {
    fn from(JsonObject { metadata, spec, status }: JsonObject<Spec, Status>) -> Self {
        let (spec, status) = (spec.unwrap_or_default(), status.unwrap_or_default());
        let mut mounts = BTreeMap::<_, Vec<_>>::new();
        for mount in spec.all_containers().flat_map(|container| &container.volume_mounts) {
            mounts.entry(&mount.name).or_default().push(mount.sub_path.clone());
        }
        let mounted = |volume: &Volume| {
            let sub_paths =
                Some(mounts.get(&volume.name)?.clone()).filter(|all| all.iter().all(|path| is_partial_mount(path)));
            Some(CsiVolume { name: volume.name.clone(), sub_paths, ..volume.csi.clone()? })
        };
        let ours = status.conditions.iter().find(|condition| condition.r#type == SYNCED).cloned();
        Self {
            health: PodHealth::of(&metadata, &status),
            is_running: status.phase == "Running" && metadata.deletion_timestamp.is_none(),
            namespace: metadata.namespace,
            name: metadata.name,
            uid: metadata.uid,
            node: spec.node_name.clone(),
            first_container: spec.containers.first().map(|container| container.name.clone()).unwrap_or_default(),
            volumes: spec.volumes.iter().filter_map(mounted).collect(),
            other_config_maps: spec.other_config_maps(),
            condition: ours.map(|ours| Condition {
                is_synced: ours.status == "True",
                reason: ours.reason,
                message: ours.message,
            }),
        }
    }
}

impl Spec {
    fn all_containers(&self) -> impl Iterator<Item = &Container> {
        self.containers.iter().chain(&self.init_containers)
    }

    fn other_config_maps(&self) -> BTreeSet<String> {
        let variables = self.all_containers().flat_map(|container| container.env.iter().chain(&container.env_from));
        let projected = self.volumes.iter().filter_map(|volume| volume.projected.as_ref()?.sources.as_ref()).flatten();
        let references =
            variables.chain(projected).map(|reference| reference.value_from.as_deref().unwrap_or(reference));
        let all = references
            .map(|reference| &reference.config_map)
            .chain(self.volumes.iter().map(|volume| &volume.config_map));
        all.flatten().map(|named| named.name.clone()).collect()
    }
}

impl PodHealth {
    fn of(metadata: &Metadata, status: &Status) -> Self {
        let condition = |kind| status.conditions.iter().find(|its| its.r#type == kind && its.status == "True");
        let workload = metadata.owner_references.iter().find(|owner| owner.controller == Some(true)).map(|owner| {
            let without_hash = owner.name.rsplit_once('-').filter(|_| owner.kind == "ReplicaSet");
            format!("{}/{}", owner.kind, without_hash.map_or(owner.name.as_str(), |(name, _)| name))
        });
        // A pod whose container has failed has no reason. One that the kubelet has ended has one.
        let is_ended_from_outside =
            condition("DisruptionTarget").is_some() || (status.phase == "Failed" && !status.reason.is_empty());
        let containers = status.container_statuses.iter().chain(&status.init_container_statuses);
        Self {
            workload,
            is_ending: metadata.deletion_timestamp.is_some() || status.phase == "Succeeded" || is_ended_from_outside,
            has_failed: status.phase == "Failed",
            restarts: containers.fold(0, |sum, container| sum.saturating_add(container.restart_count)),
            ready_since: condition("Ready")
                .map(|ready| ready.last_transition_time.as_ref().map_or(0, |time| time.0.as_second())),
            exit_code: status
                .container_statuses
                .iter()
                .find_map(|container| Some(container.state.terminated.as_ref()?.exit_code)),
        }
    }
}

impl Summarised for Arc<CsiPod> {
    fn weight(&self) -> u64 {
        let attributes =
            self.volumes.iter().flat_map(|volume| &volume.attributes).flat_map(|(name, value)| [name, value]);
        let sub_paths = self.volumes.iter().flat_map(|volume| volume.sub_paths.iter().flatten());
        512 + attributes.chain(sub_paths).chain(&self.other_config_maps).map(|text| 32 + text.len() as u64).sum::<u64>()
    }
}
