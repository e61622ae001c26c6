//! What the controller records of a ConfigMap that only its Namespace's defaults stage.

use super::*;

impl World {
    /// The ConfigMap has the content "good", a pod follows it, and the controller runs. Nothing asks for stages yet.
    async fn unprotected() -> Self {
        let mut world = Self::with_pod("configMap", "c");
        world.start();
        world.edit("good", json!({})).await;
        world
    }

    async fn protected() -> Self {
        let world = Self::unprotected().await;
        world.set_defaults(stages());
        pass(1).await;
        world
    }

    fn set_defaults(&self, annotations: Json) {
        self.server.put("namespaces", json!({"metadata": {"name": "n", "annotations": annotations}}));
    }

    fn released_names(&self) -> Vec<Json> {
        self.server.all("configreleases").into_iter().map(|mut release| release["metadata"]["name"].take()).collect()
    }

    /// As a pod does, to the key `state`.
    async fn commit(&self, number: u32) {
        let manager = json!({"manager": "csi-cm", "operation": "Update", "fieldsV1": {"f:data": {"f:state": {}}}});
        self.patch(json!({"metadata": {"managedFields": [manager]}, "data": {"state": number.to_string()}})).await
    }

    /// Lets the edit on trial fail.
    async fn fail(&self) {
        let mut stored = self.stored();
        let status = &mut stored["status"];
        let trial = status["revisions"].as_array_mut().unwrap().last_mut().unwrap();
        trial["outcome"] = "Failed".into();
        let number = trial["number"].clone();
        status["failures"] = json!([{"revision": number, "change": status["progress"]["change"]}]);
        status["progress"]["stoppedBy"] = json!([number]);
        self.server.put("configreleases", stored);
        pass(1).await
    }
}

#[tokio::test(start_paused = true)]
async fn defaults_cover_what_pods_use_in_any_way_and_nothing_else() {
    let world = World::unprotected().await;
    assert_eq!(world.objects(), (0, 0));
    let lock = json!({"control-plane.alpha.kubernetes.io/leader": "{}"});
    let opt_out = json!({"csi-cm/stages": "none"});
    for name in "unused kube-root-ca.crt lock opted-out env projected pinned selected foreign denied".split(' ') {
        let annotations = match name {
            "lock" => &lock,
            "opted-out" => &opt_out,
            _ => &Json::Null,
        };
        let metadata = json!({"namespace": "n", "name": name, "labels": {"is": name}, "annotations": annotations});
        world.server.put("configmaps", json!({"metadata": metadata}));
    }
    let copy = crate::model::pins::copy_name("pinned", "web");
    let sources = ["projected", "kube-root-ca.crt", "lock", "opted-out", "missing", &copy];
    let sources = sources.map(|name| json!({"configMap": {"name": name}}));
    let container = json!({"name": "c", "envFrom": [{"configMapRef": {"name": "env"}}]});
    let spec = json!({"volumes": [{"name": "v", "projected": {"sources": sources}}], "containers": [container]});
    world.server.put("pods", json!({"metadata": {"namespace": "n", "name": "built-in"}, "spec": spec}));
    for (name, phase, attributes) in [
        ("a", "Running", json!({"namespace": "n", "configMap": "foreign"})),
        ("b", "Pending", json!({"namespace": "n", "configMap": "denied"})),
        ("c", "Running", json!({"namespace": "*", "selector": "is=selected"})),
    ] {
        let volume = json!({"name": "v", "csi": {"driver": "csi-cm", "volumeAttributes": attributes}});
        let spec = json!({"volumes": [volume], "containers": [{"name": "c", "volumeMounts": [{"name": "v"}]}]});
        let metadata = json!({"namespace": "other", "name": name});
        world.server.put("pods", json!({"metadata": metadata, "spec": spec, "status": {"phase": phase}}));
    }
    world.set_defaults(stages());
    pass(1).await;
    assert_eq!(world.released_names(), ["c", "env", "foreign", "pinned", "projected", "selected"]);
}

#[tokio::test(start_paused = true)]
async fn no_release_tells_of_default_stages_before_the_nodes_can_know() {
    let world = World::unprotected().await;
    world.server.fail("create configassignments", [Fault::Status(500); 3]);
    world.set_defaults(stages());
    pass(20).await;
    let created = |kind| {
        let version = &world.server.versions(kind)[0]["metadata"]["resourceVersion"];
        version.as_str().unwrap().parse::<u64>().unwrap()
    };
    assert!(created("configassignments") < created("configreleases"));
    assert_eq!(world.server.all("configassignments")[0]["status"]["release"]["staged"], true);
}

#[tokio::test(start_paused = true)]
async fn an_edit_before_the_controller_hears_of_the_default_or_the_pod_is_staged() {
    for (is_down, is_pod_last) in [(false, false), (true, false), (false, true), (true, true)] {
        let mut world = World::unprotected().await;
        if is_down {
            world.controller = None;
        }
        let pod = world.server.get("pods", "n", "p").unwrap();
        if is_pod_last {
            world.server.delete("pods", "n", "p");
        }
        world.set_defaults(stages());
        if is_pod_last {
            world.edit("installed", json!({})).await;
            world.server.put("pods", pod);
        }
        let first = id_of(&world.server.get("configmaps", "n", "c").unwrap());
        world.write("bad", json!({}));
        if is_down {
            world.start();
        }
        pass(1).await;
        assert_eq!((world.outcomes().as_str(), world.release().revisions[0].id), ("Complete Releasing", first));
    }
}

#[tokio::test(start_paused = true)]
async fn content_that_the_api_server_has_forgotten_is_not_waited_for() {
    let mut world = World::unprotected().await;
    world.controller = None;
    world.set_defaults(stages());
    world.write("new", json!({}));
    world.server.compact();
    world.start();
    pass(1).await;
    assert_eq!(world.outcomes(), "Complete");
}

#[tokio::test(start_paused = true)]
async fn the_release_outlasts_the_pods_and_a_restart_and_follows_the_namespace() {
    let mut world = World::protected().await;
    world.edit("bad", json!({})).await;
    world.fail().await;
    world.server.delete("pods", "n", "p");
    pass(7200).await;
    world.start();
    pass(60).await;
    world.set_defaults(json!({"csi-cm/stages": "2"}));
    pass(1).await;
    let release = world.release();
    assert_eq!(world.outcomes(), "Complete Failed");
    assert!(release.inherits_stages && !release.lacks_annotation);
    assert_eq!(json!(release.plan), json!({"csi-cm/stages": "2"}));

    world.set_defaults(json!({}));
    pass(1).await;
    assert_eq!((world.outcomes(), world.release().lacks_annotation), ("Complete Failed".into(), true));
    world.edit("good", json!({})).await;
    assert_eq!(world.objects(), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn removing_the_default_or_opting_out_ends_the_stages() {
    let world = World::protected().await;
    world.edit("new", json!({})).await;
    world.set_defaults(json!({"csi-cm/history": "5"}));
    pass(1).await;
    assert_eq!((world.outcomes(), world.release().staged), ("Complete Complete".into(), false));
    world.set_defaults(stages());
    pass(1).await;
    world.edit("newer", json!({})).await;
    assert_eq!(world.outcomes(), "Complete Complete Releasing");
    world.edit("newer", json!({"csi-cm/stages": "none"})).await;
    assert_eq!(world.objects(), (0, 0));
    // The content with which it opts in again is good.
    world.edit("newest", json!({})).await;
    assert_eq!(world.outcomes(), "Complete");
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_lags_does_not_bring_earlier_defaults_back() {
    let mut world = World::protected().await;
    let _lagging = world.controller.take();
    world.server.silence_watches_of("namespaces");
    world.start();
    world.set_defaults(json!({"csi-cm/stages": "2", "csi-cm/bake": "manual"}));
    pass(1).await;
    world.controller = None;
    world.edit("new", json!({})).await;
    assert_eq!(
        (world.outcomes().as_str(), world.release().plan["csi-cm/stages"].as_str()),
        ("Complete Releasing", "2")
    );
}

#[tokio::test(start_paused = true)]
async fn a_mistake_in_the_namespace_holds_edits_back_and_is_named() {
    let world = World::protected().await;
    world.set_defaults(json!({"csi-cm/stages": "one", "csi-cm/history": "ten"}));
    world.edit("new", json!({})).await;
    pass(30).await;
    assert_eq!(world.outcomes(), "Complete Releasing");
    let events = json!(world.server.all("events")).to_string();
    assert!(events.contains("annotation csi-cm/stages of the Namespace is invalid"), "{events}");
}

#[tokio::test(start_paused = true)]
async fn commits_pass_no_stage_and_take_one_place_between_edits() {
    let world = World::protected().await;
    for number in 0..15 {
        world.commit(number).await;
    }
    let release = world.release();
    assert_eq!((world.outcomes(), release.good, world.objects().0), ("Complete Complete".into(), 16, 3));

    // They take no edit past its stages, whether that is on trial or has failed.
    world.patch(json!({"data": {"k": null}})).await;
    world.fail().await;
    for number in 15..30 {
        world.commit(number).await;
    }
    assert_eq!((world.outcomes(), world.release().good), ("Complete Complete Failed Failed".into(), 16));
    world.patch(json!({"data": {"k": "new"}})).await;
    world.commit(30).await;
    assert_eq!(world.release().good, 16);

    // With stages of its own, a ConfigMap's commits are staged.
    let world = World::protected().await;
    world.edit("good", stages()).await;
    world.commit(0).await;
    assert_eq!(world.outcomes(), "Complete Releasing");
}
