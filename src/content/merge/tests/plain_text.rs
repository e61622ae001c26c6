//! Random text, judged by `git merge-file`.

use std::fs;
use std::process::Command;

use fastrand::Rng;
use proptest::prelude::*;

use super::merged;
use crate::content::testing::seeded;

fn merged_by_git(base: &str, ours: &str, theirs: &str) -> Option<String> {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in [("base", base), ("ours", ours), ("theirs", theirs)] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let mut git = Command::new("git");
    git.args(["merge-file", "-p", "ours", "base", "theirs"]).current_dir(&folder).env("GIT_CONFIG_GLOBAL", "/dev/null");
    let output = git.output().expect("this test needs git");
    assert!(output.status.code().is_some_and(|conflicts| conflicts < 128), "{output:?}");
    output.status.success().then(|| String::from_utf8(output.stdout).unwrap())
}

/// Git's result once a line that no side changes stands between any two, so that no two changes are neighbours.
fn merged_with_neighbours_apart(base: &[Line], ours: &[Line], theirs: &[Line]) -> Option<String> {
    let apart = |lines: &[Line]| -> String {
        let mark = |line: &Line| line.origin.map(|origin| format!("mark {origin}\n")).unwrap_or_default();
        lines.iter().map(|line| format!("{}{}\n", mark(line), line.text)).collect()
    };
    let merged = merged_by_git(&apart(base), &apart(ours), &apart(theirs))?;
    Some(merged.split_inclusive('\n').filter(|line| !line.starts_with("mark ")).collect())
}

#[derive(Clone)]
struct Line {
    text: String,
    /// Its place in the base, also if it has been replaced since.
    origin: Option<usize>,
}

fn text(lines: &[Line]) -> String {
    lines.iter().map(|line| format!("{}\n", line.text)).collect()
}

/// With one kind of edit it only replaces lines. With three it also adds and removes some.
fn edited(random: &mut Rng, base: &[Line], mut new_line: impl FnMut(&mut Rng) -> String, kinds: u8) -> Vec<Line> {
    let mut lines = base.to_vec();
    for _ in 0..random.usize(1..=3) {
        let place = random.usize(..=lines.len());
        match random.u8(..kinds) {
            0 if place < lines.len() => lines[place].text = new_line(random),
            1 => (0..random.usize(1..=3))
                .for_each(|_| lines.insert(place, Line { text: new_line(random), origin: None })),
            2 => drop(lines.drain(place..lines.len().min(place + random.usize(1..=3)))),
            _ => {}
        }
    }
    lines
}

fn versions(seed: u64, new_line: impl Fn(&mut Rng) -> String, kinds: u8) -> [Vec<Line>; 3] {
    let mut random = Rng::with_seed(seed);
    let base: Vec<_> = (0..random.usize(..24)).map(|n| Line { text: new_line(&mut random), origin: Some(n) }).collect();
    let [ours, theirs] = [(); 2].map(|()| edited(&mut random, &base, &new_line, kinds));
    [base, ours, theirs]
}

fn unique_line(random: &mut Rng) -> String {
    format!("line {}", random.u64(..))
}

/// Whether git finds, between the base and each side, a hunk with as many lines before as after.
fn both_replace_one_for_one(base: &str, sides: [&str; 2]) -> bool {
    sides.iter().all(|side| {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("base"), base).unwrap();
        fs::write(folder.path().join("side"), side).unwrap();
        let mut git = Command::new("git");
        git.args(["diff", "--no-index", "--no-indent-heuristic", "--unified=0", "base", "side"]);
        let diff = git.current_dir(&folder).env("GIT_CONFIG_GLOBAL", "/dev/null").output().unwrap().stdout;
        String::from_utf8(diff).unwrap().lines().filter(|line| line.starts_with("@@")).any(|header| {
            let mut lengths = header.split(' ').skip(1).map(|range| range.split_once(',').map_or("1", |(_, n)| n));
            lengths.next() == lengths.next()
        })
    })
}

proptest! {
    #![proptest_config(seeded(400))]

    /// Repeated lines are where diffs can disagree.
    #[test]
    fn text_of_few_different_lines_merges_as_git_does_or_conflicts(seed: u64, different in 2..8u8) {
        let [base, ours, theirs] = versions(seed, |random| format!("w{}", random.u8(..different)), 3).map(|lines| text(&lines));
        if let Some(result) = merged("a.txt", &base, &ours, &theirs) {
            match merged_by_git(&base, &ours, &theirs) {
                Some(by_git) => prop_assert_eq!(result, by_git),
                None => prop_assert!(both_replace_one_for_one(&base, [&ours, &theirs]), "{:?}", [base, ours, theirs]),
            }
        }
    }

    #[test]
    fn text_of_distinct_lines_merges_wherever_git_does(seed: u64) {
        let [base, ours, theirs] = versions(seed, unique_line, 3).map(|lines| text(&lines));
        let (result, by_git) = (merged("a.txt", &base, &ours, &theirs), merged_by_git(&base, &ours, &theirs));
        prop_assert!(result == by_git || (by_git.is_none() && both_replace_one_for_one(&base, [&ours, &theirs])));
    }

    #[test]
    fn lines_replaced_one_for_one_merge_as_if_they_were_apart(seed: u64) {
        let [base, ours, theirs] = versions(seed, unique_line, 1);
        let result = merged("a.txt", &text(&base), &text(&ours), &text(&theirs));
        prop_assert_eq!(result, merged_with_neighbours_apart(&base, &ours, &theirs));
    }
}
