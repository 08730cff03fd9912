//! Keeping the listings up to date with the journal. One node does that, and the others follow its progress.

use std::{convert::Infallible, time::Duration};

use borsh::{BorshDeserialize, BorshSerialize};
use futures::future::try_join_all;
use prost::Message;
use runstead_engine::{Cluster, cluster::NodeRequest, error::stored};
use runstead_proto::{Result, StreamName};
use runstead_store::{Commit, Fence, Owner, Position, StoreError};

use super::{
    Listings, NAME, States,
    changed::{Changed, changed_streams},
    keys::{CHECKPOINT, Checkpoint, STREAM},
    rows::Writes,
};

/// How long changes gather while no reader waits.
const DELAY: Duration = Duration::from_secs(1);
const STREAMS_PER_COMMIT: usize = 256;

/// Asks the node that writes the listings to bring them up to date, and how far that is.
#[derive(BorshSerialize, BorshDeserialize)]
pub struct CatchUp;

impl NodeRequest for CatchUp {
    const NAME: &'static str = "catch up";
    type Answer = Position;
}

pub struct ListingWriter {
    pub listings: Listings,
    pub states: States,
    pub cluster: Cluster,
}

impl ListingWriter {
    /// Runs until it is dropped.
    pub async fn run(self) {
        loop {
            let failure = match self.cluster.owner(STREAM) {
                Owner::Here(tenure) => tenure.during(self.write()).await.and_then(Result::err),
                _ => self.follow_other_node().await.err(),
            };
            if let Some(error) = failure {
                self.listings.progress.fail(NAME, error).await;
            }
        }
    }

    /// Learns how far the node that writes has come, until this one is to write.
    async fn follow_other_node(&self) -> Result<()> {
        let Listings { log, progress, .. } = &self.listings;
        while let Some(position) = self.cluster.ask_owner(STREAM, &CatchUp).await? {
            progress.advance(position);
            progress.next_round(&**log, DELAY).await;
        }
        Ok(())
    }

    async fn write(&self) -> Result<Infallible> {
        let Listings { log, progress, .. } = &self.listings;
        let fence = log.claim(STREAM).await.map_err(stored)?.fence;
        let checkpoint = self.listings.checkpoint().await?;
        let mut update = Update { writer: self, fence, checkpoint, writes: Writes::new() };
        let mut goal = *log.position().borrow();
        loop {
            let Some(position) = update.checkpoint.position else {
                update.rebuild().await?;
                continue;
            };
            progress.advance(position);
            if position >= goal {
                goal = progress.next_round(&**log, DELAY).await;
            }
            match changed_streams(&**log, position, goal).await {
                Ok((streams, end)) => update.refresh(streams, Some(end)).await?,
                Err(StoreError::Trimmed(_)) => update.checkpoint.position = None,
                Err(error) => return Err(stored(error)),
            }
        }
    }
}

/// The changes that are not committed yet.
struct Update<'a> {
    writer: &'a ListingWriter,
    fence: Fence,
    checkpoint: Checkpoint,
    writes: Writes,
}

impl Update<'_> {
    async fn rebuild(&mut self) -> Result<()> {
        let log = &self.writer.listings.log;
        let start = *log.position().borrow();
        let mut after = String::new();
        loop {
            let names = log.streams(&after, STREAMS_PER_COMMIT).await.map_err(stored)?;
            let Some(last) = names.last() else { return self.refresh(Changed::new(), Some(start)).await };
            after.clone_from(last);
            self.refresh(names.into_iter().map(|name| (name.into(), false)).collect(), None).await?;
        }
    }

    /// Brings the rows of these streams, purged or not, up to date, and then moves the checkpoint.
    async fn refresh(&mut self, changed: Changed, position: Option<Position>) -> Result<()> {
        let ListingWriter { listings, states, .. } = self.writer;
        let mut streams = Vec::new();
        for (name, is_purged) in changed {
            // The journal also has streams that are no actor's, such as the vault's.
            if let Ok(stream) = name.parse::<StreamName>() {
                streams.push((stream, is_purged));
            }
        }
        for batch in streams.chunks(STREAMS_PER_COMMIT) {
            let mut reads = Vec::new();
            for (stream, is_purged) in batch {
                reads.push(states.changes_for(listings, stream, *is_purged));
            }
            for changes in try_join_all(reads).await? {
                let count = &mut self.checkpoint.session_count;
                *count = count.saturating_add_signed(changes.session_count_change);
                self.writes.extend(changes.writes);
            }
            if batch.len() == STREAMS_PER_COMMIT {
                self.commit().await?;
            }
        }
        self.checkpoint.position = position;
        self.commit().await
    }

    async fn commit(&mut self) -> Result<()> {
        let mut rows = std::mem::take(&mut self.writes);
        rows.push((CHECKPOINT.to_vec(), Some(self.checkpoint.encode_to_vec().into())));
        let commit = Commit {
            stream: STREAM.into(),
            fence: self.fence,
            first_seq: 1,
            may_use_reserve: true,
            rows,
            ..Commit::default()
        };
        self.writer.listings.log.commit(commit).await.map_err(stored)?;
        Ok(())
    }
}
