use std::time::Duration;

use bytes::BytesMut;
use futures::stream;
use runstead_client::stubs::blob_service_server::BlobService;
use runstead_proto::{
    Result,
    limits::{CHUNK_BYTES, MESSAGE_BYTES},
    v1::*,
};
use tonic::{Request, Response, Streaming, async_trait};

use super::{Answer, Answers, Services, answer, open};
use crate::status::status;

/// An upload holds memory, so one that stalls is ended.
const CHUNK_TIMEOUT: Duration = Duration::from_secs(60);

async fn next_chunk(chunks: &mut Streaming<PutBlobRequest>) -> Result<Option<PutBlobRequest>> {
    let stalled = |_| Error::new(Reason::Unavailable, "the upload stalled; send the blob again");
    let chunk = tokio::time::timeout(CHUNK_TIMEOUT, chunks.message()).await.map_err(stalled)?;
    chunk.map_err(|status| Error::invalid(format!("the upload cannot be read: {}", status.message())))
}

#[async_trait]
impl BlobService for Services {
    type GetBlobStream = Answers<GetBlobResponse>;

    async fn put_blob(&self, request: Request<Streaming<PutBlobRequest>>) -> Answer<PutBlobResponse> {
        let (access, mut chunks) = open(request)?;
        let upload = async {
            let mut next = next_chunk(&mut chunks).await?;
            let scope = self
                .runtime
                .blob_scope(&access.caller, next.as_mut().and_then(|first| first.scope.take()))
                .await?;
            let (mut data, mut room) = (BytesMut::new(), Vec::new());
            while let Some(PutBlobRequest { data: chunk, .. }) = next {
                if data.len() + chunk.len() > MESSAGE_BYTES {
                    return Err(Error::too_large("the blob so far", data.len() + chunk.len(), MESSAGE_BYTES));
                }
                room.push(self.runtime.admit(1, chunk.len()).await?);
                data.extend_from_slice(&chunk);
                next = next_chunk(&mut chunks).await?;
            }
            Ok(PutBlobResponse { blob: Some(self.runtime.put_blob(&scope, data.freeze()).await?) })
        };
        answer(access.during(upload).await)
    }

    async fn get_blob(&self, request: Request<GetBlobRequest>) -> Answer<Self::GetBlobStream> {
        let (access, request) = open(request)?;
        let scope = self.runtime.blob_scope(&access.caller, request.scope).await.map_err(status)?;
        let data = self.runtime.get_blob(&scope, &request.sha256).await.map_err(status)?;
        let starts = (0..data.len()).step_by(CHUNK_BYTES);
        let chunks = starts.map(move |start| {
            Ok(GetBlobResponse { data: data.slice(start..data.len().min(start + CHUNK_BYTES)) })
        });
        Ok(Response::new(access.guard(stream::iter(chunks))))
    }
}
