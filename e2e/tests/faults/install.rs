//! The chart's settings, and a CSIDriver object that is set up wrongly.

use serde_json::json;

use crate::kit::*;

#[test]
fn without_authorization_any_pod_may_commit_anywhere_and_the_log_warns() {
    let scene = Scene::alone();
    let _configured = driver::configure("node.authorization=none");
    driver::pod().wait_for_log(&["WARN", "--authorization=none", "every pod can read and overwrite"]);
    let config = scene.foreign("c", &[("a", "0")]);
    let pod = scene
        .pod("p")
        .volume("v", &format!("{} commitChangesOn=modify conflictPolicy=override", config.attributes()))
        .start();
    pod.sh("printf ours >/v/a");
    config.wait_for("a", "ours");
    pod.delete();
}

#[test]
fn the_memory_budget_refuses_publishes_until_there_is_room() {
    let scene = Scene::alone();
    let _configured = driver::configure("node.memoryBudget=1Mi,node.maxSizeLimit=2Mi,node.serveWarmMetalName=false");
    wait_for(1, || {
        api::get("/apis/storage.k8s.io/v1/csinodes/node1")["spec"]["drivers"].as_array().map_or(0, Vec::len)
    });
    scene.config_map("c", &[("a", &"x".repeat(600_000))]);
    let first = scene.pod("first").volume("v", "configMap=c").start();
    assert!(first.sh("grep ' /v ' /proc/mounts").contains("size=2048k"));
    let second = scene.pod("second").volume("v", "configMap=c").create();
    second.wait_for_event("FailedMount", &["memory budget", "node.memoryBudget"]);
    first.delete();
    second.wait_until_running();
    second.delete();
}

#[test]
fn an_identity_that_the_kubelet_did_not_write_is_refused() {
    let scene = Scene::alone();
    let config = scene.foreign("c", &[("a", "secret")]);
    let tell = |told: bool| {
        api::patch("/apis/storage.k8s.io/v1/csidrivers/csi-cm", &json!({"spec": {"podInfoOnMount": told}}))
    };
    tell(false);
    let _restored = Undo::with(move || tell(true));
    let claims = [
        ("pod.namespace", &*config.namespace),
        ("pod.name", "p"),
        ("pod.uid", "guessed"),
        ("serviceAccount.name", "default"),
        ("ephemeral", "true"),
    ];
    let claims = claims.map(|(name, value)| format!("csi.storage.k8s.io/{name}={value}")).join(" ");
    // A pod that comes before the kubelet has heard of the change keeps its true identity, and finds no ConfigMap.
    retry(|| {
        let pod = scene.pod(&format!("p{}", fastrand::u32(..))).volume("v", &format!("configMap=c {claims}")).create();
        let refusal = pod.wait_for_event("FailedMount", &[]);
        pod.begin_deleting();
        (refusal.contains("did not vouch") && refusal.contains("podInfoOnMount")).then_some(()).ok_or(refusal)
    });
}

#[test]
fn the_driver_works_below_another_kubelet_root() {
    let scene = Scene::alone();
    let root = "/var/lib/kubelet/elsewhere";
    let move_kubelet = |root: &str| {
        node::cluster(&["power-off"]);
        node::cluster(&["start", "kubelet", "--root-dir", root]);
    };
    // The plugin's pod would leave its volume behind in one root or the other.
    run(&[
        "kubectl",
        "--namespace=cex-device-plugin",
        "delete",
        "daemonset/cex-plugin-daemonset",
        "--cascade=foreground",
    ]);
    let removed = driver::remove();
    move_kubelet(root);
    let _moved_back = Undo::with(move || {
        let removed = driver::remove();
        move_kubelet("/var/lib/kubelet");
        driver::reinstall();
        drop(removed);
        driver::wait_for_rollout();
    });
    driver::apply_chart(&format!("node.kubeletRoot={root}/,cex.enabled=false"));
    drop(removed);
    let config = scene.config_map("c", &[("a", "0")]);
    let pod = scene.pod("p").volume("v", &format!("configMap=c {FOLLOW}")).start();
    config.set("a", "1");
    pod.wait_for("/v/a", "1");
    assert!(node::mounts(&pod.uid)[0].starts_with(root));
    pod.delete();
}
