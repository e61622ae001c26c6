//! Tells a program that its files have changed.

mod child;
mod recipient;

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

pub use child::Child;
use nix::sys::signal::{Signal, killpg};
pub use recipient::{Process, Recipient};
use tokio::time::{sleep, timeout};

use crate::content::pace::Backoff;
use crate::reload::{Files, Fingerprint, fingerprint};
use crate::task::blocking;

/// The files of one update may be written one after another.
const SETTLES: Duration = Duration::from_millis(100);
const MOST_BYTES: u64 = 64 << 20;

pub struct Check {
    pub command: Vec<String>,
    pub patience: Duration,
}

pub struct Notifier {
    files: Files,
    check: Option<Check>,
    /// What the program is believed to have loaded.
    known: Option<Fingerprint>,
}

impl Notifier {
    /// Reads the files, so call it before the program starts.
    pub fn new(paths: Vec<PathBuf>, check: Option<Check>) -> Self {
        let files = Files::new(paths).with_folders(|_| true).max_bytes(MOST_BYTES);
        Self { known: files.read().ok().as_ref().map(fingerprint), files, check }
    }

    /// Runs for ever.
    pub async fn run(mut self, recipient: Recipient) {
        let mut changes = self.files.clone().watch_named(|_| Ok::<_, String>(()));
        let (mut rejected, mut owed) = (None, false);
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(5));
        loop {
            tokio::select! {
                _ = changes.recv() => {}
                () = async { sleep(backoff.next_delay()).await }, if owed => {}
            }
            let Some(content) = self.settled().await else {
                // The files may come back as they last were, which is no news to the watcher.
                owed = true;
                continue;
            };
            owed = false;
            if [&self.known, &rejected].contains(&&Some(content.clone())) {
                continue;
            }
            rejected = None;
            let checked = match &self.check {
                Some(check) => check.run().await,
                None => Ok(true),
            };
            let delivered = match checked {
                // The check's word was on other content than the program would read.
                Ok(_) if self.read().await.as_ref() != Some(&content) => {
                    sleep(backoff.next_delay()).await;
                    Err("the files changed during the check; if it is the check that writes there, watch less".into())
                }
                Ok(false) => {
                    tracing::error!("the check failed, so the program is not told; correct the files");
                    rejected = Some(content);
                    continue;
                }
                Ok(true) => recipient.notify().await,
                Err(cause) => Err(cause),
            };
            owed = delivered.is_err();
            match delivered {
                Ok(()) => {
                    tracing::info!("told the program to reload");
                    self.known = Some(content);
                    backoff.reset();
                }
                Err(cause) => tracing::warn!(cause, "the program is not told yet; trying again"),
            }
        }
    }

    /// Files that never rest are taken as they are after ten tries.
    async fn settled(&self) -> Option<Fingerprint> {
        let mut content = self.read().await;
        for _ in 0..10 {
            sleep(SETTLES).await;
            let next = self.read().await;
            if next == content {
                break;
            }
            content = next;
        }
        content
    }

    async fn read(&self) -> Option<Fingerprint> {
        let files = self.files.clone();
        blocking(move || files.read().ok().as_ref().map(fingerprint)).await
    }
}

impl Check {
    /// An error means that it gave no verdict.
    async fn run(&self) -> Result<bool, String> {
        let Some((program, arguments)) = self.command.split_first() else { return Ok(true) };
        let mut command = tokio::process::Command::new(program);
        let process = command.args(arguments).stdin(Stdio::null()).process_group(0).kill_on_drop(true).spawn();
        let process =
            process.map_err(|error| format!("the check {program} cannot be run: {error}; correct --check"))?;
        let group = child::pid_of(&process);
        match timeout(self.patience, child::awaited(process)).await.inspect_err(|_| _ = killpg(group, Signal::SIGKILL))
        {
            Ok(Ok(status)) => status.code().map(|code| code == 0).ok_or_else(|| format!("the check ended by {status}")),
            Ok(Err(error)) => Err(format!("the check's end was not seen: {error}")),
            Err(_) => Err(format!("the check took longer than {:?}; raise --timeout", self.patience)),
        }
    }
}
