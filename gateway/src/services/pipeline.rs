//! Pipelined commands: batches in, replies out in the same order.

use std::{collections::HashMap, sync::Arc};

use futures::{Stream, StreamExt, stream::FuturesOrdered};
use runstead_actors::{Identity, Producer, Reply, Request, Runtime};
use runstead_domain::{
    Caller,
    session::{Command as Order, SessionState},
};
use runstead_proto::{
    Pipelined, Result, StreamName,
    limits::BATCH_ITEMS,
    v1::{pipelined_command::Command, *},
};
use tonic::Streaming;

use super::unreadable;

/// Beyond this many unanswered batches the gateway stops reading, and HTTP/2 holds the client back.
const BATCHES_IN_FLIGHT: usize = 256;

type Respond = fn(Reply, Receipt) -> Result<pipelined_reply::Reply>;

enum Step {
    Answered(Result<PipelineResponse>),
    Read(Result<Option<PipelineRequest>, tonic::Status>),
}

pub fn run(
    runtime: Runtime,
    caller: Arc<Caller>,
    mut requests: Streaming<PipelineRequest>,
) -> impl Stream<Item = Result<PipelineResponse>> {
    async_stream::try_stream! {
        let (mut in_flight, mut intake, mut is_open) = (FuturesOrdered::new(), None::<Intake>, true);
        while is_open || !in_flight.is_empty() {
            let step = tokio::select! {
                biased;
                Some(response) = in_flight.next() => Step::Answered(response),
                request = requests.message(), if is_open && in_flight.len() < BATCHES_IN_FLIGHT => Step::Read(request),
            };
            match step {
                Step::Answered(response) => yield response?,
                Step::Read(Ok(Some(PipelineRequest { producer_id, commands, answered_through }))) => {
                    let intake = match &mut intake {
                        Some(intake) => intake,
                        None => intake.insert(Intake::new(runtime.clone(), caller.clone(), &producer_id)?),
                    };
                    in_flight.push_back(intake.submit(commands, answered_through).await?);
                }
                Step::Read(Ok(None)) => is_open = false,
                Step::Read(Err(status)) => Err(unreadable(&status))?,
            }
        }
    }
}

struct Intake {
    runtime: Runtime,
    caller: Arc<Caller>,
    producer: Arc<Producer>,
    last_counter: u64,
}

/// A batch's commands to one session, each with its place among the replies.
#[derive(Default)]
struct Lane {
    requests: Vec<Request<SessionState>>,
    places: Vec<(usize, Respond)>,
    size_bytes: usize,
}

impl Intake {
    fn new(runtime: Runtime, caller: Arc<Caller>, producer_id: &str) -> Result<Self> {
        Ok(Self {
            producer: Arc::new(Producer::new(&caller, producer_id)?),
            runtime,
            caller,
            last_counter: 0,
        })
    }

    /// Queues a batch, and gives the future of its replies.
    async fn submit(
        &mut self,
        commands: Vec<PipelinedCommand>,
        answered_through: u64,
    ) -> Result<impl Future<Output = Result<PipelineResponse>> + use<>> {
        let (mut replies, lanes) = self.sort(commands, answered_through)?;
        let (runtime, mut waiting) = (self.runtime.clone(), Vec::new());
        for (session_id, Lane { requests, places, size_bytes }) in lanes {
            match StreamName::session(&session_id) {
                Ok(stream) => {
                    let pending = runtime.submit(
                        &stream,
                        self.caller.clone(),
                        Some(self.producer.clone()),
                        requests,
                        size_bytes,
                    );
                    waiting.push((pending.await?, stream, places));
                }
                Err(error) => {
                    places.iter().for_each(|(place, _)| replies[*place].reply = Some(refusal(error.clone())))
                }
            }
        }
        Ok(async move {
            for (pending, stream, places) in waiting {
                let mut shared = None;
                for (outcome, (place, respond)) in pending.await?.into_iter().zip(places) {
                    replies[place].reply = Some(match outcome {
                        Ok(reply) => {
                            let shared: &Receipt =
                                shared.get_or_insert_with(|| runtime.receipt(&stream, &reply));
                            let receipt = Receipt { seq: reply.seq, repeat: reply.repeat, ..shared.clone() };
                            respond(reply, receipt)?
                        }
                        Err(error) if error.is_failure() => return Err(error),
                        Err(error) => refusal(error),
                    });
                }
            }
            Ok(PipelineResponse { replies })
        })
    }

    fn sort(
        &mut self,
        commands: Vec<PipelinedCommand>,
        answered_through: u64,
    ) -> Result<(Vec<PipelinedReply>, HashMap<String, Lane>)> {
        if commands.len() > BATCH_ITEMS {
            return Err(Error::new(
                Reason::TooLarge,
                format!("a batch takes at most {BATCH_ITEMS} commands"),
            )
            .with_value(commands.len()));
        }
        let (mut replies, mut lanes) = (Vec::with_capacity(commands.len()), HashMap::<String, Lane>::new());
        for (place, PipelinedCommand { counter, command }) in commands.into_iter().enumerate() {
            if counter <= std::mem::replace(&mut self.last_counter, counter) {
                return Err(Error::invalid(format!("counter {counter} is not above the one before it"))
                    .with_value(counter));
            }
            macro_rules! sort {
                ($($variant:ident),*) => {
                    match command {
                        $(Some(Command::$variant(command)) => {
                            let lane = match lanes.get_mut(&command.session_id) {
                                Some(lane) => lane,
                                None => lanes.entry(command.session_id.clone()).or_default(),
                            };
                            let identity = Identity::streamed(counter, answered_through, &command);
                            lane.add(place, identity, command, Order::$variant);
                            None
                        })*
                        None => Some(refusal(Error::invalid("the command is empty, or newer than this gateway"))),
                    }
                };
            }
            let reply = sort!(
                AppendMessage,
                AppendReply,
                FinishReply,
                BeginTurn,
                RenewTurn,
                EndTurn,
                TakeInput,
                SetTodos
            );
            replies.push(PipelinedReply { counter, reply });
        }
        Ok((replies, lanes))
    }
}

impl Lane {
    fn add<C: Pipelined>(&mut self, place: usize, identity: Identity, command: C, order: fn(C) -> Order) {
        let expected_seq = command.expected_seq();
        self.size_bytes += command.encoded_len();
        self.requests.push(Request::new(order(command), identity, expected_seq));
        self.places.push((place, |reply, receipt| reply.into_response::<C>(receipt).map(C::wrap_reply)));
    }
}

fn refusal(error: Error) -> pipelined_reply::Reply {
    pipelined_reply::Reply::Error(error)
}
