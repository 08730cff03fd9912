//! Reading blobs from the store, with errors for callers.

use bytes::Bytes;
use runstead_proto::{
    Result,
    blob::Field,
    v1::{Error, Message, Reason},
};
use runstead_store::{BlobKey, Log, StoreError};

use crate::error::stored;

pub fn key(scope: &str, sha256: &str) -> Result<BlobKey> {
    BlobKey::new(scope, sha256)
        .ok_or_else(|| Error::invalid("sha256 must be 64 hex digits").with_value(sha256))
}

pub fn unreadable(error: StoreError) -> Error {
    match error {
        StoreError::MissingBlob(sha256) => {
            Error::new(Reason::NotFound, format!("there is no blob {sha256}")).with_value(sha256)
        }
        other => stored(other),
    }
}

pub async fn get(log: &dyn Log, scope: &str, sha256: &str) -> Result<Bytes> {
    log.blob(key(scope, sha256)?).await.map_err(unreadable)
}

/// Fails unless the blob is in the store.
pub async fn require(log: &dyn Log, scope: &str, sha256: &str) -> Result<()> {
    log.blob_piece(key(scope, sha256)?, 0, 0).await.map_err(unreadable)?;
    Ok(())
}

/// Puts the content of a message's text blobs back in place. Media stays where it is.
pub async fn fill_text(log: &dyn Log, scope: &str, message: &mut Message) -> Result<()> {
    let parts = message.parts.iter_mut().filter(|part| part.is_textual()).map(|part| part as &mut dyn Field);
    let fields: Vec<_> =
        parts.chain(message.tool_calls.iter_mut().map(|call| call as &mut dyn Field)).collect();
    for field in fields {
        if let Some(sha256) = field.blob().map(|blob| blob.sha256.clone()) {
            field.fill(get(log, scope, &sha256).await?);
        }
    }
    Ok(())
}
