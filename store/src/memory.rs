//! A back end that keeps everything in memory, for tests and simulation. A test can delay its commits,
//! make them fail, and damage its records.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, VecDeque},
    sync::Arc,
};

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};

use crate::{
    BlobKey, Change, Claim, Commit, Completion, Damage, Fence, Log, LogId, Position, Purged,
    RECEIPT_LIFE_MICROS, Result, Scan, StoreError,
};

/// How a commit goes wrong.
#[derive(Clone, Debug)]
pub enum Fault {
    /// It fails, and nothing is stored.
    Reject(StoreError),
    /// It is stored, but its writer is told that it failed.
    LoseAcknowledgement,
}

/// A [`Log`] in memory, for tests and simulation. Commits can be held back, and made to fail.
pub struct MemoryLog {
    id: LogId,
    position: watch::Sender<Position>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    streams: BTreeMap<Arc<str>, Stream>,
    blobs: HashMap<BlobKey, Bytes>,
    journal: VecDeque<Change>,
    trimmed_through: Position,
    last_fence: u64,
    faults: VecDeque<Fault>,
    /// While this is set, commits wait in `held`.
    is_holding: bool,
    held: VecDeque<(Commit, Completion)>,
}

#[derive(Default)]
struct Stream {
    /// The token that a commit must carry. There is none after a release or a failed commit.
    fence: Option<Fence>,
    is_purged: bool,
    records: Vec<Bytes>,
    rows: BTreeMap<Vec<u8>, Bytes>,
    /// Each receipt with the time at which it was written.
    receipts: HashMap<Vec<u8>, (i64, Bytes)>,
    blobs: BTreeSet<BlobKey>,
    due_micros: Option<i64>,
}

impl Default for MemoryLog {
    fn default() -> Self {
        Self::with_id(LogId { origin: uuid::Uuid::now_v7(), incarnation: 0 })
    }
}

impl MemoryLog {
    pub fn with_id(id: LogId) -> Self {
        Self { id, position: watch::Sender::new(0), state: Mutex::default() }
    }

    /// Loses the commits in flight, as a crash would, and the faults that were waiting for them.
    pub fn crash(&self) {
        let mut state = self.state.lock();
        state.held.clear();
        state.faults.clear();
    }

    /// Queues a fault. Each commit that has records takes the oldest fault in the queue.
    pub fn inject(&self, fault: Fault) {
        self.state.lock().faults.push_back(fault);
    }

    /// Keeps commits in flight, as a slow disk would, until [`Self::settle_one`] or [`Self::resume`].
    pub fn hold(&self) {
        self.state.lock().is_holding = true;
    }

    pub fn held_count(&self) -> usize {
        self.state.lock().held.len()
    }

    /// Stores or fails the oldest commit in flight. It returns `false` if there was none.
    pub fn settle_one(&self) -> bool {
        self.settle_oldest(&mut self.state.lock())
    }

    pub fn resume(&self) {
        let mut state = self.state.lock();
        state.is_holding = false;
        while self.settle_oldest(&mut state) {}
    }

    /// Overwrites a stored record.
    pub fn corrupt(&self, stream: &str, seq: u64, bytes: Bytes) {
        let mut state = self.state.lock();
        if let Some(stream) = state.streams.get_mut(stream)
            && let Some(record) = stream.records.get_mut(seq as usize - 1)
        {
            *record = bytes;
        }
    }

    fn settle_oldest(&self, state: &mut State) -> bool {
        let Some((commit, done)) = state.held.pop_front() else { return false };
        let name = commit.stream.clone();
        let fence = commit.fence;
        let fault = if commit.records.is_empty() { None } else { state.faults.pop_front() };
        let outcome = match fault {
            None => self.store(state, commit),
            Some(Fault::Reject(error)) => Err(error),
            Some(Fault::LoseAcknowledgement) => self.store(state, commit).and(Err(StoreError::Closed)),
        };
        if outcome.is_err() {
            state.stream(&name).release(fence);
        }
        done(outcome);
        true
    }

    fn store(&self, state: &mut State, commit: Commit) -> Result<Position> {
        state.blobs.extend(commit.new_blobs);
        let missing = commit.blob_links.iter().find(|key| !state.blobs.contains_key(key)).copied();
        let stream = state.stream(&commit.stream);
        let head = stream.records.len() as u64;
        if stream.fence != Some(commit.fence) {
            return Err(StoreError::Fenced(commit.stream.to_string()));
        }
        if commit.first_seq != head + 1 {
            return Err(StoreError::Gap {
                stream: commit.stream.to_string(),
                first_seq: commit.first_seq,
                head,
            });
        }
        if let Some(key) = missing {
            return Err(StoreError::MissingBlob(key.to_string()));
        }
        stream.records.extend(commit.records);
        for (key, value) in commit.rows {
            match value {
                Some(value) => stream.rows.insert(key, value),
                None => stream.rows.remove(&key),
            };
        }
        for (key, value) in commit.receipts {
            stream.receipts.insert(key, (commit.time_micros, value));
        }
        stream.blobs.extend(commit.blob_links);
        stream.due_micros = commit.due_micros.unwrap_or(stream.due_micros);
        let last_seq = stream.records.len() as u64;
        if last_seq > head {
            self.add_to_journal(state, commit.stream, Some(head + 1..=last_seq));
        }
        Ok(*self.position.borrow())
    }

    fn add_to_journal(
        &self,
        state: &mut State,
        stream: Arc<str>,
        seqs: Option<std::ops::RangeInclusive<u64>>,
    ) {
        let position = *self.position.borrow() + 1;
        state.journal.push_back(Change { position, stream, seqs });
        self.position.send_replace(position);
    }

    /// Reads a stream's records. A stream that was never written is empty, and a purged one is an error.
    fn with_records<T>(&self, name: &str, read: impl FnOnce(&[Bytes]) -> T) -> Result<T> {
        match self.state.lock().streams.get(name) {
            Some(stream) if stream.is_purged => Err(StoreError::Purged(name.to_owned())),
            Some(stream) => Ok(read(&stream.records)),
            None => Ok(read(&[])),
        }
    }
}

impl Stream {
    /// Ends the claim, if `fence` is still its token.
    fn release(&mut self, fence: Fence) {
        if self.fence == Some(fence) {
            self.fence = None;
        }
    }
}

impl State {
    fn stream(&mut self, name: &str) -> &mut Stream {
        self.streams.entry(name.into()).or_default()
    }

    fn is_linked(&self, key: &BlobKey) -> bool {
        self.streams.values().any(|stream| stream.blobs.contains(key))
    }
}

#[async_trait]
impl Log for MemoryLog {
    fn id(&self) -> LogId {
        self.id
    }

    async fn claim(&self, name: &str) -> Result<Claim> {
        let mut state = self.state.lock();
        while state.held.iter().any(|(commit, _)| *commit.stream == *name) {
            self.settle_oldest(&mut state);
        }
        state.last_fence += 1;
        let fence = Fence(state.last_fence);
        let stream = state.stream(name);
        if stream.is_purged {
            return Err(StoreError::Purged(name.to_owned()));
        }
        stream.fence = Some(fence);
        Ok(Claim { fence, head: stream.records.len() as u64 })
    }

    fn release(&self, name: &str, fence: Fence) {
        self.state.lock().stream(name).release(fence);
    }

    fn append(&self, commit: Commit, done: Completion) {
        let mut state = self.state.lock();
        state.held.push_back((commit, done));
        if !state.is_holding {
            self.settle_oldest(&mut state);
        }
    }

    async fn head(&self, name: &str) -> Result<u64> {
        self.with_records(name, |records| records.len() as u64)
    }

    async fn read(&self, name: &str, after_seq: u64, limit_bytes: usize) -> Result<Vec<Bytes>> {
        self.with_records(name, |records| {
            let mut page = Vec::new();
            let mut size_bytes = 0;
            for record in records.iter().skip(after_seq as usize) {
                if size_bytes > 0 && size_bytes >= limit_bytes {
                    break;
                }
                size_bytes += record.len();
                page.push(record.clone());
            }
            page
        })
    }

    async fn row(&self, name: &str, key: &[u8]) -> Result<Option<Bytes>> {
        let state = self.state.lock();
        let Some(stream) = state.streams.get(name) else { return Ok(None) };
        Ok(stream.rows.get(key).cloned())
    }

    async fn scan(&self, name: &str, scan: Scan) -> Result<Vec<(Vec<u8>, Bytes)>> {
        let state = self.state.lock();
        let Some(stream) = state.streams.get(name) else { return Ok(Vec::new()) };
        let in_range = stream.rows.iter().filter(|(key, _)| scan.includes(key));
        let mut rows: Vec<_> = in_range.map(|(key, value)| (key.clone(), value.clone())).collect();
        if scan.reverse {
            rows.reverse();
        }
        rows.truncate(scan.limit);
        Ok(rows)
    }

    async fn receipt(&self, name: &str, key: &[u8], now_micros: i64) -> Result<Option<Bytes>> {
        let state = self.state.lock();
        let Some(stream) = state.streams.get(name) else { return Ok(None) };
        match stream.receipts.get(key) {
            Some((written, value)) if now_micros - written <= RECEIPT_LIFE_MICROS => Ok(Some(value.clone())),
            _ => Ok(None),
        }
    }

    async fn streams(&self, after: &str, limit: usize) -> Result<Vec<String>> {
        let state = self.state.lock();
        let streams =
            state.streams.iter().filter(|(name, stream)| &***name > after && !stream.records.is_empty());
        Ok(streams.take(limit).map(|(name, _)| name.to_string()).collect())
    }

    async fn due(&self, after: Option<(i64, String)>, limit: usize) -> Result<Vec<(i64, String)>> {
        let state = self.state.lock();
        let mut later = BTreeSet::new();
        for (name, stream) in &state.streams {
            let Some(time_micros) = stream.due_micros else { continue };
            let due = (time_micros, name.to_string());
            if after.as_ref().is_none_or(|after| due > *after) {
                later.insert(due);
            }
        }
        Ok(later.into_iter().take(limit).collect())
    }

    fn position(&self) -> watch::Receiver<Position> {
        self.position.subscribe()
    }

    async fn changes(&self, after: Position, limit: usize) -> Result<Vec<Change>> {
        let state = self.state.lock();
        if after < state.trimmed_through {
            return Err(StoreError::Trimmed(after));
        }
        Ok(state.journal.iter().filter(|change| change.position > after).take(limit).cloned().collect())
    }

    async fn put_blob(&self, key: BlobKey, data: Bytes) -> Result<()> {
        self.state.lock().blobs.insert(key, data);
        Ok(())
    }

    async fn blob(&self, key: BlobKey) -> Result<Bytes> {
        self.state.lock().blobs.get(&key).cloned().ok_or_else(|| StoreError::MissingBlob(key.to_string()))
    }

    async fn blob_piece(&self, key: BlobKey, offset: u64, limit_bytes: usize) -> Result<Bytes> {
        let data = self.blob(key).await?;
        let rest = data.slice(data.len().min(offset as usize)..);
        Ok(rest.slice(..rest.len().min(limit_bytes)))
    }

    async fn blob_size(&self, key: BlobKey) -> Result<Option<u64>> {
        Ok(self.state.lock().blobs.get(&key).map(|data| data.len() as u64))
    }

    async fn purge(&self, name: &str) -> Result<Purged> {
        let mut state = self.state.lock();
        let gone = std::mem::replace(state.stream(name), Stream { is_purged: true, ..Stream::default() });
        let unshared: Vec<_> = gone.blobs.into_iter().filter(|key| !state.is_linked(key)).collect();
        state.blobs.retain(|key, _| !unshared.contains(key));
        self.add_to_journal(&mut state, name.into(), None);
        Ok(Purged { record_count: gone.records.len() as u64, blob_count: unshared.len() as u64 })
    }

    async fn sweep(&self, now_micros: i64, trim_through: Position) -> Result<()> {
        let mut state = self.state.lock();
        for stream in state.streams.values_mut() {
            stream.receipts.retain(|_, (written, _)| now_micros - *written <= RECEIPT_LIFE_MICROS);
        }
        state.trimmed_through = state.trimmed_through.max(trim_through);
        state.journal.retain(|change| change.position > trim_through);
        Ok(())
    }

    async fn scrub(&self) -> Result<Vec<Damage>> {
        // Memory has no checksums to fail.
        Ok(Vec::new())
    }

    async fn backup(&self, _: mpsc::Sender<Bytes>) -> Result<Vec<Damage>> {
        Err(StoreError::Io("a log in memory cannot be backed up".to_owned()))
    }

    fn write_problem(&self) -> Option<StoreError> {
        None
    }
}

#[cfg(test)]
#[tokio::test]
async fn conforms() {
    crate::conformance::check(&MemoryLog::default()).await.unwrap();
}
