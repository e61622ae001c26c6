//! A ConfigMap in memory, and a volume in a temporary folder.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use tempfile::TempDir;

use crate::attributes::{Attributes, Dialect, parse};
use crate::feed::View;
use crate::model::testing::{key, snapshot, value};
use crate::model::{Commit, CommitReply, Key, PodRef, Receipt, ResourceVersion, Snapshot, Value};
use crate::node::event::Event;
use crate::node::file_watch::Touched;
use crate::node::files::Tree;
use crate::node::store::{Bounds, Journal, Medium, Paths, Record, RescueStore, power_cut, state_folder, sync_parent};
use crate::node::sync::{
    CommitNews, CommittingOrParked, CommittingVolume, DeliveryLimits, Input, PassOutcome, Phase, Ranks, State, Storage,
    Turn, VolumeContext,
};
use crate::support::budget::{Budget, Charge};

pub const DAY: Duration = Duration::from_secs(86_400);
const YEAR: Duration = Duration::from_secs(365 * 86_400);

pub struct Server {
    pub current: Arc<Snapshot>,
    pub commits: usize,
    /// What a mutating webhook makes of each value in a commit.
    pub mutate: fn(&str) -> String,
}

impl Server {
    pub fn new(pairs: &[(&str, &str)]) -> Self {
        Self { current: snapshot(pairs).into(), commits: 0, mutate: str::to_owned }
    }

    pub fn change(&mut self, change: impl FnOnce(&mut Snapshot)) {
        let next = Arc::make_mut(&mut self.current);
        change(next);
        next.version.0 += 1;
    }

    pub fn set(&mut self, name: &str, text: &str) {
        self.change(|next| {
            next.values.insert(key(name), value(text));
            next.saved.remove(&key(name));
        });
    }

    pub fn remove(&mut self, name: &str) {
        self.change(|next| {
            next.values.remove(&key(name));
            next.saved.remove(&key(name));
        });
    }

    /// `None` is a conflict.
    pub fn apply(&mut self, commit: &Commit) -> Option<CommitNews> {
        (commit.onto.version == self.current.version).then(|| {
            self.commits += 1;
            let mutate = self.mutate;
            self.change(|next| {
                next.receipts = next.receipts.with(commit.receipt);
                for (key, value) in &commit.writes {
                    next.values.remove(key);
                    next.values.extend(value.clone().map(|value| (key.clone(), value)));
                    next.saved.insert(key.clone());
                }
                next.saved.retain(|key| next.values.contains_key(key));
                for stored in next.values.values_mut() {
                    *stored = stored.text().map_or_else(|| stored.clone(), |text| value(&mutate(text)));
                }
            });
            let version = self.current.version;
            let mutations = commit.mutations(&self.current);
            only_reply(commit.receipt, CommitReply::Landed { version, mutations })
        })
    }

    pub fn view(&self) -> View {
        View::ready(self.current.clone(), true)
    }

    pub fn texts(&self) -> Texts {
        self.current.values.iter().map(|(key, value)| (key.to_string(), value.text().unwrap().into())).collect()
    }
}

pub type Texts = BTreeMap<String, String>;

pub fn texts(pairs: &[(&str, &str)]) -> Texts {
    pairs.iter().map(|&(name, text)| (name.into(), text.into())).collect()
}

/// One volume's folders on a node of its own.
pub struct Site {
    pub root: TempDir,
    pub record: Arc<Record>,
    pub budget: Arc<Budget>,
    mounted: RefCell<Vec<fs::File>>,
}

impl Site {
    /// `attributes` reads like `commitChangesOn=modify conflictPolicy=merge`.
    pub fn new(attributes: &str) -> Self {
        let pairs = attributes.split_whitespace().chain(["configMap=c"]).filter_map(|pair| pair.split_once('='));
        let attributes = pairs.map(|(name, value)| (name.into(), value.into())).collect();
        let context =
            parse::Context { dialect: Dialect::Native, pod_namespace: "n", read_only: false, max_size_limit: 64 << 20 };
        let options = Attributes::parse(&attributes, &context).unwrap().options;
        let pod = PodRef { namespace: "n".into(), name: "p".into(), uid: "u".into(), account: "s".into() };
        let record = Arc::new(Record {
            start: None,
            members: Vec::new(),
            pod,
            name: "v".into(),
            read_only: false,
            group: None,
            footprint: 0,
            version: Some(ResourceVersion(1)),
            options,
            medium: Medium::Tmpfs,
            copy: None,
        });
        // In memory if possible, where a sync costs nothing.
        let root = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        let site =
            Self { root, record, budget: Budget::new(64 << 20, Default::default()), mounted: RefCell::default() };
        fs::create_dir_all(site.paths().tmpfs).unwrap();
        site.record.save(&site.paths()).unwrap();
        sync_parent(&Paths::all(site.root.path())).unwrap();
        site
    }

    pub fn paths(&self) -> Paths {
        Paths::of(self.root.path(), "id")
    }

    /// Another part of its namespace's budget.
    pub fn charge(&self) -> Charge {
        Charge::new(&self.budget.tenant("n"))
    }

    pub fn context(&self) -> VolumeContext {
        VolumeContext {
            record: self.record.clone(),
            paths: self.paths(),
            sub_path_mounts: Arc::new(Mutex::new([self.root.path().join("subpaths")].into())),
            charge: self.charge(),
            delivery: DeliveryLimits { timeout: DAY, most_parked_bytes: 4 << 20 },
            reads: Arc::default(),
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        Tree::data_path(&self.paths().tmpfs).join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    /// Plays a container's `subPath` mount with a descriptor, and returns the container's path. Removing that unmounts.
    pub fn mount_by_sub_path(&self, name: &str) -> PathBuf {
        let file = fs::File::options().read(true).custom_flags(nix::libc::O_PATH).open(self.path(name)).unwrap();
        let mount = self.root.path().join("subpaths/container").join(file.as_raw_fd().to_string());
        fs::create_dir_all(mount.parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(format!("/proc/self/fd/{}", file.as_raw_fd()), &mount).unwrap();
        self.mounted.borrow_mut().push(file);
        mount
    }

    /// Each as `file reason: content`.
    pub fn rescued(&self) -> Vec<String> {
        let mut rescued: Vec<_> = RescueStore::list(self.root.path())
            .unwrap()
            .into_iter()
            .map(|entry| {
                let label = entry.label.unwrap();
                let mut line = format!("{} {}: ", label.file, label.reason);
                RescueStore::content(self.root.path(), &entry.id).unwrap().read_to_string(&mut line).unwrap();
                line
            })
            .collect();
        rescued.sort();
        rescued
    }

    pub fn open_rescue(&self) -> Arc<RescueStore> {
        Arc::new(RescueStore::open(self.root.path(), Bounds { max_age: YEAR, max_bytes: u64::MAX }).unwrap())
    }

    /// Opens the committing volume from its journal, as a new process does.
    pub fn take_up(&self, rescue: Arc<RescueStore>, has_files: bool) -> CommittingOrParked {
        let loaded = Journal::<State>::load(self.paths().journal()).unwrap();
        assert!(!loaded.damaged);
        let storage = Storage::new(self.context(), self.record.options.commit.clone().unwrap(), rescue, loaded);
        CommittingOrParked::open(storage, has_files).unwrap()
    }

    /// The edits that the journal has.
    pub fn edits(&self) -> BTreeMap<Key, Option<Value>> {
        let state = Journal::<State>::load(self.paths().journal()).unwrap().state;
        state.edits.into_iter().map(|(key, edit)| (key, edit.value)).collect()
    }

    /// What a program that lists the folder and reads each file finds.
    pub fn files(&self) -> Texts {
        let mut files = Texts::new();
        let mut waiting = vec![String::new()];
        while let Some(folder) = waiting.pop() {
            for entry in fs::read_dir(self.path(&folder)).unwrap() {
                let name = format!("{folder}{}", entry.unwrap().file_name().display());
                match self.path(&name) {
                    path if path.is_file() => drop(files.insert(name, fs::read_to_string(path).unwrap())),
                    path if path.is_dir() && !name.starts_with("..") => waiting.push(name + "/"),
                    _ => {}
                }
            }
        }
        files
    }
}

/// As `sed -i` saves.
pub fn replace_by_rename(path: &Path, text: &str) {
    let temporary = path.with_file_name("saving~");
    fs::write(&temporary, text).unwrap();
    fs::rename(temporary, path).unwrap();
}

/// A hook that passes this many points and fails at all later ones, as if the process had died there.
pub fn die_after(mut points: usize) -> impl FnMut() -> io::Result<()> {
    move || {
        points = points.checked_sub(1).ok_or_else(|| io::Error::other("killed"))?;
        Ok(())
    }
}

pub struct Rig {
    pub site: Site,
    pub now: Instant,
    pub phase: Phase,
    pub answer: Option<CommitNews>,
    pub awaits_reply: bool,
    pub events: Vec<Event>,
    pub may_send: bool,
    pub turn: Turn,
    started: Instant,
    rescue: Arc<RescueStore>,
    volume: Option<CommittingOrParked>,
}

impl std::ops::Deref for Rig {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

impl Rig {
    pub fn new(server: &Server, attributes: &str) -> Self {
        let site = Site::new(attributes);
        let rescue = site.open_rescue();
        let options = &site.record.options;
        let policy = options.commit.clone().unwrap();
        let files = options.project(&server.current).files;
        let volume = CommittingVolume::create(site.context(), policy, rescue.clone(), files).unwrap();
        let now = Instant::now();
        let mut rig = Self {
            site,
            now,
            started: now,
            may_send: true,
            turn: Turn::default(),
            phase: Phase::Mounted,
            answer: None,
            awaits_reply: false,
            events: Vec::new(),
            rescue,
            volume: Some(CommittingOrParked::WithFiles(volume.into())),
        };
        rig.pass(View::Unknown, Touched::default());
        rig
    }

    pub fn pass(&mut self, view: View, touched: Touched) -> PassOutcome {
        let at_unmount = if self.phase == Phase::Unmounted { view.snapshot().cloned() } else { None };
        let input = Input {
            view,
            phase: self.phase,
            at_unmount,
            touched,
            unclosed: Default::default(),
            answer: self.answer.take(),
            awaits_reply: std::mem::take(&mut self.awaits_reply),
            may_send: self.may_send,
            turn: self.turn.clone(),
            now: self.now,
            wall_time: SystemTime::UNIX_EPOCH + YEAR + (self.now - self.started),
        };
        let mut outcome = self.volume.as_mut().unwrap().pass(input, || ());
        self.events.append(&mut outcome.events);
        outcome
    }

    /// Passes, with nothing lost or late and no time going by, until there is nothing to commit.
    pub fn sync(&mut self, server: &mut Server) -> PassOutcome {
        for _ in 0..10 {
            let outcome = self.pass(server.view(), Touched::Any);
            assert!(outcome.error.is_none(), "{:?}", outcome.error);
            match &outcome.commit {
                Some(commit) => self.answer = server.apply(commit),
                None => return outcome,
            }
        }
        panic!("the volume commits without end");
    }

    /// Lets every wait run out, with no news of the files.
    pub fn settle(&mut self, server: &mut Server) -> PassOutcome {
        self.sync(server);
        self.now += Duration::from_secs(31);
        self.answer = self.pass(server.view(), Touched::default()).commit.and_then(|commit| server.apply(&commit));
        self.sync(server)
    }

    pub fn unmount(&mut self, server: &mut Server) {
        self.phase = Phase::Unmounted;
        assert!(!self.sync(server).has_undelivered_edits());
    }

    pub fn restart(&mut self) {
        self.take_up(true);
    }

    pub fn reboot(&mut self) {
        fs::remove_dir_all(self.paths().tmpfs).unwrap();
        fs::create_dir(self.paths().tmpfs).unwrap();
        self.take_up(false);
    }

    /// A reboot that also loses all that was not synced. The test must have prepared for it.
    pub fn cut_power(&mut self) {
        power_cut::strike(&state_folder(self.root.path()));
        self.rescue = self.site.open_rescue();
        self.reboot();
    }

    pub fn pending(&self) -> Ranks {
        self.volume.as_ref().unwrap().pending(self.phase)
    }

    /// Ends the pod during an outage, and takes the files away.
    pub fn park(&mut self) {
        self.phase = Phase::Overdue;
        assert!(self.pass(View::Unknown, Touched::Any).can_park());
        self.volume = self.volume.take().map(CommittingOrParked::park);
        assert!(self.volume.as_ref().unwrap().is_parked());
        fs::remove_dir_all(Tree::data_path(&self.paths().tmpfs)).unwrap();
    }

    fn take_up(&mut self, has_files: bool) {
        self.answer = None;
        self.volume = None;
        self.volume = Some(self.site.take_up(self.rescue.clone(), has_files));
    }

    pub fn expire_rescued(&self) {
        self.rescue.enforce_bounds(SystemTime::now() + 2 * YEAR);
    }
}

/// The reply to a commit that was sent once.
pub fn only_reply(receipt: Receipt, reply: CommitReply) -> CommitNews {
    CommitNews { receipt, reply, was_only_copy: true }
}
