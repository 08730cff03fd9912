//! `runstead config`: the settings that all gateways of a store share, and this node's own `config.toml`.

use anyhow::{Context, Result};
use clap::Subcommand;
use runstead_client::{Client, v1::*};
use serde_json::json;

use crate::{
    home::{Home, connect},
    output::{DIM, Output, brief, harmless, object_with_id, styled},
};

#[derive(Subcommand)]
pub enum Command {
    /// List the settings that all gateways of a log share
    List,
    /// Print a shared setting
    Get { key: String },
    /// Change a shared setting
    Set { key: String, value: String },
    /// Put a shared setting back to its default
    Unset { key: String },
    /// Print this node's config.toml as it takes effect, defaults included
    Local,
}

impl Command {
    pub async fn run(self, output: Output) -> Result<()> {
        match self {
            Self::Local => show_local(output),
            Self::List => list(&connect().await?, output).await,
            Self::Get { key } => show(&connect().await?, &key, output).await,
            Self::Set { key, value } => set(&connect().await?, &key, Some(value), output).await,
            Self::Unset { key } => set(&connect().await?, &key, None, output).await,
        }
    }
}

async fn list(client: &Client, output: Output) -> Result<()> {
    let entries = client.call(ListConfigRequest {}).await?.entries;
    let json = |entry: &ConfigEntry| object_with_id(entry, &entry.key);
    let cells = |entry: &ConfigEntry| {
        [&entry.key, &entry.value, &entry.default_value, &entry.description].map(String::clone)
    };
    Ok(output.list(&entries, json, ["KEY", "VALUE", "DEFAULT", "MEANING"], cells, "No settings.")?)
}

async fn show(client: &Client, key: &str, output: Output) -> Result<()> {
    let entries = client.call(ListConfigRequest {}).await?.entries;
    let entry =
        entries.iter().find(|entry| entry.key == key).ok_or_else(|| Error::not_found("config", key))?;
    Ok(output.show(object_with_id(entry, key), || brief(&entry.value, usize::MAX))?)
}

/// No value puts the setting back to its default.
async fn set(client: &Client, key: &str, value: Option<String>, output: Output) -> Result<()> {
    client.call(SetConfigRequest { key: key.to_owned(), options: None, value }).await?;
    show(client, key, output).await
}

fn show_local(output: Output) -> Result<()> {
    let home = Home::find()?;
    let mut config = home.config()?;
    let file = home.config_file().display().to_string();
    // The URL may hold a password, which `PostgresUrl` leaves out when it is displayed.
    if let Some(url) = &mut config.store {
        *url = url.parse::<runstead_store::PostgresUrl>()?.to_string();
    }
    let text = toml::to_string(&config).context("the configuration cannot be printed")?;
    let heading = styled(DIM, format_args!("# {}", harmless(&file)));
    Ok(output.show(json!({ "file": file, "config": config }), || {
        format!("{heading}\n{}", harmless(text.trim_end()))
    })?)
}
