//! Uploading and downloading blobs, within the scopes that a caller may see.

use std::{sync::Arc, time::Duration};

use bytes::{Bytes, BytesMut};
use futures::{TryStreamExt, stream::BoxStream};
use runstead_domain::{Caller, Kind, board, settings};
use runstead_engine::{blobs, error::stored, machine::off_thread};
use runstead_proto::{
    Result, StreamKind, StreamName,
    blob::sha256,
    limits::{ATTACHMENT_BYTES, CHUNK_BYTES, MESSAGE_BYTES},
    v1::{blob_scope::Kind as Scope, *},
};
use runstead_store::{Log, StoreError};
use runstead_views::CurrentSettings;
use sha2::{Digest, Sha256};
use tokio::{sync::Semaphore, time::timeout};

use crate::{boards::Boards, kinds::Kinds};

/// An upload is held in memory until it is whole, so both their number and their duration are limited.
const UPLOADS: usize = 8;
const UPLOAD_WAIT: Duration = Duration::from_secs(5);
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(300);

pub struct BlobService {
    log: Arc<dyn Log>,
    kinds: Kinds,
    boards: Boards,
    settings: CurrentSettings,
    upload_slots: Semaphore,
}

/// Where an upload goes, by the store's name for its scope, and how large it may be.
struct Destination {
    scope: String,
    limit_bytes: usize,
}

fn required(scope: Option<BlobScope>) -> Result<Scope> {
    let missing =
        || Error::invalid("say whose blobs are meant: set scope.stream, scope.profile or scope.task");
    scope.and_then(|scope| scope.kind).ok_or_else(missing)
}

impl BlobService {
    pub(crate) fn new(log: Arc<dyn Log>, kinds: Kinds, boards: Boards, settings: CurrentSettings) -> Self {
        Self { log, kinds, boards, settings, upload_slots: Semaphore::new(UPLOADS) }
    }

    pub async fn put_blob(
        &self,
        caller: &Caller,
        chunks: BoxStream<'static, Result<PutBlobRequest>>,
    ) -> Result<PutBlobResponse> {
        let late = |_| Error::new(Reason::Unavailable, "the upload took too long; send the blob again");
        let blob = timeout(UPLOAD_TIMEOUT, self.upload(caller, chunks)).await.map_err(late)??;
        Ok(PutBlobResponse { blob: Some(blob) })
    }

    async fn upload(
        &self,
        caller: &Caller,
        mut chunks: BoxStream<'static, Result<PutBlobRequest>>,
    ) -> Result<BlobRef> {
        let mut next = chunks.try_next().await?;
        let asked = next.as_mut().and_then(|first| first.scope.take());
        let Destination { scope, limit_bytes } = self.destination(caller, asked).await?;
        let busy =
            |_| Error::new(Reason::Overloaded, format!("{UPLOADS} uploads are running; try again shortly"));
        let _slot = timeout(UPLOAD_WAIT, self.upload_slots.acquire()).await.map_err(busy)?;
        let mut data = BytesMut::new();
        while let Some(chunk) = next {
            let size_bytes = data.len() + chunk.data.len();
            if size_bytes > limit_bytes {
                return Err(Error::too_large("the blob so far", size_bytes, limit_bytes));
            }
            data.extend_from_slice(&chunk.data);
            next = chunks.try_next().await?;
        }
        self.store(&scope, data.freeze()).await
    }

    async fn destination(&self, caller: &Caller, asked: Option<BlobScope>) -> Result<Destination> {
        match asked.as_ref().and_then(|scope| scope.kind.as_ref()) {
            Some(Scope::Task(task)) => return self.destination_on_board(caller, &task.board).await,
            Some(Scope::Stream(name)) => {
                let stream: StreamName = name.parse()?;
                match stream.kind() {
                    StreamKind::Board => return self.destination_on_board(caller, stream.id()).await,
                    StreamKind::Session => {}
                    _ => return Err(Error::invalid(format!("{name} takes no uploads")).with_value(name)),
                }
            }
            Some(Scope::Profile(_)) | None => {}
        }
        caller.require(Permission::WriteSessions)?;
        Ok(Destination {
            scope: self.source(caller, required(asked)?, "").await?,
            limit_bytes: MESSAGE_BYTES,
        })
    }

    async fn destination_on_board(&self, caller: &Caller, board: &str) -> Result<Destination> {
        caller.require_any(&[Permission::WriteTasks, Permission::Work])?;
        let board = self.boards.read(caller, board).await?;
        Ok(Destination { scope: board::blob_scope(board.stream.id()), limit_bytes: ATTACHMENT_BYTES })
    }

    pub(crate) async fn store(&self, scope: &str, data: Bytes) -> Result<BlobRef> {
        let content = data.clone();
        let sha256 = off_thread(move || sha256(&content)).await?;
        let blob = BlobRef { sha256, size_bytes: data.len() as u64, preview: String::new() };
        self.log.put_blob(blobs::key(scope, &blob.sha256)?, data).await.map_err(stored)?;
        Ok(blob)
    }

    /// The store's name for the scope, if the caller may read this blob from it.
    async fn source(&self, caller: &Caller, asked: Scope, sha256: &str) -> Result<String> {
        match asked {
            Scope::Profile(name) => {
                Ok(settings::blob_scope(&self.settings.get().profile(caller, &name)?.name))
            }
            Scope::Stream(name) => {
                let stream: StreamName = name.parse()?;
                let scope = self.kinds.of(stream.kind()).blob_scope(&stream, caller).await?;
                // A board that has no record yet does not know its own name.
                Ok(if stream.is_board() { board::blob_scope(stream.id()) } else { scope })
            }
            Scope::Task(task) => {
                let board = self.boards.read(caller, &task.board).await?;
                let attachments = board.attachments(&board.task(caller, &task.id).await?).await?;
                if !attachments.iter().filter_map(Attachment::content).any(|blob| blob.sha256 == sha256) {
                    return Err(blobs::unreadable(StoreError::MissingBlob(sha256.to_owned())));
                }
                Ok(board.at.state.blob_scope())
            }
        }
    }

    /// A chunk is read at a time, so that a slow reader holds no more. A damaged blob ends in an error.
    pub async fn get_blob(
        &self,
        caller: &Caller,
        request: GetBlobRequest,
    ) -> Result<BoxStream<'static, Result<GetBlobResponse>>> {
        let sha256 = request.sha256;
        let scope = self.source(caller, required(request.scope)?, &sha256).await?;
        let key = blobs::key(&scope, &sha256)?;
        let log = self.log.clone();
        Ok(Box::pin(async_stream::try_stream! {
            let mut hasher = Sha256::new();
            let mut offset = 0;
            loop {
                let data = log.blob_piece(key, offset, CHUNK_BYTES).await.map_err(blobs::unreadable)?;
                if data.is_empty() {
                    break;
                }
                hasher.update(&data);
                offset += data.len() as u64;
                yield GetBlobResponse { data };
            }
            if !hex::encode(hasher.finalize()).eq_ignore_ascii_case(&sha256) {
                Err(Error::new(Reason::Corrupt, format!("blob {sha256} does not match its hash")))?;
            }
        }))
    }
}
