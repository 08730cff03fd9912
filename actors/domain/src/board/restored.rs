//! A board that comes from a backup. What was queued or running then may have been done since.

use runstead_proto::{Result, time::micros, v1::*};

use super::{Draft, moves::Ending};

const REASON: &str = "it was queued or running when the backup was taken, and may have been done since";
/// More follow in the next command.
const TASKS_PER_COMMIT: usize = 1000;

impl Draft<'_> {
    /// Whether a worker would get the task, or would have by now.
    fn may_have_run(&self, task: &Task) -> bool {
        match task.status() {
            TaskStatus::Running => true,
            TaskStatus::Ready | TaskStatus::Review => !self.state.awaits_person(task),
            TaskStatus::Scheduled => task.start_at.is_some() && micros(task.start_at) <= self.context.now,
            _ => false,
        }
    }

    /// Gives the tasks as it has left them. It is to be sent again until there are none.
    pub fn hold_after_restore(&mut self) -> Result<ListTasksResponse> {
        // No token of a run from before the restore is good any more.
        self.frees_lease = true;
        let unsafe_to_run = self.state.tasks_from("").filter(|task| self.may_have_run(task));
        let tasks: Vec<_> = unsafe_to_run.take(TASKS_PER_COMMIT).map(|task| Task::clone(task)).collect();
        let mut held = ListTasksResponse::default();
        for mut task in tasks {
            // A node's run is stopped by the same restore. A turn's session hears that it has ended.
            self.is_by_owner = task.node.is_some();
            self.put_on_persons_hold(&mut task, BlockKind::Restored, REASON.to_owned());
            task.retry_at = None;
            held.tasks.push(self.shift(task, Ending::because(RunOutcome::Interrupted, REASON.to_owned()))?);
        }
        Ok(held)
    }
}
