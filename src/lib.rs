//! csi-cm delivers ConfigMaps to pods. Its library is [`reload`], with which a program takes up a changed
//! configuration file without a restart.
//!
//! The default feature `cli` builds the `csi-cm` command. Set `default-features = false` to compile only the library.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports, reason = "only the command uses the rest"))]

pub mod reload;
mod task;

#[cfg(feature = "cli")]
mod budget;
#[cfg(feature = "cli")]
mod cex;
#[cfg(feature = "cli")]
mod check;
#[cfg(feature = "cli")]
mod cli;
#[cfg(feature = "cli")]
mod cluster;
#[cfg(feature = "cli")]
mod content;
#[cfg(feature = "cli")]
mod controller;
#[cfg(feature = "cli")]
mod csi;
#[cfg(feature = "cli")]
mod feed;
#[cfg(feature = "cli")]
mod https;
#[cfg(feature = "cli")]
mod injector;
#[cfg(feature = "cli")]
mod mutex;
#[cfg(feature = "cli")]
mod nanny;
#[cfg(feature = "cli")]
mod reload_command;
#[cfg(feature = "cli")]
mod remove;
#[cfg(feature = "cli")]
mod socket;
#[cfg(feature = "cli")]
mod telemetry;
#[cfg(feature = "cli")]
mod volume;
#[cfg(feature = "cli")]
mod weak_map;

/// The part of `content` that the library needs.
#[cfg(not(feature = "cli"))]
mod content {
    mod names;
    pub mod pace;
    mod value;

    pub use names::Key;
    pub use value::{Digest, Value};
}

/// The `csi-cm` command. It is no part of the library's API.
#[cfg(feature = "cli")]
#[doc(hidden)]
pub use cli::run as run_command;
