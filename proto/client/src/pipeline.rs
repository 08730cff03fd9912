//! Sending session commands without waiting for each reply.
//!
//! A background task numbers the commands, sends them in batches over one `SessionService.Pipeline` call,
//! and keeps each until it is answered. After a reconnection it sends the unanswered ones again, and the
//! gateway recognises repeats by their numbers.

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
    v1::{
        Error, PipelineResponse, PipelinedCommand, Reason, pipelined_command::Command, pipelined_reply::Reply,
    },
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

use crate::{Call, Client, client::ended_early};

/// The window: the total size of the commands that may be unanswered at once.
const WINDOW_BYTES: usize = 16 * MIB;
/// A smaller command counts as this much, which limits the window to 4,096 commands.
const MIN_COMMAND_BYTES: usize = 4 * KIB;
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
    /// The command's share of the window, which is given back when this is dropped.
    _permit: OwnedSemaphorePermit,
}

impl<C> Queued<C> {
    fn resolve(self, reply: Result<Reply>) {
        // The caller may have dropped its `PendingReply`.
        self.reply.send(reply).ok();
    }
}

/// Commands to one session run in the order sent, each exactly once, across reconnections. After a
/// failure that is not worth retrying, every later command fails with it too.
pub struct Pipeline {
    client: Client,
    queue: mpsc::UnboundedSender<Queued<Command>>,
    window: Arc<Semaphore>,
}

impl Client {
    /// Starts a pipeline. Its call to the gateway opens with the first command.
    pub fn pipeline(&self) -> Pipeline {
        let (queue, commands) = mpsc::unbounded_channel();
        let producer_id = uuid::Uuid::now_v7().simple().to_string();
        let task = PipelineTask { producer_id, commands, unanswered: VecDeque::new(), last_counter: 0 };
        tokio::spawn(task.run(self.clone()));
        Pipeline { client: self.clone(), queue, window: Arc::new(Semaphore::new(WINDOW_BYTES)) }
    }
}

impl Pipeline {
    /// Queues a command, waiting only if too many are unanswered.
    pub async fn send<C: Pipelined + Call>(&self, mut request: C) -> Result<PendingReply<C>> {
        self.client.upload_large_content(&mut request).await?;
        let cost = request.encoded_len().clamp(MIN_COMMAND_BYTES, WINDOW_BYTES) as u32;
        let permit = self.window.clone().acquire_many_owned(cost).await.map_err(|_| ended_early())?;
        let (reply, receiver) = oneshot::channel();
        self.queue
            .send(Queued { command: request.wrap(), reply, _permit: permit })
            .map_err(|_| ended_early())?;
        Ok(PendingReply(receiver, PhantomData))
    }
}

/// A pipelined command's reply, once it is durable. Dropping it does not cancel the command.
pub struct PendingReply<C>(oneshot::Receiver<Result<Reply>>, PhantomData<fn() -> C>);

impl<C: Pipelined> Future for PendingReply<C> {
    type Output = Result<C::Response>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(context).map(|reply| C::unwrap_reply(reply.map_err(|_| ended_early())??))
    }
}

/// The background task of a [`Pipeline`].
struct PipelineTask {
    producer_id: String,
    commands: mpsc::UnboundedReceiver<Queued<Command>>,
    unanswered: VecDeque<Queued<Bytes>>,
    last_counter: u64,
}

impl PipelineTask {
    async fn run(mut self, client: Client) {
        let mut backoff = client.backoff();
        let failure = loop {
            // With nothing to send there is no call to keep open, and no reason to retry.
            if self.unanswered.is_empty() {
                let Some(queued) = self.commands.recv().await else { return };
                self.enqueue(queued);
                backoff.reset();
            }
            let Err(error) = self.run_call(&client, || backoff.reset()).await else { return };
            if !self.unanswered.is_empty()
                && let Err(failure) = backoff.wait_to_retry(error).await
            {
                break failure;
            }
        };
        for queued in self.unanswered.drain(..) {
            queued.resolve(Err(failure.clone()));
        }
        while let Some(queued) = self.commands.recv().await {
            queued.resolve(Err(failure.clone()));
        }
    }

    /// Runs one gRPC call. It returns `Ok` once the pipeline is dropped and every command is answered.
    async fn run_call(&mut self, client: &Client, mut on_progress: impl FnMut()) -> Result<()> {
        let (outbound, mut requests) = mpsc::unbounded_channel();
        self.send_from(0, &outbound);
        let requests = futures::stream::poll_fn(move |context| requests.poll_recv(context));
        let mut responses = client.open("/runstead.v1.SessionService/Pipeline", requests).await?;
        let mut fresh = Vec::new();
        let mut is_open = true;
        while is_open || !self.unanswered.is_empty() {
            tokio::select! {
                response = responses.try_next() => {
                    self.take_replies(response?.ok_or_else(ended_early)?)?;
                    on_progress();
                }
                count = self.commands.recv_many(&mut fresh, BATCH_COMMANDS), if is_open => {
                    is_open = count > 0;
                    for queued in fresh.drain(..) {
                        self.enqueue(queued);
                    }
                    self.send_from(self.unanswered.len() - count, &outbound);
                }
            }
        }
        Ok(())
    }

    /// Gives a command the next number, and keeps it, encoded, until it is answered.
    fn enqueue(&mut self, Queued { command, reply, _permit }: Queued<Command>) {
        self.last_counter += 1;
        let command =
            PipelinedCommand { counter: self.last_counter, command: Some(command) }.encode_to_vec().into();
        self.unanswered.push_back(Queued { command, reply, _permit });
    }

    /// Sends the unanswered commands from `index` on, in batches.
    fn send_from(&self, index: usize, outbound: &mpsc::UnboundedSender<EncodedRequest>) {
        let mut rest = self.unanswered.range(index..).map(|queued| queued.command.clone()).peekable();
        while let Some(first) = rest.next() {
            let mut size_bytes = first.len();
            let mut commands = vec![first];
            while let Some(next) =
                rest.next_if(|next| commands.len() < BATCH_COMMANDS && size_bytes + next.len() <= BATCH_BYTES)
            {
                size_bytes += next.len();
                commands.push(next);
            }
            let request = EncodedRequest {
                producer_id: self.producer_id.clone(),
                commands,
                answered_through: self.answered_through(),
            };
            // If the call has ended, its responses say why.
            outbound.send(request).ok();
        }
    }

    fn answered_through(&self) -> u64 {
        self.last_counter - self.unanswered.len() as u64
    }

    fn take_replies(&mut self, response: PipelineResponse) -> Result<()> {
        let out_of_order = || Error::new(Reason::Internal, "the gateway replied out of order");
        for reply in response.replies {
            if reply.counter != self.answered_through() + 1 {
                return Err(out_of_order());
            }
            let queued = self.unanswered.pop_front().ok_or_else(out_of_order)?;
            queued.resolve(reply.reply.ok_or_else(ended_early));
        }
        Ok(())
    }
}
