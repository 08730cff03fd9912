//! Sending sessions from other systems.

use std::collections::HashMap;

use futures::TryStreamExt;
use prost::Message as _;
use runstead_client::{Client, Result, v1::*};
use runstead_proto::limits::{BATCH_ITEMS, MIB};

use super::Outcome;
use crate::{Conversation, conversation::derived_id};

const BATCH_BYTES: usize = MIB;

pub async fn send(
    client: Client,
    place: String,
    Conversation { session, messages, .. }: Conversation,
) -> Outcome {
    let (mut outcome, mut rest) = (Outcome { place, ..Outcome::default() }, messages.into_iter().peekable());
    loop {
        let (mut messages, mut size_bytes) = (Vec::new(), 0);
        while let Some(message) = rest.next_if(|_| messages.len() < BATCH_ITEMS && size_bytes < BATCH_BYTES) {
            size_bytes += message.encoded_len();
            messages.push(message);
        }
        let (is_last, message_count) = (rest.peek().is_none(), messages.len() as u64);
        // The end is recorded after the last message.
        let status = if is_last { session.status } else { SessionStatus::Open.into() };
        match client
            .call(ImportSessionRequest {
                session: Some(Session { status, ..session.clone() }),
                options: None,
                messages,
            })
            .await
        {
            Ok(response) => {
                outcome.is_new |= response.created;
                outcome.message_count += message_count;
                outcome.new_message_count += response.added_count;
                outcome.newly_hidden_count += response.hidden_count;
            }
            Err(error) => outcome.error = Some(error),
        }
        if is_last || outcome.error.is_some() {
            return outcome;
        }
    }
}

/// Gives ids to conversations that have none.
///
/// The id comes from the opening, so that a conversation which has grown is found again. Others can
/// open alike; they take `ID-2`, `ID-3` and so on, each the first that is free or tells the same story.
#[derive(Default)]
pub struct Ids {
    /// By opening, then by number: the messages there, or `None` once this import has taken the id.
    seen: HashMap<String, Vec<Option<Vec<String>>>>,
}

impl Ids {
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
        let opening = format!("{id_prefix}{}", derived_id(conversation));
        let candidates = self.seen.entry(opening.clone()).or_default();
        for index in 0.. {
            let id = || if index == 0 { opening.clone() } else { format!("{opening}-{}", index + 1) };
            if index == candidates.len() {
                candidates.push(Some(source_ids(client, id()).await?));
            }
            let agrees = |held: &mut Vec<String>| {
                held.iter().zip(&conversation.messages).all(|(held, own)| *held == own.source_id)
            };
            if candidates[index].take_if(agrees).is_some() {
                conversation.session.id = id();
                break;
            }
        }
        Ok(())
    }
}

/// The imported messages that a session has.
async fn source_ids(client: &Client, session_id: String) -> Result<Vec<String>> {
    let messages =
        client.list(ListMessagesRequest { session_id, all: true, ..ListMessagesRequest::default() });
    match messages.map_ok(|message| message.source_id).try_collect::<Vec<_>>().await {
        Ok(ids) => Ok(ids.into_iter().filter(|id| !id.is_empty()).collect()),
        // A purged conversation is reported as such by the import itself, not brought back under a new id.
        Err(error) if matches!(error.reason(), Reason::NotFound | Reason::Purged) => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}
