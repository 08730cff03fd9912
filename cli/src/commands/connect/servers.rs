//! The `runstead connect` commands that need no approval step: `list`, `apps`, `disable`, `disconnect` and
//! `paste`.
//!
//! A server is an MCP server that is installed in a profile. An app is a third-party product that the profile
//! reaches through a service of managed connectors, which holds the app's login.

use anyhow::Result;
use futures::TryStreamExt;
use runstead_client::{Client, v1::*};
use runstead_domain::catalog::summary;
use serde_json::json;

use crate::{
    commands::origin::InProfile,
    home::connect,
    output::{Output, brief, object, word},
    reply::Required,
};

#[derive(clap::Args)]
pub struct ServerName {
    name: String,
    #[command(flatten)]
    in_profile: InProfile,
}

impl ServerName {
    pub async fn disable(self, output: Output) -> Result<()> {
        let request =
            DisableServerRequest { options: None, profile: self.in_profile.profile, name: self.name };
        let server = connect().await?.call(request).await?.server.required("server")?;
        Ok(output.show(object(&server), || {
            format!("Disabled {0}. `runstead connect enable {0}` brings it back.", server.name)
        })?)
    }

    pub async fn disconnect(self, output: Output) -> Result<()> {
        let name = self.name;
        let profile = self.in_profile.profile;
        connect().await?.call(DisconnectServerRequest { options: None, profile, name: name.clone() }).await?;
        Ok(output.show(json!({"name": name, "status": "disconnected"}), || {
            format!("Disconnected {name}, and forgot its setup and login. Any credentials that came with its catalog entry stay in the vault until you run `runstead catalog remove {name}`.")
        })?)
    }
}

pub async fn list(InProfile { profile }: InProfile, output: Output) -> Result<()> {
    let servers: Vec<_> = connect()
        .await?
        .list(ListServersRequest { profile, page_token: String::new() })
        .try_collect()
        .await?;
    let cells = |server: &Server| {
        let is_troubled = server.status() == ServerStatus::Enabled && !server.discovery_error.is_empty();
        let place = server.config.as_ref().map(summary).unwrap_or_default();
        [
            server.name.clone(),
            word(server.status()),
            server.tool_count.to_string(),
            server.protocol_version.clone(),
            brief(if is_troubled { &server.discovery_error } else { &place }, 110),
        ]
    };
    let none = "Nothing is installed. `runstead catalog list` shows what can be.";
    Ok(output.list(
        &servers,
        object,
        ["NAME", "STATUS", "TOOLS", "PROTOCOL", "WHERE, OR WHAT IS WRONG"],
        cells,
        none,
    )?)
}

pub async fn apps(InProfile { profile }: InProfile, output: Output) -> Result<()> {
    let apps = connect().await?.call(ListConnectorsRequest { profile }).await?.connectors;
    let cells = |app: &Connector| {
        let status = match app {
            Connector { connected: true, .. } => "connected",
            Connector { enabled: false, .. } => "disabled",
            _ if app.status.is_empty() => "not connected",
            _ => &app.status,
        };
        [app.name.clone(), status.to_owned(), app.status_reason.clone()]
    };
    Ok(output.list(
        &apps,
        object,
        ["NAME", "STATUS", "WHY"],
        cells,
        "The service of managed connectors offers no apps.",
    )?)
}

/// Returns the line that tells the user of a server's state once its login is complete.
pub fn after_login(server: &Server) -> String {
    format!(
        "{} is {}.",
        server.name,
        if server.attempt.is_some() { "logged in, and connecting" } else { "connected" }
    )
}

/// Gives the gateway the address at which a browser's login ended.
pub async fn complete_login(client: &Client, redirect_url: String) -> Result<Server> {
    client.call(CompleteLoginRequest { redirect_url }).await?.server.required("server")
}

pub async fn paste(redirect_url: String, output: Output) -> Result<()> {
    let server = complete_login(&connect().await?, redirect_url).await?;
    Ok(output.show(object(&server), || after_login(&server))?)
}
