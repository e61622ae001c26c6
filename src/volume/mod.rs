//! Volumes: their attributes, their files, their sync decisions and their records on disk.

mod attributes;
mod files;
mod hints;
mod mounts;
mod node;
mod notice;
mod options;
mod owner;
mod pattern;
mod store;
mod sync;
mod target;

pub use attributes::{Attributes, Context, Dialect, NO_BLOCK_DEVICE, SMALLEST_SIZE_LIMIT};
pub use mounts::is_mounted;
pub use node::{Error, Request, Settings, Status, Volumes};
pub use store::{Bounds, Rescue, state_folder};
pub use sync::DeliveryLimits;
