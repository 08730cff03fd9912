//! The rules of a kanban board: its state, and how the engine drives it. `command` lists what can be done.
//!
//! The state holds only the unfinished tasks. A finished task is a cold row, which is a value that
//! stays in the store until a command asks for it. Long text stays in the log's records. Every index
//! is a persistent map, so a reader's copy of a large board costs nothing.

mod abandoned;
mod apply;
mod attachments;
mod command;
mod config;
mod create;
mod draft;
mod edit;
mod explain;
mod import;
mod index;
pub mod keys;
mod links;
mod moves;
mod owned;
mod placement;
mod prompt;
mod queue;
mod restored;
mod runs;
mod table;
mod verdicts;

use std::sync::Arc;

pub use command::Command;
pub use config::require_active;
pub(crate) use config::require_ordinary;
pub(crate) use create::tenant_for;
use draft::Draft;
pub use explain::no_worker;
use imbl::{OrdMap, ordmap::DiffItem};
pub use index::{Rank, WaitingSince};
pub use prompt::{Briefing, ParentWork};
pub use queue::{Assignment, Vacancy, checked_offer};
pub use runs::session_id;
use runstead_proto::{DEFAULT_BOARD, Result, StreamName, is_system_board, time::Micros, v1::*, word};

use crate::{
    Caller, Changes, Context, Decision, Effect, Kind, Liveness, Need, RunScope, Stamp, Undelivered,
    outbox::Outbox,
};

/// A board's settings, its unfinished tasks, and the leases of their runs.
#[derive(Clone, Default, PartialEq, Debug)]
pub struct BoardState {
    /// `None` until the board's first record. The default and system boards are usable before that.
    board: Option<Board>,
    totals: BoardTotals,
    tasks: OrdMap<Arc<str>, Arc<Task>>,
    leases: OrdMap<u64, Arc<Lease>>,
    index: index::Index,
    outbox: Outbox,
}

impl BoardState {
    pub fn board(&self, stream: &StreamName) -> Board {
        self.board.clone().unwrap_or_else(|| config::new_board(stream.id(), None))
    }

    pub fn summary(&self, stream: &StreamName, seq: u64) -> BoardSummary {
        let count = |status| match status {
            TaskStatus::Done => self.totals.done_count,
            TaskStatus::Archived => self.totals.archived_count,
            _ => self.index.count(status),
        };
        let counts = TaskStatus::ALL.map(|status| (word(status), count(status))).into();
        BoardSummary { board: Some(self.board(stream)), counts, seq }
    }

    /// An unfinished task.
    pub fn task(&self, id: &str) -> Option<&Arc<Task>> {
        self.tasks.get(id)
    }

    /// The unfinished tasks from this id on.
    pub fn tasks_from(&self, id: &str) -> impl Iterator<Item = &Arc<Task>> + use<'_> {
        self.tasks.range(Arc::<str>::from(id)..).map(|(_, task)| task)
    }

    pub fn leases(&self) -> impl Iterator<Item = &Arc<Lease>> {
        self.leases.values()
    }

    /// The leases that began, changed or ended since an earlier state. Unchanged leases cost no time.
    pub fn leases_changed_since<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = &'a Arc<Lease>> {
        earlier.leases.diff(&self.leases).map(|change| match change {
            DiffItem::Add(_, lease)
            | DiffItem::Remove(_, lease)
            | DiffItem::Update { new: (_, lease), .. } => lease,
        })
    }

    pub fn lease_by_id(&self, id: u64) -> Option<&Arc<Lease>> {
        self.leases.get(&id)
    }

    pub fn lease_of(&self, task: &Task) -> Option<&Arc<Lease>> {
        self.leases.get(&records(task).claim)
    }

    /// Refuses a run's token once its run has ended.
    pub fn require_running(&self, run: &RunScope) -> Result<&Arc<Lease>> {
        let lease = self.leases.get(&run.lease_id).filter(|lease| lease.task_id == run.task.id);
        let why = match lease {
            Some(lease) if is_open(lease) => return Ok(lease),
            Some(lease) if !lease.revocation.is_empty() => format!(" ({})", lease.revocation),
            _ => String::new(),
        };
        let message = format!("this token's run of {} is over{why}; stop working on it", run.task.id);
        Err(Error::new(Reason::RunOver, message).with_value(&run.task.id))
    }

    /// Refuses a run's token once the run has ended, unless `token_use` lets the method be called for longer:
    /// after the run's own verdict, or until its worker has stopped it.
    pub fn admit_run(&self, run: &RunScope, token_use: RunTokenUse) -> Result<()> {
        // A run that has ended keeps its lease until its worker has stopped it.
        let lease = self.leases.get(&run.lease_id).filter(|lease| lease.task_id == run.task.id);
        let may_have_ended = match token_use {
            RunTokenUse::Unspecified | RunTokenUse::BoardDecides => false,
            RunTokenUse::AfterOwnVerdict => lease.is_some_and(|lease| lease.revocation.is_empty()),
            RunTokenUse::UntilWorkerStops => lease.is_some(),
        };
        if !may_have_ended {
            self.require_running(run)?;
        }
        Ok(())
    }

    /// Refuses a board that does not exist, or that the caller may not see. A caller who sees only some of
    /// its tasks passes.
    pub fn require_visible(&self, stream: &StreamName, caller: &Caller) -> Result<()> {
        let needs_no_creating = stream.id() == DEFAULT_BOARD || is_system_board(stream.id());
        if caller.sees_board(stream.id()) && (self.board.is_some() || needs_no_creating) {
            Ok(())
        } else {
            Err(Error::not_found("board", stream.id()))
        }
    }
}

/// The `seq`s of the log records that hold the task's text and history. A new task has none, so all are 0.
pub fn records(task: &Task) -> TaskRecords {
    task.records.unwrap_or_default()
}

/// Whether the lease's run is still in progress. A lease outlasts its run until the worker confirms that the
/// run has stopped.
pub fn is_open(lease: &Lease) -> bool {
    lease.run.as_ref().is_some_and(|run| run.outcome() == RunOutcome::Unspecified)
}

/// The scope of the blobs that a board's tasks refer to.
pub fn blob_scope(board_id: &str) -> String {
    format!("board/{board_id}")
}

fn require_whole_board(caller: &Caller, to_do: &str) -> Result<()> {
    if caller.sees_every_task() {
        return Ok(());
    }
    let message =
        format!("token {:?} sees only some of a board's tasks, so it cannot {to_do}", caller.author.name);
    Err(Error::denied(message))
}

fn board_event(event: &Event) -> Option<&BoardEvent> {
    match event.kind.as_ref()? {
        event::Kind::Board(event) => Some(event),
        _ => None,
    }
}

impl Kind for BoardState {
    const ROW_VERSION: u32 = 1;
    type Command = Command;
    type Work = Undelivered;
    type Settings = crate::settings::Settings;

    fn admit(&self, stream: &StreamName, caller: &Caller, command: Option<&Command>) -> Result<()> {
        match command {
            Some(Command::CreateBoard(_)) if caller.sees_board(stream.id()) => Ok(()),
            Some(_) => self.require_visible(stream, caller),
            None => {
                self.require_visible(stream, caller)?;
                require_whole_board(caller, "read its stream")
            }
        }
    }

    /// Executes the command on a draft that is thrown away, to learn which cold rows it reads.
    fn needs(&self, command: &Command, context: &Context) -> Vec<Need> {
        if let Command::Assign(_)
        | Command::Renew { .. }
        | Command::Abandon { .. }
        | Command::Expire { .. }
        | Command::Wake
        | Command::HoldAfterRestore
        | Command::CreateOwnedTask { .. }
        | Command::Delivered(_) = command
        {
            return Vec::new();
        }
        let mut draft = Draft::new(self, context);
        // The command may fail only because a row has not been looked up yet. `decide` reports real failures.
        draft.execute(command.clone()).ok();
        draft.into_needs()
    }

    fn decide(&self, command: Command, context: &Context) -> Result<Decision> {
        let mut draft = Draft::new(self, context);
        let outcome = draft.execute(command);
        draft.into_decision(outcome)
    }

    fn check(&self, _: &StreamName, event: &Event) -> Result<(), String> {
        use board_event::Kind::{BoardSaved, Delivered, LeaseReleased};
        let Some(BoardEvent { kind: Some(kind), task, .. }) = board_event(event) else {
            return Err("its event is not one that this version knows for a board".to_owned());
        };
        let is_about_task = !matches!(kind, BoardSaved(_) | LeaseReleased(_) | Delivered(_));
        if is_about_task && task.is_none() {
            return Err("its event lacks its task".to_owned());
        }
        Ok(())
    }

    fn apply(&mut self, event: &Event, stamp: &Stamp, changes: &mut Changes) {
        if let Some(event) = board_event(event) {
            self.apply_event(event, stamp, changes);
        }
    }

    fn rows(&self) -> Vec<Row> {
        self.all_rows()
    }

    fn from_rows(rows: Vec<Row>) -> Self {
        Self::with_rows(rows)
    }

    fn blob_scope(&self) -> String {
        blob_scope(self.board.as_ref().map_or(DEFAULT_BOARD, |board| &board.id))
    }

    fn timer(&self) -> Option<(Micros, Command)> {
        self.index.timers.get_min().map(|(time, _)| (*time, Command::Wake))
    }

    fn lease_ids(&self) -> Vec<u64> {
        self.leases.keys().copied().collect()
    }

    fn lease(&self, lease_id: u64) -> Option<Liveness<Command>> {
        let period_micros = Micros::from(self.leases.get(&lease_id)?.lease_ms) * 1000;
        Some(Liveness { period_micros, on_expiry: Command::Expire { lease_id } })
    }

    fn effects(&self) -> Vec<Effect<Undelivered>> {
        self.outbox.effects().collect()
    }
}

#[cfg(test)]
mod tests;
