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
use std::time::Instant;
use std::{fs, io};

pub use error::Error;
pub use publish::Request;
pub use status::Status;
use tokio::runtime::Handle;
use tokio::sync::{OwnedMutexGuard, watch};
use tracing::Instrument;

use super::files::Tree;
use super::hints::Hints;
use super::mounts;
use super::owner::{Engine, Link, Owner, Progress, Reporter, Stage};
use super::store::{Bounds, Places, Record, Rescue};
use super::sync::Parts;
use super::target::Target;
use crate::cluster::Cluster;
use crate::shared::{Shared, blocking, lock, unless_missing};

pub struct Settings {
    pub kubelet_root: PathBuf,
    pub max_size_limit: u64,
    /// Whether the driver has the right to write ConfigMaps.
    pub commits: bool,
    pub rescue: Bounds,
    /// Runs the owners of volumes that never commit, which do their file work in line.
    pub followers: Handle,
}

pub struct Volumes {
    settings: Settings,
    cluster: Arc<Cluster>,
    copies: Shared<copies::Likeness, copies::Slot>,
    hints: Arc<Hints>,
    rescue: Arc<Rescue>,
    locks: Shared<String, tokio::sync::Mutex<()>>,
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
    fn places(&self, id: &str) -> Places {
        Places::of(&self.settings.kubelet_root, id)
    }

    fn target(&self, path: &str) -> Result<Target, Error> {
        Target::parse(&self.settings.kubelet_root, path)
            .ok_or_else(|| Error::foreign_path(path, &self.settings.kubelet_root))
    }

    fn parts(&self, target: &Target, record: &Arc<Record>) -> Parts {
        Parts {
            record: record.clone(),
            places: self.places(&target.id),
            sub_path_mounts: Arc::new(Mutex::new([target.sub_path_mounts()].into())),
            charge: self.cluster.budget.charge(),
        }
    }

    fn reporter(&self, record: &Arc<Record>) -> Reporter {
        Reporter::new(self.cluster.clone(), record.clone())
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
        let hints = options.commit.as_ref().and_then(|_| {
            let watch = self.hints.watch(Tree::data_path(&self.places(&id).tmpfs), options.items.clone());
            watch
                .inspect_err(|error| tracing::warn!(%error, "edits are polled for; raise fs.inotify.max_user_watches"))
                .ok()
        });
        let runtime = if options.commit.is_some() { Handle::current() } else { self.settings.followers.clone() };
        let (sender, stage) = watch::channel(stage);
        lock(&self.running).insert(
            id.clone(),
            Arc::new(Running { target, record, progress: link.reporter.progress.clone(), home: Home::Own(sender) }),
        );
        runtime.spawn(self.clone().supervise(id, Owner { link, stage, hints }, engine).instrument(span.clone()));
    }

    async fn supervise(self: Arc<Self>, id: String, mut owner: Owner, mut engine: Engine) {
        let _guard = loop {
            engine = owner.run(engine).await;
            let guard = self.lock(&id).await;
            // Otherwise it was published again in the meantime.
            if !owner.stage.has_changed().unwrap_or(false) {
                break guard;
            }
        };
        drop(engine);
        self.forget(&id).await;
    }

    async fn forget(&self, id: &str) {
        let places = self.places(id);
        if let Err(error) = blocking(move || discard(&places)).await {
            tracing::warn!(%error, "the state of an unpublished volume could not be removed");
        }
        lock(&self.running).remove(id);
    }
}

fn mount_tmpfs(places: &Places, record: &Record) -> io::Result<()> {
    mounts::unmount(&places.tmpfs)?;
    fs::create_dir_all(&places.tmpfs)?;
    mounts::mount_tmpfs(&places.tmpfs, record.options.size_limit)
}

/// Removes a volume's state. Edits in the journal are taken for undelivered, so that goes before all else.
fn discard(places: &Places) -> io::Result<()> {
    unless_missing(fs::remove_file(places.journal()))?;
    unless_missing(fs::remove_file(places.record()))?;
    mounts::unmount(&places.tmpfs)?;
    unless_missing(fs::remove_dir_all(&places.folder))
}
