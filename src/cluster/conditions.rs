//! Reads and writes the condition `csi-cm/Synced` of a node's pods.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::api::{GetParams, Patch, PatchParams};
use kube::core::Request;
use serde_json::json;

use super::protobuf::{Reply, decode, messages};
use super::{ApiError, Cluster};
use crate::budget::Budget;
use crate::content::PodRef;
use crate::content::condition::{Condition, PodCondition, SYNCED};

pub struct PodConditions {
    client: kube::Client,
    budget: Arc<Budget>,
}

impl PodConditions {
    pub fn new(cluster: &Cluster) -> Self {
        Self { client: cluster.client(), budget: cluster.budget.clone() }
    }

    /// `None` if the pod has no object of its own, because it is gone or is a static pod.
    pub async fn read(&self, pod: &PodRef) -> Result<Option<PodCondition>, ApiError> {
        let mut reply = match Reply::to(&self.client, pods(pod).get(&pod.name, &GetParams::default())).await {
            Err(error) if error.code == Some(404) => return Ok(None),
            other => other?,
        };
        let find = |object| {
            let messages::Pod { metadata, spec, status } = decode(object)?;
            let gates = spec.unwrap_or_default().readiness_gates;
            let ours = status.unwrap_or_default().conditions.into_iter().find(|condition| condition.r#type == SYNCED);
            Ok((metadata.unwrap_or_default().uid == pod.uid).then(|| PodCondition {
                is_readiness_gate: gates.iter().any(|gate| gate.condition_type == SYNCED),
                condition: ours.map(|ours| Condition {
                    is_synced: ours.status == "True",
                    reason: ours.reason,
                    message: ours.message,
                }),
            }))
        };
        let length = reply.object_length().await?;
        let found = reply.read(length, &self.budget.tenant(&pod.namespace), find).await?;
        reply.finish().await;
        Ok(found)
    }

    pub async fn write(&self, pod: &PodRef, condition: &Condition, is_transition: bool) -> Result<(), ApiError> {
        let Condition { is_synced, reason, message } = condition;
        let status = if *is_synced { "True" } else { "False" };
        let mut ours = json!({"type": SYNCED, "status": status, "reason": reason, "message": message});
        if is_transition {
            ours["lastTransitionTime"] = format!("{:.0}", Timestamp::now()).into();
        }
        // The UID keeps the patch from a later pod of the same name.
        let patch = Patch::Strategic(json!({"metadata": {"uid": pod.uid}, "status": {"conditions": [ours]}}));
        let options = PatchParams { field_manager: Some("csi-cm".into()), ..PatchParams::default() };
        Reply::to(&self.client, pods(pod).patch_subresource("status", &pod.name, &options, &patch))
            .await?
            .finish()
            .await;
        Ok(())
    }
}

fn pods(pod: &PodRef) -> Request {
    Request::new(format!("/api/v1/namespaces/{}/pods", pod.namespace))
}
