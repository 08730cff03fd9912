//! The one task of a node that commits. The commits that queued up during one statement form the next group.

use std::{collections::HashSet, sync::Arc};

use tokio::sync::{mpsc, oneshot};
use tokio_postgres::error::{Severity, SqlState};

use super::{
    Shared,
    database::Database,
    items::{Batch, ShardEpochs},
};
use crate::{
    BlobKey, Commit, Completion, Fence, Owner, Position, Result, StoreError, Tenure,
    claims::Claims,
    item::{CommitGroup, WriteSet},
    shards::shard_of,
};

/// A group closes once it passes this size, so that its first commit is not kept waiting.
const GROUP_BYTES: usize = 4 << 20;
/// Up to this many commits are never split into two groups, because that is not worth a second sync.
const UNDIVIDED_COMMITS: usize = 8;
/// How often the writer yields to the node's other tasks, when few commits are queued, so that more can
/// arrive. It never waits for a timer.
const YIELDS_PER_GROUP: usize = 2;
/// The size of a block of records. Two fit in one of PostgreSQL's pages.
const BLOCK_BYTES: usize = 3900;
/// The limit on a key together with its stream's name. An entry of an index can have 2,704 bytes.
const KEY_BYTES: usize = 2600;

/// A request to the writer. To claim a stream is to become its only writer, as [`crate::Log::claim`]
/// describes.
pub enum Job {
    Append(Box<Commit>, Completion),
    /// Answered once the stream's earlier commits are done. The caller then reads the stream's head, so that
    /// the writer does not wait for that query, and sends it in `SetHead`.
    Claim(Arc<str>, oneshot::Sender<Result<Fence>>),
    SetHead(Arc<str>, Fence, u64),
    Release(Arc<str>, Fence),
    /// The first step of a purge, which makes the stream unreadable and unwritable.
    WriteTombstone(Arc<str>, oneshot::Sender<Result<()>>),
    /// Answered once every earlier commit is done.
    Barrier(oneshot::Sender<()>),
}

/// The state of the task that commits.
pub struct Writer {
    shared: Arc<Shared>,
    database: Database,
    claims: Claims<Tenure>,
    /// The next group, and its size.
    commits: Vec<(Box<Commit>, Completion)>,
    size_bytes: usize,
}

impl Writer {
    pub fn new(shared: Arc<Shared>, database: Database) -> Self {
        Self { shared, database, claims: Claims::new(), commits: Vec::new(), size_bytes: 0 }
    }

    pub async fn run(mut self, mut jobs: mpsc::UnboundedReceiver<Job>) {
        let mut previous_count = 0;
        while let Some(job) = jobs.recv().await {
            self.handle(job).await;
            let limit = group_limit(&jobs, previous_count).await;
            while self.commits.len() < limit
                && self.size_bytes < GROUP_BYTES
                && let Ok(job) = jobs.try_recv()
            {
                self.handle(job).await;
            }
            previous_count = self.commits.len();
            self.commit_group().await;
        }
    }

    async fn handle(&mut self, job: Job) {
        let must_commit_first = match &job {
            Job::Append(..) | Job::SetHead(..) => false,
            Job::Claim(stream, _) | Job::Release(stream, _) => {
                self.commits.iter().any(|(commit, _)| commit.stream == *stream)
            }
            Job::WriteTombstone(..) | Job::Barrier(_) => true,
        };
        if must_commit_first {
            self.commit_group().await;
        }
        // Sending an answer fails only if its caller has stopped waiting.
        match job {
            Job::Append(commit, done) => {
                self.size_bytes += commit.size_bytes();
                self.commits.push((commit, done));
            }
            Job::Claim(stream, answer) => {
                let _ = answer.send(self.claim(stream));
            }
            Job::SetHead(stream, fence, head) => self.claims.set_head(&stream, fence, head),
            Job::Release(stream, fence) => self.claims.release(&stream, fence),
            Job::WriteTombstone(stream, answer) => {
                let _ = answer.send(self.write_tombstone(&stream).await);
            }
            Job::Barrier(answer) => {
                let _ = answer.send(());
            }
        }
    }

    /// This node's tenure of the stream's shard. It fails if the node does not own that shard.
    fn tenure(&self, stream: &str) -> Result<Tenure> {
        let owner = self.shared.view.borrow().owner(shard_of(stream));
        match owner {
            Owner::Here(tenure) => Ok(tenure),
            _ => Err(self.shared.not_owner_error(stream)),
        }
    }

    fn claim(&mut self, stream: Arc<str>) -> Result<Fence> {
        let tenure = self.tenure(&stream)?;
        // The head of 0 is a placeholder, until the caller sends `Job::SetHead`.
        Ok(self.claims.grant(stream, 0, tenure))
    }

    async fn write_tombstone(&mut self, stream: &str) -> Result<()> {
        let mut epochs = ShardEpochs::none();
        epochs.add(shard_of(stream), self.tenure(stream)?.epoch);
        self.write(WriteSet::tombstone(stream), &epochs).await?;
        self.claims.mark_purged(stream);
        Ok(())
    }

    /// The blobs that the group links and the store lacks. They are looked for beforehand, because the
    /// database would refuse the whole group for one such link.
    async fn missing_blobs(&mut self) -> Result<HashSet<BlobKey>> {
        let mut missing: HashSet<_> =
            self.commits.iter().flat_map(|(commit, _)| links_to_stored_blobs(commit)).collect();
        if !missing.is_empty() {
            let keys: Vec<_> = missing.iter().map(|key| key.0.to_vec()).collect();
            let sql = "SELECT key FROM runstead.blobs WHERE key = ANY ($1)";
            for row in self.database.query(sql, &[&keys]).await? {
                missing.remove(&BlobKey::from_bytes(row.try_get(0)?)?);
            }
        }
        Ok(missing)
    }

    /// Checks each commit, writes those that pass in one statement, and tells every caller its outcome.
    async fn commit_group(&mut self) {
        if self.commits.is_empty() {
            return;
        }
        // If this query fails, each commit fails with its error below.
        let mut missing_blobs = self.missing_blobs().await;
        let mut commits = std::mem::take(&mut self.commits);
        let mut group = CommitGroup::new(BLOCK_BYTES);
        let mut epochs = ShardEpochs::none();
        let mut admissions = Vec::with_capacity(commits.len());
        for (commit, _) in &mut commits {
            let admission = self.claims.admit(commit, |tenure| {
                if tenure.ended.is_cancelled() {
                    return Err(self.shared.not_owner_error(&commit.stream));
                }
                let missing_blobs = missing_blobs.as_mut().map_err(|error| error.clone())?;
                check_commit(commit, missing_blobs)?;
                epochs.add(shard_of(&commit.stream), tenure.epoch);
                Ok(())
            });
            if admission.is_ok() {
                group.add(commit);
            }
            admissions.push(admission);
        }
        // If no commit was admitted, each has its own error, and nobody sees the position.
        let written = if admissions.iter().any(Result::is_ok) {
            self.write(group.finish(), &epochs).await
        } else {
            Ok(0)
        };
        for ((commit, done), admission) in commits.into_iter().zip(admissions) {
            let outcome = admission.and(written.clone());
            if let Err(error) = &outcome {
                self.claims.fail(&commit, error);
            }
            done(outcome);
        }
        self.size_bytes = 0;
    }

    /// Writes in one statement, and returns the journal's end.
    async fn write(
        &mut self,
        WriteSet { items, changes }: WriteSet,
        epochs: &ShardEpochs,
    ) -> Result<Position> {
        let shared = &self.shared;
        let receipts = shared.staged_receipts.receipts_in(&items);
        let batch = Batch::of(items)?;
        if !receipts.is_empty() && shared.staged_receipts.must_merge_first() {
            shared.merge_receipts().await?;
        }
        // The outer result is about reaching the database, and the inner one is the statement's.
        let append = async {
            let connection = self.database.connection().await?;
            Ok(batch.append(&connection, shared.started_micros, epochs, &changes).await)
        };
        let error = match self.database.while_available(append).await {
            Ok(Ok(position)) => {
                shared.staged_receipts.add(receipts);
                shared.advance_position(position);
                if !changes.is_empty() {
                    shared.has_written.notify_one();
                }
                return Ok(position);
            }
            Ok(Err(cause)) if is_plain_rollback(&cause) => return Err(cause.into()),
            Ok(Err(cause)) => cause.into(),
            Err(error) => error,
        };
        // The statement may yet commit, so this node's tenures end. Taking the shards again either waits for
        // the statement or makes it fail. Only then is a stream claimed and read again, so its writer learns
        // what really became of the commit.
        self.database.close_idle_connections();
        shared.end_tenures();
        Err(error)
    }
}

/// Whether the database certainly stored nothing, for a reason other than a lost shard, which is the only
/// exception that `runstead.append` raises.
fn is_plain_rollback(cause: &tokio_postgres::Error) -> bool {
    let Some(refusal) = cause.as_db_error() else { return false };
    refusal.parsed_severity() == Some(Severity::Error) && *refusal.code() != SqlState::RAISE_EXCEPTION
}

/// How many commits the next group may have, counting the job that the writer has taken already. That is half
/// of those that are queued or were just answered.
///
/// Clients that are answered together send their next commits together. One large group would leave the node
/// and the database idle by turns. With two even groups, the node serves one while the database commits the
/// other.
async fn group_limit(jobs: &mpsc::UnboundedReceiver<Job>, previous_count: usize) -> usize {
    for _ in 0..YIELDS_PER_GROUP {
        if 2 * (1 + jobs.len()) < previous_count {
            tokio::task::yield_now().await;
        }
    }
    (previous_count + 1 + jobs.len()).div_ceil(2).max(UNDIVIDED_COMMITS)
}

/// The blobs that a commit links without bringing their content.
fn links_to_stored_blobs(commit: &Commit) -> impl Iterator<Item = BlobKey> {
    commit.blob_links.iter().copied().filter(|link| !brings_blob(commit, link))
}

fn brings_blob(commit: &Commit, key: &BlobKey) -> bool {
    commit.new_blobs.iter().any(|(new, _)| new == key)
}

/// Refuses a commit that would make the database refuse its whole group. If it passes, the blobs that it
/// brings are no longer missing for the commits after it.
fn check_commit(commit: &Commit, missing_blobs: &mut HashSet<BlobKey>) -> Result<()> {
    if let Some(key) = links_to_stored_blobs(commit).find(|key| missing_blobs.contains(key)) {
        return Err(StoreError::MissingBlob(key.to_string()));
    }
    let row_keys = commit.rows.iter().map(|(key, _)| key);
    let receipt_keys = commit.receipts.iter().map(|(key, _)| key);
    if row_keys.chain(receipt_keys).any(|key| commit.stream.len() + key.len() > KEY_BYTES) {
        return Err(StoreError::Io(format!(
            "a key of {} is over the {KEY_BYTES} bytes that PostgreSQL can index",
            commit.stream
        )));
    }
    missing_blobs.retain(|key| !brings_blob(commit, key));
    Ok(())
}
