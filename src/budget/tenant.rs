//! One namespace's share of the process. A namespace that asks for too much waits behind its own requests only.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{Budget, Charge};
use crate::mutex::lock;
use crate::task::blocking;

/// What it may have on its way from the API server, and as much again on its way there.
const TRANSFERS: usize = 8 << 20;
/// A commit counts as at least this, which bounds how many of them a slow webhook can keep waiting.
const SMALLEST_COMMIT: usize = 256 << 10;
const THREADS: usize = 4;
const PUBLISHES: usize = 8;
const RELISTS: usize = 2;
/// The kernel limits these for all of root's processes together.
const INOTIFY_WATCHES: usize = 4096;
/// After a burst of `CPU_BURST`, a namespace gets half of one core.
const CPU_BURST: Duration = Duration::from_secs(2);
const CPU_PRICE: u32 = 2;

pub struct Tenant {
    pub(super) namespace: Arc<str>,
    pub(super) limit: u64,
    pub(super) budget: Arc<Budget>,
    reads: Arc<Semaphore>,
    commits: Arc<Semaphore>,
    threads: Semaphore,
    /// When its work so far would have been done at its steady share.
    cpu_paid_until: Mutex<Instant>,
    pub publishes: Semaphore,
    pub relists: Semaphore,
    /// For the folders below the top of its volumes.
    pub inotify_watches: Arc<Semaphore>,
    /// The size of the journals of its volumes whose pods are gone.
    parked_bytes: AtomicU64,
}

/// Room for a buffer, until this is dropped.
pub struct Transfer {
    _turns: [Option<OwnedSemaphorePermit>; 2],
    pub charge: Charge,
}

impl Tenant {
    pub(super) fn new(budget: Arc<Budget>, namespace: &str) -> Self {
        Self {
            namespace: namespace.into(),
            limit: budget.limit_of(namespace),
            budget,
            reads: Semaphore::new(TRANSFERS).into(),
            commits: Semaphore::new(TRANSFERS).into(),
            threads: Semaphore::new(THREADS),
            cpu_paid_until: Instant::now().into(),
            publishes: Semaphore::new(PUBLISHES),
            relists: Semaphore::new(RELISTS),
            inotify_watches: Semaphore::new(INOTIFY_WATCHES).into(),
            parked_bytes: AtomicU64::new(0),
        }
    }

    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// Lower for a namespace whose next read or work would wait less.
    pub fn load(&self) -> impl Ord + use<> {
        (self.cpu_wait(), TRANSFERS - self.reads.available_permits(), THREADS - self.threads.available_permits())
    }

    /// Waits for room to read this much from the API server.
    pub async fn begin_read(self: &Arc<Self>, bytes: usize) -> Transfer {
        let own = take(&self.reads, bytes).await;
        self.transfer([own, take(&self.budget.transfers, bytes).await], bytes)
    }

    /// Waits for room to send this much.
    pub async fn begin_commit(self: &Arc<Self>, bytes: usize) -> Transfer {
        self.transfer([take(&self.commits, bytes.max(SMALLEST_COMMIT)).await, None], bytes)
    }

    fn transfer(self: &Arc<Self>, turns: [Option<OwnedSemaphorePermit>; 2], bytes: usize) -> Transfer {
        let mut charge = Charge::new(self);
        charge.set(bytes as u64);
        Transfer { _turns: turns, charge }
    }

    /// Runs work that may wait for a disk or take long, within the namespace's share of threads and CPU time.
    pub async fn work<T: Send + 'static>(self: &Arc<Self>, work: impl FnOnce() -> T + Send + 'static) -> T {
        let (_thread, tenant) = (self.threads.acquire().await, self.clone());
        self.pay_cpu().await;
        blocking(move || tenant.measured(work)).await
    }

    /// The same for work that borrows. The runtime's other tasks move to another thread meanwhile.
    pub async fn work_in_place<T>(&self, work: impl FnOnce() -> T) -> T {
        let _thread = self.threads.acquire().await;
        self.pay_cpu().await;
        tokio::task::block_in_place(|| self.measured(work))
    }

    fn cpu_wait(&self) -> Duration {
        lock(&self.cpu_paid_until).saturating_duration_since(Instant::now()).saturating_sub(CPU_BURST * CPU_PRICE)
    }

    async fn pay_cpu(&self) {
        let wait = self.cpu_wait();
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
    }

    fn measured<T>(&self, work: impl FnOnce() -> T) -> T {
        let before = thread_cpu_time();
        let result = work();
        let mut paid_until = lock(&self.cpu_paid_until);
        *paid_until = paid_until.max(Instant::now()) + thread_cpu_time().saturating_sub(before) * CPU_PRICE;
        result
    }

    /// Notes the journal of a volume whose pod is gone, and returns the size of all such journals.
    pub fn park(&self, bytes: u64) -> u64 {
        self.parked_bytes.fetch_add(bytes, Ordering::Relaxed) + bytes
    }

    pub fn unpark(&self, bytes: u64) {
        self.parked_bytes.fetch_sub(bytes, Ordering::Relaxed);
    }
}

/// What is larger than a namespace's whole room takes all of that. The semaphores are never closed.
async fn take(room: &Arc<Semaphore>, bytes: usize) -> Option<OwnedSemaphorePermit> {
    room.clone().acquire_many_owned(bytes.min(TRANSFERS) as u32).await.ok()
}

fn thread_cpu_time() -> Duration {
    let usage = getrusage(UsageWho::RUSAGE_THREAD).map(|usage| usage.user_time() + usage.system_time());
    Duration::from_micros(usage.map_or(0, |time| time.num_microseconds().unsigned_abs()))
}
