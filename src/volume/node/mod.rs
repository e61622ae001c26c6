//! All volumes of a node.
//!
//! Publish and unpublish converge from any partial state, and each holds only its own volume's lock.

mod copies;
mod error;
mod publish;
mod recover;
mod salvage;
mod status;
mod unpublish;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{fs, io};

pub use error::Error;
pub use publish::Request;
pub use status::Status;
use tokio::runtime::Handle;
use tokio::sync::{OwnedMutexGuard, SetOnce, watch};
use tracing::Instrument;

use super::files::{SubPathMounts, Tree};
use super::hints::Hints;
use super::mounts;
use super::notice::Notice;
use super::owner::{DeliveryQueue, Engine, Link, Owner, Progress, QueueMember, Reporter, Stage};
use super::store::{Bounds, Journal, Paths, Record, Rescue, sync_parent};
use super::sync::{DeliveryLimits, Mirror, Parked, Parts, State, WriteBack};
use super::target::Target;
use crate::budget::{Charge, Tenant};
use crate::cluster::Cluster;
use crate::content::Origin;
use crate::mutex::lock;
use crate::remove::unless_missing;
use crate::task::blocking;
use crate::weak_map::WeakMap;

const PARKING_PAUSE: Duration = Duration::from_secs(2);

pub struct Settings {
    pub kubelet_root: PathBuf,
    pub max_size_limit: u64,
    /// Whether the driver has the right to write ConfigMaps.
    pub commits: bool,
    pub rescue: Bounds,
    pub delivery: DeliveryLimits,
    /// Runs the owners of volumes that never commit, which do their file work in line.
    pub followers: Handle,
}

pub struct Volumes {
    settings: Settings,
    cluster: Arc<Cluster>,
    copies: WeakMap<copies::Likeness, copies::Slot>,
    hints: Arc<Hints>,
    rescue: Arc<Rescue>,
    queues: WeakMap<Origin, DeliveryQueue>,
    /// No volume commits before all that an earlier process left have their places in the queues.
    recovered: SetOnce<()>,
    locks: WeakMap<String, tokio::sync::Mutex<()>>,
    running: Mutex<HashMap<String, Arc<Running>>>,
}

/// A volume that has an owner.
struct Running {
    target: Target,
    record: Arc<Record>,
    progress: Arc<Mutex<Progress>>,
    home: Home,
}

/// Whose files a volume shows.
enum Home {
    /// The channel closes when the volume is gone from the node.
    Own(watch::Sender<Stage>),
    Shared(copies::Membership),
}

impl Volumes {
    fn paths(&self, id: &str) -> Paths {
        Paths::of(&self.settings.kubelet_root, id)
    }

    fn target(&self, path: &str) -> Result<Target, Error> {
        Target::parse(&self.settings.kubelet_root, path)
            .ok_or_else(|| Error::foreign_path(path, &self.settings.kubelet_root))
    }

    fn parts(&self, target: &Target, record: &Arc<Record>) -> Parts {
        self.parts_at(&self.paths(&target.id), record, &Arc::new(Mutex::new([target.sub_path_mounts()].into())))
    }

    fn parts_at(&self, paths: &Paths, record: &Arc<Record>, sub_path_mounts: &SubPathMounts) -> Parts {
        Parts {
            record: record.clone(),
            paths: paths.clone(),
            sub_path_mounts: sub_path_mounts.clone(),
            charge: Charge::with_fixed_part(
                &self.tenant(record),
                record.options.cost() + record.options.folders_cost(),
            ),
            delivery: self.settings.delivery,
        }
    }

    fn tenant(&self, record: &Record) -> Arc<Tenant> {
        self.cluster.budget.tenant(&record.pod.namespace)
    }

    fn reporter(&self, record: &Arc<Record>) -> Reporter {
        Reporter::new(self.cluster.clone(), record.clone(), self.settings.max_size_limit)
    }

    async fn lock(&self, id: &str) -> OwnedMutexGuard<()> {
        self.locks.get(id.into(), Default::default).lock_owned().await
    }

    fn running(&self, id: &str) -> Option<Arc<Running>> {
        lock(&self.running).get(id).cloned()
    }

    /// What was read or reviewed at `since` or later is not asked for again.
    fn start_owner(
        self: &Arc<Self>,
        target: Target,
        record: Arc<Record>,
        engine: Engine,
        stage: Stage,
        since: Instant,
    ) {
        let span = tracing::error_span!(parent: None, "volume", pod = %record.pod, name = record.name);
        let _entered = span.enter();
        let (id, options) = (target.id.clone(), &record.options);
        let link = Link::new(self.reporter(&record), since);
        let is_parked = matches!(engine, Engine::Parked(_));
        lock(&link.reporter.progress).is_parked = is_parked;
        let hints = matches!(engine, Engine::WriteBack(_))
            .then(|| self.hints.watch(Tree::data_path(&self.paths(&id).tmpfs), options.items.clone(), &link.tenant));
        let runtime = if options.commit.is_some() { Handle::current() } else { self.settings.followers.clone() };
        let queue = options.commit.as_ref().map(|_| self.queues.get(options.config_map.clone(), Default::default));
        let (sender, stage) = watch::channel(stage);
        let running = Running {
            target: target.clone(),
            record,
            progress: link.reporter.progress.clone(),
            home: Home::Own(sender),
        };
        lock(&self.running).insert(id.clone(), Arc::new(running));
        let owner = Owner::new(link, stage, hints, queue.map(|queue| QueueMember::new(queue, id)));
        owner.enqueue(&engine);
        runtime.spawn(self.clone().supervise(target, owner, engine).instrument(span.clone()));
    }

    async fn supervise(self: Arc<Self>, target: Target, mut owner: Owner, mut engine: Engine) {
        self.recovered.wait().await;
        let record = owner.link.reporter.record.clone();
        let reopen = || {
            let (parts, rescue) = (self.parts(&target, &record), self.rescue.clone());
            Box::pin(blocking(move || reopen(parts, rescue)))
        };
        let _guard = loop {
            let ended = owner.run(engine, reopen).await;
            let guard = self.lock(&target.id).await;
            let is_published_again = owner.stage.has_changed().unwrap_or(false);
            match ended {
                Some(ended) if is_published_again => engine = ended,
                Some(Engine::WriteBack(volume)) if owner.take_wish_to_park() => {
                    engine = Box::pin(self.park(*volume, &target, &mut owner)).await;
                }
                Some(_) => break guard,
                // Its files are rescued when the pod ends, as those of any volume that the driver does not know.
                None if is_published_again => return drop(lock(&self.running).remove(&target.id)),
                None => return Box::pin(self.give_up(target.clone(), &owner.link.reporter)).await,
            }
        };
        Box::pin(owner.stop_watching_files()).await;
        self.forget(&target.id).await;
    }

    /// Leaves a released volume only its edits. The caller holds its lock.
    async fn park(&self, volume: WriteBack, target: &Target, owner: &mut Owner) -> Engine {
        let tmpfs = self.paths(&target.id).tmpfs;
        let park = move || volume.park().inspect(|_| drop(mounts::unmount(&tmpfs).inspect_err(warn_of_leftover)));
        match owner.link.tenant.work(park).await {
            Ok(parked) => {
                owner.stop_watching_files().await;
                lock(&owner.link.reporter.progress).is_parked = true;
                Engine::Parked(parked.into())
            }
            Err(volume) => {
                // The disk is full, most likely, and the volume's next pass says so.
                tokio::time::sleep(PARKING_PAUSE).await;
                Engine::WriteBack(volume)
            }
        }
    }

    /// Rescues the files and the edits of a released volume that cannot be run. The caller holds its lock.
    async fn give_up(self: &Arc<Self>, target: Target, reporter: &Reporter) {
        reporter.report(&Notice::Unmanaged("its task keeps panicking".into()));
        let (volumes, id) = (self.clone(), target.id.clone());
        let salvaged = blocking(move || {
            let paths = volumes.paths(&target.id);
            let files = Tree::data_path(&paths.tmpfs);
            if files.exists() {
                volumes.salvage_folder(&paths, &target, &files)?;
            }
            volumes.salvage_state(&paths, Some(&target))
        });
        if let Err(error) = salvaged.await {
            tracing::error!(%error, "a volume's edits could not be rescued; the driver tries again when it next starts");
        }
        lock(&self.running).remove(&id);
    }

    async fn forget(&self, id: &str) {
        let paths = self.paths(id);
        drop(blocking(move || discard(&paths)).await.inspect_err(warn_of_leftover));
        lock(&self.running).remove(id);
    }
}

fn warn_of_leftover(error: &io::Error) {
    tracing::warn!(%error, "the state of an unpublished volume could not be removed");
}

/// Takes up a volume whose task panicked.
fn reopen(parts: Parts, rescue: Arc<Rescue>) -> Option<Engine> {
    let opened = match parts.record.options.commit.clone() {
        Some(policy) => {
            let loaded = Journal::<State>::load(parts.paths.journal()).ok().filter(|loaded| !loaded.damaged)?;
            if loaded.state.is_parked {
                return Some(Engine::Parked(Parked::open(parts, policy, rescue, loaded).into()));
            }
            WriteBack::open(parts, policy, rescue, loaded).map(|volume| Engine::WriteBack(volume.into()))
        }
        None => Mirror::open(parts, Instant::now()).map(|volume| Engine::Mirror(volume.into())),
    };
    opened.inspect_err(|error| tracing::warn!(%error, "a volume could not be taken up again")).ok()
}

fn mount_tmpfs(paths: &Paths, record: &Record) -> io::Result<()> {
    mounts::unmount(&paths.tmpfs)?;
    fs::create_dir_all(&paths.tmpfs)?;
    mounts::mount_tmpfs(&paths.tmpfs, record.options.size_limit)
}

/// Removes a volume's state. Edits in the journal are taken for undelivered, so that goes before all else.
fn discard(paths: &Paths) -> io::Result<()> {
    // Otherwise a power cut could bring back edits that are delivered or refused.
    unless_missing(fs::remove_file(paths.journal()).and_then(|()| sync_parent(&paths.journal())))?;
    unless_missing(fs::remove_file(paths.record()))?;
    mounts::unmount(&paths.tmpfs)?;
    unless_missing(fs::remove_dir_all(&paths.folder))
}
