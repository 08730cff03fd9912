//! This node's workers and the boards that have work, and matching the two.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use runstead_domain::{
    board::{BoardState, Command},
    settings::Setting,
};
use runstead_engine::{At, Pending, Request};
use runstead_proto::{Result, StreamName, limits::ORPHAN_GRACE, v1::*};
use tokio::{sync::mpsc, time::Instant};

use super::{
    Dispatcher,
    member::{Instruction, KnownRun, Member},
    process::WorkerProcess,
};

const WORKERS: usize = 10_000;
/// How often the process of a worker that has left is looked for.
const LOOK_EVERY: Duration = Duration::from_millis(100);
/// Extra time for a dead worker's supervisor processes to notice, and for the agents that they kill to exit.
const STOPPING_MARGIN: Duration = Duration::from_secs(1);
/// For how long other nodes' workers are taken to be there still.
const WORKERS_ELSEWHERE_COUNT_FOR: Duration = Duration::from_secs(1);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// A board that has tasks waiting or running.
#[derive(Default)]
struct BusyBoard {
    at: At<BoardState>,
    /// A command that assigns its tasks is in flight.
    is_assigning: bool,
}

/// This node's workers, and the latest state of each board that has work.
#[derive(Default)]
pub struct Roster {
    /// By worker id.
    members: BTreeMap<String, Member>,
    boards: BTreeMap<StreamName, BusyBoard>,
    connection_count: u64,
    /// Boards take turns at being first to fill a free slot.
    first_board: usize,
    /// The highest `seq` observed for each board. States come from both actors and cached copies, so they can
    /// arrive out of order.
    shown_seqs: BTreeMap<StreamName, u64>,
    workers_elsewhere: Option<(Vec<Worker>, Instant)>,
    /// Set once a worker has connected to this node.
    pub is_in_use: bool,
    /// Set once the gateway has begun to shut down.
    pub is_stopping: bool,
}

impl Roster {
    pub fn observe(&mut self, dispatcher: &Arc<Dispatcher>, stream: &StreamName, at: At<BoardState>) {
        if at.seq == 0 {
            // It is purged, or was never there.
            self.shown_seqs.remove(stream);
        } else if self.shown_seqs.get(stream).is_some_and(|shown| at.seq < *shown) {
            return;
        } else {
            self.shown_seqs.insert(stream.clone(), at.seq);
        }
        let board = self.boards.entry(stream.clone()).or_default();
        let earlier = std::mem::replace(&mut board.at, at.clone());
        for lease in at.state.leases_changed_since(&earlier.state) {
            if let Some(member) = self.members.get_mut(&lease.worker_id) {
                member.reconcile(dispatcher, (stream.clone(), lease.id), &at, false);
            }
        }
        self.fill(dispatcher, stream);
    }

    /// Asks a board for as many runs as there are slots for. One request is in flight at a time.
    fn fill(&mut self, dispatcher: &Arc<Dispatcher>, stream: &StreamName) {
        let Some(board) = self.boards.get_mut(stream) else { return };
        if board.is_assigning {
            return;
        }
        if !board.at.state.has_work() {
            self.boards.remove(stream);
            return;
        }
        let mut vacancies: Vec<_> = self.members.values().filter_map(Member::vacancy).collect();
        if vacancies.is_empty() || self.is_stopping {
            return;
        }
        let assignments = board.at.state.plan(&mut vacancies);
        if assignments.is_empty() {
            return;
        }
        board.is_assigning = true;
        let workers: Vec<_> = assignments.iter().map(|assignment| assignment.worker.clone()).collect();
        for worker in &workers {
            if let Some(member) = self.members.get_mut(&worker.id) {
                member.reserved += 1;
            }
        }
        let assigned =
            dispatcher.boards.actors.submit_own(stream, vec![Request::plain(Command::Assign(assignments))]);
        dispatcher.tasks.spawn(after_assigning(dispatcher.clone(), stream.clone(), workers, assigned));
    }

    fn fill_all(&mut self, dispatcher: &Arc<Dispatcher>) {
        let mut streams: Vec<_> = self.boards.keys().cloned().collect();
        self.first_board = (self.first_board + 1) % streams.len().max(1);
        streams.rotate_left(self.first_board);
        for stream in &streams {
            self.fill(dispatcher, stream);
        }
    }

    /// Adds a worker in place of any earlier connection of its own, and returns the new connection's number.
    pub fn join(
        &mut self,
        dispatcher: &Arc<Dispatcher>,
        worker: Worker,
        held_runs: Vec<HeldRun>,
        process: Option<WorkerProcess>,
        instructions: mpsc::UnboundedSender<Instruction>,
    ) -> Result<u64> {
        let reserved = self.members.remove(&worker.id).map_or(0, |earlier| earlier.reserved);
        if self.members.len() >= WORKERS {
            return Err(Error::new(
                Reason::Overloaded,
                format!("the gateway has its limit of {WORKERS} workers"),
            ));
        }
        self.connection_count += 1;
        let mut member = Member {
            slots: worker.slots as usize,
            worker: Arc::new(worker),
            instructions: Some(instructions),
            connection_number: self.connection_count,
            reserved,
            runs: BTreeMap::new(),
            process,
        };
        for HeldRun { run_token, steering_seq } in held_runs {
            let Some(run) = dispatcher.signer.open(&run_token) else {
                let reason = "this gateway does not know its token".to_owned();
                member.instruct(Instruction::Revoke(Revocation { run_token, reason }));
                continue;
            };
            let key = (StreamName::board(&run.task.board)?, run.lease_id);
            member.runs.insert(key, KnownRun { run_token, steering_seq, knows_it_is_over: false });
        }
        self.reconcile_all(dispatcher, &mut member);
        self.members.insert(member.worker.id.clone(), member);
        self.fill_all(dispatcher);
        Ok(self.connection_count)
    }

    /// Compares the runs that a worker says it has with the leases that the boards say it has.
    fn reconcile_all(&self, dispatcher: &Dispatcher, member: &mut Member) {
        let mut keys: Vec<_> = member.runs.keys().cloned().collect();
        for (stream, lease_ids) in self.leases_of(&member.worker.id) {
            let leased = lease_ids.iter().map(|id| (stream.clone(), *id));
            keys.extend(leased.filter(|key| !member.runs.contains_key(key)));
            dispatcher.boards.actors.tell(&stream, Request::plain(Command::Renew { lease_ids }));
        }
        // A board that is not busy has no leases.
        let idle = At::default();
        for key in keys {
            let at = self.boards.get(&key.0).map_or(&idle, |board| &board.at);
            member.reconcile(dispatcher, key, at, true);
        }
    }

    /// The ids of the worker's leases, by board, as the boards have them.
    fn leases_of(&self, worker_id: &str) -> Vec<(StreamName, Vec<u64>)> {
        let mut all = Vec::new();
        for (stream, board) in &self.boards {
            let own = board.at.state.leases().filter(|lease| lease.worker_id == worker_id);
            let ids: Vec<_> = own.map(|lease| lease.id).collect();
            if !ids.is_empty() {
                all.push((stream.clone(), ids));
            }
        }
        all
    }

    /// `None` if the worker has connected again since.
    fn member_on(&mut self, worker_id: &str, connection_number: u64) -> Option<&mut Member> {
        self.members.get_mut(worker_id).filter(|member| member.connection_number == connection_number)
    }

    /// A closed connection does not show that a worker has stopped, and two runs of a task must never be
    /// live at once. So its leases are left to expire, unless its process is seen to have ended.
    pub fn leave(&mut self, dispatcher: &Arc<Dispatcher>, worker_id: &str, connection_number: u64) {
        let Some(member) = self.member_on(worker_id, connection_number) else { return };
        member.instructions = None;
        dispatcher.tasks.spawn(after_leaving(
            dispatcher.clone(),
            worker_id.to_owned(),
            connection_number,
            member.process,
        ));
    }

    /// Whether the worker is still disconnected, and has a lease or may be about to get one.
    fn is_missed(&mut self, worker_id: &str, connection_number: u64) -> bool {
        let Some(member) = self.member_on(worker_id, connection_number) else { return false };
        member.reserved > 0 || !self.leases_of(worker_id).is_empty()
    }

    pub fn resize(&mut self, dispatcher: &Arc<Dispatcher>, worker_id: &str, slots: u32) {
        if let Some(member) = self.members.get_mut(worker_id) {
            member.slots = slots as usize;
        }
        self.fill_all(dispatcher);
    }

    /// The tokens of the worker's runs that still have their leases, by board and lease id.
    pub fn leased(&self, worker_id: &str) -> BTreeMap<StreamName, BTreeMap<u64, String>> {
        let mut leased = BTreeMap::<_, BTreeMap<_, _>>::new();
        let Some(member) = self.members.get(worker_id) else { return leased };
        for ((stream, id), known) in &member.runs {
            if self.lease(worker_id, stream, *id).is_some() {
                leased.entry(stream.clone()).or_default().insert(*id, known.run_token.clone());
            }
        }
        leased
    }

    pub fn lease(&self, worker_id: &str, stream: &StreamName, id: u64) -> Option<&Arc<Lease>> {
        self.boards.get(stream)?.at.state.lease_by_id(id).filter(|lease| lease.worker_id == worker_id)
    }

    pub fn note_verdict(&mut self, worker_id: &str, stream: &StreamName, lease_id: u64) {
        if let Some(member) = self.members.get_mut(worker_id)
            && let Some(known) = member.runs.get_mut(&(stream.clone(), lease_id))
        {
            known.knows_it_is_over = true;
        }
    }

    /// Frees the slots of runs whose verdicts are durable, and offers them to the boards.
    pub fn free_slots(
        &mut self,
        dispatcher: &Arc<Dispatcher>,
        worker_id: &str,
        stream: &StreamName,
        lease_ids: &[u64],
    ) {
        if let Some(member) = self.members.get_mut(worker_id) {
            for id in lease_ids {
                member.runs.remove(&(stream.clone(), *id));
            }
        }
        self.fill_all(dispatcher);
    }

    pub fn note_workers_elsewhere(&mut self, workers: Vec<Worker>) {
        self.workers_elsewhere = Some((workers, Instant::now()));
    }

    /// The connected workers, with those that other nodes had a moment ago.
    pub fn connected(&self) -> impl Iterator<Item = &Worker> {
        let elsewhere = match &self.workers_elsewhere {
            Some((workers, seen_at)) if seen_at.elapsed() < WORKERS_ELSEWHERE_COUNT_FOR => &workers[..],
            _ => &[],
        };
        let own = self.members.values().filter(|member| member.is_connected());
        own.map(|member| &*member.worker).chain(elsewhere)
    }

    /// This node's connected workers, with their slots as they are now.
    pub fn describe(&self) -> Vec<Worker> {
        let describe = |member: &Member| Worker {
            slots: member.slots as u32,
            busy_slots: member.runs.len() as u32,
            ..Worker::clone(&member.worker)
        };
        self.members.values().filter(|member| member.is_connected()).map(describe).collect()
    }
}

/// Gives back the slots that were reserved for an assignment, once that has been decided.
async fn after_assigning(
    dispatcher: Arc<Dispatcher>,
    stream: StreamName,
    workers: Vec<Arc<Worker>>,
    assigned: Pending,
) {
    if assigned.last().await.is_err() {
        tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
    }
    let mut roster = dispatcher.roster.lock();
    for worker in workers {
        if let Some(member) = roster.members.get_mut(&worker.id) {
            member.reserved = member.reserved.saturating_sub(1);
        }
    }
    if let Some(board) = roster.boards.get_mut(&stream) {
        board.is_assigning = false;
    }
    roster.fill_all(&dispatcher);
}

/// Takes a worker that has left off the roster, and gives its tasks back early if it is dead.
async fn after_leaving(
    dispatcher: Arc<Dispatcher>,
    worker_id: String,
    connection_number: u64,
    process: Option<WorkerProcess>,
) {
    let mut is_dead = false;
    while let Some(process) = process
        && !is_dead
        && dispatcher.roster.lock().is_missed(&worker_id, connection_number)
    {
        tokio::time::sleep(LOOK_EVERY).await;
        is_dead = process.has_ended();
    }
    if is_dead {
        let grace =
            Duration::from_millis(dispatcher.settings.get().duration_ms(Setting::WORKER_GRACE).into());
        tokio::time::sleep(grace.max(ORPHAN_GRACE + STOPPING_MARGIN)).await;
    }
    let mut roster = dispatcher.roster.lock();
    if roster.is_stopping || roster.member_on(&worker_id, connection_number).is_none() {
        return;
    }
    roster.members.remove(&worker_id);
    if !is_dead {
        return;
    }
    for (stream, _) in roster.leases_of(&worker_id) {
        // If this fails, the leases expire in their own time.
        dispatcher
            .boards
            .actors
            .tell(&stream, Request::plain(Command::Abandon { worker_id: worker_id.clone() }));
    }
}
