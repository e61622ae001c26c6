//! What a node needs to know of its pods.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::{GetParams, ListParams};

use super::error::timed;
use super::{ApiError, Cluster};
use crate::content::{PodRef, is_partial_mount};

impl Cluster {
    /// The parts of the volume that containers mount with their own `subPath`, which the kubelet does not tell.
    pub async fn sub_paths(&self, pod: &PodRef, volume: &str) -> Result<Vec<String>, ApiError> {
        let pods = Api::<Pod>::namespaced(self.client.clone(), &pod.namespace);
        // Mounts never change, so the API server's cache will do if it has this very pod.
        let found = match timed(pods.get_with(&pod.name, &GetParams::any())).await {
            Ok(cached) if cached.metadata.uid.as_ref() == Some(&pod.uid) => Some(cached),
            Err(error) if error.code != Some(404) => return Err(error),
            _ => timed(pods.get_opt(&pod.name)).await?,
        };
        // A static pod may have no object yet.
        let Some(spec) = found.and_then(|pod| pod.spec) else { return Ok(Vec::new()) };
        let containers = spec.containers.iter().chain(spec.init_containers.iter().flatten());
        let mounts = containers.flat_map(|container| container.volume_mounts.iter().flatten());
        let paths =
            mounts.filter(|mount| mount.name == volume).flat_map(|mount| [&mount.sub_path, &mount.sub_path_expr]);
        Ok(paths.flatten().filter(|path| is_partial_mount(path)).cloned().collect())
    }
}

pub struct NodePods {
    api: Api<Pod>,
    node: String,
}

impl NodePods {
    pub async fn new(node: &str) -> Result<Self, ApiError> {
        Ok(Self { api: Api::all(super::Access::default().client().await?), node: node.into() })
    }

    /// The node's pods that have not finished, by the UID under which the kubelet knows them.
    pub async fn unfinished(&self) -> Result<BTreeMap<String, PodRef>, ApiError> {
        // The API server's cache has an index by node, which etcd has not.
        let selection = ListParams::default().fields(&format!("spec.nodeName={}", self.node)).match_any();
        let finished = |pod: &Pod| {
            matches!(pod.status.as_ref().and_then(|status| status.phase.as_deref()), Some("Succeeded" | "Failed"))
        };
        let pods = timed(self.api.list(&selection)).await?.items.into_iter().filter(|pod| !finished(pod));
        Ok(pods.filter_map(pod_ref).map(|pod| (pod.uid.clone(), pod)).collect())
    }
}

fn pod_ref(Pod { metadata, spec, .. }: Pod) -> Option<PodRef> {
    // A static pod's object is only a mirror, with a UID of its own.
    let mirrored = metadata.annotations.and_then(|mut annotations| annotations.remove("kubernetes.io/config.mirror"));
    let account = spec?.service_account_name.unwrap_or_default();
    Some(PodRef { namespace: metadata.namespace?, name: metadata.name?, uid: mirrored.or(metadata.uid)?, account })
}
