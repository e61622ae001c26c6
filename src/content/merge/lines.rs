//! Merges text by line.

use std::collections::{HashMap, HashSet};

use super::data::{Id, count, id};
use super::sequence;
use crate::content::text::BYTE_ORDER_MARK;

pub fn split(text: &str) -> Vec<&str> {
    text.split_inclusive('\n').collect()
}

pub fn merge(texts: [&str; 3]) -> Option<String> {
    let lines = texts.map(split);
    let merged = sequence::merge(lines.each_ref().map(Vec::as_slice))?;
    // Git brings back a line that one side removed, if the other has moved it.
    let [base, ours, theirs] = lines.each_ref().map(|lines| count(lines.iter().map(|line| line.trim())));
    let was_removed = |line: &str| base.get(line) == Some(&1) && ours.contains_key(line) != theirs.contains_key(line);
    let has_words = |line: &&str| line.contains(char::is_alphanumeric);
    (!merged.iter().map(|line| line.trim()).filter(has_words).any(was_removed)).then(|| merged.concat())
}

/// Whether a comment that a side wrote right above a setting stands above another in `merged`.
pub fn moves_a_comment(merged: &str, [base, ours, theirs]: [&str; 3]) -> bool {
    let (known, result) = (count(base.lines().map(str::trim)), comments_with_subjects(merged));
    let result: HashSet<_> = result.into_iter().collect();
    let written = [ours, theirs].into_iter().flat_map(comments_with_subjects);
    written.filter(|(comment, _)| !known.contains_key(comment)).any(|pair| !result.contains(&pair))
}

/// Each comment line with the key, or else the line, that follows it with no blank line between.
fn comments_with_subjects(text: &str) -> Vec<(&str, Id)> {
    let (mut pairs, mut subject) = (Vec::new(), None);
    for line in text.lines().rev().map(str::trim) {
        if is_comment(line) {
            if let Some(subject) = subject {
                pairs.push((line, subject));
            }
        } else {
            let name = key_of(line).unwrap_or_else(|| line.trim_end_matches(',').into());
            subject = line.contains(char::is_alphanumeric).then(|| id(name));
        }
    }
    pairs
}

fn is_comment(line: &str) -> bool {
    line.starts_with(['#', ';']) || line.starts_with("//")
}

/// Whether a block of `merged` repeats a key more often than it does on either side.
pub fn repeats_a_key(merged: &str, [_, ours, theirs]: [&str; 3]) -> bool {
    let sides = [ours, theirs].map(repeats);
    let is_new = |(key, count): (Id, usize)| sides.iter().all(|side| side.get(&key).is_none_or(|had| *had < count));
    repeats(merged).into_iter().any(is_new)
}

/// The lines that open a block, and the keys that are in it so far.
struct Block {
    path: Id,
    indent: Option<usize>,
    keys: HashMap<Id, usize>,
}

/// The number of repeats, by block and key. A block is a `[section]`, or the lines that are indented below a line.
fn repeats(text: &str) -> HashMap<Id, usize> {
    let block = |path, indent| Block { path, indent, keys: HashMap::new() };
    let (mut open, mut repeats) = (vec![block(id(""), None)], HashMap::new());
    for line in text.trim_start_matches(BYTE_ORDER_MARK).lines() {
        let (content, indent) = (line.trim(), line.len() - line.trim_start().len());
        if content.is_empty() || is_comment(content) {
            continue;
        }
        if content.starts_with('[') && content.ends_with(']') && indent == 0 {
            open = vec![block(id(content), None)];
            continue;
        }
        while open.pop_if(|block| block.indent >= Some(indent)).is_some() {}
        let Some(parent) = open.last_mut() else { continue };
        let key = key_of(content);
        if let Some(key) = &key {
            let count = parent.keys.entry(id(key)).or_default();
            *count += 1;
            if *count > 1 {
                *repeats.entry(id((parent.path, key))).or_default() += 1;
            }
        }
        // A setting with a value opens no block, so a stray space before the next line does not hide a repeat.
        if key.is_none() || content.ends_with([':', '=', '{', '[', '(']) {
            let path = id((parent.path, content));
            open.push(block(path, Some(indent)));
        }
    }
    repeats
}

/// The key of a `key = value` or `key: value` line.
pub fn key_of(line: &str) -> Option<String> {
    let (key, rest) = line.split_at(line.find(['=', ':'])?);
    let key = key.trim().trim_start_matches("export ").trim_matches(['"', '\'']);
    (!key.is_empty() && !key.starts_with("- ") && !rest.starts_with("://")).then(|| key.to_lowercase())
}
