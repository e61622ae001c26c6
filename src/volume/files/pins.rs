//! Files that a container has mounted with its own `subPath`.
//!
//! Such a mount is tied to an inode. If the key is removed, or another container renames a new file over it, the
//! container is left with an inode that is no longer in `data`. So a volume that is updated in place keeps a hard
//! link to each file in `work/pinned`, by which the driver can still reach it.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use super::{Dir, Kind, Tree};
use crate::content::Key;

impl Tree {
    pub fn pinned(&self) -> io::Result<Dir> {
        self.work.private_folder("pinned")
    }

    /// Whether a container has an earlier file of this key mounted. If none has, the link moves to the present file.
    pub fn is_stranded(&self, key: &Key) -> io::Result<bool> {
        let (name, pinned) = (key.as_str(), self.pinned()?);
        let (linked, present) = (pinned.entry(name)?, self.data.entry(name)?.filter(|entry| entry.kind == Kind::File));
        if linked == present {
            return Ok(false);
        }
        if linked.is_some_and(|entry| self.is_mounted_by_sub_path(entry.device, entry.inode)) {
            return Ok(true);
        }
        pinned.remove(name)?;
        match present.map(|_| self.data.hard_link(name, &pinned)) {
            // The pod has moved the file or filled the volume, and the next look makes up for it.
            Some(Err(error))
                if !matches!(
                    error.kind(),
                    io::ErrorKind::NotFound | io::ErrorKind::StorageFull | io::ErrorKind::PermissionDenied
                ) =>
            {
                Err(error)
            }
            _ => Ok(false),
        }
    }

    fn is_mounted_by_sub_path(&self, device: u64, inode: u64) -> bool {
        let children = |path: &Path| fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
        let mut mounts = children(&self.sub_path_mounts).flat_map(|container| children(&container).collect::<Vec<_>>());
        mounts.any(|mount| fs::symlink_metadata(mount).is_ok_and(|file| (file.dev(), file.ino()) == (device, inode)))
    }
}
