mod import;
mod inbox;
mod maintenance;
mod serve;
mod session;
mod settings;
mod status;
mod watch;

use std::time::Duration;

use anyhow::Result;
use clap::Subcommand;

use crate::output::Output;

/// Commands that follow something wait for the gateway for as long as they run.
const FOREVER: Duration = Duration::MAX;

#[derive(Subcommand)]
pub enum Command {
    /// Run the gateway
    Serve(serve::Serve),
    /// Show the gateway's state, and what your token may do
    Status,
    /// Create, write, read and search sessions
    #[command(subcommand)]
    Session(session::Command),
    /// Import a Hermes state.db or export, OpenAI-style messages, or a Runstead export
    Import(import::Import),
    /// Follow a stream's records
    Watch(watch::Watch),
    /// List what waits for a person
    Inbox(inbox::Inbox),
    /// Answer something in the inbox
    Answer(inbox::Answer),
    /// Manage profiles, the identities that agents work under
    #[command(subcommand)]
    Profile(settings::ProfileCommand),
    /// Manage tokens
    #[command(subcommand)]
    Token(settings::TokenCommand),
    /// Read and change settings
    #[command(subcommand)]
    Config(settings::ConfigCommand),
    /// Check every checksum and refold every stream, with or without a gateway running
    Verify,
    /// Write a backup file, with or without a gateway running
    Backup(maintenance::Backup),
    /// Fill an empty data folder from a backup file
    Restore(maintenance::Restore),
    /// Remove a stream for good
    Purge(maintenance::Purge),
}

impl Command {
    pub async fn run(self, output: Output) -> Result<()> {
        match self {
            Self::Serve(command) => command.run(output).await,
            Self::Status => status::run(output).await,
            Self::Session(command) => command.run(output).await,
            Self::Import(command) => command.run(output).await,
            Self::Watch(command) => command.run(output).await,
            Self::Inbox(command) => command.run(output).await,
            Self::Answer(command) => command.run(output).await,
            Self::Profile(command) => command.run(output).await,
            Self::Token(command) => command.run(output).await,
            Self::Config(command) => command.run(output).await,
            Self::Verify => maintenance::verify(output).await,
            Self::Backup(command) => command.run(output).await,
            Self::Restore(command) => command.run(output),
            Self::Purge(command) => command.run(output).await,
        }
    }
}
