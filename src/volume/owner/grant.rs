//! Keeps a volume's knowledge of its pod's rights fresh.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::cluster::{ApiError, Review, Rights};
use crate::content::pace::{Backoff, between};
use crate::shared::Task;

/// An answer that is older counts for nothing, so a volume stops syncing while reviews fail.
pub const LIFETIME: Duration = Duration::from_secs(60);
const RENEWAL: (Duration, Duration) = (Duration::from_secs(35), Duration::from_secs(50));

type Verdict = (Rights, Instant);

pub struct Grant {
    review: Arc<Review>,
    last: Option<Verdict>,
    /// The next answer must be from this time or later.
    wanted_since: Instant,
    ask_at: Instant,
    asking: Option<Task<Result<Verdict, ApiError>>>,
    backoff: Backoff,
    pub failure: Option<ApiError>,
}

impl Grant {
    /// An answer from `since` or later is good enough to start with.
    pub fn new(review: Arc<Review>, since: Instant) -> Self {
        let backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(3));
        Self { review, last: None, wanted_since: since, ask_at: since, asking: None, backoff, failure: None }
    }

    /// The rights, if they were asked for at `since` or later.
    pub fn rights_since(&self, since: Instant) -> Option<Rights> {
        self.last.filter(|&(_, asked)| asked >= since).map(|(rights, _)| rights)
    }

    pub fn review(&self) -> Arc<Review> {
        self.review.clone()
    }

    /// Asks ahead of time, unless there is an answer from `since` or later.
    pub fn demand(&mut self, since: Instant) {
        if self.rights_since(since).is_none() {
            self.wanted_since = self.wanted_since.max(since);
            if self.failure.is_none() {
                self.ask_at = Instant::now();
            }
        }
    }

    /// Waits for the next answer or failure, and returns the rights if they changed. Safe to cancel.
    pub async fn next(&mut self) -> Option<Rights> {
        if self.asking.is_none() {
            if self.ask_at > Instant::now() {
                tokio::time::sleep_until(self.ask_at.into()).await;
            }
            // Volumes with the same question share an answer, as long as it is recent.
            let (review, since) = (self.review.clone(), self.wanted_since.max(ago(LIFETIME / 2)));
            self.asking = Some(Task::spawn(async move { review.rights(since).await }));
        }
        match Task::finish(&mut self.asking).await {
            Ok((rights, asked)) => {
                let before = self.last.replace((rights, asked)).map_or(Rights::All, |(before, _)| before);
                self.ask_at = if asked < self.wanted_since { asked } else { asked + between(RENEWAL.0, RENEWAL.1) };
                self.failure = None;
                self.backoff.reset();
                (rights != before).then_some(rights)
            }
            Err(error) => {
                self.ask_at = Instant::now() + self.backoff.next_delay() + error.retry_after;
                if self.failure.is_none() {
                    tracing::warn!(%error, "the pod's access cannot be checked");
                }
                self.failure = Some(error);
                None
            }
        }
    }
}

/// The look at the pod's rights that must precede a commit.
#[derive(Clone)]
pub struct Check {
    pub review: Option<Arc<Review>>,
    pub since: Instant,
}

impl Check {
    /// Asks in the background, so that the answer is there when it is needed.
    pub fn begin(self) {
        tokio::spawn(async move { self.denied_at().await });
    }

    pub async fn denied_at(&self) -> Result<Option<Instant>, ApiError> {
        let Some(review) = &self.review else { return Ok(None) };
        let (rights, asked) = review.rights(self.since).await?;
        Ok((rights != Rights::All).then_some(asked))
    }
}

/// On Linux an `Instant` may lie before the boot, so the fallback is never taken.
pub fn ago(duration: Duration) -> Instant {
    let now = Instant::now();
    now.checked_sub(duration).unwrap_or(now)
}
