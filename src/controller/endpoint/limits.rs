//! What one caller may ask of a replica.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::body::{Body, HttpBody};
use http_body_util::BodyExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::refusal::{Cause, Refusal};
use crate::content::pace::RateLimit;
use crate::shared::{Shared, lock};

/// As at the API server. A ConfigMap's 1 MiB grows with escapes or base64.
const LARGEST_BODY: usize = 3 << 20;
const BODIES_PER_NAMESPACE: usize = 3 * LARGEST_BODY;
const BODIES_IN_ALL: usize = 12 * LARGEST_BODY;
/// The limit on connections bounds these, so they never wait behind large ones.
const SMALL_BODY: u32 = 64 << 10;
const BODY_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub struct CallerRate {
    pub burst: u32,
    pub per_second: u32,
}

pub struct Rates<K> {
    rate: CallerRate,
    callers: Mutex<HashMap<K, RateLimit>>,
}

impl<K: Hash + Eq> Rates<K> {
    pub fn new(rate: CallerRate) -> Self {
        Self { rate, callers: Mutex::default() }
    }

    /// How long until the caller may go on.
    pub fn wait(&self, caller: &K, now: Instant) -> Option<Duration> {
        lock(&self.callers).get(caller).map(|limit| limit.wait(now)).filter(|wait| !wait.is_zero())
    }

    /// Counts a request, unless it must wait.
    pub fn admit(&self, caller: K, now: Instant) -> Result<(), Duration> {
        let mut callers = lock(&self.callers);
        if callers.len() == callers.capacity() {
            callers.retain(|_, limit| !limit.is_rested(now));
        }
        let interval = Duration::from_secs(1) / self.rate.per_second;
        let limit = callers.entry(caller).or_insert_with(|| RateLimit::new(self.rate.burst, interval, now));
        Some(limit.wait(now)).filter(|wait| !wait.is_zero()).map_or(Ok(()), Err).inspect(|()| limit.spend(now))
    }
}

/// The memory that bodies take, until their requests end.
pub struct Bodies {
    all: Arc<Semaphore>,
    by_namespace: Shared<String, Semaphore>,
}

impl Bodies {
    pub fn new() -> Self {
        Self { all: Semaphore::new(BODIES_IN_ALL).into(), by_namespace: Shared::default() }
    }

    pub async fn read(&self, mut body: Body, namespace: &str) -> Result<(Vec<u8>, [OwnedSemaphorePermit; 2]), Refusal> {
        let too_large = || Cause::TooLarge.because("the body is larger than 3 MiB; a ConfigMap holds 1 MiB");
        let announced = body.size_hint().upper().unwrap_or(LARGEST_BODY as u64);
        let size = u32::try_from(announced).ok().filter(|size| *size as usize <= LARGEST_BODY).ok_or_else(too_large)?;
        let size = if size <= SMALL_BODY { 0 } else { size };
        let own = self.by_namespace.get(namespace.into(), || Semaphore::new(BODIES_PER_NAMESPACE));
        let reserve = async {
            Some([own.acquire_many_owned(size).await.ok()?, self.all.clone().acquire_many_owned(size).await.ok()?])
        };
        let crowded = || Cause::TooMany(Duration::ZERO).because("too many large requests are under way; try again");
        let room = tokio::time::timeout(BODY_PATIENCE, reserve).await.ok().flatten().ok_or_else(crowded)?;
        let read = async {
            let mut bytes = Vec::new();
            while let Some(frame) = body.frame().await {
                let frame = frame.map_err(|_| Cause::Malformed.because("the body broke off; send it again"))?;
                bytes.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
                if bytes.len() > LARGEST_BODY {
                    return Err(too_large());
                }
            }
            Ok((bytes, room))
        };
        let too_slow =
            |_| Cause::TooSlow.because(format!("the body did not arrive within {BODY_PATIENCE:?}; send it at once"));
        tokio::time::timeout(BODY_PATIENCE, read).await.map_err(too_slow)?
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_caller_gets_its_burst_and_then_its_rate_whatever_the_others_do() {
        let (rates, now) = (Rates::new(CallerRate { burst: 2, per_second: 4 }), Instant::now());
        assert_eq!([0; 3].map(|caller| rates.admit(caller, now)), [Ok(()), Ok(()), Err(Duration::from_millis(250))]);
        assert!((1..1000).all(|caller| rates.admit(caller, now).is_ok()) && rates.wait(&0, now).is_some());
        assert_eq!(rates.admit(0, now + Duration::from_millis(250)), Ok(()));
    }
}
