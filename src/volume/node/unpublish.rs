//! Takes a volume from its pod.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;
use std::{fs, io};

use super::{Error, Home, Running, Volumes};
use crate::task::blocking;
use crate::volume::mounts;
use crate::volume::owner::{Stage, UNPUBLISH_PATIENCE};
use crate::volume::target::Target;

impl Volumes {
    /// The volume's tmpfs and journal stay until its edits are delivered, but the pod need not wait for that.
    pub async fn unpublish(self: Arc<Self>, target_path: String) -> Result<(), Error> {
        let started = Instant::now();
        let target = match self.target(&target_path) {
            Err(_) if !Path::new(&target_path).exists() => return Ok(()),
            other => other?,
        };
        let guard = self.lock(&target.id).await;
        let Some(running) = self.running(&target.id) else {
            return blocking(move || self.unpublish_unknown(&target)).await;
        };
        blocking(move || detach(&target)).await.map_err(Error::mount("unmounting the volume"))?;
        self.release(&running, started + UNPUBLISH_PATIENCE).await;
        drop(guard);
        let delivered = match &running.home {
            Home::Own(stage) => {
                tokio::time::timeout_at((started + UNPUBLISH_PATIENCE).into(), stage.closed()).await.is_ok()
            }
            Home::Shared(_) => true,
        };
        let note = if delivered { "unpublished" } else { "unpublished; its edits will be delivered later" };
        tracing::info!(pod = %running.record.pod, volume = running.record.name, "{note}");
        Ok(())
    }

    fn unpublish_unknown(&self, target: &Target) -> Result<(), Error> {
        let paths = self.paths(&target.id);
        self.salvage_files(&paths, target)?;
        self.salvage_state(&paths, Some(target))?;
        detach(target).map_err(Error::mount("unmounting the volume"))
    }

    /// The caller holds the volume's lock.
    pub(super) async fn release(&self, running: &Running, overdue: Instant) {
        let stage = match &running.home {
            Home::Own(stage) => stage,
            Home::Shared(membership) => {
                self.forget(&running.target.id).await;
                return self.leave(&running.target, membership).await;
            }
        };
        let at = Instant::now();
        stage.send_if_modified(|stage| {
            *stage = match *stage {
                Stage::Published => Stage::Released { at, overdue },
                // The pod ended with the reboot, however long ago that was.
                Stage::Waiting => Stage::Released { at, overdue: at },
                Stage::Released { .. } => return false,
            };
            true
        });
    }
}

/// Anything left at the path would keep the kubelet from removing the pod.
fn detach(target: &Target) -> io::Result<()> {
    mounts::unmount(&target.path)?;
    mounts::remove_mount_point(&target.path).or_else(|_| fs::remove_dir_all(&target.path))
}
