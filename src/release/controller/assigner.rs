//! Writes releases together with their ConfigAssignments, mends an assignment that has fallen behind, and deletes those of no staged release.
//!
//! The release is read or written after its assignment was seen, on whose version the write is conditional. So no replica
//! takes one backwards.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use tokio::sync::Notify;
use tokio::time::timeout_at;

use super::summary::ReleaseSummary;
use crate::client::{ApiError, Cluster, CustomApi, Name, Reflector, Subject, Summarised, if_found};
use crate::model::text::LastFailure;
use crate::model::{Digest, ResourceVersion, Severity};
use crate::release::assignment::{self, Assignment, ConfigAssignment};
use crate::release::rules::Release;
use crate::release::store::{ConfigRelease, Releases};
use crate::support::{Backoff, Job, Supervisor, now};

/// A placeholder is deleted if its release has not come in this time. Each attempt at the release renews it.
const PLACEHOLDER_PATIENCE: Duration = Duration::from_secs(15);

pub struct Assigner {
    caches: Arc<AssignerCaches>,
    /// Each inbox tells whether the two may differ anew.
    tasks: Supervisor<Name, Notify>,
}

struct AssignerCaches {
    cluster: Arc<Cluster>,
    releases: Arc<Reflector<ReleaseSummary>>,
    assignments: Reflector<AssignmentSummary>,
}

#[derive(Clone, PartialEq)]
struct AssignmentSummary {
    digest: Digest,
    version: ResourceVersion,
    /// A placeholder has none.
    release_uid: Option<String>,
}

impl From<ConfigAssignment> for AssignmentSummary {
    fn from(ConfigAssignment { mut metadata, status }: ConfigAssignment) -> Self {
        let release_uid = metadata.owner_references.pop().map(|owner| owner.uid);
        Self { digest: status.digest(), version: metadata.resource_version, release_uid }
    }
}

impl Summarised for AssignmentSummary {
    fn weight(&self) -> u64 {
        112
    }
}

enum Alignment {
    Done,
    /// A placeholder of this version awaits its release.
    Placeholder(ResourceVersion),
}

impl Assigner {
    pub fn new(cluster: Arc<Cluster>, releases: Arc<Reflector<ReleaseSummary>>) -> Self {
        let caches = Arc::new(AssignerCaches { cluster, releases, assignments: Reflector::default() });
        Self { caches: caches.clone(), tasks: Supervisor::new("assignment", move |job| caches.clone().keep(job)) }
    }

    /// Runs for ever.
    pub async fn watch(&self) {
        let all = assignment::all(&self.caches.cluster.client(), None);
        self.caches.assignments.run(all, |found| Some(found.into()), |it| self.note(it)).await
    }

    /// Call this before a release begins to stage a ConfigMap that has no annotation to tell the nodes so. An edit between
    /// that release and its first assignment would else reach all pods.
    pub async fn write_placeholder(&self, (namespace, name): &Name) -> Result<(), ApiError> {
        let api = CustomApi::<ConfigAssignment>::namespaced(&self.caches.cluster.client(), namespace);
        let stored = if_found(api.get(name).await)?;
        if stored.as_ref().is_none_or(|stored| stored.status.is_placeholder()) {
            api.write(ConfigAssignment::placeholder(name, stored.map(|it| it.metadata.resource_version))).await?;
        }
        Ok(())
    }

    /// As `Releases::write`. The assignment follows without a read, so that a failure is taken back at once.
    pub async fn write_release(
        &self,
        name: &Name,
        release: &Release,
        replaces: Option<ResourceVersion>,
    ) -> Result<ResourceVersion, ApiError> {
        let client = self.caches.cluster.client();
        let stored = self.caches.assignments.get(name).filter(|_| release.staged && replaces.is_some());
        let written = Releases::with(client.clone()).write(name, release, replaces).await?;
        if let Some(AssignmentSummary { digest, version, release_uid: Some(uid) }) = stored {
            let wanted = Assignment::of(release);
            if wanted.digest() != digest {
                let wanted = ConfigAssignment::new(&name.1, &uid, wanted, Some(version));
                // If this fails, `keep` makes up for it, and tells of the cause.
                _ = CustomApi::namespaced(&client, &name.0).write(wanted).await;
            }
        }
        Ok(written)
    }

    /// Takes the name of a release or an assignment that may have changed, or `None` if any may have.
    pub fn note(&self, name: Option<&Name>) {
        let AssignerCaches { releases, assignments, .. } = &*self.caches;
        let names = name.map_or_else(|| [releases.names(), assignments.names()].concat(), |name| vec![name.clone()]);
        for name in names.iter().filter(|name| self.caches.may_differ(name)) {
            self.tasks.deliver(name, Notify::new, |news| news.notify_one());
        }
    }
}

impl AssignerCaches {
    /// The first list of either kind makes up for all earlier news.
    fn may_differ(&self, name: &Name) -> bool {
        let wanted =
            self.releases.read(|it| (it.left_out.contains(&name.0), it.all.get(name).and_then(|it| it.assignment)));
        let stored = self.assignments.read(|it| (it.left_out.contains(&name.0), it.all.get(name).map(|it| it.digest)));
        wanted
            .zip(stored)
            .is_some_and(|((is_unseen, wanted), (is_left_out, stored))| is_unseen || is_left_out || wanted != stored)
    }

    async fn keep(self: Arc<Self>, job: Job<Name, Notify>) {
        let mut backoff = Backoff::new(Duration::from_millis(20), Duration::from_secs(5));
        let mut last_failure = LastFailure::default();
        let mut placeholder: Option<(ResourceVersion, Instant)> = None;
        loop {
            job.inbox.notified().now_or_never();
            let mut config_map_uid = None;
            let abandoned = placeholder.filter(|(_, seen)| now() >= *seen + PLACEHOLDER_PATIENCE).map(|it| it.0);
            match self.bring_in_line(&job.key, abandoned, &mut config_map_uid).await {
                Ok(Alignment::Done) if job.retire_if(|news| news.notified().now_or_never().is_none()) => return,
                Ok(Alignment::Done) => backoff.reset(),
                Ok(Alignment::Placeholder(version)) => {
                    let since = placeholder.filter(|(seen, _)| *seen == version).map_or_else(now, |(_, since)| since);
                    placeholder = Some((version, since));
                    _ = timeout_at((since + PLACEHOLDER_PATIENCE).into(), job.inbox.notified()).await
                }
                Err(error) => {
                    let cause = (error.code != Some(409)).then(|| error.to_string());
                    last_failure.note(cause, |cause| self.tell_of_failure(&job.key, config_map_uid, cause));
                    backoff.after_failure(error.retry_after).await
                }
            }
        }
    }

    async fn bring_in_line(
        &self,
        (namespace, name): &Name,
        abandoned: Option<ResourceVersion>,
        config_map_uid: &mut Option<String>,
    ) -> Result<Alignment, ApiError> {
        let client = self.cluster.client();
        let api = CustomApi::<ConfigAssignment>::namespaced(&client, namespace);
        let stored = if_found(api.get(name).await)?;
        let version = stored.as_ref().map(|stored| stored.metadata.resource_version);
        let release = if_found(CustomApi::<ConfigRelease>::namespaced(&client, namespace).get(name).await)?;
        match (release.filter(|release| release.status.staged), stored) {
            (Some(ConfigRelease { metadata, status }), stored) => {
                let wanted = Assignment::of(&status);
                *config_map_uid = Some(status.config_map_uid);
                if stored.is_none_or(|stored| stored.status.digest() != wanted.digest()) {
                    api.write(ConfigAssignment::new(name, &metadata.uid, wanted, version)).await?;
                }
            }
            (None, Some(stored)) if stored.status.is_placeholder() && version != abandoned => {
                return Ok(Alignment::Placeholder(stored.metadata.resource_version));
            }
            (None, Some(_)) => _ = if_found(api.delete(name, version).await)?,
            (None, None) => {}
        }
        Ok(Alignment::Done)
    }

    fn tell_of_failure(&self, config_map @ (namespace, name): &Name, uid: Option<String>, cause: &str) {
        tracing::warn!(namespace, name, cause, "a ConfigAssignment cannot be kept current; trying again");
        if let Some(uid) = uid {
            let message = format!(
                "Its release does not reach the nodes, because its ConfigAssignment cannot be written: {cause}"
            );
            self.cluster.events.emit(
                Subject::config_map(config_map, &uid),
                Severity::Warning,
                "ChangeHeldBack",
                &message,
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value as Json, json};

    use super::*;
    use crate::client::fake::{FakeApiServer, Fault};
    use crate::support::{AbortOnDropHandle, spawn_owned};

    fn replica(server: &FakeApiServer) -> (Arc<Assigner>, AbortOnDropHandle<()>) {
        let releases = Arc::<Reflector<_>>::default();
        let assigner = Arc::new(Assigner::new(server.cluster(), releases.clone()));
        let api = Releases::with(server.client());
        let handle = assigner.clone();
        let watches =
            async move { _ = tokio::join!(api.watch(&releases, Into::into, |it| assigner.note(it)), assigner.watch()) };
        (handle, spawn_owned(watches))
    }

    fn name() -> Name {
        ("n".into(), "c".into())
    }

    /// Writes the release, and returns the last good revision of each assignment that has been written so far.
    async fn assigned_after(server: &FakeApiServer, status: Json) -> Json {
        server.put("configreleases", json!({"metadata": {"namespace": "n", "name": "c"}, "status": status}));
        tokio::time::sleep(Duration::from_secs(10)).await;
        server.versions("configassignments").iter().map(|it| it["status"]["release"]["good"].clone()).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn only_what_nodes_need_is_written_and_a_replica_that_lags_takes_nothing_back() {
        let server = FakeApiServer::default();
        server.fail("create configassignments", [Fault::Status(500), Fault::Panic]);
        let _lagging = replica(&server);
        assert_eq!(assigned_after(&server, json!({"staged": true, "good": 1})).await, json!([1]));
        assert!(server.all("events")[0]["message"].as_str().unwrap().contains("does not reach the nodes"));
        server.silence_watches_of("configreleases");
        let _current = replica(&server);
        assert_eq!(assigned_after(&server, json!({"staged": true, "good": 1, "attempt": 7})).await, json!([1]));
        assert_eq!(assigned_after(&server, json!({"staged": true, "good": 2})).await, json!([1, 2]));
        server.delete("configassignments", "n", "c");
        assert_eq!(assigned_after(&server, json!({"staged": true, "good": 2})).await, json!([1, 2, 2]));
        assigned_after(&server, json!({"staged": false, "good": 2})).await;
        assert!(server.all("configassignments").is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn the_writer_of_a_release_writes_its_assignment_without_a_read_and_none_for_a_lost_write() {
        let server = FakeApiServer::default();
        let (assigner, _watches) = replica(&server);
        assigned_after(&server, json!({"staged": true, "good": 1})).await;
        let first = Releases::with(server.client()).read(&name()).await.unwrap().map(|it| it.version);
        server.fail("get configassignments", [Fault::Status(500); 100]);
        for (good, succeeds) in [(2, true), (3, false)] {
            let release = Release { staged: true, good, ..Release::default() };
            assert_eq!(assigner.write_release(&name(), &release, first).await.is_ok(), succeeds);
            assert_eq!(server.all("configassignments")[0]["status"]["release"]["good"], 2);
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_placeholder_gives_way_to_its_release_and_goes_if_none_comes() {
        let server = FakeApiServer::default();
        let (assigner, _watches) = replica(&server);
        assigner.write_placeholder(&name()).await.unwrap();
        tokio::time::sleep(Duration::from_secs(14)).await;
        assigner.write_placeholder(&name()).await.unwrap();
        for (seconds, count) in [(14, 1), (2, 0)] {
            tokio::time::sleep(Duration::from_secs(seconds)).await;
            assert_eq!(server.all("configassignments").len(), count);
        }
        assigner.write_placeholder(&name()).await.unwrap();
        assigned_after(&server, json!({"staged": true, "good": 1})).await;
        assigner.write_placeholder(&name()).await.unwrap();
        assert_eq!(server.all("configassignments")[0]["status"]["release"]["good"], 1);
    }
}
