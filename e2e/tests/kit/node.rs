//! The node and the control plane, and what can happen to them.

use std::fs;

use super::{Undo, run};

pub const VOLUMES: &str = "/var/lib/kubelet/plugins/csi-cm/volumes";

pub fn cluster(arguments: &[&str]) {
    run(&[&["e2e/cluster"], arguments].concat());
}

/// Kills a part of the cluster, which starts again when the result is dropped.
pub fn stop(part: &'static str) -> Undo {
    stop_with("KILL", part)
}

pub fn stop_with(signal: &str, part: &'static str) -> Undo {
    cluster(&["stop", part, signal]);
    Undo::with(move || cluster(&["start", part]))
}

/// The node boots again when the result is dropped.
pub fn power_off() -> Undo {
    cluster(&["power-off"]);
    Undo::with(|| cluster(&["start", "kubelet"]))
}

/// The node's mount points whose paths contain the text.
pub fn mounts(containing: &str) -> Vec<String> {
    let table = fs::read_to_string("/proc/self/mounts").unwrap();
    table
        .lines()
        .filter_map(|line| line.split(' ').nth(1))
        .filter(|path| path.contains(containing))
        .map(String::from)
        .collect()
}
