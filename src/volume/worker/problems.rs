//! Reports the problems that last: each once when it begins, and again only after it was over.

use std::time::{Duration, Instant};

use crate::content::Rights;
use crate::feed::{Access, View};
use crate::volume::event::Event;
use crate::volume::reporter::Reporter;
use crate::volume::sync_error::{SyncError, advice_on_size};

/// A commit that is held up for less time is not worth an event.
const NOTABLE_DELAY: Duration = Duration::from_secs(5);

pub struct Problems {
    reporter: Reporter,
    /// The operator's limit, for the advice on a full volume.
    max_size_limit: u64,
    rights: Rights,
    /// Why the ConfigMap, or a key that the volume needs, is not there.
    absence: Option<Event>,
    error: Option<String>,
    delayed_since: Option<Instant>,
    is_delay_reported: bool,
}

impl Problems {
    pub fn new(reporter: Reporter, max_size_limit: u64) -> Self {
        Self {
            reporter,
            max_size_limit,
            rights: Rights::All,
            absence: None,
            error: None,
            delayed_since: None,
            is_delay_reported: false,
        }
    }

    pub fn reporter(&self) -> &Reporter {
        &self.reporter
    }

    pub fn note_access(&mut self, access: &Access) {
        if access.rights != self.rights {
            self.rights = access.rights;
            self.reporter.update_status(|status| status.is_denied = access.rights == Rights::Nothing);
            self.reporter.report(&Event::Access(access.rights));
        }
    }

    pub fn note_view(&mut self, view: &View) {
        let options = &self.reporter.record().options;
        let absence = match view {
            View::Unknown | View::Denied => return,
            // A one-way volume finds its missing keys itself, as it follows.
            View::Ready { .. } if options.commit.is_none() => None,
            View::Ready { snapshot, .. } => {
                options.required_keys().find(|key| !snapshot.values.contains_key(*key)).cloned().map(Event::KeyRemoved)
            }
            View::Missing => (!options.optional).then_some(Event::ConfigMapDeleted),
            View::OverBudget(cause) => Some(Event::SyncFailed(cause.clone())),
        };
        if absence != self.absence && options.watches() {
            if let Some(event) = &absence {
                self.reporter.report(event);
            }
            self.absence = absence;
        }
    }

    pub fn note_error(&mut self, error: Option<&SyncError>) {
        let record = self.reporter.record();
        let advice = advice_on_size(record.options.size_limit, 0, self.max_size_limit);
        let error = error.map(|error| match error {
            SyncError::VolumeFull if record.read_only => format!("{error}; {advice}"),
            SyncError::VolumeFull => format!("{error}; delete files in it, or {advice}"),
            _ => error.to_string(),
        });
        if error != self.error {
            self.reporter.update_status(|status| status.is_stalled = error.is_some());
            if let Some(cause) = &error {
                self.reporter.report(&Event::SyncFailed(cause.clone()));
            }
            self.error = error;
        }
    }

    pub fn note_panic(&mut self) {
        self.reporter.report(&Event::Restarted);
        self.reporter.update_status(|status| status.is_stalled = true);
    }

    pub fn note_restart(&mut self) {
        self.error = None;
        self.reporter.update_status(|status| status.is_stalled = false);
    }

    /// Takes what holds a commit up, if anything does. Returns when to call this again.
    pub fn note_delay(&mut self, cause: Option<String>, now: Instant) -> Option<Instant> {
        let Some(cause) = cause else {
            self.delayed_since = None;
            self.is_delay_reported = false;
            return None;
        };
        let notable_at = *self.delayed_since.get_or_insert(now) + NOTABLE_DELAY;
        if now >= notable_at && !self.is_delay_reported {
            self.reporter.report(&Event::CommitDelayed(cause));
            self.is_delay_reported = true;
        }
        (!self.is_delay_reported).then_some(notable_at)
    }
}
