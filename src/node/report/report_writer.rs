//! Keeps the node's report in one namespace current, with few writes. Each namespace has a writer of its own, because a
//! webhook there can hold writes up for any length of time.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::{SetOnce, watch};
use tokio::time::{sleep, sleep_until};

use super::fleet_pace::FleetPace;
use super::report_state::ReportState;
use super::status_api::{StatusApi, StatusError, StatusFailure};
use crate::node::status::ReportChanges;
use crate::support::{Backoff, RateLimit, lock, now};

/// The second write of the burst lets an edit that comes just after a mount be reported at once.
const BURST: u32 = 2;
const INTERVAL: Duration = Duration::from_secs(1);
const SETTLE_CHECK: Duration = Duration::from_millis(3);
/// A check looks at every volume, on a thread that serves the network, so a namespace with thousands gets fewer checks.
const SETTLE_CHECK_PER_VOLUME: Duration = Duration::from_micros(10);
/// One edit reaches a selector's volumes by another watch, a moment sooner or later.
const SELECTOR_DELAY: Duration = Duration::from_millis(20);
/// How long acknowledgements wait for those of slower programs, so that one write has them all.
const PROGRAM_PATIENCE: Duration = Duration::from_secs(5);
/// Reads of content without stages wait this long for a write that has other news. The wait doubles with each write of
/// their own, so that pods which poll at different times cost few.
const READ_PATIENCE: Duration = Duration::from_secs(5);
const LONGEST_READ_PATIENCE: Duration = Duration::from_secs(60);
/// An API server that is starting refuses everyone, so only a refusal that lasts this long lets mounts go unreported.
const REFUSAL_PATIENCE: Duration = Duration::from_secs(5);

pub struct ReportWriter {
    pub namespace: String,
    pub state: watch::Sender<ReportState>,
    pub changes: Arc<ReportChanges>,
}

/// What the writers of all namespaces share.
pub struct Connection {
    pub api: Arc<dyn StatusApi>,
    /// The node cannot even list its reports, which has been logged.
    pub is_shut_out: AtomicBool,
    /// Nothing is written before all recovered volumes are listed.
    pub started: SetOnce<()>,
    /// In seconds since 1970.
    pub kubelet_restarted_at: Mutex<Option<i64>>,
    pub pace: FleetPace,
}

/// What a write has waited for.
#[derive(Clone, Copy, PartialEq)]
enum Turn {
    Urgent,
    /// The node's own rate.
    Ordinary,
    /// That, and its slot among the nodes of a large cluster.
    InSlot,
}

impl ReportWriter {
    /// Runs until `retire` returns true. That is asked whenever there is nothing more to write.
    pub async fn run(&self, connection: &Connection, retire: impl Fn() -> bool) {
        let mut limit = RateLimit::new(BURST, INTERVAL, now());
        let mut alarms = RateLimit::new(BURST, INTERVAL, now());
        let mut read_patience = READ_PATIENCE;
        let mut rests_until = now();
        loop {
            let turn = tokio::select! {
                biased;
                () = self.mount_waits() => Turn::Urgent,
                // An alarm has a rate of its own, since the pod's good content must be back within a second.
                () = self.changes.alarm.notified(), if alarms.wait(now()).is_zero() => {
                    alarms.spend(now());
                    Turn::Urgent
                }
                turn = async {
                    self.await_programs().await;
                    self.pause(&limit).await;
                    self.await_turn(connection, rests_until).await
                } => turn,
            };
            let started = now();
            let has_written = self.write_until_done(connection, turn).await;
            rests_until = rests_until.max(now() + connection.pace.rest_after(now() - started));
            if has_written && turn != Turn::Urgent {
                limit.spend(now());
            }
            if retire() {
                return;
            }
            let reads_are_due = async {
                self.changes.read.notified().await;
                sleep(read_patience).await;
            };
            read_patience = tokio::select! {
                () = self.changes.changed() => READ_PATIENCE,
                () = reads_are_due => LONGEST_READ_PATIENCE.min(read_patience * 2),
            };
        }
    }

    /// Returns at once if there is more to tell than acknowledgements.
    async fn await_programs(&self) {
        let started = now();
        let latest = now() + PROGRAM_PATIENCE;
        let recently = started.checked_sub(PROGRAM_PATIENCE).unwrap_or(started);
        while now() < latest && !self.changes.has_news() && self.state.borrow().awaits_program(recently) {
            _ = tokio::time::timeout_at(latest.into(), self.changes.changed()).await;
            sleep(self.check_interval()).await;
        }
    }

    async fn mount_waits(&self) {
        drop(self.state.subscribe().wait_for(ReportState::is_urgent).await)
    }

    async fn await_turn(&self, Connection { pace, kubelet_restarted_at, .. }: &Connection, earliest: Instant) -> Turn {
        if pace.is_small() {
            return Turn::Ordinary;
        }
        let in_slot = async {
            sleep_until(earliest.max(now() + pace.head_start()).into()).await;
            // A look that finds nothing to write must not use a slot up.
            if self.state.borrow().is_stored(*lock(kubelet_restarted_at)) {
                return Turn::Ordinary;
            }
            pace.wait_for_slot().await;
            Turn::InSlot
        };
        tokio::select! {
            turn = in_slot => turn,
            () = async { pace.wait_among(self.changes.goes_ahead().await).await } => Turn::Ordinary,
        }
    }

    fn check_interval(&self) -> Duration {
        SETTLE_CHECK + SETTLE_CHECK_PER_VOLUME * self.state.borrow().count() as u32
    }

    /// Waits for the rate limit, and for an update to reach all of its volumes, so that one write tells of them all.
    async fn pause(&self, limit: &RateLimit) {
        let latest = now() + INTERVAL;
        let shortest = if self.state.borrow().has_selectors() { SELECTOR_DELAY } else { SETTLE_CHECK };
        sleep(limit.wait(now()).max(shortest)).await;
        while now() < latest && !self.state.borrow().is_settled() {
            sleep(self.check_interval()).await;
        }
    }

    /// Returns whether there was anything to write.
    async fn write_until_done(&self, connection: &Connection, mut turn: Turn) -> bool {
        let mut while_unavailable = Backoff::new(Duration::from_millis(200), Duration::from_secs(5));
        let mut while_refused = Backoff::new(Duration::from_secs(2), Duration::from_secs(60));
        let mut refused_since = None;
        loop {
            let started = now();
            let mut next = None;
            self.changes.clear();
            let kubelet_restarted_at = *lock(&connection.kubelet_restarted_at);
            self.state.send_modify(|state| next = state.begin_write(kubelet_restarted_at));
            let Some((report, version)) = next else { return false };
            let StatusError { failure, cause, retry_after } =
                match connection.api.write_report(&self.namespace, &report, version, !connection.pace.is_small()).await
                {
                    Ok(version) => {
                        self.state.send_modify(|state| state.note_written(version));
                        return true;
                    }
                    Err(error) => error,
                };
            drop(report);
            let is_shut_out = connection.is_shut_out.load(Ordering::Relaxed);
            refused_since = (failure == StatusFailure::Refused).then(|| refused_since.unwrap_or(started));
            let is_refused = failure == StatusFailure::NotFound
                || refused_since.is_some_and(|since| is_shut_out || now() >= since + REFUSAL_PATIENCE);
            if !is_shut_out && self.state.borrow().last_failure() != Some(&cause) {
                tracing::warn!(
                    namespace = self.namespace,
                    cause,
                    "the node's report could not be written; trying again"
                );
            }
            self.state.send_modify(|state| state.note_failure(cause, is_refused));
            if self.state.borrow().is_finished() {
                return true;
            }
            let backoff = if is_refused { &mut while_refused } else { &mut while_unavailable };
            backoff.after_failure(retry_after).await;
            // The nodes that were turned away together must not come back together.
            if turn == Turn::InSlot {
                turn = tokio::select! {
                    () = self.mount_waits() => Turn::Urgent,
                    () = self.changes.alarm.notified() => Turn::Urgent,
                    turn = self.await_turn(connection, now()) => turn,
                };
            }
        }
    }
}
