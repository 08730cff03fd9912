//! The list of `runstead`'s subcommands. Each is carried out by a module of its own.

pub mod agent;
mod board;
mod catalog;
mod chat;
mod child_agent;
mod config;
mod connect;
mod dashboard;
mod demo;
mod doctor;
mod grants;
mod held_slot;
mod import;
mod inbox;
mod maintenance;
mod mcp;
mod migrate;
mod origin;
mod profile;
mod purge;
mod restore;
mod schedule;
mod serve;
mod session;
mod status;
mod task;
mod token;
mod tool;
mod tool_stats;
mod toolset;
mod trace;
mod watch;
mod worker;
mod worker_list;
mod worker_reports;
mod workflow;

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Subcommand;
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    output::{self, Output},
    threads::Threads,
};

/// How long a client retries. Commands that follow something wait for the gateway for as long as they run.
const FOREVER: Duration = Duration::MAX;

#[derive(Subcommand)]
#[allow(clippy::large_enum_variant)]
pub enum Command {
    /// Run the gateway
    Serve(serve::Serve),
    /// Try everything with no keys and no network, in a temporary folder
    Demo(demo::Demo),
    /// Show the gateway's state, its nodes and shards, and what your token may do
    Status,
    /// Find work that is stuck, and say what would release it. It exits with 1 if there is any
    Doctor,
    /// Talk with an agent
    Chat(chat::Chat),
    /// Run the built-in agent, for chats, cards and workflow nodes
    Agent(agent::Agent),
    /// Create, write, read and search sessions
    #[command(subcommand)]
    Session(session::Command),
    /// Create, move and inspect tasks
    Task(task::Tasks),
    /// Create, configure and view boards
    #[command(subcommand)]
    Board(board::Command),
    /// Validate, simulate, run and control graphs of agents
    #[command(subcommand)]
    Workflow(workflow::Command),
    /// Start tasks and workflow runs at set times
    #[command(subcommand)]
    Schedule(schedule::Command),
    /// Add, list and remove the MCP servers that can be installed
    #[command(subcommand)]
    Catalog(catalog::Command),
    /// Install MCP servers, log in to them, and connect apps
    #[command(subcommand)]
    Connect(connect::Command),
    /// List and call the tools of what is connected, and count calls
    #[command(subcommand)]
    Tool(tool::Command),
    /// Choose the tools that a profile's agents get
    Toolset(toolset::Toolsets),
    /// Serve boards, workflows and more to an agent, as an MCP server over stdio
    Mcp(mcp::Mcp),
    /// Run a command for each task that is assigned to a profile
    Worker(worker::Work),
    /// List the connected workers
    Workers,
    /// Import a Hermes state.db, kanban.db or export, OpenAI-style messages, or a Runstead export
    Import(import::Import),
    /// Follow a stream's records
    Watch(watch::Watch),
    /// Follow a record back to what caused it, across streams
    Trace(trace::Trace),
    /// Print a link that signs a browser in to the dashboard
    Dashboard,
    /// Open the terminal UI: inbox, chat, board and workflows
    Tui {
        /// The board to start with
        #[arg(long, value_name = "NAME", env = "RUNSTEAD_BOARD", hide_env = true, default_value = runstead_proto::DEFAULT_BOARD)]
        board: String,
    },
    /// List what waits for a person
    Inbox(inbox::Inbox),
    /// Answer something in the inbox
    Answer(inbox::Answer),
    /// Manage profiles, the identities that agents work under
    #[command(subcommand)]
    Profile(profile::Command),
    /// Manage tokens
    #[command(subcommand)]
    Token(token::Command),
    /// Read and change settings
    #[command(subcommand)]
    Config(config::Command),
    /// Check every checksum and refold every stream, with or without a gateway running
    Verify(crate::store::Store),
    /// Write a backup file, with or without a gateway running
    Backup(maintenance::Backup),
    /// Fill an empty data folder, or an empty database, from a backup file
    Restore(restore::Restore),
    /// Copy the data folder's store into an empty PostgreSQL database, with its gateway stopped
    Migrate(migrate::Migrate),
    /// Remove a stream for good
    Purge(purge::Purge),
    /// Print completions for a shell, as in `source <(runstead completions bash)`
    Completions { shell: clap_complete::Shell },
}

impl Command {
    pub fn threads(&self) -> Threads {
        match self {
            Self::Serve(command) => command.threads(),
            _ => Threads::OnePerCore,
        }
    }

    pub async fn run(self, output: Output) -> Result<()> {
        match self {
            Self::Serve(command) => command.run(output).await,
            Self::Status => status::run(output).await,
            Self::Chat(command) => command.run(output).await,
            Self::Agent(command) => command.run(output).await,
            Self::Toolset(command) => command.run(output).await,
            Self::Session(command) => command.run(output).await,
            Self::Task(command) => command.run(output).await,
            Self::Board(command) => command.run(output).await,
            Self::Workflow(command) => command.run(output).await,
            Self::Schedule(command) => command.run(output).await,
            Self::Catalog(command) => command.run(output).await,
            Self::Connect(command) => command.run(output).await,
            Self::Tool(command) => command.run(output).await,
            Self::Mcp(command) => command.run().await,
            Self::Doctor => doctor::run(output).await,
            Self::Worker(command) => command.run(output).await,
            Self::Workers => worker_list::run(output).await,
            Self::Import(command) => command.run(output).await,
            Self::Watch(command) => command.run(output).await,
            Self::Trace(command) => command.run(output).await,
            Self::Dashboard => dashboard::run(output).await,
            Self::Demo(command) => command.run(output).await,
            Self::Tui { board } => {
                ensure!(
                    output::is_terminal() && !output.json,
                    "the terminal UI needs a terminal; scripts have `inbox`, `watch` and the rest"
                );
                Ok(runstead_tui::run(crate::home::connect().await?, board, stop_signal()?).await?)
            }
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(
                    shell,
                    &mut <crate::Arguments as clap::CommandFactory>::command(),
                    "runstead",
                    &mut script,
                );
                Ok(output::write(&String::from_utf8(script)?)?)
            }
            Self::Inbox(command) => command.run(output).await,
            Self::Answer(command) => command.run(output).await,
            Self::Profile(command) => command.run(output).await,
            Self::Token(command) => command.run(output).await,
            Self::Config(command) => command.run(output).await,
            Self::Verify(store) => maintenance::verify(store, output).await,
            Self::Backup(command) => command.run(output).await,
            Self::Restore(command) => command.run(output).await,
            Self::Migrate(command) => command.run(output).await,
            Self::Purge(command) => command.run(output).await,
        }
    }
}

/// Returns a future that resolves on Ctrl-C or SIGTERM. The signals are caught from this call on.
fn stop_signal() -> Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        tracing::info!("stopping");
    })
}
