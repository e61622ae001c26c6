//! Three-way merge of one text value, by line.
//!
//! Unlike `diff3`, changes to neighbouring lines merge: config files hold one setting per line, and two settings do
//! not overlap by being next to each other.

use std::ops::Range;
use std::time::{Duration, Instant};

use serde::de::IgnoredAny;
use similar::{Algorithm, DiffTag};

use super::Value;
use super::oversize::CONFIG_MAP_LIMIT;

/// Past this a diff gets coarser, which can turn a merge into an overlap but never into a wrong result.
const DIFF_TIME: Duration = Duration::from_secs(1);
/// Bounds the memory of a diff.
const MOST_LINES: usize = 200_000;
const LARGEST_VALUE: u64 = 2 * CONFIG_MAP_LIMIT;

/// Both sides' changes to `base` together, or `None` if they overlap.
pub fn merge(base: &Value, ours: &Value, theirs: &Value) -> Option<Value> {
    if ours == base || ours == theirs {
        return Some(theirs.clone());
    }
    if theirs == base {
        return Some(ours.clone());
    }
    let merged = merge_lines(&Lines::of(base)?, &Lines::of(ours)?, &Lines::of(theirs)?)?;
    let (ours, theirs) = (ours.text()?, theirs.text()?);
    let formats: [fn(&str) -> bool; 2] = [is_json, is_yaml];
    let breaks_a_format = formats.iter().any(|parses| !parses(&merged) && parses(ours) && parses(theirs));
    (!breaks_a_format).then(|| Value::new(merged.into_bytes()))
}

/// Finds the earlier version from which `edit` was evidently made, in ignorance of `current`.
///
/// `sed -i` reads a file and replaces it a moment later. If an update lands in between, the edit seems to undo that
/// update exactly, while it changes other lines too. That is the evidence asked for here.
pub fn stale_ancestor<'a>(
    edit: &Value,
    current: &Value,
    earlier: impl IntoIterator<Item = &'a Value>,
) -> Option<&'a Value> {
    let mut earlier = earlier.into_iter().peekable();
    earlier.peek()?;
    let (edit_lines, current_lines) = (Lines::of(edit)?, Lines::of(current)?);
    let direct = distance(&current_lines, &edit_lines);
    let on_the_way = |version: &'a Value| {
        let lines = Lines::of(version)?;
        let own_change = distance(&lines, &edit_lines);
        (own_change < direct && own_change + distance(&lines, &current_lines) == direct)
            .then_some((own_change, version))
    };
    let (own_change, ancestor) = earlier.filter_map(on_the_way).min_by_key(|&(own_change, _)| own_change)?;
    // With no change of its own, the edit is a deliberate return to the earlier version.
    (own_change > 0 && merge(ancestor, edit, current).is_some()).then_some(ancestor)
}

/// The final newline is kept apart, so that adding a line does not count as changing the one before it.
struct Lines<'a> {
    lines: Vec<&'a str>,
    final_newline: bool,
}

impl<'a> Lines<'a> {
    fn of(value: &'a Value) -> Option<Self> {
        let text = value.text().filter(|_| value.size() <= LARGEST_VALUE)?;
        let lines: Vec<_> = text.split_terminator('\n').take(MOST_LINES + 1).collect();
        (lines.len() <= MOST_LINES).then(|| Self { lines, final_newline: text.is_empty() || text.ends_with('\n') })
    }
}

/// Lines of the base, and what takes their place.
#[derive(PartialEq)]
struct Hunk<'a> {
    replaced: Range<usize>,
    lines: &'a [&'a str],
}

fn hunks<'a>(base: &Lines, changed: &'a Lines<'a>) -> Vec<Hunk<'a>> {
    let (old, new) = (&base.lines, &changed.lines);
    let operations =
        similar::capture_diff_slices_deadline(Algorithm::Myers, old, new, Some(Instant::now() + DIFF_TIME));
    let mut hunks = Vec::new();
    // Positions come from the unchanged runs alone, so each hunk is all that lies between two of them.
    let unchanged =
        operations.iter().filter(|op| op.tag() == DiffTag::Equal).map(|op| (op.old_range(), op.new_range()));
    let (mut old_start, mut new_start) = (0, 0);
    for (old_run, new_run) in unchanged.chain([(old.len()..old.len(), new.len()..new.len())]) {
        if old_start < old_run.start || new_start < new_run.start {
            hunks.push(Hunk { replaced: old_start..old_run.start, lines: &new[new_start..new_run.start] });
        }
        (old_start, new_start) = (old_run.end, new_run.end);
    }
    hunks
}

fn distance(from: &Lines, to: &Lines) -> usize {
    hunks(from, to).iter().map(|hunk| hunk.replaced.len() + hunk.lines.len()).sum()
}

fn merge_lines(base: &Lines, ours: &Lines, theirs: &Lines) -> Option<String> {
    let mut all = hunks(base, ours);
    all.extend(hunks(base, theirs));
    all.sort_by_key(|hunk| (hunk.replaced.start, hunk.replaced.end));
    all.dedup();
    if all.windows(2).any(|pair| overlap(&pair[0], &pair[1])) {
        return None;
    }
    let mut lines = Vec::new();
    let mut position = 0;
    for hunk in &all {
        lines.extend_from_slice(&base.lines[position..hunk.replaced.start]);
        lines.extend_from_slice(hunk.lines);
        position = hunk.replaced.end;
    }
    lines.extend_from_slice(&base.lines[position..]);
    let final_newline =
        if ours.final_newline == base.final_newline { theirs.final_newline } else { ours.final_newline };
    if final_newline && !lines.is_empty() {
        lines.push("");
    }
    Some(lines.join("\n"))
}

fn overlap(first: &Hunk, second: &Hunk) -> bool {
    let touching = first.replaced.end == second.replaced.start;
    // Both sides may have added the same lines where they meet, and those must not be doubled.
    first.replaced.end > second.replaced.start
        || first.replaced == second.replaced
        || (touching && ends_as_begins(first.lines, second.lines))
}

/// Whether `first` ends with some beginning of `second`. Knuth, Morris and Pratt's way keeps the time linear.
fn ends_as_begins(first: &[&str], second: &[&str]) -> bool {
    // For each beginning of `second`, the longest shorter one that it ends with.
    let mut fallback = vec![0; second.len()];
    let extend = |mut matched: usize, line, fallback: &[usize]| {
        while matched > 0 && second.get(matched) != Some(line) {
            matched = fallback[matched - 1];
        }
        matched + usize::from(second.get(matched) == Some(line))
    };
    for at in 1..second.len() {
        fallback[at] = extend(fallback[at - 1], &second[at], &fallback);
    }
    first.iter().fold(0, |matched, line| extend(matched, line, &fallback)) > 0
}

fn is_json(text: &str) -> bool {
    serde_json::from_str::<IgnoredAny>(text.trim_start_matches('\u{feff}')).is_ok()
}

/// Also catches a key that both sides added to one mapping, in JSON too.
fn is_yaml(text: &str) -> bool {
    serde_saphyr::from_str_multiple::<IgnoredAny, Vec<_>>(text).is_ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::content::testing::{seeded, value};

    fn merged(base: &str, ours: &str, theirs: &str) -> Option<String> {
        let result = merge(&value(base), &value(ours), &value(theirs));
        assert_eq!(result, merge(&value(base), &value(theirs), &value(ours)), "the sides are alike");
        result.map(|merged| merged.text().unwrap().to_owned())
    }

    #[test]
    fn the_longest_runs_of_one_line_merge() {
        let (base, run) = (value("a\nb\n"), "x\n".repeat(199_000));
        let merged = merge(&base, &value(&format!("{run}y\nb\n")), &value(&format!("a\n{run}")));
        assert_eq!(merged, Some(value(&format!("{run}y\n{run}"))));
    }

    proptest! {
        #![proptest_config(seeded(2048))]
        #[test]
        fn a_shared_seam_is_found_as_by_trying_every_length(first in "[ab]{0,8}", second in "[ab]{0,8}") {
            let expected = (1..=second.len()).any(|count| first.ends_with(&second[..count]));
            let [first, second] = [&first, &second].map(|text| text.matches(|_| true).collect::<Vec<_>>());
            prop_assert_eq!(ends_as_begins(&first, &second), expected);
        }
    }

    #[test]
    fn changes_to_different_lines_merge() {
        for (base, ours, theirs, expected) in [
            ("a\nb\nc\n", "A\nb\nc\n", "a\nb\nC\n", "A\nb\nC\n"),
            ("a\nb\n", "A\nb\n", "a\nB\n", "A\nB\n"),
            ("a\nb\n", "b\n", "a\nb\nc\n", "b\nc\n"),
            ("a\nb\n", "a\nB\n", "a\nx\nb\n", "a\nx\nB\n"),
            ("a\r\nb\r\n", "A\r\nb\r\n", "a\r\nB\r\n", "A\r\nB\r\n"),
            ("a\nb", "a\nB", "a\nb\nc", "a\nB\nc"),
            ("a\nb\n", "a\nb", "a\nb\nc\n", "a\nb\nc"),
            ("a\nb\nc\n", "A\nb\nC\n", "A\nb\nc\n", "A\nb\nC\n"),
        ] {
            assert_eq!(merged(base, ours, theirs).as_deref(), Some(expected));
        }
    }

    #[test]
    fn changes_to_the_same_place_overlap() {
        for (base, ours, theirs) in [
            ("a\n", "b\n", "c\n"),
            ("a\nb\n", "a\n", "a\nB\n"),
            ("a\n", "a\nb\n", "a\nc\n"),
            ("a\nb\nc\nd\n", "a\nd\n", "a\nb\nx\nc\nd\n"),
            ("a\nb\n", "A\nx\nb\n", "a\nx\nb\n"),
            ("a\nb\n", "a\nb\nx\ny\n", "a\nB\nx\ny\n"),
        ] {
            assert_eq!(merged(base, ours, theirs), None, "{ours:?} and {theirs:?}");
        }
    }

    #[test]
    fn a_merge_that_would_break_json_or_yaml_is_an_overlap() {
        assert_eq!(merged("[\n1,\n2\n]\n", "[\n1\n]\n", "[\n1,\n2\n,3\n]\n").as_deref(), Some("[\n1\n,3\n]\n"));
        assert_eq!(merged("[\n1\n]\n", "[\n]\n", "[\n1\n,2\n]\n"), None);
        assert_eq!(merged("a: 1\nb: 2\n", "c: 3\na: 1\nb: 2\n", "a: 1\nb: 2\nc: 4\n"), None);
        assert_eq!(merged("a: &x 1\nb: 2\n", "a: 1\nb: 2\n", "a: &x 1\nb: *x\n"), None);
        assert_eq!(
            merged("{\n\"a\":1,\n\"b\":2\n}", "{\n\"c\":3,\n\"a\":1,\n\"b\":2\n}", "{\n\"a\":1,\n\"c\":4,\n\"b\":2\n}"),
            None
        );
    }

    #[test]
    fn bytes_that_are_not_text_merge_only_as_a_whole() {
        let [base, ours, theirs] =
            [b"\xff\na\nb\n", b"\xff\nA\nb\n", b"\xff\na\nB\n"].map(|bytes| Value::new(bytes.to_vec()));
        assert_eq!(merge(&base, &ours, &theirs), None);
        assert_eq!(merge(&base, &ours, &base), Some(ours));
    }

    #[test]
    fn an_edit_made_from_an_earlier_version_is_recognised() {
        let earlier = [value("a\nb\nc\n"), value("A\nb\nc\n")];
        let ancestor = |edit: &str| stale_ancestor(&value(edit), &value("A\nB\nc\n"), &earlier);
        assert_eq!(ancestor("a\nb\nC\n"), Some(&earlier[0]));
        assert_eq!(ancestor("A\nb\nC\n"), Some(&earlier[1]));
        for deliberate in ["A\nB\nC\n", "A\nb\nc\n", "a\nb\nc\n", "A\nX\nc\n", "new\n"] {
            assert_eq!(ancestor(deliberate), None, "{deliberate:?}");
        }
    }

    proptest! {
        #![proptest_config(seeded(512))]
        #[test]
        fn settings_changed_by_one_side_each_all_arrive(sides in prop::collection::vec(0..3usize, 1..12)) {
            let text = |changed: &[usize]| -> String {
                sides.iter().enumerate().map(|(line, side)| format!("k{line}={}\n", changed.contains(side))).collect()
            };
            prop_assert_eq!(merged(&text(&[]), &text(&[1]), &text(&[2])), Some(text(&[1, 2])));
        }

        #[test]
        fn a_merge_keeps_every_new_line_and_invents_none(
            base in "([abc]\n){0,6}", ours in "([abcx]\n){0,6}", theirs in "([abcy]\n){0,6}",
        ) {
            if let Some(result) = merged(&base, &ours, &theirs) {
                prop_assert_eq!(result.matches('x').count(), ours.matches('x').count());
                prop_assert_eq!(result.matches('y').count(), theirs.matches('y').count());
                prop_assert!(result.lines().all(|line| ours.contains(line) || theirs.contains(line)));
            }
        }
    }
}
