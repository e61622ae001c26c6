//! Everything that talks to the API server.

mod access;
mod coalesce;
mod commit;
mod error;
mod events;
mod pods;
mod source;

use std::sync::Arc;

pub use access::{Authorization, Review, Rights};
pub use commit::CommitFailure;
pub use error::ApiError;
pub use events::{Events, Severity};
pub use source::{Observed, Source, Subscription};

use crate::content::{ConfigMapRef, PodRef};
use crate::shared::Shared;

pub struct Cluster {
    client: kube::Client,
    authorization: Authorization,
    sources: Shared<ConfigMapRef, Source>,
    reviews: Shared<access::Question, Review>,
    pub events: Events,
}

impl Cluster {
    /// Finds the API server without contacting it, so the driver also starts during an outage.
    pub async fn new(node: &str, authorization: Authorization) -> Result<Self, kube::Error> {
        let mut config = kube::Config::infer().await.map_err(kube::Error::InferConfig)?;
        // Callers retry, because only they know their deadline and whether a repeat is safe.
        config.default_retry = false;
        let client = kube::Client::try_from(config)?;
        let events = Events::start(client.clone(), node);
        Ok(Self { client, authorization, sources: Shared::default(), reviews: Shared::default(), events })
    }

    /// The node's one view of this ConfigMap.
    pub fn source(&self, name: &ConfigMapRef) -> Arc<Source> {
        self.sources.get(name.clone(), || Source::new(self.client.clone(), name.clone()))
    }

    /// The check that this use of the ConfigMap needs, if it needs any.
    pub fn review(&self, pod: &PodRef, name: &ConfigMapRef, commits: bool) -> Option<Arc<Review>> {
        let question =
            access::Question::new(pod, name, commits).filter(|_| self.authorization == Authorization::Rbac)?;
        Some(self.reviews.get(question.clone(), || Review::new(self.client.clone(), question)))
    }
}
