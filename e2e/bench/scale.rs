//! More volumes than a node has pods. They are published through the driver's socket, one after another.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::clock::{Arrivals, Editor, Floor, KEY, KIB, runtime, text};
use crate::kit::csi::proto::NodePublishVolumeRequest;
use crate::kit::csi::proto::node_client::NodeClient;
use crate::kit::*;
use crate::process::{fresh_driver, resident_mib};
use crate::report::{Paired, Report, Samples};

/// They are unpublished when this is dropped.
pub struct Volumes<'a> {
    host: &'a Pod,
    published: Vec<NodePublishVolumeRequest>,
}

impl<'a> Volumes<'a> {
    pub fn of(host: &'a Pod) -> Self {
        Self { host, published: Vec::new() }
    }

    pub fn publish(
        &mut self,
        count: usize,
        read_only: bool,
        pause: Duration,
        attributes: impl Fn(usize) -> String,
    ) -> Samples {
        let runtime = runtime();
        let first = self.published.len();
        let mut driver = runtime.block_on(NodeClient::connect(csi::SOCKET)).unwrap();
        let request = |n| NodePublishVolumeRequest {
            readonly: read_only,
            ..csi::request(self.host, &format!("v{n}"), &attributes(n))
        };
        self.published.extend((first..first + count).map(request));
        let publish = |request: &NodePublishVolumeRequest| {
            std::thread::sleep(pause);
            let started = Instant::now();
            runtime.block_on(driver.node_publish_volume(request.clone())).unwrap();
            started.elapsed()
        };
        Samples(self.published[first..].iter().map(publish).collect())
    }

    /// Fifty publishes, and then as many reads.
    fn publish_in_turn_with_reads(
        &mut self,
        count: usize,
        read: &ConfigMap,
        times: &mut Paired,
        attributes: impl Fn(usize) -> String,
    ) {
        let editor = Editor::new();
        for _ in 0..count / 50 {
            times.work.0.extend(self.publish(50, false, Duration::ZERO, &attributes).0);
            times.floor.0.extend((0..50).map(|_| editor.read(read)));
        }
    }

    fn folders(&self) -> Vec<PathBuf> {
        self.published.iter().map(|request| request.target_path.clone().into()).collect()
    }
}

impl Drop for Volumes<'_> {
    fn drop(&mut self) {
        for request in &self.published {
            csi::unpublish(request).unwrap();
            std::fs::remove_dir(PathBuf::from(&request.target_path).parent().unwrap()).unwrap();
        }
    }
}

pub fn thousand_private(report: &mut Report) {
    let scene = Scene::alone();
    let config = scene.config_map("c", &[(KEY, &text(KIB))]);
    // `csi-cm wait` takes the rows of a pod without any CSI volume for those of a pod that is gone.
    scene.config_map("own", &[]);
    let host = scene.pod("host").volume("own", "configMap=own").start();
    let driver = fresh_driver();
    let follows = |_| format!("configMap=c {FOLLOW}");
    let editor = Editor::new();
    let mut alone = Paired::default();
    for _ in 0..200 {
        std::thread::sleep(Duration::from_millis(50));
        alone.floor.0.push(editor.read(&config));
        alone.work.0.extend(Volumes::of(&host).publish(1, false, Duration::from_millis(50), follows).0);
    }
    report.ratio("One publish, alone; the floor is one API read", &alone, 3.0);

    let mut volumes = Volumes::of(&host);
    let mut back_to_back = Paired::default();
    volumes.publish_in_turn_with_reads(1000, &config, &mut back_to_back, follows);
    report.peer("One of 1,000 publishes, back to back; the floor is one API read", &back_to_back);
    let times = Floor::new(&scene).against_volumes(&config, &volumes.folders(), KIB, 100, 300);
    report.ratio("To the last of 1,000 private volumes", &times, 8.0);
    report.figure("Resident memory, 1,000 volumes, after those edits", resident_mib(driver), "MiB", Some(25.0));
    report.bar("csi-cm, 1,000 writable volumes", &times.work);

    let arrivals = Arrivals::in_all(&volumes.folders());
    let wait = |_| {
        // A node reports at once only after a quiet second.
        std::thread::sleep(Duration::from_millis(1100));
        editor.set(&config, KEY, &text(KIB));
        csi_cm(&format!("wait configmap/c -n {}", scene.namespace), "").unwrap();
        Instant::now().saturating_duration_since(arrivals.next())
    };
    report.times(
        "From the last of those to `csi-cm wait` returning",
        &Samples((0..30).map(wait).collect()),
        Some(250.0),
    );
}

pub fn thousand_read_only(report: &mut Report) {
    let scene = Scene::alone();
    let config = scene.config_map("c", &[(KEY, &text(KIB))]);
    let host = csi::host(&scene);
    let mut volumes = Volumes::of(&host);
    volumes.publish(1000, true, Duration::ZERO, |_| format!("configMap=c {FOLLOW}"));
    let times = Floor::new(&scene).against_volumes(&config, &volumes.folders(), KIB, 100, 300);
    report.ratio("To the last of 1,000 read-only volumes", &times, 8.0);
    report.bar("csi-cm, 1,000 read-only volumes", &times.work);
}

pub fn thousand_sources(report: &mut Report) {
    let scene = Scene::alone();
    let configs: Vec<_> = (0..1000).map(|n| scene.config_map(&format!("c{n}"), &[(KEY, &text(KIB))])).collect();
    let host = csi::host(&scene);
    let driver = fresh_driver();
    let floor = Floor::new(&scene);
    let mut volumes = Volumes::of(&host);
    let mut times = Paired::default();
    for (count, more, target) in [("250", 250, None), ("500", 250, None), ("1,000", 500, Some(30.0))] {
        volumes.publish_in_turn_with_reads(more, &configs[0], &mut times, |n| format!("configMap=c{n} {FOLLOW}"));
        report.figure(
            &format!("Resident memory, {count} volumes of as many ConfigMaps"),
            resident_mib(driver),
            "MiB",
            target,
        );
    }
    report.peer("One of those publishes; the floor is one API read", &times);
    let folders = volumes.folders();
    report.ratio(
        "Edit to file, for one of those",
        &floor.against_volumes(&configs[500], &folders[500..501], KIB, 300, 15),
        1.15,
    );
    configs.iter().for_each(|config| config.set(KEY, &config.name));
    for (config, folder) in configs.iter().zip(folders) {
        wait_for(config.name.clone(), || std::fs::read_to_string(folder.join(KEY)).unwrap());
    }
}
