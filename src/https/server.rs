//! Serves routes over TLS, with a bound on everything that a client can hold.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::Certificates;
use crate::shared::Shared;
use crate::socket::{Address, listen_tcp};

const MOST_CONNECTIONS: usize = 1024;
const MOST_PER_ADDRESS: usize = 128;
const LARGEST_HEAD: usize = 32 << 10;
const HANDSHAKE: Duration = Duration::from_secs(10);
const CONNECTION_LIFETIME: Duration = Duration::from_secs(600);
/// How long a request may go on once its connection is to end. It is within a pod's default grace period.
const LAST_REQUEST: Duration = Duration::from_secs(25);

/// An extension of each request. While it is held, the client's connection counts as open, even if it has hung up.
#[derive(Clone)]
pub struct Peer {
    pub address: SocketAddr,
    _places: Arc<(OwnedSemaphorePermit, OwnedSemaphorePermit)>,
    closing: watch::Receiver<()>,
}

pub struct Server {
    /// How long a request's head may take, the wait for it included.
    head_patience: Duration,
    closing: watch::Sender<()>,
}

impl Server {
    pub fn new(head_patience: Duration) -> Self {
        Self { head_patience, closing: watch::Sender::default() }
    }

    /// Without certificates it speaks plain HTTP. Dropping this closes the port, and leaves the connections.
    pub async fn serve(&self, port: u16, certificates: Option<Arc<Certificates>>, routes: Router) -> io::Result<()> {
        let listener = listen_tcp(&Address::any(port)).await?;
        let config = rustls::ServerConfig::builder_with_provider(super::crypto()).with_safe_default_protocol_versions();
        let config = config.map_err(io::Error::other)?.with_no_client_auth();
        let tls = certificates.map(|certificates| TlsAcceptor::from(Arc::new(config.with_cert_resolver(certificates))));
        let (all, by_address) = (Arc::new(Semaphore::new(MOST_CONNECTIONS)), Shared::<IpAddr, Semaphore>::default());
        loop {
            let Ok((stream, peer)) = listener.accept().await else {
                // Out of descriptors, most likely.
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
            let its_share = by_address.get(peer.ip(), || Semaphore::new(MOST_PER_ADDRESS)).try_acquire_owned();
            let places = its_share.and_then(|its_share| Ok((its_share, all.clone().try_acquire_owned()?)));
            let Ok(places) = places.inspect_err(|_| tracing::debug!(%peer, "too many connections")) else { continue };
            drop(stream.set_nodelay(true));
            let peer = Peer { address: peer, _places: places.into(), closing: self.closing.subscribe() };
            let (tls, conversation) =
                (tls.clone(), Conversation { routes: routes.clone(), head_patience: self.head_patience, peer });
            tokio::spawn(async move {
                let Some(tls) = tls else { return conversation.hold(stream).await };
                if let Ok(Ok(stream)) = timeout(HANDSHAKE, tls.accept(stream)).await {
                    conversation.hold(stream).await;
                }
            });
        }
    }

    /// Lets the requests that have begun end.
    pub async fn drain(&self) {
        self.closing.send_replace(());
        drop(timeout(LAST_REQUEST, self.closing.closed()).await);
    }
}

struct Conversation {
    routes: Router,
    head_patience: Duration,
    peer: Peer,
}

impl Conversation {
    async fn hold(mut self, stream: impl AsyncRead + AsyncWrite + Unpin) {
        let routes = self.routes.layer(Extension(self.peer.clone()));
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(self.head_patience).max_buf_size(LARGEST_HEAD);
        let mut connection =
            std::pin::pin!(http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes)));
        tokio::select! {
            _ = connection.as_mut() => return,
            _ = timeout(CONNECTION_LIFETIME, self.peer.closing.changed()) => connection.as_mut().graceful_shutdown(),
        }
        drop(timeout(LAST_REQUEST, connection).await);
    }
}
