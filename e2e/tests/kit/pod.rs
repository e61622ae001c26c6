//! A real pod.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{api, attributes, retry, try_run, wait_for, wait_until};

pub struct PodSpec {
    namespace: String,
    object: Value,
}

impl PodSpec {
    pub(super) fn new(namespace: &str, name: &str) -> Self {
        let container = json!({"name": "app", "image": "busybox:1", "command": ["sh", "-c", "trap exit TERM; sleep infinity & wait"], "volumeMounts": []});
        let spec = json!({"nodeName": "node1", "dnsPolicy": "Default", "automountServiceAccountToken": false, "containers": [container], "volumes": []});
        Self { namespace: namespace.into(), object: json!({"metadata": {"name": name}, "spec": spec}) }
    }

    /// A csi-cm volume, mounted at `/<name>`.
    pub fn volume(self, name: &str, text: &str) -> Self {
        self.any_volume(name, "csi", json!({"driver": "csi-cm", "volumeAttributes": attributes(text)}))
    }

    pub fn read_only(self, name: &str, text: &str) -> Self {
        self.volume(name, text).csi("readOnly", true)
    }

    pub fn any_volume(mut self, name: &str, kind: &str, source: Value) -> Self {
        self.object["spec"]["volumes"].as_array_mut().unwrap().push(json!({"name": name, kind: source}));
        self.mount(json!({"name": name, "mountPath": format!("/{name}")}))
    }

    /// Sets an attribute of the last volume, to any text.
    pub fn attribute(mut self, name: &str, value: &str) -> Self {
        let volume = self.object["spec"]["volumes"].as_array_mut().unwrap().last_mut().unwrap();
        volume["csi"]["volumeAttributes"][name] = value.into();
        self
    }

    /// Sets a field of the last volume's `csi`.
    pub fn csi(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.object["spec"]["volumes"].as_array_mut().unwrap().last_mut().unwrap()["csi"][field] = value.into();
        self
    }

    pub fn mount(mut self, mount: Value) -> Self {
        self.object["spec"]["containers"][0]["volumeMounts"].as_array_mut().unwrap().push(mount);
        self
    }

    /// Asks for one device of this set. Off IBM Z, sysfs has no places for the plugin's mounts, so volumes make them.
    pub fn device(mut self, set: &str) -> Self {
        self.object["spec"]["containers"][0]["resources"] = json!({"limits": {format!("cex.s390.ibm.com/{set}"): 1}});
        for name in ["bus", "devices"] {
            self.object["spec"]["volumes"].as_array_mut().unwrap().push(json!({"name": name, "emptyDir": {}}));
            self = self.mount(json!({"name": name, "mountPath": format!("/sys/{name}")}));
        }
        self
    }

    /// As the Pod Security profile of that name demands.
    pub fn restricted(mut self) -> Self {
        self.object["spec"]["containers"][0]["securityContext"] =
            json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
        self.spec(
            "securityContext",
            json!({"runAsNonRoot": true, "runAsUser": 1000, "seccompProfile": {"type": "RuntimeDefault"}}),
        )
    }

    pub fn command(mut self, script: &str) -> Self {
        self.object["spec"]["containers"][0]["command"] = json!(["sh", "-c", script]);
        self
    }

    /// Turns the container into an init container.
    pub fn while_initialising(mut self) -> Self {
        let containers = self.object["spec"]["containers"].take();
        self.spec("initContainers", containers).spec("containers", json!([{"name": "later", "image": "busybox:1"}]))
    }

    pub fn spec(mut self, field: &str, value: Value) -> Self {
        self.object["spec"][field] = value;
        self
    }

    /// As a Deployment of one, which the scheduler places.
    pub fn deploy(mut self) {
        self.object["spec"]["nodeName"].take();
        let (metadata, labels) = (self.object["metadata"].take(), json!({"app": "deployed"}));
        let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": self.object["spec"]}});
        api::create(
            &format!("/apis/apps/v1/namespaces/{}/deployments", self.namespace),
            &json!({"metadata": metadata, "spec": spec}),
        );
    }

    pub fn create(self) -> Pod {
        let created = api::create(&format!("/api/v1/namespaces/{}/pods", self.namespace), &self.object);
        Pod::existing(&self.namespace, &api::text(&created["metadata"]["name"]))
    }

    #[track_caller]
    pub fn start(self) -> Pod {
        let pod = self.create();
        pod.wait_until_running();
        pod
    }
}

pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

impl Pod {
    pub fn existing(namespace: &str, name: &str) -> Self {
        let mut pod = Self { namespace: namespace.into(), name: name.into(), uid: String::new() };
        pod.uid = api::text(&pod.object()["metadata"]["uid"]);
        pod
    }

    /// The pod of a DaemonSet that has the namespace to itself.
    pub fn only_one_in(namespace: &str) -> Self {
        retry(|| match &api::list(&format!("/api/v1/namespaces/{namespace}/pods"))[..] {
            [only] if only["metadata"]["deletionTimestamp"].is_null() => {
                Ok(Self::existing(namespace, &api::text(&only["metadata"]["name"])))
            }
            pods => Err(format!("{} pods in {namespace}, or one that is ending", pods.len())),
        })
    }

    pub fn address(&self) -> Result<String, String> {
        self.object()["status"]["podIP"].as_str().map(String::from).ok_or(format!("pod {} has no address", self.name))
    }

    pub fn http_get(&self, port: u16, path: &str) -> Result<String, String> {
        try_run(
            &[
                "busybox",
                "timeout",
                "2",
                "busybox",
                "wget",
                "-qO-",
                &format!("http://{}:{port}{path}", self.address()?),
            ],
            "",
        )
    }

    pub fn metric(&self, port: u16, name_and_labels: &str) -> Option<u64> {
        let metrics = retry(|| self.http_get(port, "/metrics"));
        metrics.lines().find_map(|line| line.strip_prefix(name_and_labels)?.strip_prefix(' ')?.parse().ok())
    }

    pub fn log(&self) -> String {
        retry(|| try_run(&["kubectl", "--namespace", &self.namespace, "logs", &self.name], ""))
    }

    /// The lines that have all these words.
    pub fn log_lines(&self, words: &[&str]) -> usize {
        self.log().lines().filter(|line| words.iter().all(|word| line.contains(word))).count()
    }

    #[track_caller]
    pub fn wait_for_log(&self, words: &[&str]) {
        wait_until(&format!("the log has {words:?}"), || self.log_lines(words) > 0);
    }

    fn api_path(&self) -> String {
        format!("/api/v1/namespaces/{}/pods/{}", self.namespace, self.name)
    }

    pub fn object(&self) -> Value {
        api::get(&self.api_path())
    }

    /// The first process of its container, if that is running. It is found without the API server.
    pub fn pid(&self) -> Option<u32> {
        fs::read_dir("/run/containerd/io.containerd.runtime.v2.task/k8s.io").ok()?.flatten().find_map(|task| {
            let config = fs::read_to_string(task.path().join("config.json")).ok()?;
            (config.contains(&self.uid) && config.contains(r#""io.kubernetes.cri.container-type":"container""#))
                .then_some(())?;
            let pid = fs::read_to_string(task.path().join("init.pid")).ok()?.parse().ok()?;
            // Until it has started, the process is still runc.
            let program = fs::read_link(format!("/proc/{pid}/exe")).ok()?;
            (program.ends_with("busybox") || program.ends_with("csi-cm")).then_some(pid)
        })
    }

    #[track_caller]
    pub fn wait_until_running(&self) {
        wait_until(&format!("pod {} runs", self.name), || self.pid().is_some());
    }

    /// The path by which this process sees what the container sees at `path`.
    #[track_caller]
    pub fn path(&self, path: &str) -> PathBuf {
        format!("/proc/{}/root{path}", retry(|| self.pid().ok_or(format!("pod {} does not run", self.name)))).into()
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    #[track_caller]
    pub fn wait_for(&self, path: &str, content: &str) {
        let path = self.path(path);
        wait_for(Some(content.to_owned()), || fs::read_to_string(&path).ok());
    }

    /// The names in the folder, but for those of the `..data` layout.
    pub fn names(&self, folder: &str) -> Vec<String> {
        let names =
            fs::read_dir(self.path(folder)).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let mut names: Vec<_> = names.filter(|name| !name.starts_with("..")).collect();
        names.sort();
        names
    }

    /// Runs a script in the container, as its user and in its cgroup, as `kubectl exec` would. Going straight to
    /// the runtime also works while the API server is away.
    pub fn try_sh(&self, script: &str) -> Result<String, String> {
        self.try_exec(&["sh", "-ec", script])
    }

    pub fn try_exec(&self, command: &[&str]) -> Result<String, String> {
        let pid = retry(|| self.pid().ok_or(format!("pod {} does not run", self.name)));
        let groups = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
        let container = groups.lines().find_map(|line| line.split_once("/k8s.io/")).unwrap().1;
        try_run(&[&["runc", "--root", "/run/containerd/runc/k8s.io", "exec", container], command].concat(), "")
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.try_sh(script).unwrap()
    }

    /// Leaves the script running in the background.
    #[track_caller]
    pub fn spawn(&self, script: &str) {
        self.sh(&format!("( {script} ) </dev/null >/tmp/background.log 2>&1 &"));
    }

    /// Has the kubelet look at the pod, and its built-in volumes, without waiting for its next round.
    pub fn nudge(&self) {
        api::patch(&self.api_path(), &json!({"metadata": {"annotations": {"nudge": fastrand::u64(..).to_string()}}}));
    }

    pub fn begin_deleting(&self) {
        api::delete(&self.api_path());
    }

    /// The object goes only after its volumes are unpublished.
    #[track_caller]
    pub fn delete(&self) {
        self.begin_deleting();
        wait_until(&format!("pod {} is gone", self.name), || self.object().is_null());
    }

    pub fn events(&self, reason: &str) -> Vec<Value> {
        api::list(&format!(
            "/api/v1/namespaces/{}/events?fieldSelector=involvedObject.uid={},reason={reason}",
            self.namespace, self.uid
        ))
    }

    /// Returns the message of an event that has all these words.
    #[track_caller]
    pub fn wait_for_event(&self, reason: &str, words: &[&str]) -> String {
        retry(|| {
            let messages: Vec<_> = self.events(reason).iter().map(|event| api::text(&event["message"])).collect();
            let found = messages.iter().find(|message| words.iter().all(|word| message.contains(word)));
            found.cloned().ok_or(format!("no {reason} event with {words:?} among {messages:?}"))
        })
    }

    pub fn volume_id(&self, volume: &str) -> String {
        format!("csi-{}", hex::encode(Sha256::digest(format!("{}{volume}", self.uid))))
    }

    /// Where the kubelet has the volume mounted.
    pub fn target(&self, volume: &str) -> PathBuf {
        format!("/var/lib/kubelet/pods/{}/volumes/kubernetes.io~csi/{volume}/mount", self.uid).into()
    }

    /// Where the driver keeps the volume's record and journal.
    pub fn state(&self, volume: &str) -> PathBuf {
        PathBuf::from(super::driver::VOLUMES).join(self.volume_id(volume))
    }

    /// Waits until the driver has seen an edit with these bytes.
    #[track_caller]
    pub fn wait_until_on_disk(&self, volume: &str, edit: &str) {
        let journal = self.state(volume).join("journal");
        wait_until("the edit is on disk", || {
            String::from_utf8_lossy(&fs::read(&journal).unwrap_or_default()).contains(edit)
        });
    }
}
