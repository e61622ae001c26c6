//! Reads, hashes and parses.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::libc;
use tokio::sync::watch;

use super::folders::files_below;
use super::triggers::Triggers;
use super::{Contents, Files, Status};
use crate::content::{Digest, Value};
use crate::task::blocking;

/// How often files that keep changing are read in one check.
const MOST_READS: usize = 3;
const MOST_LOGGED: usize = 16;

pub struct Latest<T> {
    pub value: Option<Arc<T>>,
    pub status: Status,
}

/// The contents by their digests, or why there are none.
type Reading = Result<Vec<(PathBuf, Digest)>, String>;

struct Loader<T, P> {
    files: Files,
    parse: P,
    latest: watch::Sender<Latest<T>>,
    last: Option<Reading>,
    in_force: Option<Reading>,
}

pub async fn run<T, E, P>(files: Files, parse: P, latest: watch::Sender<Latest<T>>)
where
    T: Send + Sync + 'static,
    E: Display,
    P: FnMut(&Contents) -> Result<T, E> + Send + 'static,
{
    let mut triggers = Triggers::new(files.clone());
    let mut loader = Loader { files, parse, latest, last: None, in_force: None };
    loop {
        (triggers, loader) = blocking(move || {
            // Watching first means that no change falls between the two.
            triggers.rebuild();
            loader.check();
            (triggers, loader)
        })
        .await;
        triggers.next().await;
    }
}

impl<T, E: Display, P: FnMut(&Contents) -> Result<T, E>> Loader<T, P> {
    fn check(&mut self) {
        let Some(contents) = self.read_steadily() else { return };
        let reading = Some(digests(&contents));
        self.last.clone_from(&reading);
        let files = &self.files.paths;
        if reading == self.in_force {
            tracing::info!(?files, "the files are as they were when last valid");
            return self.latest.send_modify(|latest| latest.status.error = None);
        }
        let sha256 = contents
            .iter()
            .flatten()
            .take(MOST_LOGGED)
            .map(|(_, content)| content.digest().to_string())
            .collect::<Vec<_>>()
            .join(",");
        let parsed = contents.and_then(|contents| {
            let parsed = catch_unwind(AssertUnwindSafe(|| (self.parse)(&contents).map_err(|error| error.to_string())));
            parsed.unwrap_or_else(|_| Err("the parser panicked".into()))
        });
        match parsed {
            Ok(value) => {
                tracing::info!(?files, sha256, "loaded");
                self.in_force = reading;
                self.latest.send_modify(|latest| {
                    latest.value = Some(Arc::new(value));
                    latest.status.loads += 1;
                    latest.status.error = None;
                });
            }
            Err(error) => {
                let outcome = if self.in_force.is_some() {
                    "the last good value stays in force"
                } else {
                    "waiting for a good one"
                };
                tracing::error!(?files, sha256, error, "not loaded; {outcome}");
                self.latest.send_modify(|latest| {
                    latest.status.failures += 1;
                    latest.status.error = Some(error);
                });
            }
        }
    }

    /// `None` if nothing changed. Otherwise it reads until two readings agree, so that a swap between two of the
    /// files does not pair old with new.
    fn read_steadily(&self) -> Option<Result<Contents, String>> {
        let mut contents = read(&self.files);
        for _ in 1..MOST_READS {
            if Some(digests(&contents)) == self.last {
                return None;
            }
            let earlier = std::mem::replace(&mut contents, read(&self.files));
            if earlier == contents {
                break;
            }
        }
        (Some(digests(&contents)) != self.last).then_some(contents)
    }
}

pub fn read(files: &Files) -> Result<Contents, String> {
    let (mut contents, mut total) = (Contents::new(), 0);
    for top in &files.paths {
        let unreadable = |path: &Path, error| format!("cannot read {}: {error}", path.display());
        let paths = match files.folders {
            Some(accepts) if top.is_dir() => {
                let all = files_below(top, |_| ()).map_err(|error| unreadable(top, error))?;
                all.into_iter().filter(|path| accepts(path)).collect()
            }
            Some(_) if !top.exists() && files.paths.iter().any(|other| other.exists()) => continue,
            _ => vec![top.clone()],
        };
        for path in paths {
            match read_file(&path, files.max_bytes) {
                // It has gone since its folder was listed.
                Err(error) if error.kind() == io::ErrorKind::NotFound && path != *top => {}
                Err(error) => return Err(unreadable(&path, error)),
                Ok(content) => {
                    total += content.size();
                    contents.push((path, content));
                }
            }
            if files.folders.is_some() && total > files.max_bytes {
                return Err(format!("the files add up to more than {} bytes; watch fewer", files.max_bytes));
            }
        }
    }
    Ok(contents)
}

fn digests(contents: &Result<Contents, String>) -> Reading {
    contents.as_ref().map(super::fingerprint).map_err(Clone::clone)
}

fn read_file(path: &Path, max_bytes: u64) -> io::Result<Value> {
    // Opening a pipe would wait for its writer.
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    if file.take(max_bytes.saturating_add(1)).read_to_end(&mut bytes)? as u64 > max_bytes {
        return Err(io::Error::other(format!("it is larger than {max_bytes} bytes")));
    }
    Ok(Value::new(bytes))
}
