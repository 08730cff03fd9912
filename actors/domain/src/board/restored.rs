//! Holding a board's tasks after a restore from a backup. What was queued or running at the time of the
//! backup may have been done since, so a person must decide whether it runs again.

use runstead_proto::{Result, time::micros, v1::*};

use super::{Draft, moves::Ending};

const REASON: &str = "it was queued or running when the backup was taken, and may have been done since";
/// The most tasks that one command holds. The next command takes the rest.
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

    /// Holds a batch of the tasks that may have run, and returns them. The caller repeats the command until
    /// it returns no task.
    pub fn hold_after_restore(&mut self) -> Result<ListTasksResponse> {
        // Leases end at once, because the tokens of runs from before the restore are no longer valid.
        self.frees_lease = true;
        let unsafe_to_run = self.state.tasks_from("").filter(|task| self.may_have_run(task));
        let tasks: Vec<_> = unsafe_to_run.take(TASKS_PER_COMMIT).map(|task| Task::clone(task)).collect();
        let mut held = ListTasksResponse::default();
        for mut task in tasks {
            // The same restore stops the workflow that owns a node's task, so that workflow is not notified.
            // A session is notified that the task of its turn has ended.
            self.is_by_owner = task.node.is_some();
            self.put_on_persons_hold(&mut task, BlockKind::Restored, REASON.to_owned());
            task.retry_at = None;
            held.tasks
                .push(self.record_move(task, Ending::because(RunOutcome::Interrupted, REASON.to_owned()))?);
        }
        Ok(held)
    }
}
