//! `runstead session`: the subcommands that create, write, read and search sessions.

mod export;
mod list;
mod prompts;
mod replay;
mod search;
mod stream;
mod todos;
mod transcript;
mod write;

use anyhow::Result;
use clap::Subcommand;
use runstead_client::Client;
pub use transcript::one_line_summary;

use crate::{home::connect, ids, output::Output};

#[derive(Subcommand)]
pub enum Command {
    #[command(flatten)]
    Writes(write::Command),
    /// List sessions, most recently active first
    List(list::List),
    /// Show a session's details
    Show(list::Show),
    /// Find the sessions that mention something
    Search(search::Search),
    /// Print a transcript
    Replay(replay::Replay),
    /// Write a session out, losslessly as JSON Lines or as Markdown
    Export(export::Export),
    /// Stream standard input into a session as the assistant's reply, in a turn of its own
    Stream(stream::Stream),
    /// Ask a person a question
    Ask(prompts::Ask),
    /// Ask a person to approve an action
    RequestApproval(prompts::RequestApproval),
    /// Show or change the todo list
    Todos(todos::Todos),
}

#[derive(clap::Args)]
pub struct SessionId {
    /// The session's id, or a unique prefix of it
    id: String,
}

impl SessionId {
    /// Connects to the gateway, and finds the session's whole id.
    async fn open(&self) -> Result<(Client, String)> {
        let client = connect().await?;
        let session_id = ids::session(&client, &self.id).await?;
        Ok((client, session_id))
    }
}

impl Command {
    pub async fn run(self, output: Output) -> Result<()> {
        match self {
            Self::Writes(command) => command.run(output).await,
            Self::List(command) => command.run(output).await,
            Self::Show(command) => command.run(output).await,
            Self::Search(command) => command.run(output).await,
            Self::Replay(command) => command.run(output).await,
            Self::Export(command) => command.run().await,
            Self::Stream(command) => command.run(output).await,
            Self::Ask(command) => command.run(output).await,
            Self::RequestApproval(command) => command.run(output).await,
            Self::Todos(command) => command.run(output).await,
        }
    }
}
