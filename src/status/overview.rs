//! Sums up each ConfigMap that is in use as one row. Pods and reports are indexed once, so the work grows with their number
//! and not with their product.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::away::{AwaitedEdit, Signs};
use super::consumers::{ConsumerRow, consumers};
use super::edition::Edition;
use super::releasing::Releasing;
use super::starts::Starts;
use crate::api::{Committing, Group, LoadState, Report};
use crate::attributes::consumers::origin_of;
use crate::client::{CsiPod, Name, PodHealth};
use crate::model::{ALL_NAMESPACES, Choice, Origin, ProblemReason, is_generated_name};
use crate::release::Halt;
use crate::release::rules::{Outcome, Release, Seconds};

/// Every pod has it in its token's volume.
const CLUSTER_CA: &str = "kube-root-ca.crt";
/// A pod that is made this long after an edit may fail for any reason.
const LONGEST_ROLLOUT: Seconds = 3600;
const USUAL_MOUNT: Seconds = 30;

/// The field names are those of the JSON, and never change.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct OverviewRow {
    pub namespace: String,
    /// A selector in braces, if the ConfigMaps that it matches may not be read.
    pub config_map: String,
    /// Those that use it in any way.
    pub pods: usize,
    /// Of the pods that follow it through the driver.
    pub current: Share,
    /// Of those whose files an update has changed.
    pub read: Share,
    /// Of those whose programs speak.
    pub loaded: Share,
    /// `complete`, `unproven`, `releasing`, `held` or `failed`. `None` without stages.
    pub release: Option<&'static str>,
    /// `yes`, `partly` or `no`. `None` if the ConfigMap is missing, or may not be read.
    pub protected: Option<&'static str>,
    /// The gravest first.
    pub problems: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Share {
    pub pods: usize,
    pub of: usize,
}

type GroupOnNode = (String, Group);

/// Who uses what.
#[derive(Default)]
pub struct Usage {
    pods: BTreeMap<Origin, Vec<Arc<CsiPod>>>,
    /// The pods that have it in `env`, or as a built-in volume.
    other_users: BTreeMap<Name, Vec<Arc<CsiPod>>>,
    /// By the namespace and by the ConfigMap's name, which a selector lacks.
    groups: BTreeMap<(String, Option<String>), Vec<GroupOnNode>>,
    /// The nodes whose reports are incomplete, by namespace.
    incomplete: BTreeMap<String, Vec<String>>,
    /// The nodes that may still commit to a ConfigMap for which they list no committing volume.
    undelivered: BTreeMap<Name, BTreeSet<String>>,
    releases: BTreeMap<Name, Release>,
    /// The namespaces of whose ConfigMaps every consumer counts, and not only the pods that were added.
    whole: Option<String>,
}

/// A row, and whether it may be different after `SECOND_LOOK` although nothing has changed but the time.
pub struct Judged {
    pub row: OverviewRow,
    pub is_doubtful: bool,
}

impl Usage {
    /// `whole` is a namespace, or `ALL_NAMESPACES`.
    pub fn new(whole: Option<&str>) -> Self {
        Self { whole: whole.map(Into::into), ..Self::default() }
    }

    pub fn add_pod(&mut self, pod: CsiPod) {
        let pod = Arc::new(pod);
        let origins = pod.volumes.iter().filter_map(|volume| Some(origin_of(&pod, volume)?.0.config_map));
        for origin in BTreeSet::from_iter(origins) {
            self.pods.entry(origin).or_default().push(pod.clone());
        }
        for name in pod.other_config_maps.iter().filter(|name| *name != CLUSTER_CA && !pod.health.is_ending) {
            self.other_users.entry((pod.namespace.clone(), name.clone())).or_default().push(pod.clone());
        }
    }

    /// It gets a row although no pod may use it now.
    pub fn add_origin(&mut self, origin: Origin) {
        self.pods.entry(origin).or_default();
    }

    pub fn add_report(&mut self, namespace: &str, node: &str, report: Report) {
        if report.incomplete {
            self.incomplete.entry(namespace.into()).or_default().push(node.into());
        } else {
            for name in without_volume(&report.committing, &report.groups) {
                self.undelivered.entry((namespace.into(), name.into())).or_default().insert(node.into());
            }
        }
        for group in report.groups {
            self.groups
                .entry((namespace.into(), group.state.config_map.clone()))
                .or_default()
                .push((node.into(), group));
        }
    }

    pub fn add_release(&mut self, name: Name, release: Release) {
        self.releases.insert(name, release);
    }

    /// Those of the ConfigMaps that the pods name. One of them may be `ALL_NAMESPACES`.
    pub fn namespaces(&self) -> BTreeSet<String> {
        let of_others = self.other_users.keys().map(|(namespace, _)| namespace);
        self.pods.keys().map(|origin| &origin.namespace).chain(of_others).cloned().collect()
    }

    fn is_whole(&self, namespace: &str) -> bool {
        self.whole.as_ref().is_some_and(|whole| whole == ALL_NAMESPACES || whole == namespace)
    }

    /// The selectors of that namespace and of all, with their pods.
    fn selecting(&self, namespace: &str) -> impl Iterator<Item = (&Origin, &Vec<Arc<CsiPod>>)> {
        [namespace, ALL_NAMESPACES].into_iter().flat_map(|namespace| {
            let first = Origin { namespace: namespace.into(), choice: Choice::Selector(Default::default()) };
            self.pods.range(first..).take_while(move |(origin, _)| origin.namespace == namespace)
        })
    }

    /// `None` if nobody uses the ConfigMap, and its release needs nobody.
    pub fn judge(&self, edition: &Edition, signs: &Signs, watched_for: Duration) -> Option<Judged> {
        let target = &edition.target;
        let name = (target.namespace.clone(), target.name.clone());
        let is_whole = self.is_whole(&name.0);
        let label = |label: &str| target.labels.get(label).map(String::as_str);
        let matches = |origin: &Origin| matches!(&origin.choice, Choice::Selector(selector) if selector.matches(label));
        let selecting = self.selecting(&name.0).filter(|(origin, _)| matches(origin)).map(|(_, pods)| pods);
        let lists = Vec::from_iter(self.pods.get(&Origin::named(&name.0, &name.1)).into_iter().chain(selecting));
        let pods = || lists.iter().copied().flatten().map(Arc::as_ref);
        let others = self.other_users.get(&name).map_or(&[][..], Vec::as_slice);

        let release = self.releases.get(&name).filter(|release| release.staged);
        let releasing = Releasing::of(edition, edition, release);
        let mut rows = consumers((target, releasing.as_ref()), self.reports_on(edition).iter(), pods());
        let mut users = HashSet::<_>::from_iter(pods().map(full_name));
        rows.retain(|row| is_whole || row.pod.is_empty() || users.contains(&row.pod));
        users.extend(rows.iter().filter(|row| !row.pod.is_empty()).map(|row| row.pod.clone()));
        users.extend(others.iter().map(|pod| full_name(pod)));
        let halt = release.and_then(Release::halt).filter(|halt| halt.applies_at(signs.now));
        let is_used = !lists.is_empty() || !users.is_empty() || rows.iter().any(|row| !row.volume.is_empty());
        let undelivered = self.undelivered.get(&name).and_then(of_ended_pods);
        if !(is_used || (is_whole && (halt.is_some() || undelivered.is_some()))) {
            return None;
        }

        let state = releasing.as_ref().map(|releasing| &releasing.state);
        let edit = AwaitedEdit { watched_for, ..AwaitedEdit::of(edition, state) };
        let is_doubtful = signs.need_second_look(&edit, &rows)
            || rows.iter().any(ConsumerRow::is_unreported)
            || undelivered.is_some();
        let away = signs.explain(&edit, &mut rows);
        let of_release = halt.zip(release).map(|(halt, release)| of_release(halt, release));
        let all_pods = Vec::from_iter(pods().chain(others.iter().map(Arc::as_ref)));
        let failing = if halt.is_none() { failing(&all_pods, edition) } else { None };
        let of_pods = failing.into_iter().chain(unmounted(pods(), &rows, signs.now)).chain(undelivered);
        let problems =
            away.iter().map(ToString::to_string).chain(of_release).chain(of_pods).chain(of_volumes(&rows)).collect();
        let is_bypassed = others.iter().any(|pod| !pod.pins.contains_key(&name.1))
            || rows.iter().any(|row| row.release.as_ref().is_some_and(|place| place.sees_latest));
        let speaking = HashSet::<_>::from_iter(rows.iter().filter(|row| row.loaded.is_some()).map(|row| &row.pod));
        let hides_harm = all_pods.iter().any(|pod| lacks_probes(pod) && !speaking.contains(&full_name(pod)));
        let following = || rows.iter().filter(|row| row.follows);
        let row = OverviewRow {
            pods: users.len(),
            current: share(following().map(|row| (row, row.delivered == Some(true)))),
            read: share(following().filter_map(|row| Some((row, row.read?)))),
            loaded: share(following().filter_map(|row| Some((row, row.loaded? >= LoadState::Checked)))),
            release: state.map(|state| match halt {
                Some(halt) => halt.word(),
                None if state.awaits_controller || state.outcome != Outcome::Complete => "releasing",
                None if state.unproven => "unproven",
                None => "complete",
            }),
            protected: Some(match state {
                _ if is_generated_name(&name.1) => "yes",
                Some(_) if is_bypassed || hides_harm => "partly",
                Some(_) => "yes",
                None => "no",
            }),
            problems,
            namespace: name.0,
            config_map: name.1,
        };
        Some(Judged { row, is_doubtful })
    }

    /// By node, with only the groups that use this ConfigMap.
    fn reports_on(&self, Edition { target, .. }: &Edition) -> BTreeMap<String, Report> {
        let mut reports = BTreeMap::<String, Report>::new();
        for node in self.incomplete.get(&target.namespace).into_iter().flatten() {
            reports.entry(node.clone()).or_default().incomplete = true;
        }
        let keys = [Some(target.name.clone()), None].map(|name| (target.namespace.clone(), name));
        let groups = keys.iter().filter_map(|key| self.groups.get(key)).flatten();
        for (node, group) in groups.filter(|(_, group)| target.is_used_by(&group.state)) {
            reports.entry(node.clone()).or_default().groups.push(group.clone());
        }
        reports
    }

    /// The rows of what is used and was not judged: it does not exist, or its namespace is `hidden`.
    pub fn rest(&self, judged: &[OverviewRow], hidden: &BTreeSet<String>, signs: &Signs) -> Vec<OverviewRow> {
        let mut users = BTreeMap::<Origin, Vec<&CsiPod>>::new();
        let named = self.other_users.iter().map(|((namespace, name), pods)| (Origin::named(namespace, name), pods));
        for (origin, pods) in self.pods.iter().map(|(origin, pods)| (origin.clone(), pods)).chain(named) {
            users.entry(origin).or_default().extend(pods.iter().map(Arc::as_ref));
        }
        let reported = self.groups.keys().filter_map(|(namespace, name)| Some((namespace, name.as_ref()?)));
        let halted = self.releases.iter().filter(|(_, it)| it.halt().is_some_and(|halt| halt.applies_at(signs.now)));
        for (namespace, name) in reported.chain(halted.map(|((namespace, name), _)| (namespace, name))) {
            if self.is_whole(namespace) {
                users.entry(Origin::named(namespace, name)).or_default();
            }
        }
        judged.iter().for_each(|row| _ = users.remove(&Origin::named(&row.namespace, &row.config_map)));
        let row = |(origin, pods): (Origin, Vec<&CsiPod>)| match origin.name() {
            _ if hidden.contains(&origin.namespace) => Some(of_hidden(&origin, &pods)),
            Some(name) => Some(self.of_missing((origin.namespace.clone(), name.into()), &pods, signs)),
            None => None,
        };
        users.into_iter().filter_map(row).collect()
    }

    fn of_missing(&self, name: Name, pods: &[&CsiPod], signs: &Signs) -> OverviewRow {
        let groups = self.groups.get(&(name.0.clone(), Some(name.1.clone()))).into_iter().flatten();
        let groups = Vec::from_iter(groups.map(|(_, group)| group).filter(|_| self.is_whole(&name.0)));
        let reported = groups.iter().flat_map(|group| &group.volumes).map(|it| format!("{}/{}", it.namespace, it.pod));
        let release = self.releases.get(&name);
        let halt = release.and_then(Release::halt).filter(|halt| halt.applies_at(signs.now));
        let mut problems = Vec::from_iter(halt.zip(release).map(|(halt, release)| of_release(halt, release)));
        // A pod that runs without it has it as optional, or has what it needs.
        let is_stuck = |pod: &&&CsiPod| !pod.is_running && !pod.health.is_ending;
        if let Some(pod) = pods.iter().find(is_stuck) {
            problems.push(format!("ConfigMapMissing: it does not exist, and pod {} has not started", full_name(pod)));
        }
        let deleted = groups.iter().filter_map(|group| group.state.problem.as_ref());
        problems.extend(BTreeSet::from_iter(deleted.map(ToString::to_string)));
        OverviewRow {
            pods: HashSet::<_>::from_iter(pods.iter().map(|pod| full_name(pod)).chain(reported)).len(),
            release: halt.map(Halt::word),
            problems,
            namespace: name.0,
            config_map: name.1,
            ..OverviewRow::default()
        }
    }
}

fn failing(pods: &[&CsiPod], Edition { written_at, .. }: &Edition) -> Option<String> {
    let came_with_it = |pod: &&CsiPod| written_at.is_some_and(|at| pod.health.created_at < at + LONGEST_ROLLOUT);
    let starts = Starts { pods: pods.iter().copied().filter(came_with_it).collect(), edited_at: *written_at };
    Some(format!("PodFailing: since the last edit, {}", starts.failure()?))
}

/// A volume whose mount is refused is in no report.
fn unmounted<'p>(pods: impl Iterator<Item = &'p CsiPod>, rows: &[ConsumerRow], now: Seconds) -> Option<String> {
    let listed = HashSet::<_>::from_iter(rows.iter().map(|row| (&*row.pod, &row.node)));
    let waits = |pod: &&CsiPod| {
        let PodHealth { first_started_at, is_ending, created_at, .. } = pod.health;
        let has_row = [&*full_name(pod), ""].iter().any(|name| listed.contains(&(*name, &pod.node)));
        let is_placed = !(pod.is_running || pod.node.is_empty() || is_ending);
        is_placed && first_started_at.is_none() && now > created_at + USUAL_MOUNT && !has_row
    };
    let pod = pods.filter(waits).map(full_name).min()?;
    Some(format!("NotMounted: pod {pod} has not got its volume; see its events"))
}

fn without_volume<'c>(committing: &'c Committing, groups: &[Group]) -> impl Iterator<Item = &'c str> {
    let running = groups.iter().filter(|group| group.state.commits).filter_map(|it| it.state.config_map.as_deref());
    let running = HashSet::<_>::from_iter(running);
    committing.names().filter(move |name| !running.contains(name))
}

fn of_ended_pods(nodes: &BTreeSet<String>) -> Option<String> {
    let node = nodes.first()?;
    Some(format!(
        "CommitDelayed: a pod has ended on node {node}, and its edits may not be delivered yet; see `kubectl get events` in its namespace"
    ))
}

/// A Job needs none, since it shows harm by failing.
fn lacks_probes(CsiPod { health, .. }: &CsiPod) -> bool {
    let is_served = health.workload.as_ref().is_some_and(|workload| !workload.starts_with("Job/"));
    is_served && health.probe_seconds == 0 && health.start_seconds == 0
}

/// The pods' conditions still tell of stale volumes.
fn of_hidden(origin: &Origin, pods: &[&CsiPod]) -> OverviewRow {
    let mut rows = Vec::new();
    for (pod, condition) in pods.iter().filter_map(|pod| Some((pod, pod.condition.as_ref()?))) {
        let its = pod.volumes.iter().filter(|it| origin_of(pod, it).is_some_and(|(its, _)| its.config_map == *origin));
        let problems = its.map(|volume| condition.problem_of(&volume.name));
        rows.extend(problems.map(|problem| ConsumerRow { pod: full_name(pod), problem, ..ConsumerRow::default() }));
    }
    OverviewRow {
        namespace: origin.namespace.clone(),
        config_map: origin.to_string().split_once('/').unwrap_or_default().1.into(),
        pods: pods.len(),
        problems: of_volumes(&rows),
        ..OverviewRow::default()
    }
}

fn of_release(halt: Halt, release: &Release) -> String {
    match (halt, release.parsed_plan()) {
        (Halt::Failed, _) => format!("ReleaseFailed: {}", release.summary()),
        (Halt::Held(_), Err(mistake)) => format!("ReleaseHeld: {mistake}"),
        (Halt::Held(_), Ok(_)) => format!("ReleaseHeld: {}", release.summary()),
    }
}

/// One sentence for each reason, with its first pod.
fn of_volumes(rows: &[ConsumerRow]) -> Vec<String> {
    let mut by_reason = BTreeMap::<_, BTreeMap<_, _>>::new();
    for (row, problem) in rows.iter().filter_map(|row| Some((row, row.problem.as_ref()?))) {
        by_reason.entry(problem.reason).or_default().entry((&row.pod, &row.node)).or_insert(&problem.message);
    }
    by_reason.remove(&ProblemReason::DriverAway);
    let sentence = |(reason, pods): (ProblemReason, BTreeMap<(&String, &String), _>)| {
        let ((pod, node), message) = pods.first_key_value()?;
        let first = if pod.is_empty() { format!("node {node}") } else { format!("pod {pod}") };
        let more = if pods.len() > 1 { format!(" and {} more", pods.len() - 1) } else { String::new() };
        Some(format!("{reason}: {first}{more}: {message}"))
    };
    by_reason.into_iter().filter_map(sentence).collect()
}

/// A pod counts if all of its volumes do.
fn share<'r>(volumes: impl Iterator<Item = (&'r ConsumerRow, bool)>) -> Share {
    let mut pods = BTreeMap::new();
    volumes.for_each(|(row, counts)| *pods.entry((&row.pod, &row.node)).or_insert(true) &= counts);
    Share { pods: pods.values().filter(|counts| **counts).count(), of: pods.len() }
}

fn full_name(pod: &CsiPod) -> String {
    format!("{}/{}", pod.namespace, pod.name)
}
