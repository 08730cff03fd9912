//! One command's work in progress: the board as its events so far would leave it.

use std::{borrow::Cow, cell::RefCell, collections::HashMap};

use bytes::Bytes;
use prost::Message;
use runstead_proto::{
    Result,
    time::{Timestamp, timestamp},
    v1::{board_event::Kind as Happened, *},
};

use super::{BoardState, Command, config, keys, records};
use crate::{Context, Decision, Need};

pub(super) const TASK_ID_BYTES: usize = 64;

pub(super) struct Draft<'a> {
    pub state: &'a BoardState,
    pub context: &'a Context<'a>,
    pub board: Cow<'a, Board>,
    /// The holder of the run that this command ends is known to have stopped, or given up on.
    pub frees_lease: bool,
    /// The command is the owner's, which need not be told of it.
    pub is_by_owner: bool,
    pub renews: Vec<u64>,
    /// The keys of the attachments that this command has added or removed.
    pub is_attached: HashMap<Vec<u8>, bool>,
    events: Vec<BoardEvent>,
    /// Each changed task's latest event.
    latest: HashMap<String, usize>,
    needs: RefCell<Vec<Need>>,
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
        }
    }

    /// Gives the encoded response.
    pub fn run(&mut self, command: Command) -> Result<Vec<u8>> {
        if let Some(run) = self.context.caller.run().filter(|run| run.task.board == self.board.id) {
            self.renews.push(self.state.require_running(run)?.id);
        }
        macro_rules! with_task {
            ($response:ident, $outcome:expr) => {
                $response { receipt: None, task: Some($outcome?) }.encode_to_vec()
            };
        }
        let nothing = |()| Vec::new();
        Ok(match command {
            Command::CreateBoard(request) => self.create_board(request)?.encode_to_vec(),
            Command::UpdateBoard(request) => self.update_board(request)?.encode_to_vec(),
            Command::CreateTask(request) => {
                self.create_task(request.spec.unwrap_or_default())?.encode_to_vec()
            }
            Command::UpdateTask(request) => with_task!(UpdateTaskResponse, self.update(request)),
            Command::MoveTask(request) => with_task!(MoveTaskResponse, self.make_move(request)),
            Command::SpecifyTask(request) => with_task!(SpecifyTaskResponse, self.specify(request)),
            Command::DecomposeTask(request) => self.decompose(request)?.encode_to_vec(),
            Command::LinkTask(request) => with_task!(LinkTaskResponse, self.link(request)),
            Command::UnlinkTask(request) => with_task!(UnlinkTaskResponse, self.unlink(&request)),
            Command::CommentOnTask(request) => self.comment_on(request)?.encode_to_vec(),
            Command::AttachFile(request) => self.attach_file(request)?.encode_to_vec(),
            Command::DetachFile(request) => with_task!(DetachFileResponse, self.detach_file(request)),
            Command::DeleteTask(request) => self.delete(&request.task_id).map(nothing)?,
            Command::ClaimTask(request) => self.claim_by_hand(&request)?.encode_to_vec(),
            Command::HeartbeatTask(request) => self.heartbeat(request).map(nothing)?,
            Command::CompleteTask(request) => with_task!(CompleteTaskResponse, self.complete(request)),
            Command::BlockTask(request) => with_task!(BlockTaskResponse, self.block(request)),
            Command::UnblockTask(request) => with_task!(UnblockTaskResponse, self.unblock(request)),
            Command::RequestReview(request) => {
                with_task!(RequestReviewResponse, self.request_review(request))
            }
            Command::RequestChanges(request) => {
                with_task!(RequestChangesResponse, self.request_changes(request))
            }
            Command::ImportTask(request) => self.import(request)?.encode_to_vec(),
            Command::Assign(placements) => self.assign(placements).map(nothing)?,
            Command::Renew { lease_ids } => {
                self.renews = lease_ids;
                Vec::new()
            }
            Command::Finish(run, verdict) => self.finish(&run, verdict)?.encode_to_vec(),
            Command::Abandon { worker_id } => self.abandon(&worker_id).map(nothing)?,
            Command::Expire { lease_id } => self.expire(lease_id).map(nothing)?,
            Command::Wake => self.wake().map(nothing)?,
            Command::HoldAfterRestore => self.hold_after_restore()?.encode_to_vec(),
            Command::Commission { task, body } => {
                self.commission(task, body);
                Vec::new()
            }
            Command::Withdraw { task_id, reason } => self.withdraw(&task_id, reason).map(nothing)?,
            Command::Steer { task_ids, line } => self.steer(&task_ids, &line).map(nothing)?,
            Command::Delivered(delivery) => {
                self.announce(Happened::Delivered(delivery));
                Vec::new()
            }
        })
    }

    pub fn into_needs(self) -> Vec<Need> {
        self.needs.into_inner()
    }

    pub fn into_decision(self, reply: Vec<u8>) -> Decision {
        let wrap = |event| Event { kind: Some(event::Kind::Board(Box::new(event))), text: String::new() };
        let events = self.events.into_iter().map(wrap).collect();
        Decision { events, reply: reply.into(), renews: self.renews, ..Decision::default() }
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

    /// In a rehearsal, a row that has yet to be looked up reads as absent.
    pub fn cold(&self, key: Vec<u8>) -> Option<&'a Bytes> {
        let found = self.context.found.rows.get(&key);
        if found.is_none() {
            self.needs.borrow_mut().push(Need::Row(key));
        }
        found
    }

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
    fn warm(&self, id: &str) -> Option<&Task> {
        match self.latest.get(id) {
            Some(index) => self.events[*index].task.as_ref(),
            None => self.state.task(id).map(|task| &**task),
        }
    }

    pub fn unfinished(&self, id: &str) -> Option<&Task> {
        self.warm(id).filter(|task| !task.status().is_finished())
    }

    /// Any task, whoever may see it.
    pub fn find(&self, id: &str) -> Option<Cow<'_, Task>> {
        let cold = || keys::decode_task(self.cold(keys::task(id))?).map(Cow::Owned);
        self.warm(id).map(Cow::Borrowed).or_else(|| (id.len() <= TASK_ID_BYTES).then(cold)?)
    }

    pub fn visible(&self, id: &str) -> Option<Cow<'_, Task>> {
        self.find(id).filter(|task| self.context.caller.sees_task(task))
    }

    pub fn task(&self, id: &str) -> Result<Task> {
        self.visible(id).map(Cow::into_owned).ok_or_else(|| Error::not_found("task", id))
    }

    /// Whether a task has or had this id.
    pub fn is_taken(&self, id: &str) -> bool {
        self.warm(id).is_some()
            || (self.state.totals.created_count > 0 && self.cold(keys::task(id)).is_some())
    }

    /// The task's status before whatever is about to be recorded.
    pub fn status_of(&self, task: &Task) -> TaskStatus {
        match records(task).created {
            0 => TaskStatus::Unspecified,
            _ => self.find(&task.id).map_or(TaskStatus::Unspecified, |task| task.status()),
        }
    }

    /// The `seq` of the next record, which comes after an unsaved board's creation.
    pub fn next_seq(&mut self) -> u64 {
        if self.state.board.is_none() && self.events.is_empty() {
            self.announce(Happened::BoardSaved(self.board.clone().into_owned()));
        }
        self.context.seq + self.events.len() as u64 + 1
    }

    /// Records an event that is about no task.
    pub fn announce(&mut self, happened: Happened) {
        self.events.push(BoardEvent { kind: Some(happened), ..BoardEvent::default() });
    }

    /// Records an event with the task as it now is, and points the task at that record.
    pub fn record(&mut self, task: &mut Task, happened: Happened) {
        let (from, seq) = (self.status_of(task), self.next_seq());
        let is_finished = task.status().is_finished();
        let own = task.records.get_or_insert_default();
        let previous_seq = std::mem::replace(&mut own.last, seq);
        let if_filled = |text: &str| if text.is_empty() { 0 } else { seq };
        match &happened {
            Happened::Created(created) => {
                (own.created, own.body, own.result) =
                    (seq, if_filled(&created.body), if_filled(&created.result));
            }
            Happened::Edited(edited) => {
                own.body = edited.body.as_deref().map_or(own.body, if_filled);
                own.result = edited.result.as_deref().map_or(own.result, if_filled);
            }
            Happened::Commented(_) => own.comment = seq,
            Happened::Claimed(_) => own.claim = seq,
            Happened::RunEnded(ended) => {
                (own.run, own.result) = (seq, own.result.max(if_filled(&ended.result)))
            }
            _ => {}
        }
        if is_finished != from.is_finished() {
            own.finished = if is_finished { seq } else { 0 };
        }
        let tell =
            super::owned::listener(task, from, &happened).filter(|_| !self.is_by_owner).unwrap_or_default();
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
