//! Questions about many ConfigMaps at once: what is wrong, and has it all arrived?

use serde_json::{Value, json};

use crate::kit::halted::HaltedRelease;
use crate::kit::*;

/// Each row as its pods, those that are current, its release, its protection and the reasons of its problems.
fn overview(printed: &str) -> Value {
    let short = |row: &Value| {
        let problems = row["problems"].as_array().unwrap().iter();
        let reasons = Vec::from_iter(problems.map(|it| api::text(it).split(':').next().unwrap().to_owned()));
        let cells = json!([row["pods"], row["current"]["pods"], row["release"], row["protected"], reasons]);
        (api::text(&row["configMap"]), cells)
    };
    Value::Object(serde_json::from_str::<Vec<Value>>(printed).unwrap().iter().map(short).collect())
}

#[test]
fn a_halted_release_is_found_without_its_name_and_is_counted_while_it_lasts() {
    let scene = Scene::new();
    let namespace = &scene.namespace;
    let viewer = Viewer::of(namespace);
    scene.config_map("calm", &[("a", "1")]);
    scene.config_map("unused", &[]);
    let web = scene.pod("web").read_only("v", &format!("configMap=calm {FOLLOW}")).deploy();
    let halted = HaltedRelease::new(&scene);
    web.pod().wait_until_ready();

    let calm = json!([1, 1, null, "no", []]);
    let failed = json!([1, 0, "failed", "yes", ["ReleaseFailed"]]);
    let look = |arguments: &str| overview(&viewer.csi_cm(&format!("status {arguments} -o json")).unwrap());
    wait_for(json!({"calm": calm, "halted": failed}), || look(&format!("-n {namespace}")));
    assert_eq!([look("--problems"), look("deploy/web")], [json!({"halted": failed}), json!({"calm": calm})]);
    // The pod has its good content back, and its program has only ever spoken of the bad one.
    assert_eq!(viewer.loaded("cm/halted"), json!({"canary": null}));
    let table = csi_cm("status -A", "").unwrap();
    let [first, second] = ["halted", "calm"].map(|name| table.find(&format!("{namespace}/{name} ")).unwrap());
    assert!(first < second && table.contains("it is bad"), "{table}");
    assert!(viewer.csi_cm("status -A").unwrap_err().contains("use -n"));

    let gauge = format!("csi_cm_controller_halted_releases{{affected_namespace=\"{namespace}\",state=");
    let replica = controller::replicas("controller").remove(0);
    let counts = || ["failed", "held"].map(|state| replica.metric(9809, &format!("{gauge}\"{state}\"}}")));
    wait_for([Some(1), None], counts);
    halted.config.set("a", "better");
    halted.pod.wait_for("/v/a", "better");
    halted.pod.acknowledge("v", "loaded", "sha256sum a", "");
    wait_for([None, Some(1)], counts);
    wait_for(json!({"halted": [1, 1, "held", "yes", ["ReleaseHeld"]]}), || look("--problems"));
    csi_cm(&format!("promote cm/halted -n {namespace} --full"), "").unwrap();
    wait_for([None, None], counts);
    wait_for(json!({}), || look("--problems"));
}

#[test]
fn one_wait_judges_a_manifest_a_selector_or_a_workload() {
    let scene = Scene::new();
    let namespace = &scene.namespace;
    let viewer = Viewer::of(namespace);
    let manifest = |value: &str| {
        let one = |number| {
            let metadata = json!({"name": format!("c{number}"), "labels": {"app": namespace}});
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"a": value}}).to_string()
        };
        String::from_iter((1..=8).map(|number| format!("---\n{}\n", one(number))))
    };
    let apply = |value| {
        try_run(
            &["kubectl", "apply", "--server-side", "--validate=false", "-n", namespace, "-f", "-"],
            &manifest(value),
        )
    };
    let wait_for_manifest = |value| csi_cm(&format!("wait -f - -n {namespace} --timeout=150s"), &manifest(value));
    apply("1").unwrap();
    let follows = |number| format!("configMap=c{number} {FOLLOW}");
    let web = scene.pod("web").read_only("one", &follows(1)).read_only("eight", &follows(8)).deploy();
    scene.pod("small").volume("v", &format!("{} sizeLimit=256Ki", follows(8))).start();
    wait_for_rollout(namespace, "deployment/web");

    assert!(wait_for_manifest("2").unwrap_err().contains("apply the manifest first"));
    apply("2").unwrap();
    assert!(wait_for_manifest("2").unwrap().contains("All 8 are delivered"));
    assert_eq!(["/one/a", "/eight/a"].map(|path| web.pod().read(path)), ["2", "2"]);

    let deployment = api::get(&format!("/apis/apps/v1/namespaces/{namespace}/deployments/web")).to_string();
    assert!(csi_cm("wait -f - --timeout=150s", &deployment).unwrap().contains("All 2 are delivered"));
    let foreign = tempfile::NamedTempFile::new().unwrap();
    let uses = r#""configMap":"kube-root-ca.crt","namespace":"kube-system""#;
    std::fs::write(&foreign, deployment.replace(r#""configMap":"c8""#, uses)).unwrap();
    assert!(viewer.csi_cm(&format!("wait -f {}", foreign.path().display())).unwrap_err().contains("kube-system"));
    let with_old_key = manifest("2").replace(r#"{"a":"2"}"#, r#"{"a":"2","old":"ca"}"#);
    try_run(&["kubectl", "apply", "--server-side", "--validate=false", "-n", namespace, "-f", "-"], &with_old_key)
        .unwrap();
    assert!(wait_for_manifest("2").unwrap_err().contains(r#"differs from the manifest in "old""#));

    ConfigMap::existing(namespace, "c8").set("large", &"x".repeat(MIB / 2));
    let said = viewer.wait_for_failure(&format!("wait -l app={namespace} --timeout=0"), "VolumeFull");
    assert!(said.contains("1 of 8 are not delivered") && said.contains("/small"), "{said}");
    let of_workload = viewer.csi_cm("wait deployment/web c2 --timeout=150s -o json").unwrap();
    let of_workload: Value = serde_json::from_str(&of_workload).unwrap();
    let consumers =
        of_workload["configMaps"].as_array().unwrap().iter().map(|it| it["consumers"].as_array().unwrap().len());
    assert_eq!((Vec::from_iter(consumers), &of_workload["delivered"]), (vec![1, 0, 1], &json!(true)));
    assert!(csi_cm(&format!("wait -A -l app={namespace} --timeout=0"), "").unwrap_err().contains("1 of 8"));
    assert!(viewer.csi_cm("wait -l app=typo").unwrap_err().contains("no ConfigMap matches"));
}

#[test]
fn a_strict_wait_fails_until_snapshots_and_built_in_volumes_are_made_anew() {
    let scene = Scene::new();
    let viewer = Viewer::of(&scene.namespace);
    let bundle = scene.config_map("ca", &[("old", "1"), ("new", "2")]);
    bundle.label("trusted", Some("yes"));
    let selecting = scene.pod("selecting").read_only("v", "selector=trusted=yes").create();
    let start = |suffix: &str| {
        let snapshot = scene.pod(&format!("snapshot-{suffix}")).read_only("v", "configMap=ca").create();
        let built_in = scene.pod(&format!("built-in-{suffix}")).any_volume("v", "configMap", json!({"name": "ca"}));
        let built_in = built_in.start();
        snapshot.wait_until_running();
        [snapshot, built_in]
    };
    let old = start("old");
    selecting.wait_until_running();
    bundle.label("trusted", None);
    viewer.csi_cm("wait ca --strict --timeout=150s").unwrap();

    bundle.remove("old");
    let _new = start("new");
    viewer.csi_cm("wait ca --timeout=150s").unwrap();
    let said = viewer.wait_for_failure("wait ca --strict --timeout=0", "3 pod(s) do not follow it");
    let named = ["/snapshot-old", "/built-in-old", "/selecting", "-new"].map(|pod| said.contains(pod));
    assert_eq!(named, [true, true, true, false], "{said}");
    let waiting = viewer.start("wait ca --strict --timeout=150s");
    waiting.wait_for_words("Waiting for");
    old.iter().chain([&selecting]).for_each(Pod::delete);
    assert!(waiting.end().unwrap().contains("no other pod has earlier content"));
}

#[test]
#[ignore = "it makes 3,000 pods"]
fn the_overview_of_3000_pods_takes_seconds() {
    let scene = Scene::alone();
    let viewer = Viewer::of(&scene.namespace);
    let namespace = &scene.namespace;
    loads::in_parallel(&Vec::from_iter(0..300), |number| {
        let scene = Scene::existing(namespace);
        scene.config_map(&format!("c{number}"), &[("a", "1")]);
        for replica in 0..10 {
            let pod =
                scene.pod(&format!("p{number}-{replica}")).read_only("v", &format!("configMap=c{number} {FOLLOW}"));
            pod.spec("nodeName", Value::Null).spec("schedulingGates", json!([{"name": "never"}])).create();
        }
    });
    let started = std::time::Instant::now();
    let rows = overview(&viewer.csi_cm(&format!("status -n {namespace} -o json")).unwrap());
    let took = started.elapsed();
    println!("the overview took {took:?}");
    assert_eq!((rows.as_object().unwrap().len(), &rows["c299"][0]), (300, &json!(10)));
    assert!(took.as_secs() < 10, "{took:?}");
}

#[test]
#[ignore = "it removes the driver and the controller"]
fn a_driver_or_a_controller_that_is_away_is_named() {
    let scene = Scene::alone();
    let viewer = Viewer::of(&scene.namespace);
    let [plain, staged] = ["plain", "staged"].map(|name| scene.config_map(name, &[("a", "1")]));
    staged.stage("1,100%", "1s");
    let follows = |name| format!("configMap={name} {FOLLOW}");
    scene
        .pod("p")
        .read_only("plain", &follows("plain"))
        .read_only("staged", &follows("staged"))
        .start()
        .wait_until_ready();
    viewer.csi_cm("wait plain staged --timeout=150s").unwrap();
    let problems = |printed: Result<String, String>| {
        let rows = overview(&printed.unwrap());
        [rows["plain"][4].clone(), rows["staged"][4].clone()]
    };
    let of_admin = || problems(csi_cm(&format!("status -n {} -o json", scene.namespace), ""));
    let of_viewer = || problems(viewer.csi_cm(&format!("status -n {} -o json", scene.namespace)));

    let controller = controller::remove("controller");
    let driver = driver::remove();
    let both = [json!(["DriverAway"]), json!(["ControllerAway", "DriverAway"])];
    wait_for(both.clone(), of_admin);
    [&plain, &staged].iter().for_each(|config_map| config_map.set("a", "2"));
    assert_eq!(of_viewer(), [json!([]), json!([])], "so soon, that would be a guess");
    let said = viewer.csi_cm("wait plain staged --timeout=50s").unwrap_err();
    for words in ["DriverAway: the driver of node node1 has not answered", "ControllerAway: the controller has not"] {
        assert!(said.lines().last().unwrap().contains(words), "{said}");
    }
    assert_eq!(of_viewer(), both);
    assert_eq!(viewer.status("cm/plain"), json!({"plain": [false, "DriverAway"]}));
    assert_eq!(viewer.status("pod/p")["plain"], json!([false, "DriverAway"]));

    drop((driver, controller));
    viewer.csi_cm("wait plain staged --timeout=150s").unwrap();
    wait_for([json!([]), json!([])], of_admin);
}
