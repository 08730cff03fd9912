//! What a chat shows of its session.

use std::io;

use anstyle::AnsiColor;
use runstead_client::{Replica, v1::*};
use serde_json::Value;

use super::console::Console;
use crate::{
    commands::{connect::inbox as cards, inbox},
    output::{BOLD, DIM, Output, brief, harmless, styled, word},
};

const GIST_COLUMNS: usize = 100;

macro_rules! rows {
    ($($name:ident: $variant:ident,)*) => {
        impl View {$(
            pub fn $name(&self) -> Option<&$variant> {
                if let row::Value::$variant(value) = self.replica.rows().get(stringify!($name))?.value.as_ref()? { Some(value) } else { None }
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

#[derive(Default)]
pub struct View {
    pub replica: Replica,
    /// The last reply that called no tool. It has several pieces if it was cut and went on.
    pub answer: Vec<Message>,
    /// The keys of the messages that a script sent, which it need not be shown.
    pub own_keys: Vec<String>,
    is_streaming: bool,
    last_role: String,
    shown_prompts: Vec<String>,
    shown_card: String,
}

fn call_line(call: &ToolCall) -> String {
    let arguments: Value = serde_json::from_str(&call.arguments).unwrap_or_default();
    let (name, arguments) = match &arguments["calls"][0] {
        inner @ Value::Object(_) => (inner["name"].as_str().unwrap_or(&call.name), &inner["arguments"]),
        _ => (call.name.as_str(), &arguments),
    };
    let values = arguments.as_object().into_iter().flatten().filter(|(key, _)| *key != "content");
    let gist =
        values.take(3).map(|(_, value)| value.as_str().map_or_else(|| value.to_string(), str::to_owned));
    styled(DIM, brief(&format!("· {name}  {}", gist.collect::<Vec<_>>().join("  ")), GIST_COLUMNS))
}

fn said(text: &str) -> String {
    styled(BOLD, format!("> {}", harmless(text.trim()).replace('\n', "\n  ")))
}

pub fn warning(text: &str) -> String {
    styled(AnsiColor::Yellow.on_default(), harmless(text))
}

impl View {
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

    pub fn is_busy(&self) -> bool {
        self.is_running() || self.agent_call().is_some_and(|call| call.wants_reply)
    }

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

    /// For the reply that was under way when the session was opened.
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
            "assistant" => {
                let is_answer = message.tool_calls.is_empty() && message.finish_reason != "interrupted";
                if !self.is_streaming {
                    self.stream(&text, console)?;
                }
                if std::mem::take(&mut self.is_streaming) && !text.ends_with('\n') {
                    console.stream("\n")?;
                }
                if !console.streams() && !is_answer && !text.trim().is_empty() {
                    console.note(&harmless(text.trim()))?;
                }
                if ["interrupted", "length"].contains(&message.finish_reason.as_str()) {
                    console.note(&styled(DIM, "(cut off)"))?;
                }
                let goes_on = self.answer.last().is_some_and(|last| last.finish_reason == "length");
                if !(is_answer && goes_on) {
                    self.answer.clear();
                }
                if is_answer {
                    self.answer.push(message.clone());
                }
                message.tool_calls.iter().try_for_each(|call| console.note(&call_line(call)))
            }
            // It answers a call of a turn that was interrupted, and would seem to be about this one.
            "tool" if self.last_role == "user" => Ok(()),
            "tool" => match message.attributes.get("outcome").filter(|outcome| *outcome != "ok") {
                Some(outcome) => {
                    let result: Value = serde_json::from_str(&text).unwrap_or_default();
                    let why =
                        format!("{}: {}", message.tool_name, result["error"].as_str().unwrap_or(outcome));
                    console.note(&format!("  {}", warning(&brief(&why, 2 * GIST_COLUMNS))))
                }
                None => Ok(()),
            },
            _ if message.summary => {
                console.note(&styled(DIM, "(the earlier conversation is now a summary; the history is kept)"))
            }
            _ if self.own_keys.contains(&message.key) => Ok(()),
            _ if text.starts_with("[Runstead]") => console.note(&styled(DIM, harmless(text.trim()))),
            _ => console.note(&said(&text)),
        }
    }

    pub fn show_event(&mut self, event: Event, console: &mut Console) -> io::Result<()> {
        use session_event::Kind as Happened;
        let Some(event::Kind::Session(SessionEvent { kind: Some(happened) })) = event.kind else {
            return Ok(());
        };
        match happened {
            Happened::ReplyExtended(extended) if extended.kind() == PartKind::Text => {
                self.stream(&event.text, console)
            }
            Happened::MessageAdded(MessageAdded { message: Some(message), .. }) => {
                self.show_message(&message, console)
            }
            Happened::PromptSettled(PromptSettled { prompt: Some(prompt) })
                if self.shown_prompts.contains(&prompt.id) =>
            {
                let how = match &prompt.kind {
                    Some(prompt::Kind::Approval(approval)) if prompt.status() == PromptStatus::Answered => {
                        word(approval.choice())
                    }
                    Some(prompt::Kind::Clarify(clarify)) if prompt.status() == PromptStatus::Answered => {
                        Vec::from_iter(clarify.questions.iter().map(|question| question.answer.join(", ")))
                            .join("; ")
                    }
                    _ => word(prompt.status()).replace('_', " "),
                };
                let by = prompt
                    .settled_by
                    .filter(|by| !by.name.is_empty())
                    .map(|by| format!(" ({})", by.name))
                    .unwrap_or_default();
                console.note(&styled(DIM, format!("  → {}", brief(&(how + &by), 2 * GIST_COLUMNS))))
            }
            _ => Ok(()),
        }
    }

    /// Shows the oldest prompt once, since that is the one that a typed answer goes to.
    pub fn show_waiting(&mut self, console: &mut Console, output: Output) -> io::Result<()> {
        if let Some(prompt) =
            self.prompts().first().copied().filter(|prompt| !self.shown_prompts.contains(&prompt.id)).cloned()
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

    /// The connection card, the first time that it is seen.
    pub fn take_card(&mut self, console: &mut Console, output: Output) -> io::Result<Option<Connection>> {
        let Some(card) = self.connection().filter(|card| card.id != self.shown_card && card.seq > 0).cloned()
        else {
            return Ok(None);
        };
        self.shown_card.clone_from(&card.id);
        if output.json {
            output.show(cards::json(&card), String::new)?;
        } else if !console.is_terminal() {
            console.note(&cards::describe(&card))?;
        }
        Ok(Some(card))
    }
}
