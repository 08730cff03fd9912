use std::fmt;

use bytes::Bytes;
use sha2::{Digest, Sha256};

use crate::{Result, StoreError};

const SCOPE_BYTES: usize = 16;
pub(crate) const KEY_BYTES: usize = SCOPE_BYTES + 32;

/// Names a blob: a scope, and the SHA-256 of the content. Equal content is shared within a scope
/// only, so that knowing a hash gives no way into another.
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

    pub(crate) fn checked(&self, content: Bytes) -> Result<Bytes> {
        let is_sound = Sha256::digest(&content)[..] == self.0[SCOPE_BYTES..];
        if is_sound {
            Ok(content)
        } else {
            Err(StoreError::Corrupt(format!("blob {self} does not match its hash")))
        }
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Option<Self> {
        bytes.try_into().ok().map(Self)
    }
}

impl fmt::Display for BlobKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&hex::encode(&self.0[SCOPE_BYTES..]))
    }
}
