//! The tools `terminal`, which runs a shell command, and `process_manage`, which works with those that run in
//! the background. It also decides which commands a person must approve.

use std::{path::PathBuf, time::Duration};

use runstead_client::{
    Result,
    v1::{Approval, ApprovalChoice, Error},
};
use runstead_tools::kit::merged;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Tool, allow_list,
    needs::Needs,
    processes::{CommandSpec, Process},
};
use crate::{
    agent::Agent,
    calls::{Call, failure},
    cut_middle,
};

/// An exit code from this up means that a signal ended the command.
const SIGNAL_STATUS_BASE: i32 = 128;
/// After a signal has ended a command, the agent waits this long to see whether it is being stopped too.
const OWN_SIGNAL_WITHIN: Duration = Duration::from_secs(1);
const DEFAULT_TIMEOUT_S: u32 = 180;
const LONGEST_TIMEOUT_S: u32 = 3600;

fn time_limit(seconds: Option<u32>) -> Duration {
    Duration::from_secs(seconds.unwrap_or(DEFAULT_TIMEOUT_S).clamp(1, LONGEST_TIMEOUT_S).into())
}

/// The command's exit code, if it has ended, and its output since the last time.
fn take_status(agent: &Agent, process: &Process) -> Value {
    let exit_code = process.exit_code();
    let (output, dropped_bytes) = process.take_output(&agent.run.secrets);
    let size_bytes = output.len() + dropped_bytes;
    let limit_bytes = agent.context.result_bytes() * 2 / 3;
    let mut state = json!({"exit_code": exit_code, "output": cut_middle(&output, limit_bytes)});
    if output.len() > limit_bytes {
        state["truncated"] =
            format!("it printed {size_bytes} bytes; to see the rest, send it to a file and search that")
                .into();
    }
    state
}

/// Runs a shell command in a sandbox. Unless more was granted, it writes only the workspace and $TMPDIR, and
/// has no network. It cannot change git's config or hooks, and in a worktree no stash, tag or other branch.
/// A person may have to approve it. For files, use the file tools.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Terminal {
    command: String,
    /// A folder in the workspace.
    workdir: Option<String>,
    /// In seconds. Default 180, at most 3,600.
    timeout: Option<u32>,
    /// Return at once, with a `session_id` for process_manage. It is ended when you give your answer.
    #[serde(default)]
    background: bool,
    /// What this one command needs beyond the sandbox. A person must approve that.
    #[serde(default)]
    needs: Needs,
}

impl Terminal {
    fn folder(&self, agent: &Agent) -> Result<PathBuf> {
        let folder = agent.run.workspace.readable(self.workdir.as_deref().unwrap_or("."))?;
        if !folder.is_dir() {
            return Err(Error::invalid("`workdir` is not a folder"));
        }
        if self.command.trim().is_empty() {
            return Err(Error::invalid("`command` is empty"));
        }
        Ok(folder)
    }
}

impl Tool for Terminal {
    const NAME: &'static str = "terminal";

    fn approval(&self, agent: &Agent) -> Result<Option<Approval>> {
        let folder = self.folder(agent)?;
        let workspace = &agent.run.workspace;
        // An answer of "always" covers every later call with the same action, so the action names the folder
        // too.
        let action = match workspace.relative(&folder).to_string_lossy().as_ref() {
            "" => self.command.clone(),
            inner => format!("cd '{}'\n{}", inner.replace('\'', r"'\''"), self.command),
        };
        let how = if self.background {
            "in the background".to_owned()
        } else {
            format!("for up to {} s", time_limit(self.timeout).as_secs())
        };
        let description = format!("A command in {}, {how}.", workspace.root().display());
        if let Some(needs) = self.needs.describe(agent.run)? {
            // This is asked each time, whatever the `allow` setting or an earlier answer says.
            return Ok(Some(Approval {
                action: format!("# Beyond the sandbox: {needs}\n{action}"),
                description,
                choices: vec![ApprovalChoice::Once.into()],
                ..Approval::default()
            }));
        }
        if allow_list::allow(&agent.run.setup.settings.allow, &self.command)
            || agent.run.runs_commands_unasked()
        {
            return Ok(None);
        }
        let description = match agent.run.sandbox.shortfall() {
            Some(shortfall) => format!("{description} {shortfall}"),
            None => description,
        };
        Ok(Some(Approval { action, description, ..Approval::default() }))
    }

    async fn run(self, agent: &Agent<'_>, _: &mut Call) -> Result<Value> {
        let run = agent.run;
        let limit = time_limit(self.timeout);
        let spec = CommandSpec {
            command: &self.command,
            folder: &self.folder(agent)?,
            is_background: self.background,
            grants: self.needs.grants(run)?,
        };
        let process = run.processes.start(run, &agent.conversation.held_turn.session_id, spec)?;
        if self.background {
            return Ok(json!({"session_id": process.id}));
        }
        let outcome = if !process.wait(limit).await {
            process.kill().await;
            failure(
                "timed_out",
                format!("it was stopped after {} s", limit.as_secs()),
                "Give it a longer `timeout`, or run it in the background.",
            )
        } else if let Some(code) = process.exit_code().filter(|code| *code != 0) {
            // A worker that is stopping sends SIGTERM to the agent and its commands together. The pause lets
            // the agent notice its own signal first, so that an interrupted call is not recorded as a failed
            // one.
            if code >= SIGNAL_STATUS_BASE {
                tokio::time::sleep(OWN_SIGNAL_WITHIN).await;
            }
            failure(
                "command_failed",
                format!("it exited with {code}"),
                "Read its output. If the sandbox refused something that it must have, call again with `needs`.",
            )
        } else {
            json!({})
        };
        Ok(merged(outcome, take_status(agent, &process)))
    }
}

/// Works with the commands that you started in the background.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Manage {
    /// Lists them.
    List {},
    /// Gives its new output, and its `exit_code` once it has ended.
    Poll { session_id: String },
    /// The same, once it has ended or after `timeout` seconds.
    Wait { session_id: String, timeout: Option<u32> },
    /// Ends it.
    Kill { session_id: String },
    /// Sends `data` and a line break to its input.
    Submit { session_id: String, data: String },
}

fn list_row(process: &Process) -> Value {
    json!({"session_id": process.id, "command": process.command, "exit_code": process.exit_code()})
}

impl Tool for Manage {
    const NAME: &'static str = "process_manage";

    fn is_repeatable(&self) -> bool {
        matches!(self, Self::List {} | Self::Poll { .. } | Self::Wait { .. })
    }

    /// Input to a shell or an interpreter is as good as a command.
    fn approval(&self, agent: &Agent) -> Result<Option<Approval>> {
        let Self::Submit { session_id, data } = self else { return Ok(None) };
        let process = agent.run.processes.get(session_id)?;
        let action = format!("{} <<INPUT\n{data}\nINPUT", process.command);
        if process.is_beyond_sandbox {
            let description = "Input for a running command that has more than the sandbox allows.".to_owned();
            let choices = vec![ApprovalChoice::Once.into()];
            return Ok(Some(Approval { action, description, choices, ..Approval::default() }));
        }
        if allow_list::allow_everything(&agent.run.setup.settings.allow) || agent.run.runs_commands_unasked()
        {
            return Ok(None);
        }
        let description = "Input for a command that is running.".to_owned();
        Ok(Some(Approval { action, description, ..Approval::default() }))
    }

    async fn run(self, agent: &Agent<'_>, _: &mut Call) -> Result<Value> {
        let processes = &agent.run.processes;
        let process = match self {
            Self::List {} => {
                let rows: Value = processes.all().iter().map(|process| list_row(process)).collect();
                return Ok(json!({"processes": rows}));
            }
            Self::Poll { session_id } => processes.get(&session_id)?,
            Self::Wait { session_id, timeout } => {
                let process = processes.get(&session_id)?;
                process.wait(time_limit(timeout)).await;
                process
            }
            Self::Kill { session_id } => {
                let process = processes.get(&session_id)?;
                process.kill().await;
                process
            }
            Self::Submit { session_id, data } => {
                let process = processes.get(&session_id)?;
                process.write(&(data + "\n")).await?;
                process
            }
        };
        Ok(take_status(agent, &process))
    }
}
