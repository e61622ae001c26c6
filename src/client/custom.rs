//! The client of each of csi-cm's custom resources.

use std::marker::PhantomData;
use std::sync::Arc;

use hyper::header::{ACCEPT, CONTENT_TYPE};
use hyper::{Method, Request};
use kube::api::{GetParams, ListParams};
use serde::Serialize;
use serde::de::IgnoredAny;
use serde_json::{Value as Json, json};

use super::error::{ApiError, timed};
use super::json::{JsonEndpoint, JsonObject, TypedEndpoint};
use super::reflector::Summarised;
use super::watch::{Object, Scope};
use crate::api::{API_VERSION, CustomResource, Report};
use crate::model::ResourceVersion;

const ONLY_METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
/// Mounts and events can wait for a write, so the API server must give up on a webhook that hangs sooner than it would by
/// itself.
const SERVER_TIMEOUT: &str = "timeout=5s";
/// A request may wait in the API server's queue for a quarter of its timeout. This one still ends before a mount gives up.
const SERVER_TIMEOUT_IN_A_CROWD: &str = "timeout=12s";
/// Each may take more than a mebibyte.
const WHOLE_OBJECTS_PAGE_SIZE: u32 = 50;

impl<K: CustomResource> Object for K {
    fn name(&self) -> (&str, &str) {
        (&self.metadata().namespace, &self.metadata().name)
    }

    fn version(&self) -> ResourceVersion {
        self.metadata().resource_version
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct WithKind<K> {
    api_version: &'static str,
    kind: &'static str,
    #[serde(flatten)]
    object: K,
}

/// Unlike kube's `Api`, it gets only metadata back from a write, and frees the object before the request is sent.
pub struct CustomApi<K> {
    client: kube::Client,
    path: String,
    timeout: &'static str,
    kind: PhantomData<K>,
}

impl<K: CustomResource> CustomApi<K> {
    pub fn namespaced(client: &kube::Client, namespace: &str) -> Self {
        let path = format!("/apis/{API_VERSION}/namespaces/{namespace}/{}", K::PLURAL);
        Self { client: client.clone(), path, timeout: SERVER_TIMEOUT, kind: PhantomData }
    }

    /// This serves only for lists and watches.
    pub fn all(client: &kube::Client) -> Self {
        Self {
            client: client.clone(),
            path: format!("/apis/{API_VERSION}/{}", K::PLURAL),
            timeout: SERVER_TIMEOUT,
            kind: PhantomData,
        }
    }

    /// For writes that many nodes make together. One that leaves the queue unserved is told to stay away for up to 32 s.
    pub fn in_a_crowd(self) -> Self {
        Self { timeout: SERVER_TIMEOUT_IN_A_CROWD, ..self }
    }

    /// `None` is all.
    pub fn within(client: &kube::Client, namespace: Option<&str>) -> Self {
        namespace.map_or_else(|| Self::all(client), |namespace| Self::namespaced(client, namespace))
    }

    pub fn objects(&self, selection: ListParams) -> Scope<TypedEndpoint<K>> {
        Scope::new(TypedEndpoint::new(self.client.clone(), self.path.clone()), selection)
    }

    /// Only the metadata is sent.
    pub fn metadata(&self, selection: ListParams) -> Scope<JsonEndpoint<IgnoredAny>> {
        Scope::new(TypedEndpoint::new(self.client.clone(), self.path.clone()).metadata_only(), selection)
    }

    /// The objects are sent whole, but only their `spec` is decoded.
    pub fn specs<Spec>(&self) -> Scope<JsonEndpoint<Spec>>
    where
        Spec: Clone + serde::de::DeserializeOwned + Send + 'static,
    {
        Scope::new(
            TypedEndpoint::new(self.client.clone(), self.path.clone()),
            ListParams::default().limit(WHOLE_OBJECTS_PAGE_SIZE),
        )
    }

    pub async fn get(&self, name: &str) -> Result<K, ApiError> {
        let request = kube::core::Request::new(&self.path).get(name, &GetParams::default());
        timed(self.client.request(request.map_err(kube::Error::BuildRequest)?)).await
    }

    pub async fn version(&self, name: &str) -> Result<ResourceVersion, ApiError> {
        self.send(Method::GET, Some(name), Vec::new()).await
    }

    /// Creates the object, or replaces the stored one if that is still at the version in its metadata. So a write that
    /// arrives late undoes nothing. Returns the new version.
    pub async fn write(&self, object: K) -> Result<ResourceVersion, ApiError> {
        let replaced = (object.version() != ResourceVersion::ZERO).then(|| object.metadata().name.clone());
        let body = serde_json::to_vec(&WithKind { api_version: API_VERSION, kind: K::KIND, object });
        let method = if replaced.is_some() { Method::PUT } else { Method::POST };
        self.send(method, replaced.as_deref(), body.map_err(kube::Error::SerdeError)?).await
    }

    /// For an object whose name tells its content, so that it is no error if it exists.
    pub async fn create_if_absent(&self, object: K) -> Result<(), ApiError> {
        match self.write(object).await {
            Err(error) if !error.is_already_there() => Err(error),
            _ => Ok(()),
        }
    }

    pub async fn merge_patch(&self, name: &str, patch: &Json) -> Result<(), ApiError> {
        self.send(Method::PATCH, Some(name), patch.to_string().into_bytes()).await.map(drop)
    }

    /// With a version, this fails with 409 if the object has changed since.
    pub async fn delete(&self, name: &str, version: Option<ResourceVersion>) -> Result<(), ApiError> {
        let options = version.map(|version| {
            json!({"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": {"resourceVersion": version}})
        });
        let body = options.map(|options| options.to_string().into_bytes());
        self.send(Method::DELETE, Some(name), body.unwrap_or_default()).await.map(drop)
    }

    /// Returns the `resourceVersion` in the reply.
    async fn send(&self, method: Method, name: Option<&str>, body: Vec<u8>) -> Result<ResourceVersion, ApiError> {
        let content_type = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let path = name.map_or_else(|| self.path.clone(), |name| format!("{}/{name}", self.path));
        let request = Request::builder().method(method).uri(format!("{path}?{}", self.timeout));
        let request = request.header(ACCEPT, ONLY_METADATA).header(CONTENT_TYPE, content_type).body(body);
        let reply: JsonObject<IgnoredAny> =
            timed(self.client.request(request.map_err(kube::Error::HttpError)?)).await?;
        Ok(reply.metadata.resource_version)
    }
}

impl Summarised for Arc<Report> {
    fn weight(&self) -> u64 {
        self.groups.iter().map(|group| 256 + 160 * (group.volumes.len() + group.state.members.len()) as u64).sum()
    }
}
