//! `csi-cm uninstall-guard`, which the chart runs before Helm removes the driver.

use clap::Args;

use crate::cli::daemon::runtime;
use crate::cli::flags::Failure;
use crate::cluster::{Access, PodVolumes, each_unfinished_pod};

const MOST_NAMES: usize = 50;

#[derive(Args)]
pub struct Arguments {
    /// A name to which the driver answers
    #[arg(long = "driver", default_value = "csi-cm", value_name = "NAME")]
    drivers: Vec<String>,
    /// An account whose pods are removed together with the driver
    #[arg(long = "ignore-account", value_name = "NAMESPACE/ACCOUNT")]
    ignored_accounts: Vec<String>,
}

impl Arguments {
    fn is_held_up_by(&self, pod: &PodVolumes) -> bool {
        pod.csi_drivers.iter().any(|driver| self.drivers.contains(driver))
            && !self.ignored_accounts.contains(&format!("{}/{}", pod.namespace, pod.account))
    }
}

pub fn run(arguments: Arguments) -> Result<(), Failure> {
    let mut users = Vec::new();
    let listed = runtime(1)?.block_on(each_unfinished_pod(Access::default(), |pod| {
        if arguments.is_held_up_by(&pod) {
            users.push(format!("{}/{}", pod.namespace, pod.name));
        }
    }));
    listed.map_err(|error| format!("cannot tell whether pods use csi-cm; try again, or pass --no-hooks: {error}"))?;
    if users.is_empty() { Ok(()) } else { Err(refusal(&users)) }
}

fn refusal(users: &[String]) -> String {
    let (named, others) = users.split_at(users.len().min(MOST_NAMES));
    let rest = if others.is_empty() { String::new() } else { format!("\n  and {} more", others.len()) };
    format!(
        "{} pod(s) have csi-cm volumes, and could not end without the driver. Delete them first, or force the \
         uninstall with --no-hooks:\n  {}{rest}",
        users.len(),
        named.join("\n  ")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_counts_the_pods_that_it_does_not_name() {
        let users: Vec<_> = (1..=52).map(|number| format!("shop/web-{number}")).collect();
        assert!(refusal(&users).starts_with("52 pod(s)") && refusal(&users).ends_with("shop/web-50\n  and 2 more"));
        assert!(refusal(&users[..1]).ends_with("--no-hooks:\n  shop/web-1"));
    }
}
