//! The writers on a paused clock, against an API that records what it gets.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::status_api::{StatusApi, StatusError, StatusFailure};
use super::{StatusSettings, StatusWriters};
use crate::api::{LoadState, Report};
use crate::model::condition::{Condition, PodCondition};
use crate::model::{Origin, PodRef, Problem, ProblemReason, ResourceVersion};
use crate::node::status::{Listeners, Loading, SharedLoading, VolumeStatus};
use crate::node::store::Record;
use crate::node::sync::tests::rig::Site;
use crate::support::lock;

const LATENCY: Duration = Duration::from_millis(5);

#[derive(Default)]
struct Api(Mutex<Script>);

#[derive(Default)]
struct Script {
    failure: Option<StatusFailure>,
    retry_after: Duration,
    panics: bool,
    nodes: usize,
    throttles_count: bool,
    /// Beyond `LATENCY`.
    write_delay: Duration,
    /// Each write, as the version and the size of each group.
    reports: Vec<String>,
    versions: BTreeMap<String, ResourceVersion>,
    pod: PodCondition,
    conditions: Vec<String>,
}

impl Api {
    async fn answer<T>(&self, act: impl FnOnce(&mut Script) -> T) -> Result<T, StatusError> {
        sleep(LATENCY).await;
        let mut script = lock(&self.0);
        assert!(!script.panics, "as scripted");
        match script.failure {
            Some(failure) => Err(StatusError { failure, cause: "no".into(), retry_after: script.retry_after }),
            None => Ok(act(&mut script)),
        }
    }
}

#[tonic::async_trait]
impl StatusApi for Api {
    async fn report_versions(&self) -> Result<BTreeMap<String, ResourceVersion>, StatusError> {
        self.answer(|script| script.versions.clone()).await
    }

    async fn count_nodes(&self) -> Result<usize, StatusError> {
        let mut script = lock(&self.0);
        if std::mem::take(&mut script.throttles_count) {
            return Err(StatusError { failure: StatusFailure::Unavailable, cause: "429".into(), retry_after: LATENCY });
        }
        Ok(script.nodes)
    }

    async fn write_report(
        &self,
        namespace: &str,
        report: &Report,
        _: Option<ResourceVersion>,
        _: bool,
    ) -> Result<Option<ResourceVersion>, StatusError> {
        let write = move |script: &mut Script| {
            let groups =
                report.groups.iter().map(|group| format!("v{}x{}", group.state.version.unwrap(), group.volumes.len()));
            let words = groups.chain(report.incomplete.then(|| "incomplete".into()));
            let words = words.chain(report.kubelet_restarted_at.map(|_| "restarted".into()));
            script.reports.push(words.collect::<Vec<_>>().join(" "));
            script.versions.remove(namespace);
            let version = (!report.is_empty()).then(|| ResourceVersion(fastrand::u64(..)));
            script.versions.extend(version.map(|version| (namespace.into(), version)));
            version
        };
        let delay = lock(&self.0).write_delay;
        if !delay.is_zero() {
            sleep(delay).await;
        }
        self.answer(write).await
    }

    async fn read_condition(&self, _: &PodRef) -> Result<Option<PodCondition>, StatusError> {
        self.answer(|script| Some(script.pod.clone())).await
    }

    async fn write_condition(&self, _: &PodRef, condition: &Condition, _: bool) -> Result<(), StatusError> {
        let write = |script: &mut Script| {
            script.conditions.push(if condition.is_synced { "True".into() } else { condition.reason.clone() });
            script.pod.condition = Some(condition.clone());
        };
        self.answer(write).await
    }
}

struct Node {
    api: Arc<Api>,
    writers: StatusWriters,
    record: Record,
}

struct Volume {
    status: watch::Sender<VolumeStatus>,
    loading: SharedLoading,
    listeners: Listeners,
}

impl Node {
    fn new() -> Self {
        let api = Arc::new(Api::default());
        let writers =
            StatusWriters::new(&StatusSettings { api: api.clone(), writes_reports: true, writes_conditions: true });
        writers.start();
        Self { api, writers, record: (*Site::new("keepCurrentAlways=true").record).clone() }
    }

    fn script(&self) -> MutexGuard<'_, Script> {
        lock(&self.api.0)
    }

    async fn mount(&self, name: &str, version: &str) -> Result<Volume, String> {
        let record = Arc::new(Record { name: name.into(), version: version.parse().ok(), ..self.record.clone() });
        self.writers.announce(name, &record).await?;
        let status = watch::Sender::new(VolumeStatus { version: version.parse().ok(), ..VolumeStatus::default() });
        let loading = SharedLoading::default();
        self.writers.list(name, &record, status.subscribe(), Some(loading.clone()));
        Ok(Volume { status, loading, listeners: self.writers.listeners(&record) })
    }

    async fn reports_within(&self, seconds: u64) -> Vec<String> {
        sleep(Duration::from_secs(seconds)).await;
        std::mem::take(&mut self.script().reports)
    }

    async fn conditions_within(&self, seconds: u64) -> Vec<String> {
        sleep(Duration::from_secs(seconds)).await;
        std::mem::take(&mut self.script().conditions)
    }
}

impl Volume {
    fn change(&self, change: impl FnOnce(&mut VolumeStatus)) {
        self.status.send_modify(change);
        self.listeners.report.as_ref().unwrap().note_news();
        self.listeners.conditions.as_ref().unwrap().send_replace(());
    }

    fn reach(&self, version: u64) {
        self.change(|status| status.version = Some(ResourceVersion(version)));
    }

    fn acknowledge(&self, state: LoadState) {
        let compared_mark = self.status.borrow().content_mark();
        let since = crate::support::task::now();
        let loaded_version = if state == LoadState::Loaded { self.status.borrow().version } else { None };
        *lock(&self.loading) = Some(Loading { state, compared_mark, loaded_version, rejection: None, since }.into());
        self.listeners.report.as_ref().unwrap().note_acknowledgement();
    }

    fn read(&self, is_read: bool) {
        self.status.send_modify(|status| status.reading.read = Some(is_read));
        self.listeners.report.as_ref().unwrap().read.notify_one();
    }

    fn suffer(&self, reason: Option<ProblemReason>) {
        self.change(|status| status.problem = reason.map(|reason| Problem::new(reason, "")));
    }
}

#[tokio::test(start_paused = true)]
async fn an_edit_costs_one_write_a_storm_one_a_second_and_rest_none() {
    let node = Node::new();
    let mut volumes = Vec::new();
    for n in 0..100 {
        volumes.push(node.mount(&n.to_string(), "1").await.unwrap());
    }
    assert_eq!(node.reports_within(3600).await, ["v1x1", "v1x100"]);
    for volume in &volumes {
        volume.reach(2);
        sleep(Duration::from_millis(2)).await;
    }
    assert_eq!(node.reports_within(3600).await, ["v2x100"]);
    for version in 3..1003 {
        volumes.iter().for_each(|volume| volume.reach(version));
        sleep(Duration::from_millis(10)).await;
    }
    let storm = node.reports_within(2).await;
    assert!((10..=12).contains(&storm.len()) && storm.last().unwrap() == "v1002x100", "{storm:?}");
    (0..100).for_each(|n| node.writers.unlist(&n.to_string()));
    assert_eq!(node.reports_within(3600).await, [""]);
    assert_eq!(node.script().conditions, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn acknowledgements_cost_one_write_more_and_a_silent_program_holds_up_only_those_of_its_edit() {
    let node = Node::new();
    let mut volumes = Vec::new();
    for n in 0..30 {
        volumes.push_mut(node.mount(&n.to_string(), "1").await.unwrap()).acknowledge(LoadState::Loaded);
    }
    node.reports_within(10).await;
    for (version, silent, expected) in [(2, 0, ["v2x30", "v2x30"]), (3, 1, ["v3x30", "v3x1 v3x29"])] {
        volumes.iter().for_each(|volume| volume.reach(version));
        volumes.iter().for_each(|volume| volume.acknowledge(LoadState::Pending));
        for volume in &volumes[silent..] {
            sleep(Duration::from_millis(100)).await;
            volume.acknowledge(LoadState::Loaded);
        }
        assert_eq!(node.reports_within(3).await, expected);
        assert_eq!(node.reports_within(3600).await, [""; 0]);
    }
    volumes[1].acknowledge(LoadState::Notified);
    assert_eq!(node.reports_within(1).await, ["v3x1 v3x1 v3x28"]);
}

#[tokio::test(start_paused = true)]
async fn reads_go_with_the_acknowledgements_and_pods_that_poll_for_a_minute_cost_few_writes() {
    // A periodic list comes at a random time, and brings a write forward if it falls among the reads.
    fastrand::seed(1);
    let node = Node::new();
    let mut volumes = Vec::new();
    for n in 0..60 {
        volumes.push(node.mount(&n.to_string(), "1").await.unwrap());
    }
    node.reports_within(10).await;
    for (version, pause, writes) in [(2, 10, 2), (3, 1000, 5), (4, 10, 2)] {
        volumes.iter().for_each(|volume| volume.read(false));
        volumes.iter().for_each(|volume| volume.reach(version));
        for volume in &volumes {
            sleep(Duration::from_millis(pause)).await;
            volume.read(true);
        }
        if version == 4 {
            volumes.iter().for_each(|volume| volume.acknowledge(LoadState::Loaded));
        }
        let written = node.reports_within(3600).await;
        assert_eq!((written.len(), written.last().unwrap()), (writes, &format!("v{version}x60")), "{written:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_kubelets_restart_is_written_at_once_and_keeps_no_report_alive() {
    let node = Node::new();
    let volume = node.mount("v", "1").await.unwrap();
    for version in 2..6 {
        volume.reach(version);
        node.reports_within(0).await;
        sleep(LATENCY * 4).await;
    }
    node.reports_within(0).await;
    node.writers.note_kubelet_restart();
    sleep(LATENCY * 2).await;
    assert_eq!(node.reports_within(0).await, ["v5x1 restarted"]);
    node.writers.unlist("v");
    assert_eq!(node.reports_within(3600).await, [""]);
    assert!(node.script().versions.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_volume_that_does_not_catch_up_delays_the_report_by_a_second_at_most() {
    let node = Node::new();
    let quick = node.mount("quick", "1").await.unwrap();
    let _slow = node.mount("slow", "1").await.unwrap();
    node.reports_within(10).await;
    quick.reach(2);
    assert_eq!(node.reports_within(2).await, ["v1x1 v2x1"]);
}

#[tokio::test(start_paused = true)]
async fn a_mount_waits_for_a_write_only_if_the_stored_report_would_let_a_wait_miss_it() {
    let node = Node::new();
    let first = node.mount("first", "5").await.unwrap();
    assert_eq!(node.script().reports, ["v5x1"]);
    let started = Instant::now();
    let second = node.mount("second", "5").await.unwrap();
    assert_eq!(started.elapsed(), Duration::ZERO);

    node.reports_within(10).await;
    [first, second].iter().for_each(|volume| volume.reach(6));
    // The write of version 6 is now under way, and lacks the volume that has read version 5.
    sleep(Duration::from_millis(6)).await;
    node.mount("late", "5").await.unwrap();
    assert_eq!(node.script().reports, ["v6x2", "v5x1 v6x2"]);
}

#[tokio::test(start_paused = true)]
async fn many_first_mounts_take_few_writes_and_each_is_covered_by_the_stored_report() {
    let mut node = Node::new();
    for number in 1..=300 {
        node.record.options.config_map = Origin::named("n", &format!("c{number}"));
        node.mount(&number.to_string(), "1").await.unwrap();
        let stored = node.script().reports.last().cloned().unwrap();
        assert!(stored.ends_with("incomplete") || stored.matches("v1x1").count() == number, "{number}: {stored}");
        sleep(Duration::from_millis(10)).await;
    }
    let writes = node.reports_within(10).await;
    assert!(writes.len() < 60, "{}", writes.len());
    assert_eq!(writes.last().unwrap(), &["v1x1"; 300].join(" "));
}

#[tokio::test(start_paused = true)]
async fn a_mount_goes_unreported_if_reports_are_refused_or_missing_but_not_if_they_get_no_answer() {
    for (failure, waits, succeeds) in [
        (StatusFailure::NotFound, 0..1, true),
        (StatusFailure::Refused, 5..12, true),
        (StatusFailure::Unavailable, 15..16, false),
    ] {
        let node = Node::new();
        node.reports_within(1).await;
        node.script().failure = Some(failure);
        let started = Instant::now();
        assert_eq!(node.mount("v", "1").await.is_ok(), succeeds, "{failure:?}");
        assert!(waits.contains(&started.elapsed().as_secs()), "{failure:?} {:?}", started.elapsed());
        node.script().failure = None;
        assert_eq!(node.reports_within(100).await, ["v1x1"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_report_that_was_deleted_returns_and_one_without_volumes_goes() {
    let node = Node::new();
    node.mount("v", "1").await.unwrap();
    node.reports_within(10).await;
    node.script().versions = [("left-over".into(), ResourceVersion(7))].into();
    let mut written = node.reports_within(600).await;
    written.sort();
    assert_eq!(
        (written, Vec::from_iter(node.script().versions.keys().cloned())),
        (vec!["".into(), "v1x1".into()], vec!["n".into()])
    );
}

#[tokio::test(start_paused = true)]
async fn the_condition_follows_problems_that_last_and_outlives_an_outage() {
    let node = Node::new();
    let volume = node.mount("v", "1").await.unwrap();
    volume.suffer(Some(ProblemReason::ConfigMapDeleted));
    assert_eq!(node.conditions_within(10).await, [""; 0]);
    volume.suffer(Some(ProblemReason::VolumeFull));
    sleep(Duration::from_millis(500)).await;
    volume.suffer(None);
    assert_eq!(node.conditions_within(10).await, [""; 0]);

    volume.suffer(Some(ProblemReason::HeldBack));
    assert_eq!(node.conditions_within(10).await, ["HeldBack"]);
    node.script().failure = Some(StatusFailure::Unavailable);
    volume.suffer(None);
    assert_eq!(node.conditions_within(100).await, [""; 0]);
    node.script().failure = None;
    assert_eq!(node.conditions_within(100).await, ["True"]);
}

#[tokio::test(start_paused = true)]
async fn a_false_from_before_a_restart_stays_until_the_volume_is_verified() {
    let node = Node::new();
    node.script().pod.condition = Some(Condition::default());
    let volume = node.mount("v", "1").await.unwrap();
    volume.change(|status| status.is_unverified = true);
    assert_eq!(node.conditions_within(100).await, [""; 0]);
    volume.change(|status| status.is_unverified = false);
    assert_eq!(node.conditions_within(2).await, ["True"]);
}

#[tokio::test(start_paused = true)]
async fn the_writers_outlive_a_panic() {
    let node = Node::new();
    let volume = node.mount("v", "1").await.unwrap();
    node.reports_within(10).await;
    node.script().panics = true;
    volume.reach(2);
    volume.suffer(Some(ProblemReason::HeldBack));
    assert_eq!(node.reports_within(20).await, [""; 0]);
    node.script().panics = false;
    assert_eq!(node.reports_within(10).await, ["v2x1"]);
    assert_eq!(node.script().conditions, ["HeldBack"]);
}

#[tokio::test(start_paused = true)]
async fn news_does_not_shorten_the_writers_wait_for_a_server_that_throttles() {
    let node = Node::new();
    let volume = node.mount("v", "1").await.unwrap();
    node.reports_within(10).await;
    node.script().failure = Some(StatusFailure::Unavailable);
    node.script().retry_after = Duration::from_secs(30);
    for version in 2..30 {
        volume.reach(version);
        volume.suffer(Some(ProblemReason::HeldBack));
        assert!(node.reports_within(1).await.is_empty() && node.script().conditions.is_empty());
        if version == 5 {
            node.script().failure = None;
        }
    }
    assert_eq!(node.reports_within(10).await, ["v29x1"]);
    assert_eq!(node.script().conditions, ["HeldBack"]);
}

#[tokio::test(start_paused = true)]
async fn in_a_fleet_news_waits_for_its_slot_but_not_that_of_a_mount_or_a_witness() {
    for (nodes, is_delayed) in [(20, false), (1_000_000, true)] {
        fastrand::seed(7);
        let node = Node::new();
        node.script().nodes = nodes;
        node.script().throttles_count = true;
        let volume = node.mount("a", "1").await.unwrap();
        assert_eq!(node.reports_within(60).await, ["v1x1"]);
        volume.reach(2);
        assert_eq!(node.reports_within(2).await.is_empty(), is_delayed);
        let _second = node.mount("b", "2").await.unwrap();
        assert_eq!(node.reports_within(2).await, ["v2x2"]);
        volume.reach(3);
        assert_eq!(node.reports_within(2).await.is_empty(), is_delayed);
        volume.reach(4);
        volume.listeners.report.as_ref().unwrap().go_ahead(100);
        assert_eq!(node.reports_within(2).await, ["v2x1 v4x1"]);
    }
}

#[tokio::test(start_paused = true)]
async fn in_a_fleet_a_write_that_was_turned_away_takes_a_new_slot_unless_it_went_ahead() {
    for goes_ahead in [false, true] {
        fastrand::seed(7);
        let node = Node::new();
        node.script().nodes = 100_000;
        let volume = node.mount("a", "1").await.unwrap();
        node.reports_within(60).await;
        node.script().failure = Some(StatusFailure::Unavailable);
        volume.reach(2);
        if goes_ahead {
            volume.listeners.report.as_ref().unwrap().go_ahead(1);
        }
        sleep(Duration::from_secs(400)).await;
        node.script().failure = None;
        assert_eq!(node.reports_within(6).await.len(), usize::from(goes_ahead));
        assert_eq!(node.reports_within(700).await.len(), usize::from(!goes_ahead));
    }
}

#[tokio::test(start_paused = true)]
async fn in_a_fleet_slow_writes_thin_a_storms_reports_out_but_not_those_of_a_witness() {
    fastrand::seed(7);
    let node = Node::new();
    node.script().nodes = 1000;
    let volume = node.mount("a", "1").await.unwrap();
    let mut versions = 2..;
    let mut writes_in_a_storm = async |delay: u64, is_witness: bool| {
        node.script().write_delay = Duration::from_millis(delay);
        node.reports_within(60).await;
        for version in versions.by_ref().take(300) {
            volume.reach(version);
            if is_witness {
                volume.listeners.report.as_ref().unwrap().go_ahead(1);
            }
            sleep(Duration::from_secs(1)).await;
        }
        node.reports_within(0).await.len()
    };
    for (delay, is_witness, expected) in [
        (0, false, 80..=100),
        (200, false, 30..=40),
        (2000, false, 25..=33),
        (0, false, 80..=100),
        (200, true, 280..=300),
    ] {
        let writes = writes_in_a_storm(delay, is_witness).await;
        assert!(expected.contains(&writes), "{writes} writes of {delay} ms");
    }
}

#[tokio::test(start_paused = true)]
async fn the_report_stays_while_an_ended_pods_edits_do() {
    let node = Node::new();
    node.writers.set_committing("a", &node.record, true);
    let _volume = node.mount("a", "1").await.unwrap();
    node.writers.unlist("a");
    sleep(Duration::from_secs(3600)).await;
    assert_eq!(node.script().versions.len(), 1);
    node.writers.set_committing("a", &node.record, false);
    sleep(Duration::from_secs(2)).await;
    assert_eq!(node.script().versions.len(), 0);
}
