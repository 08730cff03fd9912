//! Runs the commands that `[[agent.hooks]]` configures around a tool call. Each reads a JSON object about the
//! call. One that runs before the call or just after it may print an object to change what happens.

use std::{process::Stdio, time::Duration};

use runstead_proto::{limits::MIB, prefix, text::decode, tool_matches};
use runstead_tools::kit::Object;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

use super::{Call, EarlyResult, failure};
use crate::{
    agent::Agent,
    run_context,
    settings::{Hook, Stage},
};

const DEFAULT_TIMEOUT_MS: u32 = 10_000;
const OUTPUT_BYTES: usize = 8 * MIB;
const ERROR_BYTES: usize = 400;

/// What a hook that runs before the call may print.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct OnRequest {
    arguments: Option<Object>,
    /// Why the call must not run.
    block: Option<String>,
    /// Why a person must approve it.
    ask: Option<String>,
    /// The result to give in place of running it.
    result: Option<Value>,
}

/// What a hook that runs just after the call may print, to replace its result.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct OnExecution {
    result: Option<Value>,
}

async fn read(pipe: Option<impl AsyncRead + Unpin>) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe {
        pipe.take(OUTPUT_BYTES as u64).read_to_end(&mut bytes).await?;
    }
    Ok(bytes)
}

impl Agent<'_> {
    fn hooks(&self, stage: Stage, name: &str) -> Vec<&Hook> {
        let is_meant = |hook: &&Hook| {
            hook.at == stage
                && (hook.tools.is_empty() || hook.tools.iter().any(|entry| tool_matches(entry, name)))
        };
        self.run.setup.settings.hooks.iter().filter(is_meant).collect()
    }

    /// Runs one hook, and returns what it printed. It runs in the data folder, where the model cannot have
    /// planted anything.
    async fn run_hook(&self, hook: &Hook, call: &Call, result: Option<&Value>) -> Result<Vec<u8>, String> {
        let input = json!({
            "at": hook.at,
            "session_id": self.conversation.held_turn.session_id,
            "profile": self.run.task.assignee,
            "workspace": self.run.workspace.root().to_string_lossy(),
            "tool_call_id": call.progress.tool_call_id,
            "tool": call.name(),
            "arguments": call.arguments,
            "result": result,
            "duration_ms": call.started.map(|started| started.elapsed().as_millis() as u64),
        });
        let (program, arguments) = hook.command.split_first().ok_or("its command is empty")?;
        let mut command = run_context::command(program);
        command.args(arguments).current_dir(&self.run.setup.data_folder).kill_on_drop(true);
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = spawned.map_err(|cause| format!("{program} cannot be run: {cause}"))?;
        let stdin = child.stdin.take();
        let stdout = child.stdout.take();
        let stderr = child.stderr.take();
        // A hook need not read its input, so a write that fails is no error.
        let writing = async { stdin?.write_all(format!("{input}\n").as_bytes()).await.ok() };
        let limit_ms = hook.timeout_ms.unwrap_or(DEFAULT_TIMEOUT_MS);
        let all = async { tokio::join!(writing, read(stdout), read(stderr), child.wait()) };
        let ended = tokio::time::timeout(Duration::from_millis(limit_ms.into()), all).await;
        let (_, printed, errors, status) = ended.map_err(|_| format!("{program} took over {limit_ms} ms"))?;
        let lost = |cause| format!("{program} was lost: {cause}");
        let status = status.map_err(lost)?;
        if !status.success() {
            let errors = self.run.secrets.mask(String::from_utf8_lossy(&errors.map_err(lost)?).trim());
            return Err(format!("{program} ended with {status}: {}", prefix(&errors, ERROR_BYTES)));
        }
        printed.map_err(lost)
    }

    /// Runs one hook, and parses what it printed as JSON. No output counts as an empty object.
    async fn ask_hook<T: DeserializeOwned>(
        &self,
        hook: &Hook,
        call: &Call,
        result: Option<&Value>,
    ) -> Result<T, String> {
        let printed = self.run_hook(hook, call, result).await?;
        let what = format!("the output of {}", hook.command[0]);
        let printed = decode(&what, &printed).map_err(|error| error.message)?;
        let printed = printed.trim();
        serde_json::from_str(if printed.is_empty() { "{}" } else { printed })
            .map_err(|cause| format!("{} printed something else: {cause}", hook.command[0]))
    }

    /// Runs the `tool_request` hooks, and gives the first reason that one has for asking a person. A hook
    /// that fails blocks the call.
    pub(super) async fn before_call(&self, call: &mut Call) -> Result<Option<String>, EarlyResult> {
        let mut reason_to_ask = None;
        for hook in self.hooks(Stage::ToolRequest, call.name()) {
            let broken = |why| {
                EarlyResult(failure(
                    "middleware_failed",
                    format!("it did not run, since {why}"),
                    "Tell a person: the middleware needs attention.",
                ))
            };
            match self.ask_hook(hook, call, None).await.map_err(broken)? {
                OnRequest { block: Some(why), .. } => {
                    return Err(EarlyResult(failure("blocked", why, "Go on without it.")));
                }
                OnRequest { result: Some(result), .. } => return Err(EarlyResult(result)),
                OnRequest { arguments, ask, .. } => {
                    if let Some(arguments) = arguments {
                        call.arguments = arguments;
                    }
                    reason_to_ask = reason_to_ask.or(ask);
                }
            }
        }
        Ok(reason_to_ask)
    }

    /// Runs the `tool_execution` hooks. If one fails the result is withheld, since the hook may have been
    /// there to remove something from it.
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

    /// Runs the `post_tool_call` hooks, which only observe.
    pub(super) async fn after_call(&self, call: &Call, result: &Value) {
        for hook in self.hooks(Stage::PostToolCall, call.name()) {
            if let Err(why) = self.run_hook(hook, call, Some(result)).await {
                crate::print_progress(format_args!("a post-call hook failed: {why}"));
            }
        }
    }
}
