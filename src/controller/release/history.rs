//! Adds each version of a ConfigMap to its release. This is pure.

use std::collections::BTreeSet;

use crate::content::release::{Annotations, Outcome, Progress, Release, Revision};
use crate::content::{Key, Values};

const LARGEST_HISTORY: u64 = 16 << 20;
const MOST_LISTED_KEYS: usize = 10;
/// Past this many changed keys, every consumer is taken to be affected.
const MOST_COMPARED_KEYS: usize = 100;

/// One version of a ConfigMap.
pub struct Edit<'a> {
    pub uid: &'a str,
    pub version: &'a str,
    pub id: &'a str,
    pub annotations: &'a Annotations,
}

/// What only the contents can tell of a new revision.
#[derive(Default)]
pub struct Details {
    pub time: String,
    pub manager: String,
    pub bytes: u64,
    /// Since the revision before.
    pub changed_keys: BTreeSet<Key>,
    /// `None` if the last good content is gone.
    pub keys_since_good: Option<BTreeSet<Key>>,
}

pub fn differing_keys(a: &Values, b: &Values) -> BTreeSet<Key> {
    a.keys().chain(b.keys()).filter(|key| a.get(*key) != b.get(*key)).cloned().collect()
}

/// `details` must be given if the content differs from that of the latest revision.
pub fn record(release: &mut Release, edit: &Edit, details: Option<Details>) {
    let promotion = edit.annotations.promotion().ok().flatten();
    let promoted = promotion.filter(|promotion| promotion.stage.is_none() && release.honours(promotion));
    let is_promoted = promoted.as_ref().is_some_and(|promotion| promotion.id == edit.id);
    // An undo or a promotion may have come and gone unseen. Nodes have followed it.
    let unseen = promoted.filter(|_| !is_promoted).map(|promotion| promotion.id);
    if let Some(revision) = release.revisions.iter_mut().rfind(|revision| Some(&revision.id) == unseen.as_ref()) {
        (revision.outcome, release.good) = (Outcome::Complete, revision.number);
    }
    let is_good = is_promoted
        || !(release.staged && edit.annotations.is_staged())
        || release.last_good().is_none_or(|good| good.id == edit.id);
    if let Some(details) = details {
        add_revision(release, edit, details, is_promoted);
    }
    if is_good {
        complete(release);
    }
    release.staged = edit.annotations.is_staged();
    (release.config_map_uid, release.config_map_version) = (edit.uid.into(), edit.version.into());
    // A mistake in the annotation must not cost any history.
    trim(release, edit.annotations.history().ok());
}

fn add_revision(release: &mut Release, edit: &Edit, details: Details, is_undo: bool) {
    let Details { time, manager, bytes, changed_keys, keys_since_good } = details;
    if is_undo {
        let after_restored = release.position_of_complete(edit.id).map(|position| position + 1);
        let first = after_restored.unwrap_or(release.revisions.len().saturating_sub(1));
        for revision in release.revisions[first..].iter_mut().filter(|revision| revision.outcome == Outcome::Complete) {
            revision.outcome = Outcome::Undone;
        }
    }
    if let Some(previous) = release.revisions.last_mut() {
        if previous.outcome == Outcome::Releasing {
            previous.outcome = Outcome::Superseded;
        }
        release.previous_version.clone_from(&previous.version);
    }
    if let Some(unfinished) = release.progress.take().filter(|progress| !progress.pods.is_empty()) {
        release.suspects = unfinished.pods.into_iter().map(|pod| pod.uid).collect();
    }
    release.revisions.push(Revision {
        number: release.latest().map_or(0, |previous| previous.number) + 1,
        id: edit.id.into(),
        version: edit.version.into(),
        time,
        manager,
        changed_key_count: changed_keys.len(),
        changed_keys: changed_keys.into_iter().take(MOST_LISTED_KEYS).collect(),
        bytes,
        outcome: Outcome::Releasing,
        failure: String::new(),
    });
    let keys = keys_since_good.filter(|keys| keys.len() <= MOST_COMPARED_KEYS).map(Vec::from_iter);
    release.progress = Some(Progress { stage: 1, keys, ..Progress::default() });
}

/// Makes the latest revision the good one.
pub fn complete(release: &mut Release) {
    let Some(latest) = release.revisions.last_mut() else { return };
    (latest.outcome, release.good) = (Outcome::Complete, latest.number);
    let was_staged = release.progress.take().is_some_and(|progress| !progress.pods.is_empty());
    if was_staged {
        release.suspects.clear();
    }
}

/// The last good revision and the latest always stay.
fn trim(release: &mut Release, most: Option<usize>) {
    let Release { revisions, good, .. } = release;
    while revisions.len() > most.unwrap_or(100)
        || revisions.iter().map(|revision| revision.bytes).sum::<u64>() > LARGEST_HISTORY
    {
        let Some(oldest) = revisions[..revisions.len() - 1].iter().position(|revision| revision.number != *good) else {
            return;
        };
        revisions.remove(oldest);
    }
}
