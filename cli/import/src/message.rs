//! A message's row, from Hermes or in OpenAI's chat format, as a Runstead message.

use std::collections::BTreeSet;

use base64::{Engine, prelude::BASE64_STANDARD};
use runstead_client::v1::{Message, MessageStatus, Part, PartKind, ToolCall, Usage};
use runstead_proto::time::{self, Timestamp};
use serde_json::{Map, Value};

use crate::text::without_lone_surrogates;

/// How Hermes marks content that is not plain text, in its database.
const JSON_MARK: &str = "\0json:";
/// Kept as opaque parts.
const OPAQUE: [&str; 6] = [
    "reasoning_details",
    "codex_reasoning_items",
    "codex_message_items",
    "api_content",
    "annotations",
    "audio",
];
const ATTRIBUTES: [&str; 5] = ["name", "effect_disposition", "token_count", "observed", "weight"];
const URL_BYTES: usize = 8192;

/// A row whose fields are taken as they are understood, so that the rest can be reported.
pub struct Row(pub Map<String, Value>);

impl Row {
    pub fn take(&mut self, name: &str) -> Option<Value> {
        self.0.remove(name).filter(|value| !value.is_null())
    }

    /// Takes all of these names, and gives the first value.
    fn take_any(&mut self, names: &[&str]) -> Option<Value> {
        names.iter().map(|name| self.take(name)).fold(None, Option::or)
    }

    /// As text, unless it is empty or zero.
    pub fn take_meaningful(&mut self, name: &str) -> Option<String> {
        self.take(name).filter(is_meaningful).map(|value| label(Some(&value)))
    }

    pub fn label(&mut self, names: &[&str]) -> String {
        match self.take_any(names) {
            Some(Value::String(text)) => text,
            other => label(other.as_ref()),
        }
    }

    pub fn count(&mut self, names: &[&str]) -> u64 {
        self.take_any(names).as_ref().and_then(number).map_or(0, |count| count as u64)
    }

    pub fn flag(&mut self, name: &str) -> Option<bool> {
        let value = self.take(name)?;
        value
            .as_bool()
            .or_else(|| Some(number(&value)? != 0.0))
            .or_else(|| value.as_str()?.to_lowercase().parse().ok())
    }

    /// Seconds or milliseconds since the epoch, or ISO 8601, in UTC unless it says otherwise.
    pub fn time(&mut self, names: &[&str]) -> Result<Option<Timestamp>, String> {
        const FIRST_MILLISECONDS: f64 = 1e11;
        let Some(value) = self.take_any(names).filter(|value| value != "") else { return Ok(None) };
        let from_text = |text: &str| {
            let in_utc = || {
                text.parse::<jiff::civil::DateTime>()
                    .ok()?
                    .to_zoned_datetime(jiff::tz::TimeZone::UTC)
                    .ok()
                    .map(|time| time.timestamp())
            };
            text.parse::<jiff::Timestamp>().ok().or_else(in_utc).map(|time| time.as_microsecond())
        };
        let from_number =
            |number: f64| (number * if number.abs() < FIRST_MILLISECONDS { 1e6 } else { 1e3 }).round() as i64;
        let micros = number(&value).map(from_number).or_else(|| from_text(value.as_str()?.trim()));
        let time = micros.map(time::timestamp).filter(|time| time::is_valid(*time));
        time.map(Some).ok_or_else(|| {
            format!("{:?} is {value}, which is neither seconds since 1970 nor ISO 8601", names[0])
        })
    }

    pub fn leftovers(self) -> impl Iterator<Item = String> {
        self.0.into_iter().filter(|(_, value)| is_meaningful(value)).map(|(name, _)| name)
    }
}

fn is_meaningful(value: &Value) -> bool {
    !value.is_null()
        && value != ""
        && value.as_f64() != Some(0.0)
        && value.as_array().is_none_or(|items| !items.is_empty())
}

pub fn label(value: Option<&Value>) -> String {
    match value {
        None | Some(Value::Null) => String::new(),
        Some(Value::String(text)) => text.clone(),
        Some(other) => other.to_string(),
    }
}

pub fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.trim().parse().ok()).filter(|number: &f64| number.is_finite())
}

/// The value that a string holds as JSON, if it does.
pub fn decoded(value: Value) -> Value {
    value.as_str().and_then(|text| serde_json::from_str(&without_lone_surrogates(text)).ok()).unwrap_or(value)
}

/// What a message says, for telling messages apart when they have no ids.
pub fn essence(message: &Message) -> String {
    let parts = message.parts.iter().filter(|part| part.kind() != PartKind::Opaque);
    let parts = parts.map(|part| format!("{}{}{}", part.text, part.url, BASE64_STANDARD.encode(&part.data)));
    let calls = message.tool_calls.iter().map(|call| format!("{}{}", call.name, call.arguments));
    std::iter::once(message.role.clone()).chain(parts).chain(calls).map(|piece| piece + "\0").collect()
}

pub fn convert(value: Value, ignored_fields: &mut BTreeSet<String>) -> Result<Message, String> {
    let Value::Object(row) = value else { return Err("it is not an object".to_owned()) };
    let mut row = Row(row);
    let status = match (row.flag("active"), row.flag("compacted")) {
        (Some(false) | None, Some(true)) => MessageStatus::Compacted,
        (Some(false), _) => MessageStatus::Rewound,
        _ => MessageStatus::Active,
    };
    let mut message = Message {
        source_id: row.label(&["id"]),
        role: Some(row.label(&["role"]).trim().to_lowercase())
            .filter(|role| !role.is_empty())
            .ok_or("it has no role")?,
        tool_call_id: row.label(&["tool_call_id"]),
        tool_name: row.label(&["tool_name"]),
        finish_reason: row.label(&["finish_reason"]),
        model: row.label(&["model"]),
        key: row.label(&["platform_message_id"]),
        time: row.time(&["timestamp", "created_at", "time"])?,
        usage: row.take("usage").and_then(usage),
        status: status.into(),
        ..Message::default()
    };
    if message.tool_name.is_empty() && ["tool", "function"].contains(&message.role.as_str()) {
        message.tool_name = row.label(&["name"]);
    }
    let mut reasonings = vec![row.label(&["reasoning"]), row.label(&["reasoning_content"])];
    reasonings.dedup();
    message.parts.extend(
        reasonings
            .into_iter()
            .filter(|text| !text.is_empty())
            .map(|text| Part::new(PartKind::Reasoning, text)),
    );
    message
        .parts
        .extend(["content", "refusal"].into_iter().filter_map(|name| row.take(name)).flat_map(content));
    match row.take_any(&["tool_calls", "function_call"]).map(decoded) {
        Some(Value::Array(calls)) => message.tool_calls.extend(calls.iter().map(tool_call)),
        Some(call @ Value::Object(_)) => message.tool_calls.push(tool_call(&call)),
        Some(other) if is_meaningful(&other) => message.parts.push(opaque("tool_calls", label(Some(&other)))),
        _ => {}
    }
    message
        .parts
        .extend(OPAQUE.into_iter().filter_map(|name| Some(opaque(name, row.take_meaningful(name)?))));
    message.attributes.extend(
        ATTRIBUTES.into_iter().filter_map(|name| Some((name.to_owned(), row.take_meaningful(name)?))),
    );
    row.take("session_id");
    ignored_fields.extend(row.leftovers());
    Ok(message)
}

fn usage(value: Value) -> Option<Usage> {
    let Value::Object(row) = value else { return None };
    let mut row = Row(row);
    let (input_tokens, output_tokens) =
        (row.count(&["input_tokens", "prompt_tokens"]), row.count(&["output_tokens", "completion_tokens"]));
    Some(Usage { input_tokens, output_tokens, ..Usage::default() })
}

fn opaque(name: &str, text: String) -> Part {
    Part { name: name.to_owned(), ..Part::new(PartKind::Opaque, text) }
}

fn tool_call(call: &Value) -> ToolCall {
    let function = call.get("function").unwrap_or(call);
    let (name, arguments) = (label(function.get("name")), label(function.get("arguments")));
    ToolCall { id: label(call.get("id").or(call.get("call_id"))), name, arguments, arguments_blob: None }
}

fn content(value: Value) -> Vec<Part> {
    let value = match value.as_str().and_then(|text| text.strip_prefix(JSON_MARK)) {
        Some(json) => decoded(json.into()),
        None => value,
    };
    match value {
        Value::Array(parts) => parts.into_iter().map(part).collect(),
        // Hermes wraps a tool's multimodal result in an object.
        Value::Object(mut wrapper)
            if wrapper.contains_key("_multimodal") && wrapper.get("content").is_some_and(Value::is_array) =>
        {
            let mut parts = wrapper.remove("content").map(content).unwrap_or_default();
            parts.push(opaque("content", Value::from(wrapper).to_string()));
            parts
        }
        other if other == "" => Vec::new(),
        other => vec![part(other)],
    }
}

/// A part of an unknown type is kept as its JSON, where it can be read and found.
fn part(value: Value) -> Part {
    let text_at = |pointers: &[&str]| pointers.iter().find_map(|pointer| value.pointer(pointer)?.as_str());
    let known = match text_at(&["/type"]) {
        Some("text" | "input_text" | "output_text" | "refusal") => {
            text_at(&["/text", "/refusal"]).map(|text| Part::new(PartKind::Text, text))
        }
        Some("thinking" | "reasoning") => {
            text_at(&["/thinking", "/text"]).map(|text| Part::new(PartKind::Reasoning, text))
        }
        Some("image_url" | "input_image" | "image") => {
            let media_type = text_at(&["/source/media_type"]).unwrap_or_default();
            text_at(&["/image_url/url", "/image_url", "/source/url", "/source/data"])
                .and_then(|source| media(PartKind::Image, media_type, source))
        }
        Some("input_audio") => {
            let media_type =
                text_at(&["/input_audio/format"]).map(|format| format!("audio/{format}")).unwrap_or_default();
            text_at(&["/input_audio/data"]).and_then(|source| media(PartKind::Audio, &media_type, source))
        }
        Some("file" | "input_file") => {
            let name = text_at(&["/file/filename", "/filename"]).unwrap_or_default().to_owned();
            text_at(&["/file/file_data", "/file_data"])
                .and_then(|source| media(PartKind::File, "", source))
                .map(|part| Part { name, ..part })
        }
        _ => None,
    };
    match (known, value) {
        (Some(part), _) => part,
        (None, Value::String(text)) => Part::new(PartKind::Text, text),
        (None, other) => Part::new(PartKind::Text, other.to_string()),
    }
}

/// `source` is a `data:` URL, another URL, or bare base64.
fn media(kind: PartKind, media_type: &str, source: &str) -> Option<Part> {
    let (media_type, encoded) = source
        .strip_prefix("data:")
        .and_then(|rest| rest.split_once(";base64,"))
        .unwrap_or((media_type, source));
    let part = Part { kind: kind.into(), media_type: media_type.to_owned(), ..Part::default() };
    match BASE64_STANDARD.decode(encoded) {
        Ok(data) => Some(Part { data: data.into(), ..part }),
        Err(_) => (source.len() <= URL_BYTES).then(|| Part { url: source.to_owned(), ..part }),
    }
}
