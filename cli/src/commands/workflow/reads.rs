//! The `runstead workflow` commands that only read: `status`, `list`, `output`, `items` and `inbox`.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use futures::{StreamExt, TryStreamExt};
use runstead_client::{Client, v1::*};
use serde_json::{Map, Value};

use super::{WorkflowId, WorkflowNode, follow, view};
use crate::{
    home::connect,
    ids,
    input::read_text,
    output::{Output, brief, harmless, object, word},
    reply::{Required, json_field},
    when,
};

/// The workflow's result, if it has one. A result that is too large to show is left to `workflow items`.
async fn result(client: &Client, state: &GetWorkflowResponse, workflow_id: &str) -> Result<Option<Value>> {
    if !state.nodes.iter().any(|node| node.id == state.result_node_id && node.status().is_success()) {
        return Ok(None);
    }
    let request =
        GetNodeOutputRequest { workflow_id: workflow_id.to_owned(), node_id: state.result_node_id.clone() };
    match client.call(request).await {
        Err(error) if error.reason() == Reason::TooLarge => Ok(None),
        read => Ok(Some(json_field("output_json", &read?.output_json)?)),
    }
}

pub async fn show(
    client: &Client,
    state: &GetWorkflowResponse,
    with_nodes: bool,
    output: Output,
) -> Result<()> {
    let workflow = state.workflow.as_ref().required("workflow")?;
    let result = result(client, state, &workflow.id).await?;
    let mut json = object(workflow);
    json.extend(object(state).into_iter().filter(|(key, _)| key != "workflow"));
    json.insert("result".to_owned(), result.clone().into());
    Ok(output.show(json, || {
        let mut lines = vec![view::heading(workflow, state, usize::MAX)];
        if with_nodes {
            lines.extend(state.nodes.iter().map(|node| view::node_line(node, state, usize::MAX)));
        }
        let mut paragraphs = vec![lines.join("\n")];
        paragraphs.extend(view::notes(workflow, state, result.as_ref()));
        paragraphs.join("\n\n")
    })?)
}

pub async fn status(workflow: &WorkflowId, output: Output) -> Result<()> {
    let (client, workflow_id) = workflow.open().await?;
    let state = client.call(GetWorkflowRequest { workflow_id }).await?;
    let with_nodes = true;
    show(&client, &state, with_nodes, output).await
}

fn parse_status(name: &str) -> Result<WorkflowStatus, &'static str> {
    let status = WorkflowStatus::from_str_name(&format!("WORKFLOW_STATUS_{}", name.to_uppercase()));
    status.ok_or("use one of running, held, done, failed, stopped and partial")
}

#[derive(clap::Args)]
pub struct List {
    /// Only runs with this status: running, held, done, failed, stopped or partial (repeatable)
    #[arg(long = "status", value_name = "STATUS", value_parser = parse_status)]
    statuses: Vec<WorkflowStatus>,
    /// Only runs of the graph with this name
    #[arg(long)]
    name: Option<String>,
    /// At most this many, or 0 for all
    #[arg(long, default_value_t = 50)]
    limit: usize,
}

impl List {
    pub async fn run(self, output: Output) -> Result<()> {
        let statuses = self.statuses.into_iter().map(Into::into).collect();
        let request =
            ListWorkflowsRequest { statuses, name: self.name.unwrap_or_default(), ..Default::default() };
        let limit = if self.limit == 0 { usize::MAX } else { self.limit };
        let mut summaries: Vec<_> =
            connect().await?.list(request).take(limit.saturating_add(1)).try_collect().await?;
        let has_more = summaries.len() > limit;
        summaries.truncate(limit);
        let mut rows = Vec::new();
        for summary in &summaries {
            rows.push((summary.workflow.as_ref().required("workflow")?, summary));
        }
        let json = |&(workflow, summary): &(&Workflow, &WorkflowSummary)| {
            let mut json = object(workflow);
            json.extend(object(summary).into_iter().filter(|(key, _)| key != "workflow"));
            json
        };
        let cells = |&(workflow, summary): &(&Workflow, &WorkflowSummary)| {
            let counts: Vec<_> =
                summary.counts.iter().map(|(status, count)| format!("{count} {status}")).collect();
            let status = word(workflow.status());
            let time = view::span(workflow.created_at, workflow.finished_at);
            [
                workflow.id.clone(),
                workflow.name.clone(),
                status,
                when::show_briefly(workflow.created_at),
                time,
                counts.join(", "),
            ]
        };
        let if_empty = "No runs. Launch one with `runstead workflow run GRAPH`.";
        output.list(&rows, json, ["ID", "NAME", "STATUS", "STARTED", "TIME", "NODES"], cells, if_empty)?;
        if has_more {
            output.remark("There are more; --limit 0 lists all.")?;
        }
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct NodeOutput {
    #[command(flatten)]
    workflow: WorkflowId,
    /// [default: the graph's `result`, or else its last node that has an answer]
    node: Option<String>,
}

/// The node that the graph names as its result, or else the last one that has succeeded.
async fn result_node_id(client: &Client, workflow_id: &str) -> Result<String> {
    let state = client.call(GetWorkflowRequest { workflow_id: workflow_id.to_owned() }).await?;
    if !state.result_node_id.is_empty() {
        return Ok(state.result_node_id);
    }
    match state.nodes.into_iter().rfind(|node| node.status().is_success()) {
        Some(node) => Ok(node.id),
        None => bail!("no node of {workflow_id} has an output yet"),
    }
}

impl NodeOutput {
    pub async fn run(self, output: Output) -> Result<()> {
        let (client, workflow_id) = self.workflow.open().await?;
        let node_id = match self.node {
            Some(id) => id,
            None => result_node_id(&client, &workflow_id).await?,
        };
        let read = client.call(GetNodeOutputRequest { workflow_id, node_id }).await?;
        let node = read.node.required("node")?;
        let value = json_field("output_json", &read.output_json)?;
        let why = if node.error.is_empty() {
            String::new()
        } else {
            format!(" ({})", view::describe_error(node.error_class(), &node.error))
        };
        ensure!(
            node.status().is_success() || !value.is_null(),
            "{} is {}{why}, and has no output",
            node.id,
            word(node.status())
        );
        Ok(output.show(value.clone(), || view::pretty(&value))?)
    }
}

pub async fn items(WorkflowNode { workflow, node }: WorkflowNode, output: Output) -> Result<()> {
    let (client, workflow_id) = workflow.open().await?;
    let mut items: Vec<_> = client
        .list(ListItemsRequest { workflow_id, node_id: node, ..Default::default() })
        .try_collect()
        .await?;
    items.sort_by_key(|item| item.index);
    let mut rows = Vec::new();
    for item in &items {
        let mut json: Map<_, _> =
            object(item).into_iter().filter(|(key, _)| !key.ends_with("_json")).collect();
        json.insert("item".to_owned(), json_field("item_json", &item.item_json)?);
        json.insert("output".to_owned(), json_field("output_json", &item.output_json)?);
        rows.push((item, json));
    }
    let cells = |(item, _): &(&Item, _)| {
        let outcome = if item.status() == NodeStatus::Done {
            item.output_json.clone()
        } else {
            view::describe_error(item.error_class(), &item.error)
        };

        [
            item.index.to_string(),
            word(item.status()),
            brief(&item.item_json, 24),
            brief(&outcome, 100),
            item.task_id.clone(),
        ]
    };
    Ok(output.list(
        &rows,
        |(_, json)| json.clone(),
        ["INDEX", "STATUS", "ITEM", "OUTCOME", "TASK"],
        cells,
        "It has no items.",
    )?)
}

#[derive(clap::Args)]
pub struct Inbox {
    /// For an agent, it defaults to its own
    #[arg(env = "RUNSTEAD_WORKFLOW", value_name = "RUN", hide_env = true)]
    workflow: String,
    #[arg(env = "RUNSTEAD_NODE", hide_env = true)]
    node: String,
}

impl Inbox {
    pub async fn run(self, output: Output) -> Result<()> {
        let client = connect().await?;
        let replica = follow::snapshot(&client, &ids::workflow(&client, &self.workflow).await?).await?;
        ensure!(
            replica.rows().contains_key(&format!("node/{}", self.node)),
            "{} has no node {:?}",
            self.workflow,
            self.node
        );
        let lines =
            match replica.rows().get(&format!("steering/{}", self.node)).and_then(|row| row.value.as_ref()) {
                Some(row::Value::Steering(steering)) => &steering.lines[..],
                _ => &[],
            };
        let marker = seen_count_file(&self.node);
        let seen_count = marker.as_ref().and_then(|file| read_text(file).ok()?.parse().ok()).unwrap_or(0);
        for line in lines.iter().skip(seen_count) {
            output.show(object(line), || {
                harmless(&format!("{}: {}", line.author, line.text.trim_end())).into_owned()
            })?;
        }
        if let Some(file) = marker {
            std::fs::write(file, lines.len().to_string())?;
        }
        Ok(())
    }
}

/// Where a node's own agent keeps the count of the lines that it has seen. The file is in the attempt's
/// folder, so the next attempt gets every line again. Anyone else has no such file, and gets them all.
fn seen_count_file(node_id: &str) -> Option<PathBuf> {
    if std::env::var("RUNSTEAD_NODE").ok()? != node_id {
        return None;
    }
    let report_file = PathBuf::from(std::env::var_os("RUNSTEAD_REPORT_FILE")?);
    Some(report_file.with_file_name("steering.seen"))
}
