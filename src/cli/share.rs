//! `csi-cm share`.

use clap::Args;
use serde_json::json;

use super::flags::{Failure, namespace, object_name};
use super::kubeconfig::Kubeconfig;
use super::output::{Format, table};
use crate::cluster::{ApiError, Shares};
use crate::content::Share;

#[derive(Args)]
pub struct Arguments {
    /// The ConfigMap
    #[arg(value_parser = object_name, required_unless_present_any = ["list", "all"])]
    name: Option<String>,
    /// Let it list, and so read, every ConfigMap of the namespace, as a volume with a selector needs
    #[arg(long, conflicts_with_all = ["name", "write", "list"])]
    all: bool,
    /// The ConfigMap's namespace [default: that of the kubeconfig's context]
    #[arg(short, long, value_parser = namespace, value_name = "OWNER")]
    namespace: Option<String>,
    /// One service account, or all of a namespace
    #[arg(long, value_parser = grantee, value_name = "NAMESPACE[/ACCOUNT]", required_unless_present = "list")]
    with: Option<(String, Option<String>)>,
    /// Also let its pods commit edits
    #[arg(long)]
    write: bool,
    /// Also label the ConfigMap csi-cm/writable=true, for a cluster or a namespace that takes commits only then
    #[arg(long, requires = "write", conflicts_with_all = ["all", "list", "dry_run", "revoke"])]
    label: bool,
    /// Print the Role and RoleBinding, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Take the share back, with or without --write
    #[arg(long)]
    revoke: bool,
    /// List the shares of the ConfigMap, or of the whole namespace
    #[arg(long, conflicts_with_all = ["with", "write", "dry_run", "revoke"])]
    list: bool,
    #[arg(short, long, value_enum, ignore_case = true, default_value = "table", value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    kubeconfig: Kubeconfig,
}

fn grantee(text: &str) -> Result<(String, Option<String>), String> {
    let (its_namespace, account) =
        text.split_once('/').map_or((text, None), |(namespace, account)| (namespace, Some(account)));
    Ok((namespace(its_namespace)?, account.map(object_name).transpose()?))
}

pub fn run(arguments: Arguments) -> Result<(), Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(|error| format!("cannot start: {error}"))?.block_on(carry_out(arguments))
}

async fn carry_out(arguments: Arguments) -> Result<(), Failure> {
    let Arguments { name, namespace, with, write, label, dry_run, revoke, output, kubeconfig, .. } = arguments;
    // A dry run that names its namespace needs no cluster.
    let shares = Shares::connect(kubeconfig.into()).await;
    let owner = namespace.map_or_else(|| shares.as_ref().map(|shares| shares.default_namespace().to_owned()), Ok)?;
    let Some((namespace, account)) = with else { return list(&shares?, &owner, name, output).await };
    let share = Share { owner, config_map: name, namespace, account, write };
    let (owner, subject, grantee) = (&share.owner, share.subject(), share.grantee());
    let failed = |error: ApiError| match error.code {
        Some(403) => format!("{error}; an admin of namespace {owner} can do this once csi-cm is installed"),
        _ => error.to_string(),
    };
    if share.rights().is_empty() && !revoke {
        return Err(format!(
            "pods of {grantee} can read {subject} already; add --write to let them commit, or --revoke to stop them"
        ));
    }

    let (role, binding) = Shares::objects(&share);
    let objects = json!({"apiVersion": "v1", "kind": "List", "items": [role, binding]});
    if dry_run {
        return if output == Format::Json { output } else { Format::Yaml }.print(&objects, String::new);
    }
    let shares = shares?;
    if revoke {
        if !shares.revoke(&share).await.map_err(failed)? {
            return Err(format!(
                "{subject} is not shared with {grantee}; `csi-cm share --list -n {owner}` shows what is"
            ));
        }
        return output.print(&objects, || {
            format!("{subject} is no longer shared with {grantee}; running pods keep their files\n")
        });
    }
    if label && let Some(name) = &share.config_map {
        let labelled = shares.label_writable(owner, name).await;
        labelled.map_err(|error| format!("{subject} cannot be labelled, so it was not shared: {error}"))?;
    }
    shares.grant(&share).await.map_err(failed)?;
    if let Some(name) = &share.config_map
        && shares.is_missing(owner, name).await
    {
        eprintln!("warning: {subject} does not exist yet");
    }
    let labelled = if label { ", and labelled csi-cm/writable=true" } else { "" };
    output.print(&objects, || format!("{subject} is shared with {grantee} to {}{labelled}\n", access(&share)))
}

async fn list(shares: &Shares, owner: &str, name: Option<String>, output: Format) -> Result<(), Failure> {
    let mut all = shares.list(owner).await.map_err(|error| error.to_string())?;
    all.retain(|share| name.is_none() || share.config_map.is_none() || share.config_map == name);
    let name = |share: &Share| share.config_map.clone().unwrap_or_else(|| "*".into());
    let describe = |share: &Share| json!({"namespace": owner, "configMap": name(share), "with": share.grantee(), "write": share.write});
    output.print(&all.iter().map(describe).collect::<Vec<_>>(), || {
        let rows = all.iter().map(|share| [name(share), share.grantee(), access(share).into()]);
        table(["CONFIGMAP", "WITH", "ACCESS"], rows, &format!("No shares in namespace {owner}."))
    })
}

fn access(share: &Share) -> &'static str {
    if share.write { "read and write" } else { "read" }
}
