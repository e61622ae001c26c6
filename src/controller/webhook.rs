//! The validating admission webhook for ConfigMaps.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Extension, Router};
use prometheus_client::registry::Registry;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use crate::budget::Budget;
use crate::content::document::count_values;
use crate::https::{Bodies, Peer};
use crate::telemetry::Tally;
use crate::validation::{ConfigMap, Verdict, validate};

/// A review has the ConfigMap twice, and JSON can take six bytes for one.
const LARGEST_REVIEW_MIB: u32 = 16;
/// Anyone can send a review, and this bounds the memory that parsing it takes.
const MOST_VALUES: usize = 1_000_000;

pub struct Webhook {
    budget: Arc<Budget>,
    bodies: Bodies<IpAddr>,
    /// A parser can take a hundred times the size of its text, so only so many large ones run at once.
    large_parses: tokio::sync::Semaphore,
    outcomes: Tally,
}

#[derive(Deserialize)]
struct Review<T> {
    request: T,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Head {
    uid: String,
    namespace: String,
}

#[derive(Deserialize)]
struct Body {
    object: ConfigMap,
}

type Refusal = (StatusCode, String);

impl Webhook {
    pub fn new(budget: Arc<Budget>) -> Arc<Self> {
        let (bodies, outcomes) = (Bodies::of_up_to(LARGEST_REVIEW_MIB), Tally::new("outcome", &["allowed", "refused"]));
        Arc::new(Self { budget, bodies, large_parses: tokio::sync::Semaphore::new(1), outcomes })
    }

    pub fn routes(self: Arc<Self>) -> Router {
        Router::new().route("/validate", post(async move |Extension(peer), request| self.answer(peer, request).await))
    }

    pub fn register_metrics(&self, registry: &mut Registry) {
        registry.register(
            "validations",
            "Writes of ConfigMaps that the webhook has judged",
            self.outcomes.family.clone(),
        );
    }

    async fn answer(&self, peer: Peer, request: Request) -> Result<axum::Json<Json>, Refusal> {
        const LARGE: usize = 256 << 10;
        let unreadable = || (StatusCode::BAD_REQUEST, "the body is no AdmissionReview of a ConfigMap\n".to_owned());
        let (body, _room) =
            self.bodies.read(request.into_body(), peer.address.ip()).await.map_err(|error| error.refusal())?;
        let Review::<Head> { request: Head { uid, namespace } } =
            serde_json::from_slice(&body).map_err(|_| unreadable())?;
        let slot = self.budget.tenant(&namespace).slot().await;
        let _turn = if body.len() > LARGE { Some(self.large_parses.acquire().await) } else { None };
        let judge = || {
            let review =
                (count_values(&body) <= MOST_VALUES).then(|| serde_json::from_slice::<Review<Body>>(&body).ok())??;
            Some(validate(&review.request.object))
        };
        let Verdict { errors, warnings } = slot.run_in_place(judge).ok_or_else(unreadable)?;
        self.outcomes.add(if errors.is_empty() { "allowed" } else { "refused" }, 1);
        let mut response = json!({"uid": uid, "allowed": errors.is_empty(), "warnings": warnings});
        if !errors.is_empty() {
            response["status"] = json!({"code": 400, "message": errors.join("; ")});
        }
        Ok(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}).into())
    }
}
