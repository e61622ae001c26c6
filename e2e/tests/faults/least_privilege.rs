//! The chart values that take rights away.

use serde_json::json;

use super::BOTH_WAYS;
use crate::kit::*;

#[test]
fn a_node_can_be_held_to_config_maps_that_share_has_labelled() {
    let scene = Scene::alone();
    let _configured = driver::configure("node.requireWritableLabel=true");
    let config = scene.writable("c", &[("a", "0")]);
    wait_until("the policy is in force", || {
        api::patch_as("system:serviceaccount:csi-cm:csi-cm-node", &config.path(), &json!({})).is_err()
    });
    let pod = scene.pod("p").volume("v", BOTH_WAYS).start();
    pod.sh("printf 1 >/v/a");
    pod.wait_for_event("CommitRefused", &["csi-cm/writable=true", "share --write --label"]);

    let share = |name: &str| csi_cm(&format!("share {name} -n {0} --with {0} --write --label", scene.namespace), "");
    assert!(share("missing").unwrap_err().contains("cannot be labelled, so it was not shared"));
    share("c").unwrap();
    pod.sh("printf 2 >/v/a");
    config.wait_for("a", "2");
    pod.delete();
}
