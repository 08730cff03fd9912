//! Changing a task's fields, and commenting on it.

use runstead_proto::{
    Result,
    limits::{REMARK_BYTES, TASK_TEXT_BYTES},
    v1::{board_event::Kind as Happened, *},
};

use super::{
    Draft,
    create::{clean_title, set_up},
    records,
    table::illegal,
};
use crate::validate;

impl Draft<'_> {
    /// Changes a task's fields, its status, or both. A request with no `changes` changes nothing.
    pub fn update(&mut self, request: UpdateTaskRequest) -> Result<Task> {
        let mut task = self.task(&request.task_id)?;
        let mut changes = request.changes.unwrap_or_default();
        self.require_operator("edit tasks")?;
        let to = validate::known::<TaskStatus>("status", changes.status)?;
        let reason = std::mem::take(&mut changes.reason);
        let metadata_json = std::mem::take(&mut changes.metadata_json);
        if changes.reclaim && task.status() == TaskStatus::Running {
            task = self.make_move(MoveTaskRequest {
                task_id: task.id,
                r#move: TaskMove::Reclaim.into(),
                ..Default::default()
            })?;
        }
        // A finished task cannot be reassigned. So a finished task is moved first, which may reopen it, and
        // an unfinished task is edited first, because its move may finish it.
        if task.status().is_finished() {
            task = self.move_to_status(task, to, reason, metadata_json)?;
            self.edit(&mut task, changes)?;
            Ok(task)
        } else {
            self.edit(&mut task, changes)?;
            self.move_to_status(task, to, reason, metadata_json)
        }
    }

    /// Changes the task's fields, but not its status, and records that if anything changed.
    pub fn edit(&mut self, task: &mut Task, changes: TaskChanges) -> Result<()> {
        let before = task.clone();
        let TaskChanges { title, body, assignee, priority, setup, result, .. } = changes;
        if let Some(body) = &body {
            validate::size("the body", body, TASK_TEXT_BYTES)?;
        }
        if let Some(result) = &result {
            validate::size("the result", result, TASK_TEXT_BYTES)?;
        }
        if let Some(title) = title {
            task.title = clean_title(&title)?;
        }
        task.priority = priority.unwrap_or(task.priority);
        if setup.is_some() {
            set_up(task, setup)?;
        }
        if let Some(name) = assignee {
            reassign(task, self.assignee(&name)?)?;
        }
        if *task != before || body.is_some() || result.is_some() {
            super::owned::require_unowned(task, "edited")?;
            self.record(task, Happened::Edited(TaskEdited { body, result }));
        }
        Ok(())
    }

    pub fn comment_on(&mut self, request: CommentOnTaskRequest) -> Result<CommentOnTaskResponse> {
        let mut task = self.task(&request.task_id)?;
        if !self.is_by_own_run(&task) {
            super::owned::require_unowned(&task, "commented on or steered")?;
        }
        if request.steer && task.status() != TaskStatus::Running {
            return Err(illegal(&task, "only a run can be steered, but a comment reaches its next one"));
        }
        let steers_run = if request.steer { task.run_count } else { 0 };
        let comment = self.add_comment(&mut task, request.text, steers_run)?;
        Ok(CommentOnTaskResponse { receipt: None, task: Some(task), comment: Some(comment) })
    }

    /// Adds a comment by the caller. `steers_run` is the number of the run that it steers, or 0.
    pub fn add_comment(&mut self, task: &mut Task, text: String, steers_run: u32) -> Result<Comment> {
        let author = self.context.caller.signature().to_owned();
        self.record_comment(task, Comment { number: 0, author, text, time: self.now(), steers_run })
    }

    /// Checks a comment that already has its author and time, numbers it, and records it.
    pub fn record_comment(&mut self, task: &mut Task, comment: Comment) -> Result<Comment> {
        validate::filled("the comment", &comment.text, REMARK_BYTES)?;
        task.comment_count = task.comment_count.saturating_add(1);
        let comment = Comment { number: task.comment_count, ..comment };
        let previous_seq = records(task).comment;
        self.record(
            task,
            Happened::Commented(TaskCommented { comment: Some(comment.clone()), previous_seq }),
        );
        Ok(comment)
    }
}

/// Gives the task to another profile, which starts with no failures counted against it.
fn reassign(task: &mut Task, assignee: String) -> Result<()> {
    if assignee == task.assignee {
        return Ok(());
    }
    if task.status() == TaskStatus::Running {
        return Err(illegal(task, "to give it to someone else, stop its run with --reclaim"));
    }
    if task.status().is_finished() {
        return Err(illegal(task, "reopen it to give it to someone else"));
    }
    task.assignee = assignee;
    task.failure_count = 0;
    Ok(())
}
