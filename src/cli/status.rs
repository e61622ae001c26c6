//! `csi-cm status`.

use std::collections::BTreeMap;
use std::time::Duration;

use clap::Args;

use super::flags::{Failure, KubeletRoot};
use super::kubeconfig::InNamespace;
use super::object::{Object, object};
use super::output::{Format, print_to_reader, table};
use crate::cluster::Namespace;
use crate::content::report::LoadState;
use crate::delivery::{Consumer, Survey, survey_pod};

/// A ConfigMap's consumers are watched. A pod's volumes can be of many namespaces, and are read again this often.
const POD_INTERVAL: Duration = Duration::from_secs(1);
/// Keeps a storm of edits from flooding the terminal.
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);

#[derive(Args)]
pub struct Arguments {
    /// configmap/NAME or pod/NAME. Without it, all volumes of a node are shown; run that in the driver's pod
    #[arg(value_parser = object, value_name = "OBJECT")]
    object: Option<Object>,
    /// Go on, and print what changes
    #[arg(short, long, requires = "object")]
    watch: bool,
    #[arg(short, long, value_enum, ignore_case = true, default_value = "table", value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    namespace: InNamespace,
    #[command(flatten)]
    kubelet_root: KubeletRoot,
}

pub fn run(Arguments { object, watch, output, namespace, kubelet_root }: Arguments) -> Result<(), Failure> {
    match object {
        Some(object) => namespace.run(async |namespace| show(&namespace, &object, watch, output).await),
        #[cfg(target_os = "linux")]
        None if !namespace.is_given() => super::in_cluster::node_status::run(&kubelet_root, output),
        None => Err("name an object, as in `csi-cm status configmap/site` or `csi-cm status pod/storefront`".into()),
    }
}

async fn show(namespace: &Namespace, object: &Object, watches: bool, output: Format) -> Result<(), Failure> {
    let mut printer = Printer { object, output, shown: None };
    match object {
        Object::Pod(name) => loop {
            let has_reader = printer.print(survey_pod(namespace, name).await?)?;
            if !(has_reader && watches) {
                return Ok(());
            }
            tokio::time::sleep(POD_INTERVAL).await;
        },
        Object::ConfigMap(name) => {
            let survey = Survey::start(namespace, name).await?;
            let mut target = survey.first.target.clone();
            loop {
                let has_reader = printer.print(survey.consumers(&target)?)?;
                if !(has_reader && watches) {
                    return Ok(());
                }
                namespace.changed().await;
                tokio::time::sleep(SHORTEST_PAUSE).await;
                target = survey.latest().map_or(target, |latest| latest.target);
            }
        }
    }
}

struct Printer<'a> {
    object: &'a Object,
    output: Format,
    shown: Option<Vec<Consumer>>,
}

impl Printer<'_> {
    /// Prints what has changed, and returns whether anyone still reads it.
    fn print(&mut self, consumers: Vec<Consumer>) -> Result<bool, Failure> {
        if self.shown.as_ref() == Some(&consumers) {
            return Ok(true);
        }
        let separator = if self.output == Format::Yaml && self.shown.is_some() { "---\n" } else { "" };
        let text = self.output.render(&consumers, || self.changed_rows(&consumers))?;
        self.shown = Some(consumers);
        print_to_reader(&mut format!("{separator}{text}").as_bytes())
    }

    /// The whole table is laid out each time, so that later rows line up with the first.
    fn changed_rows(&self, consumers: &[Consumer]) -> String {
        let id = |consumer: &Consumer| [&consumer.pod, &consumer.volume, &consumer.node].map(String::clone);
        let mut earlier: BTreeMap<_, _> = self.shown.iter().flatten().map(|shown| (id(shown), shown)).collect();
        let mut is_new = vec![earlier.is_empty()];
        is_new.extend(consumers.iter().map(|consumer| earlier.remove(&id(consumer)) != Some(consumer)));
        is_new.resize(is_new.len() + earlier.len(), true);
        let rows = consumers.iter().map(|consumer| (consumer, delivered(consumer)));
        let table = self.table(rows.chain(earlier.into_values().map(|gone| (gone, "gone"))));
        table.lines().zip(is_new).filter(|(_, is_new)| *is_new).map(|(line, _)| format!("{line}\n")).collect()
    }

    fn table<'c>(&self, rows: impl Iterator<Item = (&'c Consumer, &'static str)>) -> String {
        let problem = |consumer: &Consumer| consumer.problem.as_ref().map(ToString::to_string).unwrap_or_default();
        let loaded = |consumer: &Consumer| consumer.loaded.map_or("", LoadState::word);
        match self.object {
            Object::ConfigMap(name) => table(
                ["POD", "VOLUME", "NODE", "VERSION", "DELIVERED", "LOADED", "PROBLEM"],
                rows.map(|(row, word)| {
                    [&*row.pod, &row.volume, &row.node, &row.version, word, loaded(row), &problem(row)].map(Into::into)
                }),
                &format!("No pod has a csi-cm volume of ConfigMap {name}."),
            ),
            Object::Pod(name) => table(
                ["VOLUME", "CONFIGMAP", "VERSION", "DELIVERED", "LOADED", "PROBLEM"],
                rows.map(|(row, word)| {
                    [&*row.volume, &row.config_map, &row.version, word, loaded(row), &problem(row)].map(Into::into)
                }),
                &format!("Pod {name} mounts no valid csi-cm volume."),
            ),
        }
    }
}

fn delivered(consumer: &Consumer) -> &'static str {
    match consumer.delivered {
        _ if !consumer.follows => "snapshot",
        Some(true) => "current",
        Some(false) => "behind",
        None => "unknown",
    }
}
