//! Workloads that ask to be rolled.

use serde_json::{Value, json};

use super::{PodSpec, Scene, Workload};

pub fn asks(value: &str) -> Value {
    json!({"csi-cm/rollout": value})
}

pub fn from_environment(scene: &Scene, name: &str, config_maps: &[&str]) -> PodSpec {
    scene
        .pod(name)
        .container("envFrom", config_maps.iter().map(|name| json!({"configMapRef": {"name": name}})).collect())
}

#[track_caller]
pub fn assert_rolled_once(workload: &Workload, changes: &str) {
    let changes = changes.replace("NS", &workload.namespace);
    assert_eq!(
        workload.wait_for_event("RolloutStarted", &[]),
        format!("Rolling, because ConfigMap {changes} changed"),
        "{}",
        workload.name
    );
    workload.wait_for_rollouts(1);
}
