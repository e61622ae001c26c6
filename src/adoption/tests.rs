use serde_json::{Value as Json, json};

use super::*;
use crate::cluster::NodeTraits;

/// With a whole volume and one that is mounted by `subPath`, after this merge patch.
fn pod(patch: Json) -> Json {
    let mounts = json!([{"name": "whole", "mountPath": "/a"}, {"name": "part", "mountPath": "/b", "subPath": "k"}]);
    let volumes = ["whole", "part"].map(|name| json!({"name": name, "configMap": {"name": "c", "defaultMode": 420}}));
    let mut pod = json!({"spec": {"containers": [{"volumeMounts": mounts}], "volumes": volumes}});
    json_patch::merge(&mut pod, &patch);
    pod
}

fn node(name: &str, os: &str, taints: Json) -> NodeTraits {
    let taints = taints.as_array().unwrap().clone();
    NodeTraits { name: name.into(), labels: [("kubernetes.io/os".into(), os.into())].into(), taints }
}

/// The adopted volumes, and the warnings.
fn adopted_among(pod: &mut Json, namespace_label: Option<&str>, nodes: &[NodeTraits]) -> (String, String) {
    let driver = &json!({"nodeSelector": {"kubernetes.io/os": "linux"}, "tolerations": [{"key": "known", "operator": "Exists"}]});
    let nodes_without_driver = &Vec::from_iter(nodes.iter().filter(|node| !has_driver(driver, node)).cloned());
    let key_count = &|name: &str| if name == "large" { 5000 } else { 1 };
    let (namespace, own_namespace, startup_taint) = ("shop", "csi-cm", Some("csi-cm/not-ready"));
    let surroundings = Surroundings {
        namespace,
        namespace_label,
        own_namespace,
        startup_taint,
        driver,
        nodes_without_driver,
        key_count,
    };
    let outcome = adopt(pod, &surroundings);
    (outcome.adopted.join(" "), outcome.warnings.join("\n"))
}

#[test]
fn the_pods_label_beats_its_namespaces_and_the_annotation_excepts_volumes() {
    let adopted = |namespace, own: Option<&str>, except: &str| {
        let metadata = json!({"labels": {LABEL: own}, "annotations": {"csi-cm/adopt-except": except}});
        adopted_among(&mut pod(json!({"metadata": metadata})), namespace, &[])
    };
    let cases = [
        (None, None),
        (Some("enabled"), None),
        (Some("ALL"), None),
        (Some("all"), Some("disabled")),
        (Some("disabled"), Some("all")),
    ];
    assert_eq!(
        cases.map(|(namespace, own)| adopted(namespace, own, "").0),
        ["", "whole", "whole part", "", "whole part"]
    );
    assert_eq!(adopted(Some("all"), None, " Whole,\r\n"), ("part".into(), String::new()));
    assert!(adopted(Some("all"), None, "hole").1.contains("\"hole\", which is no volume"));
    assert!(adopted(Some("true"), None, "").1.contains("write enabled, all or disabled"));
}

#[test]
fn what_would_not_be_the_same_or_might_not_start_stays_built_in_with_its_cause() {
    let volume = |source: Json| json!({"volumes": [{"name": "whole", "configMap": source}]});
    let mounts = |mounts: Json| json!({"containers": [{"volumeMounts": mounts}], "volumes": [{"name": "v", "configMap": {"name": "c"}}]});
    let windows =
        json!([{"matchExpressions": [{"key": "kubernetes.io/os", "operator": "NotIn", "values": ["linux"]}]}]);
    for (spec, words) in [
        (json!({"priorityClassName": "system-node-critical"}), "before the csi-cm driver"),
        (json!({"tolerations": [{"operator": "Exists"}]}), "before the csi-cm driver"),
        (json!({"tolerations": [{"key": "csi-cm/not-ready", "operator": "Exists"}]}), "csi-cm/not-ready"),
        (json!({"nodeSelector": {"kubernetes.io/os": "windows"}}), "cannot run where"),
        (
            json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": windows}}}}),
            "cannot run where",
        ),
        (json!({"hostUsers": false}), "user namespace"),
        (volume(json!({"name": "large"})), "1000 keys"),
        (volume(json!({"name": "c", "defaultUser": 7})), "field defaultUser"),
        (volume(json!({"name": "c", "items": [{"key": "a", "path": "x"}, {"key": "b", "path": "x"}]})), "twice"),
        (mounts(json!([{"name": "v", "mountPath": "/a", "subPath": "..data/k"}])), "..data"),
        (mounts(json!([{"name": "v", "mountPath": "/a", "subPathExpr": "$(POD).conf"}])), "subPathExpr"),
        (mounts(json!([{"name": "v", "mountPath": "/a", "mountPropagation": "HostToContainer"}])), "mountPropagation"),
    ] {
        let original = pod(json!({"spec": spec}));
        let mut judged = original.clone();
        assert!(adopted_among(&mut judged, Some("all"), &[]).1.contains(words) && judged == original, "{words}");
    }
}

#[test]
fn a_pod_is_adopted_only_if_every_node_that_it_may_get_has_the_driver() {
    let is_adopted =
        |spec: Json, node| !adopted_among(&mut pod(json!({"spec": spec})), Some("all"), &[node]).0.is_empty();
    let tainted = |key: &str| node("n", "linux", json!([{"key": key, "effect": "NoSchedule"}]));
    let tolerating = |key: &str| json!({"tolerations": [{"key": key, "operator": "Exists"}]});
    assert!(is_adopted(json!({}), tainted("gpu")) && !is_adopted(tolerating("gpu"), tainted("gpu")));
    assert!(
        is_adopted(tolerating("known"), tainted("known"))
            && is_adopted(json!({}), tainted("node.kubernetes.io/unschedulable"))
    );
    let windows = || node("n", "windows", json!([]));
    assert!(
        !is_adopted(json!({}), windows())
            && is_adopted(json!({"nodeSelector": {"kubernetes.io/os": "linux"}}), windows())
    );
    assert!(
        !is_adopted(json!({"nodeName": "n"}), tainted("gpu")) && is_adopted(json!({"nodeName": "other"}), windows())
    );
    let usual =
        json!({"tolerations": [{"key": "node.kubernetes.io/not-ready", "operator": "Exists", "effect": "NoExecute"}]});
    assert!(is_adopted(usual, tainted("gpu")), "every pod gets this toleration");
}

#[test]
fn a_second_look_changes_nothing_unless_the_pod_has_changed() {
    let source = json!({"name": "c", "defaultMode": 0, "optional": true, "items": [{"key": "a", "path": "x/\"a\"", "mode": 256}]});
    let original = pod(json!({"spec": {"volumes": [{"name": "whole", "configMap": source}]}}));
    let mut adopted = original.clone();
    adopted_among(&mut adopted, Some("enabled"), &[]);
    let (mut again, mut applied_again) = (adopted.clone(), original.clone());
    adopted_among(&mut again, Some("enabled"), &[]);
    keep_adopted(&mut applied_again, &adopted);
    assert!(adopted != original && again == adopted && applied_again == adopted);
    again["spec"]["containers"][0]["volumeMounts"][0]["subPath"] = "x".into();
    adopted_among(&mut again, Some("enabled"), &[]);
    assert_eq!(again["spec"]["volumes"], original["spec"]["volumes"]);
}
