//! The parts without stages.

use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::fleet::{Fleet, KEY, KIB};
use crate::kit::node;
use crate::meters::{against_floor, beside_another_client, counting_bytes, percentile, requests, row, time};

/// Each watch is opened anew within this time.
const IDLE: Duration = Duration::from_secs(300);
const STORM: (u32, Duration) = (200, Duration::from_millis(100));

fn per_node(fleet: &Fleet, count: f64) -> String {
    format!("{:.1}", count / fleet.size() as f64)
}

pub fn start_together(fleet: &Fleet) {
    let before = requests();
    let (took, others) = beside_another_client(&fleet.scene, || {
        let started = Instant::now();
        fleet.start(true);
        let took = started.elapsed();
        fleet.report_writes.settle(fleet.size());
        took
    });
    row("All start together: to the last mount", time(took));
    row("– requests of each node", per_node(fleet, requests() - before));
    row("– another client's writes, p99", time(others));
    fleet.wait(&fleet.config_map.get(KEY), "").unwrap();
}

pub fn idle(fleet: &Fleet) {
    let before = requests();
    let ((), bytes) = counting_bytes(|| sleep(IDLE));
    let minutes = IDLE.as_secs_f64() / 60.0;
    row("Idle: requests of each node in a minute", per_node(fleet, (requests() - before) / minutes));
    row("– KB to a node in a minute, at most", format!("{:.1}", bytes[bytes.len() - 1] as f64 / minutes / 1e3));
}

pub fn edits(fleet: &Fleet) {
    let floor = fleet.floor();
    let mut most_writes = 0;
    for (size, rounds) in [(KIB, 9), (100 * KIB, 5)] {
        let ((), others) = beside_another_client(&fleet.scene, || {
            let (mut works, mut floors) = (Vec::new(), Vec::new());
            for _ in 0..rounds {
                floors.push(floor.time(size));
                sleep(Duration::from_millis(500));
                let (value, sent) = fleet.edit("", size);
                works.push(fleet.board.last_arrival(&value, 0) - sent);
                fleet.report_writes.settle(fleet.size());
                most_writes = most_writes.max(fleet.report_writes.since(sent).1);
            }
            let figure = against_floor(percentile(works, 50), percentile(floors, 50));
            row(&format!("An edit of {} KiB to the last node; the floor", size / KIB), figure);
        });
        row("– another client's writes, p99", time(others));
    }
    row("– report writes in a second, at most", most_writes);
    drop(floor);
    let before = requests();
    let waits = [(); 3].map(|()| {
        let (value, sent) = fleet.edit("", KIB);
        fleet.wait(&value, "").unwrap();
        let took = sent.elapsed();
        fleet.report_writes.settle(fleet.size());
        took
    });
    row("– requests of each node for one edit", per_node(fleet, (requests() - before) / 3.0));
    row("– from an edit to `csi-cm wait` returning", time(percentile(waits.into(), 50)));
}

/// Returns how many edits were made, and the last one.
fn make_storm(edit: impl Fn() -> (String, Instant)) -> (usize, (String, Instant)) {
    let (count, interval) = STORM;
    let started = Instant::now();
    let mut edits = Vec::new();
    while started.elapsed() < count * interval {
        edits.push(edit());
        sleep((interval * edits.len() as u32).saturating_sub(started.elapsed()));
    }
    (edits.len(), edits.pop().unwrap())
}

pub fn storm(fleet: &Fleet) {
    let started = Instant::now();
    let ((edits, lag), others) = beside_another_client(&fleet.scene, || {
        let (edits, (value, sent)) = make_storm(|| fleet.edit("", KIB));
        fleet.wait(&value, "").unwrap();
        (edits, fleet.board.last_arrival(&value, 0) - sent)
    });
    row("Ten edits a second for 20 s: edits made; the last one to the last node", format!("{edits}; {}", time(lag)));
    row("– report writes in a second, at most", fleet.report_writes.since(started).1);
    row("– another client's writes, p99", time(others));
    fleet.report_writes.settle(fleet.size());
    let floor = fleet.floor();
    let ((edits, _), others) = beside_another_client(&fleet.scene, || make_storm(|| floor.edit(KIB)));
    row("– the floor: edits made; another client's p99", format!("{edits}; {}", time(others)));
}

pub fn cut_off(fleet: &Fleet) {
    let count = fleet.size().div_ceil(100);
    let cut = fleet.cut_off(count);
    let (value, sent) = fleet.edit("", KIB);
    row("1% cut off: an edit to the last of the others", time(fleet.board.last_arrival(&value, count) - sent));
    let refusal = fleet.wait(&value, "--timeout=25s").err().unwrap_or_default();
    let others = format!("{} of {} following", fleet.size() - count, fleet.size());
    row("– `csi-cm wait` fails, and counts just those", refusal.contains(&others));
    drop(cut);
    let healed = Instant::now();
    fleet.wait(&value, "--timeout=120s").unwrap();
    row(
        "– from their return until they have it",
        time(fleet.board.last_arrival(&value, 0).saturating_duration_since(healed)),
    );
    fleet.report_writes.settle(fleet.size());
}

pub fn restart(fleet: &Fleet) {
    node::cluster(&["stop", "kube-apiserver"]);
    let stopped = Instant::now();
    node::cluster(&["start", "kube-apiserver"]);
    row("The API server is killed: until it is ready", time(stopped.elapsed()));
    let (took, others) = beside_another_client(&fleet.scene, || {
        let (value, sent) = fleet.edit("", KIB);
        fleet.wait(&value, "--timeout=200s").unwrap();
        // Each watch is followed by a list within this time.
        sleep(Duration::from_secs(80).saturating_sub(stopped.elapsed()));
        fleet.board.last_arrival(&value, 0) - sent
    });
    row("– an edit just then, to the last node", time(took));
    row("– requests of each node in 80 s", per_node(fleet, requests()));
    row("– another client's writes, p99", time(others));
    fleet.report_writes.settle(fleet.size());
}
