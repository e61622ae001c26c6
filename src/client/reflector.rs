//! Keeps a summary of every object of a kind, and never the objects. A namespace whose summaries take too much memory
//! is left out, so that it cannot cost the others theirs.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use tokio::sync::{SetOnce, watch};

use super::error::ApiError;
use super::watch::{ApiEndpoint, Object, ObjectChange, Scope, WatchObserver};
use crate::model::ResourceVersion;
use crate::support::{AbortOnDropHandle, lock, now, restart_on_panic, spawn_owned};

const LARGEST_NAMESPACE: u64 = 32 << 20;
const LARGEST_TOTAL: u64 = 96 << 20;
/// The map's entry, beside the two names.
const PER_ENTRY: u64 = 128;

/// A namespace, and a name in it.
pub type Name = (String, String);

pub trait Summarised: Clone + PartialEq + Send {
    /// About how much memory it takes.
    fn weight(&self) -> u64;
}

/// A summary that needs no limit on its memory, such as that of an object which no tenant can make.
pub trait Weightless: Clone + PartialEq + Send {}

impl<T: Weightless> Summarised for T {
    fn weight(&self) -> u64 {
        0
    }
}

pub struct Entries<T> {
    pub all: BTreeMap<Name, T>,
    /// The namespaces of which it has nothing, until the next list.
    pub left_out: BTreeSet<String>,
    weights: BTreeMap<String, u64>,
    total_weight: u64,
}

impl<T: Summarised> Entries<T> {
    fn new() -> Self {
        Self { all: BTreeMap::new(), left_out: BTreeSet::new(), weights: BTreeMap::new(), total_weight: 0 }
    }

    /// Adds, replaces or removes an entry, and returns the earlier one.
    fn put(&mut self, name: &Name, summary: Option<T>) -> Option<T> {
        let weight = |summary: &Option<T>| {
            summary.as_ref().map_or(0, |summary| summary.weight() + PER_ENTRY + (name.0.len() + name.1.len()) as u64)
        };
        let added = weight(&summary);
        let earlier = match summary {
            Some(summary) => self.all.insert(name.clone(), summary),
            None => self.all.remove(name),
        };
        let of_namespace = self.weights.remove(&name.0).unwrap_or(0) + added - weight(&earlier);
        if of_namespace > 0 {
            self.weights.insert(name.0.clone(), of_namespace);
        }
        self.total_weight = self.total_weight + added - weight(&earlier);
        if of_namespace > LARGEST_NAMESPACE || self.total_weight > LARGEST_TOTAL {
            self.leave_out_the_largest();
        }
        earlier
    }

    fn leave_out_the_largest(&mut self) {
        let largest = self.weights.iter().max_by_key(|(_, weight)| **weight).map(|(namespace, _)| namespace.clone());
        let Some((namespace, weight)) = largest.and_then(|namespace| self.weights.remove_entry(&namespace)) else {
            return;
        };
        tracing::warn!(namespace, bytes = weight, "a namespace's objects take too much memory, and are no longer kept");
        self.all.retain(|(its, _), _| *its != namespace);
        self.total_weight -= weight;
        self.left_out.insert(namespace);
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CacheState {
    Filling,
    /// It is not filled, and a list has failed.
    Failing,
    Filled,
}

pub struct Reflector<T> {
    entries: Mutex<Option<Entries<T>>>,
    first_list: SetOnce<Result<(), ApiError>>,
    is_listing: AtomicBool,
    /// If there is one, no watch follows the first list until it is set.
    watch_is_wanted: Option<Arc<SetOnce<()>>>,
}

impl<T> Default for Reflector<T> {
    fn default() -> Self {
        Self {
            entries: Mutex::default(),
            first_list: SetOnce::new(),
            is_listing: AtomicBool::new(false),
            watch_is_wanted: None,
        }
    }
}

impl<T: Summarised> Reflector<T> {
    /// `None` until the first list is complete.
    pub fn read<R>(&self, look: impl FnOnce(&Entries<T>) -> R) -> Option<R> {
        lock(&self.entries).as_ref().map(look)
    }

    /// Whether the object is known not to exist.
    pub fn lacks(&self, name: &Name) -> bool {
        self.read(|entries| entries.all.contains_key(name)) == Some(false)
    }

    /// The summary of one object, if the reflector has it.
    pub fn get(&self, name: &Name) -> Option<T> {
        self.read(|entries| entries.all.get(name).cloned()).flatten()
    }

    pub fn names(&self) -> Vec<Name> {
        self.read(|entries| entries.all.keys().cloned().collect()).unwrap_or_default()
    }

    /// The summaries of one namespace, each with its name.
    pub fn of_namespace(&self, namespace: &str) -> Vec<(String, T)> {
        let found = self.read(|entries| {
            let its =
                entries.all.range((namespace.to_owned(), String::new())..).take_while(|(it, _)| it.0 == namespace);
            its.map(|((_, name), summary)| (name.clone(), summary.clone())).collect()
        });
        found.unwrap_or_default()
    }

    /// Whether the objects that come now are those of a list, and not each next version from the watch.
    pub fn is_listing(&self) -> bool {
        self.is_listing.load(Ordering::Relaxed)
    }

    pub fn state(&self) -> CacheState {
        match self.read(|_| ()) {
            Some(()) => CacheState::Filled,
            None if self.first_list.initialized() => CacheState::Failing,
            None => CacheState::Filling,
        }
    }

    /// Runs for ever. `changed` gets the name whose summary changed, or `None` if any may have.
    pub async fn run<E: ApiEndpoint>(
        &self,
        scope: Scope<E>,
        summarise: impl Fn(E::Object) -> Option<T> + Sync,
        changed: impl Fn(Option<&Name>) + Sync,
    ) {
        self.run_on(&scope, summarise, changed).await
    }

    /// Like `run`, for a caller that asks the scope how the watch is doing.
    pub async fn run_on<E: ApiEndpoint>(
        &self,
        scope: &Scope<E>,
        summarise: impl Fn(E::Object) -> Option<T> + Sync,
        changed: impl Fn(Option<&Name>) + Sync,
    ) {
        let updater = Updater { reflector: self, scope, summarise, changed };
        let watch = |follows_panic| {
            if follows_panic {
                _ = self.first_list.set(Err(ApiError::unreadable()));
            }
            scope.keep_watching(&updater, now())
        };
        restart_on_panic(scope.endpoint.path(), watch).await
    }
}

/// A reflector with a task of its own, which ends when the informer is dropped.
pub struct Informer<T> {
    reflector: Arc<Reflector<T>>,
    _watch: AbortOnDropHandle<()>,
}

impl<T: Summarised + 'static> Informer<T> {
    /// It lists at once, and watches once that is wanted. It sends on `changes` after each change.
    pub fn spawn<E: ApiEndpoint + Send + 'static>(
        scope: Scope<E>,
        summarise: impl Fn(E::Object) -> Option<T> + Send + Sync + 'static,
        changes: watch::Sender<()>,
        watch_is_wanted: Arc<SetOnce<()>>,
    ) -> Self {
        let reflector = Arc::new(Reflector { watch_is_wanted: Some(watch_is_wanted), ..Reflector::default() });
        let filled = reflector.clone();
        let watch = spawn_owned(async move { filled.run(scope, summarise, |_| changes.send_replace(())).await });
        Self { reflector, _watch: watch }
    }

    /// For a command, which must say at once if the first list fails.
    pub async fn listed(self) -> Result<Self, ApiError> {
        self.reflector.first_list.wait().await.clone().map(|()| self)
    }

    /// `None` until they are listed, and if they are too many to keep.
    pub fn all(&self) -> Option<Vec<T>> {
        self.read(|all| all.values().cloned().collect()).ok()
    }

    /// Fails rather than show a part of the objects.
    pub fn read<R>(&self, look: impl FnOnce(&BTreeMap<Name, T>) -> R) -> Result<R, String> {
        let seen = self.reflector.read(|entries| entries.left_out.is_empty().then(|| look(&entries.all))).flatten();
        seen.ok_or_else(|| "the namespace's reports, pods or workloads take more than 32 MiB; spread them out".into())
    }
}

struct Updater<'a, E, T, S, C> {
    reflector: &'a Reflector<T>,
    scope: &'a Scope<E>,
    summarise: S,
    changed: C,
}

impl<E, T, S, C> WatchObserver<E::Object> for Updater<'_, E, T, S, C>
where
    E: ApiEndpoint,
    T: Summarised,
    S: Fn(E::Object) -> Option<T> + Sync,
    C: Fn(Option<&Name>) + Sync,
{
    async fn relist(&self, _: Instant) -> Result<ResourceVersion, ApiError> {
        let mut entries = Entries::new();
        self.reflector.is_listing.store(true, Ordering::Relaxed);
        let listed = self.scope.for_each(|object| {
            let name = name_of(&object);
            if !entries.left_out.contains(&name.0)
                && let Some(summary) = (self.summarise)(object)
            {
                // An unchanged summary is not held twice.
                let known =
                    self.reflector.read(|known| known.all.get(&name).filter(|known| **known == summary).cloned());
                entries.put(&name, Some(known.flatten().unwrap_or(summary)));
            }
        });
        let version = listed.await.inspect_err(|error| _ = self.reflector.first_list.set(Err(error.clone())))?;
        self.reflector.is_listing.store(false, Ordering::Relaxed);
        *lock(&self.reflector.entries) = Some(entries);
        (self.changed)(None);
        _ = self.reflector.first_list.set(Ok(()));
        if let Some(is_wanted) = &self.reflector.watch_is_wanted {
            is_wanted.wait().await;
        }
        Ok(version)
    }

    fn observe(&self, change: ObjectChange<E::Object>) -> Result<(), ApiError> {
        let (ObjectChange::Applied(object) | ObjectChange::Deleted(object)) = &change;
        let name = name_of(object);
        let left_out = || self.reflector.read(|entries| entries.left_out.len());
        if self.reflector.read(|entries| entries.left_out.contains(&name.0)) == Some(true) {
            return Ok(());
        }
        let summary = if let ObjectChange::Applied(object) = change { (self.summarise)(object) } else { None };
        let left_out_before = left_out();
        let earlier = lock(&self.reflector.entries).as_mut().and_then(|entries| entries.put(&name, summary.clone()));
        if left_out() != left_out_before {
            (self.changed)(None);
        } else if earlier != summary {
            (self.changed)(Some(&name));
        }
        Ok(())
    }
}

impl<E: ApiEndpoint, T, S, C> fmt::Display for Updater<'_, E, T, S, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.scope.endpoint.path())
    }
}

fn name_of(object: &impl Object) -> Name {
    let (namespace, name) = object.name();
    (namespace.into(), name.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Summarised for u64 {
        fn weight(&self) -> u64 {
            *self << 20
        }
    }

    #[test]
    fn only_the_largest_namespace_is_left_out() {
        let mut entries = Entries::<u64>::new();
        let mut put =
            |namespace: &str, name: &str, mebibytes| _ = entries.put(&(namespace.into(), name.into()), mebibytes);
        for _ in 0..100 {
            put("steady", "a", Some(20));
            put("steady", "b", Some(10));
            put("steady", "b", None);
        }
        ["a", "b"].iter().for_each(|name| put("huge", name, Some(20)));
        [("large", 30), ("x", 25), ("y", 25)].iter().for_each(|(namespace, size)| put(namespace, "a", Some(*size)));
        assert_eq!(Vec::from_iter(&entries.left_out), ["huge", "large"]);
        assert_eq!(Vec::from_iter(entries.all.keys().map(|(namespace, _)| namespace)), ["steady", "x", "y"]);
    }
}
