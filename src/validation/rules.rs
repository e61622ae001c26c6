//! Which key must parse as what.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use serde::Deserialize;

use super::formats::Format;
use crate::content::release::{Annotations, VALIDATE};
use crate::content::text::quoted;
use crate::volume::Pattern;

const MOST_RULES: usize = 32;
const MOST_ERRORS: usize = 10;
const PREFIX: &str = "csi-cm/";
/// Commits write these.
const RECEIPTS: [&str; 3] = ["csi-cm/committed-by", "csi-cm/committed-from", "csi-cm/receipts"];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ConfigMap {
    metadata: Metadata,
    data: Option<BTreeMap<String, Option<String>>>,
    binary_data: Option<BTreeMap<String, ByteString>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    annotations: Option<BTreeMap<String, Option<String>>>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Verdict {
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
}

impl Verdict {
    pub fn refusal(error: String) -> Self {
        Self { errors: vec![error], warnings: Vec::new() }
    }
}

struct Rule {
    glob: String,
    pattern: Pattern,
    format: Format,
}

impl ConfigMap {
    fn annotations(&self) -> impl Iterator<Item = (&String, &str)> {
        let all = self.metadata.annotations.iter().flatten();
        all.map(|(name, value)| (name, value.as_deref().unwrap_or_default()))
    }

    fn entries(&self) -> impl Iterator<Item = (&String, &[u8])> {
        let text =
            self.data.iter().flatten().map(|(key, value)| (key, value.as_deref().unwrap_or_default().as_bytes()));
        text.chain(self.binary_data.iter().flatten().map(|(key, ByteString(bytes))| (key, &bytes[..])))
    }
}

pub fn validate(config_map: &ConfigMap) -> Verdict {
    let (annotations, mut verdict) = (Annotations::new(config_map.annotations()), Verdict::default());
    for (name, _) in config_map.annotations().filter(|(name, _)| is_unknown(name)).take(MOST_ERRORS) {
        let typed = name.to_lowercase();
        match Annotations::NAMES.into_iter().find(|known| strsim::damerau_levenshtein(&typed, known) <= 2) {
            Some(meant) => verdict.errors.push(format!("annotation {} is unknown; write {meant}", quoted(name))),
            None => verdict.warnings.push(format!("annotation {} has no effect on a ConfigMap", quoted(name))),
        }
    }
    verdict.errors.extend(
        [
            annotations.plan().err(),
            annotations.history().err(),
            annotations.promotion().err(),
            annotations.share_with().err(),
        ]
        .into_iter()
        .flatten(),
    );
    verdict.warnings.extend(
        annotations.without_effect().map(|name| format!("annotation {name} has no effect without csi-cm/stages")),
    );
    let rules = annotations.parsed(VALIDATE, parse_rules).inspect_err(|error| verdict.errors.push(error.clone()));
    for Rule { glob, pattern, format } in rules.ok().flatten().unwrap_or_default() {
        let matching: Vec<_> = config_map.entries().filter(|(key, _)| pattern.matches_even_if_hidden(key)).collect();
        if matching.is_empty() && !glob.contains(['*', '?', '[', '{']) {
            verdict.warnings.push(format!("annotation {VALIDATE} names the key {}, which is not there", quoted(&glob)));
        }
        let errors = matching.into_iter().filter_map(|(key, bytes)| {
            let flaw = format.check(bytes).err()?;
            Some(format!("key {} is not valid {}: {flaw}", quoted(key), format.word()))
        });
        verdict.errors.extend(errors.take(MOST_ERRORS.saturating_sub(verdict.errors.len())));
    }
    verdict
}

fn is_unknown(name: &str) -> bool {
    name.starts_with(PREFIX) && !Annotations::NAMES.contains(&name) && !RECEIPTS.contains(&name)
}

fn parse_rules(text: &str) -> Result<Vec<Rule>, String> {
    let mut depth = 0;
    let between_rules = |c: char| {
        depth += i32::from(c == '{') - i32::from(c == '}');
        (c == ',' && depth == 0) || c == '\n'
    };
    let parse = |rule: &str| {
        let (glob, word) = rule.split_once('=').map_or((rule, ""), |(glob, word)| (glob.trim(), word.trim()));
        let format = Format::named(word).filter(|_| !glob.is_empty()).ok_or_else(|| {
            format!(
                "{} is no rule; write KEY=FORMAT, as in *.yaml=yaml, with json, yaml, toml, cex or nanny",
                quoted(rule)
            )
        })?;
        Ok(Rule { glob: glob.into(), pattern: glob.to_owned().try_into()?, format })
    };
    let rules: Vec<_> = text.split(between_rules).map(str::trim).filter(|rule| !rule.is_empty()).collect();
    if rules.len() > MOST_RULES {
        return Err(format!("it has more than {MOST_RULES} rules; use globs"));
    }
    rules.into_iter().map(parse).collect()
}
