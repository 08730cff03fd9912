//! The background task that keeps a worker's stream to the gateway open.
//!
//! It sends pulses, which are the heartbeats that renew the leases of the worker's runs. After a
//! reconnection it names the runs that it still holds, and sends again what was not acknowledged.

use std::{collections::HashMap, convert::Infallible, time::Duration};

use futures::{TryStreamExt, stream};
use runstead_proto::v1::{work_request::Kind as Request, work_response::Kind as Response, *};
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep_until},
};

use super::{Instruction, InstructionSender, Job, Notice, Notices, Reporter, WorkEvent};
use crate::{
    Client, Result,
    client::{Backoff, ended_early},
};

const PULSES_PER_LEASE: u32 = 6;
const LONGEST_PULSE_INTERVAL: Duration = Duration::from_secs(5);
/// The share of a lease in which a job may work. The rest is for stopping the work, and allows for a
/// difference between the worker's clock and the gateway's.
const WORKING_SHARE: f64 = 0.85;

/// A run that was assigned to this worker, and whose verdict the gateway has not yet acknowledged.
struct ActiveRun {
    lease: Duration,
    notices: mpsc::UnboundedSender<Notice>,
    /// The number of the last steering comment that was passed to the job.
    steering_seq: u64,
    /// Whether the run has begun its output and not ended it. Its session's turn must then be kept open.
    is_writing: bool,
    unacknowledged_output: Option<(RunOutput, oneshot::Sender<()>)>,
    unacknowledged_verdict: Option<(Verdict, oneshot::Sender<TaskStatus>)>,
}

impl ActiveRun {
    fn pulse_interval(&self) -> Duration {
        LONGEST_PULSE_INTERVAL.min(self.lease / PULSES_PER_LEASE)
    }

    fn notify(&self, notice: Notice) {
        // The job may have dropped its `Notices`.
        self.notices.send(notice).ok();
    }

    fn renew(&self, pulsed_at: Instant) {
        self.notify(Notice::LeasedUntil(pulsed_at + self.lease.mul_f64(WORKING_SHARE)));
    }
}

/// The state of the background task, which outlasts each gRPC call.
pub struct WorkerConnection {
    hello: Hello,
    /// The runs, by their tokens.
    runs: HashMap<String, ActiveRun>,
    events: mpsc::UnboundedSender<Result<WorkEvent>>,
    /// Each new job gets a copy of this.
    instruction_sender: InstructionSender,
    instructions: mpsc::UnboundedReceiver<Instruction>,
    /// Feeds the current gRPC call. Each reconnection replaces it.
    requests: mpsc::UnboundedSender<Request>,
    is_connected: bool,
    /// A pulse's number is the time at which it was sent, in microseconds since this instant.
    started_at: Instant,
    /// `None` while there is no run to renew.
    next_pulse: Option<Instant>,
}

impl WorkerConnection {
    pub fn new(
        hello: Hello,
        events: mpsc::UnboundedSender<Result<WorkEvent>>,
        instruction_sender: InstructionSender,
        instructions: mpsc::UnboundedReceiver<Instruction>,
    ) -> Self {
        Self {
            hello,
            runs: HashMap::new(),
            events,
            instruction_sender,
            instructions,
            requests: mpsc::unbounded_channel().0,
            is_connected: false,
            started_at: Instant::now(),
            next_pulse: None,
        }
    }

    /// Runs until the worker drops its `Work`, or until an error that a retry cannot mend.
    pub async fn run(mut self, client: Client) {
        let events = self.events.clone();
        tokio::select! {
            error = self.stay_connected(&client) => {
                events.send(Err(error)).ok();
            }
            () = events.closed() => {}
        }
    }

    async fn stay_connected(&mut self, client: &Client) -> Error {
        let mut backoff = client.backoff();
        loop {
            let Err(error) = self.run_call(client, &mut backoff).await;
            if self.is_connected && error.is_transient() {
                self.emit(WorkEvent::Disconnected(error.clone()));
            }
            self.is_connected = false;
            if let Err(error) = backoff.wait_to_retry(error).await {
                return error;
            }
        }
    }

    /// Runs one gRPC call until it fails.
    async fn run_call(&mut self, client: &Client, backoff: &mut Backoff) -> Result<Infallible> {
        let (sender, mut receiver) = mpsc::unbounded_channel();
        self.requests = sender;
        self.send_hello();
        let requests = stream::poll_fn(move |context| {
            receiver.poll_recv(context).map(|kind| kind.map(|kind| WorkRequest { kind: Some(kind) }))
        });
        let mut responses =
            client.open::<_, WorkResponse>("/runstead.v1.WorkerService/Work", requests).await?;
        let first = responses.try_next().await?.and_then(|response| response.kind);
        let Some(Response::Welcome(worker)) = first else {
            return Err(ended_early());
        };
        backoff.reset();
        self.is_connected = true;
        self.emit(WorkEvent::Connected(worker));
        self.resend_unacknowledged();
        self.pulse();
        loop {
            let next_pulse = self.next_pulse.unwrap_or(self.started_at);
            tokio::select! {
                response = responses.try_next() => {
                    if let Some(response) = response?.ok_or_else(ended_early)?.kind {
                        self.handle_response(response);
                    }
                }
                Some(instruction) = self.instructions.recv() => self.handle_instruction(instruction),
                () = sleep_until(next_pulse), if self.next_pulse.is_some() => self.pulse(),
            }
        }
    }

    fn emit(&self, event: WorkEvent) {
        // If the worker has dropped its `Work`, `run` notices and ends.
        self.events.send(Ok(event)).ok();
    }

    fn send(&self, request: Request) {
        // If the call has ended, its responses say why.
        self.requests.send(request).ok();
    }

    fn send_hello(&self) {
        let mut runs = Vec::new();
        for (token, run) in &self.runs {
            runs.push(HeldRun { run_token: token.clone(), steering_seq: run.steering_seq });
        }
        self.send(Request::Hello(Hello { runs, ..self.hello.clone() }));
    }

    fn resend_unacknowledged(&self) {
        for run in self.runs.values() {
            if let Some((output, _)) = &run.unacknowledged_output {
                self.send(Request::Output(output.clone()));
            }
            if let Some((verdict, _)) = &run.unacknowledged_verdict {
                self.send(Request::Verdict(verdict.clone()));
            }
        }
    }

    /// Renews every lease, and sends an empty piece of output to keep each open turn from lapsing.
    fn pulse(&mut self) {
        self.next_pulse = self.runs.values().map(|run| Instant::now() + run.pulse_interval()).min();
        if self.next_pulse.is_some() {
            self.send(Request::Pulse(self.started_at.elapsed().as_micros() as u64));
        }
        for (token, run) in &self.runs {
            if run.is_writing && run.unacknowledged_output.is_none() {
                self.send(Request::Output(RunOutput { run_token: token.clone(), ..RunOutput::default() }));
            }
        }
    }

    /// When the pulse with this number was sent.
    fn sent_at(&self, pulse: u64) -> Instant {
        self.started_at + Duration::from_micros(pulse).min(self.started_at.elapsed())
    }

    fn handle_instruction(&mut self, instruction: Instruction) {
        match instruction {
            Instruction::Pulse => self.next_pulse = Some(Instant::now()),
            Instruction::Slots(slots) => {
                self.hello.slots = slots;
                self.send(Request::Slots(slots));
            }
            Instruction::Write(output, acknowledge) => {
                self.send(Request::Output(output.clone()));
                if let Some(run) = self.runs.get_mut(&output.run_token) {
                    run.is_writing = !output.last;
                    run.unacknowledged_output = Some((output, acknowledge));
                }
            }
            Instruction::Finish(verdict, acknowledge) => {
                self.send(Request::Verdict(verdict.clone()));
                if let Some(run) = self.runs.get_mut(&verdict.run_token) {
                    run.unacknowledged_verdict = Some((verdict, acknowledge));
                }
            }
        }
    }

    /// A response about a run that has already ended is ignored.
    fn handle_response(&mut self, response: Response) {
        match response {
            Response::Assignment(assignment) => self.start_job(assignment),
            Response::Revocation(Revocation { run_token, reason }) => {
                let Some(run) = self.runs.get(&run_token) else { return };
                run.notify(if reason.is_empty() { Notice::Settled } else { Notice::Revoked(reason) });
            }
            Response::Steering(Steering { run_token, seq, comment }) => {
                let Some(run) = self.runs.get_mut(&run_token) else { return };
                let Some(comment) = comment else { return };
                if seq > run.steering_seq {
                    run.steering_seq = seq;
                    run.notify(Notice::Steered(comment));
                }
            }
            Response::Renewal(Renewal { pulse, run_tokens }) => {
                for run in run_tokens.iter().filter_map(|token| self.runs.get(token)) {
                    run.renew(self.sent_at(pulse));
                }
            }
            Response::OutputTaken(OutputTaken { run_token, number }) => {
                let Some(run) = self.runs.get_mut(&run_token) else { return };
                let waiting = run.unacknowledged_output.take_if(|(output, _)| output.number == number);
                if let Some((_, acknowledge)) = waiting {
                    // The job may have stopped waiting.
                    acknowledge.send(()).ok();
                }
            }
            Response::VerdictTaken(taken) => {
                let Some(run) = self.runs.remove(&taken.run_token) else { return };
                if let Some((_, acknowledge)) = run.unacknowledged_verdict {
                    // Nobody waits for the verdict of a dropped `Reporter`.
                    acknowledge.send(taken.status()).ok();
                }
            }
            Response::Welcome(_) => {}
        }
    }

    fn start_job(&mut self, assignment: Assignment) {
        let Some(lease) = &assignment.lease else { return };
        if self.runs.contains_key(&assignment.run_token) {
            return;
        }
        let (notice_sender, receiver) = mpsc::unbounded_channel();
        let run = ActiveRun {
            lease: Duration::from_millis(lease.lease_ms.into()),
            notices: notice_sender,
            steering_seq: lease.steering_seq,
            is_writing: false,
            unacknowledged_output: None,
            unacknowledged_verdict: None,
        };

        // If the assignment names a recent pulse, the lease counts from that and the job can start at
        // once. Otherwise the job asks for a pulse when it first reads its notices.
        let pulsed_at = assignment.pulse.map(|pulse| self.sent_at(pulse));
        let recent_pulse = pulsed_at.filter(|time| time.elapsed() < run.pulse_interval());
        let mut notices = Notices { receiver, first_pulse: None };
        match recent_pulse {
            Some(time) => run.renew(time),
            None => notices.first_pulse = Some(self.instruction_sender.clone()),
        }
        let due = recent_pulse.unwrap_or_else(Instant::now) + run.pulse_interval();
        self.next_pulse = Some(self.next_pulse.map_or(due, |planned| planned.min(due)));

        self.runs.insert(assignment.run_token.clone(), run);
        let reporter = Reporter {
            run_token: assignment.run_token.clone(),
            piece_count: 0,
            instructions: self.instruction_sender.clone(),
        };
        self.emit(WorkEvent::Assigned(Job { assignment, notices, reporter }));
    }
}
