use std::time::Duration;

use bytes::BytesMut;
use futures::TryStreamExt;
use runstead_client::stubs::blob_service_server::BlobService;
use runstead_domain::Caller;
use runstead_proto::{Result, v1::*};
use tokio::time::timeout;
use tonic::{Request, Response, Streaming, async_trait};

use super::{Answer, Answers, Services, answer, open};
use crate::status::status;

/// An upload is held in memory until it is whole, so there are few at once and none lasts.
pub const UPLOADS: usize = 8;
const UPLOAD_WAIT: Duration = Duration::from_secs(5);
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(300);

impl Services {
    async fn upload(
        &self,
        caller: &Caller,
        mut chunks: Streaming<PutBlobRequest>,
    ) -> Result<PutBlobResponse> {
        let unreadable = |status: tonic::Status| {
            Error::invalid(format!("the upload cannot be read: {}", status.message()))
        };
        let mut next = chunks.message().await.map_err(unreadable)?;
        let (scope, limit_bytes) =
            self.runtime.upload_scope(caller, next.as_mut().and_then(|first| first.scope.take())).await?;
        let busy =
            |_| Error::new(Reason::Overloaded, format!("{UPLOADS} uploads are running; try again shortly"));
        let _slot = timeout(UPLOAD_WAIT, self.uploads.acquire()).await.map_err(busy)?;
        let mut data = BytesMut::new();
        while let Some(PutBlobRequest { data: chunk, .. }) = next {
            if data.len() + chunk.len() > limit_bytes {
                return Err(Error::too_large("the blob so far", data.len() + chunk.len(), limit_bytes));
            }
            data.extend_from_slice(&chunk);
            next = chunks.message().await.map_err(unreadable)?;
        }
        Ok(PutBlobResponse { blob: Some(self.runtime.put_blob(&scope, data.freeze()).await?) })
    }
}

#[async_trait]
impl BlobService for Services {
    type GetBlobStream = Answers<GetBlobResponse>;

    async fn put_blob(&self, request: Request<Streaming<PutBlobRequest>>) -> Answer<PutBlobResponse> {
        let (access, chunks) = open(request)?;
        let uploaded = timeout(UPLOAD_TIMEOUT, access.during(self.upload(&access.caller, chunks))).await;
        answer(uploaded.unwrap_or_else(|_| {
            Err(Error::new(Reason::Unavailable, "the upload took too long; send the blob again"))
        }))
    }

    async fn get_blob(&self, request: Request<GetBlobRequest>) -> Answer<Self::GetBlobStream> {
        let (access, request) = open(request)?;
        let scope =
            self.runtime.blob_scope(&access.caller, request.scope, &request.sha256).await.map_err(status)?;
        Ok(Response::new(
            access
                .guard(self.runtime.get_blob(scope, request.sha256).map_ok(|data| GetBlobResponse { data })),
        ))
    }
}
