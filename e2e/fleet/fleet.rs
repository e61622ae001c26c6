//! The hollow nodes, each with one pod of a DaemonSet that follows the same ConfigMaps, and as many bare watches.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use axum::http::Request;
use csi_cm::hollow::{self, HollowNode, HollowVolume};
use futures::future::join_all;
use futures::{AsyncReadExt, StreamExt, stream};
use kube::config::AuthInfo;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::board::{Board, TAG_LENGTH, value};
use crate::kit::{ConfigMap, FOLLOW, PodSpec, Scene, Undo, api, attributes, csi_cm, node, run};
use crate::kubelets::{Admin, LABEL, node_name};
use crate::meters::ReportWrites;

pub const KIB: usize = 1024;
pub const KEY: &str = "value";
/// The second byte of each node's address for the API server, and of each bare watch's.
pub const NODES_NETWORK: u8 = 1;
const FLOORS_NETWORK: u8 = 2;
/// The kubelet's pause after a mount has failed doubles from the first of these to the second.
const MOUNT_RETRY: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(122));

/// The nodes and the bare watches have threads apart from those that measure.
static NODES: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

pub struct Fleet {
    pub scene: Scene,
    pub admin: Admin,
    /// The one that is edited.
    pub config_map: ConfigMap,
    pub board: Arc<Board>,
    /// In the nodes' order.
    pub pods: Vec<Value>,
    pub report_writes: ReportWrites,
    config_maps: usize,
    tokens: Vec<String>,
    silent: Arc<AtomicUsize>,
    false_successes: AtomicUsize,
}

/// As many bare watches as there are nodes, each with a connection of its own. They end when this is dropped.
pub struct Floor {
    config_map: ConfigMap,
    board: Arc<Board>,
    _watches: Vec<tokio_util::task::AbortOnDropHandle<()>>,
}

/// The API server listens on all addresses of the loopback network. Each node calls its own, by which the kernel counts
/// its bytes, and cuts it off.
pub fn address(network: u8, number: usize) -> String {
    format!("127.{network}.{}.{}", number / 250, 1 + number % 250)
}

pub async fn client(address: &str, token: &str) -> kube::Client {
    static CONFIG: tokio::sync::OnceCell<kube::Config> = tokio::sync::OnceCell::const_new();
    let mut config = CONFIG.get_or_init(async || kube::Config::infer().await.unwrap()).await.clone();
    config.cluster_url = format!("https://{address}:6443").parse().unwrap();
    config.tls_server_name = Some("127.0.0.1".into());
    config.default_namespace = "csi-cm".into();
    config.auth_info = AuthInfo::default();
    config.auth_info.token = Some(token.to_owned().into());
    HollowNode::client(config).unwrap()
}

/// Makes the ConfigMaps, of which the first is returned, and describes a pod that follows them all.
pub fn workload(scene: &Scene, config_maps: usize) -> (ConfigMap, PodSpec) {
    let mut all =
        Vec::from_iter((0..config_maps).map(|n| scene.config_map(&format!("c{n}"), &[(KEY, &value("", KIB))])));
    let mut pod =
        scene.pod("app").container("readinessProbe", json!({"exec": {"command": ["true"]}, "periodSeconds": 1}));
    for config_map in &all {
        pod = pod.read_only(&config_map.name, &format!("configMap={} {FOLLOW}", config_map.name));
    }
    (all.swap_remove(0), pod)
}

impl Fleet {
    /// Makes all objects, and starts no driver yet.
    pub fn prepare(nodes: usize, config_maps: usize) -> Self {
        let scene = Scene::alone();
        // At their usual pace, they would take minutes to place the pods.
        for part in ["kube-controller-manager", "kube-scheduler"] {
            node::cluster(&["stop", part]);
            node::cluster(&["start", part, "--kube-api-qps=300", "--kube-api-burst=300"]);
        }
        let admin = Admin::new();
        let silent = Arc::default();
        admin.register(nodes, &silent);
        let tokens = admin.tokens(&admin.start_pods("csi-cm", "app.kubernetes.io/component=node", nodes));
        let (config_map, pod) = workload(&scene, config_maps);
        let pod = pod.spec("nodeName", Value::Null).spec("nodeSelector", json!({LABEL: "true"}));
        pod.spec("tolerations", json!([{"operator": "Exists"}])).workload("DaemonSet", 0, json!({}));
        let pods = admin.start_pods(&scene.namespace, "app=app", nodes);
        Self {
            report_writes: ReportWrites::default(),
            board: Board::new(nodes).into(),
            false_successes: 0.into(),
            scene,
            admin,
            config_map,
            pods,
            config_maps,
            tokens,
            silent,
        }
    }

    pub fn size(&self) -> usize {
        self.pods.len()
    }

    /// Starts all drivers at once, and returns when all volumes are mounted. A mount that fails is repeated, as by a kubelet.
    pub fn start(&self, programs_read: bool) {
        let nodes = self.pods.iter().zip(&self.tokens).enumerate().map(|(number, (pod, token))| {
            let pod = ["namespace", "name", "uid"].map(|field| api::text(&pod["metadata"][field]));
            let (token, board, config_maps) = (token.clone(), self.board.clone(), self.config_maps);
            let report_writes = self.report_writes.clone();
            NODES.spawn(async move {
                let client = report_writes.counting(client(&address(NODES_NETWORK, number), &token).await);
                let node = hollow::start(client, &node_name(number));
                let mount = async |index: usize| {
                    let name = format!("c{index}");
                    let attributes = attributes(&format!("configMap={name} {FOLLOW}")).into_iter().collect();
                    let volume = HollowVolume { pod: pod.clone(), name, attributes, is_read: programs_read };
                    let board = (index == 0).then(|| board.clone());
                    let show = move |content: &[u8]| board.iter().for_each(|board| board.note(number, content));
                    let mut pause = MOUNT_RETRY.0;
                    while node.mount(volume.clone(), show.clone()).await.is_err() {
                        tokio::time::sleep(pause).await;
                        pause = MOUNT_RETRY.1.min(2 * pause);
                    }
                };
                join_all((0..config_maps).map(mount)).await;
                // It lasts as long as the process.
                std::mem::forget(node);
            })
        });
        NODES.block_on(join_all(nodes)).into_iter().for_each(Result::unwrap);
    }

    /// Returns the value, and when its request began.
    pub fn edit(&self, word: &str, size: usize) -> (String, Instant) {
        edit(&self.config_map, word, size)
    }

    /// Runs `csi-cm wait` for this value, and counts a success while a node lacks it.
    pub fn wait(&self, value: &str, options: &str) -> Result<String, String> {
        let verdict = csi_cm(&format!("wait configmap/c0 -n {} {options}", self.scene.namespace), "");
        self.false_successes
            .fetch_add(usize::from(verdict.is_ok() && self.board.lacking(value) > 0), Ordering::Relaxed);
        verdict
    }

    pub fn false_successes(&self) -> usize {
        self.false_successes.load(Ordering::Relaxed)
    }

    /// Drops all packets of the first so many nodes, and their heartbeats, until the result is dropped.
    pub fn cut_off(&self, count: usize) -> Undo {
        let rules = move |action: &str| {
            for (number, side) in (0..count).flat_map(|number| [(number, "-s"), (number, "-d")]) {
                run(&["iptables", action, "INPUT", side, &address(NODES_NETWORK, number), "-j", "DROP"]);
            }
        };
        rules("-I");
        self.silent.store(count, Ordering::Relaxed);
        let silent = self.silent.clone();
        Undo::with(move || {
            silent.store(0, Ordering::Relaxed);
            rules("-D");
        })
    }

    pub fn floor(&self) -> Floor {
        let first = value("", KIB);
        let config_map = self.scene.config_map(&format!("floor-{}", fastrand::u32(..)), &[(KEY, &first)]);
        let board = Arc::new(Board::new(self.size()));
        let ConfigMap { namespace, name } = &config_map;
        let path = format!(
            "/api/v1/namespaces/{namespace}/configmaps?watch=1&resourceVersion=0&fieldSelector=metadata.name={name}"
        );
        #[expect(clippy::async_yields_async, reason = "the handle keeps the watch open")]
        let open = async |(number, token): (usize, &String)| {
            let client = client(&address(FLOORS_NETWORK, number), token).await;
            let request = Request::get(&path).header("accept", "application/vnd.kubernetes.protobuf").body(Vec::new());
            let events = client.send(request.unwrap().map(Into::into)).await.unwrap().into_body();
            tokio_util::task::AbortOnDropHandle::new(tokio::spawn(receive(client, events, number, board.clone())))
        };
        let _watches = NODES.block_on(stream::iter(self.tokens.iter().enumerate()).map(open).buffered(16).collect());
        board.last_arrival(&first, 0);
        Floor { config_map, board, _watches }
    }
}

/// Only takes in the bytes of each event. No node can have an edit sooner.
async fn receive(_connection: kube::Client, events: kube::client::Body, number: usize, board: Arc<Board>) {
    use futures::TryStreamExt;
    use http_body_util::BodyExt;
    let mut events = events.into_data_stream().map_err(std::io::Error::other).into_async_read();
    let mut length = [0; 4];
    while events.read_exact(&mut length).await.is_ok() {
        let mut event = vec![0; u32::from_be_bytes(length) as usize];
        if events.read_exact(&mut event).await.is_err() {
            return;
        }
        // The key's field and the value's begin like this. The value's length follows, whose last byte is below 128.
        let head = [b"\x0a\x05", KEY.as_bytes(), b"\x12"].concat();
        let rest = &event[event.windows(head.len()).position(|bytes| bytes == head).unwrap() + head.len()..];
        board.note(number, &rest[rest.iter().position(u8::is_ascii).unwrap() + 1..][..TAG_LENGTH]);
    }
}

fn edit(config_map: &ConfigMap, word: &str, size: usize) -> (String, Instant) {
    let value = value(word, size);
    let sent = Instant::now();
    config_map.set(KEY, &value);
    (value, sent)
}

impl Floor {
    pub fn edit(&self, size: usize) -> (String, Instant) {
        edit(&self.config_map, "", size)
    }

    /// From sending an edit of this size until the last watch has it.
    pub fn time(&self, size: usize) -> Duration {
        let (value, sent) = self.edit(size);
        self.board.last_arrival(&value, 0) - sent
    }
}
