//! What goes into one pass of a committing volume, and what comes out.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use super::turn::{Rank, Ranks, Turn};
use crate::content::{Commit, Digest, Key, Mutation, Receipt, Snapshot};
use crate::volume::hints::Touched;
use crate::volume::notice::{Notice, SyncError};

/// A volume that commits, with its files or without.
pub trait Commits: Send + 'static {
    /// `on_commit` is called once there is a commit, and before that is on disk.
    fn pass(&mut self, pass: Pass, on_commit: impl FnOnce()) -> Outcome;

    /// The edits that are due, and neither committed nor refused.
    fn pending(&self, phase: Phase) -> Ranks;
}

#[derive(Clone, Debug)]
pub enum Remote {
    /// The API server, or its word on the pod's access, is still to come.
    Unknown,
    Forbidden,
    Missing,
    ReadOnly(Arc<Snapshot>),
    Writable(Arc<Snapshot>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Mounted,
    /// The node has rebooted, and the kubelet has yet to say whether the pod returns.
    Waiting,
    Unmounted,
    /// Unmounted, and the kubelet no longer waits.
    Overdue,
}

impl Phase {
    pub fn is_final(self) -> bool {
        matches!(self, Self::Unmounted | Self::Overdue)
    }
}

/// What became of a commit.
#[derive(Clone, Debug)]
pub enum Answer {
    Pending,
    Landed {
        receipt: Receipt,
        version: String,
        mutations: Vec<Mutation>,
    },
    /// It was turned away, for a cause that may pass.
    Denied {
        receipt: Receipt,
        cause: String,
        /// No other copy of the commit is in doubt.
        was_only_copy: bool,
        /// A 403 does, if it stands. A webhook that is down does not.
        can_become_final: bool,
    },
    Rejected {
        receipt: Receipt,
        cause: String,
    },
    /// It never left the node.
    Withheld(Receipt),
}

pub struct Pass {
    pub remote: Remote,
    pub phase: Phase,
    /// The ConfigMap as it was at the unmount, if it could be read at once.
    pub at_unmount: Option<Arc<Snapshot>>,
    pub touched: Touched,
    /// Files that were written a while ago, and have not been closed since.
    pub unclosed: BTreeSet<Key>,
    pub answer: Option<Answer>,
    pub may_send: bool,
    pub turn: Turn,
    pub now: Instant,
    pub wall_time: SystemTime,
}

#[derive(Default)]
pub struct Outcome {
    /// To be sent. The volume asks again until it knows the commit's fate.
    pub commit: Option<Commit>,
    /// No copy of that commit has been handed out before.
    pub is_first_attempt: bool,
    /// There is a commit, and the pass was not allowed to send it.
    pub wants_to_send: bool,
    /// An edit is neither in the ConfigMap, nor rescued, nor dropped by policy.
    pub owes: bool,
    /// Edits are to be committed now, not at a later unmount.
    pub due: bool,
    /// Files took values from the ConfigMap.
    pub updated: bool,
    pub waiting_edits: Vec<Key>,
    /// An edit waits for an older one of another volume.
    pub waits_for_turn: bool,
    /// The edits that have landed.
    pub delivered: Vec<(Key, (Rank, Digest))>,
    /// Files that have been open for writing for long.
    pub open_files: Vec<Key>,
    /// All that the pod wrote is in the journal, and the kubelet no longer waits, so the tmpfs can go.
    pub can_park: bool,
    /// When another pass is needed, even if nothing is heard.
    pub wake: Option<Instant>,
    pub notices: Vec<Notice>,
    pub error: Option<SyncError>,
}
