//! Walking a graph through the real rules, with made-up answers and no waiting.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use runstead_proto::{
    Result,
    v1::{workflow_event::Kind as Happened, *},
};
use serde_json::{Value, json};

use super::{Command, samples, sandbox::Sandbox};
use crate::{
    Kind as _,
    graph::{Compiled, NodeDef},
};

/// What to say in place of the made-up answers, by node.
#[derive(Default)]
pub struct Script {
    /// What an agent prints, or a person answers.
    pub answers: BTreeMap<String, String>,
    /// Agents that declare a failure, and gates whose probe never passes.
    pub failures: BTreeSet<String>,
}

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

pub struct Walk {
    pub steps: Vec<Step>,
    pub workflow: Workflow,
    /// By position, as they ended.
    pub nodes: Vec<Node>,
}

impl Script {
    fn reply(&self, def: &NodeDef, task: &Task, sample: impl FnOnce() -> String) -> Option<Command> {
        let (number, fails) = (task.node.as_ref()?.attempt_number, self.failures.contains(&def.id));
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
        let answer = self
            .answers
            .get(&gate.node_id)
            .map(|typed| gate.option_meant(typed).unwrap_or(typed))
            .or(gate.options.first())
            .map_or("yes", String::as_str)
            .to_owned();
        // A simulation costs nothing, and shows where an answer outside the options would lead.
        let node_id = gate.node_id.clone();
        Command::Release(ReleaseGateRequest { node_id, answer, other: true, ..Default::default() })
    }
}

pub fn simulate(graph: Compiled, script: &Script) -> Result<Walk> {
    let (mut sandbox, mut steps, mut samples) = (Sandbox::new()?, Vec::new(), HashMap::new());
    if let Some(id) = script.answers.keys().chain(&script.failures).find(|id| graph.plan.node(id).is_none()) {
        let hint =
            graph.plan.nearest_id(id).map(|nearest| format!("; did you mean {nearest}?")).unwrap_or_default();
        return Err(Error::invalid(format!("the graph has no node {id:?}{hint}")));
    }
    let mut events = sandbox.run(Command::Launch(sandbox.launch(graph)))?;
    let (plan, mut replies) = (sandbox.state.plan.clone(), VecDeque::new());
    loop {
        for event in events.iter().filter_map(super::workflow_event) {
            let Some((node, def)) = event.node.as_ref().and_then(|node| Some((node, plan.node(&node.id)?)))
            else {
                continue;
            };
            match (&event.kind, &node.gate) {
                (
                    Some(Happened::AttemptDispatched(AttemptDispatched { task: Some(task), prompt, .. })),
                    _,
                ) => {
                    let sample = || {
                        samples
                            .entry(def.position)
                            .or_insert_with(|| samples::answer(&plan, def).to_string())
                            .clone()
                    };
                    replies.extend(script.reply(def, task, sample));
                    let (work, command) = (
                        task.node.clone().unwrap_or_default(),
                        task.setup.clone().unwrap_or_default().command,
                    );
                    steps.push(Step::Attempt { work: *work, prompt: prompt.clone(), command });
                }
                (Some(Happened::NodeOpened(_)), Some(gate)) => steps.push(Step::Question(gate.clone())),
                (Some(Happened::NodeSettled(_)), _) => {
                    steps.push(Step::Settled {
                        node: node.clone(),
                        output: sandbox.output(&node.id).unwrap_or_default(),
                    });
                }
                _ => {}
            }
        }
        let release = || sandbox.state.gates().next().map(|gate| script.release(gate));
        let next = replies.pop_front().or_else(release).map(|command| (sandbox.now, command));
        let Some((time, command)) = next.or_else(|| sandbox.state.timer()) else { break };
        sandbox.now = sandbox.now.max(time);
        events = sandbox.run(command)?;
    }
    Ok(Walk {
        steps,
        workflow: sandbox.state.workflow().clone(),
        nodes: sandbox.state.nodes().cloned().collect(),
    })
}
