//! One version of a ConfigMap.

use std::collections::BTreeSet;

use super::{Key, Receipts, Value, Values};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Snapshot {
    /// Its `resourceVersion`.
    pub version: String,
    pub immutable: bool,
    /// `data` and `binaryData` together.
    pub values: Values,
    /// The keys that are in `binaryData`.
    pub binary: BTreeSet<Key>,
    pub receipts: Receipts,
}

impl Snapshot {
    /// The value as text, if a commit would put it in `data` under this key.
    pub fn as_text<'a>(&self, key: &Key, value: &'a Value) -> Option<&'a str> {
        value.text().filter(|_| !self.binary.contains(key))
    }
}
