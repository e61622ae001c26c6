//! Small helpers for tasks, and for the state that they share.

use std::collections::HashMap;
use std::hash::Hash;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Instant;

/// Locks a mutex whose content stays valid even if a holder panicked, so that one failure does not spread.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// For a removal: what is not there has been removed.
pub fn unless_missing(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// One value per key, which lives as long as someone holds it.
pub struct Shared<K, V>(Mutex<HashMap<K, Weak<V>>>);

impl<K, V> Default for Shared<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Hash + Eq, V> Shared<K, V> {
    pub fn get(&self, key: K, create: impl FnOnce() -> V) -> Arc<V> {
        let mut map = lock(&self.0);
        if let Some(value) = map.get(&key).and_then(Weak::upgrade) {
            return value;
        }
        if map.len() == map.capacity() {
            map.retain(|_, value| value.strong_count() > 0);
        }
        let value = Arc::new(create());
        map.insert(key, Arc::downgrade(&value));
        value
    }
}

/// A task that ends when its handle is dropped.
pub struct Task<T>(tokio::task::JoinHandle<T>);

impl<T: Send + 'static> Task<T> {
    pub fn spawn(work: impl Future<Output = T> + Send + 'static) -> Self {
        Self(tokio::spawn(work))
    }

    /// The result of the task in `slot`, which is then emptied. Waits for ever on an empty slot. Safe to cancel.
    pub async fn finish(slot: &mut Option<Self>) -> T {
        let Some(task) = slot else { return std::future::pending().await };
        let result = joined((&mut task.0).await).await;
        *slot = None;
        result
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Without a time, it sleeps for ever.
pub async fn sleep_until(time: Option<Instant>) {
    match time {
        Some(time) => tokio::time::sleep_until(time.into()).await,
        None => std::future::pending().await,
    }
}

/// Runs work that may wait for a disk or take long.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let span = tracing::Span::current();
    joined(tokio::task::spawn_blocking(move || span.in_scope(work)).await).await
}

/// `None` if the work panicked. The caller must not go on with what it was changing.
pub async fn catch_panic<T>(work: impl Future<Output = T>) -> Option<T> {
    futures::FutureExt::catch_unwind(std::panic::AssertUnwindSafe(work)).await.ok()
}

/// Runs work to its end, even if the caller stops waiting.
pub async fn uninterrupted<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    joined(tokio::spawn(work).await).await
}

async fn joined<T>(result: Result<T, tokio::task::JoinError>) -> T {
    match result.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // Only the runtime's shutdown cancels a task that is still awaited.
        Err(Err(_)) => std::future::pending().await,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_shared_while_it_is_held_and_forgotten_afterwards() {
        let shared = Shared::default();
        let held = shared.get(0, || "first");
        for key in 1..1000 {
            shared.get(key, || "passing");
        }
        assert_eq!(*shared.get(0, || "second"), "first");
        assert!(lock(&shared.0).len() < 10);
        drop(held);
        assert_eq!(*shared.get(0, || "second"), "second");
    }
}
