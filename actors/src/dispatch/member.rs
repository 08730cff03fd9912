//! One worker on the roster of this node's workers, and keeping it informed of its runs.

use std::{collections::BTreeMap, sync::Arc};

use runstead_domain::board::{self, BoardState, Command, Vacancy};
use runstead_engine::{At, Request};
use runstead_proto::{StreamName, v1::*};
use tokio::sync::mpsc;

use super::{Dispatcher, process::WorkerProcess};
use crate::run_token;

/// Something to tell a worker. Texts are read only when it is sent, so a stalled worker's queue stays small.
pub enum Instruction {
    Assign(LeasedRun),
    /// Pass on the comments for the run that came after this `seq`.
    Steer {
        run: LeasedRun,
        after_seq: u64,
    },
    Revoke(Revocation),
}

/// A run, with the state of its board from which its texts are to be read.
pub struct LeasedRun {
    pub run_token: String,
    pub stream: StreamName,
    pub at: At<BoardState>,
    pub lease: Arc<Lease>,
}

/// A board, and the id of a lease on it.
pub type RunKey = (StreamName, u64);

/// A run that takes up one of a worker's slots.
pub struct KnownRun {
    pub run_token: String,
    /// The last comment that the worker has had.
    pub steering_seq: u64,
    /// The worker needs no revocation: it has had one, or has sent its verdict.
    pub knows_it_is_over: bool,
}

pub struct Member {
    pub worker: Arc<Worker>,
    /// The channel to the worker's stream. It is `None` while the worker is disconnected.
    pub instructions: Option<mpsc::UnboundedSender<Instruction>>,
    /// Tells this connection from the worker's earlier ones.
    pub connection_number: u64,
    pub slots: usize,
    /// Slots that a commit in flight may fill.
    pub reserved: usize,
    pub runs: BTreeMap<RunKey, KnownRun>,
    /// The worker's process, if it runs on the gateway's machine.
    pub process: Option<WorkerProcess>,
}

impl Member {
    pub fn is_connected(&self) -> bool {
        self.instructions.is_some()
    }

    pub fn instruct(&self, instruction: Instruction) {
        if let Some(instructions) = &self.instructions {
            // If its connection is ending, its next hello says what it has missed.
            instructions.send(instruction).ok();
        }
    }

    /// Sends the worker whichever assignment, steering or revocation it lacks for one lease, which may have
    /// ended. `is_hello` says that the worker has just listed all its runs.
    pub fn reconcile(&mut self, dispatcher: &Dispatcher, key: RunKey, at: &At<BoardState>, is_hello: bool) {
        if !self.is_connected() {
            return;
        }
        let (stream, lease_id) = &key;
        let lease = at.state.lease_by_id(*lease_id).filter(|lease| lease.worker_id == self.worker.id);
        if let Some(lease) = lease
            && board::is_open(lease)
            && let Some(task) = at.state.task(&lease.task_id)
        {
            let leased = |run_token| LeasedRun {
                run_token,
                stream: stream.clone(),
                at: at.clone(),
                lease: lease.clone(),
            };
            if self.runs.contains_key(&key) {
                return self.steer(&key, lease.steering_seq, leased);
            }
            let run_token = dispatcher.signer.sign(&run_token::scope(stream.id(), task, lease));
            dispatcher.assignment_count.inc();
            self.instruct(Instruction::Assign(leased(run_token.clone())));
            // Its prompt has the comments so far.
            self.runs.insert(
                key,
                KnownRun { run_token, steering_seq: lease.steering_seq, knows_it_is_over: false },
            );
        } else if self.runs.contains_key(&key) {
            self.revoke(&key, lease);
        } else if lease.is_some() && (is_hello || !dispatcher.cluster.is_shared()) {
            // The run ended before the worker heard of it. With several nodes only a hello shows that,
            // since the worker may have moved to another.
            dispatcher.boards.actors.tell(stream, Request::plain(Command::Expire { lease_id: *lease_id }));
        }
    }

    fn steer(&mut self, key: &RunKey, steering_seq: u64, leased: impl Fn(String) -> LeasedRun) {
        let Some(known) = self.runs.get_mut(key) else { return };
        let after_seq = known.steering_seq;
        if after_seq < steering_seq {
            known.steering_seq = steering_seq;
            let run = leased(known.run_token.clone());
            self.instruct(Instruction::Steer { run, after_seq });
        }
    }

    /// Tells the worker that a run is over. If the run ended by its own verdict, the revocation has no
    /// reason, and its process may finish in its own time. A second one, with a reason, follows if the lease
    /// ends first.
    fn revoke(&mut self, key: &RunKey, lease: Option<&Arc<Lease>>) {
        let Some(known) = self.runs.get_mut(key) else { return };
        if known.knows_it_is_over {
            return;
        }
        let reason = match lease {
            Some(lease) => lease.revocation.clone(),
            None => "its lease has ended".to_owned(),
        };
        known.knows_it_is_over = !reason.is_empty();
        let run_token = known.run_token.clone();
        self.instruct(Instruction::Revoke(Revocation { run_token, reason }));
    }

    pub fn vacancy(&self) -> Option<Vacancy> {
        let free_slots = self.slots.saturating_sub(self.runs.len() + self.reserved);
        if free_slots == 0 || !self.is_connected() {
            return None;
        }
        Some(Vacancy { worker: self.worker.clone(), free_slots })
    }
}
