//! The kubelet restarts, or the node loses power.

use std::fs;

use serde_json::json;

use super::{AT_UNMOUNT, BOTH_WAYS};
use crate::kit::*;

#[test]
fn after_a_kubelet_restart_the_driver_registers_again_and_nothing_is_disturbed() {
    let scene = Scene::alone();
    let config = scene.writable("c", &[("a", "0"), ("b", "0")]);
    let pod = scene.pod("p").volume("v", BOTH_WAYS).volume("waits", AT_UNMOUNT).start();
    pod.sh("printf ours >/waits/a");
    let (process, inodes, restarts) = (pod.pid(), pod.sh("stat -c %d:%i /v/a /waits/a"), driver::pod().restarts());
    drop(node::stop("kubelet"));

    let new = scene
        .pod("new")
        .volume("v", "configMap=c")
        .volume("w", "configMap=c")
        .csi("driver", "csi-cm.warm-metal.tech")
        .start();
    assert_eq!(new.sh("cat /v/a /w/a"), "00");
    config.set("b", "theirs");
    pod.wait_for("/v/b", "theirs");
    assert_eq!(
        (pod.pid(), pod.sh("stat -c %d:%i /v/a /waits/a"), driver::pod().restarts()),
        (process, inodes, restarts)
    );
    assert_eq!(node::mounts(&pod.uid).len(), 2);
    pod.delete();
    assert_eq!(config.get("a"), "ours");
}

#[test]
fn after_a_reboot_a_returning_pod_finds_its_edits_and_those_of_a_gone_pod_commit() {
    let scene = Scene::alone();
    let config = scene.writable("c", &[("returns", "0"), ("deleted", "0"), ("wiped", "0"), ("untouched", "0")]);
    let vanishes = scene.writable("vanishes", &[("a", "0")]);
    let returns = (scene.pod("returns").volume("v", AT_UNMOUNT).volume("follows", &format!("configMap=c {FOLLOW}")))
        .volume("file", "configMap=vanishes subPath=a commitChangesOn=unmount conflictPolicy=merge")
        .start();
    let [deleted, wiped] = ["deleted", "wiped"].map(|name| scene.pod(name).volume("v", AT_UNMOUNT).start());
    for pod in [&returns, &deleted, &wiped] {
        pod.sh(&format!("printf uncommitted >/v/{}", pod.name));
        pod.wait_until_on_disk("v", "uncommitted");
    }
    returns.sh("printf uncommitted >/file");
    returns.wait_until_on_disk("file", "uncommitted");

    let off = node::power_off();
    assert_eq!(node::mounts("/var/lib/kubelet/"), [""; 0]);
    config.set("untouched", "theirs");
    vanishes.delete();
    deleted.begin_deleting();
    api::delete(&format!("/api/v1/namespaces/{}/pods/wiped?gracePeriodSeconds=0", scene.namespace));
    fs::remove_dir_all(format!("/var/lib/kubelet/pods/{}", wiped.uid)).unwrap();
    drop(off);

    assert_eq!(returns.sh("cat /v/returns /file /v/untouched /follows/untouched"), "uncommitteduncommitted0theirs");
    wait_for(json!({"returns": "0", "deleted": "uncommitted", "wiped": "uncommitted", "untouched": "theirs"}), || {
        config.data()
    });
    wait_until("the deleted pod is gone", || deleted.object().is_null());
    returns.delete();
    assert_eq!(config.get("returns"), "uncommitted");
}
