//! Tells a node which ConfigMaps are staged by their release, whatever has become of their annotations, their labels or
//! the objects themselves. It takes one watch on the assignments of each namespace in use, which also keeps the sources current.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use serde::de::IgnoredAny;
use tokio::sync::watch;
use tokio::time::sleep;

use super::source::{Assigned, ReleaseSources};
use crate::client::{
    ApiEndpoint, ApiError, JsonEndpoint, Name, Object, ObjectChange, Scope, TypedEndpoint, WatchObserver,
};
use crate::model::{Origin, ResourceVersion, Selector};
use crate::release::assignment::{self, ConfigAssignment};
use crate::release::store::{LabelSets, staged_scope};
use crate::support::{AbortOnDropHandle, WeakMap, lock, now, restart_on_panic, spawn_owned};

/// If the API server fails to list releases for this long, volumes go by the annotation alone until it does.
const PATIENCE: Duration = Duration::from_secs(15);
/// Likewise if it is only busy, as when all nodes start at once. A ConfigMap's read may get through where this does not.
const PATIENCE_WHILE_BUSY: Duration = Duration::from_secs(600);
/// An API server that is starting forbids everything for a moment.
const DENIAL_PATIENCE: Duration = Duration::from_secs(2);
/// The pause between lists where releases are not installed, or are forbidden.
const REFUSAL_PAUSE: Duration = Duration::from_secs(30);
/// The watch outlasts a publish by this long, so that snapshots need no list each.
const LINGER: Duration = Duration::from_secs(60);
/// Further releases of a namespace are not kept.
const LARGEST_NAMESPACE: usize = 1 << 20;
const PER_ENTRY: usize = 128;

/// A name stays until the next list, since its assignment may be deleted while its release still holds failed content back.
#[derive(Default, PartialEq)]
pub struct StagedNames(BTreeMap<String, NamespaceEntries>);

#[derive(Default, PartialEq)]
struct NamespaceEntries {
    by_name: BTreeMap<String, LabelSets>,
    bytes: usize,
}

impl StagedNames {
    pub fn contains(&self, namespace: &str, name: &str) -> bool {
        self.0.get(namespace).is_some_and(|entries| entries.by_name.contains_key(name))
    }

    /// The namespace and the name of each ConfigMap that matches in its last good revision, or in that on trial.
    pub fn matching<'a>(&'a self, selector: &'a Selector) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.0.iter().flat_map(move |(namespace, entries)| {
            let matching = entries.by_name.iter().filter(move |(_, labels)| labels.any_matches(selector));
            matching.map(move |(name, _)| (namespace.as_str(), name.as_str()))
        })
    }

    fn put_all(&mut self, others: Self) -> bool {
        let mut has_changed = false;
        for (namespace, entries) in others.0 {
            entries.by_name.into_iter().for_each(|(name, labels)| has_changed |= self.put((&namespace, &name), labels));
        }
        has_changed
    }

    /// Returns whether anything has changed.
    fn put(&mut self, (namespace, name): (&str, &str), labels: LabelSets) -> bool {
        let size = |labels: &LabelSets| PER_ENTRY + name.len() + labels.bytes();
        let entries = self.0.entry(namespace.into()).or_default();
        let earlier = entries.by_name.remove(name);
        entries.bytes -= earlier.as_ref().map_or(0, size);
        if entries.bytes + size(&labels) <= LARGEST_NAMESPACE {
            entries.bytes += size(&labels);
            entries.by_name.insert(name.into(), labels);
        }
        entries.by_name.get(name) != earlier.as_ref()
    }
}

struct Index {
    /// `None` is all.
    namespace: Option<String>,
    assignments: Scope<TypedEndpoint<ConfigAssignment>>,
    /// Their metadata is listed too, since they outlast an uninstall, and their assignments do not.
    releases: Scope<JsonEndpoint<IgnoredAny>>,
    sources: Arc<ReleaseSources>,
    /// `None` until it is listed, or given up on.
    names: watch::Sender<Option<StagedNames>>,
    started: Instant,
    task: Mutex<Weak<AbortOnDropHandle<()>>>,
}

/// The node's one index of each namespace, and that of all namespaces.
pub struct Indexes {
    client: kube::Client,
    sources: Arc<ReleaseSources>,
    all: WeakMap<String, Index>,
}

/// Keeps an index current.
pub struct IndexUse {
    pub names: watch::Receiver<Option<StagedNames>>,
    task: Arc<AbortOnDropHandle<()>>,
}

impl Indexes {
    pub fn new(client: kube::Client, sources: Arc<ReleaseSources>) -> Self {
        Self { client, sources, all: WeakMap::default() }
    }

    pub fn get(&self, origin: &Origin) -> IndexUse {
        let index = self.all.get(origin.namespace.clone(), || Index {
            namespace: origin.one_namespace().map(Into::into),
            assignments: assignment::all(&self.client, origin.one_namespace()),
            releases: staged_scope(&self.client, origin.one_namespace()),
            sources: self.sources.clone(),
            names: watch::Sender::new(None),
            started: now(),
            task: Mutex::default(),
        });
        let mut slot = lock(&index.task);
        let task = slot.upgrade().unwrap_or_else(|| Arc::new(spawn_owned(index.clone().run())));
        *slot = Arc::downgrade(&task);
        IndexUse { names: index.names.subscribe(), task }
    }
}

impl IndexUse {
    pub async fn listed(&self) {
        drop(self.names.clone().wait_for(Option::is_some).await);
    }

    pub fn linger(&self) {
        let task = self.task.clone();
        tokio::spawn(async move {
            sleep(LINGER).await;
            drop(task);
        });
    }
}

impl Index {
    async fn run(self: Arc<Self>) {
        restart_on_panic(&*self, |_| self.assignments.keep_watching(&*self, now())).await
    }

    fn is_lasting(&self, error: &ApiError) -> bool {
        error.code == Some(404) || (error.code == Some(403) && now() >= self.started + DENIAL_PATIENCE)
    }

    /// After a failure that lasts, volumes go by these names, and by those of an earlier list.
    fn note_failure(&self, error: &ApiError, found: StagedNames) {
        let is_busy = matches!(error.code, None | Some(429 | 504));
        if self.is_lasting(error) || now() >= self.started + if is_busy { PATIENCE_WHILE_BUSY } else { PATIENCE } {
            self.names.send_if_modified(|names| names.is_none() | names.get_or_insert_default().put_all(found));
        }
    }

    /// Also brings each source up to the list's version, from which the watch goes on.
    async fn list_assignments(&self, found: &mut StagedNames) -> Result<ResourceVersion, ApiError> {
        let sources = || self.sources.within(self.namespace.as_deref());
        let before = BTreeMap::from_iter(sources().map(|source| (source.name.clone(), source.version())));
        let mut listed = BTreeMap::new();
        let note = |object| {
            let (name, assigned) = decode(object);
            found.put((&name.0, &name.1), labels_of(&assigned));
            if assigned.release.is_some() && before.contains_key(&name) {
                listed.insert(name, assigned);
            }
        };
        let version = self.assignments.for_each(note).await?;
        for source in sources() {
            let read_after = before.get(&source.name).copied().flatten();
            match listed.remove(&source.name) {
                Some(assigned) => source.advance(version, assigned, read_after),
                None => source.note_unassigned(version, read_after),
            }
        }
        Ok(version)
    }
}

fn decode(ConfigAssignment { metadata, status }: ConfigAssignment) -> (Name, Assigned) {
    ((metadata.namespace, metadata.name), status.into())
}

fn labels_of(assigned: &Assigned) -> LabelSets {
    assigned.release.as_ref().map(LabelSets::within).unwrap_or_default()
}

impl WatchObserver<ConfigAssignment> for Index {
    async fn relist(&self, _: Instant) -> Result<ResourceVersion, ApiError> {
        let (mut found, mut assigned) = (StagedNames::default(), StagedNames::default());
        let releases = self.releases.for_each(|it| _ = found.put(it.name(), LabelSets::of(&it.metadata)));
        let (releases, assignments) = tokio::join!(releases, self.list_assignments(&mut assigned));
        found.put_all(assigned);
        match (releases, assignments) {
            (Ok(_), Ok(version)) => {
                self.names.send_if_modified(|names| names.replace(found) != *names);
                Ok(version)
            }
            (Err(error), _) if self.is_lasting(&error) => {
                self.note_failure(&error, found);
                Err(error.retry_in(REFUSAL_PAUSE))
            }
            (Err(error), _) | (_, Err(error)) => {
                self.note_failure(&error, found);
                Err(error)
            }
        }
    }

    fn observe(&self, change: ObjectChange<ConfigAssignment>) -> Result<(), ApiError> {
        let (ObjectChange::Applied(object) | ObjectChange::Deleted(object)) = &change;
        let version = object.version();
        match change {
            ObjectChange::Applied(object) => {
                let (name, assigned) = decode(object);
                let labels = labels_of(&assigned);
                if let Some(source) = self.sources.find(&name) {
                    source.advance(version, assigned, None);
                }
                self.names.send_if_modified(|names| names.get_or_insert_default().put((&name.0, &name.1), labels));
            }
            ObjectChange::Deleted(object) => {
                if let Some(source) = self.sources.find(&decode(object).0) {
                    source.note_unassigned(version, None);
                }
            }
        }
        Ok(())
    }
}

impl std::fmt::Display for Index {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.assignments.endpoint.path())
    }
}
