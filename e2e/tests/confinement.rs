//! What the driver's own account can and cannot do.

use serde_json::json;

use crate::kit::*;

#[test]
fn the_drivers_account_can_change_only_data_and_its_own_annotations() {
    let scene = Scene::new();
    scene.config_map("c", &[]).patch(json!({"metadata": {"annotations": {"theirs": "1"}}}));
    let as_driver = |arguments: &[&str]| {
        try_run(
            &[&["kubectl", "--as=system:serviceaccount:csi-cm:csi-cm-node", "-n", &scene.namespace], arguments]
                .concat(),
            "",
        )
    };
    let patch = |patch: serde_json::Value| {
        let path = format!("/api/v1/namespaces/{}/configmaps/c", scene.namespace);
        api::patch_as("system:serviceaccount:csi-cm:csi-cm-node", &path, &patch)
    };
    let own = json!({"csi-cm/committed-by": "1", "csi-cm/committed-from": "1", "csi-cm/receipts": "1"});
    patch(json!({"data": {"a": "1"}, "binaryData": {"b": "AA=="}, "metadata": {"annotations": own}})).unwrap();
    let owner = json!([{"apiVersion": "v1", "kind": "Pod", "name": "gone", "uid": "0"}]);
    let metadata = [
        json!({"labels": {"csi-cm/writable": "true"}}),
        json!({"annotations": {"new": "1"}}),
        json!({"annotations": {"csi-cm/other": "1"}}),
        json!({"annotations": {"theirs": "2"}}),
        json!({"annotations": {"theirs": null}}),
        json!({"finalizers": ["example.com/hold"]}),
        json!({"ownerReferences": owner}),
    ];
    for refused in
        metadata.map(|metadata| json!({"metadata": metadata})).into_iter().chain([json!({"immutable": true})])
    {
        assert!(patch(refused.clone()).is_err_and(|error| error.contains("may change only data")), "{refused}");
    }
    for command in [&["create", "configmap", "new"], &["delete", "configmap", "c"]] {
        assert!(as_driver(command).unwrap_err().contains("forbidden"));
    }
}

#[test]
fn a_config_map_in_a_protected_namespace_takes_commits_only_once_it_is_labelled() {
    let scene = Scene::new();
    let configs = ["kube-public", "csi-cm", "cex-device-plugin"]
        .map(|namespace| ConfigMap::create(namespace, &scene.namespace, &[("a", "1")]));
    let mut pod = scene.pod("p");
    for config in &configs {
        [("get", "configmaps"), ("update", "configmaps/commit")]
            .iter()
            .for_each(|(verb, resource)| config.grant(&scene.namespace, verb, resource));
        pod = pod.volume(
            &config.namespace,
            &format!("{} commitChangesOn=modify conflictPolicy=override", config.attributes()),
        );
    }
    let pod = pod.start();
    for config in &configs {
        pod.sh(&format!("printf 2 >/{}/a", config.namespace));
    }
    for config in &configs {
        pod.wait_for_event(
            "CommitRefused",
            &[&format!("ConfigMap {}/", config.namespace), "label the ConfigMap csi-cm/writable=true"],
        );
        config.patch(json!({"metadata": {"labels": {"csi-cm/writable": "true"}}}));
        pod.sh(&format!("printf 3 >/{}/a", config.namespace));
        config.wait_for("a", "3");
        config.delete();
    }
}

#[test]
fn a_pod_under_the_restricted_profile_follows_and_commits() {
    let scene = Scene::new();
    api::patch(
        &format!("/api/v1/namespaces/{}", scene.namespace),
        &json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}),
    );
    wait_until("the profile is enforced", || {
        try_run(&["kubectl", "-n", &scene.namespace, "run", "root", "--image=busybox:1", "--dry-run=server"], "")
            .is_err()
    });
    let config = scene.writable("c", &[("a", "1")]);
    let pod = scene
        .pod("p")
        .volume("v", &format!("configMap=c {FOLLOW} commitChangesOn=modify conflictPolicy=merge"))
        .restricted()
        .start();
    config.set("a", "2");
    pod.wait_for("/v/a", "2");
    pod.sh("printf 3 >/v/a");
    config.wait_for("a", "3");
    let labels = api::get("/apis/storage.k8s.io/v1/csidrivers/csi-cm")["metadata"]["labels"].take();
    assert_eq!(labels["security.openshift.io/csi-ephemeral-volume-profile"], "restricted");
}

/// This is the question that OpenShift's admission asks.
#[test]
fn only_the_daemon_sets_may_use_openshifts_privileged_scc() {
    let _scene = Scene::new();
    let may_use = |account: &str, scc: &str| {
        let asked = json!({"verb": "use", "group": "security.openshift.io", "resource": "securitycontextconstraints",
            "name": scc, "namespace": account.split(':').next()});
        let review = json!({"spec": {"user": format!("system:serviceaccount:{account}"), "resourceAttributes": asked}});
        api::create("/apis/authorization.k8s.io/v1/subjectaccessreviews", &review)["status"]["allowed"] == true
    };
    assert!(may_use("csi-cm:csi-cm-node", "privileged") && may_use("cex-device-plugin:csi-cm-cex", "privileged"));
    for account in ["csi-cm:csi-cm-controller", "csi-cm:csi-cm-injector"] {
        assert!(may_use(account, "nonroot-v2") && !may_use(account, "privileged"), "{account}");
    }
}
