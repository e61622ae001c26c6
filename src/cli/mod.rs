//! Arguments and wiring.

mod cex;
mod check;
mod daemon;
mod input;
mod node;
mod output;
mod rescued;
mod share;
mod status;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, CommandFactory, Parser, Subcommand};

use crate::content::quantity::{format_bytes, parse_bytes};
use crate::content::{is_namespace, is_object_name};
use crate::volume::SMALLEST_SIZE_LIMIT;

const DEFAULT_MAX_SIZE_LIMIT: &str = "64Mi";

/// Delivers ConfigMaps to pods within milliseconds, and pods' edits back
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Let the pods of another namespace, or of one account, use a ConfigMap
    #[command(after_help = "Example:\n  csi-cm share site -n platform --with shop/storefront --write")]
    Share(share::Arguments),
    /// Find mistakes in the csi-cm volumes of manifests; needs no cluster
    #[command(after_help = "Example:\n  helm template shop ./chart | csi-cm check -")]
    Check(check::Arguments),
    /// Run the CSI node driver
    #[command(after_help = "Example:\n  csi-cm node --node-name worker-1")]
    Node(node::Arguments),
    /// Run the device plugin for IBM Crypto Express cards, or check its config
    #[command(
        after_help = "Examples:\n  NODENAME=worker-1 csi-cm cex --enforce-project\n  csi-cm cex check cex_resources.json"
    )]
    Cex(cex::Arguments),
    /// Show what each volume of a node is doing; run it in the driver's pod
    #[command(after_help = "Example:\n  kubectl -n csi-cm exec csi-cm-node-x7k2p -- csi-cm status")]
    Status(status::Arguments),
    /// Give back edits that could not be committed; run it in the driver's pod on their node
    #[command(after_help = "Example:\n  kubectl -n csi-cm exec csi-cm-node-x7k2p -- csi-cm rescued list")]
    Rescued(rescued::Arguments),
    /// Print a script with which a shell completes this command
    #[command(after_help = "Example:\n  source <(csi-cm completions bash)")]
    Completions { shell: clap_complete::Shell },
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
        Command::Share(arguments) => share::run(arguments),
        Command::Check(arguments) => check::run(arguments),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "csi-cm", &mut script);
            output::print(&mut &script[..])
        }
        Command::Node(arguments) => node::run(arguments),
        Command::Cex(arguments) => cex::run(arguments),
        Command::Status(arguments) => status::run(arguments),
        Command::Rescued(arguments) => rescued::run(arguments),
    };
    result.inspect_err(|failure| eprintln!("error: {failure}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn size(text: &str) -> Result<u64, String> {
    parse_bytes(text)
        .filter(|&size| size >= SMALLEST_SIZE_LIMIT)
        .ok_or_else(|| format!("write a size like 64Mi, of {} or more", format_bytes(SMALLEST_SIZE_LIMIT)))
}

fn namespace(text: &str) -> Result<String, String> {
    is_namespace(text)
        .then(|| text.into())
        .ok_or_else(|| "a namespace has up to 63 lower-case letters, digits and '-'".into())
}

fn object_name(text: &str) -> Result<String, String> {
    is_object_name(text)
        .then(|| text.into())
        .ok_or_else(|| "a name has up to 253 lower-case letters, digits, '-' and '.'".into())
}
