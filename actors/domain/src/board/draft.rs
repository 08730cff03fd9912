//! The draft on which a board's command is executed. It collects the command's events, and answers lookups as
//! if those events had been applied. The other files of this module add the rules as its methods. Finished
//! tasks and attachments are cold rows, which stay in the store until a command asks for them.

use std::{borrow::Cow, cell::RefCell, collections::HashMap};

use bytes::Bytes;
use runstead_proto::{
    Result,
    time::{Timestamp, timestamp},
    v1::{board_event::Kind as Happened, *},
};

use super::{BoardState, config, keys, records};
use crate::{Context, Decision, Need};

pub(super) const TASK_ID_BYTES: usize = 64;

/// One command in progress on a board. It never changes `state`.
pub(super) struct Draft<'a> {
    pub state: &'a BoardState,
    pub context: &'a Context<'a>,
    pub board: Cow<'a, Board>,
    /// Whether a run that this command ends loses its lease at once. It is set when the lease's holder is
    /// known to have stopped, or is presumed dead.
    pub frees_lease: bool,
    /// Whether the command comes from the workflow or session that owns the task. That owner is then not
    /// notified of the command's events.
    pub is_by_owner: bool,
    /// The leases that this command begins or renews.
    pub renews: Vec<u64>,
    /// The keys of the attachments that this command has added (`true`) or removed (`false`).
    pub is_attached: HashMap<Vec<u8>, bool>,
    events: Vec<BoardEvent>,
    /// For each task that this command has changed, the index in `events` of its latest event.
    latest: HashMap<String, usize>,
    /// The cold rows and blobs that the command has asked for.
    needs: RefCell<Vec<Need>>,
    /// Set when a cold row could not be decoded, which fails the whole command.
    damage: RefCell<Option<Error>>,
}

impl<'a> Draft<'a> {
    pub fn new(state: &'a BoardState, context: &'a Context<'a>) -> Self {
        let unsaved = || Cow::Owned(config::new_board(context.stream.id(), Some(timestamp(context.now))));
        Self {
            state,
            context,
            board: state.board.as_ref().map_or_else(unsaved, Cow::Borrowed),
            frees_lease: false,
            is_by_owner: false,
            renews: Vec::new(),
            is_attached: HashMap::new(),
            events: Vec::new(),
            latest: HashMap::new(),
            needs: RefCell::default(),
            damage: RefCell::default(),
        }
    }

    /// The cold rows and blobs that the engine must look up before the command can be decided.
    pub fn into_needs(self) -> Vec<Need> {
        self.needs.into_inner()
    }

    /// Turns the draft, and what [`Self::execute`] returned, into the command's result.
    pub fn into_decision(self, outcome: Result<Vec<u8>>) -> Result<Decision> {
        if let Some(damage) = self.damage.into_inner() {
            return Err(damage);
        }
        let reply = outcome?;
        let wrap = |event| Event { kind: Some(event::Kind::Board(Box::new(event))), text: String::new() };
        let events = self.events.into_iter().map(wrap).collect();
        Ok(Decision { events, reply: reply.into(), renews: self.renews, ..Decision::default() })
    }

    pub fn now(&self) -> Option<Timestamp> {
        Some(timestamp(self.context.now))
    }

    pub fn is_by_person(&self) -> bool {
        self.context.caller.is_person()
    }

    pub fn is_by_own_run(&self, task: &Task) -> bool {
        self.context.caller.run().is_some_and(|run| run.task.id == task.id && run.task.board == self.board.id)
    }

    /// A row from the store. One that the engine has not looked up yet reads as absent, and is noted as
    /// needed, so that the engine fetches it and executes the command again.
    pub fn cold_row(&self, key: Vec<u8>) -> Option<&'a Bytes> {
        let found = self.context.found.rows.get(&key);
        if found.is_none() {
            self.needs.borrow_mut().push(Need::Row(key));
        }
        found
    }

    /// Returns the decoded value of a cold row. If it could not be decoded, the command will fail with that
    /// error.
    pub fn note_damage<T>(&self, decoded: Result<T>) -> Option<T> {
        match decoded {
            Ok(value) => Some(value),
            Err(error) => {
                self.damage.replace(Some(error));
                None
            }
        }
    }

    /// The size of one of the board's blobs. Like a cold row, it is absent until it has been looked up.
    pub fn blob_size(&self, sha256: &str) -> Option<u64> {
        let scope = super::blob_scope(&self.board.id);
        self.needs.borrow_mut().push(Need::Blob { scope, sha256: sha256.to_owned() });
        self.context.found.blob_sizes.get(sha256).copied()
    }

    pub fn newly_attached(&self) -> impl Iterator<Item = &Attachment> {
        self.events.iter().filter_map(|event| match &event.kind {
            Some(Happened::Attached(attachment)) => Some(attachment),
            _ => None,
        })
    }

    /// A task that this command has changed, or an unfinished one.
    fn in_memory(&self, id: &str) -> Option<&Task> {
        match self.latest.get(id) {
            Some(index) => self.events[*index].task.as_ref(),
            None => self.state.task(id).map(|task| &**task),
        }
    }

    pub fn unfinished(&self, id: &str) -> Option<&Task> {
        self.in_memory(id).filter(|task| !task.status().is_finished())
    }

    /// Any task, finished or not, whether or not the caller may see it.
    pub fn find(&self, id: &str) -> Option<Cow<'_, Task>> {
        if let Some(task) = self.in_memory(id) {
            return Some(Cow::Borrowed(task));
        }
        if id.len() > TASK_ID_BYTES {
            return None;
        }
        let row = self.cold_row(keys::task(id))?;
        self.note_damage(keys::decode_task(row))?.map(Cow::Owned)
    }

    /// Any task that the caller may see.
    pub fn visible(&self, id: &str) -> Option<Cow<'_, Task>> {
        self.find(id).filter(|task| self.context.caller.sees_task(task))
    }

    /// A copy of a task that the caller may see. Any other is reported as not found.
    pub fn task(&self, id: &str) -> Result<Task> {
        self.visible(id).map(Cow::into_owned).ok_or_else(|| Error::not_found("task", id))
    }

    /// Whether a task has or had this id.
    pub fn is_taken(&self, id: &str) -> bool {
        self.in_memory(id).is_some()
            || (self.state.totals.created_count > 0 && self.cold_row(keys::task(id)).is_some())
    }

    /// The task's status before whatever is about to be recorded.
    pub fn status_of(&self, task: &Task) -> TaskStatus {
        match records(task).created {
            0 => TaskStatus::Unspecified,
            _ => self.find(&task.id).map_or(TaskStatus::Unspecified, |task| task.status()),
        }
    }

    /// The `seq` of the next record. If the board has never been saved, that is recorded first.
    pub fn next_seq(&mut self) -> u64 {
        if self.state.board.is_none() && self.events.is_empty() {
            self.record_without_task(Happened::BoardSaved(self.board.clone().into_owned()));
        }
        self.context.seq + self.events.len() as u64 + 1
    }

    /// Records an event that is about no task.
    pub fn record_without_task(&mut self, happened: Happened) {
        self.events.push(BoardEvent { kind: Some(happened), ..BoardEvent::default() });
    }

    /// Records an event with the task as it now is, and points the task at that record.
    pub fn record(&mut self, task: &mut Task, happened: Happened) {
        let from = self.status_of(task);
        let seq = self.next_seq();
        let previous_seq = records(task).last;
        point_at_record(task, from, &happened, seq);
        let listener = if self.is_by_owner { None } else { super::owned::listener(task, from, &happened) };
        let tell = listener.unwrap_or_default();
        // A new hold has the id 0, and takes the `seq` of its first record as its id.
        if let Some(hold) = task.hold.as_mut().filter(|hold| hold.id == 0) {
            hold.id = seq;
        }
        self.latest.insert(task.id.clone(), self.events.len());
        self.events.push(BoardEvent {
            kind: Some(happened),
            task: Some(task.clone()),
            from: from.into(),
            previous_seq,
            tell,
        });
    }
}

/// Notes in the task that the record `seq` is its latest, and which of its parts that record holds.
fn point_at_record(task: &mut Task, from: TaskStatus, happened: &Happened, seq: u64) {
    let is_finished = task.status().is_finished();
    let records = task.records.get_or_insert_default();
    let seq_if_filled = |text: &str| if text.is_empty() { 0 } else { seq };
    records.last = seq;
    match happened {
        Happened::Created(created) => {
            records.created = seq;
            records.body = seq_if_filled(&created.body);
            records.result = seq_if_filled(&created.result);
        }
        Happened::Edited(edited) => {
            records.body = edited.body.as_deref().map_or(records.body, seq_if_filled);
            records.result = edited.result.as_deref().map_or(records.result, seq_if_filled);
        }
        Happened::Commented(_) => records.comment = seq,
        Happened::Claimed(_) => records.claim = seq,
        Happened::RunEnded(ended) => {
            records.run = seq;
            records.result = records.result.max(seq_if_filled(&ended.result));
        }
        _ => {}
    }
    if is_finished != from.is_finished() {
        records.finished = if is_finished { seq } else { 0 };
    }
}
