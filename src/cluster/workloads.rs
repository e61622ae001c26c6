//! Deployments, StatefulSets and DaemonSets, as plain JSON: the roles need only a few of their fields.

use kube::Api;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams};
use serde_json::Value as Json;

use super::error::timed;
use super::{ApiError, Catalog, Cluster, Name};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WorkloadKind {
    Deployment,
    StatefulSet,
    DaemonSet,
}

impl WorkloadKind {
    pub const ALL: [Self; 3] = [Self::Deployment, Self::StatefulSet, Self::DaemonSet];

    pub fn name(self) -> &'static str {
        match self {
            Self::Deployment => "Deployment",
            Self::StatefulSet => "StatefulSet",
            Self::DaemonSet => "DaemonSet",
        }
    }

    fn resource(self) -> ApiResource {
        ApiResource::from_gvk(&GroupVersionKind::gvk("apps", "v1", self.name()))
    }
}

impl Cluster {
    pub async fn catalog_workloads<T: Clone + PartialEq + Send>(
        &self,
        kind: WorkloadKind,
        catalog: &Catalog<T>,
        summarise: impl Fn(&Json) -> Option<T> + Sync,
        changed: impl Fn(Option<&Name>) + Sync,
    ) {
        let (api, selection) = (Api::all_with(self.client.clone(), &kind.resource()), ListParams::default().limit(50));
        catalog.keep(api, selection, |object| summarise(&as_json(object)), changed).await
    }

    pub async fn workload(&self, kind: WorkloadKind, name: &Name) -> Result<Json, ApiError> {
        timed(self.workloads(kind, &name.0).get(&name.1)).await.map(as_json)
    }

    /// A strategic merge patch.
    pub async fn patch_workload(
        &self,
        kind: WorkloadKind,
        name: &Name,
        manager: &str,
        patch: Json,
    ) -> Result<(), ApiError> {
        let options = PatchParams { field_manager: Some(manager.into()), ..PatchParams::default() };
        timed(self.workloads(kind, &name.0).patch(&name.1, &options, &Patch::Strategic(patch))).await.map(drop)
    }

    fn workloads(&self, kind: WorkloadKind, namespace: &str) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), namespace, &kind.resource())
    }
}

fn as_json(DynamicObject { mut metadata, mut data, .. }: DynamicObject) -> Json {
    metadata.managed_fields = None;
    serde_json::json!({"metadata": metadata, "spec": data.get_mut("spec").map(Json::take)})
}
