//! The harness that the tests of workflows share, and helpers for writing graphs.

#![allow(clippy::unwrap_used)]

mod answers;
mod control;
mod fan_outs;
mod guarantees;
mod nodes;
mod properties;

use std::collections::BTreeMap;

use runstead_proto::{Replica, v1::workflow_event::Kind as EventKind};
use serde_json::{Value, json};

use super::{in_memory::InMemoryWorkflow, *};
use crate::{
    Found,
    graph::{Purpose, Source},
    settings::Settings,
};

/// A workflow in memory, with the test in the place of the board and its workers. After every command it also
/// checks the invariants that the engine and the clients rely on.
struct Harness {
    host: InMemoryWorkflow,
    source: Source,
    events: Vec<Event>,
    replica: Replica,
    /// The tasks that have neither ended nor been withdrawn, with their prompts, by attempt.
    tasks: BTreeMap<u64, (Task, String)>,
    /// The label of every task so far, such as `a` or `fan[2]`.
    dispatched: Vec<String>,
    notices: Vec<String>,
}

fn label(task: &Task) -> String {
    task.title.rsplit(' ').next().unwrap().to_owned()
}

fn with(mut node: Value, extra: Value) -> Value {
    node.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    node
}

fn agent(id: &str, after: &[&str], extra: Value) -> Value {
    with(json!({"id": id, "type": "agent", "goal": format!("do {id}"), "after": after}), extra)
}

fn plain_agent(id: &str, after: &[&str]) -> Value {
    agent(id, after, json!({}))
}

fn gate(id: &str, after: &[&str], extra: Value) -> Value {
    with(json!({"id": id, "type": "gate", "after": after}), extra)
}

fn ended(outcome: RunOutcome) -> Run {
    Run { outcome: outcome.into(), error: "it broke".into(), ..Run::default() }
}

fn fenced(answer: &Value) -> String {
    format!("Here it is.\n```json\n{answer}\n```")
}

impl Harness {
    #[track_caller]
    fn of(nodes: &[Value]) -> Self {
        Self::new(json!({"nodes": nodes}))
    }

    #[track_caller]
    fn new(graph: Value) -> Self {
        let host = InMemoryWorkflow::new().unwrap();
        let source = Source::parse(&graph.to_string()).unwrap();
        let mut launch = host.launch(source.compile(Purpose::Launch).accept().unwrap().0);
        launch.origin.session_id = "chat".into();
        let mut harness = Self {
            host,
            source,
            events: Vec::new(),
            replica: Replica::default(),
            tasks: BTreeMap::new(),
            dispatched: Vec::new(),
            notices: Vec::new(),
        };
        harness.run(Command::Launch(launch)).unwrap();
        harness
    }

    fn state(&self) -> &WorkflowState {
        &self.host.state
    }

    /// Decides a command as the real engine does, with only the rows that dry runs have asked for.
    fn decided_by_a_host(&self, command: &Command) -> Result<Vec<Event>> {
        let InMemoryWorkflow { stream, state, now, seq, caller, found: all } = &self.host;
        let settings = &Settings::default();
        let mut found = Found::default();
        let mut asked = std::collections::HashSet::new();
        loop {
            let context =
                Context { stream, seq: *seq, now: *now, caller, settings, entropy: 0, found: &found };
            let fresh: Vec<_> = state
                .needs(command, &context)
                .into_iter()
                .filter(|need| asked.insert(need.clone()))
                .collect();
            if fresh.is_empty() {
                return state.decide(command.clone(), &context).map(|decision| decision.events);
            }
            for need in fresh {
                let Need::Row(key) = need else { unreachable!() };
                if let Some(row) = all.rows.get(&key) {
                    found.rows.insert(key, row.clone());
                }
            }
        }
    }

    fn run(&mut self, command: Command) -> Result<()> {
        let expected = self.decided_by_a_host(&command);
        let mut state = self.state().clone();
        let seq = self.host.seq;
        let events = self.host.execute(command);
        assert_eq!(events, expected);
        for (event, seq) in events?.into_iter().zip(seq + 1..) {
            let mut changes = Changes::default();
            state.apply(&event, &Stamp { seq, time: 0, author: &Author::default() }, &mut changes);
            let record = Record {
                seq,
                event: Some(event.clone()),
                changes: changes.rows,
                ends_commit: true,
                ..Record::default()
            };
            assert!(prost::Message::encoded_len(&record) < runstead_proto::limits::FRAME_BYTES);
            self.replica.apply_record(record).unwrap();
            self.observe(workflow_event(&event).unwrap());
            self.events.push(event);
        }
        self.check();
        Ok(())
    }

    /// Does with an event what the board or the session would.
    fn observe(&mut self, event: &WorkflowEvent) {
        match event.kind.as_ref().unwrap() {
            EventKind::AttemptDispatched(AttemptDispatched {
                attempt: Some(attempt),
                task: Some(task),
                prompt,
            }) => {
                assert_eq!(event.tell, "board/_default");
                assert!(self.tasks.insert(attempt.number, (task.clone(), prompt.clone())).is_none());
                self.dispatched.push(label(task));
            }
            EventKind::AttemptEnded(ended) if !event.tell.is_empty() => {
                self.tasks.remove(&ended.number);
            }
            EventKind::Noticed(text) => self.notices.push(text.clone()),
            _ => {}
        }
    }

    /// The rows give back the state, the open attempts are the board's tasks, and a workflow that has not
    /// ended has something that will move it on.
    fn check(&self) {
        let state = self.state();
        assert_eq!(*state, WorkflowState::from_rows(state.rows()));
        assert_eq!(
            *self.replica.rows(),
            state.rows().into_iter().map(|row| (row.key.clone(), row)).collect()
        );
        let live = state.attempts().filter(|attempt| attempt.status() != AttemptStatus::Waiting);
        assert_eq!(
            Vec::from_iter(live.map(|attempt| attempt.number)),
            Vec::from_iter(self.tasks.keys().copied())
        );
        let has_work = !self.tasks.is_empty() || state.timer().is_some();
        let is_exiting =
            state.plan.on_exit.as_ref().is_some_and(|id| state.status_of(id) == NodeStatus::Running);
        match self.status() {
            WorkflowStatus::Running => assert!(has_work, "nothing will wake it: {state:#?}"),
            WorkflowStatus::Held => assert!(self.tasks.is_empty() && state.gates().next().is_some()),
            _ => assert!(
                is_exiting || !(has_work || state.gates().next().is_some()),
                "it has ended with work left: {state:#?}"
            ),
        }
        assert!(state.timer().is_none_or(|(time, _)| time > self.host.now), "its timer would spin");
    }

    fn status(&self) -> WorkflowStatus {
        self.state().workflow().status()
    }

    /// Each node's status, with its error class if it has one.
    fn nodes(&self) -> String {
        let describe = |node: &Node| match node.error_class() {
            ErrorClass::Unspecified => format!("{}:{}", node.id, word(node.status())),
            class => format!("{}:{}({})", node.id, word(node.status()), word(class)),
        };
        Vec::from_iter(self.state().nodes().map(describe)).join(" ")
    }

    /// The labels of the tasks that are on the board.
    fn live(&self) -> Vec<String> {
        self.tasks.values().map(|(task, _)| label(task)).collect()
    }

    #[track_caller]
    fn task(&self, wanted: &str) -> (u64, &Task, &str) {
        let Some((number, (task, prompt))) = self.tasks.iter().find(|(_, (task, _))| label(task) == wanted)
        else {
            panic!("{wanted} has no task: {}", self.nodes())
        };
        (*number, task, prompt)
    }

    #[track_caller]
    fn prompt(&self, label: &str) -> &str {
        self.task(label).2
    }

    #[track_caller]
    fn end(&mut self, label: &str, run: Run, output: &str) {
        let number = self.task(label).0;
        self.run(Command::Started { number, run: Run::default() }).unwrap();
        self.tasks.remove(&number);
        self.run(Command::Ended { number, run, output: output.into() }).unwrap();
    }

    #[track_caller]
    fn answer(&mut self, label: &str, answer: Value) {
        self.end(label, ended(RunOutcome::Completed), &fenced(&answer));
    }

    #[track_caller]
    fn finish(&mut self, labels: &[&str]) {
        for label in labels {
            self.answer(label, json!({"from": label}));
        }
    }

    #[track_caller]
    fn fail(&mut self, label: &str) {
        self.answer(label, json!({"node_outcome": "failure", "reason": "cannot"}));
    }

    fn sleep(&mut self, seconds: f64) {
        let until = self.host.now + (seconds * 1e6) as Micros;
        while let Some((time, wake)) = self.state().timer().filter(|(time, _)| *time <= until) {
            self.host.now = time;
            self.run(wake).unwrap();
        }
        self.host.now = until;
    }

    fn output(&self, id: &str) -> Value {
        self.host.output(id).unwrap().unwrap()
    }

    fn release(&mut self, id: &str, answer: &str) -> Result<()> {
        self.run(Command::ReleaseGate(ReleaseGateRequest {
            node_id: id.into(),
            answer: answer.into(),
            ..Default::default()
        }))
    }

    fn stop(&mut self) -> Result<()> {
        self.run(Command::StopWorkflow(Default::default()))
    }

    fn resume(&mut self) -> Result<()> {
        self.run(Command::ResumeWorkflow(Default::default()))
    }

    fn kill(&mut self, id: &str) -> Result<()> {
        self.run(Command::KillNode(KillNodeRequest { node_id: id.into(), ..Default::default() }))
    }

    fn retry(&mut self, id: &str) -> Result<()> {
        self.run(Command::RetryNode(RetryNodeRequest { node_id: id.into(), ..Default::default() }))
    }

    fn amend_with(&mut self, graph: amendment::Graph) -> Result<GraphDiff> {
        let source =
            self.source.clone().amended(Amendment { graph: Some(graph), ..Default::default() }).unwrap();
        let graph = Arc::new(source.compile(Purpose::Launch).accept()?.0);
        let diff = self.state().diff(&graph);
        self.run(Command::Amend { graph, revision: self.state().workflow.revision })?;
        self.source = source;
        Ok(diff)
    }

    #[track_caller]
    fn patch(&mut self, id: &str, fields: Value) -> GraphDiff {
        self.amend_with(amendment::Graph::PatchJson(json!({"nodes": {id: fields}}).to_string())).unwrap()
    }
}

fn reason<T>(outcome: Result<T>) -> Option<Reason> {
    outcome.err().map(|error| error.reason())
}
