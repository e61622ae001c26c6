//! Bad input fails the mount with one sentence that names the cause and the fix.

use serde_json::json;

use crate::kit::*;

#[test]
fn each_mistake_is_named_in_the_pods_events() {
    let scene = Scene::new();
    scene.writable("c", &[("app.conf", &"x".repeat(20_000))]);
    let commits = "configMap=c commitChangesOn=modify conflictPolicy=merge";
    let cases = [
        ("".into(), "the attribute configMap is missing; set it"),
        ("configMap=Bad".into(), "configMap \"Bad\" is not a valid name; use"),
        ("configMap=other/c".into(), "put the namespace in the attribute namespace"),
        ("configMap=c namespace=../x".into(), "namespace \"../x\" is not a valid name"),
        ("configMap=c subPath=../x".into(), "subPath \"../x\" is not a valid key"),
        (
            "configMap=c subPath=app.cnf".into(),
            "has no key \"app.cnf\"; add it, or correct subPath (the nearest key is \"app.conf\")",
        ),
        (
            "configMap=c keepCurrent=true".into(),
            "unknown attribute \"keepCurrent\"; the nearest valid name is keepCurrentAlways",
        ),
        ("configMap=c keepCurrentAlways=yes".into(), "keepCurrentAlways cannot be \"yes\"; use true or false"),
        ("configMap=c commitChangesOn=close".into(), "commitChangesOn cannot be \"close\"; use unmount or modify"),
        (
            "configMap=c commitChangesOn=modify".into(),
            "commitChangesOn needs a conflictPolicy; set it to override, discard or merge",
        ),
        ("configMap=c conflictPolicy=mine".into(), "conflictPolicy cannot be \"mine\"; use override, discard or merge"),
        (
            "configMap=c oversizePolicy=cut".into(),
            "use truncateHead, truncateHeadLine, truncateTail or truncateTailLine",
        ),
        ("configMap=c updateMode=swap".into(), "updateMode cannot be \"swap\"; use atomic, rename or inPlace"),
        (
            format!("{commits} updateMode=atomic"),
            "updateMode atomic cannot be used with commitChangesOn; use rename or inPlace",
        ),
        ("configMap=c subPath=app.conf updateMode=rename".into(), "can only be updated inPlace; remove updateMode"),
        ("configMap=c commitPattern=*".into(), "commitPattern has no effect without commitChangesOn"),
        (format!("{commits} commitPattern=[a"), "commitPattern is invalid, as \"[a\" is not a glob"),
        (format!("{commits} commitPattern=* subPath=app.conf"), "commitPattern cannot be used with subPath"),
        ("configMap=c sizeLimit=big".into(), "sizeLimit \"big\" is not a size; write it like 16Mi"),
        ("configMap=c sizeLimit=1Gi".into(), "above this cluster's maximum; use 64Mi or less"),
        ("configMap=c sizeLimit=16Ki".into(), "does not fit in the volume's sizeLimit of 16Ki"),
    ];
    let one = |name: &str, attributes: &str| scene.pod(name).volume("v", attributes);
    let mut pods: Vec<_> = cases
        .iter()
        .enumerate()
        .map(|(n, (attributes, sentence))| (one(&format!("p{n}"), attributes), *sentence))
        .collect();
    pods.push((one("read-only", commits).csi("readOnly", true), "commitChangesOn has no effect on a readOnly volume"));
    pods.push((one("block", "configMap=c").csi("fsType", "block"), "cannot be a block device; remove fsType"));
    let by_sub_path = json!({"name": "v", "mountPath": "/file", "subPath": "app.conf"});
    pods.push((
        one("pinned", &format!("configMap=c {FOLLOW} updateMode=atomic")).mount(by_sub_path),
        "only updateMode inPlace can keep current",
    ));
    for (pod, sentence) in pods.into_iter().map(|(pod, sentence)| (pod.create(), sentence)).collect::<Vec<_>>() {
        pod.wait_for_event("FailedMount", &[sentence]);
        pod.begin_deleting();
    }
}

#[test]
fn a_waiting_pod_starts_once_its_config_map_and_key_exist() {
    let scene = Scene::new();
    let pod = scene.pod("p").volume("file", "configMap=c subPath=a").create();
    pod.wait_for_event("FailedMount", &[&format!("ConfigMap {}/c does not exist; create it", scene.namespace)]);
    let config = scene.config_map("c", &[]);
    pod.wait_for_event("FailedMount", &["has no key \"a\""]);
    config.set("a", "1");
    pod.wait_for("/file", "1");
}

#[test]
fn under_the_warm_metal_name_an_unknown_attribute_only_warns() {
    let scene = Scene::new();
    scene.config_map("c", &[("a", "1")]);
    let pod =
        scene.pod("p").volume("v", "configMap=c keepCurrent=true").csi("driver", "csi-cm.warm-metal.tech").start();
    assert_eq!(pod.read("/v/a"), "1");
    pod.wait_for_event("AttributeIgnored", &["\"keepCurrent\"", "keepCurrentAlways"]);
}
