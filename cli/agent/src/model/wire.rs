//! Turns a session's messages into the `messages` of a chat completions request.
//!
//! Any client can have written the session, so it is tidied on the way. Strict servers refuse a call without
//! its result right after it, a result without a call, and two user messages in a row.

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use runstead_client::v1::{Message, Part, PartKind};
use runstead_proto::text::decode;
use serde_json::{Value, json};

use crate::pairing;

/// The name of the part that says what the provider wants back with a reply that has tool calls.
pub const ECHO: &str = "chat_completions";
/// The first estimate, which is used until the server has reported a token count.
pub const BYTES_PER_TOKEN: usize = 4;
/// An image counts as a thousand tokens, whatever its size.
const IMAGE_BYTES: usize = 1000 * BYTES_PER_TOKEN;
/// An allowance for the role and the markup around each message or call.
const FRAMING_BYTES: usize = 32;
const NO_RESULT: &str = r#"{"ok":false,"error":"no result was recorded, so it may or may not have run"}"#;

/// Estimates how much of the model's context the message takes.
pub fn size_bytes(message: &Message) -> usize {
    let part = |part: &Part| match part.kind() {
        PartKind::Image => IMAGE_BYTES,
        PartKind::Reasoning | PartKind::Opaque => 0,
        _ => part_text(part).len(),
    };
    let calls = message.tool_calls.iter().map(|call| FRAMING_BYTES + call.name.len() + call.arguments.len());
    FRAMING_BYTES + message.parts.iter().map(part).chain(calls).sum::<usize>()
}

/// What the model is shown of a part that is not an image.
fn part_text(part: &Part) -> String {
    match part.kind() {
        PartKind::Reasoning | PartKind::Opaque => return String::new(),
        PartKind::Text | PartKind::Unspecified => return part.text.clone(),
        _ => {}
    }
    if part.kind() == PartKind::File
        && let Ok(text) = decode(&part.name, &part.data)
        && !text.is_empty()
    {
        return format!("[The file {}]\n{text}", part.name);
    }
    format!("[An attachment that you cannot read: {} {}]", part.name, part.media_type)
}

fn user_part(part: &Part) -> Option<Value> {
    if part.kind() != PartKind::Image {
        let text = part_text(part);
        return if text.is_empty() { None } else { Some(json!({"type": "text", "text": text})) };
    }
    let url = if part.data.is_empty() {
        part.url.clone()
    } else {
        format!("data:{};base64,{}", part.media_type, BASE64.encode(&part.data))
    };
    Some(json!({"type": "image_url", "image_url": {"url": url}}))
}

/// A user's message. Without an image its content is one string, which every server takes.
fn user(parts: Vec<Value>) -> Value {
    let texts: Option<Vec<_>> = parts.iter().map(|part| part["text"].as_str()).collect();
    match texts {
        Some(texts) => json!({"role": "user", "content": texts.join("\n\n")}),
        None => json!({"role": "user", "content": parts}),
    }
}

/// Servers want each call to have an id of its own. One provider takes only nine letters or digits.
fn call_ids(message: &Message, position: usize) -> Vec<String> {
    let mut ids: Vec<String> = Vec::new();
    for (index, call) in message.tool_calls.iter().enumerate() {
        let is_usable = !call.id.is_empty() && !ids.contains(&call.id);
        ids.push(if is_usable { call.id.clone() } else { format!("c{position:05x}{index:03x}") });
    }
    ids
}

fn assistant(message: &Message, ids: &[String]) -> Value {
    let mut reply = json!({"role": "assistant", "content": message.text()});
    if message.tool_calls.is_empty() {
        return reply;
    }
    let calls = message.tool_calls.iter().zip(ids).map(|(call, id)| {
        // Servers parse earlier arguments, and fail on those that a model got wrong.
        let is_object =
            serde_json::from_str::<Value>(&call.arguments).is_ok_and(|arguments| arguments.is_object());
        let name = if call.name.is_empty() { "unnamed" } else { &call.name };
        let arguments = if is_object { &call.arguments } else { "{}" };
        json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}})
    });
    reply["tool_calls"] = calls.collect();
    let Some(echo) = message.parts.iter().find(|part| part.kind() == PartKind::Opaque && part.name == ECHO)
    else {
        return reply;
    };
    // Any client can write such a part, so one that is not JSON is passed over.
    let Ok(echo) = serde_json::from_str::<Value>(&echo.text) else { return reply };
    if echo["reasoning_content"] == true {
        let reasoning = message.parts.iter().find(|part| part.kind() == PartKind::Reasoning);
        reply["reasoning_content"] = reasoning.map_or("", |part| &part.text).into();
    }
    if !echo["extra_content"].is_null() {
        reply["tool_calls"][0]["extra_content"] = echo["extra_content"].clone();
    }
    reply
}

/// The request's `messages`: the system prompt, and then the tidied transcript.
pub fn messages(instructions: &str, transcript: &[Message]) -> Vec<Value> {
    let mut all = vec![json!({"role": "system", "content": instructions})];
    // All that others have said since the last reply becomes one message.
    let mut user_parts = Vec::new();
    for (position, message) in transcript.iter().enumerate() {
        match message.role.as_str() {
            _ if pairing::is_result(message) => {}
            "assistant" if message.tool_calls.is_empty() && message.text().trim().is_empty() => {}
            "assistant" => {
                if !user_parts.is_empty() {
                    all.push(user(std::mem::take(&mut user_parts)));
                }
                let ids = call_ids(message, position);
                all.push(assistant(message, &ids));
                let results = pairing::results(&message.tool_calls, &transcript[position + 1..]);
                for (id, result) in ids.iter().zip(results) {
                    let content = result.map_or_else(|| NO_RESULT.to_owned(), Message::text);
                    all.push(json!({"role": "tool", "tool_call_id": id, "content": content}));
                }
            }
            _ => user_parts.extend(message.parts.iter().filter_map(user_part)),
        }
    }
    if !user_parts.is_empty() {
        all.push(user(user_parts));
    }
    all
}

#[cfg(test)]
mod tests {
    use runstead_client::v1::ToolCall;

    use super::*;

    #[test]
    fn each_call_is_followed_by_one_result_and_the_roles_alternate() {
        let call = |id: &str| ToolCall {
            id: id.into(),
            name: "t".into(),
            arguments: "{cut".into(),
            arguments_blob: None,
        };
        let result = |id: &str| Message { tool_call_id: id.into(), ..Message::from_text("tool", id) };
        let transcript = [
            result("orphan"),
            Message::from_text("user", "one"),
            Message { tool_calls: vec![call("late"), call("lost")], ..Message::from_text("assistant", "") },
            Message::from_text("user", "two"),
            result("late"),
            Message::from_text("assistant", " "),
            Message::from_text("system", "three"),
        ];
        let sent = messages("rules", &transcript);
        assert_eq!(
            Vec::from_iter(sent.iter().map(|own| &own["content"])),
            ["rules", "one", "", "late", NO_RESULT, "two\n\nthree"]
        );
        assert_eq!(sent[2]["tool_calls"][0]["function"]["arguments"], "{}");
    }
}
