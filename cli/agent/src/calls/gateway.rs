//! Calls the tools that work through the gateway: those that read or change its state, such as the kanban
//! tools, and those of connected MCP servers.

use runstead_client::{Result, v1::*};
use runstead_tools::kit::Object;
use serde_json::{Value, json};

use super::{Call, failure, outcome_unknown};
use crate::agent::Agent;

/// The longest that a tool waits at a time.
const WAIT_S: u32 = 1800;

/// For a tool that waits for a person: the key under which its result names what it waits for. The same
/// key as an argument makes it wait again.
fn awaited_key(call: &Call) -> Option<&'static str> {
    match call.name() {
        "clarify" => Some("prompt_id"),
        "manage_connections" if call.arguments.get("action").is_some_and(|action| action != "status") => {
            Some("operation_id")
        }
        _ => None,
    }
}

impl Agent<'_> {
    /// A tool that waits for a person is first called with no wait, and the id of what it opened is saved. So
    /// after a crash the next agent waits for the same answer, and does not ask again.
    pub(super) async fn call_gateway_tool(&self, call: &mut Call) -> Result<Value> {
        let toolbox = &self.offered.toolbox;
        let name = call.name().to_owned();
        // The sandbox's rules apply to artifacts too, or the model could upload a file that it may not read.
        let artifacts = call.arguments.get("artifacts").and_then(Value::as_array).into_iter().flatten();
        for path in artifacts.filter_map(Value::as_str) {
            self.run.workspace.readable(path)?;
        }
        let Some(key) = awaited_key(call) else {
            return Ok(toolbox.call(&name, call.arguments.clone()).await);
        };
        if call.progress.awaited_id.is_empty() {
            let mut arguments = call.arguments.clone();
            arguments.insert("wait_seconds".to_owned(), 0.into());
            let opened = toolbox.call(&name, arguments).await;
            let Some(id) = opened[key].as_str() else { return Ok(opened) };
            id.clone_into(&mut call.progress.awaited_id);
            self.save_progress(call).await?;
        }
        let mut waiting = Object::new();
        waiting.insert(key.to_owned(), call.progress.awaited_id.clone().into());
        waiting.insert("wait_seconds".to_owned(), WAIT_S.into());
        if name == "manage_connections" {
            waiting.insert("action".to_owned(), "status".into());
        }
        loop {
            let result = toolbox.call(&name, waiting.clone()).await;
            if result["status"] != "open" && result["settled"] != false {
                return Ok(result);
            }
        }
    }

    /// Calls a tool of a connected MCP server. `approval_id` is empty if the call needed no approval.
    pub(super) async fn call_mcp_tool(&self, call: &Call, approval_id: String) -> Result<Value> {
        let request = CallToolRequest {
            name: call.name().to_owned(),
            arguments_json: Value::from(call.arguments.clone()).to_string(),
            session_id: self.root_turn.session_id.clone(),
            approval_id,
            ..Default::default()
        };
        Ok(match self.run.client.call(request).await {
            Ok(CallToolResponse { is_error: false, text, .. }) => json!({"ok": true, "result": text}),
            Ok(CallToolResponse { text, .. }) => failure(
                "tool_failed",
                text,
                "Check the arguments against tool_describe, or go on without it.",
            ),
            Err(error) if error.reason() == Reason::Unavailable => outcome_unknown("the gateway went away"),
            Err(error) => return Err(error),
        })
    }
}
