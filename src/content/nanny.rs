//! The file `NannyConfiguration`, laid over the flags.

use std::collections::BTreeMap;

use serde_json::Value as Json;

use crate::content::text::{advice_on_name, quoted};
use crate::content::{Quantity, document};

pub const FILE_NAME: &str = "NannyConfiguration";
pub const LARGEST_FILE: u64 = 64 << 10;
const FIELDS: [&str; 6] = ["apiVersion", "kind", "baseCPU", "cpuPerNode", "baseMemory", "memoryPerNode"];

/// Without a base, the resource is not managed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Formula {
    pub base: Option<Quantity>,
    pub extra: Quantity,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Formulas {
    pub cpu: Formula,
    pub memory: Formula,
    pub storage: Formula,
}

impl Formulas {
    pub fn overridden_by(mut self, file: &[u8], warn: impl Fn(String)) -> Result<Self, String> {
        let fields: Option<BTreeMap<String, Json>> = document::parse(&document::decode(file)?)
            .map_err(|cause| format!("{cause}; write lines such as baseMemory: 100Mi"))?;
        let as_text =
            |value: Json| (!value.is_null()).then(|| value.as_str().map_or_else(|| value.to_string(), String::from));
        let fields: BTreeMap<_, _> = fields.into_iter().flatten().map(|(name, value)| (name, as_text(value))).collect();
        let field = |name: &str| {
            let value = fields.iter().find(|(written, _)| written.trim().eq_ignore_ascii_case(name))?.1.as_deref()?;
            Some(value.trim()).filter(|value| !value.is_empty())
        };
        for (name, expected) in [("apiVersion", "nannyconfig/v1alpha1"), ("kind", FILE_NAME)] {
            if !field(name).is_some_and(|value| value.eq_ignore_ascii_case(expected)) {
                return Err(format!("it lacks the line `{name}: {expected}`; add that"));
            }
        }
        for unknown in
            fields.keys().filter(|written| !FIELDS.iter().any(|name| written.trim().eq_ignore_ascii_case(name)))
        {
            let advice = advice_on_name(unknown, FIELDS);
            warn(format!("{FILE_NAME} has the unknown field {}, which is ignored; {advice}", quoted(unknown)));
        }
        let quantity = |name: &str| {
            field(name).map(str::parse::<Quantity>).transpose().map_err(|cause| format!("{name}: {cause}"))
        };
        for (formula, base, extra) in
            [(&mut self.cpu, "baseCPU", "cpuPerNode"), (&mut self.memory, "baseMemory", "memoryPerNode")]
        {
            formula.base = quantity(base)?.or(formula.base);
            // As in addon-resizer, a bare zero leaves the flag in force.
            formula.extra = quantity(extra)?.filter(|_| field(extra) != Some("0")).unwrap_or(formula.extra);
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEAD: &str = "apiVersion: nannyconfig/v1alpha1\nkind: NannyConfiguration\n";

    fn read(file: &str) -> Result<[String; 4], String> {
        let flag = Formula { base: "7".parse().ok(), extra: "8".parse().unwrap() };
        let Formulas { cpu, memory, .. } =
            Formulas { cpu: flag, memory: flag, storage: flag }.overridden_by(file.as_bytes(), drop)?;
        Ok([cpu.base.unwrap(), cpu.extra, memory.base.unwrap(), memory.extra].map(|quantity| quantity.to_string()))
    }

    #[test]
    fn each_field_beats_its_flag_but_for_a_bare_zero_per_node() {
        assert_eq!(read(HEAD).unwrap(), ["7", "8", "7", "8"]);
        assert_eq!(
            read(&format!("{HEAD}baseCPU: 0.5\ncpuPerNode: \"0\"\nbaseMemory:\nmemoryPerNode: 0Mi")).unwrap(),
            ["500m", "8", "7", "0"]
        );
    }

    #[test]
    fn it_is_read_as_people_save_it() {
        let json =
            "{\n\t\"apiVersion\": \"nannyconfig/v1alpha1\", \"kind\": \"NannyConfiguration\",\n\t\"baseCPU\": 1\n}";
        for file in [&format!("\u{feff}{HEAD}metadata: {{name: x}}\nbasecpu: \" 1 \" \n").replace('\n', "\r\n"), json] {
            assert_eq!(read(file).unwrap()[0], "1");
        }
    }

    #[test]
    fn a_mistake_is_named() {
        for (file, words) in [
            ("", "apiVersion"),
            (&format!("{HEAD}baseMemory: 100MB"), "baseMemory: \"100MB\""),
            ("a: [", "line 1"),
            (&format!("a: {}{}", "[".repeat(100), "]".repeat(100)), "64 levels"),
        ] {
            assert!(read(file).is_err_and(|error| error.contains(words)), "{:?}", read(file));
        }
    }
}
