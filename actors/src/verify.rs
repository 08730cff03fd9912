//! Checking a whole log against itself. It needs no runtime, so it also runs with no gateway.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use futures::stream::BoxStream;
use runstead_domain::{
    Kind, board::BoardState, connection::ConnectionState, schedule::ScheduleState, server::ServerState,
    session::SessionState, settings::Settings, workflow::WorkflowState,
};
use runstead_engine::{
    blobs,
    error::{missing, stored},
    fold::{Fold, snapshot_after, snapshot_key},
};
use runstead_proto::{
    Result, StreamKind, StreamName,
    limits::MIB,
    v1::{Error, Problem, Reason, VerifyResponse},
};
use runstead_store::{BlobKey, Log, StoreError};
use tokio::time::{Instant, timeout_at};

const STREAMS_PER_REPORT: usize = 64;
const LONGEST_SYNC: Duration = Duration::from_secs(2);

/// Reads every record and blob, which checks its checksum, and refolds every stream: the rows in
/// each record, the keyed rows and the snapshots must be what the events give.
pub fn verify(log: Arc<dyn Log>) -> BoxStream<'static, Result<VerifyResponse>> {
    let mut check = Check {
        log: log.clone(),
        totals: VerifyResponse::default(),
        blobs: HashSet::new(),
        damaged: HashSet::new(),
        seq: 0,
    };
    Box::pin(async_stream::try_stream! {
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
        for damage in log.scrub().await.map_err(stored)? {
            check.note_problem(Problem { stream: damage.stream, seq: 0, message: damage.message });
            if check.totals.problems.len() == STREAMS_PER_REPORT {
                yield check.report();
            }
        }
        yield check.report();
    })
}

struct Check {
    log: Arc<dyn Log>,
    totals: VerifyResponse,
    /// The blobs that have been read.
    blobs: HashSet<BlobKey>,
    /// The streams that have been reported.
    damaged: HashSet<String>,
    /// The record that is being checked, which a problem names.
    seq: u64,
}

/// Keyed rows that differ from their latest write so far, each with that write's `seq`.
type Suspects = HashMap<Vec<u8>, u64>;

impl Check {
    /// The totals so far, and the problems since the last report.
    fn report(&mut self) -> VerifyResponse {
        let problems = std::mem::take(&mut self.totals.problems);
        VerifyResponse { problems, blob_count: self.blobs.len() as u64, ..self.totals }
    }

    /// Only a stream's first problem is reported, since the others would follow from it.
    fn note_problem(&mut self, problem: Problem) {
        if self.damaged.insert(problem.stream.clone()) {
            self.totals.problems.push(problem);
        }
    }

    async fn stream(&mut self, name: String) {
        self.seq = 0;
        self.totals.stream_count += 1;
        let Err(error) = self.refold_by_kind(&name).await else { return };
        // It may have been purged while it was being checked.
        if matches!(self.log.head(&name).await, Err(StoreError::Purged(_))) {
            return;
        }
        let message = error.message.trim_end_matches("; run `runstead verify`").to_owned();
        self.note_problem(Problem { stream: name, seq: self.seq, message });
    }

    async fn refold_by_kind(&mut self, name: &str) -> Result<()> {
        let stream: StreamName = name.parse()?;
        match stream.kind() {
            StreamKind::Session => self.refold::<SessionState>(&stream).await,
            StreamKind::Board => self.refold::<BoardState>(&stream).await,
            StreamKind::Workflow => self.refold::<WorkflowState>(&stream).await,
            StreamKind::Schedule => self.refold::<ScheduleState>(&stream).await,
            StreamKind::Connection => self.refold::<ConnectionState>(&stream).await,
            StreamKind::Server => self.refold::<ServerState>(&stream).await,
            StreamKind::Settings => self.refold::<Settings>(&stream).await,
        }
    }

    async fn refold<K: Kind>(&mut self, stream: &StreamName) -> Result<()> {
        let log = self.log.clone();
        let mut fold = Fold::<K>::default();
        let mut suspects = Suspects::new();
        let head = log.head(stream.as_str()).await.map_err(stored)?;
        let mut next_snapshot = snapshot_after(&*log, stream, 0).await?;
        while fold.seq < head {
            self.seq = fold.seq + 1;
            for bytes in read_after(&*log, stream, fold.seq).await? {
                self.record(stream, bytes, &mut fold, &mut suspects).await?;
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
        self.seq = written_at;
        Err(differs(&format!("the keyed row \"{}\" is", key.escape_ascii())))
    }

    async fn record<K: Kind>(
        &mut self,
        stream: &StreamName,
        bytes: Bytes,
        fold: &mut Fold<K>,
        suspects: &mut Suspects,
    ) -> Result<()> {
        self.seq = fold.seq + 1;
        let (record, changes) = fold.step(stream, bytes)?;
        self.totals.record_count += 1;
        if record.row_version == K::ROW_VERSION && record.changes != changes.rows {
            return Err(differs("the record's rows are"));
        }
        for (key, value) in changes.keyed {
            if self.log.row(stream.as_str(), &key).await.map_err(stored)? == value {
                suspects.remove(&key);
            } else {
                suspects.insert(key, fold.seq);
            }
        }
        for blob in record.blobs() {
            let scope = fold.state.blob_scope();
            if self.blobs.insert(blobs::key(&scope, &blob.sha256)?) {
                blobs::get(&*self.log, &scope, &blob.sha256).await?;
            }
        }
        Ok(())
    }
}

fn differs(what: &str) -> Error {
    Error::new(Reason::Corrupt, format!("{what} not what the events give"))
}

/// There must be at least one such record.
async fn read_after(log: &dyn Log, stream: &StreamName, seq: u64) -> Result<Vec<Bytes>> {
    let records = log.read(stream.as_str(), seq, MIB).await.map_err(stored)?;
    if records.is_empty() { Err(missing(stream, seq + 1)) } else { Ok(records) }
}

/// Under a running gateway, a row may have been overwritten by a record that came after the check
/// began, or that is still being synced.
async fn clear_overwritten<K: Kind>(
    log: &dyn Log,
    stream: &StreamName,
    mut fold: Fold<K>,
    suspects: &mut Suspects,
) -> Result<()> {
    let mut journal = log.position();
    let give_up_at = Instant::now() + LONGEST_SYNC;
    while !suspects.is_empty() {
        let head = log.head(stream.as_str()).await.map_err(stored)?;
        while fold.seq < head {
            for bytes in read_after(log, stream, fold.seq).await? {
                let (_, changes) = fold.step(stream, bytes)?;
                for (key, _) in changes.keyed {
                    suspects.remove(&key);
                }
            }
        }
        let is_over = suspects.is_empty() || Instant::now() >= give_up_at;
        if is_over || !matches!(timeout_at(give_up_at, journal.changed()).await, Ok(Ok(()))) {
            break;
        }
    }
    Ok(())
}
