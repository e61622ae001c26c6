//! `csi-cm status`, and the driver's end of it.
//!
//! It goes over a socket that only root can open, because it names every tenant's pods and keys.

use std::io::{self, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use futures::StreamExt;
use tokio::io::AsyncWriteExt;

use super::output::{Format, table};
use super::{Failure, KubeletRoot};
use crate::content::text::listed;
use crate::socket::listen;
use crate::volume::{Status, Volumes, state_folder};

const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    kubelet_root: KubeletRoot,
    #[arg(short, long, value_enum, ignore_case = true, default_value = "table", value_name = "FORMAT")]
    output: Format,
}

pub fn run(Arguments { kubelet_root, output }: Arguments) -> Result<(), Failure> {
    let path = socket(&kubelet_root.path);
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

pub async fn serve(kubelet_root: &Path, volumes: Arc<Volumes>) -> io::Result<()> {
    let (_socket, mut connections) = listen(&socket(kubelet_root))?;
    std::fs::set_permissions(socket(kubelet_root), PermissionsExt::from_mode(0o600))?;
    while let Some(connection) = connections.next().await {
        let Ok(mut connection) = connection else {
            // Out of descriptors, most likely, which must not end the driver.
            tokio::time::sleep(Duration::from_secs(1)).await;
            continue;
        };
        let reply = serde_json::to_vec(&volumes.status())?;
        tokio::spawn(async move { tokio::time::timeout(PATIENCE, connection.write_all(&reply)).await });
    }
    Ok(())
}

fn socket(kubelet_root: &Path) -> PathBuf {
    state_folder(kubelet_root).join("status.sock")
}
