//! Receipts on their way to their table.
//!
//! A pipeline rewrites one receipt with every commit, and updating its row would cost the database more
//! than the record does. So a group's receipts are stored loose, as one row, and filed later in bulk,
//! when only the last value of each counts. A node files its own before it looks up one of them. Once
//! it has taken a shard, it files everyone's before it looks up or writes any.

use std::{
    collections::HashSet,
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Shared;
use crate::{Result, entry::Entry};

/// Filing sorts them, and this much fits in the default `work_mem`.
const FILE_AT_BYTES: usize = 1 << 20;
/// Beyond this the writer waits for filing, so that a takeover has little to file.
const MOST_BYTES: usize = 8 << 20;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(200);

pub const FILE_ALL: &str = "SELECT runstead.file_receipts(NULL, 0)";

/// Which receipts may be loose, by hash. One too many costs only an early filing.
#[derive(Default)]
pub struct Marks {
    hashes: HashSet<u64>,
    size_bytes: usize,
    /// Any may be, left by the earlier owner of a shard.
    is_inherited: bool,
}

impl Marks {
    pub fn is_empty(&self) -> bool {
        self.hashes.is_empty() && !self.is_inherited
    }

    fn may_hold(&self, hash: u64) -> bool {
        self.is_inherited || self.hashes.contains(&hash)
    }

    fn absorb(&mut self, other: Self) {
        self.is_inherited |= other.is_inherited;
        self.hashes.extend(other.hashes);
        self.size_bytes += other.size_bytes;
    }
}

#[derive(Default)]
struct Unfiled {
    waiting: Marks,
    /// These stay marked until a filing that began after them has succeeded.
    being_filed: Marks,
}

impl Unfiled {
    fn is_due(&self) -> bool {
        self.waiting.is_inherited || self.waiting.size_bytes >= FILE_AT_BYTES
    }
}

/// What this node has left loose, or taken over.
#[derive(Default)]
pub struct Loose {
    hasher: RandomState,
    unfiled: Mutex<Unfiled>,
    /// The last of its rows that it has filed. The lock makes filings take turns.
    filed_through: tokio::sync::Mutex<i64>,
    has_enough: Notify,
}

impl Loose {
    pub fn marks(&self, entries: &[Entry]) -> Marks {
        let mut marks = Marks::default();
        for entry in entries {
            if let Entry::Receipt { stream, key, .. } = entry {
                marks.hashes.insert(self.hash(stream, key));
                marks.size_bytes += entry.size_bytes();
            }
        }
        marks
    }

    /// To be called once their group has committed, and before anyone is told of that.
    pub fn note(&self, marks: Marks) {
        let mut unfiled = self.unfiled.lock();
        unfiled.waiting.absorb(marks);
        if unfiled.is_due() {
            self.has_enough.notify_one();
        }
    }

    /// To be called once a shard's earlier writers are fenced, and before its tenure begins. Filing is
    /// left for later, since a slow or full database must not keep a shard from being read.
    pub fn inherit(&self) {
        self.note(Marks { is_inherited: true, ..Marks::default() });
    }

    pub fn may_hold(&self, stream: &str, key: &[u8]) -> bool {
        let (hash, unfiled) = (self.hash(stream, key), self.unfiled.lock());
        unfiled.waiting.may_hold(hash) || unfiled.being_filed.may_hold(hash)
    }

    /// Whether more must wait for a filing. An inherited value could otherwise be filed over a later one.
    pub fn is_closed(&self) -> bool {
        let Unfiled { waiting, being_filed } = &*self.unfiled.lock();
        waiting.is_inherited
            || being_filed.is_inherited
            || waiting.size_bytes + being_filed.size_bytes >= MOST_BYTES
    }

    fn hash(&self, stream: &str, key: &[u8]) -> u64 {
        self.hasher.hash_one((stream, key))
    }
}

impl Shared {
    pub async fn file_receipts(&self) -> Result<()> {
        let mut filed_through = self.loose.filed_through.lock().await;
        let is_inherited = {
            let Unfiled { waiting, being_filed } = &mut *self.loose.unfiled.lock();
            being_filed.absorb(std::mem::take(waiting));
            if being_filed.is_empty() {
                return Ok(());
            }
            being_filed.is_inherited
        };
        if is_inherited {
            self.database.query(FILE_ALL, &[]).await?;
        } else {
            let sql = "SELECT runstead.file_receipts($1, $2)";
            let last = self.database.value(sql, &[&self.started_micros, &*filed_through]).await?;
            *filed_through = last.unwrap_or(*filed_through);
        }
        self.loose.unfiled.lock().being_filed = Marks::default();
        Ok(())
    }
}

/// Beside the writer, so that commits do not wait for it.
pub async fn keep_filing(shared: Arc<Shared>) {
    loop {
        shared.loose.has_enough.notified().await;
        if !shared.loose.unfiled.lock().is_due() {
            continue;
        }
        while let Err(error) = shared.file_receipts().await {
            tracing::debug!(%error, "receipts could not be filed");
            tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
        }
    }
}
