//! Taking in a task from another system, with its history.

use prost::Message as _;
use runstead_proto::{
    Result,
    limits::{MIB, REMARK_BYTES, TASK_TEXT_BYTES},
    prefix,
    time::Timestamp,
    v1::{board_event::Kind as Happened, *},
};

use super::{
    Draft,
    attachments::{ATTACHMENTS, FileContent},
    draft::TASK_ID_BYTES,
    moves::REASON_BYTES,
    records, require_whole_board,
    verdicts::check_metadata,
};
use crate::validate;

/// The limit on an imported history. Each of its entries becomes a record with a copy of the task.
const HISTORY_BYTES: usize = 32 * MIB;

/// Checks the id that a task brings along, because workers name folders and git branches after it.
fn check_id(id: &str) -> Result<()> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    if id.len() <= TASK_ID_BYTES
        && id.starts_with(|c: char| c.is_ascii_alphanumeric())
        && id.chars().all(is_allowed)
    {
        return Ok(());
    }
    let message = format!("{id:?} cannot be a task's id; use up to {TASK_ID_BYTES} letters, digits, - and _");
    Err(Error::invalid(message).with_value(id))
}

impl Draft<'_> {
    /// Creates a task under the id that it had at its source. If that id is taken, nothing changes, so an
    /// import can be repeated.
    pub fn import(&mut self, request: ImportTaskRequest) -> Result<ImportTaskResponse> {
        require_whole_board(self.context.caller, "import one")?;
        let ImportTaskRequest { task, body, result, runs, comments, attachments, events, .. } = request;
        let source = validate::required("task", task)?;
        check_id(&source.id)?;
        if self.is_taken(&source.id) {
            return Ok(ImportTaskResponse {
                receipt: None,
                task: self.find(&source.id).map(|task| task.into_owned()),
                existing: true,
            });
        }
        let mut task = self.imported_task(source, &body)?;
        validate::size("the result", &result, TASK_TEXT_BYTES)?;
        validate::count("attachments", attachments.len(), ATTACHMENTS)?;
        let history_bytes = (runs.len() + comments.len() + events.len()) * task.encoded_len();
        if history_bytes > HISTORY_BYTES {
            return Err(Error::too_large("the history", history_bytes, HISTORY_BYTES));
        }
        let attachments: Vec<_> = attachments
            .into_iter()
            .map(|file| self.checked_attachment(file, FileContent::Optional))
            .collect();
        self.record(&mut task, Happened::Created(TaskCreated { body, result }));
        for run in runs {
            self.import_run(&mut task, run)?;
        }
        for comment in comments {
            validate::labels([("a comment's author", &comment.author)])?;
            validate::time("a comment's time", comment.time)?;
            self.record_comment(&mut task, Comment { steers_run: 0, ..comment })?;
        }
        for file in attachments {
            self.record_attachment(&mut task, file?);
        }
        for event in events {
            validate::labels([("an event's kind", &event.kind)])?;
            validate::time("an event's time", event.time)?;
            validate::size("an event's payload", &event.payload_json, REMARK_BYTES)?;
            self.record(&mut task, Happened::ImportedEvent(event));
        }
        Ok(ImportTaskResponse { receipt: None, task: Some(task), existing: false })
    }

    /// Checks the source's task as if it were a new one, and gives it the source's times and status.
    fn imported_task(&self, source: Task, body: &str) -> Result<Task> {
        let status = validate::known::<TaskStatus>("status", source.status)?;
        let Task {
            id,
            title,
            assignee,
            priority,
            tenant,
            parent_ids,
            setup,
            key,
            session_id,
            created_by,
            start_at,
            hold,
            ..
        } = source;
        let spec = TaskSpec {
            title,
            body: body.to_owned(),
            assignee,
            priority,
            tenant,
            parent_ids,
            setup,
            key,
            session_id,
            start_at,
            ..TaskSpec::default()
        };
        validate::labels([("created_by", &created_by)])?;
        let hold = if status.is_finished() { None } else { hold };
        let times = [
            source.created_at,
            source.started_at,
            source.finished_at,
            hold.as_ref().and_then(|hold| hold.since),
        ];
        for time in times {
            validate::time("a time of the task", time)?;
        }
        let mut task = Task {
            id,
            created_by,
            // An imported task does not inherit the tenant of a parent.
            tenant: spec.tenant.trim().to_owned(),
            created_at: source.created_at.or(self.now()),
            started_at: source.started_at,
            failure_count: source.failure_count,
            block_count: source.block_count,
            last_error: prefix(&source.last_error, validate::LABEL_BYTES).to_owned(),
            ..self.new_task(&spec)?
        };
        self.import_status(&mut task, status, hold, source.finished_at)?;
        Ok(task)
    }

    /// Gives the task the status that it had at its source, as far as this board's rules allow it.
    fn import_status(
        &self,
        task: &mut Task,
        status: TaskStatus,
        hold: Option<Hold>,
        finished_at: Option<Timestamp>,
    ) -> Result<()> {
        if status == TaskStatus::Review {
            task.review = Some(Review { pending: true, requested_at: task.created_at, ..Review::default() });
        }
        match status {
            TaskStatus::Unspecified => return Err(Error::invalid("the task has no status")),
            TaskStatus::Done | TaskStatus::Archived => {
                task.set_status(status);
                task.start_at = None;
                task.finished_at = finished_at.or(task.created_at);
            }
            TaskStatus::Triage if hold.is_none() => task.set_status(status),
            TaskStatus::Scheduled if task.start_at.is_some() => self.place(task),
            TaskStatus::Triage | TaskStatus::Blocked | TaskStatus::Scheduled => {
                // The source may have stopped the task without saying why. The hold then has no kind or
                // reason.
                let Hold { kind, reason, since, .. } = hold.unwrap_or_default();
                let kind = validate::known("kind of block", kind)?;
                self.put_on_hold(task, status, kind, prefix(&reason, REASON_BYTES).to_owned());
                // It is not known who set the hold, so only a person may lift it.
                task.hold =
                    task.hold.take().map(|own| Hold { since: since.or(own.since), person_only: true, ..own });
            }
            TaskStatus::Running => {
                let reason = "it was running where it came from, and may still be, or be done".to_owned();
                self.put_on_persons_hold(task, BlockKind::Restored, reason);
            }
            TaskStatus::Todo | TaskStatus::Ready | TaskStatus::Review => self.place(task),
        }
        Ok(())
    }

    fn import_run(&mut self, task: &mut Task, run: Run) -> Result<()> {
        validate::labels([("a run's profile", &run.profile), ("a run's worker", &run.worker)])?;
        validate::size("a run's summary", &run.summary, REMARK_BYTES)?;
        validate::size("a run's error", &run.error, REMARK_BYTES)?;
        validate::time("a run's start", run.started_at)?;
        validate::time("a run's end", run.ended_at)?;
        check_metadata(&run.metadata_json)?;
        let outcome = match validate::known("outcome", run.outcome)? {
            RunOutcome::Unspecified => RunOutcome::Interrupted,
            outcome => outcome,
        };
        task.run_count += 1;
        let run = Run {
            number: task.run_count,
            outcome: outcome.into(),
            created_task_ids: Vec::new(),
            session_id: String::new(),
            ..run
        };
        let ended = RunEnded { run: Some(run), previous_seq: records(task).run, ..RunEnded::default() };
        self.record(task, Happened::RunEnded(ended));
        Ok(())
    }
}
