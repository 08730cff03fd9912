//! One session with an MCP server, over a child process's pipes or over HTTP. The `rmcp` crate speaks the
//! protocol, and this module sets it up and translates its errors.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use parking_lot::Mutex;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use rmcp::{
    ClientHandler, RoleClient, ServiceError,
    model::{CallToolRequestParams, ClientConfig, Implementation, ProtocolVersion},
    service::{
        ClientCacheConfig, ClientInitializeError, ClientLifecycleMode, ClientServiceExt, NotificationContext,
        RunningService,
    },
    transport::{
        DynamicTransportError, StreamableHttpClientTransport,
        streamable_http_client::StreamableHttpClientTransportConfig,
    },
};
use runstead_proto::v1::{ProtocolChoice, ServerConfig, ServerTransport};
use serde_json::{Map, Value};

use crate::{
    ConnectorError, Setup,
    child::{Child, MESSAGE_BYTES},
    streamable::{self, BearerClient},
    web,
};

/// It stops a server whose list of tools never ends.
const MAX_TOOL_PAGES: usize = 100;

/// An open MCP session. Its errors are [`ConnectorError::Refused`] when the server answered with an error or
/// with something unusable, and [`ConnectorError::Broken`] when the transport failed.
pub(crate) struct Session {
    service: RunningService<RoleClient, Handler>,
    child: Option<Arc<Child>>,
    token: Arc<Mutex<Option<String>>>,
}

/// Handles the requests and notifications that a server sends. It offers none of MCP's client features: no
/// roots, no sampling and no elicitation.
#[derive(Default)]
struct Handler {
    /// Set when the server announces a change to its tools, and cleared by [`Session::tools`].
    tools_have_changed: AtomicBool,
}

impl ClientHandler for Handler {
    fn get_info(&self) -> ClientConfig {
        let mut config = ClientConfig::default();
        config.client_info = Implementation::new("runstead", env!("CARGO_PKG_VERSION"));
        config.protocol_version = ProtocolVersion::V_2025_11_25;
        config
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.tools_have_changed.store(true, Relaxed);
    }
}

/// Clears the flag `tools_have_changed` for a listing, and restores it if that fails or is cancelled.
///
/// The flag is cleared before the listing, so that a change which is announced meanwhile is not lost.
struct PendingChange<'a> {
    flag: &'a AtomicBool,
    must_restore: bool,
}

impl<'a> PendingChange<'a> {
    fn take(flag: &'a AtomicBool) -> Self {
        Self { flag, must_restore: flag.swap(false, Relaxed) }
    }

    fn mark_listed(mut self) {
        self.must_restore = false;
    }
}

impl Drop for PendingChange<'_> {
    fn drop(&mut self) {
        if self.must_restore {
            self.flag.store(true, Relaxed);
        }
    }
}

/// How a session begins. The stateless version of MCP, 2026-07-28, has no `initialize` handshake: the client
/// discovers the server with an ordinary request. Legacy versions begin with the handshake.
fn lifecycle(choice: ProtocolChoice) -> ClientLifecycleMode {
    let preferred_versions = vec![ProtocolVersion::V_2026_07_28];
    match choice {
        ProtocolChoice::Unspecified => ClientLifecycleMode::Auto {
            preferred_versions,
            legacy_version: Some(ProtocolVersion::V_2025_11_25),
        },
        ProtocolChoice::Stateless => ClientLifecycleMode::Discover { preferred_versions },
        ProtocolChoice::Legacy => ClientLifecycleMode::Initialize,
    }
}

/// The configured HTTP headers. All are marked as sensitive, since any of them may hold a key.
pub(crate) fn headers(config: &ServerConfig) -> Result<HeaderMap, ConnectorError> {
    let mut headers = HeaderMap::new();
    for (name, value) in &config.headers {
        let (Ok(parsed_name), Ok(mut value)) = (name.parse::<HeaderName>(), value.parse::<HeaderValue>())
        else {
            return Err(ConnectorError::Broken(format!(
                "its header {name} has a character that no header can have"
            )));
        };
        value.set_sensitive(true);
        headers.append(parsed_name, value);
    }
    Ok(headers)
}

/// Translates a failure of the HTTP transport. An error of any other type, such as a child process's broken
/// pipe, yields `None`. That is treated as a disconnect, which [`error_or_disconnect`] explains.
fn transport_error(error: &DynamicTransportError) -> Option<ConnectorError> {
    error.error.downcast_ref().map(streamable::connector_error)
}

/// Translates a failure to begin a session. `None` stands for a disconnect.
fn startup_error(error: &ClientInitializeError) -> Option<ConnectorError> {
    match error {
        ClientInitializeError::LegacyFallbackFailed { fallback, .. } => startup_error(fallback),
        ClientInitializeError::TransportError { error, .. } => transport_error(error),
        ClientInitializeError::ConnectionClosed(_) => None,
        ClientInitializeError::JsonRpcError(error) => {
            Some(ConnectorError::Refused(format!("it refused to begin: {}", error.message)))
        }
        other => Some(ConnectorError::Refused(other.to_string())),
    }
}

/// The error if there is one, and otherwise an explanation of why the other end has gone.
async fn error_or_disconnect(error: Option<ConnectorError>, child: Option<&Child>) -> ConnectorError {
    match (error, child) {
        (Some(error), _) => error,
        (None, Some(child)) => child.explain_end().await,
        (None, None) => ConnectorError::Broken("it closed the connection".to_owned()),
    }
}

impl Session {
    /// `started` gets the child process, so that after a timeout the caller can say what it had printed.
    pub async fn open(
        setup: &Setup,
        choice: ProtocolChoice,
        started: &mut Option<Arc<Child>>,
    ) -> Result<Self, ConnectorError> {
        let config = &setup.config;
        let token = Arc::new(Mutex::new(setup.token.clone()));
        let served = if config.transport() == ServerTransport::Stdio {
            let (child, messages) = Child::start(&setup.launcher, config)?;
            *started = Some(Arc::new(child));
            Handler::default().serve_with_lifecycle(tokio::io::split(messages), lifecycle(choice)).await
        } else {
            let client = web::client_builder(&web::parse_url(&config.url)?)
                .default_headers(headers(config)?)
                .build()
                .map_err(web::unreachable)?;
            let options = StreamableHttpClientTransportConfig::with_uri(&*config.url)
                .max_sse_event_size(MESSAGE_BYTES)
                .max_json_response_size(MESSAGE_BYTES);
            let transport = StreamableHttpClientTransport::with_client(
                BearerClient { client, token: token.clone() },
                // A lost session is reported as `SessionLost`, so that the caller opens a new link, lists the
                // tools again and decides whether to repeat its request.
                options.reinit_on_expired_session(false),
            );
            Handler::default().serve_with_lifecycle(transport, lifecycle(choice)).await
        };
        match served {
            Ok(service) => {
                // The gateway stores the list of tools itself, and asks only when it wants a fresh one.
                service.set_response_cache_config(ClientCacheConfig::disabled()).await;
                Ok(Self { service, child: started.clone(), token })
            }
            Err(error) => Err(error_or_disconnect(startup_error(&error), started.as_deref()).await),
        }
    }

    pub fn set_token(&self, token: Option<String>) {
        *self.token.lock() = token;
    }

    pub fn is_closed(&self) -> bool {
        self.service.is_closed()
            || self.service.is_transport_closed()
            || self.child.as_ref().is_some_and(|child| child.has_ended())
    }

    pub fn close(&self) {
        self.service.cancellation_token().cancel();
    }

    pub fn tools_have_changed(&self) -> bool {
        self.service.service().tools_have_changed.load(Relaxed)
    }

    pub fn protocol_version(&self) -> Option<String> {
        self.service.peer_info().map(|info| info.protocol_version.to_string())
    }

    /// Awaits a request, and returns its answer as JSON.
    async fn ask<T: serde::Serialize>(
        &self,
        request: impl Future<Output = Result<T, ServiceError>>,
    ) -> Result<Value, ConnectorError> {
        if let Some(child) = &self.child {
            child.note_request();
        }
        let error = match request.await {
            Ok(answer) => {
                return serde_json::to_value(answer)
                    .map_err(|cause| ConnectorError::Refused(format!("its answer cannot be read: {cause}")));
            }
            Err(ServiceError::McpError(error)) if error.message.trim().is_empty() => {
                Some(ConnectorError::Refused(format!("it gave the error {}", error.code.0)))
            }
            Err(ServiceError::McpError(error)) => Some(ConnectorError::Refused(error.message.into_owned())),
            Err(ServiceError::TransportSend(error)) => transport_error(&error),
            Err(ServiceError::TransportClosed) => None,
            Err(other) => Some(ConnectorError::Refused(other.to_string())),
        };
        Err(error_or_disconnect(error, self.child.as_deref()).await)
    }

    /// Lists the server's tools. A server that declares no tools and refuses the request has an empty list.
    pub async fn tools(&self) -> Result<Value, ConnectorError> {
        let change = PendingChange::take(&self.service.service().tools_have_changed);
        let declares_no_tools =
            self.service.peer_info().is_some_and(|info| info.capabilities.tools.is_none());
        let listing = async { Ok(self.service.list_all_tools_with_max_pages(MAX_TOOL_PAGES).await?.items) };
        let tools = match self.ask(listing).await {
            Err(ConnectorError::Refused(_)) if declares_no_tools => Value::Array(Vec::new()),
            listed => listed?,
        };
        change.mark_listed();
        Ok(tools)
    }

    /// Dropping the future tells the server that the call is cancelled.
    pub async fn call(&self, name: &str, arguments: Map<String, Value>) -> Result<Value, ConnectorError> {
        self.ask(
            self.service.call_tool(CallToolRequestParams::new(name.to_owned()).with_arguments(arguments)),
        )
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_of_tools_is_remembered_until_a_later_listing_succeeds() {
        let flag = AtomicBool::new(true);
        drop(PendingChange::take(&flag));
        assert!(flag.load(Relaxed), "the listing failed");

        let change = PendingChange::take(&flag);
        flag.store(true, Relaxed);
        change.mark_listed();
        assert!(flag.load(Relaxed), "the tools changed again during the listing");

        PendingChange::take(&flag).mark_listed();
        assert!(!flag.load(Relaxed));
    }
}
