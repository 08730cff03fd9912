//! The `manage_connections` tool, with which an agent asks a person to connect MCP servers and apps. It
//! opens a connection operation, which the person sees as a card, and waits for the answer.

use futures::TryStreamExt;
use runstead_client::{Result, v1::*};
use runstead_proto::{CONNECTORS_SERVER, word};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    context::ToolContext,
    results::{required, to_array, to_value},
    tool::Tool,
    tool::wait_up_to,
};

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields, expecting = "expected a name, or an object with `name` and `mcp`")]
pub enum Connector {
    Name(String),
    Object { name: String, mcp: Option<bool> },
}

/// Asks for apps to be connected. A person gets a form (a card), enters any keys and logs in; you never see
/// or ask for a secret. It returns when they have answered, or after `wait_seconds` with the card still open.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Action {
    /// Lists what is connected and what can be; or with `operation_id`, waits for that card again.
    Status {
        connectors: Option<Vec<Connector>>,
        operation_id: Option<String>,
        /// Default 50.
        wait_seconds: Option<u32>,
    },
    /// Installs MCP servers of the catalog.
    Install { connectors: Vec<Connector>, wait_seconds: Option<u32> },
    /// Turns installed MCP servers back on.
    Enable { connectors: Vec<Connector>, wait_seconds: Option<u32> },
    /// Logs in to installed MCP servers.
    Authorize { connectors: Vec<Connector>, force: Option<bool>, wait_seconds: Option<u32> },
    /// Connects managed apps.
    Connect { connectors: Vec<Connector>, wait_seconds: Option<u32> },
    /// Gets new accounts for the managed apps that are not connected.
    Reconnect {
        connectors: Vec<Connector>,
        /// Even where the saved login works.
        force: Option<bool>,
        wait_seconds: Option<u32>,
    },
}

impl Connector {
    fn name(&self) -> &str {
        let (Self::Name(name) | Self::Object { name, .. }) = self;
        name
    }

    fn target(&self, action: ConnectionAction) -> Result<TargetSpec> {
        let is_for_servers = !matches!(action, ConnectionAction::Connect | ConnectionAction::Reconnect);
        if matches!(self, Self::Object { mcp: Some(is_server), .. } if *is_server != is_for_servers) {
            return Err(Error::invalid(
                "`mcp` is true for install, enable and authorize, and false for connect and reconnect",
            ));
        }
        Ok(TargetSpec { name: self.name().to_owned(), action: action.into() })
    }
}

/// One server or app of an operation, as the model sees it. Links, accounts and instructions are for the
/// person, and are left out.
fn target_result(target: &Target) -> Value {
    let Target { name, kind, action, state, detail, tools, tool_count, discovery_error, .. } = target.clone();
    to_value(&Target {
        name,
        kind,
        action,
        state,
        detail,
        tools,
        tool_count,
        discovery_error,
        ..Target::default()
    })
}

/// Waits for the operation to end, for at most `wait_seconds`, and reports its state either way.
async fn await_operation(
    context: &ToolContext,
    connection_id: String,
    wait_seconds: Option<u32>,
) -> Result<Value> {
    let read =
        |wait| context.client.call(GetConnectionRequest { connection_id: connection_id.clone(), wait });
    wait_up_to(wait_seconds, read(true)).await?;
    let operation = required(read(false).await?.connection, "connection")?;
    let mut result = json!({
        "operation_id": operation.id,
        "settled": operation.is_settled(),
        "targets": operation.targets.iter().map(target_result).collect::<Value>(),
    });
    if operation.is_settled() {
        result["settled_by"] = word(operation.settled_by()).into();
    } else {
        result["next_action"] =
            "A person has yet to answer the card. Call again with the action status and this operation_id."
                .into();
    }
    Ok(result)
}

/// Lists what is installed and what could be. If any connectors are named, it lists only those.
async fn overview(context: &ToolContext, named: &[Connector]) -> Result<Value> {
    let client = &context.client;
    let profile = &context.scope.profile;
    let request = ListServersRequest { profile: profile.clone(), page_token: String::new() };
    let servers: Vec<_> = client.list(request).try_collect().await?;
    let catalog: Vec<_> = client.list(ListCatalogRequest::default()).try_collect().await?;

    let is_wanted = |name: &str| named.is_empty() || named.iter().any(|connector| connector.name() == name);
    let is_installed = |name: &str| servers.iter().any(|server| server.name == name);
    let installed: Value = servers
        .iter()
        .filter(|server| is_wanted(&server.name))
        .map(|server| json!({"name": server.name, "status": word(server.status()), "tool_count": server.tool_count}))
        .collect();
    let installable: Value = catalog
        .iter()
        .filter(|entry| is_wanted(&entry.name) && !is_installed(&entry.name))
        .map(|entry| json!({"name": entry.name, "description": entry.description}))
        .collect();
    let mut overview = json!({"installed": installed, "installable": installable});
    if is_installed(CONNECTORS_SERVER) {
        overview["apps"] = match client.call(ListConnectorsRequest { profile: profile.clone() }).await {
            Ok(listed) => to_array(listed.connectors.iter().filter(|app| is_wanted(&app.name))),
            Err(error) => error.message.into(),
        };
    }
    Ok(overview)
}

impl Tool for Action {
    const NAME: &'static str = "manage_connections";

    fn permission(action: &str) -> Permission {
        if action == "status" { Permission::Read } else { Permission::UseTools }
    }

    async fn run(self, context: &ToolContext) -> Result<Value> {
        let (action, connectors, force, wait_seconds) = match self {
            Self::Status { operation_id: Some(id), wait_seconds, .. } => {
                return await_operation(context, id, wait_seconds).await;
            }
            Self::Status { connectors, .. } => {
                return overview(context, &connectors.unwrap_or_default()).await;
            }
            Self::Install { connectors, wait_seconds } => {
                (ConnectionAction::Install, connectors, None, wait_seconds)
            }
            Self::Enable { connectors, wait_seconds } => {
                (ConnectionAction::Enable, connectors, None, wait_seconds)
            }
            Self::Authorize { connectors, force, wait_seconds } => {
                (ConnectionAction::Authorize, connectors, force, wait_seconds)
            }
            Self::Connect { connectors, wait_seconds } => {
                (ConnectionAction::Connect, connectors, None, wait_seconds)
            }
            Self::Reconnect { connectors, force, wait_seconds } => {
                (ConnectionAction::Reconnect, connectors, force, wait_seconds)
            }
        };
        let request = OpenConnectionRequest {
            profile: context.scope.profile.clone(),
            session_id: context.scope.session_id.clone(),
            targets: connectors.iter().map(|connector| connector.target(action)).collect::<Result<_>>()?,
            force: force.unwrap_or(false),
            ..Default::default()
        };
        let operation = required(context.client.call(request).await?.connection, "connection")?;
        await_operation(context, operation.id, wait_seconds).await
    }
}
