//! The embedded back end. sled holds records and rows, and each blob is a file.
//!
//! One thread, the committer, appends each group of commits to a write-ahead log and then to a memtable in
//! memory. Full memtables are flushed to sled in the background. A read asks the memtables, and then sled.
//! This file opens the store, and hands each call of [`Log`] to the thread that serves it.

mod backup;
mod blob_files;
mod committer;
mod damage;
mod folder;
mod high_water_mark;
mod items;
mod keys;
mod long_keys;
mod memtable;
mod memtables;
mod read_pool;
mod reader;
mod rebuild;
mod removal;
mod salvage;
mod sled_writer;
mod space;
mod value;
mod write_ahead_log;

use std::{
    path::Path,
    sync::{Arc, OnceLock, mpsc as sync_mpsc},
    thread::{self, JoinHandle},
};

use async_trait::async_trait;
pub(crate) use backup::BackupWriter;
use blob_files::BlobFiles;
use bytes::Bytes;
use committer::{Committer, Job};
use folder::{Folder, catch_sled_panic};
use memtables::Memtables;
use parking_lot::Mutex;
use read_pool::ReadPool;
use sled_writer::SledWriter;
use space::Space;
use tokio::sync::{RwLock, mpsc, oneshot, watch};

use crate::{
    BlobKey, Change, Claim, Commit, Completion, Damage, Fence, Log, LogId, Position, Purged, Result, Scan,
    StoreError, item::Item,
};

#[derive(Clone, Copy, Debug)]
pub struct SledOptions {
    pub cache_bytes: u64,
    /// Writes are refused while this much of the disk is still free.
    pub reserve_bytes: u64,
}

impl Default for SledOptions {
    fn default() -> Self {
        Self { cache_bytes: 64 << 20, reserve_bytes: 16 << 20 }
    }
}

/// A [`Log`] in the folder `store` of a data folder, which it locks for as long as it lives.
pub struct SledLog {
    shared: Arc<Shared>,
    jobs: sync_mpsc::Sender<Job>,
    committer: Option<JoinHandle<()>>,
    readers: ReadPool,
    /// A backup excludes purges and sweeps, which would remove blobs that it has yet to copy.
    backup_lock: RwLock<()>,
}

/// What the committer, the flushing thread and the readers share.
struct Shared {
    id: LogId,
    /// The readers' handle on sled. It is replaced when the database is rebuilt. `sled_writer` is what
    /// keeps the database open.
    tree: parking_lot::RwLock<sled::Tree>,
    cache_bytes: u64,
    blobs: BlobFiles,
    space: Space,
    /// The journal's durable end.
    position: watch::Sender<Position>,
    memtables: parking_lot::RwLock<Memtables>,
    sled_writer: Mutex<SledWriter>,
    /// The error of the first write that failed. Once it is set, all writes are refused.
    failure: OnceLock<StoreError>,
    /// This field is last, so that the folder stays locked until the database is closed.
    folder: Folder,
}

impl Shared {
    fn db(&self) -> sled::Tree {
        self.tree.read().clone()
    }

    /// Fails if an earlier write has failed.
    fn check_running(&self) -> Result<()> {
        match self.failure.get() {
            Some(failure) => Err(failure.clone()),
            None => Ok(()),
        }
    }
}

impl SledLog {
    pub fn exists(home: &Path) -> bool {
        home.join("store").exists()
    }

    /// Opens the store, creating it if there is none.
    pub fn open(home: &Path, options: SledOptions) -> Result<Self> {
        let folder = Folder::lock(home)?;
        if !folder.path.exists() {
            folder.create(|_, _| Ok(LogId { origin: uuid::Uuid::now_v7(), incarnation: 0 }))?;
        }
        let id = folder::read_id(&folder.path)?;
        rebuild::finish_or_discard(&folder.path)?;
        if !folder.path.join("log/db").exists() {
            // sled would quietly start an empty database.
            return Err(StoreError::Corrupt(format!(
                "{} lacks log/db; restore a backup",
                folder.path.display()
            )));
        }
        let space = Space::new(&folder.path, options.reserve_bytes)?;
        let db = folder::open_sled(&folder.path.join("log"), options.cache_bytes)?;
        let shared = Arc::new(Shared {
            id,
            tree: sled::Tree::clone(&db).into(),
            cache_bytes: options.cache_bytes,
            blobs: BlobFiles::open(&folder.path)?,
            space,
            position: watch::Sender::new(0),
            memtables: Default::default(),
            sled_writer: SledWriter::new(db, &folder.path)?.into(),
            failure: OnceLock::new(),
            folder,
        });
        let committer = catch_sled_panic(|| Committer::recover(shared.clone()))?;
        let (jobs, queue) = sync_mpsc::channel();
        // The ballast is a file that holds disk space in reserve, for when the disk fills up.
        shared.space.restore_ballast()?;
        let readers = ReadPool::start()?;
        let committer =
            thread::Builder::new().name("log-writer".to_owned()).spawn(move || committer.run(&queue))?;
        Ok(Self { shared, jobs, committer: Some(committer), readers, backup_lock: RwLock::default() })
    }

    /// Creates the store of `home` from a backup file. It leaves nothing behind if that fails.
    pub fn restore(home: &Path, file: &Path) -> Result<()> {
        backup::restore(home, file)
    }

    /// Waits until sled has all that was committed before.
    pub(crate) async fn flush_to_sled(&self) -> Result<()> {
        self.on_committer(Committer::freeze_memtable).await?;
        self.on_blocking_thread(|shared| shared.flush_frozen(0)).await
    }

    /// Sends every item after a cursor, each with the cursor that continues after it. Everything must have
    /// been flushed to sled, and nothing may be committed meanwhile.
    pub(crate) fn items(&self, after: Vec<u8>) -> mpsc::Receiver<Result<(Vec<u8>, Item)>> {
        const QUEUED_ITEMS: usize = 16;
        let shared = self.shared.clone();
        let (sender, receiver) = mpsc::channel(QUEUED_ITEMS);
        // A send fails only when the receiver is gone, and that ends the work.
        tokio::task::spawn_blocking(move || match shared.items(after) {
            Ok(mut items) => items.try_for_each(|item| sender.blocking_send(item)),
            Err(error) => sender.blocking_send(Err(error)),
        });
        receiver
    }

    /// Runs `work` on the committer's thread, after every earlier commit.
    async fn on_committer<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Committer) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.on_committer_after(None, work).await
    }

    /// Runs `work` on the committer's thread. With a stream, it waits only for that stream's earlier commits.
    async fn on_committer_after<T: Send + 'static>(
        &self,
        stream: Option<Arc<str>>,
        work: impl FnOnce(&mut Committer) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (sender, receiver) = oneshot::channel();
        let work = Box::new(|committer: &mut Committer| {
            let outcome = catch_sled_panic(|| work(committer));
            // The caller may have stopped waiting.
            let _ = sender.send(outcome);
        });
        self.jobs.send(Job::Call { stream, work }).map_err(|_| StoreError::Closed)?;
        receiver.await.map_err(|_| StoreError::Closed)?
    }

    /// Runs a read of a range of sled's keys. A read of a single key does not come here, because it costs
    /// less than the switch to another thread.
    async fn on_read_pool<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Shared) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.readers.run(&self.shared, read).await
    }

    /// Runs work that uses files, or that takes long, on tokio's pool for blocking calls.
    async fn on_blocking_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Shared) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let shared = self.shared.clone();
        let task = tokio::task::spawn_blocking(move || catch_sled_panic(|| work(&shared)));
        task.await.map_err(|_| StoreError::Closed)?
    }
}

impl Drop for SledLog {
    fn drop(&mut self) {
        // The send and the join fail only if the committer has panicked, and then nothing is left to stop.
        let _ = self.jobs.send(Job::Stop);
        let Some(committer) = self.committer.take() else { return };
        // A commit's callback can hold the last reference to the log, and a thread cannot wait for itself.
        if committer.thread().id() != thread::current().id() {
            let _ = committer.join();
        }
    }
}

#[async_trait]
impl Log for SledLog {
    fn id(&self) -> LogId {
        self.shared.id
    }

    async fn claim(&self, stream: &str) -> Result<Claim> {
        let stream = Arc::<str>::from(stream);
        self.on_committer_after(Some(stream.clone()), move |committer| committer.claim(&stream)).await
    }

    fn release(&self, stream: &str, fence: Fence) {
        let stream = Arc::<str>::from(stream);
        let job = Job::Call {
            stream: Some(stream.clone()),
            work: Box::new(move |committer| committer.release(&stream, fence)),
        };
        // If the committer has stopped, there is no claim left to release.
        let _ = self.jobs.send(job);
    }

    fn append(&self, commit: Commit, done: Completion) {
        let sent = self.jobs.send(Job::Append(Box::new(commit), done));
        if let Err(sync_mpsc::SendError(Job::Append(_, done))) = sent {
            done(Err(StoreError::Closed));
        }
    }

    async fn head(&self, stream: &str) -> Result<u64> {
        catch_sled_panic(|| self.shared.head(stream))
    }

    async fn read(&self, stream: &str, after_seq: u64, limit_bytes: usize) -> Result<Vec<Bytes>> {
        if let Some(records) = self.shared.memtables.read().read(stream, after_seq, limit_bytes) {
            return Ok(records);
        }
        let stream = stream.to_owned();
        self.on_read_pool(move |shared| shared.read(&stream, after_seq, limit_bytes)).await
    }

    async fn row(&self, stream: &str, key: &[u8]) -> Result<Option<Bytes>> {
        if let Some(row) = self.shared.memtables.read().row(stream, key) {
            return Ok(row);
        }
        catch_sled_panic(|| self.shared.row(stream, key))
    }

    async fn scan(&self, stream: &str, scan: Scan) -> Result<Vec<(Vec<u8>, Bytes)>> {
        let stream = stream.to_owned();
        self.on_read_pool(move |shared| shared.scan(&stream, &scan)).await
    }

    async fn receipt(&self, stream: &str, key: &[u8], now_micros: i64) -> Result<Option<Bytes>> {
        catch_sled_panic(|| self.shared.receipt(stream, key, now_micros))
    }

    async fn streams(&self, after: &str, limit: usize) -> Result<Vec<String>> {
        let after = after.to_owned();
        self.on_read_pool(move |shared| shared.streams(&after, limit)).await
    }

    async fn due(&self, after: Option<(i64, String)>, limit: usize) -> Result<Vec<(i64, String)>> {
        self.on_read_pool(move |shared| shared.due(after, limit)).await
    }

    fn position(&self) -> watch::Receiver<Position> {
        self.shared.position.subscribe()
    }

    async fn changes(&self, after: Position, limit: usize) -> Result<Vec<Change>> {
        self.on_read_pool(move |shared| shared.changes(after, limit)).await
    }

    async fn put_blob(&self, key: BlobKey, data: Bytes) -> Result<()> {
        self.on_blocking_thread(move |shared| {
            shared.space.check(data.len())?;
            shared.blobs.put(key, &data)
        })
        .await
    }

    async fn blob(&self, key: BlobKey) -> Result<Bytes> {
        self.on_blocking_thread(move |shared| shared.blobs.get(key)).await
    }

    async fn blob_piece(&self, key: BlobKey, offset: u64, limit_bytes: usize) -> Result<Bytes> {
        self.on_blocking_thread(move |shared| shared.blobs.piece(key, offset, limit_bytes)).await
    }

    async fn blob_size(&self, key: BlobKey) -> Result<Option<u64>> {
        Ok(self.shared.blobs.metadata(key)?.map(|metadata| metadata.len()))
    }

    async fn purge(&self, stream: &str) -> Result<Purged> {
        self.purge_stream(stream).await
    }

    async fn sweep(&self, now_micros: i64, trim_through: Position) -> Result<()> {
        self.sweep_all(now_micros, trim_through).await
    }

    async fn scrub(&self) -> Result<Vec<Damage>> {
        self.on_blocking_thread(Shared::scrub).await
    }

    async fn backup(&self, chunks: mpsc::Sender<Bytes>) -> Result<Vec<Damage>> {
        self.send_backup(chunks).await
    }

    fn write_problem(&self) -> Option<StoreError> {
        self.shared.check_running().and_then(|()| self.shared.space.check(0)).err()
    }
}

#[cfg(test)]
mod tests;
