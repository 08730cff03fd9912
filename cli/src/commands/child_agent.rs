//! Runs `runstead agent` as a child of `runstead serve`, and restarts it if it ends. The child's standard
//! input is a pipe from the gateway, and the child ends when that closes, so it never outlives the gateway.

use std::{process::Stdio, time::Duration};

use anyhow::{Context, Result};
use runstead_agent::Settings;
use runstead_sandbox::Sandbox;

use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use crate::{helper, sandbox::SandboxFlags};

const RESTART_AFTER: Duration = Duration::from_secs(2);

/// Starts the agent under the tether, a helper process that ends the agent when its standard input closes.
fn start(settings: &Settings, sandbox_flags: SandboxFlags) -> Result<Child> {
    // The agent gets no sandbox, because it is Runstead's own code and confines the commands that it runs.
    let tether = helper::tether(&Sandbox::default())?;
    let agent = helper::command_line("agent")?;
    let mut command = Command::new(&tether[0]);
    command.args(&tether[1..]).args(agent).arg("--json");
    command.args([format!("--base-url={}", settings.base_url), format!("--model={}", settings.model)]);
    if sandbox_flags.no_sandbox {
        command.arg("--no-sandbox");
    }
    // The agent must find this gateway through the data folder, and must not inherit the gateway's secrets.
    for name in ["RUNSTEAD_ADDR", "RUNSTEAD_TOKEN", "RUNSTEAD_VAULT_KEY", "RUNSTEAD_STORE", "PGPASSWORD"] {
        command.env_remove(name);
    }
    command
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .context("no process could be started")
}

/// A line of `runstead agent --json`. Each kind of line has only some of these keys.
#[derive(Default, serde::Deserialize)]
#[serde(default)]
struct Report {
    id: String,
    status: String,
    news: String,
    error: String,
}

/// Writes what the agent reports to the gateway's log, until its output closes.
async fn relay(child: &mut Child) {
    let Some(stdout) = child.stdout.take() else { return };
    let mut lines = BufReader::new(stdout).lines();
    while let Ok(Some(line)) = lines.next_line().await {
        let Ok(Report { id, status, news, error }) = serde_json::from_str(&line) else { continue };
        if !error.is_empty() {
            tracing::warn!(id, error, "the agent's work did not finish");
        } else if !news.is_empty() {
            tracing::info!(id, news, "the agent triaged");
        } else {
            tracing::debug!(id, status, "the agent reports");
        }
    }
}

/// Keeps the agent running until `stop`, and then waits while the agent returns its unfinished tasks to the
/// gateway. With no settings there is no agent, and this only waits for `stop`.
pub async fn supervise(
    settings: Option<Settings>,
    sandbox_flags: SandboxFlags,
    stop: impl Future<Output = ()>,
) {
    let mut stop = std::pin::pin!(stop);
    let Some(settings) = settings else { return stop.await };
    loop {
        match start(&settings, sandbox_flags) {
            Ok(mut child) => {
                // `Child::wait` closes the child's standard input, which would end the agent before it has
                // returned its tasks. So the pipe is taken out, and kept open.
                let _open_stdin = child.stdin.take();
                let is_stopping = tokio::select! {
                    () = relay(&mut child) => false,
                    () = &mut stop => true,
                };
                helper::terminate(&child);
                let code = child.wait().await.ok().and_then(|status| status.code());
                if is_stopping {
                    return;
                }
                tracing::warn!(code, "the agent ended, and will be started again");
            }
            Err(error) => tracing::warn!("the agent will be tried again: {error:#}"),
        }
        if tokio::time::timeout(RESTART_AFTER, &mut stop).await.is_ok() {
            return;
        }
    }
}
