//! csi-cm: see `docs/architecture.md` for how the modules fit.

mod cli;
mod cluster;
mod content;
mod csi;
mod shared;
mod telemetry;
mod volume;

fn main() -> std::process::ExitCode {
    cli::run()
}
