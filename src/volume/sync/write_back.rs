//! A volume that commits.
//!
//! All happens in passes. A pass looks at the files, learns the fate of the last commit, decides, and writes files.
//! The journal is saved before each effect that must not be mistaken for something else after a crash: a commit
//! before it is sent, and a write to a file before it begins.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use super::Parts;
use super::committer::{Committer, Liveness};
use super::local::{Condition, Doubt};
use super::open_files::OpenFiles;
use super::pass::{Commits, Outcome, Pass, Phase, Remote};
use super::state::State;
use super::turn::Ranks;
use super::unfinished::FILE_PATIENCE;
use crate::budget::{footprint, synced_cost};
use crate::content::{Key, Snapshot, Values};
use crate::volume::files::Pins;
use crate::volume::files::Tree;
use crate::volume::hints::Touched;
use crate::volume::notice::{Notice, Reason, SyncError};
use crate::volume::options::{CommitPolicy, UpdateMode};
use crate::volume::store::{Journal, Loaded, OpenCopies, Rescue};

pub struct WriteBack {
    pub(super) core: Committer,
    pub(super) tree: Tree,
    /// The files that are not simply as they were last seen.
    pub(super) conditions: BTreeMap<Key, Condition>,
    /// The files that the next pass looks at, besides those it is told of.
    pub(super) touched: Touched,
    pub(super) displaced_at: BTreeMap<u64, Instant>,
    pub(super) stranded_waits_since: Option<Instant>,
    /// There are new files that were not read, because too many wait already.
    pub(super) new_files_skipped: bool,
    /// The last write to the volume found no room.
    pub(super) crowded: bool,
    open_files: OpenFiles,
}

impl WriteBack {
    pub fn create(
        mut parts: Parts,
        policy: CommitPolicy,
        rescue: Arc<Rescue>,
        values: Values,
    ) -> Result<Self, SyncError> {
        if !parts.charge.try_grow(synced_cost(footprint(values.values()), 0)) {
            return Err(SyncError::Budget);
        }
        let loaded = Loaded {
            journal: Journal::new(parts.paths.journal()),
            state: State::new(values, fastrand::u32(..)),
            damaged: false,
        };
        Self::restore(parts, policy, rescue, loaded)
    }

    /// Fills an empty tmpfs with the files as they were last seen.
    pub fn restore(
        parts: Parts,
        policy: CommitPolicy,
        rescue: Arc<Rescue>,
        mut loaded: Loaded<State>,
    ) -> Result<Self, SyncError> {
        // They speak of a tmpfs that is gone. A late write stays, and is carried over as usual.
        loaded.state.moves.clear();
        loaded.state.stranded.clear();
        loaded.state.displaced.retain(|_, displaced| displaced.late.is_some());
        loaded.journal.save(&loaded.state).map_err(SyncError::Disk)?;
        let state = &loaded.state;
        let tree = Tree::create(&parts.paths.tmpfs, parts.layout(), |tree| {
            let in_place = parts.record.options.update_mode == UpdateMode::InPlace;
            let mut files = state.keys().into_iter().filter_map(|key| Some((key, state.local(key)?)));
            files.try_for_each(|(key, value)| {
                if in_place { Pins::of(tree).put_in_place(key, Some(value)) } else { tree.add(key, value) }
            })
        })?;
        tree.still_occupied(loaded.state.base_footprint());
        let rescued = OpenCopies::of(&parts.paths).rescue(&rescue).map_err(SyncError::Disk)?;
        let mut volume = Self::assemble(parts, policy, rescue, loaded, tree)?;
        if !rescued.is_empty() {
            let (keys, entries) = rescued.into_iter().unzip();
            volume.core.outcome.notices.push(Notice::Rescued { reason: Reason::Unfinished, keys, entries });
        }
        Ok(volume)
    }

    /// Takes up a tmpfs that an earlier process left.
    pub fn open(
        parts: Parts,
        policy: CommitPolicy,
        rescue: Arc<Rescue>,
        loaded: Loaded<State>,
    ) -> Result<Self, SyncError> {
        let tree = Tree::open(&parts.paths.tmpfs, parts.layout())?;
        let mut volume = Self::assemble(parts, policy, rescue, loaded, tree)?;
        volume.core.liveness = Liveness::InDoubt(None);
        volume.clear_unused_slots()?;
        Ok(volume)
    }

    fn assemble(
        parts: Parts,
        policy: CommitPolicy,
        rescue: Arc<Rescue>,
        loaded: Loaded<State>,
        tree: Tree,
    ) -> Result<Self, SyncError> {
        let mut volume = Self {
            open_files: OpenFiles::load(&parts).map_err(SyncError::Disk)?,
            core: Committer::new(parts, policy, rescue, loaded),
            tree,
            conditions: BTreeMap::new(),
            touched: Touched::Any,
            displaced_at: BTreeMap::new(),
            stranded_waits_since: None,
            new_files_skipped: false,
            crowded: false,
        };
        volume.update_charge();
        Ok(volume)
    }

    fn work(&mut self, pass: &Pass) -> Result<(), SyncError> {
        let Pass { remote, phase, now, .. } = pass;
        let ranks_before = self.core.begin(pass)?;
        self.tend_files(pass)?;
        let are_files_settled = !self.core.outcome.owes && self.core.outcome.error.is_none() && !self.new_files_skipped;
        self.core.outcome.can_park = *phase == Phase::Overdue && are_files_settled;
        self.core.deliver(pass, ranks_before)?;
        let (options, nothing) = (&self.core.parts.record.options, Snapshot::default());
        let followed = match remote {
            Remote::Writable(snapshot) | Remote::ReadOnly(snapshot) => Some(&**snapshot),
            Remote::Missing if options.optional && options.follows => Some(&nothing),
            _ => None,
        };
        if let Some(snapshot) = followed
            && !phase.is_final()
        {
            self.follow(snapshot, *now)?;
            if self.core.outcome.updated {
                // A save that slipped in must be back in the file before the pod makes its next edit from that.
                self.tend_displaced(*phase, *now)?;
            }
            self.tend_stranded(*phase, *now)?;
        }
        if self.has_room_for_skipped_files(*phase) {
            self.core.outcome.owes = true;
            self.core.wake_at(*now);
        }
        Ok(())
    }

    fn tend_files(&mut self, pass: &Pass) -> Result<(), SyncError> {
        let Pass { phase, now, .. } = *pass;
        self.touched.add(Touched::These(pass.unclosed.clone()));
        self.resume_moves()?;
        self.look(&pass.touched, phase, now)?;
        // The driver's own writes give hints too, but only a running pod makes an edit that inotify tells of.
        let is_new_edit = |key| self.core.state.edits.get(key).is_some_and(|edit| edit.made_at == self.core.wall_time);
        if matches!(&pass.touched, Touched::These(keys) if keys.iter().any(is_new_edit)) {
            self.core.liveness = Liveness::Known;
        }
        self.tend_displaced(phase, now)?;
        self.tend_stranded(phase, now)?;
        if (self.core.outcome.owes || self.core.outcome.error.is_some())
            && self.core.has_been_unmounted_for(FILE_PATIENCE)
        {
            self.abandon_unfinished_files()?;
            (self.core.outcome.owes, self.core.outcome.error) = (false, None);
        }
        Ok(())
    }

    /// Only call this when the journal is saved.
    fn tend_open_files(&mut self, now: Instant) {
        let is_open = |condition: &Condition| matches!(condition, Condition::Unsettled(Doubt::Busy, _));
        let open: Vec<_> =
            self.conditions.iter().filter(|(_, condition)| is_open(condition)).map(|(key, _)| key).collect();
        let newly_reported = self.open_files.note(&open, now);
        if !newly_reported.is_empty() {
            self.core.outcome.notices.push(Notice::HeldOpen(newly_reported));
        }
        self.open_files.forget_closed(|key| !matches!(self.conditions.get(key), Some(Condition::Unsettled(..))));
        if let Err(error) = self.open_files.copy(&self.core.parts, &self.tree, &self.core.state, now) {
            self.core.outcome.error = Some(error);
        }
    }

    /// What the edits occupy, and the replaced files that the driver keeps or the pod holds open.
    pub(super) fn versions_footprint(&self) -> u64 {
        let replaced = self.tree.still_occupied(0).saturating_sub(self.core.state.base_footprint());
        footprint(self.core.state.edited_values()) + self.core.state.displaced_footprint().max(replaced)
    }

    fn update_charge(&mut self) {
        // Updates do not ask for the room of the last saves, so that they go on when the budget is used up.
        let versions = self.versions_footprint().max(self.core.state.last_saved_footprint());
        self.core.parts.charge.set(synced_cost(self.core.state.base_footprint(), versions));
    }
}

impl Commits for WriteBack {
    fn pass(&mut self, pass: Pass, on_commit: impl FnOnce()) -> Outcome {
        let worked = self.work(&pass);
        if self.core.finish(&pass, worked, on_commit) {
            self.tend_open_files(pass.now);
        } else {
            (self.touched, self.core.outcome.can_park) = (Touched::Any, false);
        }
        self.core.outcome.open_files = self.open_files.reported();
        self.update_charge();
        std::mem::take(&mut self.core.outcome)
    }

    fn pending(&self, phase: Phase) -> Ranks {
        self.core.pending(phase)
    }
}
