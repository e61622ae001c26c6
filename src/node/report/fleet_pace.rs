//! Spreads the reports of a large cluster's nodes out, since one edit is news to all of them at the same moment.
//!
//! Each node writes once in a slot of time that grows with the cluster, at a random point. So they need no coordinator.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use tokio::sync::Mutex;
use tokio::time::{sleep, sleep_until};

use crate::support::{between, now};

/// All nodes together write 333 times a second, so that neither chance nor a queue at the API server takes a second past
/// 500. Those are the heartbeats of 5,000 nodes.
const PER_NODE: Duration = Duration::from_millis(3);
/// The API server first has this part of a slot to itself, to send the edit to the other nodes.
const HEAD_START: u32 = 5;
/// A write that takes longer has queued.
const USUAL_WRITE: Duration = Duration::from_millis(30);
/// More would let `csi-cm wait` time out among 5,000 nodes.
const MOST_SLOTS_LEFT_OUT: f64 = 2.0;
/// So few nodes write at once.
const SMALL_CLUSTER: usize = 20;

pub struct FleetPace {
    nodes: AtomicUsize,
    /// The end of the last write's slot. Namespaces get the lock in the order in which they ask.
    free_at: Mutex<Instant>,
}

fn slot(nodes: usize) -> Duration {
    if nodes > SMALL_CLUSTER { PER_NODE * u32::try_from(nodes).unwrap_or(u32::MAX) } else { Duration::ZERO }
}

impl FleetPace {
    pub fn new() -> Self {
        Self { nodes: 0.into(), free_at: now().into() }
    }

    pub fn set_nodes(&self, nodes: usize) {
        if self.nodes.swap(nodes, Ordering::Relaxed) != nodes {
            tracing::info!(nodes, "pacing reports by the cluster's size");
        }
    }

    fn slot(&self) -> Duration {
        slot(self.nodes.load(Ordering::Relaxed))
    }

    pub fn is_small(&self) -> bool {
        self.slot().is_zero()
    }

    pub fn head_start(&self) -> Duration {
        self.slot() / HEAD_START
    }

    /// How long to stay away after a write that took this long. A busy API server so gets fewer, and keeps time for others.
    pub fn rest_after(&self, write: Duration) -> Duration {
        let slots = write.saturating_sub(USUAL_WRITE).div_duration_f64(USUAL_WRITE);
        self.slot().mul_f64(slots.min(MOST_SLOTS_LEFT_OUT))
    }

    /// For a write that any node may have a reason to make. A wait that is cancelled uses no slot up.
    pub async fn wait_for_slot(&self) {
        let slot = self.slot();
        let mut free_at = self.free_at.lock().await;
        let start = now().max(*free_at);
        sleep_until((start + between(Duration::ZERO, slot)).into()).await;
        *free_at = start + slot;
    }

    /// For a write that goes ahead of those, and that only the nodes of so many pods make.
    pub async fn wait_among(&self, pods: usize) {
        sleep(between(Duration::ZERO, slot(pods.min(self.nodes.load(Ordering::Relaxed))))).await
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;

    /// Each node wants to write for two namespaces, three times. Returns the most writes within a second.
    async fn busiest_second(nodes: usize) -> usize {
        let node = async |_| {
            let pace = FleetPace::new();
            pace.set_nodes(nodes);
            let write = async || {
                pace.wait_for_slot().await;
                now()
            };
            join_all([(); 2].map(async |()| [write().await, write().await, write().await])).await.concat()
        };
        let mut times = join_all((0..nodes).map(node)).await.concat();
        times.sort();
        let within_a_second = |(index, first): (usize, &Instant)| {
            times[index..].partition_point(|it| *it < *first + Duration::from_secs(1))
        };
        times.iter().enumerate().map(within_a_second).max().unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn a_fleet_of_any_size_writes_under_500_times_a_second() {
        fastrand::seed(7);
        for nodes in [100, 1000, 5000] {
            assert!((300..=420).contains(&busiest_second(nodes).await), "{nodes}");
        }
    }
}
