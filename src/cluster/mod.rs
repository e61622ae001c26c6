//! Everything that talks to the API server.

mod access;
mod client;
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
        let client = client::infer().await?;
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
