//! Secrets, encrypted in keyed rows of the log, and so as durable as it is and in every backup.
//!
//! An entry never changes. Its id begins with the time when it was made.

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

pub struct Vault {
    log: Arc<dyn Log>,
    key: [u8; 32],
    /// A claim takes the stream from whoever had it.
    writing: tokio::sync::Mutex<()>,
}

/// No scope has a NUL.
fn row_key(scope: &str, id: &str) -> Vec<u8> {
    [scope, "\0", id].concat().into_bytes()
}

fn unusable(cause: impl std::fmt::Display) -> StoreError {
    StoreError::Io(format!("a secret cannot be encrypted: {cause}"))
}

impl Vault {
    pub fn new(log: Arc<dyn Log>, key: [u8; 32]) -> Self {
        Self { log, key, writing: tokio::sync::Mutex::default() }
    }

    /// Each scope has a key of its own.
    fn cipher(&self, scope: &str) -> Result<XChaCha20Poly1305> {
        let derived = <Hmac<sha2::Sha256> as Mac>::new_from_slice(&self.key).map_err(unusable)?;
        Ok(XChaCha20Poly1305::new(&derived.chain_update(row_key("vault", scope)).finalize().into_bytes()))
    }

    async fn write(&self, rows: Vec<(Vec<u8>, Option<Bytes>)>) -> Result<()> {
        let _turn = self.writing.lock().await;
        self.log.write_rows(STREAM, rows).await
    }

    /// Gives the new entry's id, once it is durable.
    pub async fn put(&self, scope: &str, secret: &[u8]) -> Result<String> {
        let (id, mut nonce) = (Uuid::now_v7().simple().to_string(), [0; NONCE_BYTES]);
        getrandom::fill(&mut nonce).map_err(unusable)?;
        let sealed = self
            .cipher(scope)?
            .encrypt(&nonce.into(), Payload { msg: secret, aad: id.as_bytes() })
            .map_err(unusable)?;
        self.write(vec![(row_key(scope, &id), Some([&[VERSION], &nonce[..], &sealed].concat().into()))])
            .await
            .map(|()| id)
    }

    /// `None` if it is gone, or was encrypted under another key.
    pub async fn get(&self, scope: &str, id: &str) -> Result<Option<Vec<u8>>> {
        let (row, cipher) = (self.log.row(STREAM, &row_key(scope, id)).await?, self.cipher(scope)?);
        let open = |row: Bytes| {
            let (nonce, sealed) = row.strip_prefix(&[VERSION])?.split_first_chunk::<NONCE_BYTES>()?;
            cipher.decrypt(nonce.into(), Payload { msg: sealed, aad: id.as_bytes() }).ok()
        };
        Ok(row.and_then(open))
    }

    pub async fn remove(&self, scope: &str, ids: impl IntoIterator<Item = &str>) -> Result<()> {
        self.write(ids.into_iter().map(|id| (row_key(scope, id), None)).collect()).await
    }

    /// Removes the entries made before a time that are not in use.
    pub async fn sweep(&self, before_micros: i64, is_used: impl Fn(&str) -> bool) -> Result<()> {
        let is_abandoned = |key: &[u8]| {
            let id = String::from_utf8_lossy(key.rsplit(|byte| *byte == 0).next().unwrap_or_default());
            let made =
                Uuid::parse_str(&id).ok().and_then(|id| id.get_timestamp()).map(|time| time.to_unix().0);
            made.is_some_and(|seconds| (seconds as i64) < before_micros / 1_000_000) && !is_used(&id)
        };
        let mut from = Bound::Unbounded;
        loop {
            let rows = self.log.scan(STREAM, Scan::prefix([], ROWS_PER_SCAN).from(from)).await?;
            let Some((last, _)) = rows.last() else { return Ok(()) };
            from = Bound::Excluded(last.clone());
            let removals: Vec<_> =
                rows.into_iter().filter(|(key, _)| is_abandoned(key)).map(|(key, _)| (key, None)).collect();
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
    async fn an_entry_opens_only_with_its_key_scope_and_id_and_goes_when_it_is_old_and_unused() {
        let log: Arc<dyn Log> = Arc::new(MemoryLog::default());
        let vault = Vault::new(log.clone(), [1; 32]);
        let (id, other) = (vault.put("a", b"marker").await.unwrap(), vault.put("a", b"other").await.unwrap());
        let row = log.row(STREAM, &row_key("a", &id)).await.unwrap().unwrap();
        assert!(!row.windows(6).any(|window| window == b"marker"));
        vault
            .write(vec![(row_key("b", &id), Some(row.clone())), (row_key("a", "moved"), Some(row))])
            .await
            .unwrap();
        assert_eq!(
            [
                vault.get("b", &id).await,
                vault.get("a", "moved").await,
                Vault::new(log, [2; 32]).get("a", &id).await
            ],
            [const { Ok(None) }; 3]
        );
        vault.sweep(0, |_| false).await.unwrap();
        assert!(vault.get("a", &other).await.unwrap().is_some());
        vault.sweep(i64::MAX, |used| used == id).await.unwrap();
        assert_eq!(
            [vault.get("a", &id).await, vault.get("a", &other).await],
            [Ok(Some(b"marker".to_vec())), Ok(None)]
        );
    }
}
