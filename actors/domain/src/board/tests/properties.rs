//! Random commands from random callers, with every invariant checked after each.

use std::collections::{BTreeSet, HashSet};

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};
use runstead_proto::{
    time::timestamp,
    v1::{TaskStatus::*, board_event::Kind as Happened, *},
};

use super::*;
use crate::board::{is_open, records};

const CAP: usize = 3;
const MAX_RETURNS: u32 = 3;

/// Numbers that pick the command, its caller and its arguments.
type Step = [u8; 4];

struct World {
    bench: Bench,
    ids: Vec<String>,
    /// Ended ones too, so that stale tokens are tried.
    runs: Vec<RunScope>,
}

impl World {
    fn pick(&self, [action, who, first, second]: Step) -> (Caller, Command) {
        let nth = |number: u8| {
            self.ids
                .iter()
                .rev()
                .nth(usize::from(number) % self.ids.len().clamp(1, 6))
                .cloned()
                .unwrap_or_default()
        };
        let run = self.runs.iter().rev().nth(usize::from(first) % self.runs.len().clamp(1, 3));
        let (caller, id) = match (who % 8, run) {
            (0..=1, Some(run)) => (Caller::of_run(run.clone()), run.task.id.clone()),
            (2, Some(run)) => (Caller::of_run(run.clone()), nth(first)),
            (3..=4, _) => (agent(), nth(first)),
            _ => (person(), nth(first)),
        };
        let (other, flag, pick) = (nth(second), second % 4 == 0, usize::from(second));
        let (task_id, soon) = (id.clone(), Some(timestamp(self.bench.now + Micros::from(second) * SECOND)));
        let command = match (action % 26, run) {
            (0..=2, _) => {
                let parent_ids = [other, id].into_iter().filter(|id| !id.is_empty()).take(pick % 3).collect();
                let (key, tenant) =
                    (["", "", "k"][pick % 3].into(), ["", "", "", "a"][usize::from(first) % 4].into());
                let (blocked, triage, start_at) =
                    (first % 7 == 0, first % 7 == 1, soon.filter(|_| first % 7 == 2));
                let spec = TaskSpec {
                    parent_ids,
                    key,
                    tenant,
                    blocked,
                    triage,
                    start_at,
                    priority: (second % 3).into(),
                    ..spec(&[])
                };
                Command::CreateTask(CreateTaskRequest { spec: Some(spec), ..Default::default() })
            }
            (3..=6, _) => {
                let vacancy =
                    Vacancy { worker: Arc::new(worker(&["coder", "reviewer"])), free_slots: 1 + pick % 4 };
                return (Caller::system(), Command::Assign(self.bench.state.plan(&mut [vacancy])));
            }
            (7..=9, Some(run)) => {
                let outcome = [
                    RunOutcome::Completed,
                    RunOutcome::Completed,
                    RunOutcome::Failed,
                    RunOutcome::RateLimited,
                    RunOutcome::Released,
                ][pick % 5];
                return (
                    person().as_worker(),
                    Command::Finish(run.clone(), Verdict { outcome: outcome.into(), ..Verdict::default() }),
                );
            }
            (10, Some(run)) if flag => return (Caller::system(), Command::Expire { lease_id: run.lease_id }),
            (10, _) => return (Caller::system(), Command::Abandon { worker_id: "w/1".into() }),
            (11..=12, _) => {
                let r#move = 1 + i32::from(second % 7);
                let start_at = soon.filter(|_| r#move == TaskMove::Schedule as i32 && first % 2 == 0);
                Command::MoveTask(MoveTaskRequest {
                    task_id,
                    r#move,
                    force: first % 5 == 0,
                    start_at,
                    ..Default::default()
                })
            }
            (13, _) => dragging(&id, TaskStatus::ALL[pick % 9]),
            (14, _) => completing(&id, flag),
            (15, _) => {
                blocking(&id, [BlockKind::Dependency, BlockKind::NeedsInput, BlockKind::Transient][pick % 3])
            }
            (16, _) => unblocking(&id),
            (17, _) => reviewing(&id, ["", "reviewer"][pick % 2]),
            (18, _) => sending_back(&id),
            (19..=20, _) => linking(&other, &id),
            (21, _) => {
                Command::UnlinkTask(UnlinkTaskRequest { task_id, parent_id: other, ..Default::default() })
            }
            (22, _) if flag => Command::DeleteTask(DeleteTaskRequest { task_id, ..Default::default() }),
            (22, _) => Command::ClaimTask(ClaimTaskRequest { task_id, ..Default::default() }),
            (23, _) => {
                let subtask = |after: Vec<u32>| Subtask { title: "part".into(), after, ..Subtask::default() };
                let subtasks = vec![subtask(vec![(second % 3).into()]), subtask(Vec::new())];
                Command::DecomposeTask(DecomposeTaskRequest {
                    task_id,
                    subtasks,
                    hold: flag,
                    ..Default::default()
                })
            }
            (24, _) => {
                let (assignee, status) =
                    (Some(["coder", "reviewer", ""][pick % 3].into()), i32::from(first % 10));
                updating(
                    &id,
                    TaskChanges {
                        assignee,
                        status,
                        reason: "why".into(),
                        reclaim: flag,
                        ..TaskChanges::default()
                    },
                )
            }
            _ => Command::CommentOnTask(CommentOnTaskRequest {
                task_id,
                text: "hi".into(),
                steer: flag,
                ..Default::default()
            }),
        };
        (caller, command)
    }

    fn take(&mut self, step: Step) {
        let (before, (caller, command)) = (self.bench.clone(), self.pick(step));
        let outcome = self.bench.run(&caller, command);
        let is_stale = caller
            .run()
            .is_some_and(|run| before.state.lease_by_id(run.lease_id).is_none_or(|lease| !is_open(lease)));
        assert_eq!(
            reason(outcome) == Some(Reason::RunOver),
            is_stale,
            "exactly a superseded token is refused as one"
        );
        self.check_step(&before, &caller);
        let before = self.bench.clone();
        self.bench.pass([0, 0, 0, SECOND, 400 * SECOND, 2000 * SECOND, 0, 0][usize::from(step[1] / 32)]);
        self.check_step(&before, &Caller::system());
        self.check_state();
    }

    fn check_step(&mut self, before: &Bench, caller: &Caller) {
        let bench = &self.bench;
        for (event, seq) in bench.events.iter().zip(1..).skip(before.events.len()) {
            let Some(task) = &event.task else { continue };
            assert_eq!(records(task).last, seq);
            let earlier = event
                .previous_seq
                .checked_sub(1)
                .map(|index| bench.events[index as usize].task.clone().unwrap());
            assert_eq!(
                earlier.as_ref().map(|task| (&task.id, task.status())),
                Some((&task.id, event.from())).filter(|_| earlier.is_some())
            );
            let [was_running, is_running] = [event.from(), task.status()].map(|status| status == Running);
            match event.kind.as_ref().unwrap() {
                Happened::Created(_) => {
                    assert!(!self.ids.contains(&task.id), "an id is never used again");
                    self.ids.push(task.id.clone());
                }
                Happened::Claimed(lease) => {
                    assert!(
                        before.state.leases().all(|lease| lease.task_id != task.id),
                        "a task never has two leases"
                    );
                    assert!(
                        task.ignores_parents
                            || task.parent_ids.iter().all(|id| before.state.task(id).is_none()),
                        "parents come first"
                    );
                    assert!(
                        caller.is_person() || earlier.as_ref().unwrap().retry_at.is_none(),
                        "a back-off is kept"
                    );
                    self.runs.push(bench.scope(lease));
                }
                Happened::RunEnded(ended) => {
                    assert_eq!((ended.run.as_ref().unwrap().number, is_running), (task.run_count, false))
                }
                _ => assert_eq!(
                    was_running, is_running,
                    "only a claim enters running, and only a run's end leaves it"
                ),
            }
            if let Some(earlier) = earlier.filter(|_| !caller.is_person()) {
                // A hold for abandoned parents follows them, as more are abandoned or one is reopened.
                let mut dropped =
                    earlier.abandoned_parent_ids.iter().filter(|id| !task.abandoned_parent_ids.contains(id));
                assert!(
                    dropped.all(|id| bench.state.task(id).is_some()),
                    "only a person does without a parent"
                );
                let follows_parents = |hold: &Hold| {
                    hold.kind() == BlockKind::AbandonedParent
                        && task.abandoned_parent_ids != earlier.abandoned_parent_ids
                };
                let held = earlier.hold.as_ref().filter(|hold| hold.person_only && !follows_parents(hold));
                assert!(
                    held.is_none_or(|hold| task.hold.as_ref() == Some(hold) && task.status == earlier.status),
                    "a person's hold stays: {earlier:?} became {task:?}"
                );
                assert!(task.return_count >= earlier.return_count, "only a person restores the budget");
            }
        }
        let ids = |one: &BoardState, other: &BoardState| {
            Vec::from_iter(
                one.leases().filter(|lease| other.lease_by_id(lease.id) != Some(lease)).map(|lease| lease.id),
            )
        };
        let changed = BTreeSet::from_iter(
            [ids(&bench.state, &before.state), ids(&before.state, &bench.state)].concat(),
        );
        assert_eq!(
            BTreeSet::from_iter(bench.state.leases_changed_since(&before.state).map(|lease| lease.id)),
            changed
        );
    }

    fn check_state(&self) {
        let (bench, state) = (&self.bench, &self.bench.state);
        assert!(BoardState::from_rows(state.rows()) == *state, "the rows are the whole state");
        assert_eq!(
            bench.rows,
            state.rows().into_iter().map(|row| (row.key.clone(), row)).collect(),
            "a client's rows are the state's"
        );
        assert!(state.leases().count() <= CAP);
        let (tasks, summary) =
            (Vec::from_iter(self.ids.iter().filter_map(|id| bench.find(id))), state.summary(&stream(), 0));
        for status in TaskStatus::ALL {
            assert_eq!(
                summary.counts[&runstead_proto::word(status)],
                tasks.iter().filter(|task| task.status() == status).count() as u64
            );
        }
        for task in &tasks {
            let waits = !task.ignores_parents && task.parent_ids.iter().any(|id| state.task(id).is_some());
            let leases: Vec<_> = state.leases().filter(|lease| lease.task_id == task.id).collect();
            assert_eq!(
                leases.iter().filter(|lease| is_open(lease)).count(),
                usize::from(task.status() == Running)
            );
            assert!(leases.len() <= 1 && task.return_count <= MAX_RETURNS);
            let is_consistent = match (task.status(), task.hold.is_some()) {
                (Ready | Review, is_held) => !is_held && !waits && task.start_at.is_none(),
                (Todo, is_held) => is_held || waits,
                (Scheduled, is_held) => is_held || task.start_at.is_some(),
                (Blocked, is_held) => is_held,
                (Running, is_held) => !is_held && task.deadline.is_some(),
                (Done | Archived, is_held) => {
                    !is_held && task.finished_at.is_some() && state.task(&task.id).is_none()
                }
                (Triage | Unspecified, _) => task.status() == Triage,
            };
            assert!(is_consistent, "{task:?}");
            assert!(
                task.abandoned_parent_ids.is_empty() || !matches!(task.status(), Ready | Review),
                "{task:?}"
            );
            let is_for_workers = !task.assignee.is_empty() && !task.needs_persons_review();
            let is_free = state.can_start(task) && is_for_workers && state.leases().count() < CAP;
            assert_eq!(bench.why(&task.id).is_empty(), is_free, "a task starts or says why not: {task:?}");
        }
        let mut settled = HashSet::new();
        for _ in &tasks {
            let is_next = |task: &&Task| {
                task.parent_ids
                    .iter()
                    .all(|id| settled.contains(id) || !tasks.iter().any(|task| task.id == *id))
            };
            settled = tasks.iter().filter(is_next).map(|task| task.id.clone()).collect();
        }
        assert_eq!(settled.len(), tasks.len(), "the links have no cycle");
    }
}

proptest! {
    #![proptest_config(Config { cases: 100, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_commands_break_a_board(steps in proptest::collection::vec(any::<Step>(), 1..150)) {
        let mut world = World { bench: Bench::new(), ids: Vec::new(), runs: Vec::new() };
        let (max_running, max_returns, max_runtime_ms) = (Some(CAP as u32), Some(MAX_RETURNS), Some(3_000_000));
        world.bench.configure(BoardChanges { max_running, max_returns, max_runtime_ms, ..Default::default() });
        steps.into_iter().for_each(|step| world.take(step));
    }
}
