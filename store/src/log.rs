//! The [`Log`] trait, which every back end implements, and the types in its methods.
//!
//! A stream is a named sequence of records, numbered from 1 by `seq`. Its head is its last `seq`. A stream
//! also has keyed rows, receipts (rows that expire, and hold the outcomes of commands for their retries),
//! links to blobs, and at most one due time, at which its next timer fires. The journal lists which streams
//! gained records, in the order in which that became durable.

use std::{ops::Bound, sync::Arc};

use async_trait::async_trait;
use bytes::Bytes;
use tokio::sync::{mpsc, oneshot, watch};

use crate::{BlobKey, Result, Shards, StoreError};

/// A commit's place in the journal, which notes the streams that each commit changed.
pub type Position = u64;

/// A callback that gets a commit's outcome. It runs on the back end's writer, so it must be quick.
pub type Completion = Box<dyn FnOnce(Result<Position>) + Send>;

/// A receipt stays readable for at least this long, and at most twice as long.
pub const RECEIPT_LIFE_MICROS: i64 = 24 * 60 * 60 * 1_000_000;

/// The identity of a log. It tells a log from any other, and from a restored copy of itself.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct LogId {
    /// Fixed when the log is created.
    pub origin: uuid::Uuid,
    /// Changes with every restore.
    pub incarnation: u32,
}

/// A fencing token: the right to write one stream. It is valid until someone claims the stream again, or
/// a commit that carries it fails.
#[derive(Clone, Copy, PartialEq, Eq, Debug, Default)]
pub struct Fence(pub u64);

/// What [`Log::claim`] gives the new writer of a stream.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Claim {
    pub fence: Fence,
    /// The last `seq`, once every earlier commit has been stored or has failed.
    pub head: u64,
}

/// Changes to one stream that happen together or not at all.
#[derive(Clone, Debug, Default)]
pub struct Commit {
    pub stream: Arc<str>,
    pub fence: Fence,
    /// One past the stream's head, even when there are no records.
    pub first_seq: u64,
    pub records: Vec<Bytes>,
    /// Keyed rows to write, or with `None` to remove.
    pub rows: Vec<(Vec<u8>, Option<Bytes>)>,
    /// Keyed rows that expire, counting from `time_micros`.
    pub receipts: Vec<(Vec<u8>, Bytes)>,
    pub time_micros: i64,
    /// Content to store, and sync, before the records.
    pub new_blobs: Vec<(BlobKey, Bytes)>,
    /// Blobs to keep for as long as the stream exists. Each must be stored or in `new_blobs`.
    pub blob_links: Vec<BlobKey>,
    /// Sets, or with `Some(None)` clears, the time at which the stream is due.
    pub due_micros: Option<Option<i64>>,
    /// Set for housekeeping, which may use the space that is kept free on a full disk.
    pub may_use_reserve: bool,
}

impl Commit {
    pub fn size_bytes(&self) -> usize {
        let records = self.records.iter().map(Bytes::len);
        let rows = self.rows.iter().map(|(key, value)| key.len() + value.as_ref().map_or(0, Bytes::len));
        let receipts = self.receipts.iter().map(|(key, value)| key.len() + value.len());
        let blobs = self.new_blobs.iter().map(|(_, data)| data.len());
        records.chain(rows).chain(receipts).chain(blobs).sum()
    }
}

/// A range of one stream's keyed rows.
#[derive(Clone, Debug)]
pub struct Scan {
    pub prefix: Vec<u8>,
    /// The whole key at which to start, in the scan's direction.
    pub from: Bound<Vec<u8>>,
    pub reverse: bool,
    pub limit: usize,
}

impl Scan {
    pub fn prefix(prefix: impl Into<Vec<u8>>, limit: usize) -> Self {
        Self { prefix: prefix.into(), from: Bound::Unbounded, reverse: false, limit }
    }

    /// The last row under `prefix` whose key is at most `key`.
    pub fn floor(prefix: impl Into<Vec<u8>>, key: Vec<u8>) -> Self {
        Self { prefix: prefix.into(), from: Bound::Included(key), reverse: true, limit: 1 }
    }

    #[must_use]
    pub fn from(self, from: Bound<Vec<u8>>) -> Self {
        Self { from, ..self }
    }

    /// Whether the key lies in the range, whatever the limit.
    pub(crate) fn includes(&self, key: &[u8]) -> bool {
        if !key.starts_with(&self.prefix) {
            return false;
        }
        match &self.from {
            Bound::Unbounded => true,
            Bound::Included(from) if self.reverse => key <= &from[..],
            Bound::Excluded(from) if self.reverse => key < &from[..],
            Bound::Included(from) => key >= &from[..],
            Bound::Excluded(from) => key > &from[..],
        }
    }
}

/// A journal entry: a stream gained records, or was purged.
#[derive(Clone, PartialEq, Eq, Debug)]
pub struct Change {
    pub position: Position,
    pub stream: Arc<str>,
    /// The records added. `None` means a purge.
    pub seqs: Option<std::ops::RangeInclusive<u64>>,
}

/// What a purge removed.
#[derive(Clone, Copy, PartialEq, Eq, Debug, Default)]
pub struct Purged {
    pub record_count: u64,
    pub blob_count: u64,
}

/// Stored data that fails its checksum.
#[derive(Clone, PartialEq, Eq, Debug)]
pub struct Damage {
    pub stream: String,
    pub message: String,
}

/// What a back end provides. Stream names hold no NUL.
///
/// Reads show only what is durable. Keyed rows can be ahead of a state that was read earlier, so a
/// reader other than the stream's writer relies only on rows that never change.
#[async_trait]
pub trait Log: Send + Sync + 'static {
    fn id(&self) -> LogId;

    /// Who writes which stream, if the log is shared.
    fn shards(&self) -> Option<&Shards> {
        None
    }

    /// Makes the caller the stream's only writer. On a shared log, this node must own its shard.
    async fn claim(&self, stream: &str) -> Result<Claim>;

    /// Gives up a claim. It does nothing if the stream has been claimed again since.
    fn release(&self, stream: &str, fence: Fence);

    /// Queues a commit without waiting. `done` runs once it is durable or has failed, in the order
    /// of the calls. After a failure, every later commit with the same [`Fence`] fails too, because
    /// it was decided on state that was never stored.
    fn append(&self, commit: Commit, done: Completion);

    /// The last durable `seq`, or 0.
    async fn head(&self, stream: &str) -> Result<u64>;

    /// The records after `after_seq`, until they pass `limit_bytes`. Empty only at the head.
    async fn read(&self, stream: &str, after_seq: u64, limit_bytes: usize) -> Result<Vec<Bytes>>;

    async fn row(&self, stream: &str, key: &[u8]) -> Result<Option<Bytes>>;

    async fn scan(&self, stream: &str, scan: Scan) -> Result<Vec<(Vec<u8>, Bytes)>>;

    /// Looks up a receipt. On a shared log, only the owner of the stream's shard is sure to find its latest
    /// value.
    async fn receipt(&self, stream: &str, key: &[u8], now_micros: i64) -> Result<Option<Bytes>>;

    /// The streams that have records, by name.
    async fn streams(&self, after: &str, limit: usize) -> Result<Vec<String>>;

    /// Due times with their streams, earliest first, starting after the given pair.
    async fn due(&self, after: Option<(i64, String)>, limit: usize) -> Result<Vec<(i64, String)>>;

    /// The journal's durable end, as it moves. Another node's commits show here a moment late.
    fn position(&self) -> watch::Receiver<Position>;

    /// The journal's end with every commit that any node has acknowledged.
    async fn latest_position(&self) -> Result<Position> {
        Ok(*self.position().borrow())
    }

    /// Journal entries after a position. It stops once it has `limit`, but never within one position.
    async fn changes(&self, after: Position, limit: usize) -> Result<Vec<Change>>;

    /// Stores content durably. Unless a commit links it, [`Log::sweep`] removes it after a day.
    async fn put_blob(&self, key: BlobKey, data: Bytes) -> Result<()>;

    /// The content, checked against its hash.
    async fn blob(&self, key: BlobKey) -> Result<Bytes>;

    /// Up to `limit_bytes` of the content, unchecked. Empty only at its end.
    async fn blob_piece(&self, key: BlobKey, offset: u64, limit_bytes: usize) -> Result<Bytes>;

    async fn blob_size(&self, key: BlobKey) -> Result<Option<u64>>;

    /// Removes a stream, its rows and the blobs that only it links, leaving a tombstone: from then
    /// on, claiming or reading it returns [`StoreError::Purged`].
    async fn purge(&self, stream: &str) -> Result<Purged>;

    /// Removes expired receipts, abandoned blobs, and the journal up to `trim_through`.
    async fn sweep(&self, now_micros: i64, trim_through: Position) -> Result<()>;

    /// Verifies the checksums of everything but records and blobs, which are verified whenever they are read.
    async fn scrub(&self) -> Result<Vec<Damage>>;

    /// Sends a backup file of one instant, in chunks, while writes go on. It skips what cannot be
    /// read, and returns a list of that.
    async fn backup(&self, chunks: mpsc::Sender<Bytes>) -> Result<Vec<Damage>>;

    /// Why an ordinary commit would be refused right now.
    fn write_problem(&self) -> Option<StoreError>;

    /// Writes rows of a stream that has no records, from any node. Calls on one node must not overlap.
    async fn write_rows(&self, stream: &str, rows: Vec<(Vec<u8>, Option<Bytes>)>) -> Result<()> {
        let fence = self.claim(stream).await?.fence;
        let commit = Commit {
            stream: stream.into(),
            fence,
            first_seq: 1,
            rows,
            may_use_reserve: true,
            ..Commit::default()
        };
        self.commit(commit).await?;
        Ok(())
    }

    /// Appends and waits.
    async fn commit(&self, commit: Commit) -> Result<Position> {
        let (sender, receiver) = oneshot::channel();
        let done = |outcome| {
            // The caller may have stopped waiting.
            let _ = sender.send(outcome);
        };
        self.append(commit, Box::new(done));
        receiver.await.map_err(|_| StoreError::Closed)?
    }
}
