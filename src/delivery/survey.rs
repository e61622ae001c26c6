//! A ConfigMap, its namespace's reports and its namespace's pods, kept current by watches.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::consumers::{Consumer, Target, consumers};
use crate::cluster::{ApiError, CsiPod, Informer, Namespace, Summarised};
use crate::content::report::Report;
use crate::rollout::baseline::Summary;

#[derive(Clone, PartialEq)]
pub struct ConfigMap {
    pub target: Target,
    pub hashes: Arc<Summary>,
}

impl Summarised for ConfigMap {
    fn weight(&self) -> u64 {
        self.hashes.weight()
    }
}

pub struct Survey {
    /// The ConfigMap as it was before the reports were read.
    pub first: ConfigMap,
    config_map: Informer<ConfigMap>,
    reports: Informer<Arc<Report>>,
    pods: Informer<Arc<CsiPod>>,
}

impl Survey {
    pub async fn start(namespace: &Namespace, name: &str) -> Result<Self, String> {
        let target = Target {
            namespace: namespace.name().into(),
            name: name.into(),
            version: String::new(),
            labels: BTreeMap::new(),
        };
        let config_map = namespace.config_map(name, move |version, labels, digests| ConfigMap {
            hashes: Summary::of(labels.clone(), digests),
            target: Target { version: version.into(), labels, ..target.clone() },
        });
        let config_map = config_map.await.map_err(|error| explain("ConfigMaps", namespace.name(), &error))?;
        let first = config_map.read(|all| all.values().next().cloned())?.ok_or_else(|| {
            format!("ConfigMap {}/{name} does not exist; check the name, and the namespace with -n", namespace.name())
        })?;
        let (reports, pods) = tokio::join!(namespace.reports(name), namespace.pods());
        let reports = reports.map_err(|error| explain("NodeReports", namespace.name(), &error))?;
        let pods = pods.map_err(|error| explain("pods", namespace.name(), &error))?;
        Ok(Self { first, config_map, reports, pods })
    }

    /// `None` while the ConfigMap is deleted.
    pub fn latest(&self) -> Option<ConfigMap> {
        self.config_map.read(|all| all.values().next().cloned()).ok()?
    }

    pub fn consumers(&self, target: &Target) -> Result<Vec<Consumer>, String> {
        self.reports.read(|reports| {
            let reports = reports.iter().map(|((_, node), report)| (node, &**report));
            self.pods.read(|pods| consumers(target, reports, pods.values().map(Arc::as_ref)))
        })?
    }

    /// `pod` is `namespace/name`.
    pub fn pod(&self, pod: &str) -> Option<Arc<CsiPod>> {
        let (namespace, name) = pod.split_once('/')?;
        self.pods.read(|pods| pods.get(&(namespace.into(), name.into())).cloned()).ok()?
    }
}

pub fn explain(kind: &str, namespace: &str, error: &ApiError) -> String {
    let advice = match error.code {
        Some(403) => "; ask for the built-in role view there",
        Some(404) => "; install this release of csi-cm, and leave the chart value node.reports on",
        _ => "",
    };
    format!("cannot read the {kind} of namespace {namespace}: {error}{advice}")
}
