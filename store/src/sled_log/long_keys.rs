//! How rows and receipts with long keys are stored in sled.
//!
//! A page of sled's index holds up to 257 keys, and a page of over 128 KiB goes to a file that sled never
//! syncs. So sled's key has only the start of a long key and its digest, and the whole key is stored before
//! the value. Long keys with the same start then lie together, but in no order.

use std::{borrow::Cow, ops::Bound};

use bytes::Bytes;
use sha2::{Digest, Sha256};

use super::{
    Shared, keys,
    salvage::SalvageScan,
    value::{self, Writes},
};
use crate::{Result, StoreError};

/// Even when it is escaped and follows the longest name of a stream, this keeps sled's key under 500 bytes.
const START_BYTES: usize = 128;
const DIGEST_BYTES: usize = 16;

pub fn is_long(key: &[u8]) -> bool {
    key.len() > START_BYTES
}

/// The part of a key that goes into sled's key. For a short key, that is all of it.
pub fn start(key: &[u8]) -> &[u8] {
    &key[..key.len().min(START_BYTES)]
}

pub fn digest(key: &[u8]) -> Vec<u8> {
    Sha256::digest(key)[..DIGEST_BYTES].to_vec()
}

/// The value as it is stored. For a long key, that is the key's length, the key and then the value.
pub fn encode_value<'a>(key: &[u8], value: &'a [u8]) -> Cow<'a, [u8]> {
    if !is_long(key) {
        return value.into();
    }
    [&(key.len() as u32).to_be_bytes(), key, value].concat().into()
}

/// The reverse of [`encode_value`], for a key that the caller knows.
pub fn decode_value(key: &[u8], stored: Bytes) -> Result<Bytes> {
    if !is_long(key) {
        return Ok(stored);
    }
    let (_, value) = split_key_and_value(stored)?;
    Ok(value)
}

/// The caller's key and value, from the end of sled's key and the stored value.
pub fn decode_row(escaped_key: &[u8], stored: Bytes) -> Result<(Vec<u8>, Bytes)> {
    if keys::is_shortened(escaped_key) {
        split_key_and_value(stored)
    } else {
        Ok((keys::unescaped(escaped_key), stored))
    }
}

fn split_key_and_value(stored: Bytes) -> Result<(Vec<u8>, Bytes)> {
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
        for keyspace in [keys::ROWS, keys::RECEIPTS] {
            let mut scan =
                SalvageScan::new(Bound::Included(vec![keyspace]), Bound::Excluded(vec![keyspace + 1]));
            while let Some(step) = scan.next_step(self)? {
                for (stored_key, _) in step {
                    if let Some(old_key) = value::key_of_first_part(&stored_key) {
                        self.shorten(&tree, old_key)?;
                    }
                }
            }
        }
        self.write_housekeeping(vec![(keys::KEYS_SHORTENED.into(), Some(sled::IVec::default()))])
    }

    /// Moves a value to its shortened key, if its key is long and still whole.
    fn shorten(&self, tree: &sled::Tree, old_key: &[u8]) -> Result<()> {
        let (_, escaped) = keys::split_stream(old_key)?;
        let prefix = &old_key[..old_key.len() - escaped.len()];
        if !is_long(escaped) || keys::is_shortened(escaped) || !is_long(&keys::unescaped(escaped)) {
            return Ok(());
        }
        let Some(row) = value::get(tree, old_key)? else { return Ok(()) };
        let key = keys::unescaped(escaped);
        let mut writes = Writes::new();
        value::put(&mut writes, &keys::with_own_key(prefix.to_vec(), &key), &encode_value(&key, &row));
        value::remove(&mut writes, tree, old_key)?;
        self.write_housekeeping(writes)
    }
}
