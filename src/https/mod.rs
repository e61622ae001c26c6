//! The HTTPS server of the controller and the injector, and its certificates.

mod certificates;
mod issue;
mod server;

pub use certificates::{Certificates, Supply};
pub use server::{Peer, Server};

#[expect(deprecated, reason = "ring has no post-quantum key exchange, and is the provider that builds everywhere")]
pub fn crypto() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}
