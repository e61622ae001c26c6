//! A volume, as reports and conditions see it.

use std::sync::Arc;

use tokio::sync::watch;

use crate::content::report::{VolumeName, VolumeState};
use crate::volume::status::VolumeStatus;
use crate::volume::store::Record;

#[derive(Clone)]
pub struct Listed {
    pub record: Arc<Record>,
    pub status: watch::Receiver<VolumeStatus>,
}

impl Listed {
    pub fn name(&self) -> VolumeName {
        let Record { pod, name, .. } = &*self.record;
        VolumeName { namespace: pod.namespace.clone(), pod: pod.name.clone(), name: name.clone() }
    }

    pub fn state(&self) -> VolumeState {
        let (options, status) = (&self.record.options, self.status.borrow());
        // A committing volume that does not follow reads newer versions, and its files do not take them.
        let version = if options.follows { &status.version } else { &self.record.version };
        VolumeState::new(&options.config_map, options.follows, version.clone(), status.problem.clone())
    }
}
