//! Keeps a reconciler running for each ConfigMap that has history, or has had it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::coverage::{Coverage, CoverageChanges};
use super::inbox::Inbox;
use super::reconciler::{Reconciler, ReleaserContext};
use super::summary::ReleaseSummary;
use super::versions::WatchedConfigMap;
use super::workloads::WorkloadSource;
use crate::api::annotations::Annotations;
use crate::client::{Cluster, Name, Reflector, Summarised};
use crate::support::{Job, Supervisor, now_seconds};

pub struct Releaser {
    context: Arc<ReleaserContext>,
    reconcilers: Supervisor<Name, Inbox>,
}

impl Releaser {
    /// The caller keeps `releases` current, and tells of its changes.
    pub fn new(
        cluster: Arc<Cluster>,
        releases: Arc<Reflector<ReleaseSummary>>,
        coverage: Arc<Coverage>,
        workloads: Arc<dyn WorkloadSource>,
        quiet_period: Duration,
    ) -> Self {
        let context = Arc::new(ReleaserContext::new(cluster, releases, coverage, workloads, quiet_period));
        Self { context: context.clone(), reconcilers: Supervisor::new("release", move |job| run(context.clone(), job)) }
    }

    /// Runs for ever.
    pub async fn watch_assignments(&self) {
        self.context.staging.assigner.watch().await
    }

    pub fn register_metrics(&self, registry: &mut Registry) {
        registry.register(
            "releases",
            "Releases in stages that this replica has ended",
            self.context.staging.outcomes.family.clone(),
        );
        // A scrape gives the label `namespace` to that of the controller's own pod.
        let halted = Family::<[(&str, String); 2], Gauge>::default();
        let now = now_seconds();
        self.context.releases.read(|releases| {
            for ((namespace, _), release) in &releases.all {
                let Some(halt) = release.halt.filter(|halt| halt.applies_at(now)) else { continue };
                halted.get_or_create(&[("affected_namespace", namespace.clone()), ("state", halt.word().into())]).inc();
            }
        });
        registry.register("halted_releases", "Releases that are failed or held now", halted);
    }

    /// Takes every version of every ConfigMap of the cluster.
    pub fn note_version(&self, watched: &WatchedConfigMap) {
        let name = watched.name();
        if watched.has_history(&self.context.coverage.defaults_of(&name)) || self.reconcilers.inbox(&name).is_some() {
            let version = watched.keep(&self.context.cluster.budget.tenant(&name.0));
            self.with_inbox(&name, |inbox| inbox.push(version));
        }
    }

    /// Takes the name of a ConfigMap that may have been deleted, or `None` if any may have.
    pub fn note_deletions(&self, name: Option<&Name>, config_maps: &Reflector<impl Summarised>) {
        let candidates = name.map_or_else(|| self.reconcilers.keys(), |name| vec![name.clone()]);
        let deleted = candidates.iter().filter(|name| config_maps.lacks(name));
        for inbox in deleted.filter_map(|name| self.reconcilers.inbox(name)) {
            inbox.request_fresh_read();
            inbox.wake.notify_one();
        }
    }

    /// Takes the key of a workload that has changed, or `None` if any may have.
    pub fn note_workload(&self, key: Option<&str>) {
        self.context.staging.note_workload(key);
    }

    /// Takes the name of a release that has changed, or `None` if any may have. Its ConfigMap may have lost its
    /// annotations while no replica ran.
    pub fn note_releases(&self, name: Option<&Name>) {
        self.context.staging.assigner.note(name);
        self.context.staging.note_releases(name);
        let existing = self.context.releases.read(|entries| match name {
            Some(name) => Vec::from_iter(entries.all.contains_key(name).then(|| name.clone())),
            None => entries.all.keys().cloned().collect(),
        });
        for name in existing.into_iter().flatten() {
            self.with_inbox(&name, |_| ());
        }
        match name {
            Some(name) => _ = self.reconcilers.inbox(name).inspect(|inbox| inbox.wake.notify_one()),
            None => self.reconcilers.for_each(|inbox| inbox.wake.notify_one()),
        }
    }

    pub fn note_coverage(&self, CoverageChanges { namespaces, config_maps }: &CoverageChanges) {
        let has_history = |name: &&Name| Annotations::new(self.context.coverage.defaults_of(name)).has_history();
        config_maps.iter().filter(has_history).for_each(|name| self.with_inbox(name, Inbox::request_fresh_read));
        // A release that has defaults follows them also while no pod uses its ConfigMap.
        let used = config_maps.iter().map(|(namespace, _)| namespace);
        let concerned = BTreeSet::from_iter(namespaces.iter().chain(used));
        if !concerned.is_empty() {
            let names = self.reconcilers.keys().into_iter().filter(|(namespace, _)| concerned.contains(namespace));
            names.filter_map(|name| self.reconcilers.inbox(&name)).for_each(|inbox| inbox.wake.notify_one());
        }
    }

    /// Wakes the reconciler, and starts it first if need be.
    fn with_inbox(&self, name: &Name, act: impl FnOnce(&Inbox)) {
        self.reconcilers.deliver(name, Inbox::default, |inbox| {
            act(inbox);
            inbox.wake.notify_one();
        });
    }
}

async fn run(context: Arc<ReleaserContext>, job: Job<Name, Inbox>) {
    let mut reconciler = Reconciler::new(context, job.key.clone(), job.inbox.clone());
    loop {
        reconciler.run_until_done().await;
        if job.retire_if(Inbox::is_idle) {
            return;
        }
    }
}
