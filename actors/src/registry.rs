//! Finding the actor of a stream, and starting it if it is not loaded.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use actix::{Actor, Addr, ArbiterHandle};
use parking_lot::Mutex;
use runstead_domain::Caller;
use runstead_proto::{Result, StreamName};
use runstead_store::Position;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use crate::{
    Hosted, Producer, Reply, Request, Runtime,
    actor::{Mail, StreamActor},
    cluster::Mirrors,
    error::stopping,
};

pub struct Registry<K: Hosted> {
    actors: Mutex<HashMap<StreamName, Entry<K>>>,
    arbiters: Vec<ArbiterHandle>,
    hasher: RandomState,
    pub(crate) mirrors: Mirrors<K>,
}

struct Entry<K: Hosted> {
    address: Addr<StreamActor<K>>,
    sent_count: u64,
}

impl<K: Hosted> Registry<K> {
    pub(crate) fn new(arbiters: Vec<ArbiterHandle>) -> Self {
        Self { actors: Mutex::default(), arbiters, hasher: RandomState::new(), mirrors: Mirrors::default() }
    }

    pub(crate) fn send(&self, runtime: &Runtime, stream: &StreamName, mail: Mail<K>) {
        let mut actors = self.actors.lock();
        // A bug outside the guarded rules would have killed the actor for good.
        if actors.get(stream).is_none_or(|entry| !entry.address.connected()) {
            let arbiter = &self.arbiters[self.hasher.hash_one(stream) as usize % self.arbiters.len()];
            let (runtime, name) = (runtime.clone(), stream.clone());
            let address = StreamActor::start_in_arbiter(arbiter, |_| StreamActor::new(runtime, name));
            actors.insert(stream.clone(), Entry { address, sent_count: 0 });
        }
        if let Some(entry) = actors.get_mut(stream) {
            entry.send(mail);
        }
    }

    /// Drops the mail if the actor is not loaded.
    pub(crate) fn send_if_loaded(&self, stream: &StreamName, mail: Mail<K>) {
        if let Some(entry) = self.actors.lock().get_mut(stream) {
            entry.send(mail);
        }
    }

    pub(crate) fn wake_all(&self) {
        self.actors.lock().values_mut().for_each(|entry| entry.send(Mail::Wake));
    }

    pub(crate) fn is_loaded(&self, stream: &StreamName) -> bool {
        self.actors.lock().get(stream).is_some_and(|entry| entry.address.connected())
    }

    /// Lets an actor go, unless mail is on its way to it.
    pub(crate) fn retire(&self, stream: &StreamName, received_count: u64) -> bool {
        let mut actors = self.actors.lock();
        actors.get(stream).is_some_and(|entry| entry.sent_count == received_count)
            && actors.remove(stream).is_some()
    }
}

impl<K: Hosted> Entry<K> {
    fn send(&mut self, mail: Mail<K>) {
        self.sent_count += 1;
        self.address.do_send(mail);
    }
}

/// Commands from one caller to one stream, decided back to back and committed together.
pub(crate) struct Batch<K: Hosted> {
    pub caller: Arc<Caller>,
    pub requests: std::collections::VecDeque<Request<K>>,
    pub replies: Replies,
    /// It follows from one host's clock and leases, so no other may act on it.
    pub is_alarm: bool,
}

pub(crate) struct Replies {
    pub producer: Option<Arc<Producer>>,
    pub outcomes: Vec<Result<Reply>>,
    sender: Option<oneshot::Sender<Result<Vec<Result<Reply>>>>>,
    /// Mailboxes are unbounded; this is what bounds them.
    _admission: Option<OwnedSemaphorePermit>,
}

impl<K: Hosted> Batch<K> {
    pub fn new(
        caller: Arc<Caller>,
        producer: Option<Arc<Producer>>,
        requests: Vec<Request<K>>,
        admission: Option<OwnedSemaphorePermit>,
    ) -> (Self, Pending) {
        let (sender, receiver) = oneshot::channel();
        let outcomes = Vec::with_capacity(requests.len());
        let replies = Replies { producer, outcomes, sender: Some(sender), _admission: admission };
        (Self { caller, requests: requests.into(), replies, is_alarm: false }, Pending(receiver))
    }
}

impl Replies {
    pub fn release(mut self, commit: Result<Position>) {
        let outcomes = commit.map(|position| {
            self.outcomes.iter_mut().flatten().for_each(|reply| reply.position = position);
            std::mem::take(&mut self.outcomes)
        });
        self.pass_on(outcomes);
    }

    pub fn pass_on(mut self, outcomes: Result<Vec<Result<Reply>>>) {
        self.producer.take_if(|_| outcomes.is_ok());
        if let Some(sender) = self.sender.take() {
            drop(sender.send(outcomes));
        }
    }
}

/// However a batch comes to nothing, its pipeline must not go on.
impl Drop for Replies {
    fn drop(&mut self) {
        self.producer.iter().for_each(|producer| producer.break_off());
    }
}

/// The outcomes of a batch, in order, once durable. Dropping it does not call the commands off.
pub struct Pending(oneshot::Receiver<Result<Vec<Result<Reply>>>>);

impl Future for Pending {
    type Output = Result<Vec<Result<Reply>>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(context).map(|received| received.unwrap_or_else(|_| Err(stopping())))
    }
}
