//! Where a volume's notices go: to the log, the pod's events, the metrics and `csi-cm status`.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::cluster::{Cluster, Severity};
use crate::content::Key;
use crate::content::text::listed;
use crate::mutex::lock;
use crate::telemetry::METRICS;
use crate::volume::notice::{Notice, Reason};
use crate::volume::store::Record;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    /// The version of the ConfigMap with which the volume last compared itself.
    pub version: String,
    pub waiting_edits: Vec<Key>,
    /// Files that have been open for writing for long.
    #[serde(default)]
    pub open_files: Vec<Key>,
    pub stalled: bool,
    /// It may not hear of changes at present.
    #[serde(skip)]
    pub cut_off: bool,
    /// It has no files any more, and only its edits wait.
    #[serde(skip)]
    pub is_parked: bool,
    pub last_error: Option<LastError>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct LastError {
    pub time: String,
    pub reason: String,
    pub message: String,
}

#[derive(Clone)]
pub struct Reporter {
    pub cluster: Arc<Cluster>,
    pub record: Arc<Record>,
    pub progress: Arc<Mutex<Progress>>,
    /// For a shared copy, who is told in place of the record's pod, which may be long gone.
    pub sharers: Option<Sharers>,
    /// The operator's, for advice.
    pub max_size_limit: u64,
}

/// Records by volume id.
pub type Sharers = Arc<Mutex<BTreeMap<String, Arc<Record>>>>;

impl Reporter {
    pub fn new(cluster: Arc<Cluster>, record: Arc<Record>, max_size_limit: u64) -> Self {
        let progress = Arc::new(Progress { version: record.version.clone(), ..Progress::default() }.into());
        Self { cluster, record, progress, sharers: None, max_size_limit }
    }

    pub fn report(&self, notice: &Notice) {
        count(notice);
        let Record { pod, name: volume, options, .. } = &*self.record;
        if let Notice::Committed { keys, from_version, to_version, .. } = notice {
            let keys = if keys.len() > 100 {
                listed(keys)
            } else {
                keys.iter().map(|key| key.as_str()).collect::<Vec<_>>().join(",")
            };
            tracing::info!(parent: None, %pod, volume, account = pod.account, configmap = %options.config_map, keys, from_version, to_version, "committed");
        }
        match &self.sharers {
            Some(sharers) => lock(sharers).values().for_each(|record| self.tell(record, notice)),
            None => self.tell(&self.record, notice),
        }
    }

    fn tell(&self, record: &Record, notice: &Notice) {
        let pod = &record.pod;
        if let Some((severity, reason, message)) = notice.event(record, self.cluster.events.node()) {
            match severity {
                Severity::Normal => tracing::info!(parent: None, %pod, reason, "{message}"),
                Severity::Warning => tracing::warn!(parent: None, %pod, reason, "{message}"),
            }
            self.cluster.events.emit(pod, severity, reason, &message);
            if severity == Severity::Warning {
                lock(&self.progress).last_error =
                    Some(LastError { time: format!("{:.0}", Timestamp::now()), reason: reason.into(), message });
            }
        }
    }
}

fn count(notice: &Notice) {
    match notice {
        Notice::Committed { conflict, .. } => {
            METRICS.commits.inc();
            conflict.iter().for_each(|resolution| METRICS.conflicts.add(resolution, 1));
        }
        Notice::Discarded(_) => METRICS.conflicts.add("discarded", 1),
        Notice::Rescued { reason: Reason::Overlap | Reason::Displaced, .. } => METRICS.conflicts.add("rescued", 1),
        Notice::Rescued { reason: Reason::Stale | Reason::NameTaken | Reason::Undone | Reason::Replaced, .. } => {}
        Notice::Rescued { reason, keys, .. } => METRICS.refusals.add(reason.word(), keys.len()),
        _ => {}
    }
}
