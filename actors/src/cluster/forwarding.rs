//! Sending commands to their stream's owner, as the caller who gave them.
//!
//! A stream has one errand under way at a time, with all the batches that had queued up. So they
//! arrive in order, and none overtakes one that failed.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use bytes::Bytes;
use futures::future::join_all;
use runstead_domain::Caller;
use runstead_proto::{Result, StreamName, limits::MIB, v1::Reason};

use super::{
    Errand,
    errand::{decode, encode},
};
use crate::{Hosted, Producer, Reply, Request, Runtime, registry::Batch};

/// An errand ends with the batch that takes it past this.
const ERRAND_BYTES: usize = 8 * MIB;

type Outcomes = Vec<Result<Vec<Result<Reply>>>>;

impl Runtime {
    /// Answers the first batches, unless this node has become the owner. Gives back the rest.
    pub(crate) async fn forward<K: Hosted>(
        self,
        stream: StreamName,
        mut queue: VecDeque<Batch<K>>,
    ) -> VecDeque<Batch<K>> {
        let (mut sent, mut parcels, mut size_bytes) = (VecDeque::new(), Vec::new(), 0);
        while let Some(batch) = queue.pop_front_if(|_| size_bytes < ERRAND_BYTES) {
            let producer = batch.replies.producer.as_deref();
            if let Some(Err(broken)) = producer.map(Producer::require_unbroken) {
                batch.replies.release(Err(broken));
                continue;
            }
            let parcel = encode(&(&batch.caller, producer.map(|producer| &producer.key), &batch.requests));
            size_bytes += parcel.len();
            parcels.push(parcel);
            sent.push_back(batch);
        }
        match self.send_parcels::<K>(&stream, parcels).await {
            Ok(None) => {
                sent.append(&mut queue);
                return sent;
            }
            Ok(Some(outcomes)) => {
                sent.into_iter().zip(outcomes).for_each(|(batch, outcomes)| batch.replies.pass_on(outcomes))
            }
            Err(error) => sent.into_iter().for_each(|batch| batch.replies.release(Err(error.clone()))),
        }
        queue
    }

    async fn send_parcels<K: Hosted>(
        &self,
        stream: &StreamName,
        parcels: Vec<Bytes>,
    ) -> Result<Option<Outcomes>> {
        let outcomes: Option<Outcomes> =
            self.elsewhere(stream.as_str(), || Errand::Commands(parcels.clone())).await?;
        let seq = outcomes.iter().flatten().flatten().flatten().flatten().map(|reply| reply.seq).max();
        // As on the owner, the observer sees a state before any reply that depends on it.
        if let Some(seq) = seq.filter(|_| stream.is_board() && self.has_had_workers()) {
            let mirrored = self.mirrored_through::<K>(stream, seq).await;
            mirrored.err().filter(|error| error.reason() == Reason::Unavailable).map_or(Ok(()), Err)?;
        }
        Ok(outcomes)
    }

    pub(super) async fn take_forwarded<K: Hosted>(
        &self,
        stream: &StreamName,
        parcels: Vec<Bytes>,
    ) -> Result<Outcomes> {
        let (mut producers, mut batches) = (HashMap::new(), Vec::new());
        for parcel in parcels {
            let (caller, key, requests): (Arc<Caller>, Option<Vec<u8>>, Vec<Request<K>>) = decode(&parcel)?;
            let producer = key.map(|key| {
                producers.entry(key.clone()).or_insert_with(|| Arc::new(Producer::with_key(key))).clone()
            });
            batches.push(self.submit(stream, caller, producer, requests, parcel.len()).await?);
        }
        Ok(join_all(batches).await)
    }
}
