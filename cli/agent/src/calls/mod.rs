//! The life of a tool call: coercion, request middleware, approval, execution, execution middleware,
//! the post-call hook, and its result in the log, which statistics come from.

mod approval;
mod coerce;
mod hooks;
mod shared;

use std::{collections::BTreeMap, time::Instant};

use runstead_client::v1::{self, *};
use runstead_proto::{limits::KIB, prefix};
use runstead_tools::{
    Toolbox,
    kit::{Object, merged, no_such_tool, refusal, within},
};
use serde_json::{Value, json};

use crate::{
    agent::Agent,
    clip,
    conversation::held,
    tell,
    tools::{self, Prepared, bridge},
};

const NOTED_BYTES: usize = 16 * KIB;
const TOLD_BYTES: usize = 160;
/// Some providers take no longer id, and one takes only this length.
const ID_CHARS: usize = 9;
const CHECK_FIRST: &str = "Find out whether it took effect before you call it again.";

/// What is known of a call that has no result, and will not be made.
pub enum StandIn {
    Interrupted,
    NotRun,
    Rewound,
    /// As in a fork or an import that ends with the call.
    Unrecorded,
}

/// A call under way.
pub struct Call {
    pub progress: ToolProgress,
    /// For its result's message.
    pub attributes: BTreeMap<String, String>,
    arguments: Object,
    started: Option<Instant>,
}

enum Target {
    Own(&'static tools::Entry),
    /// One that the MCP server has too.
    Shared,
    Deferred(v1::Tool),
}

/// A result that stands in for the tool's own.
struct Instead(Value);

impl From<Error> for Instead {
    fn from(error: Error) -> Self {
        Self(refusal(&error))
    }
}

pub fn failure(code: &str, error: impl Into<String>, next_action: &str) -> Value {
    json!({"ok": false, "error": error.into(), "error_code": code, "next_action": next_action})
}

fn outcome_unknown(why: &str) -> Value {
    failure("outcome_unknown", format!("{why} while this call ran, so its outcome is unknown"), CHECK_FIRST)
}

/// One call for each in a batch, so that each is logged by itself, and each with an id of its own.
pub fn separate(calls: Vec<ToolCall>, earlier: &[Message]) -> Vec<ToolCall> {
    let mut taken: std::collections::HashSet<_> =
        earlier.iter().flat_map(|message| &message.tool_calls).map(|call| call.id.clone()).collect();
    let named = |mut call: ToolCall| {
        while call.id.is_empty() || !taken.insert(call.id.clone()) {
            call.id = uuid::Uuid::now_v7().simple().to_string().split_off(32 - ID_CHARS);
        }
        call
    };
    calls.into_iter().flat_map(bridge::split).map(named).collect()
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
}

impl Target {
    fn prepare(&self, arguments: &Object) -> Result<Option<Box<dyn Prepared>>, Error> {
        match self {
            Self::Own(entry) => entry.prepare(arguments.clone()).map(Some),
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
            Self::Own(entry) => entry.prepare(arguments).is_ok_and(|tool| tool.is_repeatable()),
            Self::Shared => {
                Toolbox::only_reads(call.name(), &arguments) || !call.progress.awaited_id.is_empty()
            }
            Self::Deferred(tool) => tool.read_only,
        })
    }
}

impl Agent<'_> {
    /// `progress` is how far an earlier agent came with it.
    pub async fn call(&mut self, asked: ToolCall, progress: Option<ToolProgress>) -> Result<(), Error> {
        let mut call = Call::new(&asked, progress);
        let result = self.flow(&asked, &mut call).await.unwrap_or_else(|Instead(result)| result);
        let result = self.bounded(result);
        self.after_call(&call, &result).await;
        self.record(call, &result).await
    }

    /// For a call of a turn that was closed. Whoever closed it did not want it to run.
    pub async fn abandon(
        &mut self,
        asked: ToolCall,
        progress: Option<ToolProgress>,
        stand_in: StandIn,
    ) -> Result<(), Error> {
        let call = Call::new(&asked, progress);
        let result = match stand_in {
            StandIn::Interrupted => outcome_unknown("the turn was interrupted"),
            StandIn::NotRun => failure(
                "not_run",
                "the turn was interrupted before this call ran",
                "Call it again only if it is still wanted.",
            ),
            StandIn::Rewound => failure(
                "outcome_unknown",
                "this call was made, and a rewind then took its result away; what it did was not undone",
                CHECK_FIRST,
            ),
            StandIn::Unrecorded => failure(
                "outcome_unknown",
                "this conversation has no result for this call, so it may or may not have run",
                CHECK_FIRST,
            ),
        };
        self.record(call, &result).await
    }

    async fn flow(&self, asked: &ToolCall, call: &mut Call) -> Result<Value, Instead> {
        let found = self.find(asked, call).await;
        if call.progress.running && !found.as_ref().is_ok_and(|target| target.is_repeatable(call)) {
            return Ok(outcome_unknown("the agent stopped"));
        }
        let (target, as_asked) = (found?, call.arguments.clone());
        let reason_to_ask = self.before_call(call).await?;
        let tool = target.prepare(&call.arguments)?;
        let whole = format!("{} {}", call.name(), Value::from(call.arguments.clone()));
        let described =
            |description: String| Approval { action: whole.clone(), description, ..Approval::default() };
        let approval = match (&target, &tool) {
            (_, Some(tool)) => tool.approval(self)?,
            (Target::Deferred(own), _) if own.needs_approval => {
                Some(described(format!("{} is not a trusted server.", own.server)))
            }
            _ => None,
        };
        // No standing grant answers what middleware asks.
        let insisting = |reason: String| {
            let own = approval.clone().unwrap_or_else(|| described(String::new()));
            let description =
                format!("{} {}", prefix(&reason, NOTED_BYTES / 4), own.description).trim().to_owned();
            Approval { description, choices: vec![ApprovalChoice::Once.into()], ..own }
        };
        let approval_id = match reason_to_ask.map(insisting).or(approval) {
            Some(approval) => self.approve(approval, call).await?,
            None => String::new(),
        };
        if call.arguments != as_asked {
            let changed = self.host.secrets.mask(&Value::from(call.arguments.clone()).to_string());
            prefix(&changed, NOTED_BYTES).clone_into(&mut call.progress.changed_arguments);
        }
        if !std::mem::replace(&mut call.progress.running, true) {
            call.progress.awaited_id.clear();
        }
        self.note(call).await?;
        tell(format_args!("→ {}", prefix(&self.host.secrets.mask(&whole), TOLD_BYTES)));
        call.started = Some(Instant::now());
        let outcome = match (tool, target) {
            (Some(tool), _) => tool.run(self, call).await.map(|result| merged(json!({"ok": true}), result)),
            (None, Target::Deferred(_)) => self.call_deferred(call, approval_id).await,
            (None, _) => self.call_shared(call).await,
        };
        let mut result = outcome.unwrap_or_else(|error| refusal(&error));
        self.host.secrets.mask_within(&mut result);
        Ok(self.after_execution(call, result).await)
    }

    /// Gives the call its real name and its coerced arguments.
    async fn find(&self, asked: &ToolCall, call: &mut Call) -> Result<Target, Instead> {
        if !self.offer.has(&asked.name) && !asked.name.starts_with("mcp__") {
            return Err(Instead(no_such_tool(&asked.name)));
        }
        let (name, arguments) =
            bridge::unwrap(&asked.name, coerce::parse(&asked.arguments).map_err(Instead)?)?;
        prefix(&name, TOLD_BYTES).clone_into(&mut call.progress.tool_name);
        let (target, schema) = match self.offer.schema(&name) {
            Some(schema) => (
                tools::ALL.iter().find(|entry| entry.name == name).map_or(Target::Shared, Target::Own),
                schema.clone(),
            ),
            None => {
                let found = self.offer.deferred().await?.into_iter().find(|tool| tool.name == name);
                let hint = json!({"next_action": "Find its exact name with tool_search."});
                let tool = found.ok_or_else(|| {
                    Instead(merged(
                        no_such_tool(&name),
                        if self.offer.has(bridge::CALL) { hint } else { json!({}) },
                    ))
                })?;
                let schema = serde_json::from_str(&tool.input_schema_json).unwrap_or_default();
                (Target::Deferred(tool), schema)
            }
        };
        call.arguments = coerce::fit(arguments, &schema);
        Ok(target)
    }

    async fn note(&self, call: &Call) -> Result<(), Error> {
        held!(self.conversation.hold, NoteToolProgressRequest { progress: Some(call.progress.clone()) })
            .await
            .map(drop)
    }

    /// Masked first, so that no cut leaves a part of a secret.
    fn bounded(&self, mut result: Value) -> Value {
        self.host.secrets.mask_within(&mut result);
        let (limit_bytes, text) = (self.context.result_bytes(), result.to_string());
        if text.len() <= limit_bytes {
            return result;
        }
        let excerpt = json!({"ok": result["ok"] != false, "error_code": result["error_code"], "excerpt": clip(&text, limit_bytes / 3)});
        let note = json!({"truncated": format!("the result was {} bytes, and the limit is {limit_bytes}; ask for less at a time", text.len())});
        merged(
            Some(result)
                .filter(Value::is_object)
                .and_then(|result| within(result, limit_bytes - TOLD_BYTES).ok())
                .unwrap_or(excerpt),
            note,
        )
    }

    async fn record(&mut self, mut call: Call, result: &Value) -> Result<(), Error> {
        let outcome =
            if result["ok"] == false { result["error_code"].as_str().unwrap_or("failed") } else { "ok" };
        if outcome != "ok" {
            tell(format_args!(
                "  {} failed: {}",
                call.name(),
                prefix(result["error"].as_str().unwrap_or(outcome), TOLD_BYTES)
            ));
        }
        call.attributes.insert("outcome".to_owned(), prefix(outcome, TOLD_BYTES).to_owned());
        call.attributes.extend(
            call.started.map(|started| ("duration_ms".to_owned(), started.elapsed().as_millis().to_string())),
        );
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
