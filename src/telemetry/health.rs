//! `/healthz` and `/readyz`. Neither depends on the API server, so its outage restarts nothing.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use tokio::net::TcpListener;

/// Something that must hold for the process to be ready.
#[derive(Clone, Default)]
pub struct Condition(Arc<AtomicBool>);

impl Condition {
    pub fn set(&self, holds: bool) {
        self.0.store(holds, Ordering::Relaxed);
    }
}

#[derive(Clone, Default)]
pub struct Health {
    conditions: Vec<(String, Condition)>,
}

impl Health {
    /// `otherwise` is what `/readyz` says until the condition holds.
    pub fn require(&mut self, otherwise: String) -> Condition {
        let condition = Condition::default();
        self.conditions.push((otherwise, condition.clone()));
        condition
    }

    pub async fn serve(self, port: u16) -> io::Result<()> {
        let listener = match TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)).await {
            Ok(both_families) => both_families,
            Err(_) => TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await?,
        };
        let routes =
            Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(async move || self.readiness()));
        axum::serve(listener, routes).await
    }

    fn readiness(&self) -> (StatusCode, String) {
        match self.conditions.iter().find(|(_, condition)| !condition.0.load(Ordering::Relaxed)) {
            Some((otherwise, _)) => (StatusCode::SERVICE_UNAVAILABLE, format!("{otherwise}\n")),
            None => (StatusCode::OK, "ok\n".into()),
        }
    }
}
