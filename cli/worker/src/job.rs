//! One run, from its assignment to its verdict.

use std::{
    ffi::{OsStr, OsString},
    path::Path,
    sync::Arc,
    time::Duration,
};

use runstead_client::{Client, Job, Reporter, v1::*};
use runstead_proto::home_board;
use runstead_sandbox::{Level, SANDBOX_VARIABLE, Sandbox};
use tokio::sync::watch;

use crate::{
    Config,
    confinement::Confinement,
    files::RunFolder,
    instructions, leftovers, node,
    output::{self, Tails},
    process::{self, Exit, Launch, Process},
    tenure::Tenure,
    workspace::Workspace,
};

/// The exit status for "try again later", `EX_TEMPFAIL`.
const RATE_LIMITED: i32 = 75;
/// Linux takes no longer argument.
const ARGUMENT_BYTES: usize = 128 * 1024 - 1;
/// Its pipes close when its tree ends, unless a process has got away.
const LAST_OUTPUT_WITHIN: Duration = Duration::from_secs(2);

pub struct Ended {
    pub assignment: Assignment,
    pub outcome: RunOutcome,
    pub error: String,
    pub status: Option<TaskStatus>,
}

fn verdict(outcome: RunOutcome, error: impl Into<String>) -> Verdict {
    Verdict { outcome: outcome.into(), error: error.into(), ..Verdict::default() }
}

pub async fn run(client: Client, config: Arc<Config>, job: Job, is_stopping: watch::Receiver<bool>) -> Ended {
    let Job { assignment, notices, mut reporter, .. } = job;
    let mut tenure = Tenure::new(notices, is_stopping);
    let (task, setup) = (
        assignment.task.clone().unwrap_or_default(),
        assignment.task.as_ref().and_then(|task| task.setup.clone()).unwrap_or_default(),
    );
    let confinement = Confinement::new(&config, &assignment);
    let run = Run {
        client: &client,
        config: &config,
        confinement: &confinement,
        assignment: &assignment,
        task: &task,
        setup: &setup,
    };
    let verdict = run
        .attempt(&mut tenure, &mut reporter)
        .await
        .unwrap_or_else(|error| verdict(RunOutcome::SpawnFailed, error));
    let (outcome, error, status) =
        (verdict.outcome(), verdict.error.clone(), reporter.finish(verdict).await.ok());
    Ended { assignment, outcome, error, status }
}

struct Run<'a> {
    client: &'a Client,
    config: &'a Config,
    confinement: &'a Confinement,
    assignment: &'a Assignment,
    task: &'a Task,
    setup: &'a TaskSetup,
}

impl Run<'_> {
    /// `Err` says why the command could not be started.
    async fn attempt(&self, tenure: &mut Tenure, reporter: &mut Reporter) -> Result<Verdict, String> {
        if self.needs_verdict() && !self.confinement.has_network() {
            return Err(format!(
                "this worker requires a verdict, which a command with no network cannot give; allow that with \
                 `runstead profile grant {} --network`",
                self.task.assignee
            ));
        }
        let (folder, released) =
            (RunFolder::create(&self.config.workspaces)?, |reason| verdict(RunOutcome::Released, reason));
        let instructions = if self.task.is_owned() || self.config.is_built_in {
            String::new()
        } else {
            instructions::write(
                self.config,
                self.assignment,
                self.task,
                &folder,
                self.confinement.has_network(),
            )
        };
        let prompt = format!("{}{instructions}", self.assignment.prompt);
        let prepared = async {
            folder.fill(self.client, self.assignment, &prompt).await?;
            Workspace::prepare(self.config, self.confinement, &self.assignment.board, self.task).await
        };
        if let Err(reason) = tenure.confirmed(&folder).await {
            return Ok(released(reason));
        }
        let workspace = tokio::select! {
            workspace = prepared => workspace?,
            reason = tenure.follow(&folder, None) => return Ok(released(reason)),
        };
        let Process { mut control, exit, stdout, stderr } = match tenure.confirmed(&folder).await {
            Ok(leased_until) => {
                process::start(self.config, self.launch(&folder, &workspace, &prompt)?, leased_until).await?
            }
            Err(reason) => return Ok(released(reason)),
        };
        let opening = if self.task.kind() == TaskKind::Probe { self.setup.command.join(" ") } else { prompt };
        let masks = &self.confinement.masks;
        let (printing, printed_at) = watch::channel(None);
        let supervised = async {
            let mut exit = std::pin::pin!(exit);
            let stopped = tokio::select! {
                exit = &mut exit => return (exit, None),
                reason = tenure.follow(&folder, Some(&mut control)) => released(reason),
                reason = node::timeout(self.task, printed_at) => verdict(RunOutcome::TimedOut, reason),
            };
            control.stop().await;
            (exit.await, Some(stopped))
        };
        let (closing, is_closing) = watch::channel(false);
        // A turn has a session already.
        let reporter = Some(reporter).filter(|_| self.task.kind() != TaskKind::Turn);
        let mut relayed =
            std::pin::pin!(output::relay(stdout, stderr, is_closing, masks, opening, reporter, printing));
        let mut supervised = std::pin::pin!(supervised);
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
        let mut judged = match (exit, stopped) {
            (Exit::Unstartable(error), _) => return Err(error),
            (_, Some(stopped)) => stopped,
            (Exit::Stopped(reason), None) => released(reason),
            (Exit::Killed(how), None) => verdict(RunOutcome::Failed, tails.explain(&how)),
            (Exit::Code(code), None) => Verdict {
                exit_code: Some(code),
                ..self.with_artifacts(self.judge(code, &tails), &workspace.path).await
            },
        };
        if workspace.is_scratch {
            self.add_leftovers(&mut judged, &workspace.path).await;
        }
        workspace.leave();
        Ok(node::with_report(judged, self.task, &tails, &folder, masks))
    }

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

    /// A command that gave its own verdict may have ended in any way after that, and its token is spent.
    async fn has_delivered(&self, judged: &Verdict) -> bool {
        if judged.outcome() == RunOutcome::Completed {
            return true;
        }
        let Ok(run_client) = self.client.with_token(&self.assignment.run_token) else { return false };
        let status = run_client.retrying_for(Duration::ZERO).call(GetStatusRequest {}).await;
        status.is_err_and(|error| error.reason() == Reason::RunOver)
    }

    /// The board leaves a review that ends with no verdict to a person.
    fn needs_verdict(&self) -> bool {
        self.config.requires_verdict && self.task.kind() == TaskKind::Card && !self.task.is_in_review()
    }

    fn judge(&self, code: i32, tails: &Tails) -> Verdict {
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

    async fn with_artifacts(&self, mut judged: Verdict, workspace: &Path) -> Verdict {
        if let Some(handoff) = &mut judged.handoff {
            match self.client.upload_artifacts(&self.assignment.board, self.task, workspace).await {
                Ok(artifacts) => handoff.artifacts = artifacts,
                Err(error) => return verdict(RunOutcome::Failed, error.message),
            }
        }
        judged
    }

    fn launch(&self, folder: &RunFolder, workspace: &Workspace, prompt: &str) -> Result<Launch, String> {
        let (command, takes_input): (Vec<OsString>, _) = match self.task.kind() {
            TaskKind::Probe => {
                let programs = self.config.hello.offer.iter().flat_map(|offer| &offer.programs);
                // The gateway has checked, but it is this host that runs it.
                if !programs.into_iter().any(|program| Some(program) == self.setup.command.first()) {
                    return Err("this worker does not allow its program".to_owned());
                }
                (self.setup.command.iter().map(OsString::from).collect(), false)
            }
            _ => {
                if prompt.len() > ARGUMENT_BYTES && self.config.command.iter().any(|word| word == "{prompt}")
                {
                    return Err(
                        "its prompt is too long for an argument; use {prompt_file} or standard input"
                            .to_owned(),
                    );
                }
                let expand = |word: &OsString| match word.to_str() {
                    Some("{prompt}") => prompt.into(),
                    Some("{prompt_file}") => folder.prompt().into(),
                    _ => word.clone(),
                };
                let command: Vec<_> = self.config.command.iter().map(expand).collect();
                let takes_input = command == self.config.command;
                (command, takes_input)
            }
        };
        let lease = self.assignment.lease.clone().unwrap_or_default();
        let (run, setup) = (lease.run.unwrap_or_default(), self.setup);
        let goal_turns = if setup.goal_turns > 0 { setup.goal_turns.to_string() } else { String::new() };
        let mut own: Vec<(_, OsString)> = vec![
            ("RUNSTEAD_TOKEN", self.assignment.run_token.clone().into()),
            ("RUNSTEAD_TASK", self.task.id.clone().into()),
            ("RUNSTEAD_BOARD", home_board(&self.assignment.board).into()),
            ("RUNSTEAD_RUN", run.number.to_string().into()),
            ("RUNSTEAD_REVIEW", if run.is_review { "1" } else { "" }.into()),
            ("RUNSTEAD_PROFILE", run.profile.into()),
            ("RUNSTEAD_TENANT", self.task.tenant.clone().into()),
            ("RUNSTEAD_SESSION", run.session_id.into()),
            ("RUNSTEAD_WORKSPACE", workspace.path.clone().into()),
            ("RUNSTEAD_BRANCH", workspace.branch.clone().unwrap_or_default().into()),
            ("RUNSTEAD_ATTACHMENTS", folder.attachments().into()),
            ("RUNSTEAD_STEERING_FILE", folder.steering().into()),
            ("RUNSTEAD_MODEL", setup.model.clone().into()),
            ("RUNSTEAD_SKILLS", setup.skills.join(",").into()),
            ("RUNSTEAD_GOAL_TURNS", goal_turns.into()),
            ("PWD", workspace.path.clone().into()),
        ];
        own.extend(node::environment(self.task, &workspace.run_folder.clone().unwrap_or_default(), folder));
        let mut sandbox = self.confinement.for_run(self.config, folder, workspace);
        if sandbox.level == Level::Strict {
            own.push(("TMPDIR", folder.temporary().into()));
        }
        if self.config.is_built_in {
            // The agent is Runstead's own code, and confines each command that it runs.
            own.push((SANDBOX_VARIABLE, sandbox.to_argument()?));
            sandbox = Sandbox::default();
        }
        let mut environment = self.confinement.variables.clone();
        for (name, value) in self.config.environment.iter().cloned().chain(own) {
            if value.is_empty() {
                environment.remove(OsStr::new(name));
            } else {
                environment.insert(name.into(), value);
            }
        }
        let input = takes_input.then(|| folder.prompt());
        Ok(Launch {
            command,
            folder: workspace.path.clone(),
            input,
            sandbox,
            environment,
            lease: Duration::from_millis(lease.lease_ms.into()),
        })
    }
}
