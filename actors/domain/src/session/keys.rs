//! A session's cold rows.

use bytes::Bytes;

/// A sparse index from message ids to records. It has the first message of each block of records.
pub const MESSAGE_INDEX: &[u8] = b"m";
/// Records to a block. A message is found by reading at most this many.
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

/// The number that ends a key or a value.
pub fn to_number(bytes: &[u8]) -> u64 {
    bytes.last_chunk().map_or(0, |chunk| u64::from_be_bytes(*chunk))
}
