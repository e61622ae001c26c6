//! Sidecar configs, and pods that ask for them.

use std::process::Command;

use serde_json::Value;

use super::{Scene, api, controller};

/// What a pod with this request becomes, and kubectl's warnings, without making it.
pub fn admitted(scene: &Scene, request: &str) -> Result<(Value, String), String> {
    let annotation = format!("--annotations=injector.tumblr.com/request={request}");
    let arguments =
        ["-n", &scene.namespace, "run", "p", "--image=busybox:1", &annotation, "--dry-run=server", "-o", "json"];
    let output = Command::new("kubectl").args(arguments).output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    serde_json::from_slice(&output.stdout).map(|pod| (pod, said.clone())).map_err(|_| said)
}

pub fn images(pod: &Value) -> Vec<String> {
    pod["spec"]["containers"]
        .as_array()
        .unwrap()
        .iter()
        .skip(1)
        .map(|container| api::text(&container["image"]))
        .collect()
}

pub fn wait_until_loaded(text: &str) {
    let hash = hex::encode(<sha2::Sha256 as sha2::Digest>::digest(text));
    controller::replicas("injector").iter().for_each(|replica| replica.wait_for_log(&["sidecar config", &hash]));
}

pub fn sidecar(name: &str, image: &str) -> String {
    format!("name: {name}\ncontainers: [{{name: {image}, image: {image}}}]")
}
