//! Being one of several nodes on a shared log. The store says which node owns a stream, and what only
//! that node can do is sent to it as a [`NodeRequest`].

use std::{sync::Arc, time::Duration};

use borsh::{BorshDeserialize, BorshSerialize};
use bytes::Bytes;
use futures::future::{BoxFuture, join_all};
use prometheus_client::metrics::counter::Counter;
use runstead_proto::{
    Result,
    time::timestamp,
    v1::{self, ClusterNode, Error, Reason},
};
use runstead_store::{Log, Node, Owner, Tenure};
use tokio::time::{Instant, sleep, timeout};

use crate::error::stored;

/// Raise it when a request, or any kind's `Command`, changes other than by a new last variant. Nodes
/// that differ in it refuse each other.
const WIRE_VERSION: u32 = 2;
/// How long a call waits for a shard that is changing hands.
const HANDOVER_WAIT: Duration = Duration::from_secs(3);
const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(10);
/// How long a request still waits for a node that has lost the shard. Such a node still answers the commands
/// that it had decided.
const LAST_ANSWERS_WITHIN: Duration = Duration::from_secs(1);
/// How long a request to all nodes waits for each, since one of them may be frozen.
const EVERY_ANSWER_WITHIN: Duration = Duration::from_secs(1);

/// The transport to other nodes.
pub trait Peers: Send + Sync + 'static {
    /// Delivers an encoded request, and returns the encoded answer.
    fn send<'a>(&'a self, node: &'a Node, request: Bytes) -> BoxFuture<'a, Result<Bytes>>;
}

/// Something that one node asks of another.
pub trait NodeRequest: BorshSerialize + BorshDeserialize + Sync {
    /// It tells the receiver what follows the header.
    const NAME: &'static str;
    type Answer: BorshSerialize + BorshDeserialize;
}

/// Returns the `seq` of the settings that this node has in force.
pub type SettingsSeq = Box<dyn Fn() -> u64 + Send + Sync>;

/// What comes before each request.
#[derive(BorshSerialize, BorshDeserialize)]
pub struct Header {
    pub name: String,
    /// The stream that the receiver is taken to own. `None` for a request to every node.
    pub stream: Option<String>,
    /// The receiver brings its own settings this far first, so that it never acts on older ones.
    pub settings_seq: u64,
}

impl Header {
    /// Returns the header of an encoded request, and the rest.
    pub fn split(bytes: &[u8]) -> Result<(Self, &[u8])> {
        let mut rest = bytes.strip_prefix(&WIRE_VERSION.to_le_bytes()).ok_or_else(other_version)?;
        let header = Self::deserialize(&mut rest).map_err(|_| other_version())?;
        Ok((header, rest))
    }
}

pub(crate) fn encode(value: &impl BorshSerialize) -> Bytes {
    borsh::to_vec(value).expect("a Vec has room").into()
}

pub fn decode<T: BorshDeserialize>(bytes: &[u8]) -> Result<T> {
    borsh::from_slice(bytes).map_err(|_| other_version())
}

/// `Ok(None)` says that this node does not own the stream, and so did nothing.
pub fn encode_answer<T: BorshSerialize>(answer: Result<Option<T>>) -> Bytes {
    encode(&answer)
}

pub fn other_version() -> Error {
    Error::new(
        Reason::Unavailable,
        "two nodes do not understand each other; run one version of runstead on all",
    )
}

fn unanswered(node: &Node) -> Error {
    Error::new(Reason::Unavailable, format!("the node at {} did not answer; try again shortly", node.address))
        .with_value(&node.address)
}

/// This node's view of the others. On a log that is not shared, it owns every stream. Cheap to clone.
#[derive(Clone)]
pub struct Cluster(Arc<ThisNode>);

struct ThisNode {
    log: Arc<dyn Log>,
    peers: Option<Arc<dyn Peers>>,
    settings_seq: SettingsSeq,
    call_count: Counter,
    /// The period of ownership that is reported for every stream of a log that is not shared. It never ends.
    sole_tenure: Tenure,
}

impl Cluster {
    pub(crate) fn new(
        log: Arc<dyn Log>,
        peers: Option<Arc<dyn Peers>>,
        settings_seq: SettingsSeq,
        call_count: Counter,
    ) -> Self {
        Self(Arc::new(ThisNode { log, peers, settings_seq, call_count, sole_tenure: Tenure::default() }))
    }

    pub fn is_shared(&self) -> bool {
        self.0.log.shards().is_some()
    }

    pub fn owner(&self, stream: &str) -> Owner {
        match self.0.log.shards() {
            Some(shards) => shards.owner(stream),
            None => Owner::Here(self.0.sole_tenure.clone()),
        }
    }

    pub fn owns(&self, stream: &str) -> bool {
        matches!(self.owner(stream), Owner::Here(_))
    }

    /// Waits until this node owns the stream.
    pub async fn until_owned(&self, stream: &str) -> Tenure {
        let Some(shards) = self.0.log.shards() else { return self.0.sole_tenure.clone() };
        match shards.until(stream, |owner| matches!(owner, Owner::Here(_))).await {
            Owner::Here(tenure) => tenure,
            _ => std::future::pending().await,
        }
    }

    /// Has the stream's owner answer a request. `None` means that this node is the owner.
    pub async fn ask_owner<R: NodeRequest>(&self, stream: &str, request: &R) -> Result<Option<R::Answer>> {
        let Some(shards) = self.0.log.shards() else { return Ok(None) };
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
                        answer = self.ask(node, Some(stream), request) => answer?,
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
                let message = format!("no node owns {stream} at present; try again shortly");
                return Err(Error::new(Reason::Unavailable, message).with_value(stream));
            }
            sleep(LOOK_AGAIN_AFTER).await;
        }
    }

    /// The answers of those other nodes that give one in time.
    pub async fn ask_others<R: NodeRequest>(&self, request: &R) -> Vec<R::Answer> {
        let Some(shards) = self.0.log.shards() else { return Vec::new() };
        let mut others: Vec<_> = shards.nodes().into_iter().map(|(node, _)| node).collect();
        others.retain(|node| node.address != shards.address());
        let calls: Vec<_> =
            others.iter().map(|node| timeout(EVERY_ANSWER_WITHIN, self.ask(node, None, request))).collect();
        let mut answers = Vec::new();
        for outcome in join_all(calls).await {
            if let Ok(Ok(Some(answer))) = outcome {
                answers.push(answer);
            }
        }
        answers
    }

    /// `None` if the node does not own the stream, and so did nothing.
    async fn ask<R: NodeRequest>(
        &self,
        node: &Node,
        stream: Option<&str>,
        request: &R,
    ) -> Result<Option<R::Answer>> {
        let header = Header {
            name: R::NAME.to_owned(),
            stream: stream.map(str::to_owned),
            settings_seq: (self.0.settings_seq)(),
        };
        self.0.call_count.inc();
        let peers = self.0.peers.as_ref().ok_or_else(|| unanswered(node))?;
        let answer = peers.send(node, encode(&(WIRE_VERSION, header, request))).await?;
        decode(&answer)?
    }

    /// Fails while a shared store is unreachable. A node then cannot even tell whether a token is still
    /// valid.
    pub fn require_store(&self) -> Result<()> {
        if self.is_shared()
            && let Some(problem) = self.0.log.write_problem()
        {
            return Err(stored(problem));
        }
        Ok(())
    }

    /// Resolves once [`Self::require_store`] fails.
    pub async fn store_away(&self) -> Error {
        if let Some(shards) = self.0.log.shards() {
            let mut problem = shards.problem();
            let found = problem.wait_for(Option::is_some).await.ok().and_then(|problem| problem.clone());
            if let Some(problem) = found {
                return stored(problem);
            }
        }
        std::future::pending().await
    }

    /// `None` if the log is not shared.
    pub fn describe(&self) -> Option<v1::Cluster> {
        let shards = self.0.log.shards()?;
        let mut nodes = Vec::new();
        for (node, owned_shards) in shards.nodes() {
            nodes.push(ClusterNode {
                address: node.address.clone(),
                version: node.version.clone(),
                started_at: Some(timestamp(node.started_micros)),
                shards: owned_shards,
                takes_shards: node.takes_shards,
                answered: node.address == shards.address(),
            });
        }
        Some(v1::Cluster { nodes, shard_count: shards.count() as u32 })
    }
}
