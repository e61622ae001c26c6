//! csi-cm delivers ConfigMaps to pods. Its library is [`reload`], with which a program takes up a changed
//! configuration file without a restart.
//!
//! The default feature `cli` builds the `csi-cm` command. Set `default-features = false` to compile only the library.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports, reason = "only the command uses the rest"))]
#![cfg_attr(
    not(target_os = "linux"),
    allow(dead_code, unused_imports, unused_variables, reason = "only Linux has the roles")
)]

#[cfg(target_os = "linux")]
pub mod reload;
mod task;

#[cfg(feature = "cli")]
mod adoption;
#[cfg(feature = "cli")]
mod budget;
#[cfg(all(feature = "cli", target_os = "linux"))]
mod cex;
#[cfg(feature = "cli")]
mod check;
#[cfg(feature = "cli")]
mod cli;
#[cfg(feature = "cli")]
mod cluster;
#[cfg(feature = "cli")]
mod consumers;
#[cfg(feature = "cli")]
mod content;
#[cfg(all(feature = "cli", target_os = "linux"))]
mod controller;
#[cfg(all(feature = "cli", target_os = "linux"))]
mod csi;
#[cfg(feature = "cli")]
mod delivery;
#[cfg(all(feature = "cli", target_os = "linux"))]
mod feed;
#[cfg(all(feature = "cli", target_os = "linux"))]
mod https;
#[cfg(all(feature = "cli", target_os = "linux"))]
mod injector;
#[cfg(feature = "cli")]
mod mutex;
#[cfg(all(feature = "cli", target_os = "linux"))]
mod nanny;
#[cfg(all(feature = "cli", target_os = "linux"))]
mod reload_command;
#[cfg(all(feature = "cli", target_os = "linux"))]
mod remove;
#[cfg(feature = "cli")]
mod rollout;
#[cfg(all(feature = "cli", target_os = "linux"))]
mod socket;
#[cfg(feature = "cli")]
mod telemetry;
#[cfg(feature = "cli")]
mod validation;
#[cfg(all(feature = "cli", target_os = "linux"))]
mod volume;
#[cfg(feature = "cli")]
mod weak_map;

/// The part of `content` that the library needs.
#[cfg(not(feature = "cli"))]
mod content {
    pub mod acknowledgement;
    mod names;
    pub mod pace;
    mod value;

    pub use names::Key;
    pub use value::{Digest, Value};
}

/// The part of `volume` that a workstation's commands need.
#[cfg(all(feature = "cli", not(target_os = "linux")))]
mod volume {
    mod attributes;
    mod mount_points;
    mod options;
    mod pattern;

    pub use attributes::{Attributes, Context, Dialect, NO_BLOCK_DEVICE, SMALLEST_SIZE_LIMIT};
    pub use mount_points::MOST_MOUNT_POINTS;
    pub use options::Options;
    pub use pattern::Pattern;
}

/// The `csi-cm` command. It is no part of the library's API.
#[cfg(feature = "cli")]
#[doc(hidden)]
pub use cli::run as run_command;
