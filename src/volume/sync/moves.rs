//! Changes the files of a committing volume without swallowing an edit.
//!
//! 1. The new file is staged in a numbered slot that the pod cannot see.
//! 2. The move is saved in the journal, so that a crash cannot turn it into an edit.
//! 3. If the pod's file is as expected and no one writes it, the two are exchanged. That makes the change visible.
//! 4. The displaced file stays in the slot for a while. A change in it is an edit, and is carried over.
//!
//! In place there is no file in the slot, and step 3 writes over the pod's.

use std::io;
use std::time::{Duration, Instant};

use super::local::{Condition, Doubt, EMPTY_SETTLES, next_check};
use super::pass::Phase;
use super::plan;
use super::state::{Displaced, Move};
use super::write_back::WriteBack;
use crate::budget::{Charge, footprint, synced_cost};
use crate::content::merge::merge;
use crate::content::{Key, Snapshot, Value};
use crate::volume::files::Pins;
use crate::volume::files::{Expected, Found};
use crate::volume::hints::Touched;
use crate::volume::notice::{Notice, Reason, SyncError};
use crate::volume::options::{ConflictPolicy, UpdateMode};

/// How long a displaced file is kept, to catch a late write and to recognise an edit that was made from it.
const DISPLACED_LIFETIME: Duration = Duration::from_secs(5);
const MOST_DISPLACED: usize = 64;
const MOST_DISPLACED_BYTES: u64 = 2 << 20;
/// The first look at a displaced file. A writer that was waiting on the lease is likely done by then.
const FIRST_CHECK: Duration = Duration::from_millis(50);

pub(super) enum FileAt<'a> {
    Data(&'a Key),
    Work(u64),
    Stranded(&'a Key, u64),
}

impl WriteBack {
    pub(super) fn follow(&mut self, remote: &Snapshot, now: Instant) -> Result<(), SyncError> {
        let behind = std::mem::take(&mut self.core.state.behind);
        self.core.state.behind = behind.into_iter().filter(|key| self.core.state.is_outdated(remote, key)).collect();

        let (mut moves, mut names_taken) = (Vec::new(), 0);
        for key in plan::keys_to_follow(&self.core.state, remote, &self.core.parts.record.options) {
            let after = remote.values.get(&key).cloned();
            match self.conditions.get_mut(&key) {
                None | Some(Condition::Gone | Condition::Unsettled(Doubt::New, _)) => {}
                Some(Condition::Folder { reported: reported @ false }) => {
                    *reported = true;
                    self.core.outcome.notices.push(Notice::FolderInTheWay(key));
                    continue;
                }
                Some(_) => continue,
            }
            let before = match self.core.state.local(&key) {
                Some(known) => Some(known.clone()),
                None => {
                    let freed = self.free_name(&key, after.as_ref(), names_taken, now);
                    let Some(before) = self.contain(&key, freed)?.flatten() else { continue };
                    names_taken += footprint(&before);
                    before
                }
            };
            moves.push(Move { key, before, after, staged: None, carries: None });
        }

        let (incoming, outgoing) = (
            footprint(moves.iter().flat_map(|step| &step.after)),
            footprint(moves.iter().flat_map(|step| &step.before)),
        );
        let base = self.core.state.base_footprint() + incoming.saturating_sub(outgoing - names_taken);
        if !moves.is_empty()
            && !self.core.parts.charge.try_grow(synced_cost(base, self.versions_footprint() + outgoing))
        {
            (self.crowded, self.core.outcome.error) = (true, Some(SyncError::Budget));
            return Ok(());
        }
        self.make_moves(moves, now)
    }

    /// What is under the name of a key that is new to the volume, or `None` if that cannot be replaced yet.
    fn free_name(
        &mut self,
        key: &Key,
        incoming: Option<&Value>,
        pending: u64,
        now: Instant,
    ) -> Result<Option<Option<Value>>, SyncError> {
        match self.read_within_budget(FileAt::Data(key), incoming, pending)? {
            Found::Missing | Found::Special => Ok(Some(None)),
            Found::File(local) if Some(&local) == incoming => Ok(Some(Some(local))),
            // It is an edit whose hint is still to come.
            Found::File(_) if self.core.may_create(key) => {
                self.look_again(key, now);
                Ok(None)
            }
            Found::File(local) => {
                self.core.rescue_one(Reason::NameTaken, key, Some(local.clone()))?;
                Ok(Some(Some(local)))
            }
            Found::Folder => {
                self.conditions.insert(key.clone(), Condition::Folder { reported: true });
                self.core.outcome.notices.push(Notice::FolderInTheWay(key.clone()));
                Ok(None)
            }
            Found::Busy | Found::TooLarge(_) => {
                self.core.wake_at(now + Duration::from_secs(1));
                Ok(None)
            }
        }
    }

    /// A file that the budget has no room for counts as busy. `pending` is memory that the state does not show yet.
    pub(super) fn read_within_budget(
        &mut self,
        file: FileAt,
        known: Option<&Value>,
        pending: u64,
    ) -> Result<Found, SyncError> {
        let (limit, base, versions) =
            (self.core.parts.record.options.size_limit, self.core.state.base_footprint(), self.versions_footprint());
        // Outside the pod's folder it is an edit that exists nowhere else.
        let grow = if matches!(file, FileAt::Data(_)) { Charge::try_grow } else { Charge::try_grow_into_reserve };
        let admit =
            |size| size <= limit && grow(&mut self.core.parts.charge, synced_cost(base, versions + pending + size));
        let found = match file {
            FileAt::Data(key) => self.tree.read(key, known, admit),
            FileAt::Work(slot) => self.tree.work.read(&slot.to_string(), known, admit),
            FileAt::Stranded(key, inode) => match Pins::of(&self.tree).find_stranded(key, inode)? {
                Some((folder, name)) => folder.read(&name, known, admit),
                None => Ok(Found::Missing),
            },
        };
        Ok(match found? {
            Found::TooLarge(size) if size <= limit => {
                self.core.outcome.error = Some(SyncError::Budget);
                Found::Busy
            }
            other => other,
        })
    }

    fn make_moves(&mut self, moves: Vec<Move>, now: Instant) -> Result<(), SyncError> {
        if moves.is_empty() {
            return Ok(());
        }
        let mut slots = Vec::new();
        self.crowded = false;
        for mut step in moves {
            let slot = self.core.state.take_number();
            if !self.in_place() {
                let staged = self.tree.stage(&slot.to_string(), &step.key, step.after.as_ref());
                let staged = self.unless_full(staged);
                let Some(staged) = self.contain(&step.key, staged)?.flatten() else { continue };
                step.staged = staged;
            }
            self.core.state.moves.insert(slot, step.clone());
            slots.push((slot, step));
        }
        self.core.save()?;

        for (slot, step) in slots {
            let key = step.key.clone();
            let moved = self.make_move(slot, step, now);
            // The move stays in the journal, and the next pass finds out how far it came.
            if self.contain(&key, moved)?.is_none() {
                self.conditions.insert(key, Condition::Unsettled(Doubt::Failed, now));
            }
        }
        self.core.save()?;
        if let Err(error) = self.clear_unused_slots() {
            self.core.outcome.error = Some(error.into());
        }
        Ok(())
    }

    fn make_move(&mut self, slot: u64, step: Move, now: Instant) -> Result<(), SyncError> {
        let expected = Expected {
            content: step.before.as_ref(),
            may_be_missing: self.conditions.get(&step.key) == Some(&Condition::Gone),
        };
        let moved = match self.in_place() {
            true => self.tree.rewrite(&step.key, expected, step.after.as_ref()),
            false => self.tree.exchange(&step.key, expected, &slot.to_string(), step.after.is_none()),
        };
        match self.unless_full(moved)? {
            Some(true) => {
                self.conditions.remove(&step.key);
                self.tree.still_occupied(footprint(&step.after));
                self.core.outcome.updated |= step.carries.is_none();
                self.displaced_at.insert(slot, now);
                self.core.wake_at(now + FIRST_CHECK);
                return self.complete_move(slot, step);
            }
            Some(false) => self.look_again(&step.key, now),
            None => {}
        }
        self.core.state.moves.remove(&slot);
        Ok(())
    }

    fn complete_move(&mut self, slot: u64, step: Move) -> Result<(), SyncError> {
        if step.carries.is_some() {
            self.core.journal.require_sync();
        }
        self.core.state.complete(slot, self.core.wall_time);
        self.note_stranded(&step.key, step.before)
    }

    /// An error stays with its file: it is reported, the file is tried again later, and the pass goes on. Only an error
    /// of the node's disk ends the pass, since nothing may happen that the journal does not know.
    pub(super) fn contain<T>(&mut self, key: &Key, result: Result<T, SyncError>) -> Result<Option<T>, SyncError> {
        self.core.outcome.error = Some(match result {
            Ok(value) => return Ok(Some(value)),
            Err(error @ SyncError::Disk(_)) => return Err(error),
            Err(SyncError::Files(cause)) => SyncError::File(key.clone(), cause),
            Err(other) => other,
        });
        Ok(None)
    }

    /// A full volume holds up only the files that do not fit, and no commit.
    pub(super) fn unless_full<T>(&mut self, result: io::Result<T>) -> Result<Option<T>, SyncError> {
        match result.map_err(SyncError::from) {
            Err(SyncError::VolumeFull) => {
                (self.crowded, self.core.outcome.error) = (true, Some(SyncError::VolumeFull));
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    fn look_again(&mut self, key: &Key, now: Instant) {
        self.touched.add(Touched::one(key.clone()));
        self.core.wake_at(next_check(now, now));
    }

    /// Finds out which of the moves that a crash or an error interrupted have happened.
    pub(super) fn resume_moves(&mut self) -> Result<(), SyncError> {
        for (slot, step) in self.core.state.moves.clone() {
            let key = step.key.clone();
            if self.conditions.get(&key) != Some(&Condition::Abandoned) {
                let resumed = self.resume_move(slot, step);
                self.contain(&key, resumed)?;
            }
        }
        Ok(())
    }

    fn resume_move(&mut self, slot: u64, step: Move) -> Result<(), SyncError> {
        let happened = match self.in_place() {
            true => self.finish_rewrite(&step)?,
            false => self.tree.work.entry(&slot.to_string())?.map(|entry| entry.inode) != step.staged,
        };
        if happened {
            return self.complete_move(slot, step);
        }
        self.core.state.moves.remove(&slot);
        Ok(())
    }

    fn finish_rewrite(&mut self, step: &Move) -> Result<bool, SyncError> {
        let largest = [&step.before, &step.after].into_iter().flatten().map(Value::size).max().unwrap_or(0);
        let found = self
            .tree
            .find(&step.key)?
            .map_or_else(Ok, |place| place.read_unguarded(place.name, |size| size <= largest))?;
        Ok(match (found, &step.before, &step.after) {
            (Found::Missing, _, None) => true,
            (Found::File(found), _, Some(after)) if found == *after => true,
            (Found::File(found), Some(before), Some(after))
                if found != *before && is_half_written(&found, before, after) =>
            {
                self.tree.write_in_place(&step.key, Some(after))?;
                true
            }
            _ => false,
        })
    }

    /// Only call this when the journal is saved: an empty slot would make an abandoned move look done.
    pub(super) fn clear_unused_slots(&self) -> io::Result<()> {
        let in_use =
            |slot: u64| self.core.state.moves.contains_key(&slot) || self.core.state.displaced.contains_key(&slot);
        let mut unused =
            self.tree.work.names()?.into_iter().filter(|name| name.parse().is_ok_and(|slot| !in_use(slot)));
        unused.try_for_each(|name| self.tree.work.remove(&name))
    }

    /// Looks for late writes in the displaced files, and lets go of those that have none.
    pub(super) fn tend_displaced(&mut self, phase: Phase, now: Instant) -> Result<(), SyncError> {
        let (mut count, mut bytes) = (self.core.state.displaced.len(), self.core.state.displaced_footprint());
        let most_bytes = MOST_DISPLACED_BYTES.min(self.core.parts.record.options.size_limit / 4);
        for (slot, displaced) in self.core.state.displaced.clone() {
            let since = *self.displaced_at.entry(slot).or_insert(now);
            let settled = phase.is_final() || now >= since + EMPTY_SETTLES;
            let surplus = count > MOST_DISPLACED || bytes > most_bytes;
            let expired = phase.is_final()
                || now >= since + DISPLACED_LIFETIME
                || (settled && self.crowded)
                || (surplus && now >= since + FIRST_CHECK);
            let tended = self.tend_slot(slot, &displaced, (settled, expired), phase, now);
            if self.contain(&displaced.key, tended)? == Some(true) {
                (count, bytes) = (count - 1, bytes - footprint(&displaced.held));
            }
            if self.core.state.displaced.contains_key(&slot) {
                self.core.wake_at(next_check(since, now).max(since + FIRST_CHECK));
            }
        }
        self.displaced_at.retain(|slot, _| self.core.state.displaced.contains_key(slot));
        Ok(())
    }

    /// Returns whether the file was let go without a write in it.
    fn tend_slot(
        &mut self,
        slot: u64,
        Displaced { held, late, .. }: &Displaced,
        (settled, expired): (bool, bool),
        phase: Phase,
        now: Instant,
    ) -> Result<bool, SyncError> {
        match (self.read_within_budget(FileAt::Work(slot), late.as_ref().or(held.as_ref()), 0)?, late) {
            (Found::Busy, _) => self.core.outcome.owes = true,
            (Found::File(value), _) if Some(&value) != held.as_ref() => match value.size() > 0 || settled {
                true => self.carry_over(slot, value, phase, now)?,
                false => self.core.outcome.owes = true,
            },
            (Found::Missing, Some(late)) => self.carry_over(slot, late.clone(), phase, now)?,
            _ if expired => {
                self.tree.work.remove(&slot.to_string())?;
                self.core.state.displaced.remove(&slot);
                return Ok(true);
            }
            _ => {}
        }
        Ok(false)
    }

    /// A late write was made from what the slot held, so it conflicts with the update that displaced it.
    pub(super) fn carry_over(&mut self, slot: u64, late: Value, phase: Phase, now: Instant) -> Result<(), SyncError> {
        let Some(displaced) = self.core.state.displaced.get_mut(&slot) else { return Ok(()) };
        if displaced.late.as_ref() != Some(&late) {
            displaced.late = Some(late.clone());
            self.core.journal.require_sync();
        }
        let (key, held, undisturbed) = (displaced.key.clone(), displaced.held.clone(), displaced.undisturbed);
        let before = self.core.state.local(&key).cloned();
        let is_plain_edit = held.is_some() && held == before;
        let after = match self.core.policy.conflict {
            _ if is_plain_edit => Some(late.clone()),
            ConflictPolicy::Merge => {
                let _room = self.core.room_to_merge(held.iter().chain(&before).chain([&late]))?;
                held.zip(before.as_ref()).and_then(|(held, current)| merge(&key, &held, &late, current))
            }
            ConflictPolicy::Override => undisturbed.then(|| late.clone()),
            ConflictPolicy::Discard => None,
        };
        match (after, self.conditions.get(&key)) {
            (Some(_), Some(Condition::Unsettled(Doubt::Busy | Doubt::Failed | Doubt::Empty | Doubt::Missing, _))) => {}
            // Once the pod is gone, no one will make room for the file.
            (Some(after), None | Some(Condition::Gone)) if !(phase.is_final() && self.crowded) => {
                let step = Move { key: key.clone(), before, after: Some(after), staged: None, carries: Some(slot) };
                self.make_moves(vec![step], now)?;
                // The pod may have read the file while this was missing from it, and be about to save over it.
                if self.core.policy.conflict == ConflictPolicy::Merge
                    && !is_plain_edit
                    && !self.core.state.displaced.contains_key(&slot)
                {
                    self.core.rescue_one(Reason::Stale, &key, Some(late))?;
                }
            }
            _ => {
                match self.core.policy.conflict {
                    ConflictPolicy::Discard => self.core.outcome.notices.push(Notice::Discarded(vec![key])),
                    _ => self.core.rescue_one(Reason::Displaced, &key, Some(late))?,
                }
                self.tree.work.remove(&slot.to_string())?;
                self.core.state.displaced.remove(&slot);
            }
        }
        self.core.outcome.owes |= self.core.state.displaced.contains_key(&slot);
        Ok(())
    }

    pub(super) fn in_place(&self) -> bool {
        self.core.parts.record.options.update_mode == UpdateMode::InPlace
    }
}

/// Whether `found` is the start of `after`, written over `before`.
pub(super) fn is_half_written(found: &Value, before: &Value, after: &Value) -> bool {
    let written = found.bytes().iter().zip(after.bytes()).take_while(|(found, after)| found == after).count();
    found.bytes()[written..] == *before.bytes().get(written..).unwrap_or_default()
}
