//! Finds mistakes in the csi-cm volumes and the ConfigMaps of manifests, with the cluster's own rules and without a cluster.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::adoption::{LABEL, Mode};
use crate::content::Share;
use crate::content::document::{items, name_of, parse_manifests};
use crate::content::release::Annotations;
use crate::content::text::quoted;
use crate::rollout::request::{ASKS, Request};
use crate::validation::{ConfigMap, Verdict, validate};
use crate::volume::{Attributes, Context, Dialect, NO_BLOCK_DEVICE};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
    /// A grant that the volume needs, and that cannot be checked offline.
    Note,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub file: String,
    /// `kind/name`.
    pub object: Option<String>,
    pub volume: Option<String>,
    pub severity: Severity,
    pub message: String,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", self.file)?;
        self.object.iter().try_for_each(|object| write!(f, "{}: ", object.escape_debug()))?;
        self.volume.iter().try_for_each(|volume| write!(f, "volume {}: ", quoted(volume)))?;
        write!(f, "{}: {}", format!("{:?}", self.severity).to_lowercase(), self.message)
    }
}

pub struct Report {
    namespace: String,
    max_size_limit: u64,
    pub volumes: usize,
    /// Those with a `csi-cm/` annotation.
    pub config_maps: usize,
    pub findings: Vec<Finding>,
}

impl Report {
    pub fn new(namespace: String, max_size_limit: u64) -> Self {
        Self { namespace, max_size_limit, volumes: 0, config_maps: 0, findings: Vec::new() }
    }

    pub fn add_file(&mut self, file: &str, content: Result<Vec<u8>, String>) {
        match content.and_then(|bytes| parse_manifests(&bytes)) {
            Ok(documents) => documents.iter().for_each(|document| self.search(file, document, document)),
            Err(message) => self.findings.push(Finding {
                file: file.into(),
                object: None,
                volume: None,
                severity: Severity::Error,
                message,
            }),
        }
    }

    /// A pod's spec is known by its shape, so that of a custom resource is found too.
    fn search<'a>(&mut self, file: &str, mut object: &'a Json, value: &'a Json) {
        if value["kind"].is_string() && value["metadata"].is_object() {
            object = value;
            self.check_rollout(file, object);
        }
        self.check_labels(file, object, &value["metadata"]["labels"]);
        match value {
            Json::Object(_) if value["kind"] == "ConfigMap" && value["metadata"].is_object() => {
                self.check_config_map(file, value)
            }
            Json::Object(_) if value["volumes"].is_array() => self.check_pod(file, object, value),
            Json::Object(fields) => fields.values().for_each(|field| self.search(file, object, field)),
            Json::Array(items) => items.iter().for_each(|item| self.search(file, object, item)),
            _ => {}
        }
    }

    fn check_labels(&mut self, file: &str, object: &Json, labels: &Json) {
        let misplaced = Annotations::NAMES.into_iter().chain([ASKS]).filter(|name| !labels[name].is_null());
        let misplaced = misplaced.map(|name| format!("{name} has no effect as a label; make it an annotation"));
        for message in misplaced.chain(text(&labels[LABEL]).and_then(|label| Mode::parse(label).err())) {
            let (object, severity) = (Some(name_of(object)), Severity::Warning);
            self.findings.push(Finding { file: file.into(), object, volume: None, severity, message });
        }
    }

    fn check_rollout(&mut self, file: &str, object: &Json) {
        let kind = text(&object["kind"]).unwrap_or("?");
        let templates = [object, &object["spec"]["template"], &object["spec"]["jobTemplate"]["spec"]["template"]];
        let (severity, messages) = match kind {
            "Deployment" | "StatefulSet" | "DaemonSet" if object["spec"].is_object() => {
                (Severity::Error, Request::of(object, &self.namespace, false).unwrap_or_default().mistakes)
            }
            "Pod" | "ReplicaSet" | "Job" | "CronJob" | "Rollout"
                if object["metadata"]["ownerReferences"].is_null()
                    && templates.iter().any(|template| !template["metadata"]["annotations"][ASKS].is_null()) =>
            {
                (
                    Severity::Warning,
                    vec![format!("{ASKS} has an effect only on a Deployment, a StatefulSet or a DaemonSet")],
                )
            }
            _ => return,
        };
        let name = name_of(object);
        let finding =
            |message| Finding { file: file.into(), object: Some(name.clone()), volume: None, severity, message };
        self.findings.extend(messages.into_iter().map(finding));
    }

    fn check_config_map(&mut self, file: &str, object: &Json) {
        let annotations = object["metadata"]["annotations"].as_object().into_iter().flatten();
        let ours: Vec<_> = annotations.filter(|(name, _)| name.starts_with("csi-cm/")).collect();
        if ours.is_empty() {
            return;
        }
        self.config_maps += 1;
        let mut values = ours.into_iter().chain(object["data"].as_object().into_iter().flatten());
        let Verdict { errors, warnings } = match values.find(|(_, value)| !value.is_string() && !value.is_null()) {
            Some((name, _)) => {
                Verdict::refusal(format!("the value of {} is not a string; put it in quotes", quoted(name)))
            }
            None => ConfigMap::deserialize(object).map_or_else(
                |_| Verdict::refusal("its annotations and data must be strings, and its binaryData base64".into()),
                |config_map| validate(&config_map),
            ),
        };
        let name = name_of(object);
        for (severity, messages) in [(Severity::Error, errors), (Severity::Warning, warnings)] {
            let finding =
                |message| Finding { file: file.into(), object: Some(name.clone()), volume: None, severity, message };
            self.findings.extend(messages.into_iter().map(finding));
        }
    }

    fn check_pod(&mut self, file: &str, object: &Json, spec: &Json) {
        let name = name_of(object);
        let namespace = text(&object["metadata"]["namespace"]).unwrap_or(&self.namespace).to_owned();
        for volume in items(&spec["volumes"]) {
            let Some(driver) = text(&volume["csi"]["driver"]) else { continue };
            let found = match Dialect::named(driver) {
                Some(dialect) => self
                    .check_volume(dialect, &namespace, spec, volume)
                    .unwrap_or_else(|error| vec![(Severity::Error, error)]),
                None => match Dialect::ALL.map(Dialect::driver_name).into_iter().find(|name| is_slip(driver, name)) {
                    Some(meant) => {
                        vec![(Severity::Error, format!("there is no driver {}; write {meant}", quoted(driver)))]
                    }
                    None => continue,
                },
            };
            self.volumes += 1;
            let volume = text(&volume["name"]).map(String::from);
            let finding = |(severity, message)| Finding {
                file: file.into(),
                object: Some(name.clone()),
                volume: volume.clone(),
                severity,
                message,
            };
            self.findings.extend(found.into_iter().map(finding));
        }
    }

    /// Like the driver, it stops at a volume's first error.
    fn check_volume(
        &self,
        dialect: Dialect,
        namespace: &str,
        spec: &Json,
        volume: &Json,
    ) -> Result<Vec<(Severity, String)>, String> {
        let csi = &volume["csi"];
        let known = ["driver", "readOnly", "fsType", "volumeAttributes", "nodePublishSecretRef"];
        if let Some((field, _)) =
            csi.as_object().into_iter().flatten().find(|(field, _)| !known.contains(&field.as_str()))
        {
            return Err(format!("csi has no field {}; attributes go under volumeAttributes", quoted(field)));
        }
        if text(&csi["fsType"]) == Some("block") {
            return Err(NO_BLOCK_DEVICE.into());
        }
        let context = Context {
            dialect,
            pod_namespace: namespace,
            read_only: csi["readOnly"] == true,
            max_size_limit: self.max_size_limit,
        };
        let mut attributes =
            Attributes::parse(&texts(&csi["volumeAttributes"])?, &context).map_err(|error| error.to_string())?;

        let containers = ["initContainers", "containers"].into_iter().flat_map(|list| items(&spec[list]));
        let mounts: Vec<_> = containers
            .flat_map(|container| items(&container["volumeMounts"]))
            .filter(|mount| mount["name"] == volume["name"])
            .collect();
        let mut sub_paths =
            mounts.iter().flat_map(|mount| ["subPath", "subPathExpr"].map(|field| text(&mount[field]))).flatten();
        if sub_paths.any(crate::content::is_partial_mount) {
            if attributes.options.single_key.is_some() {
                return Err("the attribute subPath makes the volume one file, in which a container's subPath finds nothing; remove one of them".into());
            }
            if attributes.replaces_files() {
                attributes.adapt_to_sub_path_mount().map_err(|error| error.to_string())?;
            }
        }

        let write = attributes.options.commit.is_some();
        let mut found: Vec<_> = attributes.warnings.into_iter().map(|warning| (Severity::Warning, warning)).collect();
        if mounts.is_empty() {
            found.push((Severity::Warning, "no container mounts it; add it to volumeMounts".into()));
        } else if write && mounts.iter().all(|mount| mount["readOnly"] == true) {
            found.push((
                Severity::Warning,
                "every container mounts it readOnly, so commitChangesOn has no effect".into(),
            ));
        }
        let account = text(&spec["serviceAccountName"]).or(text(&spec["serviceAccount"])).unwrap_or("default");
        let share = Share::of(&attributes.options.config_map, namespace, account, write);
        if !share.rights().is_empty() {
            found.push((Severity::Note, format!("it needs a grant, such as: {}", share.command().escape_debug())));
        }
        Ok(found)
    }
}

fn text(value: &Json) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}

fn is_slip(typed: &str, name: &str) -> bool {
    typed.len() < 64 && strsim::damerau_levenshtein(&typed.trim().to_lowercase(), name) <= 1
}

/// The API server takes only strings here.
fn texts(attributes: &Json) -> Result<BTreeMap<String, String>, String> {
    if !attributes.is_object() && !attributes.is_null() {
        return Err("volumeAttributes must be lines of `name: value`, not a list or a text".into());
    }
    let as_text = |(name, value): (&String, &Json)| match value {
        Json::String(_) | Json::Null => Ok((name.clone(), value.as_str().unwrap_or_default().into())),
        _ => Err(format!("the value of {} is not a string; put it in quotes", quoted(name))),
    };
    attributes.as_object().into_iter().flatten().map(as_text).collect()
}
