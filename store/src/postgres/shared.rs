//! The state that one node's readers, its writer and the task that renews its lease all share.

use std::{sync::Arc, time::Instant};

use tokio::sync::{Notify, watch};

use super::{PostgresUrl, database::Database, staged_receipts::StagedReceipts};
use crate::{
    LogId, Owner, Position, Result, StoreError,
    shards::{SHARD_COUNT, View},
};

pub struct Shared {
    pub id: LogId,
    /// When this node started. It serves as the node's id in the journal and in staged receipts.
    pub started_micros: i64,
    /// The connections for everything but commits and the lease.
    pub database: Database,
    pub staged_receipts: StagedReceipts,
    /// The journal's end, as far as this node has seen it.
    pub position: watch::Sender<Position>,
    /// The nodes, and the owner of each shard.
    pub view: watch::Sender<View>,
    /// Why the database is unavailable, for as long as it is.
    pub problem: watch::Sender<Option<StoreError>>,
    /// Why this node can never take part again, once that is so.
    pub fatal_error: watch::Sender<Option<StoreError>>,
    /// Makes the node read the owners of the shards without waiting for the next renewal.
    pub shards_moved: Notify,
    /// Makes the node tell the others that it has added to the journal.
    pub has_written: Notify,
    /// Makes the node read the journal, because another has added to it.
    pub others_have_written: Notify,
}

impl Shared {
    pub fn new(url: &PostgresUrl, id: LogId, started_micros: i64, connections: usize) -> Result<Arc<Self>> {
        let problem = watch::Sender::new(None);
        let view =
            View { nodes: Vec::new(), owners: vec![Owner::Nobody; SHARD_COUNT], renewed_at: Instant::now() };
        Ok(Arc::new(Self {
            id,
            started_micros,
            database: Database::new(url, "runstead reader", connections.max(1), problem.subscribe())?,
            staged_receipts: StagedReceipts::default(),
            position: watch::Sender::new(0),
            view: watch::Sender::new(view),
            problem,
            fatal_error: watch::Sender::new(None),
            shards_moved: Notify::new(),
            has_written: Notify::new(),
            others_have_written: Notify::new(),
        }))
    }

    /// Moves the journal's known end forward, and never back.
    pub fn advance_position(&self, position: Position) {
        self.position.send_if_modified(|known| {
            if position <= *known {
                return false;
            }
            *known = position;
            true
        });
    }

    /// Replaces the list of nodes and owners. If this node no longer owns a shard, its tenure of that shard
    /// is ended, which cancels the work that depends on it.
    pub fn publish_view(&self, view: View) {
        self.view.send_modify(|current| {
            for (old, new) in current.owners.iter().zip(&view.owners) {
                if let Owner::Here(tenure) = old
                    && old != new
                {
                    tenure.ended.cancel();
                }
            }
            *current = view;
        });
    }

    /// Stops using every shard. The next renewal takes again those that are still this node's.
    pub fn end_tenures(&self) {
        self.view.send_modify(|view| {
            for owner in &mut view.owners {
                if let Owner::Here(tenure) = owner {
                    tenure.ended.cancel();
                    *owner = Owner::Nobody;
                }
            }
        });
        self.shards_moved.notify_one();
    }

    pub fn is_unavailable(&self) -> bool {
        self.problem.borrow().is_some()
    }

    /// Makes every query fail with `problem`, and stops using every shard.
    pub fn mark_unavailable(&self, problem: StoreError) {
        let previous = self.problem.send_replace(Some(problem.clone()));
        if previous.is_none() {
            tracing::error!("{problem}");
            let view = self.view.borrow().clone();
            self.publish_view(View { owners: vec![Owner::Nobody; SHARD_COUNT], ..view });
        }
    }

    pub fn mark_available(&self) {
        if self.is_unavailable() {
            self.database.close_idle_connections();
            self.problem.send_replace(None);
            tracing::info!("the database is available again");
        }
    }

    /// The error for a write to a stream whose shard this node does not own. If the database is unavailable,
    /// that is the cause.
    pub fn not_owner_error(&self, stream: &str) -> StoreError {
        self.problem.borrow().clone().unwrap_or_else(|| StoreError::Fenced(stream.to_owned()))
    }
}
