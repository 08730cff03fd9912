//! `runstead catalog`: adding, listing and removing the MCP servers that can be installed.

use std::path::PathBuf;

use anyhow::Result;
use futures::TryStreamExt;
use runstead_client::v1::*;
use runstead_domain::catalog::summary;
use serde_json::json;

use crate::{
    home::connect,
    input::text_file,
    output::{Output, brief, labelled_lines, object, print_diagnostic},
    reply::Required,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add the servers of a manifest, Hermes's mcp_servers or the common mcpServers
    Add {
        /// A YAML or JSON file, or - for standard input
        file: PathBuf,
        /// Whose vault gets any credentials that are written in it [default: default]
        #[arg(long, value_name = "NAME")]
        profile: Option<String>,
    },
    /// List the catalog
    List,
    /// Show what a server runs, and what it asks for
    Show { name: String },
    /// Take a server out of the catalog. Profiles that have installed it keep it
    Remove { name: String },
}

impl Command {
    pub async fn run(self, output: Output) -> Result<()> {
        let client = connect().await?;
        let entries = async || client.list(ListCatalogRequest::default()).try_collect::<Vec<_>>().await;
        match self {
            Self::Add { file, profile } => {
                let request = AddToCatalogRequest {
                    options: None,
                    text: text_file(&file)?,
                    profile: profile.unwrap_or_default(),
                };
                let added = client.call(request).await?;
                for warning in &added.warnings {
                    print_diagnostic("warning", warning);
                }
                for reason in &added.skipped {
                    print_diagnostic("skipped", reason);
                }
                list(&added.entries, output)?;
                let first = added.entries.first().map_or("NAME", |entry| &entry.name);
                Ok(output.remark(&format!("Next: `runstead connect install {first}`."))?)
            }
            Self::List => list(&entries().await?, output),
            Self::Show { name } => {
                let entry = entries().await?.into_iter().find(|entry| entry.name == name);
                let entry = entry.ok_or_else(|| {
                    anyhow::anyhow!("the catalog has no server {name:?}; see `runstead catalog list`")
                })?;
                let config = entry.config.as_ref().required("config")?;
                Ok(output.show(object(&entry), || describe(&entry, config))?)
            }
            Self::Remove { name } => {
                client.call(RemoveFromCatalogRequest { options: None, name: name.clone() }).await?;
                Ok(output.show(json!({"name": name, "status": "removed"}), || {
                    format!("Removed {}.", brief(&name, 100))
                })?)
            }
        }
    }
}

/// What installing the server asks for. Optional fields are in brackets.
fn needs(entry: &CatalogEntry) -> String {
    let mut needs = Vec::new();
    for field in &entry.fields {
        if entry.presets.contains_key(&field.name) {
            needs.push(format!("{} (in the vault)", field.name));
        } else if field.required && field.default_value.is_empty() {
            needs.push(field.name.clone());
        } else {
            needs.push(format!("[{}]", field.name));
        }
    }
    if entry.config.as_ref().is_some_and(|config| config.oauth.is_some()) {
        needs.push("a login".to_owned());
    }
    needs.join(", ")
}

fn command_or_url(entry: &CatalogEntry) -> String {
    entry.config.as_ref().map(summary).unwrap_or_default()
}

fn list(entries: &[CatalogEntry], output: Output) -> Result<()> {
    let cells = |entry: &CatalogEntry| {
        let about =
            if entry.description.is_empty() { command_or_url(entry) } else { entry.description.clone() };
        [
            entry.name.clone(),
            if entry.built_in { "built in" } else { "added" }.to_owned(),
            brief(&needs(entry), 60),
            brief(&about, 110),
        ]
    };
    Ok(output.list(entries, object, ["NAME", "FROM", "NEEDS", "ABOUT"], cells, "The catalog is empty.")?)
}

fn describe(entry: &CatalogEntry, config: &ServerConfig) -> String {
    let duration = |ms: u32| if ms == 0 { String::new() } else { crate::when::show_duration(ms) };
    labelled_lines(&[
        ("name", entry.name.clone()),
        ("about", entry.description.clone()),
        (if config.command.is_empty() { "address" } else { "command" }, command_or_url(entry)),
        ("trust", if config.untrusted { "untrusted".to_owned() } else { String::new() }),
        ("timeout", duration(config.timeout_ms)),
        ("needs", needs(entry)),
        ("include", config.include.join(", ")),
        ("exclude", config.exclude.join(", ")),
        ("notes", entry.instructions.clone()),
        ("source", entry.source.clone()),
    ])
}
