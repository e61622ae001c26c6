//! An edit is staged, and a failure sticks, whatever happens to the annotations, the labels or the ConfigMap object.

use serde_json::{Value, json};

use crate::kit::app::App;
use crate::kit::halted::HaltedRelease;
use crate::kit::*;

/// Pods that follow the ConfigMap `site`, whose key `a` is "good". Its first stage takes one, and waits for a person.
fn staged<const N: usize>(scene: &Scene, volumes: [&str; N]) -> (ConfigMap, [Pod; N]) {
    let site = scene.config_map("site", &[("a", "good")]);
    site.label("app", Some("shop"));
    site.stage("1,100%", "manual");
    let pods = std::array::from_fn(|index| follower(scene, &format!("p{index}"), volumes[index]).create());
    pods.iter().for_each(Pod::wait_until_ready);
    (site, pods)
}

fn follower(scene: &Scene, name: &str, volume: &str) -> PodSpec {
    scene.pod(name).read_only("v", &format!("{volume} {FOLLOW}"))
}

/// Empty if the file is gone.
fn content(pod: &Pod) -> String {
    std::fs::read_to_string(pod.path("/v/a")).unwrap_or_default()
}

/// Returns the one pod that comes to have this content, while all others keep the good one.
#[track_caller]
fn only_one_gets<'a>(pods: &'a [Pod], wanted: &str) -> &'a Pod {
    let first = retry(|| pods.iter().find(|pod| content(pod) == wanted).ok_or(format!("no pod has {wanted:?}")));
    assert!(pods.iter().all(|pod| pod.name == first.name || content(pod) == "good"));
    first
}

fn release(site: &ConfigMap) -> Value {
    let path = format!("/apis/config.csi-cm/v1/namespaces/{}/configreleases/{}", site.namespace, site.name);
    api::get(&path)["status"].take()
}

fn latest(site: &ConfigMap) -> Value {
    release(site)["revisions"].as_array().and_then(|all| all.last()).cloned().unwrap_or_default()
}

/// Writes a manifest without annotations.
fn replace(site: &ConfigMap, flags: &[&str], data: Value) {
    let metadata = json!({"namespace": site.namespace, "name": site.name, "labels": {"app": "shop"}});
    let manifest = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
    try_run(&[&["kubectl", "replace", "-f", "-"], flags].concat(), &manifest.to_string()).unwrap();
}

fn a_bad_edit_stops_at_one_pod(flags: &[&str]) {
    let scene = Scene::new();
    let (site, pods) = staged(&scene, ["configMap=site"; 2]);
    replace(&site, flags, json!({"a": "bad"}));
    let first = only_one_gets(&pods, "bad");
    first.acknowledge("v", "rejected", "sha256sum a", "it is bad");
    first.wait_for("/v/a", "good");

    replace(&site, flags, json!({"a": "bad", "b": "other"}));
    wait_until("the next edit is stopped too", || {
        let latest = latest(&site);
        latest["outcome"] == "Failed" && latest["bytes"] == 10
    });
    let new = ["configMap=site", "configMap=site optional=true", "selector=app=shop"];
    let new = scene.pod("new").volume("v", new[0]).volume("optional", new[1]).volume("selected", new[2]).start();
    // On a slow machine the ConfigMap is gone for so long that its deletion is released.
    let status = release(&site);
    let good = status["revisions"].as_array().unwrap().iter().find(|it| it["number"] == status["good"]).unwrap();
    let if_it_exists = (good["isDeletion"] != true).then_some("good");
    let shown = ["v", "optional", "selected"].map(|volume| new.read_if_running(&format!("/{volume}/a")));
    assert_eq!(shown.each_ref().map(Option::as_deref), [Some("good"), if_it_exists, if_it_exists]);
    assert_eq!(pods.each_ref().map(content), ["good"; 2]);

    // With the way back, the stages end, as the manifest says.
    replace(&site, flags, json!({"a": "good"}));
    wait_for((Value::Null, 0), || (release(&site), site.revisions().len()));
    site.set("a", "next");
    pods.iter().for_each(|pod| pod.wait_for("/v/a", "next"));
}

#[test]
fn a_replace_that_drops_the_annotations_is_staged() {
    a_bad_edit_stops_at_one_pod(&[]);
}

#[test]
fn a_forced_replace_that_drops_the_annotations_is_staged() {
    a_bad_edit_stops_at_one_pod(&["--force"]);
}

#[test]
fn a_release_that_holds_an_edit_back_can_be_deleted_only_with_its_namespace() {
    let scene = Scene::new();
    let (site, pods) = staged(&scene, ["configMap=site"; 2]);
    let delete = |flag| try_run(&["kubectl", "-n", &scene.namespace, "delete", "configreleases", "--all", flag], "");
    delete("--dry-run=server").unwrap();
    site.set("a", "bad");
    let first = only_one_gets(&pods, "bad");
    assert!(delete("--cascade=orphan").unwrap_err().contains("csi-cm undo"));
    first.acknowledge("v", "rejected", "sha256sum a", "it is bad");
    first.wait_for("/v/a", "good");
    assert!(delete("--cascade=background").unwrap_err().contains("csi-cm undo"));
    api::delete(&format!("/api/v1/namespaces/{}", scene.namespace));
    retry(|| delete("--dry-run=server"));
    wait_for(Value::Null, || release(&site));
}

#[test]
fn a_deletion_during_a_bake_takes_the_edit_back_and_the_records_go_with_the_pods() {
    let scene = Scene::new();
    let (site, pods) = staged(&scene, ["configMap=site"; 2]);
    site.set("a", "untried");
    let first = only_one_gets(&pods, "untried");
    site.delete();
    first.wait_for("/v/a", "good");
    first.wait_for_event("ConfigMapDeleted", &[]);
    wait_until("the deletion is released", || latest(&site)["isDeletion"] == true && release(&site)["good"] == 3);
    assert_eq!(pods.each_ref().map(content), ["good"; 2]);
    // Each replica of the controller may have stored the deletion.
    let stored = site.revisions();
    let is_stored =
        |revision: &Value| stored.iter().any(|name| name.ends_with(&format!(".{}", api::text(&revision["version"]))));
    assert_eq!(
        release(&site)["revisions"].as_array().unwrap().iter().filter(|revision| is_stored(revision)).count(),
        3
    );
    pods.iter().for_each(Pod::delete);
    wait_for((Value::Null, 0), || (release(&site), site.revisions().len()));
}

#[test]
fn a_label_typo_and_a_deletion_take_the_files_from_one_pod_first() {
    let scene = Scene::new();
    let (site, pods) = staged(&scene, ["selector=app=shop"; 2]);
    site.label("app", Some("shpo"));
    let first = only_one_gets(&pods, "");
    assert_eq!(scene.pod("new").volume("v", "selector=app=shop").start().read("/v/a"), "good");
    site.label("app", Some("shop"));
    first.wait_for("/v/a", "good");
    wait_for(json!(3), || release(&site)["good"].take());

    site.delete();
    only_one_gets(&pods, "");
}

#[test]
fn removing_the_annotation_delivers_an_edit_unless_it_has_failed() {
    let (scene, other) = Scene::pair();
    let (site, pods) = staged(&other, ["configMap=site"; 2]);
    let removal = json!({"metadata": {"annotations": {"csi-cm/stages": null, "csi-cm/bake": null}}});
    site.set("a", "new");
    only_one_gets(&pods, "new");
    site.patch(removal.clone());
    pods.iter().for_each(|pod| pod.wait_for("/v/a", "new"));

    let halted = HaltedRelease::new(&scene);
    halted.config.patch(removal);
    wait_for(json!(true), || release(&halted.config)["lacksAnnotation"].take());
    halted.assert_holds();
    csi_cm(&format!("promote cm/halted --full -n {}", scene.namespace), "").unwrap();
    halted.pod.wait_for("/v/a", "bad");
    wait_for(0, || halted.config.revisions().len());
}

#[test]
fn an_undo_frees_no_failed_revision_and_puts_dropped_annotations_back() {
    let scene = Scene::new();
    let halted = HaltedRelease::new(&scene);
    let undo = |flags: &str| csi_cm(&format!("undo cm/halted -n {}{flags}", scene.namespace), "");
    replace(&halted.config, &[], json!({"a": "bad", "b": "new"}));
    wait_for(json!(true), || release(&halted.config)["lacksAnnotation"].take());
    assert!(undo(" --to-revision 2").unwrap_err().contains("revision 2 of configmap/halted has failed"));
    undo("").unwrap();
    wait_for(json!(4), || release(&halted.config)["good"].take());
    assert_eq!(halted.config.object()["metadata"]["annotations"]["csi-cm/stages"], "1,100%");
}

#[test]
fn no_workload_rolls_onto_a_failed_value_whose_annotation_is_gone() {
    let scene = Scene::new();
    let halted = HaltedRelease::new(&scene);
    let other = scene.config_map("other", &[("a", "1")]);
    let pods = rollouts::from_environment(&scene, "w", &["halted", "other"]);
    let workload = pods.workload("Deployment", 0, rollouts::asks("true")).reconciled();
    replace(&halted.config, &[], json!({"a": "bad", "b": "new"}));
    other.set("a", "2");
    workload.wait_for_event("RolloutHeld", &["until the release of ConfigMap"]);
    assert_eq!(workload.rollouts(), 0);
}

#[test]
fn a_wait_names_the_pod_that_was_replaced_during_the_stages_and_runs_the_earlier_content() {
    let scene = Scene::new();
    scene.adopt("enabled");
    let site = scene.config_map("site", &[("mode", "good")]);
    site.stage("1,100%", "1h");
    let app =
        App::of(scene.pod("app").container("envFrom", json!([{"configMapRef": {"name": "site"}}])), "Deployment", 1);
    wait_until("the release knows the template", || release(&site)["known"]["workloads"].is_object());
    site.set("mode", "better");
    app.pods[0].delete();
    let replacement = App::when_ready(app.workload).pods.remove(0);
    // Kubernetes tells a pod's start in whole seconds.
    assert_eq!(replacement.sh("sleep 1; printf $mode"), "good");
    site.patch(json!({"metadata": {"annotations": {"csi-cm/bake": "1s"}}}));
    let waited = csi_cm(&format!("wait cm/site -n {} -o json", scene.namespace), "").unwrap();
    assert_eq!(manual::yaml(&waited)["startedWithout"], json!([format!("{}/{}", scene.namespace, replacement.name)]));
}

#[test]
fn a_failure_at_a_later_start_reaches_wait_the_conditions_and_the_events() {
    let scene = Scene::new();
    let site = scene.config_map("site", &[("mode", "good")]);
    site.stage("1,100%", "1s");
    let program =
        "read -r mode </v/mode; [ $mode != bad ] || exit 3; trap exit TERM; httpd -p 8080; sleep infinity & wait";
    let probe = json!({"tcpSocket": {"port": 8080}, "periodSeconds": 1, "timeoutSeconds": 30});
    let spec = scene.pod("app").read_only("v", &format!("configMap=site {FOLLOW}"));
    let app = App::of(spec.command(program).container("readinessProbe", probe), "Deployment", 1);
    let run = |command: &str| csi_cm(&format!("{command} cm/site -n {}", scene.namespace), "");
    let state = || {
        let path = format!("/apis/config.csi-cm/v1/namespaces/{}/configreleases/site", scene.namespace);
        api::get(&path)["status"]["conditions"][0]["reason"].take()
    };
    site.set("mode", "bad");
    assert!(run("wait").unwrap().contains("the first pod that starts on it is its trial"));
    assert_eq!(state(), "Unproven");

    app.pods[0].delete();
    site.wait_for_event("EarlierRevisionGiven", &["revision 1"]);
    site.wait_for_event("ReleaseFailed", &["Revision 2 has failed at a start"]);
    assert_eq!(state(), "StartFailed");
    assert!(run("wait").unwrap_err().contains(&format!("pod {}/app-", scene.namespace)));
    assert!(run("status").unwrap().contains("   fallback   "));
    assert!(run("history").unwrap().contains("Complete, but has failed at a start"));
    assert!(run("retry").unwrap().contains("is tried again"));
}
