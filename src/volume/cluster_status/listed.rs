//! A volume, as reports and conditions see it.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::watch;

use crate::content::Problem;
use crate::content::report::{LoadState, VolumeName, VolumeState};
use crate::mutex::lock;
use crate::volume::status::{Loading, SharedLoading, VolumeStatus};
use crate::volume::store::Record;

#[derive(Clone)]
pub struct Listed {
    pub record: Arc<Record>,
    pub status: watch::Receiver<VolumeStatus>,
    /// `None` if the volume has no socket.
    pub loading: Option<SharedLoading>,
}

impl Listed {
    pub fn name(&self) -> VolumeName {
        let Record { pod, name, copy, .. } = &*self.record;
        let copy = copy.clone().filter(|_| !self.status.borrow().revisions.is_empty());
        VolumeName { namespace: pod.namespace.clone(), pod: pod.name.clone(), name: name.clone(), copy }
    }

    pub fn state(&self) -> VolumeState {
        let (options, problem) = (&self.record.options, self.problem());
        let status = self.status.borrow();
        // A committing volume that does not follow reads newer versions, and its files do not take them.
        let version = if options.follows { &status.version } else { &self.record.version }.clone();
        let (mark, revisions, commits) = (status.content_mark(), status.revisions.clone(), options.commit.is_some());
        drop(status);
        let (loaded, loaded_version) = self
            .with_loading(|loading| {
                let state = if loading.compared_mark == mark { loading.state } else { LoadState::Pending };
                (Some(state), loading.loaded_version.clone())
            })
            .unwrap_or_default();
        VolumeState {
            loaded,
            loaded_version,
            revisions,
            commits,
            ..VolumeState::new(&options.config_map, options.follows, version, problem)
        }
    }

    /// What keeps updates from the files comes before a program's rejection of them.
    pub fn problem(&self) -> Option<Problem> {
        let of_files = self.status.borrow().problem.clone();
        let rejection = || self.with_loading(|loading| loading.rejection.clone()).flatten();
        of_files.clone().filter(Problem::is_stale).or_else(rejection).or(of_files)
    }

    pub fn stale_problem(&self) -> Option<Problem> {
        self.problem().filter(Problem::is_stale)
    }

    /// Whether a program has yet to answer to content that came after this time.
    pub fn awaits_program(&self, after: Instant) -> bool {
        let mark = self.status.borrow().content_mark();
        let awaits = |loading: &Loading| {
            loading.compared_mark != mark || (loading.state == LoadState::Pending && loading.since > after)
        };
        self.with_loading(awaits).unwrap_or(false)
    }

    fn with_loading<T>(&self, read: impl FnOnce(&Loading) -> T) -> Option<T> {
        lock(self.loading.as_ref()?).as_deref().map(read)
    }
}
