//! Reading messages out of the log, by id.

use prost::Message as _;
use runstead_domain::{
    Caller,
    session::{SessionState, keys, view::Ids},
};
use runstead_proto::{
    Result, StreamName,
    limits::{KIB, PAGE_BYTES},
    v1::{Error, ListMessagesRequest, ListMessagesResponse, Message, Record},
};
use runstead_store::{Log, Scan};

use crate::{
    Runtime, cursor,
    error::{corrupt, corrupt_record, stored},
    projection::page_size,
};

const READ_BYTES: usize = 64 * KIB;
const DEFAULT_PAGE_MESSAGES: u32 = 200;
const MOST_PAGE_MESSAGES: u32 = 5000;

/// The messages with these ids, in that order, until they pass `limit_bytes`. They must exist.
pub async fn read(log: &dyn Log, stream: &StreamName, ids: &Ids, limit_bytes: usize) -> Result<Vec<Message>> {
    let (mut messages, mut size_bytes) = (Vec::new(), 0);
    for span in ids.spans() {
        let mut wanted = span.first;
        while wanted <= span.last {
            let (mut block, wanted_before) = (Block::holding(log, stream, wanted).await?, wanted);
            while wanted <= span.last
                && let Some(message) = block.next_message(log, stream).await?
            {
                if message.id == wanted {
                    wanted += 1;
                    size_bytes += message.encoded_len();
                    messages.push(message);
                }
                if size_bytes >= limit_bytes {
                    return Ok(messages);
                }
            }
            if wanted == wanted_before {
                return Err(misplaced(stream, wanted));
            }
        }
    }
    Ok(messages)
}

/// The record at which a message, which must exist, has taken its place.
pub async fn seq_of(log: &dyn Log, stream: &StreamName, message_id: u64) -> Result<u64> {
    let mut block = Block::holding(log, stream, message_id).await?;
    while let Some(message) = block.next_message(log, stream).await? {
        if message.id == message_id {
            // A summary is followed by the compaction that it is for.
            return Ok(block.seq + u64::from(message.summary));
        }
    }
    Err(misplaced(stream, message_id))
}

fn misplaced(stream: &StreamName, message_id: u64) -> Error {
    corrupt(format_args!("message {message_id} of {stream}"), "it is not where the index says")
}

/// The records from one entry of the message index to the end of its block.
struct Block {
    seq: u64,
    last_seq: u64,
    fetched: std::vec::IntoIter<bytes::Bytes>,
}

impl Block {
    async fn holding(log: &dyn Log, stream: &StreamName, message_id: u64) -> Result<Self> {
        let scan = Scan::floor(keys::MESSAGE_INDEX, keys::message_index(message_id));
        let entry = log.scan(stream.as_str(), scan).await.map_err(stored)?;
        let first_seq = entry.first().map_or(1, |(_, seq)| keys::to_number(seq));
        let last_seq = (first_seq / keys::BLOCK_RECORDS + 1) * keys::BLOCK_RECORDS - 1;
        Ok(Self { seq: first_seq.saturating_sub(1), last_seq, fetched: Vec::new().into_iter() })
    }

    async fn next_message(&mut self, log: &dyn Log, stream: &StreamName) -> Result<Option<Message>> {
        while self.seq < self.last_seq {
            if self.fetched.len() == 0 {
                self.fetched =
                    log.read(stream.as_str(), self.seq, READ_BYTES).await.map_err(stored)?.into_iter();
            }
            let Some(bytes) = self.fetched.next() else { break };
            self.seq += 1;
            let record = Record::decode(bytes).map_err(|cause| corrupt_record(stream, self.seq, cause))?;
            if let Some(message) = record.into_message() {
                return Ok(Some(message));
            }
        }
        Ok(None)
    }
}

impl Runtime {
    /// As [`read`], with each message's status as of `session`.
    pub(crate) async fn messages(
        &self,
        session: &SessionState,
        ids: &Ids,
        limit_bytes: usize,
    ) -> Result<Vec<Message>> {
        let mut messages =
            read(&*self.log, &StreamName::session(&session.session().id)?, ids, limit_bytes).await?;
        messages.iter_mut().for_each(|message| message.set_status(session.view().status(message.id)));
        Ok(messages)
    }

    pub async fn list_messages(
        &self,
        caller: &Caller,
        request: ListMessagesRequest,
    ) -> Result<ListMessagesResponse> {
        let stream = StreamName::session(&request.session_id)?;
        let listing = format!("the {} messages of {stream}", if request.all { "whole" } else { "active" });
        let resumed = cursor::resolve_page(&listing, &request.page_token)?;
        let resumed =
            resumed.map(|place| (keys::to_number(&place[..place.len() / 2]), keys::to_number(&place)));
        let at = self
            .state::<SessionState>(&stream, caller, resumed.map(|(seq, _)| seq).or(request.at_seq))
            .await?;
        let ids = if request.all { at.state.view().all() } else { at.state.view().active() };
        let skip = match (resumed, request.after_message_id, request.last) {
            (Some((_, skip)), ..) => skip,
            (None, 0, 0) => 0,
            (None, 0, last) => ids.count().saturating_sub(last),
            (None, after, 0) if request.all => at.state.require_message(after).map(|()| after)?,
            (None, after, 0) => at.state.position_in_view(after)? + 1,
            (None, ..) => return Err(Error::invalid("give after_message_id or last, not both")),
        };
        let take = page_size(request.page_size, DEFAULT_PAGE_MESSAGES, MOST_PAGE_MESSAGES);
        let messages = self.messages(&at.state, &ids.slice(skip, take as u64), PAGE_BYTES).await?;
        let given = skip.saturating_add(messages.len() as u64);
        let next_page_token = match given < ids.count() {
            true => cursor::page_token(&listing, &[at.seq.to_be_bytes(), given.to_be_bytes()].concat()),
            false => String::new(),
        };
        Ok(ListMessagesResponse { messages, seq: at.seq, next_page_token })
    }
}
