//! Lists objects, and then follows them. Whatever goes wrong, it lists again.

use std::fmt::{Debug, Display};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use futures::StreamExt;
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;

use super::ApiError;
use super::error::timed;
use crate::content::pace::Backoff;
use crate::content::text::LastFailure;
use crate::shared::lock;
use crate::telemetry::METRICS;

/// A healthy watch gets a bookmark each minute.
const LONGEST_SILENCE: Duration = Duration::from_secs(75);
/// A watch that ends sooner than this has failed, and is not reopened at once.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);

/// After an outage every node lists again. Taking turns, they ask no faster than the server answers.
static RELISTS: Semaphore = Semaphore::const_new(4);

pub enum Change<K> {
    Applied(K),
    /// It may also merely have ceased to match.
    Deleted(K),
}

pub trait Observer<K>: Display + Sync {
    /// Takes in all objects as they were at `since` or later, and returns the version of that list.
    fn relist(&self, since: Instant) -> impl Future<Output = Result<String, ApiError>> + Send;

    /// An error ends the watch, and the objects are listed again later.
    fn observe(&self, change: Change<K>) -> Result<(), ApiError>;
}

/// Which objects.
pub struct Scope<K> {
    pub api: Api<K>,
    selection: ListParams,
    /// Lives while a watch is open.
    open_watch: Mutex<Weak<()>>,
}

impl<K: Resource + Clone + Debug + DeserializeOwned + Send + 'static> Scope<K> {
    pub fn new(api: Api<K>, selection: ListParams) -> Self {
        Self { api, selection, open_watch: Mutex::default() }
    }

    pub fn is_watched(&self) -> bool {
        lock(&self.open_watch).strong_count() > 0
    }

    /// Only one page, of the selection's limit, is in memory at a time. Returns the list's version.
    pub async fn list(&self, mut each: impl FnMut(K) -> Result<(), ApiError>) -> Result<String, ApiError> {
        let mut selection = self.selection.clone();
        loop {
            let page = timed(self.api.list(&selection)).await?;
            page.items.into_iter().try_for_each(&mut each)?;
            selection.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if selection.continue_token.is_none() {
                return Ok(page.metadata.resource_version.unwrap_or_default());
            }
        }
    }

    pub async fn keep_watching(&self, observer: &impl Observer<K>, mut since: Instant) {
        let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(5));
        let mut last_failure = LastFailure::default();
        loop {
            let turn = if last_failure.stands() { Some(RELISTS.acquire().await) } else { None };
            let listed = observer.relist(since).await;
            drop(turn);
            let error = match listed {
                Ok(version) => {
                    let started = Instant::now();
                    let error = self.watch_until_it_fails(observer, version).await;
                    if started.elapsed() > Duration::from_secs(10) {
                        backoff.reset();
                        last_failure.news(None);
                    }
                    error
                }
                Err(error) => error,
            };
            if last_failure.news(Some(error.to_string())).is_some() {
                tracing::warn!(of = %observer, %error, "the watch failed; listing again");
            }
            since = Instant::now();
            tokio::time::sleep(backoff.next_delay() + error.retry_after).await;
        }
    }

    async fn watch_until_it_fails(&self, observer: &impl Observer<K>, mut version: String) -> ApiError {
        loop {
            let started = Instant::now();
            if let Err(error) = self.watch_once(observer, &mut version).await {
                return error;
            }
            if started.elapsed() < SHORTEST_WATCH {
                return ApiError::unanswered("the API server closed the watch at once");
            }
        }
    }

    async fn watch_once(&self, observer: &impl Observer<K>, version: &mut String) -> Result<(), ApiError> {
        let ListParams { label_selector, field_selector, .. } = self.selection.clone();
        let options = WatchParams { label_selector, field_selector, ..WatchParams::default() };
        let options = options.timeout(fastrand::u32(200..290));
        let mut events = std::pin::pin!(timed(self.api.watch(&options, version)).await?);
        let open = Arc::new(());
        *lock(&self.open_watch) = Arc::downgrade(&open);
        loop {
            let silent = |_| ApiError::unanswered(format!("the watch was silent for {LONGEST_SILENCE:?}"));
            let Some(event) = tokio::time::timeout(LONGEST_SILENCE, events.next()).await.map_err(silent)? else {
                return Ok(());
            };
            let change = match event? {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => Some(Change::Applied(object)),
                WatchEvent::Deleted(object) => Some(Change::Deleted(object)),
                WatchEvent::Bookmark(bookmark) => {
                    *version = bookmark.metadata.resource_version;
                    None
                }
                WatchEvent::Error(status) => return Err(kube::Error::Api(status).into()),
            };
            METRICS.note_api_contact();
            if let Some(Change::Applied(object) | Change::Deleted(object)) = &change {
                *version = object.meta().resource_version.clone().unwrap_or_default();
            }
            change.into_iter().try_for_each(|change| observer.observe(change))?;
        }
    }
}
