//! Tasks that another stream owns: an attempt at a workflow's node, or a session's turn. This file also
//! decides which stream is told of a task's events.

use runstead_proto::{
    Result, StreamName,
    v1::{board_event::Kind as Happened, *},
};

use super::{Draft, moves::Ending};
use crate::wrong_state;

/// An agent begins its summary or result with this to keep its success from being reported to a session.
const SILENT: &str = "[SILENT]";

/// The name of the stream to tell of an event that is about to be recorded. An owner is told when its task
/// ends, and a workflow also when it starts. The session that created a task is told when it ends or is held.
pub(super) fn listener(task: &Task, from: TaskStatus, happened: &Happened) -> Option<String> {
    let has_ended = task.status().is_finished() && !from.is_finished();
    if task.is_owned() {
        let has_started = task.node.is_some() && matches!(happened, Happened::Claimed(_));
        return (has_ended || has_started).then(|| task.owner.clone());
    }
    let is_newly_held = task.hold.as_ref().is_some_and(|hold| hold.id == 0)
        && matches!(task.status(), TaskStatus::Blocked | TaskStatus::Triage);
    let is_quiet = match happened {
        Happened::Created(_) => true,
        Happened::RunEnded(RunEnded { run: Some(run), result, .. }) if task.status() == TaskStatus::Done => {
            [&run.summary, result].iter().any(|text| text.trim_start().starts_with(SILENT))
        }
        _ => false,
    };
    let is_told = task.tells_session && (has_ended || is_newly_held) && !is_quiet;
    if !is_told {
        return None;
    }
    StreamName::session(&task.session_id).ok().map(|stream| stream.to_string())
}

/// Refuses a task that another stream owns. `done` says what was to be done to it, such as "edited".
pub(super) fn require_unowned(task: &Task, done: &str) -> Result<()> {
    match task.node.as_deref() {
        Some(NodeWork { workflow_id, node_id, .. }) => Err(wrong_state(format!(
            "{} is an attempt at node {node_id} of {workflow_id}, so it cannot be {done}; see `runstead workflow --help`",
            task.id
        ))),
        None if task.is_owned() => {
            Err(wrong_state(format!("{} is a turn of {}, so it cannot be {done}", task.id, task.owner)))
        }
        None => Ok(()),
    }
}

/// The commands that a workflow or a session sends about its own tasks. The owner has already recorded its
/// decision and relies on the board to follow it, so these check no permission and no limit of the board.
impl Draft<'_> {
    pub fn create_owned(&mut self, task: Task, body: String) {
        let mut task = Task { status: TaskStatus::Ready.into(), created_at: self.now(), ..task };
        self.record(&mut task, Happened::Created(TaskCreated { body, result: String::new() }));
    }

    pub fn withdraw(&mut self, task_id: &str, reason: String) -> Result<()> {
        self.is_by_owner = true;
        if let Some(task) = self.unfinished(task_id).cloned() {
            self.record_move(task, Ending::because(RunOutcome::Interrupted, reason))?;
        }
        Ok(())
    }

    pub fn steer(&mut self, task_ids: &[String], line: &Comment) -> Result<()> {
        for id in task_ids {
            if let Some(mut task) = self.unfinished(id).cloned() {
                let steers_run = task.run_count;
                self.record_comment(&mut task, Comment { steers_run, ..line.clone() })?;
            }
        }
        Ok(())
    }
}
