//! Keeps a container's `subPath` mount in step when its file is no longer the key's file in the folder.
//!
//! The stranded file is written whenever the key's content changes. What the container writes to it is carried over
//! like a late write to a displaced file.

use std::time::Instant;

use super::local::next_check;
use super::moves::{Folder, is_half_written};
use super::state::Displaced;
use super::write_back::{Phase, WriteBack};
use crate::content::{Key, Value};
use crate::volume::files::Found;
use crate::volume::notice::SyncError;

impl WriteBack {
    /// `shown` is what the key's file held when it was last seen, before whatever may have stranded it.
    pub(super) fn note_if_stranded(&mut self, key: &Key, shown: Option<Value>) -> Result<(), SyncError> {
        if let Some(shown) = shown.filter(|_| self.in_place() && !self.state.stranded.contains_key(key))
            && self.tree.is_stranded(key)?
        {
            self.state.stranded.insert(key.clone(), shown);
        }
        Ok(())
    }

    pub(super) fn tend_stranded(&mut self, phase: Phase, now: Instant) -> Result<(), SyncError> {
        for (key, shown) in self.state.stranded.clone() {
            let current = self.state.local(&key).cloned();
            let found = match self.read_within_budget(Folder::Pinned, key.as_str(), Some(&shown), 0)? {
                Found::File(found) => found,
                Found::Busy => {
                    self.outcome.owes = true;
                    let since = *self.stranded_busy_since.get_or_insert(now);
                    self.wake_at(next_check(since, now));
                    continue;
                }
                _ => {
                    self.state.stranded.remove(&key);
                    continue;
                }
            };
            // A crash may have come during the driver's own write, or just after it.
            let is_ours = found == shown
                || current.as_ref().is_some_and(|current| {
                    found.size() >= shown.size() && is_half_written(&found, &shown, current) || found == *current
                });
            self.state.stranded.insert(key.clone(), found.clone());
            if !is_ours {
                let slot = self.state.take_number();
                self.state
                    .displaced
                    .insert(slot, Displaced { key: key.clone(), held: Some(shown), undisturbed: true, late: None });
                self.carry_over(slot, found.clone(), phase, now)?;
            }
            if self.state.displaced.values().any(|displaced| displaced.key == key && displaced.late.is_some()) {
                self.wake_at(next_check(now, now));
            } else if !self.tree.is_stranded(&key)? {
                self.state.stranded.remove(&key);
            } else if let Some(current) = self.state.local(&key).filter(|current| **current != found).cloned() {
                self.save()?;
                let written = self.tree.rewrite_stranded(&key, &found, &current);
                match self.unless_full(written)? {
                    Some(true) => drop(self.state.stranded.insert(key, current)),
                    _ => self.wake_at(next_check(now, now)),
                }
            }
        }
        if !self.outcome.owes {
            self.stranded_busy_since = None;
        }
        Ok(())
    }
}
