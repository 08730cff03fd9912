//! The one task of a node that writes. What queued up during the last commit goes into the next.

use std::{collections::HashSet, sync::Arc};

use bytes::Bytes;
use tokio::sync::{mpsc, oneshot};
use tokio_postgres::error::{Severity, SqlState};

use super::{
    Shared,
    database::Database,
    entries::{Batch, Fences},
};
use crate::{
    BlobKey, Commit, Completion, Fence, Owner, Position, Result, StoreError, Tenure,
    claims::Claims,
    entry::{Entry, Group, burial},
    shards::shard_of,
};

/// A group closes once it passes this, so that its first commit is not kept waiting.
const GROUP_BYTES: usize = 4 << 20;
/// So few are not worth a second sync.
const UNDIVIDED_COMMITS: usize = 8;
/// How often a short group lets the node's other tasks run first. It never waits for a timer.
const GATHERING_TURNS: usize = 2;
/// Two fit in a page.
const RUN_BYTES: usize = 3900;
/// With its stream's name. An index takes 2,704 bytes.
const KEY_BYTES: usize = 2600;

pub enum Job {
    Append(Box<Commit>, Completion),
    /// Answered once the stream's earlier commits have settled. Its head follows in `Begin`.
    Claim(Arc<str>, oneshot::Sender<Result<Fence>>),
    Begin(Arc<str>, Fence, u64),
    Release(Arc<str>, Fence),
    Bury(Arc<str>, oneshot::Sender<Result<()>>),
    /// Answered once every earlier commit has settled.
    Drain(oneshot::Sender<()>),
}

pub struct Writer {
    shared: Arc<Shared>,
    database: Database,
    claims: Claims<Tenure>,
    commits: Vec<(Box<Commit>, Completion)>,
    size_bytes: usize,
}

impl Writer {
    pub fn new(shared: Arc<Shared>, database: Database) -> Self {
        Self { shared, database, claims: Claims::new(), commits: Vec::new(), size_bytes: 0 }
    }

    pub async fn run(mut self, mut jobs: mpsc::UnboundedReceiver<Job>) {
        let mut last_count = 0;
        while let Some(job) = jobs.recv().await {
            self.take(job).await;
            let most = even_share(&jobs, last_count).await;
            while self.commits.len() < most
                && self.size_bytes < GROUP_BYTES
                && let Ok(job) = jobs.try_recv()
            {
                self.take(job).await;
            }
            last_count = self.commits.len();
            self.commit_group().await;
        }
    }

    async fn take(&mut self, job: Job) {
        let must_wait = match &job {
            Job::Append(..) | Job::Begin(..) => false,
            Job::Claim(stream, _) | Job::Release(stream, _) => {
                self.commits.iter().any(|(commit, _)| commit.stream == *stream)
            }
            Job::Bury(..) | Job::Drain(_) => true,
        };
        if must_wait {
            self.commit_group().await;
        }
        match job {
            Job::Append(commit, done) => {
                self.size_bytes += commit.size_bytes();
                self.commits.push((commit, done));
            }
            Job::Claim(stream, answer) => {
                drop(answer.send(self.tenure(&stream).map(|tenure| self.claims.grant(stream, 0, tenure))))
            }
            Job::Begin(stream, fence, head) => self.claims.set_head(&stream, fence, head),
            Job::Release(stream, fence) => self.claims.release(&stream, fence),
            Job::Bury(stream, answer) => drop(answer.send(self.bury(&stream).await)),
            Job::Drain(answer) => drop(answer.send(())),
        }
    }

    fn tenure(&self, stream: &str) -> Result<Tenure> {
        let owner = self.shared.view.borrow().owner(shard_of(stream));
        if let Owner::Here(tenure) = owner { Ok(tenure) } else { Err(self.shared.fenced(stream)) }
    }

    async fn bury(&mut self, stream: &str) -> Result<()> {
        let mut fences = Fences::none();
        fences.add(shard_of(stream), self.tenure(stream)?.epoch);
        self.write(burial(stream), &fences).await.map(|_| self.claims.bury(stream))
    }

    /// The linked blobs that the store lacks. Left to the database, one would fail the whole group.
    async fn absent_blobs(&mut self) -> Result<HashSet<BlobKey>> {
        let mut absent: HashSet<_> =
            self.commits.iter().flat_map(|(commit, _)| older_links(commit)).collect();
        if !absent.is_empty() {
            let keys: Vec<_> = absent.iter().map(|key| key.0.to_vec()).collect();
            for row in
                self.database.query("SELECT key FROM runstead.blobs WHERE key = ANY ($1)", &[&keys]).await?
            {
                BlobKey::from_bytes(row.try_get(0)?).map(|key| absent.remove(&key));
            }
        }
        Ok(absent)
    }

    async fn commit_group(&mut self) {
        if self.commits.is_empty() {
            return;
        }
        let (mut absent, mut commits) = (self.absent_blobs().await, std::mem::take(&mut self.commits));
        let (mut group, mut fences) = (Group::new(RUN_BYTES), Fences::none());
        let admit = |(commit, _): &mut (Box<Commit>, _)| {
            let check = |tenure: &Tenure| {
                if tenure.ended.is_cancelled() {
                    return Err(self.shared.fenced(&commit.stream));
                }
                check(commit, absent.as_mut().map_err(|error| error.clone())?)?;
                fences.add(shard_of(&commit.stream), tenure.epoch);
                Ok(())
            };
            self.claims.admit(commit, check).map(|()| group.add(commit))
        };
        let admissions: Vec<_> = commits.iter_mut().map(admit).collect();
        let outcome = match admissions.iter().any(Result::is_ok) {
            true => self.write(group.finish(), &fences).await,
            false => Ok(0),
        };
        for ((commit, done), admission) in commits.into_iter().zip(admissions) {
            done(admission.and(outcome.clone()).inspect_err(|error| self.claims.fail(&commit, error)));
        }
        self.size_bytes = 0;
    }

    async fn write(&mut self, (entries, changes): (Vec<Entry>, Bytes), fences: &Fences) -> Result<Position> {
        let shared = &self.shared;
        let (marks, batch) = (shared.loose.marks(&entries), Batch::of(entries));
        if !marks.is_empty() && shared.loose.is_closed() {
            shared.file_receipts().await?;
        }
        let append = async {
            Ok(batch
                .append(&self.database.connection().await?, shared.started_micros, fences, &changes)
                .await)
        };
        let is_harmless = |cause: &tokio_postgres::Error| {
            cause.as_db_error().is_some_and(|refusal| {
                refusal.parsed_severity() == Some(Severity::Error)
                    && *refusal.code() != SqlState::RAISE_EXCEPTION
            })
        };
        let error = match self.database.unless_away(append).await {
            Ok(Ok(position)) => {
                shared.loose.note(marks);
                shared.advance(position);
                if !changes.is_empty() {
                    shared.has_written.notify_one();
                }
                return Ok(position);
            }
            Ok(Err(cause)) if is_harmless(&cause) => return Err(cause.into()),
            Ok(Err(cause)) => cause.into(),
            Err(error) => error,
        };
        // The commit may yet land. Taking the shards anew waits for it or fences it, and only then
        // is an actor rebuilt, which finds the command's receipt or does not.
        self.database.forget_connections();
        shared.end_tenures();
        Err(error)
    }
}

/// How many commits the next group may have, of which one is taken already.
///
/// Clients that were answered together come back together. In one large group they would leave the node
/// and the database idle by turns. In two even ones, each works on a group while the other has the second.
async fn even_share(jobs: &mpsc::UnboundedReceiver<Job>, last_count: usize) -> usize {
    for _ in 0..GATHERING_TURNS {
        if 2 * (1 + jobs.len()) < last_count {
            tokio::task::yield_now().await;
        }
    }
    (last_count + 1 + jobs.len()).div_ceil(2).max(UNDIVIDED_COMMITS)
}

fn older_links(commit: &Commit) -> impl Iterator<Item = BlobKey> {
    commit.blob_links.iter().copied().filter(|link| commit.new_blobs.iter().all(|(key, _)| key != link))
}

fn check(commit: &Commit, absent: &mut HashSet<BlobKey>) -> Result<()> {
    if let Some(key) = older_links(commit).find(|key| absent.contains(key)) {
        return Err(StoreError::MissingBlob(key.to_string()));
    }
    let keys = commit.rows.iter().map(|(key, _)| key).chain(commit.receipts.iter().map(|(key, _)| key));
    if keys.map(Vec::len).any(|length| commit.stream.len() + length > KEY_BYTES) {
        return Err(StoreError::Io(format!(
            "a key of {} is over the {KEY_BYTES} bytes that PostgreSQL can index",
            commit.stream
        )));
    }
    absent.retain(|key| commit.new_blobs.iter().all(|(new, _)| new != key));
    Ok(())
}
