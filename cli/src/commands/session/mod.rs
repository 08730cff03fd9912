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
    /// Create a session, and print its id
    New(write::New),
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
    /// Add a message
    Append(write::Append),
    /// Stream standard input into a session as the assistant's reply, in a turn of its own
    Stream(stream::Stream),
    /// Interrupt the running turn, keeping its partial reply
    Interrupt(SessionId),
    /// Ask a person a question
    Ask(prompts::Ask),
    /// Ask a person to approve an action
    RequestApproval(prompts::RequestApproval),
    /// Show or change the todo list
    Todos(todos::Todos),
    /// Copy a session, up to a message, into a new one
    Fork(write::Fork),
    /// Take a message and all after it out of the model's view
    Rewind(write::Rewind),
    /// Replace messages in the model's view with a summary
    Compact(write::Compact),
    /// Set the title
    Title(write::Title),
    /// End a session
    End(write::End),
    /// Hide a session from the default listing
    Archive(SessionId),
    /// Bring a session back from the archive
    Unarchive(SessionId),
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
            Self::New(command) => command.run(output).await,
            Self::List(command) => command.run(output).await,
            Self::Show(command) => command.run(output).await,
            Self::Search(command) => command.run(output).await,
            Self::Replay(command) => command.run(output).await,
            Self::Export(command) => command.run().await,
            Self::Append(command) => command.run(output).await,
            Self::Stream(command) => command.run(output).await,
            Self::Interrupt(session) => write::interrupt(session, output).await,
            Self::Ask(command) => command.run(output).await,
            Self::RequestApproval(command) => command.run(output).await,
            Self::Todos(command) => command.run(output).await,
            Self::Fork(command) => command.run(output).await,
            Self::Rewind(command) => command.run(output).await,
            Self::Compact(command) => command.run(output).await,
            Self::Title(command) => command.run(output).await,
            Self::End(command) => command.run(output).await,
            Self::Archive(session) => write::archive(session, false, output).await,
            Self::Unarchive(session) => write::archive(session, true, output).await,
        }
    }
}
