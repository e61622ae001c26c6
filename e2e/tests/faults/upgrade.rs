//! What an earlier release's own binary stored carries on under today's.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::{AT_UNMOUNT, BOTH_WAYS};
use crate::kit::webhook::{Verdict, Webhook};
use crate::kit::*;

/// Cargo's target folder, which also has the releases that `e2e/released` built.
fn builds() -> PathBuf {
    std::env::var("BUILDS").expect("run this with `make upgrade`").into()
}

/// Installs a binary with the manifests of its own tree.
fn install(tree: &Path, binary: &Path) {
    let [script, binary, simulator] =
        [&tree.join("e2e/cluster"), binary, &builds().join("debug/examples/s390-simulator")]
            .map(|path| path.to_str().unwrap().to_owned());
    run(&[&script, "install", &binary, &simulator]);
    driver::wait_for_rollout();
}

#[test]
#[ignore = "it needs a build of each earlier release: `make upgrade`"]
fn volumes_waiting_edits_rescues_and_baselines_carry_on() {
    let releases: Vec<_> =
        fs::read_dir(builds().join("released")).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!releases.is_empty());
    releases.iter().for_each(|release| upgrade_from(release));
}

fn upgrade_from(release: &Path) {
    let scene = Scene::alone();
    let upgrade = Undo::with(|| install(Path::new("."), &builds().join("debug/examples/csi-cm-static")));
    install(release, &release.join("csi-cm"));
    let size_of = |binary: PathBuf| fs::metadata(binary).unwrap().len();
    let running_size = || size_of(format!("/proc/{}/exe", driver::process(&driver::pod())).into());
    let size_of_release = running_size();

    // Every kind of volume.
    let config = scene.writable("c", &[("followed", "1"), ("in-doubt", "1"), ("held", "1"), ("late", "1")]);
    config.label("picked", Some("yes"));
    let follow = format!("configMap=c {FOLLOW}");
    let pod = (scene.pod("p").volume("snapshot", "configMap=c").volume("atomic", &follow))
        .volume("in-place", &format!("{follow} updateMode=inPlace"))
        .volume("items", &format!("{follow} items=[{{key:_followed,path:_deep/file,mode:_0600}}]"))
        .volume("selected", &format!("selector=picked {FOLLOW}"))
        .volume("both", BOTH_WAYS)
        .volume("at-unmount", &AT_UNMOUNT.replace("override", "merge"))
        .volume("refused", &BOTH_WAYS.replace("configMap=c", "configMap=frozen"));
    let frozen = scene.writable("frozen", &[("a", "1")]);
    frozen.patch(json!({"immutable": true}));
    let (pod, sharers) = (pod.start(), ["a", "b"].map(|name| scene.pod(name).read_only("v", &follow).start()));
    let own = scene.config_map("own", &[("a", "1")]);
    let workload = rollouts::from_environment(&scene, "w", &["own"]).workload("Deployment", 0, rollouts::asks("true"));
    let workload = workload.reconciled();
    let authority = ConfigMap::existing("csi-cm", "csi-cm-ca").get("ca.crt");

    // A rescued edit, one that waits for the unmount, a commit in doubt, and an ended pod's edit.
    pod.sh("printf refused >/refused/a; printf waited >/at-unmount/held");
    pod.wait_for_event("CommitRefused", &[]);
    pod.wait_until_on_disk("at-unmount", "waited");
    let webhook = Webhook::start(&scene, Verdict::Deny(500));
    pod.sh("printf retried >/both/in-doubt");
    pod.wait_until_on_disk("both", "retried");
    let ended = csi::request(&pod, "ended", &AT_UNMOUNT.replace("override", "merge"));
    csi::publish(&ended).unwrap();
    fs::write(pod.target("ended").join("late"), "delivered").unwrap();
    csi::unpublish(&ended).unwrap();
    let (rescued, copy) = (driver::rescued(&pod), sharers[0].copy("v"));
    assert_eq!(rescued, ["a immutable: refused"]);
    assert_eq!(config.data(), json!({"followed": "1", "in-doubt": "1", "held": "1", "late": "1"}));

    drop(upgrade);
    assert_ne!(running_size(), size_of_release, "the same binary is running");
    webhook.decide(Verdict::Allow);
    config.wait_for("in-doubt", "retried");
    config.wait_for("late", "delivered");
    config.set("followed", "2");
    for file in ["atomic/followed", "in-place/followed", "items/deep/file", "selected/followed", "both/followed"] {
        pod.wait_for(&format!("/{file}"), "2");
    }
    sharers.iter().for_each(|sharer| sharer.wait_for("/v/followed", "2"));
    assert_eq!(scene.pod("c").read_only("v", &follow).start().copy("v"), copy);
    assert_eq!([pod.read("/snapshot/followed"), pod.read("/refused/a")], ["1", "refused"]);
    assert_eq!((driver::rescued(&pod), pod.events("VolumeUnmanaged")), (rescued.clone(), vec![]));
    pod.delete();
    wait_for(json!({"followed": "2", "in-doubt": "retried", "held": "waited", "late": "delivered"}), || config.data());
    assert_eq!(driver::rescued(&pod), rescued);

    // With a baseline that it could not read, the controller would roll twice, or name other keys.
    own.set("b", "new");
    rollouts::assert_rolled_once(&workload, "NS/own (keys \"b\")");
    assert_eq!(ConfigMap::existing("csi-cm", "csi-cm-ca").get("ca.crt"), authority);
}
