//! Runs a volume that never commits.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::{Owner, Stage};
use crate::content::pace::{Backoff, between};
use crate::mutex::lock;
use crate::task::sleep_until;
use crate::telemetry::METRICS;
use crate::volume::notice::{Notice, SyncError};
use crate::volume::sync::{Mirror, Remote};

/// Chores wait while an update is going round the node's volumes, but not for ever.
const LULL: Duration = Duration::from_millis(10);
const LONGEST_POSTPONEMENT: Duration = Duration::from_secs(1);
/// A pod can make a small volume's passes slow, as by filling the folders that the driver must remove.
const SLOW_PASS: Duration = Duration::from_millis(20);

static LAST_UPDATE: Mutex<Option<Instant>> = Mutex::new(None);

pub async fn run(owner: &mut Owner, mut volume: Box<Mirror>) -> Box<Mirror> {
    let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));
    let (mut shown_version, mut wake, mut was_slow) = (None, None, false);
    while !matches!(*owner.stage.borrow_and_update(), Stage::Released { .. }) {
        let remote = if owner.link.watches() { owner.link.remote() } else { Remote::Unknown };
        lock(&owner.link.reporter.progress).cut_off = matches!(remote, Remote::Forbidden);
        let version = match &remote {
            Remote::Writable(snapshot) => Some(snapshot.version.clone()),
            Remote::Missing if owner.link.reporter.record.options.optional => Some(String::new()),
            _ => None,
        };
        let version = version.filter(|version| shown_version.as_ref() != Some(version) || volume.is_behind());
        if version.is_some() || wake.is_some() || (owner.link.watches() && shown_version.is_none()) {
            let heard_at = owner.link.source().heard_at();
            if version.is_some() && shown_version.is_some() {
                *lock(&LAST_UPDATE) = Some(Instant::now());
            }
            let (next, started) = (version.as_ref().map(|_| remote), Instant::now());
            let snapshot = if let Some(Remote::Writable(snapshot)) = &next { Some(&**snapshot) } else { None };
            let result = match was_slow || volume.is_heavy(snapshot) {
                true => Box::pin(owner.link.tenant.work_in_place(|| pass(&mut volume, next))).await,
                false => pass(&mut volume, next),
            };
            was_slow = started.elapsed() > SLOW_PASS;
            owner.link.report_error(result.as_ref().err());
            wake = match result {
                Ok((notices, wake)) => {
                    notices.iter().for_each(|notice| owner.link.reporter.report(notice));
                    if let Some(version) = version.filter(|version| shown_version.as_ref() != Some(version)) {
                        if shown_version.is_some() || version != owner.link.reporter.record.version {
                            METRICS.update_seconds.observe(heard_at.elapsed().as_secs_f64());
                        }
                        lock(&owner.link.reporter.progress).version.clone_from(&version);
                        shown_version = Some(version);
                    }
                    backoff.reset();
                    wake
                }
                Err(_) => Some(Instant::now() + backoff.next_delay()),
            };
        }
        tokio::select! {
            () = owner.link.changed() => {}
            Ok(()) = owner.stage.changed() => {}
            () = sleep_until_lull(wake) => {}
        }
    }
    volume
}

async fn sleep_until_lull(due: Option<Instant>) {
    let mut wake = due;
    loop {
        sleep_until(wake).await;
        let (last_update, now) = (*lock(&LAST_UPDATE), Instant::now());
        if last_update.is_none_or(|at| now > at + LULL) || due.is_some_and(|due| now > due + LONGEST_POSTPONEMENT) {
            return;
        }
        wake = Some(now + between(LULL * 2, LULL * 10));
    }
}

fn pass(volume: &mut Mirror, next: Option<Remote>) -> Result<(Vec<Notice>, Option<Instant>), SyncError> {
    let notices = match next {
        Some(Remote::Writable(snapshot)) => volume.follow(&snapshot, Instant::now()),
        Some(_) => volume.follow_deletion(Instant::now()),
        None => Ok(Vec::new()),
    };
    let wake = volume.tidy(Instant::now());
    Ok((notices?, wake?))
}
