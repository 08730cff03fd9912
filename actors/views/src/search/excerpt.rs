//! Messages cut down to what a search result can carry.

use runstead_proto::{
    limits::KIB,
    prefix,
    v1::{Message, PartKind},
};

const EXCERPT_BYTES: usize = 4 * KIB;
const EXCERPT_FIELDS: usize = 8;
const LABEL_BYTES: usize = 128;

pub fn of(mut message: Message) -> Message {
    let mut room_bytes = EXCERPT_BYTES;
    let mut fit = |text: &mut String| {
        cut(text, room_bytes);
        room_bytes = room_bytes.saturating_sub(text.len());
    };
    message.attributes.clear();
    message.parts.retain(|part| part.kind() != PartKind::Opaque);
    message.parts.truncate(EXCERPT_FIELDS);
    message.tool_calls.truncate(EXCERPT_FIELDS);
    // What was said gets the room before how it was reasoned.
    let (reasoning, said): (Vec<_>, Vec<_>) =
        message.parts.iter_mut().partition(|part| part.kind() == PartKind::Reasoning);
    for part in said.into_iter().chain(reasoning) {
        part.data.clear();
        cut(&mut part.url, LABEL_BYTES);
        fit(&mut part.text);
    }
    for call in &mut message.tool_calls {
        fit(&mut call.arguments);
    }
    message
}

fn cut(text: &mut String, limit_bytes: usize) {
    if text.len() > limit_bytes {
        *text = format!("{}…", prefix(text, limit_bytes));
    }
}
