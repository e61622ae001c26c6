//! The server of every port, and the certificates of the controller and the injector.

mod bodies;
mod certificates;
mod issue;
mod server;

pub use bodies::{Bodies, BodyError};
pub use certificates::{Certificates, Supply};
pub use server::{Peer, Server, serve_plainly};

#[expect(deprecated, reason = "ring has no post-quantum key exchange, and is the provider that builds everywhere")]
pub fn crypto() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}
