//! Carries out one run, which is one attempt at a task: prepares the folders, starts the command, follows it
//! until it ends or must stop, and reports a verdict, the run's outcome, to the gateway.

use std::{path::Path, pin::pin, sync::Arc, time::Duration};

use runstead_client::{
    Client, Job, Reporter,
    v1::{self, *},
};
use tokio::sync::watch;

use crate::{
    Config,
    confinement::Confinement,
    instructions,
    lease::LeaseWatch,
    leftovers, node,
    output::{self, OutputTails},
    process::{self, Exit, Process},
    run_folder::RunFolder,
    workspace::Workspace,
};

/// The exit status for "try again later", `EX_TEMPFAIL`.
const RATE_LIMITED: i32 = 75;
/// How long output is waited for once the command has ended. Its pipes close when its whole process tree
/// has ended, but a process that escaped from the tree could hold them open for ever.
const LAST_OUTPUT_WITHIN: Duration = Duration::from_secs(2);

/// How a run ended, for the worker's log.
pub struct Ended {
    pub assignment: Assignment,
    pub outcome: RunOutcome,
    pub error: String,
    /// The task's new status, if the gateway took the verdict.
    pub status: Option<TaskStatus>,
}

fn verdict(outcome: RunOutcome, error: impl Into<String>) -> Verdict {
    Verdict { outcome: outcome.into(), error: error.into(), ..Verdict::default() }
}

/// The verdict that returns the task to its queue, without counting as a failure.
fn released(reason: String) -> Verdict {
    verdict(RunOutcome::Released, reason)
}

/// Does the assigned run, and sends its verdict to the gateway.
pub async fn run(client: Client, config: Arc<Config>, job: Job, is_stopping: watch::Receiver<bool>) -> Ended {
    let Job { assignment, notices, mut reporter, .. } = job;
    let mut lease = LeaseWatch::new(notices, is_stopping);
    let attempted = match Run::new(&client, &config, &assignment) {
        Ok(run) => run.attempt(&mut lease, &mut reporter).await,
        Err(error) => Err(error),
    };
    let verdict = attempted.unwrap_or_else(|error| verdict(RunOutcome::SpawnFailed, error));
    let outcome = verdict.outcome();
    let error = verdict.error.clone();
    let status = reporter.finish(verdict).await.ok();
    Ended { assignment, outcome, error, status }
}

/// An assignment with its required parts unpacked, and the confinement for its command.
pub struct Run<'a> {
    client: &'a Client,
    pub config: &'a Config,
    pub confinement: Confinement,
    pub assignment: &'a Assignment,
    pub task: &'a Task,
    pub setup: TaskSetup,
    /// The board's record of this run.
    pub record: &'a v1::Run,
    pub lease_ms: u32,
}

/// How a command's process tree ended.
struct Ending {
    exit: Exit,
    /// The verdict, if it was the worker that stopped the command.
    stopped: Option<Verdict>,
    tails: OutputTails,
}

impl<'a> Run<'a> {
    /// `Err` names what the assignment lacks.
    fn new(client: &'a Client, config: &'a Config, assignment: &'a Assignment) -> Result<Self, String> {
        let task = assignment.task.as_ref().ok_or("its assignment has no task")?;
        let lease = assignment.lease.as_ref().ok_or("its assignment has no lease")?;
        Ok(Self {
            client,
            config,
            confinement: Confinement::new(config, assignment),
            assignment,
            task,
            setup: task.setup.clone().unwrap_or_default(),
            record: lease.run.as_ref().ok_or("its lease has no run")?,
            lease_ms: lease.lease_ms,
        })
    }

    /// `Err` says why the command could not be started.
    async fn attempt(&self, lease: &mut LeaseWatch, reporter: &mut Reporter) -> Result<Verdict, String> {
        if self.needs_verdict() && !self.confinement.has_network() {
            return Err(format!(
                "this worker requires a verdict, which a command with no network cannot give; allow that with \
                 `runstead profile grant {} --network`",
                self.task.assignee
            ));
        }
        let folder = RunFolder::create(&self.config.workspaces)?;
        let prompt = self.prompt(&folder);
        // The lease is confirmed before the folders are prepared and again afterwards, since a checkout can
        // take longer than a lease lasts.
        if let Err(reason) = lease.confirm(&folder).await {
            return Ok(released(reason));
        }
        let workspace = tokio::select! {
            workspace = self.prepare_folders(&folder, &prompt) => workspace?,
            reason = lease.wait_for_stop(&folder, None) => return Ok(released(reason)),
        };
        let leased_until = match lease.confirm(&folder).await {
            Ok(time) => time,
            Err(reason) => return Ok(released(reason)),
        };
        let launch = self.launch(&folder, &workspace, &prompt)?;
        let process = process::start(self.config, launch, leased_until).await?;
        let Ending { exit, stopped, tails } = self.follow(process, prompt, &folder, lease, reporter).await;
        let mut judged = match (exit, stopped) {
            (Exit::Unstartable(error), _) => return Err(error),
            (_, Some(stopped)) => stopped,
            (Exit::Stopped(reason), None) => released(reason),
            (Exit::Killed(how), None) => verdict(RunOutcome::Failed, tails.explain(&how)),
            (Exit::Code(code), None) => {
                let judged = self.with_artifacts(self.judge(code, &tails), &workspace.path).await;
                Verdict { exit_code: Some(code), ..judged }
            }
        };
        if workspace.is_scratch {
            self.add_leftovers(&mut judged, &workspace.path).await;
        }
        workspace.leave();
        Ok(node::with_report(judged, self.task, &tails, &folder, &self.confinement.masks))
    }

    /// The gateway's prompt. For a card it ends with the shell commands that give a verdict, unless the
    /// built-in agent, which has tools for that, is to read it.
    fn prompt(&self, folder: &RunFolder) -> String {
        let mut prompt = self.assignment.prompt.clone();
        if !self.task.is_owned() && !self.config.is_built_in {
            let has_network = self.confinement.has_network();
            prompt += &instructions::write(self.config, self.assignment, self.task, folder, has_network);
        }
        prompt
    }

    async fn prepare_folders(&self, folder: &RunFolder, prompt: &str) -> Result<Workspace, String> {
        folder.fill(self.client, self.assignment, &self.task.id, prompt).await?;
        Workspace::prepare(self.config, &self.confinement, &self.assignment.board, self.task).await
    }

    /// Relays the command's output until it has ended, and stops it if the run must stop or times out.
    async fn follow(
        &self,
        process: Process,
        prompt: String,
        folder: &RunFolder,
        lease: &mut LeaseWatch,
        reporter: &mut Reporter,
    ) -> Ending {
        let Process { mut control, mut exit, stdout, stderr } = process;
        let (printing, printed_at) = watch::channel(None);
        let mut supervised = pin!(async {
            let stopped = tokio::select! {
                exit = &mut exit => return (exit, None),
                reason = lease.wait_for_stop(folder, Some(&mut control)) => released(reason),
                reason = node::timeout(self.task, printed_at) => verdict(RunOutcome::TimedOut, reason),
            };
            control.stop().await;
            (exit.await, Some(stopped))
        });

        let first_message =
            if self.task.kind() == TaskKind::Probe { self.setup.command.join(" ") } else { prompt };
        // A chat turn writes to its own session already, so its output is not sent to a session of the run's.
        let reporter = if self.task.kind() == TaskKind::Turn { None } else { Some(reporter) };
        let (closing, is_closing) = watch::channel(false);
        let masks = &self.confinement.masks;
        let mut relayed =
            pin!(output::relay(stdout, stderr, is_closing, masks, first_message, reporter, printing));

        let ((exit, stopped), tails) = tokio::select! {
            tails = &mut relayed => (supervised.await, tails),
            ended = &mut supervised => match tokio::time::timeout(LAST_OUTPUT_WITHIN, &mut relayed).await {
                Ok(tails) => (ended, tails),
                Err(_) => {
                    closing.send_replace(true);
                    (ended, relayed.await)
                }
            },
        };
        Ending { exit, stopped, tails }
    }

    /// Notes on the verdict that the scratch folder is kept. Its files are also uploaded, if the command
    /// succeeded or gave a verdict of its own.
    async fn add_leftovers(&self, judged: &mut Verdict, workspace: &Path) {
        let Some(mut kept) = leftovers::keep(workspace) else { return };
        if self.has_delivered(judged).await {
            let task = TaskRef {
                board: self.assignment.board.clone(),
                id: self.task.id.clone(),
                tenant: String::new(),
            };
            judged.left_files =
                leftovers::upload(self.client, &task, &mut kept, &self.confinement.masks).await;
        }
        judged.kept_folder = Some(kept);
    }

    /// Whether the command succeeded, or gave its own verdict. After its own verdict it may have ended in
    /// any way, so that case is recognised by the gateway's refusal of the run's token.
    async fn has_delivered(&self, judged: &Verdict) -> bool {
        if judged.outcome() == RunOutcome::Completed {
            return true;
        }
        let Ok(run_client) = self.client.with_token(&self.assignment.run_token) else { return false };
        let status = run_client.retrying_for(Duration::ZERO).call(GetStatusRequest {}).await;
        status.is_err_and(|error| error.reason() == Reason::RunOver)
    }

    /// Whether the command must report a verdict itself, so that exiting with 0 is not enough. A review is
    /// exempt, since the board hands a review that ends without a verdict to a person.
    fn needs_verdict(&self) -> bool {
        self.config.requires_verdict && self.task.kind() == TaskKind::Card && !self.task.is_in_review()
    }

    /// The verdict for a command that exited by itself with this code.
    fn judge(&self, code: i32, tails: &OutputTails) -> Verdict {
        match code {
            0 if self.needs_verdict() => verdict(
                RunOutcome::ProtocolViolation,
                "it exited with 0 and gave no verdict, which this worker requires",
            ),
            0 => Verdict {
                handoff: Some(Handoff { result: tails.result(), ..Handoff::default() }),
                ..verdict(RunOutcome::Completed, "")
            },
            RATE_LIMITED => {
                verdict(RunOutcome::RateLimited, tails.explain("it exited with 75, to be tried again later"))
            }
            code => verdict(RunOutcome::Failed, tails.explain(&format!("it exited with {code}"))),
        }
    }

    /// Uploads the files that the task must deliver. If that fails, so does the run.
    async fn with_artifacts(&self, mut judged: Verdict, workspace: &Path) -> Verdict {
        if let Some(handoff) = &mut judged.handoff {
            match self.client.upload_artifacts(&self.assignment.board, self.task, workspace).await {
                Ok(artifacts) => handoff.artifacts = artifacts,
                Err(error) => return verdict(RunOutcome::Failed, error.message),
            }
        }
        judged
    }
}
