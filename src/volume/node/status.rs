//! What the node's volumes are doing, for `csi-cm status` and for metrics.

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;

use super::{Home, Running, Volumes};
use crate::mutex::lock;
use crate::socket::listen;
use crate::telemetry::METRICS;
use crate::volume::owner::{Progress, Stage};
use crate::volume::store::state_folder;

const REPLY_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub pod: String,
    pub volume: String,
    pub config_map: String,
    /// `snapshot`, `following` or `committing`.
    pub kind: String,
    /// `mounted`, `rebooted` or `delivering`.
    pub stage: String,
    /// The same for read-only volumes that share their files.
    pub copy: Option<String>,
    /// What all volumes of the pod's namespace take of the node's memory budget, and what they may.
    #[serde(default)]
    pub namespace_memory: Memory,
    #[serde(flatten)]
    pub progress: Progress,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Memory {
    pub used_bytes: u64,
    pub limit_bytes: u64,
}

impl Running {
    fn stage(&self) -> Stage {
        match &self.home {
            Home::Own(stage) => *stage.borrow(),
            Home::Shared(_) => Stage::Published,
        }
    }

    fn kind(&self) -> &'static str {
        match (&self.record.options.commit, self.record.options.follows) {
            (Some(_), _) => "committing",
            (None, true) => "following",
            (None, false) => "snapshot",
        }
    }
}

impl Status {
    /// Only root can open it, because the reply names every tenant's pods and keys.
    pub fn socket(kubelet_root: &Path) -> PathBuf {
        state_folder(kubelet_root).join("status.sock")
    }
}

impl Volumes {
    pub async fn serve_status(&self) -> io::Result<()> {
        let path = Status::socket(&self.settings.kubelet_root);
        let (_socket, mut connections) = listen(&path)?;
        std::fs::set_permissions(path, PermissionsExt::from_mode(0o600))?;
        while let Some(connection) = connections.next().await {
            let Ok(mut connection) = connection else {
                // Out of descriptors, most likely, which must not end the driver.
                tokio::time::sleep(Duration::from_secs(1)).await;
                continue;
            };
            let reply = serde_json::to_vec(&self.status())?;
            tokio::spawn(async move { tokio::time::timeout(REPLY_PATIENCE, connection.write_all(&reply)).await });
        }
        Ok(())
    }

    fn status(&self) -> Vec<Status> {
        let memory_of = |namespace: &str| {
            let (used_bytes, limit_bytes) = self.cluster.budget.usage_of(namespace);
            Memory { used_bytes, limit_bytes }
        };
        let describe = |running: &Arc<Running>| Status {
            pod: running.record.pod.to_string(),
            volume: running.record.name.clone(),
            config_map: running.record.options.config_map.to_string(),
            kind: running.kind().into(),
            copy: running.record.copy.clone(),
            stage: match running.stage() {
                Stage::Published => "mounted",
                Stage::Waiting => "rebooted",
                Stage::Released { .. } => "delivering",
            }
            .into(),
            namespace_memory: memory_of(&running.record.pod.namespace),
            progress: lock(&running.progress).clone(),
        };
        let mut all: Vec<_> = lock(&self.running).values().map(describe).collect();
        all.sort_by(|a, b| (&a.pod, &a.volume).cmp(&(&b.pod, &b.volume)));
        all
    }

    pub fn metrics(&self) -> Registry {
        let (mut registry, running) = (METRICS.registry(), lock(&self.running));
        let by_kind = Family::<[(&str, &str); 1], Gauge>::default();
        for kind in ["snapshot", "following", "committing"] {
            by_kind
                .get_or_create(&[("kind", kind)])
                .set(running.values().filter(|volume| volume.kind() == kind).count() as i64);
        }
        registry.register("volumes", "Volumes on this node", by_kind);
        let sum = |measure: &dyn Fn(&Running) -> usize| running.values().map(|volume| measure(volume) as u64).sum();
        let (used, limit) = self.cluster.budget.usage();
        for (name, help, value) in [
            (
                "watching_volumes",
                "Volumes that keep a watch open",
                sum(&|volume| volume.record.options.watches().into()),
            ),
            (
                "stalled_volumes",
                "Volumes that lack room or fail to read or write",
                sum(&|volume| lock(&volume.progress).stalled.into()),
            ),
            (
                "waiting_edits",
                "Edited keys that are not committed",
                sum(&|volume| lock(&volume.progress).waiting_edits.len()),
            ),
            ("rescued_edits", "Rescued files that this node holds", self.rescue.count() as u64),
            ("memory_budget_used_bytes", "What volumes cost the driver", used),
            ("memory_budget_bytes", "What they may cost it", limit),
        ] {
            registry.register(name, help, ConstGauge::new(value));
        }
        registry
    }
}
