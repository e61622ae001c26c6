//! The injector is away, or cannot load.

use crate::kit::injector::admitted;
use crate::kit::*;

#[test]
fn its_outage_stops_only_pods_that_ask_for_a_sidecar_and_it_is_not_ready_before_its_first_load() {
    let scene = Scene::alone();
    let removed = controller::remove("injector");
    assert!(admitted(&scene, "any").unwrap_err().contains("failed calling webhook"));
    drop(driver::remove());
    scene.pod("plain").start().delete();
    drop(removed);

    let restored = Undo::with(driver::reinstall);
    api::delete("/apis/rbac.authorization.k8s.io/v1/namespaces/csi-cm/rolebindings/csi-cm-injector-configs");
    let replica = controller::replicas("injector").remove(0);
    driver::kill(&replica);
    replica.wait_for_log(&["the watch failed", "403"]);
    assert!(
        replica.http_get(9000, "/health").is_ok() && replica.http_get(9000, "/readyz").unwrap_err().contains("503")
    );
    drop(restored);
    controller::wait_until_ready("injector");
    retry(|| admitted(&scene, "any"));
}
