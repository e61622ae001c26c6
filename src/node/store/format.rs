//! The stored format. The node's files hold only these types, the journal's `Frame`, and keys and digests as strings.
//! So renaming any other type or field changes no file. Every later release must open what an earlier one wrote: a name
//! here never changes, and a new field is an `Option` or has a default. Run `make upgrade` after any change.
//! `sync/state.rs` explains the fields of the journal.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::model::{Digest, Key, PodUid, ResourceVersion, or_empty};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    content: T,
}

/// One line of JSON, which starts with the format version.
pub(super) fn encode(content: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(&Versioned { format: FORMAT, content })?;
    line.push(b'\n');
    Ok(line)
}

pub(super) fn decode<T: DeserializeOwned>(line: &[u8]) -> io::Result<T> {
    match serde_json::from_slice::<Versioned<()>>(line)?.format {
        FORMAT => Ok(serde_json::from_slice::<Versioned<T>>(line)?.content),
        other => Err(io::Error::other(format!("it has format {other}, from a later release of csi-cm"))),
    }
}

/// `record.json`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub pod: Pod,
    pub name: String,
    pub read_only: bool,
    pub group: Option<u32>,
    pub footprint: u64,
    #[serde(with = "or_empty")]
    pub version: Option<ResourceVersion>,
    pub options: Options,
    pub copy: Option<String>,
    /// An adopted volume is on the disk without this too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub on_disk: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start: Option<PodStart>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub members: Vec<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodStart {
    pub workload: String,
    pub template: Option<String>,
    pub place: Option<String>,
    pub is_hook: bool,
    pub created_at: Option<i64>,
    pub version: Option<ResourceVersion>,
}

/// `acknowledgements.json`.
#[derive(Serialize, Deserialize)]
pub struct Acknowledgements {
    /// Each program's last word, as it would send it.
    pub messages: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: PodUid,
    pub account: String,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum Origin {
    Named { namespace: String, name: String },
    Selected { namespace: String, selector: String },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Options {
    pub config_map: Origin,
    pub single_key: Option<Key>,
    pub follows: bool,
    pub commit: Option<CommitPolicy>,
    pub update_mode: UpdateMode,
    pub size_limit: u64,
    #[serde(default)]
    pub items: BTreeMap<Key, Item>,
    #[serde(default)]
    pub optional: bool,
    #[serde(default)]
    pub unique_names: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub folder_annotation: Option<String>,
    pub default_mode: Option<u32>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub like_built_in: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub adopted: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub omits_socket: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sub_paths: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mount_points: Vec<MountPoint>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MountPoint {
    pub path: String,
    pub is_sub_path: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Item {
    pub key: Key,
    pub path: String,
    pub mode: Option<u32>,
}

#[derive(Serialize, Deserialize)]
pub struct CommitPolicy {
    pub on: CommitOn,
    pub conflict: ConflictPolicy,
    pub truncation: Option<Truncation>,
    pub pattern: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum CommitOn {
    Unmount,
    Modify,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ConflictPolicy {
    Override,
    Discard,
    Merge,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Truncation {
    Head,
    HeadLine,
    Tail,
    TailLine,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum UpdateMode {
    Atomic,
    Rename,
    InPlace,
}

/// The first line of a rescued file. An entry's id is a digest of this line, so the order of the fields matters too.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Label {
    pub pod: Option<Pod>,
    pub pod_uid: String,
    pub volume: String,
    pub config_map: Option<Origin>,
    pub file: String,
    pub reason: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quiet_seconds: Option<u64>,
}

/// The journal of a volume that never commits.
#[derive(Serialize, Deserialize)]
pub struct Written {
    pub keys: BTreeMap<Key, Digest>,
    pub unsure: BTreeSet<Key>,
    pub generation: Option<String>,
}

/// The journal of a committing volume. A value is given by its digest, and its bytes follow the journal's frame.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct State {
    pub writer: u32,
    pub base: BTreeMap<Key, Base>,
    pub edits: BTreeMap<Key, Edit>,
    pub behind: BTreeSet<Key>,
    pub sent: Option<Sent>,
    pub moves: BTreeMap<u64, Move>,
    pub displaced: BTreeMap<u64, Displaced>,
    pub stranded: BTreeMap<u64, Stranded>,
    pub next_number: u64,
    pub new_files_reported: bool,
    #[serde(default)]
    pub last_saved: BTreeMap<Key, LastSaved>,
    pub ending: Option<Ending>,
    #[serde(default)]
    pub is_parked: bool,
    #[serde(default)]
    pub unedited: BTreeMap<Key, Digest>,
    #[serde(default)]
    pub committed: BTreeMap<Key, Digest>,
}

#[derive(Serialize, Deserialize)]
pub struct Base {
    pub value: Digest,
    pub cut: Option<Digest>,
    pub mutated: Option<Digest>,
}

#[derive(Serialize, Deserialize)]
pub struct Edit {
    pub value: Option<Digest>,
    pub refused: Option<u64>,
    pub rescued: Option<String>,
    pub refused_onto: Option<Digest>,
    #[serde(default)]
    pub made_at: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Sent {
    pub receipt: Receipt,
    pub onto: ResourceVersion,
    pub writes: BTreeMap<Key, Write>,
}

#[derive(Serialize, Deserialize)]
pub struct Receipt {
    pub writer: u32,
    pub commit: u32,
}

#[derive(Serialize, Deserialize)]
pub struct Write {
    pub from: Option<Digest>,
    pub to: Option<Digest>,
    pub merged: bool,
    pub uncut: Option<u64>,
    pub untouched: bool,
    pub replaces: Option<Replaced>,
}

#[derive(Serialize, Deserialize)]
pub struct Replaced {
    pub value: Digest,
    pub is_undone: bool,
    #[serde(default)]
    pub is_saved: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Move {
    pub key: Key,
    pub before: Option<Digest>,
    pub after: Option<Digest>,
    pub staged: Option<u64>,
    pub carries: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub struct Displaced {
    pub key: Key,
    pub held: Option<Digest>,
    pub undisturbed: bool,
    pub late: Option<Digest>,
}

#[derive(Serialize, Deserialize)]
pub struct Stranded {
    pub key: Key,
    pub shown: Option<Digest>,
    pub writing: Option<Digest>,
    pub undisturbed: bool,
}

#[derive(Serialize, Deserialize)]
pub struct LastSaved {
    pub value: Option<Digest>,
}

#[derive(Serialize, Deserialize)]
pub struct Ending {
    pub at: u64,
    pub changed: Option<BTreeMap<Key, Digest>>,
}
