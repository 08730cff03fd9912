//! Storing checksummed values of any size in sled.
//!
//! sled moves a page over 128 KiB to a file that it never syncs, and a page holds up to 17 values.
//! So a value is stored in parts of 4 KiB, under its key plus a part number. Part 0 begins with
//! the CRC-32 of the key and the whole value, and the number of parts.

use bytes::Bytes;
use sled::{IVec, Tree};

use crate::{Result, StoreError};

pub const PART_BYTES: usize = 4096;
const HEADER_BYTES: usize = 8;
const SUFFIX_BYTES: usize = 4;
/// A read that overlaps a write of its value can get parts of both values, and is tried again. Real damage
/// fails every time.
const READ_ATTEMPTS: usize = 3;

/// Writes for one atomic batch. `None` removes the key.
pub type Writes = Vec<(IVec, Option<IVec>)>;

fn checksum(key: &[u8], value: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(key);
    hasher.update(value);
    hasher.finalize()
}

pub fn part_key(key: &[u8], part: u32) -> IVec {
    [key, &part.to_be_bytes()].concat().into()
}

/// The value's key, if `stored_key` is that of a first part.
pub fn key_of_first_part(stored_key: &[u8]) -> Option<&[u8]> {
    stored_key.strip_suffix(&[0; SUFFIX_BYTES])
}

/// Adds the writes that store a value. Parts left over from a longer, earlier value are never read, and stay
/// until the key is removed.
pub fn put(writes: &mut Writes, key: &[u8], value: &[u8]) {
    let (first, rest) = value.split_at(value.len().min(PART_BYTES));
    let part_count = 1 + rest.len().div_ceil(PART_BYTES) as u32;
    let first = [&checksum(key, value).to_be_bytes(), &part_count.to_be_bytes(), first].concat();
    writes.push((part_key(key, 0), Some(first.into())));
    for (chunk, part) in rest.chunks(PART_BYTES).zip(1..) {
        writes.push((part_key(key, part), Some(chunk.into())));
    }
}

/// Adds the writes that remove every part of a value.
pub fn remove(writes: &mut Writes, tree: &Tree, key: &[u8]) -> Result<()> {
    writes.push((part_key(key, 0), None));
    for stored_key in tree.range(part_key(key, 1)..=part_key(key, u32::MAX)).keys() {
        writes.push((stored_key?, None));
    }
    Ok(())
}

pub fn get(tree: &Tree, key: &[u8]) -> Result<Option<Bytes>> {
    for _ in 0..READ_ATTEMPTS {
        let Some(first) = tree.get(part_key(key, 0))? else { return Ok(None) };
        if let Some(value) = assemble(tree, key, first)? {
            return Ok(Some(value));
        }
    }
    Err(StoreError::Corrupt(format!("the value under \"{}\" fails its checksum", key.escape_ascii())))
}

/// Given a key and a part that a scan has found, reads the whole value, and returns it with its key. `None`
/// for any part but the first, and for a value that was removed meanwhile.
pub fn read_scanned<'k>(tree: &Tree, stored_key: &'k [u8], part: IVec) -> Result<Option<(&'k [u8], Bytes)>> {
    let Some(key) = key_of_first_part(stored_key) else { return Ok(None) };
    let value = match assemble(tree, key, part)? {
        Some(value) => Some(value),
        None => get(tree, key)?,
    };
    Ok(value.map(|value| (key, value)))
}

/// Reads the parts that follow the first, and joins them. `None` if one is missing or the checksum fails.
fn assemble(tree: &Tree, key: &[u8], first: IVec) -> Result<Option<Bytes>> {
    let Some((expected, rest)) = first.split_first_chunk() else { return Ok(None) };
    let Some(part_count) = rest.first_chunk() else { return Ok(None) };
    let expected = u32::from_be_bytes(*expected);
    let part_count = u32::from_be_bytes(*part_count);
    let mut value = Bytes::from_owner(first).slice(HEADER_BYTES..);
    if part_count > 1 {
        let mut whole = value.to_vec();
        for part in 1..part_count {
            let Some(chunk) = tree.get(part_key(key, part))? else { return Ok(None) };
            whole.extend_from_slice(&chunk);
        }
        value = whole.into();
    }
    if checksum(key, &value) != expected {
        return Ok(None);
    }
    Ok(Some(value))
}
