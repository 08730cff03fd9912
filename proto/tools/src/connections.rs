use futures::TryStreamExt;
use runstead_client::{Result, v1::*};
use runstead_proto::{CONNECTORS_SERVER, word};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    results::{all_shown, merged, shown},
    tool::Tool,
    toolbox::{Desk, waiting},
};

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields, expecting = "expected a name, or an object with `name` and `mcp`")]
pub enum Named {
    Name(String),
    Object { name: String, mcp: Option<bool> },
}

/// Asks for apps to be connected. A person gets a card, gives any keys and logs in; you never see or ask for a
/// secret. It returns when they have answered, or after `wait_seconds` with the card still open.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Action {
    /// Lists what is connected and what can be; or with `operation_id`, waits for that card again.
    Status {
        connectors: Option<Vec<Named>>,
        operation_id: Option<String>,
        /// Default 50.
        wait_seconds: Option<u32>,
    },
    /// Installs MCP servers of the catalog.
    Install { connectors: Vec<Named>, wait_seconds: Option<u32> },
    /// Turns installed MCP servers back on.
    Enable { connectors: Vec<Named>, wait_seconds: Option<u32> },
    /// Logs in to installed MCP servers.
    Authorize { connectors: Vec<Named>, force: Option<bool>, wait_seconds: Option<u32> },
    /// Connects managed apps.
    Connect { connectors: Vec<Named>, wait_seconds: Option<u32> },
    /// Gets new accounts for the managed apps that are not connected.
    Reconnect {
        connectors: Vec<Named>,
        /// Even where the saved login works.
        force: Option<bool>,
        wait_seconds: Option<u32>,
    },
}

impl Named {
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

/// Links, accounts and instructions are for the person, and are left out.
async fn outcome(desk: &Desk, connection_id: String, wait_seconds: Option<u32>) -> Result<Value> {
    let read = |wait| desk.client.call(GetConnectionRequest { connection_id: connection_id.clone(), wait });
    waiting(wait_seconds, read(true)).await?;
    let connection = read(false).await?.connection.unwrap_or_default();
    let row = |own: &Target| {
        let Target { name, kind, action, state, detail, tools, tool_count, discovery_error, .. } =
            own.clone();
        shown(&Target {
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
    };
    let ending = match connection.is_settled() {
        true => json!({"settled_by": word(connection.settled_by())}),
        false => {
            json!({"next_action": "A person has yet to answer the card. Call again with the action status and this operation_id."})
        }
    };
    Ok(merged(
        json!({"operation_id": connection.id, "settled": connection.is_settled(), "targets": connection.targets.iter().map(row).collect::<Value>()}),
        ending,
    ))
}

async fn overview(desk: &Desk, names: &[Named]) -> Result<Value> {
    let (client, profile) = (&desk.client, &desk.scope.profile);
    let is_meant = |name: &str| names.is_empty() || names.iter().any(|named| named.name() == name);
    let servers: Vec<_> = client
        .list(ListServersRequest { profile: profile.clone(), page_token: String::new() })
        .try_collect()
        .await?;
    let catalog: Vec<_> = client.list(ListCatalogRequest::default()).try_collect().await?;
    let is_installed = |name: &str| servers.iter().any(|server| server.name == name);
    let installed = servers
        .iter()
        .filter(|own| is_meant(&own.name))
        .map(|own| json!({"name": own.name, "status": word(own.status()), "tool_count": own.tool_count}));
    let others = catalog.iter().filter(|entry| is_meant(&entry.name) && !is_installed(&entry.name));
    let mut overview = json!({
        "installed": installed.collect::<Value>(),
        "installable": others.map(|entry| json!({"name": entry.name, "description": entry.description})).collect::<Value>(),
    });
    if is_installed(CONNECTORS_SERVER) {
        overview["apps"] = match client.call(ListConnectorsRequest { profile: profile.clone() }).await {
            Ok(listed) => all_shown(listed.connectors.iter().filter(|app| is_meant(&app.name))),
            Err(error) => error.message.into(),
        };
    }
    Ok(overview)
}

impl Tool for Action {
    const NAME: &'static str = "manage_connections";

    fn needs(action: &str) -> Permission {
        if action == "status" { Permission::Read } else { Permission::UseTools }
    }

    async fn run(self, desk: &Desk) -> Result<Value> {
        let (action, names, force, wait_seconds) = match self {
            Self::Status { operation_id: Some(id), wait_seconds, .. } => {
                return outcome(desk, id, wait_seconds).await;
            }
            Self::Status { connectors, .. } => return overview(desk, &connectors.unwrap_or_default()).await,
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
            profile: desk.scope.profile.clone(),
            session_id: desk.scope.session_id.clone(),
            targets: names.iter().map(|named| named.target(action)).collect::<Result<_>>()?,
            force: force.unwrap_or(false),
            ..Default::default()
        };
        outcome(desk, desk.client.call(request).await?.connection.unwrap_or_default().id, wait_seconds).await
    }
}
