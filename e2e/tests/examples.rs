//! Every manifest in `examples/`, and the demo.

use std::fs;

use crate::kit::*;

/// A manifest that names no namespace goes into the scene's.
fn apply(scene: &Scene, file: &str) -> Undo {
    let path = format!("examples/{file}");
    let names_namespaces = fs::read_to_string(&path).unwrap().contains("kind: Namespace");
    let namespace = format!("--namespace={}", if names_namespaces { "" } else { &scene.namespace });
    run(&["kubectl", "apply", &namespace, "-f", &path]);
    Undo::with(move || drop(run(&["kubectl", "delete", "--ignore-not-found", &namespace, "-f", &path])))
}

#[test]
fn every_example_is_run_here() {
    let tests = [include_str!("examples.rs"), include_str!("../demo")].concat();
    for file in fs::read_dir("examples").unwrap() {
        let name = file.unwrap().file_name();
        assert!(
            [format!("\"{}\"", name.display()), format!("examples/{}", name.display())]
                .iter()
                .any(|mention| tests.contains(mention)),
            "{name:?} has no test"
        );
    }
}

#[test]
fn the_following_examples_follow() {
    let scene = Scene::new();
    let own = scene.namespace.as_str();
    for (file, pod, config_map, key, path, first) in [
        ("follow.yaml", (own, "follower"), (own, "settings"), "log-level", "/config/log-level", "info"),
        ("single-file.yaml", (own, "greeter"), (own, "greeting"), "motd", "/etc/motd", "Good morning"),
        ("container-subpath.yaml", (own, "proxy"), (own, "proxy"), "proxy.conf", "/etc/proxy.conf", "workers 2"),
        ("items.yaml", (own, "runner"), (own, "tools"), "backup.sh", "/tools/bin/backup", "echo saved"),
        ("selector.yaml", (own, "viewer"), (own, "orders"), "overview.json", "/dashboards/orders_overview.json", "{}"),
        ("shared.yaml", ("billing", "invoicer"), ("catalog", "currencies"), "default", "/config/default", "EUR"),
    ] {
        let _applied = apply(&scene, file);
        let pod = Pod::existing(pod.0, pod.1);
        assert_eq!(pod.read(path), first);
        ConfigMap::existing(config_map.0, config_map.1).set(key, "changed");
        pod.wait_for(path, "changed");
    }
}

#[test]
fn the_committing_examples_commit() {
    let scene = Scene::new();
    let _applied = ["save-state.yaml", "warm-metal.yaml"].map(|file| apply(&scene, file));
    Pod::existing(&scene.namespace, "recorder").sh("echo started >>/var/log/events.log");
    ConfigMap::existing(&scene.namespace, "history").wait_for("events.log", "started\n");
    let importer = Pod::existing(&scene.namespace, "importer");
    importer.sh("printf '[]' >/state/seen.json");
    importer.delete();
    assert_eq!(ConfigMap::existing(&scene.namespace, "progress").get("seen.json"), "[]");
}

#[test]
fn the_demo_shows_both_directions_and_the_device_plugin() {
    let _scene = Scene::new();
    let _cards = cex::Cards::take();
    let shown = run(&["e2e/demo"]);
    let _applied = Undo::with(|| drop(run(&["kubectl", "delete", "-f", "examples/shared-and-writable.yaml"])));
    let expected = ["Welcome", "Sale today", "Sold out", "card04", "CEX8P"];
    assert_eq!(shown.lines().filter(|line| expected.contains(line)).collect::<Vec<_>>(), expected, "{shown}");
}
