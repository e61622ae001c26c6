//! Gives a pod its volume.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Instant;

use super::{Error, Running, Volumes, discard, mount_tmpfs};
use crate::budget::footprint;
use crate::cluster::{Observed, Rights, Severity};
use crate::content::quantity::format_bytes;
use crate::content::text::nearest;
use crate::content::{Key, PodRef, Values};
use crate::shared::blocking;
use crate::volume::attributes::{Attributes, Context, Dialect};
use crate::volume::files::Tree;
use crate::volume::mounts;
use crate::volume::notice::{Notice, SyncError, missing_grant, unmanaged};
use crate::volume::options::Options;
use crate::volume::owner::{Engine, Stage};
use crate::volume::store::{Places, Record};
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
        let (places, volume) = (self.places(&running.target.id), running.clone());
        blocking(move || attach(&places, &volume.record, &volume.target))
            .await
            .map_err(Error::mount("mounting the volume"))?;
        running.stage.send_if_modified(|stage| std::mem::replace(stage, Stage::Published) != Stage::Published);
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
            (self.cluster.source(config_map), self.cluster.review(&pod, config_map, commit.is_some()));
        let failed = |doing: String| move |cause| Error::Api { doing, cause };
        let (rights, observed, sub_paths) = tokio::join!(
            async { Ok(if let Some(review) = &review { review.rights(started).await?.0 } else { Rights::All }) },
            source.refresh(started),
            async {
                if attributes.replaces_files() {
                    self.cluster.sub_paths(&pod, &target.name).await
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
        let (values, version) =
            initial_values(observed.map_err(failed(format!("reading ConfigMap {config_map}")))?, &attributes.options)?;
        let sub_paths = sub_paths.map_err(failed(format!("reading pod {pod}")))?;
        if !sub_paths.is_empty() {
            attributes.adapt_to_sub_path_mount()?;
        }
        let no_keys: Vec<_> =
            sub_paths.iter().filter_map(|path| Key::new(path)).filter(|key| !values.contains_key(key)).collect();

        let record = Arc::new(Record {
            pod,
            name: target.name.clone(),
            read_only: request.read_only,
            group: request.group,
            footprint: footprint(values.values()),
            version,
            options: attributes.options,
        });
        let (volumes, new_target, new_record) = (self.clone(), target.clone(), record.clone());
        let engine = blocking(move || volumes.create(&new_target, &new_record, values)).await?;
        tracing::info!(pod = %record.pod, volume = record.name, configmap = %record.options.config_map, "published");
        attributes
            .warnings
            .into_iter()
            .for_each(|warning| self.reporter(&record).report(&Notice::IgnoredAttribute(warning)));
        no_keys.into_iter().for_each(|key| self.reporter(&record).report(&Notice::SubPathIsNoKey(key)));
        self.start_owner(target, record, engine, Stage::Published, started);
        Ok(())
    }

    /// Leaves nothing behind if it fails.
    fn create(&self, target: &Target, record: &Arc<Record>, values: Values) -> Result<Engine, Error> {
        let (places, had_mount_point) = (self.places(&target.id), target.path.exists());
        self.salvage_state(&places, Some(target))?;
        let build = || {
            mount_tmpfs(&places, record).map_err(Error::mount("mounting a tmpfs"))?;
            let parts = self.parts(target, record);
            let engine = match record.options.commit.clone() {
                Some(policy) => WriteBack::create(parts, policy, self.rescue.clone(), values)
                    .map(|volume| Engine::WriteBack(volume.into())),
                None => Mirror::create(parts, &values, Instant::now()).map(|volume| Engine::Mirror(volume.into())),
            };
            let engine = engine.map_err(|error| match error {
                SyncError::VolumeFull => Error::TooLarge {
                    config_map: record.options.config_map.clone(),
                    limit: format_bytes(record.options.size_limit),
                },
                other => other.into(),
            })?;
            // A record without a mount point would read as a volume that was unpublished.
            mounts::create_mount_point(&target.path, record.options.single_key.is_none())
                .map_err(Error::mount("making the mount point"))?;
            record.save(&places).map_err(SyncError::Disk)?;
            attach(&places, record, target).map_err(Error::mount("mounting the volume"))?;
            Ok(engine)
        };
        build().inspect_err(|_| {
            let undone = mounts::unmount(&target.path)
                .and_then(|()| if had_mount_point { Ok(()) } else { mounts::remove_mount_point(&target.path) });
            if let Err(error) = undone.and(discard(&places)) {
                tracing::warn!(pod = %record.pod, volume = record.name, %error, "a failed publish could not be undone");
            }
        })
    }
}

fn check_rights(rights: Rights, pod: &PodRef, options: &Options) -> Result<(), Error> {
    match rights {
        Rights::All => Ok(()),
        _ => Err(Error::Denied(missing_grant(pod, &options.config_map, rights, options.commit.is_some()))),
    }
}

fn initial_values(observed: Observed, options: &Options) -> Result<(Values, String), Error> {
    let config_map = options.config_map.clone();
    let Observed::Present(snapshot) = observed else { return Err(Error::MissingConfigMap(config_map)) };
    match &options.single_key {
        Some(key) if !snapshot.values.contains_key(key) => {
            let nearest = nearest(key.as_str(), snapshot.values.keys().map(Key::as_str)).map(String::from);
            Err(Error::MissingKey { config_map, key: key.to_string(), nearest })
        }
        _ => Ok((options.project(&snapshot), snapshot.version.clone())),
    }
}

fn attach(places: &Places, record: &Record, target: &Target) -> io::Result<()> {
    if mounts::is_mounted(&target.path)? {
        return Ok(());
    }
    let mut source = Tree::data_path(&places.tmpfs);
    source.extend(record.options.single_key.iter().map(Key::as_str));
    mounts::create_mount_point(&target.path, record.options.single_key.is_none())?;
    match record.read_only {
        true => mounts::bind_read_only(&source, &places.tmpfs.join("read-only"), &target.path),
        false => mounts::bind(&source, &target.path),
    }
}
