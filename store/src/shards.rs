//! What one node of a shared log knows of who writes what.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{Change, Position, Result, StoreError};

/// Part of the format, as is the hash.
pub(crate) const SHARD_COUNT: usize = 64;
/// A node that has not renewed its lease for this long gives up its shards. The lease is twice as long.
pub(crate) const AWAY_AFTER: Duration = Duration::from_secs(4);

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
    /// Tells it from an earlier node at its address.
    pub started_micros: i64,
    pub takes_shards: bool,
}

/// One spell of this node's ownership of a shard. The default never ends.
#[derive(Clone, Debug, Default)]
pub struct Tenure {
    pub(crate) epoch: i64,
    pub(crate) ended: CancellationToken,
}

impl Tenure {
    /// Gives `None` if the tenure ends first.
    pub async fn during<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.ended.run_until_cancelled(work).await
    }
}

impl PartialEq for Tenure {
    fn eq(&self, other: &Self) -> bool {
        self.epoch == other.epoch
    }
}

#[derive(Clone, PartialEq, Debug)]
pub enum Owner {
    Here(Tenure),
    There(Arc<Node>),
    /// The shard is changing hands, or this node cannot tell.
    Nobody,
}

#[derive(Clone, PartialEq)]
pub(crate) struct View {
    pub nodes: Vec<Arc<Node>>,
    pub owners: Vec<Owner>,
    /// When the last renewal that succeeded was sent.
    pub renewed_at: Instant,
}

#[async_trait]
pub(crate) trait Membership: Send + Sync {
    async fn news(&self, after: Position) -> Result<(Position, Vec<Change>)>;
    async fn give_up_shards(&self);
    async fn leave(&self);
}

pub struct Shards {
    pub(crate) address: String,
    pub(crate) view: watch::Receiver<View>,
    pub(crate) problem: watch::Receiver<Option<StoreError>>,
    pub(crate) dismissal: watch::Receiver<Option<StoreError>>,
    pub(crate) membership: Arc<dyn Membership>,
}

impl View {
    pub fn owner(&self, shard: usize) -> Owner {
        match &self.owners[shard] {
            // Checked here, since after a pause a caller can run before the keeper does.
            Owner::Here(tenure) if self.renewed_at.elapsed() >= AWAY_AFTER || tenure.ended.is_cancelled() => {
                Owner::Nobody
            }
            owner => owner.clone(),
        }
    }
}

impl Shards {
    /// This node's.
    pub fn address(&self) -> &str {
        &self.address
    }

    pub fn owner(&self, stream: &str) -> Owner {
        self.view.borrow().owner(shard_of(stream))
    }

    /// The stream's first owner from now on that `is_awaited` picks.
    pub async fn until(&self, stream: &str, is_awaited: impl Fn(&Owner) -> bool) -> Owner {
        let (mut views, shard) = (self.view.clone(), shard_of(stream));
        loop {
            let owner = views.borrow_and_update().owner(shard);
            if is_awaited(&owner) || views.changed().await.is_err() {
                return owner;
            }
        }
    }

    /// Resolves once a shard has changed hands since this was called.
    pub fn moved(&self) -> impl Future<Output = ()> + use<> {
        let (mut views, owners) = (self.view.clone(), self.view.borrow().owners.clone());
        async move {
            if views.wait_for(|view| view.owners != owners).await.is_err() {
                std::future::pending().await
            }
        }
    }

    /// Every node with a lease, and its shards.
    pub fn nodes(&self) -> Vec<(Arc<Node>, Vec<u32>)> {
        let view = self.view.borrow();
        let shards = |node: &Arc<Node>| {
            let is_own = |owner: &Owner| match owner {
                Owner::Here(_) => node.address == self.address,
                Owner::There(other) => other == node,
                Owner::Nobody => false,
            };
            (0..).zip(&view.owners).filter(|(_, owner)| is_own(owner)).map(|(shard, _)| shard).collect()
        };
        view.nodes.iter().map(|node| (node.clone(), shards(node))).collect()
    }

    pub const fn count(&self) -> usize {
        SHARD_COUNT
    }

    /// Why the database cannot be reached, for as long as it cannot.
    pub fn problem(&self) -> watch::Receiver<Option<StoreError>> {
        self.problem.clone()
    }

    /// Resolves, with the reason, once this node can never take part again.
    pub async fn dismissed(&self) -> StoreError {
        let mut dismissal = self.dismissal.clone();
        dismissal
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|reason| reason.clone())
            .unwrap_or(StoreError::Closed)
    }

    /// Waits for a hint or a moment, and gives what other nodes have committed after a position, and
    /// the position that this reaches.
    pub async fn news(&self, after: Position) -> Result<(Position, Vec<Change>)> {
        self.membership.news(after).await
    }

    /// Hands this node's shards to the others, if there are any. It goes on forwarding and reading.
    pub async fn give_up_shards(&self) {
        self.membership.give_up_shards().await;
    }

    /// Ends this node's lease, so that nobody has to wait for that.
    pub async fn leave(&self) {
        self.membership.leave().await;
    }
}
