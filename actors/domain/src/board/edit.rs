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
    pub fn update(&mut self, request: UpdateTaskRequest) -> Result<Task> {
        let (mut task, mut changes) = (self.task(&request.task_id)?, request.changes.unwrap_or_default());
        self.require_operator("edit tasks")?;
        let to = validate::known::<TaskStatus>("status", changes.status)?;
        let (reason, metadata_json) =
            (std::mem::take(&mut changes.reason), std::mem::take(&mut changes.metadata_json));
        if changes.reclaim && task.status() == TaskStatus::Running {
            task = self.make_move(MoveTaskRequest {
                task_id: task.id,
                r#move: TaskMove::Reclaim.into(),
                ..Default::default()
            })?;
        }
        // The edit goes where the task is unfinished, which is before the move or after it.
        if task.status().is_finished() {
            task = self.drag(task, to, reason, metadata_json)?;
            self.edit(&mut task, changes).map(|()| task)
        } else {
            self.edit(&mut task, changes)?;
            self.drag(task, to, reason, metadata_json)
        }
    }

    /// Makes the changes that are no move.
    pub fn edit(&mut self, task: &mut Task, changes: TaskChanges) -> Result<()> {
        let (before, TaskChanges { title, body, assignee, priority, setup, result, .. }) =
            (task.clone(), changes);
        [("the body", &body), ("the result", &result)].into_iter().try_for_each(|(what, text)| {
            validate::size(what, text.as_deref().unwrap_or_default(), TASK_TEXT_BYTES)
        })?;
        if let Some(title) = title {
            task.title = clean_title(&title)?;
        }
        task.priority = priority.unwrap_or(task.priority);
        if setup.is_some() {
            set_up(task, setup)?;
        }
        if let Some(assignee) =
            assignee.map(|name| self.assignee(&name)).transpose()?.filter(|name| *name != task.assignee)
        {
            match task.status() {
                TaskStatus::Running => {
                    return Err(illegal(task, "to give it to someone else, stop its run with --reclaim"));
                }
                status if status.is_finished() => {
                    return Err(illegal(task, "reopen it to give it to someone else"));
                }
                _ => (task.assignee, task.failure_count) = (assignee, 0),
            }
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

    pub fn add_comment(&mut self, task: &mut Task, text: String, steers_run: u32) -> Result<Comment> {
        let author = self.context.caller.signature().to_owned();
        self.record_comment(task, Comment { number: 0, author, text, time: self.now(), steers_run })
    }

    pub fn record_comment(&mut self, task: &mut Task, comment: Comment) -> Result<Comment> {
        validate::filled("the comment", &comment.text, REMARK_BYTES)?;
        task.comment_count = task.comment_count.saturating_add(1);
        let (comment, previous_seq) =
            (Comment { number: task.comment_count, ..comment }, records(task).comment);
        self.record(
            task,
            Happened::Commented(TaskCommented { comment: Some(comment.clone()), previous_seq }),
        );
        Ok(comment)
    }
}
