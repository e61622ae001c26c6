//! Makes a committing volume's requests, one at a time and at a bounded rate.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::grant::Check;
use super::{Link, Stage};
use crate::cluster::{ApiError, CommitFailure, Landed, Observed};
use crate::content::pace::{Backoff, RateLimit};
use crate::content::{Commit, Receipt, Snapshot};
use crate::task::{AbortOnDropHandle, spawn_owned};
use crate::volume::notice::Notice;
use crate::volume::sync::{Answer, Remote};

const COMMIT_BURST: u32 = 10;
const COMMIT_INTERVAL: Duration = Duration::from_millis(500);
/// A shorter delay is not worth an event.
const NOTABLE_DELAY: Duration = Duration::from_secs(5);

enum Reply {
    Commit(Receipt, Result<Landed, CommitFailure>),
    /// A review from this time or later said no.
    Denied(Instant),
    Unreviewed(ApiError),
    Refresh(Instant, Result<Observed, ApiError>),
}

pub struct Courier {
    request: Option<AbortOnDropHandle<Reply>>,
    answer: Option<Answer>,
    /// The commit of which no copy has left the node. A denial withdraws it.
    unsent: Option<Receipt>,
    commits: RateLimit,
    retry_at: Instant,
    failures: Backoff,
    races: Backoff,
    /// The release for which the ConfigMap has been read afresh.
    refreshed: Option<Instant>,
    /// The last release for which a read has ended, well or not.
    first_read: Option<Instant>,
    /// What the first read after the release found.
    at_release: Option<Arc<Snapshot>>,
    failure: Option<ApiError>,
    waiting_since: Option<Instant>,
    delay_reported: bool,
}

impl Courier {
    pub fn new(now: Instant) -> Self {
        Self {
            request: None,
            answer: None,
            unsent: None,
            commits: RateLimit::new(COMMIT_BURST, COMMIT_INTERVAL, now),
            retry_at: now,
            failures: Backoff::new(Duration::from_millis(200), Duration::from_secs(3)),
            races: Backoff::new(Duration::from_millis(4), Duration::from_millis(100)),
            refreshed: None,
            first_read: None,
            at_release: None,
            failure: None,
            waiting_since: None,
            delay_reported: false,
        }
    }

    /// The last commit rests on the ConfigMap and the rights as they are after the release.
    pub fn remote(&self, link: &mut Link, stage: Stage) -> Remote {
        let is_known = match stage {
            Stage::Released { at, .. } => self.refreshed == Some(at) && link.rights_since(at).is_some(),
            Stage::Published | Stage::Waiting => link.watches(),
        };
        if is_known { link.remote() } else { Remote::Unknown }
    }

    pub fn take_answer(&mut self) -> Option<Answer> {
        self.answer.take().or_else(|| self.request.as_ref().map(|_| Answer::Pending))
    }

    pub fn take_snapshot_at_release(&mut self) -> Option<Arc<Snapshot>> {
        self.at_release.take()
    }

    fn ready_at(&self, now: Instant) -> Instant {
        self.retry_at.max(now + self.commits.wait(now))
    }

    pub fn is_ready(&self, now: Instant) -> bool {
        self.request.is_none() && self.ready_at(now) <= now
    }

    /// When a commit that the pass at `now` could not send may go, unless a reply will wake the volume.
    pub fn next_turn(&self, now: Instant) -> Option<Instant> {
        (self.request.is_none() && !self.is_ready(now)).then(|| self.ready_at(now))
    }

    pub fn send(&mut self, link: &Link, commit: Commit, is_first_attempt: bool, check: Check) {
        if is_first_attempt {
            self.unsent = Some(commit.receipt);
        }
        let (source, record) = (link.source(), link.reporter.record.clone());
        self.request = Some(spawn_owned(async move {
            match check.denied_at().await {
                Ok(None) => Reply::Commit(commit.receipt, source.commit(&commit, &record.pod).await),
                Ok(Some(asked)) => Reply::Denied(asked),
                Err(error) => Reply::Unreviewed(error),
            }
        }));
    }

    /// Returns when to look again, unless a reply will wake the volume.
    pub fn refresh(&mut self, link: &mut Link, released: Instant) -> Option<Instant> {
        link.demand_rights(released);
        if matches!(link.source().observed(), Observed::Unaffordable) {
            self.refreshed = None;
        }
        if self.request.is_some() || self.refreshed == Some(released) {
            return None;
        }
        if Instant::now() < self.retry_at {
            return Some(self.retry_at);
        }
        let source = link.source();
        self.request = Some(spawn_owned(async move { Reply::Refresh(released, source.refresh(released).await) }));
        None
    }

    /// After a denial, it returns from when on the volume must know the pod's rights. Safe to cancel.
    pub async fn replied(&mut self) -> Option<Instant> {
        let reply = crate::task::join_slot(&mut self.request).await;
        let now = Instant::now();
        let was_only_copy = matches!(reply, Reply::Commit(..)) && self.unsent.take().is_some();
        if let Reply::Refresh(released, read) = &reply {
            if let (true, Ok(Observed::Present(snapshot))) = (self.first_read != Some(*released), read) {
                self.at_release = Some(snapshot.clone());
            }
            self.first_read = Some(*released);
        }
        match reply {
            Reply::Commit(_, Err(CommitFailure::Uncertain(error)))
            | Reply::Refresh(_, Err(error))
            | Reply::Unreviewed(error) => {
                self.retry_at = now + self.failures.next_delay() + error.retry_after;
                self.failure = Some(error);
                return None;
            }
            Reply::Denied(at) => {
                self.retry_at = now + self.failures.next_delay();
                self.answer = self.unsent.take().map(Answer::Withheld);
                return Some(at);
            }
            Reply::Refresh(released, Ok(_)) => self.refreshed = Some(released),
            Reply::Commit(_, Err(CommitFailure::Outdated)) => self.retry_at = now + self.races.next_delay(),
            Reply::Commit(receipt, Err(CommitFailure::TurnedAway(error))) => {
                self.answered(
                    Answer::Denied {
                        receipt,
                        cause: error.to_string(),
                        was_only_copy,
                        can_become_final: error.code == Some(403),
                    },
                    now,
                );
                self.failure = Some(error);
                return None;
            }
            Reply::Commit(receipt, Err(CommitFailure::Refused(error))) => {
                self.answered(Answer::Rejected { receipt, cause: error.to_string() }, now)
            }
            Reply::Commit(receipt, Ok(Landed { version, mutations })) => {
                self.answered(Answer::Landed { receipt, version, mutations }, now)
            }
        }
        self.failure = None;
        self.failures.reset();
        None
    }

    fn answered(&mut self, answer: Answer, now: Instant) {
        self.answer = Some(answer);
        self.commits.spend(now);
        self.races.reset();
    }

    /// Returns when to call it again.
    pub fn note_delay(&mut self, link: &Link, wants_cluster: bool, waits_for_turn: bool) -> Option<Instant> {
        let failure =
            self.failure.as_ref().or(link.review_failure()).filter(|_| wants_cluster).map(ToString::to_string);
        let turn =
            || waits_for_turn.then(|| "an older edit of the same key on this node must be delivered first".into());
        match failure.or_else(turn) {
            None => (self.waiting_since, self.delay_reported) = (None, false),
            Some(cause) => {
                if self.waiting_since.get_or_insert_with(Instant::now).elapsed() >= NOTABLE_DELAY
                    && !self.delay_reported
                {
                    link.reporter.report(&Notice::CommitDelayed(cause));
                    self.delay_reported = true;
                }
            }
        }
        self.waiting_since.filter(|_| !self.delay_reported).map(|since| since + NOTABLE_DELAY)
    }
}
