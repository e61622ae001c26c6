//! Diffs and merges sequences: the lines of a text, or the items of a list.

use std::hash::Hash;
use std::ops::Range;

use gix_imara_diff::{Algorithm, Diff, InternedInput, Interner};

/// A part of the old sequence, and the part of the new one that takes its place.
pub struct Hunk {
    pub old: Range<usize>,
    pub new: Range<usize>,
}

/// The hunks that git would find.
pub fn diff<T: Hash + Eq>(old: &[T], new: &[T]) -> Vec<Hunk> {
    let mut input = InternedInput { before: Vec::new(), after: Vec::new(), interner: Interner::new(old.len()) };
    input.update_before(old.iter());
    input.update_after(new.iter());
    let mut diff = Diff::compute(Algorithm::Myers, &input);
    diff.postprocess_no_heuristic(&input);
    let widen = |range: Range<u32>| range.start as usize..range.end as usize;
    diff.hunks().map(|hunk| Hunk { old: widen(hunk.before), new: widen(hunk.after) }).collect()
}

/// One side's change to the base.
struct Change<'a, T> {
    old: Range<usize>,
    new: &'a [T],
    /// All of the base that the change may have been made in. Among repeated items, a diff only guesses the place.
    reach: Range<usize>,
}

impl<T: Eq> Change<'_, T> {
    fn is_one_for_one(&self) -> bool {
        self.old.len() == 1 && self.new.len() == 1
    }

    fn equals(&self, other: &Self) -> bool {
        self.old == other.old && self.new == other.new
    }

    fn conflicts_with(&self, other: &Self) -> bool {
        let touches = self.old.start <= other.old.end && other.old.start <= self.old.end;
        let is_within_reach = self.reach.start < other.old.end && other.old.start < self.reach.end;
        !self.equals(other) && (is_within_reach || (touches && !(self.is_one_for_one() && other.is_one_for_one())))
    }
}

/// Changes conflict if they overlap or touch, as in `diff3`. The exception is neighbours that are each replaced one for
/// one, because those are separate settings in a config file.
pub fn merge<T: Hash + Eq + Copy>([base, ours, theirs]: [&[T]; 3]) -> Option<Vec<T>> {
    let (ours, theirs) = (changes(base, ours), changes(base, theirs));
    if any_conflict(&ours, &theirs) || any_conflict(&theirs, &ours) {
        return None;
    }
    let mut all: Vec<_> = ours.into_iter().chain(theirs).collect();
    all.sort_by_key(|change| change.old.start);
    all.dedup_by(|change, earlier| change.equals(earlier));
    let (mut merged, mut position) = (Vec::new(), 0);
    for change in all {
        merged.extend_from_slice(base.get(position..change.old.start)?);
        merged.extend_from_slice(change.new);
        position = change.old.end;
    }
    merged.extend_from_slice(&base[position..]);
    Some(merged)
}

fn any_conflict<T: Eq>(changes: &[Change<T>], others: &[Change<T>]) -> bool {
    changes.iter().any(|change| {
        let first_near = others.partition_point(|other| other.old.end < change.reach.start);
        let mut near = others[first_near..].iter().take_while(|other| other.old.start <= change.reach.end);
        near.any(|other| change.conflicts_with(other))
    })
}

fn changes<'a, T: Hash + Eq>(base: &[T], changed: &'a [T]) -> Vec<Change<'a, T>> {
    let (hunks, mut changes) = (diff(base, changed), Vec::new());
    for (index, Hunk { old, new }) in hunks.iter().enumerate() {
        if old.len() == new.len() {
            let one_for_one = |(at, with)| Change { old: at..at + 1, new: &changed[with..=with], reach: at..at + 1 };
            changes.extend(old.clone().zip(new.clone()).map(one_for_one));
            continue;
        }
        let unchanged_before = old.start - index.checked_sub(1).map_or(0, |previous| hunks[previous].old.end);
        let unchanged_after = hunks.get(index + 1).map_or(base.len(), |next| next.old.start) - old.end;
        let (up, down) = match (old.is_empty(), new.is_empty()) {
            (true, _) => slack(changed, new, unchanged_before, unchanged_after),
            (_, true) => slack(base, old, unchanged_before, unchanged_after),
            _ => (0, 0),
        };
        changes.push(Change { old: old.clone(), new: &changed[new.clone()], reach: old.start - up..old.end + down });
    }
    changes
}

/// How far an added or a removed run could move up and down, within these limits, and still give the same sequence.
fn slack<T: Eq>(items: &[T], run: &Range<usize>, most_up: usize, most_down: usize) -> (usize, usize) {
    let up = (1..=most_up).take_while(|step| items[run.start - step] == items[run.end - step]).count();
    let down = (0..most_down).take_while(|step| items[run.start + step] == items[run.end + step]).count();
    (up, down)
}
