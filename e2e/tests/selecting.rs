//! Volumes that gather the ConfigMaps that match a selector.

use crate::kit::*;

fn labelled(namespace: &str, name: &str, data: &[(&str, &str)]) -> ConfigMap {
    let config_map = ConfigMap::create(namespace, name, data);
    config_map.label("dashboard", Some("1"));
    config_map
}

#[test]
fn config_maps_that_appear_change_lose_the_label_or_vanish_are_followed() {
    let scene = Scene::new();
    scene.config_map("unlabelled", &[("other", "1")]);
    let pod = scene.pod("p").read_only("v", FOLLOW).attribute("selector", "dashboard in (1, 2), !draft").start();
    assert_eq!(pod.names("/v"), [""; 0]);
    let shows = |names: &[&str]| wait_for(names.iter().map(ToString::to_string).collect(), || pod.names("/v"));

    let [a, b, c] = ["a", "b", "c"].map(|name| labelled(&scene.namespace, name, &[(name, "1")]));
    shows(&["a", "b", "c"]);
    a.set("a", "2");
    pod.wait_for("/v/a", "2");
    b.label("dashboard", None);
    shows(&["a", "c"]);
    c.delete();
    shows(&["a"]);
    a.label("draft", Some(""));
    shows(&[]);
}

#[test]
fn a_clash_resolves_by_name_with_an_event_and_unique_names_avoid_it() {
    let scene = Scene::new();
    // More than one page of the list.
    (10..50).rev().for_each(|n| drop(labelled(&scene.namespace, &format!("c{n}"), &[(&format!("k{n}"), "1")])));
    labelled(&scene.namespace, "second", &[("d.json", "of second")]);
    let selects = format!("selector=dashboard=1 {FOLLOW}");
    let pod = scene.pod("p").volume("v", &selects).volume("unique", &format!("{selects} uniqueNames=true")).start();
    assert_eq!((pod.read("/v/d.json"), pod.names("/v").len()), ("of second".into(), 41));

    let first = labelled(&scene.namespace, "first", &[("d.json", "of first")]);
    pod.wait_for("/v/d.json", "of first");
    pod.wait_for("/unique/first_d.json", "of first");
    assert_eq!(pod.read("/unique/second_d.json"), "of second");
    let snapshot = scene.pod("snapshot").volume("v", "selector=dashboard").start();
    assert_eq!(snapshot.read("/v/d.json"), "of first");
    for pod in [&pod, &snapshot] {
        pod.wait_for_event("KeyClash", &["\"v\"", "\"d.json\"", "first and second", "uniqueNames"]);
        assert_eq!(pod.events("KeyClash").len(), 1);
    }
    first.delete();
    pod.wait_for("/v/d.json", "of second");
}

#[test]
fn a_selector_in_another_namespace_needs_list() {
    let scene = Scene::new();
    let config = scene.foreign("c", &[("a", "1")]);
    config.label("dashboard", Some("1"));
    config.grant(&scene.namespace, "get", "configmaps");
    let pod = scene.pod("p").volume("v", &format!("selector=dashboard namespace={}", config.namespace)).create();
    let refusal = pod.wait_for_event("FailedMount", &["may not read every ConfigMap", "grant it \"list\""]);
    csi_cm(refusal.split('`').nth(1).unwrap().strip_prefix("csi-cm ").unwrap(), "").unwrap();
    pod.wait_for("/v/a", "1");
    let shares = csi_cm(&format!("share --list -n {}", config.namespace), "").unwrap();
    assert!(shares.lines().any(|line| line.starts_with('*') && line.contains(&scene.namespace)), "{shares}");
}
