//! Runs a volume that commits. Requests run beside the passes, so edits reach the disk during an outage too.

use std::time::{Duration, Instant, SystemTime};

use super::courier::Courier;
use super::grant::ago;
use super::{Owner, QueueMember, Stage};
use crate::content::pace::{Backoff, RateLimit, between};
use crate::mutex::lock;
use crate::task::sleep_until;
use crate::telemetry::METRICS;
use crate::volume::hints::{FolderWatch, Touched};
use crate::volume::notice::Notice;
use crate::volume::sync::{Commits, Pass, Phase, Ranks, Remote};

/// Bounds what a busy writer costs in reads and disk syncs.
const LOOK_BURST: u32 = 40;
const LOOK_INTERVAL: Duration = Duration::from_millis(100);
/// A commit needs a more recent word on the pod's rights than an update does.
const COMMIT_GRANT_AGE: Duration = Duration::from_secs(5);
/// Catches the changes for which inotify is not asked or sends nothing, such as `truncate(2)`.
const RESCAN: (Duration, Duration) = (Duration::from_secs(40), Duration::from_secs(60));
const RESCAN_WITHOUT_HINTS: Duration = Duration::from_secs(1);
/// A running pod's edit that has waited this long is held up, and takes a place in the delivery queue.
const HELD_UP_AFTER: Duration = Duration::from_secs(1);

pub async fn run<V: Commits>(owner: &mut Owner, mut volume: Box<V>) -> Box<V> {
    let mut courier = Courier::new(Instant::now());
    let mut looks = RateLimit::new(LOOK_BURST, LOOK_INTERVAL, Instant::now());
    let mut error_backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));
    let (mut rescan_at, mut last_stage, mut due_since) = (Instant::now(), None, None::<Instant>);
    loop {
        let (stage, now) = (*owner.stage.borrow_and_update(), Instant::now());
        let mut touched = owner.hints.as_ref().map(FolderWatch::take).unwrap_or_default();
        if last_stage.replace(stage) != Some(stage) || now >= rescan_at {
            touched = Touched::Any;
        }
        let (scans_all, folders) = (touched == Touched::Any, owner.hints.as_ref().map(FolderWatch::folders));
        // The answer is taken first: the source is then at least as new as the commit that it speaks of.
        let answer = courier.take_answer();
        // The same goes for the commits of the other volumes.
        let turn = owner.queue.as_mut().map(QueueMember::turn).unwrap_or_default();
        let remote = courier.remote(&mut owner.link, stage);
        let may_send = courier.is_ready(now) && !owner.link.is_denial_in_doubt();
        let check = owner.link.check_rights(ago(COMMIT_GRANT_AGE));
        let (knows_remote, phase) = (!matches!(remote, Remote::Unknown), phase(stage, now));
        let heard_at = owner.link.source().heard_at();
        if let Remote::Writable(snapshot) | Remote::ReadOnly(snapshot) = &remote {
            lock(&owner.link.reporter.progress).version.clone_from(&snapshot.version);
        }
        // Once the volume is overdue, a read no longer tells how the ConfigMap was when the pod ended.
        let at_unmount = courier.take_snapshot_at_release().filter(|_| phase == Phase::Unmounted);
        let unclosed = owner.hints.as_ref().map(|hints| hints.take_unclosed(now)).unwrap_or_default();
        let wall_time = SystemTime::now();
        let pass = Pass { remote, phase, at_unmount, touched, unclosed, answer, may_send, turn, now, wall_time };
        let early_check = check.clone();
        let work = move || {
            // The watches come first, so that nothing happens unheard after the scan.
            let polls = folders.is_some_and(|folders| scans_all && !folders.renew());
            let outcome = volume.pass(pass, || early_check.begin());
            (volume, outcome, polls)
        };
        let (outcome, polls);
        (volume, outcome, polls) = owner.link.tenant.work(work).await;
        if scans_all {
            rescan_at = Instant::now() + if polls { RESCAN_WITHOUT_HINTS } else { between(RESCAN.0, RESCAN.1) };
        }

        outcome.notices.iter().for_each(|notice| owner.link.reporter.report(notice));
        owner.link.report_error(outcome.error.as_ref());
        lock(&owner.link.reporter.progress).waiting_edits = outcome.waiting_edits;
        lock(&owner.link.reporter.progress).open_files = outcome.open_files;
        // A snapshot's files change only for its own edit, however long ago the news came.
        if outcome.updated && owner.link.reporter.record.options.follows {
            METRICS.update_seconds.observe(heard_at.elapsed().as_secs_f64());
        }

        let wants_cluster =
            outcome.commit.is_some() || outcome.wants_to_send || (outcome.owes && !knows_remote && outcome.due);
        let delay_wake = courier.note_delay(&owner.link, wants_cluster, outcome.waits_for_turn);
        let has_committed = outcome.notices.iter().any(|notice| matches!(notice, Notice::Committed { .. }));
        if let Some(since) = due_since.take_if(|_| has_committed) {
            METRICS.commit_seconds.observe(since.elapsed().as_secs_f64());
        }
        due_since = wants_cluster.then(|| due_since.unwrap_or(now));
        let held_up_at = due_since.map(|since| since + HELD_UP_AFTER);
        if let Some(queue) = &owner.queue {
            let is_held_up = phase != Phase::Mounted
                || outcome.waits_for_turn
                || held_up_at.is_some_and(|at| now >= at)
                || (queue.is_waiting() && !has_committed);
            queue.post(if is_held_up { volume.pending(phase) } else { Ranks::new() }, outcome.delivered);
        }
        if phase.is_final() && (!outcome.owes || outcome.can_park) {
            owner.wishes_to_park = outcome.owes;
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
        let overdue_wake =
            if let Stage::Released { overdue, .. } = stage { Some(overdue).filter(|at| now < *at) } else { None };
        let wakes = [
            outcome.wake,
            courier_wake,
            error_wake,
            delay_wake,
            overdue_wake,
            held_up_at.filter(|at| now < *at),
            Some(rescan_at),
        ];
        let turn_came = async {
            owner.queue.as_ref().filter(|_| outcome.waits_for_turn)?.changed().await;
            Some(())
        };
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
            Some(()) = turn_came => {}
            () = sleep_until(wakes.into_iter().flatten().min()) => {}
        }
    }
}

pub fn phase(stage: Stage, now: Instant) -> Phase {
    match stage {
        Stage::Published => Phase::Mounted,
        Stage::Waiting => Phase::Waiting,
        Stage::Released { overdue, .. } if now < overdue => Phase::Unmounted,
        Stage::Released { .. } => Phase::Overdue,
    }
}
