//! A node's view of one staged ConfigMap's release, and the revisions' contents that its volumes need.
//!
//! It reads its assignment once. The index, which each of its volumes holds, then keeps it current.

use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use futures::TryFutureExt;
use tokio::sync::{Notify, watch};

use super::resolution::{
    CONTROLLER_PATIENCE, KeptContent, KnownRelease, Question, SeenConfigMap, StageResolution, Unaffordable,
};
use crate::client::{
    ApiError, Cluster, Coalesced, Events, Name, Payers, Scope, Shortage, Subject, TypedEndpoint, if_found,
};
use crate::model::{ContentId, ResourceVersion, Severity, Values};
use crate::release::assignment::{self, Assignment, ConfigAssignment};
use crate::release::rules::{HoldReason, Release};
use crate::release::store::{self, Releases};
use crate::support::budget::{Charge, Tenant};
use crate::support::{
    AbortOnDropHandle, Backoff, WeakMap, between, lock, now, restart_on_panic, sleep_until, spawn_owned,
};

/// No watch brings the verdict on a trial that has no assignment, as under a full quota. So it is read again this often.
const UNASSIGNED_TRIAL_POLL: Duration = Duration::from_secs(5);

pub struct ReleaseSource {
    pub name: Name,
    scope: Scope<TypedEndpoint<ConfigAssignment>>,
    releases: Releases,
    events: Arc<Events>,
    payers: Payers,
    state: Mutex<KnownRelease>,
    /// Tells the volumes that `resolve` may have changed.
    changes: watch::Sender<()>,
    /// Tells the task that the state has changed.
    work: Notify,
    read: Coalesced<()>,
    fetching: tokio::sync::Mutex<()>,
    task: Mutex<Weak<AbortOnDropHandle<()>>>,
}

/// What an assignment says, or the lack of one.
#[derive(Default)]
pub struct Assigned {
    pub release: Option<Release>,
    is_announced: bool,
    is_read_from_release: bool,
}

impl From<Assignment> for Assigned {
    fn from(assignment: Assignment) -> Self {
        let is_announced = assignment.is_placeholder();
        Self { is_announced, release: (!is_announced).then(|| assignment.into_release()), is_read_from_release: false }
    }
}

/// One volume's use of the source. The namespaces that use it pay for its memory.
pub struct ReleaseUse {
    source: Arc<ReleaseSource>,
    tenant: Arc<Tenant>,
    /// The last version of the ConfigMap that this volume has had.
    version: ResourceVersion,
    _task: Option<Arc<AbortOnDropHandle<()>>>,
}

/// The node's one view of each release that its volumes need.
pub struct ReleaseSources {
    cluster: Arc<Cluster>,
    all: WeakMap<Name, ReleaseSource>,
}

impl ReleaseSources {
    pub fn new(cluster: Arc<Cluster>) -> Self {
        Self { cluster, all: WeakMap::default() }
    }

    pub fn find(&self, name: &Name) -> Option<Arc<ReleaseSource>> {
        self.all.find(name)
    }

    /// Those of one namespace, or of all.
    pub fn within(&self, namespace: Option<&str>) -> impl Iterator<Item = Arc<ReleaseSource>> {
        self.all.values().into_iter().filter(move |source| namespace.is_none_or(|it| it == source.name.0))
    }

    /// `watches` keeps the release's contents at hand, from a read at that time or later.
    pub fn get(&self, name: Name, for_namespace: &str, watches: Option<Instant>) -> ReleaseUse {
        let tenant = self.cluster.budget.tenant(for_namespace);
        let source = self.all.get(name.clone(), || ReleaseSource::new(&self.cluster, name, &tenant));
        source.payers.join(&tenant);
        let task = watches.map(|since| {
            let mut slot = lock(&source.task);
            let task = slot.upgrade().unwrap_or_else(|| Arc::new(spawn_owned(source.clone().run(since))));
            *slot = Arc::downgrade(&task);
            task
        });
        ReleaseUse { source, tenant, version: ResourceVersion::ZERO, _task: task }
    }
}

impl ReleaseUse {
    /// One volume's versions only go back when etcd is restored. All that the source knows of later ones is then void.
    pub fn note_version(&mut self, version: ResourceVersion) {
        if version < std::mem::replace(&mut self.version, version) {
            let mut state = lock(&self.source.state);
            if state.current.take_if(|(known, _)| version < known.version).is_some() {
                state.contents.clear();
                state.unstaged = None;
            }
        }
    }
}

impl std::ops::Deref for ReleaseUse {
    type Target = ReleaseSource;

    fn deref(&self) -> &ReleaseSource {
        &self.source
    }
}

impl Drop for ReleaseUse {
    fn drop(&mut self) {
        self.source.payers.leave(&self.tenant);
    }
}

impl ReleaseSource {
    fn new(cluster: &Cluster, name: Name, tenant: &Arc<Tenant>) -> Self {
        Self {
            scope: assignment::scope(&cluster.client(), &name),
            name,
            releases: Releases::with(cluster.client()),
            events: cluster.events.clone(),
            payers: Payers::new(tenant),
            state: Mutex::default(),
            changes: watch::Sender::default(),
            work: Notify::new(),
            read: Coalesced::default(),
            fetching: Default::default(),
            task: Mutex::default(),
        }
    }

    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// That of its assignment, or of the list that told of it.
    pub fn version(&self) -> Option<ResourceVersion> {
        lock(&self.state).version
    }

    /// When the release last changed.
    pub fn received_at(&self) -> Option<Instant> {
        lock(&self.state).received_at
    }

    /// What a volume is to show. `None` if the ConfigMap is not staged. Fails if the memory budget has no room for the
    /// revision.
    pub fn resolve(&self, question: Question) -> Result<Option<StageResolution>, Shortage> {
        let mut state = lock(&self.state);
        if let Some(seen) = question.seen {
            self.note_current(&mut state, seen);
            state.note_removal(seen);
        }
        state.resolve(question).map_err(|Unaffordable| Shortage::Budget(self.payers.used_up()))
    }

    /// For a new volume. It is undecided only if there is no good content to be had.
    pub async fn resolve_now(
        &self,
        question: Question<'_>,
        since: Instant,
    ) -> Result<Option<StageResolution>, ApiError> {
        let resolve = || self.resolve(question).map_err(|shortage| ApiError::unanswered(shortage.to_string()));
        // A revision that is gone may have been pruned just after the release was read.
        for since in [Some(since), None] {
            self.refresh(since.unwrap_or_else(now)).await?;
            drop(resolve());
            let is_complete = self.fetch_needed().await?;
            if is_complete && resolve()?.is_none_or(|resolved| !resolved.is_undecided) {
                break;
            }
        }
        resolve()
    }

    pub fn is_known_to_stage(&self) -> bool {
        let state = lock(&self.state);
        state.staging().is_some() || state.is_announced
    }

    fn note_current(&self, state: &mut KnownRelease, seen: &SeenConfigMap) {
        let SeenConfigMap { staged, values, .. } = seen;
        let since = match &state.current {
            // Another volume may be ahead of the caller.
            Some((known, _)) if staged.version <= known.version => return,
            Some((known, since)) if known.uid == staged.uid && (known.id == staged.id || !state.is_taken_up()) => {
                *since
            }
            _ => now(),
        };
        if state.wants_stages(seen) {
            state.last_with_stages = Some(staged.id);
            state.unstaged = None;
        }
        state.current = Some((staged.clone(), since));
        self.keep(state, staged.id, KeptContent { values: Values::clone(values).into(), version: staged.version });
        self.work.notify_one();
    }

    fn keep(&self, state: &mut KnownRelease, id: ContentId, content: KeptContent) {
        state.contents.insert(id, content);
        self.drop_unneeded(state);
        let fits = self.payers.charge(state.cost(), Charge::try_grow_into_reserve);
        if !fits {
            state.contents.clear();
        }
        state.unaffordable = (!fits).then_some(id);
    }

    fn drop_unneeded(&self, state: &mut KnownRelease) {
        let mut ids: Vec<_> = state.needed().into_iter().map(|revision| revision.id).collect();
        ids.extend(state.current.as_ref().map(|(staged, _)| staged.id));
        state.contents.retain(|id, _| ids.contains(id));
    }

    /// Returns false if a revision is gone.
    async fn fetch_needed(&self) -> Result<bool, ApiError> {
        let _turn = self.fetching.lock().await;
        let missing = lock(&self.state).missing();
        let mut is_complete = true;
        for (uid, revision) in missing {
            let content = self.releases.content(&self.name, &uid, &revision, &self.payers.least_busy()).await?;
            let mut state = lock(&self.state);
            match content.map(|content| content.snapshot) {
                Some(content) => self.keep(
                    &mut state,
                    revision.id,
                    KeptContent { values: content.values.into(), version: content.version },
                ),
                None => is_complete = false,
            }
            self.changes.send_replace(());
            if state.unaffordable.is_some() {
                return Err(ApiError::unanswered(self.payers.used_up()));
            }
        }
        Ok(is_complete)
    }

    async fn run(self: Arc<Self>, since: Instant) {
        restart_on_panic(&*self, |_| self.keep_fetching(since)).await
    }

    async fn keep_fetching(&self, since: Instant) {
        let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(10));
        let mut retry_at = None;
        let mut has_failed = false;
        let mut poll_at = None;
        loop {
            // News may replace a revision that is gone, but it cures no failure.
            if !has_failed || retry_at <= Some(now()) {
                let since = lock(&self.state).unassigned_at.map_or(since, |at| at.max(since));
                let fetched = self.refresh(since).and_then(|()| self.fetch_needed()).await;
                has_failed = fetched.is_err();
                retry_at = match fetched {
                    Ok(true) => {
                        backoff.reset();
                        None
                    }
                    Ok(false) => Some(now() + backoff.next_delay()),
                    Err(error) => Some(now() + backoff.next_delay() + error.retry_after),
                };
            }
            let next_poll = || now() + between(UNASSIGNED_TRIAL_POLL, 2 * UNASSIGNED_TRIAL_POLL);
            poll_at = lock(&self.state).has_unassigned_trial().then(|| poll_at.unwrap_or_else(next_poll));
            tokio::select! {
                () = self.work.notified() => {}
                () = sleep_until(poll_at) => lock(&self.state).unassigned_at = poll_at.take(),
                () = sleep_until(retry_at.into_iter().chain(self.note_delay()).min()) => {}
            }
        }
    }

    /// Returns when to look again.
    fn note_delay(&self) -> Option<Instant> {
        let mut state = lock(&self.state);
        let (staged, since) = state.current.as_ref()?;
        let due = (!state.is_taken_up() && state.unstaged.is_none()).then(|| *since + CONTROLLER_PATIENCE);
        let is_overdue = due.is_some_and(|due| due <= now());
        if is_overdue && !state.is_overdue {
            let message = format!("Changes to this ConfigMap are held back, because {}", HoldReason::ControllerIsLate);
            self.events.emit(
                Subject::config_map(&self.name, &staged.uid),
                Severity::Warning,
                "ChangeHeldBack",
                &message,
            );
        }
        if is_overdue != state.is_overdue {
            state.is_overdue = is_overdue;
            self.changes.send_replace(());
        }
        if is_overdue { None } else { due }
    }

    /// A read that began after the latest version arrived is believed whatever its own, as a ConfigMap's is.
    pub fn advance(&self, version: ResourceVersion, assigned: Assigned, read_after: Option<ResourceVersion>) {
        let Assigned { release, is_announced, is_read_from_release } = assigned;
        let mut state = lock(&self.state);
        if Some(version) > state.version || read_after == state.version {
            // News of a deleted release can outrun that of its ConfigMap.
            let is_deleted = release.is_none() && state.release.is_some();
            // A controller that adds revisions is not late, although it may never catch up with a pod's commits.
            let latest = |release: &Option<Release>| release.as_ref()?.latest().map(|latest| latest.number);
            let has_grown = state.release.is_some() && latest(&release) > latest(&state.release);
            if (is_deleted || has_grown)
                && let Some((_, since)) = &mut state.current
            {
                *since = now();
            }
            state.version = Some(version);
            state.release = release;
            state.is_announced = is_announced;
            state.is_read_from_release = is_read_from_release;
            state.received_at = Some(now());
            self.drop_unneeded(&mut state);
            self.changes.send_replace(());
            self.work.notify_one();
        }
    }

    /// As `advance`. What is known holds until the release has been read, since anyone may have deleted the assignment.
    pub fn note_unassigned(&self, version: ResourceVersion, read_after: Option<ResourceVersion>) {
        let mut state = lock(&self.state);
        // An unread source must stay so.
        if state.version.is_some() && (Some(version) > state.version || read_after == state.version) {
            state.version = Some(version);
        }
        state.unassigned_at = Some(now());
        self.work.notify_one();
    }

    async fn list(&self) -> Result<(), ApiError> {
        let before = self.version();
        let mut assigned = Assigned::default();
        let listed = self.scope.for_each(|object| assigned = object.status.into()).await;
        // Without assignments installed, there is none.
        let version = if_found(listed)?.unwrap_or_default();
        // A release outlasts an uninstall, and may be older than any controller that derives assignments.
        if assigned.release.is_none() {
            assigned.is_read_from_release = true;
            let release = store::scope(self.releases.client.clone(), &self.name);
            if_found(release.for_each(|object| assigned.release = Some(object.status.for_nodes())).await)?;
        }
        self.advance(version, assigned, before);
        Ok(())
    }

    async fn refresh(&self, since: Instant) -> Result<(), ApiError> {
        self.read.ask(since, self.list()).await.map(drop)
    }
}

impl std::fmt::Display for ReleaseSource {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "ConfigAssignment {}/{}", self.name.0, self.name.1)
    }
}
