//! Sending commands to the node that owns their stream, as the caller who gave them.
//!
//! A stream has one request under way at a time, with all the batches that had queued up. So they
//! arrive in order, and none overtakes one that failed.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use borsh::{BorshDeserialize, BorshSerialize};
use bytes::Bytes;
use futures::future::join_all;
use runstead_domain::{Caller, Kind};
use runstead_proto::{Result, StreamName, limits::MIB, v1::Reason};

use super::{
    Actors,
    batch::{Batch, BatchOutcome},
};
use crate::{
    Producer, Request,
    cluster::{NodeRequest, decode, encode},
};

/// A request ends with the batch that takes it past this.
const REQUEST_BYTES: usize = 8 * MIB;

/// The outcome of each batch of a forwarded request, in order.
pub type Outcomes = Vec<BatchOutcome>;

/// Asks a stream's owner to run batches of commands.
#[derive(BorshSerialize, BorshDeserialize)]
pub struct Forward {
    /// Each is a caller, a producer's key and the requests, encoded.
    batches: Vec<Bytes>,
}

impl NodeRequest for Forward {
    const NAME: &'static str = "forward";
    type Answer = Outcomes;
}

impl<K: Kind> Actors<K> {
    /// Sends the batches at the front of the queue to the owner, and relays its replies. Returns the batches
    /// that remain, which are all of them if this node has become the owner.
    pub(super) async fn forward(
        self,
        stream: StreamName,
        mut queue: VecDeque<Batch<K>>,
    ) -> VecDeque<Batch<K>> {
        let mut sent = VecDeque::new();
        let mut request = Forward { batches: Vec::new() };
        let mut size_bytes = 0;
        while size_bytes < REQUEST_BYTES
            && let Some(batch) = queue.pop_front()
        {
            let producer = batch.replies.producer.as_deref();
            if let Some(Err(broken)) = producer.map(Producer::require_unbroken) {
                batch.replies.release(Err(broken));
                continue;
            }
            let encoded = encode(&(&batch.caller, producer.map(|producer| &producer.key), &batch.requests));
            size_bytes += encoded.len();
            request.batches.push(encoded);
            sent.push_back(batch);
        }
        match self.send_to_owner(&stream, request).await {
            Ok(None) => {
                sent.append(&mut queue);
                return sent;
            }
            Ok(Some(outcomes)) => {
                for (batch, outcome) in sent.into_iter().zip(outcomes) {
                    batch.replies.send(outcome);
                }
            }
            Err(error) => {
                for batch in sent {
                    batch.replies.release(Err(error.clone()));
                }
            }
        }
        queue
    }

    /// `None` if this node is the owner.
    async fn send_to_owner(&self, stream: &StreamName, request: Forward) -> Result<Option<Outcomes>> {
        let Some(outcomes) = self.engine().cluster.ask_owner(stream.as_str(), &request).await? else {
            return Ok(None);
        };
        // As on the owner, the observer sees a state before any reply that depends on it.
        if self.hooks().is_some_and(|hooks| hooks.observes_forwarded_commands())
            && let Some(seq) = highest_seq(&outcomes)
            && let Err(error) = self.mirrored_through(stream, seq).await
            && error.reason() == Reason::Unavailable
        {
            return Err(error);
        }
        Ok(Some(outcomes))
    }

    pub(super) async fn run_forwarded(&self, stream: &StreamName, request: Forward) -> Result<Outcomes> {
        let mut producers = HashMap::new();
        let mut pending = Vec::new();
        for encoded in request.batches {
            let (caller, key, requests): (Arc<Caller>, Option<Vec<u8>>, Vec<Request<K>>) = decode(&encoded)?;
            // The batches of one pipeline share a producer, so that a failure of one stops the next.
            let producer = key.map(|key| {
                producers.entry(key.clone()).or_insert_with(|| Arc::new(Producer::with_key(key))).clone()
            });
            pending.push(self.submit(stream, caller, producer, requests, encoded.len()).await?);
        }
        Ok(join_all(pending).await)
    }
}

fn highest_seq(outcomes: &Outcomes) -> Option<u64> {
    let answered_batches = outcomes.iter().flatten();
    let replies = answered_batches.flat_map(|batch| batch.iter().flatten());
    replies.map(|reply| reply.seq).max()
}
