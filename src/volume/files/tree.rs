//! The two folders on a volume's tmpfs: `data`, which the pod sees, and `work`, which it does not.
//!
//! A file is always completed in `work` first, so the pod never sees a temporary or unfinished one.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, OFlag, RenameFlags, fallocate};

use super::lease::Lease;
use super::{Dir, Found, Kind, Permissions, interruption};
use crate::content::{Key, Value};

const DATA: &str = "data";
const WORK: &str = "work";
const STAGED: &str = "staged";
/// Files of removed keys that a container still has mounted.
const PINNED: &str = "pinned";

pub struct Tree {
    pub data: Dir,
    pub work: Dir,
    pub permissions: Permissions,
    /// Where the kubelet keeps this volume's `subPath` mounts.
    sub_path_mounts: PathBuf,
}

/// What the driver believes to be under a name that it is about to replace.
#[derive(Clone, Copy)]
pub struct Expected<'a> {
    pub content: Option<&'a Value>,
    /// Otherwise a missing file is taken for a save in progress.
    pub may_be_missing: bool,
}

impl Expected<'_> {
    fn admits(&self, size: u64) -> bool {
        self.content.is_some_and(|content| content.size() == size)
    }

    fn is(&self, found: &Found) -> bool {
        match found {
            Found::File(content) => self.content == Some(content),
            Found::Missing => self.content.is_none() || self.may_be_missing,
            Found::Special => true,
            Found::Folder | Found::Busy | Found::TooLarge(_) => false,
        }
    }
}

impl Tree {
    pub fn data_path(root: &Path) -> PathBuf {
        root.join(DATA)
    }

    pub fn work_path(root: &Path) -> PathBuf {
        root.join(WORK)
    }

    /// `data` gets its name only when `fill` has completed it.
    pub fn create<T>(
        root: &Path,
        permissions: Permissions,
        sub_path_mounts: PathBuf,
        fill: impl FnOnce(&Self) -> io::Result<T>,
    ) -> io::Result<(Self, T)> {
        let root = Dir::open(root)?;
        let work = root.private_folder(WORK)?;
        let tree = Self { data: root.create_folder("unfinished", permissions)?, work, permissions, sub_path_mounts };
        let filled = fill(&tree)?;
        root.rename("unfinished", &root, DATA, RenameFlags::RENAME_NOREPLACE)?;
        Ok((tree, filled))
    }

    pub fn open(root: &Path, permissions: Permissions, sub_path_mounts: PathBuf) -> io::Result<Self> {
        let root = Dir::open(root)?;
        Ok(Self { data: root.folder(DATA)?, work: root.folder(WORK)?, permissions, sub_path_mounts })
    }

    /// Writes a file of a tree that no pod sees yet.
    pub fn add(&self, key: &Key, value: &Value) -> io::Result<()> {
        self.data.create_file(key.as_str(), value.bytes(), self.permissions).map(drop)
    }

    /// Makes `name` in `work` hold the value, or nothing. Returns the inode number.
    pub fn stage(&self, name: &str, value: Option<&Value>) -> io::Result<Option<u64>> {
        self.work.remove(name)?;
        value.map(|value| self.work.create_file(name, value.bytes(), self.permissions)).transpose()
    }

    /// Replaces the file whole, whatever the pod did to it.
    pub fn put_by_rename(&self, key: &Key, value: Option<&Value>) -> io::Result<()> {
        if value.is_none() {
            return self.data.remove(key.as_str());
        }
        self.stage(STAGED, value)?;
        self.work.rename(STAGED, &self.data, key.as_str(), RenameFlags::empty())
    }

    /// Writes over the file, whatever the pod did to it.
    pub fn put_in_place(&self, key: &Key, value: Option<&Value>) -> io::Result<()> {
        let Some(value) = value else { return self.remove_or_keep_pinned(key) };
        match self.data.open_regular(key.as_str(), OFlag::O_WRONLY)? {
            Ok(file) => overwrite(&file, value),
            Err(Found::Busy) => Err(io::Error::other(format!("the pod is holding {key}"))),
            Err(_) => self.create_or_bring_back(key, value, RenameFlags::empty()),
        }
    }

    /// Trades the key's file for the staged one, or for nothing, unless the pod has changed it or is writing it.
    ///
    /// A writer can still slip in between the check and the trade. What it writes ends up under `staged`.
    pub fn exchange(&self, key: &Key, expected: Expected, staged: &str, removes: bool) -> io::Result<bool> {
        let name = key.as_str();
        let (found, held) = self.data.read_and_hold(name, Lease::NoWriters, |size| expected.admits(size))?;
        if !expected.is(&found) || held.as_ref().is_some_and(|file| Lease::NoWriters.is_contested(file)) {
            return Ok(false);
        }
        unless_raced(match (found, removes) {
            (Found::Missing, true) => Ok(()),
            (Found::Missing, false) => self.work.rename(staged, &self.data, name, RenameFlags::RENAME_NOREPLACE),
            (_, true) => self.data.rename(name, &self.work, staged, RenameFlags::RENAME_NOREPLACE),
            (_, false) => self.work.rename(staged, &self.data, name, RenameFlags::RENAME_EXCHANGE),
        })
    }

    /// Writes over the key's file, or removes it, unless the pod has changed it or is writing it.
    pub fn rewrite(&self, key: &Key, expected: Expected, value: Option<&Value>) -> io::Result<bool> {
        let name = key.as_str();
        let (mut found, mut held) = self.data.read_and_hold(name, Lease::Exclusive, |size| expected.admits(size))?;
        if found == Found::Busy {
            // Perhaps only readers have it open. The write then goes unguarded, since a read lease would block it.
            (found, held) = (self.data.read(name, |size| expected.admits(size))?, None);
        }
        if !expected.is(&found) {
            return Ok(false);
        }
        unless_raced(match (found, held, value) {
            (_, Some(file), Some(value)) => overwrite(&file, value),
            (Found::Missing, _, Some(value)) => self.create_or_bring_back(key, value, RenameFlags::RENAME_NOREPLACE),
            (_, _held, _) => self.put_in_place(key, value),
        })
    }

    /// A container's mount is tied to the inode, so a key that returns must get that inode again.
    fn remove_or_keep_pinned(&self, key: &Key) -> io::Result<()> {
        match self.data.entry(key.as_str())? {
            Some(entry) if entry.kind == Kind::File && self.is_mounted_by_sub_path(entry.device, entry.inode) => {
                self.data.rename(key.as_str(), &self.work.private_folder(PINNED)?, key.as_str(), RenameFlags::empty())
            }
            _ => self.data.remove(key.as_str()),
        }
    }

    fn create_or_bring_back(&self, key: &Key, value: &Value, flags: RenameFlags) -> io::Result<()> {
        if let Ok(pinned) = self.work.folder(PINNED)
            && let Ok(file) = pinned.open_regular(key.as_str(), OFlag::O_WRONLY)?
        {
            overwrite(&file, value)?;
            return pinned.rename(key.as_str(), &self.data, key.as_str(), flags);
        }
        self.stage(STAGED, Some(value))?;
        self.work.rename(STAGED, &self.data, key.as_str(), flags)
    }

    fn is_mounted_by_sub_path(&self, device: u64, inode: u64) -> bool {
        let children = |path: &Path| fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
        let mut mounts = children(&self.sub_path_mounts).flat_map(|container| children(&container).collect::<Vec<_>>());
        mounts.any(|mount| fs::symlink_metadata(mount).is_ok_and(|file| (file.dev(), file.ino()) == (device, inode)))
    }
}

/// The file is never empty on the way, and a full volume is noticed before the first byte changes.
fn overwrite(file: &File, value: &Value) -> io::Result<()> {
    interruption::point()?;
    if let Ok(length @ 1..) = value.size().try_into() {
        match fallocate(file, FallocateFlags::FALLOC_FL_KEEP_SIZE, 0, length) {
            Ok(()) | Err(Errno::EOPNOTSUPP) => {}
            Err(error) => return Err(error.into()),
        }
    }
    file.write_all_at(value.bytes(), 0)?;
    interruption::point()?;
    file.set_len(value.size())
}

fn unless_raced(result: io::Result<()>) -> io::Result<bool> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::AlreadyExists) => Ok(false),
        other => other.map(|()| true),
    }
}
