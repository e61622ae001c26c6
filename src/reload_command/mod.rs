//! Tells a program that its files have changed, and csi-cm what came of that.

mod check;
mod child;
mod recipient;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use check::Check;
pub use child::Child;
pub use recipient::{Process, Recipient};
use tokio::time::sleep;

use self::check::Outcome;
use self::recipient::Failure;
use crate::content::acknowledgement::Verdict;
use crate::content::pace::Backoff;
use crate::reload::{Acknowledger, Files, Fingerprint, fingerprint};
use crate::task::blocking;

/// The files of one update may be written one after another.
const SETTLES: Duration = Duration::from_millis(100);
const MOST_BYTES: u64 = 64 << 20;

pub struct Notifier {
    files: Files,
    check: Option<Check>,
    /// What the program is believed to have loaded.
    known: Option<Fingerprint>,
}

/// What is done about one content.
struct Round<'a> {
    notifier: &'a Notifier,
    recipient: &'a Recipient,
    acknowledger: &'a Arc<Acknowledger>,
    content: &'a Fingerprint,
}

enum Ending {
    /// The program has the content.
    Accepted(Verdict),
    FailedCheck(String),
}

impl Notifier {
    /// Reads the files, so call it before the program starts.
    pub fn new(paths: Vec<PathBuf>, check: Option<Check>) -> Self {
        let files = Files::new(paths).with_folders(|_| true).max_bytes(MOST_BYTES);
        Self { known: files.read().ok().as_ref().map(fingerprint), files, check }
    }

    /// Runs for ever. `program` is its name in csi-cm's status.
    pub async fn run(mut self, program: String, recipient: Recipient) {
        let mut changes = self.files.clone().watch_named(|_| ());
        let acknowledger = Arc::new(self.files.acknowledger(program));
        // The verdict on `known`. At the start there is none, and it is sought only if a volume would hear it.
        let mut known_verdict = (!acknowledger.is_heard()).then_some(Verdict::Notified);
        let (mut last_judged, mut owed) = (None, false);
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
            if last_judged.as_ref() == Some(&content) {
                continue;
            }
            last_judged = None;
            let round =
                Round { notifier: &self, recipient: &recipient, acknowledger: &acknowledger, content: &content };
            let ending = match known_verdict {
                _ if self.known.as_ref() != Some(&content) => round.tell(&mut backoff).await,
                Some(verdict) => Ok(Ending::Accepted(verdict)),
                None => round.judge_first_content().await,
            };
            match ending {
                Ok(Ending::Accepted(verdict)) => {
                    round.say(verdict, String::new()).await;
                    known_verdict = Some(if verdict == Verdict::Started { Verdict::Loaded } else { verdict });
                    self.known = Some(content.clone());
                    backoff.reset();
                }
                Ok(Ending::FailedCheck(output)) => {
                    tracing::error!("the check failed, so the program is not told; correct the files");
                    round.say(Verdict::Rejected, output).await;
                }
                Err(()) => {
                    owed = true;
                    continue;
                }
            }
            last_judged = Some(content);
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

impl Round<'_> {
    /// Checks new content, and tells the program. An error has been logged, and means that this must be tried again.
    async fn tell(&self, backoff: &mut Backoff) -> Result<Ending, ()> {
        let warn = |cause: &str| tracing::warn!(cause, "the program is not told yet; trying again");
        let checked = self.check().await.map_err(|cause| warn(&cause))?;
        if !self.is_unchanged().await {
            // The check's word was on other content than the program would read.
            sleep(backoff.next_delay()).await;
            warn("the files changed during the check; if it is the check that writes there, watch less");
            return Err(());
        }
        if let Some(Outcome::Failed(output)) = checked {
            return Ok(Ending::FailedCheck(output));
        }
        if let Err(Failure { cause, refusal }) = self.recipient.notify().await {
            warn(&cause);
            if let Some(refusal) = refusal
                && self.is_unchanged().await
            {
                self.say(Verdict::Rejected, refusal).await;
            }
            return Err(());
        }
        tracing::info!("told the program to reload");
        Ok(Ending::Accepted(match (self.recipient, checked) {
            (Recipient::Url { .. }, _) => Verdict::Loaded,
            (Recipient::Process(..), Some(_)) => Verdict::Checked,
            (Recipient::Process(..), None) => Verdict::Notified,
        }))
    }

    /// The program reads the first content by itself, and gets no notice of it.
    async fn judge_first_content(&self) -> Result<Ending, ()> {
        let checked = self.check().await.map_err(|cause| tracing::warn!(cause, "the files are not checked yet"))?;
        let ending = match (checked, self.recipient) {
            (Some(Outcome::Failed(output)), _) => Ending::FailedCheck(output),
            (Some(Outcome::Passed), Recipient::Process(Process::Child(_), _)) => Ending::Accepted(Verdict::Checked),
            (Some(Outcome::Passed), _) => Ending::Accepted(Verdict::Started),
            (None, Recipient::Process(..)) => Ending::Accepted(Verdict::Notified),
            (None, Recipient::Url { .. }) if self.recipient.is_listening().await => Ending::Accepted(Verdict::Started),
            (None, Recipient::Url { .. }) => return Err(()),
        };
        if self.is_unchanged().await { Ok(ending) } else { Err(()) }
    }

    async fn check(&self) -> Result<Option<Outcome>, String> {
        let Some(check) = &self.notifier.check else { return Ok(None) };
        check.run().await.map(Some)
    }

    async fn is_unchanged(&self) -> bool {
        self.notifier.read().await.as_ref() == Some(self.content)
    }

    async fn say(&self, verdict: Verdict, error: String) {
        let (acknowledger, content) = (self.acknowledger.clone(), self.content.clone());
        blocking(move || acknowledger.say(verdict, Some(&content), &error)).await
    }
}
