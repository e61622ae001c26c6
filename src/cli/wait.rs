//! `csi-cm wait`.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::{ArgGroup, Args, ValueEnum};
use serde_json::{Value as Json, json};

use super::flags::{Failure, duration};
use super::input;
use super::kubeconfig::InNamespace;
use super::object::{ObjectArgument, object};
use super::output::{Format, table};
use super::progress::Progress;
use super::status::{lines, shared_copies};
use crate::api::LoadState;
use crate::client::NamespacedClient;
use crate::model::text::listed;
use crate::model::{ALL_NAMESPACES, Choice, Origin, Problem, ProblemReason, Selector, or_empty};
use crate::release::rules::Outcome;
use crate::status::{ConsumerRow, Goal, Subjects, WaitProgress, WaitTerms, WorkloadName, wait};

const SILENT: &str = "its node has not reported this version yet";

#[derive(Args)]
#[command(group(ArgGroup::new("what").required(true).multiple(true).args(["objects", "selector", "filename"])))]
pub struct Arguments {
    /// configmap/NAME, or a deployment, statefulset, daemonset, job or cronjob. For a workload, only its own pods must
    /// have its ConfigMaps. There may be several, as in `csi-cm wait site routes deployment/web`
    #[arg(value_parser = awaitable, value_name = "OBJECT")]
    objects: Vec<ObjectArgument>,
    /// Wait for the ConfigMaps with these labels, as in `csi-cm wait -l app=shop`
    #[arg(short = 'l', long, value_parser = selector, value_name = "LABELS")]
    selector: Option<Selector>,
    /// Look for those labels in the whole cluster, as in `csi-cm wait -A -l bundle=ca`
    #[arg(short = 'A', long, requires = "selector")]
    all_namespaces: bool,
    /// Wait for the ConfigMaps that an applied manifest has or uses: a file, a folder, or - for standard input, as in
    /// `helm get manifest shop | csi-cm wait -f -`
    #[arg(short, long, value_name = "FILE")]
    filename: Vec<PathBuf>,
    #[arg(long = "for", value_enum, ignore_case = true, default_value = "delivered", value_name = "STATE")]
    goal: For,
    /// Prove a rotation: also fail if a snapshot, a pod whose share was revoked, or a pod's env or built-in volume may
    /// still have earlier content, as in `csi-cm wait configmap/ca --strict`
    #[arg(long)]
    strict: bool,
    /// How long to wait; 0 looks once [default: 60s, and for as long as the stages or a rollout move on]
    #[arg(long, value_parser = duration, value_name = "DURATION")]
    timeout: Option<Duration>,
    #[arg(short, long, value_enum, ignore_case = true, default_value = "table", value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    namespace: InNamespace,
}

#[derive(Clone, Copy, ValueEnum)]
enum For {
    /// The files hold the content
    Delivered,
    /// The programs have accepted it too
    Loaded,
}

fn awaitable(text: &str) -> Result<ObjectArgument, String> {
    match object(text) {
        Ok(ObjectArgument::Pod(_)) | Err(_) => Err(
            "write configmap/NAME or a workload such as deployment/NAME, with a name in lower case, and give the namespace with -n".into(),
        ),
        other => other,
    }
}

/// An empty one is more likely an unset variable than a wish for all ConfigMaps.
fn selector(text: &str) -> Result<Selector, String> {
    let selector = Selector::try_from(text.to_owned())?;
    if selector.is_empty() { Err("name a label, as in app=shop".into()) } else { Ok(selector) }
}

/// Puts the states of a wait into words.
struct Teller<'a> {
    terms: WaitTerms,
    /// ConfigMaps of other namespaces are named with theirs.
    namespace: &'a str,
    began: Instant,
}

pub fn run(arguments: Arguments) -> Result<(), Failure> {
    let Arguments { objects, selector, all_namespaces, filename, goal, strict, timeout, output, namespace } = arguments;
    let goal = match goal {
        For::Delivered => Goal::Delivered,
        For::Loaded => Goal::Loaded,
    };
    let terms = WaitTerms { goal, timeout, is_strict: strict };
    // The form of the JSON follows the arguments, and not how many ConfigMaps they turn out to mean.
    let is_single = matches!(objects[..], [ObjectArgument::ConfigMap(_)]) && selector.is_none() && filename.is_empty();
    let manifests = read_manifests(&filename)?;
    namespace.run(async |client| {
        let teller = Teller { terms, namespace: client.name(), began: Instant::now() };
        let namespace = if all_namespaces { ALL_NAMESPACES } else { client.name() };
        let selected = selector.map(|it| Origin { namespace: namespace.into(), choice: Choice::Selector(it) });
        let subjects = find(&client, objects, selected, manifests).await?;
        let mut progress = Progress::new();
        let mut is_first = true;
        let all = wait(&client, subjects, terms, |all| {
            if std::mem::take(&mut is_first) {
                all.iter().for_each(|one| eprint!("{}", shared_copies(&one.consumers)));
            }
            teller.show(all, &mut progress);
        });
        let all = all.await?;
        drop(progress);
        all.iter().filter(|one| one.has_reached(goal)).for_each(|one| teller.warn(one, all.len() > 1));
        if let ([only], true) = (&all[..], is_single) {
            output.print(only, || teller.report(&all))?;
        } else {
            let [delivered, loaded] =
                [Goal::Delivered, Goal::Loaded].map(|it| all.iter().all(|one| one.has_reached(it)));
            output
                .print(&json!({"delivered": delivered, "loaded": loaded, "configMaps": all}), || teller.report(&all))?;
        }
        teller.verdict(&all)
    })
}

/// Each file's documents, with its name.
fn read_manifests(paths: &[PathBuf]) -> Result<Vec<(String, Vec<Json>)>, Failure> {
    let mut all = Vec::new();
    for path in paths {
        let name = path.display().to_string().replace(char::is_control, "?");
        let documents = if path.is_dir() { input::documents_below(path)? } else { input::manifests(path)? };
        all.push((name, documents));
    }
    Ok(all)
}

async fn find(
    client: &NamespacedClient,
    objects: Vec<ObjectArgument>,
    selected: Option<Origin>,
    manifests: Vec<(String, Vec<Json>)>,
) -> Result<Subjects, Failure> {
    let mut subjects = Subjects::default();
    for (name, documents) in &manifests {
        subjects.add_manifests(documents, client.name()).map_err(|cause| format!("{name}: {cause}"))?;
        subjects.add_workloads_in(client, documents).await?;
    }
    if subjects.is_empty() && !manifests.is_empty() {
        return Err("the manifests have no ConfigMap, and no workload that uses one".into());
    }
    for object in objects {
        match object {
            ObjectArgument::ConfigMap(name) | ObjectArgument::Pod(name) => subjects.add_name(client.name(), &name),
            ObjectArgument::Workload(kind, name) => {
                subjects.add_workload(client, WorkloadName { namespace: client.name().into(), kind, name }).await?;
            }
        }
    }
    match selected {
        Some(origin) if subjects.add_existing(client, &origin, None).await? == 0 => {
            Err(format!("no ConfigMap matches {origin}; check the labels, and the namespace with -n"))
        }
        _ => Ok(subjects),
    }
}

impl Teller<'_> {
    fn word(&self) -> &'static str {
        if self.terms.goal == Goal::Loaded { "loaded" } else { "delivered" }
    }

    fn name(&self, one: &WaitProgress) -> String {
        let (namespace, name) = one.config_map.split_once('/').unwrap_or_default();
        let owner = if namespace == self.namespace { String::new() } else { format!(" of namespace {namespace}") };
        let user = one.workload.as_ref().map(|workload| format!(" in {workload}")).unwrap_or_default();
        format!("configmap/{name}{owner}{user}")
    }

    fn show(&self, all: &[WaitProgress], progress: &mut Progress) {
        let goal = self.terms.goal;
        let unfinished = Vec::from_iter(all.iter().filter(|one| !one.has_reached(goal)));
        let done = all.len() - unfinished.len();
        let heading = format!("{done} of {} {} after {}s", all.len(), self.word(), self.began.elapsed().as_secs());
        let waiting = unfinished.iter().map(|one| format!("Waiting for {}: {}", self.name(one), tally(one, goal)));
        progress.show(&heading, away(all).into_iter().chain(waiting).collect());
    }

    /// What a success does not cover.
    fn warn(&self, one: &WaitProgress, is_one_of_many: bool) {
        let name = if is_one_of_many { format!("{}: ", self.name(one)) } else { String::new() };
        let warn = |sentence: &str| eprintln!("warning: {name}{sentence}");
        if one.is_rejected() {
            warn("a program has rejected the content; see `csi-cm status`, or wait --for=loaded");
        }
        if let [pod, others @ ..] = &one.started_without[..] {
            let (pod, more) = (pod.escape_debug(), others.len());
            warn(&format!(
                "pod {pod} and {more} more started during the stages, on the earlier content; restart them again"
            ));
        }
        if !one.revoked.is_empty() {
            warn(&format!(
                "it is no longer shared with these pods, which keep earlier content: {}",
                listed(&one.revoked)
            ));
        }
        let is_unsaved = |problem: &Problem| problem.reason == ProblemReason::CommitDelayed;
        if let Some(row) = one.consumers.iter().find(|row| row.problem.as_ref().is_some_and(is_unsaved)) {
            warn(&format!("what pod {} has saved is not in the ConfigMap yet; see its events", row.pod.escape_debug()));
        }
        if one.consumers.is_empty() && one.rollouts.is_empty() && one.pinned.is_empty() {
            warn("no running pod follows it; pods that have yet to mount it are not waited for");
        }
    }

    fn report(&self, all: &[WaitProgress]) -> String {
        let goal = self.terms.goal;
        let (done, unfinished): (Vec<_>, Vec<_>) = all.iter().partition(|one| one.has_reached(goal));
        let line = |one, state: &str| format!("{} is {state}{}: {}\n", self.name(one), self.word(), tally(one, goal));
        let mut text = String::from_iter(done.into_iter().map(|one| line(one, "")));
        if unfinished.is_empty() && all.len() > 1 {
            text += &format!("All {} are {}.\n", all.len(), self.word());
        }
        for one in unfinished {
            if all.len() > 1 {
                text += &format!("\n{}", line(one, "not "));
            }
            // Without a release, only the table tells which pods are known to lack it.
            if one.failure.is_none() || one.release.is_none() {
                text += &those_behind(one, goal);
            }
            text += &lines(&one.details);
        }
        text
    }

    fn verdict(&self, all: &[WaitProgress]) -> Result<(), Failure> {
        let goal = self.terms.goal;
        let unfinished = Vec::from_iter(all.iter().filter(|one| !one.has_reached(goal)));
        let Some(worst) = unfinished.iter().min_by_key(|one| !one.is_out_of_reach(goal)) else { return Ok(()) };
        let count = format!("{} of {} are not {}. ", unfinished.len(), all.len(), self.word());
        let away = String::from_iter(away(all).iter().map(|problem| format!(". {problem}")));
        let verdict = format!("{}{}{away}", if all.len() > 1 { &count } else { "" }, self.cause(worst));
        Err(verdict.replace(char::is_control, " "))
    }

    fn cause(&self, one: &WaitProgress) -> String {
        let WaitTerms { goal, timeout, .. } = self.terms;
        let word = self.word();
        let config_map = &one.config_map;
        if let Some(failure) = &one.failure {
            let has_failed = one.release.as_ref().is_some_and(|release| release.outcome == Outcome::Failed);
            let advice = if has_failed {
                ". Correct the ConfigMap or roll its deploy back, or run `csi-cm undo` or `csi-cm retry`"
            } else {
                ""
            };
            return format!("ConfigMap {config_map} is not {word}: {failure}{advice}");
        }
        let tally = tally(one, goal);
        match one.consumers.iter().find(|consumer| goal == Goal::Loaded && consumer.has_rejected()) {
            Some(row) => {
                format!("ConfigMap {config_map} was rejected by pod {}: {}", row.pod.escape_debug(), words(row))
            }
            None if timeout == Some(Duration::ZERO) => format!("ConfigMap {config_map} is not {word} yet: {tally}"),
            None => {
                let waited = timeout.unwrap_or(Duration::from_secs(self.began.elapsed().as_secs()));
                format!("ConfigMap {config_map} was not {word} within {waited:?}: {tally}")
            }
        }
    }
}

/// One sentence on the drivers, and one on the controller.
fn away(all: &[WaitProgress]) -> Vec<String> {
    let mut reasons = BTreeSet::new();
    let problems = all.iter().flat_map(|one| &one.away);
    problems.filter(|problem| reasons.insert(problem.reason)).map(ToString::to_string).collect()
}

fn words(consumer: &ConsumerRow) -> String {
    consumer.problem.as_ref().map(|problem| problem.message.replace(char::is_control, " ")).unwrap_or_default()
}

fn tally(progress: &WaitProgress, goal: Goal) -> String {
    let WaitProgress { version, consumers, rollouts, pinned, release, revoked, leftovers, .. } = progress;
    let pods = |counts: &dyn Fn(&ConsumerRow) -> bool| {
        let counted = consumers.iter().filter(|consumer| counts(consumer));
        counted.map(|consumer| (&consumer.pod, &consumer.node)).collect::<BTreeSet<_>>().len()
    };
    let is_idle =
        |consumer: &ConsumerRow| goal == Goal::Loaded && consumer.has_no_program() && !consumer.is_behind(goal);
    let following = pods(&|consumer| consumer.follows && !consumer.is_cut_off() && !is_idle(consumer));
    let behind = pods(&|consumer| consumer.is_behind(goal));
    let have = if goal == Goal::Loaded { "have loaded" } else { "have" };
    let mut parts = Vec::new();
    if following > 0 || (pinned.is_empty() && rollouts.is_empty()) {
        parts.push(format!("{} of {following} following pod(s) {have} version {version}", following - behind));
    }
    match (&progress.unstarted[..], pods(&|consumer| consumer.follows && is_idle(consumer))) {
        ([_, ..], _) if goal == Goal::Loaded => parts.push(format!("not running yet: {}", listed(&progress.unstarted))),
        (_, idle @ 1..) => parts.push(format!("{idle} pod(s) are not running, and are not waited for")),
        _ => {}
    }
    if !pinned.is_empty() {
        parts.push(format!("{} pod(s) have a copy, and may keep earlier content until they restart", pinned.len()));
    }
    parts.extend(release.iter().map(|release| release.summary.clone()));
    if !rollouts.is_empty() {
        let done = rollouts.iter().filter(|rollout| rollout.pending.is_none()).count();
        let first_pending = rollouts.iter().find_map(|rollout| rollout.pending.as_ref().zip(Some(&rollout.workload)));
        let example = first_pending.map(|(why, workload)| format!(" ({workload}: {why})")).unwrap_or_default();
        parts.push(format!("{done} of {} workload(s) are rolled out{example}", rollouts.len()));
    }
    if !leftovers.is_empty() {
        let count = BTreeSet::from_iter(leftovers.iter().map(|leftover| &leftover.pod)).len();
        parts.push(format!("{count} pod(s) do not follow it, and may have earlier content"));
    } else if progress.is_strict {
        parts.push("no other pod has earlier content".into());
    } else {
        if !revoked.is_empty() {
            parts.push(format!("{} pod(s) have lost their share, and are not waited for", revoked.len()));
        }
        if let snapshots @ 1.. = pods(&|consumer| !consumer.follows) {
            parts.push(format!("{snapshots} pod(s) have a snapshot, which is not waited for"));
        }
    }
    parts.join("; ")
}

fn those_behind(WaitProgress { consumers, rollouts, leftovers, .. }: &WaitProgress, goal: Goal) -> String {
    let pods = consumers.iter().filter(|consumer| consumer.is_behind(goal));
    let pods =
        pods.map(|row| [&row.pod, &row.volume, &row.node, &or_empty::text(row.version), &why(row)].map(String::clone));
    let workloads = rollouts.iter().filter_map(|rollout| {
        Some([rollout.workload.as_str(), "", "", "", rollout.pending.as_ref()?].map(String::from))
    });
    let leftovers = leftovers.iter().map(|it| [&*it.pod, &it.volume, &it.node, "", it.why].map(String::from));
    let rows = Vec::from_iter(pods.chain(leftovers).chain(workloads));
    if rows.is_empty() { String::new() } else { table(["BEHIND", "VOLUME", "NODE", "VERSION", "WHY"], rows, "") }
}

fn why(consumer: &ConsumerRow) -> String {
    // A rejection of earlier content does not explain why this content is late.
    let explains = |problem: &&Problem| problem.reason != ProblemReason::Rejected || consumer.has_rejected();
    let sentence = match (consumer.problem.as_ref().filter(explains), consumer.delivered, consumer.loaded) {
        (Some(problem), ..) => return problem.to_string(),
        (None, Some(true), None) => {
            "no program says what it has loaded; use csi-cm reload or the library, on a mount of the whole volume"
        }
        (None, Some(true), Some(LoadState::Notified)) => {
            "the program was only notified; give csi-cm reload a --check or a --url, or edit again if it missed this edit while it restarted"
        }
        (None, Some(true), Some(_)) => {
            "the files have it, and a program has not answered yet, or named other sums or paths; see the pod's log"
        }
        (None, ..) if consumer.release.as_ref().is_some_and(|place| place.is_exception) => {
            "its workload has been given an earlier revision"
        }
        (None, ..) if consumer.release.as_ref().is_some_and(|place| place.release.outcome != Outcome::Complete) => {
            "it waits for its stage"
        }
        (None, ..) => SILENT,
    };
    sentence.into()
}
