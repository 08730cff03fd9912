//! Handing tasks to workers.
//!
//! The `roster` is shown each durable state of each board. It tells workers what their leases now
//! say, and asks boards to fill their free slots. It holds nothing that a restart could lose: a
//! worker's `connection` begins with the runs that it has, and the boards know the rest.
//!
//! Each node has a roster of its own workers. A board checks every assignment, so they need not agree.

mod connection;
mod member;
mod output;
mod process;
mod roster;
mod service;
mod verdicts;

use std::{cmp::Reverse, sync::Arc};

use borsh::{BorshDeserialize, BorshSerialize};
use parking_lot::Mutex;
use prometheus_client::{
    metrics::{counter::Counter, gauge::Gauge},
    registry::Registry,
};
use roster::Roster;
use runstead_domain::{
    Caller,
    board::{self, BoardState},
};
use runstead_engine::{At, Cluster, Tasks, cluster::NodeRequest, records};
use runstead_proto::{Result, StreamName, time::micros, v1::*};
use runstead_views::CurrentSettings;
pub use service::WorkerService;
use tokio::sync::OnceCell;

use crate::{boards::Boards, run_token::Signer};

/// Asks a node for the workers that are connected to it.
#[derive(BorshSerialize, BorshDeserialize)]
pub struct ListWorkers;

impl NodeRequest for ListWorkers {
    const NAME: &'static str = "list workers";
    type Answer = Vec<Worker>;
}

/// Matches this node's workers with the boards' waiting tasks.
pub struct Dispatcher {
    boards: Boards,
    signer: Signer,
    settings: CurrentSettings,
    cluster: Cluster,
    tasks: Tasks,
    roster: Mutex<Roster>,
    /// Set once every board has been shown to the roster.
    boards_observed: OnceCell<()>,
    worker_count: Gauge,
    assignment_count: Counter,
}

impl Dispatcher {
    pub fn new(
        boards: Boards,
        signer: Signer,
        settings: CurrentSettings,
        cluster: Cluster,
        tasks: Tasks,
    ) -> Arc<Self> {
        Arc::new(Self {
            boards,
            signer,
            settings,
            cluster,
            tasks,
            roster: Mutex::default(),
            boards_observed: OnceCell::new(),
            worker_count: Gauge::default(),
            assignment_count: Counter::default(),
        })
    }

    pub fn register_metrics(&self, registry: &mut Registry) {
        registry.register("workers", "Workers that are connected", self.worker_count.clone());
        registry.register("assignments", "Runs sent to workers", self.assignment_count.clone());
    }

    /// Takes a durable state of a board.
    pub fn observe(self: &Arc<Self>, stream: &StreamName, at: At<BoardState>) {
        self.roster.lock().observe(self, stream, at);
    }

    /// Passes every board's state to the roster. Queued tasks do not make a board due, so after a restart
    /// nothing else would load it.
    pub async fn observe_every_board(self: &Arc<Self>) -> Result<()> {
        self.roster.lock().is_in_use = true;
        for stream in records::streams_under(&*self.boards.log, "board/").await? {
            self.observe_board(stream.id()).await?;
        }
        Ok(())
    }

    /// Shows the roster a board as it is now. One that is purged or damaged has no work to give.
    pub async fn observe_board(self: &Arc<Self>, id: &str) -> Result<()> {
        match self.boards.read(&Caller::system(), id).await {
            Ok(board) if board.at.seq > 0 => self.observe(&board.stream, board.at),
            Err(error) if error.is_transient() => return Err(error),
            _ => {}
        }
        Ok(())
    }

    /// Whether a worker has ever connected to this node. Until then, it need not follow other nodes' boards.
    pub fn has_had_workers(&self) -> bool {
        self.roster.lock().is_in_use
    }

    pub fn own_workers(&self) -> Vec<Worker> {
        self.roster.lock().describe()
    }

    /// The workers of every node that answers, by id.
    pub async fn workers(&self) -> Vec<Worker> {
        let mut all = self.cluster.ask_others(&ListWorkers).await.concat();
        self.roster.lock().note_workers_elsewhere(all.clone());
        all.extend(self.own_workers());
        // One that has moved is still known to its last node for a while, so its latest connection counts.
        all.sort_by_cached_key(|worker| (worker.id.clone(), Reverse(micros(worker.connected_at))));
        all.dedup_by(|later, first| later.id == first.id);
        all
    }

    /// Returns a warning if none of the connected workers could ever take this new task.
    pub async fn warning_for(&self, stream: &StreamName, task: &Task) -> Option<Obstacle> {
        if task.status() == TaskStatus::Triage {
            return None;
        }
        let warning = board::no_worker(stream.id(), task, self.roster.lock().connected())?;
        if !self.cluster.is_shared() {
            return Some(warning);
        }
        board::no_worker(stream.id(), task, self.workers().await.iter())
    }
}
