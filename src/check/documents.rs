//! Reads manifests as kubectl would.

use serde_json::Value as Json;

use crate::content::document;

pub const LARGEST_MANIFEST: u64 = 16 << 20;

pub fn parse(bytes: &[u8]) -> Result<Vec<Json>, String> {
    if bytes.len() as u64 > LARGEST_MANIFEST {
        return Err("the file is larger than 16 MiB; split it".into());
    }
    let documents: Vec<Json> =
        document::parse_all(&document::decode(bytes)?).map_err(|cause| format!("this is not valid YAML: {cause}"))?;
    match documents.iter().any(|document| document.is_object() || document.is_array()) {
        true => Ok(documents),
        false => Err("there is no object in the file; give a manifest".into()),
    }
}
