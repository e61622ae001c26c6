//! Files that the pod keeps open for writing. They neither commit nor take updates, so they are reported, and copied
//! to the node's disk.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::time::{Duration, Instant};

use super::Parts;
use super::state::State;
use crate::content::{Digest, Key};
use crate::volume::files::Tree;
use crate::volume::notice::{Reason, SyncError};
use crate::volume::store::{Label, OpenCopies};

const REPORT_AFTER: Duration = Duration::from_secs(30);
/// An ordinary save is over long before that.
const COPY_AFTER: Duration = Duration::from_secs(1);
const SHORTEST_COPY_PAUSE: Duration = Duration::from_secs(2);
/// Bounds what one volume costs the node's disk. A file counts as at least `SMALLEST_COPY`, for its sync.
const COPIED_BYTES_PER_SECOND: u64 = 1 << 20;
const SMALLEST_COPY: u64 = 64 << 10;

pub struct OpenFiles {
    files: BTreeMap<Key, Open>,
    copies: OpenCopies,
    next_copy: Option<Instant>,
}

#[derive(Default)]
struct Open {
    /// `None` if it is not open, and only its copy is left.
    since: Option<Instant>,
    is_reported: bool,
    has_copy: bool,
    copied: Option<Digest>,
}

impl OpenFiles {
    /// Takes over the copies that an earlier process made.
    pub fn load(parts: &Parts) -> io::Result<Self> {
        let copies = OpenCopies::of(&parts.paths);
        let files = copies.keys()?.into_iter().map(|key| (key, Open { has_copy: true, ..Open::default() })).collect();
        Ok(Self { files, copies, next_copy: None })
    }

    /// Takes the files that are open now, and returns those that have just been open for long enough to report.
    pub fn note(&mut self, open: &[&Key], now: Instant) -> Vec<Key> {
        for (_, file) in self.files.iter_mut().filter(|(key, _)| open.binary_search(key).is_err()) {
            (file.since, file.is_reported) = (None, false);
        }
        let mut to_report = Vec::new();
        for &key in open {
            let file = self.files.entry(key.clone()).or_default();
            if now >= *file.since.get_or_insert(now) + REPORT_AFTER && !file.is_reported {
                file.is_reported = true;
                to_report.push(key.clone());
            }
        }
        to_report
    }

    pub fn reported(&self) -> Vec<Key> {
        self.files.iter().filter(|(_, file)| file.is_reported).map(|(key, _)| key.clone()).collect()
    }

    /// Removes the copies of files that are closed. `is_safe` says whether the journal on disk has a file's content.
    pub fn forget_closed(&mut self, is_safe: impl Fn(&Key) -> bool) {
        self.files.retain(|key, file| {
            file.since.is_some() || (file.has_copy && !(is_safe(key) && self.copies.remove(key).is_ok()))
        });
    }

    /// Copies those that have changed, if it is time.
    pub fn copy(&mut self, parts: &Parts, tree: &Tree, state: &State, now: Instant) -> Result<(), SyncError> {
        if self.next_copy.is_some_and(|next| now < next) {
            return Ok(());
        }
        let (mut room, mut cost, mut result) = (parts.record.options.size_limit, 0, Ok(()));
        for (key, open) in self.files.iter_mut().filter(|(_, open)| open.since.is_some_and(|at| now >= at + COPY_AFTER))
        {
            // The volume reports a file that it cannot read when it looks at it.
            let Ok(Some((mut file, size, digest))) = tree.open_unguarded(key).and_then(|file| measure(file, room))
            else {
                continue;
            };
            (room, cost) = (room - size, cost + size.max(SMALLEST_COPY));
            let is_known = open.copied.or(state.local(key).map(|local| local.digest())) == Some(digest);
            // An empty file is the start of a rewrite, and must not replace the copy.
            if size > 0 && !is_known {
                let label = Label::of(&parts.record, key.as_str(), Reason::Unfinished.word());
                let saved = file.rewind().and_then(|()| self.copies.save(&label, file.take(size)));
                (open.has_copy, open.copied) = (true, saved.is_ok().then_some(digest));
                result = result.and(saved);
            }
        }
        if cost > 0 {
            self.next_copy = Some(now + SHORTEST_COPY_PAUSE.max(Duration::from_secs(cost / COPIED_BYTES_PER_SECOND)));
        }
        result.map_err(SyncError::Disk)
    }
}

/// The file with its size and digest, unless it is larger than `room`, as a sparse one can be.
pub fn measure(file: Option<File>, room: u64) -> io::Result<Option<(File, u64, Digest)>> {
    let Some(file) = file else { return Ok(None) };
    let size = file.metadata()?.len();
    if size > room {
        return Ok(None);
    }
    let digest = Digest::of_reader((&file).take(size))?;
    Ok(Some((file, size, digest)))
}
