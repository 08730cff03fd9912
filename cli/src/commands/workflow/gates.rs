//! Gates, the workflow nodes that wait for a person: showing one, and `runstead workflow release`, which
//! answers it.

use anyhow::Result;
use runstead_client::{Client, v1::*};
use serde_json::{Map, Value};

use super::{WorkflowNode, show_changed};
use crate::{
    commands::inbox::open_item,
    input::text_or_stdin,
    output::{Output, indented, object},
    when,
};

pub fn json(gate: &Gate) -> Map<String, Value> {
    open_item("gate", "gate", object(gate))
}

pub fn describe(gate: &Gate) -> String {
    let mut lines = vec![gate.question.clone(), gate.context.clone(), gate.error.clone()];
    lines.extend(gate.options.iter().zip(1..).map(|(option, number)| format!("  {number}. {option}")));
    if !gate.default_option.is_empty() && gate.expires_at.is_some() {
        lines.push(format!(
            "With no answer by {}, it takes {}.",
            when::show(gate.expires_at),
            gate.default_option
        ));
    }
    lines.retain(|line| !line.is_empty());
    indented(&lines.join("\n"), 2)
}

/// A number stands for that option, unless the answer is meant as other text.
fn chosen(gate: &Gate, answer: String, is_other: bool) -> String {
    match gate.option_meant(&answer) {
        Some(option) if !is_other => option.clone(),
        _ => answer,
    }
}

pub async fn release(
    client: &Client,
    workflow_id: &str,
    gate: &Gate,
    answer: String,
    other: bool,
    output: Output,
) -> Result<()> {
    let request = ReleaseGateRequest {
        workflow_id: workflow_id.to_owned(),
        options: None,
        node_id: gate.node_id.clone(),
        answer: chosen(gate, answer, other),
        hold_id: gate.hold_id,
        other,
    };
    show_changed(client.call(request).await?.workflow, output)
}

#[derive(clap::Args)]
pub struct Release {
    #[command(flatten)]
    gate: WorkflowNode,
    /// An option or its number, your own words if it has no options, or - for standard input
    #[arg(required = true)]
    answer: Vec<String>,
    /// Pass the answer on as written, though it is none of the options
    #[arg(long, visible_alias = "verbatim")]
    other: bool,
}

impl Release {
    pub async fn run(self, output: Output) -> Result<()> {
        let (client, id) = self.gate.workflow.open().await?;
        let answer = text_or_stdin(self.answer.join(" "))?;
        // If the gate cannot be read, the answer is sent as written, and the gateway says what is wrong.
        let read = client.call(GetWorkflowRequest { workflow_id: id.clone() }).await.ok();
        let node = read.and_then(|reply| reply.nodes.into_iter().find(|node| node.id == self.gate.node));
        let gate =
            node.and_then(|node| node.gate).unwrap_or(Gate { node_id: self.gate.node, ..Gate::default() });
        release(&client, &id, &gate, answer.trim_end().to_owned(), self.other, output).await
    }
}
