//! A live connection to a server of any kind, with its timeouts.

use std::{ffi::OsString, sync::Arc, time::Duration};

use runstead_proto::{
    limits::MIB,
    v1::{CallToolResponse, ProtocolChoice, ServerConfig, ServerTransport, Tool},
};
use serde_json::{Map, Value};

use crate::{Scrubber, Trouble, managed::Service, mcp::Session};

const CONNECT_TIMEOUT_MS: u32 = 60_000;
const CALL_TIMEOUT_MS: u32 = 300_000;
/// With its text beside it, a response stays within gRPC's default limit.
const RESULT_BYTES: usize = 3 * MIB / 2;

/// All that it takes to connect.
#[derive(Clone)]
pub struct Setup {
    /// With its values filled in.
    pub config: ServerConfig,
    pub token: Option<String>,
    /// It knows the secrets among those values.
    pub scrubber: Scrubber,
    /// Put before a server's command.
    pub launcher: Arc<[OsString]>,
}

enum Peer {
    Mcp(Session),
    Managed(Service),
}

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

async fn within<T>(limit: Duration, work: impl Future<Output = Result<T, Trouble>>) -> Result<T, Trouble> {
    tokio::time::timeout(limit, work).await.unwrap_or(Err(Trouble::TimedOut(limit)))
}

fn text_of(part: &Value) -> String {
    let kind = part["type"].as_str().unwrap_or("content");
    let label = part["mimeType"]
        .as_str()
        .or(part["uri"].as_str())
        .or(part["resource"]["uri"].as_str())
        .unwrap_or_default();
    part["text"]
        .as_str()
        .or(part["resource"]["text"].as_str())
        .map_or_else(|| format!("[{kind} {label}]"), str::to_owned)
}

impl Link {
    /// It returns once the server has answered a request that carried the credentials.
    pub async fn open(setup: &Setup) -> Result<Self, Trouble> {
        let (config, mut child) = (&setup.config, None);
        let connect_timeout = duration(config.connect_timeout_ms, CONNECT_TIMEOUT_MS);
        setup.token.iter().for_each(|token| setup.scrubber.add(token));
        let opening = async {
            if config.transport() == ServerTransport::Connectors {
                return Service::open(config, setup.scrubber.clone()).await.map(Peer::Managed);
            }
            match Session::open(setup, config.protocol(), &mut child).await {
                // Some older servers exit or fail on a first request that they do not know.
                Err(Trouble::Broken(_) | Trouble::Refused(_))
                    if config.protocol() == ProtocolChoice::Unspecified =>
                {
                    Session::open(setup, ProtocolChoice::Legacy, &mut child).await.map(Peer::Mcp)
                }
                opened => opened.map(Peer::Mcp),
            }
        };
        let peer = within(connect_timeout, opening).await.map_err(|trouble| match (trouble, child) {
            (trouble @ Trouble::TimedOut(_), Some(child)) => {
                Trouble::Broken(child.with_last_words(&trouble.to_string()))
            }
            (trouble @ Trouble::TimedOut(_), None) => Trouble::Broken(trouble.to_string()),
            (trouble, _) => trouble,
        });
        let (scrubber, call_timeout) = (setup.scrubber.clone(), duration(config.timeout_ms, CALL_TIMEOUT_MS));
        Ok(Self {
            peer: peer.map_err(|trouble| scrubber.trouble(trouble))?,
            url: config.url.clone(),
            scrubber,
            connect_timeout,
            call_timeout,
        })
    }

    /// With its values filled in, so it may hold a secret.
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
        token.iter().for_each(|token| self.scrubber.add(token));
        self.session().inspect(|session| session.set_token(token.clone()));
    }

    pub fn is_closed(&self) -> bool {
        self.session().is_some_and(Session::is_closed)
    }

    /// Calls that are under way fail.
    pub fn close(&self) {
        self.session().inspect(|session| session.close());
    }

    /// Whether the server has said that its tools have changed since they were listed.
    pub fn has_other_tools(&self) -> bool {
        self.session().is_some_and(Session::has_other_tools)
    }

    pub fn protocol_version(&self) -> String {
        self.scrubber.reason(&self.session().map(Session::protocol_version).unwrap_or_default())
    }

    fn scrubbed(
        &self,
        scrub: fn(&Scrubber, &mut Value),
        outcome: Result<Value, Trouble>,
    ) -> Result<Value, Trouble> {
        let mut value = outcome.map_err(|trouble| self.scrubber.trouble(trouble))?;
        scrub(&self.scrubber, &mut value);
        Ok(value)
    }

    /// With only their own names.
    pub async fn tools(&self) -> Result<Vec<Tool>, Trouble> {
        let listed = match &self.peer {
            Peer::Mcp(session) => within(self.connect_timeout, session.tools()).await,
            Peer::Managed(_) => Ok(Service::tools()),
        };
        let tool = |tool: &Value| Tool {
            own_name: tool["name"].as_str().unwrap_or_default().to_owned(),
            description: tool["description"].as_str().unwrap_or_default().to_owned(),
            input_schema_json: tool["inputSchema"].to_string(),
            read_only: tool["annotations"]["readOnlyHint"] == true,
            ..Tool::default()
        };
        Ok(self.scrubbed(Scrubber::listing, listed)?.as_array().into_iter().flatten().map(tool).collect())
    }

    pub async fn call(&self, name: &str, arguments: Map<String, Value>) -> Result<CallToolResponse, Trouble> {
        let limit = self.call_timeout;
        let result = self.scrubbed(
            Scrubber::result,
            match &self.peer {
                Peer::Mcp(session) => within(limit, session.call(name, arguments)).await,
                Peer::Managed(service) => within(limit, service.call(name, arguments)).await,
            },
        )?;
        let result_json = result.to_string();
        if result_json.len() > RESULT_BYTES {
            return Err(Trouble::Refused(format!(
                "the tool ran, but its result of {} bytes is over the limit of 1.5 MiB",
                result_json.len()
            )));
        }
        let parts: Vec<_> = result["content"].as_array().into_iter().flatten().map(text_of).collect();
        let text = result
            .get("structuredContent")
            .filter(|_| parts.is_empty())
            .map_or_else(|| parts.join("\n"), Value::to_string);
        Ok(CallToolResponse { is_error: result["isError"] == true, text, result_json })
    }
}
