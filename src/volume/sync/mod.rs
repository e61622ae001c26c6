//! Keeps one volume and its ConfigMap in agreement.
//!
//! Nothing here talks to the API server or reads a clock. The volume's owner passes in what it knows, and sends the
//! commits that come out.

mod committer;
mod denials;
mod local;
mod mirror;
mod moves;
mod open_files;
mod parked;
mod pass;
mod plan;
mod state;
mod stored;
mod stranded;
mod turn;
mod unfinished;
mod write_back;

#[cfg(test)]
pub mod tests;

use std::sync::Arc;
use std::time::Duration;

pub use mirror::Mirror;
pub use parked::Parked;
pub use pass::{Answer, Commits, Pass, Phase, Remote};
pub use state::State;
pub use turn::{Rank, Ranks, Turn};
pub use write_back::WriteBack;

use super::files::{Layout, SubPathMounts};
use super::store::{Paths, Record};
use crate::budget::Charge;

/// What every kind of volume is made from.
pub struct Parts {
    pub record: Arc<Record>,
    pub paths: Paths,
    pub sub_path_mounts: SubPathMounts,
    pub charge: Charge,
    pub delivery: DeliveryLimits,
}

/// Past these, the edits of a pod that is gone are rescued.
#[derive(Clone, Copy)]
pub struct DeliveryLimits {
    /// From the unmount.
    pub timeout: Duration,
    /// On the node's disk, for one namespace.
    pub most_parked_bytes: u64,
}

impl Parts {
    fn layout(&self) -> Layout {
        let (items, permissions) = (self.record.options.items.clone(), self.record.permissions());
        Layout { items, permissions, sub_path_mounts: self.sub_path_mounts.clone() }
    }
}
