//! `csi-cm status` of a namespace, of all, or of a workload: one row for each ConfigMap.

use std::time::Duration;

use super::flags::Failure;
use super::output::{Format, print_to_reader, table};
use crate::client::NamespacedClient;
use crate::model::ALL_NAMESPACES;
use crate::rescue::RescuedEdits;
use crate::status::{OverviewRow, Share, WorkloadName, overview};

/// Each look lists all pods.
const WATCH_INTERVAL: Duration = Duration::from_secs(10);

pub struct View {
    pub output: Format,
    pub watch: bool,
    pub only_problems: bool,
}

pub async fn show(client: &NamespacedClient, only: Option<WorkloadName>, view: View) -> Result<(), Failure> {
    let place = match &only {
        Some(workload) => format!("of {workload}"),
        None if client.name() == ALL_NAMESPACES => "of any namespace".into(),
        None => format!("of namespace {}", client.name()),
    };
    // Without the right to list them, there is nothing that this user could do about them.
    if only.is_none()
        && let Ok(edits @ [_, ..]) = RescuedEdits::with(client.client()).stored(client.one_namespace()).await.as_deref()
    {
        let flag = client.one_namespace().map_or("-A".into(), |namespace| format!("-n {namespace}"));
        eprintln!("warning: {} edit(s) were rescued; see `csi-cm rescued list {flag}`", edits.len());
    }
    let mut shown = None::<Vec<OverviewRow>>;
    loop {
        let mut found = overview(client, only.as_ref()).await?;
        if shown.is_none() {
            found.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
        }
        let otherwise = match found.rows.len() {
            0 => format!("No pod {place} uses a ConfigMap."),
            count => format!("No problems with the {count} ConfigMap(s) {place}."),
        };
        found.rows.retain(|row| !(view.only_problems && row.problems.is_empty()));
        if shown.as_ref() != Some(&found.rows) {
            let separator = match view.output {
                Format::Yaml if shown.is_some() => "---\n",
                Format::Table if shown.is_some() => "\n",
                _ => "",
            };
            let text = view.output.render(&found.rows, || rows(&found.rows, client.name(), &otherwise))?;
            if !(print_to_reader(&mut format!("{separator}{text}").as_bytes())? && view.watch) {
                let has_details = |row: &&OverviewRow| !row.problems.is_empty() && row.protected.is_some();
                if let (Format::Table, Some(row)) = (view.output, found.rows.iter().find(has_details)) {
                    eprintln!("For what to do: csi-cm status configmap/{} -n {}", row.config_map, row.namespace);
                }
                return Ok(());
            }
            shown = Some(found.rows);
        }
        tokio::time::sleep(WATCH_INTERVAL).await;
    }
}

/// A ConfigMap of another namespace than `namespace` is named with its own.
fn rows(rows: &[OverviewRow], namespace: &str, otherwise: &str) -> String {
    let share = |Share { pods, of }| if of == 0 { String::new() } else { format!("{pods}/{of}") };
    let cells = |row: &OverviewRow| {
        let prefix = if row.namespace == namespace { String::new() } else { format!("{}/", row.namespace) };
        let problem = match &row.problems[..] {
            [] => String::new(),
            [only] => only.clone(),
            [first, others @ ..] => format!("{first} (and {} more problem(s))", others.len()),
        };
        [
            prefix + &row.config_map,
            row.pods.to_string(),
            share(row.current),
            share(row.read),
            share(row.loaded),
            row.release.unwrap_or_default().into(),
            row.protected.unwrap_or_default().into(),
            problem,
        ]
    };
    let header = ["CONFIGMAP", "PODS", "CURRENT", "READ", "LOADED", "RELEASE", "PROTECTED", "PROBLEM"];
    table(header, rows.iter().map(cells), otherwise)
}
