//! Rolls workloads when their config changes, serves `/update-config`, and removes nodes' start-up taints.
//!
//! Replicas need no leader: each acts on what it has just read, with a write that is conditional on that.

mod endpoint;
mod rollout;
mod startup_taint;

pub use endpoint::{CallerRate, Endpoint};
pub use rollout::{Pacing, Rollouts};
pub use startup_taint::remove_startup_taints;
