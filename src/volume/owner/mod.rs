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
mod reporter;

use std::time::{Duration, Instant};

pub use link::Link;
pub use reporter::{Progress, Reporter, Sharers};
use tokio::sync::watch;

use super::hints::FolderWatch;
use super::sync::{Mirror, WriteBack};

/// How long an unpublish waits for the last commit.
pub const UNPUBLISH_PATIENCE: Duration = Duration::from_secs(10);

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
}

pub struct Owner {
    pub link: Link,
    pub stage: watch::Receiver<Stage>,
    /// Without one, a committing volume polls.
    pub hints: Option<FolderWatch>,
}

impl Owner {
    /// Returns when the volume is released and owes nothing.
    pub async fn run(&mut self, engine: Engine) -> Engine {
        match engine {
            Engine::Mirror(volume) => Engine::Mirror(following::run(self, volume).await),
            Engine::WriteBack(volume) => Engine::WriteBack(Box::pin(committing::run(self, volume)).await),
        }
    }
}
