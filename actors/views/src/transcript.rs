//! Reading messages out of the log, by id.

use prost::Message as _;
use runstead_domain::session::{SessionState, keys, view::Ids};
use runstead_engine::error::{corrupt, corrupt_record, stored};
use runstead_proto::{
    Result, StreamName,
    limits::KIB,
    v1::{Error, Message, Record},
};
use runstead_store::{Log, Scan};

const READ_BYTES: usize = 64 * KIB;

/// The messages with these ids, in that order, until they pass `limit_bytes`. They must exist.
pub async fn read(log: &dyn Log, stream: &StreamName, ids: &Ids, limit_bytes: usize) -> Result<Vec<Message>> {
    let mut messages = Vec::new();
    let mut size_bytes = 0;
    for span in ids.spans() {
        let mut wanted = span.first;
        while wanted <= span.last {
            let mut block = Block::holding(log, stream, wanted).await?;
            let wanted_before = wanted;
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

/// As [`read`], with each message's status as of `session`.
pub async fn with_status(
    log: &dyn Log,
    session: &SessionState,
    ids: &Ids,
    limit_bytes: usize,
) -> Result<Vec<Message>> {
    let stream = StreamName::session(&session.session().id)?;
    let mut messages = read(log, &stream, ids, limit_bytes).await?;
    for message in &mut messages {
        message.set_status(session.view().status(message.id));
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
        let first_seq = match entry.first() {
            Some((_, seq)) => keys::decode_number(seq)?,
            None => 1,
        };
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
