//! Runs a volume that commits. Requests run beside the passes, so edits reach the disk during an outage too.

use std::time::{Duration, Instant};

use super::courier::Courier;
use super::grant::ago;
use super::{Owner, Stage};
use crate::content::pace::{Backoff, RateLimit, between};
use crate::shared::{blocking, lock, sleep_until};
use crate::telemetry::METRICS;
use crate::volume::hints::{FolderWatch, Touched};
use crate::volume::notice::Notice;
use crate::volume::sync::{Pass, Phase, Remote, WriteBack};

/// Bounds what a busy writer costs in reads and disk syncs.
const LOOK_BURST: u32 = 40;
const LOOK_INTERVAL: Duration = Duration::from_millis(100);
/// A commit needs a more recent word on the pod's rights than an update does.
const COMMIT_GRANT_AGE: Duration = Duration::from_secs(5);
/// Catches the changes for which inotify is not asked or sends nothing, such as `truncate(2)`.
const RESCAN: (Duration, Duration) = (Duration::from_secs(40), Duration::from_secs(60));
const RESCAN_WITHOUT_HINTS: Duration = Duration::from_secs(1);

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
        let (may_send, check) = (courier.is_ready(now), owner.link.check_rights(ago(COMMIT_GRANT_AGE)));
        let (knows_remote, phase) = (!matches!(remote, Remote::Unknown), phase(stage, now));
        let heard_at = owner.link.source().heard_at();
        if let Remote::Writable(snapshot) | Remote::ReadOnly(snapshot) = &remote {
            lock(&owner.link.reporter.progress).version.clone_from(&snapshot.version);
        }
        let pass = Pass { remote, phase, touched, answer, may_send, now };
        let early_check = check.clone();
        let outcome;
        (volume, outcome) = blocking(move || {
            let outcome = volume.pass(pass, || early_check.begin());
            (volume, outcome)
        })
        .await;

        outcome.notices.iter().for_each(|notice| owner.link.reporter.report(notice));
        owner.link.report_error(outcome.error.as_ref());
        lock(&owner.link.reporter.progress).waiting_edits = outcome.waiting_edits;
        // A snapshot's files change only for its own edit, however long ago the news came.
        if outcome.updated && owner.link.reporter.record.options.follows {
            METRICS.update_seconds.observe(heard_at.elapsed().as_secs_f64());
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
        let courier_wake = match (outcome.commit, stage) {
            (Some(commit), _) => {
                courier.send(&owner.link, commit, outcome.is_first_attempt, check);
                None
            }
            (None, Stage::Released { at, .. }) if !knows_remote => courier.refresh(&mut owner.link, at),
            (None, _) if outcome.wants_to_send => courier.next_turn(now),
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
            denied = courier.replied() => denied.into_iter().for_each(|since| owner.link.demand_rights(since)),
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
