//! What the driver keeps on the node, below the kubelet's `plugins/csi-cm/`.
//!
//! Every file starts with its format version. A later release must open all that an earlier one wrote.

mod disk;
mod journal;
mod open_copies;
#[cfg(test)]
pub mod power_cut;
mod record;
mod rescue;

use std::io;
use std::path::{Path, PathBuf};

pub use disk::{Durability, sync_parent};
pub use journal::{Journal, Journaled, Loaded};
pub use open_copies::OpenCopies;
pub use record::Record;
pub use rescue::{Bounds, Label, Rescue};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;

pub fn state_folder(kubelet_root: &Path) -> PathBuf {
    kubelet_root.join("plugins/csi-cm")
}

/// The places of one volume's state.
#[derive(Clone)]
pub struct Places {
    /// On disk. It holds the record, and the journal of a volume that commits.
    pub folder: PathBuf,
    /// Where the volume's tmpfs is mounted.
    pub tmpfs: PathBuf,
}

impl Places {
    pub fn all(kubelet_root: &Path) -> PathBuf {
        state_folder(kubelet_root).join("volumes")
    }

    pub fn of(kubelet_root: &Path, id: &str) -> Self {
        Self::at(Self::all(kubelet_root).join(id))
    }

    pub fn all_copies(kubelet_root: &Path) -> PathBuf {
        state_folder(kubelet_root).join("copies")
    }

    /// A shared copy has only its tmpfs. The volumes that use it have only their records.
    pub fn of_copy(kubelet_root: &Path, id: &str) -> Self {
        Self::at(Self::all_copies(kubelet_root).join(id))
    }

    fn at(folder: PathBuf) -> Self {
        Self { tmpfs: folder.join("tmpfs"), folder }
    }

    pub fn record(&self) -> PathBuf {
        self.folder.join("record.json")
    }

    pub fn read_only_view(&self) -> PathBuf {
        self.tmpfs.join("read-only")
    }

    pub fn journal(&self) -> PathBuf {
        self.folder.join("journal")
    }
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    content: T,
}

/// One line of JSON.
fn encode(content: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(&Versioned { format: FORMAT, content })?;
    line.push(b'\n');
    Ok(line)
}

fn decode<T: DeserializeOwned>(line: &[u8]) -> io::Result<T> {
    match serde_json::from_slice::<Versioned<()>>(line)?.format {
        FORMAT => Ok(serde_json::from_slice::<Versioned<T>>(line)?.content),
        other => Err(io::Error::other(format!("it has format {other}, from a later release of csi-cm"))),
    }
}
