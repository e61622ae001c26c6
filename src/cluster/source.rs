//! The node's view of one ConfigMap.
//!
//! Reads, the watch and the replies to commits all feed it, in any order. It only moves forward, so a late watch
//! event cannot turn a volume back.

use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::{ListParams, WatchEvent, WatchParams};
use tokio::sync::watch;

use super::ApiError;
use super::coalesce::Coalesced;
use super::error::timed;
use crate::budget::{self, Charge, source_cost};
use crate::content::pace::Backoff;
use crate::content::{ConfigMapRef, Key, Receipts, Snapshot, Value};
use crate::shared::{Task, lock};
use crate::telemetry::METRICS;

/// A healthy watch gets a bookmark each minute.
const LONGEST_SILENCE: Duration = Duration::from_secs(75);
/// A watch that ends sooner than this has failed, and is not reopened at once.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);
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
    pub(super) api: Api<ConfigMap>,
    pub(super) name: ConfigMapRef,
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
    pub(super) fn new(client: kube::Client, name: ConfigMapRef, charge: Charge) -> Self {
        let api = Api::namespaced(client, &name.namespace);
        Self {
            api,
            name,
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
        let watcher = slot.upgrade().unwrap_or_else(|| Arc::new(Task::spawn(self.clone().keep_watching(since))));
        *slot = Arc::downgrade(&watcher);
        Subscription { latest: self.latest.subscribe(), _watcher: watcher }
    }

    /// A list, unlike a get, also tells at which version the ConfigMap was missing.
    async fn list(&self) -> Result<String, ApiError> {
        let version_before = self.latest.borrow().version.clone();
        let list = timed(self.api.list(&ListParams::default().fields(&self.selector()))).await?;
        let list_version = list.metadata.resource_version.unwrap_or_default();
        let found = match list.items.into_iter().next() {
            Some(config_map) => present(config_map),
            None => Latest { version: list_version.clone(), observed: Observed::Missing },
        };
        self.advance(found, Some(&version_before));
        self.check_affordable().map(|()| list_version)
    }

    /// Failing ends the watch, which frees its buffers, and the ConfigMap is read again later.
    fn check_affordable(&self) -> Result<(), ApiError> {
        match self.latest.borrow().observed {
            Observed::Unaffordable => Err(ApiError::unanswered(budget::USED_UP).retry_in(UNAFFORDABLE_PAUSE)),
            _ => Ok(()),
        }
    }

    /// Returns the object's version.
    pub(super) fn offer(&self, config_map: ConfigMap) -> String {
        let version = config_map.metadata.resource_version.clone().unwrap_or_default();
        if is_newer(&version, &self.latest.borrow().version) {
            self.advance(present(config_map), None);
        }
        version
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
        let cost = if let Observed::Present(snapshot) = &observed { source_cost(&snapshot.values) } else { 0 };
        let mut charge = lock(&self.charge);
        let affordable = charge.try_grow_into_reserve(cost);
        charge.set(if affordable { cost } else { 0 });
        if affordable { observed } else { Observed::Unaffordable }
    }

    async fn keep_watching(self: Arc<Self>, mut since: Instant) {
        let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(5));
        let mut last_failure = String::new();
        loop {
            let error = match self.read.ask(since, self.list()).await {
                Ok((version, _)) => {
                    let started = Instant::now();
                    let error = self.watch_until_it_fails(version).await;
                    if started.elapsed() > Duration::from_secs(10) {
                        backoff.reset();
                        last_failure.clear();
                    }
                    error
                }
                Err(error) => error,
            };
            if error.to_string() != last_failure {
                tracing::warn!(configmap = %self.name, %error, "the watch failed; listing again");
                last_failure = error.to_string();
            }
            since = Instant::now();
            tokio::time::sleep(backoff.next_delay().max(error.retry_after)).await;
        }
    }

    async fn watch_until_it_fails(&self, mut version: String) -> ApiError {
        loop {
            let started = Instant::now();
            if let Err(error) = self.watch_once(&mut version).await {
                return error;
            }
            if started.elapsed() < SHORTEST_WATCH {
                return ApiError::unanswered("the API server closed the watch at once");
            }
        }
    }

    async fn watch_once(&self, version: &mut String) -> Result<(), ApiError> {
        let options = WatchParams::default().fields(&self.selector()).timeout(fastrand::u32(200..290));
        let mut events = std::pin::pin!(timed(self.api.watch(&options, version)).await?);
        loop {
            let silent = |_| ApiError::unanswered(format!("the watch was silent for {LONGEST_SILENCE:?}"));
            let Some(event) = tokio::time::timeout(LONGEST_SILENCE, events.next()).await.map_err(silent)? else {
                return Ok(());
            };
            *version = match event? {
                WatchEvent::Added(config_map) | WatchEvent::Modified(config_map) => self.offer(config_map),
                WatchEvent::Deleted(config_map) => {
                    let version = config_map.metadata.resource_version.unwrap_or_default();
                    self.advance(Latest { version: version.clone(), observed: Observed::Missing }, None);
                    version
                }
                WatchEvent::Bookmark(bookmark) => bookmark.metadata.resource_version,
                WatchEvent::Error(status) => return Err(kube::Error::Api(status).into()),
            };
            METRICS.note_api_contact();
            self.check_affordable()?;
        }
    }

    fn selector(&self) -> String {
        format!("metadata.name={}", self.name.name)
    }
}

/// Versions are decimal numbers that grow. Where they are not, arrival order is all there is.
fn is_newer(version: &str, than: &str) -> bool {
    match (version.parse::<u128>(), than.parse::<u128>()) {
        (Ok(version), Ok(than)) => version > than,
        _ => version != than,
    }
}

fn present(config_map: ConfigMap) -> Latest {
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
    Latest { version: snapshot.version.clone(), observed: Observed::Present(Arc::new(snapshot)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Its client is never used.
    fn source() -> Source {
        let client = kube::Client::try_from(kube::Config::new("http://127.0.0.1:1".parse().unwrap())).unwrap();
        Source::new(
            client,
            ConfigMapRef { namespace: "n".into(), name: "c".into() },
            budget::Budget::new(1 << 20).charge(),
        )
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
