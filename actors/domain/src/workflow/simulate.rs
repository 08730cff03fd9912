//! Simulating a workflow. The real rules run in memory, agents and people give made-up or scripted answers,
//! and the clock jumps over every wait.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use runstead_proto::{
    Result,
    v1::{workflow_event::Kind as EventKind, *},
};
use serde_json::{Value, json};

use super::{Command, in_memory::InMemoryWorkflow, samples};
use crate::{
    Kind as _,
    graph::{Compiled, NodeDef, Plan},
};

/// What to say in place of the made-up answers, by node.
#[derive(Default)]
pub struct Script {
    /// What an agent prints, or a person answers.
    pub answers: BTreeMap<String, String>,
    /// Agents that declare a failure, and gates whose probe never passes.
    pub failures: BTreeSet<String>,
}

/// One thing that happened in a simulation.
#[allow(clippy::large_enum_variant)]
pub enum Step {
    /// A task, with the prompt or the command that it was for.
    Attempt {
        work: NodeWork,
        prompt: String,
        command: Vec<String>,
    },
    Question(Gate),
    Settled {
        node: Node,
        output: Value,
    },
}

/// The course and the result of a simulation.
pub struct Simulation {
    pub steps: Vec<Step>,
    pub workflow: Workflow,
    /// The nodes as they ended, with parents first.
    pub nodes: Vec<Node>,
}

impl Script {
    /// The board's report of how a task ended. It is `None` for a probe that never passes.
    fn reply(&self, def: &NodeDef, task: &Task, sample: impl FnOnce() -> String) -> Option<Command> {
        let number = task.node.as_ref()?.attempt_number;
        let fails = self.failures.contains(&def.id);
        let output = match self.answers.get(&def.id) {
            _ if def.is_gate() && fails => return None,
            _ if task.kind() == TaskKind::Probe => String::new(),
            _ if fails => json!({"node_outcome": "failure", "reason": "it was told to fail"}).to_string(),
            Some(answer) => answer.clone(),
            None => sample(),
        };
        Some(Command::Ended {
            number,
            run: Run { outcome: RunOutcome::Completed.into(), ..Run::default() },
            output,
        })
    }

    fn release(&self, gate: &Gate) -> Command {
        let answer = match self.answers.get(&gate.node_id) {
            Some(typed) => gate.option_meant(typed).unwrap_or(typed).clone(),
            None => gate.options.first().map_or("yes", String::as_str).to_owned(),
        };
        // An answer outside the options is allowed, because a simulation costs nothing and can show where
        // that answer would lead.
        let node_id = gate.node_id.clone();
        Command::ReleaseGate(ReleaseGateRequest { node_id, answer, other: true, ..Default::default() })
    }

    fn check_node_ids(&self, plan: &Plan) -> Result<()> {
        let mut ids = self.answers.keys().chain(&self.failures);
        let Some(id) = ids.find(|id| plan.node(id).is_none()) else { return Ok(()) };
        let hint =
            plan.nearest_id(id).map(|nearest| format!("; did you mean {nearest}?")).unwrap_or_default();
        Err(Error::invalid(format!("the graph has no node {id:?}{hint}")))
    }
}

/// Stands in for the board, its workers, the people and the timer.
struct Simulator<'a> {
    script: &'a Script,
    host: InMemoryWorkflow,
    steps: Vec<Step>,
    /// The results of dispatched tasks that have not been passed to the workflow, oldest first.
    replies: VecDeque<Command>,
    /// The made-up answer of each node so far, by position.
    samples: HashMap<usize, String>,
}

impl Simulator<'_> {
    /// Notes the step that an event stands for, and queues the result of a task that it dispatches.
    fn observe(&mut self, event: &WorkflowEvent) -> Result<()> {
        let plan = &self.host.state.plan;
        let Some(node) = &event.node else { return Ok(()) };
        let Some(def) = plan.node(&node.id) else { return Ok(()) };
        match &event.kind {
            Some(EventKind::AttemptDispatched(AttemptDispatched { task: Some(task), prompt, .. })) => {
                let Task { node: Some(work), setup: Some(setup), .. } = task else { return Ok(()) };
                let cached = self.samples.entry(def.position);
                let sample = || cached.or_insert_with(|| samples::answer(plan, def).to_string()).clone();
                self.replies.extend(self.script.reply(def, task, sample));
                let work = NodeWork::clone(work);
                self.steps.push(Step::Attempt {
                    work,
                    prompt: prompt.clone(),
                    command: setup.command.clone(),
                });
            }
            Some(EventKind::NodeOpened(_)) => {
                if let Some(gate) = &node.gate {
                    self.steps.push(Step::Question(gate.clone()));
                }
            }
            Some(EventKind::NodeSettled(_)) => {
                let output = self.host.output(&node.id)?.unwrap_or(Value::Null);
                self.steps.push(Step::Settled { node: node.clone(), output });
            }
            _ => {}
        }
        Ok(())
    }

    /// Tasks end first, then gates are answered, and only then does time pass.
    fn next_command(&mut self) -> Option<Command> {
        if let Some(reply) = self.replies.pop_front() {
            return Some(reply);
        }
        if let Some(gate) = self.host.state.gates().next() {
            return Some(self.script.release(gate));
        }
        let (time, wake) = self.host.state.timer()?;
        self.host.now = self.host.now.max(time);
        Some(wake)
    }
}

/// Runs a graph until nothing more can happen.
pub fn simulate(graph: Compiled, script: &Script) -> Result<Simulation> {
    script.check_node_ids(&graph.plan)?;
    let host = InMemoryWorkflow::new()?;
    let mut next = Some(Command::Launch(host.launch(graph)));
    let mut simulator =
        Simulator { script, host, steps: Vec::new(), replies: VecDeque::new(), samples: HashMap::new() };
    while let Some(command) = next {
        let events = simulator.host.execute(command)?;
        for event in events.iter().filter_map(super::workflow_event) {
            simulator.observe(event)?;
        }
        next = simulator.next_command();
    }
    let Simulator { host, steps, .. } = simulator;
    Ok(Simulation {
        steps,
        workflow: host.state.workflow().clone(),
        nodes: host.state.nodes().cloned().collect(),
    })
}
