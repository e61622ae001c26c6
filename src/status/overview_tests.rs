//! The rows of an overview, from pods, reports and releases.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value as Json, json};

use super::away::Signs;
use super::edition::Edition;
use super::overview::{OverviewRow, Share, Usage};
use super::starts::tests::{EDITED_AT, unready};
use crate::client::{CsiPod, CsiVolume};
use crate::model::condition::Condition;

/// A running pod on the node `a`, which follows what these attributes name.
fn pod(full_name: &str, mut attributes: Json) -> CsiPod {
    let (namespace, name) = full_name.split_once('/').unwrap();
    attributes["keepCurrentAlways"] = "true".into();
    let attributes = serde_json::from_value(attributes).unwrap();
    let volumes = vec![CsiVolume { name: "v".into(), driver: "csi-cm".into(), attributes, ..CsiVolume::default() }];
    let node = "a".into();
    CsiPod { namespace: namespace.into(), name: name.into(), node, is_running: true, volumes, ..CsiPod::default() }
}

fn with_env(name: &str, config_map: &str) -> CsiPod {
    let other_config_maps = [config_map.into(), "kube-root-ca.crt".into()].into();
    CsiPod { volumes: Vec::new(), other_config_maps, ..pod(name, json!({})) }
}

fn group(full_name: &str, more: Json) -> Json {
    let (namespace, pod) = full_name.split_once('/').unwrap();
    let volumes = json!([{"namespace": namespace, "pod": pod, "name": "v"}]);
    let mut group = json!({"configMap": "c", "follows": true, "version": "10", "volumes": volumes});
    json_patch::merge(&mut group, &more);
    group
}

fn usage(whole: Option<&str>, pods: Vec<CsiPod>, groups: &[Json]) -> Usage {
    let mut usage = Usage::new(whole);
    pods.into_iter().for_each(|pod| usage.add_pod(pod));
    usage.add_report("n", "a", serde_json::from_value(json!({"groups": groups})).unwrap());
    usage
}

/// Of version 10, with the label `app=shop`.
fn judged(usage: &Usage, name: &str) -> Option<OverviewRow> {
    let mut edition = Edition { asks_for_stages: None, ..Edition::named("new", 10, &[]) };
    (edition.target.namespace, edition.target.name) = ("n".into(), name.into());
    edition.target.labels = [("app".into(), "shop".into())].into();
    usage.judge(&edition, &Signs::default(), Duration::ZERO).map(|judged| judged.row)
}

#[test]
fn a_row_counts_each_pod_once_however_it_uses_the_config_map() {
    let named = || json!({"configMap": "c"});
    let pods = vec![pod("n/own", named()), pod("n/selects", json!({"selector": "app=shop"})), with_env("n/env", "c")];
    let full = json!({"version": "9", "problem": {"reason": "VolumeFull", "message": "too large"}});
    let groups = [
        group("n/own", json!({"read": true, "loaded": "loaded"})),
        group("n/selects", json!({"configMap": null, "selector": "app=shop", "read": false})),
        group("m/full", full.clone()),
        group("m/full-too", full),
        group("m/snapshot", json!({"follows": false, "version": "3"})),
    ];
    let row = judged(&usage(Some("n"), pods, &groups), "c").unwrap();
    let shares = [row.current, row.read, row.loaded].map(|Share { pods, of }| (pods, of));
    assert_eq!((row.pods, shares, row.release, row.protected), (6, [(2, 4), (1, 2), (1, 1)], None, Some("no")));
    assert_eq!(row.problems, ["VolumeFull: pod m/full and 1 more: too large"]);

    let of_workload = judged(&usage(None, vec![pod("n/own", named())], &groups), "c").unwrap();
    assert_eq!((of_workload.pods, of_workload.current.of, of_workload.problems.len()), (1, 1, 0));
}

#[test]
fn edits_that_outlast_their_pod_are_a_problem() {
    let problems = |report: Json| {
        let mut usage = Usage::new(Some("n"));
        usage.add_report("n", "a", serde_json::from_value(report).unwrap());
        judged(&usage, "c").map(|row| row.problems.concat()).unwrap_or_default()
    };
    let [reader, writer] = [false, true].map(|commits| group("n/p", json!({"commits": commits})));
    for groups in [json!([]), json!([reader])] {
        assert!(problems(json!({"committing": ["c"], "groups": groups})).contains("a pod has ended on node a"));
    }
    assert_eq!(problems(json!({"committing": ["c"], "groups": [writer]})), "");
    assert_eq!(problems(json!({"committing": ["other", "*"]})), "");
    assert!(!problems(json!({"committing": ["c"], "incomplete": true})).contains("has ended"));
}

#[test]
fn stages_protect_a_workload_only_partly_if_nothing_but_an_exit_shows_its_harm() {
    let protected = |workload: &str, probe_seconds, state| {
        let mut pod = pod("n/web", json!({"configMap": "c"}));
        pod.health.workload = Some(workload.into());
        pod.health.probe_seconds = probe_seconds;
        let mut usage = usage(Some("n"), vec![pod], &[group("n/web", state)]);
        usage.add_release(("n".into(), "c".into()), serde_json::from_value(json!({"staged": true})).unwrap());
        judged(&usage, "c").unwrap().protected.unwrap()
    };
    assert_eq!(protected("ReplicaSet/web", 0, json!({})), "partly");
    assert_eq!(protected("ReplicaSet/web", 30, json!({})), "yes");
    assert_eq!(protected("ReplicaSet/web", 0, json!({"loaded": "loaded"})), "yes");
    assert_eq!(protected("Job/web", 0, json!({})), "yes");
}

#[test]
fn a_pod_that_gets_no_volume_or_keeps_exiting_since_the_edit_is_a_problem() {
    let problems = |pod: CsiPod, groups: &[Json], now| {
        let mut edition =
            Edition { asks_for_stages: None, written_at: Some(EDITED_AT), ..Edition::named("a", 10, &[]) };
        (edition.target.namespace, edition.target.name) = ("n".into(), "c".into());
        let signs = Signs { now, ..Signs::default() };
        usage(Some("n"), vec![pod], groups).judge(&edition, &signs, Duration::ZERO).unwrap().row.problems.concat()
    };
    let waiting = || CsiPod { is_running: false, ..pod("n/p", json!({"configMap": "c"})) };
    assert!(problems(waiting(), &[], 60).starts_with("NotMounted: pod n/p "));
    assert_eq!(problems(waiting(), &[], 10), "");
    assert_eq!(problems(waiting(), &[group("n/p", json!({}))], 60), "");
    assert_eq!(problems(CsiPod { node: String::new(), ..waiting() }, &[], 60), "");
    let exiting = |created_at| CsiPod { health: unready(created_at, 5).health, ..with_env("n/p", "c") };
    assert!(problems(exiting(EDITED_AT + 1), &[], 0).starts_with("PodFailing: since the last edit, pod n/p keeps"));
    assert_eq!([EDITED_AT - 100, EDITED_AT + 86_400].map(|at| problems(exiting(at), &[], 0)), ["", ""]);
}

#[test]
fn a_config_map_that_nobody_uses_has_a_row_only_while_its_release_is_halted() {
    let mut usage = usage(Some("*"), vec![with_env("n/env", "c")], &[]);
    assert_eq!([judged(&usage, "idle"), judged(&usage, "kube-root-ca.crt")], [None, None]);
    for name in ["idle", "c"] {
        let revisions = json!([{"number": 2, "version": "10", "outcome": "Failed", "failure": "why"}]);
        let release = json!({"staged": true, "configMapVersion": "10", "revisions": revisions, "progress": {}});
        usage.add_release(("n".into(), name.into()), serde_json::from_value(release).unwrap());
    }
    let row = judged(&usage, "idle").unwrap();
    assert_eq!((row.release, row.protected), (Some("failed"), Some("yes")));
    assert!(row.problems[0].starts_with("ReleaseFailed: revision 2 failed"), "{:?}", row.problems);
    assert_eq!(judged(&usage, "c").unwrap().protected, Some("partly"));
}

#[test]
fn a_running_follower_that_no_report_lists_is_a_problem_in_any_namespace() {
    let usage = usage(Some("*"), vec![pod("m/p", json!({"configMap": "c", "namespace": "n"}))], &[]);
    let row = judged(&usage, "c").unwrap();
    assert_eq!(row.current, Share { pods: 0, of: 1 });
    assert!(row.problems[0].starts_with("NotReported: pod m/p"));
}

#[test]
fn what_is_missing_or_may_not_be_read_still_has_a_row() {
    let condition = Some(Condition { message: "v: AccessRevoked: ask".into(), ..Condition::default() });
    let pods = vec![
        CsiPod { is_running: false, ..with_env("n/stuck", "typo") },
        with_env("n/runs", "optional"),
        CsiPod { condition, ..pod("n/p", json!({"configMap": "ca", "namespace": "m"})) },
    ];
    let rows = usage(Some("n"), pods, &[]).rest(&[], &BTreeSet::from(["m".into()]), &Signs::default());
    let rows = Vec::from_iter(rows.iter().map(|row| format!("{} {}", row.config_map, row.problems.concat())));
    let missing = "typo ConfigMapMissing: it does not exist, and pod n/stuck has not started";
    assert_eq!(rows, ["ca AccessRevoked: pod n/p: ask", "optional ", missing]);
}
