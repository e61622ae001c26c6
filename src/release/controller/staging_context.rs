//! What the stages of all releases share.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Semaphore;

use super::assigner::Assigner;
use super::census::RunningCensus;
use super::interests::Interests;
use super::summary::ReleaseSummary;
use super::workloads::WorkloadSource;
use crate::client::{Cluster, Name, Reflector};
use crate::release::rules::Seconds;
use crate::release::rules::group::Siblings;
use crate::release::store::Releases;
use crate::support::{LabelledCounter, WeakMap, lock};

/// Each has all of its release's consumers in memory.
const STEPS_AT_ONCE: usize = 2;

pub struct StagingContext {
    pub(super) cluster: Arc<Cluster>,
    pub(super) api: Releases,
    pub(super) assigner: Arc<Assigner>,
    pub(super) releases: Arc<Reflector<ReleaseSummary>>,
    pub(super) workloads: Arc<dyn WorkloadSource>,
    /// By namespace.
    pub(super) siblings: Mutex<BTreeMap<String, Arc<Siblings>>>,
    pub(super) interests: Arc<Interests>,
    pub(super) census: WeakMap<(), RunningCensus>,
    pub(super) steps: Semaphore,
    pub(super) quiet_period: Seconds,
    pub outcomes: LabelledCounter,
}

impl StagingContext {
    pub fn new(
        cluster: Arc<Cluster>,
        releases: Arc<Reflector<ReleaseSummary>>,
        workloads: Arc<dyn WorkloadSource>,
        quiet_period: Duration,
    ) -> Self {
        Self {
            api: Releases::with(cluster.client()),
            assigner: Assigner::new(cluster.clone(), releases.clone()).into(),
            cluster,
            releases,
            workloads,
            siblings: Mutex::default(),
            interests: Arc::default(),
            census: WeakMap::default(),
            steps: Semaphore::new(STEPS_AT_ONCE),
            quiet_period: quiet_period.as_secs_f64().ceil() as Seconds,
            outcomes: LabelledCounter::new("outcome", &["complete", "failed"]),
        }
    }

    /// Takes the key of a workload that has changed, or `None` if any may have.
    pub fn note_workload(&self, key: Option<&str>) {
        self.interests.wake(None, |wanted| key.is_none_or(|key| wanted.workloads.contains(key)));
    }

    /// Takes the name of a release that has changed, or `None` if any may have.
    pub fn note_releases(&self, name: Option<&Name>) {
        let sibling = |summary: &ReleaseSummary| Some(summary.staged.as_ref()?.sibling.clone());
        let Some(name @ (namespace, config_map)) = name else {
            let mut all = BTreeMap::<_, Arc<Siblings>>::new();
            self.releases.read(|releases| {
                for ((namespace, name), sibling) in
                    releases.all.iter().filter_map(|(name, it)| Some((name, sibling(it)?)))
                {
                    Arc::make_mut(all.entry(namespace.clone()).or_default()).insert(name.clone(), sibling);
                }
            });
            *lock(&self.siblings) = all;
            return self.interests.wake(None, |_| true);
        };
        let sibling = self.releases.get(name).as_ref().and_then(sibling);
        let mut all = lock(&self.siblings);
        let mut siblings = all.remove(namespace).unwrap_or_default();
        let has_changed = siblings.get(config_map) != sibling.as_ref();
        match sibling {
            _ if !has_changed => {}
            Some(sibling) => _ = Arc::make_mut(&mut siblings).insert(config_map.clone(), sibling),
            None => _ = Arc::make_mut(&mut siblings).remove(config_map),
        }
        if !siblings.is_empty() {
            all.insert(namespace.clone(), siblings);
        }
        drop(all);
        self.interests.wake(Some(namespace), |wanted| has_changed || wanted.releases.contains(config_map));
    }
}
