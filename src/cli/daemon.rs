//! What the roles that keep running have in common.

use std::io;
use std::time::Duration;

use clap::{Args, ValueEnum};
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tracing::Level;

use super::Failure;
use crate::telemetry::start_logging;

const WORKER_THREADS: usize = 2;
const BLOCKING_THREADS: usize = 32;
/// Lets a file that is being written in place be completed.
pub const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Args)]
pub struct Logging {
    /// error, warn, info or debug
    #[arg(long, default_value = "info", value_name = "LEVEL")]
    log_level: Level,
    #[arg(long, value_enum, ignore_case = true, default_value = "text", value_name = "FORMAT")]
    log_format: LogFormat,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl Logging {
    pub fn start(&self) {
        start_logging(self.log_level, self.log_format == LogFormat::Json);
    }
}

pub fn runtime(threads: usize) -> Result<Runtime, Failure> {
    let runtime =
        Builder::new_multi_thread().worker_threads(threads).max_blocking_threads(BLOCKING_THREADS).enable_all().build();
    runtime.map_err(|error| format!("cannot start threads: {error}"))
}

pub fn serve_until_stopped(serve: impl Future<Output = Result<(), Failure>>) -> Result<(), Failure> {
    let runtime = runtime(WORKER_THREADS)?;
    let result = runtime.block_on(async {
        tokio::select! {
            stopped = stop_signal() => stopped.map_err(|error| format!("cannot listen for signals: {error}")),
            served = serve => served,
        }
    });
    runtime.shutdown_timeout(SHUTDOWN_PATIENCE);
    result
}

async fn stop_signal() -> io::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    tracing::info!("stopping; running pods keep what they have");
    Ok(())
}
