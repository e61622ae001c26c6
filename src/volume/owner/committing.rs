//! Runs a volume that commits. Requests run beside the passes, so edits reach the disk during an outage too.

use std::time::{Duration, Instant};

use super::grant::ago;
use super::{Link, Owner, Stage, sleep_until};
use crate::cluster::{ApiError, CommitFailure, Observed};
use crate::content::pace::{Backoff, RateLimit, between};
use crate::content::{Commit, Receipt};
use crate::shared::{Task, blocking, lock};
use crate::telemetry::METRICS;
use crate::volume::hints::{FolderWatch, Touched};
use crate::volume::notice::Notice;
use crate::volume::sync::{Answer, Pass, Phase, Remote, WriteBack};

const COMMIT_BURST: u32 = 10;
const COMMIT_INTERVAL: Duration = Duration::from_millis(500);
/// Bounds what a busy writer costs in reads and disk syncs.
const LOOK_BURST: u32 = 40;
const LOOK_INTERVAL: Duration = Duration::from_millis(100);
/// A commit needs a more recent word on the pod's rights than an update does.
const COMMIT_GRANT_AGE: Duration = Duration::from_secs(5);
/// Catches the changes for which inotify is not asked or sends nothing, such as `truncate(2)`.
const RESCAN: (Duration, Duration) = (Duration::from_secs(40), Duration::from_secs(60));
const RESCAN_WITHOUT_HINTS: Duration = Duration::from_secs(1);
/// A shorter delay is not worth an event.
const NOTABLE_DELAY: Duration = Duration::from_secs(5);

pub async fn run(owner: &mut Owner, mut volume: Box<WriteBack>) -> Box<WriteBack> {
    let mut courier = Courier::new(Instant::now());
    let mut looks = RateLimit::new(LOOK_BURST, LOOK_INTERVAL, Instant::now());
    let mut error_backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));
    let (mut rescan_at, mut last_stage, mut due_since) = (Instant::now(), None, None);
    loop {
        let (stage, now) = (*owner.stage.borrow_and_update(), Instant::now());
        let mut touched = owner.hints.as_ref().map(FolderWatch::take).unwrap_or_default();
        if last_stage.replace(stage) != Some(stage) || now >= rescan_at {
            touched = Touched::Any;
            rescan_at = now + if owner.hints.is_some() { between(RESCAN.0, RESCAN.1) } else { RESCAN_WITHOUT_HINTS };
        }
        if touched == Touched::Any
            && let Some(Err(error)) = owner.hints.as_mut().map(FolderWatch::renew)
        {
            tracing::warn!(%error, "edits are polled for; raise fs.inotify.max_user_watches");
            (owner.hints, rescan_at) = (None, now + RESCAN_WITHOUT_HINTS);
        }
        // The answer is taken first: the source is then at least as new as the commit that it speaks of.
        let answer = courier.take_answer();
        let remote = courier.remote(&mut owner.link, stage);
        let may_send = courier.is_ready(now) && owner.link.rights_since(courier.grant_needed()).is_some();
        let (knows_remote, phase) = (!matches!(remote, Remote::Unknown), phase(stage, now));
        let heard_at = owner.link.source().heard_at();
        if let Remote::Writable(snapshot) | Remote::ReadOnly(snapshot) = &remote {
            lock(&owner.link.reporter.progress).version.clone_from(&snapshot.version);
        }
        let pass = Pass { remote, phase, touched, answer, may_send, now };
        let outcome;
        (volume, outcome) = blocking(move || {
            let outcome = volume.pass(pass);
            (volume, outcome)
        })
        .await;

        outcome.notices.iter().for_each(|notice| owner.link.reporter.report(notice));
        owner.link.report_error(outcome.error.as_ref());
        lock(&owner.link.reporter.progress).waiting_edits = outcome.waiting_edits;
        // A snapshot's files change only for its own edit, however long ago the news came.
        if outcome.updated && owner.link.reporter.record.options.follows {
            owner.link.note_update(heard_at);
        }

        let wants_cluster =
            outcome.commit.is_some() || outcome.wants_to_send || (outcome.owes && !knows_remote && outcome.due);
        courier.note_delay(&owner.link, wants_cluster);
        if outcome.notices.iter().any(|notice| matches!(notice, Notice::Committed { .. })) {
            due_since
                .take()
                .into_iter()
                .for_each(|since: Instant| METRICS.commit_seconds.observe(since.elapsed().as_secs_f64()));
        }
        due_since = wants_cluster.then(|| due_since.unwrap_or(now));
        if phase.is_final() && !outcome.owes {
            return volume;
        }
        if !outcome.wants_to_send {
            courier.grant_needed = None;
        }
        let courier_wake = match (outcome.commit, stage) {
            (Some(commit), _) => courier.send(&owner.link, commit),
            (None, Stage::Released { at, .. }) if !knows_remote => courier.refresh(&mut owner.link, at),
            (None, _) if outcome.wants_to_send => courier.prepare(&mut owner.link, now),
            (None, _) => None,
        };
        if outcome.error.is_none() {
            error_backoff.reset();
        }
        let error_wake = outcome.error.map(|_| Instant::now() + error_backoff.next_delay());
        let wake = [outcome.wake, courier_wake, error_wake, Some(rescan_at)].into_iter().flatten().min();
        let hinted = async {
            let pause = looks.wait(Instant::now());
            if !pause.is_zero() {
                tokio::time::sleep(pause).await;
            }
            owner.hints.as_ref()?.arrived().await;
            Some(())
        };
        tokio::select! {
            Some(()) = hinted => looks.spend(Instant::now()),
            () = courier.replied() => {}
            () = owner.link.changed() => {}
            Ok(()) = owner.stage.changed() => {}
            () = sleep_until(wake) => {}
        }
    }
}

fn phase(stage: Stage, now: Instant) -> Phase {
    match stage {
        Stage::Published => Phase::Mounted,
        Stage::Waiting => Phase::Waiting,
        Stage::Released { overdue, .. } if now < overdue => Phase::Unmounted,
        Stage::Released { .. } => Phase::Overdue,
    }
}

enum Reply {
    Commit(Receipt, Result<String, CommitFailure>),
    Refresh(Instant, Result<(), ApiError>),
}

/// Makes the volume's requests, one at a time and at a bounded rate.
struct Courier {
    request: Option<Task<Reply>>,
    answer: Option<Answer>,
    commits: RateLimit,
    retry_at: Instant,
    failures: Backoff,
    races: Backoff,
    /// The release for which the ConfigMap has been read afresh.
    refreshed: Option<Instant>,
    /// How recent the word on the pod's rights must be for the commit that waits.
    grant_needed: Option<Instant>,
    failure: Option<ApiError>,
    waiting_since: Option<Instant>,
    delay_reported: bool,
}

impl Courier {
    fn new(now: Instant) -> Self {
        Self {
            request: None,
            answer: None,
            commits: RateLimit::new(COMMIT_BURST, COMMIT_INTERVAL, now),
            retry_at: now,
            failures: Backoff::new(Duration::from_millis(200), Duration::from_secs(3)),
            races: Backoff::new(Duration::from_millis(4), Duration::from_millis(100)),
            refreshed: None,
            grant_needed: None,
            failure: None,
            waiting_since: None,
            delay_reported: false,
        }
    }

    /// The last commit rests on the ConfigMap and the rights as they are after the release.
    fn remote(&self, link: &mut Link, stage: Stage) -> Remote {
        let is_known = match stage {
            Stage::Released { at, .. } => self.refreshed == Some(at) && link.rights_since(at).is_some(),
            Stage::Published | Stage::Waiting => link.watches(),
        };
        if is_known { link.remote() } else { Remote::Unknown }
    }

    fn take_answer(&mut self) -> Option<Answer> {
        self.answer.take().or_else(|| self.request.as_ref().map(|_| Answer::Pending))
    }

    /// It stands still while a commit waits, or a slow API server's answers would all come too late.
    fn grant_needed(&self) -> Instant {
        self.grant_needed.unwrap_or_else(|| ago(COMMIT_GRANT_AGE))
    }

    fn ready_at(&self, now: Instant) -> Instant {
        self.retry_at.max(now + self.commits.wait(now))
    }

    fn is_ready(&self, now: Instant) -> bool {
        self.request.is_none() && self.ready_at(now) <= now
    }

    /// Gets ready for a commit that the pass at `now` could not send. Like the next two, it returns when to look
    /// again, unless a reply will wake the volume.
    fn prepare(&mut self, link: &mut Link, now: Instant) -> Option<Instant> {
        link.demand_rights(*self.grant_needed.insert(self.grant_needed()));
        (self.request.is_none() && !self.is_ready(now)).then(|| self.ready_at(now))
    }

    fn send(&mut self, link: &Link, commit: Commit) -> Option<Instant> {
        let (source, record) = (link.source(), link.reporter.record.clone());
        self.request =
            Some(Task::spawn(async move { Reply::Commit(commit.receipt, source.commit(&commit, &record.pod).await) }));
        None
    }

    fn refresh(&mut self, link: &mut Link, released: Instant) -> Option<Instant> {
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
        self.request =
            Some(Task::spawn(async move { Reply::Refresh(released, source.refresh(released).await.map(drop)) }));
        None
    }

    /// Safe to cancel.
    async fn replied(&mut self) {
        let reply = Task::finish(&mut self.request).await;
        let now = Instant::now();
        match reply {
            Reply::Commit(_, Err(CommitFailure::Uncertain(error))) | Reply::Refresh(_, Err(error)) => {
                self.retry_at = now + self.failures.next_delay().max(error.retry_after);
                self.failure = Some(error);
                return;
            }
            Reply::Refresh(released, Ok(())) => self.refreshed = Some(released),
            Reply::Commit(_, Err(CommitFailure::Outdated)) => self.retry_at = now + self.races.next_delay(),
            Reply::Commit(receipt, Err(CommitFailure::Refused(error))) => {
                self.answered(Answer::Rejected { receipt, cause: error.to_string() }, now)
            }
            Reply::Commit(receipt, Ok(version)) => self.answered(Answer::Landed { receipt, version }, now),
        }
        self.failure = None;
        self.failures.reset();
    }

    fn answered(&mut self, answer: Answer, now: Instant) {
        self.answer = Some(answer);
        self.commits.spend(now);
        self.races.reset();
    }

    fn note_delay(&mut self, link: &Link, wants_cluster: bool) {
        match self.failure.as_ref().or(link.review_failure()).filter(|_| wants_cluster) {
            None => (self.waiting_since, self.delay_reported) = (None, false),
            Some(cause) => {
                if self.waiting_since.get_or_insert_with(Instant::now).elapsed() >= NOTABLE_DELAY
                    && !self.delay_reported
                {
                    link.reporter.report(&Notice::CommitDelayed(cause.to_string()));
                    self.delay_reported = true;
                }
            }
        }
    }
}
