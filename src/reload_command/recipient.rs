//! The ways to tell a program.

use std::fs;
use std::io::Read;
use std::path::PathBuf;
use std::time::Duration;

use http_body_util::{BodyExt, Empty};
use hyper::body::Bytes;
use hyper::header::CONTENT_LENGTH;
use hyper::{Method, Request, Uri};
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::content::acknowledgement::LONGEST_ERROR;
use crate::content::document::decode;
use crate::content::text::{quoted, with_causes};

pub enum Recipient {
    Process(Process, Signal),
    Url { url: Uri, method: Method, patience: Duration },
}

pub enum Process {
    Child(Pid),
    InFile(PathBuf),
    Named(String),
}

/// Why a notice has to be repeated.
pub struct Failure {
    pub cause: String,
    /// The program's own words, if it has refused the content. They may quote a value, so they are not logged.
    pub refusal: Option<String>,
}

impl From<String> for Failure {
    fn from(cause: String) -> Self {
        Self { cause, refusal: None }
    }
}

impl Recipient {
    /// Whether the URL's port takes a connection, which a program that failed on its config would not.
    pub(super) async fn is_listening(&self) -> bool {
        let Self::Url { url, patience, .. } = self else { return false };
        let port = url.port_u16().unwrap_or(if url.scheme_str() == Some("https") { 443 } else { 80 });
        let connect = tokio::net::TcpStream::connect(format!("{}:{port}", url.host().unwrap_or_default()));
        matches!(tokio::time::timeout(*patience, connect).await, Ok(Ok(_)))
    }

    pub(super) async fn notify(&self) -> Result<(), Failure> {
        match self {
            Self::Process(process, signal) => {
                let pids = process.find()?;
                if let Some(pid) = pids.iter().find(|pid| would_end(**pid, *signal)) {
                    return Err(format!(
                        "process {pid} does not handle {signal} yet, and would end; if it never does, set --signal"
                    )
                    .into());
                }
                let send = |pid: &Pid| {
                    kill(*pid, *signal).map_err(|error| format!("process {pid} cannot be signalled: {error}"))
                };
                Ok(pids.iter().try_for_each(send)?)
            }
            Self::Url { url, method, patience } => {
                let called = tokio::time::timeout(*patience, call(url, method)).await;
                called.map_err(|_| format!("the URL did not answer within {patience:?}; raise --timeout"))?
            }
        }
    }
}

impl Process {
    fn find(&self) -> Result<Vec<Pid>, String> {
        match self {
            Self::Child(pid) => Ok(vec![*pid]),
            Self::InFile(path) => {
                let mut bytes = Vec::new();
                let read = fs::File::open(path).and_then(|file| file.take(4096).read_to_end(&mut bytes));
                read.map_err(|error| format!("cannot read {}: {error}", path.display()))?;
                // Zero and below would signal whole groups.
                let pid = decode(&bytes)
                    .ok()
                    .and_then(|text| text.split_whitespace().next()?.parse().ok())
                    .filter(|pid| *pid > 0);
                pid.map(|pid| vec![Pid::from_raw(pid)]).ok_or_else(|| format!("{} holds no process id", path.display()))
            }
            Self::Named(name) => {
                let pids = fs::read_dir("/proc").into_iter().flatten().flatten();
                let pids = pids.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Pid::from_raw);
                let named: Vec<_> = pids.filter(|pid| *pid != Pid::this() && is_named(*pid, name)).collect();
                // Workers have their master's name, and are its to tell.
                let parent = |pid: Pid| Status::of(pid).field("PPid:")?.parse().ok().map(Pid::from_raw);
                let is_master = |pid: &Pid| parent(*pid).is_some_and(|parent| !named.contains(&parent));
                let masters: Vec<_> = named.iter().copied().filter(is_master).collect();
                Some(masters).filter(|masters| !masters.is_empty()).ok_or_else(|| {
                    format!("no process is named {}; from another container, set shareProcessNamespace", quoted(name))
                })
            }
        }
    }
}

/// One reading of `/proc/PID/status`, so that its fields are of the same moment. It is empty if the process is gone.
struct Status(String);

impl Status {
    fn of(pid: Pid) -> Self {
        Self(String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/status")).unwrap_or_default()).into_owned())
    }

    fn field(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| Some(line.strip_prefix(name)?.trim()))
    }
}

/// The kernel keeps 15 bytes of a name, so a longer one is looked for in the command line.
fn is_named(pid: Pid, name: &str) -> bool {
    let command = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    let program = command.split(|byte| *byte == 0).next().and_then(|path| path.rsplit(|byte| *byte == b'/').next());
    !command.is_empty() && (program == Some(name.as_bytes()) || Status::of(pid).field("Name:") == Some(name))
}

/// A signal that asks for a reload ends a program that is still starting.
fn would_end(pid: Pid, signal: Signal) -> bool {
    let status = Status::of(pid);
    let has = |field, signal: Signal| {
        let mask = status.field(field).and_then(|mask| u128::from_str_radix(mask, 16).ok());
        mask.is_none_or(|mask| mask >> (signal as u32 - 1) & 1 == 1)
    };
    let below = |folder: &str| {
        fs::read_dir(format!("/proc/{pid}/{folder}")).into_iter().flatten().flatten().map(|entry| entry.path())
    };
    // A shell blocks every signal for a moment while it starts a command, which no one does to receive one.
    let blocks = || {
        let reads_signals =
            || below("fd").any(|file| fs::read_link(file).is_ok_and(|kind| kind.ends_with("anon_inode:[signalfd]")));
        has("SigBlk:", signal) && (!has("SigBlk:", Signal::SIGSEGV) || reads_signals())
    };
    // A thread that waits in sigwait(3) shows the signal as neither caught nor blocked.
    let waits = || {
        below("task")
            .any(|thread| fs::read_to_string(thread.join("wchan")).is_ok_and(|place| place.contains("sigtimedwait")))
    };
    matches!(signal, Signal::SIGHUP | Signal::SIGUSR1 | Signal::SIGUSR2)
        && !has("SigCgt:", signal)
        && !blocks()
        && !waits()
}

async fn call(url: &Uri, method: &Method) -> Result<(), Failure> {
    let request = Request::builder().method(method).uri(url).header(CONTENT_LENGTH, 0).body(Empty::<Bytes>::new());
    let (request, client) = (request.map_err(|error| error.to_string())?, Client::builder(TokioExecutor::new()));
    let response = if url.scheme_str() == Some("https") {
        let tls = HttpsConnectorBuilder::new()
            .with_provider_and_native_roots(crate::https::crypto_provider())
            .map_err(|error| format!("{error}; set SSL_CERT_FILE"))?;
        client.build(tls.https_only().enable_http1().build()).request(request).await
    } else {
        client.build_http().request(request).await
    };
    let response = response.map_err(|error| format!("the URL cannot be reached: {}", with_causes(&error)))?;
    let (status, mut body, mut words) = (response.status(), response.into_body(), Vec::new());
    if status.is_success() {
        return Ok(());
    }
    let cause = format!("the URL answered {status}");
    // Other codes tell of a wrong URL, or of a program that is not ready.
    if !matches!(status.as_u16(), 400 | 422 | 500) {
        return Err(cause.into());
    }
    while words.len() < LONGEST_ERROR
        && let Some(Ok(frame)) = body.frame().await
    {
        words.extend(frame.into_data().unwrap_or_default());
    }
    Err(Failure { refusal: Some(format!("{cause}: {}", String::from_utf8_lossy(&words))), cause })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The shell blocks all signals around each command that it starts, so its masks keep changing under the reader.
    #[test]
    fn a_busy_shell_without_a_handler_is_never_taken_for_ready() {
        let script = ["-c", "echo started; while :; do /bin/true; done"];
        let mut shell =
            std::process::Command::new("sh").args(script).stdout(std::process::Stdio::piped()).spawn().unwrap();
        shell.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        let pid = Pid::from_raw(shell.id().cast_signed());
        let misjudged = (0..5000).filter(|_| !would_end(pid, Signal::SIGHUP)).count();
        shell.kill().and_then(|()| shell.wait()).unwrap();
        assert_eq!(misjudged, 0);
    }
}
