//! Sends a commit, and sorts its failures by what the caller must do next.

use std::sync::Arc;
use std::time::Instant;

use kube::api::{Patch, PatchParams};

use super::error::timed;
use super::{ApiError, Observed, Source};
use crate::content::{Commit, PodRef, Snapshot};

#[derive(Debug)]
pub enum CommitFailure {
    /// The ConfigMap has moved on. The source now shows its newer state.
    Outdated,
    /// Sending it again would not help.
    Refused(ApiError),
    /// It may have landed, may still land, or may need sending again.
    Uncertain(ApiError),
}

impl Source {
    /// Returns the version that the commit made. From then on the source shows nothing older.
    pub async fn commit(&self, commit: &Commit, author: &PodRef) -> Result<Arc<Snapshot>, CommitFailure> {
        let options = PatchParams { field_manager: Some("csi-cm".into()), ..PatchParams::default() };
        let patch = Patch::Merge(commit.merge_patch(author));
        match timed(self.scope.api.patch(self.origin.name().unwrap_or_default(), &options, &patch)).await {
            Ok(config_map) => Ok(self.offer_reply(config_map)),
            Err(error) => Err(match error.code {
                Some(404 | 409) => match self.refresh(Instant::now()).await {
                    // Nothing has moved, so it was an admission rule that chose this status.
                    Ok(Observed::Present(now)) if now.version == commit.onto.version => CommitFailure::Refused(error),
                    Ok(_) => CommitFailure::Outdated,
                    Err(error) => CommitFailure::Uncertain(error),
                },
                Some(401 | 408 | 429) => CommitFailure::Uncertain(error),
                Some(400..500) => CommitFailure::Refused(error),
                _ if error.exceeds_storage() => CommitFailure::Refused(error),
                _ => CommitFailure::Uncertain(error),
            }),
        }
    }
}

impl ApiError {
    /// The API server reports an object that is too large for etcd as its own failure.
    fn exceeds_storage(&self) -> bool {
        let message = self.to_string();
        self.code == Some(500)
            && ["request is too large", "larger than max"].iter().any(|words| message.contains(words))
    }
}
