//! `csi-cm history`, and the reads that the other commands share with it.

use serde::Serialize;

use super::diff::unified;
use super::editing::EditableConfigMap;
use crate::client::explain::explain;
use crate::client::{ApiError, NamespacedClient, explain_config_map};
use crate::model::Values;
use crate::release::Releases;
use crate::release::rules::{OwnedContent, Release, Revision};
use crate::support::budget::Budget;

/// The field names are those of the JSON, and never change.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    #[serde(flatten)]
    pub revision: Revision,
    /// The revision that the diff starts from. Without one, it starts from nothing.
    pub since: Option<u64>,
    pub diff: String,
}

pub struct History<'a> {
    pub namespace: &'a NamespacedClient,
    pub name: &'a str,
}

impl History<'_> {
    pub(super) async fn config_map(&self) -> Result<EditableConfigMap, String> {
        let config_map = EditableConfigMap::read(self.namespace.client(), self.namespace.name(), self.name).await;
        config_map.map_err(|error| explain_config_map(self.namespace, self.name, &error))
    }

    /// It may have outlasted its ConfigMap.
    pub(super) async fn release_if_any(&self) -> Result<Option<Release>, String> {
        let namespace = self.namespace.name();
        let stored = Releases::with(self.namespace.client()).read(&(namespace.into(), self.name.into())).await;
        Ok(stored.map_err(|error| explain("ConfigReleases", namespace, &error))?.map(|stored| stored.release))
    }

    pub async fn release(&self) -> Result<Release, String> {
        if let Some(release) = self.release_if_any().await? {
            return Ok(release);
        }
        let advice = if self.config_map().await?.annotations().has_history() {
            "see its events, and that the controller is installed and runs"
        } else {
            "to keep one from now on, give it the annotation csi-cm/history: \"10\", which on its Namespace covers it once a pod uses it"
        };
        Err(format!("ConfigMap {}/{} has no history; {advice}", self.namespace.name(), self.name))
    }

    pub async fn change(&self, number: u64) -> Result<Change, String> {
        let release = self.release().await?;
        let revision = self.find(&release, number)?.clone();
        let before = release.revisions.iter().rfind(|earlier| earlier.number < number);
        let values = async |revision: Option<&Revision>| match revision {
            Some(revision) if !revision.is_deletion => {
                self.content(&release, revision).await.map(|content| content.snapshot.values)
            }
            _ => Ok(Values::new()),
        };
        let diff = unified(&values(before).await?, &values(Some(&revision)).await?);
        Ok(Change { revision, since: before.map(|before| before.number), diff })
    }

    pub fn find<'r>(&self, release: &'r Release, number: u64) -> Result<&'r Revision, String> {
        let found = release.revisions.iter().find(|revision| revision.number == number);
        found.ok_or_else(|| {
            format!("configmap/{} has no revision {number}; `csi-cm history` lists those that are kept", self.name)
        })
    }

    pub async fn content(&self, release: &Release, revision: &Revision) -> Result<OwnedContent, String> {
        let content = self.content_if_kept(release, revision).await?;
        content.ok_or_else(|| format!("the content of revision {} is no longer kept; choose another with --to-revision, or correct the ConfigMap by hand", revision.number))
    }

    pub async fn content_if_kept(
        &self,
        release: &Release,
        revision: &Revision,
    ) -> Result<Option<OwnedContent>, String> {
        let releases = Releases::with(self.namespace.client());
        let name = (self.namespace.name().into(), self.name.into());
        let content = releases.content(&name, release.uid_of(revision), revision, &Budget::fixed().tenant("")).await;
        content.map_err(|error| explain("ConfigRevisions", self.namespace.name(), &error))
    }

    pub fn explain_write(&self, error: &ApiError) -> String {
        let advice = match error.code {
            Some(403) => "; this needs the right to update it",
            Some(409) => "; it has just changed, so look at it and try again",
            _ => "",
        };
        format!("cannot update ConfigMap {}/{}: {error}{advice}", self.namespace.name(), self.name)
    }
}
