//! Rolls workloads when their config changes, and serves `/update-config`.
//!
//! Replicas need no leader: each acts on what it has just read, with a write that is conditional on that.

mod endpoint;
mod rollout;

pub use endpoint::{CallerRate, Endpoint};
pub use rollout::{Pacing, Rollouts};
