//! Converts a message's row, from Hermes or in OpenAI's chat format, into a Runstead message.

use std::collections::BTreeSet;

use base64::{Engine, prelude::BASE64_STANDARD};
use runstead_client::v1::{Message, MessageStatus, Part, PartKind, ToolCall, Usage};
use serde_json::Value;

use crate::row::{Row, as_text, is_meaningful, parse_embedded_json};

/// In its database, Hermes puts this before content that is JSON and not plain text.
const JSON_MARK: &str = "\0json:";
/// The fields that are kept as opaque parts.
const OPAQUE: [&str; 6] = [
    "reasoning_details",
    "codex_reasoning_items",
    "codex_message_items",
    "api_content",
    "annotations",
    "audio",
];
/// The fields that are kept as attributes.
const ATTRIBUTES: [&str; 5] = ["name", "effect_disposition", "token_count", "observed", "weight"];
const URL_BYTES: usize = 8192;

/// A message's role, content and tool calls as one string, for telling messages apart when they have no ids.
/// Stored ids are hashes of this, so it must never change.
pub fn fingerprint(message: &Message) -> String {
    let mut fingerprint = format!("{}\0", message.role);
    for part in message.parts.iter().filter(|part| part.kind() != PartKind::Opaque) {
        fingerprint += &format!("{}{}{}\0", part.text, part.url, BASE64_STANDARD.encode(&part.data));
    }
    for call in &message.tool_calls {
        fingerprint += &format!("{}{}\0", call.name, call.arguments);
    }
    fingerprint
}

/// Converts one message. The names of its unknown fields are added to `ignored_fields`.
pub fn convert(value: Value, ignored_fields: &mut BTreeSet<String>) -> Result<Message, String> {
    let Value::Object(row) = value else { return Err("it is not an object".to_owned()) };
    let mut row = Row(row);
    let status = match (row.flag("active"), row.flag("compacted")) {
        (Some(false) | None, Some(true)) => MessageStatus::Compacted,
        (Some(false), _) => MessageStatus::Rewound,
        _ => MessageStatus::Active,
    };
    let role = row.text(&["role"]).trim().to_lowercase();
    if role.is_empty() {
        return Err("it has no role".to_owned());
    }
    let mut message = Message {
        source_id: row.text(&["id"]),
        role,
        tool_call_id: row.text(&["tool_call_id"]),
        tool_name: row.text(&["tool_name"]),
        finish_reason: row.text(&["finish_reason"]),
        model: row.text(&["model"]),
        key: row.text(&["platform_message_id"]),
        time: row.time(&["timestamp", "created_at", "time"])?,
        usage: row.take("usage").and_then(usage),
        status: status.into(),
        ..Message::default()
    };
    if message.tool_name.is_empty() && ["tool", "function"].contains(&message.role.as_str()) {
        message.tool_name = row.text(&["name"]);
    }
    add_parts_and_calls(&mut row, &mut message);
    for name in ATTRIBUTES {
        if let Some(value) = row.take_meaningful(name) {
            message.attributes.insert(name.to_owned(), value);
        }
    }
    row.discard(&["session_id"]);
    ignored_fields.extend(row.unread_fields());
    Ok(message)
}

fn add_parts_and_calls(row: &mut Row, message: &mut Message) {
    // The two fields often hold the same text.
    let mut reasonings = vec![row.text(&["reasoning"]), row.text(&["reasoning_content"])];
    reasonings.dedup();
    for text in reasonings {
        if !text.is_empty() {
            message.parts.push(Part::new(PartKind::Reasoning, text));
        }
    }
    for name in ["content", "refusal"] {
        if let Some(value) = row.take(name) {
            message.parts.extend(content_parts(value));
        }
    }
    match row.take_any(&["tool_calls", "function_call"]).map(parse_embedded_json) {
        Some(Value::Array(calls)) => message.tool_calls.extend(calls.iter().map(tool_call)),
        Some(call @ Value::Object(_)) => message.tool_calls.push(tool_call(&call)),
        Some(other) if is_meaningful(&other) => {
            message.parts.push(opaque("tool_calls", as_text(Some(&other))))
        }
        _ => {}
    }
    for name in OPAQUE {
        if let Some(text) = row.take_meaningful(name) {
            message.parts.push(opaque(name, text));
        }
    }
}

fn usage(value: Value) -> Option<Usage> {
    let Value::Object(row) = value else { return None };
    let mut row = Row(row);
    Some(Usage {
        input_tokens: row.count(&["input_tokens", "prompt_tokens"]),
        output_tokens: row.count(&["output_tokens", "completion_tokens"]),
        ..Usage::default()
    })
}

fn opaque(name: &str, text: String) -> Part {
    Part { name: name.to_owned(), ..Part::new(PartKind::Opaque, text) }
}

fn tool_call(call: &Value) -> ToolCall {
    let function = call.get("function").unwrap_or(call);
    ToolCall {
        id: as_text(call.get("id").or(call.get("call_id"))),
        name: as_text(function.get("name")),
        arguments: as_text(function.get("arguments")),
        arguments_blob: None,
    }
}

/// A message's content is text, one part or a list of parts.
fn content_parts(value: Value) -> Vec<Part> {
    let value = match value.as_str().and_then(|text| text.strip_prefix(JSON_MARK)) {
        Some(json) => parse_embedded_json(json.into()),
        None => value,
    };
    match value {
        Value::Array(parts) => parts.into_iter().map(part).collect(),
        // Hermes wraps a tool's multimodal result in an object, whose other fields are kept as an opaque
        // part.
        Value::Object(mut wrapper)
            if wrapper.contains_key("_multimodal") && wrapper.get("content").is_some_and(Value::is_array) =>
        {
            let mut parts: Vec<_> = wrapper.remove("content").into_iter().flat_map(content_parts).collect();
            parts.push(opaque("content", Value::from(wrapper).to_string()));
            parts
        }
        other if other == "" => Vec::new(),
        other => vec![part(other)],
    }
}

/// A part of an unknown type becomes text that holds its JSON, so that it can be read and searched.
fn part(value: Value) -> Part {
    if let Some(part) = typed_part(&value) {
        return part;
    }
    match value {
        Value::String(text) => Part::new(PartKind::Text, text),
        other => Part::new(PartKind::Text, other.to_string()),
    }
}

/// `None` if the part's `type` is unknown, or it lacks what that type needs.
fn typed_part(value: &Value) -> Option<Part> {
    // Providers put the same thing in different fields, so this returns the first that holds a string.
    let text_at = |pointers: &[&str]| pointers.iter().find_map(|pointer| value.pointer(pointer)?.as_str());
    match text_at(&["/type"])? {
        "text" | "input_text" | "output_text" | "refusal" => {
            Some(Part::new(PartKind::Text, text_at(&["/text", "/refusal"])?))
        }
        "thinking" | "reasoning" => Some(Part::new(PartKind::Reasoning, text_at(&["/thinking", "/text"])?)),
        "image_url" | "input_image" | "image" => {
            let source = text_at(&["/image_url/url", "/image_url", "/source/url", "/source/data"])?;
            let media_type = text_at(&["/source/media_type"]).unwrap_or_default();
            media(PartKind::Image, media_type, source)
        }
        "input_audio" => {
            let source = text_at(&["/input_audio/data"])?;
            let media_type = text_at(&["/input_audio/format"]).map(|format| format!("audio/{format}"));
            media(PartKind::Audio, &media_type.unwrap_or_default(), source)
        }
        "file" | "input_file" => {
            let source = text_at(&["/file/file_data", "/file_data"])?;
            let name = text_at(&["/file/filename", "/filename"]).unwrap_or_default().to_owned();
            Some(Part { name, ..media(PartKind::File, "", source)? })
        }
        _ => None,
    }
}

/// `source` is a `data:` URL, another URL, or bare base64. `None` if it is not base64 and too long for a URL.
fn media(kind: PartKind, media_type: &str, source: &str) -> Option<Part> {
    let (media_type, encoded) = source
        .strip_prefix("data:")
        .and_then(|rest| rest.split_once(";base64,"))
        .unwrap_or((media_type, source));
    let part = Part { kind: kind.into(), media_type: media_type.to_owned(), ..Part::default() };
    match BASE64_STANDARD.decode(encoded) {
        Ok(data) => Some(Part { data: data.into(), ..part }),
        Err(_) if source.len() <= URL_BYTES => Some(Part { url: source.to_owned(), ..part }),
        Err(_) => None,
    }
}
