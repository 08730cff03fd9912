//! `runstead workflow simulate`: walks through a graph with made-up answers, and prints each step. It needs
//! no gateway.

use anyhow::Result;
use runstead_client::v1::*;
use runstead_domain::{
    graph::Purpose,
    workflow::{Script, Simulation, Step, simulate},
};
use serde_json::{Value, json};

use super::{
    GRAPH_HELP,
    graphs::{Bindings, compiled, pair, parameters, unique_keys},
    view,
};
use crate::{
    input::text_file,
    output::{self, BOLD, DIM, Output, brief, indented, object, styled, word},
};

/// How many of a fan-out's prompts are printed for people. JSON has them all.
const SHOWN_PROMPTS: u32 = 2;

#[derive(clap::Args)]
pub struct Simulate {
    #[arg(help = GRAPH_HELP)]
    graph: String,
    /// What an agent prints or a gate is told, or @FILE (repeatable) [default: an answer made from the
    /// node's schema, or the gate's first option]
    #[arg(long = "answer", value_name = "NODE=TEXT", value_parser = pair)]
    answers: Vec<(String, String)>,
    /// Have this agent fail, or this gate's probe never pass (repeatable)
    #[arg(long = "fail", value_name = "NODE")]
    failures: Vec<String>,
    /// Print the path only
    #[arg(long)]
    no_prompts: bool,
    #[command(flatten)]
    bindings: Bindings,
}

impl Simulate {
    pub async fn run(self, output: Output) -> Result<()> {
        let mut spec = self.bindings.spec(&self.graph)?;
        let mut answers = unique_keys(self.answers)?;
        for answer in answers.values_mut() {
            if let Some(file) = answer.strip_prefix('@') {
                *answer = text_file(file.as_ref())?;
            }
        }
        for Parameter { name, choices, .. } in
            parameters(&spec).await?.into_iter().filter(|own| own.default_value.is_none())
        {
            let sample =
                choices.first().cloned().unwrap_or_else(|| format!("sample-{}", name.to_lowercase()));
            spec.bindings.entry(name).or_insert(sample);
        }
        let script = Script { answers, failures: self.failures.into_iter().collect() };
        let simulation = simulate(compiled(&spec, Purpose::Launch, output).await?, &script)?;
        for step in &simulation.steps {
            if output.json {
                output.show(step_json(step), String::new)?;
            } else if let Some(text) = describe(step, !self.no_prompts) {
                output::write(&(text + "\n"))?;
            }
        }
        Ok(output.show(ending_json(&simulation), || ending(&simulation))?)
    }
}

fn step_json(step: &Step) -> Value {
    match step {
        Step::Attempt { work, prompt, command } => {
            json!({
                "type": "attempt",
                "node": work.node_id,
                "item_index": work.item_index,
                "prompt": prompt,
                "command": command,
            })
        }
        Step::Question(gate) => json!({"type": "question", "node": gate.node_id, "gate": object(gate)}),
        Step::Settled { node, output } => {
            json!({
                "type": "settled",
                "node": node.id,
                "status": word(node.status()),
                "error": node.error,
                "output": output,
            })
        }
    }
}

fn describe(step: &Step, with_prompts: bool) -> Option<String> {
    match step {
        Step::Attempt { work, prompt, command } if with_prompts && work.item_index() < SHOWN_PROMPTS => {
            let place = work.item_index.map(|index| format!("[{index}]")).unwrap_or_default();
            let (verb, text) = if command.is_empty() {
                ("is told", prompt.clone())
            } else {
                ("would run", format!("{command:?}"))
            };
            Some(format!(
                "{} {verb}:\n{}\n",
                styled(BOLD, format_args!("{}{place}", work.node_id)),
                styled(DIM, indented(&text, 4))
            ))
        }
        Step::Question(gate) if with_prompts => {
            Some(format!("{} asks:\n{}\n", styled(BOLD, &gate.node_id), super::gates::describe(gate)))
        }
        Step::Settled { node, output } => {
            let detail = view::detail(node, &[]);
            let outcome = if detail.is_empty() { output.to_string() } else { detail };
            let gap = if with_prompts { "\n" } else { "" };
            Some(format!(
                "{} is {}  {}{gap}",
                styled(BOLD, &node.id),
                word(node.status()),
                brief(&outcome, 200)
            ))
        }
        _ => None,
    }
}

/// The nodes that ran, in the order in which they settled.
fn path(simulation: &Simulation) -> Vec<&str> {
    let has_run =
        |node: &Node| node.status() != NodeStatus::Skipped || node.error_class() != ErrorClass::Unspecified;
    simulation
        .steps
        .iter()
        .filter_map(|step| match step {
            Step::Settled { node, .. } if has_run(node) => Some(node.id.as_str()),
            _ => None,
        })
        .collect()
}

fn ending_json(simulation: &Simulation) -> Value {
    let nodes: serde_json::Map<_, _> =
        simulation.nodes.iter().map(|node| (node.id.clone(), word(node.status()).into())).collect();
    json!({
        "type": "end",
        "status": word(simulation.workflow.status()),
        "error": simulation.workflow.error,
        "path": path(simulation),
        "nodes": nodes,
    })
}

fn ending(simulation: &Simulation) -> String {
    let path = path(simulation);
    let left = |status| {
        Vec::from_iter(
            simulation
                .nodes
                .iter()
                .filter(|node| node.status() == status && !path.contains(&&*node.id))
                .map(|node| &*node.id),
        )
    };
    let colon = if simulation.workflow.error.is_empty() { "" } else { ": " };
    output::labelled_lines(&[
        ("path", path.join(" → ")),
        ("skipped", left(NodeStatus::Skipped).join(", ")),
        ("not reached", left(NodeStatus::Pending).join(", ")),
        ("verdict", format!("{}{colon}{}", word(simulation.workflow.status()), simulation.workflow.error)),
    ])
}
