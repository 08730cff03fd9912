//! One run, from its assignment to its verdict.

use std::{ffi::OsString, path::Path, sync::Arc, time::Duration};

use runstead_client::{Client, Job, Reporter, v1::*};
use runstead_proto::home_board;
use tokio::sync::watch;

use crate::{
    Config,
    files::RunFolder,
    node,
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
    let run = Run { client: &client, config: &config, assignment: &assignment, task: &task, setup: &setup };
    let verdict = run
        .attempt(&mut tenure, &mut reporter)
        .await
        .unwrap_or_else(|error| verdict(RunOutcome::SpawnFailed, error));
    let (outcome, error, status) =
        (verdict.outcome(), verdict.error.clone(), reporter.finish(verdict).await.ok());
    if status.is_some_and(TaskStatus::is_finished) && !task.is_owned() {
        Workspace::remove_scratch(&config, &assignment.board, &task.id).await;
    }
    Ended { assignment, outcome, error, status }
}

struct Run<'a> {
    client: &'a Client,
    config: &'a Config,
    assignment: &'a Assignment,
    task: &'a Task,
    setup: &'a TaskSetup,
}

impl Run<'_> {
    /// `Err` says why the command could not be started.
    async fn attempt(&self, tenure: &mut Tenure, reporter: &mut Reporter) -> Result<Verdict, String> {
        let (folder, released) =
            (RunFolder::create(&self.config.workspaces)?, |reason| verdict(RunOutcome::Released, reason));
        let instructions = if self.task.is_owned() || self.config.is_built_in {
            String::new()
        } else {
            self.instructions(&folder)
        };
        let prompt = format!("{}{instructions}", self.assignment.prompt);
        let prepared = async {
            folder.fill(self.client, self.assignment, &prompt).await?;
            Workspace::prepare(self.config, &self.assignment.board, self.task).await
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
        let secrets = [self.assignment.run_token.as_str(), &self.config.token];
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
            std::pin::pin!(output::relay(stdout, stderr, is_closing, secrets, opening, reporter, printing));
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
        let judged = match (exit, stopped) {
            (Exit::Unstartable(error), _) => return Err(error),
            (_, Some(stopped)) => stopped,
            (Exit::Stopped(reason), None) => released(reason),
            (Exit::Killed(how), None) => verdict(RunOutcome::Failed, tails.explain(&how)),
            (Exit::Code(code), None) => Verdict {
                exit_code: Some(code),
                ..self.with_artifacts(self.judge(code, &tails), &workspace.path).await
            },
        };
        workspace.leave();
        Ok(node::with_report(judged, self.task, &tails, &folder, secrets))
    }

    fn judge(&self, code: i32, tails: &Tails) -> Verdict {
        match code {
            0 if self.config.requires_verdict && self.task.kind() == TaskKind::Card => verdict(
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
        let mut environment = vec![
            ("RUNSTEAD_TOKEN", self.assignment.run_token.clone().into()),
            ("RUNSTEAD_TASK", self.task.id.clone().into()),
            ("RUNSTEAD_BOARD", home_board(&self.assignment.board).into()),
            ("RUNSTEAD_RUN", run.number.to_string().into()),
            ("RUNSTEAD_REVIEW", if run.is_review { "1" } else { "" }.into()),
            ("RUNSTEAD_PROFILE", run.profile.into()),
            ("RUNSTEAD_TENANT", self.task.tenant.clone().into()),
            ("RUNSTEAD_SESSION", run.session_id.into()),
            ("RUNSTEAD_WORKSPACE", workspace.path.clone().into()),
            ("RUNSTEAD_BRANCH", workspace.branch.clone().into()),
            ("RUNSTEAD_ATTACHMENTS", folder.attachments().into()),
            ("RUNSTEAD_STEERING_FILE", folder.steering().into()),
            ("RUNSTEAD_MODEL", setup.model.clone().into()),
            ("RUNSTEAD_SKILLS", setup.skills.join(",").into()),
            ("RUNSTEAD_GOAL_TURNS", goal_turns.into()),
            ("PWD", workspace.path.clone().into()),
        ];
        environment.extend(node::environment(self.task, &workspace.run_folder, folder));
        let input = takes_input.then(|| folder.prompt());
        Ok(Launch {
            command,
            folder: workspace.path.clone(),
            input,
            environment,
            lease: Duration::from_millis(lease.lease_ms.into()),
        })
    }

    /// What only this kind of worker can tell the agent.
    fn instructions(&self, folder: &RunFolder) -> String {
        let id = &self.task.id;
        let is_review = self.task.is_in_review();
        let mut lines = vec![match (self.config.requires_verdict, is_review) {
            (true, false) => {
                format!("When you are done, you must run `runstead task complete {id} --summary TEXT`.")
            }
            (true, true) => {
                format!("To approve the work, you must run `runstead task approve {id} --summary TEXT`.")
            }
            (false, false) => "When you are done, print your result and exit.".to_owned(),
            (false, true) => "To approve the work, print your remarks and exit.".to_owned(),
        }];
        lines.push(match is_review {
            true => format!("To send it back, run `runstead task request-changes {id} REASON`."),
            false => {
                format!("To have it reviewed first, run `runstead task request-review {id} --summary TEXT`.")
            }
        });
        lines.push(format!("If you need an answer to go on, run `runstead task block {id} QUESTION --kind needs_input` and exit."));
        lines.push(format!(
            "Messages sent to you while you work are added to {}",
            folder.steering().display()
        ));
        if !self.assignment.attachments.is_empty() {
            lines.push(format!("The attachments are in {}", folder.attachments().display()));
        }
        lines.iter().fold("\n## How to finish\n\n".to_owned(), |text, line| text + "- " + line + "\n")
    }
}
