//! `runstead token`: creating, listing and revoking the tokens with which clients call the gateway.

use anyhow::{Result, anyhow};
use clap::{Subcommand, ValueEnum};
use futures::TryStreamExt;
use runstead_client::{Client, v1::*};
use serde_json::json;

use crate::{
    home::connect,
    output::{Output, object_with_id, word},
    when,
};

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
pub enum Command {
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

impl Command {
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
                for permission in permissions {
                    token.push_permissions(permission);
                }
                let secret = client.create_token(token).await.map_err(|error| match error.reason() {
                    Reason::NotFound => anyhow!("{error}, and `runstead profile create` makes one"),
                    _ => error.into(),
                })?;
                output.show(json!({ "id": name, "token": secret }), || secret.clone())?;
                Ok(output.remark("This is the only time that it is shown. Use it as RUNSTEAD_TOKEN.")?)
            }
            Self::List => list(&client, output).await,
            Self::Revoke { name } => {
                client.call(RevokeTokenRequest { name: name.clone(), options: None }).await?;
                Ok(output.show(json!({ "id": name, "status": "revoked" }), || format!("Revoked {name}."))?)
            }
        }
    }
}

async fn list(client: &Client, output: Output) -> Result<()> {
    let tokens: Vec<_> = client.list(ListTokensRequest::default()).try_collect().await?;
    let json = |token: &Token| object_with_id(token, &token.name);
    let headings = ["NAME", "HOLDER", "MAY", "PROFILES", "BOARDS", "CREATED"];
    Ok(output.list(&tokens, json, headings, cells, "No tokens.")?)
}

fn cells(token: &Token) -> [String; 6] {
    let mut powers = Vec::new();
    if token.tier() != Tier::Unspecified {
        powers.push(word(token.tier()));
    }
    powers.extend(token.permissions().map(word));
    let limit = |names: &[String]| if names.is_empty() { "all".to_owned() } else { names.join(", ") };
    [
        token.name.clone(),
        word(token.holder()),
        powers.join(" + "),
        limit(&token.profiles),
        limit(&token.boards),
        when::show(token.created_at),
    ]
}
