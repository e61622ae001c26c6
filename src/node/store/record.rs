//! What a volume is. It is written once, at publish.

use std::io::{self, Write};

use super::convert::{load_options, load_pod, store_options, store_pod};
use super::disk::{sync_parent, write_file};
use super::format::{decode, encode};
use super::{Durability, Medium, Paths, format};
use crate::attributes::Options;
use crate::feed::Recipient;
use crate::model::{Lineage, PodRef, ResourceVersion};
use crate::node::files::Permissions;

#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub pod: PodRef,
    /// The volume's name in the pod's spec.
    pub name: String,
    pub read_only: bool,
    /// The pod's `fsGroup`.
    pub group: Option<u32>,
    /// What the volume's files occupied at first, for the memory budget.
    pub footprint: u64,
    /// The ConfigMap's version at first.
    pub version: Option<ResourceVersion>,
    pub options: Options,
    pub medium: Medium,
    /// The id of the copy that an earlier release made for this read-only volume and its equals.
    pub copy: Option<String>,
    pub start: Option<PodStart>,
    /// The ConfigMaps that a snapshot's selector matched. Their labels may no longer tell.
    pub members: Vec<String>,
}

/// What tells a feed whether the pod has come with an edit.
#[derive(Clone, Debug, PartialEq)]
pub struct PodStart {
    pub lineage: Lineage,
    /// The newest version of a staged ConfigMap whose content the volume was mounted with.
    pub version: Option<ResourceVersion>,
}

impl Record {
    pub fn load(paths: &Paths) -> io::Result<Self> {
        let format::Record { pod, name, read_only, group, footprint, version, options, copy, on_disk, start, members } =
            decode(&std::fs::read(paths.record())?)?;
        let options = load_options(options)?;
        let medium = if on_disk || options.is_adopted { Medium::Disk } else { Medium::Tmpfs };
        let start = start.map(|format::PodStart { workload, template, place, is_hook, created_at, version }| {
            let lineage = Lineage { namespace: pod.namespace.clone(), workload, template, place, is_hook, created_at };
            PodStart { lineage, version }
        });
        Ok(Self {
            pod: load_pod(pod),
            name,
            read_only,
            group,
            footprint,
            version,
            options,
            medium,
            copy,
            start,
            members,
        })
    }

    /// A volume that never commits has nothing that could outlast a reboot, so its record need not either.
    pub fn save(&self, paths: &Paths) -> io::Result<()> {
        let Self { pod, name, read_only, group, footprint, version, options, medium, copy, start, members } =
            self.clone();
        let start = start.map(
            |PodStart { lineage: Lineage { workload, template, place, is_hook, created_at, .. }, version }| {
                format::PodStart { workload, template, place, is_hook, created_at, version }
            },
        );
        let on_disk = medium == Medium::Disk;
        let pod = store_pod(pod);
        let options = store_options(options);
        let line = encode(&format::Record {
            pod,
            name,
            read_only,
            group,
            footprint,
            version,
            options,
            copy,
            on_disk,
            start,
            members,
        })?;
        let write = |durability| write_file(&paths.record(), durability, |mut file| file.write_all(&line));
        if self.options.commit.is_none() {
            return write(Durability::Cached);
        }
        write(Durability::Synced)?;
        sync_parent(&paths.folder)
    }

    pub fn recipient(&self) -> Recipient {
        let lineage = self.start.as_ref().map(|start| start.lineage.clone());
        Recipient {
            lineage,
            mounted_at: self.start.as_ref().and_then(|start| start.version),
            ..Recipient::pod(self.pod.uid.clone())
        }
    }

    /// Where the node reports on it. A volume of all namespaces also has a row in each one that it has files of.
    pub fn report_namespace(&self) -> &str {
        self.options.config_map.one_namespace().unwrap_or(&self.pod.namespace)
    }

    /// The driver is never told the pod's user, so without an owner or a group a committing volume is open to all.
    pub fn permissions(&self) -> Permissions {
        let owner = self.options.uid;
        let group = self.options.gid.or(self.group);
        let (file_mode, folder_mode) = match (&self.options.commit, owner, group) {
            (Some(_), _, Some(_)) => (0o664, 0o2775),
            (Some(_), None, None) => (0o666, 0o777),
            (None, _, Some(_)) if self.options.like_built_in => (0o644, 0o2755),
            _ => (0o644, 0o755),
        };
        Permissions { file_mode: self.options.default_mode.unwrap_or(file_mode), folder_mode, owner, group }
    }
}
