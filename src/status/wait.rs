//! Waits for several ConfigMaps at once, with one set of watches for each namespace and one verdict.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::jiff::Timestamp;

use super::away_reads::Lookout;
use super::consumers::Goal;
use super::patience::Patience;
use super::rollouts::Rolling;
use super::subjects::{Subject, Subjects};
use super::survey::{ConfigMapWatch, NamespaceWatch, Survey};
use super::waiter::{WaitProgress, Waiter};
use crate::client::explain::explain;
use crate::client::{CsiPod, NamespacedClient, WorkloadKind};
use crate::model::PodUid;
use crate::support::{AbortOnDropHandle, join_slot, sleep_until, spawn_owned};

/// A new pod's volume is in the report within a second, so there is no need to ask about its node sooner.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
const REQUESTS_AT_ONCE: usize = 16;
/// Most waits are over sooner, and need not ask how the drivers and the controller are.
const USUAL_WAIT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy)]
pub struct WaitTerms {
    pub goal: Goal,
    /// Without one, the wait lasts as long as a release or a rollout moves on.
    pub timeout: Option<Duration>,
    /// What does not follow a ConfigMap must have its content too.
    pub is_strict: bool,
}

/// Returns when all subjects have reached the goal at one look, when one cannot any more, or when the time is up.
/// `show` gets each state before that.
pub async fn wait(
    client: &NamespacedClient,
    subjects: Subjects,
    WaitTerms { goal, timeout, is_strict }: WaitTerms,
    mut show: impl FnMut(&[WaitProgress]),
) -> Result<Vec<WaitProgress>, String> {
    let began = Instant::now();
    let mut patience = Patience::new(timeout);
    let subjects = subjects.into_list()?;
    let mut lookout = Lookout::new(client, subjects.iter().map(|subject| subject.config_map.0.clone()).collect());
    let mut waiters = start(client, &subjects, is_strict).await?;
    let watched_since = Instant::now();
    let mut changes = None;
    let mut probe = None;
    let mut probe_at = Instant::now() + PROBE_INTERVAL;
    loop {
        let started = Instant::now();
        let mut all = try_join_all(waiters.iter_mut().map(Waiter::look)).await?;
        patience.note(all.iter().filter_map(WaitProgress::due_at).max(), began.elapsed(), Timestamp::now().as_second());
        let deadline = began + patience.deadline;
        let has_reached = |all: &[WaitProgress]| all.iter().all(|one| one.has_reached(goal));
        let is_over = |all: &[WaitProgress]| {
            has_reached(all) || all.iter().any(|one| one.is_out_of_reach(goal)) || started >= deadline
        };
        if is_over(&all) {
            all = try_join_all(waiters.iter_mut().zip(all).map(|(waiter, one)| waiter.confirm(one))).await?;
        }
        if has_reached(&all) {
            return Ok(all);
        }
        let changes = changes.get_or_insert_with(|| client.changes());
        let judging = started.elapsed();
        if is_over(&all) || watched_since.elapsed() >= USUAL_WAIT {
            let signs = lookout.signs().await;
            let unfinished = waiters.iter().zip(&mut all).filter(|(_, one)| !one.has_reached(goal));
            unfinished.for_each(|(waiter, one)| waiter.explain(one, signs, started - watched_since));
        }
        if is_over(&all) {
            return Ok(all);
        }
        show(&all);
        if probe.is_none() && started >= probe_at {
            let pods = waiters.iter().zip(&all).flat_map(|(waiter, one)| waiter.unreported_pods(one));
            probe = Some(find_gone(client, pods.map(|pod| (pod.uid.clone(), pod)).collect()));
        }
        // With thousands of nodes, judging takes long enough to starve the watches.
        tokio::time::sleep(judging.min(PROBE_INTERVAL)).await;
        let wake = if probe.is_some() { deadline } else { deadline.min(probe_at) };
        tokio::select! {
            _ = changes.changed() => {}
            () = sleep_until(Some(wake)) => {}
            gone = join_slot(&mut probe) => {
                waiters.iter_mut().for_each(|waiter| waiter.gone.extend(gone.iter().cloned()));
                probe_at = Instant::now() + PROBE_INTERVAL;
            }
        }
    }
}

/// The ConfigMaps are read before any report, so that a report never misses a volume that was mounted on earlier content.
async fn start(client: &NamespacedClient, subjects: &[Subject], is_strict: bool) -> Result<Vec<Waiter>, String> {
    let owner = |subject: &Subject| client.other(&subject.config_map.0);
    let config_maps = side_by_side(subjects.iter().map(async |subject| {
        let watch = ConfigMapWatch::start(&owner(subject), &subject.config_map.1).await?;
        subject.check_is_applied(&watch.first, is_strict)?;
        Ok(watch)
    }))
    .await?;
    let mut names = BTreeMap::<&str, BTreeSet<String>>::new();
    for subject in subjects {
        names.entry(&subject.config_map.0).or_default().insert(subject.config_map.1.clone());
        names.entry(subject.home()).or_default();
    }
    let releases = subjects.iter().zip(&config_maps).map(async |(subject, it)| it.watch_release(&owner(subject)).await);
    let namespaces = names.into_iter().map(async |(name, config_maps)| {
        let namespace = client.other(name);
        let workloads = try_join_all(WorkloadKind::ALL.map(|kind| namespace.workloads(kind, Rolling::of)));
        let (watch, workloads) = tokio::join!(NamespaceWatch::start(&namespace, config_maps), workloads);
        Ok((name, (watch?, Arc::new(workloads.map_err(|error| explain("workloads", name, &error))?))))
    });
    let (releases, namespaces) = tokio::join!(side_by_side(releases), side_by_side(namespaces));
    let releases = releases?;
    let namespaces = BTreeMap::from_iter(namespaces?);
    let waiters = subjects.iter().zip(config_maps).zip(releases).map(|((subject, config_map), release)| {
        let (home, workloads) = namespaces[subject.home()].clone();
        let only = subject.only.clone().map(|workload| (workload, home));
        let survey = Survey::of(config_map, release, namespaces[&*subject.config_map.0].0.clone(), only);
        Waiter::new(owner(subject), survey, workloads, is_strict)
    });
    Ok(waiters.collect())
}

async fn side_by_side<T>(all: impl Iterator<Item: Future<Output = Result<T, String>>>) -> Result<Vec<T>, String> {
    stream::iter(all).buffered(REQUESTS_AT_ONCE).try_collect().await
}

/// A deleted node's report goes at once, and its pods' objects stay for a minute more. Returns the UIDs of such pods.
fn find_gone(client: &NamespacedClient, pods: BTreeMap<PodUid, Arc<CsiPod>>) -> AbortOnDropHandle<Vec<PodUid>> {
    let probes: Vec<_> = pods.into_values().map(|pod| uid_if_gone(client.other(&pod.namespace), pod)).collect();
    spawn_owned(async move {
        let found: Vec<_> = stream::iter(probes).buffer_unordered(REQUESTS_AT_ONCE).collect().await;
        found.into_iter().flatten().collect()
    })
}

async fn uid_if_gone(namespace: NamespacedClient, pod: Arc<CsiPod>) -> Option<PodUid> {
    namespace.has_lost_its_node(&pod).await.then(|| pod.uid.clone())
}
