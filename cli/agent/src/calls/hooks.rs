//! Middleware and hooks: configured commands that read a JSON object and may print one.

use std::{process::Stdio, time::Duration};

use runstead_proto::{limits::MIB, prefix, tool_matches};
use runstead_tools::kit::Object;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

use super::{Call, Instead, failure};
use crate::{
    agent::Agent,
    host,
    settings::{Hook, Stage},
};

const USUAL_TIMEOUT_MS: u32 = 10_000;
const OUTPUT_BYTES: usize = 8 * MIB;
const ERROR_BYTES: usize = 400;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct OnRequest {
    arguments: Option<Object>,
    /// Why the call must not run.
    block: Option<String>,
    /// Why a person must approve it.
    ask: Option<String>,
    /// In place of running it.
    result: Option<Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct OnExecution {
    result: Option<Value>,
}

async fn read(pipe: Option<impl AsyncRead + Unpin>) -> String {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe {
        drop(pipe.take(OUTPUT_BYTES as u64).read_to_end(&mut bytes).await);
    }
    String::from_utf8_lossy(&bytes).trim_start_matches('\u{FEFF}').trim().to_owned()
}

impl Agent<'_> {
    fn hooks(&self, stage: Stage, name: &str) -> Vec<&Hook> {
        let is_meant = |hook: &&Hook| {
            hook.at == stage
                && (hook.tools.is_empty() || hook.tools.iter().any(|entry| tool_matches(entry, name)))
        };
        self.host.setup.settings.hooks.iter().filter(is_meant).collect()
    }

    /// Gives what it printed. It runs in the data folder, where the model cannot have planted anything.
    async fn run_hook(&self, hook: &Hook, call: &Call, result: Option<&Value>) -> Result<String, String> {
        let input = json!({
            "at": hook.at,
            "session_id": self.conversation.hold.session_id,
            "profile": self.host.task.assignee,
            "workspace": self.host.workspace.root().to_string_lossy(),
            "tool_call_id": call.progress.tool_call_id,
            "tool": call.name(),
            "arguments": call.arguments,
            "result": result,
            "duration_ms": call.started.map(|started| started.elapsed().as_millis() as u64),
        });
        let (program, arguments) = hook.command.split_first().ok_or("its command is empty")?;
        let mut command = host::command(program);
        command.args(arguments).current_dir(&self.host.setup.data_folder).kill_on_drop(true);
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = spawned.map_err(|cause| format!("{program} cannot be run: {cause}"))?;
        let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let writing = async { stdin?.write_all(format!("{input}\n").as_bytes()).await.ok() };
        let limit_ms = hook.timeout_ms.unwrap_or(USUAL_TIMEOUT_MS);
        let all = async { tokio::join!(writing, read(stdout), read(stderr), child.wait()) };
        let ended = tokio::time::timeout(Duration::from_millis(limit_ms.into()), all).await;
        match ended.map_err(|_| format!("{program} took over {limit_ms} ms"))? {
            (_, printed, _, Ok(status)) if status.success() => Ok(printed),
            (_, _, errors, Ok(status)) => Err(format!(
                "{program} ended with {status}: {}",
                prefix(&self.host.secrets.mask(&errors), ERROR_BYTES)
            )),
            (.., Err(cause)) => Err(format!("{program} was lost: {cause}")),
        }
    }

    async fn ask_hook<T: DeserializeOwned>(
        &self,
        hook: &Hook,
        call: &Call,
        result: Option<&Value>,
    ) -> Result<T, String> {
        let printed = self.run_hook(hook, call, result).await?;
        serde_json::from_str(if printed.is_empty() { "{}" } else { &printed })
            .map_err(|cause| format!("{} printed something else: {cause}", hook.command[0]))
    }

    /// Gives the reason why a person must approve the call, if one has any. One that fails blocks the call.
    pub(super) async fn before_call(&self, call: &mut Call) -> Result<Option<String>, Instead> {
        let mut reason_to_ask = None;
        for hook in self.hooks(Stage::ToolRequest, call.name()) {
            let broken = |why| {
                Instead(failure(
                    "middleware_failed",
                    format!("it did not run, since {why}"),
                    "Tell a person: the middleware needs attention.",
                ))
            };
            match self.ask_hook(hook, call, None).await.map_err(broken)? {
                OnRequest { block: Some(why), .. } => {
                    return Err(Instead(failure("blocked", why, "Go on without it.")));
                }
                OnRequest { result: Some(result), .. } => return Err(Instead(result)),
                OnRequest { arguments, ask, .. } => {
                    call.arguments = arguments.unwrap_or_else(|| std::mem::take(&mut call.arguments));
                    reason_to_ask = reason_to_ask.or(ask);
                }
            }
        }
        Ok(reason_to_ask)
    }

    /// One that fails withholds the result, which it may have been there to clean.
    pub(super) async fn after_execution(&self, call: &Call, mut result: Value) -> Value {
        for hook in self.hooks(Stage::ToolExecution, call.name()) {
            match self.ask_hook::<OnExecution>(hook, call, Some(&result)).await {
                Ok(answer) => result = answer.result.unwrap_or(result),
                Err(why) => {
                    let error = format!("it ran, but its result is withheld, since {why}");
                    return failure(
                        "middleware_failed",
                        error,
                        "Do not call it again. Tell a person: the middleware needs attention.",
                    );
                }
            }
        }
        result
    }

    pub(super) async fn after_call(&self, call: &Call, result: &Value) {
        for hook in self.hooks(Stage::PostToolCall, call.name()) {
            if let Err(why) = self.run_hook(hook, call, Some(result)).await {
                crate::tell(format_args!("a post-call hook failed: {why}"));
            }
        }
    }
}
