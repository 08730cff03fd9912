//! One worker's stream: joining the roster of this node's workers, turning the roster's instructions into
//! messages, and renewing leases on each pulse, which is the worker's heartbeat.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::{FutureExt, TryStreamExt, future::BoxFuture};
use parking_lot::Mutex;
use runstead_domain::{
    Caller,
    board::{self, Command},
};
use runstead_engine::{Request, now};
use runstead_proto::{
    Result, StreamName, prefix,
    time::timestamp,
    v1::{work_request::Kind as FromWorker, work_response::Kind as ToWorker, *},
};
use tokio::sync::mpsc;

use super::{
    Dispatcher, WorkerService,
    member::{Instruction, LeasedRun},
    process::WorkerProcess,
};

const SLOTS: u32 = 4096;
const WORKER_ID_BYTES: usize = 64;
const NAME_BYTES: usize = 200;
const SHORTFALLS: usize = 10;
const SHORTFALL_BYTES: usize = 300;

/// The messages that will answer a request of the worker's, once what it asked for is durable.
pub type Answer = BoxFuture<'static, Result<Vec<ToWorker>>>;

/// The worker is on the roster as connected for as long as this lasts.
pub struct WorkerConnection {
    pub(super) service: WorkerService,
    pub(super) caller: Arc<Caller>,
    pub(super) worker_id: Arc<str>,
    /// Tells this connection from the worker's earlier and later ones.
    number: u64,
    last_renewals: Arc<Mutex<BTreeMap<StreamName, LastRenewal>>>,
}

/// The latest pulse that a board has handled, and the board's `seq` at that time. A lease with a higher id
/// began after the worker sent that pulse.
#[derive(Clone, Copy)]
struct LastRenewal {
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

impl WorkerConnection {
    /// Adds the worker to the roster. It also returns the worker's description, with defaults filled in.
    pub async fn open(
        service: WorkerService,
        caller: Arc<Caller>,
        hello: Hello,
        instructions: mpsc::UnboundedSender<Instruction>,
    ) -> Result<(Self, Worker)> {
        let dispatcher = &service.dispatcher;
        if !(1..=WORKER_ID_BYTES).contains(&hello.worker_id.len()) {
            return Err(Error::invalid(format!("worker_id must have 1 to {WORKER_ID_BYTES} bytes")));
        }
        checked_slots(hello.runs.len().try_into().unwrap_or(u32::MAX))?;
        let name = if hello.name.is_empty() { &caller.author.name } else { prefix(&hello.name, NAME_BYTES) };
        let worker = Worker {
            id: format!("{}/{}", caller.author.name, hello.worker_id),
            name: name.to_owned(),
            offer: Some(board::checked_offer(
                hello.offer.unwrap_or_default(),
                &caller,
                &dispatcher.settings.get(),
            )?),
            slots: checked_slots(hello.slots)?,
            busy_slots: 0,
            connected_at: Some(timestamp(now())),
            confinement: hello.confinement.map(bounded),
        };
        dispatcher.boards_observed.get_or_try_init(|| dispatcher.observe_every_board()).await?;
        // Another node may have assigned these runs a moment ago.
        let runs = hello.runs.iter().filter_map(|run| dispatcher.signer.open(&run.run_token));
        let boards: BTreeSet<_> = runs.map(|run| run.task.board).collect();
        for board in boards {
            dispatcher.observe_board(&board).await?;
        }
        let process = hello.process.as_ref().and_then(WorkerProcess::find);
        let number =
            dispatcher.roster.lock().join(dispatcher, worker.clone(), hello.runs, process, instructions)?;
        dispatcher.worker_count.inc();
        let worker_id = worker.id.as_str().into();
        Ok((Self { service, caller, worker_id, number, last_renewals: Arc::default() }, worker))
    }

    pub(super) fn dispatcher(&self) -> &Arc<Dispatcher> {
        &self.service.dispatcher
    }

    /// Reads the texts that an instruction leaves out.
    pub async fn messages_for(&self, instruction: Instruction) -> Result<Vec<ToWorker>> {
        match instruction {
            Instruction::Assign(run) => self.assignment(run).await,
            Instruction::Steer { run, after_seq } => self.steering(run, after_seq).await,
            Instruction::Revoke(revocation) => Ok(vec![ToWorker::Revocation(revocation)]),
        }
    }

    async fn assignment(
        &self,
        LeasedRun { run_token, stream, at, lease }: LeasedRun,
    ) -> Result<Vec<ToWorker>> {
        let board = self.dispatcher().boards.reader_at(stream, at);
        let task = board.task(&Caller::system(), &lease.task_id).await?;
        let briefing = match board.briefing(&task).await {
            Ok(briefing) => briefing,
            Err(error) if error.is_transient() => return Err(error),
            // The run is failed instead of the stream. Otherwise one unreadable task would end the stream
            // again each time that the worker reconnected.
            Err(error) => {
                self.fail_unstarted(run_token, error).await?;
                return Ok(Vec::new());
            }
        };
        let last_renewal = self.last_renewals.lock().get(&board.stream).copied();
        let earlier_renewal = last_renewal.filter(|renewal| renewal.seq < lease.id);
        Ok(vec![ToWorker::Assignment(Assignment {
            run_token,
            board: board.stream.id().to_owned(),
            lease: Some(Lease::clone(&lease)),
            prompt: briefing.prompt(),
            attachments: briefing.attachments,
            pulse: earlier_renewal.map(|renewal| renewal.pulse),
            grants: self.dispatcher().settings.get().grants(&task.assignee).cloned(),
            private_paths: self.service.private_paths.clone(),
            task: Some(task),
        })])
    }

    /// The comments for the run that came after `after_seq`, oldest first.
    async fn steering(
        &self,
        LeasedRun { run_token, stream, at, lease }: LeasedRun,
        after_seq: u64,
    ) -> Result<Vec<ToWorker>> {
        let board = self.dispatcher().boards.reader_at(stream, at);
        let mut comments = board.comments(&lease.task_id, lease.steering_seq);
        let mut messages = Vec::new();
        while let Some((seq, comment)) = comments.try_next().await?
            && seq > after_seq.max(lease.id)
        {
            if comment.steers_run > 0 {
                messages.push(ToWorker::Steering(Steering {
                    run_token: run_token.clone(),
                    seq,
                    comment: Some(comment),
                }));
            }
        }
        messages.reverse();
        Ok(messages)
    }

    /// Sets off what the worker asked for, and returns the answers to come.
    pub async fn take_requests(&self, requests: Vec<Result<WorkRequest>>) -> Result<Vec<Answer>> {
        let dispatcher = self.dispatcher();
        let mut answers = Vec::new();
        let mut verdicts = Vec::new();
        for request in requests {
            match request?.kind {
                Some(FromWorker::Verdict(verdict)) => verdicts.push(verdict),
                Some(FromWorker::Output(output)) => answers.push(self.take_output(output).await?),
                Some(FromWorker::Pulse(pulse)) => {
                    let leased = dispatcher.roster.lock().leased(&self.worker_id);
                    for (stream, runs) in leased {
                        answers.push(self.renew(stream, runs.into_keys().collect(), pulse));
                    }
                }
                Some(FromWorker::Slots(slots)) => {
                    dispatcher.roster.lock().resize(dispatcher, &self.worker_id, checked_slots(slots)?);
                }
                Some(FromWorker::Hello(_)) | None => {
                    return Err(Error::invalid(
                        "the message is a second hello, empty, or newer than this gateway",
                    ));
                }
            }
        }
        answers.extend(self.take_verdicts(verdicts).await?);
        Ok(answers)
    }

    /// A renewal that fails gets no answer, and the worker's next pulse tries again.
    fn renew(&self, stream: StreamName, lease_ids: Vec<u64>, pulse: u64) -> Answer {
        let dispatcher = self.dispatcher().clone();
        let worker_id = self.worker_id.clone();
        let last_renewals = self.last_renewals.clone();
        let renewed =
            dispatcher.boards.actors.submit_own(&stream, vec![Request::plain(Command::Renew { lease_ids })]);
        let answer = async move {
            let Ok(reply) = renewed.last().await else { return Ok(Vec::new()) };
            last_renewals.lock().insert(stream.clone(), LastRenewal { seq: reply.seq, pulse });
            // A lease that expired first is gone by now, and one that began since is newer than the pulse.
            let still_leased =
                dispatcher.roster.lock().leased(&worker_id).remove(&stream).unwrap_or_default();
            Ok(vec![ToWorker::Renewal(Renewal { pulse, run_tokens: still_leased.into_values().collect() })])
        };
        answer.boxed()
    }
}

impl Drop for WorkerConnection {
    fn drop(&mut self) {
        let dispatcher = self.dispatcher();
        dispatcher.worker_count.dec();
        dispatcher.roster.lock().leave(dispatcher, &self.worker_id, self.number);
    }
}
