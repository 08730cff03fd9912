//! Messages cut down to what a search result can carry.

use runstead_domain::session::{SessionState, view::Ids};
use runstead_proto::{
    Result,
    limits::KIB,
    prefix,
    v1::{Message, PartKind},
};

use crate::Runtime;

const EXCERPT_BYTES: usize = 4 * KIB;
const EXCERPT_FIELDS: usize = 8;
const LABEL_BYTES: usize = 128;

impl Runtime {
    pub(super) async fn excerpts(&self, session: &SessionState, ids: &Ids) -> Result<Vec<Message>> {
        Ok(self.messages(session, ids, usize::MAX).await?.into_iter().map(excerpt).collect())
    }
}

fn excerpt(mut message: Message) -> Message {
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
    message.tool_calls.iter_mut().for_each(|call| fit(&mut call.arguments));
    message
}

fn cut(text: &mut String, limit_bytes: usize) {
    if text.len() > limit_bytes {
        *text = format!("{}…", prefix(text, limit_bytes));
    }
}
