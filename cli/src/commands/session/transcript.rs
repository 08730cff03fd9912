//! Formatting a session's messages for a transcript, as text or as JSON.

use anstyle::AnsiColor;
use indicatif::HumanBytes;
use runstead_client::v1::*;
use runstead_proto::time::Timestamp;
use serde_json::{Map, Value};

use crate::{
    output::{DIM, brief, harmless, object, styled, word},
    when,
};

/// Starts each later line of a message, so that no such line can be mistaken for a new message.
const INDENT: &str = "\n      ";

pub fn message_json(message: &Message) -> Map<String, Value> {
    let mut json = object(message);
    json.shift_insert(2, "text".to_owned(), message.text().into());
    json
}

/// What a message says, or failing that what it calls.
pub fn one_line_summary(message: &Message) -> String {
    let calls = message.tool_calls.iter().map(|call| format!("→ {} {}", call.name, call.arguments));
    let mut parts = vec![message.text()];
    parts.extend(calls);
    parts.retain(|part| !part.is_empty());
    parts.join(" ")
}

pub fn indented(text: &str) -> String {
    harmless(text).replace('\n', INDENT)
}

/// A placeholder in brackets for an image, audio or file.
pub fn media(part: &Part) -> String {
    let size_bytes = part.blob.as_ref().map_or(part.data.len() as u64, |blob| blob.size_bytes);
    let size = if size_bytes > 0 { HumanBytes(size_bytes).to_string() } else { String::new() };
    let details = [word(part.kind()), part.name.clone(), part.media_type.clone(), size, part.url.clone()];
    format!("[{}]", details.into_iter().filter(|detail| !detail.is_empty()).collect::<Vec<_>>().join(" "))
}

/// What is unusual about a message, as words.
pub fn marks(message: &Message) -> Vec<String> {
    let mut marks = Vec::new();
    if message.status() != MessageStatus::Active {
        marks.push(word(message.status()));
    }
    if message.summary {
        marks.push("summary".to_owned());
    }
    if message.finish_reason == "interrupted" {
        marks.push("interrupted".to_owned());
    }
    marks
}

pub fn heading(id: u64, time: Option<Timestamp>, role: &str, tool_name: &str) -> String {
    let colour = match role {
        "user" => AnsiColor::Green,
        "assistant" => AnsiColor::Cyan,
        _ => AnsiColor::Yellow,
    };
    let speaker = brief(&format!("{role} {tool_name}"), 80);
    format!(
        "{} {} ",
        styled(DIM, format_args!("{id:>4}  {}", when::show(time))),
        styled(colour.on_default().bold(), format_args!("{speaker}:"))
    )
}

/// A message's parts and calls, each piece cut at `limit_bytes`.
pub fn pieces(parts: &[Part], calls: &[ToolCall], limit_bytes: usize) -> Vec<String> {
    let shown = |text: &str| {
        let text = text.trim_end();
        let kept = runstead_proto::prefix(text, limit_bytes);
        if kept.len() == text.len() {
            return indented(text);
        }
        let left_out = HumanBytes((text.len() - kept.len()) as u64);
        indented(kept) + &styled(DIM, format_args!("… {left_out} more; --full shows it"))
    };
    let parts = parts.iter().filter_map(|part| match part.kind() {
        PartKind::Opaque => None,
        PartKind::Reasoning => Some(styled(DIM, format_args!("(thinking) {}", shown(&part.text)))),
        _ if part.is_textual() => Some(shown(&part.text)),
        _ => Some(indented(&media(part))),
    });
    let calls = calls.iter().map(|call| format!("→ {} {}", brief(&call.name, 80), shown(&call.arguments)));
    parts.chain(calls).filter(|piece| !piece.is_empty()).collect()
}

pub fn draw(message: &Message, limit_bytes: usize) -> String {
    let marks: String =
        marks(message).into_iter().map(|mark| styled(DIM, format_args!("[{mark}] "))).collect();
    let heading = heading(message.id, message.time, &message.role, &message.tool_name);
    format!("{heading}{marks}{}", pieces(&message.parts, &message.tool_calls, limit_bytes).join(INDENT))
}
