//! Reads YAML and JSON as people save them.

use serde::de::DeserializeOwned;
use serde_json::Value as Json;

pub const LARGEST_MANIFEST: u64 = 16 << 20;

/// The text, without a byte order mark. Windows PowerShell's `>` writes UTF-16.
pub fn decode(bytes: &[u8]) -> Result<String, String> {
    let wide = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>()).ok()
    };
    let text = match bytes {
        [0xff, 0xfe, ..] => wide(u16::from_le_bytes),
        [0xfe, 0xff, ..] => wide(u16::from_be_bytes),
        _ => String::from_utf8(bytes.to_vec()).ok(),
    };
    let text = text.ok_or("the file is neither UTF-8 nor UTF-16; save it as UTF-8")?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

/// One document. The parser bounds nesting, and aliases may add 1 MiB to its text.
pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    let options = || {
        let mut options = options();
        options.budget.iter_mut().for_each(|budget| budget.max_total_scalar_bytes = text.len() + (1 << 20));
        options
    };
    // JSON may be indented with tabs, and YAML may not.
    serde_json::from_str(text).or_else(|_| {
        let mut documents =
            serde_saphyr::from_str_multiple_with_options::<T, Vec<_>>(text, options()).map_err(describe)?;
        match (documents.pop(), documents.is_empty()) {
            (Some(only), true) => Ok(only),
            (Some(_), false) => Err("it has several documents; keep one".into()),
            (None, _) => serde_saphyr::from_str_with_options(text, options()).map_err(describe),
        }
    })
}

/// Any number of documents. Several JSON objects in a row are a stream to kubectl, and an error to YAML.
fn parse_all<T: DeserializeOwned>(text: &str) -> Result<Vec<T>, String> {
    let json: Result<_, _> = serde_json::Deserializer::from_str(text).into_iter().collect();
    json.or_else(|_| serde_saphyr::from_str_multiple_with_options::<T, Vec<_>>(text, options()).map_err(describe))
}

/// A snippet would quote the neighbouring lines, which may be a Secret's. `0644` is octal, as it is to kubectl.
fn options() -> serde_saphyr::Options {
    serde_saphyr::options! { with_snippet: false, legacy_octal_numbers: true }
}

fn describe(error: serde_saphyr::Error) -> String {
    let words = error.render_with_formatter(&serde_saphyr::UserMessageFormatter).replace(char::is_control, " ");
    words[..words.floor_char_boundary(400)].into()
}

/// As kubectl would read them.
pub fn parse_manifests(bytes: &[u8]) -> Result<Vec<Json>, String> {
    if bytes.len() as u64 > LARGEST_MANIFEST {
        return Err("the file is larger than 16 MiB; split it".into());
    }
    let documents: Vec<Json> =
        parse_all(&decode(bytes)?).map_err(|cause| format!("this is not valid YAML: {cause}"))?;
    match documents.iter().any(|document| document.is_object() || document.is_array()) {
        true => Ok(documents),
        false => Err("there is no object in the file; give a manifest".into()),
    }
}

/// What is no list has none.
pub fn items(list: &Json) -> impl Iterator<Item = &Json> {
    list.as_array().into_iter().flatten()
}
