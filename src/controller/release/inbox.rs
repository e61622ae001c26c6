//! The versions of one ConfigMap that its reconciler has yet to take up.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::Notify;

use crate::cluster::ConfigMapVersion;
use crate::content::is_newer;
use crate::mutex::lock;

const MOST_VERSIONS: usize = 16;

#[derive(Default)]
pub struct Inbox {
    /// Oldest first.
    versions: Mutex<VecDeque<ConfigMapVersion>>,
    needs_read: AtomicBool,
    pub wake: Notify,
}

impl Inbox {
    /// A full inbox keeps its oldest version, which may be the good one with which the stages began.
    pub fn push(&self, version: ConfigMapVersion) {
        let mut versions = lock(&self.versions);
        if versions.back().is_none_or(|last| is_newer(&version.version, &last.version)) {
            if versions.len() == MOST_VERSIONS {
                versions.remove(1);
            }
            versions.push_back(version);
        }
    }

    pub fn pop(&self) -> Option<ConfigMapVersion> {
        lock(&self.versions).pop_front()
    }

    /// Returns a version that could not be taken up.
    pub fn put_back(&self, version: ConfigMapVersion) {
        lock(&self.versions).push_front(version);
    }

    pub fn len(&self) -> usize {
        lock(&self.versions).len()
    }

    pub fn is_empty(&self) -> bool {
        lock(&self.versions).is_empty()
    }

    /// Makes the reconciler's next step read the ConfigMap, which may be gone.
    pub fn doubt(&self) {
        self.needs_read.store(true, Ordering::Relaxed);
    }

    pub fn take_need_to_read(&self) -> bool {
        self.needs_read.swap(false, Ordering::Relaxed)
    }
}
