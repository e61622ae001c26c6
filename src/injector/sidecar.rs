//! One sidecar config, in the format of k8s-sidecar-injector.

use std::fmt;

use k8s_openapi::api::core::v1::{Container, EnvVar, HostAlias, Volume, VolumeMount};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::content::document;
use crate::content::text::quoted;

pub const LARGEST_CONFIG: usize = 1 << 20;

/// `name:version`, in lower case.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id(String);

impl Id {
    pub fn name(&self) -> &str {
        self.0.split_once(':').map_or(&self.0, |(name, _)| name)
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        let lower = text.to_lowercase();
        let (name, version) = lower.split_once(':').unwrap_or((&lower, ""));
        let (name, version) =
            (name.trim(), Some(version.trim()).filter(|version| !version.is_empty()).unwrap_or("latest"));
        let is_valid = !name.is_empty()
            && !version.contains(':')
            && text.len() <= 253
            && !name.chars().chain(version.chars()).any(|c| c.is_control() || ",\"\\".contains(c));
        is_valid
            .then(|| Self(format!("{name}:{version}")))
            .ok_or_else(|| format!("{} is not of the form name or name:version", quoted(text)))
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Kubernetes' own types read `value: 8080` as text, as the original does, and catch mistakes before any pod has them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Sidecar {
    pub name: String,
    pub inherits: Option<String>,
    pub containers: Option<Vec<Container>>,
    pub init_containers: Option<Vec<Container>>,
    pub env: Option<Vec<EnvVar>>,
    pub volume_mounts: Option<Vec<VolumeMount>>,
    pub volumes: Option<Vec<Volume>>,
    pub host_aliases: Option<Vec<HostAlias>>,
    pub host_network: Option<bool>,
    #[serde(rename = "hostPID")]
    pub host_pid: Option<bool>,
    pub service_account_name: Option<String>,
}

impl Sidecar {
    /// Also returns the fields that it does not know.
    pub fn parse(bytes: &[u8]) -> Result<(Self, Vec<String>), String> {
        if bytes.len() > LARGEST_CONFIG {
            return Err("it is larger than 1 MiB; make it smaller".into());
        }
        let text = document::decode(bytes)?;
        let sidecar: Self = document::parse(&text)?;
        let (written, known) = (document::parse(&text)?, serde_json::to_value(&sidecar).unwrap_or_default());
        let mut unknown = Vec::new();
        find_unknown(&written, &known, "", &mut unknown);
        let lacking = match sidecar.name.trim() {
            "" => Some("name".to_owned()),
            _ => REQUIRED.iter().find_map(|(list, field)| {
                let is_blank = |entry: &Json| entry[field].as_str().is_none_or(str::is_empty);
                Some(format!("{list}[{}].{field}", known[list].as_array()?.iter().position(is_blank)?))
            }),
        };
        match (lacking, unknown.first()) {
            (None, _) => Ok((sidecar, unknown)),
            (Some(field), None) => Err(format!("{field} is missing; add it")),
            (Some(field), Some(other)) => {
                Err(format!("{field} is missing, and {} is unknown; correct that", quoted(other)))
            }
        }
    }

    /// An entry of the child's replaces the parent's of that name, in its place.
    pub fn over(self, parent: Self) -> Self {
        Self {
            name: self.name,
            inherits: None,
            containers: merge(parent.containers, self.containers, |container| &container.name),
            init_containers: merge(parent.init_containers, self.init_containers, |container| &container.name),
            env: merge(parent.env, self.env, |variable| &variable.name),
            volume_mounts: merge(parent.volume_mounts, self.volume_mounts, |mount| &mount.name),
            volumes: merge(parent.volumes, self.volumes, |volume| &volume.name),
            host_aliases: Some([parent.host_aliases, self.host_aliases].into_iter().flatten().flatten().collect()),
            host_network: self.host_network.or(parent.host_network),
            host_pid: self.host_pid.or(parent.host_pid),
            service_account_name: self
                .service_account_name
                .filter(|name| !name.is_empty())
                .or(parent.service_account_name),
        }
    }
}

/// Without these the API server would refuse every pod that asks for the config.
const REQUIRED: [(&str, &str); 9] = [
    ("containers", "name"),
    ("containers", "image"),
    ("initContainers", "name"),
    ("initContainers", "image"),
    ("env", "name"),
    ("volumeMounts", "name"),
    ("volumeMounts", "mountPath"),
    ("volumes", "name"),
    ("hostAliases", "ip"),
];

fn merge<T>(parents: Option<Vec<T>>, own: Option<Vec<T>>, name: fn(&T) -> &String) -> Option<Vec<T>> {
    let mut all = parents.unwrap_or_default();
    let mut inherited: Vec<_> = (0..all.len()).collect();
    for entry in own.into_iter().flatten() {
        match inherited.iter().position(|&place| name(&all[place]) == name(&entry)) {
            Some(found) => all[inherited.remove(found)] = entry,
            None => all.push(entry),
        }
    }
    Some(all)
}

fn find_unknown(written: &Json, known: &Json, path: &str, unknown: &mut Vec<String>) {
    match (written, known) {
        (Json::Object(fields), Json::Object(known)) => {
            for (name, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
                let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
                match known.get(name) {
                    Some(known) => find_unknown(value, known, &path, unknown),
                    None => unknown.push(path),
                }
            }
        }
        (Json::Array(entries), Json::Array(known)) => {
            let pairs = entries.iter().zip(known).enumerate();
            pairs.for_each(|(index, (entry, known))| find_unknown(entry, known, &format!("{path}[{index}]"), unknown));
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn names_ignore_case_and_spaces_and_default_to_latest() {
        assert_eq!(
            [" Proxy ", "proxy:", "proxy : LATEST"].map(Id::parse),
            [(); 3].map(|()| Ok(Id("proxy:latest".into())))
        );
        assert!(["", ":v1", "a:b:c", "a\"b"].iter().all(|text| Id::parse(text).is_err()));
    }

    #[test]
    fn numbers_become_text_where_kubernetes_wants_text_and_unknown_fields_are_told() {
        let text = "\u{feff}name: 1.10\r\nhostnetwork: true\r\nenv: [{name: A, value: 0080}, {name: B, value: true}]\r\n\
            volumes: [{name: v, configMap: {name: c, defaultMode: 0644}}]\r\n\
            containers: [{name: c, image: i, comand: [x], resources: {limits: {cpu: 1, memory: 0.5}}}]\r\n";
        let (sidecar, unknown) = Sidecar::parse(text.as_bytes()).unwrap();
        let read = serde_json::to_value(sidecar).unwrap();
        assert_eq!(
            json!([
                read["name"],
                read["env"][0]["value"],
                read["env"][1]["value"],
                read["volumes"][0]["configMap"]["defaultMode"],
                read["containers"][0]["resources"]["limits"]
            ]),
            json!(["1.10", "0080", "true", 420, {"cpu": "1", "memory": "0.5"}])
        );
        assert_eq!(unknown, ["containers[0].comand", "hostnetwork"]);
    }

    #[test]
    fn a_mistake_is_named() {
        let bomb: String = (1..20).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}, *a{0}]\n", n - 1)).collect();
        for (text, words) in [
            ("", "name is missing"),
            ("Name: a", "\"Name\" is unknown"),
            ("name: a\ncontainers: [{name: c}]", "containers[0].image is missing"),
            ("name: a\ncontainers: 3", "line 2"),
            (&format!("name: a\na0: &a0 [x]\n{bomb}"), "line"),
            (&format!("name: a\nx: {}", "[".repeat(5000)), "line"),
        ] {
            let error = Sidecar::parse(text.as_bytes()).unwrap_err();
            assert!(error.contains(words), "{error}");
        }
    }
}
