//! Keeps a volume's knowledge of its pod's rights fresh.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::cluster::{ApiError, Review, Rights};
use crate::content::pace::{Backoff, Denial, between};
use crate::task::{AbortOnDropHandle, spawn_owned};

/// An answer that is older counts for nothing, so a volume stops syncing while reviews fail.
pub const LIFETIME: Duration = Duration::from_secs(60);
const RENEWAL: (Duration, Duration) = (Duration::from_secs(35), Duration::from_secs(50));
/// While a denial is not final.
const RECHECK: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(2));

type Verdict = (Rights, Instant);

/// Tells a revocation from a denial that does not last.
#[derive(Clone, Copy)]
struct Revocation {
    /// What is left of the rights by the denials that are final.
    left: Rights,
    of_reading: Option<Denial>,
    of_committing: Option<Denial>,
}

impl Revocation {
    const NONE: Self = Self { left: Rights::All, of_reading: None, of_committing: None };

    fn after(self, (rights, asked): Verdict) -> Self {
        let of_reading = (rights == Rights::Nothing).then(|| Denial::extend(self.of_reading, asked));
        let of_committing = (rights < Rights::All).then(|| Denial::extend(self.of_committing, asked));
        let left = match [of_reading, of_committing].map(|denial| denial.is_some_and(Denial::is_final)) {
            [true, _] => Rights::Nothing,
            [_, true] => Rights::ReadOnly,
            _ => Rights::All,
        };
        Self { left: left.min(self.left).max(rights), of_reading, of_committing }
    }
}

pub struct Grant {
    review: Arc<Review>,
    revocation: Revocation,
    last: Option<Verdict>,
    /// The next answer must be from this time or later.
    wanted_since: Instant,
    ask_at: Instant,
    asking: Option<AbortOnDropHandle<Result<Verdict, ApiError>>>,
    backoff: Backoff,
    pub failure: Option<ApiError>,
}

impl Grant {
    /// An answer from `since` or later is good enough to start with.
    pub fn new(review: Arc<Review>, since: Instant) -> Self {
        let backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(3));
        Self {
            review,
            revocation: Revocation::NONE,
            last: None,
            wanted_since: since,
            ask_at: since,
            asking: None,
            backoff,
            failure: None,
        }
    }

    /// The rights, if they were asked for at `since` or later.
    pub fn rights_since(&self, since: Instant) -> Option<Rights> {
        self.last.filter(|&(_, asked)| asked >= since).map(|(rights, _)| rights)
    }

    /// Whether the last answer denies more than is revoked so far.
    pub fn is_denial_in_doubt(&self) -> bool {
        self.last.is_some_and(|(rights, _)| rights < self.revocation.left)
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

    /// Waits for the next answer or failure, and returns the rights if they were revoked or restored. Safe to cancel.
    pub async fn next(&mut self) -> Option<Rights> {
        if self.asking.is_none() {
            if self.ask_at > Instant::now() {
                tokio::time::sleep_until(self.ask_at.into()).await;
            }
            // Volumes with the same question share an answer, as long as it is recent.
            let (review, since) = (self.review.clone(), self.wanted_since.max(ago(LIFETIME / 2)));
            self.asking = Some(spawn_owned(async move { review.rights(since).await }));
        }
        match crate::task::join_slot(&mut self.asking).await {
            Ok((rights, asked)) => {
                let before = self.revocation.left;
                (self.last, self.revocation) = (Some((rights, asked)), self.revocation.after((rights, asked)));
                if asked < self.wanted_since {
                    self.ask_at = asked;
                } else if self.is_denial_in_doubt() {
                    (self.wanted_since, self.ask_at) = (asked + RECHECK.0 / 2, asked + between(RECHECK.0, RECHECK.1));
                } else {
                    self.ask_at = asked + between(RENEWAL.0, RENEWAL.1);
                }
                self.failure = None;
                self.backoff.reset();
                (self.revocation.left != before).then_some(self.revocation.left)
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

#[cfg(test)]
mod tests {
    use super::*;

    /// What is left after each run of equal answers, which come every two seconds.
    fn left_after<const RUNS: usize>(runs: [(Rights, u64); RUNS]) -> [Rights; RUNS] {
        let (mut revocation, mut now) = (Revocation::NONE, Instant::now());
        runs.map(|(rights, seconds)| {
            for _ in 0..seconds / 2 {
                now += Duration::from_secs(2);
                revocation = revocation.after((rights, now));
            }
            revocation.left
        })
    }

    #[test]
    fn only_a_denial_that_stands_is_a_revocation() {
        use Rights::{All, Nothing, ReadOnly};
        assert_eq!(
            left_after([(Nothing, 30), (All, 2), (Nothing, 30), (Nothing, 2), (All, 2)]),
            [All, All, All, Nothing, All]
        );
        assert_eq!(
            left_after([(ReadOnly, 32), (Nothing, 4), (ReadOnly, 2), (Nothing, 32)]),
            [ReadOnly, ReadOnly, ReadOnly, Nothing]
        );
        assert_eq!(left_after([(Nothing, 32), (ReadOnly, 2)]), [Nothing, ReadOnly]);
    }
}
