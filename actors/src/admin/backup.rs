//! Copying the store into a backup file.

use std::{collections::HashSet, sync::Arc};

use bytes::Bytes;
use futures::{TryStreamExt, stream::BoxStream};
use runstead_engine::error::{stored, task_failed};
use runstead_proto::{Result, v1::*};
use runstead_store::{Damage, Log};
use tokio::sync::mpsc;

use crate::verify::verify;

const CHUNKS_IN_FLIGHT: usize = 4;

/// The bytes of a backup file, and then what is wrong with it. It needs no runtime, so it also works with
/// no gateway.
///
/// A store can lose records and still read without an error. So it is verified once it is copied.
pub fn backup(log: Arc<dyn Log>) -> BoxStream<'static, Result<BackupResponse>> {
    let (sender, mut chunks) = mpsc::channel(CHUNKS_IN_FLIGHT);
    let source = log.clone();
    let copying = tokio::spawn(async move { source.backup(sender).await });
    Box::pin(async_stream::try_stream! {
        while let Some(data) = chunks.recv().await {
            yield BackupResponse { data, problems: Vec::new() };
        }
        let not_copied = copying.await.map_err(task_failed)?.map_err(stored)?;

        let mut named_streams = HashSet::new();
        let mut reports = verify(log);
        while let Some(VerifyResponse { problems, .. }) = reports.try_next().await? {
            named_streams.extend(problems.iter().map(|problem| problem.stream.clone()));
            if !problems.is_empty() {
                yield naming(problems);
            }
        }
        for Damage { stream, message } in not_copied {
            if named_streams.insert(stream.clone()) {
                yield naming(vec![Problem { stream, seq: 0, message }]);
            }
        }
        if !named_streams.is_empty() {
            Err(Error::new(Reason::Corrupt, "the store is damaged, so the backup has only what could be read"))?;
        }
    })
}

fn naming(problems: Vec<Problem>) -> BackupResponse {
    BackupResponse { data: Bytes::new(), problems }
}
