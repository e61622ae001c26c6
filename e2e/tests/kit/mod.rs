//! What the tests are written with.

pub mod api;
pub mod cex;
mod config_map;
pub mod controller;
pub mod csi;
pub mod driver;
pub mod injector;
pub mod loads;
pub mod manual;
pub mod node;
mod pod;
mod pod_spec;
mod process;
pub mod rollouts;
mod scene;
pub mod webhook;
mod workload;

use std::fmt::Debug;
use std::io::Write;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

pub use config_map::ConfigMap;
pub use pod::Pod;
pub use pod_spec::PodSpec;
pub use process::Process;
pub use scene::Scene;
pub use workload::Workload;

pub const FOLLOW: &str = "keepCurrentAlways=true";
pub const CSI_CM: &str = match option_env!("CARGO_BIN_EXE_csi-cm") {
    Some(built) => built,
    None => "csi-cm",
};
pub const MIB: usize = 1 << 20;

/// Far more than anything takes. It only decides when a failing test gives up.
pub const PATIENCE: Duration = Duration::from_secs(150);

/// Waits for `attempt` to succeed. Its last error says what was seen instead.
#[track_caller]
pub fn retry_within<T>(patience: Duration, mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let (started, mut pause) = (Instant::now(), Duration::from_millis(10));
    loop {
        match attempt() {
            Ok(result) => return result,
            Err(seen) if started.elapsed() > patience => {
                panic!("gave up after {patience:?}: {}", &seen[..seen.floor_char_boundary(2000)])
            }
            Err(_) => std::thread::sleep(pause),
        }
        pause = (pause * 2).min(Duration::from_millis(250));
    }
}

#[track_caller]
pub fn retry<T>(attempt: impl FnMut() -> Result<T, String>) -> T {
    retry_within(PATIENCE, attempt)
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    retry(|| holds().then_some(()).ok_or_else(|| format!("waiting until {what}")));
}

#[track_caller]
pub fn wait_for<T: PartialEq + Debug>(expected: T, mut look: impl FnMut() -> T) {
    retry(|| match look() {
        seen if seen == expected => Ok(()),
        seen => Err(format!("expected {expected:.500?}, saw {seen:?}")),
    });
}

/// The command's output, or what it said when it failed.
pub fn try_run(command: &[&str], input: &str) -> Result<String, String> {
    let pipe = Stdio::piped;
    let mut child =
        Command::new(command[0]).args(&command[1..]).stdin(pipe()).stdout(pipe()).stderr(pipe()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    if output.status.success() {
        Ok(text(&output.stdout))
    } else {
        Err(format!("{command:?}: {}", text(&output.stderr)))
    }
}

#[track_caller]
pub fn run(command: &[&str]) -> String {
    try_run(command, "").unwrap()
}

/// Busybox starts far sooner than curl, and this is polled.
pub fn http_get(address: &str, path: &str) -> Result<String, String> {
    try_run(
        &["busybox", "timeout", "2", "busybox", "wget", "-Y", "off", "-qO-", &format!("http://{address}{path}")],
        "",
    )
}

#[track_caller]
pub fn wait_for_rollout(namespace: &str, kind_and_name: &str) {
    run(&["kubectl", "--namespace", namespace, "rollout", "status", kind_and_name, "--timeout=150s"]);
}

/// The command as a workstation has it.
pub fn csi_cm(arguments: &str, input: &str) -> Result<String, String> {
    try_run(&[CSI_CM].into_iter().chain(arguments.split_whitespace()).collect::<Vec<_>>(), input)
}

/// Undoes a change to the cluster when dropped, also if the test fails.
pub struct Undo(Option<Box<dyn FnOnce()>>);

impl Undo {
    pub fn with(undo: impl FnOnce() + 'static) -> Self {
        Self(Some(Box::new(undo)))
    }
}

impl Drop for Undo {
    fn drop(&mut self) {
        // A second panic must not take the other tests with it.
        let undo = self.0.take().map(std::panic::AssertUnwindSafe).unwrap();
        let undone = std::panic::catch_unwind(undo).is_ok();
        assert!(undone || std::thread::panicking(), "the cluster could not be put back");
    }
}

/// Reads `a=1 b=2`. An underscore in a value stands for a space.
pub fn attributes(text: &str) -> std::collections::BTreeMap<String, String> {
    let pairs = text.split_whitespace().map(|pair| pair.split_once('=').unwrap());
    pairs.map(|(name, value)| (name.into(), value.replace('_', " "))).collect()
}
