//! A volume that commits.
//!
//! All happens in passes. A pass looks at the files, learns the fate of the last commit, decides, and writes files.
//! The journal is saved before each effect that must not be mistaken for something else after a crash: a commit
//! before it is sent, and a write to a file before it begins.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Parts;
use super::local::Condition;
use super::plan::{self, Plan, Rules};
use super::state::{Edit, Sent, State, Write};
use crate::budget::{footprint, synced_cost};
use crate::content::{Commit, Key, Receipt, Snapshot, Value, Values};
use crate::volume::files::Tree;
use crate::volume::hints::Touched;
use crate::volume::notice::{Notice, Reason, SyncError};
use crate::volume::options::{CommitOn, CommitPolicy, ConflictPolicy, UpdateMode};
use crate::volume::store::{Durability, Journal, Label, Loaded, Rescue};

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
    pub touched: Touched,
    pub answer: Option<Answer>,
    pub may_send: bool,
    pub now: Instant,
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
    journal: Journal<State>,
    rescue: Arc<Rescue>,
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
        Ok(Self::assemble(parts, policy, rescue, loaded, tree))
    }

    /// Takes up a tmpfs that an earlier process left.
    pub fn open(
        parts: Parts,
        policy: CommitPolicy,
        rescue: Arc<Rescue>,
        loaded: Loaded<State>,
    ) -> Result<Self, SyncError> {
        let tree = Tree::open(&parts.places.tmpfs, parts.layout())?;
        let volume = Self::assemble(parts, policy, rescue, loaded, tree);
        volume.clear_unused_slots()?;
        Ok(volume)
    }

    fn assemble(parts: Parts, policy: CommitPolicy, rescue: Arc<Rescue>, loaded: Loaded<State>, tree: Tree) -> Self {
        let mut volume = Self {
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
        volume
    }

    /// `on_commit` is called once there is a commit, and before that is on disk.
    pub fn pass(&mut self, pass: Pass, on_commit: impl FnOnce()) -> Outcome {
        let worked = self.work(pass);
        if self.outcome.commit.is_some() {
            on_commit();
        }
        if let Err(error) = worked.and(self.save()) {
            self.outcome.commit = None;
            self.outcome.error = Some(error);
            self.touched = Touched::Any;
        }
        self.outcome.owes |= self.outcome.error.is_some();
        self.outcome.waiting_edits = self.state.edits.keys().cloned().collect();
        self.update_charge();
        std::mem::take(&mut self.outcome)
    }

    fn work(&mut self, pass: Pass) -> Result<(), SyncError> {
        let Pass { remote, phase, now, .. } = &pass;
        if let Some(Answer::Landed { receipt, version }) = &pass.answer {
            self.conclude(*receipt, version);
        }
        self.resume_moves()?;
        self.look(&pass.touched, *phase, *now)?;
        self.tend_displaced(*phase, *now)?;
        self.tend_stranded(*phase, *now)?;
        self.learn_fate(&pass)?;
        if phase.is_final() {
            self.forget_lapsed_refusals();
        }

        let due = self.policy.on == CommitOn::Modify || phase.is_final();
        self.outcome.due = due;
        match remote {
            Remote::Unknown => self.outcome.owes |= !self.state.edits.is_empty() || self.state.sent.is_some(),
            Remote::Writable(snapshot) => self.advance_edits(snapshot, due, &pass)?,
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

    fn learn_fate(&mut self, pass: &Pass) -> Result<(), SyncError> {
        let Some(sent) = &self.state.sent else { return Ok(()) };
        match (&pass.answer, &pass.remote) {
            (Some(Answer::Withheld(receipt)), _) if *receipt == sent.receipt => {}
            (Some(Answer::Rejected { receipt, cause }), _) if *receipt == sent.receipt => {
                let unchanged = |(key, write): &(&Key, &Write)| {
                    self.state.edits.get(*key).is_some_and(|edit| edit.value == write.from)
                };
                let keys = sent.writes.iter().filter(unchanged).map(|(key, _)| key.clone()).collect();
                self.refuse(Reason::Rejected(cause.clone()), keys)?;
                self.rejected_at = Some(pass.now);
            }
            (_, Remote::Writable(remote) | Remote::ReadOnly(remote)) if remote.version == sent.onto => return Ok(()),
            (_, Remote::Writable(remote) | Remote::ReadOnly(remote)) if plan::landed(sent, remote) => {
                self.conclude(sent.receipt, &remote.version)
            }
            // The reply is better evidence, and is on its way.
            (Some(Answer::Pending), _) | (_, Remote::Unknown | Remote::Forbidden) => return Ok(()),
            // Its version is past, so it can never land.
            _ => {}
        }
        self.state.sent = None;
        Ok(())
    }

    fn conclude(&mut self, receipt: Receipt, version: &str) {
        let Some(sent) = self.state.sent.take_if(|sent| sent.receipt == receipt) else { return };
        let keys = sent.writes.keys().cloned().collect();
        self.outcome.notices.push(Notice::Committed {
            keys,
            from_version: sent.onto,
            to_version: version.into(),
            conflict: self.sent_conflict.take(),
        });
        self.settle(sent.writes);
    }

    fn settle(&mut self, writes: BTreeMap<Key, Write>) {
        for (key, write) in writes {
            if let (Some(of), Some(part)) = (write.uncut, &write.to) {
                self.outcome.notices.push(Notice::Truncated { key: key.clone(), kept: part.size(), of });
            }
            let is_whole = |edit: &&Edit| edit.refused.is_some() && edit.value == write.from && write.uncut.is_none();
            self.state
                .edits
                .get(&key)
                .filter(is_whole)
                .iter()
                .flat_map(|edit| &edit.rescued)
                .for_each(|id| self.rescue.forget(id));
            self.state.settle(&key, write);
        }
    }

    fn advance_edits(&mut self, remote: &Arc<Snapshot>, due: bool, pass: &Pass) -> Result<(), SyncError> {
        let late = matches!(pass.phase, Phase::Waiting | Phase::Overdue);
        if self.state.sent.is_none() {
            let retry_refused = self.rejected_at.is_none_or(|at| pass.now >= at + REJECTION_PAUSE);
            let rules = Rules { options: &self.parts.record.options, policy: &self.policy, due, late, retry_refused };
            let writes = self.carry_out(plan::decide(&self.state, remote, rules), remote)?;
            if writes.is_empty() {
                self.outcome.owes |= self.state.edits.values().any(|edit| edit.refused.is_none());
                return Ok(());
            }
            if pass.may_send {
                let receipt = Receipt { writer: self.state.writer, commit: fastrand::u32(..) };
                let resolution = if self.policy.conflict == ConflictPolicy::Merge { "merged" } else { "overridden" };
                self.sent_conflict = writes.keys().any(|key| self.state.changed_in(remote, key)).then_some(resolution);
                self.state.sent = Some(Sent { receipt, onto: remote.version.clone(), writes });
                (self.unsynced, self.outcome.is_first_attempt) = (true, true);
            }
        }
        self.outcome.owes = true;
        // A commit in doubt is repeated as it was. Both copies are conditional on one version, so one lands at most.
        match self.state.sent.as_ref().filter(|sent| pass.may_send && sent.onto == remote.version) {
            Some(sent) => {
                let writes = sent.writes.iter().filter(|(_, write)| !(late && write.untouched));
                let writes = writes.map(|(key, write)| (key.clone(), write.to.clone())).collect();
                self.outcome.commit = Some(Commit::new(remote.clone(), writes, sent.receipt));
            }
            None => self.outcome.wants_to_send = true,
        }
        Ok(())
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
            let lapsed = |edit: &&mut Edit| edit.rescued.as_ref().is_some_and(|id| !self.rescue.contains(id));
            self.state.edits.values_mut().filter(lapsed).for_each(|edit| edit.refused = None);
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
        self.parts.charge.set(synced_cost(self.state.base_footprint(), self.versions_footprint()));
    }
}
