//! `Toolbox`, which lists the tools that an agent may use, and calls them by name.
//!
//! The gateway checks the token again on every call that a tool makes.

use std::{sync::Arc, time::Instant};

use runstead_client::{Client, Result, v1::*};
use runstead_proto::limits::KIB;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::{
    cockpit,
    context::{Scope, ToolContext},
    results::{merged, no_such_tool, refusal, within},
    tool::{ALL, Audience, Object, Registration},
};

/// The limit on one result, whose longest texts are cut to fit.
const RESULT_BYTES: usize = 256 * KIB;

/// A tool as it is offered to a model.
pub struct Description {
    pub name: &'static str,
    pub description: &'static str,
    pub input_schema: Object,
    pub is_read_only: bool,
}

/// The tools of one agent, limited by its token and its [`Scope`].
#[derive(Clone)]
pub struct Toolbox {
    client: Client,
    scope: Scope,
    /// A token's permissions never change, so this is loaded once.
    context: Arc<OnceCell<ToolContext>>,
}

impl Toolbox {
    pub fn new(client: &Client, scope: Scope) -> Self {
        Self { client: client.as_agent(), scope, context: Arc::default() }
    }

    pub(crate) async fn context(&self) -> Result<&ToolContext> {
        self.context.get_or_try_init(|| ToolContext::load(self.client.clone(), self.scope.clone())).await
    }

    /// The tools that may be called. Each schema has only the actions that are allowed.
    pub async fn list(&self) -> Result<Vec<Description>> {
        let context = self.context().await?;
        let mut descriptions = Vec::new();
        for tool in ALL.iter() {
            let actions: Vec<_> =
                tool.shape.actions().filter(|action| authorize(context, tool, action).is_ok()).collect();
            if actions.is_empty() {
                continue;
            }
            descriptions.push(Description {
                name: tool.name,
                description: &tool.shape.description,
                input_schema: tool.shape.schema(&actions),
                is_read_only: actions.iter().all(|action| (tool.permission)(action) == Permission::Read),
            });
        }
        Ok(descriptions)
    }

    /// Whether this call changes nothing, and so can be made again.
    pub fn only_reads(name: &str, arguments: &Object) -> bool {
        let action = arguments.get("action").and_then(Value::as_str).unwrap_or("");
        ALL.iter().any(|tool| tool.name == name && (tool.permission)(action) == Permission::Read)
    }

    /// Calls a tool. The result is an object whose `ok` says whether it worked. If it did not,
    /// `next_action` says what to do.
    pub async fn call(&self, name: &str, arguments: Object) -> Value {
        let Some(tool) = ALL.iter().find(|tool| tool.name == name) else {
            return no_such_tool(name);
        };
        let started = Instant::now();
        let outcome = self.run(tool, arguments).await;
        if matches!(tool.audience, Audience::Cockpit | Audience::Gateway) {
            let tier = self.context.get().map_or(self.scope.tier, |context| context.scope.tier);
            return cockpit::envelope(outcome, tier, started.elapsed());
        }
        let bounded = outcome.and_then(|result| within(merged(json!({"ok": true}), result), RESULT_BYTES));
        bounded.unwrap_or_else(|error| refusal(&error))
    }

    async fn run(&self, tool: &Registration, arguments: Object) -> Result<Value> {
        let context = self.context().await?;
        let (action, arguments) = tool.shape.arrange(arguments)?;
        authorize(context, tool, action)?;
        (tool.run)(context, arguments).await
    }
}

/// Fails unless the agent is in the tool's audience, and has the permission for the action.
fn authorize(context: &ToolContext, tool: &Registration, action: &str) -> Result<()> {
    let name = tool.name;
    let is_token_limited = !context.token.profiles.is_empty() || !context.token.boards.is_empty();
    match tool.audience {
        Audience::Orchestrator | Audience::Cockpit | Audience::Gateway if context.own_task.is_some() => Err(
            Error::denied(format!("{name} is for whoever directs the work, and you are the run of one task")),
        ),
        Audience::Gateway if is_token_limited => Err(Error::denied(format!(
            "{name} covers every profile and board, and your token is limited to some"
        ))),
        Audience::OwnHost if context.scope.host.is_none() => Err(Error::denied(format!(
            "{name} is offered only by `runstead mcp`, since the gateway fetches for nobody; use kanban_attach"
        ))),
        _ => context.require((tool.permission)(action)),
    }
}
