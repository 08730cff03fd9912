//! How the gateways of a cluster, its nodes, send each other requests: as a POST over HTTP/2, to the port
//! that clients use.
//!
//! The sender presents a bearer token that is derived from the vault key, which all nodes share. If the
//! receiver has registered a TLS certificate in the database, the sender trusts only that certificate, so
//! nodes need no certificate authority and no host names. If it has registered none, the token and the
//! request travel in clear text.

use std::{collections::HashMap, io, sync::Arc, time::Duration};

use axum::{
    Router,
    body::{Body, to_bytes},
    extract::{DefaultBodyLimit, FromRequest, Request, State},
    http::{StatusCode, Uri, header::AUTHORIZATION},
    routing::post,
};
use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use runstead_actors::Runtime;
use runstead_proto::{
    Result,
    blob::sha256,
    limits::MIB,
    v1::{Error, Reason},
};
use runstead_store::{Node, Trust};
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, rustls::pki_types::ServerName};
use tonic::transport::{Channel, Endpoint};
use tower::{BoxError, ServiceExt};

/// The route for all requests between nodes. An "errand" is such a request.
const PATH: &str = "/node/errand";
const BODY_BYTES: usize = 256 * MIB;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const KEEPALIVE: Duration = Duration::from_secs(5);

/// This node's connections to the other nodes, and the token that they all accept.
pub struct Peers {
    token: String,
    /// The connection to each node, by its address.
    channels: Mutex<HashMap<String, NodeChannel>>,
}

struct NodeChannel {
    /// When the node's process started. Another time at the same address means that the node has restarted,
    /// perhaps with another certificate, and so needs a new channel.
    started_micros: i64,
    channel: Channel,
}

impl Peers {
    pub fn new(vault_key: &[u8; 32]) -> Self {
        Self { token: sha256(&[b"node token", &vault_key[..]].concat()), channels: Mutex::default() }
    }

    /// Returns the channel to a node. A new channel connects when it is first used.
    fn channel(&self, node: &Node) -> Result<Channel, BoxError> {
        let mut channels = self.channels.lock();
        if let Some(known) = channels.get(&node.address)
            && known.started_micros == node.started_micros
        {
            return Ok(known.channel.clone());
        }
        // This is the `HOST:PORT` of the node's URL. The scheme is always `http`, because the connector below
        // adds TLS by itself.
        let authority = node.address.rsplit('/').next().unwrap_or_default().to_owned();
        let endpoint = Endpoint::from_shared(format!("http://{authority}"))?
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(KEEPALIVE)
            .keep_alive_timeout(KEEPALIVE);
        let channel = if node.certificate.is_empty() {
            endpoint.connect_lazy()
        } else {
            let mut config = Trust::Only(node.certificate.clone().into()).client_config()?;
            config.alpn_protocols = vec![b"h2".to_vec()];
            let connector = TlsConnector::from(Arc::new(config));
            // rustls needs a server name, but `Trust::Only` does not check it.
            let name = ServerName::try_from("runstead")?;
            endpoint.connect_with_connector_lazy(tower::service_fn(move |_: Uri| {
                let connector = connector.clone();
                let name = name.clone();
                let authority = authority.clone();
                async move {
                    let socket = TcpStream::connect(authority).await?;
                    socket.set_nodelay(true)?;
                    io::Result::Ok(TokioIo::new(connector.connect(name, socket).await?))
                }
            }))
        };
        channels.insert(
            node.address.clone(),
            NodeChannel { started_micros: node.started_micros, channel: channel.clone() },
        );
        Ok(channel)
    }

    async fn post(&self, node: &Node, body: Bytes) -> Result<Bytes, BoxError> {
        let request = Request::post(PATH).header(AUTHORIZATION, format!("Bearer {}", self.token));
        let response =
            self.channel(node)?.oneshot(request.body(tonic::body::Body::new(Body::from(body)))?).await?;
        match response.status() {
            StatusCode::OK => Ok(to_bytes(Body::new(response.into_body()), BODY_BYTES).await?),
            // A node with another vault key cannot join, so this one is probably of another cluster.
            StatusCode::UNAUTHORIZED => {
                Err("it refuses this node's token, so it has another vault key; check its --advertise".into())
            }
            status => Err(format!("it answers {status}").into()),
        }
    }

    /// The route on which this node answers the others.
    pub(crate) fn router(&self, runtime: Arc<Runtime>) -> Router {
        Router::new()
            .route(PATH, post(answer).layer(DefaultBodyLimit::max(BODY_BYTES)))
            .with_state((runtime, sha256(self.token.as_bytes())))
    }
}

impl runstead_actors::Peers for Peers {
    /// Every failure is `UNAVAILABLE`, because a retry can succeed once another node has taken over the
    /// shards. The error's value names the node, which tells clients that their own gateway is not at fault.
    fn send<'a>(&'a self, node: &'a Node, body: Bytes) -> BoxFuture<'a, Result<Bytes>> {
        let unavailable = |cause: BoxError| {
            let root =
                std::iter::successors(Some(&*cause as &dyn std::error::Error), |error| error.source()).last();
            let message =
                format!("a request to the node at {} failed: {}", node.address, root.unwrap_or(&*cause));
            Error::new(Reason::Unavailable, message).with_value(&node.address)
        };
        self.post(node, body).map(move |outcome| outcome.map_err(unavailable)).boxed()
    }
}

/// Checks the token of another node's request, and passes the request to the runtime.
async fn answer(
    State((runtime, token_sha256)): State<(Arc<Runtime>, String)>,
    request: Request,
) -> Result<Bytes, StatusCode> {
    // Comparing hashes leaves nothing for a timing attack to learn.
    if !crate::access::secret(request.headers()).is_ok_and(|secret| sha256(secret.as_bytes()) == token_sha256)
    {
        return Err(StatusCode::UNAUTHORIZED);
    }
    // The status is 413 for a body over the limit, and 400 for one that broke off.
    let body = Bytes::from_request(request, &()).await.map_err(|rejection| {
        tracing::warn!(cause = %rejection.body_text(), "another node's request could not be read");
        rejection.status()
    })?;
    Ok(runtime.node.answer(&body).await)
}
