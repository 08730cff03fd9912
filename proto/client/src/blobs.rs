//! Uploading and downloading blobs in chunks, and moving a message's large content to and from blobs
//! so that callers need not know about them.

use bytes::{Bytes, BytesMut};
use futures::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use runstead_proto::{
    Result,
    limits::{CHUNK_BYTES, MESSAGE_BYTES, MIB, REQUEST_BYTES},
    v1::*,
};

use crate::{Call, Client, client::ended_early};

/// A larger request has its content uploaded as blobs first. The gateway could make the blobs itself,
/// but hashing that much there would hold up other sessions.
const UPLOAD_FIRST_BYTES: usize = 2 * MIB;

impl Client {
    pub async fn put_blob(&self, scope: blob_scope::Kind, data: Bytes) -> Result<BlobRef> {
        if data.len() > MESSAGE_BYTES {
            return Err(Error::too_large("the blob", data.len(), MESSAGE_BYTES));
        }
        let chunk = |start: usize| PutBlobRequest {
            scope: Some(BlobScope { kind: Some(scope.clone()) }),
            data: data.slice(start..data.len().min(start + CHUNK_BYTES)),
        };
        let chunks: Vec<_> = (0..data.len().max(1)).step_by(CHUNK_BYTES).map(chunk).collect();
        self.retrying(|| async {
            let mut responses =
                self.open("/runstead.v1.BlobService/PutBlob", stream::iter(chunks.clone())).await?;
            let response: PutBlobResponse = responses.try_next().await?.ok_or_else(ended_early)?;
            response.blob.ok_or_else(|| Error::missing_from_reply("blob"))
        })
        .await
    }

    pub async fn get_blob(&self, scope: blob_scope::Kind, sha256: &str) -> Result<Bytes> {
        let request =
            GetBlobRequest { scope: Some(BlobScope { kind: Some(scope) }), sha256: sha256.to_owned() };
        self.retrying(|| async {
            let mut chunks =
                self.open("/runstead.v1.BlobService/GetBlob", stream::iter([request.clone()])).await?;
            let mut data = BytesMut::new();
            while let Some(GetBlobResponse { data: chunk }) = chunks.try_next().await? {
                data.extend_from_slice(&chunk);
            }
            Ok(data.freeze())
        })
        .await
    }

    /// Puts the content of a message's blobs back into its fields.
    pub async fn fill(&self, session_id: &str, mut message: Message) -> Result<Message> {
        let fields: Vec<_> = message.fields_mut().collect();
        for field in fields {
            if let Some(sha256) = field.blob().map(|blob| blob.sha256.clone()) {
                let scope = blob_scope::Kind::Stream(format!("session/{session_id}"));
                field.fill(self.get_blob(scope, &sha256).await?);
            }
        }
        Ok(message)
    }

    /// A transcript from the requested page on, with whole content in place of blobs.
    pub fn messages(&self, request: ListMessagesRequest) -> BoxStream<'static, Result<Message>> {
        let client = self.clone();
        let session_id = request.session_id.clone();
        let fill = move |message| {
            let client = client.clone();
            let session_id = session_id.clone();
            async move { client.fill(&session_id, message).await }
        };
        self.list(request).and_then(fill).boxed()
    }

    /// Uploads the large fields of a large request's messages as blobs, and leaves references in their
    /// place. It fails if the request is still too large to send.
    pub(crate) async fn upload_large_content(&self, request: &mut impl Call) -> Result<()> {
        if request.encoded_len() <= UPLOAD_FIRST_BYTES {
            return Ok(());
        }
        if let Some((scope, messages)) = request.messages() {
            if let Some(size_bytes) =
                messages.iter().map(Message::total_bytes).find(|size| *size > MESSAGE_BYTES)
            {
                return Err(Error::too_large("the message", size_bytes, MESSAGE_BYTES));
            }
            let blobs: Vec<_> = messages.iter_mut().flat_map(Message::spill).collect();
            for blob in blobs {
                self.put_blob(scope.clone(), blob.data).await?;
            }
        }
        let size_bytes = request.encoded_len();
        if size_bytes > REQUEST_BYTES {
            return Err(Error::too_large("the request", size_bytes, REQUEST_BYTES));
        }
        Ok(())
    }
}
