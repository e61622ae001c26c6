//! Tells volumes which of their files to look at again.
//!
//! One inotify instance serves the node, because a user may have only a few. A hint proves nothing: the volume
//! compares the file with what it knows.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};

use futures::StreamExt;
use inotify::{EventMask, Inotify, WatchDescriptor, WatchMask, Watches};
use tokio::sync::Notify;

use crate::content::Key;
use crate::shared::lock;

const MOST_NAMES: usize = 256;

/// The files that may have changed.
#[derive(Clone, Debug, PartialEq)]
pub enum Touched {
    These(BTreeSet<Key>),
    Any,
}

impl Default for Touched {
    fn default() -> Self {
        Self::These(BTreeSet::new())
    }
}

impl Touched {
    pub fn add(&mut self, more: Self) {
        match (&mut *self, more) {
            (Self::These(keys), Self::These(more)) if keys.len() + more.len() <= MOST_NAMES => keys.extend(more),
            _ => *self = Self::Any,
        }
    }

    pub fn one(key: Key) -> Self {
        Self::These([key].into())
    }
}

#[derive(Default)]
struct Mailbox {
    touched: Mutex<Touched>,
    arrived: Notify,
}

impl Mailbox {
    fn post(&self, touched: Touched) {
        lock(&self.touched).add(touched);
        self.arrived.notify_one();
    }
}

pub struct Hints {
    watches: Watches,
    mailboxes: Mutex<HashMap<WatchDescriptor, Arc<Mailbox>>>,
}

impl Hints {
    pub fn start() -> io::Result<Arc<Self>> {
        let mut events = Inotify::init()?.into_event_stream(vec![0; 16 << 10])?;
        let hints = Arc::new(Self { watches: events.watches(), mailboxes: Mutex::default() });
        let dispatcher = hints.clone();
        tokio::spawn(async move {
            while let Some(event) = events.next().await {
                match event {
                    Ok(event) if !event.mask.contains(EventMask::Q_OVERFLOW) => {
                        let key = event.name.and_then(|name| Key::new(name.to_str()?));
                        if let (Some(key), Some(mailbox)) = (key, lock(&dispatcher.mailboxes).get(&event.wd)) {
                            mailbox.post(Touched::one(key));
                        }
                    }
                    _ => {
                        tracing::warn!("inotify lost events; every committing volume is scanned again");
                        lock(&dispatcher.mailboxes).values().for_each(|mailbox| mailbox.post(Touched::Any));
                    }
                }
                // A pod can keep the queue full for ever.
                tokio::task::consume_budget().await;
            }
        });
        Ok(hints)
    }

    pub fn watch(self: &Arc<Self>, folder: &Path) -> io::Result<FolderWatch> {
        let changes = WatchMask::CLOSE_WRITE | WatchMask::MOVE | WatchMask::CREATE | WatchMask::DELETE;
        let mut mailboxes = lock(&self.mailboxes);
        let descriptor = self.watches.clone().add(folder, changes | WatchMask::ONLYDIR | WatchMask::DONT_FOLLOW)?;
        let mailbox = mailboxes.entry(descriptor.clone()).or_default().clone();
        Ok(FolderWatch { hints: self.clone(), descriptor, mailbox })
    }
}

pub struct FolderWatch {
    hints: Arc<Hints>,
    descriptor: WatchDescriptor,
    mailbox: Arc<Mailbox>,
}

impl FolderWatch {
    /// Safe to cancel.
    pub async fn arrived(&self) {
        self.mailbox.arrived.notified().await;
    }

    pub fn take(&self) -> Touched {
        std::mem::take(&mut lock(&self.mailbox.touched))
    }
}

impl Drop for FolderWatch {
    fn drop(&mut self) {
        lock(&self.hints.mailboxes).remove(&self.descriptor);
        // The kernel has removed it already if the folder is gone.
        drop(self.hints.watches.clone().remove(self.descriptor.clone()));
    }
}
