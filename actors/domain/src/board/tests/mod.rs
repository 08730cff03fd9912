//! The fixture and the command builders that the board's tests share.

mod links;
mod moves;
mod properties;
mod runs;

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use prost::Message as _;
use runstead_proto::{Result, StreamName, time::Micros, v1::*};

use super::{BoardState, Command, Vacancy, keys};
use crate::{Caller, Changes, Context, Found, Kind, Need, RunScope, Stamp, settings::Settings};

const SECOND: Micros = 1_000_000;

/// The default board, with a stand-in for the engine that stores its rows and keeps its time.
#[derive(Clone)]
struct Fixture {
    state: BoardState,
    cold: BTreeMap<Vec<u8>, Bytes>,
    /// What a client holds that applies only the row changes.
    rows: BTreeMap<String, Row>,
    events: Vec<BoardEvent>,
    now: Micros,
}

fn caller(holder: Holder) -> Caller {
    Caller::of(&Token {
        name: "tester".into(),
        holder: holder.into(),
        tier: Tier::Owner.into(),
        ..Token::default()
    })
}

fn person() -> Caller {
    caller(Holder::Person)
}

fn agent() -> Caller {
    caller(Holder::Agent)
}

fn stream() -> StreamName {
    StreamName::board("default").unwrap()
}

fn worker(profiles: &[&str]) -> Worker {
    let offer = Offer {
        profiles: profiles.iter().map(|name| name.to_string()).collect(),
        kinds: vec![TaskKind::Card.into()],
        ..Offer::default()
    };
    Worker { id: "w/1".into(), name: "w".into(), offer: Some(offer), slots: 1, ..Worker::default() }
}

fn spec(parents: &[&String]) -> TaskSpec {
    let parent_ids = parents.iter().map(|id| id.to_string()).collect();
    TaskSpec { title: "a task".into(), assignee: "coder".into(), parent_ids, ..TaskSpec::default() }
}

fn reason<T>(outcome: Result<T>) -> Option<Reason> {
    outcome.err().map(|error| error.reason())
}

fn moving(id: &str, wanted: TaskMove, force: bool) -> Command {
    Command::MoveTask(MoveTaskRequest {
        task_id: id.into(),
        r#move: wanted.into(),
        force,
        ..Default::default()
    })
}

fn completing(id: &str, force: bool) -> Command {
    Command::CompleteTask(CompleteTaskRequest { task_id: id.into(), force, ..Default::default() })
}

fn blocking(id: &str, kind: BlockKind) -> Command {
    Command::BlockTask(BlockTaskRequest {
        task_id: id.into(),
        reason: "why".into(),
        kind: kind.into(),
        ..Default::default()
    })
}

fn unblocking(id: &str) -> Command {
    Command::UnblockTask(UnblockTaskRequest { task_id: id.into(), ..Default::default() })
}

fn linking(parent: &str, child: &str) -> Command {
    Command::LinkTask(LinkTaskRequest {
        task_id: child.into(),
        parent_id: parent.into(),
        ..Default::default()
    })
}

fn updating(id: &str, changes: TaskChanges) -> Command {
    Command::UpdateTask(UpdateTaskRequest {
        task_id: id.into(),
        changes: Some(changes),
        ..Default::default()
    })
}

fn dragging(id: &str, to: TaskStatus) -> Command {
    updating(id, TaskChanges { status: to.into(), reason: "why".into(), ..TaskChanges::default() })
}

fn reviewing(id: &str, reviewer: &str) -> Command {
    let handoff = Some(Handoff { summary: "ready".into(), ..Handoff::default() });
    Command::RequestReview(RequestReviewRequest {
        task_id: id.into(),
        handoff,
        reviewer: reviewer.into(),
        ..Default::default()
    })
}

fn sending_back(id: &str) -> Command {
    Command::RequestChanges(RequestChangesRequest {
        task_id: id.into(),
        reason: "more".into(),
        ..Default::default()
    })
}

impl Fixture {
    fn new() -> Self {
        Self {
            state: BoardState::default(),
            cold: BTreeMap::new(),
            rows: BTreeMap::new(),
            events: Vec::new(),
            now: SECOND,
        }
    }

    /// Decides and applies a command as the engine does. Every blob exists here, and has 3 bytes.
    fn run(&mut self, caller: &Caller, command: Command) -> Result<Bytes> {
        let stream = stream();
        let settings = Settings::default();
        let seq = self.events.len() as u64;
        self.state.admit(&stream, caller, Some(&command))?;
        let mut found = Found::default();
        let decision = loop {
            let context = Context {
                stream: &stream,
                seq,
                now: self.now,
                caller,
                settings: &settings,
                entropy: 0,
                found: &found,
            };
            let needs = self.state.needs(&command, &context);
            let known_count = found.rows.len() + found.blob_sizes.len();
            let mut more = Found { rows: found.rows.clone(), blob_sizes: found.blob_sizes.clone() };
            for need in needs {
                match need {
                    Need::Row(key) => more.rows.extend(self.cold.get(&key).map(|value| (key, value.clone()))),
                    Need::Blob { sha256, .. } => more.blob_sizes.extend([(sha256, 3)]),
                }
            }
            if more.rows.len() + more.blob_sizes.len() == known_count {
                break self.state.decide(command, &context)?;
            }
            found = more;
        };
        for (event, seq) in decision.events.into_iter().zip(seq + 1..) {
            let mut changes = Changes::default();
            self.state.check(&stream, &event).unwrap();
            self.state.apply(&event, &Stamp { seq, time: self.now, author: &caller.author }, &mut changes);
            self.keep(changes);
            self.events.extend(super::board_event(&event).cloned());
        }
        Ok(decision.reply)
    }

    fn keep(&mut self, changes: Changes) {
        for (key, value) in changes.keyed {
            match value {
                Some(value) => self.cold.insert(key, value),
                None => self.cold.remove(&key),
            };
        }
        for change in changes.rows {
            match change.operation.unwrap() {
                row_change::Operation::Upsert(row) => {
                    self.rows.insert(row.key.clone(), row);
                }
                row_change::Operation::Remove(key) => assert!(self.rows.remove(&key).is_some()),
                row_change::Operation::Append(_) => panic!("a board has no growing text"),
            }
        }
    }

    #[track_caller]
    fn ok(&mut self, caller: &Caller, command: Command) {
        self.run(caller, command).unwrap();
    }

    fn configure(&mut self, changes: BoardChanges) {
        self.ok(
            &person(),
            Command::UpdateBoard(UpdateBoardRequest { changes: Some(changes), ..Default::default() }),
        );
    }

    fn create_as(&mut self, caller: &Caller, spec: TaskSpec) -> Result<CreateTaskResponse> {
        let reply = self
            .run(caller, Command::CreateTask(CreateTaskRequest { spec: Some(spec), ..Default::default() }))?;
        Ok(CreateTaskResponse::decode(reply).unwrap())
    }

    fn create(&mut self, spec: TaskSpec) -> String {
        self.create_as(&person(), spec).unwrap().task.unwrap().id
    }

    fn find(&self, id: &str) -> Option<Task> {
        match self.state.task(id) {
            Some(task) => Some(Task::clone(task)),
            None => keys::decode_task(self.cold.get(&keys::task(id))?).unwrap(),
        }
    }

    fn task(&self, id: &str) -> Task {
        self.find(id).unwrap()
    }

    fn status(&self, id: &str) -> TaskStatus {
        self.task(id).status()
    }

    fn scope(&self, lease: &Lease) -> RunScope {
        let tenant = self.task(&lease.task_id).tenant;
        let task = TaskRef { board: "default".into(), id: lease.task_id.clone(), tenant };
        RunScope { task, lease_id: lease.id, profile: lease.run.clone().unwrap().profile }
    }

    /// Assigns ready tasks to a worker with this many free slots, and returns their runs.
    fn dispatch_to(&mut self, worker: Worker, free_slots: usize) -> Vec<RunScope> {
        let assignments = self.state.plan(&mut [Vacancy { worker: Arc::new(worker), free_slots }]);
        let seq = self.events.len() as u64;
        self.ok(&Caller::system(), Command::Assign(assignments));
        self.state.leases().filter(|lease| lease.id > seq).map(|lease| self.scope(lease)).collect()
    }

    fn dispatch(&mut self) -> Option<RunScope> {
        self.dispatch_to(worker(&["coder", "reviewer"]), 1).pop()
    }

    fn finish(&mut self, run: &RunScope, outcome: RunOutcome) {
        let verdict = Verdict { outcome: outcome.into(), error: "oops".into(), ..Verdict::default() };
        self.ok(&person().as_worker(), Command::Finish(run.clone(), verdict));
    }

    /// Lets time pass, and fires the timers that come due.
    fn pass(&mut self, micros: Micros) {
        self.now += micros;
        while let Some((_, wake)) = self.state.timer().filter(|(time, _)| *time <= self.now) {
            self.ok(&Caller::system(), wake);
        }
    }

    fn why(&self, id: &str) -> Vec<ObstacleKind> {
        self.state
            .explain(&stream(), &self.task(id), &[worker(&["coder", "reviewer"])], &person())
            .iter()
            .map(Obstacle::kind)
            .collect()
    }
}
