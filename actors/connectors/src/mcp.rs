//! One MCP session, over a child's pipes or over HTTP.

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
    Setup, Trouble,
    child::{Child, MESSAGE_BYTES},
    streamable::{self, Bearer},
    web,
};

const PAGES: usize = 100;

pub(crate) struct Session {
    service: RunningService<RoleClient, Listener>,
    child: Option<Arc<Child>>,
    token: Arc<Mutex<Option<String>>>,
}

/// It offers a server nothing: no roots, no sampling, no questions for people.
#[derive(Default)]
struct Listener {
    has_other_tools: AtomicBool,
}

impl ClientHandler for Listener {
    fn get_info(&self) -> ClientConfig {
        let mut config = ClientConfig::default();
        config.client_info = Implementation::new("runstead", env!("CARGO_PKG_VERSION"));
        config.protocol_version = ProtocolVersion::V_2025_11_25;
        config
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.has_other_tools.store(true, Relaxed);
    }
}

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

pub(crate) fn headers(config: &ServerConfig) -> Result<HeaderMap, Trouble> {
    let header = |(name, value): (&String, &String)| {
        let parsed = name.parse::<HeaderName>().ok().zip(value.parse::<HeaderValue>().ok());
        let (name, mut value) = parsed.ok_or_else(|| {
            Trouble::Broken(format!("its header {name} has a character that no header can have"))
        })?;
        value.set_sensitive(true);
        Ok((name, value))
    };
    config.headers.iter().map(header).collect()
}

/// `None` if the other end has gone.
fn of_transport(error: &DynamicTransportError) -> Option<Trouble> {
    error.error.downcast_ref().map(streamable::trouble)
}

fn of_startup(error: &ClientInitializeError) -> Option<Trouble> {
    match error {
        ClientInitializeError::LegacyFallbackFailed { fallback, .. } => of_startup(fallback),
        ClientInitializeError::TransportError { error, .. } => of_transport(error),
        ClientInitializeError::ConnectionClosed(_) => None,
        ClientInitializeError::JsonRpcError(error) => {
            Some(Trouble::Refused(format!("it refused to begin: {}", error.message)))
        }
        other => Some(Trouble::Refused(other.to_string())),
    }
}

async fn or_its_end(trouble: Option<Trouble>, child: Option<&Child>) -> Trouble {
    match (trouble, child) {
        (Some(trouble), _) => trouble,
        (None, Some(child)) => child.explain_end().await,
        (None, None) => Trouble::Broken("it closed the connection".to_owned()),
    }
}

impl Session {
    /// `started` gets the child, so that a timeout can say what it had printed.
    pub async fn open(
        setup: &Setup,
        choice: ProtocolChoice,
        started: &mut Option<Arc<Child>>,
    ) -> Result<Self, Trouble> {
        let (config, token) = (&setup.config, Arc::new(Mutex::new(setup.token.clone())));
        let served = if config.transport() == ServerTransport::Stdio {
            let (child, messages) = Child::start(&setup.launcher, config)?;
            *started = Some(Arc::new(child));
            Listener::default().serve_with_lifecycle(tokio::io::split(messages), lifecycle(choice)).await
        } else {
            let client = web::client_builder(&web::parse_url(&config.url)?)
                .default_headers(headers(config)?)
                .build()
                .map_err(web::unreachable)?;
            let options = StreamableHttpClientTransportConfig::with_uri(&*config.url)
                .max_sse_event_size(MESSAGE_BYTES)
                .max_json_response_size(MESSAGE_BYTES);
            let transport = StreamableHttpClientTransport::with_client(
                Bearer { client, token: token.clone() },
                options.reinit_on_expired_session(false),
            );
            Listener::default().serve_with_lifecycle(transport, lifecycle(choice)).await
        };
        match served {
            Ok(service) => {
                service.set_response_cache_config(ClientCacheConfig::disabled()).await;
                Ok(Self { service, child: started.clone(), token })
            }
            Err(error) => Err(or_its_end(of_startup(&error), started.as_deref()).await),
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

    pub fn has_other_tools(&self) -> bool {
        self.service.service().has_other_tools.load(Relaxed)
    }

    pub fn protocol_version(&self) -> String {
        self.service.peer_info().map(|info| info.protocol_version.to_string()).unwrap_or_default()
    }

    async fn ask<T: serde::Serialize>(
        &self,
        request: impl Future<Output = Result<T, ServiceError>>,
    ) -> Result<Value, Trouble> {
        self.child.iter().for_each(|child| child.note_request());
        let trouble = match request.await {
            Ok(answer) => return Ok(serde_json::to_value(answer).unwrap_or_default()),
            Err(ServiceError::McpError(error)) if error.message.trim().is_empty() => {
                Some(Trouble::Refused(format!("it gave the error {}", error.code.0)))
            }
            Err(ServiceError::McpError(error)) => Some(Trouble::Refused(error.message.into_owned())),
            Err(ServiceError::TransportSend(error)) => of_transport(&error),
            Err(ServiceError::TransportClosed) => None,
            Err(other) => Some(Trouble::Refused(other.to_string())),
        };
        Err(or_its_end(trouble, self.child.as_deref()).await)
    }

    pub async fn tools(&self) -> Result<Value, Trouble> {
        self.service.service().has_other_tools.store(false, Relaxed);
        let has_none = self.service.peer_info().is_some_and(|info| info.capabilities.tools.is_none());
        let listing = async { Ok(self.service.list_all_tools_with_max_pages(PAGES).await?.items) };
        match self.ask(listing).await {
            Err(Trouble::Refused(_)) if has_none => Ok(Value::Array(Vec::new())),
            listed => listed,
        }
    }

    /// Dropping the future tells the server that the call is off.
    pub async fn call(&self, name: &str, arguments: Map<String, Value>) -> Result<Value, Trouble> {
        self.ask(
            self.service.call_tool(CallToolRequestParams::new(name.to_owned()).with_arguments(arguments)),
        )
        .await
    }
}
