//! Takes up the volumes that an earlier process left, whether it was stopped, killed or lost with the node's power.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant, SystemTime};

use super::copies::discard_copy;
use super::{Error, Settings, Volumes, discard, mount_tmpfs};
use crate::cluster::Cluster;
use crate::content::pace::Backoff;
use crate::mutex::lock;
use crate::task::blocking;

use crate::volume::files::Tree;
use crate::volume::hints::Hints;
use crate::volume::mounts;
use crate::volume::notice::{Notice, SyncError};
use crate::volume::owner::{Engine, Stage};
use crate::volume::store::{Journal, Paths, Record, Rescue};
use crate::volume::sync::{Mirror, Parked, State, WriteBack};
use crate::volume::target::Target;

const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

impl Volumes {
    /// A volume that cannot be taken up costs only its own sync.
    pub async fn start(settings: Settings, cluster: Arc<Cluster>) -> io::Result<Arc<Self>> {
        let folder = Paths::all(&settings.kubelet_root);
        for folder in [&folder, &Paths::all_copies(&settings.kubelet_root)] {
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        }
        let volumes = Arc::new(Self {
            hints: Hints::start()?,
            rescue: Arc::new(Rescue::open(&settings.kubelet_root, settings.rescue)?),
            copies: Default::default(),
            queues: Default::default(),
            recovered: Default::default(),
            locks: Default::default(),
            running: Default::default(),
            settings,
            cluster,
        });
        let (started, mut sharers) = (Instant::now(), Vec::new());
        for entry in fs::read_dir(folder)? {
            let (id, volumes) = (entry?.file_name().to_string_lossy().into_owned(), volumes.clone());
            sharers.extend(blocking(move || volumes.recover(&id, started)).await);
        }
        volumes.recover_copies(sharers, started).await?;
        drop(volumes.recovered.set(()));
        tracing::info!(volumes = lock(&volumes.running).len(), "took up the recorded volumes");
        tokio::spawn(sweep(Arc::downgrade(&volumes)));
        Ok(volumes)
    }

    async fn recover_copies(
        self: &Arc<Self>,
        mut sharers: Vec<(Target, Arc<Record>)>,
        started: Instant,
    ) -> io::Result<()> {
        let root = &self.settings.kubelet_root;
        let mut unused = BTreeSet::new();
        for entry in fs::read_dir(Paths::all_copies(root))? {
            unused.insert(entry?.file_name().to_string_lossy().into_owned());
        }
        sharers.sort_by(|(_, a), (_, b)| a.copy.cmp(&b.copy));
        for sharers in sharers.chunk_by(|(_, a), (_, b)| a.copy == b.copy) {
            let taken_up = match sharers.first().and_then(|(_, record)| unused.take(record.copy.as_ref()?)) {
                Some(id) => self.rejoin(id, sharers, started).await.map_err(|error| error.to_string()),
                None => Err("the copy that it shares is gone".into()),
            };
            if let Err(cause) = taken_up {
                sharers.iter().for_each(|(_, record)| self.reporter(record).report(&Notice::Unmanaged(cause.clone())));
            }
        }
        unused.iter().for_each(|id| discard_copy(&Paths::of_copy(root, id)));
        Ok(())
    }

    /// A volume that has a shared copy mounted is returned, to be taken up with its equals.
    fn recover(self: &Arc<Self>, id: &str, started: Instant) -> Option<(Target, Arc<Record>)> {
        let paths = self.paths(id);
        let recorded = Record::load(&paths).and_then(|record| {
            let target = Target::new(&self.settings.kubelet_root, &record.pod.uid, &record.name)
                .filter(|target| target.id == id);
            Ok((target.ok_or_else(|| io::Error::other("it belongs to another volume"))?, Arc::new(record)))
        });
        let salvaged = match recorded {
            Ok((target, record)) if record.copy.is_some() && mounts::is_mounted(&target.path).unwrap_or(true) => {
                return Some((target, record));
            }
            Ok((target, record)) => self.take_up(&target, &record, started).or_else(|cause| {
                self.reporter(&record).report(&Notice::Unmanaged(cause));
                if target.path.exists() {
                    self.salvage_journal(&paths, Some(&target))
                } else {
                    self.salvage_state(&paths, Some(&target))
                }
            }),
            // A publish or a removal was interrupted.
            Err(error) if error.kind() == io::ErrorKind::NotFound => self.salvage_state(&paths, None),
            Err(error) => {
                tracing::error!(record = %paths.record().display(), %error, "a volume's record is damaged; the volume keeps its files but no longer syncs, so re-create its pod");
                self.salvage_journal(&paths, None)
            }
        };
        if let Err(error) = salvaged {
            tracing::error!(id, %error, "a volume's edits could not be rescued yet");
        }
        None
    }

    /// The error completes the sentence "it no longer syncs, because".
    fn take_up(self: &Arc<Self>, target: &Target, record: &Arc<Record>, started: Instant) -> Result<(), String> {
        let (paths, parts) = (self.paths(&target.id), self.parts(target, record));
        let published = mounts::is_mounted(&target.path)
            .map_err(|error| Error::mount("inspecting the mount point")(error).to_string())?;
        let has_files = Tree::data_path(&paths.tmpfs).exists();
        if published && !has_files {
            return Err("its tmpfs was unmounted behind the driver's back".into());
        }
        let loaded = record.options.commit.clone().map(|policy| (policy, Journal::<State>::load(paths.journal())));
        let engine = match loaded {
            Some((policy, Ok(loaded))) if loaded.state.is_parked => {
                if loaded.damaged {
                    self.salvage_journal(&paths, Some(target)).map_err(|error| error.to_string())?;
                }
                mounts::unmount(&paths.tmpfs).map_err(|error| error.to_string())?;
                let engine = Engine::Parked(Parked::open(parts, policy, self.rescue.clone(), loaded).into());
                let stage = Stage::Released { at: started, overdue: started };
                self.start_owner(target.clone(), record.clone(), engine, stage, started);
                return Ok(());
            }
            Some((policy, Ok(loaded))) if has_files && !loaded.damaged => {
                WriteBack::open(parts, policy, self.rescue.clone(), loaded)
                    .map(|volume| Engine::WriteBack(volume.into()))
            }
            // An old state beside newer files would turn updates into edits.
            Some((_, Ok(_))) if has_files => return Err("its journal on the node is damaged".into()),
            // A power cut can garble what was not synced, and that holds no edit. The file is kept all the same.
            Some((policy, Ok(loaded))) => {
                if loaded.damaged {
                    self.salvage_journal(&paths, Some(target)).map_err(|error| error.to_string())?;
                }
                let restored = mount_tmpfs(&paths, record).map_err(SyncError::Files);
                restored
                    .and_then(|()| WriteBack::restore(parts, policy, self.rescue.clone(), loaded))
                    .map(|volume| Engine::WriteBack(volume.into()))
            }
            Some((_, Err(error))) if published || error.kind() != io::ErrorKind::NotFound => {
                return Err(format!("its journal on the node is damaged ({error})"));
            }
            None if published => Mirror::open(parts, started).map(|volume| Engine::Mirror(volume.into())),
            // It holds no edit, and its pod gets a new volume if it returns.
            Some(_) | None => return discard(&paths).map_err(|error| error.to_string()),
        };
        let stage = match (published, target.path.exists()) {
            (true, _) => Stage::Published,
            (false, true) => Stage::Waiting,
            (false, false) => Stage::Released { at: started, overdue: started },
        };
        self.start_owner(target.clone(), record.clone(), engine.map_err(|error| error.to_string())?, stage, started);
        Ok(())
    }
}

/// Releases the volumes whose pods the kubelet removed without a word, and ages rescued edits.
async fn sweep(volumes: Weak<Volumes>) {
    // The kubelet clears out pods soon after a boot, so the first sweeps come early.
    let mut pauses = Backoff::new(Duration::from_secs(1), SWEEP_INTERVAL);
    while let Some(volumes) = volumes.upgrade() {
        let all: Vec<_> = lock(&volumes.running).values().cloned().collect();
        for running in all {
            let _guard = volumes.lock(&running.target.id).await;
            let is_current = volumes.running(&running.target.id).is_some_and(|current| Arc::ptr_eq(&current, &running));
            if is_current && matches!(running.target.path.try_exists(), Ok(false)) {
                volumes.release(&running, Instant::now()).await;
            }
        }
        blocking(move || volumes.rescue.enforce_bounds(SystemTime::now())).await;
        tokio::time::sleep(pauses.next_delay()).await;
    }
}
