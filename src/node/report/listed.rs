//! A volume, as reports and conditions see it.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::watch;

use crate::api::{LoadState, VolumeName, VolumeState};
use crate::model::{Problem, ProblemReason, ResourceVersion};
use crate::node::event::left_out;
use crate::node::files::Reading;
use crate::node::status::{Loading, NamespacePart, SharedLoading, VolumeStatus};
use crate::node::store::Record;
use crate::support::lock;

#[derive(Clone)]
pub struct Listed {
    pub record: Arc<Record>,
    pub status: watch::Receiver<VolumeStatus>,
    /// `None` if the volume has no socket.
    pub loading: Option<SharedLoading>,
    /// Set in the rows that a volume of all namespaces has in other reports than that of its pod's namespace.
    pub seen_from: Option<String>,
}

impl Listed {
    /// That of the report which has this row.
    pub fn namespace(&self) -> &str {
        self.seen_from.as_deref().unwrap_or(self.record.report_namespace())
    }

    pub fn name(&self) -> VolumeName {
        let Record { pod, name, copy, .. } = &*self.record;
        let is_staged = !self.status.borrow().note.is_empty();
        let copy = if is_staged { copy.clone() } else { None };
        let uid = is_staged.then(|| VolumeName::short_uid(&pod.uid));
        VolumeName { namespace: pod.namespace.clone(), pod: pod.name.clone(), name: name.clone(), copy, uid }
    }

    pub fn state(&self) -> VolumeState {
        let options = &self.record.options;
        let problem = self.problem();
        let status = self.status.borrow();
        // A committing volume that does not follow reads newer versions, and its files do not take them.
        let version = if options.follows { status.version } else { self.record.version };
        let mark = status.content_mark();
        let is_narrowed = options.config_map.spans_namespaces() && options.follows;
        let note = if is_narrowed { status.note.of_namespace(self.namespace()) } else { status.note.clone() };
        let commits = options.commit.is_some();
        // Otherwise each namespace's edit would cost a write in every other.
        let tells_of_reads = self.seen_from.is_none() || !note.is_empty();
        let Reading { read, rereads } = if tells_of_reads { status.reading } else { Reading::default() };
        drop(status);
        let (loaded, loaded_version) = self
            .with_loading(|loading| {
                let state = if loading.compared_mark == mark { loading.state } else { LoadState::Pending };
                (Some(state), loading.loaded_version)
            })
            .unwrap_or_default();
        let state = VolumeState {
            loaded,
            loaded_version,
            members: self.members(),
            commits,
            read,
            rereads,
            ..VolumeState::new(&options.config_map, options.follows, version, problem).with_note(note)
        };
        if is_narrowed { self.narrowed(state) } else { state }
    }

    /// Those of this row's namespace.
    fn members(&self) -> Vec<String> {
        let own_name = |member: &String| match member.split_once('/') {
            Some((namespace, name)) => (namespace == self.namespace()).then(|| name.to_owned()),
            None => Some(member.clone()),
        };
        self.record.members.iter().filter_map(own_name).collect()
    }

    /// Leaves only what concerns this row's namespace. A message could name another's keys.
    fn narrowed(&self, mut state: VolumeState) -> VolumeState {
        let namespace = self.namespace();
        let is_foreign = self.seen_from.is_some();
        if is_foreign {
            let vague = |problem: Problem| Problem::new(problem.reason, "the team that runs the pod can see the cause");
            state.problem = state.problem.filter(Problem::is_stale).map(vague);
        }
        match self.status.borrow().namespaces.get(namespace) {
            Some(NamespacePart::Shown(version)) if is_foreign => state.version = Some(*version),
            Some(NamespacePart::LeftOut) => {
                state.version = Some(ResourceVersion::ZERO);
                state.problem = Some(Problem::new(ProblemReason::HeldBack, &left_out(namespace)));
            }
            Some(NamespacePart::Kept) => state.version = Some(ResourceVersion::ZERO),
            _ => {}
        }
        state
    }

    /// What keeps updates from the files comes before a program's rejection of them.
    pub fn problem(&self) -> Option<Problem> {
        let of_files = self.status.borrow().problem.clone();
        let rejection = || self.with_loading(|loading| loading.rejection.clone()).flatten();
        of_files.clone().filter(Problem::is_stale).or_else(rejection).or(of_files)
    }

    pub fn stale_problem(&self) -> Option<Problem> {
        self.problem().filter(Problem::is_stale)
    }

    /// Whether a program has yet to answer to content that came after this time.
    pub fn awaits_program(&self, after: Instant) -> bool {
        let mark = self.status.borrow().content_mark();
        let awaits = |loading: &Loading| {
            loading.compared_mark != mark || (loading.state == LoadState::Pending && loading.since > after)
        };
        self.with_loading(awaits).unwrap_or(false)
    }

    fn with_loading<T>(&self, read: impl FnOnce(&Loading) -> T) -> Option<T> {
        lock(self.loading.as_ref()?).as_deref().map(read)
    }
}
