//! The back end that several nodes share. PostgreSQL stores the log, and does all their coordination.
//!
//! Streams are divided into shards, and only a shard's owner writes its streams. Any node can read any
//! stream. This file joins a node to the others and starts its tasks: the writer, the renewal of its lease,
//! the merging of receipts, and notifications. It then hands each call of [`Log`] to the writer or to a
//! query.

mod database;
mod items;
mod lease;
mod membership;
mod migration;
mod notifications;
mod reader;
mod removal;
mod schema;
mod shared;
mod staged_receipts;
mod url;
mod watchdog;
mod writer;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use database::Database;
use items::{Batch, ShardEpochs};
use lease::LeaseKeeper;
use membership::PostgresMembership;
pub use migration::Migrated;
use reader::clamped;
use schema::Header;
use shared::Shared;
use tokio::{
    sync::{mpsc, oneshot, watch},
    task::JoinSet,
};
use tokio_postgres::IsolationLevel;
use tokio_util::sync::DropGuard;
pub use url::PostgresUrl;
use writer::{Job, Writer};

use crate::{
    BlobKey, Change, Claim, Commit, Completion, Damage, Fence, Log, LogId, Node, Position, Purged, Result,
    Scan, Shards, StoreError, item::Item, sled_log::BackupWriter,
};

/// The journal identifies the node that wrote each entry by the time at which that node started. This value
/// matches no node.
const NO_WRITER: i64 = -1;
/// How long [`PostgresLog::join_alone`] waits for every shard. It is several times a lease, because a
/// restored database still lists nodes, whose leases must expire first.
const JOIN_ALONE_TIMEOUT: Duration = Duration::from_secs(30);
/// The largest offset and length in a read of a blob. Their sum must fit in PostgreSQL's `integer`.
const LARGEST_PIECE_BYTES: i64 = 1 << 29;

pub struct PostgresOptions {
    pub node: Node,
    /// The key itself is not stored, only a value derived from it, by which a node with another key is
    /// refused.
    pub vault_key: [u8; 32],
    /// The number of connections for reading and for merging receipts. A node has three more: for commits,
    /// for its lease and for notifications.
    pub connections: usize,
}

/// A [`Log`] in the schema `runstead` of one database.
pub struct PostgresLog {
    shared: Arc<Shared>,
    url: PostgresUrl,
    /// `None` if the log was opened only for reading.
    shards: Option<Shards>,
    /// The writer's queue.
    jobs: mpsc::UnboundedSender<Job>,
    is_first_node: bool,
    /// Dropping these two stops the node's tasks, and the thread that renews its lease.
    _tasks: JoinSet<()>,
    _lease_keeper: Option<DropGuard>,
}

impl PostgresLog {
    /// Creates or upgrades the tables, and joins the nodes that use them.
    pub async fn join(url: &PostgresUrl, options: PostgresOptions) -> Result<Self> {
        Self::join_as(url, options.node, Some(&options.vault_key), options.connections).await
    }

    /// Joins a log that exists, as a node that serves no client and has no vault key, and waits for all its
    /// shards. No other node may be running.
    pub async fn join_alone(url: &PostgresUrl, node: Node) -> Result<Self> {
        let log = Self::join_as(url, node, None, 1).await?;
        if let Some(shards) = &log.shards
            && tokio::time::timeout(JOIN_ALONE_TIMEOUT, wait_for_every_shard(shards)).await.is_err()
        {
            return Err(StoreError::Fatal(
                "other gateways are using the database; stop them first".to_owned(),
            ));
        }
        Ok(log)
    }

    async fn join_as(
        url: &PostgresUrl,
        node: Node,
        vault_key: Option<&[u8; 32]>,
        connections: usize,
    ) -> Result<Self> {
        let database = Database::standalone(url, "runstead keeper", 1)?;
        let header = prepare_database(&database, vault_key).await?;
        let shared = Shared::new(url, header.id, node.started_micros, connections)?;
        let mut tasks = JoinSet::new();

        let (jobs, job_queue) = mpsc::unbounded_channel();
        let writer_name = lease::writer_name(&node.address);
        let writer_database = Database::new(url, &writer_name, 1, shared.problem.subscribe())?;
        tasks.spawn(Writer::new(shared.clone(), writer_database).run(job_queue));

        let (lease_requests, lease_queue) = mpsc::unbounded_channel();
        let shards = Shards {
            address: node.address.clone(),
            view: shared.view.subscribe(),
            problem: shared.problem.subscribe(),
            fatal_error: shared.fatal_error.subscribe(),
            membership: Arc::new(PostgresMembership { shared: shared.clone(), lease_requests }),
        };
        let mut keeper =
            LeaseKeeper { shared: shared.clone(), database, node, jobs: jobs.clone(), has_joined: false };
        keeper.refresh().await?;
        let lease_keeper = keeper.spawn(lease_queue)?;

        tasks.spawn(staged_receipts::merge_in_background(shared.clone()));
        tasks.spawn(notifications::run(shared.clone(), url.clone()));
        Ok(Self {
            shared,
            url: url.clone(),
            shards: Some(shards),
            jobs,
            is_first_node: !header.has_served,
            _tasks: tasks,
            _lease_keeper: Some(lease_keeper),
        })
    }

    /// Opens the log for reading only, whether or not nodes are running.
    pub async fn inspect(url: &PostgresUrl) -> Result<Self> {
        let connection = Database::standalone(url, "runstead", 1)?.connection().await?;
        let header = Header::find(&**connection).await?;
        drop(connection);
        let header = header.ok_or_else(|| {
            StoreError::Fatal(format!("{url} has no log; `runstead serve --store` creates one"))
        })?;
        header.require_no_migration()?;
        let shared = Shared::new(url, header.id, 0, 1)?;
        // There is no writer, so every job fails as on a closed store.
        let (jobs, _) = mpsc::unbounded_channel();
        let log = Self {
            shared,
            url: url.clone(),
            shards: None,
            jobs,
            is_first_node: false,
            _tasks: JoinSet::new(),
            _lease_keeper: None,
        };
        // This also sets the position that `Log::position` returns.
        log.latest_position().await?;
        Ok(log)
    }

    /// Declares that the database has lost its latest commits, as a restored one has. Running nodes stop.
    pub async fn mark_restored(self) -> Result<()> {
        let sql = "UPDATE runstead.log SET incarnation = $1";
        self.shared.database.query(sql, &[&schema::fresh_incarnation()]).await?;
        Ok(())
    }

    /// Whether no node had started on this database before.
    pub fn is_first_node(&self) -> bool {
        self.is_first_node
    }

    /// Sends the writer a job, and waits for its answer.
    async fn on_writer<T>(&self, job: impl FnOnce(oneshot::Sender<Result<T>>) -> Job) -> Result<T> {
        let (sender, receiver) = oneshot::channel();
        self.jobs.send(job(sender)).map_err(|_| StoreError::Closed)?;
        receiver.await.map_err(|_| StoreError::Closed)?
    }

    /// Writes items that any node may write, without the writer and with no check of who owns a shard.
    async fn write_directly(&self, items: impl IntoIterator<Item = Item>) -> Result<()> {
        let batch = Batch::of(items)?;
        let database = &self.shared.database;
        let append = async {
            let connection = database.connection().await?;
            // These items add no journal entry and stage no receipt, so the writer's id, 0, is not stored.
            batch.append(&connection, 0, &ShardEpochs::none(), &[]).await?;
            Ok(())
        };
        database.while_available(append).await
    }
}

/// Creates or upgrades the tables, and marks the database as used. It returns the header as it was before
/// that mark.
async fn prepare_database(database: &Database, vault_key: Option<&[u8; 32]>) -> Result<Header> {
    let mut connection = database.connection().await?;
    let transaction = connection.transaction().await?;
    let id_if_new = LogId { origin: uuid::Uuid::now_v7(), incarnation: 0 };
    let header = schema::prepare(&transaction, id_if_new, vault_key).await?;
    header.require_no_migration()?;
    transaction.batch_execute("UPDATE runstead.log SET has_served = true WHERE NOT has_served").await?;
    let fsync: String = transaction.query_one("SHOW fsync", &[]).await?.try_get(0)?;
    if fsync == "off" {
        tracing::warn!("the database has fsync off, so a power cut can lose what was acknowledged");
    }
    transaction.commit().await?;
    Ok(header)
}

/// Waits until this node owns every shard.
async fn wait_for_every_shard(shards: &Shards) {
    loop {
        // This comes before the check, so that a move between the two is not missed.
        let moved = shards.moved();
        for (node, owned) in shards.nodes() {
            if node.address == shards.address() && owned.len() == shards.count() {
                return;
            }
        }
        moved.await;
    }
}

#[async_trait]
impl Log for PostgresLog {
    fn id(&self) -> LogId {
        self.shared.id
    }

    fn shards(&self) -> Option<&Shards> {
        self.shards.as_ref()
    }

    async fn claim(&self, stream: &str) -> Result<Claim> {
        let fence = self.on_writer(|answer| Job::Claim(stream.into(), answer)).await?;
        let head = self.head(stream).await.inspect_err(|_| self.release(stream, fence))?;
        // If the writer has stopped, the first commit reports that.
        let _ = self.jobs.send(Job::SetHead(stream.into(), fence, head));
        Ok(Claim { fence, head })
    }

    fn release(&self, stream: &str, fence: Fence) {
        // If the writer has stopped, there is no claim left to release.
        let _ = self.jobs.send(Job::Release(stream.into(), fence));
    }

    fn append(&self, commit: Commit, done: Completion) {
        let sent = self.jobs.send(Job::Append(Box::new(commit), done));
        if let Err(mpsc::error::SendError(Job::Append(_, done))) = sent {
            done(Err(StoreError::Closed));
        }
    }

    async fn write_rows(&self, stream: &str, rows: Vec<(Vec<u8>, Option<Bytes>)>) -> Result<()> {
        let items = rows.into_iter().map(|(key, value)| Item::Row { stream: stream.into(), key, value });
        self.write_directly(items).await
    }

    async fn head(&self, stream: &str) -> Result<u64> {
        self.shared.head(stream).await
    }

    async fn read(&self, stream: &str, after_seq: u64, limit_bytes: usize) -> Result<Vec<Bytes>> {
        self.shared.read(stream, after_seq, limit_bytes).await
    }

    async fn row(&self, stream: &str, key: &[u8]) -> Result<Option<Bytes>> {
        self.shared.row(stream, key).await
    }

    async fn scan(&self, stream: &str, scan: Scan) -> Result<Vec<(Vec<u8>, Bytes)>> {
        self.shared.scan(stream, scan).await
    }

    async fn receipt(&self, stream: &str, key: &[u8], now_micros: i64) -> Result<Option<Bytes>> {
        self.shared.receipt(stream, key, now_micros).await
    }

    async fn streams(&self, after: &str, limit: usize) -> Result<Vec<String>> {
        self.shared.streams(after, limit).await
    }

    async fn due(&self, after: Option<(i64, String)>, limit: usize) -> Result<Vec<(i64, String)>> {
        self.shared.due(after, limit).await
    }

    fn position(&self) -> watch::Receiver<Position> {
        self.shared.position.subscribe()
    }

    async fn latest_position(&self) -> Result<Position> {
        let end = self.shared.database.journal_end().await?;
        self.shared.advance_position(end);
        Ok(end)
    }

    async fn changes(&self, after: Position, limit: usize) -> Result<Vec<Change>> {
        let (_, changes) = self.shared.journal(after, limit, NO_WRITER).await?;
        Ok(changes)
    }

    async fn put_blob(&self, key: BlobKey, data: Bytes) -> Result<()> {
        self.write_directly([Item::Blob { key, data }]).await
    }

    async fn blob(&self, key: BlobKey) -> Result<Bytes> {
        key.checked(self.blob_piece(key, 0, usize::MAX).await?)
    }

    async fn blob_piece(&self, key: BlobKey, offset: u64, limit_bytes: usize) -> Result<Bytes> {
        let sql = "SELECT substring(value FROM $2::integer + 1 FOR $3) FROM runstead.blobs WHERE key = $1";
        let offset = clamped(offset).min(LARGEST_PIECE_BYTES) as i32;
        let limit_bytes = clamped(limit_bytes).min(LARGEST_PIECE_BYTES) as i32;
        let piece: Option<Vec<u8>> =
            self.shared.database.optional_value(sql, &[&key.0.as_slice(), &offset, &limit_bytes]).await?;
        piece.map(Into::into).ok_or_else(|| StoreError::MissingBlob(key.to_string()))
    }

    async fn blob_size(&self, key: BlobKey) -> Result<Option<u64>> {
        let sql = "SELECT octet_length(value) FROM runstead.blobs WHERE key = $1";
        let size: Option<i32> = self.shared.database.optional_value(sql, &[&key.0.as_slice()]).await?;
        Ok(size.map(|size| size as u64))
    }

    async fn purge(&self, stream: &str) -> Result<Purged> {
        // A stream that was purged before has no head, and purging it again finishes that work. A damaged
        // stream must be purgeable too.
        let record_count = match self.head(stream).await {
            Ok(head) => head,
            Err(StoreError::Purged(_) | StoreError::Corrupt(_)) => 0,
            Err(error) => return Err(error),
        };
        self.on_writer(|answer| Job::WriteTombstone(stream.into(), answer)).await?;
        self.shared.merge_receipts().await?;
        let blob_count = self.shared.remove_purged_data(stream).await?;
        Ok(Purged { record_count, blob_count })
    }

    async fn sweep(&self, now_micros: i64, trim_through: Position) -> Result<()> {
        self.shared.sweep(now_micros, trim_through).await
    }

    async fn scrub(&self) -> Result<Vec<Damage>> {
        self.shared.database.while_available(self.shared.scrub()).await
    }

    /// The file has the same format as the backup of a sled store.
    async fn backup(&self, chunks: mpsc::Sender<Bytes>) -> Result<Vec<Damage>> {
        let origin = self.shared.id.origin;
        let (sender, receiver) = mpsc::channel(16);
        let file =
            tokio::task::spawn_blocking(move || BackupWriter::new(chunks).copy_items(origin, receiver));
        let read = async {
            // The backup has a connection of its own, since a slow reader keeps it for a long time.
            let mut connection = Database::standalone(&self.url, "runstead backup", 1)?.connection().await?;
            let snapshot = connection
                .build_transaction()
                .isolation_level(IsolationLevel::RepeatableRead)
                .start()
                .await?;
            items::send_all(&snapshot, sender).await
        };
        self.shared.database.while_available(read).await?;
        file.await.map_err(|_| StoreError::Closed)??;
        Ok(Vec::new())
    }

    fn write_problem(&self) -> Option<StoreError> {
        self.shared.problem.borrow().clone()
    }
}
