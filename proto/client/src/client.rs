//! `Client`: connecting to a gateway, authenticating each call, and retrying with backoff.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, future::BoxFuture, stream::BoxStream};
use runstead_proto::{
    Result,
    v1::{Error, Reason},
};
use tokio::time::Instant;
use tonic::{
    Request,
    body::Body,
    client::Grpc,
    codegen::http::{self, uri::PathAndQuery},
    metadata::AsciiMetadataValue,
};
use tower::ServiceExt;

use crate::{
    Call,
    codec::{AnyCodec, AnyMessage},
    gateways::{Gateways, Transport},
    status::error_of,
};

/// In a cluster, this is longer than the other nodes need to take over the streams of a node that has died.
const TAKEOVER_TIME: Duration = Duration::from_secs(12);
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// `HOST:PORT`, or a URL. `https://` turns TLS on. Several, with commas between, are tried in turn.
    pub address: String,
    pub token: String,
    /// A PEM certificate to trust in place of the system's.
    pub ca_pem: Option<Vec<u8>>,
    /// How long to keep trying while the gateway is unreachable or overloaded. 30 seconds by default.
    pub retry_for: Duration,
}

impl Options {
    pub fn new(address: impl Into<String>, token: impl Into<String>) -> Self {
        Self {
            address: address.into(),
            token: token.into(),
            ca_pem: None,
            retry_for: Duration::from_secs(30),
        }
    }
}

/// One connection to a gateway. Clones share it.
#[derive(Clone)]
pub struct Client {
    gateways: Arc<Gateways>,
    is_agent: bool,
    authorization: AsciiMetadataValue,
    retry_for: Duration,
}

impl Client {
    /// Fails at once if the gateway cannot be reached. After that, the client reconnects by itself.
    pub async fn connect(options: Options) -> Result<Self> {
        let Options { address, token, ca_pem, retry_for } = options;
        let authorization = bearer(&token)?;
        let gateways = Arc::new(Gateways::connect(&address, ca_pem.as_deref()).await?);
        Ok(Self { gateways, is_agent: false, authorization, retry_for })
    }

    /// A client that calls these routes directly, with which the gateway calls itself.
    #[doc(hidden)]
    pub fn in_process(routes: tonic::service::Routes, token: &str) -> Result<Self> {
        let transport =
            Transport::new(ServiceExt::<http::Request<Body>>::map_err(routes, |never| match never {}));
        Ok(Self {
            gateways: Gateways::only(transport).into(),
            is_agent: false,
            authorization: bearer(token)?,
            retry_for: Duration::ZERO,
        })
    }

    /// The same connection, on which the token no longer counts as a person's.
    #[must_use]
    pub fn as_agent(&self) -> Self {
        Self { is_agent: true, ..self.clone() }
    }

    /// The same connection, with another limit on how long a call is retried.
    #[must_use]
    pub fn retrying_for(&self, retry_for: Duration) -> Self {
        Self { retry_for, ..self.clone() }
    }

    /// The same connection, with another token, such as a run's.
    pub fn with_token(&self, token: &str) -> Result<Self> {
        Ok(Self { authorization: bearer(token)?, ..self.clone() })
    }

    /// Makes a unary call. A command gets an id if it has none, so that retrying it is safe, and
    /// content too large for one request is first uploaded as blobs. A method that is unsafe to repeat, such
    /// as a tool call, is never retried.
    pub async fn call<C: Call>(&self, mut request: C) -> Result<C::Response> {
        request.prepare();
        self.upload_large_content(&mut request).await?;
        decode(self.unary(C::PATH, Arc::new(request), C::IS_REPEATABLE).await?)
    }

    /// The future is boxed so that it is compiled here, once, and not in each crate that makes a call.
    fn unary(
        &self,
        path: &'static str,
        request: AnyMessage,
        is_repeatable: bool,
    ) -> BoxFuture<'_, Result<Bytes>> {
        Box::pin(async move {
            let attempt = || async {
                let request = self.request(request.clone());
                let response =
                    self.grpc().await?.unary(request, PathAndQuery::from_static(path), AnyCodec).await;
                response.map(tonic::Response::into_inner).map_err(error_of)
            };
            if is_repeatable {
                self.retrying(attempt).await
            } else {
                self.retrying_for(Duration::ZERO).retrying(attempt).await
            }
        })
    }

    /// Repeats `attempt` until it succeeds, fails for good, or has failed for `retry_for`.
    pub(crate) async fn retrying<T, F: Future<Output = Result<T>>>(
        &self,
        attempt: impl Fn() -> F,
    ) -> Result<T> {
        let mut backoff = self.backoff();
        loop {
            match attempt().await {
                Err(error) => backoff.wait_to_retry(error).await?,
                done => return done,
            }
        }
    }

    /// One attempt at a streaming call.
    pub(crate) async fn open<Q, R>(
        &self,
        path: &'static str,
        requests: impl Stream<Item = Q> + Send + 'static,
    ) -> Result<BoxStream<'static, Result<R>>>
    where
        Q: prost::Message + 'static,
        R: prost::Message + Default + 'static,
    {
        let requests = requests.map(|request| Arc::new(request) as AnyMessage).boxed();
        let responses = self.streaming(path, requests).await?;
        Ok(responses.map(|response| decode(response?)).boxed())
    }

    /// It is boxed for the same reason as [`Self::unary`].
    fn streaming(
        &self,
        path: &'static str,
        requests: BoxStream<'static, AnyMessage>,
    ) -> BoxFuture<'_, Result<BoxStream<'static, Result<Bytes>>>> {
        let request = self.request(requests);
        Box::pin(async move {
            let responses =
                self.grpc().await?.streaming(request, PathAndQuery::from_static(path), AnyCodec).await;
            Ok(responses.map_err(error_of)?.into_inner().map_err(error_of).boxed())
        })
    }

    pub(crate) fn backoff(&self) -> Backoff {
        Backoff {
            gateways: self.gateways.clone(),
            gateway_number: self.gateways.current_number(),
            retry_for: self.retry_for,
            failing_since: None,
            pause: FIRST_PAUSE,
        }
    }

    async fn grpc(&self) -> Result<Grpc<Transport>> {
        let mut grpc = Grpc::new(self.gateways.current());
        grpc.ready().await.map_err(error_of)?;
        Ok(grpc)
    }

    fn request<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        request.metadata_mut().insert("authorization", self.authorization.clone());
        if self.is_agent {
            request.metadata_mut().insert(crate::ACTING_HEADER, AsciiMetadataValue::from_static("agent"));
        }
        request
    }
}

fn decode<M: prost::Message + Default>(response: Bytes) -> Result<M> {
    M::decode(response)
        .map_err(|cause| Error::new(Reason::Internal, format!("the gateway's reply cannot be read: {cause}")))
}

fn bearer(token: &str) -> Result<AsciiMetadataValue> {
    let unusable = |_| Error::new(Reason::TokenInvalid, "the token has characters that no token has");
    let mut authorization: AsciiMetadataValue =
        format!("Bearer {}", token.trim()).parse().map_err(unusable)?;
    authorization.set_sensitive(true);
    Ok(authorization)
}

/// Backs off between attempts, and says when to give up.
pub(crate) struct Backoff {
    gateways: Arc<Gateways>,
    /// The gateway that the last attempt used.
    gateway_number: usize,
    retry_for: Duration,
    failing_since: Option<Instant>,
    pause: Duration,
}

impl Backoff {
    /// Waits if the error is worth another attempt, and otherwise returns the error.
    pub async fn wait_to_retry(&mut self, error: Error) -> Result<()> {
        if !error.is_transient() {
            return Err(error);
        }
        let failing_for = self.failing_since.get_or_insert_with(Instant::now).elapsed();
        // A transient error with a value names another node that is down. The next gateway would need
        // that node too, so moving on helps only if its takeover is overdue.
        if error.value.is_empty() || failing_for > TAKEOVER_TIME {
            self.gateways.fail_over_from(self.gateway_number);
        }
        if failing_for >= self.retry_for {
            return Err(error);
        }
        // Jitter keeps the clients of a restarted gateway from returning all at once.
        let jitter = f64::from(getrandom::u32().unwrap_or(0)) / f64::from(u32::MAX);
        tokio::time::sleep(self.pause.mul_f64(0.5 + jitter / 2.0)).await;
        self.pause = LONGEST_PAUSE.min(self.pause * 2);
        self.gateway_number = self.gateways.current_number();
        Ok(())
    }

    /// Forgets the failures so far, after an attempt has made progress.
    pub fn reset(&mut self) {
        self.failing_since = None;
        self.pause = FIRST_PAUSE;
    }
}

/// The error for a stream that ended before its expected response. It is worth a retry.
pub(crate) fn ended_early() -> Error {
    Error::new(Reason::Unavailable, "the gateway ended the call early")
}
