//! What a volume has to tell its pod's owner, and the words for it.

use std::io;

use super::store::Record;
use crate::cluster::{Rights, Severity, missing_grant};
use crate::content::gather::Clash;
use crate::content::size::format_bytes;
use crate::content::text::{listed, quoted};
use crate::content::{Key, Origin};

#[derive(Clone, Debug, PartialEq)]
pub enum Notice {
    /// Only logged.
    Committed {
        keys: Vec<Key>,
        from_version: String,
        to_version: String,
        /// How it resolved a conflict, if there was one.
        conflict: Option<&'static str>,
    },
    CommitDelayed(String),
    Discarded(Vec<Key>),
    Truncated {
        key: Key,
        kept: u64,
        of: u64,
    },
    /// A deletion has no entry to rescue.
    Rescued {
        reason: Reason,
        keys: Vec<Key>,
        entries: Vec<String>,
    },
    NotCommitted(Vec<Key>),
    FileTooLarge(Key),
    TooManyNewFiles(usize),
    FolderInTheWay(Key),
    SubPathIsNoKey(String),
    ConfigMapDeleted,
    KeyRemoved(Key),
    KeyClash(Clash),
    Access(Rights),
    IgnoredAttribute(String),
    SyncFailed(String),
    Unmanaged(String),
}

/// Why an edit was rescued.
#[derive(Clone, Debug, PartialEq)]
pub enum Reason {
    Oversize,
    Immutable,
    Deleted,
    Revoked,
    Rejected(String),
    Overlap,
    /// It was written to a file that an update had just replaced, and could not be carried over.
    Displaced,
    /// It was made from an earlier version of the file, and is merged.
    Stale,
    /// It was a local file, and the ConfigMap gained a key of that name.
    NameTaken,
}

impl Reason {
    /// The word in `csi-cm rescued list`.
    pub fn word(&self) -> &'static str {
        match self {
            Self::Oversize => "oversize",
            Self::Immutable => "immutable",
            Self::Deleted => "deleted",
            Self::Revoked => "revoked",
            Self::Rejected(_) => "rejected",
            Self::Overlap => "overlap",
            Self::Displaced => "displaced",
            Self::Stale => "stale",
            Self::NameTaken => "name-taken",
        }
    }

    fn describe(&self, keys: &str, source: &Origin) -> (&'static str, String) {
        let refused = |cause: &str| {
            ("CommitRefused", format!("the edit of {keys} was not committed to ConfigMap {source}, because {cause}"))
        };
        match self {
            Self::Oversize => {
                refused("that would exceed 1 MiB; make the files smaller, or set oversizePolicy for text")
            }
            Self::Immutable => refused("the ConfigMap is immutable; re-create it without that field"),
            Self::Deleted => refused("the ConfigMap is deleted; re-create it"),
            Self::Revoked => refused("the pod's access is revoked; grant it again"),
            Self::Rejected(answer) => refused(answer),
            Self::Overlap => (
                "MergeConflict",
                format!(
                    "the edit of {keys} overlaps a change in ConfigMap {source}, which keeps its value; make the edit again"
                ),
            ),
            Self::Displaced => (
                "MergeConflict",
                format!(
                    "{keys} was written just as an update from ConfigMap {source} replaced it; make the edit again"
                ),
            ),
            Self::Stale => (
                "EditRebased",
                format!(
                    "the edit of {keys} was made from the file as it was before an update from ConfigMap {source}, so the two are merged"
                ),
            ),
            Self::NameTaken => (
                "FileReplaced",
                format!("the local file {keys} gave way to a new key of that name in ConfigMap {source}"),
            ),
        }
    }
}

/// More would not get past the limit on a pod's events.
const MOST_CLASHES: usize = 20;

impl Notice {
    pub fn of_projection(missing: Option<Key>, clashes: Vec<Clash>) -> Vec<Self> {
        missing
            .map(Self::KeyRemoved)
            .into_iter()
            .chain(clashes.into_iter().take(MOST_CLASHES).map(Self::KeyClash))
            .collect()
    }

    /// The severity, reason and message of its event.
    pub fn event(&self, record: &Record, node: &str) -> Option<(Severity, &'static str, String)> {
        let source = &record.options.config_map;
        let (reason, sentence) = match self {
            Self::Committed { .. } => return None,
            Self::CommitDelayed(cause) => (
                "CommitDelayed",
                format!("edits for ConfigMap {source} are kept on the node and will be sent again, because {cause}"),
            ),
            Self::Discarded(keys) => (
                "EditDiscarded",
                format!(
                    "the edit of {} was dropped and the volume reset, because ConfigMap {source} changed and conflictPolicy is discard",
                    listed(keys)
                ),
            ),
            Self::Truncated { key, kept, of } => (
                "ValueTruncated",
                format!(
                    "\"{key}\" was truncated from {of} to {kept} bytes to fit ConfigMap {source}, as oversizePolicy asks"
                ),
            ),
            Self::Rescued { reason, keys, entries } => {
                let (event_reason, sentence) = reason.describe(&listed(keys), source);
                let fetch = match &entries[..] {
                    [] => String::new(),
                    [id] => format!(
                        ". The pod's version is rescued: run `csi-cm rescued show {id}` in the driver's pod on node {node}"
                    ),
                    _ => format!(
                        ". The pod's versions are rescued: run `csi-cm rescued list` in the driver's pod on node {node}"
                    ),
                };
                (event_reason, sentence + &fetch)
            }
            Self::NotCommitted(keys) => (
                "FileNotCommitted",
                format!(
                    "the new file {} is not being committed, because only existing keys of ConfigMap {source} are; set commitPattern to let files create keys",
                    listed(keys)
                ),
            ),
            Self::FileTooLarge(key) => (
                "CommitRefused",
                format!(
                    "\"{key}\" is not read, because the edited files would exceed the sizeLimit of {}; make it smaller",
                    format_bytes(record.options.size_limit)
                ),
            ),
            Self::FolderInTheWay(key) => (
                "SyncFailed",
                format!(
                    "key \"{key}\" of ConfigMap {source} cannot be written, because a folder has its name or a file is in its path; remove the folder or file, or re-create the pod if a container has it mounted"
                ),
            ),
            Self::TooManyNewFiles(most) => (
                "CommitRefused",
                format!(
                    "more than {most} new files wait to become keys, and the rest are not read yet; narrow commitPattern"
                ),
            ),
            Self::SubPathIsNoKey(path) => (
                "SubPathNotFound",
                format!(
                    "a container's subPath {} is no key of ConfigMap {source} and no path of items, so the container gets an empty folder; correct it, or add the key and re-create the pod",
                    quoted(path)
                ),
            ),
            Self::ConfigMapDeleted => (
                "ConfigMapDeleted",
                format!("ConfigMap {source} was deleted; the files stay, and syncing resumes when it is re-created"),
            ),
            Self::KeyClash(Clash { key, shown, hidden }) => (
                "KeyClash",
                format!(
                    "key \"{key}\" differs between ConfigMaps {shown} and {hidden} of namespace {}, and the file is that of {shown}; rename a key, or set uniqueNames: \"true\"",
                    source.namespace
                ),
            ),
            Self::KeyRemoved(key) if record.options.commit.is_none() && !record.options.items.is_empty() => (
                "KeyRemoved",
                format!(
                    "key \"{key}\" of items was removed from ConfigMap {source}; all files stay as they are until it returns, unless optional is set"
                ),
            ),
            Self::KeyRemoved(key) => (
                "KeyRemoved",
                format!(
                    "key \"{key}\" was removed from ConfigMap {source}; the file stays, and follows again when the key returns"
                ),
            ),
            Self::Access(Rights::All) => {
                ("AccessRestored", format!("access to ConfigMap {source} is granted again, and syncing resumes"))
            }
            Self::Access(rights) => {
                let loss =
                    if *rights == Rights::Nothing { "gets no updates and commits nothing" } else { "commits nothing" };
                (
                    "AccessRevoked",
                    format!(
                        "access is revoked, so the pod keeps its files but {loss}: {}",
                        missing_grant(&record.pod, source, *rights, record.options.commit.is_some())
                    ),
                )
            }
            Self::IgnoredAttribute(sentence) => ("AttributeIgnored", sentence.clone()),
            Self::SyncFailed(cause) => {
                ("SyncFailed", format!("syncing with ConfigMap {source} is held up, because {cause}"))
            }
            Self::Unmanaged(cause) => ("VolumeUnmanaged", unmanaged(cause)),
        };
        let severity = if *self == Self::Access(Rights::All) { Severity::Normal } else { Severity::Warning };
        Some((severity, reason, format!("Volume \"{}\": {sentence}", record.name)))
    }
}

pub fn unmanaged(cause: &str) -> String {
    format!(
        "it keeps its files but no longer syncs, because {cause}; re-create the pod, and fetch any edits with `csi-cm rescued`"
    )
}

/// What can hold up a volume's sync. Each is tried again.
#[derive(Debug, thiserror::Error)]
pub enum SyncError {
    #[error("the volume is full; delete files in it, or raise its sizeLimit")]
    VolumeFull,
    #[error("the volume's files cannot be read or written: {0}")]
    Files(io::Error),
    #[error("the driver cannot write to the node's disk: {0}; free space below the kubelet's root folder")]
    Disk(io::Error),
    #[error("{}", crate::budget::USED_UP)]
    Budget,
}

impl From<io::Error> for SyncError {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::StorageFull { Self::VolumeFull } else { Self::Files(error) }
    }
}
