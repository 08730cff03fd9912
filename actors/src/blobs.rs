//! Blobs, within the scopes that a caller may see.

use bytes::Bytes;
use futures::stream::BoxStream;
use runstead_domain::{Caller, Kind, board, settings};
use runstead_proto::{
    Result, StreamName,
    blob::{Field, sha256},
    limits::{ATTACHMENT_BYTES, CHUNK_BYTES, MESSAGE_BYTES},
    v1::{Attachment, BlobRef, BlobScope, Error, Message, Permission, Reason, blob_scope},
};
use runstead_store::{BlobKey, Log, StoreError};
use sha2::{Digest, Sha256};

use crate::{Runtime, effects::with_kind, error::stored};

pub fn key(scope: &str, sha256: &str) -> Result<BlobKey> {
    BlobKey::new(scope, sha256)
        .ok_or_else(|| Error::invalid("sha256 must be 64 hex digits").with_value(sha256))
}

fn unreadable(error: StoreError) -> Error {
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
    log.blob_piece(key(scope, sha256)?, 0, 0).await.map(drop).map_err(unreadable)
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

impl Runtime {
    /// Where the caller may upload to, and how much.
    pub async fn upload_scope(&self, caller: &Caller, scope: Option<BlobScope>) -> Result<(String, usize)> {
        let board = match scope.as_ref().and_then(|scope| scope.kind.as_ref()) {
            Some(blob_scope::Kind::Task(task)) => task.board.as_str(),
            Some(blob_scope::Kind::Stream(name)) if name.parse::<StreamName>()?.is_board() => {
                &name["board/".len()..]
            }
            Some(blob_scope::Kind::Stream(name)) if !name.parse::<StreamName>()?.is_session() => {
                return Err(Error::invalid(format!("{name} takes no uploads")).with_value(name));
            }
            _ => {
                caller.require(Permission::WriteSessions)?;
                return Ok((self.blob_scope(caller, scope, "").await?, MESSAGE_BYTES));
            }
        };
        caller.require(Permission::Work).or_else(|_| caller.require(Permission::WriteTasks))?;
        Ok((board::blob_scope(self.read_board(caller, board).await?.stream.id()), ATTACHMENT_BYTES))
    }

    /// The store's name for a scope from which the caller may read this blob.
    pub async fn blob_scope(
        &self,
        caller: &Caller,
        scope: Option<BlobScope>,
        sha256: &str,
    ) -> Result<String> {
        match scope.and_then(|scope| scope.kind) {
            Some(blob_scope::Kind::Profile(name)) => {
                Ok(settings::blob_scope(&self.settings().profile(caller, &name)?.name))
            }
            Some(blob_scope::Kind::Stream(name)) => {
                let stream: StreamName = name.parse()?;
                let scope =
                    with_kind!(stream, K => self.state::<K>(&stream, caller, None).await?.state.blob_scope());
                // A board that has no record yet does not know its own name.
                Ok(if stream.is_board() { board::blob_scope(stream.id()) } else { scope })
            }
            Some(blob_scope::Kind::Task(task)) => {
                let board = self.read_board(caller, &task.board).await?;
                let attachments = board.attachments(&board.task(caller, &task.id).await?).await?;
                let is_attached =
                    attachments.iter().filter_map(Attachment::content).any(|blob| blob.sha256 == sha256);
                is_attached
                    .then(|| board.at.state.blob_scope())
                    .ok_or_else(|| unreadable(StoreError::MissingBlob(sha256.to_owned())))
            }
            None => Err(Error::invalid(
                "say whose blobs are meant: set scope.stream, scope.profile or scope.task",
            )),
        }
    }

    pub async fn put_blob(&self, scope: &str, data: Bytes) -> Result<BlobRef> {
        let content = data.clone();
        let sha256 = crate::machine::off_thread(move || sha256(&content)).await?;
        let blob = BlobRef { sha256, size_bytes: data.len() as u64, preview: String::new() };
        self.log.put_blob(key(scope, &blob.sha256)?, data).await.map_err(stored).map(|()| blob)
    }

    /// A chunk at a time, so that a slow reader holds no more. A damaged blob ends in an error.
    pub fn get_blob(&self, scope: String, sha256: String) -> BoxStream<'static, Result<Bytes>> {
        let log = self.log.clone();
        Box::pin(async_stream::try_stream! {
            let (key, mut hasher, mut offset) = (key(&scope, &sha256)?, Sha256::new(), 0);
            loop {
                let chunk = log.blob_piece(key, offset, CHUNK_BYTES).await.map_err(unreadable)?;
                if chunk.is_empty() {
                    break;
                }
                hasher.update(&chunk);
                offset += chunk.len() as u64;
                yield chunk;
            }
            if !hex::encode(hasher.finalize()).eq_ignore_ascii_case(&sha256) {
                Err(Error::new(Reason::Corrupt, format!("blob {sha256} does not match its hash")))?;
            }
        })
    }
}
