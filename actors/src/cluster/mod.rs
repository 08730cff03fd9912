//! Being one of several nodes on a log. The store says who owns a stream.
//!
//! What only its owner can do goes there as an `errand`, commands by `forwarding`. All else is read
//! from the log, through a `mirror`, and `news` tells of what other nodes have written.

mod errand;
mod forwarding;
mod mirror;
mod news;

use std::{sync::Arc, time::Duration};

use borsh::BorshDeserialize;
use bytes::Bytes;
pub(crate) use errand::Errand;
use futures::future::{BoxFuture, join_all};
pub(crate) use mirror::Mirrors;
pub(crate) use news::follow_others;
use runstead_proto::{
    Result,
    time::timestamp,
    v1::{Cluster, ClusterNode, Error, Reason},
};
use runstead_store::{Node, Owner, Shards, Tenure};
use tokio::time::{Instant, sleep, timeout};

use crate::{Runtime, error::stored};

/// How long a call waits for a shard that is changing hands.
const HANDOVER_WAIT: Duration = Duration::from_secs(3);
const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(10);
/// A node that has handed a shard over still answers what it had decided.
const LAST_ANSWERS_WITHIN: Duration = Duration::from_secs(1);
/// For an errand to all nodes, one of which may be frozen.
const ROLL_CALL_WITHIN: Duration = Duration::from_secs(1);

/// The way to other nodes.
pub trait Peers: Send + Sync + 'static {
    /// Gives what the node's [`Runtime::run_errand`] makes of the errand.
    fn send<'a>(&'a self, node: &'a Node, errand: Bytes) -> BoxFuture<'a, Result<Bytes>>;
}

impl Runtime {
    /// The only node of a log owns every stream for ever.
    pub(crate) fn owner(&self, stream: &str) -> Owner {
        self.log.shards().map_or_else(|| Owner::Here(self.sole_tenure.clone()), |shards| shards.owner(stream))
    }

    pub(crate) fn owns(&self, stream: &str) -> bool {
        matches!(self.owner(stream), Owner::Here(_))
    }

    /// Waits until this node owns the stream.
    pub(crate) async fn tenure(&self, stream: &str) -> Tenure {
        let Some(shards) = self.log.shards() else { return self.sole_tenure.clone() };
        match shards.until(stream, |owner| matches!(owner, Owner::Here(_))).await {
            Owner::Here(tenure) => tenure,
            _ => std::future::pending().await,
        }
    }

    /// Has the stream's owner run an errand. `None` means that this node is the owner.
    pub(crate) async fn elsewhere<T: BorshDeserialize>(
        &self,
        stream: &str,
        errand: impl Fn() -> Errand,
    ) -> Result<Option<T>> {
        let Some(shards) = self.log.shards() else { return Ok(None) };
        let deadline = Instant::now() + HANDOVER_WAIT;
        loop {
            let owner = shards.owner(stream);
            match &owner {
                Owner::Here(_) => return Ok(None),
                Owner::There(node) => {
                    let replaced = async {
                        shards.until(stream, |now| *now != owner).await;
                        sleep(LAST_ANSWERS_WITHIN).await;
                    };
                    let answer = tokio::select! {
                        answer = self.send_errand(node, Some(stream), errand()) => answer?,
                        () = replaced => return Err(unanswered(node)),
                    };
                    if answer.is_some() {
                        return Ok(answer);
                    }
                }
                Owner::Nobody => {}
            }
            self.require_store()?;
            if Instant::now() >= deadline {
                return Err(Error::new(
                    Reason::Unavailable,
                    format!("no node owns {stream} at present; try again shortly"),
                )
                .with_value(stream));
            }
            sleep(LOOK_AGAIN_AFTER).await;
        }
    }

    /// The answer of each other node.
    pub(crate) async fn everywhere_else<T: BorshDeserialize>(
        &self,
        errand: impl Fn() -> Errand,
    ) -> Vec<Result<T>> {
        let Some(shards) = self.log.shards() else { return Vec::new() };
        let ask = |node: Arc<Node>| {
            let errand = errand();
            async move {
                let answer = timeout(ROLL_CALL_WITHIN, self.send_errand(&node, None, errand)).await;
                answer.unwrap_or(Ok(None))?.ok_or_else(|| unanswered(&node))
            }
        };
        join_all(
            shards
                .nodes()
                .into_iter()
                .map(|(node, _)| node)
                .filter(|node| node.address != shards.address())
                .map(ask),
        )
        .await
    }

    /// Fails while a shared store is away. A node then cannot even tell whether a token still holds.
    pub fn require_store(&self) -> Result<()> {
        self.log.shards().and_then(|_| self.write_problem()).map_or(Ok(()), Err)
    }

    /// Resolves once [`Self::require_store`] fails.
    pub async fn store_away(&self) -> Error {
        let mut problem = self.log.shards().map(Shards::problem);
        let found = match &mut problem {
            Some(problem) => problem.wait_for(Option::is_some).await.ok().and_then(|problem| problem.clone()),
            None => None,
        };
        match found {
            Some(problem) => stored(problem),
            None => std::future::pending().await,
        }
    }

    pub fn cluster(&self) -> Option<Cluster> {
        let shards = self.log.shards()?;
        let describe = |(node, own): (Arc<Node>, _)| ClusterNode {
            address: node.address.clone(),
            version: node.version.clone(),
            started_at: Some(timestamp(node.started_micros)),
            shards: own,
            takes_shards: node.takes_shards,
            answered: node.address == shards.address(),
        };
        Some(Cluster {
            nodes: shards.nodes().into_iter().map(describe).collect(),
            shard_count: shards.count() as u32,
        })
    }
}

fn unanswered(node: &Node) -> Error {
    Error::new(Reason::Unavailable, format!("the node at {} did not answer; try again shortly", node.address))
        .with_value(&node.address)
}
