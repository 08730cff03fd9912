//! One worker's stream.

use std::{collections::BTreeMap, pin::pin, sync::Arc, time::Duration};

use async_stream::try_stream;
use futures::{
    FutureExt, Stream, StreamExt, TryStreamExt,
    future::BoxFuture,
    stream::{BoxStream, FuturesUnordered},
};
use parking_lot::Mutex;
use prost::Message as _;
use runstead_domain::{
    Caller, RunScope,
    board::{self, BoardState, Command},
};
use runstead_proto::{
    Result, StreamName, prefix,
    time::timestamp,
    v1::{work_request::Kind as Said, work_response::Kind as Told, *},
};
use tokio::sync::mpsc;

use super::{process::WorkerProcess, roster::Order};
use crate::{Request, Runtime, boards::Reader, now};

const HELLO_TIMEOUT: Duration = Duration::from_secs(10);
/// The worker comes straight back, and would fail again at once.
const PAUSE_BEFORE_TURNING_AWAY: Duration = Duration::from_millis(250);
const SLOTS: u32 = 4096;
const WORKER_ID_BYTES: usize = 64;
const NAME_BYTES: usize = 200;
const SHORTFALLS: usize = 10;
const SHORTFALL_BYTES: usize = 300;
const MESSAGES_PER_READ: usize = 256;
/// Beyond this many unanswered requests the gateway stops reading, and HTTP/2 holds the worker back.
const IN_FLIGHT: usize = 1024;

type Answer = BoxFuture<'static, Result<Vec<Told>>>;

enum Step {
    Ordered(Option<Order>),
    Answered(Result<Vec<Told>>),
    Read(Option<Vec<Result<WorkRequest>>>),
}

impl Runtime {
    pub fn work(
        &self,
        caller: &Caller,
        requests: impl Stream<Item = Result<WorkRequest>> + Send + 'static,
    ) -> BoxStream<'static, Result<WorkResponse>> {
        let (runtime, caller) = (self.clone(), Arc::new(caller.as_worker()));
        Box::pin(try_stream! {
            let mut requests = pin!(requests);
            let hello = match tokio::time::timeout(HELLO_TIMEOUT, requests.try_next()).await.unwrap_or(Ok(None))? {
                Some(WorkRequest { kind: Some(Said::Hello(hello)) }) => hello,
                _ => Err(Error::invalid("a worker's stream begins with a hello"))?,
            };
            let (sender, mut orders) = mpsc::unbounded_channel();
            let (seat, worker) = Seat::take(runtime, caller, hello, sender).await?;
            yield WorkResponse { kind: Some(Told::Welcome(worker)) };
            let (mut requests, mut in_flight) = (requests.ready_chunks(MESSAGES_PER_READ), FuturesUnordered::<Answer>::new());
            let mut is_open = true;
            while is_open || !in_flight.is_empty() {
                // Reading comes first, so that no run of assignments can keep a pulse waiting.
                let step = tokio::select! {
                    biased;
                    read = requests.next(), if is_open && in_flight.len() < IN_FLIGHT => Step::Read(read),
                    Some(answer) = in_flight.next() => Step::Answered(answer),
                    order = orders.recv() => Step::Ordered(order),
                };
                let told = match step {
                    Step::Read(Some(requests)) => seat.hear(requests).await.map(|answers| in_flight.extend(answers)).map(|()| Vec::new()),
                    Step::Read(None) => {
                        is_open = false;
                        continue;
                    }
                    Step::Answered(answer) => answer,
                    Step::Ordered(Some(order)) => seat.pass_on(order).await,
                    Step::Ordered(None) => Err(Error::new(Reason::AlreadyExists, "a newer connection has this worker's id")),
                };
                if told.as_ref().is_err_and(Error::is_transient) {
                    tokio::time::sleep(PAUSE_BEFORE_TURNING_AWAY).await;
                }
                for kind in told? {
                    yield WorkResponse { kind: Some(kind) };
                }
            }
        })
    }
}

/// A worker's place in the roster, for as long as its stream lasts.
struct Seat {
    runtime: Runtime,
    caller: Arc<Caller>,
    worker_id: Arc<str>,
    number: u64,
    renewed: Arc<Mutex<BTreeMap<StreamName, Renewed>>>,
}

/// A board's `seq` when it heard of a pulse. A lease with a higher id began after that was sent.
#[derive(Clone, Copy)]
struct Renewed {
    seq: u64,
    pulse: u64,
}

fn checked_slots(slots: u32) -> Result<u32> {
    if slots <= SLOTS {
        return Ok(slots);
    }
    Err(Error::new(Reason::TooLarge, format!("a worker has at most {SLOTS} slots, not {slots}"))
        .with_value(slots))
}

/// It is only shown to people, so what is too long is cut.
fn bounded(mut confinement: Confinement) -> Confinement {
    confinement.shortfalls.truncate(SHORTFALLS);
    for shortfall in &mut confinement.shortfalls {
        *shortfall = prefix(shortfall, SHORTFALL_BYTES).to_owned();
    }
    confinement
}

impl Seat {
    async fn take(
        runtime: Runtime,
        caller: Arc<Caller>,
        hello: Hello,
        orders: mpsc::UnboundedSender<Order>,
    ) -> Result<(Self, Worker)> {
        if !(1..=WORKER_ID_BYTES).contains(&hello.worker_id.len()) {
            return Err(Error::invalid(format!("worker_id must have 1 to {WORKER_ID_BYTES} bytes")));
        }
        checked_slots(hello.runs.len().try_into().unwrap_or(u32::MAX))?;
        let name = if hello.name.is_empty() { &caller.author.name } else { prefix(&hello.name, NAME_BYTES) };
        let worker = Worker {
            id: format!("{}/{}", caller.author.name, hello.worker_id),
            name: name.to_owned(),
            offer: Some(board::checked_offer(hello.offer.unwrap_or_default(), &caller, &runtime.settings())?),
            slots: checked_slots(hello.slots)?,
            busy_slots: 0,
            connected_at: Some(timestamp(now())),
            confinement: hello.confinement.map(bounded),
        };
        runtime.boards_observed.get_or_try_init(|| runtime.observe_every_board()).await?;
        // Another node may have assigned these runs a moment ago.
        let runs = hello.runs.iter().filter_map(|run| runtime.signer.open(&run.run_token));
        for board in runs.map(|run| run.task.board).collect::<std::collections::BTreeSet<_>>() {
            runtime.observe_board(&board).await?;
        }
        let process = hello.process.as_ref().and_then(WorkerProcess::find);
        let number = runtime.roster.lock().join(&runtime, worker.clone(), hello.runs, process, orders)?;
        runtime.metrics.workers.inc();
        let (worker_id, renewed) = (worker.id.as_str().into(), Arc::default());
        Ok((Self { runtime, caller, worker_id, number, renewed }, worker))
    }

    async fn pass_on(&self, order: Order) -> Result<Vec<Told>> {
        let runtime = &self.runtime;
        match order {
            Order::Revoke(revocation) => Ok(vec![Told::Revocation(revocation)]),
            Order::Steer { run_token, stream, at, lease, after_seq } => {
                let board = Reader { runtime, stream, at };
                let (mut comments, mut told) =
                    (board.comments(&lease.task_id, lease.steering_seq), Vec::new());
                while let Some((seq, comment)) =
                    comments.try_next().await?.filter(|(seq, _)| *seq > after_seq.max(lease.id))
                {
                    if comment.steers_run > 0 {
                        told.push(Told::Steering(Steering {
                            run_token: run_token.clone(),
                            seq,
                            comment: Some(comment),
                        }));
                    }
                }
                told.reverse();
                Ok(told)
            }
            Order::Assign { run_token, stream, at, lease } => {
                let board = Reader { runtime, stream, at };
                let task = board.task(&Caller::system(), &lease.task_id).await?;
                let briefing = match board.briefing(&task).await {
                    Err(error) if !error.is_transient() => {
                        // Otherwise one unreadable task would end the worker's every connection.
                        let verdict = Verdict {
                            run_token,
                            outcome: RunOutcome::SpawnFailed.into(),
                            error: error.message,
                            ..Verdict::default()
                        };
                        return futures::future::try_join_all(self.take_verdicts(vec![verdict]).await?)
                            .await
                            .map(|_| Vec::new());
                    }
                    briefing => briefing?,
                };
                let renewed = self.renewed.lock().get(&board.stream).copied();
                let pulse = renewed.filter(|renewed| renewed.seq < lease.id).map(|renewed| renewed.pulse);
                let grants = runtime.settings().grants(&task.assignee).cloned();
                let (board, lease, prompt) =
                    (board.stream.id().to_owned(), Some(Lease::clone(&lease)), briefing.prompt());
                Ok(vec![Told::Assignment(Assignment {
                    run_token,
                    board,
                    task: Some(task),
                    lease,
                    prompt,
                    attachments: briefing.attachments,
                    pulse,
                    grants,
                    private_paths: runtime.private_paths.clone(),
                })])
            }
        }
    }

    /// Sets off what the worker asked for, and gives the answers to come.
    async fn hear(&self, requests: Vec<Result<WorkRequest>>) -> Result<Vec<Answer>> {
        let (mut answers, mut verdicts) = (Vec::new(), Vec::new());
        for request in requests {
            match request?.kind {
                Some(Said::Verdict(verdict)) => verdicts.push(verdict),
                Some(Said::Output(output)) => {
                    answers.push(self.runtime.take_output(&self.worker_id, output).await?)
                }
                Some(Said::Pulse(pulse)) => answers.extend(self.renew(pulse)),
                Some(Said::Slots(slots)) => {
                    self.runtime.roster.lock().resize(&self.runtime, &self.worker_id, checked_slots(slots)?)
                }
                Some(Said::Hello(_)) | None => {
                    return Err(Error::invalid(
                        "the message is a second hello, empty, or newer than this gateway",
                    ));
                }
            }
        }
        answers.extend(self.take_verdicts(verdicts).await?);
        Ok(answers)
    }

    fn renew(&self, pulse: u64) -> Vec<Answer> {
        let renew = |(stream, runs): (StreamName, Vec<(u64, String)>)| {
            let (runtime, worker_id, marks) =
                (self.runtime.clone(), self.worker_id.clone(), self.renewed.clone());
            let lease_ids = runs.iter().map(|(id, _)| *id).collect();
            let renewed = runtime.tell::<BoardState>(&stream, Request::plain(Command::Renew { lease_ids }));
            async move {
                let Some(Ok(reply)) = renewed.await.unwrap_or_default().pop() else { return Ok(Vec::new()) };
                marks.lock().insert(stream.clone(), Renewed { seq: reply.seq, pulse });
                // A lease that expired first is gone by now, and one that began since is newer than the pulse.
                let still_leased =
                    runtime.roster.lock().leased(&worker_id).remove(&stream).unwrap_or_default();
                Ok(vec![Told::Renewal(Renewal {
                    pulse,
                    run_tokens: still_leased.into_iter().map(|(_, token)| token).collect(),
                })])
            }
            .boxed()
        };
        let leased = self.runtime.roster.lock().leased(&self.worker_id);
        leased.into_iter().map(renew).collect()
    }

    /// The verdicts for one board share a commit.
    async fn take_verdicts(&self, verdicts: Vec<Verdict>) -> Result<Vec<Answer>> {
        let (mut boards, mut answers) =
            (BTreeMap::<StreamName, Vec<(RunScope, Verdict)>>::new(), Vec::<Answer>::new());
        for verdict in verdicts {
            match self.runtime.signer.open(&verdict.run_token) {
                Some(run) => {
                    boards.entry(StreamName::board(&run.task.board)?).or_default().push((run, verdict))
                }
                None => answers.push(
                    std::future::ready(Ok(vec![Told::VerdictTaken(VerdictTaken {
                        run_token: verdict.run_token,
                        status: 0,
                    })]))
                    .boxed(),
                ),
            }
        }
        for (stream, verdicts) in boards {
            let (runtime, worker_id) = (self.runtime.clone(), self.worker_id.clone());
            let (mut runs, mut requests, mut size_bytes) = (Vec::new(), Vec::new(), 0);
            for (run, mut verdict) in verdicts {
                runtime.roster.lock().hear_verdict(&worker_id, &(stream.clone(), run.lease_id));
                size_bytes += verdict.encoded_len();
                runs.push((run.lease_id, std::mem::take(&mut verdict.run_token)));
                requests.push(Request::<BoardState>::plain(Command::Finish(run, verdict)));
            }
            let finished = runtime.submit(&stream, self.caller.clone(), None, requests, size_bytes).await?;
            let answer = async move {
                // The worker reconnects and sends its verdicts again, for as long as that takes.
                let outcomes =
                    finished.await.map_err(|error| Error { reason: Reason::Unavailable.into(), ..error })?;
                runtime.roster.lock().release(
                    &runtime,
                    &worker_id,
                    runs.iter().map(|(id, _)| (stream.clone(), *id)),
                );
                let taken = runs.into_iter().zip(outcomes).map(|((_, run_token), outcome)| {
                    let taken = outcome
                        .ok()
                        .and_then(|reply| VerdictTaken::decode(reply.body).ok())
                        .unwrap_or_default();
                    Told::VerdictTaken(VerdictTaken { run_token, ..taken })
                });
                Ok(taken.collect())
            };
            answers.push(answer.boxed());
        }
        Ok(answers)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.runtime.metrics.workers.dec();
        self.runtime.roster.lock().leave(&self.runtime, &self.worker_id, self.number);
    }
}
