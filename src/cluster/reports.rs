//! Writes one node's NodeReports.

use std::collections::BTreeMap;
use std::sync::Mutex;

use hyper::header::{ACCEPT, CONTENT_TYPE};
use hyper::{Method, Request};
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::Api;
use kube::api::{ListParams, PostParams};
use serde::de::IgnoredAny;
use serde_json::json;

use super::error::timed;
use super::json::{JsonEndpoint, JsonObject};
use super::watch::Scope;
use super::{ApiError, Cluster};
use crate::content::report::Report;
use crate::mutex::lock;

const API_VERSION: &str = "config.csi-cm/v1";
const ONLY_METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
/// Mounts can wait for a write, so the API server must give up on a webhook that hangs sooner than it would by itself.
const SERVER_TIMEOUT: &str = "timeout=5s";

pub(super) fn path(namespace: &str) -> String {
    format!("/apis/{API_VERSION}/namespaces/{namespace}/nodereports")
}

pub struct NodeReports {
    client: kube::Client,
    node: String,
    node_uid: Mutex<Option<String>>,
}

impl NodeReports {
    pub fn new(cluster: &Cluster) -> Self {
        Self { client: cluster.client(), node: cluster.events.node().into(), node_uid: Mutex::default() }
    }

    /// The `resourceVersion` of each of the node's reports, by namespace.
    pub async fn versions(&self) -> Result<BTreeMap<String, String>, ApiError> {
        let all = JsonEndpoint::<IgnoredAny>::new(self.client.clone(), format!("/apis/{API_VERSION}/nodereports"));
        // The API server's cache will do. An answer that is out of date costs only a write.
        let own = ListParams::default().fields(&format!("metadata.name={}", self.node)).match_any();
        let (scope, mut versions) = (Scope::new(all.metadata_only(), own), BTreeMap::new());
        let listed = scope.list(|JsonObject { metadata, .. }| {
            versions.insert(metadata.namespace, metadata.resource_version);
            Ok(())
        });
        listed.await.map(|_| versions)
    }

    /// Takes the `resourceVersion` that the stored report is thought to have, and returns its new one. An empty report
    /// is deleted, and has none.
    pub async fn write(
        &self,
        namespace: &str,
        report: &Report,
        version: Option<String>,
    ) -> Result<Option<String>, ApiError> {
        let own = format!("{}/{}", path(namespace), self.node);
        if report.is_empty() {
            return match self.send(Method::DELETE, &own, Vec::new()).await {
                Err(error) if error.code != Some(404) => Err(error),
                _ => Ok(None),
            };
        }
        let written = match self.store(namespace, report, version.as_deref()).await {
            Err(error) if error.code == Some(409) => {
                let stored = self.send(Method::GET, &own, Vec::new()).await;
                let stored =
                    stored.map(Some).or_else(|error| if error.code == Some(404) { Ok(None) } else { Err(error) })?;
                self.store(namespace, report, stored.as_deref()).await
            }
            Err(error) if error.code == Some(404) && version.is_some() => self.store(namespace, report, None).await,
            written => written,
        };
        written.map(Some)
    }

    /// A report goes with its Node, whose successor of the same name has another UID.
    pub fn forget_node_uid(&self) {
        *lock(&self.node_uid) = None;
    }

    /// Creates the report, or replaces it if it is still at `version`. So a write that arrives late undoes nothing.
    async fn store(&self, namespace: &str, report: &Report, version: Option<&str>) -> Result<String, ApiError> {
        let owner = |uid| json!([{"apiVersion": "v1", "kind": "Node", "name": self.node, "uid": uid}]);
        let owners = self.node_uid().await?.map(owner);
        let metadata = json!({"name": self.node, "resourceVersion": version, "ownerReferences": owners});
        let object = json!({"apiVersion": API_VERSION, "kind": "NodeReport", "metadata": metadata, "status": report});
        let body = object.to_string().into_bytes();
        drop(object);
        let Some(_) = version else { return self.send(Method::POST, &path(namespace), body).await };
        let replaced = self.send(Method::PUT, &format!("{}/{}", path(namespace), self.node), body).await;
        if replaced.as_ref().is_err_and(|error| error.code == Some(404)) {
            self.forget_node_uid();
        }
        replaced
    }

    /// Returns the `resourceVersion` in the reply.
    async fn send(&self, method: Method, path: &str, body: Vec<u8>) -> Result<String, ApiError> {
        let request = Request::builder().method(method).uri(format!("{path}?{SERVER_TIMEOUT}"));
        let request = request.header(ACCEPT, ONLY_METADATA).header(CONTENT_TYPE, "application/json").body(body);
        let request = request.map_err(kube::Error::HttpError)?;
        let reply: JsonObject<IgnoredAny> = timed(self.client.request(request)).await?;
        Ok(reply.metadata.resource_version)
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
}
