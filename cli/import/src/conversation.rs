//! A session's row, from Hermes or an OpenAI-style file, as a Runstead session.

use std::collections::{BTreeSet, HashMap, HashSet};

use runstead_client::v1::{Part, PartKind, Relation, Session, SessionStatus, Usage};
use runstead_proto::blob::sha256;
use serde_json::{Map, Value};

use crate::{
    Conversation,
    message::{self, Row, decoded, label},
};

/// Kept as attributes, the most useful first, for as long as there is room.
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
const ATTRIBUTES_BYTES: usize = 15_000;
/// Counted again from the messages, since Hermes resets them on compaction.
const DERIVED: [&str; 3] = ["message_count", "tool_call_count", "last_active"];
const HASH_DIGITS: usize = 20;

/// By session id.
pub type EndReasons = HashMap<String, String>;

pub fn note_end(row: &Map<String, Value>, end_reasons: &mut EndReasons) {
    if let Some(reason) = row.get("end_reason").and_then(Value::as_str) {
        end_reasons.insert(label(row.get("id")), reason.to_owned());
    }
}

pub fn convert(row: Map<String, Value>, end_reasons: &EndReasons) -> Result<Conversation, String> {
    let (mut row, mut ignored_fields) = (Row(row), BTreeSet::new());
    let rows = match row.take("messages") {
        Some(Value::Array(rows)) => rows,
        None => Vec::new(),
        Some(_) => return Err("\"messages\" is not a list".to_owned()),
    };
    let (mut messages, mut chain, mut source_ids) = (Vec::new(), String::new(), HashSet::new());
    for (value, number) in rows.into_iter().zip(1..) {
        let mut message = message::convert(value, &mut ignored_fields)
            .map_err(|cause| format!("message {number}: {cause}"))?;
        if message.source_id.is_empty() || source_ids.contains(&message.source_id) {
            // With no id of its own, a message is known by what it says and by all that came before.
            chain = sha256(format!("{chain}{}", message::essence(&message)).as_bytes());
            chain[..HASH_DIGITS].clone_into(&mut message.source_id);
        }
        source_ids.insert(message.source_id.clone());
        messages.push(message);
    }
    let mut session = session(&mut row, end_reasons)?;
    session.started_at = session.started_at.or_else(|| messages.first()?.time);
    if messages.iter().any(|message| message.usage.is_some()) {
        // The session's figure covers its messages', which would otherwise count twice.
        let counted = messages.iter().filter_map(|message| message.usage).fold(Usage::default(), Usage::plus);
        session.imported_usage = session.imported_usage.map(|usage| usage.minus(counted));
    }
    let mut room_bytes = ATTRIBUTES_BYTES;
    for name in ATTRIBUTES {
        let Some(value) = row.take_meaningful(name) else { continue };
        match room_bytes.checked_sub(name.len() + value.len()) {
            Some(left) => (room_bytes, _) = (left, session.attributes.insert(name.to_owned(), value)),
            None => drop(ignored_fields.insert(name.to_owned())),
        }
    }
    DERIVED.iter().for_each(|name| drop(row.take(name)));
    ignored_fields.extend(row.leftovers());
    Ok(Conversation { session, messages, ignored_fields })
}

fn session(row: &mut Row, end_reasons: &EndReasons) -> Result<Session, String> {
    let (source, parent_id) = (row.label(&["source"]), row.label(&["parent_session_id"]));
    let config = row.0.get("model_config").cloned().map(decoded).unwrap_or_default();
    let relation = match end_reasons.get(&parent_id).map(String::as_str) {
        _ if parent_id.is_empty() => Relation::Unspecified,
        _ if config.get("_delegate_from").is_some() || source == "subagent" => Relation::Subagent,
        _ if config.get("_branched_from").is_some() => Relation::Fork,
        Some("branched") => Relation::Fork,
        Some("compression") => Relation::Continuation,
        _ => Relation::Unspecified,
    };
    let cost = |name: &str| row.0.get(name).and_then(message::number).filter(|cost| *cost > 0.0);
    let usage = Usage {
        cost_usd: cost("actual_cost_usd").or(cost("estimated_cost_usd")).unwrap_or(0.0),
        input_tokens: row.count(&["input_tokens"]),
        output_tokens: row.count(&["output_tokens"]),
        cache_read_tokens: row.count(&["cache_read_tokens"]),
        cache_write_tokens: row.count(&["cache_write_tokens"]),
        reasoning_tokens: row.count(&["reasoning_tokens"]),
    };
    let (ended_at, end_reason) = (row.time(&["ended_at"])?, row.label(&["end_reason"]));
    let system_prompt = row.label(&["system_prompt", "system"]);
    let has_ended = ended_at.is_some() || !end_reason.is_empty();
    Ok(Session {
        id: row.label(&["id", "session_id", "conversation_id"]),
        profile: profile_name(&label(row.0.get("profile_name"))),
        title: row.label(&["title"]),
        source: if source.is_empty() { "import".to_owned() } else { source },
        model: row.label(&["model"]),
        system_prompt: (!system_prompt.is_empty()).then(|| Part::new(PartKind::Text, system_prompt)),
        parent_id,
        relation: relation.into(),
        status: if has_ended { SessionStatus::Ended } else { SessionStatus::Open }.into(),
        archived: row.flag("archived").unwrap_or(false),
        started_at: row.time(&["started_at", "created_at", "created"])?,
        ended_at,
        end_reason,
        imported_usage: (usage != Usage::default()).then_some(usage),
        ..Session::default()
    })
}

/// The nearest name that a profile can have.
fn profile_name(name: &str) -> String {
    let tame = |c: char| if c.is_ascii_alphanumeric() || c == '_' { c.to_ascii_lowercase() } else { '-' };
    name.trim().chars().map(tame).take(64).collect()
}

/// An id for a conversation that has none, from its opening. It stays the same as the conversation grows.
pub fn derived_id(conversation: &Conversation) -> String {
    let messages = &conversation.messages;
    let opening = messages
        .iter()
        .position(|message| message.role == "user")
        .map_or(messages.len().min(1), |index| index + 1);
    sha256(messages[..opening].iter().map(message::essence).collect::<String>().as_bytes())[..HASH_DIGITS]
        .to_owned()
}
