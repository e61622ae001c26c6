//! What a volume is. It is written once, at publish.

use std::io::{self, Write};

use serde::{Deserialize, Serialize};

use super::disk::{sync_parent, write_file};
use super::{Durability, Places, decode, encode};
use crate::content::PodRef;
use crate::volume::files::Permissions;
use crate::volume::options::Options;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub pod: PodRef,
    /// The volume's name in the pod's spec.
    pub name: String,
    pub read_only: bool,
    /// The pod's `fsGroup`.
    pub group: Option<u32>,
    /// What its files occupied at first, for the memory budget.
    pub footprint: u64,
    /// The ConfigMap's version at first.
    pub version: String,
    pub options: Options,
    /// The id of the copy that a read-only volume shares with its equals.
    pub copy: Option<String>,
}

impl Record {
    pub fn load(places: &Places) -> io::Result<Self> {
        decode(&std::fs::read(places.record())?)
    }

    /// A volume that never commits has nothing that could outlast a reboot, so its record need not either.
    pub fn save(&self, places: &Places) -> io::Result<()> {
        let write = |durability| write_file(&places.record(), durability, |mut file| file.write_all(&encode(self)?));
        if self.options.commit.is_none() {
            return write(Durability::Cached);
        }
        write(Durability::Synced)?;
        sync_parent(&places.folder)
    }

    /// The driver is never told the pod's user, so without an owner or a group a committing volume is open to all.
    pub fn permissions(&self) -> Permissions {
        let (owner, group) = (self.options.uid, self.options.gid.or(self.group));
        let (file_mode, folder_mode) = match (&self.options.commit, owner, group) {
            (Some(_), _, Some(_)) => (0o664, 0o2775),
            (Some(_), None, None) => (0o666, 0o777),
            _ => (0o644, 0o755),
        };
        Permissions { file_mode: self.options.default_mode.unwrap_or(file_mode), folder_mode, owner, group }
    }
}
