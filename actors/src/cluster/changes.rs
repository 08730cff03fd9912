//! Hearing of what other nodes write, and of shards that change hands.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use runstead_engine::{
    Hub,
    error::{report, stored},
};
use runstead_proto::{Result, StreamKind, StreamName};
use runstead_store::{Log, Position, Shards, StoreError};
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use crate::{dispatch::Dispatcher, kinds::Kinds, servers::Servers};

const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(200);
const LEAST_PAUSE_BETWEEN_CLEANUPS: Duration = Duration::from_secs(1);

/// The background task that tells this node's subscribers, actors and dispatcher of other nodes' changes.
pub struct ChangeFollower {
    pub log: Arc<dyn Log>,
    pub hub: Hub,
    pub kinds: Kinds,
    pub dispatcher: Arc<Dispatcher>,
    pub servers: Arc<Servers>,
    pub due_changed: Arc<Notify>,
    pub idle_after: Duration,
}

impl ChangeFollower {
    /// `position` must be no later than anything that this node has read. On a log that is not shared it
    /// ends at once.
    pub async fn run(self, position: Position) {
        if let Some(shards) = self.log.shards() {
            tokio::join!(
                self.follow_journal(shards, position),
                self.follow_shards(shards),
                self.forget_idle_mirrors()
            );
        }
    }

    async fn follow_journal(&self, shards: &Shards, mut position: Position) {
        loop {
            match self.pass_on_changes(shards, position).await {
                Ok(reached) => position = reached,
                Err(error) => {
                    report("the changes of other nodes cannot be read", &error);
                    sleep(PAUSE_AFTER_FAILURE).await;
                }
            }
        }
    }

    /// Waits for changes after `position`, tells this node's subscribers and roster, and returns how far it
    /// came.
    async fn pass_on_changes(&self, shards: &Shards, position: Position) -> Result<Position> {
        let (reached, changes) = match shards.remote_changes(position).await {
            Err(StoreError::Trimmed(_) | StoreError::Corrupt(_)) => {
                let end = self.log.latest_position().await.map_err(stored)?;
                self.read_all_again().await?;
                return Ok(end);
            }
            outcome => outcome.map_err(stored)?,
        };
        let streams: BTreeSet<StreamName> =
            changes.iter().filter_map(|change| change.stream.parse().ok()).collect();
        for stream in &streams {
            self.hub.nudge(stream);
        }
        if self.dispatcher.has_had_workers() {
            for board in streams.iter().filter(|stream| stream.is_board()) {
                self.dispatcher.observe_board(board.id()).await?;
            }
        }
        Ok(reached)
    }

    async fn read_all_again(&self) -> Result<()> {
        self.hub.nudge_all();
        if self.dispatcher.has_had_workers() {
            self.dispatcher.observe_every_board().await?;
        }
        Ok(())
    }

    async fn follow_shards(&self, shards: &Shards) {
        loop {
            let moved = shards.moved();
            for kind in StreamKind::ALL {
                self.kinds.of(kind).wake_loaded();
            }
            self.due_changed.notify_one();
            self.servers.close_links_of_other_nodes();
            // A commit of this node's that was reported as failed may have reached the log all the same,
            // without subscribers being told. So everything is read again.
            if self.read_all_again().await.is_ok() {
                moved.await;
            } else {
                timeout(5 * PAUSE_AFTER_FAILURE, moved).await.ok();
            }
        }
    }

    async fn forget_idle_mirrors(&self) {
        loop {
            sleep(self.idle_after.max(LEAST_PAUSE_BETWEEN_CLEANUPS)).await;
            for kind in StreamKind::ALL {
                self.kinds.of(kind).forget_idle_mirrors();
            }
        }
    }
}
