//! Writes one node's NodeReports, and the condition `csi-cm/Synced` of its pods, to the API server.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use hyper::Request;
use hyper::header::ACCEPT;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use k8s_openapi::jiff::Timestamp;
use kube::Api;
use kube::api::{GetParams, Patch, PatchParams, PostParams};
use serde_json::{Value as Json, json};

use super::status_api::{StatusApi, StatusError, StatusFailure};
use crate::api::{COMMITS_LABEL, Metadata, NodeReport, Report};
use crate::client::protobuf::{ProtobufReply, messages};
use crate::client::{ApiError, Cluster, CustomApi, JsonObject, Pods, if_found, only_named, timed};
use crate::model::condition::{Condition, PodCondition, SYNCED};
use crate::model::{PodRef, ResourceVersion};
use crate::support::budget::Budget;
use crate::support::lock;

const DAEMON_SET: &str = "csi-cm-node";
/// Every node reads the DaemonSet, and its row in a table has a third of the bytes.
const AS_TABLE: &str = "application/json;as=Table;g=meta.k8s.io;v=v1";

pub struct KubeStatusApi {
    client: kube::Client,
    budget: Arc<Budget>,
    node: String,
    node_uid: Mutex<Option<String>>,
}

#[tonic::async_trait]
impl StatusApi for KubeStatusApi {
    async fn report_versions(&self) -> Result<BTreeMap<String, ResourceVersion>, StatusError> {
        self.forget_node_uid();
        // The API server's cache will do. An answer that is out of date costs only a write.
        let own = only_named(&self.node).match_any();
        let scope = CustomApi::<NodeReport>::all(&self.client).metadata(own);
        let mut versions = BTreeMap::new();
        let note = |JsonObject { metadata, .. }| _ = versions.insert(metadata.namespace, metadata.resource_version);
        scope.for_each(note).await?;
        Ok(versions)
    }

    async fn count_nodes(&self) -> Result<usize, StatusError> {
        let namespace = self.client.default_namespace();
        let path = format!("/apis/apps/v1/namespaces/{namespace}/daemonsets/{DAEMON_SET}/status?includeObject=None");
        let request = Request::get(path).header(ACCEPT, AS_TABLE).body(Vec::new());
        let table = timed(async { self.client.request(request.map_err(kube::Error::HttpError)?).await }).await?;
        Ok(desired_nodes(&table).ok_or_else(ApiError::unreadable)?)
    }

    async fn write_report(
        &self,
        namespace: &str,
        report: &Report,
        version: Option<ResourceVersion>,
        is_crowded: bool,
    ) -> Result<Option<ResourceVersion>, StatusError> {
        let api = CustomApi::namespaced(&self.client, namespace);
        let api = if is_crowded { api.in_a_crowd() } else { api };
        if report.is_empty() {
            if_found(api.delete(&self.node, None).await)?;
            return Ok(None);
        }
        let written = match self.store_report(&api, report, version).await {
            Err(error) if error.code == Some(409) => {
                let stored = if_found(api.version(&self.node).await)?;
                self.store_report(&api, report, stored).await
            }
            Err(error) if error.code == Some(404) && version.is_some() => self.store_report(&api, report, None).await,
            written => written,
        };
        Ok(Some(written?))
    }

    async fn read_condition(&self, pod: &PodRef) -> Result<Option<PodCondition>, StatusError> {
        let find = |messages::Pod { metadata, spec, status }| {
            let gates = spec.unwrap_or_default().readiness_gates;
            (pod.uid == metadata.unwrap_or_default().uid.into()).then(|| PodCondition {
                is_readiness_gate: gates.iter().any(|gate| gate.condition_type == SYNCED),
                condition: status.unwrap_or_default().synced_condition(),
            })
        };
        Ok(if_found(self.pods(pod).get(&pod.name, &GetParams::default(), find).await)?.flatten())
    }

    async fn write_condition(
        &self,
        pod: &PodRef,
        condition: &Condition,
        is_transition: bool,
    ) -> Result<(), StatusError> {
        let Condition { is_synced, reason, message } = condition;
        let status = if *is_synced { "True" } else { "False" };
        let mut ours = json!({"type": SYNCED, "status": status, "reason": reason, "message": message});
        if is_transition {
            ours["lastTransitionTime"] = format!("{:.0}", Timestamp::now()).into();
        }
        // The UID keeps the patch from a later pod of the same name.
        let patch = Patch::Strategic(json!({"metadata": {"uid": pod.uid}, "status": {"conditions": [ours]}}));
        let options = PatchParams { field_manager: Some("csi-cm".into()), ..PatchParams::default() };
        let request = self.pods(pod).requests.patch_subresource("status", &pod.name, &options, &patch);
        ProtobufReply::to(&self.client, request).await?.finish().await;
        Ok(())
    }
}

impl KubeStatusApi {
    pub fn new(cluster: &Cluster) -> Self {
        let node = cluster.events.node().into();
        Self { client: cluster.client(), budget: cluster.budget.clone(), node, node_uid: Mutex::default() }
    }

    /// A report goes with its Node, whose successor of the same name has another UID.
    fn forget_node_uid(&self) {
        *lock(&self.node_uid) = None;
    }

    async fn store_report(
        &self,
        api: &CustomApi<NodeReport>,
        report: &Report,
        version: Option<ResourceVersion>,
    ) -> Result<ResourceVersion, ApiError> {
        let mut metadata = Metadata::new(&self.node, version);
        if !report.committing.is_empty() {
            metadata = metadata.with_label(COMMITS_LABEL, "true");
        }
        if let Some(uid) = self.node_uid().await? {
            metadata = metadata.owned_by(("v1", "Node"), &self.node, &uid);
        }
        let written = api.write(NodeReport { metadata, status: report.clone() }).await;
        if version.is_some() && written.as_ref().is_err_and(|error| error.code == Some(404)) {
            self.forget_node_uid();
        }
        written
    }

    /// The driver's token names its Node, so this needs no right to read nodes.
    async fn node_uid(&self) -> Result<Option<String>, ApiError> {
        if let Some(known) = lock(&self.node_uid).clone() {
            return Ok(Some(known));
        }
        let api = Api::<SelfSubjectReview>::all(self.client.clone());
        let review = timed(api.create(&PostParams::default(), &SelfSubjectReview::default())).await?;
        let claims = review.status.and_then(|status| status.user_info?.extra);
        let uid = claims.and_then(|mut claims| claims.remove("authentication.kubernetes.io/node-uid")?.pop());
        lock(&self.node_uid).clone_from(&uid);
        Ok(uid)
    }

    fn pods(&self, pod: &PodRef) -> Pods {
        Pods::new(self.client.clone(), Some(&pod.namespace), &self.budget.tenant(&pod.namespace))
    }
}

fn desired_nodes(table: &Json) -> Option<usize> {
    let column = table["columnDefinitions"].as_array()?.iter().position(|column| column["name"] == "Desired")?;
    table["rows"][0]["cells"][column].as_u64()?.try_into().ok()
}

impl From<ApiError> for StatusError {
    fn from(error: ApiError) -> Self {
        let failure = match error.code {
            // A webhook can give its denial any code.
            Some(_) if error.is_denied_by_webhook() => StatusFailure::Refused,
            Some(404) => StatusFailure::NotFound,
            None | Some(401 | 409 | 429 | 502 | 503) => StatusFailure::Unavailable,
            // A webhook that is down gives 500, and one that hangs 504.
            Some(_) => StatusFailure::Refused,
        };
        Self { failure, cause: error.to_string(), retry_after: error.retry_after }
    }
}
