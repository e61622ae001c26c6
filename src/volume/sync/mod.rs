//! Keeps one volume and its ConfigMap in agreement.
//!
//! Nothing here talks to the API server or reads a clock. The volume's owner passes in what it knows, and sends the
//! commits that come out.

mod local;
mod mirror;
mod moves;
mod plan;
mod state;
mod stranded;
mod write_back;

#[cfg(test)]
pub mod tests;

use std::sync::Arc;

pub use mirror::Mirror;
pub use state::State;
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
}

impl Parts {
    fn layout(&self) -> Layout {
        let (items, permissions) = (self.record.options.items.clone(), self.record.permissions());
        Layout { items, permissions, sub_path_mounts: self.sub_path_mounts.clone() }
    }
}
