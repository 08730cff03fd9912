//! A live connection to an MCP server or to a service of managed connectors. It lists and calls tools in the
//! same way for both, applies the timeouts, and masks secrets in whatever comes back.

use std::{ffi::OsString, sync::Arc, time::Duration};

use runstead_proto::{
    limits::MIB,
    v1::{CallToolResponse, ProtocolChoice, ServerConfig, ServerTransport, Tool},
};
use serde_json::{Map, Value};

use crate::{ConnectorError, Scrubber, child::Child, managed::Service, mcp::Session};

const CONNECT_TIMEOUT_MS: u32 = 60_000;
const CALL_TIMEOUT_MS: u32 = 300_000;
/// A response has the result twice, as JSON and as text, and must stay within gRPC's default limit of 4 MiB.
const RESULT_BYTES: usize = 3 * MIB / 2;

/// All that it takes to connect.
#[derive(Clone)]
pub struct Setup {
    /// The server's settings, with placeholders replaced by their values.
    pub config: ServerConfig,
    /// The OAuth access token, if there is one.
    pub token: Option<String>,
    /// Masks secrets in what the server returns. The secrets in `config` have already been added to it.
    pub scrubber: Scrubber,
    /// The program and arguments that are put before a server's command.
    pub launcher: Arc<[OsString]>,
}

enum Peer {
    Mcp(Session),
    Managed(Service),
}

/// One open connection, to an MCP server or to a service of managed connectors.
pub struct Link {
    peer: Peer,
    url: String,
    scrubber: Scrubber,
    connect_timeout: Duration,
    call_timeout: Duration,
}

fn duration(asked_ms: u32, default_ms: u32) -> Duration {
    Duration::from_millis(if asked_ms == 0 { default_ms } else { asked_ms }.into())
}

async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, ConnectorError>>,
) -> Result<T, ConnectorError> {
    tokio::time::timeout(limit, work).await.unwrap_or(Err(ConnectorError::TimedOut(limit)))
}

/// One part of a tool's result as text. A part that is not text becomes a label such as `[image image/png]`.
fn text_of(part: &Value) -> String {
    if let Some(text) = part["text"].as_str().or(part["resource"]["text"].as_str()) {
        return text.to_owned();
    }
    let kind = part["type"].as_str().unwrap_or("content");
    let labels = [&part["mimeType"], &part["uri"], &part["resource"]["uri"]];
    let label = labels.into_iter().find_map(Value::as_str).unwrap_or_default();
    format!("[{kind} {label}]")
}

fn parse_tool(tool: &Value) -> Result<Tool, ConnectorError> {
    let Some(name) = tool["name"].as_str() else {
        return Err(ConnectorError::Refused("it listed a tool that has no name".to_owned()));
    };
    Ok(Tool {
        own_name: name.to_owned(),
        description: tool["description"].as_str().unwrap_or_default().to_owned(),
        input_schema_json: tool["inputSchema"].to_string(),
        read_only: tool["annotations"]["readOnlyHint"] == true,
        ..Tool::default()
    })
}

/// `child` gets the server's process, if one is started, so that the caller has it even after a timeout.
async fn connect(setup: &Setup, child: &mut Option<Arc<Child>>) -> Result<Peer, ConnectorError> {
    let config = &setup.config;
    if config.transport() == ServerTransport::Connectors {
        return Service::open(config, setup.scrubber.clone()).await.map(Peer::Managed);
    }
    match Session::open(setup, config.protocol(), child).await {
        // Some older servers exit or fail on a first request that they do not know. So the legacy handshake
        // is tried on a new connection, and its outcome is the one that is reported.
        Err(ConnectorError::Broken(_) | ConnectorError::Refused(_))
            if config.protocol() == ProtocolChoice::Unspecified =>
        {
            Session::open(setup, ProtocolChoice::Legacy, child).await.map(Peer::Mcp)
        }
        opened => opened.map(Peer::Mcp),
    }
}

impl Link {
    /// Connects, and returns once the server has answered a request that carried the credentials.
    pub async fn open(setup: &Setup) -> Result<Self, ConnectorError> {
        let config = &setup.config;
        let scrubber = setup.scrubber.clone();
        if let Some(token) = &setup.token {
            scrubber.add(token);
        }
        let connect_timeout = duration(config.connect_timeout_ms, CONNECT_TIMEOUT_MS);
        let mut child = None;
        let peer = match within(connect_timeout, connect(setup, &mut child)).await {
            Ok(peer) => peer,
            Err(timeout @ ConnectorError::TimedOut(_)) => {
                let message = match child {
                    Some(child) => child.with_log_tail(&timeout.to_string()),
                    None => timeout.to_string(),
                };
                return Err(scrubber.error(ConnectorError::Broken(message)));
            }
            Err(error) => return Err(scrubber.error(error)),
        };
        let call_timeout = duration(config.timeout_ms, CALL_TIMEOUT_MS);
        Ok(Self { peer, url: config.url.clone(), scrubber, connect_timeout, call_timeout })
    }

    /// The server's address with its placeholders filled in, so it may hold a secret.
    pub fn url(&self) -> &str {
        &self.url
    }

    fn session(&self) -> Option<&Session> {
        if let Peer::Mcp(session) = &self.peer { Some(session) } else { None }
    }

    pub fn service(&self) -> Option<&Service> {
        if let Peer::Managed(service) = &self.peer { Some(service) } else { None }
    }

    pub fn set_token(&self, token: Option<String>) {
        if let Some(token) = &token {
            self.scrubber.add(token);
        }
        if let Some(session) = self.session() {
            session.set_token(token);
        }
    }

    pub fn is_closed(&self) -> bool {
        self.session().is_some_and(Session::is_closed)
    }

    /// Ends the MCP session, which fails the calls that are under way.
    pub fn close(&self) {
        if let Some(session) = self.session() {
            session.close();
        }
    }

    /// Whether the server has said that its tools have changed since they were listed.
    pub fn tools_have_changed(&self) -> bool {
        self.session().is_some_and(Session::tools_have_changed)
    }

    /// The version of MCP that was agreed. It is empty for a service of managed connectors.
    pub fn protocol_version(&self) -> String {
        let version = self.session().and_then(Session::protocol_version).unwrap_or_default();
        self.scrubber.reason(&version)
    }

    /// The server's tools. Each has only its `own_name`, and not yet the `name` that agents know it by.
    pub async fn tools(&self) -> Result<Vec<Tool>, ConnectorError> {
        let listed = match &self.peer {
            Peer::Mcp(session) => within(self.connect_timeout, session.tools()).await,
            Peer::Managed(_) => Ok(Service::tools()),
        };
        let mut listed = listed.map_err(|error| self.scrubber.error(error))?;
        self.scrubber.mask_tool_list(&mut listed);
        listed.as_array().into_iter().flatten().map(parse_tool).collect()
    }

    pub async fn call(
        &self,
        name: &str,
        arguments: Map<String, Value>,
    ) -> Result<CallToolResponse, ConnectorError> {
        let called = match &self.peer {
            Peer::Mcp(session) => within(self.call_timeout, session.call(name, arguments)).await,
            Peer::Managed(service) => within(self.call_timeout, service.call(name, arguments)).await,
        };
        let mut result = called.map_err(|error| self.scrubber.error(error))?;
        self.scrubber.mask_result(&mut result);
        let result_json = result.to_string();
        if result_json.len() > RESULT_BYTES {
            return Err(ConnectorError::Refused(format!(
                "the tool ran, but its result of {} bytes is over the limit of 1.5 MiB",
                result_json.len()
            )));
        }
        let parts: Vec<_> = result["content"].as_array().into_iter().flatten().map(text_of).collect();
        let text = match result.get("structuredContent") {
            Some(structured) if parts.is_empty() => structured.to_string(),
            _ => parts.join("\n"),
        };
        Ok(CallToolResponse { is_error: result["isError"] == true, text, result_json })
    }
}
