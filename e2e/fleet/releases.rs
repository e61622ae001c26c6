//! The parts with stages.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use axum::http::Request;
use futures::{AsyncBufReadExt, StreamExt};
use serde_json::{Value, json};

use crate::fleet::{Fleet, KEY, KIB};
use crate::kit::api::{self, RUNTIME};
use crate::kit::{PATIENCE, loads, retry, wait_until};
use crate::meters::{against_floor, beside_another_client, counting_bytes, percentile, requests, row, time};

const STAGES: &str = "1,25%,100%";
const BAKE: &str = "10s";
const HISTORY: usize = 10;
/// More than chance explains in a stage of any size here.
const CRASHES: usize = 20;
const LATE_FAILURES: usize = 3;
/// The API server sends each watch a bookmark in this time.
const BOOKMARK_INTERVAL: Duration = Duration::from_secs(60);

fn release_path(fleet: &Fleet) -> String {
    format!("/apis/config.csi-cm/v1/namespaces/{}/configreleases", fleet.scene.namespace)
}

fn release(fleet: &Fleet) -> Value {
    api::get(&format!("{}/c0", release_path(fleet)))["status"].take()
}

/// The release then has a full history, as one has that is in use.
fn stage(fleet: &Fleet) {
    if release(fleet)["staged"] == true {
        return;
    }
    fleet.config_map.patch(json!({"metadata": {"annotations": {"csi-cm/history": HISTORY.to_string()}}}));
    for _ in 0..HISTORY {
        fleet.edit("", KIB);
        let version = fleet.config_map.version();
        wait_until("it is in the history", || release(fleet)["configMapVersion"] == version);
    }
    fleet.config_map.patch(json!({"metadata": {"annotations": {"csi-cm/stages": STAGES, "csi-cm/bake": BAKE}}}));
    wait_until("it has stages", || release(fleet)["staged"] == true);
    fleet.wait(&fleet.config_map.get(KEY), "--timeout=200s").unwrap();
    fleet.report_writes.settle(fleet.size());
}

pub fn passes(fleet: &Fleet) {
    stage(fleet);
    let before = requests();
    let writes = || {
        let paths = [release_path(fleet), release_path(fleet).replace("configreleases", "configassignments")];
        paths.map(|path| api::get(&format!("{path}/c0"))["metadata"]["generation"].as_u64().unwrap())
    };
    let writes_before = writes();
    let pass = || {
        let (value, sent) = fleet.edit("", KIB);
        fleet.wait(&value, "").unwrap();
        row(&format!("A release through `{STAGES}` with a bake of {BAKE}"), time(sent.elapsed()));
        fleet.report_writes.settle(fleet.size());
        sent
    };
    let ((sent, others), bytes) = counting_bytes(|| beside_another_client(&fleet.scene, pass));
    let took = sent.elapsed();
    let [release, assignment] = writes();
    let figure = format!("{}; {}", release - writes_before[0], assignment - writes_before[1]);
    row("– writes of the release; of its assignment", figure);
    row("– requests of each node", format!("{:.1}", (requests() - before) / fleet.size() as f64));
    row("– report writes in a second, at most", fleet.report_writes.since(sent).1);
    row("– another client's writes, p99", time(others));
    let ((), idle) = counting_bytes(|| std::thread::sleep(BOOKMARK_INTERVAL));
    let idle = idle[idle.len() / 2] as f64 * took.div_duration_f64(BOOKMARK_INTERVAL);
    let [median, most] = [bytes.len() / 2, bytes.len() - 1].map(|rank| (bytes[rank] - KIB as u64) as f64 / 1e3);
    row("– KB to a node beyond the content: the median; at most", format!("{median:.1}; {most:.1}"));
    row("– of those, KB that an idle node gets in that time", format!("{:.1}", idle / 1e3));
}

/// When a watch first sees that the release has failed.
fn watch_for_failure(fleet: &Fleet) -> Receiver<Instant> {
    let (sender, verdict) = channel();
    let request = Request::get(format!("{}?watch=1&labelSelector=csi-cm/failed", release_path(fleet)));
    let request = request.header("accept", "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1");
    let client = fleet.admin.0.clone();
    RUNTIME.spawn(async move {
        let events = client.request_stream(request.body(Vec::new()).unwrap()).await.unwrap();
        std::pin::pin!(events.lines()).next().await;
        sender.send(Instant::now())
    });
    verdict
}

pub fn fails(fleet: &Fleet) {
    stage(fleet);
    let good = fleet.config_map.get(KEY);

    // Content that ends each program which reads it.
    let (bad, _) = fleet.edit("bad", KIB);
    let crashed = Mutex::new(BTreeSet::new());
    let Fleet { board, admin, pods, .. } = fleet;
    let crash = || {
        let new = board.have_ever_held(&bad).into_iter().filter(|node| crashed.lock().unwrap().insert(*node));
        admin.set_statuses(new.map(|node| &pods[node]), 1, true);
        std::thread::sleep(Duration::from_millis(50));
    };
    assert!(loads::during(crash, || fleet.wait(&bad, "")).is_err_and(|why| why.contains("restarted")));
    fleet.board.last_arrival(&good, 0);
    fleet.report_writes.settle(fleet.size());
    row("A bad edit: nodes that it reached beyond its one witness", fleet.board.have_ever_held(&bad).len() - 1);

    let floor = fleet.floor();
    let started = Instant::now();
    let mut harmed = BTreeSet::new();
    let (mut take_backs, mut from_harm, mut floors) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..LATE_FAILURES {
        let [harmed_at, failed_at, back_at] = fail_late(fleet, &good, &mut harmed);
        take_backs.push(back_at - failed_at);
        from_harm.push(back_at - harmed_at);
        floors.extend([(); 3].map(|()| floor.time(KIB)));
    }
    let figure = against_floor(percentile(take_backs, 50), percentile(floors, 50));
    row("A failure in the last stage: from the verdict until no node has it; the floor", figure);
    row("– from the first pod's crash", time(percentile(from_harm, 50)));
    row("– report writes in a second, at most", fleet.report_writes.since(started).1);
}

/// Releases content that does harm only once all have it, to pods that are not yet among the `harmed`. Returns the times of the
/// first crash, of the verdict, and of the good content's return to the last node.
fn fail_late(fleet: &Fleet, good: &str, harmed: &mut BTreeSet<String>) -> [Instant; 3] {
    let (late, _) = fleet.edit("late", KIB);
    retry(|| (fleet.board.have_ever_held(&late).len() > 1).then_some(()).ok_or("it is in its first stage".into()));
    let verdict = watch_for_failure(fleet);
    fleet.board.last_arrival(&late, 0);
    let listed = release(fleet)["progress"]["pods"].take();
    let is_watched = |pod: &&Value| listed.as_array().unwrap().iter().any(|it| it["uid"] == pod["metadata"]["uid"]);
    let is_new = |pod: &&Value| harmed.insert(api::text(&pod["metadata"]["uid"]));
    let watched = Vec::from_iter(fleet.pods.iter().filter(is_watched).filter(is_new).take(CRASHES));
    // Its reports are then written, so that the floor and the work meet an API server that is alike at rest.
    fleet.report_writes.settle(0);
    let harmed_at = Instant::now();
    fleet.admin.set_statuses(watched.into_iter(), 2, true);
    let failed_at = verdict.recv_timeout(PATIENCE).expect("the release has not failed");
    let back_at = fleet.board.last_arrival(good, 0);
    assert!(fleet.wait(&late, "").is_err());
    fleet.report_writes.settle(fleet.size());
    [harmed_at, failed_at, back_at]
}
