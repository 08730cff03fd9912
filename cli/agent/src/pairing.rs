//! Matches the tool calls of a reply with their results. Imported conversations often have no ids, or reuse
//! them, so it falls back on order.

use runstead_client::v1::{Message, ToolCall};

/// `function` is the role that results have in OpenAI's older format, which imports may use.
pub fn is_result(message: &Message) -> bool {
    message.role == "tool" || message.role == "function"
}

/// The result of each call of a reply, from the messages that follow that reply.
pub fn results<'a>(calls: &[ToolCall], later: &'a [Message]) -> Vec<Option<&'a Message>> {
    let mut positions = vec![None; calls.len()];
    for (index, call) in calls.iter().enumerate().filter(|(_, call)| !call.id.is_empty()) {
        let reuses_id = |message: &Message| message.tool_calls.iter().any(|other| other.id == call.id);
        let mut candidates = later.iter().take_while(|message| !reuses_id(message)).enumerate();
        let found = candidates.find(|(position, message)| {
            is_result(message) && message.tool_call_id == call.id && !positions.contains(&Some(*position))
        });
        positions[index] = found.map(|(position, _)| position);
    }
    // Where either side has no id, results come in the order of the calls, before the next reply.
    for (index, call) in calls.iter().enumerate() {
        if positions[index].is_some() {
            continue;
        }
        let mut candidates = later.iter().take_while(|message| message.role != "assistant").enumerate();
        let found = candidates.find(|(position, message)| {
            let lacks_an_id = call.id.is_empty() || message.tool_call_id.is_empty();
            let is_same_tool = message.tool_name.is_empty() || message.tool_name == call.name;
            is_result(message) && lacks_an_id && is_same_tool && !positions.contains(&Some(*position))
        });
        positions[index] = found.map(|(position, _)| position);
    }
    positions.into_iter().map(|position| later.get(position?)).collect()
}
