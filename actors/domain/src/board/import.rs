//! Taking in a task from another system, with its history.

use prost::Message as _;
use runstead_proto::{
    Result,
    limits::{MIB, REMARK_BYTES, TASK_TEXT_BYTES},
    prefix,
    v1::{board_event::Kind as Happened, *},
};

use super::{
    Draft, attachments::ATTACHMENTS, draft::TASK_ID_BYTES, moves::REASON_BYTES, records, require_whole_board,
    verdicts::check_metadata,
};
use crate::validate;

/// Each entry of the history is a record that carries the task.
const HISTORY_BYTES: usize = 32 * MIB;

/// An id names folders and branches on workers.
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
    pub fn import(&mut self, request: ImportTaskRequest) -> Result<ImportTaskResponse> {
        require_whole_board(self.context.caller, "import one")?;
        let ImportTaskRequest { task, body, result, runs, comments, attachments, events, .. } = request;
        let source = task.unwrap_or_default();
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
        let attachments: Vec<_> = attachments.into_iter().map(|file| self.checked(file, true)).collect();
        self.record(&mut task, Happened::Created(TaskCreated { body, result }));
        for run in runs {
            self.import_run(&mut task, run)?;
        }
        for comment in comments {
            validate::labels([("a comment's author", &comment.author)])
                .and(validate::time("a comment's time", comment.time))?;
            self.record_comment(&mut task, Comment { steers_run: 0, ..comment })?;
        }
        for file in attachments {
            self.record_attachment(&mut task, file?);
        }
        for event in events {
            validate::labels([("an event's kind", &event.kind)])
                .and(validate::time("an event's time", event.time))?;
            validate::size("an event's payload", &event.payload_json, REMARK_BYTES)?;
            self.record(&mut task, Happened::ImportedEvent(event));
        }
        Ok(ImportTaskResponse { receipt: None, task: Some(task), existing: false })
    }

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
        let hold = hold.filter(|_| !status.is_finished());
        let times = [
            source.created_at,
            source.started_at,
            source.finished_at,
            hold.as_ref().and_then(|hold| hold.since),
        ];
        times.into_iter().try_for_each(|time| validate::time("a time of the task", time))?;
        let mut task = Task {
            id,
            created_by,
            // As the source has it, even where a parent has one.
            tenant: spec.tenant.trim().to_owned(),
            created_at: source.created_at.or(self.now()),
            started_at: source.started_at,
            failure_count: source.failure_count,
            block_count: source.block_count,
            last_error: prefix(&source.last_error, validate::LABEL_BYTES).to_owned(),
            ..self.new_task(&spec)?
        };
        task.review = (status == TaskStatus::Review).then(|| Review {
            pending: true,
            requested_at: task.created_at,
            ..Review::default()
        });
        match status {
            TaskStatus::Unspecified => return Err(Error::invalid("the task has no status")),
            TaskStatus::Done | TaskStatus::Archived => {
                (task.status, task.start_at, task.finished_at) =
                    (status.into(), None, source.finished_at.or(task.created_at));
            }
            TaskStatus::Triage if hold.is_none() => task.set_status(status),
            TaskStatus::Scheduled if task.start_at.is_some() => self.gate(&mut task),
            TaskStatus::Triage | TaskStatus::Blocked | TaskStatus::Scheduled => {
                let Hold { kind, reason, since, .. } = hold.unwrap_or_default();
                let kind = validate::known("kind of block", kind)?;
                self.put_on_hold(&mut task, status, kind, prefix(&reason, REASON_BYTES).to_owned());
                // Who set it is not known, so it is taken for a person's.
                task.hold =
                    task.hold.map(|own| Hold { since: since.or(own.since), person_only: true, ..own });
            }
            TaskStatus::Running => {
                let reason = "it was running where it came from, and may still be, or be done".to_owned();
                self.put_on_persons_hold(&mut task, BlockKind::Restored, reason);
            }
            TaskStatus::Todo | TaskStatus::Ready | TaskStatus::Review => self.gate(&mut task),
        }
        Ok(task)
    }

    fn import_run(&mut self, task: &mut Task, run: Run) -> Result<()> {
        validate::labels([("a run's profile", &run.profile), ("a run's worker", &run.worker)])?;
        validate::size("a run's summary", &run.summary, REMARK_BYTES)?;
        validate::size("a run's error", &run.error, REMARK_BYTES)?;
        validate::time("a run's start", run.started_at).and(validate::time("a run's end", run.ended_at))?;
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
