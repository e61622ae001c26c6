//! The parts of an AdmissionReview that all webhooks answer alike.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::{Value as Json, json};

/// The API server takes objects of up to 3 MiB.
pub const LARGEST_POD_REVIEW_MIB: u32 = 4;
/// Anyone can send a review, and this bounds the memory that parsing it takes.
pub const MOST_POD_VALUES: usize = 50_000;

/// Admits the object as it has become.
pub fn admit(original: &Json, changed: &Json, warnings: &[String]) -> Json {
    let mut response = json!({"allowed": true, "warnings": warnings});
    if changed != original {
        response["patch"] = BASE64.encode(json!(json_patch::diff(original, changed)).to_string()).into();
        response["patchType"] = "JSONPatch".into();
    }
    response
}

pub fn reply(review: &Json, mut response: Json) -> Json {
    response["uid"] = review["request"]["uid"].as_str().unwrap_or_default().into();
    let version = review["apiVersion"].as_str().unwrap_or("admission.k8s.io/v1");
    json!({"apiVersion": version, "kind": "AdmissionReview", "response": response})
}
