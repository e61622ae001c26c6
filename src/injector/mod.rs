//! A mutating admission webhook that adds sidecars, as k8s-sidecar-injector does.

mod inject;
mod library;
mod loading;
mod metrics;
mod preview;
mod sidecar;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::to_bytes;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::middleware::from_fn_with_state;
use axum::routing::{get, post};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
pub use loading::Sources;
pub use preview::Preview;
use serde_json::{Value as Json, json};
use tokio::sync::watch;

use self::inject::inject;
use self::library::Library;
use self::metrics::{Metrics, measure};
use crate::cluster::Cluster;
use crate::telemetry::{Condition, Health};

/// The API server takes objects of up to 3 MiB.
const LARGEST_REVIEW: usize = 4 << 20;
const REVIEW_PATIENCE: Duration = Duration::from_secs(10);

pub struct Injector {
    prefix: String,
    refuses_missing: bool,
    /// `None` before the first load.
    library: watch::Sender<Option<Arc<Library>>>,
    metrics: Arc<Metrics>,
}

type Refusal = (StatusCode, &'static str);

impl Injector {
    pub fn new(prefix: String, refuses_missing: bool) -> Arc<Self> {
        Arc::new(Self { prefix, refuses_missing, library: watch::Sender::default(), metrics: Metrics::new().into() })
    }

    /// Runs for ever.
    pub async fn keep_current(&self, cluster: &Cluster, sources: Sources, ready: Condition) {
        loading::keep_current(cluster, sources, &self.library, ready).await
    }

    pub fn webhook_routes(self: &Arc<Self>) -> Router {
        let injector = self.clone();
        self.measured(Router::new().route("/mutate", post(async move |request| injector.mutate(request).await)))
    }

    pub fn lifecycle_routes(&self, health: Health) -> Router {
        let metrics = self.metrics.clone();
        self.measured(health.with_metrics(move || metrics.registry()).routes())
    }

    fn measured(&self, routes: Router) -> Router {
        routes.route("/health", get(async || "ok\n")).route_layer(from_fn_with_state(self.metrics.clone(), measure))
    }

    async fn mutate(&self, request: Request) -> Result<axum::Json<Json>, Refusal> {
        let content_type = request.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
        let is_json = content_type.is_some_and(|name| name.trim().eq_ignore_ascii_case("application/json"));
        let body = tokio::time::timeout(REVIEW_PATIENCE, to_bytes(request.into_body(), LARGEST_REVIEW)).await;
        let body = body.map_err(|_| (StatusCode::REQUEST_TIMEOUT, "the body did not arrive within 10 s\n"))?;
        let body =
            body.map_err(|_| (StatusCode::PAYLOAD_TOO_LARGE, "the body broke off, or is larger than 4 MiB\n"))?;
        match self.library.borrow().clone() {
            _ if body.is_empty() => Err((StatusCode::BAD_REQUEST, "the body is empty; send an AdmissionReview\n")),
            _ if !is_json => Err((StatusCode::UNSUPPORTED_MEDIA_TYPE, "send the content type application/json\n")),
            None => Err((StatusCode::SERVICE_UNAVAILABLE, "the sidecar configs are not loaded yet\n")),
            Some(library) => Ok(self.review(&serde_json::from_slice(&body).unwrap_or_default(), &library).into()),
        }
    }

    fn review(&self, review: &Json, library: &Library) -> Json {
        let mut response = self.judge(&review["request"], library);
        response["uid"] = review["request"]["uid"].as_str().unwrap_or_default().into();
        let version = review["apiVersion"].as_str().unwrap_or("admission.k8s.io/v1");
        json!({"apiVersion": version, "kind": "AdmissionReview", "response": response})
    }

    fn judge(&self, request: &Json, library: &Library) -> Json {
        let refusal = |message: &str| json!({"allowed": false, "status": {"code": 400, "message": message}});
        let original = &request["object"];
        if !original.is_object() {
            self.metrics.count("error", "unmarshal_error", String::new());
            return refusal("the body is no AdmissionReview of a pod");
        }
        // A pod that a controller makes may name no namespace itself.
        let (mut pod, namespace) = (original.clone(), request["namespace"].as_str().unwrap_or_default());
        let mut outcome = inject(&mut pod, namespace, &self.prefix, library);
        if let Some(reason) = outcome.skipped.or((!outcome.missing.is_empty()).then_some("missing_config")) {
            self.metrics.count("skipped", reason, String::new());
        }
        outcome.missing.iter().for_each(|cause| tracing::warn!(namespace, "{cause}"));
        if self.refuses_missing && !outcome.missing.is_empty() {
            return refusal(&format!("{}; correct the annotation {}/request", outcome.missing.join("; "), self.prefix));
        }
        outcome.missing.append(&mut outcome.warnings);
        let mut response = json!({"allowed": true, "warnings": outcome.missing});
        for id in &outcome.injected {
            self.metrics.count("success", "all_groovy", id.to_string());
            tracing::info!(namespace, config = %id, "injected");
        }
        if !outcome.injected.is_empty() {
            response["patch"] = BASE64.encode(json!(json_patch::diff(original, &pod)).to_string()).into();
            response["patchType"] = "JSONPatch".into();
        }
        response
    }
}
