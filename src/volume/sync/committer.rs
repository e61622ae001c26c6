//! The half of a committing volume that needs no files: it keeps the journal, and turns edits into commits or rescues.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::Parts;
use super::denials::Denials;
use super::pass::{Answer, Outcome, Pass, Phase, Remote};
use super::plan::{self, Plan, Rules};
use super::state::{Ending, Sent, State, WallTime, Write};
use super::turn::{self, Rank, Ranks, Turn};
use crate::budget::{Charge, merge_cost};
use crate::content::{Commit, Key, Mutation, Receipt, Snapshot, Value};
use crate::volume::files::interruption;
use crate::volume::notice::{Notice, Reason, SyncError};
use crate::volume::options::{CommitOn, CommitPolicy, ConflictPolicy};
use crate::volume::store::{Journal, Label, Loaded, Rescue};

/// How long a commit that the API server rejected rests before it is offered again.
const REJECTION_PAUSE: Duration = Duration::from_secs(30);
/// A merge that takes no more than this needs no room of its own, since only a few run at once.
const SMALL_MERGE: u64 = 256 << 10;
/// The kubelet repeats an unpublish at intervals of up to 2 min 2 s.
const UNPUBLISH_RETRY: Duration = Duration::from_secs(130);

/// A pod that ended while the driver was away looks like a running one until the kubelet repeats its unpublish.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Liveness {
    Known,
    /// Since the first pass.
    InDoubt(Option<Instant>),
}

pub struct Committer {
    pub(super) parts: Parts,
    pub(super) policy: CommitPolicy,
    pub(super) state: State,
    pub(super) outcome: Outcome,
    /// The time of the current pass.
    pub(super) wall_time: WallTime,
    pub(super) rescue: Arc<Rescue>,
    pub(super) journal: Journal<State>,
    /// The ConfigMap during a pass, if the pod may know it.
    remote: Option<Arc<Snapshot>>,
    /// Whether the pod is known to have been running since the driver started.
    pub(super) liveness: Liveness,
    denials: Denials,
    rejected_at: Option<Instant>,
    refusals_checked: bool,
    /// How the commit that was last sent resolves a conflict.
    sent_conflict: Option<&'static str>,
}

impl Committer {
    pub(super) fn new(parts: Parts, policy: CommitPolicy, rescue: Arc<Rescue>, loaded: Loaded<State>) -> Self {
        Self {
            parts,
            policy,
            state: loaded.state,
            outcome: Outcome::default(),
            wall_time: 0,
            rescue,
            journal: loaded.journal,
            remote: None,
            liveness: Liveness::Known,
            denials: Denials::default(),
            rejected_at: None,
            refusals_checked: false,
            sent_conflict: None,
        }
    }

    pub(super) fn pending(&self, phase: Phase) -> Ranks {
        if self.is_due(phase) { turn::pending(&self.state) } else { Ranks::new() }
    }

    fn is_due(&self, phase: Phase) -> bool {
        self.policy.on == CommitOn::Modify || phase.is_final()
    }

    /// The file of an `optional` item that is missing creates its key too.
    pub(super) fn may_create(&self, key: &Key) -> bool {
        let items = &self.parts.record.options.items;
        self.policy.pattern.matches(key) || (!items.is_empty() && items.shows(key))
    }

    /// The part of a pass that comes before the files are looked at. Returns the edits' places in the order so far.
    pub(super) fn begin(&mut self, pass: &Pass) -> Result<Ranks, SyncError> {
        interruption::panic_if_asked(&self.parts.paths.folder);
        let since_1970 = pass.wall_time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        self.wall_time = since_1970.as_micros().try_into().unwrap_or(WallTime::MAX);
        if let Some(Answer::Landed { receipt, version, mutations }) = &pass.answer {
            self.conclude(*receipt, version, mutations)?;
        }
        if let Liveness::InDoubt(since) = self.liveness {
            let since = since.unwrap_or(pass.now);
            let has_lived_on = pass.phase == Phase::Mounted && pass.now >= since + UNPUBLISH_RETRY;
            self.liveness = if has_lived_on { Liveness::Known } else { Liveness::InDoubt(Some(since)) };
        }
        self.remote = if let Remote::Writable(snapshot) | Remote::ReadOnly(snapshot) = &pass.remote {
            Some(snapshot.clone())
        } else {
            None
        };
        self.note_ending(pass);
        // A busy writer keeps its turn, or two of them would let each other go first for ever.
        Ok(if pass.turn.waiting.is_empty() { Ranks::new() } else { self.pending(pass.phase) })
    }

    /// Commits, refuses or keeps each edit.
    pub(super) fn deliver(&mut self, pass: &Pass, ranks_before: Ranks) -> Result<(), SyncError> {
        self.learn_fate(pass)?;
        if pass.phase.is_final() {
            self.forget_lapsed_refusals();
        }
        let (due, timeout) = (self.is_due(pass.phase), self.parts.delivery.timeout);
        self.outcome.due = due;
        match &pass.remote {
            _ if self.has_been_unmounted_for(timeout) => self.refuse_all(Reason::Expired(timeout))?,
            Remote::Unknown => self.outcome.owes |= !self.state.edits.is_empty() || self.state.sent.is_some(),
            Remote::Writable(snapshot) => match self.advance_edits(snapshot, ranks_before, pass) {
                // The other keys still follow.
                Err(SyncError::Budget) => self.outcome.error = Some(SyncError::Budget),
                other => other?,
            },
            Remote::Missing if due => self.refuse_all(Reason::Deleted)?,
            Remote::Forbidden | Remote::ReadOnly(_) if due => self.refuse_all(Reason::Revoked)?,
            _ => self.outcome.owes |= !self.state.edits.is_empty(),
        }
        Ok(())
    }

    /// Saves the journal, which a commit must not get ahead of. Returns whether the whole pass has succeeded.
    pub(super) fn finish(&mut self, pass: &Pass, worked: Result<(), SyncError>, on_commit: impl FnOnce()) -> bool {
        self.remote = None;
        if self.outcome.commit.is_some() {
            on_commit();
        }
        // The journal of a volume that has ended is removed next, so a full disk must not hold that up.
        let has_ended = worked.is_ok() && pass.phase.is_final() && !self.outcome.owes && self.outcome.error.is_none();
        let error = worked.and(self.save()).err().filter(|_| !has_ended);
        let has_succeeded = error.is_none();
        if !has_succeeded {
            (self.outcome.commit, self.outcome.error) = (None, error);
        }
        self.outcome.owes |= self.outcome.error.is_some();
        self.outcome.waiting_edits = self.state.edits.keys().cloned().collect();
        has_succeeded
    }

    /// Room for comparing or merging these versions of a file, until the result is dropped.
    pub(super) fn room_to_merge<'a>(&self, versions: impl IntoIterator<Item = &'a Value>) -> Result<Charge, SyncError> {
        let mut room = Charge::new(self.parts.charge.tenant());
        room.try_grow_into_reserve(merge_cost(versions).saturating_sub(SMALL_MERGE))
            .then_some(room)
            .ok_or(SyncError::Budget)
    }

    /// Keys are merged one after another, so the costliest decides.
    fn room_to_decide(&self, remote: &Snapshot) -> Result<Charge, SyncError> {
        let merges = |key: &&Key| self.policy.conflict == ConflictPolicy::Merge && self.state.changed_in(remote, key);
        let compared = self.state.edits.keys().filter(|key| merges(key) || self.state.last_saved.contains_key(*key));
        let versions =
            |key| [self.state.base_value(key), self.state.local(key), remote.values.get(key)].into_iter().flatten();
        self.room_to_merge(compared.max_by_key(|key| merge_cost(versions(key))).into_iter().flat_map(versions))
    }

    fn note_ending(&mut self, pass: &Pass) {
        if !pass.phase.is_final() {
            self.state.ending = None;
            return;
        }
        let ending = self.state.ending.take().unwrap_or(Ending { at: self.wall_time, changed: None });
        let changed_in = |remote: &Arc<Snapshot>| {
            let held = remote.values.iter().filter(|(key, _)| {
                self.state.is_key(key) || self.state.edits.contains_key(*key) || self.may_create(key)
            });
            let changed = held.filter(|(key, _)| self.state.changed_in(remote, key));
            changed.map(|(key, value)| (key.clone(), value.digest())).collect()
        };
        let changed = ending
            .changed
            .or_else(|| pass.at_unmount.as_ref().filter(|_| self.liveness == Liveness::Known).map(changed_in));
        self.state.ending = Some(Ending { changed, ..ending });
    }

    pub(super) fn has_been_unmounted_for(&self, duration: Duration) -> bool {
        let elapsed = |ending: &Ending| Duration::from_micros(self.wall_time.saturating_sub(ending.at));
        self.state.ending.as_ref().is_some_and(|ending| elapsed(ending) >= duration)
    }

    fn learn_fate(&mut self, pass: &Pass) -> Result<(), SyncError> {
        let Some(sent) = &self.state.sent else { return Ok(()) };
        match (&pass.answer, &pass.remote) {
            (Some(Answer::Withheld(receipt)), _) if *receipt == sent.receipt => {}
            (Some(Answer::Rejected { receipt, cause }), _) if *receipt == sent.receipt => {
                self.reject(sent.writes.keys().cloned().collect(), cause, pass.now)?
            }
            (Some(Answer::Denied { receipt, cause, was_only_copy, can_become_final }), _)
                if *receipt == sent.receipt =>
            {
                let is_refused = |key: &Key| self.state.edits.get(key).is_some_and(|edit| edit.refused.is_some());
                let (refused, new): (Vec<_>, Vec<_>) = sent.writes.iter().partition(|(key, _)| is_refused(key));
                let new = new.into_iter().filter(|(_, write)| !write.untouched);
                let mut final_keys =
                    self.denials.note(new.map(|(key, write)| (key, write.from.as_ref())), *can_become_final, pass.now);
                final_keys.extend(refused.into_iter().map(|(key, _)| key.clone()));
                if !final_keys.is_empty() {
                    self.reject(final_keys, cause, pass.now)?;
                } else if !was_only_copy {
                    return Ok(());
                }
            }
            (_, Remote::Writable(remote) | Remote::ReadOnly(remote)) if remote.version == sent.onto => return Ok(()),
            // The reply is on its way, and only it tells what a webhook made of the commit.
            (Some(Answer::Pending), _) | (_, Remote::Unknown | Remote::Forbidden) => return Ok(()),
            (_, Remote::Writable(remote) | Remote::ReadOnly(remote)) if plan::landed(sent, remote) => {
                self.conclude(sent.receipt, &remote.version, &[])?
            }
            // Its version is past, so it can never land.
            _ => {}
        }
        self.state.sent = None;
        Ok(())
    }

    /// Refuses the edits of these keys, unless the pod has changed them since they were sent.
    fn reject(&mut self, mut keys: Vec<Key>, cause: &str, now: Instant) -> Result<(), SyncError> {
        let sent = |key: &Key| self.state.sent.as_ref()?.writes.get(key);
        keys.retain(|key| {
            self.state.edits.get(key).zip(sent(key)).is_some_and(|(edit, write)| edit.value == write.from)
        });
        self.rejected_at = Some(now);
        self.refuse(Reason::Rejected(cause.into()), keys)
    }

    fn conclude(&mut self, receipt: Receipt, version: &str, mutations: &[Mutation]) -> Result<(), SyncError> {
        let Some(sent) = self.state.sent.clone().filter(|sent| sent.receipt == receipt) else { return Ok(()) };
        for (key, write) in &sent.writes {
            if let Some(replaced) = &write.replaces {
                let reason = if replaced.is_undone { Reason::Undone } else { Reason::Replaced };
                self.rescue_one(reason, key, Some(replaced.value.clone()))?;
            }
            if let (Some(rank), Some(value)) = (Rank::of(&self.state, key), &write.to) {
                self.outcome.delivered.push((key.clone(), (rank, value.digest())));
            }
        }
        self.outcome.notices.push(Notice::Committed {
            keys: sent.writes.keys().cloned().collect(),
            from_version: sent.onto,
            to_version: version.into(),
            conflict: self.sent_conflict.take(),
        });
        self.state.sent = None;
        self.denials.retain(|key| !sent.writes.contains_key(key));
        self.settle(sent.writes);
        for Mutation { key, expected, stored } in mutations {
            self.state.note_mutation(key, *expected, *stored);
        }
        Ok(())
    }

    fn settle(&mut self, writes: BTreeMap<Key, Write>) {
        for (key, write) in writes {
            if let (Some(of), Some(part)) = (write.uncut, &write.to) {
                self.outcome.notices.push(Notice::Truncated { key: key.clone(), kept: part.size(), of });
            }
            let is_whole = write.uncut.is_none();
            let refused = self.state.edits.get(&key).filter(|edit| edit.refused.is_some() && edit.value == write.from);
            if let Some(id) = refused.filter(|_| is_whole).and_then(|edit| edit.rescued.as_ref()) {
                self.rescue.forget(id);
            }
            self.state.settle(&key, write);
        }
    }

    fn advance_edits(&mut self, remote: &Arc<Snapshot>, ranks_before: Ranks, pass: &Pass) -> Result<(), SyncError> {
        let late = matches!(pass.phase, Phase::Waiting | Phase::Overdue) || self.liveness != Liveness::Known;
        let mut ranks = if pass.turn.waiting.is_empty() { Ranks::new() } else { self.pending(pass.phase) };
        ranks.extend(ranks_before.into_iter().filter(|(key, _)| self.state.edits.contains_key(key)));
        let held = pass.turn.held(&ranks);
        self.outcome.waits_for_turn = !held.is_empty();
        self.denials.retain(|key| self.state.edits.get(key).is_some_and(|edit| edit.refused.is_none()));
        let denial_rests_until = self.denials.retry_at().filter(|at| pass.now < *at);
        if let Some(at) = denial_rests_until {
            self.outcome.wants_to_send = true;
            self.wake_at(at);
        }

        let mut may_send = pass.may_send;
        if let Some(sent) = &self.state.sent {
            let is_its_turn = !sent.writes.keys().any(|key| held.contains(key)) || pass.turn.has_the_oldest(&ranks);
            may_send &= is_its_turn && denial_rests_until.is_none();
        } else {
            let _room = self.room_to_decide(remote)?;
            let rules = Rules {
                options: &self.parts.record.options,
                policy: &self.policy,
                due: self.is_due(pass.phase),
                late,
                retry_refused: self.rejected_at.is_none_or(|at| pass.now >= at + REJECTION_PAUSE),
                retry_denied: denial_rests_until.is_none(),
                denials: &self.denials,
                held: &held,
            };
            let writes = self.carry_out(plan::decide(&self.state, remote, rules), remote)?;
            if writes.is_empty() {
                self.outcome.owes |= self.state.edits.values().any(|edit| edit.refused.is_none());
                return Ok(());
            }
            if may_send {
                self.begin_commit(writes, remote, &pass.turn, late);
            }
        }
        self.outcome.owes = true;
        // A commit in doubt is repeated as it was. Both copies are conditional on one version, so one lands at most.
        match self.state.sent.as_ref().filter(|sent| may_send && sent.onto == remote.version) {
            Some(sent) => {
                let writes = sent.writes.iter().filter(|(_, write)| !(late && write.untouched));
                let writes = writes.map(|(key, write)| (key.clone(), write.to.clone())).collect();
                self.outcome.commit = Some(Commit::new(remote.clone(), writes, sent.receipt));
            }
            None => self.outcome.wants_to_send = true,
        }
        Ok(())
    }

    fn begin_commit(&mut self, mut writes: BTreeMap<Key, Write>, remote: &Snapshot, turn: &Turn, late: bool) {
        for (key, write) in &mut writes {
            write.replaces = plan::replaced_by(write, key, &self.state, remote, turn, late);
        }
        let receipt = Receipt { writer: self.state.writer, commit: fastrand::u32(..) };
        let resolution = if self.policy.conflict == ConflictPolicy::Merge { "merged" } else { "overridden" };
        self.sent_conflict = writes.keys().any(|key| self.state.changed_in(remote, key)).then_some(resolution);
        self.state.sent = Some(Sent { receipt, onto: remote.version.clone(), writes });
        self.journal.require_sync();
        self.outcome.is_first_attempt = true;
    }

    /// Does all of the plan but its writes, which it returns.
    fn carry_out(&mut self, plan: Plan, remote: &Snapshot) -> Result<BTreeMap<Key, Write>, SyncError> {
        self.settle(plan.settled);
        if !plan.discarded.is_empty() {
            let keys: Vec<_> = self.state.keys().into_iter().chain(remote.values.keys()).cloned().collect();
            keys.iter().filter(|key| self.parts.record.options.shows(key)).for_each(|key| self.state.give_way(key));
            self.outcome.notices.push(Notice::Discarded(plan.discarded));
        }
        for key in plan.overlapping {
            self.rescue_one(Reason::Overlap, &key, self.state.local(&key).cloned())?;
            self.state.give_way(&key);
        }
        if let Some((reason, keys)) = plan.refused {
            self.refuse(reason, keys)?;
        }
        Ok(plan.writes)
    }

    pub(super) fn refuse_all(&mut self, reason: Reason) -> Result<(), SyncError> {
        self.refuse(
            reason,
            self.state.edits.iter().filter(|(_, edit)| edit.refused.is_none()).map(|(key, _)| key.clone()).collect(),
        )
    }

    fn refuse(&mut self, reason: Reason, mut keys: Vec<Key>) -> Result<(), SyncError> {
        if keys.is_empty() {
            return Ok(());
        }
        // A batch that is refused again goes to the back, and is not reported again.
        let (refusal, mut entries) = (Some(self.state.take_number()), Vec::new());
        for key in keys
            .extract_if(.., |key| self.state.edits.get(key).is_none_or(|edit| edit.refused.is_some()))
            .collect::<Vec<_>>()
        {
            if let Some(edit) = self.state.edits.get_mut(&key) {
                edit.refused = refusal;
            }
        }
        for key in &keys {
            let entry = self
                .state
                .local(key)
                .map(|value| self.keep(&reason, key, value))
                .transpose()
                .map_err(SyncError::Disk)?;
            let Some(edit) = self.state.edits.get_mut(key) else { continue };
            edit.refused = refusal;
            edit.refused_onto = self.remote.as_ref().and_then(|remote| remote.values.get(key)).map(Value::digest);
            if let Some(superseded) =
                std::mem::replace(&mut edit.rescued, entry.clone()).filter(|old| Some(old) != entry.as_ref())
            {
                self.rescue.forget(&superseded);
            }
            entries.extend(entry);
        }
        if !keys.is_empty() {
            self.outcome.notices.push(Notice::Rescued { reason, keys, entries });
        }
        Ok(())
    }

    /// A rescued entry can expire while its pod runs. The file is about to go, so its edit must be rescued anew.
    fn forget_lapsed_refusals(&mut self) {
        if !std::mem::replace(&mut self.refusals_checked, true) {
            for edit in self.state.edits.values_mut() {
                if edit.rescued.as_ref().is_some_and(|id| !self.rescue.contains(id)) {
                    edit.refused = None;
                }
            }
        }
    }

    pub(super) fn rescue_one(&mut self, reason: Reason, key: &Key, value: Option<Value>) -> Result<(), SyncError> {
        let entry = value.map(|value| self.keep(&reason, key, &value)).transpose().map_err(SyncError::Disk)?;
        self.outcome.notices.push(Notice::Rescued {
            reason,
            keys: vec![key.clone()],
            entries: entry.into_iter().collect(),
        });
        Ok(())
    }

    fn keep(&self, reason: &Reason, key: &Key, value: &Value) -> io::Result<String> {
        self.rescue.keep(Label::of(&self.parts.record, key.as_str(), reason.word()), value)
    }

    pub(super) fn save(&mut self) -> Result<(), SyncError> {
        self.journal.save(&self.state).map_err(SyncError::Disk)
    }

    pub(super) fn wake_at(&mut self, time: Instant) {
        self.outcome.wake = Some(self.outcome.wake.map_or(time, |earlier| earlier.min(time)));
    }
}
