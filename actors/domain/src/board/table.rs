//! The transition table: from where each move can be made, and by whom.

use runstead_proto::{
    Result,
    v1::{TaskStatus::*, *},
    word,
};

use super::Draft;

/// A change of a task's status that a caller can ask for.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(super) enum Move {
    Specify,
    Promote,
    Claim,
    Complete,
    Block,
    Unblock,
    Schedule,
    Hold,
    SendToTriage,
    RequestReview,
    RequestChanges,
    Reclaim,
    Reopen,
    Archive,
    Delete,
}

/// Who may make a move.
#[derive(Clone, Copy, PartialEq)]
enum Who {
    /// People, and agents that are not in a run.
    Operators,
    /// Operators, and the task's own run.
    OperatorsOrRun,
    /// Operators and the task's own run, but while the task is running, only its own run or a person who
    /// forces the move.
    Holder,
}

impl Move {
    /// The move's past tense for messages, the statuses that it can be made from, and who may make it.
    #[rustfmt::skip]
    fn rule(self) -> (&'static str, &'static [TaskStatus], Who) {
        match self {
            Self::Specify        => ("specified",        &[Triage],                                   Who::Operators),
            Self::Promote        => ("promoted",         &[Todo, Blocked],                            Who::Operators),
            Self::Claim          => ("claimed",          &[Ready, Review],                            Who::Operators),
            Self::Complete       => ("completed",        &[Ready, Running, Blocked, Review],          Who::Holder),
            Self::Block          => ("blocked",          &[Todo, Scheduled, Ready, Running, Review],  Who::OperatorsOrRun),
            Self::Unblock        => ("unblocked",        &[Scheduled, Blocked],                       Who::Operators),
            Self::Schedule       => ("scheduled",        &[Todo, Scheduled, Ready, Running, Blocked], Who::Operators),
            Self::Hold           => ("held",             &TaskStatus::ALL,                            Who::Operators),
            Self::SendToTriage   => ("sent to triage",   &TaskStatus::ALL,                            Who::Operators),
            Self::RequestReview  => ("sent for review",  &[Ready, Running],                           Who::Holder),
            Self::RequestChanges => ("sent back",        &[Running, Review],                          Who::Holder),
            Self::Reclaim        => ("reclaimed",        &[Running],                                  Who::Operators),
            Self::Reopen         => ("reopened",         &[Review, Done, Archived],                   Who::Operators),
            // The slice leaves out the last status, which is `Archived` itself.
            Self::Archive        => ("archived",         &TaskStatus::ALL[..8],                       Who::Operators),
            Self::Delete         => ("deleted",          &TaskStatus::ALL,                            Who::Operators),
        }
    }

    pub fn past_tense(self) -> &'static str {
        self.rule().0
    }
}

/// The error for something that the task's status does not allow.
pub(super) fn illegal(task: &Task, problem: impl std::fmt::Display) -> Error {
    let status = word(task.status());
    Error::new(Reason::IllegalMove, format!("{} has the status {status}; {problem}", task.id))
        .with_value(status)
}

impl Draft<'_> {
    /// The task, if the caller may make this move on it now.
    pub fn task_for(&self, id: &str, wanted: Move) -> Result<Task> {
        self.task_for_forceable(id, wanted, false)
    }

    /// Like [`Self::task_for`], for a request that has a `force` flag. Only a person may set that flag, and
    /// it lets them make a move that is otherwise reserved for the task's own run.
    pub fn task_for_forceable(&self, id: &str, wanted: Move, force: bool) -> Result<Task> {
        let task = self.task(id)?;
        let (done, from, who) = wanted.rule();
        if !matches!(wanted, Move::Claim | Move::Complete | Move::Block | Move::Reclaim | Move::Archive) {
            super::owned::require_unowned(&task, done)?;
        }
        if task.is_owned() && wanted != Move::Claim && !self.is_by_own_run(&task) {
            self.context.caller.require(Permission::WriteWorkflows)?;
            if task.kind() == TaskKind::Probe && wanted == Move::Complete {
                self.context.caller.require_person("pass a probe by hand")?;
            }
        }
        if force {
            self.context.caller.require_person("force a move")?;
        }
        if who == Who::Operators || !self.is_by_own_run(&task) {
            self.require_operator(&format!("have {id} {done}"))?;
        }
        // Whatever has a hold can be released in the ways that a blocked task can.
        let is_stopped = task.hold.is_some() || (wanted == Move::Unblock && task.retry_at.is_some());
        if !(from.contains(&task.status()) || (is_stopped && from.contains(&Blocked))) {
            let words: Vec<_> = from.iter().map(|status| word(*status)).collect();
            return Err(illegal(&task, format_args!("a task can be {done} only from {}", words.join(", "))));
        }
        self.require_may_release(&task)?;
        if who == Who::Holder && task.status() == Running && !force && !self.is_by_own_run(&task) {
            let message = format!(
                "{id} is running, so it can be {done} only with its run's token, or by a person with --force"
            );
            return Err(Error::new(Reason::RunTokenRequired, message).with_value(id));
        }
        Ok(task)
    }

    /// Refuses a caller that is a run. `to_do` completes the sentence "a run cannot ...".
    pub fn require_operator(&self, to_do: &str) -> Result<()> {
        let Some(run) = self.context.caller.run() else { return Ok(()) };
        let message = format!(
            "a run of {} cannot {to_do}; leave a comment, or block its own task with a question",
            run.task.id
        );
        Err(Error::denied(message))
    }

    /// Only a person gets a task past a person's hold, or a review that is left to people.
    pub fn require_may_release(&self, task: &Task) -> Result<()> {
        let is_left_to_people =
            task.needs_persons_review() || (self.board.manual_review && task.is_in_review());
        let awaits_person = is_left_to_people && task.status() != Running;
        if awaits_person || task.hold.as_ref().is_some_and(|hold| hold.person_only) {
            return self.context.caller.require_person(&format!("release {}", task.id));
        }
        Ok(())
    }
}
