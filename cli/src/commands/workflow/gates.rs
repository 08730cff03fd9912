//! Gates that wait for a person: showing them, and answering them.

use anyhow::{Result, ensure};
use runstead_client::{Client, v1::*};
use serde_json::{Map, Value};

use super::{NamedNode, show_changed};
use crate::{
    input::text_or_stdin,
    output::{Output, complain, indented, object},
    when,
};

pub fn json(gate: &Gate) -> Map<String, Value> {
    let fields = [
        ("id", Value::Null),
        ("kind", "gate".into()),
        ("status", "open".into()),
        ("gate", object(gate).into()),
    ];
    fields.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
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

/// An answer locks, so a slip of a number must not pass for free text.
pub fn chosen(gate: &Gate, answer: String) -> Result<String> {
    if let Some(option) = gate.option_meant(&answer) {
        return Ok(option.clone());
    }
    let is_number = gate.takes_numbers() && answer.trim().parse::<usize>().is_ok();
    ensure!(!is_number, "there is no option {answer}; to answer with that number, give --verbatim");
    if !gate.options.is_empty() && !answer.trim().is_empty() {
        complain(
            "warning",
            "that is none of the options, and is passed on as it is; `runstead workflow retry` asks a gate again",
        );
    }
    Ok(answer)
}

pub async fn release(
    client: &Client,
    run: &str,
    node: &str,
    hold_id: u64,
    answer: String,
    output: Output,
) -> Result<()> {
    let request = ReleaseGateRequest {
        workflow_id: run.to_owned(),
        options: None,
        node_id: node.to_owned(),
        answer,
        hold_id,
    };
    show_changed(client.call(request).await?.workflow, output)
}

#[derive(clap::Args)]
pub struct Release {
    #[command(flatten)]
    gate: NamedNode,
    /// An option, its number, your own words, or - for standard input
    #[arg(required = true)]
    answer: Vec<String>,
    /// Take the answer as written, even if it is a number
    #[arg(long)]
    verbatim: bool,
}

impl Release {
    pub async fn run(self, output: Output) -> Result<()> {
        let ((client, id), mut answer) = (self.gate.run.open().await?, text_or_stdin(self.answer.join(" "))?);
        let nodes = client
            .call(GetWorkflowRequest { workflow_id: id.clone() })
            .await
            .map(|run| run.nodes)
            .unwrap_or_default();
        let gate = nodes
            .into_iter()
            .find(|node| node.id == self.gate.node)
            .and_then(|node| node.gate)
            .unwrap_or_default();
        if !self.verbatim {
            answer = chosen(&gate, answer.trim_end().to_owned())?;
        }
        release(&client, &id, &self.gate.node, gate.hold_id, answer, output).await
    }
}
