//! A volume whose pod is gone, and whose edits cannot be delivered yet. It has no tmpfs and no unedited keys any more.
//! Its edits are on disk, and in memory only during a pass.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::committer::Committer;
use super::pass::{Answer, Commits, Outcome, Pass, Phase};
use super::state::State;
use super::turn::Ranks;
use super::{Parts, WriteBack};
use crate::budget::{Charge, PER_KEY, PER_PARKED_VOLUME};
use crate::content::{Key, Value};
use crate::volume::notice::{Reason, SyncError};
use crate::volume::options::{CommitPolicy, ConflictPolicy};
use crate::volume::store::{Journal, Loaded, Rescue};

/// A loaded journal is in memory as values and as a tree of JSON, which is several times its text.
const LOADING_COST_PER_KEY: u64 = 4096;

pub struct Parked {
    core: Committer,
    /// The rest is as it was when the state was last in memory.
    pending: Ranks,
    edited_keys: Vec<Key>,
    keys: u64,
    expires_at: SystemTime,
    commit_size: u64,
    journal_size: u64,
    /// Its namespace has too many edits waiting on this node, so these are rescued.
    is_one_too_many: bool,
}

impl WriteBack {
    /// Only call this after a pass that allows it. The tmpfs must stay until this has succeeded.
    pub fn park(mut self) -> Result<Parked, Box<Self>> {
        let core = &mut self.core;
        let discards_on_any_change =
            core.policy.conflict == ConflictPolicy::Discard && !core.parts.record.options.follows;
        let (state, mut journal) =
            (core.state.only_edits(discards_on_any_change), Journal::new(core.parts.paths.journal()));
        let saved = journal.save(&state);
        if saved.is_err() {
            // The file may have been replaced all the same.
            core.journal = Journal::new(core.parts.paths.journal());
            return Err(self.into());
        }
        (core.state, core.journal) = (state, journal);
        Ok(Parked::of(self.core))
    }
}

impl Parked {
    /// Takes up what an earlier process parked.
    pub fn open(parts: Parts, policy: CommitPolicy, rescue: Arc<Rescue>, loaded: Loaded<State>) -> Self {
        Self::of(Committer::new(parts, policy, rescue, loaded))
    }

    fn of(mut core: Committer) -> Self {
        let tenant = core.parts.charge.tenant().clone();
        core.parts.charge = Charge::with_fixed_part(&tenant, PER_PARKED_VOLUME + core.parts.record.options.cost());
        let journal_size = std::fs::metadata(core.parts.paths.journal()).map_or(0, |file| file.len());
        let is_one_too_many = tenant.park(journal_size) > core.parts.delivery.most_parked_bytes;
        let (pending, edited_keys, expires_at) = (Ranks::new(), Vec::new(), SystemTime::UNIX_EPOCH);
        let mut parked =
            Self { core, pending, edited_keys, keys: 0, expires_at, commit_size: 0, journal_size, is_one_too_many };
        parked.unload();
        parked
    }

    fn load(&mut self) -> Result<(), SyncError> {
        let cost = 2 * self.journal_size + LOADING_COST_PER_KEY * self.keys;
        if !self.core.parts.charge.try_grow_into_reserve(cost) {
            return Err(SyncError::Budget);
        }
        self.core.state = self.core.journal.reload().map_err(SyncError::Disk)?;
        Ok(())
    }

    fn unload(&mut self) {
        self.pending = self.core.pending(Phase::Overdue);
        let state = std::mem::take(&mut self.core.state);
        self.core.journal.unload();
        let ended_at = Duration::from_micros(state.ending.map_or(0, |ending| ending.at));
        self.expires_at = SystemTime::UNIX_EPOCH + ended_at + self.core.parts.delivery.timeout;
        self.keys = (state.edits.len() + state.unedited.len() / 8) as u64;
        self.edited_keys = state.edits.into_keys().collect();
        self.settle_charge();
    }

    fn settle_charge(&mut self) {
        self.core.parts.charge.set(2 * PER_KEY * self.edited_keys.len() as u64 + self.commit_size);
    }

    /// The outcome of a pass in which nothing can happen, without reading the journal for it.
    fn idle_outcome(&self, pass: &Pass) -> Option<Outcome> {
        let waits_for_turn = !self.pending.is_empty() && pass.turn.held(&self.pending).len() == self.pending.len();
        let is_idle = match pass.answer {
            Some(Answer::Pending) => true,
            Some(_) => false,
            None => waits_for_turn || (!pass.may_send && !self.pending.is_empty()),
        };
        (is_idle && pass.wall_time < self.expires_at && !self.is_one_too_many).then(|| Outcome {
            waits_for_turn,
            wants_to_send: !waits_for_turn,
            ..self.waiting()
        })
    }

    fn waiting(&self) -> Outcome {
        Outcome { owes: true, due: true, waiting_edits: self.edited_keys.clone(), ..Outcome::default() }
    }

    fn work(&mut self, pass: &Pass) -> Result<(), SyncError> {
        let ranks = self.core.begin(pass)?;
        if self.is_one_too_many { self.core.refuse_all(Reason::TooManyWaiting) } else { self.core.deliver(pass, ranks) }
    }
}

impl Commits for Parked {
    fn pass(&mut self, pass: Pass, on_commit: impl FnOnce()) -> Outcome {
        // A commit's values stay in memory until it is answered.
        if !matches!(pass.answer, Some(Answer::Pending)) {
            self.commit_size = 0;
            self.settle_charge();
        }
        if let Some(outcome) = self.idle_outcome(&pass) {
            return outcome;
        }
        if let Err(error) = self.load() {
            return Outcome { error: Some(error), ..self.waiting() };
        }
        let worked = self.work(&pass);
        self.core.finish(&pass, worked, on_commit);
        let outcome = std::mem::take(&mut self.core.outcome);
        if let Some(commit) = &outcome.commit {
            self.commit_size = commit.writes.values().flatten().map(Value::size).sum();
        }
        self.unload();
        outcome
    }

    fn pending(&self, _: Phase) -> Ranks {
        self.pending.clone()
    }
}

impl Drop for Parked {
    fn drop(&mut self) {
        self.core.parts.charge.tenant().unpark(self.journal_size);
    }
}
