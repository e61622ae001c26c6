//! The task that owns one volume. It waits for news, and hands it to the volume's sync rules.
//!
//! Owners share no lock, and their file work stays off the threads that serve the network, so a slow volume delays no
//! other. One that commits waits for the disk, and hands each pass to a blocking thread. One that only follows writes
//! to memory in less time than that handover takes, so it lives on a runtime of its own kind.

mod committing;
mod courier;
mod following;
mod grant;
mod link;
mod queue;
mod reporter;

use std::time::{Duration, Instant};

pub use link::Link;
pub use queue::{DeliveryQueue, QueueMember};
pub use reporter::{Progress, Reporter, Sharers};
use tokio::sync::watch;

use super::hints::FolderWatch;
use super::notice::Notice;
use super::sync::{Commits, Mirror, Parked, WriteBack};
use crate::content::pace::Backoff;
use crate::mutex::lock;
use crate::task::{blocking, catch_panic};

/// How long an unpublish waits for the last commit.
pub const UNPUBLISH_PATIENCE: Duration = Duration::from_secs(10);

/// A released volume whose task has panicked this often is given up.
const MOST_PANICS_AFTER_RELEASE: usize = 3;

/// What the kubelet last said of a volume.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Published,
    /// Nothing since the node booted.
    Waiting,
    Released {
        at: Instant,
        overdue: Instant,
    },
}

pub enum Engine {
    Mirror(Box<Mirror>),
    WriteBack(Box<WriteBack>),
    Parked(Box<Parked>),
}

pub struct Owner {
    pub link: Link,
    pub stage: watch::Receiver<Stage>,
    /// For a volume that commits and has files.
    pub hints: Option<FolderWatch>,
    /// For a volume that commits.
    pub queue: Option<QueueMember>,
    wishes_to_park: bool,
}

impl Owner {
    pub fn new(
        link: Link,
        stage: watch::Receiver<Stage>,
        hints: Option<FolderWatch>,
        queue: Option<QueueMember>,
    ) -> Self {
        Self { link, stage, hints, queue, wishes_to_park: false }
    }

    /// Puts the edits that the volume starts with in the queue. They have waited for the driver at least.
    pub fn enqueue(&self, engine: &Engine) {
        let phase = committing::phase(*self.stage.borrow(), Instant::now());
        match (engine, &self.queue) {
            (Engine::WriteBack(volume), Some(queue)) => queue.post(volume.pending(phase), Vec::new()),
            (Engine::Parked(volume), Some(queue)) => queue.post(volume.pending(phase), Vec::new()),
            _ => {}
        }
    }

    /// Whether the last run ended although the volume owes edits, because it no longer needs its files for them.
    pub fn take_wish_to_park(&mut self) -> bool {
        std::mem::take(&mut self.wishes_to_park)
    }

    /// Removing thousands of inotify watches takes a while.
    pub async fn stop_watching_files(&mut self) {
        if let Some(hints) = self.hints.take() {
            blocking(move || drop(hints)).await;
        }
    }

    /// Returns when the volume is released and owes nothing or can be parked, or with `None` if it keeps panicking then.
    /// After a panic, `reopen` takes the volume up from its journal, as a new process would.
    pub async fn run<Reopened: Future<Output = Option<Engine>>>(
        &mut self,
        engine: Engine,
        reopen: impl Fn() -> Reopened,
    ) -> Option<Engine> {
        let (mut engine, mut panics_after_release) = (Some(engine), 0);
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(30));
        loop {
            if let Some(engine) = engine
                && let Some(ended) = catch_panic(self.run_engine(engine)).await
            {
                return Some(ended);
            }
            self.link.reporter.report(&Notice::Restarted);
            if matches!(*self.stage.borrow_and_update(), Stage::Released { .. }) {
                panics_after_release += 1;
                backoff.reset();
            }
            if panics_after_release == MOST_PANICS_AFTER_RELEASE {
                return None;
            }
            lock(&self.link.reporter.progress).stalled = true;
            drop(tokio::time::timeout(backoff.next_delay(), self.stage.changed()).await);
            engine = catch_panic(reopen()).await.flatten();
            self.link.forget_error();
        }
    }

    async fn run_engine(&mut self, engine: Engine) -> Engine {
        self.wishes_to_park = false;
        match engine {
            Engine::Parked(volume) => Engine::Parked(Box::pin(committing::run(self, volume)).await),
            Engine::Mirror(volume) => Engine::Mirror(following::run(self, volume).await),
            Engine::WriteBack(volume) => Engine::WriteBack(Box::pin(committing::run(self, volume)).await),
        }
    }
}
