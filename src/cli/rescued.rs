//! `csi-cm rescued`.

use std::io::{self, Write};
use std::path::Path;

use clap::{Args, Subcommand, ValueEnum};
use k8s_openapi::jiff::Timestamp;
use serde::Serialize;

use super::{Failure, KubeletRoot};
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

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Table,
    Json,
}

#[derive(Serialize)]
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
    let (root, mut out) = (&kubelet_root.path, io::stdout().lock());
    let printed = match command {
        Command::List { output } => {
            let rows = rows(root).map_err(|error| {
                format!("cannot read the rescued edits below {}: {error}; run this in the driver's pod", root.display())
            })?;
            match output {
                Format::Json => {
                    serde_json::to_writer_pretty(&mut out, &rows).map_err(io::Error::from).and_then(|()| writeln!(out))
                }
                Format::Table if rows.is_empty() => writeln!(io::stderr(), "No rescued edits on this node."),
                Format::Table => print_table(&mut out, rows),
            }
        }
        Command::Show { id } => {
            let content = Rescue::content(root, id.trim());
            let mut content = content.map_err(|error| {
                format!(
                    "cannot read the rescued edit {}: {error}; `csi-cm rescued list` shows those of this node",
                    quoted(&id)
                )
            })?;
            io::copy(&mut content, &mut out).and_then(|_| out.flush())
        }
    };
    printed.or_else(|error| {
        if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(format!("cannot print: {error}")) }
    })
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

fn print_table(out: &mut impl Write, rows: Vec<Row>) -> io::Result<()> {
    let cell = |text: String| if text.is_empty() { "-".into() } else { text.escape_debug().to_string() };
    let cells = |row: Row| {
        [row.id, row.time, row.pod, row.volume, row.config_map, row.file, row.bytes.to_string(), row.reason].map(cell)
    };
    let header = ["ID", "TIME", "POD", "VOLUME", "CONFIGMAP", "FILE", "BYTES", "REASON"].map(String::from);
    let lines: Vec<_> = std::iter::once(header).chain(rows.into_iter().map(cells)).collect();
    let widths: [usize; 8] =
        std::array::from_fn(|column| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0));
    for line in lines {
        let padded: String = line.iter().zip(widths).map(|(text, width)| format!("{text:width$}   ")).collect();
        writeln!(out, "{}", padded.trim_end())?;
    }
    Ok(())
}
