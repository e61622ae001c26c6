//! Moves one ConfigMap's trial on, by the rules and by what its pods do.
//!
//! A step that rests on pods is confirmed by fresh reads, so a replica that lags can neither pass a stage nor fail one on
//! old news.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

use super::announcer::Announcer;
use super::census::{Blindness, Census, RunningCensus};
use super::confirm::{Lag, Position, measure_lag};
use super::consumers::{Join, Trial};
use super::interests::{Followed, Interest, Wanted};
use super::staging_context::StagingContext;
use super::stuck_pods::StuckPodRemover;
use super::weight::{Weight, weigh};
use super::workloads::ChangedConfigMap;
use crate::client::{ApiError, Name, PodHealth};
use crate::model::{PodUid, ResourceVersion, Selector};
use crate::release::rules::consumer::Consumer;
use crate::release::rules::group::{Neighbourhood, Role, follow, lead};
use crate::release::rules::stages::{Awaited, advance};
use crate::release::rules::{
    Facts, Labels, Outcome, Plan, Progress, Release, Seconds, StuckPod, WorkloadState, is_new, tend,
};
use crate::release::store::StoredRelease;
use crate::support::budget::Tenant;
use crate::support::{RateLimit, lock, now, now_seconds, sleep_until, system_now};

/// Each release waits for a pod for a moment, until the nodes have reported.
const NOTABLE_WAIT: Duration = Duration::from_secs(10);
/// However much its pods change, a release is looked at no more often than this.
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
/// An edit waits this long for the first list of pods.
const LIST_PATIENCE: Duration = Duration::from_secs(10);
/// Every write goes to every node, so those that can be made later are paced.
const MINOR_WRITES: (u32, Duration) = (4, Duration::from_secs(2));
const MANY_LISTED_PODS: usize = 20;
/// A write takes one turn of `MINOR_WRITES` for each `MANY_LISTED_PODS`, up to this many.
const MOST_TURNS_PER_WRITE: usize = 5;

pub struct Stager {
    context: Arc<StagingContext>,
    name: Name,
    tenant: Arc<Tenant>,
    /// It is held while the release has stages, so that an edit finds the pods known and their nodes in touch.
    census: Option<Arc<RunningCensus>>,
    /// Likewise.
    interest: Option<Arc<Interest>>,
    /// The releases that this one leads, without their pods, and the version at which each was read.
    followers: BTreeMap<String, Release>,
    follower_versions: BTreeMap<String, ResourceVersion>,
    /// The versions of this release and of its leader when the one was last brought in line with the other.
    followed_at: Option<(ResourceVersion, Option<ResourceVersion>)>,
    announcer: Announcer,
    stuck_pods: StuckPodRemover,
    held_since: Option<Instant>,
    has_noted_blindness: bool,
    /// The last fresh reads have shown that a watch lags. Its gap lasts until they no longer do.
    is_lagging: bool,
    minor_writes: RateLimit,
    rests_until: Instant,
}

/// What a step has made of the release.
struct Step {
    release: Release,
    look_at: Option<Instant>,
    /// What holds it up.
    obstacle: Option<String>,
    deletions: Vec<StuckPod>,
}

impl Step {
    fn new(release: Release, look_at: Option<Instant>) -> Self {
        Self { release, look_at, obstacle: None, deletions: Vec::new() }
    }
}

impl Stager {
    pub fn new(context: Arc<StagingContext>, name: Name) -> Self {
        Self {
            tenant: context.cluster.budget.tenant(&name.0),
            announcer: Announcer::new(context.cluster.clone(), name.clone()),
            stuck_pods: StuckPodRemover::new(context.cluster.clone(), name.clone()),
            context,
            name,
            census: None,
            interest: None,
            followers: BTreeMap::new(),
            follower_versions: BTreeMap::new(),
            followed_at: None,
            held_since: None,
            has_noted_blindness: false,
            is_lagging: false,
            minor_writes: RateLimit::new(MINOR_WRITES.0, MINOR_WRITES.1, now()),
            rests_until: now(),
        }
    }

    /// Waits until the next step may find something new.
    pub async fn changed(&self) {
        let Some(interest) = &self.interest else { return std::future::pending().await };
        sleep_until(Some(self.rests_until)).await;
        interest.wake.notified().await
    }

    /// Those by which volumes choose among the ConfigMaps of this namespace. This is only for a ConfigMap with stages.
    pub async fn selectors(&mut self) -> Result<Vec<Selector>, ApiError> {
        let census = self.listed_census().await?;
        Ok(lock(&census.pods).selectors(&self.name.0).into_iter().collect())
    }

    /// The pods that follow the ConfigMap, which has these labels, and whether each is ready or starting. Only those of namespaces
    /// that match `trusted` count. This is only for a ConfigMap with stages.
    pub async fn following_pods(
        &mut self,
        labels: &Labels,
        trusted: Option<&Selector>,
    ) -> Result<Vec<(PodUid, bool)>, ApiError> {
        let census = self.listed_census().await?;
        let selects = |selector: &Selector| selector.matches(|label| labels.get(label).map(String::as_str));
        let replicas = lock(&census.pods).replicas(&self.name.0, &[&self.name.1], selects);
        let counted = replicas.iter().filter(|(template, _)| census.is_trusted(&template.namespace, trusted));
        let live = counted.flat_map(|(_, pods)| pods).filter(|pod| pod.is_live());
        let is_well = |health: &PodHealth| health.ready_since.is_some() || is_new(health, now_seconds());
        Ok(live.map(|pod| (pod.uid.clone(), is_well(&pod.state.health))).collect())
    }

    fn census(&mut self) -> Arc<Census> {
        let context = &self.context;
        let start = || RunningCensus::start(&context.cluster, context.interests.clone());
        self.census.get_or_insert_with(|| context.census.get((), start)).census.clone()
    }

    async fn listed_census(&mut self) -> Result<Arc<Census>, ApiError> {
        let census = self.census();
        let deadline = now() + LIST_PATIENCE;
        while !lock(&census.pods).is_listed {
            if let Some(error) = census.pod_watch().failure {
                return Err(ApiError::unanswered(format!("the controller cannot list the cluster's pods: {error}")));
            } else if now() > deadline {
                return Err(ApiError::unanswered("the controller is still listing the cluster's pods"));
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(census)
    }

    /// Moves the release on, and writes it. Returns when to look again, which is at once after a change. `labels` are
    /// the ConfigMap's own.
    pub async fn step(
        &mut self,
        stored: Option<&mut StoredRelease>,
        labels: Option<&Labels>,
    ) -> Result<Option<Instant>, ApiError> {
        let Some(stored) = stored.filter(|stored| stored.release.staged) else {
            self.census = None;
            self.rest();
            return Ok(None);
        };
        let census = self.census();
        self.announcer.tell_if_stopped(&stored.release);

        let plan = stored.release.parsed_plan();
        let (Ok(Some(plan)), false) = (plan.clone(), stored.release.needs_contents()) else {
            self.rest();
            self.announcer.note_obstacle(Some(&stored.release.config_map_uid), plan.err());
            return Ok(None);
        };
        let started = now();
        let Step { release, look_at, obstacle, deletions } = self.decide(&census, stored, plan, labels).await?;
        self.stuck_pods.remove(&deletions, &release.config_map_uid).await;
        // A release with very many pods takes no more than a part of the time.
        self.rests_until = now() + SHORTEST_PAUSE.max((now() - started).min(Duration::from_secs(2)));
        self.held_since = obstacle.as_ref().map(|_| self.held_since.unwrap_or(started));
        let notable_at = self.held_since.map(|since| since + NOTABLE_WAIT);
        let is_notable = notable_at.is_some_and(|at| at <= now());
        self.announcer.note_obstacle(Some(&release.config_map_uid), if is_notable { obstacle } else { None });
        if release == stored.release {
            return Ok(look_at.into_iter().chain(notable_at.filter(|at| *at > now())).min());
        }
        let weight = weigh(&stored.release, &release);
        let version = self.context.assigner.write_release(&self.name, &release, Some(stored.version)).await?;
        let before = std::mem::replace(stored, StoredRelease { version, release }).release;
        match self.announcer.tell_of_step(&before, &stored.release) {
            Some(Outcome::Failed) => self.context.outcomes.add("failed", 1),
            Some(Outcome::Complete) => self.context.outcomes.add("complete", 1),
            _ => {}
        }
        Ok(Some(if weight == Weight::Decision { now() } else { self.rests_until }))
    }

    /// From now on, a change of these workloads wakes the release.
    fn workload_states(&self, keys: BTreeSet<&str>, release: &Release) -> BTreeMap<String, WorkloadState> {
        if let Some(interest) = &self.interest {
            lock(&interest.wanted).workloads = keys.iter().map(|key| (*key).into()).collect();
        }
        let group = self.followers.iter().chain([(&self.name.1, release)]);
        let changes = Vec::from_iter(group.map(|(name, release)| ChangedConfigMap {
            name: (self.name.0.clone(), name.clone()),
            keys: release.progress.as_ref().and_then(|progress| progress.keys.as_deref()),
        }));
        keys.into_iter().filter_map(|key| Some((key.into(), self.context.workloads.state(key, &changes)?))).collect()
    }

    fn rest(&mut self) {
        self.interest = None;
        self.held_since = None;
        self.followers.clear();
        self.follower_versions.clear();
    }

    async fn decide(
        &mut self,
        census: &Census,
        stored: &StoredRelease,
        plan: Plan,
        labels: Option<&Labels>,
    ) -> Result<Step, ApiError> {
        let before = &stored.release;
        let mut release = before.clone();
        let namespace = self.name.0.clone();
        // Before anything is looked at, so that no news is missed.
        self.want(before, labels);
        let moment = now_seconds();
        let sight = if self.context.workloads.is_listed() {
            census.check_sight(&namespace, moment)
        } else {
            Err(Blindness::Listing("workloads"))
        };
        if sight.is_err() || self.context.releases.read(|_| ()).is_none() {
            return Ok(self.hold(release, sight.err().map(|blindness| blindness.to_string())));
        }
        self.has_noted_blindness = false;
        let role = self.tenant.work_in_place(|| self.coordinate(census, &mut release, &plan, labels, moment)).await;
        let Step { release, look_at, .. } = match role {
            Role::Wait(until) => Step::new(release, until.map(instant_of)),
            Role::Follow(leader) => self.follow(stored, release, leader, labels).await?,
            Role::Lead => return self.lead(census, before, release, plan, labels).await,
        };
        if release.stuck.is_empty() || release.needs_contents() {
            return Ok(Step::new(release, look_at));
        }
        // A StatefulSet begins no rollout while a pod of the last one is stuck.
        let step = self.run_rules(census, release, &plan, labels, moment, false).await;
        Ok(Step { look_at: step.look_at.into_iter().chain(look_at).min(), ..step })
    }

    fn want(&mut self, release: &Release, labels: Option<&Labels>) {
        let progress = release.progress.iter();
        let follows = release.is_under_way() && progress.clone().any(|progress| progress.leader.is_some());
        let trials = if follows { Vec::new() } else { self.trials(release, labels) };
        let wanted = Wanted {
            config_maps: trials.into_iter().map(|trial| trial.followed).collect(),
            only_pods: !release.is_under_way(),
            only_own_pods: !needs_all_pods(release),
            releases: progress.flat_map(|it| it.followers.iter().chain(&it.leader)).map(|it| it.name.clone()).collect(),
            workloads: BTreeSet::new(),
        };
        let interest = self.interest.get_or_insert_with(|| self.context.interests.register(&self.name.0));
        *lock(&interest.wanted) = wanted;
    }

    fn trials<'a>(&'a self, release: &'a Release, labels: Option<&Labels>) -> Vec<Trial<'a>> {
        let members = release.progress.iter().flat_map(|progress| &progress.followers);
        let followers = members.filter_map(|member| Trial::of(&member.name, self.followers.get(&member.name)?, None));
        Trial::of(&self.name.1, release, labels).into_iter().chain(followers).collect()
    }

    /// The release notes the cause only once, since the other replica may see.
    fn hold(&mut self, mut release: Release, blindness: Option<String>) -> Step {
        let obstacle = if release.is_under_way() { blindness } else { None };
        let is_notable = self.held_since.is_some_and(|since| now() >= since + NOTABLE_WAIT);
        if let Some((progress, cause)) = release.progress.as_mut().zip(obstacle.as_ref())
            && is_notable
            && !std::mem::replace(&mut self.has_noted_blindness, true)
        {
            progress.waiting = Some(format!("to see its pods, since {cause}"));
        }
        let is_urgent = (obstacle.is_some() && !is_notable) || release.proven.is_none();
        let pause = if is_urgent { SHORTEST_PAUSE } else { Duration::from_secs(2) };
        Step { obstacle, ..Step::new(release, Some(now() + pause)) }
    }

    fn coordinate(
        &self,
        census: &Census,
        release: &mut Release,
        plan: &Plan,
        labels: Option<&Labels>,
        now: Seconds,
    ) -> Role {
        let (namespace, own_name) = &self.name;
        let own = Trial::of(own_name, release, labels).map(|trial| trial.followed).unwrap_or_default();
        let workloads = |name: &str| {
            let summary = self.context.releases.get(&(namespace.clone(), name.into()));
            let labels = summary.and_then(|summary| summary.staged?.labels.clone());
            let other = Followed { name: name.into(), labels: vec![labels] };
            let followed = if name == own_name { &own } else { &other };
            let templates = lock(&census.pods).templates(namespace, name, |it| followed.may_be_selected_by(it));
            let trusted = templates.iter().filter(|it| census.is_trusted(&it.namespace, plan.namespaces.as_ref()));
            trusted.map(|template| template.workload.clone()).collect()
        };
        let siblings = lock(&self.context.siblings).get(namespace).cloned().unwrap_or_default();
        let quiet_period = self.context.quiet_period;
        Neighbourhood { name: own_name, siblings: &siblings, workloads: &workloads, quiet_period, now }
            .coordinate(release)
    }

    async fn follow(
        &mut self,
        stored: &StoredRelease,
        mut release: Release,
        leader: String,
        labels: Option<&Labels>,
    ) -> Result<Step, ApiError> {
        self.want(&release, labels);
        let leader = (self.name.0.clone(), leader);
        let versions = Some((stored.version, self.context.releases.get(&leader).map(|summary| summary.version)));
        if release != stored.release || versions != self.followed_at {
            let leader = self.context.api.read(&leader).await?.map(|leader| leader.release);
            follow(&self.name.1, &mut release, leader.as_ref(), now_seconds());
            self.followed_at = if release == stored.release { versions } else { None };
        }
        Ok(Step::new(release, None))
    }

    async fn lead(
        &mut self,
        census: &Census,
        before: &Release,
        mut release: Release,
        mut plan: Plan,
        labels: Option<&Labels>,
    ) -> Result<Step, ApiError> {
        let unchanged = |look_at| Step::new(before.clone(), Some(look_at));
        if release.is_under_way() {
            if !self.read_followers(&release).await? {
                return Ok(unchanged(now() + Duration::from_secs(1)));
            }
            plan = lead(&self.name.1, &mut release, &self.followers, plan);
            self.want(&release, labels);
        }
        // The time is taken first, so that a bake never ends on what was read before its end.
        let moment = now_seconds();
        let position = Position::of(census);
        let mut step = self.run_rules(census, release.clone(), &plan, labels, moment, true).await;
        if step.release == *before && !self.is_lagging {
            return Ok(step);
        }
        let weight = weigh(before, &step.release);
        let listed = before.progress.as_ref().map_or(0, |progress| progress.pods.len());
        let has_many = listed > MANY_LISTED_PODS;
        if !self.is_lagging && (weight == Weight::Notes || (has_many && weight < Weight::Decision)) {
            let wait = self.minor_writes.wait(now());
            if !wait.is_zero() {
                let look_at = step.look_at.map_or(now() + wait, |at| at.min(now() + wait));
                return Ok(Step { obstacle: step.obstacle, ..unchanged(look_at) });
            }
            let cost = listed.div_ceil(MANY_LISTED_PODS).clamp(1, MOST_TURNS_PER_WRITE);
            (0..cost).for_each(|_| self.minor_writes.spend(now()));
        }
        if weight > Weight::Clocks || self.is_lagging {
            let client = self.context.cluster.client();
            let lag = measure_lag(&client, census, &self.name.0, [before, &step.release], position).await?;
            self.is_lagging = lag == Lag::Lasting;
            match lag {
                Lag::None => {}
                Lag::Over => step = self.run_rules(census, release, &plan, labels, moment, true).await,
                Lag::Lasting => {
                    let obstacle = Some("the controller's watch of pods or of NodeReports lags behind".into());
                    return Ok(Step { obstacle, ..unchanged(now() + Duration::from_secs(1)) });
                }
            }
        }
        Ok(step)
    }

    /// Returns false if a follower has moved on, which the watch of releases has yet to tell.
    async fn read_followers(&mut self, release: &Release) -> Result<bool, ApiError> {
        let members = release.progress.as_ref().map_or(&[][..], |progress| &progress.followers);
        // Only the choice of the first pods needs the followers' suspects.
        let has_begun = release.progress.as_ref().is_some_and(|progress| progress.has_begun());
        self.followers.retain(|name, _| members.iter().any(|member| member.name == *name));
        self.follower_versions.retain(|name, _| self.followers.contains_key(name));
        for member in members {
            let name = (self.name.0.clone(), member.name.clone());
            let watched = self.context.releases.get(&name).map(|summary| summary.version);
            if watched.is_some() && watched <= self.follower_versions.get(&member.name).copied() {
                continue;
            }
            self.followers.remove(&member.name);
            let read = self.context.api.read(&name).await?;
            let is_member = |it: &StoredRelease| it.release.staged && it.release.attempt >= member.attempt;
            if let Some(StoredRelease { version, mut release }) = read.filter(is_member) {
                release.progress.iter_mut().for_each(|progress| progress.pods = Vec::new());
                if has_begun {
                    release.excused.clear();
                    release.suspects = Vec::new();
                }
                self.followers.insert(member.name.clone(), release);
                self.follower_versions.insert(member.name.clone(), version);
            }
        }
        Ok(members.iter().all(|member| self.followers.get(&member.name).is_none_or(|it| it.attempt == member.attempt)))
    }

    /// Only a release that leads goes through its stages.
    async fn run_rules(
        &self,
        census: &Census,
        mut release: Release,
        plan: &Plan,
        labels: Option<&Labels>,
        now: Seconds,
        leads: bool,
    ) -> Step {
        // A namespace that has used up its CPU time waits before it takes a turn from the others.
        let slot = self.tenant.slot().await;
        let _turn = self.context.steps.acquire().await;
        let (tending, pause) = slot.run_in_place(|| {
            let trials = self.trials(&release, labels);
            let (consumers, may_lack_consumers) = self.consumers(census, &release, &trials, now);
            let known = release.known.iter().flat_map(|known| known.workloads.keys());
            let rolling = release.progress.iter().flat_map(|progress| progress.rollouts.keys());
            let keys = consumers.iter().map(|pod| &pod.workload).chain(known).chain(rolling).map(String::as_str);
            let workloads = self.workload_states(keys.collect(), &release);
            let (unmounted, consumers): (Vec<_>, Vec<_>) = consumers.into_iter().partition(|pod| pod.is_unmounted);
            let namespace = self.name.0.as_str();
            let facts = Facts {
                plan,
                namespace: census.is_trusted(namespace, plan.namespaces.as_ref()).then_some(namespace),
                consumers: &consumers,
                unmounted: &unmounted,
                may_lack_consumers,
                workloads: &workloads,
                quiet_period: self.context.quiet_period,
                now,
            };
            let attempt = release.attempt;
            let tending = tend(&mut release, &facts);
            // A trial that begins anew must first find its group.
            (tending, if leads && release.attempt == attempt { advance(&mut release, &facts) } else { None })
        });
        let is_held = pause.as_ref().is_some_and(|pause| pause.awaited.as_ref().is_some_and(Awaited::is_obstacle));
        Step {
            look_at: pause.map(|pause| pause.look_at).into_iter().chain(tending.look_at).min().map(instant_of),
            obstacle: is_held.then(|| release.summary()),
            deletions: tending.deletions,
            release,
        }
    }

    /// Also returns whether some may be missing.
    fn consumers(&self, census: &Census, release: &Release, trials: &[Trial], now: Seconds) -> (Vec<Consumer>, bool) {
        let namespace = &self.name.0;
        let names = Vec::from_iter(trials.iter().map(|trial| trial.followed.name.as_str()));
        let selects = |selector: &Selector| trials.iter().any(|trial| trial.followed.may_be_selected_by(selector));
        let pods = lock(&census.pods);
        let mut replicas = pods.replicas(namespace, &names, selects);
        let left_out = pods.left_out.clone();
        drop(pods);
        if !needs_all_pods(release) {
            replicas.retain(|(template, _)| template.namespace == *namespace);
        }
        let at_rest = Progress::default();
        let join = Join {
            namespace,
            trials,
            progress: release.progress.as_ref().unwrap_or(&at_rest),
            reports: &census.reports.of_namespace(namespace).into_iter().collect(),
            copy: &|name| census.copies.get(&(namespace.clone(), name.into())),
            contact: &|node| lock(&census.heartbeats).contact(node),
            is_trusted: &|namespace, selector| census.is_trusted(namespace, selector),
            now,
        };
        (join.consumers(&replicas), left_out.iter().any(|namespace| join.shows_consumer_in(namespace)))
    }
}

/// A release that is at rest on proven content only notes the templates of its own namespace.
fn needs_all_pods(release: &Release) -> bool {
    release.progress.is_some() || !release.is_proven() || !release.exceptions.is_empty() || !release.stuck.is_empty()
}

fn instant_of(time: Seconds) -> Instant {
    let at = UNIX_EPOCH + Duration::from_secs(time.try_into().unwrap_or(0));
    now() + at.duration_since(system_now()).unwrap_or_default()
}
