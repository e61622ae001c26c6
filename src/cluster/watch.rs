//! Lists objects, and then follows them. A watch that ends or breaks is resumed from its last version. The objects are
//! listed again only if the API server no longer has that version, or if etcd may have been restored from a backup.

use std::fmt::{Debug, Display};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use futures::StreamExt;
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;

use super::error::timed;
use super::{ApiError, is_newer};
use crate::content::pace::{Backoff, between};
use crate::content::text::LastFailure;
use crate::shared::lock;
use crate::telemetry::METRICS;

/// Silence is no failure, since a quiet resource may get no bookmark for ten minutes. The watch is opened anew all the
/// same, in case a proxy has dropped it.
const LONGEST_SILENCE: (Duration, Duration) = (Duration::from_secs(68), Duration::from_secs(75));
/// Catches a restore of etcd that nothing else revealed.
const LIST_INTERVAL: (Duration, Duration) = (Duration::from_secs(3600), Duration::from_secs(7200));
/// A watch that ends sooner than this has failed, and is not reopened at once.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);
/// One that lasts this long ends a run of failures.
const SOUND_WATCH: Duration = Duration::from_secs(10);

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

/// Where a watch goes on.
struct Position {
    version: String,
    list_again_at: Instant,
    /// The API server has been away, and has sent nothing since. If etcd was restored meanwhile, `version` lies in the
    /// future, and the server accepts the watch but stays silent.
    is_unconfirmed: bool,
}

enum Failure {
    /// The watch can be resumed.
    Interrupted(ApiError),
    NeedsList(ApiError),
}

impl Failure {
    fn of(error: ApiError) -> Self {
        match error.code {
            // The version is ahead of the server's.
            Some(504) if error.to_string().contains("Too large resource version") => Self::NeedsList(error),
            None | Some(401 | 403 | 408 | 429 | 500..) => Self::Interrupted(error),
            Some(_) => Self::NeedsList(error),
        }
    }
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
        let (mut position, mut last_failure) = (None, LastFailure::default());
        loop {
            let started = Instant::now();
            let outcome = match &mut position {
                Some(position) => self.watch_once(observer, position).await,
                None => {
                    let _turn = if last_failure.stands() { Some(RELISTS.acquire().await) } else { None };
                    let listed = observer.relist(since).await.map_err(Failure::NeedsList);
                    let list_again_at = Instant::now() + between(LIST_INTERVAL.0, LIST_INTERVAL.1);
                    listed.map(|version| position = Some(Position { version, list_again_at, is_unconfirmed: false }))
                }
            };
            since = Instant::now();
            if position.is_some() && started.elapsed() > SOUND_WATCH {
                backoff.reset();
                last_failure.news(None);
            }
            let (error, next_step) = match outcome {
                Ok(()) => {
                    position.take_if(|position| position.is_unconfirmed || since >= position.list_again_at);
                    continue;
                }
                Err(Failure::Interrupted(error)) => (error, "resuming it"),
                Err(Failure::NeedsList(error)) => {
                    position = None;
                    (error, "listing again")
                }
            };
            if last_failure.news(Some(error.to_string())).is_some() {
                tracing::warn!(of = %observer, %error, "the watch failed; {next_step}");
            }
            tokio::time::sleep(backoff.next_delay() + error.retry_after).await;
        }
    }

    /// Succeeds when the watch has ended in good order, or has been silent for long.
    async fn watch_once(&self, observer: &impl Observer<K>, position: &mut Position) -> Result<(), Failure> {
        let ListParams { label_selector, field_selector, .. } = self.selection.clone();
        let options = WatchParams { label_selector, field_selector, ..WatchParams::default() };
        let (options, started) = (options.timeout(fastrand::u32(200..290)), Instant::now());
        let opened = timed(self.api.watch(&options, &position.version)).await;
        position.is_unconfirmed |= opened.is_err();
        let mut events = std::pin::pin!(opened.map_err(Failure::of)?);
        let (open, patience) = (Arc::new(()), between(LONGEST_SILENCE.0, LONGEST_SILENCE.1));
        *lock(&self.open_watch) = Arc::downgrade(&open);
        while let Ok(Some(event)) = tokio::time::timeout(patience, events.next()).await {
            let version_of = |object: &K| object.meta().resource_version.clone().unwrap_or_default();
            let (version, change) = match event {
                Ok(WatchEvent::Added(object) | WatchEvent::Modified(object)) => {
                    (version_of(&object), Some(Change::Applied(object)))
                }
                Ok(WatchEvent::Deleted(object)) => (version_of(&object), Some(Change::Deleted(object))),
                Ok(WatchEvent::Bookmark(bookmark)) => (bookmark.metadata.resource_version, None),
                Ok(WatchEvent::Error(status)) => return Err(Failure::of(kube::Error::Api(status).into())),
                // A resumed watch would bring the same event again.
                Err(error @ kube::Error::SerdeError(_)) => return Err(Failure::NeedsList(error.into())),
                Err(error) => return Err(Failure::of(error.into())),
            };
            METRICS.note_api_contact();
            position.is_unconfirmed &= !is_newer(&version, &position.version);
            position.version = version;
            if let Some(change) = change {
                observer.observe(change).map_err(Failure::NeedsList)?;
            }
        }
        match started.elapsed() < SHORTEST_WATCH {
            true => Err(Failure::Interrupted(ApiError::unanswered("the API server closed the watch at once"))),
            false => Ok(()),
        }
    }
}
