//! The back end that several nodes share. PostgreSQL does all their coordination.

mod database;
mod entries;
mod hints;
mod keeper;
mod loose;
mod migration;
mod pulse;
mod reader;
mod removal;
mod schema;
mod shared;
mod url;
mod writer;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use database::Database;
use entries::{Batch, Fences};
use keeper::{Keeper, Wish};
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
    Scan, Shards, StoreError, entry::Entry, shards::Membership, sled_log::BackupWriter,
};

/// How long a node goes without looking at the journal, should a hint be lost.
const LOOK_EVERY: Duration = Duration::from_millis(500);
const NEWS_PER_READ: usize = 4096;
/// No node has this as its start.
const NO_WRITER: i64 = -1;

pub struct PostgresOptions {
    pub node: Node,
    /// Only a check of it is stored, which every later node must pass.
    pub vault_key: [u8; 32],
    /// For reading, and for filing receipts. A node has three more.
    pub connections: usize,
}

/// A [`Log`] in the schema `runstead` of one database.
pub struct PostgresLog {
    shared: Arc<Shared>,
    url: PostgresUrl,
    /// Absent when it is only read.
    shards: Option<Shards>,
    jobs: mpsc::UnboundedSender<Job>,
    is_first_node: bool,
    _tasks: JoinSet<()>,
    _keeping: Option<DropGuard>,
}

/// Several times a lease, for the nodes that a restored database still lists to lapse.
const ALONE_WITHIN: std::time::Duration = std::time::Duration::from_secs(30);

impl PostgresLog {
    /// Creates or upgrades the tables, and joins the nodes that use them.
    pub async fn join(url: &PostgresUrl, options: PostgresOptions) -> Result<Self> {
        Self::join_as(url, options.node, Some(&options.vault_key), options.connections).await
    }

    /// Joins a log that exists, as a node that serves nobody and opens no secret, and waits for all its
    /// shards. No other node may be running.
    pub async fn join_alone(url: &PostgresUrl, node: Node) -> Result<Self> {
        let log = Self::join_as(url, node, None, 1).await?;
        let owns_all = async {
            let Some(shards) = &log.shards else { return };
            loop {
                let moved = shards.moved();
                let is_all = |(node, owned): &(Arc<Node>, Vec<u32>)| {
                    node.address == shards.address() && owned.len() == shards.count()
                };
                if shards.nodes().iter().any(is_all) {
                    return;
                }
                moved.await;
            }
        };
        if tokio::time::timeout(ALONE_WITHIN, owns_all).await.is_err() {
            return Err(StoreError::Unfit(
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
        let database = Database::alone(url, "runstead keeper", 1)?;
        let mut connection = database.connection().await?;
        let transaction = connection.transaction().await?;
        let header =
            schema::prepare(&transaction, LogId { origin: uuid::Uuid::now_v7(), incarnation: 0 }, vault_key)
                .await?;
        header.require_whole()?;
        transaction.batch_execute("UPDATE runstead.log SET has_served = true WHERE NOT has_served").await?;
        if transaction.query_one("SHOW fsync", &[]).await?.try_get::<_, &str>(0)? == "off" {
            tracing::warn!("the database has fsync off, so a power cut can lose what was acknowledged");
        }
        transaction.commit().await?;
        drop(connection);
        let shared = Shared::new(url, header.id, node.started_micros, connections)?;
        let ((jobs, queue), (wishes, wished), mut tasks) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel(), JoinSet::new());
        let writing = Database::new(url, &keeper::writer_name(&node.address), 1, shared.problem.subscribe())?;
        tasks.spawn(Writer::new(shared.clone(), writing).run(queue));
        let shards = Shards {
            address: node.address.clone(),
            view: shared.view.subscribe(),
            problem: shared.problem.subscribe(),
            dismissal: shared.dismissal.subscribe(),
            membership: Arc::new(Member { shared: shared.clone(), wishes }),
        };
        let mut keeper =
            Keeper { shared: shared.clone(), database, node, jobs: jobs.clone(), has_joined: false };
        keeper.keep().await?;
        let keeping = keeper.run_on_own_thread(wished)?;
        tasks.spawn(loose::keep_filing(shared.clone()));
        tasks.spawn(hints::exchange(shared.clone(), url.clone()));
        Ok(Self {
            shared,
            url: url.clone(),
            shards: Some(shards),
            jobs,
            is_first_node: !header.has_served,
            _tasks: tasks,
            _keeping: Some(keeping),
        })
    }

    /// For reading only, with or without nodes running.
    pub async fn inspect(url: &PostgresUrl) -> Result<Self> {
        let header = Header::find(&**Database::alone(url, "runstead", 1)?.connection().await?).await?;
        let header = header.ok_or_else(|| {
            StoreError::Unfit(format!("{url} has no log; `runstead serve --store` creates one"))
        })?;
        header.require_whole()?;
        let (shared, jobs) = (Shared::new(url, header.id, 0, 1)?, mpsc::unbounded_channel().0);
        let log = Self {
            shared,
            url: url.clone(),
            shards: None,
            jobs,
            is_first_node: false,
            _tasks: JoinSet::new(),
            _keeping: None,
        };
        log.latest_position().await.map(|_| log)
    }

    /// Declares that the database has lost its latest commits, as a restored one has. Running nodes stop.
    pub async fn mark_restored(self) -> Result<()> {
        let sql = "UPDATE runstead.log SET incarnation = $1";
        self.shared.database.query(sql, &[&schema::fresh_incarnation()]).await.map(drop)
    }

    /// Whether no node had started on this database before.
    pub fn is_first_node(&self) -> bool {
        self.is_first_node
    }

    async fn on_writer<T>(&self, job: impl FnOnce(oneshot::Sender<Result<T>>) -> Job) -> Result<T> {
        let (sender, receiver) = oneshot::channel();
        drop(self.jobs.send(job(sender)));
        receiver.await.map_err(|_| StoreError::Closed)?
    }

    async fn write_unfenced(&self, entries: impl IntoIterator<Item = Entry>) -> Result<()> {
        let (batch, database) = (Batch::of(entries), &self.shared.database);
        let append =
            async { Ok(batch.append(&database.connection().await?, 0, &Fences::none(), &[]).await?) };
        database.unless_away(append).await.map(drop)
    }
}

struct Member {
    shared: Arc<Shared>,
    wishes: mpsc::UnboundedSender<Wish>,
}

impl Member {
    async fn wish(&self, wish: fn(oneshot::Sender<()>) -> Wish) {
        let (sender, done) = oneshot::channel();
        drop(self.wishes.send(wish(sender)));
        drop(done.await);
    }
}

#[async_trait]
impl Membership for Member {
    async fn news(&self, after: Position) -> Result<(Position, Vec<Change>)> {
        drop(tokio::time::timeout(LOOK_EVERY, self.shared.others_have_written.notified()).await);
        let (reached, changes) =
            self.shared.journal(after, NEWS_PER_READ, self.shared.started_micros).await?;
        if changes.len() >= NEWS_PER_READ || reached - after >= reader::POSITIONS_PER_READ as u64 {
            self.shared.others_have_written.notify_one();
        }
        Ok((reached, changes))
    }

    async fn give_up_shards(&self) {
        self.wish(Wish::GiveUpShards).await;
    }

    async fn leave(&self) {
        self.wish(Wish::Leave).await;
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
        drop(self.jobs.send(Job::Begin(stream.into(), fence, head)));
        Ok(Claim { fence, head })
    }

    fn release(&self, stream: &str, fence: Fence) {
        drop(self.jobs.send(Job::Release(stream.into(), fence)));
    }

    fn append(&self, commit: Commit, done: Completion) {
        if let Err(mpsc::error::SendError(Job::Append(_, done))) =
            self.jobs.send(Job::Append(Box::new(commit), done))
        {
            done(Err(StoreError::Closed));
        }
    }

    async fn write_rows(&self, stream: &str, rows: Vec<(Vec<u8>, Option<Bytes>)>) -> Result<()> {
        self.write_unfenced(rows.into_iter().map(|(key, value)| Entry::Row {
            stream: stream.into(),
            key,
            value,
        }))
        .await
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
        let end: i64 = self.shared.database.value("SELECT runstead.journal_end()", &[]).await?.unwrap_or(0);
        self.shared.advance(end as u64);
        Ok(end as u64)
    }

    async fn changes(&self, after: Position, limit: usize) -> Result<Vec<Change>> {
        self.shared.journal(after, limit, NO_WRITER).await.map(|(_, changes)| changes)
    }

    async fn put_blob(&self, key: BlobKey, data: Bytes) -> Result<()> {
        self.write_unfenced([Entry::Blob { key, data }]).await
    }

    async fn blob(&self, key: BlobKey) -> Result<Bytes> {
        key.checked(self.blob_piece(key, 0, usize::MAX).await?)
    }

    async fn blob_piece(&self, key: BlobKey, offset: u64, limit_bytes: usize) -> Result<Bytes> {
        let sql = "SELECT substring(value FROM $2::integer + 1 FOR $3) FROM runstead.blobs WHERE key = $1";
        let [offset, limit_bytes] =
            [clamped(offset), clamped(limit_bytes)].map(|number| number.min(1 << 29) as i32);
        let piece: Option<Vec<u8>> =
            self.shared.database.value(sql, &[&&key.0[..], &offset, &limit_bytes]).await?;
        piece.map(Into::into).ok_or_else(|| StoreError::MissingBlob(key.to_string()))
    }

    async fn blob_size(&self, key: BlobKey) -> Result<Option<u64>> {
        let sql = "SELECT octet_length(value) FROM runstead.blobs WHERE key = $1";
        Ok(self.shared.database.value(sql, &[&&key.0[..]]).await?.map(|size: i32| size as u64))
    }

    async fn purge(&self, stream: &str) -> Result<Purged> {
        let record_count = self.head(stream).await.unwrap_or(0);
        self.on_writer(|answer| Job::Bury(stream.into(), answer)).await?;
        self.shared.file_receipts().await?;
        Ok(Purged { record_count, blob_count: self.shared.clear_buried(stream).await? })
    }

    async fn sweep(&self, now_micros: i64, trim_through: Position) -> Result<()> {
        self.shared.sweep(now_micros, trim_through).await
    }

    async fn scrub(&self) -> Result<Vec<Damage>> {
        self.shared.database.unless_away(self.shared.scrub()).await
    }

    /// The file is that of a sled store.
    async fn backup(&self, chunks: mpsc::Sender<Bytes>) -> Result<Vec<Damage>> {
        let (origin, (sender, entries)) = (self.shared.id.origin, mpsc::channel(16));
        let file =
            tokio::task::spawn_blocking(move || BackupWriter::new(chunks).copy_entries(origin, entries));
        let read = async {
            // Its own, since a slow reader keeps it for long.
            let mut connection = Database::alone(&self.url, "runstead backup", 1)?.connection().await?;
            let snapshot = connection
                .build_transaction()
                .isolation_level(IsolationLevel::RepeatableRead)
                .start()
                .await?;
            entries::send_all(&snapshot, sender).await
        };
        self.shared.database.unless_away(read).await?;
        file.await.map_err(|_| StoreError::Closed)??;
        Ok(Vec::new())
    }

    fn write_problem(&self) -> Option<StoreError> {
        self.shared.problem.borrow().clone()
    }
}
