//! Counts what the nodes cost: by the API server's metrics, by the kernel's counts of bytes, and by what others notice.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::{Duration, Instant};

use axum::http::Request;
use serde_json::json;

use crate::fleet::{NODES_NETWORK, client};
use crate::kit::api::{self, RUNTIME};
use crate::kit::{Scene, controller, loads, retry, run};
use crate::kubelets::Admin;

const OTHER_CLIENTS_PAUSE: Duration = Duration::from_millis(100);
const LOOK_AT_SOCKETS: Duration = Duration::from_secs(3);

pub fn row(what: &str, figure: impl Display) {
    println!("| {what} | {figure} |");
}

pub fn time(time: Duration) -> String {
    if time < Duration::from_secs(1) {
        format!("{} ms", time.as_millis())
    } else {
        format!("{:.1} s", time.as_secs_f64())
    }
}

/// By nearest rank.
pub fn percentile(mut times: Vec<Duration>, percent: usize) -> Duration {
    times.sort();
    times[(times.len() * percent).div_ceil(100) - 1]
}

pub fn against_floor(work: Duration, floor: Duration) -> String {
    format!("{}; {}; {:.2} ×", time(work), time(floor), work.div_duration_f64(floor))
}

/// All requests of the drivers so far, with those that were throttled. The API server counts them by their flow schema.
pub fn requests() -> f64 {
    let counters = ["dispatched", "rejected"]
        .map(|it| format!("apiserver_flowcontrol_{it}_requests_total{{flow_schema=\"csi-cm\""));
    let metrics = retry(|| api::get_text("/metrics"));
    let lines = metrics.lines().filter(|line| counters.iter().any(|counter| line.starts_with(counter)));
    lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

/// The bytes that each open connection has received, with TLS, by its own address and its node's.
fn received() -> HashMap<(String, String), u64> {
    let sockets = run(&["ss", "-tinHO", &format!("dst 127.{NODES_NETWORK}.0.0/16 and dport = :6443")]);
    let socket = |line: &str| {
        let words = Vec::from_iter(line.split_whitespace());
        let bytes = words.iter().find_map(|word| word.strip_prefix("bytes_received:")?.parse().ok());
        ((words[3].to_owned(), words[4].to_owned()), bytes.unwrap_or(0))
    };
    sockets.lines().map(socket).collect()
}

/// Also returns the bytes that each node has received during the work, in rising order. A connection that is closed takes its
/// count with it, so they are looked at all the time.
pub fn counting_bytes<R>(work: impl FnOnce() -> R) -> (R, Vec<u64>) {
    let before = received();
    let latest = Mutex::new(HashMap::new());
    let look = || latest.lock().unwrap().extend(received());
    let look_and_rest = || {
        look();
        sleep(LOOK_AT_SOCKETS);
    };
    let result = loads::during(look_and_rest, work);
    look();
    let mut by_node = HashMap::<_, u64>::new();
    for (socket, bytes) in latest.into_inner().unwrap() {
        *by_node.entry(socket.1.clone()).or_default() += bytes - before.get(&socket).unwrap_or(&0);
    }
    let mut bytes = Vec::from_iter(by_node.into_values());
    bytes.sort_unstable();
    (result, bytes)
}

/// When the nodes sent each write of a report. A watch on a busy API server would see them in bunches.
#[derive(Clone, Default)]
pub struct ReportWrites(Arc<Mutex<Vec<Instant>>>);

impl ReportWrites {
    pub fn counting(&self, client: kube::Client) -> kube::Client {
        let times = self.0.clone();
        let namespace = client.default_namespace().to_owned();
        let send = move |request: Request<kube::client::Body>| {
            if request.method() != "GET" && request.uri().path().contains("/nodereports") {
                times.lock().unwrap().push(Instant::now());
            }
            let client = client.clone();
            async move { client.send(request).await }
        };
        kube::Client::new(tower::service_fn(send), namespace)
    }

    /// Waits until no report has been written for longer than a node waits with its news.
    pub fn settle(&self, nodes: usize) {
        let quiet = Duration::from_millis(1500) + Duration::from_millis(1) * nodes as u32;
        let asked = Instant::now();
        while self.0.lock().unwrap().last().map_or(asked, |last| asked.max(*last)).elapsed() < quiet {
            sleep(Duration::from_millis(100));
        }
    }

    /// How many there were since then, and the most within one second.
    pub fn since(&self, start: Instant) -> (usize, usize) {
        let times = self.0.lock().unwrap();
        let times = &times[times.partition_point(|time| *time < start)..];
        let within_a_second = |(index, first): (usize, &Instant)| {
            times[index..].partition_point(|it| *it < *first + Duration::from_secs(1))
        };
        (times.len(), times.iter().enumerate().map(within_a_second).max().unwrap_or(0))
    }
}

/// Has an ordinary service account write ten times a second during the work, and also returns the p99 of that.
pub fn beside_another_client<R>(scene: &Scene, work: impl FnOnce() -> R) -> (R, Duration) {
    let own = scene.config_map("other", &[]);
    own.grant(&scene.namespace, "patch", "configmaps");
    let tokens = format!("/api/v1/namespaces/{}/serviceaccounts/default/token", scene.namespace);
    let token = api::text(&api::create(&tokens, &json!({"spec": {}}))["status"]["token"]);
    let other = Admin(RUNTIME.block_on(client("127.0.0.1", &token)));
    let write =
        || RUNTIME.block_on(other.send("PATCH", &own.path(), &json!({"data": {"a": fastrand::u64(..).to_string()}})));
    retry(|| write().map_err(|error| error.to_string()));
    let times = Mutex::new(Vec::new());
    let timed = || {
        let sent = Instant::now();
        retry(|| write().map_err(|error| error.to_string()));
        times.lock().unwrap().push(sent.elapsed());
        sleep(OTHER_CLIENTS_PAUSE);
    };
    let result = loads::during(timed, work);
    (result, percentile(times.into_inner().unwrap(), 99))
}

pub fn controllers_peak_mib() -> f64 {
    let peak = |pid: u32| {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next()?.parse().ok()).unwrap()
    };
    let replicas = controller::replicas("controller");
    assert!(replicas.iter().all(|replica| replica.restarts() == 0), "a replica of the controller has restarted");
    replicas.iter().map(|replica| peak(replica.pid().unwrap())).fold(0.0, f64::max) / 1024.0
}
