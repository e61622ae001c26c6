//! Everything that talks to the API server.

mod access;
mod catalog;
mod census;
mod client;
mod coalesce;
mod commit;
mod config_maps;
mod error;
mod events;
mod json;
mod payers;
mod pods;
mod protobuf;
mod shares;
mod source;
mod tokens;
mod trust;
mod watch;
mod workloads;

use std::sync::Arc;

pub use access::{Authorization, Review, Rights, missing_grant};
pub use catalog::{Catalog, Entries, Name, Summarised};
pub use census::{Census, Counted};
pub use client::Access;
pub use commit::{CommitFailure, Landed};
pub use error::ApiError;
pub use events::{Events, Severity, Subject};
pub use pods::NodePods;
pub use shares::Shares;
pub use source::{Observed, Source, SourceUse, Subscription, is_newer};
pub use trust::CA_CONFIG_MAP;
pub use workloads::WorkloadKind;

use crate::budget::Budget;
use crate::content::{Origin, PodRef};
use crate::weak_map::WeakMap;

pub struct Cluster {
    client: kube::Client,
    authorization: Authorization,
    sources: WeakMap<Origin, Source>,
    reviews: WeakMap<access::Question, Review>,
    pub events: Events,
    pub budget: Arc<Budget>,
}

impl Cluster {
    /// `node` is where its events come from, if that matters.
    pub async fn new(
        access: Access,
        node: &str,
        authorization: Authorization,
        budget: Arc<Budget>,
    ) -> Result<Self, ApiError> {
        let client = access.client().await?;
        let events = Events::new(client.clone(), node);
        Ok(Self { client, authorization, sources: WeakMap::default(), reviews: WeakMap::default(), events, budget })
    }

    /// The namespace of the process's own pod, or of its kubeconfig's context.
    pub fn own_namespace(&self) -> &str {
        self.client.default_namespace()
    }

    /// The process's one view of this ConfigMap, for a pod of this namespace.
    pub fn source(&self, name: &Origin, for_namespace: &str) -> SourceUse {
        let tenant = self.budget.tenant(for_namespace);
        SourceUse::new(
            self.sources.get(name.clone(), || Source::new(self.client.clone(), name.clone(), &tenant)),
            tenant,
        )
    }

    /// The check that this use of the ConfigMap needs, if it needs any.
    pub fn review(&self, pod: &PodRef, name: &Origin, commits: bool) -> Option<Arc<Review>> {
        let question =
            access::Question::new(pod, name, commits).filter(|_| self.authorization == Authorization::Rbac)?;
        Some(self.reviews.get(question.clone(), || Review::new(self.client.clone(), question)))
    }
}
