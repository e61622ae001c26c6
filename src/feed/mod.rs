//! The seam between the cluster and a volume: what a volume may know of its ConfigMap, and its way to commit.
//!
//! `volume/` uses only the traits and types of `contract.rs` and `view.rs`. `kube.rs` implements them on `cluster/`.

mod contract;
mod grant;
mod kube;
mod rescue_api;
mod staged;
mod status_api;
mod view;

pub use contract::{ControlPlane, Feed, Interest, RescueApi, StatusApi};
pub use rescue_api::KubeRescueApi;
pub use status_api::KubeStatusApi;
pub use view::{Access, CommitReply, MountError, StatusError, StatusFailure, Unavailable, View};

pub use self::kube::KubeControlPlane;
