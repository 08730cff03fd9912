//! Converts a session's row, from Hermes or an OpenAI-style file, into a Runstead session with its messages.

use std::collections::{BTreeSet, HashMap, HashSet};

use runstead_client::v1::{Message, Part, PartKind, Relation, Session, SessionStatus, Usage};
use runstead_proto::blob::sha256;
use serde_json::{Map, Value};

use crate::{
    Conversation, message,
    row::{Row, as_number, as_text, parse_embedded_json},
};

/// The fields that are kept as attributes, the most useful first, for as long as there is room.
const ATTRIBUTES: [&str; 31] = [
    "cwd",
    "git_branch",
    "git_repo_root",
    "user_id",
    "session_key",
    "chat_id",
    "chat_type",
    "thread_id",
    "display_name",
    "billing_provider",
    "billing_base_url",
    "billing_mode",
    "estimated_cost_usd",
    "actual_cost_usd",
    "cost_status",
    "cost_source",
    "pricing_version",
    "api_call_count",
    "rewind_count",
    "expiry_finalized",
    "handoff_state",
    "handoff_platform",
    "handoff_error",
    "compression_failure_cooldown_until",
    "compression_failure_error",
    "compression_fallback_streak",
    "profile_name",
    "origin_json",
    "model_config",
    "metadata",
    "tools",
];
/// The room for the names and values of all of a session's attributes.
const ATTRIBUTES_BYTES: usize = 15_000;
/// These fields are discarded and worked out again from the messages, since Hermes resets them on compaction.
const DERIVED: [&str; 3] = ["message_count", "tool_call_count", "last_active"];
const HASH_DIGITS: usize = 20;

/// Why each session ended, by its id. A parent's reason tells whether its child is a fork or a continuation.
pub type EndReasons = HashMap<String, String>;

pub fn record_end_reason(row: &Map<String, Value>, end_reasons: &mut EndReasons) {
    if let Some(reason) = row.get("end_reason").and_then(Value::as_str) {
        end_reasons.insert(as_text(row.get("id")), reason.to_owned());
    }
}

/// Converts a session's row, whose field `messages` holds the rows of its messages.
pub fn convert(row: Map<String, Value>, end_reasons: &EndReasons) -> Result<Conversation, String> {
    let mut row = Row(row);
    let mut ignored_fields = BTreeSet::new();
    let messages = match row.take("messages") {
        Some(Value::Array(rows)) => convert_messages(rows, &mut ignored_fields)?,
        None => Vec::new(),
        Some(_) => return Err("\"messages\" is not a list".to_owned()),
    };
    let mut session = session(&mut row, end_reasons)?;
    session.started_at = session.started_at.or_else(|| messages.first()?.time);
    if messages.iter().any(|message| message.usage.is_some()) {
        // The session's usage in the source includes that of its messages, which would otherwise count twice.
        let counted = messages.iter().filter_map(|message| message.usage).fold(Usage::default(), Usage::plus);
        session.imported_usage = session.imported_usage.map(|usage| usage.minus(counted));
    }
    let mut room_bytes = ATTRIBUTES_BYTES;
    for name in ATTRIBUTES {
        let Some(value) = row.take_meaningful(name) else { continue };
        let size_bytes = name.len() + value.len();
        if size_bytes <= room_bytes {
            room_bytes -= size_bytes;
            session.attributes.insert(name.to_owned(), value);
        } else {
            ignored_fields.insert(name.to_owned());
        }
    }
    row.discard(&DERIVED);
    ignored_fields.extend(row.unread_fields());
    Ok(Conversation { session, messages, ignored_fields })
}

/// Converts the messages, and gives each a `source_id` of its own, by which a later import recognises it.
fn convert_messages(rows: Vec<Value>, ignored_fields: &mut BTreeSet<String>) -> Result<Vec<Message>, String> {
    let mut messages = Vec::new();
    let mut source_ids = HashSet::new();
    let mut running_hash = String::new();
    for (value, number) in rows.into_iter().zip(1..) {
        let mut message =
            message::convert(value, ignored_fields).map_err(|cause| format!("message {number}: {cause}"))?;
        if message.source_id.is_empty() || source_ids.contains(&message.source_id) {
            // A message with no id of its own gets a hash of its content and of the earlier such messages.
            running_hash = sha256(format!("{running_hash}{}", message::fingerprint(&message)).as_bytes());
            message.source_id = running_hash[..HASH_DIGITS].to_owned();
        }
        source_ids.insert(message.source_id.clone());
        messages.push(message);
    }
    Ok(messages)
}

/// How a session that has a parent relates to it.
fn relation(row: &Row, source: &str, parent_end_reason: Option<&str>) -> Relation {
    let config = row.0.get("model_config").cloned().map(parse_embedded_json);
    let config_has = |name: &str| config.as_ref().is_some_and(|config| config.get(name).is_some());
    if config_has("_delegate_from") || source == "subagent" {
        Relation::Subagent
    } else if config_has("_branched_from") || parent_end_reason == Some("branched") {
        Relation::Fork
    } else if parent_end_reason == Some("compression") {
        Relation::Continuation
    } else {
        Relation::Unspecified
    }
}

fn usage(row: &mut Row) -> Usage {
    // The costs stay in the row, because they become attributes too.
    let cost = |name: &str| row.0.get(name).and_then(as_number).filter(|cost| *cost > 0.0);
    Usage {
        cost_usd: cost("actual_cost_usd").or(cost("estimated_cost_usd")).unwrap_or(0.0),
        input_tokens: row.count(&["input_tokens"]),
        output_tokens: row.count(&["output_tokens"]),
        cache_read_tokens: row.count(&["cache_read_tokens"]),
        cache_write_tokens: row.count(&["cache_write_tokens"]),
        reasoning_tokens: row.count(&["reasoning_tokens"]),
    }
}

fn session(row: &mut Row, end_reasons: &EndReasons) -> Result<Session, String> {
    let source = row.text(&["source"]);
    let parent_id = row.text(&["parent_session_id"]);
    let relation = if parent_id.is_empty() {
        Relation::Unspecified
    } else {
        relation(row, &source, end_reasons.get(&parent_id).map(String::as_str))
    };
    let usage = usage(row);
    let ended_at = row.time(&["ended_at"])?;
    let end_reason = row.text(&["end_reason"]);
    let system_prompt = row.text(&["system_prompt", "system"]);
    let has_ended = ended_at.is_some() || !end_reason.is_empty();
    Ok(Session {
        id: row.text(&["id", "session_id", "conversation_id"]),
        profile: profile_name(&as_text(row.0.get("profile_name"))),
        title: row.text(&["title"]),
        source: if source.is_empty() { "import".to_owned() } else { source },
        model: row.text(&["model"]),
        system_prompt: if system_prompt.is_empty() {
            None
        } else {
            Some(Part::new(PartKind::Text, system_prompt))
        },
        parent_id,
        relation: relation.into(),
        status: if has_ended { SessionStatus::Ended } else { SessionStatus::Open }.into(),
        archived: row.flag("archived").unwrap_or(false),
        started_at: row.time(&["started_at", "created_at", "created"])?,
        ended_at,
        end_reason,
        imported_usage: if usage == Usage::default() { None } else { Some(usage) },
        ..Session::default()
    })
}

/// The nearest name that a profile can have.
fn profile_name(name: &str) -> String {
    let allowed = |c: char| if c.is_ascii_alphanumeric() || c == '_' { c.to_ascii_lowercase() } else { '-' };
    name.trim().chars().map(allowed).take(64).collect()
}

/// An id for a conversation that has none: a hash of its messages up to the user's first, or of its first
/// message if the user has none. It stays the same as the conversation grows.
pub fn derived_id(conversation: &Conversation) -> String {
    let messages = &conversation.messages;
    let opening_count = match messages.iter().position(|message| message.role == "user") {
        Some(index) => index + 1,
        None => 1,
    };
    let opening: String = messages.iter().take(opening_count).map(message::fingerprint).collect();
    sha256(opening.as_bytes())[..HASH_DIGITS].to_owned()
}
