//! The catalog: a summary of every stream, and the inbox but for the boards' part. It lives
//! in the log's own keyed rows, so it commits with its checkpoint and takes no memory.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures::future::{join, join_all, try_join_all};
use prost::Message;
use runstead_domain::session::SessionState;
use runstead_proto::{
    Result, StreamName,
    time::micros,
    v1::{Reason, Session, SessionSummary, TaskRef},
};
use runstead_store::{Commit, Log, Owner, Position, Scan, StoreError};

use super::{
    changed::{Changed, changed_streams},
    progress::Progress,
};
use crate::{
    At, Runtime,
    cluster::Errand,
    error::{corrupt, stored},
    rows::{self, Keyed},
};

/// A new layout takes a new name, and so is rebuilt.
const STREAM: &str = "projection/catalog-1";
const NAME: &str = "the catalog";
const LAZINESS: Duration = Duration::from_secs(1);
const STREAMS_PER_COMMIT: usize = 256;

const CHECKPOINT: &[u8] = b"c";
/// By session id: its [`Entry`].
pub const ENTRIES: &[u8] = b"s";
/// By last activity, latest first: the session's id.
pub const BY_ACTIVITY: &[u8] = b"a";
/// By the time of asking: an `InboxItem`.
pub const INBOX: &[u8] = b"i";

/// By board id: its `BoardSummary`.
pub const BOARDS: &[u8] = b"b";

pub fn entry_key(id: &str) -> Vec<u8> {
    [ENTRIES, id.as_bytes()].concat()
}

/// By parent, then child: the child's id.
pub fn children_prefix(parent_id: &str) -> Vec<u8> {
    [b"k", parent_id.as_bytes(), b"\0"].concat()
}

/// Orders negative times too.
pub fn ordered(time_micros: i64) -> u64 {
    (time_micros as u64) ^ (1 << 63)
}

#[derive(Message)]
pub struct Entry {
    /// Absent once purged.
    #[prost(message, optional, tag = "1")]
    pub summary: Option<SessionSummary>,
    /// Outlives a purge, so that a feed knows who may hear of it.
    #[prost(string, tag = "2")]
    pub profile: String,
    /// The session's other rows.
    #[prost(bytes = "vec", repeated, tag = "3")]
    keys: Vec<Vec<u8>>,
    /// Outlives a purge too.
    #[prost(message, optional, tag = "4")]
    pub task: Option<TaskRef>,
}

#[derive(Clone, Copy, Message)]
struct Checkpoint {
    /// Absent during a rebuild.
    #[prost(uint64, optional, tag = "1")]
    position: Option<Position>,
    #[prost(uint64, tag = "2")]
    session_count: u64,
}

pub struct Catalog {
    log: Arc<dyn Log>,
    pub(super) progress: Progress,
}

impl Catalog {
    pub const STREAM: &str = STREAM;

    pub fn new(log: Arc<dyn Log>) -> Self {
        Self { log, progress: Progress::default() }
    }

    pub fn position(&self) -> Position {
        self.progress.position()
    }

    pub async fn catch_up(&self, min_position: &str) -> Result<()> {
        self.progress.catch_up(NAME, &*self.log, min_position).await
    }

    /// As far as the catalog has come: the status must answer even when it cannot catch up.
    pub async fn session_count(&self) -> Result<u64> {
        drop(tokio::time::timeout(Duration::from_secs(1), self.catch_up("")).await);
        Ok(self.get::<Checkpoint>(CHECKPOINT).await?.unwrap_or_default().session_count)
    }

    pub(super) async fn entry(&self, id: &str) -> Result<Option<Entry>> {
        self.get(&entry_key(id)).await
    }

    /// Whose the stream is or was, even if it is purged or cannot be read.
    pub async fn origin_of(&self, stream: &StreamName) -> Option<(String, Option<TaskRef>)> {
        let entry = self.entry(stream.id()).await.ok()?.filter(|_| stream.is_session())?;
        Some((entry.profile, entry.task))
    }

    pub async fn summary(&self, id: &str) -> Result<Option<SessionSummary>> {
        Ok(self.entry(id).await?.and_then(|entry| entry.summary))
    }

    pub async fn session(&self, id: &str) -> Result<Option<Session>> {
        Ok(self.summary(id).await?.and_then(|summary| summary.session))
    }

    pub(super) async fn get<M: Message + Default>(&self, key: &[u8]) -> Result<Option<M>> {
        self.log.row(STREAM, key).await.map_err(stored)?.map(decode).transpose()
    }

    pub(super) async fn scan(&self, scan: Scan) -> Result<Vec<(Vec<u8>, Bytes)>> {
        self.log.scan(STREAM, scan).await.map_err(stored)
    }

    pub(super) fn rows(&self, prefix: Vec<u8>, after: Option<Vec<u8>>) -> Keyed<'_, Bytes> {
        rows::all(&*self.log, STREAM, rows::under(prefix, after))
    }

    pub async fn follow(runtime: Runtime) {
        loop {
            let outcome = match runtime.owner(STREAM) {
                Owner::Here(tenure) => tenure.during(Keeper::keep(&runtime)).await.transpose().map(drop),
                _ => Self::trail(&runtime).await,
            };
            if let Err(error) = outcome {
                runtime.catalog.progress.fail(NAME, error).await;
            }
        }
    }

    /// Learns how far the node that keeps the catalog has come, until this one is to keep it.
    async fn trail(runtime: &Runtime) -> Result<()> {
        while let Some(position) = runtime.elsewhere(STREAM, || Errand::CatchUpCatalog).await? {
            runtime.catalog.progress.advance(position);
            runtime.catalog.progress.next_round(&*runtime.log, LAZINESS).await;
        }
        Ok(())
    }
}

pub fn decode<M: Message + Default>(bytes: Bytes) -> Result<M> {
    M::decode(bytes).map_err(|cause| corrupt(NAME, cause))
}

/// Writes the catalog.
struct Keeper<'a> {
    runtime: &'a Runtime,
    next: Commit,
    checkpoint: Checkpoint,
}

impl<'a> Keeper<'a> {
    async fn keep(runtime: &'a Runtime) -> Result<std::convert::Infallible> {
        let (log, catalog) = (&*runtime.log, &runtime.catalog);
        let fence = log.claim(STREAM).await.map_err(stored)?.fence;
        let next =
            Commit { stream: STREAM.into(), fence, first_seq: 1, may_use_reserve: true, ..Commit::default() };
        let mut keeper =
            Self { runtime, next, checkpoint: catalog.get(CHECKPOINT).await?.unwrap_or_default() };
        let mut goal = *log.position().borrow();
        loop {
            let Some(position) = keeper.checkpoint.position else {
                keeper.rebuild().await?;
                continue;
            };
            catalog.progress.advance(position);
            if position >= goal {
                goal = catalog.progress.next_round(log, LAZINESS).await;
            }
            match changed_streams(log, position, goal).await {
                Ok((streams, end)) => keeper.refresh(streams, Some(end)).await?,
                Err(StoreError::Trimmed(_)) => keeper.checkpoint.position = None,
                Err(error) => return Err(stored(error)),
            }
        }
    }

    async fn rebuild(&mut self) -> Result<()> {
        let (start, mut after) = (*self.runtime.log.position().borrow(), String::new());
        loop {
            let streams = self.runtime.log.streams(&after, STREAMS_PER_COMMIT).await.map_err(stored)?;
            match streams.last() {
                Some(last) => after.clone_from(last),
                None => return self.refresh(Changed::new(), Some(start)).await,
            }
            self.refresh(streams.into_iter().map(|name| (name.into(), false)).collect(), None).await?;
        }
    }

    /// Brings the rows of these streams, purged or not, up to date, and then moves the checkpoint.
    async fn refresh(&mut self, streams: Changed, position: Option<Position>) -> Result<()> {
        let parsed = streams
            .into_iter()
            .filter_map(|(name, is_purged)| Some((name.parse::<StreamName>().ok()?, is_purged)));
        let (sessions, others): (Vec<_>, Vec<_>) = parsed.partition(|(stream, _)| stream.is_session());
        for batch in others.chunks(STREAMS_PER_COMMIT) {
            let rows =
                batch.iter().map(|(stream, is_purged)| super::work::rows(self.runtime, stream, *is_purged));
            self.next.rows.extend(try_join_all(rows).await?.into_iter().flatten());
            if batch.len() == STREAMS_PER_COMMIT {
                self.commit().await?;
            }
        }
        for batch in sessions.chunks(STREAMS_PER_COMMIT) {
            let runtime = self.runtime;
            let read = batch
                .iter()
                .map(|(stream, _)| join(runtime.latest(stream), runtime.catalog.entry(stream.id())));
            for ((stream, is_purged), (state, old)) in batch.iter().zip(join_all(read).await) {
                let old = old?.unwrap_or_default();
                match state {
                    Ok(at) => self.replace(stream, old, (!is_purged).then_some(at)),
                    Err(error) if *is_purged || error.reason() == Reason::Purged => {
                        self.replace(stream, old, None)
                    }
                    // One damaged session must not take the listing of all others with it.
                    Err(error) if error.reason() == Reason::Corrupt => {
                        tracing::error!(%error, "a listing is stale")
                    }
                    Err(error) => return Err(error),
                }
            }
            if batch.len() == STREAMS_PER_COMMIT {
                self.commit().await?;
            }
        }
        self.checkpoint.position = position;
        self.commit().await
    }

    async fn commit(&mut self) -> Result<()> {
        let mut rows = std::mem::take(&mut self.next.rows);
        rows.push((CHECKPOINT.to_vec(), Some(self.checkpoint.encode_to_vec().into())));
        self.runtime.log.commit(Commit { rows, ..self.next.clone() }).await.map(drop).map_err(stored)
    }

    fn replace(&mut self, stream: &StreamName, old: Entry, at: Option<At<SessionState>>) {
        let at = at.filter(|at| at.state.exists());
        let rows = at.as_ref().map(|at| other_rows(stream, at)).unwrap_or_default();
        let entry = Entry {
            summary: at.as_ref().map(|at| at.state.summary(at.seq)),
            task: at.as_ref().map_or(old.task, |at| at.state.session().task.clone()),
            profile: at.map_or(old.profile, |at| at.state.session().profile.clone()),
            keys: rows.iter().map(|(key, _)| key.clone()).collect(),
        };
        let count = &mut self.checkpoint.session_count;
        *count =
            (*count + u64::from(entry.summary.is_some())).saturating_sub(u64::from(old.summary.is_some()));
        let writes = &mut self.next.rows;
        writes.extend(old.keys.into_iter().filter(|key| !entry.keys.contains(key)).map(|key| (key, None)));
        writes.extend(rows.into_iter().map(|(key, value)| (key, Some(value))));
        if entry.summary.is_none() {
            // Removing first also clears the parts of a long summary that the short entry would leave.
            writes.push((entry_key(stream.id()), None));
        }
        writes.push((entry_key(stream.id()), Some(entry.encode_to_vec().into())));
    }
}

fn other_rows(stream: &StreamName, at: &At<SessionState>) -> Vec<(Vec<u8>, Bytes)> {
    let (session, id) = (at.state.session(), stream.id().as_bytes());
    let latest_first = !ordered(micros(at.state.last_active()));
    let mut rows =
        vec![([BY_ACTIVITY, &latest_first.to_be_bytes(), id].concat(), Bytes::copy_from_slice(id))];
    if !session.parent_id.is_empty() {
        rows.push(([&children_prefix(&session.parent_id), id].concat(), Bytes::copy_from_slice(id)));
    }
    for prompt in at.state.open_prompts() {
        let item = super::inbox::prompt_item(stream, session, prompt);
        let key = [INBOX, &ordered(micros(prompt.asked_at)).to_be_bytes(), prompt.id.as_bytes(), id].concat();
        rows.push((key, item.encode_to_vec().into()));
    }
    rows
}
