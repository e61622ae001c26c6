//! Files that a container has mounted with its own `subPath`.
//!
//! Such a mount is tied to an inode. If the key is removed, or another container renames a new file over it, the
//! container is left with a stranded file that is no longer in `data`. So a volume that is updated in place keeps a
//! hard link to each file in `work/pinned/<key>`, and moves it to `work/stranded/<key>/<inode>` when that happens.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use nix::fcntl::RenameFlags;

use super::dir::Entry;
use super::{Dir, Tree};
use crate::content::Key;
use crate::shared::lock;

const PINNED: &str = "pinned";
const STRANDED: &str = "stranded";

/// Where the kubelet keeps the `subPath` mounts of each pod that has these files.
pub type SubPathMounts = Arc<Mutex<BTreeSet<PathBuf>>>;

impl Tree {
    /// Moves the key's link to its present file. Returns the earlier file as it was, if that is stranded by it.
    pub fn pin(&self, key: &Key) -> io::Result<Option<Entry>> {
        let (name, pinned) = (key.as_str(), self.work.private_folder(PINNED)?);
        let (earlier, present) = (pinned.entry(name)?, self.file(key)?);
        if earlier.map(|entry| entry.inode) == present.map(|entry| entry.inode) {
            return Ok(None);
        }
        if let Some(earlier) = earlier {
            pinned.rename(name, &self.stranded_folder(key)?, &earlier.inode.to_string(), RenameFlags::empty())?;
            // A rename onto another link of the same file does nothing.
            pinned.remove(name)?;
        }
        match self.find(key)?.ok().filter(|_| present.is_some()).map(|place| place.hard_link(place.name, &pinned, name))
        {
            // Otherwise the pod has moved the file or filled the volume, and the next look makes up for it.
            Some(Err(error))
                if !matches!(
                    error.kind(),
                    ErrorKind::NotFound | ErrorKind::StorageFull | ErrorKind::PermissionDenied
                ) =>
            {
                Err(error)
            }
            _ => Ok(earlier),
        }
    }

    /// Each has its inode number as its name in `stranded_folder`.
    pub fn stranded_files(&self, key: &Key) -> io::Result<Vec<Entry>> {
        match self.work.folder(STRANDED).and_then(|all| all.folder(key.as_str())) {
            Ok(folder) => folder.names()?.iter().filter_map(|name| folder.entry(name).transpose()).collect(),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            Err(error) => Err(error),
        }
    }

    pub fn stranded_folder(&self, key: &Key) -> io::Result<Dir> {
        self.work.private_folder(STRANDED)?.private_folder(key.as_str())
    }

    pub fn drop_stranded(&self, key: &Key, inode: u64) -> io::Result<()> {
        let folder = self.stranded_folder(key)?;
        folder.remove(&inode.to_string())?;
        if folder.names()?.is_empty() { self.work.folder(STRANDED)?.remove_all(key.as_str()) } else { Ok(()) }
    }

    pub fn is_mounted_by_sub_path(&self, file: &Entry) -> bool {
        let children = |path: &Path| std::fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
        let pods = lock(&self.layout.sub_path_mounts).clone();
        let containers = pods.iter().flat_map(|pod| children(pod).collect::<Vec<_>>());
        let mut mounts = containers.flat_map(|container| children(&container).collect::<Vec<_>>());
        mounts.any(|mount| {
            mount.metadata().is_ok_and(|mounted| (mounted.dev(), mounted.ino()) == (file.device, file.inode))
        })
    }
}
