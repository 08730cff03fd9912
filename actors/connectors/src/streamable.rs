//! The client for MCP's streamable HTTP transport. It wraps the one in `rmcp`, which parses the server-sent
//! events with `sse-stream`, and adds two things. Its bearer token can change without ending the session, and
//! it recognises more of the answers that mean "unauthorised" or "unknown session", after which a request is
//! safe to send again.

use std::{collections::HashMap, sync::Arc};

use futures::stream::BoxStream;
use parking_lot::Mutex;
use reqwest::header::{HeaderName, HeaderValue};
use rmcp::{
    model::{ClientJsonRpcMessage, ServerJsonRpcMessage},
    transport::streamable_http_client::{
        AuthRequiredError, StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse,
        StreamableHttpResponseLimits,
    },
};
use sse_stream::Sse;

use crate::{ConnectorError, web};

type Headers = HashMap<HeaderName, HeaderValue>;
pub(crate) type Failure = StreamableHttpError<reqwest::Error>;
type Events = BoxStream<'static, Result<Sse, sse_stream::Error>>;

/// An HTTP client that sends the current `token` with each request, in place of the one that `rmcp` passes.
#[derive(Clone)]
pub(crate) struct BearerClient {
    pub client: reqwest::Client,
    pub token: Arc<Mutex<Option<String>>>,
}

pub(crate) fn connector_error(failure: &Failure) -> ConnectorError {
    match failure {
        Failure::AuthRequired(_) | Failure::InsufficientScope(_) => {
            ConnectorError::Unauthorized(failure.auth_challenge().unwrap_or_default().to_owned())
        }
        Failure::SessionExpired => ConnectorError::SessionLost,
        Failure::Client(cause) => {
            ConnectorError::Broken(format!("it cannot be reached: {}", web::root_cause(cause)))
        }
        Failure::UnexpectedServerResponse(said) => ConnectorError::Broken(format!("it answered {said}")),
        Failure::UnexpectedContentType(_) => {
            ConnectorError::Broken("its address does not speak MCP".to_owned())
        }
        other => ConnectorError::Broken(other.to_string()),
    }
}

impl BearerClient {
    fn token(&self) -> Option<String> {
        self.token.lock().clone()
    }
}

impl StreamableHttpClient for BearerClient {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<StreamableHttpPostResponse, Failure> {
        self.post_message_with_response_limits(uri, message, session, None, headers, Default::default()).await
    }

    async fn post_message_with_response_limits(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _: Option<String>,
        headers: Headers,
        limits: StreamableHttpResponseLimits,
    ) -> Result<StreamableHttpPostResponse, Failure> {
        // Some servers answer an unknown session with 400, where the protocol says 404.
        let has_session = session.is_some();
        let is_about_session = |said: &str| {
            has_session
                && ["session", "not initialized"].iter().any(|word| said.to_lowercase().contains(word))
        };
        let posting = self.client.post_message_with_response_limits(
            uri,
            message,
            session,
            self.token(),
            headers,
            limits,
        );
        match posting.await {
            Ok(StreamableHttpPostResponse::Json(ServerJsonRpcMessage::Error(error), _))
                if (error.id.is_none() || error.error.message.starts_with("Bad Request"))
                    && is_about_session(&error.error.message) =>
            {
                Err(Failure::SessionExpired)
            }
            Err(Failure::UnexpectedServerResponse(said))
                if said.starts_with("HTTP 400") && is_about_session(&said) =>
            {
                Err(Failure::SessionExpired)
            }
            Err(Failure::UnexpectedServerResponse(said)) if said.starts_with("HTTP 401") => {
                Err(Failure::AuthRequired(AuthRequiredError::new(String::new())))
            }
            outcome => outcome,
        }
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<(), Failure> {
        self.client.delete_session(uri, session, self.token(), headers).await
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<Events, Failure> {
        self.client
            .get_stream_with_max_sse_event_size(
                uri,
                session,
                last_event,
                self.token(),
                headers,
                crate::child::MESSAGE_BYTES,
            )
            .await
    }
}
