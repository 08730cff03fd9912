//! Pipelined commands: batches in, replies out in the same order.

use std::{collections::HashMap, sync::Arc};

use futures::{
    StreamExt,
    stream::{BoxStream, FuturesOrdered},
};
use runstead_domain::{
    Caller,
    session::{Command, SessionState},
};
use runstead_engine::{Actors, Identity, Pending, Producer, Reply, Request};
use runstead_proto::{
    Pipelined, Result, StreamName,
    limits::BATCH_ITEMS,
    v1::{pipelined_command::Command as Sent, *},
};

use super::SessionService;

/// Beyond this many unanswered batches the gateway stops reading, and HTTP/2 holds the client back.
const BATCHES_IN_FLIGHT: usize = 256;

enum Step {
    Answered(Result<PipelineResponse>),
    Read(Option<Result<PipelineRequest>>),
}

impl SessionService {
    pub async fn pipeline(
        &self,
        caller: &Arc<Caller>,
        mut requests: BoxStream<'static, Result<PipelineRequest>>,
    ) -> Result<BoxStream<'static, Result<PipelineResponse>>> {
        let mut pipeline =
            Pipeline { actors: self.actors.clone(), caller: caller.clone(), producer: None, last_counter: 0 };
        Ok(Box::pin(async_stream::try_stream! {
            let mut in_flight = FuturesOrdered::new();
            let mut is_open = true;
            while is_open || !in_flight.is_empty() {
                let may_read = is_open && in_flight.len() < BATCHES_IN_FLIGHT;
                let step = tokio::select! {
                    biased;
                    Some(response) = in_flight.next() => Step::Answered(response),
                    request = requests.next(), if may_read => Step::Read(request),
                };
                match step {
                    Step::Answered(response) => yield response?,
                    Step::Read(Some(request)) => in_flight.push_back(pipeline.submit(request?).await?.response()),
                    Step::Read(None) => is_open = false,
                }
            }
        }))
    }
}

/// One call of `Pipeline`.
struct Pipeline {
    actors: Actors<SessionState>,
    caller: Arc<Caller>,
    /// The first request names it.
    producer: Option<Arc<Producer>>,
    last_counter: u64,
}

/// Where a command's reply goes in the response, and how it is put into the type that belongs there.
struct ReplySlot {
    index: usize,
    wrap: fn(Reply, Receipt) -> Result<pipelined_reply::Reply>,
}

/// A batch's commands to one session.
#[derive(Default)]
struct SessionBatch {
    requests: Vec<Request<SessionState>>,
    slots: Vec<ReplySlot>,
    size_bytes: usize,
}

/// A batch's commands, sorted by session.
struct SortedBatch {
    sessions: HashMap<String, SessionBatch>,
    /// One for each command so far, which is empty until it is answered.
    replies: Vec<PipelinedReply>,
    answered_through: u64,
}

/// A batch that is on its way to its sessions.
struct SubmittedBatch {
    actors: Actors<SessionState>,
    sessions: Vec<(StreamName, Pending, Vec<ReplySlot>)>,
    replies: Vec<PipelinedReply>,
}

impl Pipeline {
    async fn submit(&mut self, request: PipelineRequest) -> Result<SubmittedBatch> {
        if self.producer.is_none() {
            self.producer = Some(Arc::new(Producer::new(&self.caller, &request.producer_id)?));
        }
        let SortedBatch { sessions, replies, .. } = self.sort(request)?;
        let mut submitted = SubmittedBatch { actors: self.actors.clone(), sessions: Vec::new(), replies };
        for (session_id, SessionBatch { requests, slots, size_bytes }) in sessions {
            match StreamName::session(&session_id) {
                Ok(stream) => {
                    let pending = self
                        .actors
                        .submit(&stream, self.caller.clone(), self.producer.clone(), requests, size_bytes)
                        .await?;
                    submitted.sessions.push((stream, pending, slots));
                }
                Err(error) => {
                    for slot in slots {
                        submitted.replies[slot.index].reply =
                            Some(pipelined_reply::Reply::Error(error.clone()));
                    }
                }
            }
        }
        Ok(submitted)
    }

    fn sort(
        &mut self,
        PipelineRequest { commands, answered_through, .. }: PipelineRequest,
    ) -> Result<SortedBatch> {
        if commands.len() > BATCH_ITEMS {
            let message = format!("a batch takes at most {BATCH_ITEMS} commands");
            return Err(Error::new(Reason::TooLarge, message).with_value(commands.len()));
        }
        let mut batch = SortedBatch {
            sessions: HashMap::new(),
            replies: Vec::with_capacity(commands.len()),
            answered_through,
        };
        for PipelinedCommand { counter, command } in commands {
            if counter <= self.last_counter {
                return Err(Error::invalid(format!("counter {counter} is not above the one before it"))
                    .with_value(counter));
            }
            self.last_counter = counter;
            match command {
                Some(Sent::AppendMessage(request)) => batch.add(counter, request, Command::AppendMessage),
                Some(Sent::AppendReply(request)) => batch.add(counter, request, Command::AppendReply),
                Some(Sent::FinishReply(request)) => batch.add(counter, request, Command::FinishReply),
                Some(Sent::BeginTurn(request)) => batch.add(counter, request, Command::BeginTurn),
                Some(Sent::RenewTurn(request)) => batch.add(counter, request, Command::RenewTurn),
                Some(Sent::EndTurn(request)) => batch.add(counter, request, Command::EndTurn),
                Some(Sent::TakeInput(request)) => batch.add(counter, request, Command::TakeInput),
                Some(Sent::SetTodos(request)) => batch.add(counter, request, Command::SetTodos),
                None => {
                    let error = Error::invalid("the command is empty, or newer than this gateway");
                    batch
                        .replies
                        .push(PipelinedReply { counter, reply: Some(pipelined_reply::Reply::Error(error)) });
                }
            }
        }
        Ok(batch)
    }
}

impl SortedBatch {
    fn add<C: Pipelined>(&mut self, counter: u64, request: C, into_command: fn(C) -> Command) {
        // Most commands are for a session that is there already, and then its id is not copied.
        let session = match self.sessions.get_mut(request.session_id()) {
            Some(session) => session,
            None => self.sessions.entry(request.session_id().to_owned()).or_default(),
        };
        let identity = Identity::streamed(counter, self.answered_through, &request);
        let expected_seq = request.expected_seq();
        session.size_bytes += request.encoded_len();
        session.requests.push(Request::new(into_command(request), identity, expected_seq));
        session.slots.push(ReplySlot {
            index: self.replies.len(),
            wrap: |reply, receipt| reply.into_response::<C>(receipt).map(C::wrap_reply),
        });
        self.replies.push(PipelinedReply { counter, reply: None });
    }
}

impl SubmittedBatch {
    /// A refusal is one command's reply. A failure ends the call.
    async fn response(mut self) -> Result<PipelineResponse> {
        for (stream, pending, slots) in self.sessions {
            // One session's replies share a commit, so its position is encoded once.
            let mut first_receipt = None;
            for (outcome, slot) in pending.await?.into_iter().zip(slots) {
                let reply = match outcome {
                    Ok(reply) => {
                        let shared: &Receipt =
                            first_receipt.get_or_insert_with(|| self.actors.receipt(&stream, &reply));
                        let receipt = Receipt { seq: reply.seq, repeat: reply.repeat, ..shared.clone() };
                        (slot.wrap)(reply, receipt)?
                    }
                    Err(error) if error.is_failure() => return Err(error),
                    Err(error) => pipelined_reply::Reply::Error(error),
                };
                self.replies[slot.index].reply = Some(reply);
            }
        }
        Ok(PipelineResponse { replies: self.replies })
    }
}
