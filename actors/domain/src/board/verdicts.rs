//! The verdicts with which a run, or a person, ends work on a task: complete, block, request a review, and
//! request changes. A handoff is what a verdict leaves for whoever comes next: a summary, a result, metadata
//! and files.

use runstead_proto::{
    Result, file_name,
    limits::{REMARK_BYTES, TASK_TEXT_BYTES},
    suffix,
    v1::*,
    word,
};

use super::{
    Draft,
    moves::{Ending, REASON_BYTES, end_review},
    table::{Move, illegal},
};
use crate::validate;

const CREATED_TASKS: usize = 1000;
/// How many times a task's runs may block it, with no person's help in between, before it goes to triage.
const BLOCKS_IN_A_ROW: u32 = 5;

pub(super) fn check_metadata(json: &str) -> Result<()> {
    validate::size("the metadata", json, REMARK_BYTES)?;
    if json.is_empty() {
        return Ok(());
    }
    if let Err(cause) = serde_json::from_str::<serde_json::Map<_, _>>(json) {
        return Err(Error::invalid(format!("the metadata is not a JSON object: {cause}")));
    }
    Ok(())
}

/// The names of the artifacts that the task declares. A run must deliver them, unless it only reviews.
fn declared_artifacts(task: &Task, delivered: &[Attachment]) -> Result<Vec<String>> {
    if task.is_in_review() {
        return Ok(Vec::new());
    }
    let is_delivered =
        |name: &String| delivered.iter().any(|file| file_name(&file.name).as_ref() == Some(name));
    let mut names = Vec::new();
    for path in task.setup.iter().flat_map(|setup| &setup.artifacts) {
        let Some(name) = file_name(path).filter(is_delivered) else {
            return Err(
                Error::invalid(format!("{} must deliver {path:?} as an artifact", task.id)).with_value(path)
            );
        };
        names.push(name);
    }
    Ok(names)
}

impl Draft<'_> {
    fn verdict(&self, made: Move, outcome: RunOutcome, summary: String) -> Ending {
        let reason = self.describe(made, if made == Move::Complete { "" } else { &summary });
        Ending {
            run: Run { outcome: outcome.into(), summary, ..Run::default() },
            reason,
            is_verdict: true,
            ..Ending::default()
        }
    }

    /// Checks a handoff and attaches its artifacts. If it fails, nothing was recorded.
    pub fn take_handoff(&mut self, task: &mut Task, made: Move, handoff: Handoff) -> Result<Ending> {
        let Handoff { summary, result, metadata_json, created_task_ids, artifacts } = handoff;
        validate::size("the summary", &summary, REMARK_BYTES)?;
        validate::size("the result", &result, TASK_TEXT_BYTES)?;
        check_metadata(&metadata_json)?;
        validate::count("created tasks", created_task_ids.len(), CREATED_TASKS)?;
        let is_own = |other: &Task| {
            other.created_by_task_id == task.id
                || other.created_by == task.assignee
                || other.parent_ids.contains(&task.id)
        };
        let strangers: Vec<_> = created_task_ids
            .iter()
            .map(String::as_str)
            .filter(|id| !self.visible(id).is_some_and(|other| is_own(&other)))
            .collect();
        if !strangers.is_empty() {
            let strangers = strangers.join(", ");
            let message = format!("{} did not create {strangers}; name only the tasks that it did", task.id);
            return Err(Error::invalid(message).with_value(strangers));
        }
        // `frees_lease` is set here when a worker reports the verdict for its run. A person who completes a
        // task by hand need not deliver its artifacts.
        let is_by_run = self.is_by_own_run(task) || self.frees_lease;
        let declared = if is_by_run { declared_artifacts(task, &artifacts)? } else { Vec::new() };
        self.attach_all(task, artifacts, &declared)?;
        let outcome =
            if made == Move::Complete { RunOutcome::Completed } else { RunOutcome::ReviewRequested };
        let ending = self.verdict(made, outcome, summary);
        Ok(Ending { run: Run { metadata_json, created_task_ids, ..ending.run }, result, ..ending })
    }

    pub fn complete(&mut self, request: CompleteTaskRequest) -> Result<Task> {
        self.require_review(&request.task_id, request.review_id)?;
        let mut task = self.task_for_forceable(&request.task_id, Move::Complete, request.force)?;
        if !request.force {
            self.require_parents_finished(
                &task,
                "block it with the kind dependency until they are finished",
            )?;
        }
        let ending = self.take_handoff(&mut task, Move::Complete, request.handoff.unwrap_or_default())?;
        self.mark_done(task, ending)
    }

    /// Refuses an answer to a review that is over, so that it cannot settle a later one. The `review_id`
    /// is the `seq` of the record that asked for the review, or 0 to answer whichever is open.
    fn require_review(&mut self, id: &str, review_id: u64) -> Result<()> {
        let is_awaited =
            |task: Task| task.status() == TaskStatus::Review && super::records(&task).run == review_id;
        if review_id == 0 || is_awaited(self.task(id)?) {
            return Ok(());
        }
        let message =
            format!("that review of {id} has been answered already; `runstead task show {id}` shows how");
        Err(Error::new(Reason::AlreadyAnswered, message).with_value(review_id))
    }

    pub fn mark_done(&mut self, mut task: Task, ending: Ending) -> Result<Task> {
        task.set_status(TaskStatus::Done);
        task.failure_count = 0;
        task.block_count = 0;
        task.last_error.clear();
        if let Some(review) = &mut task.review {
            review.pending = false;
        }
        self.record_move(task, ending)
    }

    pub fn block(&mut self, request: BlockTaskRequest) -> Result<Task> {
        let mut task = self.task_for(&request.task_id, Move::Block)?;
        validate::filled("the reason", &request.reason, REASON_BYTES)?;
        let kind = match validate::known("kind of block", request.kind)? {
            kind @ (BlockKind::GaveUp | BlockKind::AbandonedParent | BlockKind::Restored) => {
                return Err(Error::invalid(format!("only Runstead blocks a task as {}", word(kind))));
            }
            // With no unfinished parent to wait for, the task would start again at once, so a person is
            // asked.
            BlockKind::Dependency if self.open_parents(&task).next().is_none() => BlockKind::NeedsInput,
            kind => kind,
        };
        if kind == BlockKind::Dependency {
            task.ignores_parents = false;
            self.requeue(&mut task, 0);
        } else {
            task.block_count = task.block_count.saturating_add(self.is_by_own_run(&task).into());
            let is_looping = self.is_by_own_run(&task) && task.block_count >= BLOCKS_IN_A_ROW;
            let status = if is_looping { TaskStatus::Triage } else { TaskStatus::Blocked };
            self.put_on_hold(&mut task, status, kind, request.reason.clone());
            task.hold.get_or_insert_default().person_only |= is_looping;
        }
        self.record_move(task, self.verdict(Move::Block, RunOutcome::Blocked, request.reason))
    }

    pub fn request_review(&mut self, request: RequestReviewRequest) -> Result<Task> {
        let mut task = self.task_for_forceable(&request.task_id, Move::RequestReview, request.force)?;
        self.require_parents_finished(&task, "block it with the kind dependency until they are finished")?;
        let handoff = request.handoff.unwrap_or_default();
        let reviewer = if request.reviewer.trim().is_empty() {
            String::new()
        } else {
            self.assignee(&request.reviewer)?
        };
        validate::filled("the summary", &handoff.summary, REMARK_BYTES)?;
        let ending = self.take_handoff(&mut task, Move::RequestReview, handoff)?;
        let earlier = task.review.take().unwrap_or_default();
        let reviewer =
            [&reviewer, &earlier.reviewer, &task.assignee].into_iter().find(|name| !name.is_empty()).cloned();
        let implementer = std::mem::replace(&mut task.assignee, reviewer.unwrap_or_default());
        task.review = Some(Review {
            pending: true,
            implementer: if earlier.pending { earlier.implementer } else { implementer },
            reviewer: task.assignee.clone(),
            requested_at: self.now(),
            ..Review::default()
        });
        task.failure_count = 0;
        task.retry_at = None;
        // A reviewer may request a further review. That counts as a return to the queue, or else reviewers
        // could pass the task to each other for ever.
        if earlier.pending {
            self.requeue(&mut task, 0)
        } else {
            self.place(&mut task)
        }
        self.record_move(task, ending)
    }

    /// Hands a review to a person, after a reviewer's run exited cleanly without approving or requesting
    /// changes. A clean exit does not count as approval, because the reviewer's output could just as well be
    /// a rejection.
    pub fn leave_review_to_person(&mut self, mut task: Task, verdict: Verdict) -> Result<Task> {
        let Handoff { summary, result, .. } = verdict.handoff.unwrap_or_default();
        let words = if summary.is_empty() { result } else { summary };
        let review = task.review.get_or_insert_default();
        review.needs_person = true;
        review.remarks = suffix(&words, REASON_BYTES).to_owned();
        review.requested_at = self.now();
        self.place(&mut task);
        let run = Run {
            outcome: RunOutcome::ReviewRequested.into(),
            summary: suffix(&words, REMARK_BYTES).to_owned(),
            exit_code: verdict.exit_code,
            ..Run::default()
        };
        let reason = "its reviewer gave no verdict, so it waits for a person".to_owned();
        self.record_move(task, Ending { run, reason, ..Ending::default() })
    }

    pub fn request_changes(&mut self, request: RequestChangesRequest) -> Result<Task> {
        self.require_review(&request.task_id, request.review_id)?;
        let mut task = self.task_for_forceable(&request.task_id, Move::RequestChanges, request.force)?;
        if !task.is_in_review() {
            return Err(illegal(&task, "its run is no review, so there is nobody to send it back to"));
        }
        validate::filled("the reason", &request.reason, REMARK_BYTES)?;
        end_review(&mut task);
        task.failure_count = 0;
        self.requeue(&mut task, 0);
        self.record_move(
            task,
            self.verdict(Move::RequestChanges, RunOutcome::ChangesRequested, request.reason),
        )
    }
}
