//! A volume's line to the cluster: what it may know of its ConfigMap.

use std::sync::Arc;
use std::time::Instant;

use super::Reporter;
use super::grant::{self, Grant, ago};
use crate::cluster::{ApiError, Observed, Review, Rights, Source, Subscription};
use crate::shared::lock;
use crate::telemetry::METRICS;
use crate::volume::notice::{Notice, SyncError};

use crate::volume::sync::Remote;

pub struct Link {
    pub reporter: Reporter,
    /// A snapshot that never commits has no use for it, and does not keep it in memory.
    source: Option<Arc<Source>>,
    subscription: Option<Subscription>,
    grant: Option<Grant>,
    /// These are reported once each, and again only after they were over.
    absence: Option<Notice>,
    error: Option<String>,
}

impl Link {
    /// What was read or reviewed at `since` or later is not asked for again.
    pub fn new(reporter: Reporter, source: Arc<Source>, review: Option<Arc<Review>>, since: Instant) -> Self {
        let options = &reporter.record.options;
        let subscription = options.watches().then(|| source.subscribe(since));
        let source = (options.follows || options.commit.is_some()).then_some(source);
        Self {
            reporter,
            source,
            subscription,
            grant: review.map(|review| Grant::new(review, since)),
            absence: None,
            error: None,
        }
    }

    pub fn source(&self) -> Arc<Source> {
        self.source.clone().unwrap_or_else(|| self.reporter.cluster.source(&self.reporter.record.options.config_map))
    }

    pub fn watches(&self) -> bool {
        self.subscription.is_some()
    }

    /// The ConfigMap, as far as the pod may know it.
    pub fn remote(&mut self) -> Remote {
        let remote = match (self.rights_since(ago(grant::LIFETIME)), self.source().observed()) {
            (Some(Rights::Nothing), _) => return Remote::Forbidden,
            (None, _) | (_, Observed::Nothing) => return Remote::Unknown,
            (_, Observed::Missing) => Remote::Missing,
            (_, Observed::Unaffordable) => Remote::Unknown,
            (Some(Rights::ReadOnly), Observed::Present(snapshot)) => Remote::ReadOnly(snapshot),
            (Some(Rights::All), Observed::Present(snapshot)) => Remote::Writable(snapshot),
        };
        let single_key = self.reporter.record.options.single_key.as_ref();
        let absence = match &remote {
            Remote::ReadOnly(snapshot) | Remote::Writable(snapshot) => {
                single_key.filter(|key| !snapshot.values.contains_key(*key)).cloned().map(Notice::KeyRemoved)
            }
            Remote::Missing => Some(Notice::ConfigMapDeleted),
            _ => Some(Notice::SyncFailed(SyncError::Budget.to_string())),
        };
        if absence != self.absence && self.watches() {
            absence.iter().for_each(|notice| self.reporter.report(notice));
            self.absence = absence;
        }
        remote
    }

    pub fn rights_since(&self, since: Instant) -> Option<Rights> {
        self.grant.as_ref().map_or(Some(Rights::All), |grant| grant.rights_since(since))
    }

    pub fn demand_rights(&mut self, since: Instant) {
        self.grant.iter_mut().for_each(|grant| grant.demand(since));
    }

    pub fn review_failure(&self) -> Option<&ApiError> {
        self.grant.as_ref()?.failure.as_ref()
    }

    pub fn note_update(&self, heard_at: Instant) {
        METRICS.update_seconds.observe(heard_at.elapsed().as_secs_f64());
    }

    pub fn report_error(&mut self, error: Option<&SyncError>) {
        let error = error.map(ToString::to_string);
        if error != self.error {
            lock(&self.reporter.progress).stalled = error.is_some();
            error.iter().for_each(|cause| self.reporter.report(&Notice::SyncFailed(cause.clone())));
            self.error = error;
        }
    }

    /// Waits until `remote` may have changed. Safe to cancel.
    pub async fn changed(&mut self) {
        let Self { subscription, grant, reporter, .. } = self;
        tokio::select! {
            Some(()) = async { subscription.as_mut()?.changed().await; Some(()) } => {}
            Some(rights) = async { Some(grant.as_mut()?.next().await) } => {
                rights.into_iter().for_each(|rights| reporter.report(&Notice::Access(rights)));
            }
            else => std::future::pending().await,
        }
    }
}
