//! A volume that commits.
//!
//! All happens in passes. A pass looks at the files, learns the fate of the last commit, decides, and writes files.
//! The journal is saved before each effect that must not be mistaken for something else after a crash: a commit
//! before it is sent, and a write to a file before it begins.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::Parts;
use super::denials::Denials;
use super::local::{Condition, Doubt};
use super::open_files::OpenFiles;
use super::plan::{self, Plan, Rules};
use super::state::{Ending, Sent, State, WallTime, Write};
use super::turn::{self, Rank, Ranks, Turn};
use super::unfinished::FILE_PATIENCE;
use crate::budget::{footprint, synced_cost};
use crate::content::{Commit, Digest, Key, Mutation, Receipt, Snapshot, Value, Values};
use crate::volume::files::{Tree, interruption};
use crate::volume::hints::Touched;
use crate::volume::notice::{Notice, Reason, SyncError};
use crate::volume::options::{CommitOn, CommitPolicy, ConflictPolicy, UpdateMode};
use crate::volume::store::{Durability, Journal, Label, Loaded, OpenCopies, Rescue};

/// How long a commit that the API server rejected rests before it is offered again.
const REJECTION_PAUSE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub enum Remote {
    /// The API server, or its word on the pod's access, is still to come.
    Unknown,
    Forbidden,
    Missing,
    ReadOnly(Arc<Snapshot>),
    Writable(Arc<Snapshot>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Mounted,
    /// The node has rebooted, and the kubelet has yet to say whether the pod returns.
    Waiting,
    Unmounted,
    /// Unmounted, and the kubelet no longer waits.
    Overdue,
}

impl Phase {
    pub fn is_final(self) -> bool {
        matches!(self, Self::Unmounted | Self::Overdue)
    }
}

/// What became of a commit.
#[derive(Clone, Debug)]
pub enum Answer {
    Pending,
    Landed {
        receipt: Receipt,
        version: String,
        mutations: Vec<Mutation>,
    },
    /// A 403, which an API server that is starting gives to anyone.
    Denied {
        receipt: Receipt,
        cause: String,
        /// No other copy of the commit is in doubt.
        was_only_copy: bool,
    },
    Rejected {
        receipt: Receipt,
        cause: String,
    },
    /// It never left the node.
    Withheld(Receipt),
}

pub struct Pass {
    pub remote: Remote,
    pub phase: Phase,
    /// The ConfigMap as it was at the unmount, if it could be read at once.
    pub at_unmount: Option<Arc<Snapshot>>,
    pub touched: Touched,
    /// Files that were written a while ago, and have not been closed since.
    pub unclosed: BTreeSet<Key>,
    pub answer: Option<Answer>,
    pub may_send: bool,
    pub turn: Turn,
    pub now: Instant,
    pub wall_time: SystemTime,
}

#[derive(Default)]
pub struct Outcome {
    /// To be sent. The volume asks again until it knows the commit's fate.
    pub commit: Option<Commit>,
    /// No copy of that commit has been handed out before.
    pub is_first_attempt: bool,
    /// There is a commit, and the pass was not allowed to send it.
    pub wants_to_send: bool,
    /// An edit is neither in the ConfigMap, nor rescued, nor dropped by policy.
    pub owes: bool,
    /// Edits are to be committed now, not at a later unmount.
    pub due: bool,
    /// Files took values from the ConfigMap.
    pub updated: bool,
    pub waiting_edits: Vec<Key>,
    /// An edit waits for an older one of another volume.
    pub waits_for_turn: bool,
    /// The edits that have landed.
    pub delivered: Vec<(Key, (Rank, Digest))>,
    /// Files that have been open for writing for long.
    pub open_files: Vec<Key>,
    /// When another pass is needed, even if nothing is heard.
    pub wake: Option<Instant>,
    pub notices: Vec<Notice>,
    pub error: Option<SyncError>,
}

pub struct WriteBack {
    pub(super) parts: Parts,
    pub(super) policy: CommitPolicy,
    pub(super) tree: Tree,
    pub(super) state: State,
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
    /// An edit or a commit is not on disk yet.
    pub(super) unsynced: bool,
    pub(super) outcome: Outcome,
    /// The time of the current pass.
    pub(super) wall_time: WallTime,
    pub(super) rescue: Arc<Rescue>,
    journal: Journal<State>,
    open_files: OpenFiles,
    denials: Denials,
    rejected_at: Option<Instant>,
    refusals_checked: bool,
    /// How the commit that was last sent resolves a conflict.
    sent_conflict: Option<&'static str>,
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
            journal: Journal::new(parts.places.journal()),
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
        loaded.journal.save(&loaded.state, Durability::Synced).map_err(SyncError::Disk)?;
        let state = &loaded.state;
        let tree = Tree::create(&parts.places.tmpfs, parts.layout(), |tree| {
            let in_place = parts.record.options.update_mode == UpdateMode::InPlace;
            let mut files = state.keys().into_iter().filter_map(|key| Some((key, state.local(key)?)));
            files.try_for_each(
                |(key, value)| if in_place { tree.put_in_place(key, Some(value)) } else { tree.add(key, value) },
            )
        })?;
        tree.still_occupied(loaded.state.base_footprint());
        let rescued = OpenCopies::of(&parts.places).rescue(&rescue).map_err(SyncError::Disk)?;
        let mut volume = Self::assemble(parts, policy, rescue, loaded, tree)?;
        if !rescued.is_empty() {
            let (keys, entries) = rescued.into_iter().unzip();
            volume.outcome.notices.push(Notice::Rescued { reason: Reason::Unfinished, keys, entries });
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
        let tree = Tree::open(&parts.places.tmpfs, parts.layout())?;
        let volume = Self::assemble(parts, policy, rescue, loaded, tree)?;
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
            denials: Denials::default(),
            wall_time: 0,
            parts,
            policy,
            tree,
            state: loaded.state,
            conditions: BTreeMap::new(),
            touched: Touched::Any,
            displaced_at: BTreeMap::new(),
            stranded_waits_since: None,
            new_files_skipped: false,
            crowded: false,
            unsynced: false,
            outcome: Outcome::default(),
            journal: loaded.journal,
            rescue,
            rejected_at: None,
            refusals_checked: false,
            sent_conflict: None,
        };
        volume.update_charge();
        Ok(volume)
    }

    /// The edits that are due, and neither committed nor refused.
    pub fn pending(&self, phase: Phase) -> Ranks {
        if self.is_due(phase) { turn::pending(&self.state) } else { Ranks::new() }
    }

    fn is_due(&self, phase: Phase) -> bool {
        self.policy.on == CommitOn::Modify || phase.is_final()
    }

    /// `on_commit` is called once there is a commit, and before that is on disk.
    pub fn pass(&mut self, pass: Pass, on_commit: impl FnOnce()) -> Outcome {
        interruption::panic_if_asked(&self.parts.places.folder);
        let since_1970 = pass.wall_time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        self.wall_time = since_1970.as_micros().try_into().unwrap_or(WallTime::MAX);
        let worked = self.work(&pass);
        if self.outcome.commit.is_some() {
            on_commit();
        }
        // The journal of a volume that has ended is removed next, so a full disk must not hold that up.
        let has_ended = worked.is_ok() && pass.phase.is_final() && !self.outcome.owes && self.outcome.error.is_none();
        match worked.and(self.save()) {
            _ if has_ended => {}
            Ok(()) => self.tend_open_files(pass.now),
            Err(error) => {
                self.outcome.commit = None;
                self.outcome.error = Some(error);
                self.touched = Touched::Any;
            }
        }
        self.outcome.owes |= self.outcome.error.is_some();
        self.outcome.waiting_edits = self.state.edits.keys().cloned().collect();
        self.outcome.open_files = self.open_files.reported();
        self.update_charge();
        std::mem::take(&mut self.outcome)
    }

    fn work(&mut self, pass: &Pass) -> Result<(), SyncError> {
        let Pass { remote, phase, now, .. } = pass;
        if let Some(Answer::Landed { receipt, version, mutations }) = &pass.answer {
            self.conclude(*receipt, version, mutations)?;
        }
        self.note_ending(pass);
        // A busy writer keeps its turn, or two of them would let each other go first for ever.
        let ranks_before = if pass.turn.waiting.is_empty() { Ranks::new() } else { self.pending(*phase) };
        self.tend_files(pass)?;
        self.learn_fate(pass)?;
        if phase.is_final() {
            self.forget_lapsed_refusals();
        }

        let due = self.is_due(*phase);
        self.outcome.due = due;
        match remote {
            _ if self.has_been_unmounted_for(self.parts.delivery_timeout) => {
                self.refuse_all(Reason::Expired(self.parts.delivery_timeout))?
            }
            Remote::Unknown => self.outcome.owes |= !self.state.edits.is_empty() || self.state.sent.is_some(),
            Remote::Writable(snapshot) => self.advance_edits(snapshot, ranks_before, pass)?,
            Remote::Missing if due => self.refuse_all(Reason::Deleted)?,
            Remote::Forbidden | Remote::ReadOnly(_) if due => self.refuse_all(Reason::Revoked)?,
            _ => self.outcome.owes |= !self.state.edits.is_empty(),
        }
        let (options, nothing) = (&self.parts.record.options, Snapshot::default());
        let followed = match remote {
            Remote::Writable(snapshot) | Remote::ReadOnly(snapshot) => Some(&**snapshot),
            Remote::Missing if options.optional && options.follows => Some(&nothing),
            _ => None,
        };
        if let Some(snapshot) = followed
            && !phase.is_final()
        {
            self.follow(snapshot, *now)?;
            if self.outcome.updated {
                // A save that slipped in must be back in the file before the pod makes its next edit from that.
                self.tend_displaced(*phase, *now)?;
            }
            self.tend_stranded(*phase, *now)?;
        }
        if self.has_room_for_skipped_files(*phase) {
            self.outcome.owes = true;
            self.wake_at(*now);
        }
        Ok(())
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
        let changed = ending.changed.or_else(|| pass.at_unmount.as_ref().map(changed_in));
        self.state.ending = Some(Ending { changed, ..ending });
    }

    fn has_been_unmounted_for(&self, duration: Duration) -> bool {
        let elapsed = |ending: &Ending| Duration::from_micros(self.wall_time.saturating_sub(ending.at));
        self.state.ending.as_ref().is_some_and(|ending| elapsed(ending) >= duration)
    }

    fn tend_files(&mut self, pass: &Pass) -> Result<(), SyncError> {
        let Pass { phase, now, .. } = *pass;
        self.touched.add(Touched::These(pass.unclosed.clone()));
        self.resume_moves()?;
        self.look(&pass.touched, phase, now)?;
        self.tend_displaced(phase, now)?;
        self.tend_stranded(phase, now)?;
        if (self.outcome.owes || self.outcome.error.is_some()) && self.has_been_unmounted_for(FILE_PATIENCE) {
            self.abandon_unfinished_files()?;
            (self.outcome.owes, self.outcome.error) = (false, None);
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
            self.outcome.notices.push(Notice::HeldOpen(newly_reported));
        }
        self.open_files.forget_closed(|key| !matches!(self.conditions.get(key), Some(Condition::Unsettled(..))));
        if let Err(error) = self.open_files.copy(&self.parts, &self.tree, &self.state, now) {
            self.outcome.error = Some(error);
        }
    }

    fn learn_fate(&mut self, pass: &Pass) -> Result<(), SyncError> {
        let Some(sent) = &self.state.sent else { return Ok(()) };
        match (&pass.answer, &pass.remote) {
            (Some(Answer::Withheld(receipt)), _) if *receipt == sent.receipt => {}
            (Some(Answer::Rejected { receipt, cause }), _) if *receipt == sent.receipt => {
                self.reject(sent.writes.keys().cloned().collect(), cause, pass.now)?
            }
            (Some(Answer::Denied { receipt, cause, was_only_copy }), _) if *receipt == sent.receipt => {
                let is_refused = |key: &Key| self.state.edits.get(key).is_some_and(|edit| edit.refused.is_some());
                let (refused, new): (Vec<_>, Vec<_>) = sent.writes.iter().partition(|(key, _)| is_refused(key));
                let new = new.into_iter().filter(|(_, write)| !write.untouched);
                let mut final_keys = self.denials.note(new.map(|(key, write)| (key, write.from.as_ref())), pass.now);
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
        let late = matches!(pass.phase, Phase::Waiting | Phase::Overdue);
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
                self.begin_commit(writes, remote, &pass.turn);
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

    fn begin_commit(&mut self, mut writes: BTreeMap<Key, Write>, remote: &Snapshot, turn: &Turn) {
        for (key, write) in &mut writes {
            write.replaces = plan::replaced_by(write, key, &self.state, remote, turn);
        }
        let receipt = Receipt { writer: self.state.writer, commit: fastrand::u32(..) };
        let resolution = if self.policy.conflict == ConflictPolicy::Merge { "merged" } else { "overridden" };
        self.sent_conflict = writes.keys().any(|key| self.state.changed_in(remote, key)).then_some(resolution);
        self.state.sent = Some(Sent { receipt, onto: remote.version.clone(), writes });
        (self.unsynced, self.outcome.is_first_attempt) = (true, true);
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

    fn refuse_all(&mut self, reason: Reason) -> Result<(), SyncError> {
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
        keys.retain(|key| {
            self.state
                .edits
                .get_mut(key)
                .is_some_and(|edit| edit.refused.is_none() || std::mem::replace(&mut edit.refused, refusal).is_none())
        });
        for key in &keys {
            let entry = self
                .state
                .local(key)
                .map(|value| self.keep(&reason, key, value))
                .transpose()
                .map_err(SyncError::Disk)?;
            let Some(edit) = self.state.edits.get_mut(key) else { continue };
            edit.refused = refusal;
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
        let durability = if self.unsynced { Durability::Synced } else { Durability::Cached };
        self.journal.save(&self.state, durability).map_err(SyncError::Disk)?;
        self.unsynced = false;
        Ok(())
    }

    pub(super) fn wake_at(&mut self, time: Instant) {
        self.outcome.wake = Some(self.outcome.wake.map_or(time, |earlier| earlier.min(time)));
    }

    /// What the edits occupy, and the replaced files that the driver keeps or the pod holds open.
    pub(super) fn versions_footprint(&self) -> u64 {
        let replaced = self.tree.still_occupied(0).saturating_sub(self.state.base_footprint());
        footprint(self.state.edited_values()) + self.state.displaced_footprint().max(replaced)
    }

    fn update_charge(&mut self) {
        // Updates do not ask for the room of the last saves, so that they go on when the budget is used up.
        let versions = self.versions_footprint().max(self.state.last_saved_footprint());
        self.parts.charge.set(synced_cost(self.state.base_footprint(), versions));
    }
}
