//! How nodes reach each other: a POST over HTTP/2, to the port that clients use.
//!
//! A node shows a token that follows from the vault key. Over TLS it believes only the certificate
//! that the other has registered in the database, so nodes need no authority or names of their own.

use std::{collections::HashMap, io, sync::Arc, time::Duration};

use axum::{
    Router,
    body::{Body, to_bytes},
    extract::{Request, State},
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

const PATH: &str = "/node/errand";
const BODY_BYTES: usize = 256 * MIB;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const KEEPALIVE: Duration = Duration::from_secs(5);

pub struct Peers {
    token: String,
    /// By address, each with the start of the node that it leads to.
    channels: Mutex<HashMap<String, (i64, Channel)>>,
}

impl Peers {
    pub fn new(vault_key: &[u8; 32]) -> Self {
        Self { token: sha256(&[b"node token", &vault_key[..]].concat()), channels: Mutex::default() }
    }

    fn channel(&self, node: &Node) -> Result<Channel, BoxError> {
        let mut channels = self.channels.lock();
        if let Some((_, channel)) =
            channels.get(&node.address).filter(|(start, _)| *start == node.started_micros)
        {
            return Ok(channel.clone());
        }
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
        channels.insert(node.address.clone(), (node.started_micros, channel.clone()));
        Ok(channel)
    }

    async fn post(&self, node: &Node, body: Bytes) -> Result<Bytes, BoxError> {
        let request = Request::post(PATH).header(AUTHORIZATION, format!("Bearer {}", self.token));
        let response =
            self.channel(node)?.oneshot(request.body(tonic::body::Body::new(Body::from(body)))?).await?;
        match response.status() {
            StatusCode::OK => Ok(to_bytes(Body::new(response.into_body()), BODY_BYTES).await?),
            status => Err(format!("it answers {status}").into()),
        }
    }

    pub(crate) fn router(&self, runtime: Arc<Runtime>) -> Router {
        Router::new().route(PATH, post(answer)).with_state((runtime, sha256(self.token.as_bytes())))
    }
}

impl runstead_actors::Peers for Peers {
    fn send<'a>(&'a self, node: &'a Node, body: Bytes) -> BoxFuture<'a, Result<Bytes>> {
        let unreached = |cause: BoxError| {
            let root =
                std::iter::successors(Some(&*cause as &dyn std::error::Error), |error| error.source()).last();
            let message =
                format!("the node at {} cannot be reached: {}", node.address, root.unwrap_or(&*cause));
            Error::new(Reason::Unavailable, message).with_value(&node.address)
        };
        self.post(node, body).map(move |outcome| outcome.map_err(unreached)).boxed()
    }
}

async fn answer(
    State((runtime, token_sha256)): State<(Arc<Runtime>, String)>,
    request: Request,
) -> Result<Bytes, StatusCode> {
    // Comparing hashes leaves nothing for a timing attack to learn.
    if !crate::access::secret(request.headers()).is_ok_and(|secret| sha256(secret.as_bytes()) == token_sha256)
    {
        return Err(StatusCode::UNAUTHORIZED);
    }
    let body = to_bytes(request.into_body(), BODY_BYTES).await.map_err(|_| StatusCode::PAYLOAD_TOO_LARGE)?;
    Ok(runtime.node.answer(&body).await)
}
