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
        let [waiting, open] = [&progress.waiting_edits, &progress.open_files].map(|keys| listed(keys).replace('"', ""));
        let last_error = progress.last_error.as_ref().map(|error| format!("{} {}", error.time, error.message));
        [pod, volume, config_map, kind, stage, &progress.version, &waiting, &open, &last_error.unwrap_or_default()]
            .map(String::clone)
    };
    let header = ["POD", "VOLUME", "CONFIGMAP", "KIND", "STAGE", "VERSION", "WAITING", "OPEN", "LAST ERROR"];
    output.print(&all, || table(header, all.iter().map(cells), "No volumes on this node."))
}
