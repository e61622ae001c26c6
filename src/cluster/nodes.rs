//! The labels and taints of nodes, and the CSI drivers that their kubelets have registered.

use std::collections::BTreeMap;

use kube::Api;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::error::timed;
use super::json::{JsonEndpoint, JsonObject};
use super::watch::Scope;
use super::{ApiError, Cluster, Reflector, Summarised};

const PAGE_SIZE: u32 = 100;

#[derive(Clone, PartialEq)]
pub struct TaintedNode {
    pub uid: String,
    version: String,
    other_taints: Vec<Json>,
}

/// What the scheduler places pods by.
#[derive(Clone, Default, PartialEq)]
pub struct NodeTraits {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Json>,
}

/// A CSINode that lists the driver.
#[derive(Clone, PartialEq)]
pub struct Registration {
    /// The UIDs of its owners. It can outlive its node, whose name a new node may take.
    pub owners: Vec<String>,
}

// Tenants make none of these objects, so they need no limit.
impl Summarised for NodeTraits {
    fn weight(&self) -> u64 {
        0
    }
}

impl Summarised for TaintedNode {
    fn weight(&self) -> u64 {
        0
    }
}

impl Summarised for Registration {
    fn weight(&self) -> u64 {
        0
    }
}

#[derive(Clone, Deserialize)]
struct NodeSpec {
    taints: Option<Vec<Json>>,
}

#[derive(Clone, Deserialize)]
struct CsiNodeSpec {
    drivers: Option<Vec<CsiNodeDriver>>,
}

#[derive(Clone, Deserialize)]
struct CsiNodeDriver {
    name: String,
}

pub struct Nodes {
    client: kube::Client,
}

impl Nodes {
    pub fn new(cluster: &Cluster) -> Self {
        Self { client: cluster.client() }
    }

    /// Keeps the nodes that have a taint with this key in the reflector, for ever.
    pub async fn watch_tainted(&self, key: &str, reflector: &Reflector<TaintedNode>, changed: impl Fn() + Sync) {
        let summary = |JsonObject::<NodeSpec> { metadata, spec, .. }| {
            let (ours, other_taints): (Vec<_>, _) = spec?.taints?.into_iter().partition(|taint| taint["key"] == key);
            (!ours.is_empty()).then_some(TaintedNode {
                uid: metadata.uid,
                version: metadata.resource_version,
                other_taints,
            })
        };
        reflector.run(self.all("/api/v1/nodes"), summary, |_| changed()).await
    }

    /// Keeps the nodes that pass the test in the reflector, for ever.
    pub async fn watch_where(&self, test: impl Fn(&NodeTraits) -> bool + Sync, reflector: &Reflector<NodeTraits>) {
        let summary = |JsonObject::<NodeSpec> { metadata, spec, .. }| {
            let taints = spec.and_then(|spec| spec.taints).unwrap_or_default();
            Some(NodeTraits { name: metadata.name, labels: metadata.labels, taints }).filter(&test)
        };
        reflector.run(self.all("/api/v1/nodes"), summary, |_| ()).await
    }

    /// Keeps the nodes on which this driver is registered in the reflector, for ever.
    pub async fn watch_registered(&self, driver: &str, reflector: &Reflector<Registration>, changed: impl Fn() + Sync) {
        let summary = |JsonObject::<CsiNodeSpec> { metadata, spec, .. }| {
            let owners = metadata.owner_references.into_iter().map(|owner| owner.uid).collect();
            spec?.drivers?.iter().any(|listed| listed.name == driver).then_some(Registration { owners })
        };
        reflector.run(self.all("/apis/storage.k8s.io/v1/csinodes"), summary, |_| changed()).await
    }

    /// Fails with 409 if the node has changed since it was seen.
    pub async fn remove_taint(&self, name: &str, node: &TaintedNode) -> Result<(), ApiError> {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", "Node"));
        let api = Api::<DynamicObject>::all_with(self.client.clone(), &resource);
        let patch = json!({"metadata": {"resourceVersion": node.version}, "spec": {"taints": node.other_taints}});
        timed(api.patch(name, &PatchParams::default(), &Patch::Merge(patch))).await.map(drop)
    }

    fn all<Spec>(&self, path: &str) -> Scope<JsonEndpoint<Spec>>
    where
        Spec: Clone + serde::de::DeserializeOwned + Send + 'static,
    {
        Scope::new(JsonEndpoint::new(self.client.clone(), path.into()), ListParams::default().limit(PAGE_SIZE))
    }
}
