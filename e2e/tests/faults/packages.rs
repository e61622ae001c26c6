//! csi-cm as a stranger gets it: from `cargo install`, from a packaged chart, and from the plain manifests.

use std::fs;
use std::path::Path;
use std::process::Command;

use super::BOTH_WAYS;
use crate::kit::manual::{block, shell};
use crate::kit::*;

#[track_caller]
fn assert_syncs(pod: &Pod, config: &ConfigMap, text: &str) {
    config.set("theirs", text);
    pod.wait_for("/v/theirs", text);
    pod.sh(&format!("printf {text} >/v/ours"));
    config.wait_for("ours", text);
}

#[test]
fn the_binary_from_an_archive_and_from_git_runs_the_driver() {
    let scene = Scene::alone();
    let config = scene.writable("c", &[("theirs", ""), ("ours", "")]);
    let _removed = driver::remove();
    try_run(&["make", "--question", "installed"], "").expect("run `make installed` first");
    for origin in ["archive", "git"] {
        let installed = Path::new(CSI_CM).with_file_name(format!("../installed/{origin}/bin/csi-cm"));
        let folder = tempfile::tempdir().unwrap();
        fs::copy(installed, folder.path().join("csi-cm")).unwrap();
        let mut command = Command::new(folder.path().join("csi-cm"));
        let _driver =
            Process::spawn(command.args(["node", "--node-name=node1", "--log-level=error"]).current_dir(&folder));
        let pod = scene.pod(origin).volume("v", BOTH_WAYS).start();
        assert_syncs(&pod, &config, origin);
        pod.delete();
    }
}

#[test]
fn a_packaged_chart_installs_upgrades_and_uninstalls_under_a_running_pod() {
    let (scene, folder) = (Scene::alone(), tempfile::tempdir().unwrap());
    let config = scene.writable("c", &[("theirs", ""), ("ours", "")]);
    let pod = scene.pod("p").volume("v", BOTH_WAYS).start();
    pod.spawn("while usleep 20000; do cat /v/theirs >/dev/null; done");
    let process = pod.pid();
    let helm = |arguments: &str| shell(&format!("export HOME={}; {arguments}", folder.path().display()));
    helm("helm package install/chart --destination $HOME").unwrap();
    let chart = format!("$HOME/csi-cm-{}.tgz", env!("CARGO_PKG_VERSION"));
    // There is no registry to push to, so the node is given the image under the name that it would pull.
    run(&[
        "ctr",
        "-n",
        "k8s.io",
        "images",
        "tag",
        "--force",
        "docker.io/library/csi-cm:dev",
        "registry.example/csi-cm:0.1.0",
    ]);

    let _restored = Undo::with(|| {
        driver::reinstall();
        driver::wait_for_rollout();
    });
    cex::remove_plugin();
    try_run(&["kubectl", "delete", "--ignore-not-found", "-f", "-"], &driver::render("createNamespace=true")).unwrap();
    let readme = block("README.md", 4);
    helm(&readme[readme.find("helm install").unwrap()..].replace("install/chart", &chart)).unwrap();
    let page = fs::read_to_string("docs/install.md").unwrap();
    shell(page.split('`').find(|code| code.starts_with("kubectl label")).unwrap()).unwrap();
    assert_syncs(&pod, &config, "installed");

    let (first, upgrade) = (driver::pod().uid, format!("helm upgrade csi-cm {chart} -n csi-cm --reuse-values"));
    assert!(helm(&format!("{upgrade} --set node.comits=false")).unwrap_err().contains("comits"));
    helm(&format!("{upgrade} --wait --set node.logFormat=json,controller.enabled=true,injector.enabled=true")).unwrap();
    wait_until("the driver is replaced", || driver::pod().uid != first);
    assert_syncs(&pod, &config, "upgraded");

    helm(&format!("{upgrade} --set uninstallGuard.enabled=true")).unwrap();
    let mark = "kubectl -n csi-cm label secrets -l owner=helm status=uninstalling --overwrite --dry-run=server";
    wait_until("the API server has loaded the guard's policy", || {
        shell(mark).is_err_and(|error| error.contains("the release keeps its status"))
    });
    let refusal = helm("helm uninstall csi-cm -n csi-cm --wait >&2").unwrap_err();
    assert!(refusal.contains("1 pod(s) have") && refusal.contains(&format!("{}/p", scene.namespace)), "{refusal}");
    helm(&format!("{upgrade} --set injector.replicas=1")).unwrap();
    assert_syncs(&pod, &config, "refused");

    helm("helm uninstall csi-cm -n csi-cm --wait --no-hooks").unwrap();
    // The Job of a refusal stays for an hour, for its log.
    shell("kubectl -n csi-cm delete job csi-cm-uninstall-guard").unwrap();
    let kinds = "daemonsets,deployments,pods,services,serviceaccounts,secrets,roles,rolebindings,clusterroles,\
        clusterrolebindings,csidrivers,validatingadmissionpolicies,validatingadmissionpolicybindings,\
        customresourcedefinitions,mutatingwebhookconfigurations,poddisruptionbudgets,resourcequotas";
    let kept = "customresourcedefinition.apiextensions.k8s.io/rescuededits.config.csi-cm\n";
    wait_for(kept.to_owned(), || shell(&format!("kubectl get {kinds} -A -o name | sed -n /csi-cm/p")).unwrap());

    shell(&block("docs/install.md", 1)).unwrap();
    assert_syncs(&pod, &config, "applied");
    assert_eq!((pod.pid(), pod.read("/tmp/background.log")), (process, String::new()));
    pod.delete();
}

#[test]
fn the_guard_passes_over_a_finished_pod_and_ends_the_cex_plugin_before_the_uninstall() {
    let (scene, folder) = (Scene::alone(), tempfile::tempdir().unwrap());
    scene.config_map("c", &[]);
    scene.pod("finished").volume("v", "configMap=c").run_to_its_end("true", "v");
    let _restored = Undo::with(|| {
        driver::reinstall();
        driver::wait_for_rollout();
    });
    // A release of the guard alone, so that the installed driver stays.
    let script =
        "cp -r install/chart $HOME; find $HOME/chart/templates -name '[a-z]*.yaml' ! -name 'uninstall*' -delete
        helm install guard $HOME/chart -n csi-cm --values e2e/values.yaml --set uninstallGuard.enabled=true
        helm uninstall guard -n csi-cm --wait";
    shell(&format!("export HOME={}; {script}", folder.path().display())).unwrap();
    assert_eq!(shell("kubectl -n csi-cm get jobs,secrets -o name | sed -n /guard/p").unwrap(), "");
    assert_eq!(shell("kubectl -n cex-device-plugin get daemonsets,pods -o name").unwrap(), "");
}
