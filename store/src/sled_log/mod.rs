//! The embedded back end: sled for records and rows, with write-ahead files in front, and files for blobs.

mod ahead;
mod backup;
mod blob_files;
mod damage;
mod drain;
mod entries;
mod folder;
mod keys;
mod layer;
mod long_keys;
mod read_pool;
mod reader;
mod rebuild;
mod recent;
mod removal;
mod space;
mod value;
mod witness;
mod writer;

use std::{
    path::Path,
    sync::{Arc, OnceLock, mpsc as sync_mpsc},
    thread::JoinHandle,
};

use async_trait::async_trait;
pub(crate) use backup::BackupWriter;
use backup::Tap;
use blob_files::BlobFiles;
use bytes::Bytes;
use drain::Pen;
use folder::Folder;
use parking_lot::Mutex;
use read_pool::ReadPool;
use recent::Recent;
use space::Space;
use tokio::sync::{RwLock, mpsc, oneshot, watch};
use writer::{Job, Writer};

use crate::{
    BlobKey, Change, Claim, Commit, Completion, Damage, Fence, Log, LogId, Position, Purged, Result, Scan,
    StoreError, entry::Entry,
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
    writer: Option<JoinHandle<()>>,
    readers: ReadPool,
    /// A backup excludes purges and sweeps, which would remove blobs that it has yet to copy.
    backup_lock: RwLock<()>,
}

/// What the writer and the readers share.
struct Shared {
    id: LogId,
    /// It is replaced when sled is rebuilt. The pen keeps the database open.
    tree: parking_lot::RwLock<sled::Tree>,
    cache_bytes: u64,
    blobs: BlobFiles,
    space: Space,
    position: watch::Sender<Position>,
    recent: parking_lot::RwLock<Recent>,
    pen: Mutex<Pen>,
    failure: OnceLock<StoreError>,
    /// Last, so that the lock outlives the database.
    folder: Folder,
}

impl Shared {
    fn db(&self) -> sled::Tree {
        self.tree.read().clone()
    }

    fn check_running(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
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
        rebuild::finish_or_forget(&folder.path)?;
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
            recent: Default::default(),
            pen: Pen::new(db, &folder.path)?.into(),
            failure: OnceLock::new(),
            folder,
        });
        let writer = folder::unpanicking(|| Writer::recover(shared.clone()))?;
        let (jobs, queue) = sync_mpsc::channel();
        shared.space.restore_ballast()?;
        let readers = ReadPool::start()?;
        let writer =
            std::thread::Builder::new().name("log-writer".to_owned()).spawn(move || writer.run(&queue))?;
        Ok(Self { shared, jobs, writer: Some(writer), readers, backup_lock: RwLock::default() })
    }

    /// Creates the store of `home` from a backup file. It leaves nothing behind if that fails.
    pub fn restore(home: &Path, file: &Path) -> Result<()> {
        backup::restore(home, file)
    }

    /// Waits until sled has all that was committed before.
    pub(crate) async fn settle(&self) -> Result<()> {
        self.on_writer(Writer::close_layer).await?;
        self.blocking(|shared| shared.drain(0)).await
    }

    /// Sends every entry after a place, each with its own place. It must be settled, and stay so.
    pub(crate) fn entries(&self, after: Vec<u8>) -> mpsc::Receiver<Result<(Vec<u8>, Entry)>> {
        const QUEUED_ENTRIES: usize = 16;
        let (shared, (sender, receiver)) = (self.shared.clone(), mpsc::channel(QUEUED_ENTRIES));
        tokio::task::spawn_blocking(move || match shared.entries(after) {
            Ok(mut entries) => entries.try_for_each(|entry| sender.blocking_send(entry)),
            Err(error) => sender.blocking_send(Err(error)),
        });
        receiver
    }

    async fn on_writer<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Writer) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.on_writer_for(None, work).await
    }

    async fn on_writer_for<T: Send + 'static>(
        &self,
        stream: Option<Arc<str>>,
        work: impl FnOnce(&mut Writer) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (sender, receiver) = oneshot::channel();
        let job =
            Job::Run(stream, Box::new(|writer| drop(sender.send(folder::unpanicking(|| work(writer))))));
        self.jobs.send(job).map_err(|_| StoreError::Closed)?;
        receiver.await.map_err(|_| StoreError::Closed)?
    }

    /// For any read of sled but a point read, which costs less than the hop to another thread.
    async fn reading<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Shared) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.readers.run(&self.shared, read).await
    }

    /// For files, and for work that takes long.
    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Shared) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let shared = self.shared.clone();
        tokio::task::spawn_blocking(move || folder::unpanicking(|| work(&shared)))
            .await
            .map_err(|_| StoreError::Closed)?
    }
}

impl Drop for SledLog {
    fn drop(&mut self) {
        drop(self.jobs.send(Job::Stop));
        // A completion can hold the last reference, and a thread cannot wait for itself.
        if let Some(writer) =
            self.writer.take().filter(|writer| writer.thread().id() != std::thread::current().id())
        {
            drop(writer.join());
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
        self.on_writer_for(Some(stream.clone()), move |writer| writer.claim(&stream)).await
    }

    fn release(&self, stream: &str, fence: Fence) {
        let stream = Arc::<str>::from(stream);
        drop(
            self.jobs
                .send(Job::Run(Some(stream.clone()), Box::new(move |writer| writer.release(&stream, fence)))),
        );
    }

    fn append(&self, commit: Commit, done: Completion) {
        if let Err(sync_mpsc::SendError(Job::Append(_, done))) =
            self.jobs.send(Job::Append(Box::new(commit), done))
        {
            done(Err(StoreError::Closed));
        }
    }

    async fn head(&self, stream: &str) -> Result<u64> {
        folder::unpanicking(|| self.shared.head(stream))
    }

    async fn read(&self, stream: &str, after_seq: u64, limit_bytes: usize) -> Result<Vec<Bytes>> {
        if let Some(records) = self.shared.recent.read().read(stream, after_seq, limit_bytes) {
            return Ok(records);
        }
        let stream = stream.to_owned();
        self.reading(move |shared| shared.read(&stream, after_seq, limit_bytes)).await
    }

    async fn row(&self, stream: &str, key: &[u8]) -> Result<Option<Bytes>> {
        let recent = self.shared.recent.read().row(stream, key);
        recent.map_or_else(|| folder::unpanicking(|| self.shared.row(stream, key)), Ok)
    }

    async fn scan(&self, stream: &str, scan: Scan) -> Result<Vec<(Vec<u8>, Bytes)>> {
        let stream = stream.to_owned();
        self.reading(move |shared| shared.scan(&stream, &scan)).await
    }

    async fn receipt(&self, stream: &str, key: &[u8], now_micros: i64) -> Result<Option<Bytes>> {
        folder::unpanicking(|| self.shared.receipt(stream, key, now_micros))
    }

    async fn streams(&self, after: &str, limit: usize) -> Result<Vec<String>> {
        let after = after.to_owned();
        self.reading(move |shared| shared.streams(&after, limit)).await
    }

    async fn due(&self, after: Option<(i64, String)>, limit: usize) -> Result<Vec<(i64, String)>> {
        self.reading(move |shared| shared.due(after, limit)).await
    }

    fn position(&self) -> watch::Receiver<Position> {
        self.shared.position.subscribe()
    }

    async fn changes(&self, after: Position, limit: usize) -> Result<Vec<Change>> {
        self.reading(move |shared| shared.changes(after, limit)).await
    }

    async fn put_blob(&self, key: BlobKey, data: Bytes) -> Result<()> {
        self.blocking(move |shared| {
            shared.space.check(data.len()).and_then(|()| shared.blobs.put(key, &data))
        })
        .await
    }

    async fn blob(&self, key: BlobKey) -> Result<Bytes> {
        self.blocking(move |shared| shared.blobs.get(key)).await
    }

    async fn blob_piece(&self, key: BlobKey, offset: u64, limit_bytes: usize) -> Result<Bytes> {
        self.blocking(move |shared| shared.blobs.piece(key, offset, limit_bytes)).await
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
        self.blocking(Shared::scrub).await
    }

    async fn backup(&self, chunks: mpsc::Sender<Bytes>) -> Result<Vec<Damage>> {
        let _exclusive = self.backup_lock.write().await;
        self.shared.check_running().and(self.settle().await)?;
        let tap = Arc::new(Tap::default());
        let (mut file, during) = (BackupWriter::new(chunks), tap.clone());
        let copy = move |shared: &Shared| {
            shared.pen.lock().tap = Some(during.clone());
            file.copy_keys(shared, &during).map(|()| file)
        };
        let copied = self.blocking(copy).await;
        let settled = self.settle().await;
        self.blocking(Shared::untap).await.and(settled)?;
        self.shared.check_running()?;
        self.blocking(move |shared| copied?.finish(shared, &tap)).await
    }

    fn write_problem(&self) -> Option<StoreError> {
        self.shared.check_running().and_then(|()| self.shared.space.check(0)).err()
    }
}

#[cfg(test)]
mod tests;
