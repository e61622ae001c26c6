//! Workloads that ask to be rolled.

use serde_json::{Value, json};

use super::{PodSpec, Scene, Workload, api};

pub fn asks(value: &str) -> Value {
    json!({"csi-cm/rollout": value})
}

pub fn from_environment(scene: &Scene, name: &str, config_maps: &[&str]) -> PodSpec {
    scene
        .pod(name)
        .container("envFrom", config_maps.iter().map(|name| json!({"configMapRef": {"name": name}})).collect())
}

pub fn set_secret(scene: &Scene, name: &str, data: Value) {
    let secrets = format!("/api/v1/namespaces/{}/secrets", scene.namespace);
    if api::create(&secrets, &json!({"metadata": {"name": name}, "stringData": data})).is_null() {
        api::patch(&format!("{secrets}/{name}"), &json!({"stringData": data}));
    }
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
