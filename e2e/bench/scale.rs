//! More volumes than a node has pods. They are published through the driver's socket, one after another.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::clock::{Arrivals, Editor, Floor, KEY, KIB, runtime, text};
use crate::kit::csi::proto::NodePublishVolumeRequest;
use crate::kit::csi::proto::node_client::NodeClient;
use crate::kit::*;
use crate::process::{fresh_driver, resident_mib};
use crate::report::{Report, Samples};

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
        let (runtime, first) = (runtime(), self.published.len());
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

fn seconds(times: &[Duration]) -> f64 {
    times.iter().sum::<Duration>().as_secs_f64()
}

pub fn thousand_private(report: &mut Report) {
    let scene = Scene::alone();
    let (config, host, driver) = (scene.config_map("c", &[(KEY, &text(KIB))]), csi::host(&scene), fresh_driver());
    let follows = |_| format!("configMap=c {FOLLOW}");
    let alone = |_| Volumes::of(&host).publish(1, false, Duration::from_millis(50), follows).0[0];
    report.times("One publish, alone", &Samples((0..200).map(alone).collect()), Some(5.0));

    let mut volumes = Volumes::of(&host);
    let times = volumes.publish(1000, false, Duration::ZERO, follows);
    report.times("One publish, back to back", &times, Some(5.0));
    report.figure("Publish 110 volumes", seconds(&times.0[..110]), "s", Some(0.3));
    report.figure("Publish 1,000 volumes", seconds(&times.0), "s", Some(3.0));
    let times = Floor::new(&scene).against_volumes(&config, &volumes.folders(), KIB, 100, 300);
    report.ratio("To the last of 1,000 private volumes", &times, 8.0);
    report.figure("Resident memory, 1,000 volumes, after those edits", resident_mib(driver), "MiB", Some(25.0));
    report.bar("csi-cm, 1,000 writable volumes", &times.work);

    let (editor, arrivals) = (Editor::new(), Arrivals::in_all(&volumes.folders()));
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
    let (config, host) = (scene.config_map("c", &[(KEY, &text(KIB))]), csi::host(&scene));
    let mut volumes = Volumes::of(&host);
    volumes.publish(1000, true, Duration::ZERO, |_| format!("configMap=c {FOLLOW}"));
    let times = Floor::new(&scene).against_volumes(&config, &volumes.folders(), KIB, 300, 15);
    report.ratio("To the last of 1,000 read-only volumes", &times, 1.25);
    report.bar("csi-cm, 1,000 read-only volumes", &times.work);
}

pub fn thousand_sources(report: &mut Report) {
    let scene = Scene::alone();
    let configs: Vec<_> = (0..1000).map(|n| scene.config_map(&format!("c{n}"), &[(KEY, &text(KIB))])).collect();
    let (host, driver, floor) = (csi::host(&scene), fresh_driver(), Floor::new(&scene));
    let (mut volumes, mut took) = (Volumes::of(&host), 0.0);
    for (count, more) in [("250", 250), ("500", 250), ("1,000", 500)] {
        took += seconds(&volumes.publish(more, false, Duration::ZERO, |n| format!("configMap=c{n} {FOLLOW}")).0);
        report.figure(&format!("Publish {count} volumes of as many ConfigMaps"), took, "s", None);
        report.figure("Resident memory with those", resident_mib(driver), "MiB", None);
    }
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
