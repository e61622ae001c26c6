//! Pods whose `configMap:` volumes are adopted.

use serde_json::{Value, json};

use crate::kit::*;

const KEYS: [&str; 5] = ["a", "b.conf", ".hidden", "blob", "empty"];

fn kinds(pod: &Pod) -> Vec<&'static str> {
    let volumes = pod.object()["spec"]["volumes"].take();
    volumes
        .as_array()
        .unwrap()
        .iter()
        .map(|volume| if volume["csi"].is_object() { "csi" } else { "built-in" })
        .collect()
}

/// A volume's source, and the paths of its files.
fn random_volume(random: &mut fastrand::Rng) -> (Value, Vec<String>) {
    let mut source = json!({"name": "c"});
    if random.bool() {
        source["defaultMode"] = random.u32(..=0o777).into();
    }
    if random.u8(..6) == 0 {
        return (json!({"name": "missing", "optional": true}), Vec::new());
    }
    if random.bool() {
        return (source, KEYS.map(String::from).into());
    }
    let (mut items, mut paths) = (Vec::new(), Vec::new());
    for number in 0..random.usize(1..5) {
        let path = format!("{}file{number}", random.choice(["", "", "x/", "./x//y/", "two words/"]).unwrap());
        items.push(
            json!({"key": random.choice(KEYS), "path": path, "mode": random.bool().then(|| random.u32(..=0o777))}),
        );
        paths.push(path);
    }
    if random.bool() {
        source["optional"] = true.into();
        items.push(json!({"key": "missing", "path": "gone/missing"}));
    }
    source["items"] = items.into();
    (source, paths)
}

/// All its mounts are below `/m`.
fn random_pod(scene: &Scene, name: &str, seed: u64) -> PodSpec {
    let (mut random, mut volumes, mut mounts) =
        (fastrand::Rng::with_seed(seed), vec![json!({"name": "other", "emptyDir": {}})], Vec::new());
    for number in 0..6 {
        let ((source, paths), volume, at) = (random_volume(&mut random), format!("v{number}"), format!("/m/{number}"));
        volumes.push(json!({"name": volume, "configMap": source}));
        match random.u8(..6) {
            0 | 1 => {
                let path = random.choice(&paths).map_or("absent", String::as_str);
                let part = if random.bool() { path.rsplit_once('/').map_or(path, |(folder, _)| folder) } else { path };
                mounts.push(json!({"name": volume, "mountPath": at, "subPath": part}));
            }
            2 | 3 => {
                let (inner, below) = (
                    random.choice(["other", &volume]).unwrap().to_owned(),
                    random.choice(["sub", "x", "x/sub", "a"]).unwrap(),
                );
                mounts.push(json!({"name": volume, "mountPath": at}));
                mounts.push(json!({"name": inner, "mountPath": format!("{at}/{below}")}));
            }
            _ => mounts.push(json!({"name": volume, "mountPath": at, "readOnly": random.bool()})),
        }
    }
    let group = (!seed.is_multiple_of(3)).then(|| random.u32(..3000));
    let pod = scene.pod(name).spec("securityContext", json!({"fsGroup": group}));
    pod.spec("volumes", volumes.into()).container("volumeMounts", mounts.into())
}

/// Each path with its kind, mode, owner and bytes, as a program that follows links finds it, and each link's owner.
fn seen(pod: &Pod) -> String {
    pod.sh(r#"cd /m; find -L . -mindepth 1 -name '..*' -prune -o -print | sort | while read -r path; do
        echo "$(stat -Lc '%n %F %a %u %g' "$path") $(stat -c '%F %u %g' "$path") $(test -d "$path" || md5sum <"$path")"; done"#)
}

#[test]
fn random_pods_see_the_same_files_either_way() {
    let scene = Scene::new();
    let config = scene.config_map("c", &[("a", "1"), ("b.conf", "\u{feff}b\r\n"), (".hidden", "h"), ("empty", "")]);
    config.patch(json!({"binaryData": {"blob": "AP8K"}}));
    for seed in 0..if is_long_form() { 100 } else { 6 } {
        let pods = ["disabled", "all"]
            .map(|mode| random_pod(&scene, mode, seed).metadata("labels", json!({"csi-cm/adopt": mode})).create());
        assert_eq!(kinds(&pods[1])[1..], ["csi"; 6]);
        let [built_in, adopted] = pods.each_ref().map(seen);
        let differing = Vec::from_iter(built_in.lines().zip(adopted.lines()).filter(|(theirs, ours)| theirs != ours));
        assert!(built_in == adopted, "seed {seed}: {differing:#?} in {}", pods[0].object()["spec"]);
        pods.iter().for_each(Pod::begin_deleting);
        pods.iter().for_each(Pod::delete);
    }
}

#[test]
fn a_namespaces_label_makes_a_workloads_pods_follow_and_leaves_the_workload_alone() {
    let scene = Scene::new();
    let config = scene.config_map("c", &[("a", "1")]);
    let spec = |name: &str| {
        let pod = ["v", "part", "left"]
            .iter()
            .fold(scene.pod(name), |pod, name| pod.any_volume(name, "configMap", json!({"name": "c"})));
        pod.mount(json!({"name": "part", "mountPath": "/file", "subPath": "a"}))
            .metadata("annotations", json!({"csi-cm/adopt-except": "left"}))
    };
    let before = spec("before").create();
    let mistaken = manual::shell(&format!("kubectl label namespace {} csi-cm/adopt=true 2>&1", scene.namespace));
    assert!(mistaken.unwrap().contains("write enabled, all or disabled"));
    scene.label("csi-cm/adopt", Some("Enabled"));
    let (workload, all) = (spec("w").deploy(), spec("all").metadata("labels", json!({"csi-cm/adopt": "all"})).start());
    let enabled = workload.pod();
    assert_eq!(
        [&before, &enabled, &all].map(kinds),
        [["built-in"; 3], ["csi", "built-in", "built-in"], ["csi", "csi", "built-in"]]
    );
    assert!(!workload.object().to_string().contains("\"csi\""));
    enabled.wait_until_running();
    config.set("a", "2");
    Viewer::of(&scene.namespace).csi_cm("wait cm/c --timeout=150s").unwrap();
    assert_eq!([enabled.read("/v/a"), enabled.read("/file"), all.read("/file")], ["2", "1", "2"]);

    let mut bare = workload.object()["spec"]["template"].take();
    json_patch::merge(
        &mut bare,
        &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "bare", "labels": null}}),
    );
    let apply =
        || manual::shell(&format!("kubectl -n {} apply -f - 2>&1 <<'END'\n{bare}\nEND", scene.namespace)).unwrap();
    assert!(apply().contains("Warning: volume \"part\" stays built-in, because it is mounted with subPath"));
    apply();
    let offline: Value = serde_json::from_str(&csi_cm("adopt - -o json", &bare.to_string()).unwrap()).unwrap();
    assert_eq!(offline["spec"]["volumes"], Pod::existing(&scene.namespace, "bare").object()["spec"]["volumes"]);
}
