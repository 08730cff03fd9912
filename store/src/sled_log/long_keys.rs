//! Rows and receipts whose keys are long.
//!
//! A page of sled's index holds up to 257 keys, and one of over 128 KiB goes to a file that sled never
//! syncs. So a long key is stored as its start and its digest, and the whole of it goes before the value.
//! Keys with one start then lie together, in no order.

use std::{borrow::Cow, ops::Bound};

use bytes::Bytes;
use sha2::{Digest, Sha256};

use super::{
    Shared,
    damage::Walk,
    keys,
    value::{self, Writes},
};
use crate::{Result, StoreError};

/// Escaped, and after the longest name of a stream, this stays under 500 bytes.
const START_BYTES: usize = 128;
const DIGEST_BYTES: usize = 16;

pub fn is_long(key: &[u8]) -> bool {
    key.len() > START_BYTES
}

pub fn start(key: &[u8]) -> &[u8] {
    &key[..key.len().min(START_BYTES)]
}

pub fn digest(key: &[u8]) -> Vec<u8> {
    Sha256::digest(key)[..DIGEST_BYTES].to_vec()
}

/// The value as it is stored under this key.
pub fn wrapped<'a>(key: &[u8], value: &'a [u8]) -> Cow<'a, [u8]> {
    if is_long(key) { [&(key.len() as u32).to_be_bytes(), key, value].concat().into() } else { value.into() }
}

/// The value of a key that the caller knows.
pub fn unwrapped(key: &[u8], stored: Bytes) -> Result<Bytes> {
    if is_long(key) { Ok(split(stored)?.1) } else { Ok(stored) }
}

/// The caller's key and value, from what a scan came upon.
pub fn found(escaped_key: &[u8], stored: Bytes) -> Result<(Vec<u8>, Bytes)> {
    if keys::is_shortened(escaped_key) { split(stored) } else { Ok((keys::unescaped(escaped_key), stored)) }
}

fn split(stored: Bytes) -> Result<(Vec<u8>, Bytes)> {
    let key = stored
        .split_first_chunk()
        .and_then(|(length, rest)| rest.get(..u32::from_be_bytes(*length) as usize))
        .ok_or_else(|| StoreError::Corrupt("a row lacks its key".to_owned()))?;
    Ok((key.to_vec(), stored.slice(size_of::<u32>() + key.len()..)))
}

impl Shared {
    /// Migrates the long keys of format version 1, which were stored whole. It can be repeated, and must
    /// come before any other write.
    pub fn shorten_old_keys(&self) -> Result<()> {
        let tree = self.db();
        if tree.contains_key(keys::KEYS_SHORTENED)? {
            return Ok(());
        }
        for space in [keys::ROWS, keys::RECEIPTS] {
            let mut walk = Walk::new(Bound::Included(vec![space]), Bound::Excluded(vec![space + 1]));
            while let Some(step) = walk.next_step(self)? {
                for (stored_key, _) in step {
                    if let Some(old_key) = value::key_of_first_part(&stored_key) {
                        self.shorten(&tree, old_key)?;
                    }
                }
            }
        }
        self.write_housekeeping(vec![(keys::KEYS_SHORTENED.into(), Some(sled::IVec::default()))])
    }

    fn shorten(&self, tree: &sled::Tree, old_key: &[u8]) -> Result<()> {
        let name_offset = keys::name_offset(old_key[0]).unwrap_or(1);
        let prefix_bytes = name_offset + keys::stream(old_key, name_offset).len() + 1;
        let Some((prefix, escaped)) = old_key.split_at_checked(prefix_bytes) else { return Ok(()) };
        if !is_long(escaped) || keys::is_shortened(escaped) || !is_long(&keys::unescaped(escaped)) {
            return Ok(());
        }
        let Some(row) = value::get(tree, old_key)? else { return Ok(()) };
        let key = keys::unescaped(escaped);
        let mut writes = Writes::new();
        value::put(&mut writes, &keys::with_own_key(prefix.to_vec(), &key), &wrapped(&key, &row));
        value::remove(&mut writes, tree, old_key)?;
        self.write_housekeeping(writes)
    }
}
