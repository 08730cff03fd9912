//! Checking a whole log against itself. It needs no runtime, so it also runs with no gateway.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use futures::stream::BoxStream;
use runstead_domain::Kind;
use runstead_proto::{
    Result, StreamName,
    limits::MIB,
    v1::{Error, Problem, Reason, VerifyResponse},
};
use runstead_store::{BlobKey, Log};
use tokio::time::{Instant, timeout_at};

use crate::{
    blobs,
    effects::with_kind,
    error::{missing, stored},
    fold::{Fold, snapshot_after, snapshot_key},
};

const STREAMS_PER_REPORT: usize = 64;
const LONGEST_SYNC: Duration = Duration::from_secs(2);

/// Reads every record and blob, which checks its checksum, and refolds every stream: the rows in
/// each record, the keyed rows and the snapshots must be what the events give.
pub fn verify(log: Arc<dyn Log>) -> BoxStream<'static, Result<VerifyResponse>> {
    Box::pin(async_stream::try_stream! {
        let mut check = Check { log: log.clone(), totals: VerifyResponse::default(), blobs: HashSet::new(), damaged: HashSet::new() };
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
        let mut damage = log.scrub().await.map_err(stored)?;
        damage.retain(|damage| check.damaged.insert(damage.stream.clone()));
        for damage in damage.chunks(STREAMS_PER_REPORT) {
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
    /// The streams that have been reported.
    damaged: HashSet<String>,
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
            self.damaged.insert(name.clone());
            self.totals.problems.push(Problem { stream: name, seq, message });
        }
    }

    async fn refold<K: Kind>(&mut self, stream: &StreamName, seq: &mut u64) -> Result<()> {
        let (log, mut fold, mut suspects) = (self.log.clone(), Fold::<K>::default(), Suspects::new());
        let head = log.head(stream.as_str()).await.map_err(stored)?;
        let mut next_snapshot = snapshot_after(&*log, stream, 0).await?;
        while fold.seq < head {
            for bytes in read_after(&*log, stream, fold.seq, seq).await? {
                *seq = fold.seq + 1;
                let (record, changes) = fold.step(stream, bytes)?;
                self.totals.record_count += 1;
                if record.row_version == K::ROW_VERSION && record.changes != changes.rows {
                    return Err(differs("the record's rows are"));
                }
                for (key, value) in changes.keyed {
                    match log.row(stream.as_str(), &key).await.map_err(stored)? == value {
                        true => suspects.remove(&key),
                        false => suspects.insert(key, fold.seq),
                    };
                }
                for blob in record.blobs() {
                    if self.blobs.insert(blobs::key(&fold.state.blob_scope(), &blob.sha256)?) {
                        blobs::get(&*log, &fold.state.blob_scope(), &blob.sha256).await?;
                    }
                }
                if let Some((_, snapshot)) = next_snapshot.take_if(|(key, _)| *key == snapshot_key(fold.seq))
                {
                    if Fold::<K>::decode_snapshot(snapshot)
                        .is_some_and(|snapshot| snapshot.state != fold.state)
                    {
                        return Err(differs("the snapshot is"));
                    }
                    next_snapshot = snapshot_after(&*log, stream, fold.seq).await?;
                }
            }
        }
        clear_overwritten(&*log, stream, fold, &mut suspects).await?;
        let Some((key, written_at)) = suspects.into_iter().min_by_key(|(_, seq)| *seq) else { return Ok(()) };
        *seq = written_at;
        Err(differs(&format!("the keyed row \"{}\" is", key.escape_ascii())))
    }
}

/// Keyed rows that differ from their latest write so far, each with that write's `seq`.
type Suspects = HashMap<Vec<u8>, u64>;

fn differs(what: &str) -> Error {
    Error::new(Reason::Corrupt, format!("{what} not what the events give"))
}

/// Notes in `seq` which record could not be read.
async fn read_after(log: &dyn Log, stream: &StreamName, after_seq: u64, seq: &mut u64) -> Result<Vec<Bytes>> {
    *seq = after_seq + 1;
    let records = log.read(stream.as_str(), after_seq, MIB).await.map_err(stored)?;
    if records.is_empty() { Err(missing(stream, *seq)) } else { Ok(records) }
}

/// Under a running gateway, a row may have been overwritten by a record that came after the check
/// began, or that is still being synced.
async fn clear_overwritten<K: Kind>(
    log: &dyn Log,
    stream: &StreamName,
    mut fold: Fold<K>,
    suspects: &mut Suspects,
) -> Result<()> {
    let (mut position, give_up_at) = (log.position(), Instant::now() + LONGEST_SYNC);
    while !suspects.is_empty() {
        let head = log.head(stream.as_str()).await.map_err(stored)?;
        while fold.seq < head {
            for bytes in read_after(log, stream, fold.seq, &mut 0).await? {
                for (key, _) in fold.step(stream, bytes)?.1.keyed {
                    suspects.remove(&key);
                }
            }
        }
        let is_over = suspects.is_empty() || Instant::now() >= give_up_at;
        if is_over || !matches!(timeout_at(give_up_at, position.changed()).await, Ok(Ok(()))) {
            break;
        }
    }
    Ok(())
}
