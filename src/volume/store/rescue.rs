//! Edits that could not be committed, kept on the node until someone fetches them.
//!
//! Each is one file: a line of JSON that says what it is, then the bytes.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use super::convert::{load_origin, load_pod, store_origin, store_pod};
use super::disk::{sync_parent, write_file};
use super::format::{self, decode, encode};
use super::{Durability, Record, state_folder};
use crate::content::{Digest, Origin, PodRef, Value};
use crate::mutex::lock;
use crate::telemetry::METRICS;

const MOST_ENTRIES: usize = 10_000;
const LONGEST_LABEL: u64 = 64 << 10;
const BLOCK: u64 = 4096;

#[derive(Clone, Copy)]
pub struct Bounds {
    pub max_age: Duration,
    pub max_bytes: u64,
}

/// What is known of a rescued file. For a volume without a record, that is little.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Label {
    pub pod: Option<PodRef>,
    pub pod_uid: String,
    pub volume: String,
    pub config_map: Option<Origin>,
    pub file: String,
    pub reason: String,
}

impl Label {
    pub fn of(record: &Record, file: &str, reason: &str) -> Self {
        Self {
            pod: Some(record.pod.clone()),
            pod_uid: record.pod.uid.clone(),
            volume: record.name.clone(),
            config_map: Some(record.options.config_map.clone()),
            file: file.into(),
            reason: reason.into(),
        }
    }

    pub(super) fn to_line(&self) -> io::Result<Vec<u8>> {
        let Self { pod, pod_uid, volume, config_map, file, reason } = self.clone();
        let (pod, config_map) = (pod.map(store_pod), config_map.map(store_origin));
        encode(&format::Label { pod, pod_uid, volume, config_map, file, reason })
    }

    pub(super) fn from_line(line: &[u8]) -> io::Result<Self> {
        let format::Label { pod, pod_uid, volume, config_map, file, reason } = decode(line)?;
        let (pod, config_map) = (pod.map(load_pod), config_map.map(load_origin).transpose()?);
        Ok(Self { pod, pod_uid, volume, config_map, file, reason })
    }
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub id: String,
    pub time: SystemTime,
    pub size: u64,
    /// Missing if the file is damaged.
    pub label: Option<Label>,
}

pub struct Rescue {
    folder: PathBuf,
    bounds: Bounds,
    /// Oldest first.
    entries: Mutex<Vec<Entry>>,
}

impl Rescue {
    pub fn open(kubelet_root: &Path, bounds: Bounds) -> io::Result<Self> {
        let folder = folder(kubelet_root);
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        // On the first start, this makes the driver's folders themselves last.
        [&folder, &state_folder(kubelet_root)].into_iter().try_for_each(|folder| sync_parent(folder))?;
        for entry in fs::read_dir(&folder)? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "unfinished") {
                fs::remove_file(path)?;
            }
        }
        Ok(Self { folder, bounds, entries: Self::list(kubelet_root)?.into() })
    }

    /// Oldest first.
    pub fn list(kubelet_root: &Path) -> io::Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for file in fs::read_dir(folder(kubelet_root))? {
            let file = file?;
            // The driver may remove an entry at any time.
            let (Ok(id), Ok(metadata)) = (file.file_name().into_string(), file.metadata()) else { continue };
            if is_id(&id) {
                let line = open_entry(&file.path()).map(|(line, _)| line).unwrap_or_default();
                let size = metadata.len().saturating_sub(line.len() as u64);
                entries.push(Entry { id, time: metadata.modified()?, size, label: Label::from_line(&line).ok() });
            }
        }
        entries.sort_by_key(|entry| entry.time);
        Ok(entries)
    }

    pub fn content(kubelet_root: &Path, id: &str) -> io::Result<impl Read + use<>> {
        if !is_id(id) {
            return Err(io::Error::other("an id is 16 hex digits"));
        }
        Ok(open_entry(&folder(kubelet_root).join(id))?.1)
    }

    /// Returns the entry's id. Keeping the same edit again, as after a crash, gives the same entry.
    pub fn keep(&self, label: Label, value: &Value) -> io::Result<String> {
        self.store(label, value.digest(), value.size(), value.bytes())
    }

    /// Like `keep`, for the next `size` bytes of a file, which are never all in memory.
    pub fn keep_from(&self, label: Label, mut file: impl Read + Seek, size: u64) -> io::Result<String> {
        let start = file.stream_position()?;
        let digest = Digest::of_reader(file.by_ref().take(size))?;
        file.seek(SeekFrom::Start(start))?;
        self.store(label, digest, size, file.take(size))
    }

    fn store(&self, label: Label, digest: Digest, size: u64, content: impl Read) -> io::Result<String> {
        let line = label.to_line()?;
        let id = Digest::of(&[&line, digest.to_string().as_bytes()].concat()).short();
        let mut whole = line.as_slice().chain(content);
        write_file(&self.folder.join(&id), Durability::Synced, |mut file| io::copy(&mut whole, &mut file).map(drop))?;
        METRICS.rescues.inc();
        let now = SystemTime::now();
        let mut entries = lock(&self.entries);
        entries.retain(|entry| entry.id != id);
        entries.push(Entry { id: id.clone(), time: now, size, label: Some(label) });
        drop(entries);
        self.enforce_bounds(now);
        Ok(id)
    }

    pub fn count(&self) -> usize {
        lock(&self.entries).len()
    }

    pub fn contains(&self, id: &str) -> bool {
        lock(&self.entries).iter().any(|entry| entry.id == id)
    }

    /// Removes an entry whose edit has been committed after all, or superseded by a later edit of the same file.
    pub fn forget(&self, id: &str) {
        let mut entries = lock(&self.entries);
        if let Some(index) = entries.iter().position(|entry| entry.id == id) {
            entries.remove(index);
            drop(entries);
            self.remove(id);
        }
    }

    pub fn enforce_bounds(&self, now: SystemTime) {
        let expelled = expel(&mut lock(&self.entries), self.bounds, now);
        for Entry { id, label, .. } in expelled {
            tracing::warn!(id, ?label, "a rescued edit was removed to stay within the bounds of age and size");
            self.remove(&id);
        }
    }

    fn remove(&self, id: &str) {
        if let Err(error) = fs::remove_file(self.folder.join(id)) {
            tracing::warn!(id, %error, "a rescued edit could not be removed");
        }
    }
}

fn folder(kubelet_root: &Path) -> PathBuf {
    state_folder(kubelet_root).join("rescued")
}

fn is_id(name: &str) -> bool {
    name.len() == 16 && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The label's line, and the file from there on.
pub(super) fn open_entry(path: &Path) -> io::Result<(Vec<u8>, BufReader<File>)> {
    let (mut line, mut file) = (Vec::new(), BufReader::new(File::open(path)?));
    file.by_ref().take(LONGEST_LABEL).read_until(b'\n', &mut line)?;
    Ok((line, file))
}

/// Takes out what is too old, and then the oldest of the namespace that uses most, so that one tenant cannot push
/// out another's edits. The newest entry is never too much.
fn expel(entries: &mut Vec<Entry>, bounds: Bounds, now: SystemTime) -> Vec<Entry> {
    let too_old = |entry: &mut Entry| now.duration_since(entry.time).is_ok_and(|age| age > bounds.max_age);
    let mut expelled: Vec<_> = entries.extract_if(.., too_old).collect();
    let on_disk = |entry: &Entry| entry.size.next_multiple_of(BLOCK) + BLOCK;
    loop {
        let too_many = entries.len() > MOST_ENTRIES;
        if !too_many && entries.iter().map(on_disk).sum::<u64>() <= bounds.max_bytes {
            return expelled;
        }
        let mut namespaces = BTreeMap::new();
        for (index, entry) in entries.iter().enumerate() {
            let namespace = entry.label.as_ref().and_then(|label| label.pod.as_ref()).map(|pod| &pod.namespace);
            let (used, _oldest) = namespaces.entry(namespace).or_insert((0, index));
            *used += if too_many { 1 } else { on_disk(entry) };
        }
        let Some((_, oldest)) = namespaces.into_values().filter(|&(_, oldest)| oldest + 1 < entries.len()).max() else {
            return expelled;
        };
        expelled.push(entries.remove(oldest));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::content::testing::value;

    const DAY: Duration = Duration::from_secs(86_400);

    fn label(namespace: &str, file: &str) -> Label {
        let pod = PodRef { namespace: namespace.into(), name: "p".into(), uid: "u".into(), account: "s".into() };
        Label {
            pod: Some(pod),
            pod_uid: "u".into(),
            volume: "v".into(),
            config_map: None,
            file: file.into(),
            reason: "overlap".into(),
        }
    }

    fn files(root: &Path) -> Vec<String> {
        let mut files: Vec<_> =
            Rescue::list(root).unwrap().into_iter().map(|entry| entry.label.unwrap().file).collect();
        files.sort();
        files
    }

    #[test]
    fn an_edit_comes_back_byte_for_byte_and_is_kept_once() {
        let root = tempfile::tempdir().unwrap();
        let rescue = Rescue::open(root.path(), Bounds { max_age: DAY, max_bytes: 1 << 20 }).unwrap();
        let edit = Value::new(b"\n\xff\r\n".to_vec());
        let id = rescue.keep(label("n", "a\nb"), &edit).unwrap();
        assert_eq!(rescue.keep(label("n", "a\nb"), &edit).unwrap(), id);
        assert_eq!(files(root.path()), ["a\nb"]);
        let mut content = Vec::new();
        Rescue::content(root.path(), &id).unwrap().read_to_end(&mut content).unwrap();
        assert_eq!(content, edit.bytes());
        assert!(Rescue::content(root.path(), &format!("../rescued/{id}")).is_err());
    }

    #[test]
    fn a_busy_namespace_pushes_out_only_its_own_edits_and_age_takes_the_rest() {
        let root = tempfile::tempdir().unwrap();
        let bounds = Bounds { max_age: DAY, max_bytes: 6 * BLOCK };
        let rescue = Rescue::open(root.path(), bounds).unwrap();
        rescue.keep(label("quiet", "first"), &value("x")).unwrap();
        for n in 1..=5 {
            rescue.keep(label("busy", &n.to_string()), &value("x")).unwrap();
        }
        assert_eq!(files(root.path()), ["4", "5", "first"]);
        Rescue::open(root.path(), bounds).unwrap().enforce_bounds(SystemTime::now() + 2 * DAY);
        assert!(files(root.path()).is_empty());
    }
}
