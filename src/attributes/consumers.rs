//! Which volumes use a ConfigMap. The commands and the controller share these rules.

use std::collections::BTreeMap;

use super::options::Options;
use super::parse::{Attributes, Context, Dialect};
use crate::api::VolumeState;
use crate::client::{CsiPod, CsiVolume};
use crate::model::{ResourceVersion, Selector};

/// One version of a ConfigMap.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub namespace: String,
    pub name: String,
    pub version: ResourceVersion,
    pub labels: BTreeMap<String, String>,
}

impl Target {
    pub fn is_used_by(&self, state: &VolumeState) -> bool {
        match state.selector.clone().map(Selector::try_from) {
            None => state.config_map.as_ref() == Some(&self.name),
            Some(_) if state.members.contains(&self.name) => true,
            Some(Ok(selector)) => selector.matches(|label| self.labels.get(label).map(String::as_str)),
            // A later release may know more forms. Waiting for too many volumes is the safe mistake.
            Some(Err(_)) => true,
        }
    }
}

/// What a volume of this pod asks for. `None` if it is another driver's, or could not be mounted.
pub fn origin_of(pod: &CsiPod, volume: &CsiVolume) -> Option<(Options, VolumeState)> {
    let dialect = Dialect::named(&volume.driver)?;
    let read_only = volume.read_only;
    let context = Context { dialect, pod_namespace: &pod.namespace, read_only, max_size_limit: u64::MAX };
    let options = Attributes::parse(&volume.attributes, &context).ok()?.options;
    let state = VolumeState::new(&options.config_map, options.follows, None, None);
    let commits = options.commit.is_some();
    Some((options, VolumeState { commits, ..state }))
}
