//! Gates that wait for a person: showing them, and answering them.

use anyhow::{Context, Result};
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

/// A number stands for that option, unless the options are numbers themselves.
pub fn chosen(gate: &Gate, answer: String) -> Result<String> {
    let takes_numbers =
        !gate.options.is_empty() && gate.options.iter().all(|option| option.parse::<f64>().is_err());
    if let Some(number) = answer.trim().parse::<usize>().ok().filter(|_| takes_numbers) {
        let missing = || format!("there is no option {number}; to answer with that number, give --verbatim");
        return gate.options.get(number.wrapping_sub(1)).cloned().with_context(missing);
    }
    let mut alike = gate.options.iter().filter(|option| option.eq_ignore_ascii_case(&answer));
    let option = alike.clone().find(|option| **option == answer).or_else(|| alike.next());
    if option.is_none() && !gate.options.is_empty() && !answer.trim().is_empty() {
        complain("warning", "that is none of the gate's options, and is passed on as it is");
    }
    Ok(option.cloned().unwrap_or(answer))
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
