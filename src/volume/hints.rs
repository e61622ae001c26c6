//! Tells volumes which of their files to look at again.
//!
//! One inotify instance serves the node, because a user may have only a few. A hint proves nothing: the volume
//! compares the file with what it knows.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures::StreamExt;
use inotify::{EventMask, Inotify, WatchDescriptor, WatchMask, Watches};
use tokio::sync::Notify;

use super::files::Dir;
use crate::content::Key;
use crate::content::items::Items;
use crate::shared::lock;

const MOST_NAMES: usize = 256;
/// A write that no close follows within this time is to a file that stays open.
const CLOSE_PATIENCE: Duration = Duration::from_secs(1);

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
    unclosed: Mutex<Unclosed>,
    written: Notify,
}

/// Files that were written, and not closed since.
#[derive(Default)]
struct Unclosed {
    keys: BTreeSet<Key>,
    due: Option<Instant>,
}

impl Mailbox {
    fn post(&self, touched: Touched) {
        if let Touched::These(keys) = &touched {
            let mut unclosed = lock(&self.unclosed);
            keys.iter().for_each(|key| _ = unclosed.keys.remove(key));
            unclosed.due = unclosed.due.filter(|_| !unclosed.keys.is_empty());
        }
        lock(&self.touched).add(touched);
        self.arrived.notify_one();
    }

    /// The periodic scan finds those that do not fit.
    fn post_write(&self, key: Key) {
        let mut unclosed = lock(&self.unclosed);
        if unclosed.keys.len() < MOST_NAMES {
            unclosed.keys.insert(key);
        }
        if unclosed.due.is_none() {
            unclosed.due = Some(Instant::now() + CLOSE_PATIENCE);
            self.written.notify_one();
        }
    }

    async fn unclosed_are_due(&self) {
        loop {
            let due = lock(&self.unclosed).due;
            match due {
                Some(due) if Instant::now() >= due => return,
                Some(due) => tokio::time::sleep_until(due.into()).await,
                None => self.written.notified().await,
            }
        }
    }
}

/// One folder of a volume.
struct Watched {
    mailbox: Arc<Mailbox>,
    items: Items,
    /// Its path in the volume, with a trailing slash unless it is the top.
    prefix: String,
}

impl Watched {
    fn hear(&self, name: &str, is_write: bool) {
        let path = format!("{}{name}", self.prefix);
        let is_at_or_below = |key: &&Key| {
            self.items.path(key).strip_prefix(&path).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        let key = if self.items.is_empty() { Key::new(name) } else { self.items.files().find(is_at_or_below).cloned() };
        match key {
            // A whole folder has come or gone.
            Some(key) if self.items.path(&key) != path => self.mailbox.post(Touched::Any),
            Some(key) if is_write => self.mailbox.post_write(key),
            Some(key) => self.mailbox.post(Touched::one(key)),
            None => {}
        }
    }
}

pub struct Hints {
    watches: Watches,
    watched: Mutex<HashMap<WatchDescriptor, Watched>>,
}

impl Hints {
    pub fn start() -> io::Result<Arc<Self>> {
        let mut events = Inotify::init()?.into_event_stream(vec![0; 16 << 10])?;
        let hints = Arc::new(Self { watches: events.watches(), watched: Mutex::default() });
        let dispatcher = hints.clone();
        tokio::spawn(async move {
            while let Some(event) = events.next().await {
                match event {
                    Ok(event) if !event.mask.contains(EventMask::Q_OVERFLOW) => {
                        let name = event.name.as_deref().and_then(|name| name.to_str());
                        if let (Some(name), Some(folder)) = (name, lock(&dispatcher.watched).get(&event.wd)) {
                            folder.hear(name, event.mask.contains(EventMask::MODIFY));
                        }
                    }
                    _ => {
                        tracing::warn!("inotify lost events; every committing volume is scanned again");
                        lock(&dispatcher.watched).values().for_each(|folder| folder.mailbox.post(Touched::Any));
                    }
                }
                // A pod can keep the queue full for ever.
                tokio::task::consume_budget().await;
            }
        });
        Ok(hints)
    }

    pub fn watch(self: &Arc<Self>, top: PathBuf, items: Items) -> io::Result<FolderWatch> {
        let mut watch =
            FolderWatch { hints: self.clone(), top, items, descriptors: Vec::new(), mailbox: Arc::default() };
        watch.renew().map(|()| watch)
    }

    fn add(&self, path: &Path, folder: Watched) -> io::Result<WatchDescriptor> {
        let changes =
            WatchMask::MODIFY | WatchMask::CLOSE_WRITE | WatchMask::MOVE | WatchMask::CREATE | WatchMask::DELETE;
        let mut watched = lock(&self.watched);
        let descriptor = self.watches.clone().add(path, changes | WatchMask::ONLYDIR | WatchMask::DONT_FOLLOW)?;
        watched.insert(descriptor.clone(), folder);
        Ok(descriptor)
    }

    fn remove(&self, descriptor: WatchDescriptor) {
        lock(&self.watched).remove(&descriptor);
        // The kernel has removed it already if the folder is gone.
        drop(self.watches.clone().remove(descriptor));
    }
}

pub struct FolderWatch {
    hints: Arc<Hints>,
    top: PathBuf,
    items: Items,
    descriptors: Vec<WatchDescriptor>,
    mailbox: Arc<Mailbox>,
}

impl FolderWatch {
    /// Watches the folders as they are now. The pod may have replaced those of the items.
    pub fn renew(&mut self) -> io::Result<()> {
        let (top, earlier) = (Dir::open(&self.top)?, self.descriptors.len());
        let prefixes = self.items.folders().into_iter().map(|folder| format!("{folder}/"));
        for prefix in std::iter::once(String::new()).chain(prefixes) {
            if let Ok(folder) = top.find(&prefix)? {
                let watched =
                    Watched { mailbox: self.mailbox.clone(), items: self.items.clone(), prefix: prefix.clone() };
                self.descriptors.push(self.hints.add(&folder.path(), watched)?);
            }
        }
        let earlier: Vec<_> = self.descriptors.drain(..earlier).collect();
        earlier.into_iter().filter(|old| !self.descriptors.contains(old)).for_each(|old| self.hints.remove(old));
        Ok(())
    }

    /// Safe to cancel.
    pub async fn arrived(&self) {
        tokio::select! {
            () = self.mailbox.arrived.notified() => {}
            () = self.mailbox.unclosed_are_due() => {}
        }
    }

    /// The files that were written a while ago, and not closed since.
    pub fn take_unclosed(&self, now: Instant) -> BTreeSet<Key> {
        let mut unclosed = lock(&self.mailbox.unclosed);
        if unclosed.due.is_some_and(|due| now >= due) { std::mem::take(&mut *unclosed).keys } else { BTreeSet::new() }
    }

    pub fn take(&self) -> Touched {
        std::mem::take(&mut lock(&self.mailbox.touched))
    }
}

impl Drop for FolderWatch {
    fn drop(&mut self) {
        self.descriptors.drain(..).for_each(|descriptor| self.hints.remove(descriptor));
    }
}
