//! `runstead mcp`: serves Runstead's own tools to an agent, as an MCP server on standard input and output.

use std::path::PathBuf;

use anyhow::Result;
use ipnet::IpNet;
use runstead_client::v1::Tier;
use runstead_tools::{Host, Scope, Toolbox};

use super::origin::InProfile;
use crate::{home::connect, ids};

const EXAMPLE: &str = "\
Started by a worker's command, it acts as that run. It never acts as a person, whoever's token it has.

Example: claude mcp add runstead -- runstead mcp --tier operate";

#[derive(Clone, Copy, clap::ValueEnum)]
enum TierName {
    /// Look, search and diagnose
    Read,
    /// Also change tasks, workflows and schedules, and ask people
    Operate,
    /// Also change settings
    Owner,
}

#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Mcp {
    /// The most that the agent may do, if the token may [default: read, or in a run operate]
    #[arg(long)]
    tier: Option<TierName>,
    /// The board for calls that name none [default: the token's, or default]
    #[arg(long, value_name = "NAME", env = "RUNSTEAD_BOARD", hide_env = true)]
    board: Option<String>,
    /// The session for its questions, todos and cards, which is also told of what it starts [default: a new one]
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// The folder that artifacts may come from
    #[arg(long, value_name = "DIR", env = "RUNSTEAD_WORKSPACE", hide_env = true, default_value = ".")]
    workspace: PathBuf,
    /// Let kanban_attach_url fetch from an address or range that is not public, such as 10.0.0.0/8 (repeatable)
    #[arg(long = "allow-address", value_name = "RANGE", value_parser = runstead_agent::address_range)]
    allowed_ranges: Vec<IpNet>,
    #[command(flatten)]
    in_profile: InProfile,
}

impl Mcp {
    pub async fn run(self) -> Result<()> {
        let client = connect().await?;
        let tier = match self.tier {
            None => Tier::Unspecified,
            Some(TierName::Read) => Tier::Read,
            Some(TierName::Operate) => Tier::Operate,
            Some(TierName::Owner) => Tier::Owner,
        };
        let scope = Scope {
            tier,
            board: self.board.unwrap_or_default(),
            profile: self.in_profile.profile,
            session_id: ids::session_if_any(&client, self.session).await?,
            host: Some(Host { workspace: self.workspace, allowed_ranges: self.allowed_ranges }),
            ..Scope::default()
        };
        Ok(Toolbox::new(&client, scope).serve_stdio().await?)
    }
}
