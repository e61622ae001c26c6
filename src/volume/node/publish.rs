//! Gives a pod its volume.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;
use std::{fs, io};

use super::{Error, Home, Running, Volumes, discard, mount_tmpfs};
use crate::budget::{footprint, total_pages};
use crate::cluster::{ApiError, Observed, Rights, Severity, Source, missing_grant};
use crate::content::items::path_names;
use crate::content::text::nearest;
use crate::content::{Key, PodRef, Values};
use crate::mutex::lock;
use crate::task::blocking;
use crate::volume::attributes::{Attributes, Context, Dialect};
use crate::volume::files::Tree;
use crate::volume::mounts;
use crate::volume::notice::{Notice, SyncError, unmanaged};
use crate::volume::options::{Options, Projection};
use crate::volume::owner::{Engine, Stage};
use crate::volume::store::{Paths, Record};
use crate::volume::sync::{Mirror, WriteBack};
use crate::volume::target::Target;

pub struct Request {
    pub volume_id: String,
    pub target_path: String,
    pub context: BTreeMap<String, String>,
    pub read_only: bool,
    pub group: Option<u32>,
    pub dialect: Dialect,
}

impl Volumes {
    pub async fn publish(self: Arc<Self>, request: Request) -> Result<(), Error> {
        let target = self.target(&request.target_path)?;
        let _guard = self.lock(&target.id).await;
        let repeated = target.path.exists();
        let result = match self.running(&target.id) {
            Some(running) => self.publish_again(running).await,
            None => self.publish_first(target, request).await,
        };
        result.map_err(|error| if repeated { Error::Repeated(error.into()) } else { error })
    }

    /// Asks nothing of the cluster: what the pod has, it keeps.
    async fn publish_again(&self, running: Arc<Running>) -> Result<(), Error> {
        if lock(&running.progress).is_parked {
            return Err(Error::StillDelivering);
        }
        let (paths, volume) = (self.files_of(&running), running.clone());
        blocking(move || attach(&paths, &volume.record, &volume.target))
            .await
            .map_err(Error::mount("mounting the volume"))?;
        if let Home::Own(stage) = &running.home {
            stage.send_if_modified(|stage| std::mem::replace(stage, Stage::Published) != Stage::Published);
        }
        Ok(())
    }

    async fn publish_first(self: &Arc<Self>, target: Target, request: Request) -> Result<(), Error> {
        let started = Instant::now();
        let pod = target.vouched_pod(&request.volume_id, &request.context).ok_or(Error::Unvouched)?;
        if mounts::is_mounted(&target.path).map_err(Error::mount("inspecting the mount point"))? {
            let message = format!("Volume \"{}\": {}", target.name, unmanaged("the driver has no usable record of it"));
            self.cluster.events.emit(&pod, Severity::Warning, "VolumeUnmanaged", &message);
            return Ok(());
        }
        // A pod can have thousands of volumes, and the kubelet asks for all at once.
        let tenant = self.cluster.budget.tenant(&pod.namespace);
        let _turn = tenant.publishes.acquire().await;
        let max_size_limit = self.settings.max_size_limit;
        let context = Context {
            dialect: request.dialect,
            pod_namespace: &pod.namespace,
            read_only: request.read_only,
            max_size_limit,
        };
        let mut attributes = Attributes::parse(&request.context, &context)?;

        if attributes.options.commit.is_some() && !self.settings.commits {
            return Err(Error::CommitsOff);
        }

        // These two are held until the owner has them, so that it starts from the same answers.
        let Options { config_map, commit, .. } = &attributes.options;
        let (source, review) =
            (self.cluster.source(config_map, &pod.namespace), self.cluster.review(&pod, config_map, commit.is_some()));
        let failed = |doing: String| move |cause| Error::Api { doing, cause };
        if let Some(review) = review.as_ref().filter(|_| config_map.name().is_none()) {
            // A whole namespace is too much to read for a pod that may not have it.
            let rights =
                review.rights(started).await.map_err(failed(format!("checking access to ConfigMap {config_map}")))?;
            check_rights(rights.0, &pod, &attributes.options)?;
        }
        let (rights, observed, sub_paths) = tokio::join!(
            async { Ok(if let Some(review) = &review { review.rights(started).await?.0 } else { Rights::All }) },
            read(&source, &attributes.options, started),
            async {
                if attributes.replaces_files() {
                    crate::cluster::PodSpecs::new(&self.cluster).sub_paths(&pod, &target.name).await
                } else {
                    Ok(Vec::new())
                }
            },
        );
        // The grant comes first, so that a pod without it learns nothing of the ConfigMap.
        check_rights(
            rights.map_err(failed(format!("checking access to ConfigMap {config_map}")))?,
            &pod,
            &attributes.options,
        )?;
        let (Projection { files, clashes, .. }, version) =
            initial_files(observed.map_err(failed(format!("reading ConfigMap {config_map}")))?, &attributes.options)?;
        let sub_paths = sub_paths.map_err(failed(format!("reading pod {pod}")))?;
        if !sub_paths.is_empty() {
            attributes.adapt_to_sub_path_mount()?;
        }
        attributes.adapt_to_files(&files, max_size_limit);
        // This is said before the budget is asked, and before any page is written.
        if total_pages(&files) > attributes.options.size_limit {
            return Err(Error::filling(
                SyncError::VolumeFull,
                &attributes.options,
                total_pages(&files),
                max_size_limit,
            ));
        }
        let not_found = sub_paths.into_iter().filter(|path| !leads_to_a_file(path, &files, &attributes.options));
        let notices: Vec<_> = (attributes.warnings.into_iter().map(Notice::IgnoredAttribute))
            .chain(not_found.map(Notice::SubPathIsNoKey))
            .chain(Notice::of_projection(None, clashes))
            .collect();

        let record = Record {
            pod,
            name: target.name.clone(),
            read_only: request.read_only,
            group: request.group,
            footprint: footprint(files.values()),
            version,
            options: attributes.options,
            copy: None,
        };
        let record = match record.read_only {
            true => self.publish_shared(target, record, files, started).await?,
            false => self.publish_private(target, record.into(), files, started).await?,
        };
        tracing::info!(pod = %record.pod, volume = record.name, configmap = %record.options.config_map, "published");
        notices.iter().for_each(|notice| self.reporter(&record).report(notice));
        Ok(())
    }

    async fn publish_private(
        self: &Arc<Self>,
        target: Target,
        record: Arc<Record>,
        files: Values,
        since: Instant,
    ) -> Result<Arc<Record>, Error> {
        let (volumes, new_target, new_record) = (self.clone(), target.clone(), record.clone());
        let engine = self
            .tenant(&record)
            .work(move || {
                let (target, record, paths) = (&new_target, &new_record, volumes.paths(&new_target.id));
                volumes.create(target, record, &paths, || volumes.fill(target, record, files))
            })
            .await?;
        self.start_owner(target, record.clone(), engine, Stage::Published, since);
        Ok(record)
    }

    async fn publish_shared(
        self: &Arc<Self>,
        target: Target,
        record: Record,
        files: Values,
        since: Instant,
    ) -> Result<Arc<Record>, Error> {
        let running = Arc::new(self.join(&target, record, files, since).await?);
        let (volumes, volume) = (self.clone(), running.clone());
        let created = blocking(move || {
            let make_folder = || {
                fs::create_dir(volumes.paths(&volume.target.id).folder).map_err(Error::mount("recording the volume"))
            };
            volumes.create(&volume.target, &volume.record, &volumes.files_of(&volume), make_folder)
        })
        .await;
        match (&created, &running.home) {
            (Err(_), Home::Shared(membership)) => self.leave(&target, membership).await,
            _ => drop(lock(&self.running).insert(target.id, running.clone())),
        }
        created.map(|()| running.record.clone())
    }

    fn files_of(&self, running: &Running) -> Paths {
        match &running.home {
            Home::Own(_) => self.paths(&running.target.id),
            Home::Shared(membership) => membership.copy.paths.clone(),
        }
    }

    fn fill(&self, target: &Target, record: &Arc<Record>, files: Values) -> Result<Engine, Error> {
        let parts = self.parts(target, record);
        let pages = total_pages(&files);
        mount_tmpfs(&parts.paths, record).map_err(Error::mount("mounting a tmpfs"))?;
        let engine = match record.options.commit.clone() {
            Some(policy) => WriteBack::create(parts, policy, self.rescue.clone(), files)
                .map(|volume| Engine::WriteBack(volume.into())),
            None => Mirror::create(parts, &files, Instant::now()).map(|volume| Engine::Mirror(volume.into())),
        };
        engine.map_err(|error| Error::filling(error, &record.options, pages, self.settings.max_size_limit))
    }

    /// Records and mounts the volume once `prepare` has made its state. Leaves nothing behind if it fails.
    fn create<T>(
        &self,
        target: &Target,
        record: &Record,
        files: &Paths,
        prepare: impl FnOnce() -> Result<T, Error>,
    ) -> Result<T, Error> {
        let (paths, had_mount_point) = (self.paths(&target.id), target.path.exists());
        self.salvage_state(&paths, Some(target))?;
        let build = || {
            let prepared = prepare()?;
            // A record without a mount point would read as a volume that was unpublished.
            mounts::create_mount_point(&target.path, record.options.single_key.is_none())
                .map_err(Error::mount("making the mount point"))?;
            record.save(&paths).map_err(SyncError::Disk)?;
            attach(files, record, target).map_err(Error::mount("mounting the volume"))?;
            Ok(prepared)
        };
        build().inspect_err(|_| {
            let undone = mounts::unmount(&target.path)
                .and_then(|()| if had_mount_point { Ok(()) } else { mounts::remove_mount_point(&target.path) });
            if let Err(error) = undone.and(discard(&paths)) {
                tracing::warn!(pod = %record.pod, volume = record.name, %error, "a failed publish could not be undone");
            }
        })
    }
}

/// A volume that follows starts from the node's watch, as the built-in volume does. No pod fails on a watch's word.
async fn read(source: &Source, options: &Options, since: Instant) -> Result<Observed, ApiError> {
    match source
        .watched()
        .filter(|snapshot| options.follows && (!options.keeps_files() || options.project(snapshot).missing.is_none()))
    {
        Some(snapshot) => Ok(Observed::Present(snapshot)),
        None => source.refresh(since).await,
    }
}

/// A `subPathExpr` cannot be judged.
fn leads_to_a_file(sub_path: &str, files: &Values, options: &Options) -> bool {
    let leads_to = |file| {
        let mut names = path_names(options.items.path(file));
        path_names(sub_path).all(|name| names.next() == Some(name))
    };
    sub_path.contains("$(") || sub_path.starts_with("..data") || files.keys().any(leads_to)
}

fn check_rights(rights: Rights, pod: &PodRef, options: &Options) -> Result<(), Error> {
    match rights {
        Rights::All => Ok(()),
        _ => Err(Error::Denied(missing_grant(pod, &options.config_map, rights, options.commit.is_some()))),
    }
}

fn initial_files(observed: Observed, options: &Options) -> Result<(Projection, String), Error> {
    let config_map = options.config_map.clone();
    let snapshot = match observed {
        Observed::Present(snapshot) => snapshot,
        _ if options.optional => Arc::default(),
        _ => return Err(Error::MissingConfigMap(config_map)),
    };
    let projection = options.project(&snapshot);
    let Some(key) = projection.missing else { return Ok((projection, snapshot.version.clone())) };
    let nearest = nearest(key.as_str(), snapshot.values.keys().map(Key::as_str)).map(String::from);
    let attribute = if options.single_key.is_some() { "subPath" } else { "items, or set optional" };
    Err(Error::MissingKey { config_map, key: key.to_string(), attribute, nearest })
}

fn attach(paths: &Paths, record: &Record, target: &Target) -> io::Result<()> {
    if mounts::is_mounted(&target.path)? {
        return Ok(());
    }
    let mut source = if record.read_only { paths.read_only_view() } else { Tree::data_path(&paths.tmpfs) };
    source.extend(record.options.single_key.iter().map(Key::as_str));
    mounts::create_mount_point(&target.path, record.options.single_key.is_none())?;
    mounts::bind(&source, &target.path)
}
