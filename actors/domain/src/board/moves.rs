//! Moving a task from one status to another. Every move ends in [`Draft::record_move`], which is the only
//! way out of `running`.

use runstead_proto::{
    Result,
    limits::KIB,
    v1::{board_event::Kind as Happened, *},
};

use super::{Draft, abandoned, records, table::Move};
use crate::{validate, wrong_state};

/// The limit on a hold's reason. It is kept in the task's row, which should stay small.
pub(super) const REASON_BYTES: usize = 8 * KIB;

/// What a move says about the run that it ends, if it ends one.
#[derive(Default)]
pub(super) struct Ending {
    /// The run's outcome, summary, metadata and error. Its other fields come from when it was opened.
    pub run: Run,
    pub result: String,
    /// What happened, in a few words.
    pub reason: String,
    /// Whether the move is a verdict, such as completing or blocking. A verdict on a task that is not
    /// running is recorded as a run that starts and ends at once.
    pub is_verdict: bool,
}

impl Ending {
    pub fn because(outcome: RunOutcome, reason: String) -> Self {
        Self {
            run: Run { outcome: outcome.into(), error: reason.clone(), ..Run::default() },
            reason,
            ..Self::default()
        }
    }
}

impl Draft<'_> {
    /// Says who made a move, and why.
    pub fn describe(&self, made: Move, reason: &str) -> String {
        let colon = if reason.is_empty() { "" } else { ": " };
        let reason = runstead_proto::prefix(reason, validate::LABEL_BYTES);
        format!("{} by {}{colon}{reason}", made.past_tense(), self.context.caller.signature())
    }

    /// Records a move that is not a verdict, such as archiving. It stops the task's run, if there is one.
    pub fn record_plain_move(&mut self, task: Task, made: Move, reason: &str) -> Result<Task> {
        let outcome = match made {
            Move::Schedule => RunOutcome::Scheduled,
            Move::Archive if task.is_owned() => RunOutcome::Interrupted,
            _ => RunOutcome::Reclaimed,
        };
        self.record_move(task, Ending::because(outcome, self.describe(made, reason)))
    }

    /// Records the status that the task has been given, ends its run, and updates its children.
    pub fn record_move(&mut self, mut task: Task, ending: Ending) -> Result<Task> {
        // A task that a workflow or a session owns has one run at most. To try again, its owner makes
        // another.
        if task.is_owned() {
            task.set_status(TaskStatus::Archived);
        }
        let from = self.status_of(&task);
        let is_finished = task.status().is_finished();
        task.deadline = None;
        if is_finished {
            task.hold = None;
            task.start_at = None;
            task.retry_at = None;
            task.finished_at = task.finished_at.or(self.now());
            task.abandoned = task.status() == TaskStatus::Archived && !from.is_finished() && !task.is_owned();
        } else if from.is_finished() {
            task.finished_at = None;
            task.abandoned = false;
            self.require_no_cycle_through(&task)?;
        }
        let happened = self.move_event(&mut task, from, ending)?;
        self.record(&mut task, happened);
        if task.abandoned {
            self.hold_children(&task.id);
        }
        if from.is_finished() && !is_finished {
            self.release_children(&task.id);
        }
        if is_finished != from.is_finished() {
            self.place_children_again(&task.id);
        }
        Ok(task)
    }

    /// The event for a move from the status `from`: the end of a run if there is one, else a plain move.
    fn move_event(&self, task: &mut Task, from: TaskStatus, ending: Ending) -> Result<Happened> {
        if from == TaskStatus::Running
            && let Some(lease) = self.state.lease_of(task)
        {
            let is_by_own_run = self.is_by_own_run(task);
            // The lease lasts until the worker says that it has stopped, so that two runs never overlap. A
            // task that was claimed by hand has no worker, so its lease ends as soon as its run reports a
            // verdict.
            let has_stopped = self.frees_lease || (is_by_own_run && lease.worker_id.is_empty());
            let revocation = if has_stopped || is_by_own_run { String::new() } else { ending.reason.clone() };
            let opened = lease.run.clone().ok_or_else(|| validate::damaged("lease", "it has no run"))?;
            let ended = self.run_ended(task, opened, ending);
            return Ok(Happened::RunEnded(RunEnded { keeps_lease: !has_stopped, revocation, ..ended }));
        }
        if ending.is_verdict {
            let opened = self.open_run(task, self.context.caller.signature().to_owned(), from);
            return Ok(Happened::RunEnded(self.run_ended(task, opened, ending)));
        }
        Ok(Happened::Moved(TaskMoved { reason: ending.reason }))
    }

    fn run_ended(&self, task: &Task, opened: Run, ending: Ending) -> RunEnded {
        let Run { number, profile, worker, is_review, started_at, session_id, .. } = opened;
        let run = Run {
            number,
            profile,
            worker,
            is_review,
            started_at,
            session_id,
            ended_at: self.now(),
            ..ending.run
        };
        RunEnded {
            run: Some(run),
            result: ending.result,
            previous_seq: records(task).run,
            ..RunEnded::default()
        }
    }

    /// Carries out a `MoveTask` request.
    pub fn make_move(&mut self, request: MoveTaskRequest) -> Result<Task> {
        let wanted = checked_move(&request)?;
        let MoveTaskRequest { task_id, reason, force, start_at, .. } = &request;
        // With `force`, a person vouches that the worker has stopped, so the lease ends at once. If the run
        // has ended already, releasing its lease is all that is left to do.
        if wanted == Move::Reclaim && *force {
            self.context.caller.require_person("force a move")?;
            self.frees_lease = true;
            let task = self.task(task_id)?;
            if let Some(lease) = self.state.lease_of(&task).filter(|lease| !super::is_open(lease)) {
                self.record_without_task(Happened::LeaseReleased(lease.id));
                return Ok(task);
            }
        }
        let mut task = self.task_for_forceable(task_id, wanted, *force)?;
        let is_revived = task.status().is_finished() && wanted != Move::Archive;
        if wanted == Move::Reopen || is_revived {
            end_review(&mut task);
        }
        if is_revived {
            // While the task was finished, it was not told of parents that were archived unfinished, so they
            // are looked up now. One that was deleted unfinished is no longer linked, and still counts.
            task.abandoned_parent_ids.retain(|id| !task.parent_ids.contains(id));
            task.abandoned_parent_ids.extend(self.abandoned_among(&task.parent_ids));
        }
        match wanted {
            Move::Promote => {
                abandoned::do_without_parents(&mut task);
                if *force {
                    task.abandoned_parent_ids.clear();
                }
                task.ignores_parents |= *force && self.waits_for_parents(&task);
                self.require_parents_finished(&task, "finish them first, or force the move")?;
                task.start_at = None;
                self.requeue(&mut task, 0);
            }
            Move::Schedule => {
                task.start_at = *start_at;
                match start_at {
                    Some(_) => self.requeue(&mut task, 0),
                    None => self.put_on_hold(
                        &mut task,
                        TaskStatus::Scheduled,
                        BlockKind::Unspecified,
                        reason.clone(),
                    ),
                }
            }
            Move::Hold => {
                self.put_on_hold(&mut task, TaskStatus::Todo, BlockKind::Unspecified, reason.clone())
            }
            Move::SendToTriage => {
                task.set_status(TaskStatus::Triage);
                task.hold = None;
            }
            Move::Archive => task.set_status(TaskStatus::Archived),
            _ => self.requeue(&mut task, 0),
        }
        self.record_plain_move(task, wanted, reason)
    }

    /// Releases a task, and adds the request's answer as a comment. A `hold_id` other than 0 must name the
    /// current hold, so that a late answer cannot release a later one.
    pub fn unblock(&mut self, request: UnblockTaskRequest) -> Result<Task> {
        let id = &request.task_id;
        if request.hold_id != 0 && self.task(id)?.hold.is_none_or(|hold| hold.id != request.hold_id) {
            let message = format!(
                "that hold on {id} has been lifted already; `runstead task why {id}` shows what it waits for now"
            );
            return Err(Error::new(Reason::AlreadyAnswered, message).with_value(request.hold_id));
        }
        let mut task = self.task_for(id, Move::Unblock)?;
        if !request.answer.is_empty() {
            self.add_comment(&mut task, request.answer, 0)?;
        }
        if task.status() == TaskStatus::Scheduled {
            task.start_at = None;
        }
        abandoned::do_without_parents(&mut task);
        self.requeue(&mut task, 0);
        self.record_plain_move(task, Move::Unblock, "")
    }

    /// Makes whichever move leads to the status `to`, as when a card is dragged to another column.
    pub fn move_to_status(
        &mut self,
        task: Task,
        to: TaskStatus,
        reason: String,
        metadata_json: String,
    ) -> Result<Task> {
        let task_id = task.id.clone();
        let handoff = Some(Handoff { summary: reason.clone(), metadata_json, ..Handoff::default() });
        let plain = |made: TaskMove| MoveTaskRequest {
            task_id: task.id.clone(),
            r#move: made.into(),
            reason: reason.clone(),
            ..Default::default()
        };
        let moved = match (to, task.status()) {
            (to, from) if to == from || to == TaskStatus::Unspecified => return Ok(task),
            (TaskStatus::Running | TaskStatus::Unspecified, _) => {
                return Err(super::table::illegal(&task, "only a claim starts a run"));
            }
            (TaskStatus::Triage, _) => self.make_move(plain(TaskMove::Triage)),
            (TaskStatus::Todo, _) => self.make_move(plain(TaskMove::Hold)),
            (TaskStatus::Scheduled, _) => self.make_move(plain(TaskMove::Schedule)),
            (TaskStatus::Archived, _) => self.make_move(plain(TaskMove::Archive)),
            (TaskStatus::Blocked, _) => {
                self.block(BlockTaskRequest { task_id, reason, ..Default::default() })
            }
            (TaskStatus::Done, _) => {
                self.complete(CompleteTaskRequest { task_id, handoff, ..Default::default() })
            }
            (TaskStatus::Review, _) => {
                self.request_review(RequestReviewRequest { task_id, handoff, ..Default::default() })
            }
            (TaskStatus::Ready, TaskStatus::Todo | TaskStatus::Blocked) => {
                self.make_move(plain(TaskMove::Promote))
            }
            (TaskStatus::Ready, TaskStatus::Running) => self.make_move(plain(TaskMove::Reclaim)),
            (TaskStatus::Ready, TaskStatus::Scheduled) => {
                self.unblock(UnblockTaskRequest { task_id, ..Default::default() })
            }
            (TaskStatus::Ready, TaskStatus::Triage) => {
                self.specify(SpecifyTaskRequest { task_id, ..Default::default() })
            }
            (TaskStatus::Ready, _) => self.make_move(plain(TaskMove::Reopen)),
        }?;
        if to == TaskStatus::Ready {
            self.require_parents_finished(&moved, "it cannot be ready before they are finished")?;
        }
        Ok(moved)
    }

    pub fn delete(&mut self, id: &str) -> Result<()> {
        let mut task = self.task_for(id, Move::Delete)?;
        if task.status() == TaskStatus::Running {
            return Err(wrong_state(format!("{id} is running; reclaim or archive it first")));
        }
        if !task.status().is_finished() {
            self.hold_children(id);
        }
        for child_id in self.children(id) {
            self.cut_link(id, &child_id);
        }
        self.record(&mut task, Happened::Deleted(TaskDeleted {}));
        Ok(())
    }
}

/// Checks a request, and returns the move that it asks for.
fn checked_move(request: &MoveTaskRequest) -> Result<Move> {
    validate::size("the reason", &request.reason, REASON_BYTES)?;
    validate::time("start_at", request.start_at)?;
    let wanted = match validate::known("move", request.r#move)? {
        TaskMove::Unspecified => return Err(Error::invalid("say which move to make")),
        TaskMove::Promote => Move::Promote,
        TaskMove::Schedule => Move::Schedule,
        TaskMove::Hold => Move::Hold,
        TaskMove::Triage => Move::SendToTriage,
        TaskMove::Reclaim => Move::Reclaim,
        TaskMove::Reopen => Move::Reopen,
        TaskMove::Archive => Move::Archive,
    };
    if request.start_at.is_some() && wanted != Move::Schedule {
        return Err(Error::invalid("start_at goes only with the move schedule"));
    }
    Ok(wanted)
}

/// Ends the task's review, and reassigns the task to the profile that did the work.
pub(super) fn end_review(task: &mut Task) {
    if let Some(review) = &mut task.review {
        review.pending = false;
        review.needs_person = false;
        review.remarks.clear();
        if !review.implementer.is_empty() {
            task.assignee = std::mem::take(&mut review.implementer);
        }
    }
}
