//! The keys of a session's cold rows, which stay in the store and are read on demand.

use bytes::Bytes;
use runstead_proto::Result;

use crate::validate::damaged;

/// The prefix of a sparse index from message ids to records. It has the first message of each block.
pub const MESSAGE_INDEX: &[u8] = b"m";
/// The records in one block of that index. A message is found by reading at most this many.
pub const BLOCK_RECORDS: u64 = 128;

/// Holds the `seq` of the message's record.
pub fn message_index(message_id: u64) -> Vec<u8> {
    [MESSAGE_INDEX, &message_id.to_be_bytes()].concat()
}

/// Holds the id of the message with this `key`.
pub(super) fn message_key(key: &str) -> Vec<u8> {
    [b"k", key.as_bytes()].concat()
}

/// Holds the id of the message with this `source_id`.
pub(super) fn source_id(source_id: &str) -> Vec<u8> {
    [b"o", source_id.as_bytes()].concat()
}

/// Holds a settled `Prompt`.
pub(super) fn prompt(prompt_id: &str) -> Vec<u8> {
    [b"p", prompt_id.as_bytes()].concat()
}

pub(super) fn from_number(number: u64) -> Bytes {
    Bytes::copy_from_slice(&number.to_be_bytes())
}

/// Decodes a row that holds a `seq` or a message's id.
pub fn decode_number(row: &[u8]) -> Result<u64> {
    let bytes = row.try_into().map_err(|cause| damaged("index of a session's messages", cause))?;
    Ok(u64::from_be_bytes(bytes))
}

/// The number in the last 8 bytes of a key or a cursor, or 0 if it is shorter than that.
pub fn to_number(bytes: &[u8]) -> u64 {
    bytes.last_chunk().map_or(0, |chunk| u64::from_be_bytes(*chunk))
}
