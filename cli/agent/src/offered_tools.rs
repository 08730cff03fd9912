//! Works out which tools an agent is offered, from its role and its profile's toolsets.
//!
//! The definitions that the model sees are fixed for the turn. The tools of MCP servers are not among them:
//! the model reaches those through the "bridge" tools `tool_search`, `tool_describe` and `tool_call`, so
//! connecting a server changes no definition.

use futures::TryStreamExt;
use runstead_client::{Client, Result, v1::*};
use runstead_tools::{Scope, Toolbox, kit::Object};
use serde_json::{Value, json};

use crate::{
    agent::{AgentConfig, Role},
    conversation::HeldTurn,
    run_context::RunContext,
    tools,
};

/// These act on the run's own card, so only a card's agent has them.
const CARD_TOOLS: [&str; 5] = [
    "kanban_heartbeat",
    "kanban_complete",
    "kanban_block",
    "kanban_request_review",
    "kanban_request_changes",
];
const NOT_FOR_SUBAGENTS: [&str; 4] = ["delegate_task", "clarify", "manage_connections", "memory"];

/// The tools that one agent may call during its turn.
pub struct OfferedTools {
    client: Client,
    /// The agent's own toolsets, and for a subagent then its parent's. A tool must be in each.
    resolved: Vec<ResolveToolsetsResponse>,
    /// Calls the tools that work on the gateway's state.
    pub toolbox: Toolbox,
    /// The `tools` of a request to the model.
    pub definitions: Vec<Value>,
}

fn function(name: &str, description: &str, parameters: Object) -> Value {
    let function = json!({"name": name, "description": description, "parameters": parameters});
    json!({"type": "function", "function": function})
}

/// Whether an agent in this role, on this host, could use the tool at all.
fn is_available(name: &str, role: Role) -> bool {
    match name {
        _ if CARD_TOOLS.contains(&name) => role == Role::Card,
        _ if NOT_FOR_SUBAGENTS.contains(&name) => role != Role::Subagent,
        "terminal" | "process_manage" => tools::shell().is_some(),
        _ => true,
    }
}

impl OfferedTools {
    pub async fn new(
        run: &RunContext,
        config: &AgentConfig,
        held_turn: &HeldTurn,
        parent: Option<&Self>,
    ) -> Result<Self> {
        let preset = match config.role {
            Role::Chat => "chat",
            Role::Card => "task",
            Role::Node => "node",
            Role::Subagent => "subagent",
        };
        let request = ResolveToolsetsRequest {
            profile: String::new(),
            preset: preset.to_owned(),
            toolsets: config.toolsets.clone(),
        };
        let own = run.client.call(request).await?;
        if !own.unknown.is_empty() {
            crate::print_progress(format_args!(
                "these toolsets are not known, and are left out: {}",
                own.unknown.join(", ")
            ));
        }
        let scope = Scope {
            tier: Tier::Operate,
            profile: run.task.assignee.clone(),
            session_id: held_turn.session_id.clone(),
            epoch: held_turn.epoch,
            is_turn: run.task.kind() == TaskKind::Turn,
            host: Some(runstead_tools::Host {
                workspace: run.workspace.root().to_owned(),
                allowed_ranges: run.allowed_ranges(),
            }),
            board: String::new(),
        };
        let mut resolved = vec![own];
        if let Some(parent) = parent {
            resolved.extend_from_slice(&parent.resolved);
        }
        let toolbox = Toolbox::new(&run.client, scope);
        let mut offered = Self { client: run.client.clone(), resolved, toolbox, definitions: Vec::new() };
        offered.definitions = offered.define_tools(config.role).await?;
        Ok(offered)
    }

    async fn define_tools(&self, role: Role) -> Result<Vec<Value>> {
        let is_offered = |name: &str| self.allows(name) && is_available(name, role);
        // An agent that may connect a server during its turn needs the bridge from the start.
        let may_gain_tools = is_offered("manage_connections")
            && self.resolved[0].tools.iter().any(|entry| entry.starts_with("mcp__") && self.allows(entry));
        let has_bridge = may_gain_tools || !self.mcp_tools().await?.is_empty();
        let mut definitions = Vec::new();
        for entry in tools::ALL.iter() {
            let is_included = if entry.is_bridge { has_bridge } else { is_offered(entry.name) };
            if is_included {
                let schema = entry.shape.schema(&Vec::from_iter(entry.shape.actions()));
                definitions.push(function(entry.name, &entry.shape.description, schema));
            }
        }
        for tool in self.toolbox.list().await? {
            if is_offered(tool.name) {
                definitions.push(function(tool.name, tool.description, tool.input_schema));
            }
        }
        Ok(definitions)
    }

    fn allows(&self, name: &str) -> bool {
        self.resolved.iter().all(|resolved| resolved.offers(name))
    }

    pub fn profile(&self) -> Option<&Profile> {
        self.resolved[0].profile.as_ref()
    }

    /// The schema of a tool that the model has a definition of.
    pub fn schema(&self, name: &str) -> Option<&Value> {
        self.definitions
            .iter()
            .map(|tool| &tool["function"])
            .find(|function| function["name"] == name)
            .map(|function| &function["parameters"])
    }

    pub fn has(&self, name: &str) -> bool {
        self.schema(name).is_some()
    }

    /// The tools of MCP servers that the agent may call, as they are now.
    pub async fn mcp_tools(&self) -> Result<Vec<Tool>> {
        let mut tools: Vec<_> = self.client.list(ListToolsRequest::default()).try_collect().await?;
        tools.retain(|tool| self.allows(&tool.name));
        Ok(tools)
    }
}
