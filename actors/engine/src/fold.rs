//! Rebuilding state from the log: the nearest snapshot, then the events after it.

use std::ops::Bound;

use bytes::Bytes;
use prost::Message;
use runstead_domain::{Changes, Kind, Stamp};
use runstead_proto::{
    Result, StreamName,
    limits::{KIB, MIB},
    time::micros,
    v1::{Record, SnapshotPage},
};
use runstead_store::{Log, Scan};

use crate::error::{corrupt_record, missing, stored};

/// The prefix of snapshots' keys. The engine's own keyed rows begin with `#`, and no kind's rows do.
const SNAPSHOTS: &[u8] = b"#s";
/// Folding this much takes about a millisecond, so an actor that stays loaded needs no more snapshots.
pub const LEAST_BYTES_BETWEEN_SNAPSHOTS: usize = 256 * KIB;
/// If a load had to fold more than this, a snapshot is taken early. An actor that was loaded once is likely
/// to be loaded again, and would fold the same records each time.
pub const LEAST_BYTES_AFTER_A_LOAD: usize = 8 * KIB;

/// State at one `seq`.
#[derive(Clone, Default)]
pub struct Fold<K> {
    pub state: K,
    pub seq: u64,
    pub snapshot_bytes: usize,
    pub bytes_since_snapshot: usize,
}

impl<K: Kind> Fold<K> {
    /// Rebuilds the state at `seq`. It is an error if the stream has fewer records.
    pub async fn at(log: &dyn Log, stream: &StreamName, seq: u64) -> Result<Self> {
        let start = if seq == 0 { Self::default() } else { Self::from_snapshot(log, stream, seq).await };
        start.through(log, stream, seq).await
    }

    pub async fn through(mut self, log: &dyn Log, stream: &StreamName, seq: u64) -> Result<Self> {
        while self.seq < seq {
            let records = log.read(stream.as_str(), self.seq, MIB).await.map_err(stored)?;
            if records.is_empty() {
                return Err(missing(stream, self.seq + 1));
            }
            for record in records.into_iter().take((seq - self.seq) as usize) {
                self.step(stream, record)?;
            }
        }
        Ok(self)
    }

    /// Snapshots are disposable: without a usable one, the fold starts from nothing.
    async fn from_snapshot(log: &dyn Log, stream: &StreamName, seq: u64) -> Self {
        let found = log.scan(stream.as_str(), Scan::floor(SNAPSHOTS, snapshot_key(seq))).await;
        let Some((_, snapshot)) = found.ok().and_then(|mut rows| rows.pop()) else { return Self::default() };
        Self::decode_snapshot(snapshot).unwrap_or_default()
    }

    pub fn decode_snapshot(bytes: Bytes) -> Option<Self> {
        let snapshot_bytes = bytes.len();
        let page = SnapshotPage::decode(bytes).ok().filter(|page| page.row_version == K::ROW_VERSION)?;
        Some(Self { state: K::from_rows(page.rows), seq: page.seq, snapshot_bytes, bytes_since_snapshot: 0 })
    }

    /// Applies the next stored record, and returns it with what it changed.
    pub fn step(&mut self, stream: &StreamName, bytes: Bytes) -> Result<(Record, Changes)> {
        let seq = self.seq + 1;
        let unreadable = |cause: String| corrupt_record(stream, seq, cause);
        self.bytes_since_snapshot += bytes.len();
        let record = Record::decode(bytes).map_err(|cause| unreadable(cause.to_string()))?;
        let changes = apply_checked(&mut self.state, stream, seq, &record).map_err(unreadable)?;
        self.seq = seq;
        Ok((record, changes))
    }
}

/// Applies a record that came from outside this process, and that should be number `seq`.
pub fn apply_checked<K: Kind>(
    state: &mut K,
    stream: &StreamName,
    seq: u64,
    record: &Record,
) -> Result<Changes, String> {
    if record.seq != seq {
        return Err(format!("it has the seq {}", record.seq));
    }
    let (Some(event), Some(author)) = (&record.event, &record.author) else {
        return Err("it lacks its event or its author".to_owned());
    };
    state.check(stream, event)?;
    let mut changes = Changes::default();
    state.apply(event, &Stamp { seq, time: micros(record.time), author }, &mut changes);
    Ok(changes)
}

/// The first snapshot after a `seq`, with its key.
pub async fn snapshot_after(
    log: &dyn Log,
    stream: &StreamName,
    seq: u64,
) -> Result<Option<(Vec<u8>, Bytes)>> {
    let next = Scan::prefix(SNAPSHOTS, 1).from(Bound::Excluded(snapshot_key(seq)));
    Ok(log.scan(stream.as_str(), next).await.map_err(stored)?.pop())
}

pub fn snapshot_key(seq: u64) -> Vec<u8> {
    [SNAPSHOTS, &seq.to_be_bytes()].concat()
}

pub fn encode_snapshot<K: Kind>(state: &K, seq: u64) -> Bytes {
    SnapshotPage { seq, rows: state.rows(), row_version: K::ROW_VERSION, ..SnapshotPage::default() }
        .encode_to_vec()
        .into()
}
