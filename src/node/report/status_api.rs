//! The requests with which the node writes reports and conditions.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::api::Report;
use crate::model::condition::{Condition, PodCondition};
use crate::model::{PodRef, ResourceVersion};

/// Where the node tells the cluster how its volumes are doing.
#[tonic::async_trait]
pub trait StatusApi: Send + Sync {
    /// The `resourceVersion` of each of the node's reports, by namespace. It may be out of date.
    async fn report_versions(&self) -> Result<BTreeMap<String, ResourceVersion>, StatusError>;

    /// How many nodes are to run the driver.
    async fn count_nodes(&self) -> Result<usize, StatusError>;

    /// Takes the `resourceVersion` that the stored report is thought to have, and returns its new one. An empty report
    /// is deleted, and has none. `is_crowded` says that the writes of many nodes may be queued before it.
    async fn write_report(
        &self,
        namespace: &str,
        report: &Report,
        version: Option<ResourceVersion>,
        is_crowded: bool,
    ) -> Result<Option<ResourceVersion>, StatusError>;

    /// `None` if the pod has no object of its own, because it is gone or is a static pod.
    async fn read_condition(&self, pod: &PodRef) -> Result<Option<PodCondition>, StatusError>;

    async fn write_condition(
        &self,
        pod: &PodRef,
        condition: &Condition,
        is_transition: bool,
    ) -> Result<(), StatusError>;
}

/// Why a report or a pod's condition was not read or written.
#[derive(Clone, Debug)]
pub struct StatusError {
    pub failure: StatusFailure,
    pub cause: String,
    pub retry_after: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StatusFailure {
    /// The custom resource is not installed, or the namespace or the pod does not exist.
    NotFound,
    /// RBAC, a quota or admission turned the request away.
    Refused,
    /// The API server is out of reach, starting or busy.
    Unavailable,
}
