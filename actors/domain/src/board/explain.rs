//! What keeps a task from starting, and what would release it.

use runstead_proto::{DEFAULT_BOARD, StreamName, prefix, time::Timestamp, v1::*, word};

use super::{
    BoardState, is_open,
    queue::{Lane, Room, path_of, suits},
};
use crate::Caller;

const NAMED_PARENTS: usize = 10;
const TITLE_BYTES: usize = 60;

fn obstacle(kind: ObstacleKind, cause: impl Into<String>, remedy: impl Into<String>) -> Obstacle {
    Obstacle { kind: kind.into(), cause: cause.into(), remedy: remedy.into(), until: None }
}

fn until(until: Option<Timestamp>, obstacle: Obstacle) -> Obstacle {
    Obstacle { until, ..obstacle }
}

/// A `task` command for this task, with what follows its id.
fn command(board_id: &str, verb: &str, task: &Task, rest: &str) -> String {
    let board = if board_id == DEFAULT_BOARD { String::new() } else { format!(" --board {board_id}") };
    format!("`runstead task {verb} {}{rest}{board}`", task.id)
}

/// Why none of these workers would take the task, however idle.
pub fn no_worker<'a>(
    board_id: &str,
    task: &Task,
    workers: impl IntoIterator<Item = &'a Worker>,
) -> Option<Obstacle> {
    let (lane, profile) = (Lane::of(task), &task.assignee);
    if profile.is_empty() {
        let assign = command(board_id, "assign", task, " PROFILE");
        let remedy = format!("{assign}, or `runstead board set {board_id} --default-assignee PROFILE`");
        return Some(obstacle(ObstacleKind::Unassigned, "it has no assignee, so no worker takes it", remedy));
    }
    if workers.into_iter().any(|worker| suits(task, board_id, profile, worker)) {
        return None;
    }
    let (mut cause, mut start) = (
        format!("no connected worker takes the profile {profile}"),
        format!("runstead worker --profile {profile}"),
    );
    if !path_of(task).is_empty() {
        cause += &format!(" with a workspace at {:?}", path_of(task));
        start += " --root FOLDER";
    }
    let mut agent = format!("runstead agent --profile {profile}");
    if !path_of(task).is_empty() {
        agent += " --workdir FOLDER";
    }
    match &lane.program {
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
    pub fn explain(
        &self,
        stream: &StreamName,
        task: &Task,
        workers: &[Worker],
        caller: &Caller,
    ) -> Vec<Obstacle> {
        let board = self.board(stream);
        let run = |verb: &str, rest: &str| command(&board.id, verb, task, rest);
        if task.status().is_finished() {
            let cause = format!("it is {}", word(task.status()));
            return vec![obstacle(
                ObstacleKind::Finished,
                cause,
                format!("{} runs it again", run("reopen", "")),
            )];
        }
        let mut obstacles = Vec::new();
        if let Some(lease) = self.lease_of(task) {
            let Run { number, worker, .. } = lease.run.clone().unwrap_or_default();
            if is_open(lease) {
                let remedy = format!("{} stops it", run("reclaim", ""));
                return vec![obstacle(
                    ObstacleKind::Running,
                    format!("run {number} is under way on {worker}"),
                    remedy,
                )];
            }
            let cause = format!("run {number} has ended, but {worker} has yet to say that it has stopped");
            let remedy = format!(
                "wait up to {} s, or if it has stopped, {}",
                lease.lease_ms.div_ceil(1000),
                run("reclaim", " --force")
            );
            obstacles.push(obstacle(ObstacleKind::Lease, cause, remedy));
        }
        match &task.hold {
            Some(hold) => obstacles.push(held(task, hold, run)),
            None if task.status() == TaskStatus::Triage => {
                let remedy = format!("{} or {}", run("specify", ""), run("decompose", " FILE"));
                obstacles.push(obstacle(ObstacleKind::Triage, "it is a rough idea, in triage", remedy));
            }
            None => {}
        }
        obstacles.extend(self.open_parents(task, caller).map(|parents| {
            let remedy = format!("finish them, or {}", run("promote", " --force"));
            obstacle(ObstacleKind::Parents, format!("it waits for {parents}"), remedy)
        }));
        if task.start_at.is_some() {
            let remedy = format!("{} starts it now", run("unblock", ""));
            obstacles.push(until(
                task.start_at,
                obstacle(ObstacleKind::StartTime, "its start time is still to come", remedy),
            ));
        }
        if task.retry_at.is_some() {
            let cause =
                format!("it is backing off after return {} of {}", task.return_count, board.max_returns);
            let remedy = format!("{} ends the pause", run("unblock", ""));
            obstacles.push(until(task.retry_at, obstacle(ObstacleKind::Backoff, cause, remedy)));
        }
        obstacles.extend(self.not_dispatched(&board, task, workers, obstacles.is_empty()));
        obstacles
    }

    fn open_parents(&self, task: &Task, caller: &Caller) -> Option<String> {
        let open: Vec<_> =
            task.parent_ids.iter().filter_map(|id| self.task(id)).filter(|_| !task.ignores_parents).collect();
        let name = |parent: &&std::sync::Arc<Task>| match caller.sees_task(parent) {
            true => {
                format!("{} ({}: {})", parent.id, word(parent.status()), prefix(&parent.title, TITLE_BYTES))
            }
            false => parent.id.clone(),
        };
        let mut names: Vec<_> = open.iter().take(NAMED_PARENTS).map(name).collect();
        names.extend((open.len() > NAMED_PARENTS).then(|| format!("{} more", open.len() - NAMED_PARENTS)));
        (!names.is_empty()).then(|| names.join(", "))
    }

    /// Caps and busy workers pass, so they are named only for a task that is otherwise free.
    fn not_dispatched(
        &self,
        board: &Board,
        task: &Task,
        workers: &[Worker],
        is_free: bool,
    ) -> Option<Obstacle> {
        let (id, lane) = (&board.id, Lane::of(task));
        if board.archived {
            let remedy = format!("`runstead board archive {id} --undo`");
            return Some(obstacle(ObstacleKind::BoardArchived, "its board is archived", remedy));
        }
        if task.needs_persons_review() || (lane.is_review && board.manual_review) {
            let remedy = format!(
                "{} or {}",
                command(id, "approve", task, ""),
                command(id, "request-changes", task, " REASON")
            );
            let cause =
                task.reviewers_words().unwrap_or_else(|| "this board leaves reviews to people".to_owned());
            return Some(obstacle(ObstacleKind::ManualReview, cause, remedy));
        }
        let profile = self.profile_for(&lane).unwrap_or_default();
        let missing = no_worker(id, &Task { assignee: profile.to_owned(), ..task.clone() }, workers);
        if missing.is_some() || !is_free {
            return missing;
        }
        let mut room = Room::of(self);
        let (cause, flag) = if room.is_full() {
            (format!("the board is at its cap of {} running tasks", board.max_running), "max-running")
        } else if !room.take(profile) {
            (
                format!("{profile} is at its cap of {} running tasks", board.max_running_per_profile),
                "max-running-per-profile",
            )
        } else if workers
            .iter()
            .any(|worker| suits(task, id, profile, worker) && worker.busy_slots < worker.slots)
        {
            return None;
        } else {
            let remedy = "wait for a slot, or start another worker";
            return Some(obstacle(
                ObstacleKind::WorkersBusy,
                "every worker that would take it is busy",
                remedy,
            ));
        };
        Some(obstacle(
            ObstacleKind::Cap,
            cause,
            format!("wait for one to end, or `runstead board set {id} --{flag} N`"),
        ))
    }
}

fn held(task: &Task, hold: &Hold, run: impl Fn(&str, &str) -> String) -> Obstacle {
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
    let release = run("unblock", if hold.kind() == BlockKind::NeedsInput { " ANSWER" } else { "" });
    obstacle(
        ObstacleKind::Hold,
        cause,
        if hold.person_only { format!("{release}, by a person") } else { release },
    )
}
