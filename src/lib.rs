//! csi-cm delivers ConfigMaps to pods. Its library is [`reload`], with which a program takes up a changed
//! configuration file without a restart.

mod budget;
mod cex;
mod check;
mod cli;
mod cluster;
mod content;
mod controller;
mod csi;
mod feed;
mod https;
mod injector;
mod mutex;
mod nanny;
pub mod reload;
mod reload_command;
mod remove;
mod socket;
mod task;
mod telemetry;
mod volume;
mod weak_map;

/// The `csi-cm` command. It is no part of the library's API.
#[doc(hidden)]
pub use cli::run as run_command;
