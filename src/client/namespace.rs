//! One namespace, as a user's kubeconfig reaches it.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Namespace;
use kube::Api;
use kube::api::ObjectMeta;
use tokio::sync::{SetOnce, watch};

use super::config::ClientConfig;
use super::error::{ApiError, timed};
use super::reflector::{Informer, Summarised};
use super::watch::{ApiEndpoint, Scope};

#[derive(Clone)]
pub struct NamespacedClient {
    client: kube::Client,
    name: String,
    changes: watch::Sender<()>,
    watches_are_wanted: Arc<SetOnce<()>>,
}

impl NamespacedClient {
    /// By default this is the namespace of the kubeconfig's context.
    pub async fn connect(config: ClientConfig, name: Option<String>) -> Result<Self, ApiError> {
        Ok(Self::with(config.client().await?, name))
    }

    fn with(client: kube::Client, name: Option<String>) -> Self {
        let name = name.unwrap_or_else(|| client.default_namespace().into());
        Self { client, name, changes: watch::Sender::default(), watches_are_wanted: Arc::default() }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn client(&self) -> kube::Client {
        self.client.clone()
    }

    pub fn other(&self, name: &str) -> Self {
        Self { name: name.into(), ..self.clone() }
    }

    /// Tells of the changes in all of its informers. Until this is called they stay as listed, so one look costs no watch.
    pub fn changes(&self) -> watch::Receiver<()> {
        let changes = self.changes.subscribe();
        _ = self.watches_are_wanted.set(());
        changes
    }

    /// Returns once the objects are listed.
    pub async fn informer<E: ApiEndpoint + Send + 'static, T: Summarised + 'static>(
        &self,
        scope: Scope<E>,
        summarise: impl Fn(E::Object) -> Option<T> + Send + Sync + 'static,
    ) -> Result<Informer<T>, ApiError> {
        Informer::spawn(scope, summarise, self.changes.clone(), self.watches_are_wanted.clone()).listed().await
    }
}

/// `None` if the namespace does not exist.
pub async fn namespace_labels(client: &kube::Client, name: &str) -> Result<Option<BTreeMap<String, String>>, ApiError> {
    Ok(namespace_metadata(client, name).await?.map(|metadata| metadata.labels.unwrap_or_default()))
}

/// `None` if the namespace does not exist.
pub async fn namespace_metadata(client: &kube::Client, name: &str) -> Result<Option<ObjectMeta>, ApiError> {
    Ok(timed(Api::<Namespace>::all(client.clone()).get_metadata_opt(name)).await?.map(|found| found.metadata))
}

#[cfg(test)]
#[tokio::test(start_paused = true)]
async fn an_informer_watches_only_once_changes_are_asked_for_and_then_misses_none() {
    use super::{CustomApi, fake::FakeApiServer};
    use crate::api::NodeReport;

    let server = FakeApiServer::default();
    let put = |name: &str| server.put("nodereports", serde_json::json!({"metadata": {"namespace": "n", "name": name}}));
    put("listed");
    let client = NamespacedClient::with(server.client(), None);
    let scope = CustomApi::<NodeReport>::namespaced(&server.client(), "n").objects(Default::default());
    let reports = client.other("n").informer(scope, |report| Some(Arc::new(report.status))).await.unwrap();
    put("later");
    tokio::time::sleep(std::time::Duration::from_secs(10)).await;
    assert_eq!((server.requests("watch nodereports").len(), reports.all().unwrap().len()), (0, 1));
    client.changes().changed().await.unwrap();
    assert_eq!((server.requests("watch nodereports").len(), reports.all().unwrap().len()), (1, 2));
}
