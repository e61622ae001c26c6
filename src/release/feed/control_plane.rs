//! Puts the feed of each volume that never commits behind the stages.

use std::sync::Arc;

use futures::future::BoxFuture;

use super::index::Indexes;
use super::source::ReleaseSources;
use super::staged::StagedFeed;
use crate::client::Cluster;
use crate::feed::{ControlPlane, Feed, Interest, KubeControlPlane};
use crate::model::pod_mounts::VolumeMounts;
use crate::model::{PodRef, Severity, Unavailable};

pub struct StagedControlPlane {
    plain: KubeControlPlane,
    sources: Arc<ReleaseSources>,
    indexes: Arc<Indexes>,
}

impl StagedControlPlane {
    pub fn new(plain: KubeControlPlane, cluster: Arc<Cluster>) -> Self {
        let sources = Arc::new(ReleaseSources::new(cluster.clone()));
        Self { plain, indexes: Indexes::new(cluster.client(), sources.clone()).into(), sources }
    }
}

impl ControlPlane for StagedControlPlane {
    fn feed(&self, interest: Interest) -> Box<dyn Feed> {
        let plain = self.plain.feed(interest);
        // A commit is made onto the latest content, so its volume must show that.
        if interest.commits {
            plain
        } else {
            Box::new(StagedFeed::new(plain, self.sources.clone(), self.indexes.clone(), interest))
        }
    }

    fn mounts<'a>(&'a self, pod: &'a PodRef, volume: &'a str) -> BoxFuture<'a, Result<VolumeMounts, Unavailable>> {
        self.plain.mounts(pod, volume)
    }

    fn emit_event(&self, pod: &PodRef, severity: Severity, reason: &'static str, message: &str) {
        self.plain.emit_event(pod, severity, reason, message);
    }

    fn node_name(&self) -> &str {
        self.plain.node_name()
    }
}
