//! The tools that an agent has. The array that its model sees is fixed for the turn, and the tools of
//! MCP servers are behind a bridge, so that connecting one changes nothing in it.

use futures::TryStreamExt;
use runstead_client::{Client, Result, v1::*};
use runstead_tools::{Scope, Toolbox, kit::Object};
use serde_json::{Value, json};

use crate::{
    agent::{Brief, Role},
    conversation::Hold,
    host::Host,
    tools,
};

/// They are about the run's own card.
const CARD_TOOLS: [&str; 5] = [
    "kanban_heartbeat",
    "kanban_complete",
    "kanban_block",
    "kanban_request_review",
    "kanban_request_changes",
];
const NOT_FOR_SUBAGENTS: [&str; 4] = ["delegate_task", "clarify", "manage_connections", "memory"];

pub struct Offer {
    client: Client,
    /// Its own, and then its parent's. A tool must be in each.
    resolved: Vec<ResolveToolsetsResponse>,
    pub toolbox: Toolbox,
    pub array: Vec<Value>,
}

fn function(name: &str, description: &str, parameters: Object) -> Value {
    json!({"type": "function", "function": {"name": name, "description": description, "parameters": parameters}})
}

impl Offer {
    pub async fn new(host: &Host, brief: &Brief, hold: &Hold, parent: Option<&Self>) -> Result<Self> {
        let preset = match brief.role {
            Role::Chat => "chat",
            Role::Card => "task",
            Role::Node => "node",
            Role::Subagent => "subagent",
        };
        let request = ResolveToolsetsRequest {
            profile: String::new(),
            preset: preset.to_owned(),
            toolsets: brief.toolsets.clone(),
        };
        let own = host.client.call(request).await?;
        if !own.unknown.is_empty() {
            crate::tell(format_args!(
                "these toolsets are not known, and are left out: {}",
                own.unknown.join(", ")
            ));
        }
        let scope = Scope {
            tier: Tier::Operate,
            profile: host.task.assignee.clone(),
            session_id: hold.session_id.clone(),
            epoch: hold.epoch,
            is_turn: host.task.kind() == TaskKind::Turn,
            host: Some(runstead_tools::Host {
                workspace: host.workspace.root().to_owned(),
                allowed_ranges: host.allowed_ranges(),
            }),
            board: String::new(),
        };
        let mut offer = Self {
            client: host.client.clone(),
            resolved: std::iter::once(own)
                .chain(parent.into_iter().flat_map(|parent| parent.resolved.clone()))
                .collect(),
            toolbox: Toolbox::new(&host.client, scope),
            array: Vec::new(),
        };
        let is_available = |name: &str| match name {
            _ if CARD_TOOLS.contains(&name) => brief.role == Role::Card,
            _ if NOT_FOR_SUBAGENTS.contains(&name) => brief.role != Role::Subagent,
            "terminal" | "process_manage" => tools::shell().is_some(),
            _ => true,
        };
        let is_offered = |name: &str| offer.allows(name) && is_available(name);
        let may_gain_tools = is_offered("manage_connections")
            && offer.resolved[0].tools.iter().any(|entry| entry.starts_with("mcp__") && offer.allows(entry));
        let has_bridge = may_gain_tools || !offer.deferred().await?.is_empty();
        let own = tools::ALL
            .iter()
            .filter(|entry| if entry.is_bridge { has_bridge } else { is_offered(entry.name) });
        let own = own.map(|entry| {
            function(
                entry.name,
                &entry.shape.description,
                entry.shape.schema(&Vec::from_iter(entry.shape.actions())),
            )
        });
        let shared = offer.toolbox.list().await?.into_iter().filter(|tool| is_offered(tool.name));
        offer.array =
            own.chain(shared.map(|tool| function(tool.name, tool.description, tool.input_schema))).collect();
        Ok(offer)
    }

    fn allows(&self, name: &str) -> bool {
        self.resolved.iter().all(|resolved| resolved.offers(name))
    }

    pub fn profile(&self) -> Option<&Profile> {
        self.resolved[0].profile.as_ref()
    }

    /// The schema of a tool in the array.
    pub fn schema(&self, name: &str) -> Option<&Value> {
        self.array
            .iter()
            .map(|tool| &tool["function"])
            .find(|function| function["name"] == name)
            .map(|function| &function["parameters"])
    }

    pub fn has(&self, name: &str) -> bool {
        self.schema(name).is_some()
    }

    /// The tools behind the bridge, as they are now.
    pub async fn deferred(&self) -> Result<Vec<Tool>> {
        let mut tools: Vec<_> = self.client.list(ListToolsRequest::default()).try_collect().await?;
        tools.retain(|tool| self.allows(&tool.name));
        Ok(tools)
    }
}
