//! What the driver needs to know of a pod's spec.

use k8s_openapi::api::core::v1::Pod;
use kube::Api;

use super::error::timed;
use super::{ApiError, Cluster};
use crate::content::PodRef;

impl Cluster {
    /// Whether a container mounts a part of the volume with its own `subPath`, which the kubelet does not tell.
    pub async fn mounts_by_sub_path(&self, pod: &PodRef, volume: &str) -> Result<bool, ApiError> {
        let pods = Api::<Pod>::namespaced(self.client.clone(), &pod.namespace);
        // A static pod may have no object yet.
        let Some(spec) = timed(pods.get_opt(&pod.name)).await?.and_then(|pod| pod.spec) else { return Ok(false) };
        let containers = spec.containers.iter().chain(spec.init_containers.iter().flatten());
        let mounts = containers.flat_map(|container| container.volume_mounts.iter().flatten());
        let mut paths =
            mounts.filter(|mount| mount.name == volume).flat_map(|mount| [&mount.sub_path, &mount.sub_path_expr]);
        Ok(paths.any(|path| path.as_ref().is_some_and(|path| !matches!(path.as_str(), "" | "." | "./"))))
    }
}
