//! Decides whether a pod gets a volume, and with which options and files. Nothing on the node changes here.

use std::collections::BTreeMap;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use super::error::Error;
use crate::access::missing_grant;
use crate::attributes::{Attributes, Context, Dialect, Options, Projection};
use crate::feed::{ControlPlane, Feed, Interest, MountError, Recipient, View};
use crate::model::items::path_names;
use crate::model::pod_mounts::VolumeMounts;
use crate::model::text::nearest;
use crate::model::{Key, PodRef, Snapshot, Values};
use crate::node::event::Event;
use crate::node::store::{Medium, PodStart, Record};
use crate::node::sync_error::SyncError;
use crate::support::budget::{Budget, Charge, fixed_cost, read_only_cost, total_pages, tree_footprint};

/// Each is in the node's report.
const MOST_RECORDED_MEMBERS: usize = 100;

/// The kubelet's `NodePublishVolume`.
pub struct Request {
    pub volume_id: String,
    pub target_path: String,
    pub context: BTreeMap<String, String>,
    pub read_only: bool,
    pub group: Option<u32>,
    pub dialect: Dialect,
}

/// What the decision needs of the node.
#[derive(Clone, Copy)]
pub struct Admission<'a> {
    pub control_plane: &'a Arc<dyn ControlPlane>,
    pub budget: &'a Budget,
    pub max_size_limit: u64,
    /// Whether the driver has the right to write ConfigMaps.
    pub commits: bool,
}

pub struct FirstContent {
    pub files: Values,
    /// It is that of an immutable ConfigMap.
    pub is_final: bool,
}

pub struct Admitted {
    pub record: Record,
    pub content: FirstContent,
    /// What to tell the pod once it has its volume.
    pub warnings: Vec<Event>,
    /// Hold this until the worker has started, whose own feed then finds the same read and review.
    pub feed: Box<dyn Feed>,
}

pub async fn admit(
    Admission { control_plane, budget, max_size_limit, commits: may_commit }: Admission<'_>,
    request: Request,
    pod: PodRef,
    name: &str,
    since: Instant,
) -> Result<Admitted, Error> {
    let Request { context: attributes, read_only, group, dialect, .. } = request;
    let context = Context { dialect, pod_namespace: &pod.namespace, read_only, max_size_limit };
    let mut attributes = Attributes::parse(&attributes, &context)?;
    let options = &attributes.options;
    let commits = options.commit.is_some();
    if commits && !may_commit {
        return Err(Error::CommitsOff);
    }

    let feed_for = |recipient| {
        control_plane.feed(Interest {
            pod: &pod,
            origin: &options.config_map,
            commits,
            is_optional: options.optional,
            recipient: &recipient,
            watches: false,
            since,
        })
    };
    let feed = feed_for(Recipient::starting(None));
    // A volume that follows starts from the node's watch, as the built-in volume does. But no pod fails on a watch's
    // word, so a missing key needs a fresh read.
    let is_enough = |snapshot: &Snapshot| {
        options.follows && (!options.keeps_files() || options.project(snapshot).missing.is_none())
    };
    let mounts = async {
        if options.single_key.is_some() { Ok(VolumeMounts::default()) } else { control_plane.mounts(&pod, name).await }
    };
    let (view, mounts) = tokio::join!(feed.first_read(&is_enough), mounts);
    let mut view = view.map_err(|error| explain(error, &pod, options))?;
    let has_stages = options.follows && !view.terms().note.is_empty();
    let mounts = match mounts {
        Ok(mounts) if has_stages && options.single_key.is_some() => control_plane
            .mounts(&pod, name)
            .await
            .map(|VolumeMounts { lineage, .. }| VolumeMounts { lineage, ..mounts }),
        other => other,
    };
    let mut mounts = mounts.map_err(|error| Error::Api { doing: format!("reading pod {pod}"), cause: error.cause })?;
    let lineage = if options.follows && !commits { mounts.lineage.take() } else { None };
    if has_stages {
        // Only now is it known whether the pod comes with an edit. The reads above serve again.
        let own_feed = feed_for(Recipient::starting(lineage.clone()));
        view = own_feed.first_read(&is_enough).await.map_err(|error| explain(error, &pod, options))?;
    }
    let start = lineage.map(|lineage| PodStart { lineage, version: view.terms().note.versions().max() });
    let is_final = view.snapshot().is_some_and(|snapshot| snapshot.immutable);
    let version = view.snapshot().map(|snapshot| snapshot.version);
    let members = view.snapshot().filter(|_| !options.follows).into_iter().flat_map(|it| it.members.keys());
    let members = members.take(MOST_RECORDED_MEMBERS).cloned().collect();
    let projection = initial_files(view, options)?;
    let of_projection = Event::of_projection(&projection);
    let mut files = projection.files;

    if attributes.options.is_adopted {
        attributes.adapt_adopted_to_sub_paths(&mounts)?;
    } else if !mounts.sub_paths.is_empty() && attributes.replaces_files() {
        attributes.adapt_to_sub_path_mount()?;
    }
    let VolumeMounts { sub_paths, nested, .. } = mounts;
    if read_only && !attributes.options.is_adopted {
        attributes.options.sub_paths = BTreeSet::from_iter(&sub_paths).into_iter().cloned().collect();
    }
    let not_found: Vec<_> =
        sub_paths.into_iter().filter(|path| !leads_to_a_file(path, &files, &attributes.options)).collect();
    attributes.adapt_to_nested_mounts(nested, &not_found, read_only, &mut files)?;
    attributes.adapt_to_files(&files, max_size_limit);
    let Attributes { options, warnings, .. } = attributes;
    // A volume that is too small is named as the cause before the budget is asked, and before any page is written.
    if !options.is_adopted && total_pages(&files) > options.size_limit {
        return Err(Error::filling(SyncError::VolumeFull, &options, total_pages(&files), max_size_limit));
    }
    let warnings = (warnings.into_iter().map(Event::IgnoredAttribute))
        .chain(not_found.into_iter().map(Event::SubPathIsNoKey))
        .chain(of_projection)
        .collect();
    let footprint = tree_footprint(&files);
    let medium = if read_only { medium_for_read_only(budget, &pod, &options, footprint) } else { Medium::Tmpfs };
    let record = Record {
        pod,
        name: name.into(),
        read_only,
        group,
        footprint,
        version,
        options,
        medium,
        copy: None,
        start,
        members,
    };
    Ok(Admitted { record, content: FirstContent { files, is_final }, warnings, feed })
}

/// A tmpfs is faster, and takes updates when the disk is full. But no pod can fill a read-only volume, so the disk will do,
/// and half of the budget is left for growth and for the volumes that have no such choice.
fn medium_for_read_only(budget: &Budget, pod: &PodRef, options: &Options, footprint: u64) -> Medium {
    let cost = if options.follows { read_only_cost(footprint, 0) } else { fixed_cost(footprint) };
    let has_spare_memory = || Charge::new(&budget.tenant(&pod.namespace)).try_grow_with_spare(cost);
    if !options.is_adopted && has_spare_memory() { Medium::Tmpfs } else { Medium::Disk }
}

fn explain(error: MountError, pod: &PodRef, Options { config_map, commit, .. }: &Options) -> Error {
    match error {
        MountError::Denied(rights) => {
            Error::Denied(missing_grant(&pod.requester(), config_map, rights, commit.is_some()))
        }
        MountError::ReviewFailed(error) => {
            Error::Api { doing: format!("checking access to ConfigMap {config_map}"), cause: error.cause }
        }
        MountError::ReadFailed(error) => {
            Error::Api { doing: format!("reading ConfigMap {config_map}"), cause: error.cause }
        }
    }
}

fn initial_files(view: View, options: &Options) -> Result<Projection, Error> {
    let config_map = options.config_map.clone();
    let snapshot = match view.snapshot() {
        Some(snapshot) => snapshot.clone(),
        None if options.optional => Arc::default(),
        None => return Err(Error::MissingConfigMap(config_map)),
    };
    let projection = options.project(&snapshot);
    let Some(key) = projection.missing else { return Ok(projection) };
    if view.terms().note.held_back_at().is_some() {
        return Err(Error::UnreleasedKey { config_map, key: key.to_string() });
    }
    let nearest = nearest(key.as_str(), snapshot.values.keys().map(Key::as_str)).map(String::from);
    let attribute = if options.single_key.is_some() { "subPath" } else { "items, or set optional" };
    Err(Error::MissingKey { config_map, key: key.to_string(), attribute, nearest })
}

/// A `subPathExpr` counts as found, since only the kubelet knows its value.
fn leads_to_a_file(sub_path: &str, files: &Values, options: &Options) -> bool {
    let leads_to = |file| {
        let mut names = path_names(options.items.path(file));
        path_names(sub_path).all(|name| names.next() == Some(name))
    };
    sub_path.contains("$(") || sub_path.starts_with("..data") || files.keys().any(leads_to)
}
