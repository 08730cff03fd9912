//! The servers that can be installed.

use std::path::PathBuf;

use anyhow::Result;
use futures::TryStreamExt;
use runstead_client::v1::*;
use runstead_domain::catalog::summary;
use serde_json::json;

use crate::{
    home::connect,
    input::text_file,
    output::{Output, brief, complain, facts, object},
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
                added.warnings.iter().for_each(|warning| complain("warning", warning));
                added.skipped.iter().for_each(|why| complain("skipped", why));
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
                Ok(output.show(object(&entry), || describe(&entry))?)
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

/// What installing it asks for.
fn needs(entry: &CatalogEntry) -> String {
    let name = |field: &SetupField| match entry.presets.contains_key(&field.name) {
        true => format!("{} (in the vault)", field.name),
        false if field.required && field.default_value.is_empty() => field.name.clone(),
        false => format!("[{}]", field.name),
    };
    let login = entry.config.as_ref().and_then(|config| config.oauth.as_ref()).map(|_| "a login".to_owned());
    entry.fields.iter().map(name).chain(login).collect::<Vec<_>>().join(", ")
}

fn place(entry: &CatalogEntry) -> String {
    entry.config.as_ref().map(summary).unwrap_or_default()
}

fn list(entries: &[CatalogEntry], output: Output) -> Result<()> {
    let cells = |entry: &CatalogEntry| {
        let about = if entry.description.is_empty() { place(entry) } else { entry.description.clone() };
        [
            entry.name.clone(),
            if entry.built_in { "built in" } else { "added" }.to_owned(),
            brief(&needs(entry), 60),
            brief(&about, 110),
        ]
    };
    Ok(output.list(entries, object, ["NAME", "FROM", "NEEDS", "ABOUT"], cells, "The catalog is empty.")?)
}

fn describe(entry: &CatalogEntry) -> String {
    let config = entry.config.clone().unwrap_or_default();
    let seconds = |ms: u32| if ms == 0 { String::new() } else { crate::when::show_duration(ms) };
    facts(&[
        ("name", entry.name.clone()),
        ("about", entry.description.clone()),
        (if config.command.is_empty() { "address" } else { "command" }, place(entry)),
        ("trust", if config.untrusted { "untrusted".to_owned() } else { String::new() }),
        ("timeout", seconds(config.timeout_ms)),
        ("needs", needs(entry)),
        ("include", config.include.join(", ")),
        ("exclude", config.exclude.join(", ")),
        ("notes", entry.instructions.clone()),
        ("source", entry.source.clone()),
    ])
}
