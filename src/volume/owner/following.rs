//! Runs a volume that never commits.

use std::time::{Duration, Instant};

use super::{Owner, Stage, sleep_until};
use crate::content::pace::Backoff;
use crate::shared::{blocking, lock};
use crate::volume::notice::SyncError;
use crate::volume::sync::{Mirror, Remote};

pub async fn run(owner: &mut Owner, mut volume: Box<Mirror>) -> Box<Mirror> {
    let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));
    let (mut shown_version, mut wake) = (None, None);
    while !matches!(*owner.stage.borrow_and_update(), Stage::Released { .. }) {
        let next = match owner.link.watches().then(|| owner.link.remote()) {
            Some(Remote::Writable(snapshot))
                if shown_version.as_ref() != Some(&snapshot.version) || volume.is_behind() =>
            {
                Some(snapshot)
            }
            _ => None,
        };
        if next.is_some() || wake.is_some() || (owner.link.watches() && shown_version.is_none()) {
            let version = next.as_ref().map(|snapshot| snapshot.version.clone());
            let heard_at = owner.link.source().heard_at();
            let result;
            (volume, result) = blocking(move || {
                let mut work = || {
                    let notices = next.as_ref().map(|snapshot| volume.follow(snapshot, Instant::now())).transpose();
                    let wake = volume.tidy(Instant::now());
                    Ok::<_, SyncError>((notices?.unwrap_or_default(), wake?))
                };
                let result = work();
                (volume, result)
            })
            .await;
            owner.link.report_error(result.as_ref().err());
            wake = match result {
                Ok((notices, wake)) => {
                    notices.iter().for_each(|notice| owner.link.reporter.report(notice));
                    if let Some(version) = version.filter(|version| shown_version.as_ref() != Some(version)) {
                        if shown_version.is_some() || version != owner.link.reporter.record.version {
                            owner.link.note_update(heard_at);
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
            () = sleep_until(wake) => {}
        }
    }
    volume
}
