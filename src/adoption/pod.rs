//! Decides which of a pod's volumes are adopted.

use serde_json::{Value as Json, json};

use super::placement::{may_run_on, tolerates};
use super::volume::{convert, original};
use crate::cluster::NodeTraits;
use crate::content::document::items;
use crate::content::pod_mounts::{Mount, VolumeMounts};
use crate::content::text::{listed, quoted};
use crate::volume::MOST_MOUNT_POINTS;

pub const LABEL: &str = "csi-cm/adopt";
const EXCEPT: &str = "csi-cm/adopt-except";
const MOST_VOLUMES: usize = 256;
/// Three versions of so many files fit a volume of the default size, with room to grow.
const MOST_KEYS: usize = 1000;

/// What is known beyond the pod.
pub struct Surroundings<'a> {
    pub namespace: &'a str,
    /// The value of `csi-cm/adopt` on that namespace.
    pub namespace_label: Option<&'a str>,
    /// Where csi-cm itself runs.
    pub own_namespace: &'a str,
    pub startup_taint: Option<&'a str>,
    /// The fields of the driver's pod spec that place it.
    pub driver: &'a Json,
    pub nodes_without_driver: &'a [NodeTraits],
    /// Takes the name of a ConfigMap of the pod's namespace.
    pub key_count: &'a dyn Fn(&str) -> usize,
}

#[derive(Debug, Default)]
pub struct Outcome {
    /// The volumes' names.
    pub adopted: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Enabled,
    All,
}

impl Mode {
    /// `None` if the label turns adoption off.
    pub fn parse(label: &str) -> Result<Option<Self>, String> {
        match label.to_ascii_lowercase().as_str() {
            "enabled" => Ok(Some(Self::Enabled)),
            "all" => Ok(Some(Self::All)),
            "disabled" | "" => Ok(None),
            _ => Err(format!("the label {LABEL} is ignored; write enabled, all or disabled, not {}", quoted(label))),
        }
    }
}

/// `pod` may be a template.
pub fn adopt(pod: &mut Json, surroundings: &Surroundings) -> Outcome {
    let mut outcome = Outcome::default();
    let label =
        pod["metadata"]["labels"][LABEL].as_str().filter(|value| !value.is_empty()).or(surroundings.namespace_label);
    let parsed = Mode::parse(label.unwrap_or_default()).map_err(|mistake| outcome.warnings.push(mistake));
    let Ok(Some(mode)) = parsed else { return outcome };
    // Another webhook may have changed the pod since it was first adopted, so all is decided anew.
    let mut volumes: Vec<_> =
        items(&pod["spec"]["volumes"]).map(|volume| original(volume).unwrap_or(volume.clone())).collect();
    let excepted = pod["metadata"]["annotations"][EXCEPT].as_str().unwrap_or_default().to_lowercase();
    let excepted: Vec<_> = excepted
        .split(|c: char| c.is_whitespace() || ",[]\"'".contains(c))
        .filter(|name| !matches!(*name, "" | "-"))
        .take(MOST_VOLUMES)
        .collect();
    let unknown: Vec<_> =
        excepted.iter().filter(|name| !volumes.iter().any(|volume| volume["name"] == **name)).collect();
    if !unknown.is_empty() {
        outcome.warnings.push(format!("{EXCEPT} names {}, which is no volume of the pod; correct it", listed(unknown)));
    }
    let is_candidate =
        |volume: &&mut Json| volume["configMap"].is_object() && !excepted.iter().any(|name| volume["name"] == *name);
    let candidates: Vec<_> = volumes.iter_mut().filter(is_candidate).collect();
    let too_many = (candidates.len() > MOST_VOLUMES).then(|| format!("it has more than {MOST_VOLUMES}"));
    match too_many.or_else(|| obstacle_of_pod(pod, surroundings)) {
        Some(cause) if !candidates.is_empty() => {
            outcome.warnings.push(format!("the pod's configMap volumes stay built-in, because {cause}"))
        }
        _ => {
            let mounts = mounts_by_container(&pod["spec"]);
            for volume in candidates {
                let name = volume["name"].as_str().unwrap_or_default().to_owned();
                let obstacle =
                    obstacle_of_volume(volume, &pod["spec"], &VolumeMounts::of(&name, &mounts), mode, surroundings);
                match obstacle.map_or_else(|| convert(volume), Err) {
                    Ok(converted) => {
                        *volume = converted;
                        outcome.adopted.push(name);
                    }
                    Err(cause) => {
                        outcome.warnings.push(format!("volume {} stays built-in, because {cause}", quoted(&name)))
                    }
                }
            }
        }
    }
    if let Some(place) = pod.pointer_mut("/spec/volumes").filter(|place| place.is_array()) {
        *place = volumes.into();
    }
    outcome
}

/// A pod's volumes cannot change, so applying the manifest of a running pod again must give what it has.
pub fn keep_adopted(pod: &mut Json, running: &Json) {
    let volumes = pod.pointer_mut("/spec/volumes").and_then(Json::as_array_mut).into_iter().flatten();
    let adopted: Vec<_> =
        items(&running["spec"]["volumes"]).filter(|volume| original(volume).is_some()).take(MOST_VOLUMES).collect();
    for volume in volumes.filter(|volume| volume["configMap"].is_object()) {
        if let Some(converted) = convert(volume).ok().filter(|converted| adopted.contains(&converted)) {
            *volume = converted;
        }
    }
}

fn obstacle_of_pod(pod: &Json, surroundings: &Surroundings) -> Option<String> {
    let Surroundings { namespace, own_namespace, startup_taint, driver, nodes_without_driver, .. } = surroundings;
    let spec = &pod["spec"];
    let text = |field: &str| spec[field].as_str().unwrap_or_default();
    let early_taints =
        ["node.kubernetes.io/not-ready", "node.kubernetes.io/network-unavailable"].into_iter().chain(*startup_taint);
    let mut early_taints = early_taints.filter(|key| tolerates(spec, &json!({"key": key, "effect": "NoSchedule"})));
    let with_driver = NodeTraits {
        labels: serde_json::from_value(driver["nodeSelector"].clone()).unwrap_or_default(),
        ..NodeTraits::default()
    };
    let early = |why: &str| Some(format!("it may have to start before the csi-cm driver: {why}"));
    if ["kube-system", own_namespace].contains(namespace) {
        early(&format!("it is in namespace {namespace}"))
    } else if matches!(text("priorityClassName"), "system-node-critical" | "system-cluster-critical") {
        early("it is critical")
    } else if !pod["metadata"]["annotations"]["kubernetes.io/config.mirror"].is_null() {
        early("it is a static pod")
    } else if let Some(key) = early_taints.next() {
        early(&format!("it tolerates the taint {key}"))
    } else if spec["os"]["name"] == "windows"
        || text("schedulerName") == "fargate-scheduler"
        || !may_run_on(spec, &with_driver, false)
    {
        Some("it cannot run where the csi-cm driver does".into())
    } else if let Some(node) = nodes_without_driver.iter().find(|node| may_run_on(spec, node, true)) {
        Some(format!(
            "it may run on node {}, where the csi-cm driver does not; give it the driver's nodeSelector",
            node.name
        ))
    } else if spec["hostUsers"] == false {
        Some("it has a user namespace, in which owners could differ".into())
    } else {
        text("runtimeClassName")
            .contains("kata")
            .then(|| "Kata tells a program only of built-in volumes' changes".into())
    }
}

fn obstacle_of_volume(
    volume: &Json,
    spec: &Json,
    mounts: &VolumeMounts,
    mode: Mode,
    surroundings: &Surroundings,
) -> Option<String> {
    let source = &volume["configMap"];
    let mut own_mounts = containers(spec)
        .flat_map(|container| items(&container["volumeMounts"]))
        .filter(|mount| mount["name"] == volume["name"]);
    let has_all_keys = items(&source["items"]).next().is_none();
    if mode == Mode::Enabled && !mounts.sub_paths.is_empty() {
        Some(format!("it is mounted with subPath, which gets no updates today; for those, set {LABEL} to all"))
    } else if mounts.sub_paths.iter().any(|path| path.trim_start_matches("./").starts_with("..")) {
        Some("its subPath leads through ..data".into())
    } else if mounts.sub_paths.iter().any(|path| path.contains("$(")) {
        // If it names no key, the kubelet makes a folder there, which a read-only volume must have beforehand.
        Some("only the kubelet knows the value of its subPathExpr".into())
    } else if mounts.has_odd_nested_path || mounts.nested.len() + mounts.sub_paths.len() > MOST_MOUNT_POINTS {
        Some("too many volumes are mounted below it, or one at a path that csi-cm cannot make".into())
    } else if own_mounts.any(|mount| mount["mountPropagation"].as_str().is_some_and(|kind| kind != "None")) {
        Some("it is mounted with mountPropagation".into())
    } else {
        let is_large =
            has_all_keys && (surroundings.key_count)(source["name"].as_str().unwrap_or_default()) > MOST_KEYS;
        is_large.then(|| format!("its ConfigMap has more than {MOST_KEYS} keys"))
    }
}

fn containers(spec: &Json) -> impl Iterator<Item = &Json> {
    ["initContainers", "containers"].into_iter().flat_map(|list| items(&spec[list]))
}

fn mounts_by_container(spec: &Json) -> Vec<Vec<Mount>> {
    let mount = |mount: &Json| {
        let text = |field: &str| mount[field].as_str().unwrap_or_default().to_owned();
        Mount {
            volume: text("name"),
            path: text("mountPath"),
            sub_path: text("subPath") + &text("subPathExpr"),
            ..Mount::default()
        }
    };
    containers(spec).map(|container| items(&container["volumeMounts"]).map(mount).collect()).collect()
}
