//! The controller is away, killed, cut off or given other certificates.

use serde_json::{Value, json};

use crate::kit::controller::{self, Caller, replicas};
use crate::kit::manual::shell;
use crate::kit::rollouts::{asks, assert_rolled_once, from_environment};
use crate::kit::webhook::{Verdict, Webhook};
use crate::kit::*;

#[test]
fn a_change_made_while_it_was_away_rolls_once_and_its_start_rolls_nothing_else() {
    let scene = Scene::alone();
    let [changed, same] = ["changed", "same"].map(|name| scene.config_map(name, &[("a", "1")]));
    let workload =
        |name, config_map| from_environment(&scene, name, &[config_map]).workload("Deployment", 0, asks("true"));
    let rolls = workload("rolls", "changed").reconciled();
    let stays = workload("stays", "same").reconciled();
    let removed = controller::remove("controller");
    ["2", "3"].iter().for_each(|text| changed.set("a", text));
    let new = workload("new", "same");
    run(&["kubectl", "--namespace=csi-cm", "delete", "configmap/csi-cm-ca", "--cascade=foreground", "--timeout=150s"]);
    drop(removed);

    assert_rolled_once(&rolls, "NS/changed (keys \"a\")");
    let new = new.reconciled();
    same.set("b", "1");
    [stays, new].iter().for_each(|workload| assert_rolled_once(workload, "NS/same (keys \"b\")"));
    assert_eq!((rolls.rollouts(), Caller::new(&scene.namespace).send(json!({})).0), (1, 400));
}

#[test]
fn while_it_is_away_a_validated_config_map_takes_an_undo_and_a_promotion_and_no_other_change_of_its_keys() {
    let scene = Scene::alone();
    let config = scene.writable("c", &[("a", "1")]);
    let owner = Viewer::with_role(&scene.namespace, "edit");
    config.patch(json!({"metadata": {"annotations": {"csi-cm/validate": "a=json"}}}));
    config.stage("1,100%", "manual");
    config.set("a", "2");
    owner.csi_cm("wait cm/c --timeout=150s").unwrap();
    let pod = scene.pod("p").volume("v", "configMap=c commitChangesOn=modify conflictPolicy=override").start();
    let edit = |annotations: Value| {
        let patch = json!({"metadata": {"annotations": annotations}, "data": {"a": "{"}}).to_string();
        try_run(&["kubectl", "-n", &scene.namespace, "patch", "cm/c", "-p", &patch], "").unwrap_err()
    };
    let promotion = |version: &str| format!("{},{version},all", "0".repeat(32));
    assert!(edit(json!({"csi-cm/promoted": promotion(&config.version())})).contains("not valid json"));

    let _removed = controller::remove("controller");
    owner.csi_cm("undo cm/c").unwrap();
    assert_eq!(config.get("a"), "1");
    owner.csi_cm("promote cm/c --full").unwrap();
    for annotations in [
        json!({}),
        json!({"csi-cm/promoted": promotion("1")}),
        json!({"csi-cm/promoted": promotion(&config.version()), "csi-cm/validate": "a=yaml"}),
    ] {
        assert!(edit(annotations).contains("failed calling webhook \"keys.csi-cm.internal\""));
    }
    pod.sh("printf 3 >/v/a");
    pod.wait_for_event("CommitDelayed", &["csi-cm's controller does not answer", "csi-cm/validate"]);
    config.patch(json!({"metadata": {"annotations": {"csi-cm/validate": null}}}));
    config.wait_for("a", "3");
}

#[test]
fn a_replica_that_is_killed_in_the_middle_loses_no_change_and_repeats_no_rollout() {
    let scene = Scene::alone();
    let config = scene.writable("c", &[("a", "1")]);
    let workload = from_environment(&scene, "w", &["c"]).workload("Deployment", 0, asks("true")).reconciled();
    let replicas = replicas("controller");
    let webhook = Webhook::start(&scene, Verdict::Hold);
    let [first, second] = [0, 1].map(|n| Caller::new(&scene.namespace).at(&replicas[n]));
    let body = json!({"name": "c", "data": {"a": "2"}});
    std::thread::scope(|threads| {
        let cut_off = threads.spawn(|| first.try_send(&body.to_string()));
        wait_for(1, || webhook.commits());
        driver::kill(&replicas[0]);
        assert!(cut_off.join().unwrap().is_err());
    });
    webhook.decide(Verdict::Allow);
    assert_eq!((second.send(body).0, config.get("a")), (200, "2".into()));
    // It is waiting for quiet now.
    driver::kill(&replicas[1]);
    assert_rolled_once(&workload, "NS/c (keys \"a\")");
    controller::wait_until_ready("controller");

    // One that is asked to end answers first.
    webhook.decide(Verdict::Hold);
    let before = webhook.commits();
    std::thread::scope(|threads| {
        let answered = threads.spawn(|| first.send(json!({"name": "c", "data": {"b": "1"}})).0);
        wait_for(before + 1, || webhook.commits());
        nix::sys::signal::kill(driver::process(&replicas[0]), nix::sys::signal::SIGTERM).unwrap();
        wait_until("it takes no more", || first.try_send("").is_err());
        webhook.decide(Verdict::Allow);
        assert_eq!(answered.join().unwrap(), 200);
    });
    workload.wait_for_event("RolloutStarted", &["(keys \"b\")"]);
    workload.wait_for_rollouts(2);
    controller::wait_until_ready("controller");
}

#[test]
fn if_a_review_cannot_be_made_the_answer_is_no() {
    let scene = Scene::alone();
    let config = scene.writable("c", &[("a", "1")]);
    let caller = Caller::new(&scene.namespace);
    let _restored = Undo::with(driver::reinstall);
    let role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/csi-cm-controller";
    for (review, words) in
        [("subjectaccessreviews", "access cannot be checked"), ("tokenreviews", "token cannot be checked")]
    {
        let mut rules = api::get(role)["rules"].take();
        rules.as_array_mut().unwrap().retain(|rule| rule["resources"][0] != review);
        api::patch(role, &json!({"rules": rules}));
        wait_until(words, || {
            api::text(&caller.send(json!({"name": "c", "data": {"a": "1"}})).1["cause"]).contains(words)
        });
        assert_eq!((caller.send(json!({"name": "c", "data": {"a": "2"}})).0, config.get("a")), (503, "1".into()));
    }
}

/// One test for both, because each waits for most of a minute.
#[test]
#[ignore = "it waits for minutes, so `make soak` runs it"]
fn certificates_renew_themselves_and_those_from_files_are_reloaded() {
    let scene = Scene::alone();
    let secrets = "/api/v1/namespaces/csi-cm/secrets";
    let issue = || {
        let certified = rcgen::generate_simple_self_signed([controller::HOST.into()]).unwrap();
        json!({"tls.crt": certified.cert.pem(), "tls.key": certified.signing_key.serialize_pem(), "ca.crt": certified.cert.pem()})
    };
    let forget_injectors = move || api::patch(&format!("{secrets}/csi-cm-injector"), &json!({"data": null}));
    let _forgotten = Undo::with(move || {
        api::delete(&format!("{secrets}/given"));
        forget_injectors();
    });
    let first = issue();
    api::create(secrets, &json!({"metadata": {"name": "given"}, "stringData": first}));
    let _configured = driver::configure("controller.tls.secretName=given,injector.tls.lifetime=1m");
    let certificates_served =
        || replicas("injector").iter().map(|pod| pod.log_lines(&["serving a new certificate"])).min().unwrap();
    forget_injectors();
    wait_until("both have dropped the certificate of a year", || certificates_served() > 1);

    let pods = replicas("controller");
    let second = issue();
    for files in [first, second] {
        api::patch(&format!("{secrets}/given"), &json!({"stringData": files}));
        for pod in &pods {
            let caller = Caller::new(&scene.namespace).at(pod).trusting(&api::text(&files["ca.crt"]));
            retry(|| caller.try_send("").inspect_err(|_| pod.nudge()));
        }
        wait_for(api::text(&files["ca.crt"]), controller::authorities);
    }
    assert!(pods.iter().all(|pod| pod.restarts() == 0));

    retry(|| injector::admitted(&scene, "none"));
    wait_until("it has renewed, and the API server trusted it all the while", || {
        let renewed = certificates_served() > 2;
        injector::admitted(&scene, "none").unwrap();
        renewed
    });
}

/// Every test's requests come from the node's one address.
#[test]
fn an_address_is_held_to_its_share_of_connections_and_of_bad_tokens() {
    let scene = Scene::alone();
    let replica = replicas("controller").remove(0);
    let mut caller = Caller::new(&scene.namespace).at(&replica);
    wait_until("a connection past the share is closed when no place comes free", || {
        let connect = |_| std::net::TcpStream::connect((&*caller.address, caller.port)).unwrap();
        let _held: Vec<_> = (0..128).map(connect).collect();
        caller.try_send("").is_err()
    });
    assert_eq!(retry(|| caller.try_send("")).0, 400);

    let good = std::mem::replace(&mut caller.token, "bad".into());
    let mut statuses = String::new();
    wait_until("it is slowed", || {
        let over_one_connection = ["-d", "{}", "-o", "/dev/null", "-w", "%{http_code} "];
        statuses += &caller.curl(&over_one_connection, "/update-config?[1-60]", "").unwrap();
        statuses.contains("429")
    });
    // One token alone may be sent 200 times.
    assert!(statuses.starts_with(&"401 ".repeat(50)) && statuses.len() < 4 * 200, "{statuses}");
    caller.token = good;
    wait_for(400, || caller.send(json!({})).0);
}

#[test]
fn while_the_driver_is_away_nothing_is_adopted_and_its_pods_are_counted() {
    let scene = Scene::alone();
    let config = scene.config_map("c", &[("a", "1")]);
    let frozen = scene.config_map("frozen", &[("a", "1")]);
    frozen.patch(json!({"immutable": true}));
    let pod = |name| {
        let pod = scene.pod(name).any_volume("v", "configMap", json!({"name": "c"}));
        pod.any_volume("frozen", "configMap", json!({"name": "frozen"}))
            .metadata("labels", json!({"csi-cm/adopt": "enabled"}))
    };
    let counts = || {
        let metric = "csi_cm_controller_pods_without_driver{affected_node=\"node1\"}";
        Vec::from_iter(replicas("controller").iter().map(|replica| replica.metric(9809, metric)))
    };
    wait_for(vec![None; 2], counts);
    scene.wait_until_adopting(json!({"csi-cm/adopt": "enabled"}));
    let adopted = pod("adopted").start();
    assert!(adopted.object()["spec"]["volumes"][0]["csi"].is_object());

    let removed = driver::remove();
    // The CEX plugin has a csi-cm volume too.
    wait_for(vec![Some(2); 2], counts);
    let built_in = pod("built-in").start();
    let status = Viewer::of(&scene.namespace).csi_cm(&format!("status pod/{}", built_in.name)).unwrap();
    assert!(status.contains("because no csi-cm driver is running"), "{status}");
    config.set("a", "2");
    frozen.delete();
    scene.config_map("frozen", &[("a", "2")]);
    drop(removed);

    adopted.wait_for("/v/a", "2");
    wait_for(json!("HeldBack"), || driver::status(&adopted, "frozen")["problem"]["reason"].take());
    assert_eq!(adopted.read("/frozen/a"), "1");
    wait_for(vec![None; 2], counts);
    scene.wait_until_adopting(json!({"csi-cm/adopt": "enabled"}));
}

#[test]
fn a_replica_is_not_ready_before_its_caches_are_filled() {
    let scene = Scene::alone();
    let restored = Undo::with(driver::reinstall);
    let role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/csi-cm-controller";
    let mut rules = api::get(role)["rules"].take();
    rules.as_array_mut().unwrap().retain(|rule| rule["resources"] != json!(["configmaps"]));
    api::patch(role, &json!({"rules": rules}));
    let before = replicas("controller");
    before[0].begin_deleting();
    let is_new = |replica: &Pod| before.iter().all(|old| old.uid != replica.uid);
    let new = retry(|| replicas("controller").into_iter().find(is_new).ok_or("no new replica".into()));
    new.wait_for_log(&["the watch failed", "configmaps"]);
    new.wait_for_log(&["serving a new certificate"]);
    assert!(new.http_get(9809, "/readyz").unwrap_err().contains("503"));
    // The other replica serves.
    scene.wait_until_adopting(json!({"csi-cm/adopt": "enabled"}));
    drop(restored);
    controller::wait_until_ready("controller");
}

#[test]
fn while_it_is_down_no_replace_deletion_or_label_typo_gets_past_a_restarted_driver() {
    let scene = Scene::alone();
    let halted = halted::HaltedRelease::new(&scene);
    let [deleted, mislabelled, unstaged] = ["deleted", "mislabelled", "unstaged"].map(|name| {
        let config_map = scene.config_map(name, &[("a", "good")]);
        config_map.label("name", Some(name));
        config_map.stage("1,100%", "manual");
        config_map
    });
    let pod = |name: &str| {
        let volumes =
            ["configMap=halted", "configMap=deleted optional=true", "selector=name=mislabelled", "configMap=unstaged"];
        let add = |pod: PodSpec, (index, volume)| pod.read_only(&format!("v{index}"), &format!("{volume} {FOLLOW}"));
        volumes.into_iter().enumerate().fold(scene.pod(name), add).start()
    };
    let contents = |pod: &Pod| [0, 1, 2].map(|index| pod.read(&format!("/v{index}/a")));
    let running = pod("running");

    let removed = controller::remove("controller");
    halted.config.delete();
    scene.config_map("halted", &[("a", "bad")]);
    deleted.delete();
    mislabelled.label("name", Some("typo"));
    running.wait_for_event("ChangeHeldBack", &["/mislabelled is held back"]);
    driver::kill(&driver::pod());
    let new = pod("new");
    unstaged.set("a", "new");
    unstaged.wait_for_event("ChangeHeldBack", &[]);
    unstaged.patch(json!({"metadata": {"annotations": {"csi-cm/stages": null}}}));
    [&running, &new].iter().for_each(|pod| pod.wait_for("/v3/a", "new"));
    assert_eq!([contents(&running), contents(&new)], [["good"; 3]; 2]);
    wait_until("the node has reported what it delivered", || {
        let report = format!("/apis/config.csi-cm/v1/namespaces/{}/nodereports/node1", scene.namespace);
        let groups = api::get(&report)["status"]["groups"].take();
        let mut held = groups.as_array().into_iter().flatten().map(|group| &group["revisions"]["unstaged"]);
        held.all(|held| held["id"] == held["newest"])
    });

    drop(removed);
    wait_for(0, || unstaged.revisions().len());
    wait_for(["Complete", "Failed", "Failed"].map(String::from).into(), || halted.outcomes());
    assert_eq!([&running, &new].map(|pod| pod.read("/v0/a") + &pod.read("/v3/a")), ["goodnew"; 2]);
}

#[test]
fn while_it_is_away_commits_go_on_and_a_new_volumes_edits_wait_or_are_rescued() {
    let scene = Scene::alone();
    let [old, new, gone] = ["old", "new", "gone"].map(|name| scene.writable(name, &[("a", "0")]));
    let commits_to = |name: &str| scene.pod(name).volume("v", &format!("configMap={name} {}", loads::COMMITS));
    let running = commits_to("old").start();
    running.sh("printf 1 >/v/a");
    old.wait_for("a", "1");

    let removed = controller::remove("controller");
    let [waiting, ended] = ["new", "gone"].map(|name| commits_to(name).start());
    [&running, &waiting, &ended].iter().for_each(|pod| drop(pod.sh("printf 2 >/v/a")));
    old.wait_for("a", "2");
    ended.delete();
    let problems = || {
        let status = format!("csi-cm status --problems -n {} 2>&1", scene.namespace);
        shell(&status).unwrap()
    };
    wait_until("status tells of the ended pod's edit", || problems().contains("a pod has ended on node"));
    waiting.wait_for_event("CommitDelayed", &["see that the controller runs"]);
    let wait = format!("csi-cm wait cm/new -n {} 2>&1", scene.namespace);
    wait_until("wait warns", || shell(&wait).unwrap().contains("has saved is not in the ConfigMap yet"));
    // Its denial has by then stood for longer than any other that is final.
    ended.wait_for_event("CommitRefused", &["csi-cm rescued show"]);
    assert_eq!(driver::rescued(&ended), ["a rejected: 2"]);
    wait_until("status tells of the rescue instead", || {
        let said = problems();
        said.contains("1 edit(s) were rescued") && !said.contains("a pod has ended")
    });
    assert_eq!((new.get("a"), waiting.events("CommitRefused")), ("0".into(), vec![]));

    drop(removed);
    new.wait_for("a", "2");
    assert_eq!((driver::rescued(&waiting), gone.get("a")), (vec![], "0".into()));
}

#[test]
#[ignore = "it installs csi-cm twice, so `make soak` runs it"]
fn the_charts_filters_narrow_reloaders_annotations_to_some_namespaces_and_objects() {
    let scene = Scene::alone();
    let [unlabelled, ignored] = [(); 2].map(|()| scene.neighbour());
    let _configured = driver::configure(&format!(
        "controller.reloaderFilters.namespaceSelector=reload in (on\\,yes),\
         controller.reloaderFilters.ignoreNamespaces={{kube-system,{}}},\
         controller.reloaderFilters.resourceLabelSelector=!skip",
        ignored.namespace
    ));
    [&scene, &ignored].iter().for_each(|scene| scene.label("reload", Some("on")));
    let [left_out, later, chosen] = [&ignored, &unlabelled, &scene].map(|scene| {
        scene.config_map("picked", &[]);
        scene.config_map("skipped", &[]).label("skip", Some("true"));
        ["picked", "skipped"].iter().for_each(|name| rollouts::set_secret(scene, name, json!({"a": "1"})));
        run(&["kubectl", "-n", &scene.namespace, "label", "secret", "skipped", "skip=true"]);
        let sources =
            ["picked", "skipped"].map(|name| ["configMapRef", "secretRef"].map(|it| json!({it: {"name": name}})));
        let pod = scene.pod("w").container("envFrom", json!(sources.concat()));
        pod.workload("Deployment", 0, json!({"reloader.stakater.com/auto": "true"}))
    });
    let followed =
        |workload: &Workload| ["/picked", "/skipped", "secret:"].map(|it| workload.baseline().matches(it).count());
    wait_for([1, 0, 1], || followed(&chosen));
    [&ignored, &unlabelled, &scene].iter().for_each(|it| ConfigMap::existing(&it.namespace, "picked").set("a", "1"));
    chosen.wait_for_rollouts(1);
    unlabelled.label("reload", Some("yes"));
    wait_for([1, 0, 1], || followed(&later));
    assert_eq!((left_out.baseline(), left_out.rollouts(), later.rollouts()), (String::new(), 0, 0));
}
