//! The value of a parsed file, apart from how it is written, and the merge of three such values.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

use super::sequence;
use crate::content::document::DEEPEST;

/// Bounds the memory of a merge. An alias counts as all that it stands for.
pub const MOST_VALUES: usize = 100_000;

/// A hash that stands for a key, a list item or a whole value. It never leaves the process.
pub type Id = u64;

pub fn id(of: impl Hash) -> Id {
    let mut hasher = DefaultHasher::new();
    of.hash(&mut hasher);
    hasher.finish()
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unreadable {
    /// The text is not in this format.
    Syntax,
    /// The text repeats a key, or is past a limit. Merging its lines would be no safer.
    Unmergeable,
}

/// The result of merging base, ours and theirs, if at most one side made a change, or both made the same.
pub fn one_sided<T: PartialEq>([base, ours, theirs]: [T; 3]) -> Option<T> {
    if ours == base || ours == theirs { Some(theirs) } else { (theirs == base).then_some(ours) }
}

/// A scalar, a map or a list. It is cheap to clone and to compare.
#[derive(Clone)]
pub struct Data {
    hash: Id,
    /// What tells it from the other items of a list.
    name: Option<Id>,
    collection: Option<Rc<Collection>>,
}

struct Collection {
    is_list: bool,
    /// A map's entries by key, sorted. A list's items in order, by name or else by whole value.
    items: Vec<(Id, Data)>,
    values: usize,
    depth: usize,
}

impl PartialEq for Data {
    fn eq(&self, other: &Self) -> bool {
        self.hash == other.hash
    }
}

impl Data {
    pub fn scalar(content: impl Hash) -> Self {
        Self { hash: id(content), name: None, collection: None }
    }

    /// In a list, `NAME=value` and `--name=value` are settings that have a name.
    pub fn string(text: &str) -> Self {
        let is_name = |name: &&str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
        let name = text.split_once('=').map(|(name, _)| name).filter(is_name);
        Self { name: name.map(|name| id(("setting", name))), ..Self::scalar(("string", text)) }
    }

    /// Fails if a key is repeated, since programs differ in which of the two counts.
    pub fn map<K: AsRef<str>>(entries: impl IntoIterator<Item = (K, Self)>) -> Result<Self, Unreadable> {
        let (mut items, mut naming, mut has_name) = (Vec::new(), Vec::new(), false);
        for (key, value) in entries {
            let key = key.as_ref();
            let name = match &value.collection {
                Some(_) => value.name.filter(|_| key == "metadata"),
                None => is_name(key).then_some(value.hash),
            };
            has_name |= name.is_some();
            let qualifier = matches!(key, "kind" | "namespace" | "type").then_some(value.hash);
            naming.extend(name.or(qualifier).map(|part| (id(key), part)));
            items.push((id(key), value));
        }
        items.sort_by_key(|(key, _)| *key);
        if items.windows(2).any(|pair| pair[0].0 == pair[1].0) {
            return Err(Unreadable::Unmergeable);
        }
        naming.sort_unstable();
        Self::collect(false, items, has_name.then(|| id(naming)))
    }

    pub fn list(items: Vec<Self>) -> Result<Self, Unreadable> {
        let name = |item: &Self| item.name;
        let counts = count(items.iter().filter_map(name));
        let item_id = |item: &Self| name(item).filter(|name| counts[name] == 1).unwrap_or(item.hash);
        Self::collect(true, items.into_iter().map(|item| (item_id(&item), item)).collect(), None)
    }

    fn collect(is_list: bool, items: Vec<(Id, Self)>, name: Option<Id>) -> Result<Self, Unreadable> {
        let inner = || items.iter().filter_map(|(_, item)| item.collection.as_deref());
        let values = items.len() + inner().map(|inner| inner.values).sum::<usize>();
        let depth = 1 + inner().map(|inner| inner.depth).max().unwrap_or(0);
        if values > MOST_VALUES || depth > DEEPEST {
            return Err(Unreadable::Unmergeable);
        }
        let hashed = |(key, item): &(Id, Self)| (if is_list { 0 } else { *key }, item.hash);
        let hash = id((is_list, items.iter().map(hashed).collect::<Vec<_>>()));
        Ok(Self { hash, name, collection: Some(Rc::new(Collection { is_list, items, values, depth })) })
    }

    pub fn is_collection(&self) -> bool {
        self.collection.is_some()
    }

    pub fn hash(&self) -> Id {
        self.hash
    }

    /// For a list, what stands for each item.
    pub fn item_ids(&self) -> impl Iterator<Item = Id> {
        self.collection.iter().flat_map(|collection| collection.ids())
    }

    /// `None` is a conflict.
    pub fn merge(versions: [&Self; 3]) -> Option<Self> {
        Self::merge_at(versions, true)
    }

    fn merge_at(versions: [&Self; 3], is_root: bool) -> Option<Self> {
        if let Some(value) = one_sided(versions) {
            return Some(value.clone());
        }
        let collections @ [base, ours, theirs] = alike(versions)?;
        if !is_root && !base.is_list && (base.is_replaced_by(ours) || base.is_replaced_by(theirs)) {
            return None;
        }
        let mut merged = BTreeMap::new();
        for (key, values) in side_by_side(collections) {
            let value = match (one_sided(values), values) {
                (Some(value), _) => value.cloned(),
                (None, [Some(base), Some(ours), Some(theirs)]) => Some(Self::merge_at([base, ours, theirs], false)?),
                // One side changed what the other deleted, or both added it differently.
                _ => return None,
            };
            if let Some(value) = value {
                merged.insert(key, value);
            }
        }
        // Each side has kept only what the other removed. Neither wrote an empty file.
        if is_root && merged.is_empty() {
            return None;
        }
        let items = if base.is_list {
            merge_order(collections)?.into_iter().map(|id| Some((id, merged.get(&id)?.clone()))).collect()
        } else {
            Some(merged.into_iter().collect())
        };
        Self::collect(base.is_list, items?, None).ok()
    }

    /// Whether `next` has, somewhere, exactly what `saved` had there, although `current` has something else.
    pub fn is_undone(versions @ [saved, current, next]: [&Self; 3]) -> bool {
        if saved == current || next == saved {
            return saved != current;
        }
        let Some(collections @ [saved, ..]) = alike(versions) else { return false };
        let all = side_by_side(collections);
        // A changed item without a name looks like one removed and one added, and so does a further change to it.
        let may_be_a_change =
            saved.is_list && all.values().any(|[saved, current, _]| saved.is_some() && current.is_none());
        all.into_values().any(|values| match values {
            [Some(saved), Some(current), Some(next)] => Self::is_undone([saved, current, next]),
            [Some(saved), None, Some(next)] => saved == next,
            [None, Some(_), None] => !may_be_a_change,
            _ => false,
        })
    }
}

impl Collection {
    fn ids(&self) -> impl Iterator<Item = Id> {
        self.items.iter().map(|(id, _)| *id)
    }

    /// Whether `other` has keys, and none of this map's.
    fn is_replaced_by(&self, other: &Self) -> bool {
        let is_ours = |key| self.items.binary_search_by_key(&key, |(key, _)| *key).is_ok();
        !self.items.is_empty() && !other.items.is_empty() && !other.ids().any(is_ours)
    }
}

fn is_name(key: &str) -> bool {
    let lower = key.to_ascii_lowercase();
    matches!(&*lower, "id" | "key") || lower.ends_with("name") || lower.ends_with("_id") || key.ends_with("Id")
}

/// The three, if all are maps or all are lists.
fn alike([base, ours, theirs]: [&Data; 3]) -> Option<[&Collection; 3]> {
    let all = [base.collection.as_deref()?, ours.collection.as_deref()?, theirs.collection.as_deref()?];
    all.iter().all(|one| one.is_list == all[0].is_list).then_some(all)
}

fn side_by_side(collections: [&Collection; 3]) -> BTreeMap<Id, [Option<&Data>; 3]> {
    let mut all = BTreeMap::<_, [_; 3]>::new();
    for (version, collection) in collections.iter().enumerate() {
        for (id, value) in &collection.items {
            all.entry(*id).or_default()[version] = Some(value);
        }
    }
    all
}

fn merge_order(lists: [&Collection; 3]) -> Option<Vec<Id>> {
    let ids = lists.map(|list| list.ids().collect::<Vec<_>>());
    let merged = sequence::merge(ids.each_ref().map(Vec::as_slice))?;
    let counts = ids.each_ref().map(|ids| count(ids.iter().copied()));
    let counts_of = |id| counts.each_ref().map(|counts| counts.get(id).copied().unwrap_or(0));
    let (all, merged_counts) = (ids.iter().flatten().collect::<BTreeSet<_>>(), count(merged.iter().copied()));

    // The counts disagree if both sides added or moved an item to different places, or one moved what the other
    // removed.
    let counts_agree = all.iter().all(|id| one_sided(counts_of(id)) == Some(*merged_counts.get(id).unwrap_or(&0)));
    // An item that is gone from both sides may live on in one, changed and moved.
    let both_removed = all.iter().any(|id| matches!(counts_of(id), [(1..), 0, 0]));
    let one_added = all.iter().any(|id| matches!(counts_of(id), [0, 0, (1..)] | [0, (1..), 0]));
    (counts_agree && !(both_removed && one_added)).then_some(merged)
}

pub fn count<T: Hash + Eq>(items: impl IntoIterator<Item = T>) -> HashMap<T, usize> {
    let mut counts = HashMap::new();
    for item in items {
        *counts.entry(item).or_default() += 1;
    }
    counts
}
