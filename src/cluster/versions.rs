//! Whole versions of the ConfigMaps that keep history, for the controller.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;

use super::config_maps::ConfigMap;
use super::watch::Object;
use super::{ApiError, Cluster, Name, source};
use crate::budget::{Charge, Tenant, source_cost};
use crate::content::release::Annotations;
use crate::content::{Key, Origin, Snapshot};

const LONGEST_MANAGER: usize = 128;
/// A write that only removes keys owns nothing, so it is known only by its time.
const RECENT_SECONDS: i64 = 5;

/// A ConfigMap as it passes through the cluster-wide watch. Nothing of it is decoded until it is asked for.
pub struct Sighting<'a>(pub(super) &'a ConfigMap);

pub struct ConfigMapVersion {
    pub uid: String,
    pub version: String,
    pub id: String,
    pub labels: BTreeMap<String, String>,
    pub annotations: Annotations,
    /// `None` without history, or if the memory budget had no room.
    pub content: Option<Content>,
}

pub struct Content {
    pub snapshot: Snapshot,
    /// Each field manager, with when it last wrote and with the keys that it owns.
    managers: Vec<(String, i64, BTreeSet<Key>)>,
    _charge: Charge,
}

impl Sighting<'_> {
    pub fn name(&self) -> Name {
        let (namespace, name) = self.0.name();
        (namespace.into(), name.into())
    }

    pub fn has_history(&self) -> bool {
        self.0.annotations().has_history()
    }

    pub fn keep(&self, tenant: &Arc<Tenant>) -> ConfigMapVersion {
        self.keep_if(tenant, Charge::try_grow_with_spare)
    }

    fn keep_if(&self, tenant: &Arc<Tenant>, grow: fn(&mut Charge, u64) -> bool) -> ConfigMapVersion {
        let (config_map, annotations, mut charge) = (self.0, self.0.annotations(), Charge::new(tenant));
        let bytes: usize = config_map.entries().map(|(_, bytes, _)| bytes.len()).sum();
        let fits = annotations.has_history()
            && grow(&mut charge, source_cost([]) + 2 * config_map.decoding_cost() + bytes as u64);
        ConfigMapVersion {
            uid: config_map.uid().into(),
            version: config_map.version().into(),
            id: config_map.content_id(),
            labels: config_map.labels(),
            annotations,
            content: fits.then(|| Content {
                snapshot: config_map.snapshot(),
                managers: config_map.managers(),
                _charge: charge,
            }),
        }
    }
}

impl ConfigMapVersion {
    pub fn without_content(&self) -> Self {
        let Self { uid, version, id, labels, annotations, .. } = self;
        let (uid, version, id) = (uid.clone(), version.clone(), id.clone());
        Self { uid, version, id, labels: labels.clone(), annotations: annotations.clone(), content: None }
    }
}

impl Content {
    /// The field manager that changed these keys, and when, as far as the ConfigMap tells.
    pub fn author(&self, changed: &BTreeSet<Key>, now: Timestamp) -> (String, Timestamp) {
        let latest = |counts: &dyn Fn(i64, &BTreeSet<Key>) -> bool| {
            self.managers.iter().filter(|(_, time, keys)| counts(*time, keys)).max_by_key(|(_, time, _)| *time)
        };
        let found = latest(&|_, keys| !keys.is_disjoint(changed))
            .or_else(|| latest(&|time, _| (now.as_second() - time).abs() <= RECENT_SECONDS));
        let Some((manager, time, _)) = found else { return (String::new(), now) };
        (manager[..manager.floor_char_boundary(LONGEST_MANAGER)].into(), Timestamp::from_second(*time).unwrap_or(now))
    }
}

impl Cluster {
    /// Reads the ConfigMap as it is now. `None` if it does not exist.
    pub async fn config_map_version(&self, (namespace, name): &Name) -> Result<Option<ConfigMapVersion>, ApiError> {
        let (tenant, mut found) = (self.budget.tenant(namespace), None);
        let scope = source::scope(self.client(), &Origin::named(namespace, name), &tenant);
        let listed = scope.list(|config_map| {
            found = Some(Sighting(&config_map).keep_if(&tenant, Charge::try_grow_into_reserve));
            Ok(())
        });
        listed.await.map(|_| found)
    }
}
