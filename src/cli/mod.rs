//! Arguments and wiring.

mod cex;
mod daemon;
mod node;
mod rescued;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};

/// Delivers ConfigMaps to pods within milliseconds, and pods' edits back
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the CSI node driver
    #[command(after_help = "Example:\n  csi-cm node --node-name worker-1")]
    Node(node::Arguments),
    /// Run the device plugin for IBM Crypto Express cards, or check its config
    #[command(
        after_help = "Examples:\n  NODENAME=worker-1 csi-cm cex --enforce-project\n  csi-cm cex check cex_resources.json"
    )]
    Cex(cex::Arguments),
    /// Give back edits that could not be committed; run it in the driver's pod on their node
    #[command(after_help = "Example:\n  kubectl -n csi-cm exec csi-cm-node-x7k2p -- csi-cm rescued list")]
    Rescued(rescued::Arguments),
}

#[derive(Args)]
struct KubeletRoot {
    /// The kubelet's root folder, which must have the same path here as on the host
    #[arg(
        long = "kubelet-root",
        env = "CSI_CM_KUBELET_ROOT",
        default_value = "/var/lib/kubelet",
        value_name = "FOLDER",
        global = true
    )]
    path: PathBuf,
}

/// A sentence for the terminal.
type Failure = String;

pub fn run() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Node(arguments) => node::run(arguments),
        Command::Cex(arguments) => cex::run(arguments),
        Command::Rescued(arguments) => rescued::run(arguments),
    };
    result.inspect_err(|failure| eprintln!("error: {failure}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
