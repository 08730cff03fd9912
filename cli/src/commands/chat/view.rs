//! What a chat shows of its session: messages, tool calls, questions and the status line. It keeps a
//! replica of the session's rows to know what is going on.

use std::io;

use anstyle::AnsiColor;
use runstead_client::{Replica, v1::*};
use serde_json::Value;

use super::console::Console;
use crate::{
    commands::{connect::inbox as operations, inbox},
    output::{BOLD, DIM, Output, brief, harmless, styled, word},
};

const SUMMARY_COLUMNS: usize = 100;

/// Defines a method of `View` for each row key, which returns that row's value if the replica has it.
macro_rules! rows {
    ($($name:ident: $variant:ident,)*) => {
        impl View {$(
            pub fn $name(&self) -> Option<&$variant> {
                match self.replica.rows().get(stringify!($name))?.value.as_ref()? {
                    row::Value::$variant(value) => Some(value),
                    _ => None,
                }
            }
        )*}
    };
}

rows! {
    session: Session,
    totals: Totals,
    turn: Turn,
    agent_call: AgentCall,
    tool_progress: ToolProgress,
    connection: Connection,
}

/// The session's replica, and what the chat has shown of it so far. It is not the session's view in the
/// glossary's sense, which is the messages that the model sees.
#[derive(Default)]
pub struct View {
    pub replica: Replica,
    /// The last reply that called no tool. It has several messages if the model reached its length limit and
    /// continued.
    pub answer: Vec<Message>,
    /// The keys of the messages that this chat sent for a script. They are not echoed to the script.
    pub own_keys: Vec<String>,
    is_streaming: bool,
    last_role: String,
    shown_prompts: Vec<String>,
    shown_operation_id: String,
}

/// A tool call in one line: the tool's name and its first arguments.
fn call_line(call: &ToolCall) -> String {
    // A model may write arguments that are not JSON, and then none are shown.
    let arguments: Value = serde_json::from_str(&call.arguments).unwrap_or(Value::Null);
    // A call that wraps other calls is shown as the first of them.
    let (name, arguments) = match &arguments["calls"][0] {
        inner @ Value::Object(_) => (inner["name"].as_str().unwrap_or(&call.name), &inner["arguments"]),
        _ => (call.name.as_str(), &arguments),
    };
    let values = arguments.as_object().into_iter().flatten().filter(|(key, _)| *key != "content");
    let summary =
        values.take(3).map(|(_, value)| value.as_str().map_or_else(|| value.to_string(), str::to_owned));
    styled(DIM, brief(&format!("· {name}  {}", summary.collect::<Vec<_>>().join("  ")), SUMMARY_COLUMNS))
}

fn user_message(text: &str) -> String {
    styled(BOLD, format!("> {}", harmless(text.trim()).replace('\n', "\n  ")))
}

/// Shows nothing for a tool call that succeeded.
fn show_tool_failure(message: &Message, text: &str, console: &mut Console) -> io::Result<()> {
    let Some(outcome) = message.attributes.get("outcome").filter(|outcome| *outcome != "ok") else {
        return Ok(());
    };
    // A tool's result need not be JSON.
    let result: Value = serde_json::from_str(text).unwrap_or(Value::Null);
    let cause = format!("{}: {}", message.tool_name, result["error"].as_str().unwrap_or(outcome));
    console.note(&format!("  {}", warning(&brief(&cause, 2 * SUMMARY_COLUMNS))))
}

/// How a question or an approval was settled, and by whom.
fn prompt_outcome(prompt: &Prompt) -> String {
    let is_answered = prompt.status() == PromptStatus::Answered;
    let outcome = match &prompt.kind {
        Some(prompt::Kind::Approval(approval)) if is_answered => word(approval.choice()),
        Some(prompt::Kind::Clarify(clarify)) if is_answered => {
            let answers: Vec<_> =
                clarify.questions.iter().map(|question| question.answer.join(", ")).collect();
            answers.join("; ")
        }
        _ => word(prompt.status()).replace('_', " "),
    };
    match &prompt.settled_by {
        Some(author) if !author.name.is_empty() => format!("{outcome} ({})", author.name),
        _ => outcome,
    }
}

pub fn warning(text: &str) -> String {
    styled(AnsiColor::Yellow.on_default(), harmless(text))
}

impl View {
    /// The open questions and approvals, oldest first.
    pub fn prompts(&self) -> Vec<&Prompt> {
        let values = self.replica.rows().values().filter_map(|row| row.value.as_ref());
        let mut open: Vec<_> = values
            .filter_map(|value| if let row::Value::Prompt(prompt) = value { Some(prompt) } else { None })
            .collect();
        open.sort_by_key(|prompt| runstead_proto::time::micros(prompt.asked_at));
        open
    }

    pub fn is_running(&self) -> bool {
        self.turn().is_some_and(|turn| turn.status() == TurnStatus::Running)
    }

    /// Whether a turn is running, or a message waits for an agent to start one.
    pub fn is_busy(&self) -> bool {
        self.is_running() || self.agent_call().is_some_and(|call| call.wants_reply)
    }

    /// The text of the status line, which is empty if there is nothing to say.
    pub fn status(&self) -> String {
        match self.tool_progress() {
            _ if self.replica.rows().keys().any(|key| key.starts_with("input/")) => {
                "your message waits for its next step".to_owned()
            }
            _ if !self.is_busy() || !self.prompts().is_empty() || self.is_streaming => String::new(),
            _ if !self.is_running() => "waiting for an agent".to_owned(),
            Some(progress) if progress.running => format!("running {}", progress.tool_name),
            _ => "thinking".to_owned(),
        }
    }

    /// Shows the reply that was under way when the session was opened.
    pub fn show_draft(&mut self, console: &mut Console) -> io::Result<()> {
        let draft = self.replica.rows().get("reply/text").map(|row| row.text.clone()).unwrap_or_default();
        self.stream(&draft, console)
    }

    fn stream(&mut self, text: &str, console: &mut Console) -> io::Result<()> {
        let text = if self.is_streaming { text } else { text.trim_start() };
        self.is_streaming |= !text.is_empty();
        console.stream(text)
    }

    pub fn show_message(&mut self, message: &Message, console: &mut Console) -> io::Result<()> {
        let text = message.text();
        if message.role != "tool" {
            self.last_role.clone_from(&message.role);
        }
        match message.role.as_str() {
            "assistant" => self.show_reply(message, &text, console),
            // This result is for a call of an interrupted turn, and would seem to be about the new one.
            "tool" if self.last_role == "user" => Ok(()),
            "tool" => show_tool_failure(message, &text, console),
            _ if message.summary => {
                console.note(&styled(DIM, "(the earlier conversation is now a summary; the history is kept)"))
            }
            _ if self.own_keys.contains(&message.key) => Ok(()),
            _ if text.starts_with("[Runstead]") => console.note(&styled(DIM, harmless(text.trim()))),
            _ => console.note(&user_message(&text)),
        }
    }

    fn show_reply(&mut self, message: &Message, text: &str, console: &mut Console) -> io::Result<()> {
        let is_answer = message.tool_calls.is_empty() && message.finish_reason != "interrupted";
        if !self.is_streaming {
            self.stream(text, console)?;
        }
        if self.is_streaming && !text.ends_with('\n') {
            console.stream("\n")?;
        }
        self.is_streaming = false;
        if !console.streams() && !is_answer && !text.trim().is_empty() {
            console.note(&harmless(text.trim()))?;
        }
        if ["interrupted", "length"].contains(&message.finish_reason.as_str()) {
            console.note(&styled(DIM, "(cut off)"))?;
        }
        let continues_last = self.answer.last().is_some_and(|last| last.finish_reason == "length");
        if !(is_answer && continues_last) {
            self.answer.clear();
        }
        if is_answer {
            self.answer.push(message.clone());
        }
        for call in &message.tool_calls {
            console.note(&call_line(call))?;
        }
        Ok(())
    }

    pub fn show_event(&mut self, event: Event, console: &mut Console) -> io::Result<()> {
        use session_event::Kind as EventKind;
        let Some(event::Kind::Session(SessionEvent { kind: Some(event_kind) })) = event.kind else {
            return Ok(());
        };
        match event_kind {
            EventKind::ReplyExtended(extended) if extended.kind() == PartKind::Text => {
                self.stream(&event.text, console)
            }
            EventKind::MessageAdded(MessageAdded { message: Some(message), .. }) => {
                self.show_message(&message, console)
            }
            EventKind::PromptSettled(PromptSettled { prompt: Some(prompt) })
                if self.shown_prompts.contains(&prompt.id) =>
            {
                console.note(&styled(
                    DIM,
                    format!("  → {}", brief(&prompt_outcome(&prompt), 2 * SUMMARY_COLUMNS)),
                ))
            }
            _ => Ok(()),
        }
    }

    /// Shows the oldest prompt once, since that is the one that a typed answer goes to.
    pub fn show_waiting(&mut self, console: &mut Console, output: Output) -> io::Result<()> {
        let oldest = self.prompts().first().copied().cloned();
        if let Some(prompt) = oldest
            && !self.shown_prompts.contains(&prompt.id)
        {
            let hint = format!("  Answer with `runstead answer {} ANSWER`.", prompt.id);
            console.note(&inbox::describe(&prompt))?;
            if output.json {
                output.show(inbox::prompt_json(&prompt), String::new)?;
            } else if !console.is_terminal() {
                console.note(&styled(DIM, hint))?;
            }
            self.shown_prompts.push(prompt.id);
        }
        Ok(())
    }

    /// Returns the session's connection operation the first time that it is seen, and prints it for a script.
    pub fn announce_new_operation(
        &mut self,
        console: &mut Console,
        output: Output,
    ) -> io::Result<Option<Connection>> {
        let Some(operation) = self
            .connection()
            .filter(|operation| operation.id != self.shown_operation_id && operation.seq > 0)
            .cloned()
        else {
            return Ok(None);
        };
        self.shown_operation_id.clone_from(&operation.id);
        if output.json {
            output.show(operations::json(&operation), String::new)?;
        } else if !console.is_terminal() {
            // A script's lines cannot answer an operation, so this points to the inbox and its choices.
            console.note(&operations::describe(&operation, "Answer it from `runstead inbox`"))?;
        }
        Ok(Some(operation))
    }
}
