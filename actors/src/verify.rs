//! Checking a whole log against itself. It needs no runtime, so it also runs with no gateway.

use std::{collections::HashSet, sync::Arc};

use futures::stream::BoxStream;
use runstead_domain::Kind;
use runstead_proto::{
    Result, StreamName,
    limits::MIB,
    v1::{Error, Problem, Reason, VerifyResponse},
};
use runstead_store::{BlobKey, Log};

use crate::{
    blobs,
    effects::with_kind,
    error::{missing, stored},
    fold::{Fold, LEAST_BYTES_BETWEEN_SNAPSHOTS, snapshot_key},
};

const STREAMS_PER_REPORT: usize = 64;

/// Reads every record and blob, which checks its checksum, and refolds every stream: the rows in
/// each record, the keyed rows and the snapshots must be what the events give.
pub fn verify(log: Arc<dyn Log>) -> BoxStream<'static, Result<VerifyResponse>> {
    Box::pin(async_stream::try_stream! {
        let mut check = Check { log: log.clone(), totals: VerifyResponse::default(), blobs: HashSet::new() };
        let mut after = String::new();
        loop {
            let names = log.streams(&after, STREAMS_PER_REPORT).await.map_err(stored)?;
            let Some(last) = names.last() else { break };
            after.clone_from(last);
            for name in names {
                check.stream(name).await;
            }
            yield check.report();
        }
        for damage in log.scrub().await.map_err(stored)?.chunks(STREAMS_PER_REPORT) {
            let problems = damage.iter().map(|d| Problem { stream: d.stream.clone(), seq: 0, message: d.message.clone() });
            check.totals.problems.extend(problems);
            yield check.report();
        }
        yield check.report();
    })
}

struct Check {
    log: Arc<dyn Log>,
    totals: VerifyResponse,
    blobs: HashSet<BlobKey>,
}

impl Check {
    fn report(&mut self) -> VerifyResponse {
        let problems = std::mem::take(&mut self.totals.problems);
        VerifyResponse { problems, blob_count: self.blobs.len() as u64, ..self.totals }
    }

    /// A stream's first problem is reported; what follows it would only be its echo.
    async fn stream(&mut self, name: String) {
        let mut seq = 0;
        let outcome = match name.parse::<StreamName>() {
            Ok(stream) => with_kind!(stream, K => self.refold::<K>(&stream, &mut seq).await),
            Err(error) => Err(error),
        };
        self.totals.stream_count += 1;
        let is_purged = matches!(self.log.head(&name).await, Err(runstead_store::StoreError::Purged(_)));
        if let Some(error) = outcome.err().filter(|_| !is_purged) {
            let message = error.message.trim_end_matches("; run `runstead verify`").to_owned();
            self.totals.problems.push(Problem { stream: name, seq, message });
        }
    }

    async fn refold<K: Kind>(&mut self, stream: &StreamName, seq: &mut u64) -> Result<()> {
        let (log, mut fold) = (self.log.clone(), Fold::<K>::default());
        let differs = |what: &str| Error::new(Reason::Corrupt, format!("{what} not what the events give"));
        let head = log.head(stream.as_str()).await.map_err(stored)?;
        while fold.seq < head {
            *seq = fold.seq + 1;
            let records = log.read(stream.as_str(), fold.seq, MIB).await.map_err(stored)?;
            if records.is_empty() {
                return Err(missing(stream, *seq));
            }
            for bytes in records {
                *seq = fold.seq + 1;
                let (record, changes) = fold.step(stream, bytes)?;
                self.totals.record_count += 1;
                if record.row_version == K::ROW_VERSION && record.changes != changes.rows {
                    return Err(differs("the record's rows are"));
                }
                for (key, value) in changes.keyed {
                    if log.row(stream.as_str(), &key).await.map_err(stored)? != Some(value) {
                        return Err(differs(&format!("the keyed row \"{}\" is", key.escape_ascii())));
                    }
                }
                for blob in record.blobs() {
                    if self.blobs.insert(blobs::key(&fold.state.blob_scope(), &blob.sha256)?) {
                        blobs::get(&*log, &fold.state.blob_scope(), &blob.sha256).await?;
                    }
                }
                if fold.bytes_since_snapshot > LEAST_BYTES_BETWEEN_SNAPSHOTS
                    && let Some(snapshot) =
                        log.row(stream.as_str(), &snapshot_key(fold.seq)).await.map_err(stored)?
                {
                    fold.bytes_since_snapshot = 0;
                    if Fold::<K>::decode_snapshot(snapshot)
                        .is_some_and(|snapshot| snapshot.state != fold.state)
                    {
                        return Err(differs("the snapshot is"));
                    }
                }
            }
        }
        Ok(())
    }
}
