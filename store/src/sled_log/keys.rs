//! The layout of sled's keys. Numbers are big-endian, so that keys sort by them, and a NUL ends a stream's
//! name.
//!
//! | Key | Value |
//! |---|---|
//! | `e` stream, first seq, part | a block of consecutive records |
//! | `k` stream, row key (escaped), part | a keyed row |
//! | `x` day, stream, receipt key (escaped), part | a receipt |
//! | `j` position, part | the streams that a group of commits changed |
//! | `d` time, stream and `D` stream | the due index, and each stream's entry in it |
//! | `b` blob, stream and `B` stream, blob | blob links, both ways |
//! | `t` stream | a tombstone |
//! | `m` name | the journal's trim point, the last write-ahead entry that sled has, and a migration mark |
//!
//! "Part" is the suffix that `value` adds to split a large value. A row's or receipt's key of over 128
//! bytes is shortened, as `long_keys` describes.

use std::ops::Range;

use super::long_keys;
use crate::{BlobKey, Position, Result, StoreError};

pub const RECORDS: u8 = b'e';
pub const ROWS: u8 = b'k';
pub const RECEIPTS: u8 = b'x';
pub const JOURNAL: u8 = b'j';
pub const DUE: u8 = b'd';
const DUE_POINTERS: u8 = b'D';
pub const LINKS: u8 = b'B';
const BACKLINKS: u8 = b'b';
pub const TOMBSTONES: u8 = b't';
/// Every byte that a key can begin with.
pub const KEYSPACES: [u8; 10] = *b"BDbdejkmtx";
pub const TRIMMED_THROUGH: &[u8] = b"mtrimmed";
pub const FLUSHED_THROUGH: &[u8] = b"mdrained";
pub const KEYS_SHORTENED: &[u8] = b"mshortened";

// In a caller's key a NUL is followed by one of these bytes, which says what the NUL means.
/// The NUL belongs to the key.
const ESCAPE: u8 = 0xFF;
/// The key ends here.
const END_OF_KEY: u8 = 0;
/// The start of a long key ends here, and its digest follows.
const DIGEST_FOLLOWS: u8 = 1;

fn join(parts: &[&[u8]]) -> Vec<u8> {
    // The extra capacity is for the suffixes that callers add.
    let mut key = Vec::with_capacity(parts.iter().map(|part| part.len()).sum::<usize>() + 48);
    for part in parts {
        key.extend_from_slice(part);
    }
    key
}

// Below, a function with a plural name gives the prefix that a set of keys shares.

fn named(keyspace: u8, stream: &str) -> Vec<u8> {
    join(&[&[keyspace], stream.as_bytes(), &[0]])
}

pub fn records(stream: &str) -> Vec<u8> {
    named(RECORDS, stream)
}

pub fn block(stream: &str, first_seq: u64) -> Vec<u8> {
    join(&[&[RECORDS], stream.as_bytes(), &[0], &first_seq.to_be_bytes()])
}

pub fn rows(stream: &str) -> Vec<u8> {
    named(ROWS, stream)
}

pub fn row(stream: &str, key: &[u8]) -> Vec<u8> {
    with_own_key(rows(stream), key)
}

pub fn receipts_of_day(day: u32) -> Vec<u8> {
    join(&[&[RECEIPTS], &day.to_be_bytes()])
}

pub fn receipts(day: u32, stream: &str) -> Vec<u8> {
    join(&[&[RECEIPTS], &day.to_be_bytes(), stream.as_bytes(), &[0]])
}

pub fn receipt(day: u32, stream: &str, key: &[u8]) -> Vec<u8> {
    with_own_key(receipts(day, stream), key)
}

pub fn journal(position: Position) -> Vec<u8> {
    join(&[&[JOURNAL], &position.to_be_bytes()])
}

pub fn due(time_micros: i64, stream: &str) -> Vec<u8> {
    join(&[&[DUE], &time_micros.max(0).to_be_bytes(), stream.as_bytes()])
}

/// Its value is the stream's key in the due index, so that a new due time can remove the old one.
pub fn due_pointer(stream: &str) -> Vec<u8> {
    named(DUE_POINTERS, stream)
}

pub fn backlinks(blob: BlobKey) -> Vec<u8> {
    join(&[&[BACKLINKS], &blob.0])
}

/// A link with the blob first, by which the streams that link a blob are found.
pub fn backlink(blob: BlobKey, stream: &str) -> Vec<u8> {
    join(&[&[BACKLINKS], &blob.0, stream.as_bytes()])
}

pub fn links(stream: &str) -> Vec<u8> {
    named(LINKS, stream)
}

pub fn link(stream: &str, blob: BlobKey) -> Vec<u8> {
    join(&[&links(stream), &blob.0])
}

pub fn tombstone(stream: &str) -> Vec<u8> {
    named(TOMBSTONES, stream)
}

/// Adds a caller's key to `prefix`, with its NULs escaped. That keeps the order of keys, and no key can be
/// mistaken for a shorter one followed by a part number.
pub fn escaped(mut prefix: Vec<u8>, key: &[u8]) -> Vec<u8> {
    for &byte in key {
        prefix.push(byte);
        if byte == 0 {
            prefix.push(ESCAPE);
        }
    }
    prefix
}

/// Adds the key of a row or receipt to `prefix`: escaped, shortened if it is long, and terminated.
pub fn with_own_key(prefix: Vec<u8>, key: &[u8]) -> Vec<u8> {
    let mut stored = escaped(prefix, long_keys::start(key));
    if long_keys::is_long(key) {
        stored.extend([0, DIGEST_FOLLOWS]);
        stored.extend(long_keys::digest(key));
    } else {
        stored.extend([0, END_OF_KEY]);
    }
    stored
}

/// Whether this escaped key ends with a digest.
pub fn is_shortened(escaped: &[u8]) -> bool {
    let mut bytes = escaped.iter().copied();
    while let Some(byte) = bytes.next() {
        if byte == 0 {
            match bytes.next() {
                Some(DIGEST_FOLLOWS) => return true,
                Some(END_OF_KEY) => return false,
                _ => {}
            }
        }
    }
    false
}

/// The caller's key, from its escaped and terminated form.
pub fn unescaped(escaped: &[u8]) -> Vec<u8> {
    let mut key = Vec::with_capacity(escaped.len());
    let mut bytes = escaped.iter().copied();
    while let Some(byte) = bytes.next() {
        if byte == 0 && bytes.next() != Some(ESCAPE) {
            break;
        }
        key.push(byte);
    }
    key
}

/// The range of all the keys that begin with `prefix`.
pub fn with_prefix(prefix: Vec<u8>) -> Range<Vec<u8>> {
    let end = after(&prefix);
    prefix..end
}

/// The first key after all that begin with `prefix`. It is empty if there is no such key.
pub fn after(prefix: &[u8]) -> Vec<u8> {
    let mut key = prefix.to_vec();
    while let Some(last) = key.pop() {
        if last < u8::MAX {
            key.push(last + 1);
            break;
        }
    }
    key
}

fn undecodable(bytes: &[u8]) -> StoreError {
    StoreError::Corrupt(format!(
        "the database is damaged: \"{}\" cannot be decoded; restore a backup",
        bytes.escape_ascii()
    ))
}

/// The eight-byte number that starts at `offset` in a key or value.
pub fn number(bytes: &[u8], offset: usize) -> Result<u64> {
    let number = bytes.get(offset..).and_then(<[u8]>::first_chunk).ok_or_else(|| undecodable(bytes))?;
    Ok(u64::from_be_bytes(*number))
}

/// The day in a receipt's key.
pub fn receipt_day(key: &[u8]) -> Result<u32> {
    let day = key.get(1..).and_then(<[u8]>::first_chunk).ok_or_else(|| undecodable(key))?;
    Ok(u32::from_be_bytes(*day))
}

/// The time and the stream in a key of the due index.
pub fn decode_due(key: &[u8]) -> Result<(i64, &str)> {
    let time_micros = number(key, 1)? as i64;
    let stream = str::from_utf8(&key[1 + size_of::<u64>()..]).map_err(|_| undecodable(key))?;
    Ok((time_micros, stream))
}

/// The key from the start of the stream's name on. `None` in a keyspace that is not sorted by stream.
fn from_stream_on(key: &[u8]) -> Option<&[u8]> {
    match *key.first()? {
        RECORDS | ROWS | LINKS | TOMBSTONES | DUE_POINTERS => key.get(1..),
        RECEIPTS => key.get(1 + size_of::<u32>()..),
        _ => None,
    }
}

/// The stream's name in a key, and the bytes after the NUL that ends it.
pub fn split_stream(key: &[u8]) -> Result<(&str, &[u8])> {
    let rest = from_stream_on(key).ok_or_else(|| undecodable(key))?;
    let end = rest.iter().position(|byte| *byte == 0).ok_or_else(|| undecodable(key))?;
    let stream = str::from_utf8(&rest[..end]).map_err(|_| undecodable(key))?;
    Ok((stream, &rest[end + 1..]))
}

/// The stream's name in a key.
pub fn stream(key: &[u8]) -> Result<&str> {
    let (stream, _) = split_stream(key)?;
    Ok(stream)
}

/// As much of a stream's name as a key or a scan's bound has, for a report of damage. It is empty if the key
/// names no stream.
pub fn stream_lossy(key: &[u8]) -> String {
    let Some(rest) = from_stream_on(key) else { return String::new() };
    let end = rest.iter().position(|byte| *byte == 0).unwrap_or(rest.len());
    String::from_utf8_lossy(&rest[..end]).into_owned()
}
