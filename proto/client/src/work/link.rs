//! The task that keeps a worker's stream open, and sends again what was not acknowledged.

use std::{collections::HashMap, time::Duration};

use futures::{TryStreamExt, stream};
use runstead_proto::v1::{work_request::Kind as Said, work_response::Kind as Told, *};
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep_until},
};

use super::{Ask, Job, Notice, Notices, Reporter, WorkEvent};
use crate::{
    Client, Result,
    client::{Patience, hung_up},
};

const PULSES_PER_LEASE: u32 = 6;
const LONGEST_BETWEEN_PULSES: Duration = Duration::from_secs(5);
/// The rest of a lease is for stopping the work, and for the two clocks to differ.
const WORKING_SHARE: f64 = 0.85;

struct Run {
    lease: Duration,
    notices: mpsc::UnboundedSender<Notice>,
    steering_seq: u64,
    /// Its session's turn must be kept open.
    is_writing: bool,
    piece: Option<(RunOutput, oneshot::Sender<()>)>,
    verdict: Option<(Verdict, oneshot::Sender<TaskStatus>)>,
}

impl Run {
    fn between_pulses(&self) -> Duration {
        LONGEST_BETWEEN_PULSES.min(self.lease / PULSES_PER_LEASE)
    }

    fn renew(&self, pulsed_at: Instant) {
        drop(self.notices.send(Notice::LeasedUntil(pulsed_at + self.lease.mul_f64(WORKING_SHARE))));
    }
}

pub struct Link {
    hello: Hello,
    runs: HashMap<String, Run>,
    events: mpsc::UnboundedSender<Result<WorkEvent>>,
    asks_in: mpsc::UnboundedSender<Ask>,
    asks: mpsc::UnboundedReceiver<Ask>,
    /// To the present connection.
    requests: mpsc::UnboundedSender<Said>,
    is_connected: bool,
    /// A pulse's number is the time of its sending, in microseconds since this.
    began: Instant,
    next_pulse: Option<Instant>,
}

impl Link {
    pub fn new(
        hello: Hello,
        events: mpsc::UnboundedSender<Result<WorkEvent>>,
        asks_in: mpsc::UnboundedSender<Ask>,
        asks: mpsc::UnboundedReceiver<Ask>,
    ) -> Self {
        let requests = mpsc::unbounded_channel().0;
        Self {
            hello,
            runs: HashMap::new(),
            events,
            asks_in,
            asks,
            requests,
            is_connected: false,
            began: Instant::now(),
            next_pulse: None,
        }
    }

    pub async fn run(mut self, client: Client) {
        let (events, mut patience) = (self.events.clone(), client.patience());
        let reconnecting = async {
            loop {
                let Err(error) = self.converse(&client, &mut patience).await;
                if std::mem::take(&mut self.is_connected) && error.is_transient() {
                    drop(self.events.send(Ok(WorkEvent::Disconnected(error.clone()))));
                }
                if let Err(error) = patience.bear(error).await {
                    return error;
                }
            }
        };
        tokio::select! {
            error = reconnecting => drop(events.send(Err(error))),
            () = events.closed() => {}
        }
    }

    async fn converse(
        &mut self,
        client: &Client,
        patience: &mut Patience,
    ) -> Result<std::convert::Infallible> {
        let (sender, mut requests) = mpsc::unbounded_channel();
        self.requests = sender;
        let held = |(token, run): (&String, &Run)| HeldRun {
            run_token: token.clone(),
            steering_seq: run.steering_seq,
        };
        self.say(Said::Hello(Hello { runs: self.runs.iter().map(held).collect(), ..self.hello.clone() }));
        let requests = stream::poll_fn(move |context| {
            requests.poll_recv(context).map(|said| said.map(|said| WorkRequest { kind: Some(said) }))
        });
        let mut responses =
            client.open::<_, WorkResponse>("/runstead.v1.WorkerService/Work", requests).await?;
        let Some(Told::Welcome(worker)) = responses.try_next().await?.and_then(|response| response.kind)
        else {
            return Err(hung_up());
        };
        patience.restore();
        self.is_connected = true;
        drop(self.events.send(Ok(WorkEvent::Connected(worker))));
        for run in self.runs.values() {
            run.piece.iter().for_each(|(piece, _)| self.say(Said::Output(piece.clone())));
            run.verdict.iter().for_each(|(verdict, _)| self.say(Said::Verdict(verdict.clone())));
        }
        self.pulse();
        loop {
            tokio::select! {
                response = responses.try_next() => response?.ok_or_else(hung_up)?.kind.into_iter().for_each(|told| self.hear(told)),
                Some(ask) = self.asks.recv() => self.grant(ask),
                () = sleep_until(self.next_pulse.unwrap_or(self.began)), if self.next_pulse.is_some() => self.pulse(),
            }
        }
    }

    fn say(&self, said: Said) {
        drop(self.requests.send(said));
    }

    fn pulse(&mut self) {
        self.next_pulse = self.runs.values().map(|run| Instant::now() + run.between_pulses()).min();
        if self.next_pulse.is_some() {
            self.say(Said::Pulse(self.began.elapsed().as_micros() as u64));
        }
        for (token, _) in self.runs.iter().filter(|(_, run)| run.is_writing && run.piece.is_none()) {
            self.say(Said::Output(RunOutput { run_token: token.clone(), ..RunOutput::default() }));
        }
    }

    fn sent_at(&self, pulse: u64) -> Instant {
        self.began + Duration::from_micros(pulse).min(self.began.elapsed())
    }

    fn grant(&mut self, ask: Ask) {
        match ask {
            Ask::Pulse => self.next_pulse = Some(Instant::now()),
            Ask::Slots(slots) => {
                self.hello.slots = slots;
                self.say(Said::Slots(slots));
            }
            Ask::Write(piece, taken) => {
                self.say(Said::Output(piece.clone()));
                if let Some(run) = self.runs.get_mut(&piece.run_token) {
                    (run.is_writing, run.piece) = (!piece.last, Some((piece, taken)));
                }
            }
            Ask::Finish(verdict, taken) => {
                self.say(Said::Verdict(verdict.clone()));
                if let Some(run) = self.runs.get_mut(&verdict.run_token) {
                    run.verdict = Some((verdict, taken));
                }
            }
        }
    }

    fn hear(&mut self, told: Told) {
        match told {
            Told::Assignment(assignment) => self.begin(assignment),
            Told::Revocation(Revocation { run_token, reason }) => {
                let notice = if reason.is_empty() { Notice::Settled } else { Notice::Revoked(reason) };
                self.runs.get(&run_token).map(|run| run.notices.send(notice));
            }
            Told::Steering(Steering { run_token, seq, comment }) => {
                if let Some(run) = self.runs.get_mut(&run_token).filter(|run| seq > run.steering_seq) {
                    run.steering_seq = seq;
                    drop(run.notices.send(Notice::Steered(comment.unwrap_or_default())));
                }
            }
            Told::Renewal(Renewal { pulse, run_tokens }) => {
                let runs = run_tokens.iter().filter_map(|token| self.runs.get(token));
                runs.for_each(|run| run.renew(self.sent_at(pulse)));
            }
            Told::OutputTaken(OutputTaken { run_token, number }) => {
                let waiting = self
                    .runs
                    .get_mut(&run_token)
                    .and_then(|run| run.piece.take_if(|(piece, _)| piece.number == number));
                waiting.map(|(_, taken)| taken.send(()));
            }
            Told::VerdictTaken(taken) => {
                self.runs
                    .remove(&taken.run_token)
                    .and_then(|run| run.verdict)
                    .map(|(_, sender)| sender.send(taken.status()));
            }
            Told::Welcome(_) => {}
        }
    }

    fn begin(&mut self, assignment: Assignment) {
        let Some(lease) =
            assignment.lease.as_ref().filter(|_| !self.runs.contains_key(&assignment.run_token))
        else {
            return;
        };
        let (steering_seq, lease) = (lease.steering_seq, Duration::from_millis(lease.lease_ms.into()));
        let (notices, receiver) = mpsc::unbounded_channel();
        let run = Run { lease, notices, steering_seq, is_writing: false, piece: None, verdict: None };
        let pulsed_at = assignment.pulse.map(|pulse| self.sent_at(pulse));
        let lately = pulsed_at.filter(|time| time.elapsed() < run.between_pulses());
        lately.into_iter().for_each(|time| run.renew(time));
        let next_pulse = lately.unwrap_or_else(Instant::now) + run.between_pulses();
        self.next_pulse = self.next_pulse.into_iter().chain([next_pulse]).min();
        self.runs.insert(assignment.run_token.clone(), run);
        let reporter =
            Reporter { run_token: assignment.run_token.clone(), piece_count: 0, asks: self.asks_in.clone() };
        drop(self.events.send(Ok(WorkEvent::Assigned(Job {
            assignment,
            notices: Notices { receiver, unasked: lately.is_none().then(|| self.asks_in.clone()) },
            reporter,
        }))));
    }
}
