//! The kubelet's device plugin API: its names and its generated types.

/// The kubelet uses this path whatever the kubelet's root folder is.
pub const DEVICE_PLUGINS: &str = "/var/lib/kubelet/device-plugins";

pub mod proto {
    #![allow(clippy::all, dead_code, reason = "generated")]

    pub mod device_plugin {
        tonic::include_proto!("v1beta1");
    }

    pub mod pod_resources {
        tonic::include_proto!("v1");
    }
}
