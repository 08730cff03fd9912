//! Calling what lives in the gateway: the tools that keep state there, and those of MCP servers.

use runstead_client::{Result, v1::*};
use serde_json::{Value, json};

use super::{Call, failure, outcome_unknown};
use crate::agent::Agent;

/// The longest that a tool waits at a time.
const WAIT_S: u32 = 1800;

/// For a tool that waits for a person: the argument and result that name what it waits for.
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
    /// A wait for a person lasts until they answer or their time is up, and outlasts this agent.
    pub(super) async fn call_shared(&self, call: &mut Call) -> Result<Value> {
        let (toolbox, name) = (&self.offer.toolbox, call.name().to_owned());
        let artifacts = call.arguments.get("artifacts").and_then(Value::as_array).into_iter().flatten();
        artifacts
            .filter_map(Value::as_str)
            .try_for_each(|path| self.host.workspace.readable(path).map(drop))?;
        let Some(key) = awaited_key(call) else {
            return Ok(toolbox.call(&name, call.arguments.clone()).await);
        };
        if call.progress.awaited_id.is_empty() {
            let mut arguments = call.arguments.clone();
            arguments.insert("wait_seconds".to_owned(), 0.into());
            let opened = toolbox.call(&name, arguments).await;
            let Some(id) = opened[key].as_str() else { return Ok(opened) };
            id.clone_into(&mut call.progress.awaited_id);
            self.note(call).await?;
        }
        let mut again = vec![(key, call.progress.awaited_id.clone().into()), ("wait_seconds", WAIT_S.into())];
        again.extend((name == "manage_connections").then(|| ("action", Value::from("status"))));
        loop {
            let result = toolbox
                .call(&name, again.iter().map(|(key, value)| ((*key).to_owned(), value.clone())).collect())
                .await;
            if result["status"] != "open" && result["settled"] != false {
                return Ok(result);
            }
        }
    }

    pub(super) async fn call_deferred(&self, call: &Call, approval_id: String) -> Result<Value> {
        let request = CallToolRequest {
            name: call.name().to_owned(),
            arguments_json: Value::from(call.arguments.clone()).to_string(),
            session_id: self.root.session_id.clone(),
            approval_id,
            ..Default::default()
        };
        Ok(match self.host.client.call(request).await {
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
