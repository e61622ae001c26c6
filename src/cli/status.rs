//! `csi-cm status`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use clap::Args;

use super::flags::{Failure, KubeletRoot};
use super::kubeconfig::InNamespace;
use super::object::{ObjectArgument, object};
use super::output::{Format, print_to_reader, table};
use super::overview::{self, View};
use crate::api::LoadState;
use crate::client::NamespacedClient;
use crate::model::{ALL_NAMESPACES, Problem, is_generated_name, or_empty};
use crate::release::rules::Outcome;
use crate::status::{
    ConsumerRow, Lookout, OtherUsers, SECOND_LOOK, Survey, Watched, WorkloadName, explain_built_in_volumes, survey_pod,
};

/// A ConfigMap's consumers are watched. A pod's volumes can be of many namespaces, and are read again this often.
const POD_INTERVAL: Duration = Duration::from_secs(1);
/// Keeps a storm of edits from flooding the terminal.
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const AFTER_FAILURE: &str =
    "Correct the ConfigMap, or run `csi-cm undo`. If the config was not the cause, run `csi-cm retry`.";
const GENERATED: &str = "\nIts name is generated, so it is safe without stages: an edit makes another ConfigMap and a rollout, and old pods keep this one.\n";

#[derive(Args)]
pub struct Arguments {
    /// configmap/NAME or pod/NAME, for a row for each volume. Or a deployment, statefulset, daemonset, job or cronjob, for
    /// a row for each of its ConfigMaps, as in `csi-cm status deployment/web`. Without it, there is a row for each
    /// ConfigMap that the namespace uses; in the driver's pod, for each volume of the node
    #[arg(value_parser = object, value_name = "OBJECT")]
    object: Option<ObjectArgument>,
    /// Show the ConfigMaps of the whole cluster, as in `csi-cm status -A`
    #[arg(short = 'A', long, conflicts_with = "object")]
    all_namespaces: bool,
    /// Show only the rows that have a problem, as in `csi-cm status -A --problems`
    #[arg(long)]
    problems: bool,
    /// Go on, and print what changes. A table of ConfigMaps is read again every 10 s
    #[arg(short, long)]
    watch: bool,
    #[arg(short, long, value_enum, ignore_case = true, default_value = "table", value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    namespace: InNamespace,
    #[command(flatten)]
    kubelet_root: KubeletRoot,
}

pub fn run(arguments: Arguments) -> Result<(), Failure> {
    let Arguments { object, all_namespaces, problems, watch, output, namespace, kubelet_root } = arguments;
    #[cfg(target_os = "linux")]
    if object.is_none()
        && !(all_namespaces || problems || watch || namespace.is_given())
        && super::in_cluster::node_rescued::is_on_a_node(&kubelet_root)
    {
        return super::in_cluster::node_status::run(&kubelet_root, output);
    }
    let view = View { output, watch, only_problems: problems };
    namespace.run(async |namespace| match object {
        Some(ObjectArgument::Pod(name)) => show_pod(&namespace, &name, view).await,
        Some(ObjectArgument::ConfigMap(name)) => show_config_map(&namespace, &name, view).await,
        Some(ObjectArgument::Workload(kind, name)) => {
            let workload = WorkloadName { namespace: namespace.name().into(), kind, name };
            overview::show(&namespace, Some(workload), view).await
        }
        None if all_namespaces => overview::show(&namespace.other(ALL_NAMESPACES), None, view).await,
        None => overview::show(&namespace, None, view).await,
    })
}

async fn show_pod(namespace: &NamespacedClient, name: &str, view: View) -> Result<(), Failure> {
    let mut printer = Printer::new(Listing::OfPod(name), view);
    let mut lookout = Lookout::new(namespace, [namespace.name().into()].into());
    let mut watched = Watched::default();
    loop {
        let volumes = survey_pod(namespace, name).await?.or(printer.shown.as_ref().map(|_| Vec::new()));
        let (mut volumes, editions): (Vec<_>, Vec<_>) = volumes
            .ok_or_else(|| {
                format!("pod {}/{name} does not exist; check the name, and the namespace with -n", namespace.name())
            })?
            .into_iter()
            .unzip();
        let signs = lookout.signs().await;
        let mut away = BTreeSet::new();
        let mut is_doubtful = false;
        for (row, edition) in volumes.iter_mut().zip(&editions) {
            let release = row.release.as_ref().map(|place| place.release.clone());
            let edit = edition.as_ref().map(|it| watched.edit(it, release.as_ref())).unwrap_or_default();
            is_doubtful |= signs.need_second_look(&edit, std::slice::from_ref(row));
            away.extend(signs.explain(&edit, std::slice::from_mut(row)));
        }
        if is_doubtful && printer.shown.is_none() {
            tokio::time::sleep(SECOND_LOOK).await;
            continue;
        }
        let mut notes = String::new();
        if printer.shown.is_none() {
            notes = built_in_notes(&explain_built_in_volumes(namespace, name).await?);
        }
        // JSON and YAML have a row for each csi-cm volume, and no place for these.
        if printer.view.output != Format::Table {
            eprint!("{}", std::mem::take(&mut notes).trim_start());
        }
        for place in volumes.iter().filter_map(|row| row.release.as_ref()) {
            notes += &format!("\nRelease: {}\n", place.release.summary);
        }
        if !printer.print(volumes, notes, away)? {
            return Ok(());
        }
        tokio::time::sleep(POD_INTERVAL).await;
    }
}

async fn show_config_map(namespace: &NamespacedClient, name: &str, view: View) -> Result<(), Failure> {
    let mut printer = Printer::new(Listing::OfConfigMap(name), view);
    let mut changes = namespace.changes();
    let mut lookout = Lookout::new(namespace, [namespace.name().into()].into());
    let (survey, _) = tokio::join!(Survey::start(namespace, name), lookout.signs());
    let survey = survey?;
    if let Some(cause) = &survey.blind_spot {
        eprintln!("warning: {cause}");
    }
    let mut config_map = survey.first.clone();
    let mut watched = Watched::default();
    loop {
        let signs = lookout.signs().await;
        let latest = survey.watched();
        let releasing = latest.releasing(&config_map);
        let mut consumers = survey.consumers(&config_map, releasing.as_ref())?;
        let edit = watched.edit(&config_map, releasing.as_ref().map(|releasing| &releasing.state));
        if printer.shown.is_none() && signs.need_second_look(&edit, &consumers) {
            tokio::time::sleep(SECOND_LOOK).await;
            continue;
        }
        let away = signs.explain(&edit, &mut consumers);
        let notes = match &releasing {
            Some(it) => {
                let mut details = it.details();
                details.extend((it.state.outcome == Outcome::Failed).then(|| AFTER_FAILURE.into()));
                release_notes(&it.state.summary, &details, &consumers, &survey.other_users())
            }
            None => String::new(),
        };
        if !printer.print(consumers, if is_generated_name(name) { notes + GENERATED } else { notes }, away)? {
            return Ok(());
        }
        // Silence is news too.
        _ = tokio::time::timeout(SECOND_LOOK, changes.changed()).await;
        tokio::time::sleep(SHORTEST_PAUSE).await;
        config_map = survey.watched().config_map.unwrap_or(config_map);
    }
}

enum Listing<'a> {
    OfConfigMap(&'a str),
    OfPod(&'a str),
}

struct Printer<'a> {
    listing: Listing<'a>,
    view: View,
    shown: Option<Vec<ConsumerRow>>,
    /// The sentences that were last shown below the table.
    notes: String,
    /// Who was away at the last look.
    away: BTreeSet<Problem>,
}

impl<'a> Printer<'a> {
    fn new(listing: Listing<'a>, view: View) -> Self {
        Self { listing, view, shown: None, notes: String::new(), away: BTreeSet::new() }
    }

    /// Prints what has changed, and returns whether to go on.
    fn print(
        &mut self,
        mut consumers: Vec<ConsumerRow>,
        notes: String,
        away: impl IntoIterator<Item = Problem>,
    ) -> Result<bool, Failure> {
        let away = BTreeSet::from_iter(away);
        away.difference(&self.away).for_each(|problem| eprintln!("warning: {problem}"));
        self.away = away;
        let is_fine =
            |row: &ConsumerRow| row.problem.is_none() && ["current", "snapshot", "waiting"].contains(&delivered(row));
        consumers.retain(|row| !(self.view.only_problems && is_fine(row)));
        if self.shown.as_ref() == Some(&consumers) && self.notes == notes {
            return Ok(true);
        }
        let separator = if self.view.output == Format::Yaml && self.shown.is_some() { "---\n" } else { "" };
        let text = self.view.output.render(&consumers, || {
            let new_notes =
                notes.split_inclusive('\n').filter(|note| !self.notes.split_inclusive('\n').any(|old| old == *note));
            self.changed_rows(&consumers) + &new_notes.collect::<String>()
        })?;
        (self.shown, self.notes) = (Some(consumers), notes);
        Ok(print_to_reader(&mut format!("{separator}{text}").as_bytes())? && self.view.watch)
    }

    /// The whole table is laid out each time, so that later rows line up with the first.
    fn changed_rows(&self, consumers: &[ConsumerRow]) -> String {
        let id = |consumer: &ConsumerRow| [&consumer.pod, &consumer.volume, &consumer.node].map(String::clone);
        let cells = |row: &ConsumerRow| (row.version, delivered(row), row.read, row.loaded, row.problem.clone());
        let mut earlier: BTreeMap<_, _> = self.shown.iter().flatten().map(|shown| (id(shown), shown)).collect();
        let mut is_new = vec![earlier.is_empty()];
        for row in consumers {
            is_new.push(earlier.remove(&id(row)).is_none_or(|shown| cells(shown) != cells(row)));
        }
        is_new.resize(is_new.len() + earlier.len(), true);
        let rows = consumers.iter().map(|consumer| (consumer, delivered(consumer)));
        let table = self.table(rows.chain(earlier.into_values().map(|gone| (gone, "gone"))));
        table.lines().zip(is_new).filter(|(_, is_new)| *is_new).map(|(line, _)| format!("{line}\n")).collect()
    }

    fn table<'c>(&self, rows: impl Iterator<Item = (&'c ConsumerRow, &'static str)>) -> String {
        let problem = |consumer: &ConsumerRow| match (&consumer.problem, delivered(consumer)) {
            (Some(problem), _) => problem.to_string(),
            (None, "behind") => "its node has not reported since the edit".into(),
            (None, "unknown") => "the ConfigMap does not exist, or you may not read its namespace".into(),
            (None, _) => String::new(),
        };
        let loaded = |consumer: &ConsumerRow| consumer.loaded.map_or("", LoadState::word);
        let read = |consumer: &ConsumerRow| consumer.read.map_or("", |is_read| if is_read { "yes" } else { "no" });
        let otherwise = |usual: String| if self.view.only_problems { "No volume has a problem.".into() } else { usual };
        match self.listing {
            Listing::OfConfigMap(name) => table(
                ["POD", "VOLUME", "NODE", "VERSION", "DELIVERED", "LOADED", "READ", "PROBLEM"],
                rows.map(|(row, word)| {
                    [
                        &*row.pod,
                        &row.volume,
                        &row.node,
                        &or_empty::text(row.version),
                        word,
                        loaded(row),
                        read(row),
                        &problem(row),
                    ]
                    .map(Into::into)
                }),
                &otherwise(format!("No pod mounts ConfigMap {name} through the driver.")),
            ),
            Listing::OfPod(name) => table(
                ["VOLUME", "CONFIGMAP", "VERSION", "DELIVERED", "LOADED", "READ", "PROBLEM"],
                rows.map(|(row, word)| {
                    [
                        &*row.volume,
                        &row.config_map,
                        &or_empty::text(row.version),
                        word,
                        loaded(row),
                        read(row),
                        &problem(row),
                    ]
                    .map(Into::into)
                }),
                &otherwise(format!("Pod {name} has no csi-cm volume that the driver would mount.")),
            ),
        }
    }
}

fn delivered(consumer: &ConsumerRow) -> &'static str {
    let staged = consumer.release.as_ref().filter(|place| !place.sees_latest);
    let passed_stages = staged.is_some_and(|place| place.release.has_failed_at_start);
    match (consumer.delivered, staged.map(|place| place.release.outcome)) {
        _ if !consumer.follows => "snapshot",
        (Some(false), _) if staged.is_some_and(|place| place.is_exception) => "fallback",
        (Some(true), Some(Outcome::Failed)) if !passed_stages => "failed",
        (Some(true), _) => "current",
        (Some(false), Some(Outcome::Releasing)) => "waiting",
        (Some(false), Some(Outcome::Failed | Outcome::Undone)) => "last-good",
        (Some(false), _) => "behind",
        (None, _) => "unknown",
    }
}

fn built_in_notes(sentences: &[String]) -> String {
    // The pod's author can write anything in the annotation that has the causes.
    let line = |sentence: &String| format!("Not adopted: {}\n", sentence.replace(char::is_control, " "));
    if sentences.is_empty() { String::new() } else { format!("\n{}", String::from_iter(sentences.iter().map(line))) }
}

/// What the table cannot say of a ConfigMap with stages.
fn release_notes(summary: &str, details: &[String], consumers: &[ConsumerRow], others: &OtherUsers) -> String {
    let commits = |consumer: &&ConsumerRow| consumer.release.as_ref().is_some_and(|place| place.sees_latest);
    let unstaged: BTreeSet<_> = consumers.iter().filter(commits).map(|row| &row.pod).chain(&others.direct).collect();
    let mut notes = format!("\nRelease: {summary}\n{}{}", lines(details), shared_copies(consumers));
    if !others.pinned.is_empty() {
        let pods = names(others.pinned.iter().collect());
        notes += &format!("These pods are pinned to copies that follow the release, and have no rows: {pods}\n");
    }
    if !unstaged.is_empty() {
        let pods = names(unstaged);
        notes +=
            &format!("These pods always see the latest content, by env or a built-in or committing volume: {pods}\n");
    }
    notes
}

pub fn lines(sentences: &[String]) -> String {
    sentences.iter().map(|sentence| format!("{sentence}\n")).collect()
}

/// A line for each set of pods that stages cannot take apart.
pub fn shared_copies(consumers: &[ConsumerRow]) -> String {
    let mut by_copy = BTreeMap::<_, BTreeSet<_>>::new();
    for (copy, pod) in consumers.iter().filter_map(|row| Some((row.release.as_ref()?.copy.as_ref()?, &row.pod))) {
        by_copy.entry(copy).or_default().insert(pod);
    }
    let line = |pods| {
        format!(
            "These pods share a copy from before the upgrade, and move together until they are re-created: {}\n",
            names(pods)
        )
    };
    by_copy.into_values().filter(|pods| pods.len() > 1).map(line).collect()
}

fn names(pods: BTreeSet<&String>) -> String {
    Vec::from_iter(pods.into_iter().map(|pod| pod.escape_debug().to_string())).join(", ")
}
