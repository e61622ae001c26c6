//! Logs, health and metrics.

mod health;
mod logs;

pub use health::{Condition, Health};
pub use logs::start_logging;
