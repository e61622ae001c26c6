//! Whether the scheduler could put a pod on a node, as far as labels and taints tell.

use serde_json::Value as Json;

use crate::cluster::NodeTraits;
use crate::content::document::items;

/// The taints under this prefix come and go with a node's health.
const PASSING_TAINTS: &str = "node.kubernetes.io/";

/// `spec` is a pod's. With `knows_all_labels` off, the node stands for all that have at least its labels.
pub fn may_run_on(spec: &Json, node: &NodeTraits, knows_all_labels: bool) -> bool {
    let label = |name: &str| node.labels.get(name).map(String::as_str);
    let is_open = |name: &str| !knows_all_labels && label(name).is_none();
    let mut selector = spec["nodeSelector"].as_object().into_iter().flatten();
    let holds = |expression: &Json| {
        let name = expression["key"].as_str().unwrap_or_default();
        is_open(name) || matches(expression, label(name))
    };
    let term_holds = |term: &Json| {
        items(&term["matchExpressions"]).all(holds)
            && items(&term["matchFields"]).all(|field| !knows_all_labels || matches(field, Some(&node.name)))
    };
    let terms =
        &spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"];
    let keeps_out = |taint: &Json| {
        taint["effect"] != "PreferNoSchedule"
            && !taint["key"].as_str().unwrap_or_default().starts_with(PASSING_TAINTS)
            && !tolerates(spec, taint)
    };
    match spec["nodeName"].as_str().filter(|name| knows_all_labels && !name.is_empty()) {
        Some(name) => name == node.name,
        None => {
            selector.all(|(name, value)| is_open(name) || label(name) == value.as_str())
                && (terms.is_null() || items(terms).any(term_holds))
                && !node.taints.iter().any(keeps_out)
        }
    }
}

fn matches(expression: &Json, value: Option<&str>) -> bool {
    let is_listed = items(&expression["values"]).any(|listed| value.is_some() && listed.as_str() == value);
    let numbers = || Some((value?.parse::<i64>().ok()?, expression["values"][0].as_str()?.parse().ok()?));
    match expression["operator"].as_str().unwrap_or_default() {
        "In" => is_listed,
        "NotIn" => !is_listed,
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => numbers().is_some_and(|(value, bound)| value > bound),
        "Lt" => numbers().is_some_and(|(value, bound)| value < bound),
        _ => true,
    }
}

pub fn tolerates(spec: &Json, taint: &Json) -> bool {
    let text = |value: &Json| value.as_str().unwrap_or_default().to_owned();
    items(&spec["tolerations"]).any(|toleration| {
        ["key", "effect"].iter().all(|field| text(&toleration[field]).is_empty() || toleration[field] == taint[field])
            && (toleration["operator"] == "Exists" || text(&toleration["value"]) == text(&taint["value"]))
    })
}

/// `driver` has the fields of the driver's pod spec that place it. DaemonSets get no pods on virtual nodes.
pub fn has_driver(driver: &Json, node: &NodeTraits) -> bool {
    let has = |name: &str, value: &str| node.labels.get(name).is_some_and(|its| its == value);
    may_run_on(driver, node, true)
        && !has("type", "virtual-kubelet")
        && !has("eks.amazonaws.com/compute-type", "fargate")
}
