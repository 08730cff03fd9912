//! Turns any command into a worker, as a plain gRPC client.
//!
//! [`work`] takes assignments from the gateway. For each, `job` prepares a `workspace`, starts the command
//! in a sandbox, sends its `output` to the run's session, and reports a verdict.
//!
//! Two small helper processes make sure that no command outlives whoever started it, even if that is
//! killed: [`supervise`] for a run's command, and [`tether`] for MCP servers, git and the built-in agent's
//! commands.

mod confinement;
mod instructions;
mod job;
mod launch;
mod lease;
mod leftovers;
mod node;
mod output;
mod process;
mod process_tree;
mod run_folder;
mod supervisor;
mod sweep;
mod tether;
mod workspace;
mod worktree;

use std::{ffi::OsString, path::PathBuf, sync::Arc, time::Duration};

use runstead_client::{Client, Result, WorkEvent, v1::*};
use runstead_sandbox::Sandbox;
pub use supervisor::supervise;
pub use tether::tether;
use tokio::{sync::watch, task::JoinSet};

/// How long a worker that is asked to stop waits for its runs to end and their verdicts to be taken.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

/// A worker's settings, which are the same for all of its runs.
#[derive(Clone)]
pub struct Config {
    /// What the worker tells the gateway about itself when it connects.
    pub hello: Hello,
    /// The program and arguments that work on a card or a node.
    pub command: Vec<OsString>,
    /// Whether a card's command must report a verdict itself, so that exiting with 0 does not complete the
    /// card.
    pub requires_verdict: bool,
    /// Whether the command is the built-in agent, which has tools for its verdicts and sandboxes its own
    /// commands.
    pub is_built_in: bool,
    /// Where the turns of sessions work. With none, each profile has a folder among the workspaces.
    pub turn_folder: Option<PathBuf>,
    /// Where scratch folders and worktrees go.
    pub workspaces: PathBuf,
    /// The command line that calls [`supervise`] with the arguments that follow.
    pub supervisor: Vec<OsString>,
    /// The command line that calls [`tether`] with the arguments that follow.
    pub tether: Vec<OsString>,
    /// For the built-in agent, this is what its commands get. Each run adds its own folders and grants.
    pub sandbox: Sandbox,
    /// Variables to set for every command.
    pub environment: Vec<(&'static str, OsString)>,
    /// Runstead's tokens and passwords. No variable that holds one is passed on.
    pub secrets: Vec<String>,
    /// The variables whose values are not masked in output.
    pub unmasked: Vec<String>,
}

/// Something that whoever runs the worker would like to know.
pub enum Report<'a> {
    Connected(&'a Worker),
    Disconnected(&'a Error),
    Started(&'a Assignment),
    /// `status` is the task's, if the gateway took the verdict.
    Ended {
        assignment: &'a Assignment,
        outcome: RunOutcome,
        error: &'a str,
        status: Option<TaskStatus>,
    },
}

/// Works until `stop` resolves or the gateway refuses the worker. Open runs are then stopped, and their tasks
/// return to the queue.
pub async fn work(
    client: &Client,
    mut config: Config,
    stop: impl Future<Output = ()>,
    report: impl Fn(Report),
) -> Result<()> {
    let unusable = |cause| Error::invalid(format!("{} cannot be used: {cause}", config.workspaces.display()));
    workspace::create_private(&config.workspaces).map_err(unusable)?;
    config.workspaces = config.workspaces.canonicalize().map_err(unusable)?;
    config.hello.confinement = Some(config.sandbox.mechanism.describe(config.sandbox.level));
    config.hello.process = runstead_proto::local_process::own();
    let mut sweeper = JoinSet::new();
    let mut work = client.work(config.hello.clone());
    let config = Arc::new(config);
    let mut jobs = JoinSet::new();
    let (stopping, is_stopping) = watch::channel(false);
    let mut stop = std::pin::pin!(stop);
    let report_end = |ended: Result<job::Ended, _>| match ended {
        Ok(job::Ended { assignment, outcome, error, status }) => {
            report(Report::Ended { assignment: &assignment, outcome, error: &error, status })
        }
        Err(cause) => std::panic::resume_unwind(tokio::task::JoinError::into_panic(cause)),
    };
    let outcome = loop {
        tokio::select! {
            () = &mut stop => break Ok(()),
            Some(ended) = jobs.join_next() => report_end(ended),
            event = work.next() => match event {
                Ok(WorkEvent::Connected(worker)) => {
                    report(Report::Connected(&worker));
                    if sweeper.is_empty() && let Some(Ok(time)) = worker.connected_at.map(TryInto::try_into) {
                        sweeper.spawn(sweep::sweep_daily(client.clone(), config.workspaces.clone(), time));
                    }
                }
                Ok(WorkEvent::Disconnected(error)) => report(Report::Disconnected(&error)),
                Ok(WorkEvent::Assigned(job)) => {
                    report(Report::Started(&job.assignment));
                    jobs.spawn(job::run(client.clone(), config.clone(), job, is_stopping.clone()));
                }
                Ok(_) => {}
                Err(error) => break Err(error),
            },
        }
    };
    work.set_slots(0);
    stopping.send_replace(true);
    let winding_down = async {
        while !jobs.is_empty() {
            tokio::select! {
                Some(ended) = jobs.join_next() => report_end(ended),
                // An assignment that arrives now is dropped, which returns its task to the queue.
                Ok(_) = work.next(), if outcome.is_ok() => {}
            }
        }
    };
    // A run that has not ended by then is stopped by its supervisor, once its job is dropped.
    tokio::time::timeout(STOP_TIMEOUT, winding_down).await.ok();
    outcome
}
