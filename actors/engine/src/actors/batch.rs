//! Commands on their way to an actor, and their replies on the way back.

use std::{
    collections::VecDeque,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use runstead_domain::{Caller, Kind};
use runstead_proto::Result;
use runstead_store::Position;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use crate::{Producer, Reply, Request, error::stopping};

/// The outer error fails the whole batch. An inner one is the refusal of one command.
pub type BatchOutcome = Result<Vec<Result<Reply>>>;

/// Commands from one caller to one stream, decided back to back and committed together.
pub struct Batch<K: Kind> {
    pub caller: Arc<Caller>,
    pub requests: VecDeque<Request<K>>,
    pub replies: Replies,
    /// The batch was derived from the deadlines and leases of the loaded state, so it is discarded if the
    /// actor reloads or another node takes the stream.
    pub is_alarm: bool,
}

/// The outcomes of a batch so far, and the channel on which its caller waits for them.
pub struct Replies {
    /// The pipelining connection that sent the batch, if any. A failure of the batch stops its later ones.
    pub producer: Option<Arc<Producer>>,
    pub outcomes: Vec<Result<Reply>>,
    sender: Option<oneshot::Sender<BatchOutcome>>,
    _admission: Option<OwnedSemaphorePermit>,
}

impl<K: Kind> Batch<K> {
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
    /// Sends the outcomes if their commit is durable, and otherwise its error.
    pub fn release(mut self, commit: Result<Position>) {
        let position = match commit {
            Ok(position) => position,
            Err(error) => return self.send(Err(error)),
        };
        let mut outcomes = std::mem::take(&mut self.outcomes);
        for reply in outcomes.iter_mut().flatten() {
            reply.position = position;
        }
        self.send(Ok(outcomes));
    }

    pub fn send(mut self, outcome: BatchOutcome) {
        if outcome.is_ok() {
            // The batch has succeeded, so dropping `self` must not stop its pipeline.
            self.producer = None;
        }
        if let Some(sender) = self.sender.take() {
            // The caller may have hung up.
            sender.send(outcome).ok();
        }
    }
}

/// A batch that fails, or is dropped unanswered, stops its pipeline, so that no later command overtakes it.
impl Drop for Replies {
    fn drop(&mut self) {
        if let Some(producer) = &self.producer {
            producer.break_off();
        }
    }
}

/// A future for a batch's outcomes, in order, once they are durable. Dropping it does not cancel the
/// commands.
pub struct Pending(oneshot::Receiver<BatchOutcome>);

impl Pending {
    /// The outcome of the batch's last command.
    pub async fn last(self) -> Result<Reply> {
        self.await?.pop().unwrap_or_else(|| Err(stopping()))
    }
}

impl Future for Pending {
    type Output = BatchOutcome;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(context).map(|received| received.unwrap_or_else(|_| Err(stopping())))
    }
}
