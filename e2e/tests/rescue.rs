//! Edits that can never commit, and how they come back.

use serde_json::json;

use crate::kit::webhook::{Verdict, Webhook};
use crate::kit::*;

const COMMITS: &str = "configMap=c commitChangesOn=modify conflictPolicy=override";

#[test]
fn an_oversize_commit_is_refused_and_the_events_command_gives_the_edit_back() {
    let scene = Scene::new();
    let config = scene.writable("c", &[("big", "1"), ("small", "1")]);
    let pod = scene.pod("p").volume("v", COMMITS).start();
    pod.sh(&format!("yes | head -c {MIB} >/v/big"));
    let message = pod.wait_for_event("CommitRefused", &["\"big\"", "1 MiB", "oversizePolicy", "node node1"]);
    let command: Vec<_> = message.split('`').nth(1).unwrap().split(' ').collect();
    let in_driver = |command: &[&str]| {
        try_run(&[&["kubectl", "-n", "csi-cm", "exec", &driver::pod().name, "--"], command].concat(), "")
    };
    assert!(in_driver(&command).unwrap() == "y\n".repeat(MIB / 2));

    let table = in_driver(&["csi-cm", "rescued", "list"]).unwrap();
    let row: Vec<_> =
        table.lines().find(|line| line.starts_with(command[3])).unwrap().split_whitespace().skip(2).collect();
    let namespace = &scene.namespace;
    assert_eq!(row, [&format!("{namespace}/p"), "v", &format!("{namespace}/c"), "big", "1048576", "oversize"]);
    assert!(in_driver(&["csi-cm", "rescued", "show", "../csi.sock"]).unwrap_err().contains("`csi-cm rescued list`"));

    pod.sh("printf 2 >/v/small");
    wait_for(json!({"big": "1", "small": "2"}), || config.data());
}

#[test]
fn a_binary_value_is_never_cut() {
    let scene = Scene::new();
    let config = scene.writable("c", &[("a", "1")]);
    let pod = scene.pod("p").volume("v", &format!("{COMMITS} oversizePolicy=truncateTail")).start();
    pod.sh(&format!(r"(yes | head -c {MIB}; printf '\377') >/v/a"));
    pod.wait_for_event("CommitRefused", &["\"a\"", "1 MiB"]);
    assert_eq!(config.data(), json!({"a": "1"}));
}

#[test]
fn an_edit_to_an_immutable_or_deleted_config_map_is_rescued() {
    let scene = Scene::new();
    let [immutable, deleted] = ["immutable", "deleted"].map(|name| scene.writable(name, &[(name, "1")]));
    let volume = |name: &str| format!("configMap={name} commitChangesOn=unmount conflictPolicy=merge");
    let pod = scene.pod("p").volume("i", &volume("immutable")).volume("d", &volume("deleted")).start();
    immutable.patch(json!({"immutable": true}));
    deleted.delete();
    pod.sh("printf ours >/i/immutable; printf ours >/d/deleted");
    pod.delete();
    pod.wait_for_event("CommitRefused", &["is immutable"]);
    pod.wait_for_event("CommitRefused", &["is deleted"]);
    assert_eq!(driver::rescued(&pod), ["deleted deleted: ours", "immutable immutable: ours"]);
    assert!(deleted.object().is_null());
}

#[test]
fn an_edit_that_an_admission_rule_rejects_is_rescued_whatever_status_it_chooses() {
    let scene = Scene::new();
    scene.writable("c", &[("a", "1"), ("b", "1")]);
    let pod = scene.pod("p").volume("v", COMMITS).start();
    let webhook = Webhook::start(&scene, Verdict::Allow);
    for (key, code) in [("a", 403), ("b", 409)] {
        webhook.decide(Verdict::Deny(code));
        pod.sh(&format!("printf ours >/v/{key}"));
        pod.wait_for_event("CommitRefused", &[&format!("answered {code}"), "not today"]);
    }
    pod.delete();
    assert_eq!(driver::rescued(&pod), ["a rejected: ours", "b rejected: ours"]);
}

#[test]
fn a_local_file_and_a_write_to_a_replaced_file_are_rescued() {
    let scene = Scene::new();
    let config = scene.writable("c", &[("a", "1")]);
    let pod = scene
        .pod("p")
        .volume("v", &format!("configMap=c {FOLLOW} commitChangesOn=modify conflictPolicy=merge"))
        .start();
    // Through the link, the pod writes to the old file the moment it is replaced.
    pod.sh("cd /v; printf ours >notes; ln a a~");
    pod.spawn("cd /v; until ! [ a -ef a~ ]; do usleep 1000; done; printf ours >a~");
    config.patch(json!({"data": {"a": "theirs", "notes": "theirs"}}));
    pod.wait_for_event("FileReplaced", &["\"notes\""]);
    pod.wait_for_event("MergeConflict", &["\"a\"", "just as an update"]);
    assert_eq!(pod.sh("cat /v/a /v/notes"), "theirstheirs");
    assert_eq!(driver::rescued(&pod), ["a displaced: ours", "notes name-taken: ours"]);
}
