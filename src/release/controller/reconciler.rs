//! Keeps one ConfigMap's release current.
//!
//! Every write is conditional on the release's version, so a replica that lags undoes nothing.

use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;
use tokio::sync::Semaphore;
use tokio::time::timeout_at;

use super::announcer::Announcer;
use super::coverage::{Coverage, Covered, NamespaceDefaults};
use super::inbox::Inbox;
use super::recording::{Recorded, Recorder};
use super::records::Records;
use super::staging::Stager;
use super::staging_context::StagingContext;
use super::summary::ReleaseSummary;
use super::versions::ConfigMapVersion;
use super::workloads::WorkloadSource;
use crate::api::annotations::{STAGES, VALIDATE};
use crate::client::{ApiError, Cluster, Name, Reflector};
use crate::model::ResourceVersion;
use crate::release::rules::Seconds;
use crate::release::store::Releases;
use crate::support::{Backoff, RateLimit, WeakMap, now, now_seconds, sleep_until};

/// After this many revisions, a ConfigMap gets one a second, and the edits in between are in no history.
const BURST: u32 = 20;
const INTERVAL: Duration = Duration::from_secs(1);
const REVISIONS_AT_ONCE_IN_A_NAMESPACE: usize = 3;
/// A ConfigMap that is made again this soon, as by `kubectl replace --force`, takes no volume's files meanwhile.
const RECREATION_PATIENCE: Duration = Duration::from_secs(3);
/// A deleted ConfigMap's records last for as long as pods follow it, and at least this long, since it may be made again.
const KEPT_AFTER_DELETION: Seconds = 30;
const KEPT_WITH_FAILURE: Seconds = 86_400;
const USE_RECHECK: Duration = Duration::from_secs(10);

pub struct ReleaserContext {
    pub cluster: Arc<Cluster>,
    api: Releases,
    pub releases: Arc<Reflector<ReleaseSummary>>,
    pub coverage: Arc<Coverage>,
    pub staging: Arc<StagingContext>,
    turns: WeakMap<String, Semaphore>,
}

impl ReleaserContext {
    pub fn new(
        cluster: Arc<Cluster>,
        releases: Arc<Reflector<ReleaseSummary>>,
        coverage: Arc<Coverage>,
        workloads: Arc<dyn WorkloadSource>,
        quiet_period: Duration,
    ) -> Self {
        Self {
            api: Releases::with(cluster.client()),
            staging: Arc::new(StagingContext::new(cluster.clone(), releases.clone(), workloads, quiet_period)),
            cluster,
            releases,
            coverage,
            turns: WeakMap::default(),
        }
    }
}

pub struct Reconciler {
    context: Arc<ReleaserContext>,
    name: Name,
    inbox: Arc<Inbox>,
    records: Records,
    /// The latest version that was taken up, without its content.
    current: Option<ConfigMapVersion>,
    /// Those that cover the ConfigMap, unless it is exempt.
    defaults: NamespaceDefaults,
    /// The version of the cluster at which the default stages began to apply, until the release has that content.
    staged_from: Option<ResourceVersion>,
    /// When to take up the deletion that has been seen.
    deletion_due: Option<Instant>,
    revisions: RateLimit,
    stager: Stager,
    /// The last step has moved the release on as far as it can go, whatever else it failed at.
    can_advance: bool,
    announcer: Announcer,
}

enum NextStep {
    /// The ConfigMap is gone or keeps no history, and nothing of it is left.
    Done,
    Wait(Option<Instant>),
}

impl Reconciler {
    pub fn new(context: Arc<ReleaserContext>, name: Name, inbox: Arc<Inbox>) -> Self {
        let tenant = context.cluster.budget.tenant(&name.0);
        Self {
            records: Records::new(context.api.clone(), context.staging.assigner.clone(), name.clone(), tenant),
            stager: Stager::new(context.staging.clone(), name.clone()),
            announcer: Announcer::new(context.cluster.clone(), name.clone()),
            context,
            name,
            inbox,
            current: None,
            defaults: NamespaceDefaults::default(),
            staged_from: None,
            deletion_due: None,
            revisions: RateLimit::new(BURST, INTERVAL, now()),
            can_advance: false,
        }
    }

    pub async fn run_until_done(&mut self) {
        let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(10));
        let mut conflicts = RateLimit::new(BURST, Duration::from_millis(200), now());
        loop {
            let step = Box::pin(self.step()).await;
            // No watch tells of the releases of a namespace that has too many.
            self.context.staging.assigner.note(Some(&self.name));
            match step {
                Ok(NextStep::Done) => return,
                Ok(NextStep::Wait(wake)) => {
                    self.note_obstacle(None);
                    let news = async {
                        tokio::select! {
                            () = self.inbox.wake.notified() => {}
                            () = self.stager.changed() => {}
                        }
                    };
                    backoff.after_success(wake, news).await
                }
                // The other replica came first.
                Err(error) if error.code == Some(409) => {
                    self.records.request_fresh_read();
                    conflicts.spend(now());
                    tokio::time::sleep(conflicts.wait(now())).await
                }
                Err(error) => {
                    self.records.request_fresh_read();
                    self.inbox.request_fresh_read();
                    self.note_obstacle(Some(error.to_string()));
                    tokio::time::sleep(error.retry_after).await;
                    Box::pin(self.follow_pods_until(now() + backoff.next_delay())).await
                }
            }
        }
    }

    /// Waits out a back-off. If only storing an edit has failed, the release under way can still fail or pass meanwhile.
    async fn follow_pods_until(&mut self, retry_at: Instant) {
        while self.can_advance && timeout_at(retry_at.into(), self.stager.changed()).await.is_ok() && now() < retry_at {
            let advanced = self.advance().await;
            if let Err(error) = advanced {
                tokio::time::sleep(error.retry_after).await;
                break;
            }
        }
        sleep_until(Some(retry_at)).await
    }

    async fn step(&mut self) -> Result<NextStep, ApiError> {
        self.can_advance = false;
        self.records.load(self.context.releases.get(&self.name).map(|release| release.version)).await?;
        self.follow_defaults();
        self.take_up_first_content().await?;
        let is_unknown = self.current.is_none() || self.records.stored.is_none() || self.records.needs_migration();
        if self.inbox.take_need_to_read() || (is_unknown && self.inbox.is_empty()) {
            self.inbox.push(ConfigMapVersion::read(&self.context.cluster, &self.name).await?);
        }
        // The next upgrade may come as soon as this one's pods are ready, and must find that noted.
        let progress = self.records.release().filter(|it| it.is_under_way()).and_then(|it| it.progress.as_ref());
        if progress.is_some_and(|it| !it.rollouts.is_empty() && !it.is_rolled_out) && !self.inbox.is_empty() {
            self.advance().await?;
        }
        // A release under way must be able to fail, even while a newer edit cannot be stored.
        let taken_up = self.take_up_versions().await;
        let advanced = self.advance().await;
        self.can_advance = advanced.is_ok();
        let next_version = taken_up?;
        let next_check = self.delete_if_unwanted().await?;
        let keeps_history = self.current.as_ref().is_none_or(|current| current.annotations.has_history());
        if self.records.stored.is_none() && !keeps_history && self.inbox.is_empty() {
            return Ok(NextStep::Done);
        }
        self.records.tidy().await?;
        Ok(NextStep::Wait([next_version, advanced?, next_check].into_iter().flatten().min()))
    }

    /// A change of the Namespace's defaults acts like one of the ConfigMap's own annotations.
    fn follow_defaults(&mut self) {
        let release = self.records.release();
        let stored = release.map(|release| NamespaceDefaults {
            annotations: release.defaults.clone(),
            version: release.defaults_version,
        });
        let stored = stored.unwrap_or_default();
        self.defaults = match self.context.coverage.take(&self.name) {
            // The other replica may know a later version of the Namespace. And a release outlasts the pods.
            Some(Covered { mut defaults, is_used, staged_from })
                if defaults.version >= stored.version && (is_used || !stored.annotations.is_empty()) =>
            {
                self.staged_from = staged_from.or(self.staged_from);
                defaults.annotations.remove(VALIDATE);
                defaults
            }
            _ => stored,
        };
        let Some(current) = &self.current else { return };
        let again = current.without_content().inheriting(&self.defaults.annotations);
        if again.annotations != current.annotations && release.is_some() {
            self.current = Some(again.without_content());
            self.inbox.put_back(again);
        }
    }

    /// The first good content is the one that the ConfigMap had when the default stages began to apply. It may have been
    /// edited before this replica heard of the Namespace or the pod.
    async fn take_up_first_content(&mut self) -> Result<(), ApiError> {
        let is_staged = self.records.release().is_some_and(|release| release.staged);
        if let (Some(staged_from), false) = (self.staged_from, is_staged) {
            let defaults = &self.defaults.annotations;
            let latest = ConfigMapVersion::read(&self.context.cluster, &self.name).await?.inheriting(defaults);
            if latest.version > staged_from && latest.annotations.is_inherited(STAGES) {
                let first = ConfigMapVersion::read_at(&self.context.cluster, &self.name, staged_from).await?;
                if let Some(first) = first.map(|first| first.inheriting(defaults)) {
                    self.take_up(&first).await?;
                }
            }
            self.inbox.push(latest);
        }
        self.staged_from = None;
        Ok(())
    }

    /// Returns when to go on, if the rate of revisions is used up.
    async fn take_up_versions(&mut self) -> Result<Option<Instant>, ApiError> {
        while let Some(version) = self.inbox.pop() {
            let version = version.inheriting(&self.defaults.annotations);
            if !version.is_deletion {
                self.deletion_due = None;
            } else if self.records.release().is_some_and(|release| release.staged) {
                let due = *self.deletion_due.get_or_insert_with(|| now() + RECREATION_PATIENCE);
                if !self.inbox.is_empty() {
                    continue;
                } else if now() < due {
                    self.inbox.put_back(version);
                    return Ok(Some(due));
                }
            }
            // The content with which the annotation comes is the first good one, and that with which it goes is delivered.
            let had_stages = self.records.release().map(|release| release.staged && !release.lacks_annotation);
            let is_ordinary = had_stages == Some(version.annotations.is_staged());
            let wait = self.revisions.wait(now());
            if !wait.is_zero() {
                if is_ordinary && self.inbox.is_next(|next| version.may_give_way_to(next)) {
                    continue;
                }
                self.inbox.put_back(version);
                return Ok(Some(now() + wait));
            }
            let taken_up = self.take_up(&version).await;
            self.current = Some(version.without_content());
            match taken_up {
                Ok(()) => {}
                Err(error) if error.code != Some(409) && self.inbox.is_next(|next| is_ordinary || next.is_deletion) => {
                }
                Err(error) => {
                    self.inbox.put_back(version);
                    return Err(error);
                }
            }
        }
        Ok(None)
    }

    async fn take_up(&mut self, version: &ConfigMapVersion) -> Result<(), ApiError> {
        let release = self.records.release();
        let is_known = release.is_some_and(|release| version.version <= release.config_map_version);
        let is_latest = release.is_some_and(|release| version.version == release.config_map_version);
        let has_other_defaults = release.is_some_and(|release| release.defaults != *version.annotations.defaults());
        if is_known && !(is_latest && (has_other_defaults || self.records.needs_migration())) {
            return Ok(());
        }
        if !version.annotations.has_history() && !release.is_some_and(|release| release.staged) {
            return self.records.delete(version.version).await;
        }
        let turns = self.context.turns.get(self.name.0.clone(), || Semaphore::new(REVISIONS_AT_ONCE_IN_A_NAMESPACE));
        let _turn = turns.acquire().await;
        if version.is_deletion {
            return self.recorder().record_deletion(version).await;
        }
        let defaults_version = self.defaults.version;
        match self.recorder().record_version(version, defaults_version).await? {
            Recorded::Yes => self.revisions.spend(now()),
            Recorded::NeedsContent => {
                let read = ConfigMapVersion::read(&self.context.cluster, &self.name).await?;
                if read.content.is_none() && !read.is_deletion {
                    return Err(ApiError::unanswered("the controller has no memory left for its content"));
                }
                self.inbox.push(read);
            }
        }
        Ok(())
    }

    fn recorder(&mut self) -> Recorder<'_> {
        Recorder {
            cluster: &self.context.cluster,
            name: &self.name,
            records: &mut self.records,
            stager: &mut self.stager,
        }
    }

    /// Returns when to look again.
    async fn advance(&mut self) -> Result<Option<Instant>, ApiError> {
        self.recorder().open_trial().await?;
        let labels = self.current.as_ref().filter(|current| !current.is_deletion).map(|current| &current.labels);
        self.stager.step(self.records.stored.as_mut(), labels).await
    }

    /// Deletes the records once the stages have ended without an annotation, or nobody needs a deleted ConfigMap's.
    /// Returns when to look again.
    async fn delete_if_unwanted(&mut self) -> Result<Option<Instant>, ApiError> {
        let Some((release, current)) = self.records.release().zip(self.current.as_ref()) else { return Ok(None) };
        let deletion = release.latest().filter(|latest| latest.is_deletion);
        // The other replica may have seen the same deletion at a later version.
        let is_current = release.config_map_version <= current.version || (deletion.is_some() && current.is_deletion);
        if current.annotations.has_history() || !is_current || !self.inbox.is_empty() {
            return Ok(None);
        }
        if release.staged {
            let Some(deletion) = deletion else { return Ok(None) };
            let deleted_at = deletion.time.parse().map_or(0, Timestamp::as_second);
            let kept_for = if release.failures.is_empty() { KEPT_AFTER_DELETION } else { KEPT_WITH_FAILURE };
            if let Ok(left @ 1..) = u64::try_from(deleted_at + kept_for - now_seconds()) {
                return Ok(Some(now() + Duration::from_secs(left)));
            }
            let labels = release.last_good().and_then(|good| good.labels.clone()).unwrap_or_default();
            // A workload that is leaving the ConfigMap has no pod of it for a moment, as in a drain.
            let mut rollouts = release.progress.iter().flat_map(|progress| progress.rollouts.values());
            let is_needed = release.is_under_way() && rollouts.any(|rollout| !rollout.is_done);
            if is_needed || !self.stager.following_pods(&labels, None).await.is_ok_and(|pods| pods.is_empty()) {
                return Ok(Some(now() + USE_RECHECK));
            }
        }
        let mut up_to = release.config_map_version.max(current.version);
        if current.is_deletion {
            // The other replica may have stored the deletion's content under a later version, and then lost the race.
            let read = ConfigMapVersion::read(&self.context.cluster, &self.name).await?;
            if !read.is_deletion {
                self.inbox.push(read);
                return Ok(Some(now()));
            }
            up_to = up_to.max(read.version);
        }
        self.records.delete(up_to).await.map(|()| None)
    }

    fn note_obstacle(&mut self, cause: Option<String>) {
        let existing = self.current.as_ref().filter(|current| !current.is_deletion);
        self.announcer.note_obstacle(existing.map(|current| current.uid.as_str()), cause);
    }
}
