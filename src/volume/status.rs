//! What a volume publishes about itself. `csi-cm status`, the metrics and volumes that would share its files read this.

use crate::content::Key;

#[derive(Clone, Debug, Default)]
pub struct VolumeStatus {
    /// The `resourceVersion` with which the volume last compared itself.
    pub version: String,
    /// The keys whose edits are not committed.
    pub waiting_edits: Vec<Key>,
    /// Files that have been open for writing for long.
    pub open_files: Vec<Key>,
    /// The volume lacks room, or fails to read or write.
    pub is_stalled: bool,
    /// The pod's right to read is revoked, so the volume gets no updates.
    pub is_denied: bool,
    /// The volume has no files any more, and only its edits wait.
    pub is_parked: bool,
    pub last_warning: Option<Warning>,
}

/// An event of type `Warning`.
#[derive(Clone, Debug)]
pub struct Warning {
    pub time: String,
    pub reason: &'static str,
    pub message: String,
}
