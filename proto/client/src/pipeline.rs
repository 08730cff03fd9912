//! Sending commands without waiting for each reply.

use std::{
    collections::VecDeque,
    marker::PhantomData,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use futures::TryStreamExt;
use prost::Message;
use runstead_proto::{
    Pipelined, Result,
    limits::{KIB, MIB},
    v1::{Error, PipelineResponse, PipelinedCommand, pipelined_command::Command, pipelined_reply::Reply},
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

use crate::{Call, Client, client::hung_up};

/// What may be unanswered at once. A command counts for at least a 4,096th of it.
const WINDOW_BYTES: usize = 16 * MIB;
const LEAST_COMMAND_BYTES: usize = 4 * KIB;
/// Small enough that the gateway works on one batch while the last is being synced.
const BATCH_COMMANDS: usize = 128;
const BATCH_BYTES: usize = MIB;

/// `PipelineRequest`, with its commands encoded once however often they are sent.
#[derive(Clone, Message)]
struct EncodedRequest {
    #[prost(string, tag = "1")]
    producer_id: String,
    #[prost(bytes = "bytes", repeated, tag = "2")]
    commands: Vec<Bytes>,
    #[prost(uint64, tag = "3")]
    answered_through: u64,
}

struct Queued<C> {
    command: C,
    reply: oneshot::Sender<Result<Reply>>,
    _room: OwnedSemaphorePermit,
}

/// Commands to one session run in the order sent, each exactly once, across reconnections. After a
/// failure that is not worth retrying, every later command fails with it too.
pub struct Pipeline {
    client: Client,
    queue: mpsc::UnboundedSender<Queued<Command>>,
    window: Arc<Semaphore>,
}

impl Client {
    pub fn pipeline(&self) -> Pipeline {
        let (queue, commands) = mpsc::unbounded_channel();
        let producer_id = uuid::Uuid::now_v7().simple().to_string();
        tokio::spawn(
            Sender { producer_id, commands, unanswered: VecDeque::new(), last_counter: 0 }.run(self.clone()),
        );
        Pipeline { client: self.clone(), queue, window: Arc::new(Semaphore::new(WINDOW_BYTES)) }
    }
}

impl Pipeline {
    /// Queues a command, waiting only if too many are unanswered.
    pub async fn send<C: Pipelined + Call>(&self, mut request: C) -> Result<PendingReply<C>> {
        self.client.send_blobs_ahead(&mut request).await?;
        let cost = request.encoded_len().clamp(LEAST_COMMAND_BYTES, WINDOW_BYTES) as u32;
        let room = self.window.clone().acquire_many_owned(cost).await.map_err(|_| hung_up())?;
        let (reply, receiver) = oneshot::channel();
        self.queue.send(Queued { command: request.wrap(), reply, _room: room }).map_err(|_| hung_up())?;
        Ok(PendingReply(receiver, PhantomData))
    }
}

/// A pipelined command's reply, once it is durable. Dropping it does not call the command off.
pub struct PendingReply<C>(oneshot::Receiver<Result<Reply>>, PhantomData<fn() -> C>);

impl<C: Pipelined> Future for PendingReply<C> {
    type Output = Result<C::Response>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(context).map(|reply| C::unwrap_reply(reply.map_err(|_| hung_up())??))
    }
}

struct Sender {
    producer_id: String,
    commands: mpsc::UnboundedReceiver<Queued<Command>>,
    unanswered: VecDeque<Queued<Bytes>>,
    last_counter: u64,
}

impl Sender {
    async fn run(mut self, client: Client) {
        let mut patience = client.patience();
        let failure = loop {
            // With nothing to send there is no call to keep open, and no patience to use up.
            if self.unanswered.is_empty() {
                let Some(queued) = self.commands.recv().await else { return };
                self.number(queued);
                patience.restore();
            }
            let Err(error) = self.converse(&client, || patience.restore()).await else { return };
            if !self.unanswered.is_empty()
                && let Err(failure) = patience.bear(error).await
            {
                break failure;
            }
        };
        self.unanswered.drain(..).for_each(|queued| drop(queued.reply.send(Err(failure.clone()))));
        while let Some(queued) = self.commands.recv().await {
            drop(queued.reply.send(Err(failure.clone())));
        }
    }

    /// One call. It returns `Ok` once the pipeline is dropped and all is answered.
    async fn converse(&mut self, client: &Client, mut on_progress: impl FnMut()) -> Result<()> {
        let (outbound, mut requests) = mpsc::unbounded_channel();
        self.send_from(0, &outbound);
        let requests = futures::stream::poll_fn(move |context| requests.poll_recv(context));
        let mut responses = client.open("/runstead.v1.SessionService/Pipeline", requests).await?;
        let (mut fresh, mut is_open) = (Vec::new(), true);
        while is_open || !self.unanswered.is_empty() {
            tokio::select! {
                response = responses.try_next() => {
                    self.answer(response?.ok_or_else(hung_up)?)?;
                    on_progress();
                }
                count = self.commands.recv_many(&mut fresh, BATCH_COMMANDS), if is_open => {
                    is_open = count > 0;
                    fresh.drain(..).for_each(|queued| self.number(queued));
                    self.send_from(self.unanswered.len() - count, &outbound);
                }
            }
        }
        Ok(())
    }

    fn number(&mut self, Queued { command, reply, _room }: Queued<Command>) {
        self.last_counter += 1;
        let command =
            PipelinedCommand { counter: self.last_counter, command: Some(command) }.encode_to_vec().into();
        self.unanswered.push_back(Queued { command, reply, _room });
    }

    fn send_from(&self, index: usize, outbound: &mpsc::UnboundedSender<EncodedRequest>) {
        let mut rest = self.unanswered.range(index..).map(|queued| queued.command.clone()).peekable();
        while let Some(first) = rest.next() {
            let (mut size_bytes, mut commands) = (first.len(), vec![first]);
            while let Some(next) =
                rest.next_if(|next| commands.len() < BATCH_COMMANDS && size_bytes + next.len() <= BATCH_BYTES)
            {
                size_bytes += next.len();
                commands.push(next);
            }
            let (producer_id, answered_through) = (self.producer_id.clone(), self.answered_through());
            // If the call has ended, its responses say why.
            drop(outbound.send(EncodedRequest { producer_id, commands, answered_through }));
        }
    }

    fn answered_through(&self) -> u64 {
        self.last_counter - self.unanswered.len() as u64
    }

    fn answer(&mut self, response: PipelineResponse) -> Result<()> {
        for reply in response.replies {
            let is_next = reply.counter == self.answered_through() + 1;
            match (self.unanswered.pop_front_if(|_| is_next), reply.reply) {
                (Some(queued), reply) => drop(queued.reply.send(reply.ok_or_else(hung_up))),
                (None, _) => {
                    return Err(Error::new(
                        runstead_proto::v1::Reason::Internal,
                        "the gateway replied out of order",
                    ));
                }
            }
        }
        Ok(())
    }
}
