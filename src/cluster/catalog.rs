//! Keeps a summary of every object of a kind, and never the objects.

use std::collections::BTreeMap;
use std::fmt::{self, Debug};
use std::sync::Mutex;
use std::time::Instant;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ListParams;
use kube::{Api, Resource};
use serde::de::DeserializeOwned;

use super::watch::{Change, Observer, Scope};
use super::{ApiError, Cluster, source};
use crate::content::{Origin, Values};
use crate::shared::lock;

/// Each object of a page may have 1 MiB.
const PAGE_SIZE: u32 = 32;

/// A namespace, and a name in it.
pub type Name = (String, String);

pub struct Catalog<T>(Mutex<Option<BTreeMap<Name, T>>>);

impl<T> Default for Catalog<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone + PartialEq + Send> Catalog<T> {
    /// `None` until the first list is complete.
    pub fn read<R>(&self, look: impl FnOnce(&BTreeMap<Name, T>) -> R) -> Option<R> {
        lock(&self.0).as_ref().map(look)
    }

    /// Runs for ever. `changed` gets the name whose summary changed, or `None` after a list.
    pub(super) async fn keep<K: Resource + Clone + Debug + DeserializeOwned + Send + 'static>(
        &self,
        api: Api<K>,
        selection: ListParams,
        summarise: impl Fn(K) -> Option<T> + Sync,
        changed: impl Fn(Option<&Name>) + Sync,
    ) {
        let scope = Scope::new(api, selection);
        scope.keep_watching(&Keeper { catalog: self, scope: &scope, summarise, changed }, Instant::now()).await
    }
}

struct Keeper<'a, K, T, S, C> {
    catalog: &'a Catalog<T>,
    scope: &'a Scope<K>,
    summarise: S,
    changed: C,
}

impl<K, T, S, C> Observer<K> for Keeper<'_, K, T, S, C>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
    T: Clone + PartialEq + Send,
    S: Fn(K) -> Option<T> + Sync,
    C: Fn(Option<&Name>) + Sync,
{
    async fn relist(&self, _: Instant) -> Result<String, ApiError> {
        let mut all = BTreeMap::new();
        let listed = self.scope.list(|object| {
            let name = name_of(&object);
            if let Some(summary) = (self.summarise)(object) {
                // An unchanged summary is not held twice.
                let known = self.catalog.read(|all| all.get(&name).filter(|known| **known == summary).cloned());
                all.insert(name, known.flatten().unwrap_or(summary));
            }
            Ok(())
        });
        let version = listed.await?;
        *lock(&self.catalog.0) = Some(all);
        (self.changed)(None);
        Ok(version)
    }

    fn observe(&self, change: Change<K>) -> Result<(), ApiError> {
        let (name, summary) = match change {
            Change::Applied(object) => (name_of(&object), (self.summarise)(object)),
            Change::Deleted(object) => (name_of(&object), None),
        };
        let earlier = lock(&self.catalog.0).as_mut().and_then(|all| match summary.clone() {
            Some(summary) => all.insert(name.clone(), summary),
            None => all.remove(&name),
        });
        if earlier != summary {
            (self.changed)(Some(&name));
        }
        Ok(())
    }
}

impl<K: Resource, T, S, C> fmt::Display for Keeper<'_, K, T, S, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.scope.api.resource_url())
    }
}

fn name_of(object: &impl Resource) -> Name {
    (object.meta().namespace.clone().unwrap_or_default(), object.meta().name.clone().unwrap_or_default())
}

type Labels = BTreeMap<String, String>;

impl Cluster {
    pub async fn catalog_config_maps<T: Clone + PartialEq + Send>(
        &self,
        catalog: &Catalog<T>,
        summarise: fn(Labels, Values) -> T,
        changed: impl Fn(Option<&Name>) + Sync,
    ) {
        let (api, selection) = (Api::all(self.client.clone()), ListParams::default().limit(PAGE_SIZE));
        catalog.keep(api, selection, |config_map| Some(summary(config_map, summarise)), changed).await
    }

    /// The same summaries, read now.
    pub async fn summarise_config_maps<T>(
        &self,
        origin: &Origin,
        summarise: fn(Labels, Values) -> T,
    ) -> Result<BTreeMap<Name, T>, ApiError> {
        let (scope, mut all) = (source::scope(self.client.clone(), origin), BTreeMap::new());
        let listed = scope.list(|config_map| {
            all.insert(name_of(&config_map), summary(config_map, summarise));
            Ok(())
        });
        listed.await.map(|_| all)
    }
}

fn summary<T>(mut config_map: ConfigMap, summarise: fn(Labels, Values) -> T) -> T {
    summarise(config_map.metadata.labels.take().unwrap_or_default(), source::snapshot(config_map).values)
}
