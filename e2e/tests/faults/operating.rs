//! Counts that other tests would disturb, log formats, and the driver's start and end.

use std::fs;

use serde_json::Value;

use crate::kit::*;

fn metric(name_and_labels: &str) -> u64 {
    driver::pod().metric(9808, &format!("csi_cm_{name_and_labels}")).unwrap()
}

#[test]
fn metrics_count_what_happens_and_logs_can_be_json() {
    let scene = Scene::alone();
    let _configured = driver::configure("node.logFormat=json");
    let config = scene.writable("c", &[("lines", "1\n\n2\n"), ("same", "1"), ("big", "")]);
    let volume = |policy: &str| format!("configMap=c commitChangesOn=modify conflictPolicy={policy}");
    let pod = (scene
        .pod("p")
        .volume("merge", &volume("merge"))
        .volume("override", &format!("{} subPath=same", volume("override"))))
    .volume("discard", &volume("discard"))
    .volume("follows", &format!("configMap=c {FOLLOW}"))
    .start();
    let invalid = scene.pod("invalid").volume("v", "").create();
    config.set("lines", "1\n\ntheirs\n");
    config.set("same", "theirs");
    pod.wait_for("/follows/same", "theirs");
    for (edit, counted) in [
        ("sed -i s/1/ours/ /merge/lines", "conflicts_total{resolution=\"merged\"}"),
        ("printf ours >/merge/same", "conflicts_total{resolution=\"rescued\"}"),
        ("printf ours >/discard/same", "conflicts_total{resolution=\"discarded\"}"),
        ("printf ours >/override", "conflicts_total{resolution=\"overridden\"}"),
        ("yes | head -c 1100000 >/merge/big", "refusals_total{reason=\"oversize\"}"),
    ] {
        pod.sh(edit);
        wait_for(1, || metric(counted));
    }
    let counts = [
        "volumes{kind=\"committing\"}",
        "publishes_total{result=\"ok\"}",
        "commits_total",
        "commit_duration_seconds_count",
        "rescues_total",
        "waiting_edits",
    ];
    wait_for([3, 4, 2, 2, 2, 1], || counts.map(metric));
    wait_until("the rest is counted", || {
        metric("publishes_total{result=\"invalid\"}") > 0 && metric("update_duration_seconds_count") > 1
    });

    driver::pod().wait_for_log(&["committed", "lines"]);
    let lines: Vec<Value> = driver::pod().log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(
        lines.iter().any(|line| line["message"] == "committed" && line["keys"] == "lines" && line["level"] == "INFO")
    );
    // This count comes from a column of the API server's table, which only a real one can vouch for.
    assert!(lines.iter().any(|line| line["message"] == "pacing reports by the cluster's size"));
    [pod, invalid].iter().for_each(Pod::delete);
}

#[test]
fn the_driver_is_alive_in_an_outage_ready_only_once_registered_and_ends_cleanly() {
    let _scene = Scene::alone();
    let driver = driver::pod();
    let address = driver.address().unwrap();
    let get = |path: &str| http_get(&format!("{address}:9808"), path);
    let away = node::stop("kube-apiserver");
    driver::kill(&driver);
    retry(|| get("/healthz"));
    // The kubelet cannot complete a registration without the API server.
    assert!(get("/readyz").unwrap_err().contains("503"));
    drop(away);
    driver::wait_until_ready();

    let sockets = || fs::read_dir("/var/lib/kubelet/plugins_registry").unwrap().count();
    let stopped = node::stop("kubelet");
    assert_eq!(sockets(), 2);
    nix::sys::signal::kill(driver::process(&driver), nix::sys::signal::SIGTERM).unwrap();
    wait_until("it has ended and deregistered", || driver.pid().is_none() && sockets() == 0);
    drop(stopped);
    wait_for(Some(0), || {
        driver.object()["status"]["containerStatuses"][0]["lastState"]["terminated"]["exitCode"].as_u64()
    });
    driver::wait_until_ready();
}
