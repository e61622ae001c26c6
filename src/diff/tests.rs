//! The rules, on a ConfigMap `n/c` whose key `a` changes and whose key `b` does not.

use serde_json::{Value as Json, json};

use super::change::Change;
use super::preview::ConfigMapPreview;
use super::reach::{Reach, Workloads, reach};
use super::stages::Delivery;
use super::survey::workloads_in;
use crate::adopt::{Surroundings, adopt};
use crate::api::{Report, VolumeName, VolumeState};
use crate::model::pins::{POD_LABEL, copy_name};
use crate::model::{ContentId, Digest, Origin};
use crate::protect::Workload;
use crate::release::rules::{Outcome, Release, Revision};

fn change_of(live: Json, manifest: Json) -> Change {
    Change::of(("n".into(), "c".into()), &manifest, live, false).unwrap()
}

fn change() -> Change {
    change_of(json!({"data": {"a": "1", "b": "1"}}), json!({"data": {"a": "2", "b": "1"}}))
}

fn preview(change: &Change) -> Json {
    json!(ConfigMapPreview::of(change, Reach::default(), None, &[].into(), false))
}

fn owner(manager: &str, operation: &str, key: &str) -> Json {
    json!({"manager": manager, "operation": operation, "fieldsV1": {"f:data": {format!("f:{key}"): {}}}})
}

#[test]
fn an_apply_removes_only_what_was_deployed_and_a_replace_all_that_the_file_lacks() {
    let owners = [
        owner("flux", "Apply", "applied"),
        owner("helm", "Update", "charted"),
        owner("kubectl-edit", "Update", "edited"),
        owner("csi-cm", "Update", "saved"),
    ];
    let annotations = json!({"kubectl.kubernetes.io/last-applied-configuration": r#"{"data": {"last": "1"}}"#});
    let data = json!({"applied": "1", "charted": "1", "edited": "1", "saved": "1", "last": "1"});
    let live = json!({"metadata": {"managedFields": owners, "annotations": annotations}, "data": data});
    let manifest = json!({"binaryData": {"new": "/w=="}});
    let shown = preview(&change_of(live.clone(), manifest.clone()));
    assert_eq!(shown["keys"], json!({"applied": "removed", "charted": "removed", "last": "removed", "new": "added"}));
    assert_eq!([&shown["keptKeys"], &shown["replacesSaved"]], [&json!(["edited", "saved"]), &json!([])]);
    let replaced = Change::of(("n".into(), "c".into()), &manifest, live.clone(), true).unwrap();
    for erasing in
        [replaced, change_of(live.clone(), json!({"data": null})), change_of(live, json!({"data": {"saved": "2"}}))]
    {
        assert_eq!(preview(&erasing)["replacesSaved"], json!(["saved"]));
    }
}

#[test]
fn the_same_bytes_in_the_other_map_are_no_change() {
    assert!(!change_of(json!({"data": {"a": "1"}}), json!({"binaryData": {"a": "MQ==\n"}})).may_reach_pods());
}

#[test]
fn a_malformed_manifest_is_refused_by_its_key_and_without_its_value() {
    for (manifest, words) in [
        (json!({"data": {"port": 31337}}), "\"port\" in data is no string"),
        (json!({"data": ["31337"]}), "data is no map"),
        (json!({"data": {"a/b": "31337"}}), "no valid key"),
        (json!({"binaryData": {"a": "31337!"}}), "not base64"),
        (json!({"data": {"a": "31337"}, "binaryData": {"a": ""}}), "in both"),
    ] {
        let refusal = Change::of(("n".into(), "c".into()), &manifest, Json::Null, false).err().unwrap();
        assert!(refusal.contains(words) && !refusal.contains("31337"), "{refusal}");
    }
}

#[test]
fn what_the_api_server_would_refuse_is_told() {
    let broken = || json!({"data": {"a": "{"}});
    let refusals = |change: &Change| preview(change)["refusals"].to_string();
    assert!(refusals(&change_of(json!({"immutable": true}), broken())).contains("immutable"));
    let validated = json!({"metadata": {"annotations": {"csi-cm/validate": "a=json"}}});
    assert!(refusals(&change_of(validated, broken())).contains("not valid"));
    let defaults = [("csi-cm/validate".into(), "a=json".into())].into();
    for (spared, count) in [(vec!["a user".into()], 1), (Vec::new(), 0)] {
        let reach = Reach { spared, ..Reach::default() };
        assert_eq!(
            ConfigMapPreview::of(&change_of(json!({}), broken()), reach, None, &defaults, false).refusals.len(),
            count
        );
    }
}

fn mounting(source: Json, sub_path: &str) -> Json {
    let mut volume = source;
    volume["name"] = "v".into();
    json!({"volumes": [volume], "containers": [{"volumeMounts": [{"name": "v", "subPath": sub_path}]}]})
}

fn csi(attributes: Json) -> Json {
    mounting(json!({"csi": {"driver": "csi-cm", "volumeAttributes": attributes}}), "")
}

fn env(name: &str, key: &str) -> Json {
    json!({"containers": [{"env": [{"valueFrom": {"configMapKeyRef": {"name": name, "key": key}}}]}]})
}

fn stateful_set(namespace: &str, spec: &Json, annotations: Json) -> Json {
    let metadata = json!({"namespace": namespace, "name": "w", "uid": "u", "annotations": annotations});
    json!({"kind": "StatefulSet", "metadata": metadata, "spec": {"template": {"spec": spec}}})
}

/// With one pod.
fn running(object: Json) -> Workloads {
    let owners = [json!({"kind": "StatefulSet", "name": "w", "controller": true})];
    let metadata = json!({"name": "w-0", "ownerReferences": owners, "labels": {POD_LABEL: "true"}});
    let pod = json!({"metadata": metadata, "spec": object["spec"]["template"]["spec"]});
    [(
        object["metadata"]["namespace"].as_str().unwrap().into(),
        Workload::all(vec![("StatefulSet", object)], vec![pod]),
    )]
    .into()
}

fn in_words(Reach { reached, spared }: Reach) -> String {
    let rows = reached.iter().map(|row| {
        let outside = if row.pods_outside_stages > 0 { ", outside" } else { "" };
        format!("{} pod, {}: {}{outside}", row.pods.len(), json!(row.keys), row.takes_it_up_by.join(" + "))
    });
    rows.chain(spared.iter().map(|_| "spared".into())).collect()
}

fn taken_up(change: &Change, object: Json) -> String {
    in_words(reach(change, &running(object), &Workloads::new(), &[]))
}

#[test]
fn each_way_to_use_a_config_map_has_its_keys_and_its_words() {
    let built_in = || json!({"configMap": {"name": "c"}});
    let follows = json!({"configMap": "c", "namespace": "n", "keepCurrentAlways": "true"});
    let commits =
        json!({"configMap": "c", "commitChangesOn": "modify", "conflictPolicy": "merge", "keepCurrentAlways": "true"});
    let mut at_init = csi(follows.clone());
    at_init["initContainers"] = at_init["containers"].take();
    for (namespace, spec, expected) in [
        ("other", csi(follows), r#"1 pod, ["a"]: live files, with no reread seen yet"#),
        ("n", csi(commits), r#"1 pod, ["a"]: live files, with no reread seen yet, outside"#),
        ("n", csi(json!({"configMap": "c"})), r#"1 pod, ["a"]: its next pod (snapshot)"#),
        ("n", at_init, r#"1 pod, ["a"]: its next pod (init container)"#),
        ("n", csi(json!({"configMap": "c", "subPath": "b"})), "spared"),
        ("other", csi(json!({"configMap": "c"})), ""),
        ("n", mounting(built_in(), ""), r#"1 pod, ["a"]: the kubelet's update of its files, outside"#),
        ("n", mounting(built_in(), "a"), r#"1 pod, ["a"]: its next start (subPath), outside"#),
        ("n", mounting(built_in(), "b"), "spared"),
        ("n", env("c", "a"), r#"1 pod, ["a"]: its next start (env), outside"#),
        ("n", env(&copy_name("c", ""), "a"), r#"1 pod, ["a"]: its next start (env)"#),
        ("n", env("c", "b"), "spared"),
        ("other", env("c", "a"), ""),
    ] {
        assert_eq!(taken_up(&change(), stateful_set(namespace, &spec, json!({}))), expected, "{spec}");
    }
}

#[test]
fn a_job_without_pods_is_reached_only_if_it_is_suspended() {
    for (is_suspended, expected) in [(true, r#"0 pod, ["a"]: its next run"#), (false, "")] {
        let spec = json!({"suspend": is_suspended, "template": {"spec": env("c", "a")}});
        let live = super::survey::workloads_in(&[json!({"kind": "Job", "metadata": {"name": "j"}, "spec": spec})], "n");
        assert_eq!(in_words(reach(&change(), &live, &Workloads::new(), &[])), expected);
    }
}

#[test]
fn an_adopted_volume_is_live_also_by_sub_path() {
    let live = r#"1 pod, ["a"]: live files, with no reread seen yet"#;
    for (sub_path, expected) in [("", live), ("a", live), ("b", "spared")] {
        let mut pod = json!({"spec": mounting(json!({"configMap": {"name": "c"}}), sub_path)});
        assert_eq!(adopt(&mut pod, &Surroundings::assumed("n", Some("all"))).adopted, ["v"]);
        assert_eq!(taken_up(&change(), stateful_set("n", &pod["spec"], json!({}))), expected, "{sub_path}");
    }
}

#[test]
fn a_config_map_joins_and_leaves_a_selector_with_all_its_keys() {
    let spec = csi(json!({"selector": "tier=a", "namespace": "*"}));
    let labelled = |tier: &str| json!({"metadata": {"labels": {"tier": tier}}, "data": {"a": "1", "b": "1"}});
    let all = r#"1 pod, ["a","b"]: its next pod (snapshot)"#;
    for (before, after, expected) in [("b", "a", all), ("a", "b", all), ("b", "c", ""), ("a", "a", "spared")] {
        let change = change_of(labelled(before), labelled(after));
        assert_eq!(taken_up(&change, stateful_set("other", &spec, json!({}))), expected, "{before} to {after}");
    }
}

#[test]
fn a_rollout_is_foretold_only_for_what_the_controller_follows() {
    let baseline = json!({"uid": "u", "rolledAt": null, "sources": {"n/c": {"usage": "", "maps": {}}}}).to_string();
    let asking = |key, annotation: &str, value: &str| {
        stateful_set("n", &env("c", key), json!({annotation: value, "csi-cm/config-baseline": baseline}))
    };
    let rolled = r#"1 pod, ["a"]: a rollout by csi-cm, outside"#;
    assert_eq!(taken_up(&change(), asking("a", "csi-cm/rollout", "true")), rolled);
    assert_eq!(taken_up(&change(), asking("b", "csi-cm/rollout", "true")), "spared");
    assert_eq!(
        taken_up(&change(), asking("b", "reloader.stakater.com/auto", "true")),
        "1 pod, []: a rollout by csi-cm"
    );
    let unheeded = stateful_set("n", &env("c", "b"), json!({"reloader.stakater.com/auto": "true"}));
    assert_eq!(taken_up(&change(), unheeded), "spared");
    let mut by_hand = asking("a", "csi-cm/rollout", "true");
    by_hand["spec"]["updateStrategy"]["type"] = "OnDelete".into();
    assert!(taken_up(&change(), by_hand).contains("but its strategy is OnDelete + its next start (env)"));
}

#[test]
fn the_files_own_workloads_count_if_they_are_new_or_have_a_new_template() {
    let object = stateful_set("n", &env("c", "a"), json!({}));
    let mut with_checksum = object.clone();
    with_checksum["spec"]["template"]["metadata"]["annotations"]["checksum/config"] = "2".into();
    let with = |live: &Workloads, planned: &Json| {
        in_words(reach(&change(), live, &workloads_in(std::slice::from_ref(planned), "n"), &[]))
    };
    assert!(with(&running(object.clone()), &object).contains(": its next start"));
    assert!(with(&running(object.clone()), &with_checksum).contains(": a rollout of the file's new pod template"));
    assert!(with(&[("n".into(), Vec::new())].into(), &object).contains(": its first start"));
}

#[test]
fn reports_stand_in_for_a_namespace_that_may_not_be_read_and_tell_what_a_program_does() {
    let volume = |namespace: &str, config_map| {
        let state =
            VolumeState { rereads: true, ..VolumeState::new(&Origin::named("n", config_map), true, None, None) };
        (state, VolumeName { namespace: namespace.into(), pod: "w-0".into(), name: "v".into(), copy: None, uid: None })
    };
    let reports = [Report::of([volume("n", "c"), volume("closed", "c"), volume("unrelated", "d")])];
    let live = running(stateful_set("n", &csi(json!({"configMap": "c", "keepCurrentAlways": "true"})), json!({})));
    let reach = reach(&change(), &live, &Workloads::new(), &reports);
    let places = Vec::from_iter(reach.reached.iter().map(|row| (row.namespace.as_str(), row.workload.as_deref())));
    assert_eq!(places, [("n", Some("statefulset/w")), ("closed", None)]);
    assert_eq!(in_words(reach), r#"1 pod, ["a"]: live files, which it rereads"#.repeat(2));
}

#[test]
fn a_change_takes_the_stages_unless_it_is_the_first_a_return_or_unused() {
    let revision = |number, value: &str| {
        let id = ContentId::of("uid", [("a", Digest::of(value.as_bytes()))]);
        Revision { number, id, outcome: Outcome::Complete, ..Revision::default() }
    };
    let release = Release {
        config_map_uid: "uid".into(),
        staged: true,
        plan: [("csi-cm/stages".into(), "1".into())].into(),
        revisions: vec![revision(1, "old"), revision(2, "good")],
        good: 2,
        ..Release::default()
    };
    let object = |stages: &str, value: &str| json!({"metadata": {"annotations": {"csi-cm/stages": stages}}, "data": {"a": value}});
    for (before, after, value, release, is_used, expected) in [
        ("1", "2,50%", "new", Some(&release), true, r#"["2", "50%", "100%"], bake: "60s""#),
        ("1", "none", "new", Some(&release), true, r#"["1", "100%"]"#),
        ("1", "1", "old", Some(&release), true, "returns to content"),
        ("1", "1", "new", Some(&release), false, "no pod uses it"),
        ("1", "0", "new", Some(&release), true, "HeldBack"),
        ("1", "1", "new", None, true, "controller runs"),
        ("", "1", "new", None, true, "counts as good"),
        ("", "", "new", None, true, "has no stages"),
    ] {
        let delivery = Delivery::of(&change_of(object(before, "good"), object(after, value)), release, is_used);
        assert!(format!("{delivery:?}").contains(expected), "{delivery:?} lacks {expected}");
    }
}
