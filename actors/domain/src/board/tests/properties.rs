//! Random commands from random callers, with every invariant checked after each.

use std::collections::{BTreeSet, HashSet};

use proptest::prelude::*;
use runstead_proto::{
    time::{Timestamp, timestamp},
    v1::{TaskStatus::*, board_event::Kind as Happened, *},
};

use super::*;
use crate::board::{is_open, records};

const CAP: usize = 3;
const MAX_RETURNS: u32 = 3;

/// Numbers that pick the command, its caller and its arguments.
type Step = [u8; 4];

/// A board, and the ids of all the tasks and runs that it has had.
struct World {
    fixture: Fixture,
    ids: Vec<String>,
    /// It keeps the runs that have ended, so that stale tokens are tried.
    runs: Vec<RunScope>,
}

impl World {
    /// The id of one of the six latest tasks. It is empty while there is none.
    fn recent_id(&self, number: u8) -> String {
        let index = usize::from(number) % self.ids.len().clamp(1, 6);
        self.ids.iter().rev().nth(index).cloned().unwrap_or_default()
    }

    /// The caller and the command that a step stands for.
    fn pick(&self, step: Step) -> (Caller, Command) {
        let [action, who, first, second] = step;
        let run = self.runs.iter().rev().nth(usize::from(first) % self.runs.len().clamp(1, 3));
        let (caller, id) = match (who % 8, run) {
            (0..=1, Some(run)) => (Caller::of_run(run.clone()), run.task.id.clone()),
            (2, Some(run)) => (Caller::of_run(run.clone()), self.recent_id(first)),
            (3..=4, _) => (agent(), self.recent_id(first)),
            _ => (person(), self.recent_id(first)),
        };
        let pick = usize::from(second);
        match (action % 26, run) {
            (0..=2, _) => (caller, self.creation(id, first, second)),
            (3..=6, _) => {
                let vacancy =
                    Vacancy { worker: Arc::new(worker(&["coder", "reviewer"])), free_slots: 1 + pick % 4 };
                (Caller::system(), Command::Assign(self.fixture.state.plan(&mut [vacancy])))
            }
            (7..=9, Some(run)) => {
                use RunOutcome::{Completed, Failed, RateLimited, Released};
                let outcome = [Completed, Completed, Failed, RateLimited, Released][pick % 5];
                let verdict = Verdict { outcome: outcome.into(), ..Verdict::default() };
                (person().as_worker(), Command::Finish(run.clone(), verdict))
            }
            (10, Some(run)) if second % 4 == 0 => {
                (Caller::system(), Command::Expire { lease_id: run.lease_id })
            }
            (10, _) => (Caller::system(), Command::Abandon { worker_id: "w/1".into() }),
            _ => (caller, self.change_to(id, step)),
        }
    }

    fn seconds_from_now(&self, seconds: u8) -> Option<Timestamp> {
        Some(timestamp(self.fixture.now + Micros::from(seconds) * SECOND))
    }

    /// A command that creates a task, which may be a child of the task `id`.
    fn creation(&self, id: String, first: u8, second: u8) -> Command {
        let pick = usize::from(second);
        let parents = [self.recent_id(second), id].into_iter().filter(|id| !id.is_empty());
        let spec = TaskSpec {
            parent_ids: parents.take(pick % 3).collect(),
            key: ["", "", "k"][pick % 3].into(),
            tenant: ["", "", "", "a"][usize::from(first) % 4].into(),
            blocked: first.is_multiple_of(7),
            triage: first % 7 == 1,
            start_at: if first % 7 == 2 { self.seconds_from_now(second) } else { None },
            priority: (second % 3).into(),
            ..spec(&[])
        };
        Command::CreateTask(CreateTaskRequest { spec: Some(spec), ..Default::default() })
    }

    /// A command that changes the task `id`.
    fn change_to(&self, id: String, [action, _, first, second]: Step) -> Command {
        let task_id = id.clone();
        let other = self.recent_id(second);
        let flag = second % 4 == 0;
        let pick = usize::from(second);
        match action % 26 {
            11..=12 => {
                let r#move = 1 + i32::from(second % 7);
                let has_start = r#move == TaskMove::Schedule as i32 && first % 2 == 0;
                let start_at = if has_start { self.seconds_from_now(second) } else { None };
                Command::MoveTask(MoveTaskRequest {
                    task_id,
                    r#move,
                    force: first % 5 == 0,
                    start_at,
                    ..Default::default()
                })
            }
            13 => dragging(&id, TaskStatus::ALL[pick % 9]),
            14 => completing(&id, flag),
            15 => {
                blocking(&id, [BlockKind::Dependency, BlockKind::NeedsInput, BlockKind::Transient][pick % 3])
            }
            16 => unblocking(&id),
            17 => reviewing(&id, ["", "reviewer"][pick % 2]),
            18 => sending_back(&id),
            19..=20 => linking(&other, &id),
            21 => Command::UnlinkTask(UnlinkTaskRequest { task_id, parent_id: other, ..Default::default() }),
            22 if flag => Command::DeleteTask(DeleteTaskRequest { task_id, ..Default::default() }),
            22 => Command::ClaimTask(ClaimTaskRequest { task_id, ..Default::default() }),
            23 => {
                let subtask = |after: Vec<u32>| Subtask { title: "part".into(), after, ..Subtask::default() };
                let subtasks = vec![subtask(vec![(second % 3).into()]), subtask(Vec::new())];
                Command::DecomposeTask(DecomposeTaskRequest {
                    task_id,
                    subtasks,
                    hold: flag,
                    ..Default::default()
                })
            }
            24 => {
                let assignee = Some(["coder", "reviewer", ""][pick % 3].into());
                let status = i32::from(first % 10);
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
        }
    }

    /// Executes a step, lets some time pass, and checks the invariants after each.
    fn take(&mut self, step: Step) {
        let before = self.fixture.clone();
        let (caller, command) = self.pick(step);
        let outcome = self.fixture.run(&caller, command);
        let is_stale = caller
            .run()
            .is_some_and(|run| before.state.lease_by_id(run.lease_id).is_none_or(|lease| !is_open(lease)));
        assert_eq!(
            reason(outcome) == Some(Reason::RunOver),
            is_stale,
            "exactly a superseded token is refused as one"
        );
        self.check_step(&before, &caller);
        let before = self.fixture.clone();
        self.fixture.pass([0, 0, 0, SECOND, 400 * SECOND, 2000 * SECOND, 0, 0][usize::from(step[1] / 32)]);
        self.check_step(&before, &Caller::system());
        self.check_state();
    }

    /// Checks the events that were recorded since `before`.
    fn check_step(&mut self, before: &Fixture, caller: &Caller) {
        let fixture = &self.fixture;
        for (event, seq) in fixture.events.iter().zip(1..).skip(before.events.len()) {
            let Some(task) = &event.task else { continue };
            assert_eq!(records(task).last, seq);
            let earlier = event
                .previous_seq
                .checked_sub(1)
                .map(|index| fixture.events[index as usize].task.clone().unwrap());
            if let Some(earlier) = &earlier {
                assert_eq!((&earlier.id, earlier.status()), (&task.id, event.from()));
            }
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
                    self.runs.push(fixture.scope(lease));
                }
                Happened::RunEnded(ended) => {
                    assert_eq!((ended.run.as_ref().unwrap().number, is_running), (task.run_count, false))
                }
                _ => assert_eq!(
                    was_running, is_running,
                    "only a claim enters running, and only a run's end leaves it"
                ),
            }
            if let Some(earlier) = &earlier
                && !caller.is_person()
            {
                check_change_by_non_person(earlier, task, fixture);
            }
        }
        let ids = |one: &BoardState, other: &BoardState| {
            Vec::from_iter(
                one.leases().filter(|lease| other.lease_by_id(lease.id) != Some(lease)).map(|lease| lease.id),
            )
        };
        let changed = BTreeSet::from_iter(
            [ids(&fixture.state, &before.state), ids(&before.state, &fixture.state)].concat(),
        );
        assert_eq!(
            BTreeSet::from_iter(fixture.state.leases_changed_since(&before.state).map(|lease| lease.id)),
            changed
        );
    }

    fn check_state(&self) {
        let fixture = &self.fixture;
        let state = &self.fixture.state;
        assert!(BoardState::from_rows(state.rows()) == *state, "the rows are the whole state");
        assert_eq!(
            fixture.rows,
            state.rows().into_iter().map(|row| (row.key.clone(), row)).collect(),
            "a client's rows are the state's"
        );
        assert!(state.leases().count() <= CAP);
        let tasks = Vec::from_iter(self.ids.iter().filter_map(|id| fixture.find(id)));
        let summary = state.summary(&stream(), 0);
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
            // A claim by hand can leave a task with the default profile, which the fixture's worker does not take.
            let is_for_workers =
                ["coder", "reviewer"].contains(&task.assignee.as_str()) && !task.needs_persons_review();
            let is_free = state.can_start(task) && is_for_workers && state.leases().count() < CAP;
            assert_eq!(fixture.why(&task.id).is_empty(), is_free, "a task starts or says why not: {task:?}");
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

/// Checks that an agent, a worker or a timer has done nothing to a task that only a person may do.
fn check_change_by_non_person(earlier: &Task, task: &Task, fixture: &Fixture) {
    let mut dropped =
        earlier.abandoned_parent_ids.iter().filter(|id| !task.abandoned_parent_ids.contains(id));
    // Such a parent has been reopened, and may be done by now.
    let is_reopened = |id: &String| fixture.find(id).is_some_and(|parent| !parent.abandoned);
    assert!(dropped.all(is_reopened), "only a person does without a parent: {earlier:?} became {task:?}");
    // A hold for abandoned parents changes when another is abandoned, or one is reopened.
    let follows_parents = |hold: &Hold| {
        hold.kind() == BlockKind::AbandonedParent && task.abandoned_parent_ids != earlier.abandoned_parent_ids
    };
    let held = earlier.hold.as_ref().filter(|hold| hold.person_only && !follows_parents(hold));
    assert!(
        held.is_none_or(|hold| task.hold.as_ref() == Some(hold) && task.status == earlier.status),
        "a person's hold stays: {earlier:?} became {task:?}"
    );
    assert!(task.return_count >= earlier.return_count, "only a person resets the count of returns");
}

proptest! {
    #![proptest_config(crate::properties::config(100))]

    #[test]
    fn no_commands_break_a_board(steps in proptest::collection::vec(any::<Step>(), 1..150)) {
        let mut world = World { fixture: Fixture::new(), ids: Vec::new(), runs: Vec::new() };
        world.fixture.configure(BoardChanges {
            max_running: Some(CAP as u32),
            max_returns: Some(MAX_RETURNS),
            max_runtime_ms: Some(3_000_000),
            ..Default::default()
        });
        for step in steps {
            world.take(step);
        }
    }
}
