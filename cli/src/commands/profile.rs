//! `runstead profile`: profiles are the identities that agents work under. Each has its own allowlist,
//! sandbox grants and toolsets.

use anyhow::Result;
use clap::Subcommand;
use futures::TryStreamExt;
use runstead_client::{Client, v1::*};

use super::grants;
use crate::{
    home::{Home, connect},
    output::{Output, brief, labelled_lines, object_with_id},
};

#[derive(Subcommand)]
pub enum Command {
    /// Create a profile
    Create {
        name: String,
        #[arg(long, default_value = "", hide_default_value = true)]
        description: String,
    },
    /// List profiles
    List,
    /// Show a profile, with its allowlist
    Show { name: String },
    /// Change a profile's description
    Describe { name: String, description: String },
    /// Approve a pattern in all of a profile's sessions, as answering `always` does
    Allow { name: String, pattern: String },
    /// Take a pattern off a profile's allowlist
    Disallow { name: String, pattern: String },
    /// Let a profile's commands reach folders, variables or the network beyond their sandbox
    Grant {
        name: String,
        #[command(flatten)]
        flags: grants::Flags,
    },
    /// Take such grants back
    Revoke {
        name: String,
        #[command(flatten)]
        flags: grants::Flags,
    },
    /// Have the profile's built-in agent specify or decompose the ideas in triage
    Triage {
        name: String,
        #[arg(value_parser = ["on", "off"])]
        state: String,
    },
}

impl Command {
    pub async fn run(self, output: Output) -> Result<()> {
        let client = connect().await?;
        let update = match self {
            Self::List => return list(&client, output).await,
            Self::Show { name } => return show(&client, &name, output).await,
            Self::Create { name, description } => {
                client.call(CreateProfileRequest { name: name.clone(), options: None, description }).await?;
                return show(&client, &name, output).await;
            }
            Self::Describe { name, description } => {
                UpdateProfileRequest { name, description: Some(description), ..Default::default() }
            }
            Self::Triage { name, state } => {
                UpdateProfileRequest { name, triages: Some(state == "on"), ..Default::default() }
            }
            Self::Grant { name, flags } => {
                let grant = flags.grants()?;
                grants::refuse_data_folder(&grant, Home::find()?.path())?;
                UpdateProfileRequest { name, grant: Some(grant), ..Default::default() }
            }
            Self::Revoke { name, flags } => {
                UpdateProfileRequest { name, revoke: Some(flags.grants()?), ..Default::default() }
            }
            Self::Allow { name, pattern } => {
                UpdateProfileRequest { name, allow_patterns: vec![pattern], ..Default::default() }
            }
            Self::Disallow { name, pattern } => {
                UpdateProfileRequest { name, disallow_patterns: vec![pattern], ..Default::default() }
            }
        };
        let name = update.name.clone();
        client.call(update).await?;
        show(&client, &name, output).await
    }
}

async fn list(client: &Client, output: Output) -> Result<()> {
    let profiles: Vec<_> = client.list(ListProfilesRequest::default()).try_collect().await?;
    let json = |profile: &Profile| object_with_id(profile, &profile.name);
    let cells = |profile: &Profile| {
        [profile.name.clone(), profile.allowed_patterns.len().to_string(), brief(&profile.description, 80)]
    };
    Ok(output.list(&profiles, json, ["NAME", "ALLOWED", "DESCRIPTION"], cells, "No profiles.")?)
}

async fn show(client: &Client, name: &str, output: Output) -> Result<()> {
    let profiles: Vec<_> = client.list(ListProfilesRequest::default()).try_collect().await?;
    let profile = profiles
        .iter()
        .find(|profile| profile.name == name)
        .ok_or_else(|| Error::not_found("profile", name))?;
    let mut lines = vec![
        ("profile", name.to_owned()),
        ("description", profile.description.clone()),
        ("enabled", profile.enabled_toolsets.join(", ")),
        ("disabled", profile.disabled_toolsets.join(", ")),
    ];
    if profile.triages {
        lines.push(("triage", "on".to_owned()));
    }
    lines.extend(profile.grants.iter().flat_map(grants::describe).map(|line| ("granted", line)));
    lines.extend(profile.allowed_patterns.iter().map(|pattern| ("allowed", pattern.clone())));
    Ok(output.show(object_with_id(profile, name), || labelled_lines(&lines))?)
}
