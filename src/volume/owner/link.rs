//! A volume's line to the cluster: what it may know of its ConfigMap.

use std::sync::Arc;
use std::time::Instant;

use super::Reporter;
use super::grant::{self, Check, Grant, ago};
use crate::budget::Tenant;
use crate::cluster::{ApiError, Observed, Rights, SourceUse, Subscription};
use crate::mutex::lock;
use crate::volume::notice::{Notice, SyncError, advice_on_size};
use crate::volume::sync::Remote;

pub struct Link {
    pub reporter: Reporter,
    pub tenant: Arc<Tenant>,
    /// A snapshot that never commits has no use for it, or for a grant, and does not keep it in memory.
    source: Option<Arc<SourceUse>>,
    subscription: Option<Subscription>,
    grant: Option<Grant>,
    /// These are reported once each, and again only after they were over.
    absence: Option<Notice>,
    error: Option<String>,
}

impl Link {
    /// What was read or reviewed at `since` or later is not asked for again.
    pub fn new(reporter: Reporter, since: Instant) -> Self {
        let Reporter { cluster, record, .. } = &reporter;
        let (origin, commits) = (&record.options.config_map, record.options.commit.is_some());
        let source =
            (record.options.follows || commits).then(|| Arc::new(cluster.source(origin, &record.pod.namespace)));
        let subscription = source.as_ref().filter(|_| record.options.watches()).map(|source| source.subscribe(since));
        let review = source.as_ref().and_then(|_| cluster.review(&record.pod, origin, commits));
        let grant = review.map(|review| Grant::new(review, since));
        let tenant = cluster.budget.tenant(&record.pod.namespace);
        Self { reporter, tenant, source, subscription, grant, absence: None, error: None }
    }

    pub fn source(&self) -> Arc<SourceUse> {
        let Reporter { cluster, record, .. } = &self.reporter;
        self.source.clone().unwrap_or_else(|| cluster.source(&record.options.config_map, &record.pod.namespace).into())
    }

    pub fn watches(&self) -> bool {
        self.subscription.is_some()
    }

    /// While this holds, the volume must not commit, and must not refuse an edit either.
    pub fn is_denial_in_doubt(&self) -> bool {
        self.grant.as_ref().is_some_and(Grant::is_denial_in_doubt)
    }

    /// The ConfigMap, as far as the pod may know it.
    pub fn remote(&mut self) -> Remote {
        let remote = match (self.rights_since(ago(grant::LIFETIME)), self.source().observed()) {
            (Some(Rights::Nothing), _) if self.is_denial_in_doubt() => return Remote::Unknown,
            (Some(Rights::Nothing), _) => return Remote::Forbidden,
            (None, _) | (_, Observed::Nothing) => return Remote::Unknown,
            (_, Observed::Missing) => Remote::Missing,
            (_, Observed::Unaffordable) => Remote::Unknown,
            (Some(Rights::ReadOnly), Observed::Present(snapshot)) if !self.is_denial_in_doubt() => {
                Remote::ReadOnly(snapshot)
            }
            (Some(_), Observed::Present(snapshot)) => Remote::Writable(snapshot),
        };
        let options = &self.reporter.record.options;
        let absence = match &remote {
            // A volume that never commits finds missing keys as it follows.
            Remote::ReadOnly(snapshot) | Remote::Writable(snapshot) => {
                let mut required = options.commit.iter().flat_map(|_| options.required_keys());
                required.find(|key| !snapshot.values.contains_key(*key)).cloned().map(Notice::KeyRemoved)
            }
            Remote::Missing => (!options.optional).then_some(Notice::ConfigMapDeleted),
            _ => Some(Notice::SyncFailed(self.source().unaffordable().to_string())),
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

    pub fn check_rights(&self, since: Instant) -> Check {
        Check { review: self.grant.as_ref().map(Grant::review), since }
    }

    pub fn demand_rights(&mut self, since: Instant) {
        self.grant.iter_mut().for_each(|grant| grant.demand(since));
    }

    pub fn review_failure(&self) -> Option<&ApiError> {
        self.grant.as_ref()?.failure.as_ref()
    }

    pub fn report_error(&mut self, error: Option<&SyncError>) {
        let advice = advice_on_size(self.reporter.record.options.size_limit, 0, self.reporter.max_size_limit);
        let error = error.map(|error| match error {
            SyncError::VolumeFull if self.reporter.record.read_only => format!("{error}; {advice}"),
            SyncError::VolumeFull => format!("{error}; delete files in it, or {advice}"),
            _ => error.to_string(),
        });
        if error != self.error {
            lock(&self.reporter.progress).stalled = error.is_some();
            error.iter().for_each(|cause| self.reporter.report(&Notice::SyncFailed(cause.clone())));
            self.error = error;
        }
    }

    pub fn forget_error(&mut self) {
        (self.error, lock(&self.reporter.progress).stalled) = (None, false);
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
