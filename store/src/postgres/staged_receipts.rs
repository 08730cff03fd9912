//! Receipts that are committed, but not yet merged into the table `receipts`. A receipt is the stored outcome
//! of a command, from which a retry of that command gets the same reply.
//!
//! A client that pipelines commands rewrites one receipt with every commit. Updating that receipt's row each
//! time would cost the database more than storing the commit's records. So the receipts of each group commit
//! are first *staged*: inserted together as one row of a staging table. Later they are *merged* into
//! `receipts` in bulk, which writes only the last value of each. The schema has other words for these: the
//! staging table is `loose_receipts`, and the SQL function that merges is `file_receipts`.
//!
//! Lookups read only `receipts`, so a node merges before it looks up a receipt that it has staged. After it
//! has taken over a shard, it merges what every node has staged before it looks up or writes any receipt.

use std::{
    collections::HashSet,
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Shared;
use crate::{Result, item::Item};

/// A merge starts once this much is staged. A merge sorts the receipts, and this much fits in PostgreSQL's
/// default `work_mem`.
const MERGE_AT_BYTES: usize = 1 << 20;
/// Beyond this the writer waits for a merge, so that a node which takes over has little to merge.
const MAX_BYTES: usize = 8 << 20;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(200);

/// Merges the staged receipts of every node. `NULL` selects all nodes, and 0 starts at the first staged row.
pub const MERGE_ALL: &str = "SELECT runstead.file_receipts(NULL, 0)";

/// A set of receipts, by the hashes of their keys. A collision costs only an early merge.
#[derive(Default)]
pub struct ReceiptSet {
    hashes: HashSet<u64>,
    size_bytes: usize,
    /// Set when the previous owner of a shard may have staged receipts. Any receipt can then be in the set.
    is_inherited: bool,
}

impl ReceiptSet {
    pub fn is_empty(&self) -> bool {
        self.hashes.is_empty() && !self.is_inherited
    }

    fn may_contain(&self, hash: u64) -> bool {
        self.is_inherited || self.hashes.contains(&hash)
    }

    fn extend(&mut self, other: Self) {
        self.is_inherited |= other.is_inherited;
        self.hashes.extend(other.hashes);
        self.size_bytes += other.size_bytes;
    }
}

/// The receipts that may still be in the staging table.
#[derive(Default)]
struct Unmerged {
    /// Receipts that no merge has started on.
    waiting: ReceiptSet,
    /// Receipts stay here until a merge that began after they were staged has succeeded.
    being_merged: ReceiptSet,
}

impl Unmerged {
    fn needs_merge(&self) -> bool {
        self.waiting.is_inherited || self.waiting.size_bytes >= MERGE_AT_BYTES
    }
}

/// Tracks, in memory, the receipts that this node has staged or has taken over with a shard.
#[derive(Default)]
pub struct StagedReceipts {
    hasher: RandomState,
    unmerged: Mutex<Unmerged>,
    /// The id of the last of this node's staged rows that it has merged. The lock makes merges take turns.
    merged_through: tokio::sync::Mutex<i64>,
    merge_needed: Notify,
}

impl StagedReceipts {
    /// The receipts among these items.
    pub fn receipts_in(&self, items: &[Item]) -> ReceiptSet {
        let mut receipts = ReceiptSet::default();
        for item in items {
            if let Item::Receipt { stream, key, .. } = item {
                receipts.hashes.insert(self.hash(stream, key));
                receipts.size_bytes += item.size_bytes();
            }
        }
        receipts
    }

    /// Notes receipts as staged. Call it after their group commit has succeeded, and before its callers are
    /// told.
    pub fn add(&self, receipts: ReceiptSet) {
        let mut unmerged = self.unmerged.lock();
        unmerged.waiting.extend(receipts);
        if unmerged.needs_merge() {
            self.merge_needed.notify_one();
        }
    }

    /// Records that a shard's previous owner may have staged any receipt. Call it once that owner can no
    /// longer commit, and before this node uses the shard. The merge itself is left for later, since a slow
    /// or full database must not keep the shard from being read.
    pub fn inherit(&self) {
        self.add(ReceiptSet { is_inherited: true, ..ReceiptSet::default() });
    }

    pub fn may_contain(&self, stream: &str, key: &[u8]) -> bool {
        let hash = self.hash(stream, key);
        let unmerged = self.unmerged.lock();
        unmerged.waiting.may_contain(hash) || unmerged.being_merged.may_contain(hash)
    }

    /// Whether a merge must come before more receipts are staged. That is so when too much is staged, and
    /// after taking a shard, since an inherited value could otherwise be merged over a later one.
    pub fn must_merge_first(&self) -> bool {
        let Unmerged { waiting, being_merged } = &*self.unmerged.lock();
        waiting.is_inherited
            || being_merged.is_inherited
            || waiting.size_bytes + being_merged.size_bytes >= MAX_BYTES
    }

    fn hash(&self, stream: &str, key: &[u8]) -> u64 {
        self.hasher.hash_one((stream, key))
    }
}

impl Shared {
    /// Merges every receipt that this node has staged or inherited so far.
    pub async fn merge_receipts(&self) -> Result<()> {
        let staged = &self.staged_receipts;
        let mut merged_through = staged.merged_through.lock().await;
        let is_inherited = {
            let Unmerged { waiting, being_merged } = &mut *staged.unmerged.lock();
            being_merged.extend(std::mem::take(waiting));
            if being_merged.is_empty() {
                return Ok(());
            }
            being_merged.is_inherited
        };
        if is_inherited {
            self.database.query(MERGE_ALL, &[]).await?;
        } else {
            // A staged row names its node by the time at which that node started, which serves as its id.
            let sql = "SELECT runstead.file_receipts($1, $2)";
            let last_id =
                self.database.optional_value(sql, &[&self.started_micros, &*merged_through]).await?;
            // There is no id if the rows were merged already, by another node or by the periodic clean-up in
            // `Log::sweep`.
            if let Some(last_id) = last_id {
                *merged_through = last_id;
            }
        }
        staged.unmerged.lock().being_merged = ReceiptSet::default();
        Ok(())
    }
}

/// Merges whenever enough is staged. It is a task of its own, so that commits do not wait for it.
///
/// A failed merge is retried without limit, since the receipts stay safely staged. If the failure lasts, the
/// writer comes to need a merge itself, and commits then fail with its error.
pub async fn merge_in_background(shared: Arc<Shared>) {
    loop {
        shared.staged_receipts.merge_needed.notified().await;
        if !shared.staged_receipts.unmerged.lock().needs_merge() {
            continue;
        }
        let mut reported = None;
        while let Err(error) = shared.merge_receipts().await {
            if reported.as_ref() != Some(&error) {
                tracing::warn!(%error, "staged receipts could not be merged; trying again");
                reported = Some(error);
            }
            tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
        }
    }
}
