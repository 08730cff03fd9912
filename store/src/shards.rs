//! Which node writes which stream, when several nodes share a log.
//!
//! A hash of its name puts each stream in one of 64 shards, and each shard has at most one owner. [`Shards`]
//! is one node's picture of that, which the back end refreshes whenever it renews the node's lease.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{Change, Position, Result, StoreError};

/// This number and the hash in [`shard_of`] are part of the stored format, and cannot change.
pub(crate) const SHARD_COUNT: usize = 64;
/// A node that has not renewed its lease for this long gives up its shards. The lease is twice as long.
pub(crate) const RENEWAL_TIMEOUT: Duration = Duration::from_secs(4);

pub(crate) fn shard_of(stream: &str) -> usize {
    crc32fast::hash(stream.as_bytes()) as usize % SHARD_COUNT
}

/// A gateway, as it has registered itself.
#[derive(Clone, PartialEq, Eq, Hash, Debug, Default)]
pub struct Node {
    /// The URL at which the others reach it. A node that starts at the same address replaces it.
    pub address: String,
    /// Its TLS certificate in DER, or nothing.
    pub certificate: Vec<u8>,
    pub version: String,
    /// When its process started. This serves as its id, and tells it from an earlier node at the same
    /// address.
    pub started_micros: i64,
    /// Whether it accepts a share of the shards. A node that is shutting down does not.
    pub takes_shards: bool,
}

/// One uninterrupted period in which this node owns a shard. The default never ends, which suits a log
/// that is not shared.
#[derive(Clone, Debug, Default)]
pub struct Tenure {
    /// The database raises a shard's epoch each time that a node takes it.
    pub(crate) epoch: i64,
    pub(crate) ended: CancellationToken,
}

impl Tenure {
    /// Runs `work` while this node owns the shard. It is cancelled, with `None`, if the tenure ends first.
    pub async fn during<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.ended.run_until_cancelled(work).await
    }
}

impl PartialEq for Tenure {
    fn eq(&self, other: &Self) -> bool {
        self.epoch == other.epoch
    }
}

/// Who owns a shard.
#[derive(Clone, PartialEq, Debug)]
pub enum Owner {
    /// This node.
    Here(Tenure),
    /// Another node.
    There(Arc<Node>),
    /// The shard is changing hands, or this node cannot tell.
    Nobody,
}

/// The nodes and the owners of the shards, as this node last read them from the database.
#[derive(Clone, PartialEq)]
pub(crate) struct View {
    pub nodes: Vec<Arc<Node>>,
    /// By the shard's number.
    pub owners: Vec<Owner>,
    /// When the last renewal that succeeded was sent.
    pub renewed_at: Instant,
}

/// The calls that [`Shards`] passes on to the back end, under the same names.
#[async_trait]
pub(crate) trait Membership: Send + Sync {
    async fn remote_changes(&self, after: Position) -> Result<(Position, Vec<Change>)>;
    async fn give_up_shards(&self);
    async fn leave(&self);
}

/// A node's handle on its membership of a shared log.
pub struct Shards {
    pub(crate) address: String,
    pub(crate) view: watch::Receiver<View>,
    pub(crate) problem: watch::Receiver<Option<StoreError>>,
    pub(crate) fatal_error: watch::Receiver<Option<StoreError>>,
    pub(crate) membership: Arc<dyn Membership>,
}

impl View {
    pub fn owner(&self, shard: usize) -> Owner {
        match &self.owners[shard] {
            // The lease's age is checked on every call. After the process was paused, a caller can run
            // before the task that renews the lease has noticed.
            Owner::Here(_) if self.renewed_at.elapsed() >= RENEWAL_TIMEOUT => Owner::Nobody,
            Owner::Here(tenure) if tenure.ended.is_cancelled() => Owner::Nobody,
            owner => owner.clone(),
        }
    }
}

impl Shards {
    /// The URL at which other nodes reach this one.
    pub fn address(&self) -> &str {
        &self.address
    }

    pub fn owner(&self, stream: &str) -> Owner {
        self.view.borrow().owner(shard_of(stream))
    }

    /// Waits until the stream has an owner for which `is_awaited` holds, and returns that owner. If the log
    /// closes first, it returns the last known owner.
    pub async fn until(&self, stream: &str, is_awaited: impl Fn(&Owner) -> bool) -> Owner {
        let mut views = self.view.clone();
        let shard = shard_of(stream);
        loop {
            let owner = views.borrow_and_update().owner(shard);
            if is_awaited(&owner) || views.changed().await.is_err() {
                return owner;
            }
        }
    }

    /// Resolves once a shard has changed hands since this was called.
    pub fn moved(&self) -> impl Future<Output = ()> + use<> {
        let mut views = self.view.clone();
        let owners = self.view.borrow().owners.clone();
        async move {
            if views.wait_for(|view| view.owners != owners).await.is_err() {
                // The log has closed, so no shard will move again.
                std::future::pending().await
            }
        }
    }

    /// Every node with a lease, and its shards.
    pub fn nodes(&self) -> Vec<(Arc<Node>, Vec<u32>)> {
        let view = self.view.borrow();
        view.nodes.iter().map(|node| (node.clone(), self.shards_of(node, &view))).collect()
    }

    fn shards_of(&self, node: &Arc<Node>, view: &View) -> Vec<u32> {
        let mut shards = Vec::new();
        for (shard, owner) in (0..).zip(&view.owners) {
            let is_owner = match owner {
                Owner::Here(_) => node.address == self.address,
                Owner::There(other) => other == node,
                Owner::Nobody => false,
            };
            if is_owner {
                shards.push(shard);
            }
        }
        shards
    }

    pub const fn count(&self) -> usize {
        SHARD_COUNT
    }

    /// Why the database cannot be reached, for as long as it cannot.
    pub fn problem(&self) -> watch::Receiver<Option<StoreError>> {
        self.problem.clone()
    }

    /// Resolves, with the reason, once this node can never take part again.
    pub async fn fatal_error(&self) -> StoreError {
        let mut errors = self.fatal_error.clone();
        match errors.wait_for(Option::is_some).await.as_deref() {
            Ok(Some(error)) => error.clone(),
            _ => StoreError::Closed,
        }
    }

    /// Waits until another node announces a commit, or for a short time. Then it returns the last position
    /// that it read, and what other nodes have committed between `after` and there.
    pub async fn remote_changes(&self, after: Position) -> Result<(Position, Vec<Change>)> {
        self.membership.remote_changes(after).await
    }

    /// Hands this node's shards to other nodes, if there are any. This node goes on forwarding and reading.
    pub async fn give_up_shards(&self) {
        self.membership.give_up_shards().await;
    }

    /// Ends this node's lease, so that the other nodes need not wait for it to expire.
    pub async fn leave(&self) {
        self.membership.leave().await;
    }
}
