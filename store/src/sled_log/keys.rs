//! The key layout. Numbers are big-endian, so that keys sort by them, and a NUL ends a stream's name.
//!
//! | Key | Value |
//! |---|---|
//! | `e` stream, first seq, part | a run of consecutive records |
//! | `k` stream, row key (escaped), part | a keyed row |
//! | `x` day, stream, receipt key (escaped), part | a receipt |
//! | `j` position, part | the streams that a group of commits changed |
//! | `d` time, stream and `D` stream | the due index, and each stream's entry in it |
//! | `b` blob, stream and `B` stream, blob | blob links, both ways |
//! | `t` stream | a tombstone |
//! | `m` name | the journal's trim point, the last write-ahead frame that sled has, and what is migrated |
//!
//! "Part" is the suffix that `value` adds to split a large value. A row's or receipt's key of over 128
//! bytes is shortened, as `long_keys` describes.

use super::long_keys;
use crate::{BlobKey, Position};

pub const RECORDS: u8 = b'e';
pub const ROWS: u8 = b'k';
pub const RECEIPTS: u8 = b'x';
pub const JOURNAL: u8 = b'j';
pub const DUE: u8 = b'd';
pub const LINKS: u8 = b'B';
pub const TOMBSTONES: u8 = b't';
/// The first byte of every key.
pub const SPACES: [u8; 10] = *b"BDbdejkmtx";
pub const TRIMMED_THROUGH: &[u8] = b"mtrimmed";
pub const DRAINED_THROUGH: &[u8] = b"mdrained";
pub const KEYS_SHORTENED: &[u8] = b"mshortened";

const ESCAPE: u8 = 0xFF;

fn join(parts: &[&[u8]]) -> Vec<u8> {
    // Room for the suffixes that callers add.
    let mut key = Vec::with_capacity(parts.iter().map(|part| part.len()).sum::<usize>() + 48);
    parts.iter().for_each(|part| key.extend_from_slice(part));
    key
}

fn named(space: u8, stream: &str) -> Vec<u8> {
    join(&[&[space], stream.as_bytes(), &[0]])
}

pub fn records(stream: &str) -> Vec<u8> {
    named(RECORDS, stream)
}

pub fn run(stream: &str, first_seq: u64) -> Vec<u8> {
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

pub fn due_of(stream: &str) -> Vec<u8> {
    named(b'D', stream)
}

pub fn linkers(blob: BlobKey) -> Vec<u8> {
    join(&[b"b", &blob.0])
}

pub fn linker(blob: BlobKey, stream: &str) -> Vec<u8> {
    join(&[b"b", &blob.0, stream.as_bytes()])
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

/// Adds a caller's key so that order is kept and no key runs into another's part suffix.
pub fn escaped(mut prefix: Vec<u8>, key: &[u8]) -> Vec<u8> {
    for &byte in key {
        prefix.push(byte);
        if byte == 0 {
            prefix.push(ESCAPE);
        }
    }
    prefix
}

pub fn with_own_key(prefix: Vec<u8>, key: &[u8]) -> Vec<u8> {
    let mut stored = escaped(prefix, long_keys::start(key));
    if long_keys::is_long(key) {
        stored.extend([0, 1]);
        stored.extend(long_keys::digest(key));
    } else {
        stored.extend([0, 0]);
    }
    stored
}

/// Whether this escaped key ends with a digest.
pub fn is_shortened(escaped: &[u8]) -> bool {
    let mut bytes = escaped.iter().copied();
    while let Some(byte) = bytes.next() {
        if byte == 0
            && let Some(mark @ (0 | 1)) = bytes.next()
        {
            return mark == 1;
        }
    }
    false
}

/// Where the stream's name starts in a key of this space, if it has one there.
pub fn name_offset(space: u8) -> Option<usize> {
    match space {
        RECORDS | ROWS | LINKS | TOMBSTONES | b'D' => Some(1),
        RECEIPTS => Some(5),
        _ => None,
    }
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

/// The first key after all that begin with `prefix`.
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

/// The number that starts at `offset`, or 0 if the bytes are too short.
pub fn number(bytes: &[u8], offset: usize) -> u64 {
    bytes.get(offset..).and_then(<[u8]>::first_chunk).map_or(0, |chunk| u64::from_be_bytes(*chunk))
}

/// The stream's name that starts at `offset`.
pub fn stream(key: &[u8], offset: usize) -> String {
    let name = key.get(offset..).unwrap_or_default().split(|byte| *byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(name).into_owned()
}
