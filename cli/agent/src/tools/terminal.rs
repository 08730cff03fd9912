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
    Tool,
    needs::Needs,
    processes::{Order, Process},
    rules,
};
use crate::{
    agent::Agent,
    calls::{Call, failure},
    clip,
};

const SIGNALLED: i32 = 128;
const OWN_SIGNAL_WITHIN: Duration = Duration::from_secs(1);
const USUAL_TIMEOUT_S: u32 = 180;
const LONGEST_TIMEOUT_S: u32 = 3600;

fn limit(seconds: Option<u32>) -> Duration {
    Duration::from_secs(seconds.unwrap_or(USUAL_TIMEOUT_S).clamp(1, LONGEST_TIMEOUT_S).into())
}

fn state(agent: &Agent, process: &Process) -> Value {
    let exit_code = process.exit_code();
    let (output, dropped_bytes) = process.take_output(&agent.host.secrets);
    let size_bytes = output.len() + dropped_bytes;
    let limit_bytes = agent.context.result_bytes() * 2 / 3;
    let mut state = json!({"exit_code": exit_code, "output": clip(&output, limit_bytes)});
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
        let folder = agent.host.workspace.readable(self.workdir.as_deref().unwrap_or("."))?;
        match (folder.is_dir(), self.command.trim().is_empty()) {
            (false, _) => Err(Error::invalid("`workdir` is not a folder")),
            (_, true) => Err(Error::invalid("`command` is empty")),
            _ => Ok(folder),
        }
    }
}

impl Tool for Terminal {
    const NAME: &'static str = "terminal";

    fn approval(&self, agent: &Agent) -> Result<Option<Approval>> {
        let (folder, workspace) = (self.folder(agent)?, &agent.host.workspace);
        // A grant is for the action, so that has the folder too.
        let action = match workspace.relative(&folder).to_string_lossy().as_ref() {
            "" => self.command.clone(),
            inner => format!("cd '{}'\n{}", inner.replace('\'', r"'\''"), self.command),
        };
        let how = if self.background {
            "in the background".to_owned()
        } else {
            format!("for up to {} s", limit(self.timeout).as_secs())
        };
        let description = format!("A command in {}, {how}.", workspace.root().display());
        if let Some(needs) = self.needs.describe(agent.host)? {
            // No rule and no standing grant covers this.
            return Ok(Some(Approval {
                action: format!("# Beyond the sandbox: {needs}\n{action}"),
                description: format!("{description} It asks for more than the sandbox allows: {needs}."),
                choices: vec![ApprovalChoice::Once.into()],
                ..Approval::default()
            }));
        }
        if rules::allow(&agent.host.setup.settings.allow, &self.command) || agent.host.runs_commands_unasked()
        {
            return Ok(None);
        }
        let description = match agent.host.sandbox.shortfall() {
            Some(shortfall) => format!("{description} {shortfall}"),
            None => description,
        };
        Ok(Some(Approval { action, description, ..Approval::default() }))
    }

    async fn run(self, agent: &Agent<'_>, _: &mut Call) -> Result<Value> {
        let (host, limit) = (agent.host, limit(self.timeout));
        let order = Order {
            command: &self.command,
            folder: &self.folder(agent)?,
            takes_input: self.background,
            grants: self.needs.grants(host)?,
        };
        let process = host.processes.start(host, &agent.conversation.hold.session_id, order)?;
        if self.background {
            return Ok(json!({"session_id": process.id}));
        }
        let verdict = if !process.wait(limit).await {
            process.kill().await;
            failure(
                "timed_out",
                format!("it was stopped after {} s", limit.as_secs()),
                "Give it a longer `timeout`, or run it in the background.",
            )
        } else if let Some(code) = process.exit_code().filter(|code| *code != 0) {
            // A worker that stops signals the agent and its commands together. The agent's own
            // signal must win, or a call that was cut short is logged as one that failed.
            if code >= SIGNALLED {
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
        Ok(merged(verdict, state(agent, &process)))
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

impl Tool for Manage {
    const NAME: &'static str = "process_manage";

    fn is_repeatable(&self) -> bool {
        matches!(self, Self::List {} | Self::Poll { .. } | Self::Wait { .. })
    }

    /// Input to a shell or an interpreter is as good as a command.
    fn approval(&self, agent: &Agent) -> Result<Option<Approval>> {
        let Self::Submit { session_id, data } = self else { return Ok(None) };
        let process = agent.host.processes.get(session_id)?;
        let action = format!("{} <<INPUT\n{data}\nINPUT", process.command);
        if process.is_beyond_sandbox {
            let description = "Input for a running command that has more than the sandbox allows.".to_owned();
            let choices = vec![ApprovalChoice::Once.into()];
            return Ok(Some(Approval { action, description, choices, ..Approval::default() }));
        }
        if rules::allow_everything(&agent.host.setup.settings.allow) || agent.host.runs_commands_unasked() {
            return Ok(None);
        }
        let description = "Input for a command that is running.".to_owned();
        Ok(Some(Approval { action, description, ..Approval::default() }))
    }

    async fn run(self, agent: &Agent<'_>, _: &mut Call) -> Result<Value> {
        let processes = &agent.host.processes;
        let (Self::Poll { session_id }
        | Self::Wait { session_id, .. }
        | Self::Kill { session_id }
        | Self::Submit { session_id, .. }) = &self
        else {
            let row = |process: std::rc::Rc<Process>| json!({"session_id": process.id, "command": process.command, "exit_code": process.exit_code()});
            return Ok(json!({"processes": processes.all().into_iter().map(row).collect::<Value>()}));
        };
        let process = processes.get(session_id)?;
        match self {
            Self::Wait { timeout, .. } => drop(process.wait(limit(timeout)).await),
            Self::Kill { .. } => process.kill().await,
            Self::Submit { data, .. } => process.write(&(data + "\n")).await?,
            Self::List {} | Self::Poll { .. } => {}
        }
        Ok(state(agent, &process))
    }
}
