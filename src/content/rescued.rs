//! Rescued edits as users see them, and the bounds on their copies in a namespace.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::is_newer;

/// In base64, this still fits the 1.5 MiB that etcd takes.
pub const LARGEST_COPY: u64 = 1 << 20;
const MOST_COPIES: usize = 100;
const MOST_COPIED_BYTES: u64 = 16 << 20;
pub const NAMESPACE_IS_FULL: &str =
    "the namespace has its 100 copies or 16 MiB; make room with `csi-cm rescued delete`";

/// A row of `csi-cm rescued list`, and the `spec` of a RescuedEdit. The field names never change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RescuedEdit {
    pub id: String,
    pub time: String,
    /// `namespace/name`, or the UID if that is all that is known.
    pub pod: String,
    pub volume: String,
    pub config_map: String,
    pub file: String,
    pub bytes: u64,
    pub reason: String,
}

/// What a list of a namespace's copies tells of each.
#[derive(Clone, Debug)]
pub struct StoredCopy {
    pub namespace: String,
    pub id: String,
    /// The `resourceVersion`. A copy never changes, so this is the order of creation.
    pub version: String,
    pub bytes: u64,
    pub expires: Option<SystemTime>,
}

impl StoredCopy {
    pub fn has_expired(&self, now: SystemTime) -> bool {
        self.expires.is_some_and(|expires| expires <= now)
    }
}

pub fn is_rescue_id(text: &str) -> bool {
    text.len() == 16 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Whether the copy with this id may be made, or may stay. Earlier copies are never pushed out, because their nodes may
/// be gone. So nodes that copy at the same moment agree on who has come too late.
pub fn has_room_for(id: &str, bytes: u64, stored: &[StoredCopy]) -> bool {
    let own = stored.iter().find(|copy| copy.id == id);
    let earlier = stored.iter().filter(|copy| own.is_none_or(|own| is_newer(&own.version, &copy.version)));
    let (count, total) = earlier.fold((1, bytes), |(count, total), copy| (count + 1, total.saturating_add(copy.bytes)));
    count <= MOST_COPIES && total <= MOST_COPIED_BYTES
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored(count: u32, bytes: u64) -> Vec<StoredCopy> {
        let copy = |n: u32| StoredCopy {
            namespace: "n".into(),
            id: n.to_string(),
            version: n.to_string(),
            bytes,
            expires: None,
        };
        (1..=count).rev().map(copy).collect()
    }

    #[test]
    fn a_new_copy_needs_room_and_of_too_many_only_the_latest_go() {
        assert_eq!([99, 100].map(|count| has_room_for("new", 1, &stored(count, 1))), [true, false]);
        assert_eq!([15, 16].map(|count| has_room_for("new", 1 << 20, &stored(count, 1 << 20))), [true, false]);
        assert_eq!(["9", "100", "101"].map(|id| has_room_for(id, 1, &stored(120, 1))), [true, true, false]);
    }
}
