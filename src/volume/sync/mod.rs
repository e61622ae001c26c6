//! Keeps one volume and its ConfigMap in agreement.
//!
//! Nothing here talks to the API server or reads a clock. The volume's owner passes in what it knows, and sends the
//! commits that come out.

mod denials;
mod local;
mod mirror;
mod moves;
mod open_files;
mod plan;
mod state;
mod stranded;
mod turn;
mod unfinished;
mod write_back;

#[cfg(test)]
pub mod tests;

use std::sync::Arc;
use std::time::Duration;

pub use mirror::Mirror;
pub use state::State;
pub use turn::{Rank, Ranks, Turn};
pub use write_back::{Answer, Pass, Phase, Remote, WriteBack};

use super::files::{Layout, SubPathMounts};
use super::store::{Places, Record};
use crate::budget::Charge;

/// What every kind of volume is made from.
pub struct Parts {
    pub record: Arc<Record>,
    pub places: Places,
    pub sub_path_mounts: SubPathMounts,
    pub charge: Charge,
    /// How long after the unmount edits are still delivered. They are rescued then.
    pub delivery_timeout: Duration,
}

impl Parts {
    fn layout(&self) -> Layout {
        let (items, permissions) = (self.record.options.items.clone(), self.record.permissions());
        Layout { items, permissions, sub_path_mounts: self.sub_path_mounts.clone() }
    }
}
