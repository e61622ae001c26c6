//! Lets an unmounted volume end although some of its files stay open or keep failing. Those are rescued as they are.

use std::fs::File;
use std::io::{self, Seek};
use std::time::Duration;

use super::local::{Condition, Doubt};
use super::open_files::measure;
use super::write_back::WriteBack;
use crate::content::{Key, Value};
use crate::volume::files::Pins;
use crate::volume::notice::{Notice, Reason, SyncError};
use crate::volume::store::Label;

/// How long after the unmount a file may still come right.
pub(super) const FILE_PATIENCE: Duration = Duration::from_secs(30);

impl WriteBack {
    pub(super) fn abandon_unfinished_files(&mut self) -> Result<(), SyncError> {
        let mut room = self.core.parts.record.options.size_limit;
        let is_unfinished =
            |condition: &Condition| matches!(condition, Condition::Unsettled(Doubt::Busy | Doubt::Failed, _));
        let unsettled = self.conditions.iter().filter(|(_, condition)| is_unfinished(condition)).map(|(key, _)| key);
        for key in unsettled.cloned().collect::<Vec<_>>() {
            let (file, known) = (self.tree.open_unguarded(&key), self.core.state.local(&key).cloned());
            self.rescue_as_it_is(&key, file, known, &mut room)?;
            self.conditions.insert(key, Condition::Abandoned);
        }
        for (slot, displaced) in self.core.state.displaced.clone() {
            if let Some(late) = displaced.late.clone() {
                self.core.rescue_one(Reason::Unfinished, &displaced.key, Some(late))?;
            }
            let file = self.tree.work.open_unguarded(&slot.to_string());
            self.rescue_as_it_is(&displaced.key, file, displaced.late.or(displaced.held), &mut room)?;
            self.core.state.displaced.remove(&slot);
        }
        for (inode, stranded) in self.core.state.stranded.clone() {
            let place = Pins::of(&self.tree).find_stranded(&stranded.key, inode);
            let file = place.and_then(|place| place.map_or(Ok(None), |(folder, name)| folder.open_unguarded(&name)));
            self.rescue_as_it_is(&stranded.key, file, stranded.shown, &mut room)?;
            self.core.state.stranded.remove(&inode);
            self.conditions.insert(stranded.key, Condition::Abandoned);
        }
        Ok(())
    }

    fn rescue_as_it_is(
        &mut self,
        key: &Key,
        file: io::Result<Option<File>>,
        known: Option<Value>,
        room: &mut u64,
    ) -> Result<(), SyncError> {
        match file.and_then(|file| measure(file, *room)) {
            Ok(Some((mut file, size, digest))) if known.is_none_or(|known| known.digest() != digest) => {
                let label = Label::of(&self.core.parts.record, key.as_str(), Reason::Unfinished.word());
                let id = file
                    .rewind()
                    .and_then(|()| self.core.rescue.keep_from(label, file, size))
                    .map_err(SyncError::Disk)?;
                *room -= size;
                let (reason, keys) = (Reason::Unfinished, vec![key.clone()]);
                self.core.outcome.notices.push(Notice::Rescued { reason, keys, entries: vec![id] });
            }
            Ok(_) => {}
            Err(error) => self.core.outcome.notices.push(Notice::FileUnreadable(key.clone(), error.to_string())),
        }
        Ok(())
    }
}
