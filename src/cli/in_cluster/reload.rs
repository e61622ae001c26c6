//! `csi-cm reload`.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use clap::{ArgGroup, Args};
use hyper::{Method, Uri};
use nix::sys::signal::Signal;

use crate::cli::daemon::{Logging, runtime, serve_until_stopped};
use crate::cli::flags::{Failure, duration};
use crate::reload_command::{Check, Child, Notifier, Process, Recipient};

#[derive(Args)]
#[command(group = ArgGroup::new("recipient").required(true).args(["program", "pid_file", "process", "url", "copy_to"]))]
pub struct Arguments {
    /// A file, or a folder with all below it; repeat it for more
    #[arg(long, required_unless_present = "copy_to", value_name = "PATH")]
    watch: Vec<PathBuf>,
    /// A command that must exit with 0 before the program is told; it is split as by a shell, and run without one
    #[arg(long, value_parser = words, value_name = "COMMAND")]
    check: Option<Words>,
    /// The signal to send
    #[arg(long, value_parser = signal, default_value = "HUP", conflicts_with = "url", value_name = "NAME")]
    signal: Signal,
    /// Signal the process whose id is in this file
    #[arg(long, value_name = "FILE")]
    pid_file: Option<PathBuf>,
    /// Signal the processes of this name, but not their workers
    #[arg(long, value_name = "NAME")]
    process: Option<String>,
    /// Call this URL, which must answer with 2xx
    #[arg(long, value_parser = url)]
    url: Option<Uri>,
    /// The method of that call
    #[arg(long, value_parser = |text: &str| text.to_uppercase().parse::<Method>(), default_value = "POST")]
    method: Method,
    /// How long the check and the call may each take
    #[arg(long, value_parser = duration, default_value = "30s", value_name = "DURATION")]
    timeout: Duration,
    /// Only copy csi-cm to this file, so that another container of the pod can run it
    #[arg(long, conflicts_with = "watch", value_name = "FILE")]
    copy_to: Option<PathBuf>,
    #[command(flatten)]
    logging: Logging,
    /// Run this program, signal it, and end as it does
    #[arg(last = true)]
    program: Vec<OsString>,
}

#[derive(Clone)]
struct Words(Vec<String>);

fn words(text: &str) -> Result<Words, String> {
    let words = shlex::split(text).filter(|words| !words.is_empty()).ok_or("write a command, and close its quotes")?;
    match words.iter().find(|word| ["&&", "||", "|", ";", ">", "<"].contains(&word.as_str())) {
        Some(operator) => Err(format!("{operator} needs a shell; write sh -c '...'")),
        None => Ok(Words(words)),
    }
}

fn signal(text: &str) -> Result<Signal, String> {
    let name = text.trim().to_uppercase();
    let named = || format!("SIG{}", name.strip_prefix("SIG").unwrap_or(&name)).parse();
    name.parse::<i32>()
        .map_or_else(|_| named(), Signal::try_from)
        .map_err(|_| "name a signal, such as HUP or USR1".into())
}

fn url(text: &str) -> Result<Uri, String> {
    let is_usable = |url: &Uri| {
        matches!(url.scheme_str(), Some("http" | "https"))
            && url.authority().is_some_and(|host| !host.as_str().contains('@'))
    };
    text.trim()
        .parse()
        .ok()
        .filter(is_usable)
        .ok_or_else(|| "write it like http://127.0.0.1:9090/-/reload, with no user name".into())
}

pub fn run(arguments: Arguments) -> Result<ExitCode, Failure> {
    if let Some(path) = &arguments.copy_to {
        let copied = std::fs::copy("/proc/self/exe", path);
        return copied.map(|_| ExitCode::SUCCESS).map_err(|error| format!("cannot write {}: {error}", path.display()));
    }
    arguments.logging.start();
    let (patience, signal) = (arguments.timeout, arguments.signal);
    let name = program_name(&arguments);
    let notifier = Notifier::new(arguments.watch, arguments.check.map(|Words(command)| Check { command, patience }));
    let recipient = match (arguments.program.split_first(), arguments.url, arguments.pid_file) {
        (Some((program, rest)), ..) => return wrap(notifier, name, program, rest, signal),
        (_, Some(url), _) => Recipient::Url { url, method: arguments.method, patience },
        (_, _, Some(path)) => Recipient::Process(Process::InFile(path), signal),
        _ => Recipient::Process(Process::Named(arguments.process.unwrap_or_default()), signal),
    };
    let served = serve_until_stopped(async {
        notifier.run(name, recipient).await;
        Ok(())
    });
    served.map(|()| ExitCode::SUCCESS)
}

/// Several sidecars may watch one volume, and each needs a name of its own. A URL's path and query may hold a secret.
fn program_name(Arguments { program, url, pid_file, process, .. }: &Arguments) -> String {
    let program = program.first().and_then(|program| Path::new(program).file_name());
    let named = [
        program.map(|name| name.to_string_lossy().into()),
        url.as_ref().and_then(Uri::authority).map(ToString::to_string),
        pid_file.as_ref().map(|path| path.to_string_lossy().into()),
        process.clone(),
    ];
    named.into_iter().flatten().next().unwrap_or_default()
}

fn wrap(
    notifier: Notifier,
    name: String,
    program: &OsString,
    arguments: &[OsString],
    signal: Signal,
) -> Result<ExitCode, Failure> {
    let runtime = runtime(1)?;
    let status = runtime.block_on(async {
        let child = Child::start(program, arguments)?;
        let recipient = Recipient::Process(Process::Child(child.pid), signal);
        tokio::select! {
            status = child.attend() => status,
            () = notifier.run(name, recipient) => Ok(1),
        }
    });
    runtime.shutdown_background();
    // As a shell has it.
    Ok(ExitCode::from(status.unwrap_or_else(|error| {
        eprintln!("error: cannot run {}: {error}", program.display());
        if error.kind() == ErrorKind::NotFound { 127 } else { 126 }
    })))
}
