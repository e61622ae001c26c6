//! Keeps a container's `subPath` mount in step when its file is no longer the key's file in the folder.
//!
//! The stranded file is written whenever the key's content changes. What the container writes to it is carried over
//! like a late write to a displaced file.

use std::time::Instant;

use super::local::next_check;
use super::moves::{FileAt, is_half_written};
use super::pass::Phase;
use super::state::{Displaced, Stranded};
use super::write_back::WriteBack;
use crate::content::{Key, Value};
use crate::volume::files::Found;
use crate::volume::files::Pins;
use crate::volume::notice::{Reason, SyncError};

impl WriteBack {
    /// `seen` is what the key's file held when it was last seen, before whatever may have stranded it.
    pub(super) fn note_stranded(&mut self, key: &Key, seen: Option<Value>) -> Result<(), SyncError> {
        if !self.in_place() {
            return Ok(());
        }
        // What was written before the file was replaced is superseded by the replacement.
        let earlier = Pins::of(&self.tree).pin(key)?;
        let superseded = earlier.filter(|earlier| !earlier.written_last).map(|earlier| earlier.inode);
        for file in Pins::of(&self.tree).stranded_files(key, earlier)? {
            if self.core.state.stranded.contains_key(&file.inode) {
                continue;
            }
            let mut shown = seen.clone();
            if superseded == Some(file.inode)
                && let Found::File(found) =
                    self.read_within_budget(FileAt::Stranded(key, file.inode), seen.as_ref(), 0)?
            {
                shown = Some(found);
            }
            self.core
                .state
                .stranded
                .insert(file.inode, Stranded { key: key.clone(), shown, writing: None, undisturbed: true });
        }
        Ok(())
    }

    pub(super) fn tend_stranded(&mut self, phase: Phase, now: Instant) -> Result<(), SyncError> {
        let mut waits = false;
        for (inode, stranded) in self.core.state.stranded.clone() {
            let key = stranded.key.clone();
            let tended = self.tend(inode, stranded, phase, now);
            waits |= self.contain(&key, tended)? != Some(true);
        }
        self.core.outcome.owes |= waits;
        self.stranded_waits_since = waits.then(|| self.stranded_waits_since.unwrap_or(now));
        self.stranded_waits_since.into_iter().for_each(|since| self.core.wake_at(next_check(since, now)));
        Ok(())
    }

    /// Returns whether the file is in step, or done with.
    fn tend(
        &mut self,
        inode: u64,
        Stranded { key, shown, writing, undisturbed }: Stranded,
        phase: Phase,
        now: Instant,
    ) -> Result<bool, SyncError> {
        let file = Pins::of(&self.tree).stranded_file(&key, inode)?;
        let mounted = !phase.is_final() && file.is_some_and(|file| Pins::of(&self.tree).is_mounted_by_sub_path(&file));
        // The pod has given it another name, as in a backup or a log rotation, so it is not this key's to change.
        let renamed = file.is_some_and(|file| file.links > 1);
        if renamed && mounted {
            return Ok(true);
        }
        let found = match self.read_within_budget(FileAt::Stranded(&key, inode), shown.as_ref(), 0)? {
            Found::File(found) if !renamed || phase.is_final() => found,
            Found::Busy if !renamed => return Ok(false),
            _ => return self.let_go(&key, inode),
        };

        let interrupted = shown
            .as_ref()
            .zip(writing.as_ref())
            .is_some_and(|(shown, writing)| found == *writing || is_half_written(&found, shown, writing));
        let is_edit = !interrupted && ![shown.as_ref(), self.core.state.local(&key)].contains(&Some(&found));
        let now_shown = Stranded { key: key.clone(), shown: Some(found.clone()), writing: None, undisturbed };
        if is_edit && renamed {
            self.core.rescue_one(Reason::Displaced, &key, Some(found.clone()))?;
        }
        self.core.state.stranded.insert(inode, now_shown.clone());
        if is_edit && !renamed {
            let slot = self.core.state.take_number();
            self.core
                .state
                .displaced
                .insert(slot, Displaced { key: key.clone(), held: shown, undisturbed, late: None });
            self.carry_over(slot, found.clone(), phase, now)?;
        }
        if self.core.state.displaced.values().any(|displaced| displaced.key == key && displaced.late.is_some()) {
            return Ok(false);
        }
        if !mounted {
            return self.let_go(&key, inode);
        }

        let current = self.core.state.local(&key).cloned().unwrap_or_else(|| found.clone());
        if current != found {
            self.core.state.stranded.insert(inode, Stranded { writing: Some(current.clone()), ..now_shown.clone() });
            self.core.save()?;
            let written = Pins::of(&self.tree).rewrite_stranded(&key, inode, &found, &current);
            if self.unless_full(written)? != Some(true) {
                self.core.state.stranded.insert(inode, now_shown);
                return Ok(false);
            }
        }
        self.core
            .state
            .stranded
            .insert(inode, Stranded { key, shown: Some(current), writing: None, undisturbed: true });
        Ok(true)
    }

    fn let_go(&mut self, key: &Key, inode: u64) -> Result<bool, SyncError> {
        // What was carried over from it must be on disk first.
        self.core.save()?;
        Pins::of(&self.tree).drop_stranded(key, inode)?;
        self.core.state.stranded.remove(&inode);
        Ok(true)
    }
}
