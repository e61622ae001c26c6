//! The CEX plugin, its one config, and the simulated cards.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde_json::{Value, json};

use super::{ConfigMap, Pod, api, retry, run, wait_for};

#[path = "../../simulator/cards.rs"]
mod cards;

const ROOT: &str = "/run/s390";

static TURN: Mutex<()> = Mutex::new(());

/// One test's turn with the cards. It starts and ends with no sets.
pub struct Cards {
    _turn: MutexGuard<'static, ()>,
}

impl Cards {
    pub fn take() -> Self {
        let cards = Self { _turn: TURN.lock().unwrap_or_else(PoisonError::into_inner) };
        // The demo leaves a pod that holds a device.
        Pod::existing("shop", "signer").delete();
        cards.configure(&[]);
        wait_until_ready();
        wait_for(json!({}), allocatable);
        cards
    }

    pub fn write_config(&self, text: &str) {
        ConfigMap::existing("cex-device-plugin", "cex-resources-config").set("cex_resources.json", text);
    }

    pub fn configure(&self, sets: &[Value]) {
        self.write_config(&json!({"cryptoconfigsets": sets}).to_string());
    }

    /// Configures these sets, and waits until the node offers this many devices of each.
    #[track_caller]
    pub fn offer(&self, sets: &[Value], counts: Value) {
        self.configure(sets);
        wait_for(counts, allocatable);
    }

    pub fn plug(&self, adapter: u8, kind: &str) {
        cards::plug(Path::new(ROOT), adapter, kind).unwrap();
    }
}

impl Drop for Cards {
    fn drop(&mut self) {
        self.configure(&[]);
    }
}

pub fn set(name: &str, project: &str, apqns: &[(u8, u8)], mut more: Value) -> Value {
    more["setname"] = name.into();
    more["project"] = project.into();
    more["apqns"] = apqns.iter().map(|(adapter, domain)| json!({"adapter": adapter, "domain": domain})).collect();
    more
}

pub fn plugin() -> Pod {
    Pod::only_one("cex-device-plugin", "")
}

pub fn wait_until_ready() {
    retry(|| plugin().http_get(9939, "/readyz"));
}

pub fn wait_for_rollout() {
    super::wait_for_rollout("cex-device-plugin", "daemonset/cex-plugin-daemonset");
}

/// Its pod can end only while the driver runs.
pub fn remove_plugin() {
    run(&[
        "kubectl",
        "--namespace=cex-device-plugin",
        "delete",
        "daemonset/cex-plugin-daemonset",
        "--cascade=foreground",
    ]);
}

/// The sets of which the node has devices, with their counts. The kubelet keeps a withdrawn one listed, at zero.
pub fn in_node_status(field: &str) -> Value {
    let resources = api::get("/api/v1/nodes/node1")["status"][field].take();
    let count = |(name, count): (&String, &Value)| {
        Some((name.strip_prefix("cex.s390.ibm.com/")?.to_owned(), api::text(count).parse::<u32>().ok()?))
    };
    resources.as_object().unwrap().iter().filter_map(count).filter(|&(_, count)| count > 0).collect()
}

pub fn allocatable() -> Value {
    in_node_status("allocatable")
}

pub fn metric(name_and_labels: &str) -> Option<u64> {
    plugin().metric(9939, name_and_labels)
}

pub fn sysfs(path: &str) -> PathBuf {
    format!("{ROOT}/sys/{path}").into()
}

/// A file of the device's zcrypt node, if there is that node.
pub fn zcrypt(device: &str, file: &str) -> Option<String> {
    fs::read_to_string(sysfs(&format!("devices/virtual/zcrypt/zcrypt-{device}/{file}"))).ok()
}

pub fn has_shadow_tree(device: &str) -> bool {
    Path::new(&format!("/run/shadowsysfs/sysfs-{device}")).exists()
}

/// A mask that starts with these hex digits.
pub fn mask(start: &str) -> String {
    format!("0x{start:0<64}\n")
}

/// Whether the pod's `/dev/z90crypt` is the device's node.
pub fn holds(pod: &Pod, device: &str) -> bool {
    let numbers = pod.sh("printf '%d:%d\\n' 0x$(stat -c %t /dev/z90crypt) 0x$(stat -c %T /dev/z90crypt)");
    zcrypt(device, "dev") == Some(numbers)
}
