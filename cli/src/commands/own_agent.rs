//! The agent that `serve` runs as its child, on a tether, so that it ends when the gateway does.

use std::{process::Stdio, time::Duration};

use anyhow::{Context, Result};
use runstead_agent::Settings;
use runstead_sandbox::Sandbox;
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use crate::{helper, sandbox::Choice};

const RESTART_AFTER: Duration = Duration::from_secs(2);

fn start(settings: &Settings, choice: Choice) -> Result<Child> {
    // The agent is Runstead's own code, and confines the commands that it runs.
    let tether = helper::tether(&Sandbox::default())?;
    let agent = helper::command_line("agent")?;
    let mut command = Command::new(&tether[0]);
    command.args(&tether[1..]).args(agent).arg("--json");
    command.args([format!("--base-url={}", settings.base_url), format!("--model={}", settings.model)]);
    if choice.no_sandbox {
        command.arg("--no-sandbox");
    }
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

/// What it reports goes to the gateway's log.
async fn relay(child: &mut Child) {
    let Some(mut lines) = child.stdout.take().map(|output| BufReader::new(output).lines()) else { return };
    while let Ok(Some(line)) = lines.next_line().await {
        let report: serde_json::Value = serde_json::from_str(&line).unwrap_or_default();
        let text = |key: &str| report[key].as_str().unwrap_or_default();
        match text("error") {
            "" if text("news").is_empty() => {
                tracing::debug!(id = text("id"), status = text("status"), "the agent reports")
            }
            "" => tracing::info!(id = text("id"), news = text("news"), "the agent triaged"),
            error => tracing::warn!(id = text("id"), error, "the agent's work did not finish"),
        }
    }
}

/// Keeps one running until `stop`, and lets it give its runs back first.
pub async fn keep(settings: Option<Settings>, choice: Choice, stop: impl Future<Output = ()>) {
    let mut stop = std::pin::pin!(stop);
    let Some(settings) = settings else { return stop.await };
    loop {
        match start(&settings, choice) {
            Ok(mut child) => {
                let _tether = child.stdin.take();
                let is_stopping = tokio::select! {
                    () = relay(&mut child) => false,
                    () = &mut stop => true,
                };
                child.id().and_then(|id| Pid::from_raw(id as i32)).map(|id| kill_process(id, Signal::TERM));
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
