//! One ConfigMap's release and revisions, as they are stored.
//!
//! Those of a staged ConfigMap have no owner, since they must outlast it. So it is up to the controller to delete them.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::assigner::Assigner;
use crate::client::{ApiError, Name};
use crate::model::ResourceVersion;
use crate::release::rules::{OwnedContent, Release, Revision};
use crate::release::store::{Releases, StoredRelease};
use crate::support::budget::Tenant;

pub struct Records {
    api: Releases,
    assigner: Arc<Assigner>,
    name: Name,
    tenant: Arc<Tenant>,
    pub stored: Option<StoredRelease>,
    /// The release's version in the watch when `stored` was last compared with that. `None` if `stored` must be read.
    compared_with: Option<Option<ResourceVersion>>,
    /// The UIDs of the ConfigMaps whose contents may be stored.
    uids: BTreeSet<String>,
    /// The revisions may have no owner.
    was_staged: bool,
    needs_pruning: bool,
}

impl Records {
    pub fn new(api: Releases, assigner: Arc<Assigner>, name: Name, tenant: Arc<Tenant>) -> Self {
        Self {
            api,
            assigner,
            name,
            tenant,
            stored: None,
            compared_with: None,
            uids: BTreeSet::new(),
            was_staged: false,
            needs_pruning: false,
        }
    }

    pub fn release(&self) -> Option<&Release> {
        self.stored.as_ref().map(|stored| &stored.release)
    }

    /// Whether an earlier release of csi-cm has stored it, with an owner and without its plan.
    pub fn needs_migration(&self) -> bool {
        self.release().is_some_and(|release| release.staged && release.plan.is_empty())
    }

    pub fn request_fresh_read(&mut self) {
        self.compared_with = None;
    }

    /// Reads the release, unless its version in the watch is no news.
    pub async fn load(&mut self, watched: Option<ResourceVersion>) -> Result<(), ApiError> {
        let stored = self.stored.as_ref().map(|stored| stored.version);
        if !self.compared_with.is_some_and(|compared| compared == watched || stored == watched) {
            self.stored = self.api.read(&self.name).await?;
            self.note_stored();
        }
        self.compared_with = Some(watched);
        Ok(())
    }

    fn note_stored(&mut self) {
        let Some(StoredRelease { release, .. }) = &self.stored else { return };
        self.uids.extend(release.revisions.iter().map(|revision| release.uid_of(revision).to_owned()));
        self.was_staged |= release.staged;
    }

    /// `None` without a revision, and if its content is gone.
    pub async fn content(
        &self,
        release: &Release,
        revision: Option<&Revision>,
    ) -> Result<Option<OwnedContent>, ApiError> {
        let Some(revision) = revision else { return Ok(None) };
        self.api.content(&self.name, release.uid_of(revision), revision, &self.tenant).await
    }

    /// Stores the content of the release's latest revision.
    pub async fn store_content(&mut self, release: &Release, content: &OwnedContent) -> Result<(), ApiError> {
        self.uids.insert(release.config_map_uid.clone());
        self.was_staged |= release.staged;
        self.api.store_content(&self.name, release, content, &self.tenant).await
    }

    pub async fn write(&mut self, release: Release) -> Result<(), ApiError> {
        // Revisions go first. If this is interrupted, the stored release still tells that they have an owner.
        if release.staged && (self.needs_migration() || self.release().is_some_and(|stored| !stored.staged)) {
            self.api.set_owners(&self.name, &release).await?;
        }
        if release.staged && release.inherits_stages && !self.release().is_some_and(|stored| stored.staged) {
            self.assigner.write_placeholder(&self.name).await?;
        }
        let version = self.stored.as_ref().map(|stored| stored.version);
        let version = self.assigner.write_release(&self.name, &release, version).await?;
        self.stored = Some(StoredRelease { version, release });
        self.note_stored();
        Ok(())
    }

    pub fn request_pruning(&mut self) {
        self.needs_pruning = true;
    }

    /// Deletes the contents that the release has dropped, and gives the others an owner once the stages have ended.
    pub async fn tidy(&mut self) -> Result<(), ApiError> {
        let Some(StoredRelease { release, .. }) = &self.stored else { return Ok(()) };
        if self.needs_pruning {
            // A content of a version that the release has passed, and does not list, can never be listed again.
            let is_unwanted = |version: ResourceVersion| {
                version <= release.config_map_version && release.revisions.iter().all(|kept| kept.version != version)
            };
            self.api.prune(&self.name, &self.uids, is_unwanted).await?;
            self.uids.retain(|uid| release.revisions.iter().any(|revision| release.uid_of(revision) == uid));
            self.needs_pruning = false;
        }
        if self.was_staged && !release.staged {
            self.api.set_owners(&self.name, release).await?;
            self.was_staged = false;
        }
        Ok(())
    }

    /// Deletes the release, and the contents of all versions up to this one.
    pub async fn delete(&mut self, up_to: ResourceVersion) -> Result<(), ApiError> {
        // This fails if the other replica has just found a use for the contents.
        if let Some(release) = self.release().filter(|release| release.staged) {
            let config_map_uid = release.config_map_uid.clone();
            self.write(Release { config_map_uid, config_map_version: up_to, ..Release::default() }).await?;
        }
        // Revisions go first. If this is interrupted, the release is still there to tell of them.
        let is_unwanted = |version| version <= up_to;
        if self.was_staged || self.release().is_some_and(|release| release.revisions.is_empty()) {
            self.api.prune_by_name(&self.name, &self.uids, is_unwanted).await?;
        } else {
            self.api.prune(&self.name, &self.uids, is_unwanted).await?;
        }
        if let Some(stored) = &self.stored {
            self.api.delete(&self.name, stored.version).await?;
        }
        self.stored = None;
        self.uids.clear();
        self.was_staged = false;
        Ok(())
    }
}
