//! The listings: a summary of every stream, and the inbox but for the boards' part. They live in the
//! log's own keyed rows, so they commit with their checkpoint and take no memory.
//!
//! The `writer` keeps the rows up to date. `queries` and `feed` read them, as does `lineage`, which finds a
//! session's ancestors, forks, subagents and continuations.

mod changed;
mod feed;
pub(crate) mod keys;
mod lineage;
mod queries;
mod rows;
mod writer;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use keys::{Checkpoint, STREAM, SessionEntry, WorkEntry};
use prost::Message;
pub use rows::States;
use runstead_engine::{
    error::{corrupt, stored},
    rows::Keyed,
};
use runstead_proto::{
    Result,
    v1::{Session, SessionSummary, TaskRef, WorkflowSummary},
};
use runstead_store::{Log, Position};
pub use writer::{CatchUp, ListingWriter};

use crate::{CurrentSettings, progress::Progress};

const NAME: &str = "the listing";
const COUNT_WITHIN: Duration = Duration::from_secs(1);

/// The handle for reading the listings. Cheap to clone.
#[derive(Clone)]
pub struct Listings {
    log: Arc<dyn Log>,
    pub(crate) settings: CurrentSettings,
    progress: Arc<Progress>,
}

impl Listings {
    /// The node that owns this stream writes the listings.
    pub const STREAM: &str = STREAM;

    pub fn new(log: Arc<dyn Log>, settings: CurrentSettings) -> Self {
        Self { log, settings, progress: Arc::default() }
    }

    /// How far in the journal they are up to date.
    pub fn position(&self) -> Position {
        self.progress.position()
    }

    /// Waits until they have come further than this.
    pub async fn beyond(&self, position: Position) {
        self.progress.beyond(position).await;
    }

    /// Waits until they have all that is durable now.
    pub async fn catch_up(&self) -> Result<()> {
        self.catch_up_to("").await
    }

    /// The same, for a request with a `min_position`, which is checked.
    pub(crate) async fn catch_up_to(&self, min_position: &str) -> Result<()> {
        self.progress.catch_up(NAME, &*self.log, min_position).await
    }

    pub async fn session_count(&self) -> Result<u64> {
        // The status must answer even when the listings cannot catch up.
        tokio::time::timeout(COUNT_WITHIN, self.catch_up()).await.ok();
        Ok(self.checkpoint().await?.session_count)
    }

    /// The profile and task that a session has or had, even if it is purged or cannot be read.
    pub async fn owner_of_session(&self, id: &str) -> Result<Option<(String, Option<TaskRef>)>> {
        Ok(self.session_entry(id).await?.map(|entry| (entry.profile, entry.task)))
    }

    pub(crate) async fn summary(&self, id: &str) -> Result<Option<SessionSummary>> {
        Ok(self.session_entry(id).await?.and_then(|entry| entry.summary))
    }

    pub(crate) async fn session(&self, id: &str) -> Result<Option<Session>> {
        Ok(self.summary(id).await?.and_then(|summary| summary.session))
    }

    pub(crate) async fn workflow(&self, id: &str) -> Result<Option<WorkflowSummary>> {
        let entry: Option<WorkEntry> = self.get(&keys::by_id(keys::WORKFLOWS, id)).await?;
        Ok(entry.and_then(|entry| entry.summary))
    }

    async fn session_entry(&self, id: &str) -> Result<Option<SessionEntry>> {
        self.get(&keys::by_id(keys::SESSIONS, id)).await
    }

    /// A new log has no checkpoint. The default has no position, which makes the writer rebuild the listings.
    async fn checkpoint(&self) -> Result<Checkpoint> {
        Ok(self.get(keys::CHECKPOINT).await?.unwrap_or_default())
    }

    async fn get<M: Message + Default>(&self, key: &[u8]) -> Result<Option<M>> {
        self.log.row(STREAM, key).await.map_err(stored)?.map(decode).transpose()
    }

    pub(crate) fn rows(&self, prefix: impl Into<Vec<u8>>, after: Option<Vec<u8>>) -> Keyed<'_, Bytes> {
        runstead_engine::rows::all(&*self.log, STREAM, runstead_engine::rows::under(prefix, after))
    }
}

pub(crate) fn decode<M: Message + Default>(bytes: Bytes) -> Result<M> {
    M::decode(bytes).map_err(|cause| corrupt(NAME, cause))
}

/// For a row that holds an id.
fn decode_id(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).map_err(|cause| corrupt(NAME, cause))
}
