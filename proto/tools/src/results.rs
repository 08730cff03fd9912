//! Building the JSON that a model gets back from a tool: compact, within a size limit, and with advice on
//! what to do next when the call failed.

use runstead_client::{
    Result,
    v1::{Error, Reason},
};
use runstead_proto::{
    json::{Defaults, to_json},
    prefix, secrets, word,
};
use serde_json::{Value, json};

/// No string is cut shorter than this. A result that would need that is refused as too large.
const SHORTEST_CUT_BYTES: usize = 128;

/// Unwraps a field that the gateway sets in every reply of its kind.
pub fn required<T>(value: Option<T>, field: &str) -> Result<T> {
    value.ok_or_else(|| Error::missing_from_reply(field))
}

/// A message as JSON, without the fields that hold their default.
pub fn to_value(message: &impl prost::Name) -> Value {
    to_json(message, Defaults::Omit).into()
}

pub fn to_array<'a, M: prost::Name + 'a>(messages: impl IntoIterator<Item = &'a M>) -> Value {
    messages.into_iter().map(to_value).collect()
}

/// The first object with the keys of the second added to it.
pub fn merged(mut first: Value, second: Value) -> Value {
    if let (Some(first), Value::Object(second)) = (first.as_object_mut(), second) {
        first.extend(second);
    }
    first
}

/// Reads a reply's field that holds JSON as text. An empty one stands for null.
pub fn parse_json_field(json: &str, field: &str) -> Result<Value> {
    if json.is_empty() {
        return Ok(Value::Null);
    }
    serde_json::from_str(json).map_err(|cause| {
        Error::new(Reason::Corrupt, format!("`{field}` in the gateway's reply is not JSON: {cause}"))
    })
}

/// Calls `change` on every string within the value, other than the keys of objects.
pub fn each_text(value: &mut Value, change: &mut impl FnMut(&mut String)) {
    match value {
        Value::String(text) => change(text),
        Value::Array(items) => {
            for item in items {
                each_text(item, change);
            }
        }
        Value::Object(object) => {
            for item in object.values_mut() {
                each_text(item, change);
            }
        }
        _ => {}
    }
}

/// Masks whatever looks like a secret.
pub fn redact(value: &mut Value) {
    each_text(value, &mut |text| *text = secrets::mask(text));
}

pub fn size_bytes(value: &Value) -> usize {
    value.to_string().len()
}

/// Fits a value in the budget by cutting its longest strings, each of which then says how much is missing.
pub fn within(whole: Value, budget_bytes: usize) -> Result<Value> {
    let mut cut = whole.clone();
    let mut limit_bytes = budget_bytes;
    while size_bytes(&cut) > budget_bytes {
        limit_bytes = limit_bytes * 2 / 3;
        if limit_bytes < SHORTEST_CUT_BYTES {
            return Err(Error::new(
                Reason::TooLarge,
                format!("the result is over the limit of {budget_bytes} bytes, even with its texts cut"),
            ));
        }
        cut.clone_from(&whole);
        each_text(&mut cut, &mut |text| {
            if text.len() > limit_bytes {
                let start = prefix(text, limit_bytes);
                *text = format!("{start}… [{} more bytes]", text.len() - start.len());
            }
        });
    }
    Ok(cut)
}

/// What the model should do after an error with this reason.
fn next_action(reason: Reason) -> &'static str {
    match reason {
        Reason::InvalidArgument | Reason::CursorInvalid => {
            "Correct the argument that the error names, and call again."
        }
        Reason::InvalidGraph => {
            "Call workflow with the action validate to see every defect, correct them, and call again."
        }
        Reason::TooLarge => "Send less, or ask for less, and call again.",
        Reason::NotFound | Reason::Purged | Reason::UnknownParent => {
            "Check the name or id, and the board, against a listing or an earlier result."
        }
        Reason::PermissionDenied
        | Reason::RunTokenRequired
        | Reason::TokenInvalid
        | Reason::TokenMissing
        | Reason::LimitReached => {
            "Do not call again. Go on without it, or tell a person what you need and why."
        }
        Reason::RunOver | Reason::TurnLost => {
            "Your run has ended. Call no more tools, and finish your reply."
        }
        Reason::SeqMismatch => "Something else changed first. Do the dry run again, and use its seq.",
        Reason::ParentsOpen => {
            "Wait for its parents. For your own task, call kanban_block with the kind dependency."
        }
        Reason::LoginRequired => "Call manage_connections with the action authorize.",
        Reason::Unavailable | Reason::Overloaded | Reason::ServerTimedOut => {
            "Wait a moment, check whether it took effect, and call again if it did not."
        }
        Reason::ServerFailed => {
            "The fault is at the other end. Call again later if it may pass, and otherwise go on without it."
        }
        Reason::DiskFull | Reason::Corrupt | Reason::Internal => {
            "Tell a person: the gateway needs attention."
        }
        _ => "The same call would be refused again. Read the present state, and do what the error suggests.",
    }
}

/// The result of a call that failed.
pub fn refusal(error: &Error) -> Value {
    let reason = error.reason();
    json!({
        "ok": false,
        "error": error.message,
        "error_code": word(reason),
        "retryable": error.is_transient(),
        "next_action": next_action(reason),
    })
}

pub fn no_such_tool(name: &str) -> Value {
    let error = Error::new(Reason::NotFound, format!("there is no tool {:?}", prefix(name, 200)));
    merged(
        refusal(&error),
        json!({"error_code": "unknown_tool", "next_action": "Use one of the tools that you were given."}),
    )
}
