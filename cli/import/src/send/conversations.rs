//! Sends the sessions of other systems, and chooses ids for those that have none.

use std::collections::HashMap;

use futures::TryStreamExt;
use prost::Message as _;
use runstead_client::{Client, Result, v1::*};
use runstead_proto::limits::{BATCH_ITEMS, MIB};

use super::Outcome;
use crate::{Conversation, conversation::derived_id};

const BATCH_BYTES: usize = MIB;

/// Sends a session's messages in batches, and stops at the first error.
pub async fn send(client: Client, location: String, conversation: Conversation) -> Outcome {
    let Conversation { session, messages, .. } = conversation;
    let mut outcome = Outcome { location, ..Outcome::default() };
    let mut remaining = messages.into_iter().peekable();
    loop {
        let messages = next_batch(&mut remaining);
        let message_count = messages.len() as u64;
        let is_last = remaining.peek().is_none();
        // A session that has ended stays open until its last message is in.
        let status = if is_last { session.status } else { SessionStatus::Open.into() };
        let session = Some(Session { status, ..session.clone() });
        let response = match client.call(ImportSessionRequest { session, options: None, messages }).await {
            Ok(response) => response,
            Err(error) => return Outcome { error: Some(error), ..outcome },
        };
        outcome.is_new |= response.created;
        outcome.message_count += message_count;
        outcome.new_message_count += response.added_count;
        outcome.newly_hidden_count += response.hidden_count;
        if is_last {
            return outcome;
        }
    }
}

fn next_batch(messages: &mut impl Iterator<Item = Message>) -> Vec<Message> {
    let mut batch = Vec::new();
    let mut size_bytes = 0;
    while batch.len() < BATCH_ITEMS && size_bytes < BATCH_BYTES {
        let Some(message) = messages.next() else { break };
        size_bytes += message.encoded_len();
        batch.push(message);
    }
    batch
}

/// Gives ids to conversations that have none.
///
/// The id is a hash of the opening messages, so that a conversation which has grown is found again. Several
/// can open alike, so the candidates are `ID`, `ID-2`, `ID-3` and so on. A conversation takes the first that
/// is unused, or whose messages agree with its own as far as both go.
#[derive(Default)]
pub struct SessionIds {
    /// For each hash, the candidates that have been looked up, in order.
    candidates: HashMap<String, Vec<Candidate>>,
}

struct Candidate {
    /// The `source_id` of each imported message that the session with this id has.
    source_ids: Vec<String>,
    /// Whether another conversation of this import has taken the id.
    is_taken: bool,
}

impl Candidate {
    /// Whether a conversation with these messages may take this candidate's id.
    fn suits(&self, messages: &[Message]) -> bool {
        !self.is_taken && self.source_ids.iter().zip(messages).all(|(id, message)| *id == message.source_id)
    }
}

impl SessionIds {
    /// Puts `id_prefix` before the ids of the session and its parent, and chooses an id if the session has
    /// none.
    pub async fn assign(
        &mut self,
        client: &Client,
        conversation: &mut Conversation,
        id_prefix: &str,
    ) -> Result<()> {
        let session = &mut conversation.session;
        for id in [&mut session.id, &mut session.parent_id] {
            if !id.is_empty() && !id.starts_with(id_prefix) {
                id.insert_str(0, id_prefix);
            }
        }
        if !session.id.is_empty() {
            return Ok(());
        }
        let base_id = format!("{id_prefix}{}", derived_id(conversation));
        let candidates = self.candidates.entry(base_id.clone()).or_default();
        let id_at =
            |index: usize| if index == 0 { base_id.clone() } else { format!("{base_id}-{}", index + 1) };
        for index in 0.. {
            if index == candidates.len() {
                let source_ids = stored_source_ids(client, id_at(index)).await?;
                candidates.push(Candidate { source_ids, is_taken: false });
            }
            if candidates[index].suits(&conversation.messages) {
                // A candidate that is taken is never compared again, so its messages' ids are dropped to save
                // memory.
                candidates[index] = Candidate { source_ids: Vec::new(), is_taken: true };
                conversation.session.id = id_at(index);
                break;
            }
        }
        Ok(())
    }
}

/// The `source_id` of each imported message of a session. A session that does not exist has none.
async fn stored_source_ids(client: &Client, session_id: String) -> Result<Vec<String>> {
    let messages =
        client.list(ListMessagesRequest { session_id, all: true, ..ListMessagesRequest::default() });
    match messages.map_ok(|message| message.source_id).try_collect::<Vec<_>>().await {
        Ok(ids) => Ok(ids.into_iter().filter(|id| !id.is_empty()).collect()),
        // A purged session is treated as empty, so the conversation takes its id. The import then reports the
        // purge, and does not bring the conversation back under a new id.
        Err(error) if matches!(error.reason(), Reason::NotFound | Reason::Purged) => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}
