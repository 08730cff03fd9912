//! `runstead connect`: installing MCP servers, logging in to them, and connecting apps. Each such request
//! opens a connection operation, which waits for a person's approval. Help and output call it a card, which
//! has nothing to do with a board's cards.

mod env_file;
mod follow;
pub mod inbox;
mod relay;
mod screen;
mod servers;
mod view;

use std::path::PathBuf;

use anyhow::Result;
pub use follow::show_operation;
use runstead_client::v1::*;

use super::origin::InProfile;
use crate::{home::connect, ids, input::text_or_stdin, output::Output, reply::Required};

const EXIT_STATUS: &str = "It exits with 0 only if all that it names gets connected.";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Install servers from the catalog, or set them up again
    Install(Open),
    /// Turn installed servers back on
    Enable(Open),
    /// Log in to installed servers
    Authorize(Open),
    /// Connect apps through the profile's service of managed connectors
    App {
        #[command(flatten)]
        open: Open,
        /// Get new accounts for those that are not connected, or with --force for all
        #[arg(long)]
        reconnect: bool,
    },
    /// Show and answer a card from the inbox
    #[command(after_help = EXIT_STATUS)]
    Open {
        id: String,
        #[command(flatten)]
        answers: Answers,
    },
    /// Finish a login whose browser could not reach the gateway
    Paste {
        /// The address that the browser ended at, or - for standard input
        url: String,
    },
    /// List the installed servers
    List(InProfile),
    /// List the apps that the service of managed connectors has
    Apps(InProfile),
    /// Stop a server and hide its tools, keeping its setup and login
    Disable(servers::ServerName),
    /// Stop a server, and forget its setup and login
    Disconnect(servers::ServerName),
}

#[derive(clap::Args)]
#[command(after_help = EXIT_STATUS)]
pub struct Open {
    #[arg(required = true, value_name = "NAME")]
    names: Vec<String>,
    #[command(flatten)]
    answers: Answers,
    /// Log in anew, even where the saved login works
    #[arg(long)]
    force: bool,
    /// Show the card in this session too
    #[arg(long, value_name = "ID", env = "RUNSTEAD_SESSION", hide_env = true)]
    session: Option<String>,
    /// Leave the card in the inbox, and return at once
    #[arg(long, conflicts_with_all = ["yes", "env_file"])]
    no_wait: bool,
    /// Ask nobody: start at once, print any links, and return
    #[arg(long, conflicts_with_all = ["yes", "env_file", "no_wait"])]
    no_card: bool,
    #[command(flatten)]
    in_profile: InProfile,
}

#[derive(clap::Args)]
pub struct Answers {
    /// Values for the setup fields, as NAME=VALUE lines, or - for standard input
    #[arg(long, value_name = "FILE")]
    env_file: Option<PathBuf>,
    /// Approve without asking, print links without opening them, and stop at the first failure
    #[arg(long, short)]
    yes: bool,
}

impl Command {
    pub async fn run(self, output: Output) -> Result<()> {
        match self {
            Self::Install(open) => open.run(ConnectionAction::Install, output).await,
            Self::Enable(open) => open.run(ConnectionAction::Enable, output).await,
            Self::Authorize(open) => open.run(ConnectionAction::Authorize, output).await,
            Self::App { open, reconnect } if reconnect || open.force => {
                open.run(ConnectionAction::Reconnect, output).await
            }
            Self::App { open, .. } => open.run(ConnectionAction::Connect, output).await,
            Self::Open { id, answers } => {
                let values = env_file::read(answers.env_file.as_deref())?;
                let client = connect().await?;
                let request =
                    GetConnectionRequest { connection_id: ids::connection(&client, &id).await?, wait: false };
                let connection = client.call(request).await?.connection.required("connection")?;
                follow::follow(&client, connection, &values, answers.yes, output).await
            }
            Self::Paste { url } => servers::paste(text_or_stdin(url)?, output).await,
            Self::List(in_profile) => servers::list(in_profile, output).await,
            Self::Apps(in_profile) => servers::apps(in_profile, output).await,
            Self::Disable(server) => server.disable(output).await,
            Self::Disconnect(server) => server.disconnect(output).await,
        }
    }
}

impl Open {
    async fn run(self, action: ConnectionAction, output: Output) -> Result<()> {
        let values = env_file::read(self.answers.env_file.as_deref())?;
        let client = connect().await?;
        let request = OpenConnectionRequest {
            profile: self.in_profile.profile,
            session_id: ids::session_if_any(&client, self.session).await?,
            targets: self.names.into_iter().map(|name| TargetSpec { name, action: action.into() }).collect(),
            force: self.force,
            no_card: self.no_card,
            ..Default::default()
        };
        let connection = client.call(request).await?.connection.required("connection")?;
        if self.no_wait || self.no_card {
            return follow::leave(&connection, output);
        }
        follow::follow(&client, connection, &values, self.answers.yes, output).await
    }
}
