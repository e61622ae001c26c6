//! A process's view of one ConfigMap, or of all that match a selector.
//!
//! Reads, the watch and the replies to commits all feed it, in any order. It only moves forward, so a late watch
//! event cannot turn a volume back.

use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::ListParams;
use tokio::sync::watch;

use super::ApiError;
use super::coalesce::Coalesced;
use super::watch::{Change, Observer, Scope};
use crate::budget::{self, Charge, source_cost};
use crate::content::gather::{Member, Members};
use crate::content::{Choice, Key, Origin, Receipts, Snapshot, Value};
use crate::shared::{Task, catch_panic, lock};

/// Each ConfigMap of a page may have 1 MiB, and the budget is asked only after the page is read.
const PAGE_SIZE: u32 = 16;
const LARGEST_SELECTION: u64 = 32 << 20;
const UNAFFORDABLE_PAUSE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default)]
pub enum Observed {
    #[default]
    Nothing,
    Missing,
    /// It exists, and the memory budget has no room for it.
    Unaffordable,
    Present(Arc<Snapshot>),
}

#[derive(Default)]
struct Latest {
    version: String,
    observed: Observed,
}

pub struct Source {
    pub(super) scope: Scope<ConfigMap>,
    pub(super) origin: Origin,
    latest: watch::Sender<Latest>,
    /// The last read, as the version from which a watch can go on.
    read: Coalesced<String>,
    watcher: Mutex<Weak<Task<()>>>,
    charge: Mutex<Charge>,
    heard_at: Mutex<Instant>,
}

/// Keeps the ConfigMap watched. The watch ends with its last subscription.
pub struct Subscription {
    latest: watch::Receiver<Latest>,
    _watcher: Arc<Task<()>>,
}

impl Subscription {
    /// Safe to cancel.
    pub async fn changed(&mut self) {
        if self.latest.changed().await.is_err() {
            std::future::pending().await
        }
    }
}

impl Source {
    pub(super) fn new(client: kube::Client, origin: Origin, charge: Charge) -> Self {
        Self {
            scope: scope(client, &origin),
            origin,
            latest: watch::Sender::default(),
            read: Coalesced::default(),
            watcher: Mutex::default(),
            charge: charge.into(),
            heard_at: Instant::now().into(),
        }
    }

    pub fn observed(&self) -> Observed {
        self.latest.borrow().observed.clone()
    }

    /// The ConfigMap, if it exists and an open watch keeps it current.
    pub fn watched(&self) -> Option<Arc<Snapshot>> {
        match self.observed() {
            Observed::Present(snapshot) if self.scope.is_watched() => Some(snapshot),
            _ => None,
        }
    }

    /// When the latest news came.
    pub fn heard_at(&self) -> Instant {
        *lock(&self.heard_at)
    }

    /// The ConfigMap as it was at `since` or later.
    pub async fn refresh(&self, since: Instant) -> Result<Observed, ApiError> {
        let since = if self.check_affordable().is_ok() { since } else { Instant::now() };
        self.read.ask(since, self.list()).await?;
        self.check_affordable().map(|()| self.observed())
    }

    /// A read made at `since` or later can serve as the start of the watch.
    pub fn subscribe(self: &Arc<Self>, since: Instant) -> Subscription {
        let mut slot = lock(&self.watcher);
        let source = self.clone();
        let watching = async move {
            let mut since = since;
            // Otherwise its volumes would wait for ever, and nothing would say so.
            while catch_panic(source.scope.keep_watching(&*source, since)).await.is_none() {
                tracing::error!(of = %source, "the watch met a bug in the driver, and starts again");
                tokio::time::sleep(UNAFFORDABLE_PAUSE).await;
                since = Instant::now();
            }
        };
        let watcher = slot.upgrade().unwrap_or_else(|| Arc::new(Task::spawn(watching)));
        *slot = Arc::downgrade(&watcher);
        Subscription { latest: self.latest.subscribe(), _watcher: watcher }
    }

    /// A list, unlike a get, also tells at which version the ConfigMap was missing.
    async fn list(&self) -> Result<String, ApiError> {
        let version_before = self.latest.borrow().version.clone();
        let (found, list_version) = match self.origin.choice {
            Choice::Name(_) => self.list_one().await?,
            Choice::Selector(_) => self.list_members().await?,
        };
        self.advance(found, Some(&version_before));
        self.check_affordable().map(|()| list_version)
    }

    async fn list_one(&self) -> Result<(Latest, String), ApiError> {
        let mut found = None;
        let version = self
            .scope
            .list(|config_map| {
                found = Some(present(config_map));
                Ok(())
            })
            .await?;
        Ok((found.unwrap_or_else(|| Latest { version: version.clone(), observed: Observed::Missing }), version))
    }

    async fn list_members(&self) -> Result<(Latest, String), ApiError> {
        let (mut members, mut room) = (Members::new(), lock(&self.charge).further());
        let (known, mut bytes, mut fits) = (self.members(), 0, true);
        let listed = self.scope.list(|config_map| {
            let (name, member) = member(config_map);
            let member = known.get(&name).filter(|known| **known == member).cloned().unwrap_or_else(|| {
                bytes += budget::footprint(member.values.values());
                member
            });
            members.insert(name, member);
            fits = bytes <= LARGEST_SELECTION && room.try_grow(bytes);
            if fits { Ok(()) } else { Err(self.unaffordable()) }
        });
        let listed = listed.await;
        if !fits {
            self.latest.send_modify(|latest| latest.observed = self.afford(Observed::Unaffordable));
        }
        let version = listed?;
        Ok((self.gathered(members, version.clone()), version))
    }

    fn members(&self) -> Members {
        if let Observed::Present(snapshot) = &self.latest.borrow().observed {
            snapshot.members.clone()
        } else {
            Members::new()
        }
    }

    /// A list has a new version whenever anything in the cluster changed. The snapshot has one only if it differs.
    fn gathered(&self, members: Members, version: String) -> Latest {
        let snapshot = match self.observed() {
            Observed::Present(same) if same.members == members => same,
            _ => Arc::new(Snapshot { version: version.clone(), members, ..Snapshot::default() }),
        };
        Latest { version, observed: Observed::Present(snapshot) }
    }

    pub fn unaffordable(&self) -> ApiError {
        let used_up = lock(&self.charge).used_up();
        match self.origin.choice {
            Choice::Name(_) => ApiError::unanswered(used_up).retry_in(UNAFFORDABLE_PAUSE),
            // Listing them again costs far more.
            Choice::Selector(_) => {
                let cause = format!("the selector matches more than 32 MiB, so narrow it; or {used_up}");
                ApiError::unanswered(cause).retry_in(6 * UNAFFORDABLE_PAUSE)
            }
        }
    }

    /// Failing ends the watch, which frees its buffers, and the ConfigMap is read again later.
    fn check_affordable(&self) -> Result<(), ApiError> {
        let is_affordable = !matches!(self.latest.borrow().observed, Observed::Unaffordable);
        if is_affordable { Ok(()) } else { Err(self.unaffordable()) }
    }

    fn offer(&self, config_map: ConfigMap) {
        if is_newer(config_map.metadata.resource_version.as_deref().unwrap_or_default(), &self.latest.borrow().version)
        {
            self.advance(present(config_map), None);
        }
    }

    /// Takes the reply to a commit, and returns it as a snapshot. The watch has often brought that already.
    pub(super) fn offer_reply(&self, config_map: ConfigMap) -> Arc<Snapshot> {
        let snapshot = match self.observed() {
            Observed::Present(known) if Some(&known.version) == config_map.metadata.resource_version.as_ref() => known,
            _ => Arc::new(snapshot(config_map)),
        };
        self.advance(Latest { version: snapshot.version.clone(), observed: Observed::Present(snapshot.clone()) }, None);
        snapshot
    }

    /// A read that began after the latest news came is believed whatever its version: restoring etcd from a backup
    /// turns versions back.
    fn advance(&self, next: Latest, read_after: Option<&str>) {
        self.latest.send_if_modified(|latest| {
            let is_news = next.version != latest.version || matches!(latest.observed, Observed::Unaffordable);
            let supersedes =
                is_news && (is_newer(&next.version, &latest.version) || read_after == Some(&latest.version));
            if supersedes {
                *lock(&self.heard_at) = Instant::now();
                *latest = Latest { observed: self.afford(next.observed), version: next.version };
            }
            supersedes
        });
    }

    fn afford(&self, observed: Observed) -> Observed {
        let cost = match &observed {
            Observed::Present(snapshot) => {
                source_cost(snapshot.members.values().map(|member| &member.values).chain([&snapshot.values]))
            }
            _ => 0,
        };
        let mut charge = lock(&self.charge);
        let affordable = match &observed {
            // The reserve is for delivering edits, and these take none.
            Observed::Present(snapshot) if self.origin.name().is_none() => {
                let values = snapshot.members.values().flat_map(|member| member.values.values());
                budget::footprint(values) <= LARGEST_SELECTION && charge.try_grow(cost)
            }
            _ => charge.try_grow_into_reserve(cost),
        };
        charge.set(if affordable { cost } else { 0 });
        if affordable { observed } else { Observed::Unaffordable }
    }
}

impl Observer<ConfigMap> for Source {
    async fn relist(&self, since: Instant) -> Result<String, ApiError> {
        Ok(self.read.ask(since, self.list()).await?.0)
    }

    fn observe(&self, change: Change<ConfigMap>) -> Result<(), ApiError> {
        self.check_affordable()?;
        let (Change::Applied(config_map) | Change::Deleted(config_map)) = &change;
        let version = config_map.metadata.resource_version.clone().unwrap_or_default();
        match (&self.origin.choice, change) {
            (Choice::Name(_), Change::Applied(config_map)) => self.offer(config_map),
            (Choice::Name(_), Change::Deleted(_)) => {
                self.advance(Latest { version, observed: Observed::Missing }, None)
            }
            // A list that lands meanwhile is either older, and has no more than these, or newer, and wins.
            (Choice::Selector(_), change) => {
                let mut members = self.members();
                match change {
                    Change::Applied(config_map) => members.extend([member(config_map)]),
                    Change::Deleted(config_map) => drop(members.remove(&config_map.metadata.name.unwrap_or_default())),
                }
                self.advance(self.gathered(members, version), None);
            }
        }
        self.check_affordable()
    }
}

impl std::fmt::Display for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "ConfigMap {}", self.origin)
    }
}

pub(super) fn scope(client: kube::Client, origin: &Origin) -> Scope<ConfigMap> {
    let selection = match &origin.choice {
        Choice::Name(name) => ListParams::default().fields(&format!("metadata.name={name}")),
        Choice::Selector(selector) => ListParams::default().labels(&selector.to_string()).limit(PAGE_SIZE),
    };
    Scope::new(Api::namespaced(client, &origin.namespace), selection)
}

/// Versions are decimal numbers that grow. Where they are not, arrival order is all there is.
pub fn is_newer(version: &str, than: &str) -> bool {
    match (version.parse::<u128>(), than.parse::<u128>()) {
        (Ok(version), Ok(than)) => version > than,
        _ => version != than,
    }
}

fn present(config_map: ConfigMap) -> Latest {
    let snapshot = snapshot(config_map);
    Latest { version: snapshot.version.clone(), observed: Observed::Present(Arc::new(snapshot)) }
}

fn member(mut config_map: ConfigMap) -> (String, Arc<Member>) {
    let [name, uid] =
        [&mut config_map.metadata.name, &mut config_map.metadata.uid].map(|text| text.take().unwrap_or_default());
    (name, Arc::new(Member { uid, values: snapshot(config_map).values }))
}

pub(super) fn snapshot(config_map: ConfigMap) -> Snapshot {
    let ConfigMap { metadata, data, binary_data, immutable } = config_map;
    let receipts = metadata.annotations.as_ref().and_then(|annotations| annotations.get(Receipts::ANNOTATION));
    let mut snapshot = Snapshot {
        receipts: receipts.map(|annotation| Receipts::parse(annotation)).unwrap_or_default(),
        version: metadata.resource_version.unwrap_or_default(),
        immutable: immutable.unwrap_or(false),
        ..Snapshot::default()
    };
    let text = data.into_iter().flatten().map(|(name, text)| (name, text.into_bytes(), false));
    let binary = binary_data.into_iter().flatten().map(|(name, bytes)| (name, bytes.0, true));
    for (name, bytes, is_binary) in text.chain(binary) {
        let Some(key) = Key::new(&name) else { continue };
        if is_binary {
            snapshot.binary.insert(key.clone());
        }
        snapshot.values.insert(key, Value::new(bytes));
    }
    snapshot
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Its client is never used.
    fn source() -> Source {
        let client = kube::Client::try_from(kube::Config::new("http://127.0.0.1:1".parse().unwrap())).unwrap();
        Source::new(client, Origin::named("n", "c"), budget::Budget::new(1 << 20).charge())
    }

    fn at(version: &str) -> ConfigMap {
        serde_json::from_value(serde_json::json!({"metadata": {"resourceVersion": version}})).unwrap()
    }

    fn shown(source: &Source) -> Option<String> {
        match source.observed() {
            Observed::Present(snapshot) => Some(snapshot.version.clone()),
            _ => None,
        }
    }

    #[tokio::test]
    async fn late_news_is_ignored() {
        let source = source();
        source.offer(at("10"));
        source.offer(at("9"));
        source.advance(Latest { version: "8".into(), observed: Observed::Missing }, None);
        source.advance(present(at("7")), Some("6"));
        assert_eq!(shown(&source).as_deref(), Some("10"));
        source.advance(Latest { version: "12".into(), observed: Observed::Missing }, None);
        source.offer(at("11"));
        assert_eq!(shown(&source), None);
    }

    #[tokio::test]
    async fn a_config_map_that_outgrows_the_budget_is_not_kept() {
        let source = source();
        source.offer(ConfigMap { data: Some([("a".into(), "x".repeat(1 << 20))].into()), ..at("10") });
        assert!(matches!(source.observed(), Observed::Unaffordable) && source.check_affordable().is_err());
        source.advance(present(at("10")), Some("10"));
        assert_eq!(shown(&source).as_deref(), Some("10"));
    }

    #[tokio::test]
    async fn a_fresh_read_is_believed_after_a_restore() {
        let source = source();
        source.offer(at("10"));
        source.advance(present(at("4")), Some("10"));
        assert_eq!(shown(&source).as_deref(), Some("4"));
    }
}
