//! Finds the pod's edits, and tells them from saves that are still in progress.

use std::time::{Duration, Instant};

use super::pass::Phase;
use super::write_back::WriteBack;
use crate::budget::{footprint, synced_cost};
use crate::content::merge::stale_ancestor;
use crate::content::{Key, Value};
use crate::volume::files::Found;
use crate::volume::hints::Touched;
use crate::volume::notice::{Notice, Reason, SyncError};
use crate::volume::options::ConflictPolicy;

/// A new file exists for an instant before it counts as open for writing.
pub(super) const EMPTY_SETTLES: Duration = Duration::from_millis(200);
/// An editor may move a file away before it writes the new one, and its temporary files come and go.
const NAME_SETTLES: Duration = Duration::from_secs(2);
const MOST_NEW_FILES: usize = 64;
/// How many files may wait at a time to become keys.
const MOST_NEW_KEYS: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Condition {
    /// It will be looked at again, and is left alone until then.
    Unsettled(Doubt, Instant),
    /// The pod has deleted it, and may not delete the key.
    Gone,
    Folder {
        reported: bool,
    },
    TooLarge,
    /// The volume is unmounted, and the file is rescued as it was, because it stayed open or kept failing.
    Abandoned,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Doubt {
    /// Open for writing.
    Busy,
    /// It could not be read, or a write to it is in doubt.
    Failed,
    Empty,
    Missing,
    /// A file that is no key, and may be temporary.
    New,
}

/// A lease can be refused just after the last close, and no event follows, so the first retries come quickly.
pub(super) fn next_check(since: Instant, now: Instant) -> Instant {
    now + (now - since).clamp(Duration::from_millis(5), Duration::from_secs(1))
}

/// Running totals, so that a scan does not add up all files for each one.
struct Usage {
    base: u64,
    versions: u64,
    edited_bytes: u64,
    new_keys: usize,
}

impl WriteBack {
    pub(super) fn look(&mut self, hints: &Touched, phase: Phase, now: Instant) -> Result<(), SyncError> {
        let mut touched = std::mem::take(&mut self.touched);
        touched.add(hints.clone());
        // A file that was touched again starts its wait again.
        for (key, condition) in &mut self.conditions {
            if let (Condition::Unsettled(_, since), Touched::These(keys)) = (condition, hints)
                && keys.contains(key)
            {
                *since = now;
            }
        }
        let new_keys = self.waiting_new_keys(phase);
        if self.has_room_for_skipped_files(phase) {
            (touched, self.new_files_skipped) = (Touched::Any, false);
        }
        let mut keys = match touched {
            Touched::These(keys) => keys,
            Touched::Any => {
                let listed = self.tree.keys().unwrap_or_else(|error| {
                    (self.touched, self.core.outcome.error) = (Touched::Any, Some(error.into()));
                    Vec::new()
                });
                listed.into_iter().chain(self.core.state.keys().into_iter().cloned()).collect()
            }
        };
        keys.extend(self.conditions.keys().cloned());
        keys.retain(|key| self.conditions.get(key) != Some(&Condition::Abandoned));

        let edited_bytes = self.core.state.edited_values().map(Value::size).sum();
        let mut usage = Usage {
            base: self.core.state.base_footprint(),
            versions: self.versions_footprint(),
            edited_bytes,
            new_keys,
        };
        for key in keys {
            let is_content =
                self.core.state.is_key(&key) || self.core.state.edits.contains_key(&key) || self.core.may_create(&key);
            let failed = Condition::Unsettled(Doubt::Failed, now);
            let condition = if self.core.state.is_moving(&key) {
                // It may be half-written by the driver.
                Some(failed)
            } else if is_content {
                let looked = self.look_at(&key, &mut usage, phase, now);
                self.contain(&key, looked)?.unwrap_or(Some(failed))
            } else {
                self.look_at_new_file(&key, now).unwrap_or(None)
            };
            match condition {
                Some(condition) => self.conditions.insert(key, condition),
                None => self.conditions.remove(&key),
            };
        }
        self.report_new_files(phase, now);
        self.schedule_checks(now);
        Ok(())
    }

    /// At the end, refused ones do not count, so that every file gets its turn to be rescued.
    fn waiting_new_keys(&self, phase: Phase) -> usize {
        let waiting = self.core.state.edits.iter().filter(|(_, edit)| !phase.is_final() || edit.refused.is_none());
        waiting.filter(|(key, _)| !self.core.state.base.contains_key(*key)).count()
    }

    pub(super) fn has_room_for_skipped_files(&self, phase: Phase) -> bool {
        self.new_files_skipped && self.waiting_new_keys(phase) < MOST_NEW_KEYS
    }

    fn look_at(
        &mut self,
        key: &Key,
        usage: &mut Usage,
        phase: Phase,
        now: Instant,
    ) -> Result<Option<Condition>, SyncError> {
        let earlier = self.core.state.edits.get(key).and_then(|edit| edit.value.clone());
        // Sparse files and hard links can add up to far more than the tmpfs holds.
        let room = self
            .core
            .parts
            .record
            .options
            .size_limit
            .saturating_sub(usage.edited_bytes - earlier.as_ref().map_or(0, Value::size));
        let other_versions = usage.versions - footprint(&earlier);
        let is_new = !self.core.state.is_key(key) && !self.core.state.edits.contains_key(key);
        if is_new && usage.new_keys >= MOST_NEW_KEYS {
            if self.tree.file(key)?.is_some() && !std::mem::replace(&mut self.new_files_skipped, true) {
                self.core.outcome.notices.push(Notice::TooManyNewFiles(MOST_NEW_KEYS));
            }
            return Ok(None);
        }
        // The earlier edit is in memory until the new one is read. A volume that is ending may not wait for that room.
        let held = if phase.is_final() { other_versions } else { usage.versions };
        let admit = |size| size <= room && self.core.parts.charge.try_grow(synced_cost(usage.base, held + size));
        let found = self.tree.read(key, self.core.state.local(key), admit)?;

        self.note_stranded(key, self.core.state.local(key).cloned())?;

        let previous = self.conditions.get(key).copied();
        let wait = |doubt, patience| {
            let since = self.doubted_since(key, doubt, now);
            // Once the containers have stopped, no save is in progress.
            (!phase.is_final() && now < since + patience).then_some(Condition::Unsettled(doubt, since))
        };
        Ok(match found {
            Found::File(value) if self.core.state.local(key) == Some(&value) => None,
            Found::File(value) => {
                let unsettled = wait(Doubt::Empty, EMPTY_SETTLES).filter(|_| value.size() == 0);
                if unsettled.is_none() {
                    usage.edited_bytes = usage.edited_bytes - earlier.as_ref().map_or(0, Value::size) + value.size();
                    usage.versions = other_versions + footprint([&value]);
                    usage.new_keys += usize::from(is_new);
                    self.note_edit(key, Some(value))?;
                }
                unsettled
            }
            Found::Missing if self.core.state.local(key).is_none() => None,
            Found::Missing if previous == Some(Condition::Gone) => previous,
            Found::Missing => {
                let may_delete = self.core.policy.pattern.matches(key);
                // A file that never became a key has nothing to lose, and is most likely a temporary one.
                let unsettled =
                    wait(Doubt::Missing, NAME_SETTLES).filter(|_| self.core.state.is_key(key) || !may_delete);
                if unsettled.is_none() && may_delete {
                    self.note_edit(key, None)?;
                }
                unsettled.or((!may_delete).then_some(Condition::Gone))
            }
            Found::Special => None,
            Found::Folder => {
                Some(Condition::Folder { reported: previous == Some(Condition::Folder { reported: true }) })
            }
            Found::Busy => Some(Condition::Unsettled(Doubt::Busy, self.doubted_since(key, Doubt::Busy, now))),
            Found::TooLarge(size) if size <= room => return Err(SyncError::Budget),
            Found::TooLarge(_) => {
                if previous != Some(Condition::TooLarge) {
                    self.core.outcome.notices.push(Notice::FileTooLarge(key.clone()));
                }
                Some(Condition::TooLarge)
            }
        })
    }

    fn note_edit(&mut self, key: &Key, value: Option<Value>) -> Result<(), SyncError> {
        if let Some(ancestor) = self.stale_ancestor(key, value.as_ref())? {
            // In case the pod did mean to undo the update.
            self.core.rescue_one(Reason::Stale, key, value.clone())?;
            self.core.state.rebase(key, Some(ancestor), None);
        }
        self.core.state.edit(key, value, self.core.wall_time);
        self.core.journal.require_sync();
        Ok(())
    }

    fn stale_ancestor(&self, key: &Key, edit: Option<&Value>) -> Result<Option<Value>, SyncError> {
        let state = &self.core.state;
        // An update that only brought a webhook's version of the pod's own commit is no change of another's.
        let may_be_stale = self.core.policy.conflict == ConflictPolicy::Merge && state.last_saved.contains_key(key);
        let earlier = state.displaced.values().filter(|displaced| displaced.key == *key && displaced.undisturbed);
        let earlier: Vec<_> = earlier.flat_map(|displaced| &displaced.held).collect();
        let (true, Some(edit), Some(current), Some(oldest)) =
            (may_be_stale, edit, state.base_value(key), earlier.first())
        else {
            return Ok(None);
        };
        let _room = self.core.room_to_merge([edit, current, oldest])?;
        Ok(stale_ancestor(key, edit, current, earlier).cloned())
    }

    fn look_at_new_file(&self, key: &Key, now: Instant) -> Result<Option<Condition>, SyncError> {
        let has_room = self.conditions.len() < MOST_NEW_FILES || self.conditions.contains_key(key);
        let of_interest = !self.core.state.new_files_reported && has_room && self.tree.file(key)?.is_some();
        Ok(of_interest.then(|| Condition::Unsettled(Doubt::New, self.doubted_since(key, Doubt::New, now))))
    }

    fn report_new_files(&mut self, phase: Phase, now: Instant) {
        let is_due = |condition: &Condition| matches!(condition, Condition::Unsettled(Doubt::New, since) if phase.is_final() || now >= *since + NAME_SETTLES);
        if self.conditions.values().any(is_due) {
            let new_files =
                self.conditions.extract_if(.., |_, condition| matches!(condition, Condition::Unsettled(Doubt::New, _)));
            self.core.outcome.notices.push(Notice::NotCommitted(new_files.map(|(key, _)| key).collect()));
            self.core.state.new_files_reported = true;
        }
    }

    fn schedule_checks(&mut self, now: Instant) {
        for condition in self.conditions.values().copied().collect::<Vec<_>>() {
            let Condition::Unsettled(doubt, since) = condition else { continue };
            self.core.outcome.owes |= doubt != Doubt::New;
            self.core.wake_at(match doubt {
                Doubt::Busy => next_check(since, now),
                Doubt::Failed => now + Duration::from_secs(2),
                Doubt::Empty => since + EMPTY_SETTLES,
                Doubt::Missing | Doubt::New => since + NAME_SETTLES,
            });
        }
    }

    fn doubted_since(&self, key: &Key, doubt: Doubt, now: Instant) -> Instant {
        match self.conditions.get(key) {
            Some(&Condition::Unsettled(earlier, since)) if earlier == doubt => since,
            _ => now,
        }
    }
}
