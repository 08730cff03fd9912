//! Secrets, kept encrypted in keyed rows of the log. They are thus as durable as the log, and in every
//! backup.
//!
//! A row's key is the secret's scope, a NUL and its id. Its value is a version byte, a nonce and the
//! ciphertext. A secret never changes, and its id begins with the time when it was made.

use std::{ops::Bound, sync::Arc};

use bytes::Bytes;
use chacha20poly1305::{
    KeyInit, XChaCha20Poly1305,
    aead::{Aead, Payload},
};
use hmac::{Hmac, Mac};
use uuid::Uuid;

use crate::{Log, Result, Scan, StoreError};

const STREAM: &str = "vault/main";
const VERSION: u8 = 1;
const NONCE_BYTES: usize = 24;
const ROWS_PER_SCAN: usize = 512;

/// Stores and reads encrypted secrets. Each belongs to a scope, and can be decrypted only within it.
pub struct Vault {
    log: Arc<dyn Log>,
    key: [u8; 32],
    /// Writes take turns. Each makes itself the stream's only writer, which would fail another write in
    /// flight.
    writing: tokio::sync::Mutex<()>,
}

/// No scope contains a NUL, so two different pairs never have the same key.
fn row_key(scope: &str, id: &str) -> Vec<u8> {
    [scope, "\0", id].concat().into_bytes()
}

/// The id in the row's key, and the second in which it was made. `None` if the id is not a UUID with a time.
fn id_and_time(row_key: &[u8]) -> Option<(&str, i64)> {
    let id = str::from_utf8(row_key.rsplit(|byte| *byte == 0).next()?).ok()?;
    let (seconds, _nanos) = Uuid::parse_str(id).ok()?.get_timestamp()?.to_unix();
    Some((id, seconds as i64))
}

fn encryption_error(cause: impl std::fmt::Display) -> StoreError {
    StoreError::Io(format!("a secret cannot be encrypted: {cause}"))
}

impl Vault {
    pub fn new(log: Arc<dyn Log>, key: [u8; 32]) -> Self {
        Self { log, key, writing: tokio::sync::Mutex::default() }
    }

    /// The cipher for a scope. Each scope has a key of its own, which is derived from the vault key.
    fn cipher(&self, scope: &str) -> Result<XChaCha20Poly1305> {
        let mac = <Hmac<sha2::Sha256> as Mac>::new_from_slice(&self.key).map_err(encryption_error)?;
        let scope_key = mac.chain_update(row_key("vault", scope)).finalize().into_bytes();
        Ok(XChaCha20Poly1305::new(&scope_key))
    }

    async fn write(&self, rows: Vec<(Vec<u8>, Option<Bytes>)>) -> Result<()> {
        let _turn = self.writing.lock().await;
        self.log.write_rows(STREAM, rows).await
    }

    /// Stores a secret, and returns its new id once it is durable.
    pub async fn put(&self, scope: &str, secret: &[u8]) -> Result<String> {
        let id = Uuid::now_v7().simple().to_string();
        let mut nonce = [0; NONCE_BYTES];
        getrandom::fill(&mut nonce).map_err(encryption_error)?;
        let payload = Payload { msg: secret, aad: id.as_bytes() };
        let ciphertext = self.cipher(scope)?.encrypt(&nonce.into(), payload).map_err(encryption_error)?;
        let row = [&[VERSION], &nonce[..], &ciphertext].concat();
        self.write(vec![(row_key(scope, &id), Some(row.into()))]).await?;
        Ok(id)
    }

    /// `None` if the secret is gone, or was encrypted under another key.
    pub async fn get(&self, scope: &str, id: &str) -> Result<Option<Vec<u8>>> {
        let Some(row) = self.log.row(STREAM, &row_key(scope, id)).await? else { return Ok(None) };
        let (nonce, ciphertext) = row
            .strip_prefix(&[VERSION])
            .and_then(<[u8]>::split_first_chunk::<NONCE_BYTES>)
            .ok_or_else(|| StoreError::Corrupt(format!("the secret {id} of {scope} cannot be decoded")))?;
        let payload = Payload { msg: ciphertext, aad: id.as_bytes() };
        Ok(self.cipher(scope)?.decrypt(nonce.into(), payload).ok())
    }

    pub async fn remove(&self, scope: &str, ids: impl IntoIterator<Item = &str>) -> Result<()> {
        self.write(ids.into_iter().map(|id| (row_key(scope, id), None)).collect()).await
    }

    /// Removes the secrets made before a time that are not in use.
    pub async fn sweep(&self, before_micros: i64, is_used: impl Fn(&str) -> bool) -> Result<()> {
        let before_seconds = before_micros / 1_000_000;
        let mut from = Bound::Unbounded;
        loop {
            let rows = self.log.scan(STREAM, Scan::prefix([], ROWS_PER_SCAN).from(from)).await?;
            let Some((last, _)) = rows.last() else { return Ok(()) };
            from = Bound::Excluded(last.clone());
            let mut removals = Vec::new();
            for (key, _) in rows {
                // A secret of unknown age is kept.
                let Some((id, made_seconds)) = id_and_time(&key) else { continue };
                if made_seconds < before_seconds && !is_used(id) {
                    removals.push((key, None));
                }
            }
            if !removals.is_empty() {
                self.write(removals).await?;
            }
        }
    }
}

#[cfg(test)]
#[allow(clippy::unwrap_used)]
mod tests {
    use super::*;
    use crate::MemoryLog;

    #[tokio::test]
    async fn a_secret_opens_only_with_its_own_key_scope_and_id() {
        let log: Arc<dyn Log> = Arc::new(MemoryLog::default());
        let vault = Vault::new(log.clone(), [1; 32]);
        let id = vault.put("a", b"marker").await.unwrap();
        let row = log.row(STREAM, &row_key("a", &id)).await.unwrap().unwrap();
        assert!(!row.windows(6).any(|window| window == b"marker"));

        let copies = vec![(row_key("b", &id), Some(row.clone())), (row_key("a", "moved"), Some(row))];
        vault.write(copies).await.unwrap();
        assert_eq!(vault.get("b", &id).await, Ok(None));
        assert_eq!(vault.get("a", "moved").await, Ok(None));
        assert_eq!(Vault::new(log, [2; 32]).get("a", &id).await, Ok(None));
    }

    #[tokio::test]
    async fn the_sweep_removes_only_secrets_that_are_old_and_unused() {
        let vault = Vault::new(Arc::new(MemoryLog::default()), [1; 32]);
        let used = vault.put("a", b"used").await.unwrap();
        let unused = vault.put("a", b"unused").await.unwrap();
        vault.sweep(0, |_| false).await.unwrap();
        assert!(vault.get("a", &unused).await.unwrap().is_some());

        vault.sweep(i64::MAX, |id| id == used).await.unwrap();
        assert_eq!(vault.get("a", &used).await, Ok(Some(b"used".to_vec())));
        assert_eq!(vault.get("a", &unused).await, Ok(None));
    }

    #[tokio::test]
    async fn a_row_that_cannot_be_decoded_is_an_error() {
        let vault = Vault::new(Arc::new(MemoryLog::default()), [1; 32]);
        vault.write(vec![(row_key("a", "short"), Some(vec![VERSION, 0].into()))]).await.unwrap();
        assert!(matches!(vault.get("a", "short").await, Err(StoreError::Corrupt(_))));
    }
}
