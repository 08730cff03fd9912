//! Takes one tool call from the model's request to its result in the session. The steps are: find the tool
//! and convert the arguments, run the request hooks, ask for approval, run the tool, run the hooks on its
//! result, and record that. The gateway's statistics of tools come from the recorded results.

mod approval;
mod coerce;
mod gateway;
mod hooks;

use std::{
    collections::{BTreeMap, HashSet},
    time::Instant,
};

use runstead_client::v1::{self, *};
use runstead_proto::{limits::KIB, prefix};
use runstead_tools::{
    Toolbox,
    kit::{Object, merged, no_such_tool, refusal, within},
};
use serde_json::{Value, json};

use crate::{
    agent::Agent,
    conversation::call_in_turn,
    cut_middle, print_progress,
    tools::{self, Prepared, bridge},
};

/// The most of a call's changed arguments that is saved with its progress.
const SAVED_BYTES: usize = 16 * KIB;
/// The limit for a name, or for a line of progress.
const SHORT_TEXT_BYTES: usize = 160;
/// The length of an id that is made up for a call. One provider takes only this length.
const ID_CHARS: usize = 9;
const CHECK_FIRST: &str = "Find out whether it took effect before you call it again.";

/// What is known of a call that has no result, and will not be made.
pub enum AbandonReason {
    /// It had begun when its turn was interrupted.
    Interrupted,
    /// Its turn was interrupted before it began.
    NotRun,
    /// It had a result, which a rewind took away.
    Rewound,
    /// Nothing is known, as in a fork or an import that ends with the call.
    Unrecorded,
}

/// A call under way.
pub struct Call {
    /// What is saved in the session, so that another agent can take the call over.
    pub progress: ToolProgress,
    /// These go on the message that has the call's result.
    pub attributes: BTreeMap<String, String>,
    arguments: Object,
    started: Option<Instant>,
}

/// The kind of tool that a call goes to.
enum Target {
    /// A tool that works on the agent's own host.
    Local(&'static tools::Entry),
    /// A tool that works on the gateway's state. `runstead mcp` serves the same ones.
    Gateway,
    /// A tool of a connected MCP server.
    Mcp(v1::Tool),
}

/// The result of a call that ends before its tool runs, as when it is refused.
struct EarlyResult(Value);

impl From<Error> for EarlyResult {
    fn from(error: Error) -> Self {
        Self(refusal(&error))
    }
}

/// The result that the model gets for a call that failed.
pub fn failure(code: &str, error: impl Into<String>, next_action: &str) -> Value {
    json!({"ok": false, "error": error.into(), "error_code": code, "next_action": next_action})
}

fn outcome_unknown(why: &str) -> Value {
    failure("outcome_unknown", format!("{why} while this call ran, so its outcome is unknown"), CHECK_FIRST)
}

/// Splits each batch of calls, so that every call is recorded by itself, and gives each an id that no other
/// call in the conversation has.
pub fn separate(calls: Vec<ToolCall>, earlier: &[Message]) -> Vec<ToolCall> {
    let earlier_calls = earlier.iter().flat_map(|message| &message.tool_calls);
    let mut taken_ids: HashSet<_> = earlier_calls.map(|call| call.id.clone()).collect();
    let mut calls: Vec<_> = calls.into_iter().flat_map(bridge::split).collect();
    for call in &mut calls {
        while call.id.is_empty() || taken_ids.contains(&call.id) {
            call.id = uuid::Uuid::now_v7().simple().to_string().split_off(32 - ID_CHARS);
        }
        taken_ids.insert(call.id.clone());
    }
    calls
}

impl Call {
    fn new(asked: &ToolCall, progress: Option<ToolProgress>) -> Self {
        let fresh = || ToolProgress {
            tool_call_id: asked.id.clone(),
            tool_name: asked.name.clone(),
            ..Default::default()
        };
        Self {
            progress: progress.unwrap_or_else(fresh),
            attributes: BTreeMap::new(),
            arguments: Object::new(),
            started: None,
        }
    }

    fn name(&self) -> &str {
        &self.progress.tool_name
    }

    /// The tool's name and its arguments, as a person is shown them.
    fn text(&self) -> String {
        format!("{} {}", self.name(), Value::from(self.arguments.clone()))
    }
}

impl Target {
    fn prepare(&self, arguments: &Object) -> Result<Option<Box<dyn Prepared>>, Error> {
        match self {
            Self::Local(entry) => entry.prepare(arguments.clone()).map(Some),
            _ => Ok(None),
        }
    }

    /// Whether a call that may have run can be made again.
    fn is_repeatable(&self, call: &Call) -> bool {
        let arguments = match call.progress.changed_arguments.as_str() {
            "" => Some(call.arguments.clone()),
            changed => serde_json::from_str(changed).ok(),
        };
        arguments.is_some_and(|arguments| match self {
            Self::Local(entry) => entry.prepare(arguments).is_ok_and(|tool| tool.is_repeatable()),
            Self::Gateway => {
                Toolbox::only_reads(call.name(), &arguments) || !call.progress.awaited_id.is_empty()
            }
            Self::Mcp(tool) => tool.read_only,
        })
    }
}

impl Agent<'_> {
    /// Makes the call, and records its result. `progress` is how far an earlier agent came with it.
    pub async fn call(&mut self, asked: ToolCall, progress: Option<ToolProgress>) -> Result<(), Error> {
        let mut call = Call::new(&asked, progress);
        let result = self.execute(&asked, &mut call).await.unwrap_or_else(|EarlyResult(result)| result);
        let result = self.bounded(result);
        self.after_call(&call, &result).await;
        self.record(call, &result).await
    }

    /// Records a result for a call of a turn that was closed, without making the call: whoever closed the
    /// turn did not want it to run.
    pub async fn abandon(
        &mut self,
        asked: ToolCall,
        progress: Option<ToolProgress>,
        reason: AbandonReason,
    ) -> Result<(), Error> {
        let call = Call::new(&asked, progress);
        let result = match reason {
            AbandonReason::Interrupted => outcome_unknown("the turn was interrupted"),
            AbandonReason::NotRun => failure(
                "not_run",
                "the turn was interrupted before this call ran",
                "Call it again only if it is still wanted.",
            ),
            AbandonReason::Rewound => failure(
                "outcome_unknown",
                "this call was made, and a rewind then took its result away; what it did was not undone",
                CHECK_FIRST,
            ),
            AbandonReason::Unrecorded => failure(
                "outcome_unknown",
                "this conversation has no result for this call, so it may or may not have run",
                CHECK_FIRST,
            ),
        };
        self.record(call, &result).await
    }

    async fn execute(&self, asked: &ToolCall, call: &mut Call) -> Result<Value, EarlyResult> {
        let found = self.find(asked, call).await;
        // An earlier agent had begun this call, so it is made again only if that is harmless.
        if call.progress.running && !found.as_ref().is_ok_and(|target| target.is_repeatable(call)) {
            return Ok(outcome_unknown("the agent stopped"));
        }
        let target = found?;
        let asked_arguments = call.arguments.clone();
        let reason_to_ask = self.before_call(call).await?;
        let tool = target.prepare(&call.arguments)?;
        let approval_id = match self.needed_approval(call, &target, tool.as_deref(), reason_to_ask)? {
            Some(approval) => self.approve(approval, call).await?,
            None => String::new(),
        };
        if call.arguments != asked_arguments {
            let changed = self.run.secrets.mask(&Value::from(call.arguments.clone()).to_string());
            prefix(&changed, SAVED_BYTES).clone_into(&mut call.progress.changed_arguments);
        }
        if !call.progress.running {
            call.progress.running = true;
            // So far `awaited_id` named the request for approval. From here on it names what the tool itself
            // waits for, such as a question.
            call.progress.awaited_id.clear();
        }
        self.save_progress(call).await?;
        print_progress(format_args!("→ {}", prefix(&self.run.secrets.mask(&call.text()), SHORT_TEXT_BYTES)));
        call.started = Some(Instant::now());
        let outcome = match (tool, target) {
            (Some(tool), _) => tool.run(self, call).await.map(|result| merged(json!({"ok": true}), result)),
            (None, Target::Mcp(_)) => self.call_mcp_tool(call, approval_id).await,
            (None, _) => self.call_gateway_tool(call).await,
        };
        let mut result = outcome.unwrap_or_else(|error| refusal(&error));
        self.run.secrets.mask_within(&mut result);
        Ok(self.after_execution(call, result).await)
    }

    /// What a person must approve before the call runs, if anything. `reason_to_ask` is a hook's.
    fn needed_approval(
        &self,
        call: &Call,
        target: &Target,
        tool: Option<&dyn Prepared>,
        reason_to_ask: Option<String>,
    ) -> Result<Option<Approval>, Error> {
        let described = |description| Approval { action: call.text(), description, ..Approval::default() };
        let approval = match (target, tool) {
            (_, Some(tool)) => tool.approval(self)?,
            (Target::Mcp(tool), None) if tool.needs_approval => {
                Some(described(format!("{} is not a trusted server.", tool.server)))
            }
            _ => None,
        };
        let Some(reason) = reason_to_ask else { return Ok(approval) };
        let approval = approval.unwrap_or_else(|| described(String::new()));
        let description = format!("{} {}", prefix(&reason, SAVED_BYTES / 4), approval.description);
        Ok(Some(Approval {
            description: description.trim().to_owned(),
            // With only this choice, an earlier "always" does not answer what a hook asks.
            choices: vec![ApprovalChoice::Once.into()],
            ..approval
        }))
    }

    /// Finds the tool, and gives the call that tool's name and the arguments converted to its schema.
    async fn find(&self, asked: &ToolCall, call: &mut Call) -> Result<Target, EarlyResult> {
        if !self.offered.has(&asked.name) && !asked.name.starts_with("mcp__") {
            return Err(EarlyResult(no_such_tool(&asked.name)));
        }
        let arguments = coerce::parse(&asked.arguments).map_err(EarlyResult)?;
        let (name, arguments) = bridge::inner_call(&asked.name, arguments)?;
        prefix(&name, SHORT_TEXT_BYTES).clone_into(&mut call.progress.tool_name);
        if let Some(schema) = self.offered.schema(&name) {
            call.arguments = coerce::fit(arguments, schema);
            let entry = tools::ALL.iter().find(|entry| entry.name == name);
            return Ok(entry.map_or(Target::Gateway, Target::Local));
        }
        let Some(tool) = self.offered.mcp_tools().await?.into_iter().find(|tool| tool.name == name) else {
            let mut result = no_such_tool(&name);
            if self.offered.has(bridge::CALL) {
                result["next_action"] = "Find its exact name with tool_search.".into();
            }
            return Err(EarlyResult(result));
        };
        call.arguments = coerce::fit(arguments, &bridge::schema(&tool));
        Ok(Target::Mcp(tool))
    }

    async fn save_progress(&self, call: &Call) -> Result<(), Error> {
        call_in_turn!(
            self.conversation.held_turn,
            NoteToolProgressRequest { progress: Some(call.progress.clone()) }
        )
        .await?;
        Ok(())
    }

    /// Cuts a result down to its share of the model's context. It is masked first, so that no cut leaves a
    /// part of a secret.
    fn bounded(&self, mut result: Value) -> Value {
        self.run.secrets.mask_within(&mut result);
        let limit_bytes = self.context.result_bytes();
        let text = result.to_string();
        if text.len() <= limit_bytes {
            return result;
        }
        let note = format!(
            "the result was {} bytes, and the limit is {limit_bytes}; ask for less at a time",
            text.len()
        );
        let note = json!({"truncated": note});
        if result.is_object()
            && let Ok(shortened) = within(result.clone(), limit_bytes - SHORT_TEXT_BYTES)
        {
            return merged(shortened, note);
        }
        let excerpt = json!({
            "ok": result["ok"] != false,
            "error_code": result["error_code"],
            "excerpt": cut_middle(&text, limit_bytes / 3),
        });
        merged(excerpt, note)
    }

    /// Adds the call's result to the session, with its outcome and duration.
    async fn record(&mut self, mut call: Call, result: &Value) -> Result<(), Error> {
        let outcome =
            if result["ok"] == false { result["error_code"].as_str().unwrap_or("failed") } else { "ok" };
        if outcome != "ok" {
            print_progress(format_args!(
                "  {} failed: {}",
                call.name(),
                prefix(result["error"].as_str().unwrap_or(outcome), SHORT_TEXT_BYTES)
            ));
        }
        call.attributes.insert("outcome".to_owned(), prefix(outcome, SHORT_TEXT_BYTES).to_owned());
        if let Some(started) = call.started {
            call.attributes.insert("duration_ms".to_owned(), started.elapsed().as_millis().to_string());
        }
        let text = result.as_str().map_or_else(|| result.to_string(), str::to_owned);
        let ToolProgress { tool_call_id, tool_name, .. } = call.progress;
        self.conversation
            .append(Message {
                tool_call_id,
                tool_name,
                attributes: call.attributes,
                ..Message::from_text("tool", text)
            })
            .await
    }
}
