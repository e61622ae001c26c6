//! Reads manifests as kubectl would.

use serde_json::Value as Json;

pub const LARGEST_MANIFEST: u64 = 16 << 20;

/// The parser's own budget bounds nesting and the expansion of aliases.
pub fn parse(bytes: &[u8]) -> Result<Vec<Json>, String> {
    if bytes.len() as u64 > LARGEST_MANIFEST {
        return Err("the file is larger than 16 MiB; split it".into());
    }
    let text = decode(bytes).ok_or("the file is neither UTF-8 nor UTF-16; save it as UTF-8")?;
    let text = text.trim_start_matches('\u{feff}');
    // Several JSON objects in a row are a stream to kubectl, and an error to YAML.
    let documents = match serde_json::Deserializer::from_str(text).into_iter().collect() {
        Ok(documents) => documents,
        Err(_) => {
            // A snippet would quote the neighbouring lines, which may be a Secret's.
            let options = serde_saphyr::options! { with_snippet: false };
            let parsed = serde_saphyr::from_str_multiple_with_options::<Json, Vec<_>>(text, options);
            parsed.map_err(|error| {
                format!("this is not valid YAML: {}", error.to_string().replace(char::is_control, " "))
            })?
        }
    };
    match documents.iter().any(|document: &Json| document.is_object() || document.is_array()) {
        true => Ok(documents),
        false => Err("there is no object in the file; give a manifest".into()),
    }
}

/// Windows PowerShell's `>` writes UTF-16.
fn decode(bytes: &[u8]) -> Option<String> {
    let unit: fn([u8; 2]) -> u16 = match bytes {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => return String::from_utf8(bytes.to_vec()).ok(),
    };
    String::from_utf16(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>()).ok()
}
