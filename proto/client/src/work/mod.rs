//! The worker's side of `WorkerService.Work`: jobs that outlast reconnections and gateway restarts.

mod link;

use std::time::Duration;

use runstead_proto::{Result, v1::*};
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};

use crate::{Client, client::hung_up};

/// What a job asks of its link.
#[allow(clippy::large_enum_variant)]
enum Ask {
    Pulse,
    Slots(u32),
    Write(RunOutput, oneshot::Sender<()>),
    Finish(Verdict, oneshot::Sender<TaskStatus>),
}

/// A worker's stream. Dropping it ends the stream, and with it the leases of its jobs.
pub struct Work {
    events: mpsc::UnboundedReceiver<Result<WorkEvent>>,
    asks: mpsc::UnboundedSender<Ask>,
}

#[non_exhaustive]
#[allow(clippy::large_enum_variant)]
pub enum WorkEvent {
    /// For the first time, or again.
    Connected(Worker),
    /// The client goes on trying, and jobs go on running.
    Disconnected(Error),
    Assigned(Job),
}

/// One run.
#[non_exhaustive]
pub struct Job {
    pub assignment: Assignment,
    pub notices: Notices,
    pub reporter: Reporter,
}

#[non_exhaustive]
pub enum Notice {
    /// Unless another of these comes first, stop the work at this time. A tenth of the lease is then
    /// still left to stop it in.
    LeasedUntil(Instant),
    Steered(Comment),
    /// The run gave its own verdict. Its work may take a moment to finish.
    Settled,
    /// Stop the work, for this reason.
    Revoked(String),
}

pub struct Notices {
    receiver: mpsc::UnboundedReceiver<Notice>,
    /// Until the first renewal has been asked for.
    unasked: Option<mpsc::UnboundedSender<Ask>>,
}

impl Notices {
    /// An assignment may have been long on its way, so begin work that others could notice only after
    /// the first [`Notice::LeasedUntil`]. `None` means that the worker's stream has ended.
    pub async fn next(&mut self) -> Option<Notice> {
        if let Some(asks) = self.unasked.take() {
            drop(asks.send(Ask::Pulse));
        }
        self.receiver.recv().await
    }
}

/// Sends a run's output and verdict. Dropped without a verdict, it gives the task back.
pub struct Reporter {
    /// Empty once the verdict is sent.
    run_token: String,
    piece_count: u32,
    asks: mpsc::UnboundedSender<Ask>,
}

impl Reporter {
    /// Adds to the run's session, and waits until that is durable. The token and number are filled in.
    pub async fn write(&mut self, piece: RunOutput) -> Result<()> {
        self.piece_count += 1;
        let (piece, (sender, taken)) = (
            RunOutput { run_token: self.run_token.clone(), number: self.piece_count, ..piece },
            oneshot::channel(),
        );
        drop(self.asks.send(Ask::Write(piece, sender)));
        taken.await.map_err(|_| hung_up())
    }

    /// Says that the work has stopped, and gives the task's status once that is durable.
    pub async fn finish(mut self, verdict: Verdict) -> Result<TaskStatus> {
        self.send(verdict).await.map_err(|_| hung_up())
    }

    fn send(&mut self, verdict: Verdict) -> oneshot::Receiver<TaskStatus> {
        let (sender, taken) = oneshot::channel();
        drop(self.asks.send(Ask::Finish(
            Verdict { run_token: std::mem::take(&mut self.run_token), ..verdict },
            sender,
        )));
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
    /// Takes assignments. The hello's id and runs are filled in, and it reconnects for as long as it lives.
    pub fn work(&self, hello: Hello) -> Work {
        let ((events_in, events), (asks, asks_out)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let hello = Hello { worker_id: uuid::Uuid::now_v7().simple().to_string(), ..hello };
        tokio::spawn(
            link::Link::new(hello, events_in, asks.clone(), asks_out).run(self.retrying_for(Duration::MAX)),
        );
        Work { events, asks }
    }
}

impl Work {
    /// An error is final, as when the token is revoked.
    pub async fn next(&mut self) -> Result<WorkEvent> {
        self.events.recv().await.unwrap_or_else(|| Err(hung_up()))
    }

    /// 0 takes no more work.
    pub fn set_slots(&self, slots: u32) {
        drop(self.asks.send(Ask::Slots(slots)));
    }
}
