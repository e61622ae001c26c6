//! Merges text by line.

use std::collections::HashMap;

use super::data::{Id, id};
use super::sequence;

pub fn split(text: &str) -> Vec<&str> {
    text.split_inclusive('\n').collect()
}

pub fn merge(texts: [&str; 3]) -> Option<String> {
    let lines = texts.map(split);
    Some(sequence::merge(lines.each_ref().map(Vec::as_slice))?.concat())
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
    for line in text.trim_start_matches(super::BYTE_ORDER_MARK).lines() {
        let (content, indent) = (line.trim(), line.len() - line.trim_start().len());
        if content.is_empty() || content.starts_with(['#', ';']) || content.starts_with("//") {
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
