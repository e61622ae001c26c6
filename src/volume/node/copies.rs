//! Read-only volumes that are alike share one copy of their files, so an update is written once for all of them.
//!
//! A mount cannot be taken back, so an account that may lose its grant never shares with another account.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{OwnedMutexGuard, watch};
use tracing::Instrument;

use super::{Error, Home, Running, Volumes, discard, mount_tmpfs, reopen};
use crate::budget::{Charge, PER_SHARER, total_pages};
use crate::cluster::is_newer;
use crate::content::Values;
use crate::mutex::lock;
use crate::task::blocking;
use crate::volume::files::{Permissions, SubPathMounts, Tree};
use crate::volume::mounts;
use crate::volume::notice::SyncError;
use crate::volume::options::Options;
use crate::volume::owner::{Engine, Link, Owner, Reporter, Sharers, Stage};
use crate::volume::store::{Paths, Record};
use crate::volume::sync::{Mirror, Parts};
use crate::volume::target::Target;

/// How long a new volume waits for a copy that is behind, before it makes another.
const CATCH_UP: Duration = Duration::from_millis(250);

/// All that must be equal for two volumes to share.
#[derive(PartialEq, Eq, Hash)]
pub struct Likeness {
    options: Options,
    permissions: Permissions,
    snapshot_version: Option<String>,
    foreign_account: Option<String>,
}

impl Likeness {
    fn of(record: &Record) -> Self {
        let Record { options, pod, version, .. } = record;
        Self {
            options: options.clone(),
            permissions: record.permissions(),
            snapshot_version: (!options.follows).then(|| version.clone()),
            foreign_account: (pod.namespace != options.config_map.namespace).then(|| pod.user()),
        }
    }
}

/// The copy that new volumes of one likeness join. Whoever joins or leaves any copy of that likeness holds its lock.
pub type Slot = tokio::sync::Mutex<Option<Arc<SharedCopy>>>;

type LockedSlot = OwnedMutexGuard<Option<Arc<SharedCopy>>>;

pub struct SharedCopy {
    pub id: String,
    pub paths: Paths,
    reporter: Reporter,
    sharers: Sharers,
    sub_path_mounts: SubPathMounts,
    stage: watch::Sender<Stage>,
}

/// One volume's use of a copy.
pub struct Membership {
    pub copy: Arc<SharedCopy>,
    slot: Arc<Slot>,
    _charge: Charge,
}

impl SharedCopy {
    /// A new pod must find what was read for it, or something newer.
    async fn reaches(&self, version: &str) -> bool {
        let started = Instant::now();
        loop {
            let progress = lock(&self.reporter.progress).clone();
            if progress.stalled || progress.cut_off || started.elapsed() > CATCH_UP {
                return false;
            }
            if !is_newer(version, &progress.version) {
                return true;
            }
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }
}

impl Volumes {
    /// Joins a copy, which is made if need be. The record then names it.
    pub(super) async fn join(
        self: &Arc<Self>,
        target: &Target,
        record: Record,
        values: Values,
        since: Instant,
    ) -> Result<Running, Error> {
        let tenant = self.tenant(&record);
        let mut charge = Charge::new(&tenant);
        if !charge.try_grow(PER_SHARER) {
            return Err(SyncError::Budget.into());
        }
        let mut slot = self.slot(&record).await;
        let (copy, new_mirror) = match slot.clone() {
            Some(copy) if copy.reaches(&record.version).await => (copy, None),
            _ => {
                let (volumes, first, pages) = (self.clone(), Arc::new(record.clone()), total_pages(&values));
                let create = move |parts: Parts| {
                    mount_tmpfs(&parts.paths, &parts.record).map_err(SyncError::Files)?;
                    Mirror::create(parts, &values, Instant::now())
                };
                let id = format!("{:016x}", fastrand::u64(..));
                let made = tenant.work(move || volumes.make_copy(id, first, create)).await;
                let (copy, mirror) =
                    made.map_err(|error| Error::filling(error, &record.options, pages, self.settings.max_size_limit))?;
                (slot.insert(copy).clone(), Some(mirror))
            }
        };
        let running = enrol(target, &record, &copy, &slot, charge);
        if let Some(mirror) = new_mirror {
            self.start_copy(&copy, mirror, since);
        }
        Ok(running)
    }

    /// Takes up a copy that an earlier process left, with the volumes that have it mounted.
    pub(super) async fn rejoin(
        self: &Arc<Self>,
        id: String,
        sharers: &[(Target, Arc<Record>)],
        since: Instant,
    ) -> Result<(), SyncError> {
        let Some((_, first)) = sharers.first() else { return Ok(()) };
        let (volumes, record) = (self.clone(), first.clone());
        let (copy, mirror) =
            blocking(move || volumes.make_copy(id, record, |parts| Mirror::open(parts, since))).await?;
        // It may be behind, and must not pass for current before its owner has compared it.
        if first.options.follows {
            lock(&copy.reporter.progress).version = "0".into();
        }
        // The owner starts last, so that it knows every `subPath` mount and tells every pod.
        let mut slot = self.slot(first).await;
        for (target, record) in sharers {
            let mut charge = Charge::new(&self.tenant(record));
            charge.set(PER_SHARER);
            lock(&self.running).insert(target.id.clone(), Arc::new(enrol(target, record, &copy, &slot, charge)));
        }
        self.start_copy(slot.insert(copy), mirror, since);
        Ok(())
    }

    /// The copy goes with its last volume.
    pub(super) async fn leave(&self, target: &Target, Membership { copy, slot, .. }: &Membership) {
        let mut slot = slot.lock().await;
        lock(&copy.sub_path_mounts).remove(&target.sub_path_mounts());
        lock(&copy.sharers).remove(&target.id);
        if lock(&copy.sharers).is_empty() {
            slot.take_if(|current| Arc::ptr_eq(current, copy));
            drop(slot);
            copy.stage.send_replace(Stage::Released { at: Instant::now(), overdue: Instant::now() });
            copy.stage.closed().await;
        }
    }

    fn start_copy(self: &Arc<Self>, copy: &SharedCopy, mirror: Mirror, since: Instant) {
        let link = Link::new(copy.reporter.clone(), since);
        let mut owner = Owner::new(link, copy.stage.subscribe(), None, None);
        let (volumes, record) = (self.clone(), copy.reporter.record.clone());
        let (paths, sub_path_mounts) = (copy.paths.clone(), copy.sub_path_mounts.clone());
        let own = async move {
            let reopen = || {
                let (parts, rescue) = (volumes.parts_at(&paths, &record, &sub_path_mounts), volumes.rescue.clone());
                Box::pin(blocking(move || reopen(parts, rescue)))
            };
            drop(owner.run(Engine::Mirror(mirror.into()), reopen).await);
            blocking(move || discard_copy(&paths)).await;
        };
        self.settings.followers.spawn(own.instrument(tracing::error_span!(parent: None, "copy", id = copy.id)));
    }

    async fn slot(&self, record: &Record) -> LockedSlot {
        self.copies.get(Likeness::of(record), Default::default).lock_owned().await
    }

    fn make_copy(
        &self,
        id: String,
        record: Arc<Record>,
        mirror: impl FnOnce(Parts) -> Result<Mirror, SyncError>,
    ) -> Result<(Arc<SharedCopy>, Mirror), SyncError> {
        let (paths, sharers) = (Paths::of_copy(&self.settings.kubelet_root, &id), Sharers::default());
        let reporter = Reporter { sharers: Some(sharers.clone()), ..self.reporter(&record) };
        let sub_path_mounts = SubPathMounts::default();
        let parts = self.parts_at(&paths, &record, &sub_path_mounts);
        let made = mirror(parts).and_then(|mirror| {
            mounts::make_read_only_view(&Tree::data_path(&paths.tmpfs), &paths.read_only_view())?;
            Ok(mirror)
        });
        let mirror = made.inspect_err(|_| discard_copy(&paths))?;
        let stage = watch::Sender::new(Stage::Published);
        Ok((Arc::new(SharedCopy { id, paths, reporter, sharers, sub_path_mounts, stage }), mirror))
    }
}

fn enrol(target: &Target, record: &Record, copy: &Arc<SharedCopy>, slot: &LockedSlot, charge: Charge) -> Running {
    // The options are equal, and those of the copy are paid for.
    let options = copy.reporter.record.options.clone();
    let record = Arc::new(Record { copy: Some(copy.id.clone()), options, ..record.clone() });
    lock(&copy.sharers).insert(target.id.clone(), record.clone());
    lock(&copy.sub_path_mounts).insert(target.sub_path_mounts());
    let membership = Membership { copy: copy.clone(), slot: OwnedMutexGuard::mutex(slot).clone(), _charge: charge };
    Running { target: target.clone(), record, progress: copy.reporter.progress.clone(), home: Home::Shared(membership) }
}

pub(super) fn discard_copy(paths: &Paths) {
    let warn = |error: &io::Error| tracing::warn!(%error, "a shared copy could not be removed");
    drop(discard(paths).inspect_err(warn));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::volume::sync::tests::rig::Site;

    fn likeness(attributes: &str, change: impl FnOnce(&mut Record)) -> Likeness {
        let mut record = (*Site::new(attributes).record).clone();
        change(&mut record);
        Likeness::of(&record)
    }

    #[test]
    fn accounts_share_only_in_the_config_maps_own_namespace() {
        let shares = |attributes, change: fn(&mut Record)| likeness(attributes, |_| ()) == likeness(attributes, change);
        assert!(shares("", |record| record.pod.account = "other".into()));
        assert!(!shares("", |record| record.pod.namespace = "other".into()));
        assert!(shares("namespace=owner", |record| record.pod.name = "other".into()));
        assert!(!shares("namespace=owner", |record| record.pod.account = "other".into()));
        assert!(!shares("namespace=owner", |record| record.pod.namespace = "other".into()));
        assert!(!shares("", |record| record.group = Some(1)) && shares("gid=2", |record| record.group = Some(1)));
        assert!(!shares("", |record| record.version = "2".into()));
        assert!(shares("keepCurrentAlways=true", |record| record.version = "2".into()));
    }
}
