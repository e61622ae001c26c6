//! Keeps hashes of the cluster's ConfigMaps, and a minder for each workload that asks for rollouts.

mod baseline;
mod minder;
mod uses;
mod workload;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use tokio::sync::{Semaphore, watch};

use self::baseline::Summary;
use self::workload::Workload;
use crate::cluster::{Catalog, Cluster, Name, WorkloadKind};
use crate::mutex::lock;
use crate::task::{AbortOnDropHandle, spawn_owned};
use crate::telemetry::Tally;
use crate::weak_map::WeakMap;

/// How many workloads are read for and patched at a time.
const AT_ONCE: usize = 8;
const AT_ONCE_IN_A_NAMESPACE: usize = 3;

#[derive(Clone, Copy)]
pub struct Pacing {
    pub quiet: Duration,
    pub longest_wait: Duration,
    pub shortest_interval: Duration,
}

pub struct Rollouts {
    cluster: Arc<Cluster>,
    pacing: Pacing,
    config_maps: Catalog<Arc<Summary>>,
    minded: Mutex<BTreeMap<(WorkloadKind, Name), Minded>>,
    turns: Semaphore,
    namespace_turns: WeakMap<String, Semaphore>,
    outcomes: Tally,
}

struct Minded {
    /// It is also marked as changed when the workload's config may have.
    workload: watch::Sender<Arc<Workload>>,
    _minder: AbortOnDropHandle<()>,
}

impl Rollouts {
    pub fn new(cluster: Arc<Cluster>, pacing: Pacing) -> Arc<Self> {
        let (turns, outcomes) = (Semaphore::new(AT_ONCE), Tally::new("outcome", &["started", "held", "failed"]));
        let (config_maps, minded, namespace_turns) = Default::default();
        Arc::new(Self { cluster, pacing, config_maps, minded, turns, namespace_turns, outcomes })
    }

    /// Runs for ever.
    pub async fn run(self: &Arc<Self>) {
        let workloads = WorkloadKind::ALL.map(async |kind| {
            let catalog = Catalog::default();
            let summarise = |object: &_| Workload::of(kind, object).map(Arc::new);
            let changed = |name: Option<&Name>| _ = catalog.read(|entries| self.mind(kind, name, &entries.all));
            self.cluster.catalog_workloads(kind, &catalog, summarise, changed).await
        });
        let config_maps = self.cluster.catalog_config_maps(&self.config_maps, Summary::of, |name| self.wake(name));
        tokio::join!(futures::future::join_all(workloads), config_maps);
    }

    pub fn register_metrics(&self, registry: &mut Registry) {
        registry.register(
            "rollouts",
            "Rollouts that this replica started, held back or failed to start",
            self.outcomes.family.clone(),
        );
        let (workloads, config_maps) =
            (lock(&self.minded).len(), self.config_maps.read(|entries| entries.all.len()).unwrap_or(0));
        registry.register("workloads", "Workloads that ask for rollouts", ConstGauge::new(workloads as u64));
        registry.register("config_maps", "ConfigMaps whose hashes it keeps", ConstGauge::new(config_maps as u64));
    }

    /// A namespace with many workloads takes only some of the turns.
    async fn turn(&self, namespace: &str) -> impl Sized {
        let own = self.namespace_turns.get(namespace.into(), || Semaphore::new(AT_ONCE_IN_A_NAMESPACE));
        (own.acquire_owned().await, self.turns.acquire().await)
    }

    /// Brings the minder of this name, or all of the kind, in line with the catalog.
    fn mind(self: &Arc<Self>, kind: WorkloadKind, name: Option<&Name>, all: &BTreeMap<Name, Arc<Workload>>) {
        let mut minded = lock(&self.minded);
        let names: Vec<_> = match name {
            Some(name) => vec![name.clone()],
            None => {
                minded.keys().filter(|(its, _)| *its == kind).map(|(_, name)| name).chain(all.keys()).cloned().collect()
            }
        };
        for id in names.into_iter().map(|name| (kind, name)) {
            match (all.get(&id.1).cloned(), minded.get(&id)) {
                (None, _) => drop(minded.remove(&id)),
                (Some(workload), Some(same)) if same.workload.borrow().subject == workload.subject => {
                    drop(same.workload.send_replace(workload))
                }
                (Some(workload), _) => {
                    let (workload, news) = watch::channel(workload);
                    minded.insert(id, Minded { workload, _minder: spawn_owned(minder::run(self.clone(), kind, news)) });
                }
            }
        }
    }

    fn wake(&self, config_map: Option<&Name>) {
        for minded in lock(&self.minded).values() {
            minded.workload.send_if_modified(|workload| {
                let mut origins = workload.uses.iter().flatten().flat_map(|uses| uses.read.keys());
                config_map.is_none_or(|(namespace, name)| {
                    origins.any(|origin| origin.namespace == *namespace && origin.name().is_none_or(|its| its == name))
                })
            });
        }
    }
}
