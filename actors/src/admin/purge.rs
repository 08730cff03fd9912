//! Removing a stream for good: from the store, from memory, from the listings and from search.

use std::sync::Arc;

use borsh::{BorshDeserialize, BorshSerialize};
use runstead_engine::{Cluster, Tasks, cluster::NodeRequest, error::stored};
use runstead_proto::{DEFAULT_BOARD, Result, StreamKind, StreamName, is_system_board, v1::*};
use runstead_store::Log;
use runstead_views::{Index, Listings};

use crate::kinds::Kinds;

/// Asks a stream's owner to purge it.
#[derive(BorshSerialize, BorshDeserialize)]
pub struct Purge;

impl NodeRequest for Purge {
    const NAME: &'static str = "purge";
    type Answer = PurgeResponse;
}

pub fn can_be_purged(stream: &StreamName) -> bool {
    match stream.kind() {
        StreamKind::Session | StreamKind::Workflow | StreamKind::Schedule | StreamKind::Connection => true,
        StreamKind::Board => stream.id() != DEFAULT_BOARD && !is_system_board(stream.id()),
        StreamKind::Server | StreamKind::Settings => false,
    }
}

#[derive(Clone)]
pub struct Purger {
    pub log: Arc<dyn Log>,
    pub cluster: Cluster,
    pub tasks: Tasks,
    pub kinds: Kinds,
    pub listings: Listings,
    pub index: Arc<Index>,
}

impl Purger {
    /// On return the stream is gone from listings and search too.
    pub async fn purge(&self, stream: StreamName) -> Result<PurgeResponse> {
        if stream.kind() == StreamKind::Server {
            return Err(Error::invalid(format!(
                "{stream} cannot be purged; `runstead connect disconnect` forgets its setup and secrets"
            )));
        }
        if !can_be_purged(&stream) {
            return Err(Error::invalid(format!("{stream} must always exist, so it cannot be purged"))
                .with_value(stream));
        }
        let purged = match self.cluster.ask_owner(stream.as_str(), &Purge).await? {
            Some(purged) => purged,
            None => self.purge_here(stream).await?,
        };
        self.index.catch_up().await?;
        Ok(purged)
    }

    async fn purge_here(&self, stream: StreamName) -> Result<PurgeResponse> {
        if self.log.head(stream.as_str()).await == Ok(0) && !self.has_lost_all_records(&stream).await? {
            return Err(Error::not_found(stream.kind().as_str(), stream.id()));
        }
        self.require_at_rest(&stream).await?;
        let log = self.log.clone();
        let kinds = self.kinds.clone();
        let purging = async move {
            let purged = log.purge(stream.as_str()).await;
            kinds.of(stream.kind()).reload(&stream, purged.is_ok());
            purged.map_err(stored)
        };
        let purged = self.tasks.run_to_end(purging).await?;
        self.listings.catch_up().await?;
        Ok(PurgeResponse { record_count: purged.record_count, blob_count: purged.blob_count })
    }

    /// Whether it had records, and damage has taken them all.
    async fn has_lost_all_records(&self, stream: &StreamName) -> Result<bool> {
        let damaged = self.log.scrub().await.map_err(stored)?;
        Ok(damaged.iter().any(|damage| damage.stream == stream.as_str()))
    }

    /// Refuses to purge a workflow that is under way, whose tasks would go on without it, or a session that a
    /// fork is still copying.
    async fn require_at_rest(&self, stream: &StreamName) -> Result<()> {
        if stream.is_workflow()
            && self.kinds.workflows.latest(stream).await.is_ok_and(|at| !at.state.is_at_rest())
        {
            let message = format!("{stream} is under way; `runstead workflow stop {}` ends it", stream.id());
            return Err(Error::new(Reason::WrongState, message));
        }
        // Catching up also records the session's profile, which later hides its purge from other profiles.
        self.listings.catch_up().await?;
        if stream.is_session()
            && let Some(fork) = self.listings.copying_child(stream.id()).await?
        {
            let message = format!("{stream} is being copied into its fork {fork}; try again shortly");
            return Err(Error::new(Reason::Unavailable, message));
        }
        Ok(())
    }
}
