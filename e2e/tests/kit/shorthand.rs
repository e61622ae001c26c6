//! Short ways to write what many tests need.

pub const FOLLOW: &str = "keepCurrentAlways=true";
pub const MIB: usize = 1 << 20;

/// Reads `a=1 b=2`. An underscore in a value stands for a space.
pub fn attributes(text: &str) -> std::collections::BTreeMap<String, String> {
    let pairs = text.split_whitespace().map(|pair| pair.split_once('=').unwrap());
    pairs.map(|(name, value)| (name.into(), value.replace('_', " "))).collect()
}
