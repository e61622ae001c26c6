//! Everything that talks to the API server.

mod access;
mod client;
mod coalesce;
mod commit;
mod config_maps;
mod connection;
mod error;
mod events;
mod json;
mod payers;
mod pods;
mod protobuf;
mod reflector;
mod shares;
mod size;
mod source;
mod summaries;
mod tokens;
mod trust;
mod watch;
mod workloads;

pub use access::{Authorization, Review};
pub use client::Access;
pub use commit::{CommitFailure, Landed};
pub use connection::Cluster;
pub use error::ApiError;
pub use events::{Events, Subject};
pub use pods::{NodePods, PodSpecs};
pub use reflector::{Entries, Name, Reflector, Summarised};
pub use shares::Shares;
pub use size::{ClusterSize, Counted};
pub use source::{Observed, Source, SourceUse, Subscription};
pub use summaries::ConfigMapSummaries;
pub use tokens::TokenReviews;
pub use trust::{CA_CONFIG_MAP, CaBundles, CertificateSecret};
pub use workloads::{WorkloadKind, Workloads};
