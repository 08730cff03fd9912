//! The workers, the runs that each has been told of, and the boards that have work.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use runstead_domain::{
    board::{self, BoardState, Command, Vacancy},
    settings::Setting,
};
use runstead_proto::{Result, StreamName, limits::ORPHAN_GRACE, v1::*};
use tokio::{sync::mpsc, time::Instant};

use super::process::WorkerProcess;
use crate::{At, Request, Runtime, run_token};

const WORKERS: usize = 10_000;
/// How often the process of a worker that has left is looked for.
const LOOK_EVERY: Duration = Duration::from_millis(100);
/// For a dead worker's supervisors to notice, and for what they kill to go.
const STOPPING_MARGIN: Duration = Duration::from_secs(1);
const LATELY: Duration = Duration::from_secs(1);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// Something to tell a worker. It holds no text, so that one which does not read costs little.
pub enum Order {
    Assign { run_token: String, stream: StreamName, at: At<BoardState>, lease: Arc<Lease> },
    Steer { run_token: String, stream: StreamName, at: At<BoardState>, lease: Arc<Lease>, after_seq: u64 },
    Revoke(Revocation),
}

type RunKey = (StreamName, u64);

/// A run that takes up one of a worker's slots.
struct Held {
    run_token: String,
    steering_seq: u64,
    /// The worker needs no revocation: it has had one, or has sent its verdict.
    knows_it_is_over: bool,
}

struct Member {
    worker: Arc<Worker>,
    /// `None` while it is away.
    orders: Option<mpsc::UnboundedSender<Order>>,
    /// Tells this connection from the worker's earlier ones.
    seat: u64,
    slots: usize,
    /// Slots that a commit in flight may fill.
    reserved: usize,
    runs: BTreeMap<RunKey, Held>,
    /// Its process, if that is on this host.
    process: Option<WorkerProcess>,
}

struct Watched {
    at: At<BoardState>,
    is_assigning: bool,
}

#[derive(Default)]
pub struct Roster {
    members: BTreeMap<String, Member>,
    boards: BTreeMap<StreamName, Watched>,
    seat_count: u64,
    /// Boards take turns at being first to fill a free slot.
    turn: usize,
    /// The latest state of each board that was shown, since a mirror and an actor can cross.
    shown_seqs: BTreeMap<StreamName, u64>,
    pub(super) seen_elsewhere: Option<(Vec<Worker>, Instant)>,
    pub(super) is_in_use: bool,
    pub(super) is_stopping: bool,
}

impl Member {
    /// Tells the worker what it has yet to hear about one lease, which may have ended.
    fn reconcile(
        &mut self,
        runtime: &Runtime,
        stream: &StreamName,
        at: &At<BoardState>,
        lease_id: u64,
        is_hello: bool,
    ) {
        let Some(orders) = &self.orders else { return };
        let (key, lease) = (
            (stream.clone(), lease_id),
            at.state.lease_by_id(lease_id).filter(|lease| lease.worker_id == self.worker.id),
        );
        let open = lease
            .filter(|lease| board::is_open(lease))
            .and_then(|lease| Some((lease, at.state.task(&lease.task_id)?)));
        if let Some((lease, task)) = open {
            let held = self.runs.entry(key).or_insert_with(|| {
                let run_token = runtime.signer.sign(&run_token::scope(stream.id(), task, lease));
                runtime.metrics.assignments.inc();
                drop(orders.send(Order::Assign {
                    run_token: run_token.clone(),
                    stream: stream.clone(),
                    at: at.clone(),
                    lease: lease.clone(),
                }));
                // Its prompt has the comments so far.
                Held { run_token, steering_seq: lease.steering_seq, knows_it_is_over: false }
            });
            if held.steering_seq < lease.steering_seq {
                let after_seq = std::mem::replace(&mut held.steering_seq, lease.steering_seq);
                drop(orders.send(Order::Steer {
                    run_token: held.run_token.clone(),
                    stream: stream.clone(),
                    at: at.clone(),
                    lease: lease.clone(),
                    after_seq,
                }));
            }
        } else if let Some(held) = self.runs.get_mut(&key) {
            // A run that gave its own verdict may finish at its leisure only while it has its lease.
            let reason =
                lease.map_or_else(|| "its lease has ended".to_owned(), |lease| lease.revocation.clone());
            if !held.knows_it_is_over {
                held.knows_it_is_over = !reason.is_empty();
                drop(orders.send(Order::Revoke(Revocation { run_token: held.run_token.clone(), reason })));
            }
        } else if lease.is_some() && (is_hello || runtime.log.shards().is_none()) {
            // It ended before the worker heard of it. With several nodes only a hello shows that, since
            // the worker may have moved to another.
            drop(runtime.tell::<BoardState>(stream, Request::plain(Command::Expire { lease_id })));
        }
    }

    fn vacancy(&self) -> Option<Vacancy> {
        let free_slots = self.slots.saturating_sub(self.runs.len() + self.reserved);
        (free_slots > 0 && self.orders.is_some()).then(|| Vacancy { worker: self.worker.clone(), free_slots })
    }
}

/// Takes a worker that has left off the roster, and gives its tasks back early if it is dead.
async fn see_off(runtime: Runtime, worker_id: String, seat: u64, process: Option<WorkerProcess>) {
    let mut is_dead = false;
    while let Some(process) = process
        && !is_dead
        && runtime.roster.lock().is_missed(&worker_id, seat)
    {
        tokio::time::sleep(LOOK_EVERY).await;
        is_dead = process.has_ended();
    }
    if is_dead {
        let grace = Duration::from_millis(runtime.settings().duration_ms(Setting::WORKER_GRACE).into());
        tokio::time::sleep(grace.max(ORPHAN_GRACE + STOPPING_MARGIN)).await;
    }
    let mut roster = runtime.roster.lock();
    if roster.is_stopping || roster.members.get(&worker_id).is_none_or(|member| member.seat != seat) {
        return;
    }
    roster.members.remove(&worker_id);
    if !is_dead {
        return;
    }
    for (stream, _) in roster.leases_of(&worker_id) {
        let abandon = Command::Abandon { worker_id: worker_id.clone() };
        // If this fails, the leases expire in their own time.
        drop(runtime.tell::<BoardState>(&stream, Request::plain(abandon)));
    }
}

impl Roster {
    pub fn observe(&mut self, runtime: &Runtime, stream: &StreamName, at: At<BoardState>) {
        match at.seq {
            // It is purged, or was never there.
            0 => drop(self.shown_seqs.remove(stream)),
            seq if self.shown_seqs.get(stream).is_some_and(|shown| seq < *shown) => return,
            seq => drop(self.shown_seqs.insert(stream.clone(), seq)),
        }
        let watched = self
            .boards
            .entry(stream.clone())
            .or_insert_with(|| Watched { at: At::default(), is_assigning: false });
        let earlier = std::mem::replace(&mut watched.at, at.clone());
        for lease in at.state.leases_changed_since(&earlier.state) {
            if let Some(member) = self.members.get_mut(&lease.worker_id) {
                member.reconcile(runtime, stream, &at, lease.id, false);
            }
        }
        self.fill(runtime, stream);
    }

    /// Asks a board for as many runs as there are slots for. One request is in flight at a time.
    fn fill(&mut self, runtime: &Runtime, stream: &StreamName) {
        let Some(watched) = self.boards.get_mut(stream).filter(|watched| !watched.is_assigning) else {
            return;
        };
        if !watched.at.state.has_work() {
            return drop(self.boards.remove(stream));
        }
        let mut vacancies: Vec<_> = self.members.values().filter_map(Member::vacancy).collect();
        let placements = if vacancies.is_empty() || self.is_stopping {
            Vec::new()
        } else {
            watched.at.state.plan(&mut vacancies)
        };
        if placements.is_empty() {
            return;
        }
        watched.is_assigning = true;
        let workers: Vec<_> = placements.iter().map(|placement| placement.worker.clone()).collect();
        self.each_of(&workers, |member| member.reserved += 1);
        let assigned = runtime.tell::<BoardState>(stream, Request::plain(Command::Assign(placements)));
        let (runtime, stream) = (runtime.clone(), stream.clone());
        runtime.clone().spawn(async move {
            if !assigned.await.is_ok_and(|outcomes| outcomes.iter().all(Result::is_ok)) {
                tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
            }
            let mut roster = runtime.roster.lock();
            roster.each_of(&workers, |member| member.reserved = member.reserved.saturating_sub(1));
            roster.boards.entry(stream).and_modify(|watched| watched.is_assigning = false);
            roster.fill_all(&runtime);
        });
    }

    fn each_of(&mut self, workers: &[Arc<Worker>], change: impl Fn(&mut Member)) {
        for worker in workers {
            self.members.get_mut(&worker.id).map(&change);
        }
    }

    fn fill_all(&mut self, runtime: &Runtime) {
        let mut streams: Vec<_> = self.boards.keys().cloned().collect();
        self.turn = (self.turn + 1) % streams.len().max(1);
        streams.rotate_left(self.turn);
        streams.iter().for_each(|stream| self.fill(runtime, stream));
    }

    /// Seats a worker in place of any earlier connection of its own, and gives the seat's number.
    pub(super) fn join(
        &mut self,
        runtime: &Runtime,
        worker: Worker,
        held: Vec<HeldRun>,
        process: Option<WorkerProcess>,
        orders: mpsc::UnboundedSender<Order>,
    ) -> Result<u64> {
        let reserved = self.members.remove(&worker.id).map_or(0, |earlier| earlier.reserved);
        if self.members.len() >= WORKERS {
            return Err(Error::new(
                Reason::Overloaded,
                format!("the gateway has its limit of {WORKERS} workers"),
            ));
        }
        let mut runs = BTreeMap::new();
        for HeldRun { run_token, steering_seq } in held {
            match runtime.signer.open(&run_token) {
                Some(scope) => {
                    let key = (StreamName::board(&scope.task.board)?, scope.lease_id);
                    runs.insert(key, Held { run_token, steering_seq, knows_it_is_over: false });
                }
                None => drop(orders.send(Order::Revoke(Revocation {
                    run_token,
                    reason: "this gateway does not know its token".to_owned(),
                }))),
            }
        }
        self.seat_count += 1;
        let (slots, mut keys) = (worker.slots as usize, Vec::from_iter(runs.keys().cloned()));
        let mut member = Member {
            worker: Arc::new(worker),
            orders: Some(orders),
            seat: self.seat_count,
            slots,
            reserved,
            runs,
            process,
        };
        for (stream, lease_ids) in self.leases_of(&member.worker.id) {
            keys.extend(
                lease_ids.iter().map(|id| (stream.clone(), *id)).filter(|key| !member.runs.contains_key(key)),
            );
            drop(runtime.tell::<BoardState>(&stream, Request::plain(Command::Renew { lease_ids })));
        }
        for (stream, lease_id) in keys {
            let at = self.boards.get(&stream).map(|watched| watched.at.clone()).unwrap_or_default();
            member.reconcile(runtime, &stream, &at, lease_id, true);
        }
        self.members.insert(member.worker.id.clone(), member);
        self.fill_all(runtime);
        Ok(self.seat_count)
    }

    fn leases_of(&self, worker_id: &str) -> Vec<(StreamName, Vec<u64>)> {
        let own = |watched: &Watched| {
            watched
                .at
                .state
                .leases()
                .filter(|lease| lease.worker_id == worker_id)
                .map(|lease| lease.id)
                .collect()
        };
        let all = self.boards.iter().map(|(stream, watched)| (stream.clone(), own(watched)));
        all.filter(|(_, ids): &(_, Vec<u64>)| !ids.is_empty()).collect()
    }

    /// A closed connection does not show that a worker has stopped, and two runs of a task must never be
    /// live at once. So its leases are left to expire, unless its process is seen to have ended.
    pub(super) fn leave(&mut self, runtime: &Runtime, worker_id: &str, seat: u64) {
        let Some(member) = self.members.get_mut(worker_id).filter(|member| member.seat == seat) else {
            return;
        };
        member.orders = None;
        runtime.spawn(see_off(runtime.clone(), worker_id.to_owned(), seat, member.process));
    }

    /// Whether the worker has neither returned nor lost all its leases.
    fn is_missed(&self, worker_id: &str, seat: u64) -> bool {
        let Some(member) = self.members.get(worker_id).filter(|member| member.seat == seat) else {
            return false;
        };
        member.reserved > 0 || !self.leases_of(worker_id).is_empty()
    }

    pub(super) fn resize(&mut self, runtime: &Runtime, worker_id: &str, slots: u32) {
        self.members.entry(worker_id.to_owned()).and_modify(|member| member.slots = slots as usize);
        self.fill_all(runtime);
    }

    /// The worker's runs that still have their leases, by board, as lease ids and tokens.
    pub(super) fn leased(&self, worker_id: &str) -> BTreeMap<StreamName, Vec<(u64, String)>> {
        let mut leased = BTreeMap::<_, Vec<_>>::new();
        for ((stream, id), held) in self.members.get(worker_id).into_iter().flat_map(|member| &member.runs) {
            if self.lease(worker_id, stream, *id).is_some() {
                leased.entry(stream.clone()).or_default().push((*id, held.run_token.clone()));
            }
        }
        leased
    }

    pub(super) fn lease(&self, worker_id: &str, stream: &StreamName, id: u64) -> Option<&Arc<Lease>> {
        self.boards.get(stream)?.at.state.lease_by_id(id).filter(|lease| lease.worker_id == worker_id)
    }

    pub(super) fn hear_verdict(&mut self, worker_id: &str, key: &RunKey) {
        if let Some(held) = self.members.get_mut(worker_id).and_then(|member| member.runs.get_mut(key)) {
            held.knows_it_is_over = true;
        }
    }

    /// Frees the slots of runs whose verdicts are durable.
    pub(super) fn release(&mut self, runtime: &Runtime, worker_id: &str, keys: impl Iterator<Item = RunKey>) {
        if let Some(member) = self.members.get_mut(worker_id) {
            keys.for_each(|key| drop(member.runs.remove(&key)));
        }
        self.fill_all(runtime);
    }

    /// With those that other nodes had a moment ago.
    pub fn connected(&self) -> impl Iterator<Item = &Worker> {
        let elsewhere = self
            .seen_elsewhere
            .iter()
            .filter(|(_, time)| time.elapsed() < LATELY)
            .flat_map(|(workers, _)| workers);
        self.members
            .values()
            .filter(|member| member.orders.is_some())
            .map(|member| &*member.worker)
            .chain(elsewhere)
    }

    /// The connected workers, with their slots as they are now.
    pub fn describe(&self) -> impl Iterator<Item = Worker> {
        let describe = |member: &Member| Worker {
            slots: member.slots as u32,
            busy_slots: member.runs.len() as u32,
            ..Worker::clone(&member.worker)
        };
        self.members.values().filter(|member| member.orders.is_some()).map(describe)
    }
}
