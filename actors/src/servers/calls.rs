//! Calling a server's tool and refreshing its list of tools, on the node that has its connection.

use std::sync::Arc;

use borsh::{BorshDeserialize, BorshSerialize};
use runstead_connectors::ConnectorError;
use runstead_domain::server::Command;
use runstead_engine::{cluster::NodeRequest, error::retry_on_failure};
use runstead_proto::{Result, StreamName, v1::*};
use serde_json::{Map, Value};

use super::{Servers, explain};

#[derive(BorshSerialize, BorshDeserialize)]
pub struct CallTool {
    pub server: Server,
    /// The server's own name for the tool.
    pub own_name: String,
    pub arguments_json: String,
}

impl NodeRequest for CallTool {
    const NAME: &'static str = "call tool";
    type Answer = CallToolResponse;
}

#[derive(BorshSerialize, BorshDeserialize)]
pub struct RefreshTools {
    pub server: Server,
}

impl NodeRequest for RefreshTools {
    const NAME: &'static str = "refresh tools";
    type Answer = ();
}

/// The error quotes none of the text, which may hold a secret.
pub fn parse_arguments(json: &str) -> Result<Map<String, Value>> {
    if json.trim().is_empty() {
        return Ok(Map::new());
    }
    serde_json::from_str(json.trim()).map_err(|cause| {
        Error::invalid(format!(
            "the arguments are not a JSON object, at line {}, column {}",
            cause.line(),
            cause.column()
        ))
    })
}

impl Servers {
    /// A server that cannot be asked keeps its last list, and has the reason as its `discovery_error`.
    pub async fn refresh_tools(self: &Arc<Self>, stream: &StreamName, request: RefreshTools) -> Result<()> {
        if self.cluster.ask_owner(stream.as_str(), &request).await?.is_some() {
            return Ok(());
        }
        let server = &request.server;
        let recorded = async { self.record_tools(stream, server, &*self.link(stream).await?).await };
        if let Err(refusal) = retry_on_failure(recorded.await)? {
            let list = Command::List {
                revision: server.revision,
                protocol_version: String::new(),
                tools: Err(refusal.message),
            };
            self.actors.run_own(stream, list).await?;
        }
        Ok(())
    }

    pub async fn call_tool(
        self: &Arc<Self>,
        stream: &StreamName,
        request: CallTool,
    ) -> Result<CallToolResponse> {
        if let Some(response) = self.cluster.ask_owner(stream.as_str(), &request).await? {
            return Ok(response);
        }
        let mut outcome = self.call_once(stream, &request).await?;
        // A server that has lost the session did not run the tool, so the call is safe to repeat. Any other
        // failure may have come after the tool ran.
        if matches!(outcome, Err(ConnectorError::SessionLost)) {
            outcome = self.call_once(stream, &request).await?;
        }
        self.connections.of(stream).note_outcome(&request.server.name, outcome.as_ref().err());
        outcome.map_err(|error| explain(&request.server, error))
    }

    async fn call_once(
        self: &Arc<Self>,
        stream: &StreamName,
        request: &CallTool,
    ) -> Result<Result<CallToolResponse, ConnectorError>> {
        let arguments = parse_arguments(&request.arguments_json)?;
        let open = self.link(stream).await?;
        let outcome =
            self.with_token(stream, &open, || open.link.call(&request.own_name, arguments.clone())).await?;
        open.note_use();
        if matches!(outcome, Err(ConnectorError::SessionLost)) {
            self.connections.of(stream).link.lock().await.take_if(|kept| Arc::ptr_eq(kept, &open));
        } else if open.link.tools_have_changed() {
            // The tool has run, so a failure to list the new tools must not lose its result.
            let refreshed = self.refresh_tools(stream, RefreshTools { server: request.server.clone() }).await;
            if let Err(error) = refreshed {
                tracing::warn!(%stream, %error, "a server's tools have changed, and cannot be listed again");
            }
        }
        Ok(outcome)
    }
}
