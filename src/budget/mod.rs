//! The memory that all volumes of a node may cost the driver.
//!
//! Pages that the driver writes to a tmpfs count against its own memory limit, so without this one tenant could get
//! it killed.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::content::{Value, Values};

const PAGE: u64 = 4096;
/// The kernel's inode and name, and the driver's bookkeeping.
const PER_FILE: u64 = 2048;
/// The mounts, the task and the first small edits.
const PER_VOLUME: u64 = 64 << 10;

/// The mount and the record of a volume whose files are shared.
pub const PER_SHARER: u64 = 8 << 10;

/// What these files occupy.
pub fn footprint<'a>(values: impl IntoIterator<Item = &'a Value>) -> u64 {
    values.into_iter().map(|value| value.size().next_multiple_of(PAGE) + PER_FILE).sum()
}

/// The cost of a volume whose files never change.
pub fn fixed_cost(content: u64) -> u64 {
    PER_VOLUME + content
}

/// The cost of a volume that syncs: its files, their copy in memory, and room for one more version of them. So a
/// volume that is admitted can always go on syncing at its size. Only `versions` beyond that room cost more.
pub fn synced_cost(content: u64, versions: u64) -> u64 {
    PER_VOLUME + 3 * content + versions.saturating_sub(content + PER_VOLUME / 2)
}

/// The cost of knowing a ConfigMap: a connection, the values, and the buffers through which they came. It is rounded
/// up, so that small changes need no more.
pub fn source_cost<'a>(all: impl IntoIterator<Item = &'a Values>) -> u64 {
    let content: u64 =
        all.into_iter().flatten().map(|(key, value)| value.size() + key.as_str().len() as u64 + 128).sum();
    (3 * content + PER_VOLUME / 2).next_multiple_of(PER_VOLUME)
}

pub const USED_UP: &str = "the driver's memory budget on this node is used up; remove volumes there, or raise the chart value node.memoryBudget";

pub struct Budget {
    limit: u64,
    /// What a refusal says.
    used_up: &'static str,
    used: AtomicU64,
}

impl Budget {
    pub fn new(limit: u64) -> Arc<Self> {
        Arc::new(Self { limit, used_up: USED_UP, used: AtomicU64::new(0) })
    }

    /// For the roles other than the driver.
    pub fn fixed() -> Arc<Self> {
        let used_up = "the 64 MiB for ConfigMaps that are in use at once are used up; use fewer, or try again";
        Arc::new(Self { limit: 64 << 20, used_up, used: AtomicU64::new(0) })
    }

    /// What is used, and the limit.
    pub fn usage(&self) -> (u64, u64) {
        (self.used.load(Ordering::Relaxed), self.limit)
    }

    pub fn charge(self: &Arc<Self>) -> Charge {
        Charge { budget: self.clone(), bytes: 0 }
    }
}

/// One holder's part of the budget, given back when dropped.
pub struct Charge {
    budget: Arc<Budget>,
    bytes: u64,
}

impl Charge {
    /// Another part of the same budget.
    pub fn further(&self) -> Self {
        self.budget.charge()
    }

    pub fn used_up(&self) -> &'static str {
        self.budget.used_up
    }

    /// Grows to `bytes` if the budget has room. It never shrinks.
    pub fn try_grow(&mut self, bytes: u64) -> bool {
        self.try_grow_within(bytes, self.budget.limit)
    }

    /// For what volumes need in order to deliver their edits and go. If they had used up that room, none could.
    pub fn try_grow_into_reserve(&mut self, bytes: u64) -> bool {
        self.try_grow_within(bytes, self.budget.limit.saturating_add(self.budget.limit / 4))
    }

    /// For what is merely nice to keep, and must not take the room that publishes need.
    pub fn try_grow_with_spare(&mut self, bytes: u64) -> bool {
        self.try_grow_within(bytes, self.budget.limit / 2)
    }

    fn try_grow_within(&mut self, bytes: u64, limit: u64) -> bool {
        let growth = bytes.saturating_sub(self.bytes);
        let grow = |used: u64| used.checked_add(growth).filter(|&total| growth == 0 || total <= limit);
        let granted = self.budget.used.fetch_update(Ordering::Relaxed, Ordering::Relaxed, grow).is_ok();
        if granted {
            self.bytes += growth;
        }
        granted
    }

    /// For memory that is in use already, whether or not it fits.
    pub fn set(&mut self, bytes: u64) {
        self.budget.used.fetch_add(bytes.wrapping_sub(self.bytes), Ordering::Relaxed);
        self.bytes = bytes;
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn room_is_refused_past_the_limit_and_returns_with_its_holder() {
        let budget = Budget::new(100);
        let (mut first, mut second) = (budget.charge(), budget.charge());
        assert!(first.try_grow(60) && !second.try_grow(41) && !second.try_grow_with_spare(1) && second.try_grow(40));
        first.set(500);
        assert!(second.try_grow(40), "what a volume has, it keeps");
        drop(first);
        assert!(second.try_grow(100));
    }
}
