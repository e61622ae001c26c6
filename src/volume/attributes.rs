//! Turns `volumeAttributes` into options, or into one sentence that says what to fix.

use std::collections::BTreeMap;

use super::options::{CommitOn, CommitPolicy, ConflictPolicy, Options, Pattern, UpdateMode};
use crate::content::oversize::Truncation;
use crate::content::quantity::{format_bytes, parse_bytes};
use crate::content::text::{nearest, quoted};
use crate::content::{ConfigMapRef, Key, is_namespace, is_object_name};

pub const KUBELET_PREFIX: &str = "csi.storage.k8s.io/";
pub const NO_BLOCK_DEVICE: &str = "a ConfigMap cannot be a block device; remove fsType from the volume";
const NAMES: [&str; 10] = [
    "configMap",
    "namespace",
    "subPath",
    "keepCurrentAlways",
    "commitChangesOn",
    "conflictPolicy",
    "oversizePolicy",
    "commitPattern",
    "updateMode",
    "sizeLimit",
];
const MOST_ATTRIBUTES: usize = 64;
const LONGEST_VALUE: usize = 1024;
const DEFAULT_SIZE_LIMIT: u64 = 16 << 20;
pub const SMALLEST_SIZE_LIMIT: u64 = 16 << 10;

const BOOLEANS: [(&str, bool); 2] = [("true", true), ("false", false)];
const COMMIT_TIMES: [(&str, CommitOn); 2] = [("unmount", CommitOn::Unmount), ("modify", CommitOn::Modify)];
const CONFLICT_POLICIES: [(&str, ConflictPolicy); 3] =
    [("override", ConflictPolicy::Override), ("discard", ConflictPolicy::Discard), ("merge", ConflictPolicy::Merge)];
const TRUNCATIONS: [(&str, Truncation); 4] = [
    ("truncateHead", Truncation::Head),
    ("truncateHeadLine", Truncation::HeadLine),
    ("truncateTail", Truncation::Tail),
    ("truncateTailLine", Truncation::TailLine),
];
const UPDATE_MODES: [(&str, UpdateMode); 3] =
    [("atomic", UpdateMode::Atomic), ("rename", UpdateMode::Rename), ("inPlace", UpdateMode::InPlace)];

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct BadAttribute(String);

fn bad<T>(sentence: impl Into<String>) -> Result<T, BadAttribute> {
    Err(BadAttribute(sentence.into()))
}

/// The name under which the driver was called.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    Native,
    /// What warm-metal's driver let pass only warns.
    WarmMetal,
}

impl Dialect {
    pub const ALL: [Self; 2] = [Self::Native, Self::WarmMetal];

    pub const fn driver_name(self) -> &'static str {
        match self {
            Self::Native => "csi-cm",
            Self::WarmMetal => "csi-cm.warm-metal.tech",
        }
    }
}

pub struct Context<'a> {
    pub dialect: Dialect,
    pub pod_namespace: &'a str,
    pub read_only: bool,
    pub max_size_limit: u64,
}

#[derive(Debug)]
pub struct Attributes {
    pub options: Options,
    pub warnings: Vec<String>,
    update_mode_given: bool,
}

impl Attributes {
    pub fn parse(attributes: &BTreeMap<String, String>, context: &Context) -> Result<Self, BadAttribute> {
        let given = Given(attributes);
        let mut warnings = given.check_names(context.dialect)?;
        let config_map = given.config_map(context.pod_namespace)?;
        let single_key = given.single_key()?;
        let follows = given.choice("keepCurrentAlways", &BOOLEANS)?.unwrap_or(false);
        let mut commit = given.commit_policy()?;
        if commit.is_some() && context.read_only {
            let sentence = "commitChangesOn has no effect on a readOnly volume; remove one of them";
            if context.dialect == Dialect::Native {
                return bad(sentence);
            }
            warnings.push(sentence.into());
            commit = None;
        }
        let given_mode = given.choice("updateMode", &UPDATE_MODES)?;
        let update_mode = match given_mode {
            Some(UpdateMode::Atomic) if commit.is_some() => {
                return bad(
                    "updateMode atomic cannot be used with commitChangesOn; use rename or inPlace, or remove it",
                );
            }
            Some(UpdateMode::Atomic | UpdateMode::Rename) if single_key.is_some() => {
                return bad("a subPath volume is a single file, which can only be updated inPlace; remove updateMode");
            }
            Some(mode) => mode,
            None if single_key.is_some() => UpdateMode::InPlace,
            None if follows && commit.is_none() => UpdateMode::Atomic,
            None => UpdateMode::Rename,
        };
        let size_limit = given.size_limit(context.max_size_limit)?;
        let options = Options { config_map, single_key, follows, commit, update_mode, size_limit };
        Ok(Self { options, warnings, update_mode_given: given_mode.is_some() })
    }

    /// Whether it matters if a container mounts a key with its own `subPath`.
    pub fn replaces_files(&self) -> bool {
        let Options { follows, commit, update_mode, .. } = &self.options;
        let rewrites = *follows
            || commit
                .as_ref()
                .is_some_and(|policy| policy.on == CommitOn::Modify && policy.conflict != ConflictPolicy::Override);
        rewrites && *update_mode != UpdateMode::InPlace
    }

    /// Such a mount is tied to one inode, so only writing in place reaches it.
    pub fn adapt_to_sub_path_mount(&mut self) -> Result<(), BadAttribute> {
        if self.update_mode_given {
            return bad(
                "a container mounts this volume with its own subPath, which only updateMode inPlace can keep current; remove updateMode",
            );
        }
        self.options.update_mode = UpdateMode::InPlace;
        Ok(())
    }
}

struct Given<'a>(&'a BTreeMap<String, String>);

impl Given<'_> {
    /// An empty value counts as none, as templates often produce one.
    fn get(&self, name: &str) -> Option<&str> {
        self.0
            .get(name)
            .map(|value| value.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}'))
            .filter(|value| !value.is_empty())
    }

    fn check_names(&self, dialect: Dialect) -> Result<Vec<String>, BadAttribute> {
        let authored = || self.0.iter().filter(|(name, _)| !name.starts_with(KUBELET_PREFIX));
        if authored().count() > MOST_ATTRIBUTES {
            return bad(format!("a volume may have {MOST_ATTRIBUTES} attributes at most; remove the unknown ones"));
        }
        let mut warnings = Vec::new();
        for (name, value) in authored() {
            if !NAMES.contains(&name.as_str()) {
                let meant = if name == "name" { "configMap" } else { nearest(name, NAMES).unwrap_or_default() };
                let sentence = format!("unknown attribute {}; the nearest valid name is {meant}", quoted(name));
                match dialect {
                    Dialect::Native => return bad(sentence),
                    Dialect::WarmMetal => warnings.push(sentence),
                }
            } else if value.len() > LONGEST_VALUE {
                return bad(format!("{name} is {} bytes long; shorten it to {LONGEST_VALUE}", value.len()));
            }
        }
        Ok(warnings)
    }

    fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>, BadAttribute> {
        let Some(value) = self.get(name) else { return Ok(None) };
        match choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(value)) {
            Some(&(_, choice)) => Ok(Some(choice)),
            None => bad(format!("{name} cannot be {}; use {}", quoted(value), alternatives(choices))),
        }
    }

    fn config_map(&self, pod_namespace: &str) -> Result<ConfigMapRef, BadAttribute> {
        let Some(name) = self.get("configMap") else {
            return bad("the attribute configMap is missing; set it to the name of the ConfigMap");
        };
        if name.contains('/') {
            return bad(format!(
                "configMap {} must be the name alone; put the namespace in the attribute namespace",
                quoted(name)
            ));
        }
        if !is_object_name(name) {
            return bad(format!(
                "configMap {} is not a valid name; use up to 253 lower-case letters, digits, '-' and '.'",
                quoted(name)
            ));
        }
        let namespace = self.get("namespace").unwrap_or(pod_namespace);
        if !is_namespace(namespace) {
            return bad(format!(
                "namespace {} is not a valid name; use up to 63 lower-case letters, digits and '-'",
                quoted(namespace)
            ));
        }
        Ok(ConfigMapRef { namespace: namespace.into(), name: name.into() })
    }

    fn single_key(&self) -> Result<Option<Key>, BadAttribute> {
        let Some(name) = self.get("subPath") else { return Ok(None) };
        match Key::new(name) {
            None => bad(format!("subPath {} is not a valid key; name one key of the ConfigMap", quoted(name))),
            key => Ok(key),
        }
    }

    fn commit_policy(&self) -> Result<Option<CommitPolicy>, BadAttribute> {
        let on = self.choice("commitChangesOn", &COMMIT_TIMES)?;
        let conflict = self.choice("conflictPolicy", &CONFLICT_POLICIES)?;
        let truncation = self.choice("oversizePolicy", &TRUNCATIONS)?;
        let pattern = match self.get("commitPattern") {
            None => Pattern::default(),
            Some(_) if on.is_none() => {
                return bad("commitPattern has no effect without commitChangesOn; set that, or remove it");
            }
            Some(_) if self.get("subPath").is_some() => {
                return bad("commitPattern cannot be used with subPath, which is one file; remove one of them");
            }
            Some(text) => Pattern::try_from(text.to_owned()).or_else(|cause| {
                bad(format!("commitPattern is invalid, as {cause}; use comma-separated globs such as *.conf,state-*"))
            })?,
        };
        match (on, conflict) {
            (None, _) => Ok(None),
            (Some(_), None) => {
                bad(format!("commitChangesOn needs a conflictPolicy; set it to {}", alternatives(&CONFLICT_POLICIES)))
            }
            (Some(on), Some(conflict)) => Ok(Some(CommitPolicy { on, conflict, truncation, pattern })),
        }
    }

    fn size_limit(&self, max: u64) -> Result<u64, BadAttribute> {
        let Some(text) = self.get("sizeLimit") else { return Ok(DEFAULT_SIZE_LIMIT.min(max)) };
        match parse_bytes(text) {
            None => bad(format!("sizeLimit {} is not a size; write it like 16Mi", quoted(text))),
            Some(size) if size < SMALLEST_SIZE_LIMIT => bad(format!(
                "sizeLimit {} is too small; use {} or more",
                quoted(text),
                format_bytes(SMALLEST_SIZE_LIMIT)
            )),
            Some(size) if size > max => bad(format!(
                "sizeLimit {} is above this cluster's maximum; use {} or less, or have the chart value node.maxSizeLimit raised",
                quoted(text),
                format_bytes(max)
            )),
            Some(size) => Ok(size),
        }
    }
}

fn alternatives<T>(choices: &[(&str, T)]) -> String {
    let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
    words.split_last().map_or_else(String::new, |(last, others)| format!("{} or {last}", others.join(", ")))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::content::testing::seeded;

    const COMMITS: [(&str, &str); 2] = [("commitChangesOn", "modify"), ("conflictPolicy", "merge")];

    fn parse_as(dialect: Dialect, read_only: bool, pairs: &[(&str, &str)]) -> Result<Attributes, BadAttribute> {
        let attributes =
            [("configMap", "c")].iter().chain(pairs).map(|&(name, value)| (name.into(), value.into())).collect();
        Attributes::parse(&attributes, &Context { dialect, pod_namespace: "own", read_only, max_size_limit: 64 << 20 })
    }

    fn parse(pairs: &[(&str, &str)]) -> Result<Attributes, BadAttribute> {
        parse_as(Dialect::Native, false, pairs)
    }

    #[test]
    fn the_default_update_mode_suits_the_use() {
        let follows = ("keepCurrentAlways", "true");
        let mode = |pairs: &[(&str, &str)]| parse(pairs).unwrap().options.update_mode;
        assert_eq!(mode(&[]), UpdateMode::Rename);
        assert_eq!(mode(&[follows]), UpdateMode::Atomic);
        assert_eq!(mode(&[follows, COMMITS[0], COMMITS[1]]), UpdateMode::Rename);
        assert_eq!(mode(&[follows, ("subPath", "k")]), UpdateMode::InPlace);
    }

    #[test]
    fn letter_case_spaces_and_empty_values_do_not_matter() {
        let untidy = [
            ("keepCurrentAlways", "\u{feff} TRUE\r\n"),
            ("updateMode", "inplace "),
            ("namespace", ""),
            ("commitChangesOn", " "),
        ];
        let tidy = [("keepCurrentAlways", "true"), ("updateMode", "inPlace"), ("namespace", "own")];
        assert_eq!(parse(&untidy).unwrap().options, parse(&tidy).unwrap().options);
    }

    #[test]
    fn an_unknown_attribute_gets_the_name_that_was_meant() {
        for (typed, meant) in [
            ("configmap", "configMap"),
            ("configMapName", "configMap"),
            ("name", "configMap"),
            ("keepCurrent", "keepCurrentAlways"),
            ("commitOn", "commitChangesOn"),
            ("sub_path", "subPath"),
            ("namespace ", "namespace"),
        ] {
            let error = parse(&[(typed, "x")]).unwrap_err();
            assert_eq!(error.0, format!("unknown attribute {typed:?}; the nearest valid name is {meant}"));
        }
    }

    #[test]
    fn what_warm_metal_let_pass_only_warns_under_its_name() {
        let pairs = [("other", "x"), COMMITS[0], COMMITS[1]];
        let parsed = parse_as(Dialect::WarmMetal, true, &pairs).unwrap();
        assert_eq!((parsed.warnings.len(), parsed.options.commit), (2, None));
        assert!(parse_as(Dialect::Native, true, &COMMITS).is_err());
    }

    #[test]
    fn limits_are_stated() {
        let names: Vec<_> = (0..64).map(|n| n.to_string()).collect();
        let many: Vec<_> = names.iter().map(|name| (name.as_str(), "")).collect();
        assert!(parse_as(Dialect::WarmMetal, false, &many).unwrap_err().0.contains("64 attributes at most"));
        assert!(parse(&[("subPath", &"x".repeat(1025))]).unwrap_err().0.contains("shorten it to 1024"));
        assert!(parse(&[("sizeLimit", "0")]).unwrap_err().0.contains("16Ki or more"));
    }

    proptest! {
        #![proptest_config(seeded(512))]
        #[test]
        fn any_input_gives_options_or_one_line(name in prop::sample::select(&NAMES[..]), value in "(?s).{0,30}|[{},*a\\[\\]]{0,600}") {
            if let Err(error) = parse(&[COMMITS[0], COMMITS[1], (name, &value)]) {
                prop_assert!(!error.0.contains(char::is_control) && error.0.len() < 1000, "{error}");
            }
        }
    }
}
