//! What a node knows of one release, and what that gives to a volume.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::api::HeldRevision;
use crate::feed::Recipient;
use crate::model::gather::Member;
use crate::model::writers::COMMIT_MANAGER;
use crate::model::{ContentId, Gate, Key, ResourceVersion, Snapshot, Values};
use crate::release::rules::{Demand, Outcome, OwnedContent, Promotion, Release, Revision, StagedVersion};
use crate::support::budget::source_cost;

/// A running controller takes up an edit within milliseconds.
pub const CONTROLLER_PATIENCE: Duration = Duration::from_secs(5);

/// The ConfigMap as a volume's plain feed has it.
pub struct SeenConfigMap<'a> {
    pub staged: StagedVersion,
    /// `None` if it leaves that to its Namespace, whose defaults only the release tells of.
    asks_for_stages: Option<bool>,
    pub values: &'a Values,
    /// The keys that pods have committed. `None` if that is not known.
    saved: Option<&'a BTreeSet<Key>>,
}

#[derive(Clone, Copy)]
pub struct Question<'a> {
    /// `None` if the ConfigMap is missing, or does not match the volume's selector.
    pub seen: Option<&'a SeenConfigMap<'a>>,
    pub demand: Demand<'a>,
    pub recipient: &'a Recipient,
}

#[derive(Default)]
pub enum Shown {
    /// What the plain feed has.
    #[default]
    Latest,
    Revision(Arc<Values>),
    /// The volume is to be without the ConfigMap.
    Nothing,
}

/// What a volume is to show of the ConfigMap.
#[derive(Default)]
pub struct StageResolution {
    pub shown: Shown,
    pub held: HeldRevision,
    /// No release says what to show, or its revision has not been read.
    pub is_undecided: bool,
    pub is_overdue: bool,
    /// The ConfigMap has joined or left this volume, and the controller has yet to take that up.
    pub is_awaited: bool,
    pub witnesses: Option<usize>,
}

/// The memory budget has no room for the revision.
pub struct Unaffordable;

#[derive(Default)]
pub struct KnownRelease {
    /// That of the release, or of the list that lacked it. `None` until the first read.
    pub version: Option<ResourceVersion>,
    pub release: Option<Release>,
    /// A placeholder tells of a release that is about to stage the ConfigMap.
    pub is_announced: bool,
    /// For lack of an assignment.
    pub is_read_from_release: bool,
    /// When it was last found to have no assignment. Only a later read of the release tells whether that has ended.
    pub unassigned_at: Option<Instant>,
    /// The ConfigMap as the volumes last saw it, and since when it has had that content.
    pub current: Option<(StagedVersion, Instant)>,
    /// The ConfigMap's latest content is here too, since it may be the good one when the next edit comes.
    pub contents: BTreeMap<ContentId, KeptContent>,
    /// The last content that was seen with the annotation.
    pub last_with_stages: Option<ContentId>,
    /// The version at which the annotation alone was removed, until the controller has taken that up.
    pub unstaged: Option<ResourceVersion>,
    pub received_at: Option<Instant>,
    pub is_overdue: bool,
    /// The last content that did not fit the budget.
    pub unaffordable: Option<ContentId>,
}

pub struct KeptContent {
    pub values: Arc<Values>,
    /// The newest version at which the ConfigMap was seen with it.
    pub version: ResourceVersion,
}

impl<'a> SeenConfigMap<'a> {
    pub fn named(snapshot @ Snapshot { gate, uid, version, values, .. }: &'a Snapshot) -> Self {
        Self { saved: snapshot.surely_saved(), ..Self::new(gate.as_deref(), uid, *version, values) }
    }

    /// `version` is that of the whole selection.
    pub fn member(Member { gate, uid, values, saved, .. }: &'a Member, version: ResourceVersion) -> Self {
        Self { saved: Some(saved), ..Self::new(gate.as_deref(), uid, version, values) }
    }

    fn new(gate: Option<&Gate>, uid: &str, version: ResourceVersion, values: &'a Values) -> Self {
        let without_gate = || {
            let id = ContentId::of(uid, values.iter().map(|(key, value)| (key.as_str(), value.digest())));
            StagedVersion { uid: uid.into(), version, id, promotion: None }
        };
        let staged = gate.map_or_else(without_gate, StagedVersion::of);
        let asks_for_stages = gate.filter(|gate| gate.has_stages || gate.opts_out).map(|gate| gate.has_stages);
        Self { staged, asks_for_stages, values, saved: None }
    }

    /// Puts what pods have committed over a revision's values.
    fn overlay_commits(&self, values: &mut Arc<Values>) {
        for (key, value) in self.saved.into_iter().flatten().filter_map(|key| self.values.get_key_value(key)) {
            if values.get(key) != Some(value) {
                Arc::make_mut(values).insert(key.clone(), value.clone());
            }
        }
    }

    fn has_failed_in(&self, release: &Release) -> bool {
        let snapshot = Snapshot { values: self.values.clone(), ..Snapshot::default() };
        let owners = self.saved.map(|saved| [(COMMIT_MANAGER.into(), saved.clone())].into());
        release.latest().is_some_and(|latest| latest.id == self.staged.id && latest.outcome == Outcome::Failed)
            || release.has_failed_values(&OwnedContent { snapshot, owners })
    }
}

impl KnownRelease {
    pub fn staging(&self) -> Option<&Release> {
        self.release.as_ref().filter(|release| release.staged)
    }

    pub fn has_unassigned_trial(&self) -> bool {
        self.is_read_from_release && self.staging().is_some_and(Release::is_under_way)
    }

    /// The revisions that a volume may need at any moment, so that a restore waits for no read.
    pub fn needed(&self) -> Vec<&Revision> {
        let Some(release) = self.staging() else { return Vec::new() };
        let promoted =
            self.current.as_ref().and_then(|(staged, _)| release.revision_for(staged, &Recipient::default()));
        let mut needed = Vec::from_iter(promoted.into_iter().chain(release.given_revisions()));
        let mut ids = BTreeSet::new();
        needed.retain(|revision| ids.insert(revision.id));
        needed
    }

    /// The needed revisions that are yet to be read, each with its ConfigMap's UID.
    pub fn missing(&self) -> Vec<(String, Revision)> {
        let Some(release) = self.staging() else { return Vec::new() };
        let missing = self.needed().into_iter().filter(|revision| !self.contents.contains_key(&revision.id));
        missing.map(|revision| (release.uid_of(revision).into(), revision.clone())).collect()
    }

    /// News of the release can outrun that of its ConfigMap.
    pub fn is_taken_up(&self) -> bool {
        let latest = self.staging().and_then(Release::latest);
        latest
            .zip(self.current.as_ref())
            .is_some_and(|(latest, (staged, _))| latest.id == staged.id || latest.version > staged.version)
    }

    pub fn cost(&self) -> u64 {
        source_cost(self.contents.values().map(|content| &*content.values))
            + self.release.as_ref().map_or(0, Release::weight)
    }

    pub fn wants_stages(&self, seen: &SeenConfigMap) -> bool {
        self.release
            .as_ref()
            .map_or(seen.asks_for_stages == Some(true), |release| release.wants_stages(seen.asks_for_stages))
    }

    /// Removing the annotation alone ends the stages, also while the controller is down. That never frees a failed value.
    pub fn note_removal(&mut self, seen: &SeenConfigMap) {
        let StagedVersion { id, version, .. } = seen.staged;
        let Some(release) = self.staging().filter(|release| !release.lacks_annotation) else {
            self.unstaged = None;
            return;
        };
        let is_newest =
            self.current.as_ref().is_some_and(|(current, _)| current.id == id || current.version == version);
        let has_same_content = self.last_with_stages == Some(id) || release.latest().is_some_and(|it| it.id == id);
        let is_removal =
            !self.wants_stages(seen) && version > release.config_map_version && is_newest && has_same_content;
        if self.unstaged.is_none() && is_removal && !seen.has_failed_in(release) {
            self.unstaged = Some(version);
        }
    }

    /// `None` if the ConfigMap is not staged, or is none of this volume's concern.
    pub fn resolve(&self, question: Question) -> Result<Option<StageResolution>, Unaffordable> {
        let is_unread = self.version.is_none() || self.is_announced;
        match (self.staging(), question.seen) {
            (Some(release), Some(seen)) => self.resolve_present(release, seen, question).map(Some),
            (Some(release), None) => self.resolve_absent(release, question),
            (None, Some(seen)) if seen.asks_for_stages == Some(true) || is_unread => {
                let is_promoted = |promotion: &Promotion| promotion.is_full() && promotion.id == seen.staged.id;
                let is_undecided = is_unread || !seen.staged.promotion.as_ref().is_some_and(is_promoted);
                Ok(Some(StageResolution { is_undecided, ..self.as_it_is(&seen.staged, None) }))
            }
            (None, _) => Ok(is_unread.then(|| StageResolution { is_undecided: true, ..StageResolution::default() })),
        }
    }

    fn resolve_present(
        &self,
        release: &Release,
        seen: &SeenConfigMap,
        Question { demand, recipient, .. }: Question,
    ) -> Result<StageResolution, Unaffordable> {
        let staged = &seen.staged;
        let assigned = release.assigned_to(recipient);
        if let Some(revision) = assigned.filter(|revision| revision.is_given_to(demand) == Some(false)) {
            let is_awaited = release.latest().is_some_and(|latest| latest.is_given_to(demand) == Some(false));
            let id = if is_awaited { ContentId::default() } else { revision.id };
            return Ok(StageResolution { is_awaited, ..self.left_out(revision, id, staged.id) });
        }
        let is_unstaged = self.unstaged.is_some() && !self.wants_stages(seen) && !seen.has_failed_in(release);
        // Only the controller can tell whether a pod's new template is a reason to try failed values again.
        let is_unjudged = release.latest().is_some_and(|latest| latest.id != staged.id);
        let chosen = match release.revision_for(staged, recipient) {
            None if is_unjudged && recipient.lineage.is_some() && seen.has_failed_in(release) => {
                release.revision_for(staged, &Recipient { lineage: None, ..recipient.clone() })
            }
            chosen => chosen,
        };
        match chosen {
            Some(revision) if !is_unstaged => {
                let undecided = || StageResolution { is_undecided: true, ..self.as_it_is(staged, None) };
                let mut resolution = self.content_of(revision, staged.id)?.unwrap_or_else(undecided);
                if let (Shown::Revision(values), true) = (&mut resolution.shown, release.inherits_stages) {
                    seen.overlay_commits(values);
                    // Nothing is held back, however late the controller is.
                    resolution.is_overdue &= **values != *seen.values;
                }
                Ok(resolution)
            }
            _ => {
                let same = assigned.into_iter().chain(release.latest()).find(|revision| revision.id == staged.id);
                Ok(self.as_it_is(staged, same.map(|revision| revision.number)))
            }
        }
    }

    fn resolve_absent(
        &self,
        release: &Release,
        Question { demand, recipient, .. }: Question,
    ) -> Result<Option<StageResolution>, Unaffordable> {
        let Some((revision, latest)) = release.revision_in_absence(recipient, demand).zip(release.latest()) else {
            return Ok(None);
        };
        let is_given = |revision: &Revision| revision.is_given_to(demand) == Some(true);
        // Once a deletion is released, no further pod starts on the files.
        let is_deleted_for_good = revision.is_deletion && recipient.is_starting();
        if is_deleted_for_good || !release.last_good().into_iter().chain(release.trial()).any(is_given) {
            return Ok(None);
        }
        let is_awaited = demand != Demand::Required && is_given(latest);
        let newest = if is_awaited { ContentId::default() } else { latest.id };
        if !is_given(revision) {
            return Ok(Some(self.left_out(revision, revision.id, newest)));
        }
        let undecided = || StageResolution { is_undecided: true, ..StageResolution::default() };
        Ok(Some(StageResolution { is_awaited, ..self.content_of(revision, newest)?.unwrap_or_else(undecided) }))
    }

    fn as_it_is(&self, staged: &StagedVersion, number: Option<u64>) -> StageResolution {
        self.showing(Shown::Latest, HeldRevision { id: staged.id, version: staged.version, newest: staged.id, number })
    }

    fn left_out(&self, revision: &Revision, id: ContentId, newest: ContentId) -> StageResolution {
        self.showing(
            Shown::Nothing,
            HeldRevision { id, version: revision.version, newest, number: Some(revision.number) },
        )
    }

    /// `None` until the content is read.
    fn content_of(&self, revision: &Revision, newest: ContentId) -> Result<Option<StageResolution>, Unaffordable> {
        let Some(KeptContent { values, version }) = self.contents.get(&revision.id) else {
            return if self.unaffordable == Some(revision.id) { Err(Unaffordable) } else { Ok(None) };
        };
        let version = revision.version.max(*version);
        let held = HeldRevision { id: revision.id, version, newest, number: Some(revision.number) };
        Ok(Some(self.showing(Shown::Revision(values.clone()), held)))
    }

    fn showing(&self, shown: Shown, held: HeldRevision) -> StageResolution {
        let witnesses = self.staging().zip(held.number).and_then(|(release, number)| release.witnesses_of(number));
        StageResolution { shown, held, witnesses, is_overdue: self.is_overdue, ..StageResolution::default() }
    }
}
