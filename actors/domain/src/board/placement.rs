//! A task's placement: which status it gets when it is created or released, or when a run of it ends.
//!
//! It becomes `ready`, unless it must wait for its start time (`scheduled`), a parent (`todo`) or a review
//! (`review`). A task may fail and go back to the queue only a limited number of times. After that it is
//! `blocked` until a person releases it.

use runstead_proto::{
    Result, prefix,
    time::{Micros, micros, timestamp},
    v1::*,
};

use super::Draft;

const LONGEST_BACKOFF_MS: u64 = 15 * 60 * 1000;
const LAST_ERROR_BYTES: usize = 500;

impl Draft<'_> {
    /// The parents that are still to be done.
    pub fn open_parents<'t>(&self, task: &'t Task) -> impl Iterator<Item = &'t str> {
        task.parent_ids.iter().map(String::as_str).filter(|id| self.unfinished(id).is_some())
    }

    pub fn waits_for_parents(&self, task: &Task) -> bool {
        let has_open_parent = !task.ignores_parents && self.open_parents(task).next().is_some();
        has_open_parent || !task.abandoned_parent_ids.is_empty()
    }

    pub fn require_parents_finished(&self, task: &Task, way_forward: &str) -> Result<()> {
        if !self.waits_for_parents(task) {
            return Ok(());
        }
        let abandoned = task.abandoned_parent_ids.iter().map(String::as_str);
        let parents = self.open_parents(task).chain(abandoned).collect::<Vec<_>>().join(", ");
        Err(Error::new(Reason::ParentsOpen, format!("{} still waits for {parents}; {way_forward}", task.id))
            .with_value(parents))
    }

    /// Lifts any hold, and puts the task where its start time and parents allow.
    pub fn place(&self, task: &mut Task) {
        if !task.abandoned_parent_ids.is_empty() {
            return self.hold_for_abandoned_parents(task);
        }
        task.hold = None;
        task.start_at.take_if(|start| micros(Some(*start)) <= self.context.now);
        task.set_status(if task.start_at.is_some() {
            TaskStatus::Scheduled
        } else if self.waits_for_parents(task) {
            TaskStatus::Todo
        } else if task.is_in_review() {
            TaskStatus::Review
        } else {
            TaskStatus::Ready
        });
    }

    /// Sends a task back to the queue. If a person does so, its counts of failures, returns and blocks are
    /// reset. Otherwise a task that has run pauses, for twice as long each time that it returns to the queue
    /// and for at least `least_pause_ms`, and one that has returned too often is blocked.
    pub fn requeue(&self, task: &mut Task, least_pause_ms: u32) {
        if self.is_by_person() {
            task.failure_count = 0;
            task.return_count = 0;
            task.block_count = 0;
            task.retry_at = None;
        } else if task.return_count >= self.board.max_returns {
            return self.give_up(task, format!("it went back to the queue {} times", task.return_count));
        } else if task.run_count > 0 {
            // The shift is capped so that it cannot overflow.
            let backoff_ms =
                (u64::from(self.board.backoff_ms) << task.return_count.min(20)).min(LONGEST_BACKOFF_MS);
            let pause_micros = backoff_ms.max(least_pause_ms.into()) as Micros * 1000;
            task.retry_at = Some(timestamp(self.context.now + pause_micros));
            task.return_count += 1;
        }
        self.place(task);
    }

    /// Counts a failed run, and sends the task back to the queue unless that was its last attempt.
    pub fn fail_attempt(&self, task: &mut Task, error: &str) {
        task.failure_count = task.failure_count.saturating_add(1);
        prefix(error, LAST_ERROR_BYTES).clone_into(&mut task.last_error);
        let own_limit = task.setup.as_ref().map(|setup| setup.max_attempts).filter(|limit| *limit > 0);
        match task.failure_count {
            count if count < own_limit.unwrap_or(self.board.max_attempts) => self.requeue(task, 0),
            1 => self.give_up(task, format!("its attempt failed: {}", task.last_error)),
            count => {
                self.give_up(task, format!("{count} attempts failed, the last with: {}", task.last_error))
            }
        }
    }

    fn give_up(&self, task: &mut Task, reason: String) {
        self.put_on_persons_hold(task, BlockKind::GaveUp, reason);
    }

    /// Blocks the task so that no agent can release it.
    pub fn put_on_persons_hold(&self, task: &mut Task, kind: BlockKind, reason: String) {
        self.put_on_hold(task, TaskStatus::Blocked, kind, reason);
        task.hold.get_or_insert_default().person_only = true;
    }

    /// Gives the task a hold. The hold's id stays 0 until the task's next event is recorded.
    pub fn put_on_hold(&self, task: &mut Task, status: TaskStatus, kind: BlockKind, reason: String) {
        let set_by = Some(self.context.caller.author.clone());
        task.hold = Some(Hold {
            id: 0,
            kind: kind.into(),
            reason,
            set_by,
            since: self.now(),
            person_only: self.is_by_person(),
        });
        task.set_status(status);
    }
}
