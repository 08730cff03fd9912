//! Puts a model's reply together from the chunks of its stream.

use runstead_client::v1::{Message, Part, PartKind, ToolCall, Usage};
use runstead_proto::{limits::MIB, prefix};
use serde_json::{Value, json};

use super::{Failure, FailureKind, wire::ECHO};

const REPLY_BYTES: usize = 4 * MIB;
const MAX_CALLS: usize = 50;
/// The limit on a call's id and name, and on the finish reason.
const LABEL_BYTES: usize = 200;

/// The finish reason of a message that was cut at the limit of its length.
pub const CUT_AT_LIMIT: &str = "length";

/// How a reply ended, going by its finish reason.
#[derive(PartialEq)]
pub enum Ending {
    Whole,
    AtLimit,
    Filtered,
    BrokenOff,
}

/// The text and reasoning that one chunk adds to a reply.
#[derive(Default)]
pub struct Delta {
    pub text: String,
    pub reasoning: String,
}

/// A tool call whose pieces are still arriving.
#[derive(Default)]
struct PartialCall {
    index: Option<u64>,
    call: ToolCall,
    /// A provider's signature, which it wants back with the call.
    extra_content: Value,
}

/// A reply as far as it has arrived.
#[derive(Default)]
pub struct Reply {
    whole: Delta,
    calls: Vec<PartialCall>,
    finish_reason: String,
    usage: Option<Usage>,
    has_choices: bool,
    has_reasoning_content: bool,
    size_bytes: usize,
}

/// Some servers give content as a list of parts.
fn text_of(content: &Value) -> String {
    match content {
        Value::String(text) => text.clone(),
        Value::Array(parts) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
        _ => String::new(),
    }
}

fn usage(given: &Value) -> Option<Usage> {
    let count = |place: &str| given.pointer(place).and_then(Value::as_u64).unwrap_or(0);
    let cache_read_tokens = count("/prompt_tokens_details/cached_tokens");
    given.is_object().then(|| Usage {
        input_tokens: count("/prompt_tokens").saturating_sub(cache_read_tokens),
        output_tokens: count("/completion_tokens"),
        cache_read_tokens,
        cache_write_tokens: 0,
        reasoning_tokens: count("/completion_tokens_details/reasoning_tokens"),
        cost_usd: given["cost"].as_f64().unwrap_or(0.0).max(0.0),
    })
}

impl Reply {
    pub fn has_choices(&self) -> bool {
        self.has_choices
    }

    pub fn finish_reason(&self) -> &str {
        &self.finish_reason
    }

    /// Servers invent reasons, such as `aborted`, so only those that are known to be good count as whole.
    pub fn ending(&self) -> Ending {
        match self.finish_reason.to_lowercase().as_str() {
            "stop" | "tool_calls" | "function_call" | "end_turn" | "stop_sequence" | "tool_use" | "eos"
            | "eos_token" => Ending::Whole,
            "length" | "max_tokens" | "model_length" => Ending::AtLimit,
            "content_filter" | "refusal" | "safety" => Ending::Filtered,
            _ => Ending::BrokenOff,
        }
    }

    /// Takes a chunk, or the whole answer of a server that does not stream.
    pub fn take(&mut self, chunk: &Value) -> Result<Delta, Failure> {
        let choice = &chunk["choices"][0];
        let given = if choice["delta"].is_object() { &choice["delta"] } else { &choice["message"] };
        self.usage = usage(&chunk["usage"]).or(self.usage);
        self.has_choices |= choice.is_object();
        self.has_reasoning_content |= given["reasoning_content"].is_string();
        if let Some(reason) = choice["finish_reason"].as_str().filter(|reason| !reason.is_empty()) {
            prefix(reason, LABEL_BYTES).clone_into(&mut self.finish_reason);
        }
        let reasoning = given["reasoning_content"].as_str().or(given["reasoning"].as_str());
        let delta = Delta {
            text: text_of(&given["content"]) + &text_of(&given["refusal"]),
            reasoning: reasoning.unwrap_or_default().to_owned(),
        };
        self.whole.text += &delta.text;
        self.whole.reasoning += &delta.reasoning;
        self.size_bytes += delta.text.len() + delta.reasoning.len();
        if let Some(pieces) = given["tool_calls"].as_array() {
            for piece in pieces.iter().take(MAX_CALLS + 1) {
                self.take_call(piece);
            }
        }
        if self.size_bytes > REPLY_BYTES || self.calls.len() > MAX_CALLS {
            let message =
                format!("the model's reply is over the limit of 4 MiB, or of {MAX_CALLS} tool calls");
            return Err(Failure::new(FailureKind::Refused, message));
        }
        Ok(delta)
    }

    /// Some servers give every call the same index or none, so a new id also begins a new call.
    fn take_call(&mut self, piece: &Value) {
        let label = |value: &Value| prefix(value.as_str().unwrap_or_default(), LABEL_BYTES).to_owned();
        let index = piece["index"].as_u64();
        let id = label(&piece["id"]);
        let name = label(&piece["function"]["name"]);
        let is_continued = |old: &PartialCall| {
            let has_other_id = !id.is_empty() && !old.call.id.is_empty() && old.call.id != id;
            name.is_empty() || !(has_other_id || (index.is_none() && id.is_empty()))
        };
        let position = self
            .calls
            .iter()
            .rposition(|old| old.index == index)
            .filter(|position| is_continued(&self.calls[*position]));
        let position = position.unwrap_or_else(|| {
            self.calls.push(PartialCall { index, ..PartialCall::default() });
            self.calls.len() - 1
        });
        let partial = &mut self.calls[position];
        if partial.call.id.is_empty() {
            partial.call.id = id;
        }
        if partial.call.name.is_empty() {
            partial.call.name = name;
        }
        let arguments = match &piece["function"]["arguments"] {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        partial.call.arguments += &arguments;
        self.size_bytes += arguments.len();
        if !piece["extra_content"].is_null() {
            partial.extra_content = piece["extra_content"].clone();
        }
    }

    pub fn into_message(mut self, model: &str) -> Message {
        if self.ending() == Ending::AtLimit {
            CUT_AT_LIMIT.clone_into(&mut self.finish_reason);
            // The last call is dropped if its arguments were cut off, since a part of them could mean
            // something other than the whole.
            self.calls.pop_if(|last| serde_json::from_str::<Value>(&last.call.arguments).is_err());
        }
        let texts = [(PartKind::Reasoning, self.whole.reasoning), (PartKind::Text, self.whole.text)];
        let mut parts: Vec<_> = texts
            .into_iter()
            .filter(|(_, text)| !text.is_empty())
            .map(|(kind, text)| Part::new(kind, text))
            .collect();
        // This part notes what the provider wants back when the reply is sent to it again.
        if let Some(PartialCall { extra_content: signature, .. }) = self.calls.first()
            && (self.has_reasoning_content || !signature.is_null())
        {
            let echo = json!({"reasoning_content": self.has_reasoning_content, "extra_content": signature});
            parts.push(Part { name: ECHO.to_owned(), ..Part::new(PartKind::Opaque, echo.to_string()) });
        }
        Message {
            role: "assistant".to_owned(),
            parts,
            tool_calls: self.calls.into_iter().map(|partial| partial.call).collect(),
            finish_reason: self.finish_reason,
            model: model.to_owned(),
            usage: self.usage,
            ..Message::default()
        }
    }
}

#[cfg(test)]
#[allow(clippy::unwrap_used)]
mod tests {
    use super::*;

    #[test]
    fn calls_are_told_apart_by_index_by_id_or_by_a_new_name() {
        let piece = |index: Option<u64>, id: &str, name: &str, arguments: &str| {
            let function = json!({"name": name, "arguments": arguments});
            json!({"index": index, "id": id, "function": function})
        };
        let interleaved = [
            piece(Some(0), "x", "a", "{"),
            piece(Some(1), "y", "b", "["),
            piece(Some(0), "", "", "}"),
            piece(Some(1), "y", "b", "]"),
        ];
        let one_index = [
            piece(Some(0), "x", "a", "{"),
            piece(Some(0), "z", "", "}"),
            piece(Some(0), "y", "b", "["),
            piece(Some(0), "", "", "]"),
        ];
        let bare = [
            piece(None, "", "a", "{"),
            piece(None, "", "", "}"),
            piece(None, "", "b", "["),
            piece(None, "", "", "]"),
        ];
        for pieces in [interleaved, one_index, bare] {
            let mut reply = Reply::default();
            for piece in pieces {
                reply.take(&json!({"choices": [{"delta": {"tool_calls": [piece]}}]})).unwrap();
            }
            let calls =
                reply.into_message("m").tool_calls.into_iter().map(|call| call.name + &call.arguments);
            assert_eq!(Vec::from_iter(calls), ["a{}", "b[]"]);
        }
    }
}
