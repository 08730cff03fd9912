//! `profile`, `token` and `config`.

use anyhow::{Context, Result, anyhow};
use clap::{Subcommand, ValueEnum};
use futures::TryStreamExt;
use runstead_client::v1::*;
use serde_json::{Map, Value, json};

use super::grants;
use crate::{
    home::{Home, connect},
    output::{DIM, Output, brief, facts, harmless, object, styled, word},
    when,
};

/// A thing whose name is its id.
fn named(message: &impl prost::Name, name: &str) -> Map<String, Value> {
    let mut json = object(message);
    json.shift_insert(0, "id".to_owned(), name.into());
    json
}

#[derive(Subcommand)]
pub enum ProfileCommand {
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

impl ProfileCommand {
    pub async fn run(self, output: Output) -> Result<()> {
        let client = connect().await?;
        let update = async |request: UpdateProfileRequest| {
            client.call(request.clone()).await.map(|_| Some(request.name))
        };
        let shown = match self {
            Self::List => None,
            Self::Show { name } => Some(name),
            Self::Create { name, description } => client
                .call(CreateProfileRequest { name: name.clone(), options: None, description })
                .await
                .map(|_| Some(name))?,
            Self::Describe { name, description } => {
                update(UpdateProfileRequest { name, description: Some(description), ..Default::default() })
                    .await?
            }
            Self::Triage { name, state } => {
                update(UpdateProfileRequest { name, triages: Some(state == "on"), ..Default::default() })
                    .await?
            }
            Self::Grant { name, flags } => {
                update(UpdateProfileRequest { name, grant: Some(flags.grants()?), ..Default::default() })
                    .await?
            }
            Self::Revoke { name, flags } => {
                update(UpdateProfileRequest { name, revoke: Some(flags.grants()?), ..Default::default() })
                    .await?
            }
            Self::Allow { name, pattern } => {
                update(UpdateProfileRequest { name, allow_patterns: vec![pattern], ..Default::default() })
                    .await?
            }
            Self::Disallow { name, pattern } => {
                update(UpdateProfileRequest { name, disallow_patterns: vec![pattern], ..Default::default() })
                    .await?
            }
        };
        let profiles: Vec<_> = client.list(ListProfilesRequest::default()).try_collect().await?;
        let json = |profile: &Profile| named(profile, &profile.name);
        let Some(name) = shown else {
            let cells = |profile: &Profile| {
                [
                    profile.name.clone(),
                    profile.allowed_patterns.len().to_string(),
                    brief(&profile.description, 80),
                ]
            };
            return Ok(output.list(
                &profiles,
                json,
                ["NAME", "ALLOWED", "DESCRIPTION"],
                cells,
                "No profiles.",
            )?);
        };
        let profile = profiles
            .iter()
            .find(|profile| profile.name == name)
            .ok_or_else(|| Error::not_found("profile", &name))?;
        let mut lines = vec![("profile", name), ("description", profile.description.clone())];
        lines.extend([
            ("enabled", profile.enabled_toolsets.join(", ")),
            ("disabled", profile.disabled_toolsets.join(", ")),
        ]);
        lines.extend(profile.triages.then(|| ("triage", "on".to_owned())));
        lines.extend(profile.grants.iter().flat_map(grants::describe).map(|line| ("granted", line)));
        lines.extend(profile.allowed_patterns.iter().map(|pattern| ("allowed", pattern.clone())));
        Ok(output.show(json(profile), || facts(&lines))?)
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum TierName {
    /// Read, list, search and subscribe
    Read,
    /// Also write sessions and tasks, run tasks, and answer prompts
    Operate,
    /// Also settings, tokens, backup and purge
    Owner,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum HolderName {
    Person,
    Worker,
    Agent,
}

#[derive(Subcommand)]
pub enum TokenCommand {
    /// Create a token, and print its secret once
    Create {
        name: String,
        /// A preset of permissions [default: read, unless permissions are named or the holder is a worker]
        #[arg(long)]
        tier: Option<TierName>,
        /// Who holds it. Only a person can answer an approval. A worker's token by default only takes assignments
        #[arg(long, default_value = "person")]
        holder: HolderName,
        /// A permission beyond the tier: read, write_sessions, write_tasks, write_workflows, use_tools, work, answer, manage_settings, manage_tokens or manage_store
        #[arg(long = "permission", value_name = "NAME", value_parser = permission)]
        permissions: Vec<Permission>,
        /// Limit it to this profile (repeatable)
        #[arg(long = "profile", value_name = "NAME")]
        profiles: Vec<String>,
        /// Limit it to this board (repeatable)
        #[arg(long = "board", value_name = "NAME")]
        boards: Vec<String>,
    },
    /// List tokens
    List,
    /// Revoke a token, ending its open streams
    Revoke { name: String },
}

fn permission(name: &str) -> Result<Permission, &'static str> {
    let found = Permission::from_str_name(&format!("PERMISSION_{}", name.to_uppercase().replace('-', "_")));
    found.ok_or("there is no such permission; --help lists them")
}

impl TokenCommand {
    pub async fn run(self, output: Output) -> Result<()> {
        let client = connect().await?;
        match self {
            Self::Create { name, tier, holder, mut permissions, profiles, boards } => {
                if matches!(holder, HolderName::Worker) && tier.is_none() && permissions.is_empty() {
                    permissions.push(Permission::Work);
                }
                let mut token = Token { name: name.clone(), profiles, boards, ..Token::default() };
                token.set_tier(match tier {
                    None if !permissions.is_empty() => Tier::Unspecified,
                    None | Some(TierName::Read) => Tier::Read,
                    Some(TierName::Operate) => Tier::Operate,
                    Some(TierName::Owner) => Tier::Owner,
                });
                token.set_holder(match holder {
                    HolderName::Person => Holder::Person,
                    HolderName::Worker => Holder::Worker,
                    HolderName::Agent => Holder::Agent,
                });
                permissions.into_iter().for_each(|permission| token.push_permissions(permission));
                let secret = client.create_token(token).await.map_err(|error| match error.reason() {
                    Reason::NotFound => anyhow!("{error}, and `runstead profile create` makes one"),
                    _ => error.into(),
                })?;
                output.show(json!({ "id": name, "token": secret }), || secret.clone())?;
                Ok(output.remark("This is the only time that it is shown. Use it as RUNSTEAD_TOKEN.")?)
            }
            Self::List => {
                let tokens: Vec<_> = client.list(ListTokensRequest::default()).try_collect().await?;
                let cells = |token: &Token| {
                    let powers = (token.tier() != Tier::Unspecified)
                        .then(|| word(token.tier()))
                        .into_iter()
                        .chain(token.permissions().map(word));
                    let limit =
                        |names: &[String]| if names.is_empty() { "all".to_owned() } else { names.join(", ") };
                    [
                        token.name.clone(),
                        word(token.holder()),
                        powers.collect::<Vec<_>>().join(" + "),
                        limit(&token.profiles),
                        limit(&token.boards),
                        when::show(token.created_at),
                    ]
                };
                Ok(output.list(
                    &tokens,
                    |token| named(token, &token.name),
                    ["NAME", "HOLDER", "MAY", "PROFILES", "BOARDS", "CREATED"],
                    cells,
                    "No tokens.",
                )?)
            }
            Self::Revoke { name } => {
                client.call(RevokeTokenRequest { name: name.clone(), options: None }).await?;
                Ok(output.show(json!({ "id": name, "status": "revoked" }), || format!("Revoked {name}."))?)
            }
        }
    }
}

#[derive(Subcommand)]
pub enum ConfigCommand {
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

impl ConfigCommand {
    pub async fn run(self, output: Output) -> Result<()> {
        let (key, change) = match self {
            Self::Local => return show_local(output),
            Self::List => (None, None),
            Self::Get { key } => (Some(key), None),
            Self::Set { key, value } => (Some(key), Some(Some(value))),
            Self::Unset { key } => (Some(key), Some(None)),
        };
        let client = connect().await?;
        if let Some((key, value)) = key.clone().zip(change) {
            client.call(SetConfigRequest { key, options: None, value }).await?;
        }
        let entries = client.call(ListConfigRequest {}).await?.entries;
        let json = |entry: &ConfigEntry| named(entry, &entry.key);
        let Some(key) = key else {
            let cells = |entry: &ConfigEntry| {
                [&entry.key, &entry.value, &entry.default_value, &entry.description].map(String::clone)
            };
            return Ok(output.list(
                &entries,
                json,
                ["KEY", "VALUE", "DEFAULT", "MEANING"],
                cells,
                "No settings.",
            )?);
        };
        let entry =
            entries.iter().find(|entry| entry.key == key).ok_or_else(|| Error::not_found("config", &key))?;
        Ok(output.show(json(entry), || brief(&entry.value, usize::MAX))?)
    }
}

fn show_local(output: Output) -> Result<()> {
    let home = Home::find()?;
    let (mut config, file) = (home.config()?, home.config_file().display().to_string());
    // It may hold a password.
    config.store = config
        .store
        .map(|url| url.parse::<runstead_store::PostgresUrl>().map(|url| url.to_string()))
        .transpose()?;
    let text = toml::to_string(&config).context("the configuration cannot be printed")?;
    let heading = styled(DIM, format_args!("# {}", harmless(&file)));
    Ok(output.show(json!({ "file": file, "config": config }), || {
        format!("{heading}\n{}", harmless(text.trim_end()))
    })?)
}
