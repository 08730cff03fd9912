//! The search index, on tantivy. The `indexer` writes it on a thread of its own, and `query` reads it.

mod indexer;
mod integrity;
mod query;
mod recent;
mod schema;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
pub use indexer::Indexer;
use integrity::Integrity;
use parking_lot::Mutex;
pub(crate) use query::{IndexQuery, Match};
use recent::RecentRecords;
use runstead_engine::error::stopping;
use runstead_proto::{
    Result, StreamName,
    v1::{Error, Reason},
};
use runstead_store::{Log, Position};
use schema::NAME;
use tantivy::Searcher;

use crate::progress::Progress;

/// How long a search that found damage waits for the indexer to finish its round and begin to rebuild.
const DAMAGE_NOTICED_WITHIN: Duration = Duration::from_secs(10);

fn failed(cause: impl std::fmt::Display) -> Error {
    Error::new(Reason::Internal, cause.to_string())
}

/// The handle to the search index, which the indexer and searches share.
pub struct Index {
    log: Arc<dyn Log>,
    recent: RecentRecords,
    progress: Progress,
    integrity: Arc<Integrity>,
    /// The index as of the indexer's last round.
    searcher: Mutex<Option<Searcher>>,
}

impl Index {
    /// It is empty until an [`Indexer`] has started.
    pub fn new(log: Arc<dyn Log>) -> Self {
        Self {
            log,
            recent: RecentRecords::default(),
            progress: Progress::default(),
            integrity: Arc::default(),
            searcher: Mutex::default(),
        }
    }

    /// How far in the journal it is up to date.
    pub fn position(&self) -> Position {
        self.progress.position()
    }

    /// Waits until it has all that is durable now.
    pub async fn catch_up(&self) -> Result<()> {
        self.progress.catch_up(NAME, &*self.log, "").await
    }

    /// Takes a session's new records, so that the indexer need not read them back.
    pub fn offer(&self, stream: &StreamName, position: Position, first_seq: u64, records: &[Bytes]) {
        // sled serves its latest commits from memory by itself.
        if self.log.shards().is_some() {
            self.recent.offer(stream, position, first_seq, records);
        }
    }

    /// Every session that matches, best first. If the index is found damaged, it waits for the rebuild.
    pub(crate) async fn search(&self, query: IndexQuery) -> Result<Vec<Match>> {
        let query = Arc::new(query);
        match self.search_if_intact(query.clone()).await {
            Err(_) if self.integrity.is_damaged() => {}
            outcome => return outcome,
        }
        tokio::time::timeout(DAMAGE_NOTICED_WITHIN, self.integrity.until_reset()).await.ok();
        self.catch_up().await?;
        self.search_if_intact(query).await
    }

    async fn search_if_intact(&self, query: Arc<IndexQuery>) -> Result<Vec<Match>> {
        let searcher = self.searcher.lock().clone().ok_or_else(stopping)?;
        let integrity = self.integrity.clone();
        let run = move || {
            if !integrity.holds_for(searcher.index()) {
                return Err(Error::new(
                    Reason::Unavailable,
                    format!("{NAME} is being rebuilt; try again shortly"),
                ));
            }
            query::run(&searcher, &query).map_err(|cause| failed(format_args!("{NAME} failed: {cause}")))
        };
        tokio::task::spawn_blocking(run).await.map_err(failed)?
    }
}
