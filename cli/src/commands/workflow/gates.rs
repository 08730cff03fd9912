//! Gates, the workflow nodes that wait for a person: showing one, and `runstead workflow release`, which
//! answers it.

use anyhow::Result;
use runstead_client::{
    gate_item_id,
    v1::{answer_inbox_response::Answered, *},
};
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
        let answer = text_or_stdin(self.answer.join(" "))?.trim_end().to_owned();
        let read = client.call(GetWorkflowRequest { workflow_id: id.clone() }).await.ok();
        let node = read.and_then(|reply| reply.nodes.into_iter().find(|node| node.id == self.gate.node));
        let Some(gate) = node.and_then(|node| node.gate) else {
            // The node has no open gate, or the workflow could not be read, so there is no inbox item to
            // name. The answer goes to the node as written, and the gateway says if anything is wrong.
            let request = ReleaseGateRequest {
                workflow_id: id,
                node_id: self.gate.node,
                answer,
                other: self.other,
                ..Default::default()
            };
            return show_changed(client.call(request).await?.workflow, output);
        };
        let request = AnswerInboxRequest {
            stream: format!("workflow/{id}"),
            item_id: gate_item_id(&id, &gate),
            words: vec![answer],
            other: self.other,
            ..Default::default()
        };
        let workflow = match client.call(request).await?.answered {
            Some(Answered::Workflow(workflow)) => Some(workflow),
            _ => None,
        };
        show_changed(workflow, output)
    }
}
