//! `csi-cm status`.

use std::io::{self, BufReader};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use clap::Args;

use super::output::{Format, table};
use super::{Failure, KubeletRoot};
use crate::content::text::listed;
use crate::volume::Status;

const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    kubelet_root: KubeletRoot,
    #[arg(short, long, value_enum, ignore_case = true, default_value = "table", value_name = "FORMAT")]
    output: Format,
}

pub fn run(Arguments { kubelet_root, output }: Arguments) -> Result<(), Failure> {
    let path = Status::socket(&kubelet_root.path);
    let ask = || -> io::Result<Vec<Status>> {
        let driver = UnixStream::connect(&path)?;
        driver.set_read_timeout(Some(PATIENCE))?;
        Ok(serde_json::from_reader(BufReader::new(driver))?)
    };
    let all = ask().map_err(|error| {
        format!("cannot ask the driver at {}: {error}; run this in the driver's pod", path.display())
    })?;
    let cells = |Status { pod, volume, config_map, kind, stage, progress, .. }: &Status| {
        let (waiting, last_error) = (listed(&progress.waiting_edits).replace('"', ""), progress.last_error.as_ref());
        let last_error = last_error.map(|error| format!("{} {}", error.time, error.message)).unwrap_or_default();
        [pod, volume, config_map, kind, stage, &progress.version, &waiting, &last_error].map(String::clone)
    };
    let header = ["POD", "VOLUME", "CONFIGMAP", "KIND", "STAGE", "VERSION", "WAITING", "LAST ERROR"];
    output.print(&all, || table(header, all.iter().map(cells), "No volumes on this node."))
}
