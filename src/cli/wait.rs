//! `csi-cm wait`.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use clap::{Args, ValueEnum};

use super::flags::{Failure, duration};
use super::kubeconfig::InNamespace;
use super::object::config_map;
use super::output::{Format, table};
use crate::delivery::{Consumer, Progress, wait};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);
const SILENT: &str = "its node has not reported this version; the node may be cut off, or its driver down";

#[derive(Args)]
pub struct Arguments {
    /// configmap/NAME
    #[arg(value_parser = config_map, value_name = "OBJECT")]
    name: String,
    #[arg(long = "for", value_enum, ignore_case = true, default_value = "delivered", value_name = "STATE")]
    goal: Goal,
    /// How long to wait; 0 looks once
    #[arg(long, value_parser = duration, default_value = "60s", value_name = "DURATION")]
    timeout: Duration,
    #[arg(short, long, value_enum, ignore_case = true, default_value = "table", value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    namespace: InNamespace,
}

#[derive(Clone, Copy, ValueEnum)]
enum Goal {
    /// The files hold the content
    Delivered,
}

pub fn run(Arguments { name, goal: Goal::Delivered, timeout, output, namespace }: Arguments) -> Result<(), Failure> {
    let mut shown = None::<(Instant, String)>;
    let show = |progress: &Progress| {
        let line = tally(progress);
        if shown.as_ref().is_none_or(|(at, earlier)| *earlier != line && at.elapsed() >= PROGRESS_INTERVAL) {
            eprintln!("Waiting for configmap/{name}: {line}");
            shown = Some((Instant::now(), line));
        }
    };
    namespace.run(async |namespace| {
        let progress = wait(&namespace, &name, timeout, show).await?;
        if progress.delivered {
            return output.print(&progress, || format!("configmap/{name} is delivered: {}\n", tally(&progress)));
        }
        output.print(&progress, || those_behind(&progress))?;
        Err(format!("ConfigMap {} was not delivered within {timeout:?}: {}", progress.config_map, tally(&progress)))
    })
}

fn tally(Progress { version, consumers, rollouts, .. }: &Progress) -> String {
    let pods = |counts: fn(&Consumer) -> bool| {
        let counted = consumers.iter().filter(|consumer| counts(consumer));
        counted.map(|consumer| (&consumer.pod, &consumer.node)).collect::<BTreeSet<_>>().len()
    };
    let (following, behind) = (pods(|consumer| consumer.follows), pods(Consumer::is_waited_for));
    let mut line = format!("{} of {following} following pod(s) have version {version}", following - behind);
    if !rollouts.is_empty() {
        let done = rollouts.iter().filter(|rollout| rollout.pending.is_none()).count();
        line += &format!("; {done} of {} workload(s) are rolled out", rollouts.len());
    }
    match pods(|consumer| !consumer.follows) {
        0 => line,
        snapshots => format!("{line}; {snapshots} pod(s) have a snapshot, which is not waited for"),
    }
}

fn those_behind(Progress { consumers, rollouts, .. }: &Progress) -> String {
    let pods = consumers.iter().filter(|consumer| consumer.is_waited_for()).map(|row| {
        let why = row.problem.as_ref().map_or(SILENT.into(), ToString::to_string);
        [&row.pod, &row.volume, &row.node, &row.version, &why].map(String::clone)
    });
    let workloads = rollouts.iter().filter_map(|rollout| {
        Some([rollout.workload.as_str(), "", "", "", rollout.pending.as_ref()?].map(String::from))
    });
    table(["BEHIND", "VOLUME", "NODE", "VERSION", "WHY"], pods.chain(workloads), "")
}
