//! The key of a blob: a large value that is stored once, apart from the records that refer to it.

use std::fmt;

use bytes::Bytes;
use sha2::{Digest, Sha256};

use crate::{Result, StoreError};

const SCOPE_BYTES: usize = 16;
pub(crate) const KEY_BYTES: usize = SCOPE_BYTES + 32;

/// Names a blob: a scope, and the SHA-256 of the content. Equal content is shared within a scope
/// only, so that knowing a hash gives no access to the blobs of another scope.
#[derive(
    Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Debug, borsh::BorshSerialize, borsh::BorshDeserialize,
)]
pub struct BlobKey(pub(crate) [u8; KEY_BYTES]);

impl BlobKey {
    /// `None` unless `sha256` is 64 hex digits.
    pub fn new(scope: &str, sha256: &str) -> Option<Self> {
        let mut key = [0; KEY_BYTES];
        key[..SCOPE_BYTES].copy_from_slice(&Sha256::digest(scope)[..SCOPE_BYTES]);
        hex::decode_to_slice(sha256, &mut key[SCOPE_BYTES..]).ok()?;
        Some(Self(key))
    }

    /// Returns the content if it has the hash in this key.
    pub(crate) fn checked(&self, content: Bytes) -> Result<Bytes> {
        if Sha256::digest(&content)[..] != self.0[SCOPE_BYTES..] {
            return Err(StoreError::Corrupt(format!("blob {self} does not match its hash")));
        }
        Ok(content)
    }

    /// Decodes a key as it is stored.
    pub(crate) fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let key = bytes.try_into().map_err(|_| StoreError::Corrupt("a blob's key is damaged".to_owned()))?;
        Ok(Self(key))
    }
}

impl fmt::Display for BlobKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&hex::encode(&self.0[SCOPE_BYTES..]))
    }
}
