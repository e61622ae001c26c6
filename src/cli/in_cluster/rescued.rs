//! `csi-cm rescued`.

use std::io;
use std::path::Path;

use clap::{Args, Subcommand};
use k8s_openapi::jiff::Timestamp;
use serde::Serialize;

use crate::cli::flags::{Failure, KubeletRoot};
use crate::cli::output::{Format, print, table};
use crate::content::text::quoted;
use crate::volume::Rescue;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    kubelet_root: KubeletRoot,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// List the rescued edits of this node, oldest first
    List {
        #[arg(short, long, value_enum, ignore_case = true, default_value = "table", value_name = "FORMAT")]
        output: Format,
    },
    /// Print one rescued file, byte for byte
    Show {
        /// From the pod's event, or from the list
        id: String,
    },
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    id: String,
    time: String,
    /// `namespace/name`, or the UID if that is all that is known.
    pod: String,
    volume: String,
    config_map: String,
    file: String,
    bytes: u64,
    reason: String,
}

pub fn run(Arguments { kubelet_root, command }: Arguments) -> Result<(), Failure> {
    let root = &kubelet_root.path;
    match command {
        Command::List { output } => {
            let rows = rows(root).map_err(|error| {
                format!("cannot read the rescued edits below {}: {error}; run this in the driver's pod", root.display())
            })?;
            let cells = |row: Row| {
                [row.id, row.time, row.pod, row.volume, row.config_map, row.file, row.bytes.to_string(), row.reason]
            };
            let header = ["ID", "TIME", "POD", "VOLUME", "CONFIGMAP", "FILE", "BYTES", "REASON"];
            output.print(&rows, || table(header, rows.iter().cloned().map(cells), "No rescued edits on this node."))
        }
        Command::Show { id } => print(&mut Rescue::content(root, id.trim()).map_err(|error| {
            format!(
                "cannot read the rescued edit {}: {error}; `csi-cm rescued list` shows those of this node",
                quoted(&id)
            )
        })?),
    }
}

fn rows(root: &Path) -> io::Result<Vec<Row>> {
    let rows = Rescue::list(root)?.into_iter().map(|entry| {
        let label = entry.label.unwrap_or_default();
        Row {
            id: entry.id,
            time: Timestamp::try_from(entry.time).map(|time| format!("{time:.0}")).unwrap_or_default(),
            pod: label.pod.map_or(label.pod_uid, |pod| pod.to_string()),
            volume: label.volume,
            config_map: label.config_map.map(|name| name.to_string()).unwrap_or_default(),
            file: label.file,
            bytes: entry.size,
            reason: label.reason,
        }
    });
    Ok(rows.collect())
}
