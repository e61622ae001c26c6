//! The connection to the API server.
//!
//! kube's own client speaks HTTP/1.1, which takes a connection for each watch. This one shares connections by
//! HTTP/2, and opens another before the server's limit on streams would make a request wait.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::{Request, Uri};
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioTimer;
use kube::client::{Body, ConfigExt};
use kube::config::{KubeConfigOptions, Kubeconfig};
use tokio::runtime::Handle;
use tower::{BoxError, ServiceBuilder};

use super::error::ApiError;
use super::proxy::{Dialer, dialer};
use super::retry_after;
use super::shared_dial::SharedDial;
use crate::model::text::with_causes;
use crate::support::lock;

/// The API server allows 100.
const STREAMS_PER_CONNECTION: usize = 80;
/// What the API server may send on a stream that is not being read. A connection has room for that on all its streams,
/// so one namespace's waiting reads never hold up another's.
const STREAM_WINDOW: u32 = 64 << 10;
const CONNECTION_WINDOW: u32 = 2 * STREAM_WINDOW * STREAMS_PER_CONNECTION as u32;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A dead connection would hold up every request, so a quiet one is pinged.
const PING_AFTER: Duration = Duration::from_secs(30);
const PING_TIMEOUT: Duration = Duration::from_secs(15);

type HttpClient = hyper_util::client::legacy::Client<SharedDial<HttpsConnector<Dialer>>, Body>;

/// Where the API server is. By default that is found as kubectl would, or from the pod's service account.
#[derive(Default)]
pub struct ClientConfig {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub server: Option<Uri>,
}

impl ClientConfig {
    /// Contacts nothing, so that a role also starts during an outage.
    pub async fn client(self) -> Result<kube::Client, ApiError> {
        self.config().await.and_then(connect).map_err(|error| {
            let cause = with_causes(&*error);
            ApiError::unanswered(format!("cannot use the kubeconfig; run in a pod, or set KUBECONFIG: {cause}"))
        })
    }

    async fn config(self) -> Result<kube::Config, BoxError> {
        let mut config = match (self.kubeconfig, self.context, &self.server) {
            (None, None, None) => kube::Config::infer().await?,
            (None, None, Some(server)) => {
                kube::Config::infer().await.unwrap_or_else(|_| kube::Config::new(server.clone()))
            }
            (path, context, _) => {
                let file = path.map_or_else(Kubeconfig::read, Kubeconfig::read_from)?;
                kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions { context, ..Default::default() }).await?
            }
        };
        config.cluster_url = self.server.unwrap_or(config.cluster_url);
        Ok(config)
    }
}

/// The client never retries: only callers know their deadline, and whether a repeat is safe.
pub fn connect(mut config: kube::Config) -> Result<kube::Client, BoxError> {
    config.default_retry = false;
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    let mut tls = HttpsConnectorBuilder::new().with_tls_config(config.rustls_client_config()?).https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        tls = tls.with_server_name_resolver(FixedServerNameResolver::new(name.try_into()?));
    }
    let connector = tls.enable_all_versions().wrap_connector(dialer(&config, tcp)?);
    let mut builder = hyper_util::client::legacy::Client::builder(Spawner(Handle::current()));
    builder.timer(TokioTimer::new()).pool_timer(TokioTimer::new());
    builder.http2_keep_alive_interval(PING_AFTER).http2_keep_alive_timeout(PING_TIMEOUT);
    // The pool takes a connection with only watches for idle, and would dial another beside it for the next request.
    builder.pool_idle_timeout(None).http2_keep_alive_while_idle(true);
    builder.http2_initial_stream_window_size(STREAM_WINDOW).http2_initial_connection_window_size(CONNECTION_WINDOW);

    // Each request holds its connection's `Arc` until its body is dropped, so that count is the count of streams.
    let connections = Arc::new(Mutex::new(Vec::<Arc<HttpClient>>::new()));
    let send = tower::service_fn(move |request: Request<Body>| {
        let mut connections = lock(&connections);
        let free = connections.iter().find(|connection| Arc::strong_count(connection) <= STREAMS_PER_CONNECTION);
        let connection = free
            .cloned()
            .unwrap_or_else(|| connections.push_mut(builder.build(SharedDial::new(connector.clone())).into()).clone());
        async move {
            let response = retry_after::send(request, |request| connection.request(request)).await?;
            Ok::<_, BoxError>(response.map(|body| {
                body.map_err(move |error| {
                    let _held = &connection;
                    error
                })
            }))
        }
    });
    let layers = ServiceBuilder::new().layer(config.base_uri_layer()).option_layer(config.auth_layer()?);
    Ok(kube::Client::new(layers.layer(config.extra_headers_layer()?).service(send), config.default_namespace))
}

/// A connection belongs to the runtime that made the client, whichever one's request opened it.
#[derive(Clone)]
struct Spawner(Handle);

impl<F: Future<Output: Send> + Send + 'static> hyper::rt::Executor<F> for Spawner {
    fn execute(&self, work: F) {
        self.0.spawn(work);
    }
}
