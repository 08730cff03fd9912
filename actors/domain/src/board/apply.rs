//! Applying a board's events to its state and its cold rows, and converting that state to and from rows. A
//! cold row stays in the store, and is read only when a command needs it.

use std::sync::Arc;

use bytes::Bytes;
use prost::Message as _;
use runstead_proto::{
    prefix,
    v1::{board_event::Kind as Happened, row::Value, *},
};

use super::{BoardState, keys, records};
use crate::{Changes, Stamp, row, validate::one_line};

/// The limit on the title, and on the summary, in the one-line record of a completed task.
const GIST_BYTES: usize = 300;

fn task_key(id: &str) -> String {
    format!("task/{id}")
}

fn lease_key(id: u64) -> String {
    format!("lease/{id}")
}

fn task_row(task: &Task) -> Row {
    row(task_key(&task.id), Value::Task(Box::new(task.clone())))
}

fn lease_row(lease: &Lease) -> Row {
    row(lease_key(lease.id), Value::Lease(lease.clone()))
}

fn board_row(board: &Board) -> Row {
    row("board", Value::Board(board.clone()))
}

impl BoardState {
    pub(super) fn apply_event(&mut self, event: &BoardEvent, stamp: &Stamp, changes: &mut Changes) {
        self.outbox.note(&event.tell, stamp.seq, changes);
        match (&event.kind, &event.task) {
            (Some(Happened::Delivered(delivery)), _) => self.outbox.clear(delivery, changes),
            (Some(Happened::BoardSaved(board)), _) => {
                changes.upsert(board_row(self.board.insert(board.clone())))
            }
            (Some(Happened::LeaseReleased(id)), _) => {
                // The task is indexed again, because without its lease it may be able to start.
                if let Some(lease) = self.drop_lease(*id, changes)
                    && let Some(task) = self.task(&lease.task_id).cloned()
                {
                    self.put(&task.id, Some(task.clone()));
                }
            }
            (Some(happened), Some(task)) => {
                self.apply_task_event(happened, event.from(), task, stamp, changes)
            }
            _ => {}
        }
    }

    /// `task` is the task after the event, and `from` is its status before.
    fn apply_task_event(
        &mut self,
        happened: &Happened,
        from: TaskStatus,
        task: &Task,
        stamp: &Stamp,
        changes: &mut Changes,
    ) {
        self.change_lease(happened, task, stamp, changes);
        store_cold_rows(happened, from, task, stamp, changes);
        let is_deleted = matches!(happened, Happened::Deleted(_));
        let to = if is_deleted { None } else { Some(task.status()) };
        self.update_totals(from, to, changes);
        if !is_deleted && !task.status().is_finished() {
            self.put(&task.id, Some(Arc::new(task.clone())));
            changes.upsert(task_row(task));
            return;
        }
        // A deleted task leaves an empty row, so that its id is never used again.
        let cold_row = if is_deleted { Vec::new() } else { task.encode_to_vec() };
        changes.store(keys::task(&task.id), cold_row);
        if self.tasks.contains_key(task.id.as_str()) {
            self.put(&task.id, None);
            changes.remove(task_key(&task.id));
        }
    }

    /// Creates, updates or removes the task's lease, as the event requires.
    fn change_lease(&mut self, happened: &Happened, task: &Task, stamp: &Stamp, changes: &mut Changes) {
        let current = || self.lease_of(task).map(|lease| Lease::clone(lease));
        let changed = match happened {
            Happened::Claimed(lease) => Some(lease.clone()),
            Happened::Heartbeat(note) => current().map(|lease| Lease { note: note.clone(), ..lease }),
            Happened::Commented(TaskCommented { comment: Some(Comment { steers_run: 1.., .. }), .. }) => {
                current().map(|lease| Lease { steering_seq: stamp.seq, ..lease })
            }
            // Completing or blocking a task that is not running also records the end of a run. The task may
            // still have the lease of an earlier run that has ended, and that lease must stay as it is.
            Happened::RunEnded(ended) => match current().filter(super::is_open) {
                Some(mut lease) if ended.keeps_lease => {
                    lease.run.get_or_insert_default().outcome =
                        ended.run.as_ref().map_or(0, |run| run.outcome);
                    Some(Lease { revocation: ended.revocation.clone(), ..lease })
                }
                Some(lease) => {
                    self.drop_lease(lease.id, changes);
                    None
                }
                None => None,
            },
            _ => None,
        };
        if let Some(lease) = changed {
            changes.upsert(lease_row(&lease));
            self.leases.insert(lease.id, Arc::new(lease));
        }
    }

    fn drop_lease(&mut self, id: u64, changes: &mut Changes) -> Option<Arc<Lease>> {
        let lease = self.leases.remove(&id)?;
        changes.remove(lease_key(id));
        Some(lease)
    }

    /// Counts a task's change of status. `to` is `None` for a task that is deleted.
    fn update_totals(&mut self, from: TaskStatus, to: Option<TaskStatus>, changes: &mut Changes) {
        let moved = |count: u64, status| {
            (count + u64::from(to == Some(status))).saturating_sub(u64::from(from == status))
        };
        let totals = BoardTotals {
            created_count: self.totals.created_count + u64::from(from == TaskStatus::Unspecified),
            done_count: moved(self.totals.done_count, TaskStatus::Done),
            archived_count: moved(self.totals.archived_count, TaskStatus::Archived),
        };
        if self.totals != totals {
            self.totals = totals;
            changes.upsert(self.totals_row());
        }
    }

    fn totals_row(&self) -> Row {
        row("totals", Value::BoardTotals(self.totals))
    }

    pub(super) fn all_rows(&self) -> Vec<Row> {
        let mut rows = Vec::from_iter(self.board.as_ref().map(board_row));
        if self.totals != BoardTotals::default() {
            rows.push(self.totals_row());
        }
        rows.extend(self.leases.values().map(|lease| lease_row(lease)));
        rows.extend(self.tasks.values().map(|task| task_row(task)));
        rows.extend(self.outbox.rows());
        rows
    }

    pub(super) fn with_rows(rows: Vec<Row>) -> Self {
        let mut state = Self::default();
        let mut tasks = Vec::new();
        for value in rows.into_iter().filter_map(|row| row.value) {
            match value {
                Value::Board(board) => state.board = Some(board),
                Value::BoardTotals(totals) => state.totals = totals,
                Value::Lease(lease) => {
                    state.leases.insert(lease.id, Arc::new(lease));
                }
                Value::Delivery(Delivery { target, seq }) => state.outbox.insert(&target, seq),
                Value::Task(task) => tasks.push(Arc::<Task>::from(task)),
                _ => {}
            }
        }
        // Tasks come last, because the index needs to know their leases.
        for task in tasks {
            state.put(&task.id, Some(task.clone()));
        }
        state
    }
}

/// Writes and removes the lookup rows that this event changes. The `keys` module describes each.
fn store_cold_rows(happened: &Happened, from: TaskStatus, task: &Task, stamp: &Stamp, changes: &mut Changes) {
    let id = || Bytes::copy_from_slice(task.id.as_bytes());
    if records(task).finished == stamp.seq {
        changes.store(keys::finished(stamp.seq), id());
    }
    // A task takes its idempotency key when it is created, and again when it leaves the archive.
    let was_keyless = matches!(from, TaskStatus::Unspecified | TaskStatus::Archived);
    if was_keyless && task.status() != TaskStatus::Archived && !task.key.is_empty() {
        changes.store(keys::idempotency(&task.tenant, &task.key), id());
    }
    match happened {
        Happened::Created(_) => {
            for parent in &task.parent_ids {
                changes.store(keys::link(parent, &task.id), id());
            }
        }
        Happened::Linked(parent) => changes.store(keys::link(parent, &task.id), id()),
        Happened::Unlinked(parent) => changes.keyed.push((keys::link(parent, &task.id), None)),
        Happened::Attached(attachment) => {
            changes.store(keys::attachment(&task.id, &attachment.name), attachment.encode_to_vec());
        }
        Happened::Detached(name) => changes.keyed.push((keys::attachment(&task.id, name), None)),
        Happened::RunEnded(RunEnded { run: Some(run), result, .. })
            if run.outcome() == RunOutcome::Completed && !task.is_owned() =>
        {
            let said = if run.summary.is_empty() { result } else { &run.summary };
            let gist = format!("{}: {}", prefix(&task.title, GIST_BYTES), one_line(prefix(said, GIST_BYTES)));
            let completion = keys::Completion { task_id: task.id.clone(), gist, time: run.ended_at };
            changes.store(keys::completion(task, stamp.seq), completion.encode_to_vec());
        }
        Happened::Deleted(_) => {
            changes.keyed.extend(task.parent_ids.iter().map(|parent| (keys::link(parent, &task.id), None)));
            changes.keyed.push((keys::completion(task, records(task).run), None));
        }
        _ => {}
    }
}
