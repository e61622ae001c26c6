//! Everything that talks to the API server.

mod access;
mod coalesce;
mod commit;
mod error;
mod events;
mod pods;
mod shares;
mod source;
mod watch;

use std::sync::Arc;

pub use access::{Authorization, Review, Rights};
pub use commit::CommitFailure;
pub use error::ApiError;
pub use events::{Events, Severity};
pub use pods::NodePods;
pub use shares::Shares;
pub use source::{Observed, Source, Subscription, is_newer};

use crate::budget::Budget;
use crate::content::text::with_causes;
use crate::content::{Origin, PodRef};
use crate::shared::Shared;

pub struct Cluster {
    client: kube::Client,
    authorization: Authorization,
    sources: Shared<Origin, Source>,
    reviews: Shared<access::Question, Review>,
    pub events: Events,
    pub budget: Arc<Budget>,
}

impl Cluster {
    pub async fn new(node: &str, authorization: Authorization, budget: Arc<Budget>) -> Result<Self, ApiError> {
        let client = client().await?;
        let events = Events::start(client.clone(), node);
        Ok(Self { client, authorization, sources: Shared::default(), reviews: Shared::default(), events, budget })
    }

    /// The node's one view of this ConfigMap.
    pub fn source(&self, name: &Origin) -> Arc<Source> {
        self.sources.get(name.clone(), || Source::new(self.client.clone(), name.clone(), self.budget.charge()))
    }

    /// The check that this use of the ConfigMap needs, if it needs any.
    pub fn review(&self, pod: &PodRef, name: &Origin, commits: bool) -> Option<Arc<Review>> {
        let question =
            access::Question::new(pod, name, commits).filter(|_| self.authorization == Authorization::Rbac)?;
        Some(self.reviews.get(question.clone(), || Review::new(self.client.clone(), question)))
    }
}

/// Finds the API server without contacting it, so that a role also starts during an outage.
async fn client() -> Result<kube::Client, ApiError> {
    let not_found = |error: kube::Error| {
        ApiError::unanswered(format!(
            "cannot find the API server; run in a pod, or set KUBECONFIG: {}",
            with_causes(&error)
        ))
    };
    let mut config = kube::Config::infer().await.map_err(kube::Error::InferConfig).map_err(not_found)?;
    // Callers retry, because only they know their deadline and whether a repeat is safe.
    config.default_retry = false;
    kube::Client::try_from(config).map_err(not_found)
}
