//! The answer to `runstead task why`: each obstacle that keeps a task from starting, and its remedy.

use runstead_proto::{DEFAULT_BOARD, StreamName, prefix, v1::*, word};

use super::{
    BoardState, is_open,
    queue::{Capacity, QueueKey, path_of, suits},
};
use crate::Caller;

const NAMED_PARENTS: usize = 10;
const TITLE_BYTES: usize = 60;

fn obstacle(kind: ObstacleKind, cause: impl Into<String>, remedy: impl Into<String>) -> Obstacle {
    Obstacle { kind: kind.into(), cause: cause.into(), remedy: remedy.into(), until: None }
}

/// A `runstead task` command line for this task, in backquotes. `rest` follows the task's id.
fn command(board_id: &str, verb: &str, task: &Task, rest: &str) -> String {
    let board = if board_id == DEFAULT_BOARD { String::new() } else { format!(" --board {board_id}") };
    format!("`runstead task {verb} {}{rest}{board}`", task.id)
}

/// The obstacle, if none of these workers would take the task even when it is idle.
pub fn no_worker<'a>(
    board_id: &str,
    task: &Task,
    workers: impl IntoIterator<Item = &'a Worker>,
) -> Option<Obstacle> {
    let queue = QueueKey::of(task);
    let profile = &task.assignee;
    if profile.is_empty() {
        let assign = command(board_id, "assign", task, " PROFILE");
        let remedy = format!("{assign}, or `runstead board set {board_id} --default-assignee PROFILE`");
        return Some(obstacle(ObstacleKind::Unassigned, "it has no assignee, so no worker takes it", remedy));
    }
    if workers.into_iter().any(|worker| suits(task, board_id, profile, worker)) {
        return None;
    }
    let mut cause = format!("no connected worker takes the profile {profile}");
    let mut start = format!("runstead worker --profile {profile}");
    let mut agent = format!("runstead agent --profile {profile}");
    if !path_of(task).is_empty() {
        cause += &format!(" with a workspace at {:?}", path_of(task));
        start += " --root FOLDER";
        agent += " --workdir FOLDER";
    }
    match &queue.program {
        Some(program) => {
            cause += &format!(" and allows the program {program:?}");
            start += " --allow-program PROGRAM";
        }
        None if task.kind() == TaskKind::Turn => start = agent,
        None if !path_of(task).is_empty() => start += &format!(" -- COMMAND` or `{agent}"),
        None => start += " -- COMMAND",
    }
    Some(obstacle(ObstacleKind::NoWorker, cause, format!("start one with `{start}`")))
}

impl BoardState {
    /// Every obstacle that keeps the task from starting. There is none if it is about to start.
    pub fn explain(
        &self,
        stream: &StreamName,
        task: &Task,
        workers: &[Worker],
        caller: &Caller,
    ) -> Vec<Obstacle> {
        let board = self.board(stream);
        let cli = |verb: &str, rest: &str| command(&board.id, verb, task, rest);
        if task.status().is_finished() {
            let cause = format!("it is {}", word(task.status()));
            let remedy = format!("{} runs it again", cli("reopen", ""));
            return vec![obstacle(ObstacleKind::Finished, cause, remedy)];
        }
        let mut obstacles = Vec::new();
        if let Some(lease) = self.lease_of(task)
            && let Some(Run { number, worker, .. }) = &lease.run
        {
            if is_open(lease) {
                let cause = format!("run {number} is under way on {worker}");
                let remedy = format!("{} stops it", cli("reclaim", ""));
                return vec![obstacle(ObstacleKind::Running, cause, remedy)];
            }
            let cause = format!("run {number} has ended, but {worker} has yet to say that it has stopped");
            let seconds = lease.lease_ms.div_ceil(1000);
            let remedy =
                format!("wait up to {seconds} s, or if it has stopped, {}", cli("reclaim", " --force"));
            obstacles.push(obstacle(ObstacleKind::Lease, cause, remedy));
        }
        if let Some(hold) = &task.hold {
            obstacles.push(hold_obstacle(&board.id, task, hold));
        } else if task.status() == TaskStatus::Triage {
            let remedy = format!("{} or {}", cli("specify", ""), cli("decompose", " FILE"));
            obstacles.push(obstacle(ObstacleKind::Triage, "it is a rough idea, in triage", remedy));
        }
        if let Some(parents) = self.awaited_parents(task, caller) {
            let remedy = format!("finish them, or {}", cli("promote", " --force"));
            obstacles.push(obstacle(ObstacleKind::Parents, format!("it waits for {parents}"), remedy));
        }
        if task.start_at.is_some() {
            let cause = "its start time is still to come";
            let remedy = format!("{} starts it now", cli("unblock", ""));
            obstacles
                .push(Obstacle { until: task.start_at, ..obstacle(ObstacleKind::StartTime, cause, remedy) });
        }
        if task.retry_at.is_some() {
            let cause =
                format!("it is backing off after return {} of {}", task.return_count, board.max_returns);
            let remedy = format!("{} ends the pause", cli("unblock", ""));
            obstacles
                .push(Obstacle { until: task.retry_at, ..obstacle(ObstacleKind::Backoff, cause, remedy) });
        }
        obstacles.extend(self.dispatch_obstacle(&board, task, workers, obstacles.is_empty()));
        obstacles
    }

    /// Lists the unfinished parents that the task waits for. One that the caller may not see has only its id.
    fn awaited_parents(&self, task: &Task, caller: &Caller) -> Option<String> {
        let open: Vec<_> = task.parent_ids.iter().filter_map(|id| self.task(id)).collect();
        if task.ignores_parents || open.is_empty() {
            return None;
        }
        let mut names = Vec::new();
        for parent in open.iter().take(NAMED_PARENTS) {
            if caller.sees_task(parent) {
                let title = prefix(&parent.title, TITLE_BYTES);
                names.push(format!("{} ({}: {title})", parent.id, word(parent.status())));
            } else {
                names.push(parent.id.clone());
            }
        }
        if open.len() > NAMED_PARENTS {
            names.push(format!("{} more", open.len() - NAMED_PARENTS));
        }
        Some(names.join(", "))
    }

    /// Why no worker gets the task. A limit on running tasks and a busy worker both pass without anyone's
    /// help, so they are reported only if `is_free` says that the task has no other obstacle.
    fn dispatch_obstacle(
        &self,
        board: &Board,
        task: &Task,
        workers: &[Worker],
        is_free: bool,
    ) -> Option<Obstacle> {
        let id = &board.id;
        let queue = QueueKey::of(task);
        if board.archived {
            let remedy = format!("`runstead board archive {id} --undo`");
            return Some(obstacle(ObstacleKind::BoardArchived, "its board is archived", remedy));
        }
        if task.needs_persons_review() || (queue.is_review && board.manual_review) {
            let approve = command(id, "approve", task, "");
            let send_back = command(id, "request-changes", task, " REASON");
            let cause =
                task.reviewers_words().unwrap_or_else(|| "this board leaves reviews to people".to_owned());
            return Some(obstacle(ObstacleKind::ManualReview, cause, format!("{approve} or {send_back}")));
        }
        // With no profile the assignee is empty, which `no_worker` reports.
        let profile = self.profile_for(&queue).unwrap_or_default();
        let missing = no_worker(id, &Task { assignee: profile.to_owned(), ..task.clone() }, workers);
        if missing.is_some() || !is_free {
            return missing;
        }
        if let Some(cap) = self.cap_obstacle(board, profile) {
            return Some(cap);
        }
        if workers.iter().any(|worker| suits(task, id, profile, worker) && worker.busy_slots < worker.slots) {
            return None;
        }
        let cause = "every worker that would take it is busy";
        Some(obstacle(ObstacleKind::WorkersBusy, cause, "wait for a slot, or start another worker"))
    }

    /// The obstacle, if the board or the profile is running as many tasks as it may.
    fn cap_obstacle(&self, board: &Board, profile: &str) -> Option<Obstacle> {
        let remedy =
            |flag: &str| format!("wait for one to end, or `runstead board set {} --{flag} N`", board.id);
        let mut capacity = Capacity::of(self);
        if capacity.is_full() {
            let cause = format!("the board is at its cap of {} running tasks", board.max_running);
            return Some(obstacle(ObstacleKind::Cap, cause, remedy("max-running")));
        }
        if !capacity.take(profile) {
            let cause = format!("{profile} is at its cap of {} running tasks", board.max_running_per_profile);
            return Some(obstacle(ObstacleKind::Cap, cause, remedy("max-running-per-profile")));
        }
        None
    }
}

fn hold_obstacle(board_id: &str, task: &Task, hold: &Hold) -> Obstacle {
    let what = match (task.status(), hold.kind()) {
        (TaskStatus::Triage, _) => "it keeps being blocked, most recently with",
        (TaskStatus::Todo, _) => "it is held",
        (TaskStatus::Scheduled, _) => "it is parked, with no start time",
        (_, BlockKind::NeedsInput) => "it has a question",
        (_, BlockKind::Capability) => "it lacks something that it needs",
        (_, BlockKind::Transient) => "it met a passing problem",
        (_, BlockKind::GaveUp) => "it was given up",
        (_, BlockKind::AbandonedParent) => "it lacks a parent",
        (_, BlockKind::Restored) => "it comes from a backup or an import",
        _ => "it is blocked",
    };
    let cause = if hold.reason.is_empty() { what.to_owned() } else { format!("{what}: {}", hold.reason) };
    let argument = if hold.kind() == BlockKind::NeedsInput { " ANSWER" } else { "" };
    let unblock = command(board_id, "unblock", task, argument);
    let remedy = if hold.person_only { format!("{unblock}, by a person") } else { unblock };
    obstacle(ObstacleKind::Hold, cause, remedy)
}
