//! The worker's side of `WorkerService.Work`. A worker gets a [`Job`] for each run that it is assigned,
//! and the job outlasts reconnections and restarts of the gateway.

mod connection;

use std::time::Duration;

use runstead_proto::{Result, v1::*};
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};

use crate::{Client, client::ended_early};

/// What a worker or one of its jobs tells the background task that owns the connection.
#[allow(clippy::large_enum_variant)]
enum Instruction {
    /// Send a heartbeat now, to renew the leases.
    Pulse,
    Slots(u32),
    /// Send a piece of output, and report when the gateway has stored it.
    Write(RunOutput, oneshot::Sender<()>),
    /// Send a verdict, and report the task's status when the gateway has stored it.
    Finish(Verdict, oneshot::Sender<TaskStatus>),
}

#[derive(Clone)]
struct InstructionSender(mpsc::UnboundedSender<Instruction>);

impl InstructionSender {
    fn send(&self, instruction: Instruction) {
        // If the background task has ended, `Work::next` returns the reason, and whoever awaits an
        // acknowledgement sees its channel close.
        self.0.send(instruction).ok();
    }
}

/// A worker's stream. Dropping it ends the stream, and with it the leases of its jobs.
pub struct Work {
    events: mpsc::UnboundedReceiver<Result<WorkEvent>>,
    instructions: InstructionSender,
}

#[non_exhaustive]
#[allow(clippy::large_enum_variant)]
pub enum WorkEvent {
    /// The stream is open, for the first time or again.
    Connected(Worker),
    /// The client goes on trying, and jobs go on running.
    Disconnected(Error),
    Assigned(Job),
}

/// One run: what to do, what the gateway says about it meanwhile, and where to report.
#[non_exhaustive]
pub struct Job {
    pub assignment: Assignment,
    pub notices: Notices,
    pub reporter: Reporter,
}

/// What the gateway tells a job while it runs.
#[non_exhaustive]
pub enum Notice {
    /// The run's lease was renewed. Unless it is renewed again, stop the work at this time. Over a tenth of
    /// the lease is then left for stopping.
    LeasedUntil(Instant),
    /// Someone has sent the run a message.
    Steered(Comment),
    /// The run's outcome was reported with the run's own token. Its work may take a moment to finish.
    Settled,
    /// Stop the work, for this reason.
    Revoked(String),
}

/// The notices of one job, in order.
pub struct Notices {
    receiver: mpsc::UnboundedReceiver<Notice>,
    /// Present until the first renewal of the lease has been asked for.
    first_pulse: Option<InstructionSender>,
}

impl Notices {
    /// Waits for the next notice. An assignment may arrive after its lease has expired, so do nothing with
    /// side effects before the first [`Notice::LeasedUntil`]. `None` means that the worker's stream has
    /// ended.
    pub async fn next(&mut self) -> Option<Notice> {
        if let Some(instructions) = self.first_pulse.take() {
            instructions.send(Instruction::Pulse);
        }
        self.receiver.recv().await
    }
}

/// Sends a run's output and verdict. Dropped without a verdict, it gives the task back.
pub struct Reporter {
    /// Empty once the verdict is sent.
    run_token: String,
    piece_count: u32,
    instructions: InstructionSender,
}

impl Reporter {
    /// Adds to the run's session, and waits until that is durable. The token and number are filled in.
    pub async fn write(&mut self, piece: RunOutput) -> Result<()> {
        self.piece_count += 1;
        let piece = RunOutput { run_token: self.run_token.clone(), number: self.piece_count, ..piece };
        let (sender, taken) = oneshot::channel();
        self.instructions.send(Instruction::Write(piece, sender));
        taken.await.map_err(|_| ended_early())
    }

    /// Says that the work has stopped, and gives the task's status once that is durable.
    pub async fn finish(mut self, verdict: Verdict) -> Result<TaskStatus> {
        self.send(verdict).await.map_err(|_| ended_early())
    }

    fn send(&mut self, verdict: Verdict) -> oneshot::Receiver<TaskStatus> {
        let (sender, taken) = oneshot::channel();
        let verdict = Verdict { run_token: std::mem::take(&mut self.run_token), ..verdict };
        self.instructions.send(Instruction::Finish(verdict, sender));
        taken
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        if !self.run_token.is_empty() {
            self.send(Verdict { outcome: RunOutcome::Released.into(), ..Verdict::default() });
        }
    }
}

impl Client {
    /// Connects as a worker, which is then assigned runs. The `worker_id` and `runs` of `hello` are filled
    /// in. The worker reconnects for as long as the [`Work`] is kept.
    pub fn work(&self, hello: Hello) -> Work {
        let (event_sender, events) = mpsc::unbounded_channel();
        let (instruction_sender, instruction_receiver) = mpsc::unbounded_channel();
        let instructions = InstructionSender(instruction_sender);
        let hello = Hello { worker_id: uuid::Uuid::now_v7().simple().to_string(), ..hello };
        let connection = connection::WorkerConnection::new(
            hello,
            event_sender,
            instructions.clone(),
            instruction_receiver,
        );
        tokio::spawn(connection.run(self.retrying_for(Duration::MAX)));
        Work { events, instructions }
    }
}

impl Work {
    /// The next event. An error is final, as when the token is revoked.
    pub async fn next(&mut self) -> Result<WorkEvent> {
        self.events.recv().await.unwrap_or_else(|| Err(ended_early()))
    }

    /// Sets how many runs the worker takes at once. With 0, it takes no more.
    pub fn set_slots(&self, slots: u32) {
        self.instructions.send(Instruction::Slots(slots));
    }
}
