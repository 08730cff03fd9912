//! Reading runs, their outputs and their items.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use futures::{StreamExt, TryStreamExt};
use runstead_client::{Client, v1::*};
use serde_json::{Map, Value};

use super::{Named, NamedNode, follow, view};
use crate::{
    home::connect,
    ids,
    output::{Output, harmless, object, word},
    when,
};

fn parsed(json: &str) -> Value {
    serde_json::from_str(json).unwrap_or_default()
}

/// A result that is too large to show is left to `workflow items`.
async fn result(client: &Client, run: &GetWorkflowResponse, workflow_id: &str) -> Result<Option<Value>> {
    if !run.nodes.iter().any(|node| node.id == run.result_node_id && node.status().is_success()) {
        return Ok(None);
    }
    match client
        .call(GetNodeOutputRequest {
            workflow_id: workflow_id.to_owned(),
            node_id: run.result_node_id.clone(),
        })
        .await
    {
        Err(error) if error.reason() == Reason::TooLarge => Ok(None),
        read => Ok(Some(parsed(&read?.output_json))),
    }
}

pub async fn show(
    client: &Client,
    run: &GetWorkflowResponse,
    with_nodes: bool,
    output: Output,
) -> Result<()> {
    let workflow = run.workflow.clone().unwrap_or_default();
    let result = result(client, run, &workflow.id).await?;
    let mut json = object(&workflow);
    json.extend(object(run).into_iter().filter(|(key, _)| key != "workflow"));
    json.insert("result".to_owned(), result.clone().into());
    Ok(output.show(json, || {
        let nodes =
            run.nodes.iter().filter(|_| with_nodes).map(|node| view::node_line(node, run, usize::MAX));
        let top = std::iter::once(view::heading(run, usize::MAX)).chain(nodes).collect::<Vec<_>>().join("\n");
        [vec![top], view::notes(run, result.as_ref())].concat().join("\n\n")
    })?)
}

pub async fn status(run: &Named, output: Output) -> Result<()> {
    let (client, workflow_id) = run.open().await?;
    show(&client, &client.call(GetWorkflowRequest { workflow_id }).await?, true, output).await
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
        let mut runs: Vec<_> =
            connect().await?.list(request).take(limit.saturating_add(1)).try_collect().await?;
        let has_more = runs.len() > limit;
        runs.truncate(limit);
        let json = |summary: &WorkflowSummary| {
            let mut json = object(&summary.workflow.clone().unwrap_or_default());
            json.extend(object(summary).into_iter().filter(|(key, _)| key != "workflow"));
            json
        };
        let cells = |summary: &WorkflowSummary| {
            let workflow = summary.workflow.clone().unwrap_or_default();
            let counts: Vec<_> =
                summary.counts.iter().map(|(status, count)| format!("{count} {status}")).collect();
            let (status, time) =
                (word(workflow.status()), view::span(workflow.created_at, workflow.finished_at));
            [
                workflow.id,
                workflow.name,
                status,
                when::show_briefly(workflow.created_at),
                time,
                counts.join(", "),
            ]
        };
        let if_empty = "No runs. Launch one with `runstead workflow run GRAPH`.";
        output.list(&runs, json, ["ID", "NAME", "STATUS", "STARTED", "TIME", "NODES"], cells, if_empty)?;
        if has_more {
            output.remark("There are more; --limit 0 lists all.")?;
        }
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct NodeOutput {
    #[command(flatten)]
    run: Named,
    /// [default: the graph's `result`, or else its last node that has an answer]
    node: Option<String>,
}

impl NodeOutput {
    pub async fn run(self, output: Output) -> Result<()> {
        let (client, workflow_id) = self.run.open().await?;
        let node_id = match self.node {
            Some(id) => id,
            None => {
                let run = client.call(GetWorkflowRequest { workflow_id: workflow_id.clone() }).await?;
                let last = run.nodes.into_iter().rfind(|node| node.status().is_success()).map(|node| node.id);
                let Some(id) = Some(run.result_node_id).filter(|id| !id.is_empty()).or(last) else {
                    bail!("no node of {workflow_id} has an output yet")
                };
                id
            }
        };
        let read = client.call(GetNodeOutputRequest { workflow_id, node_id }).await?;
        let (node, value) = (read.node.unwrap_or_default(), parsed(&read.output_json));
        let why = if node.error.is_empty() {
            String::new()
        } else {
            format!(" ({})", view::trouble(node.error_class(), &node.error))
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

pub async fn items(NamedNode { run, node }: NamedNode, output: Output) -> Result<()> {
    let (client, workflow_id) = run.open().await?;
    let mut items: Vec<_> = client
        .list(ListItemsRequest { workflow_id, node_id: node, ..Default::default() })
        .try_collect()
        .await?;
    items.sort_by_key(|item| item.index);
    let json = |item: &Item| {
        let mut json: Map<_, _> =
            object(item).into_iter().filter(|(key, _)| !key.ends_with("_json")).collect();
        json.extend([
            ("item".to_owned(), parsed(&item.item_json)),
            ("output".to_owned(), parsed(&item.output_json)),
        ]);
        json
    };
    let cells = |item: &Item| {
        let outcome = if item.status() == NodeStatus::Done {
            item.output_json.clone()
        } else {
            view::trouble(item.error_class(), &item.error)
        };
        let brief = crate::output::brief;
        [
            item.index.to_string(),
            word(item.status()),
            brief(&item.item_json, 24),
            brief(&outcome, 100),
            item.task_id.clone(),
        ]
    };
    Ok(output.list(
        &items,
        json,
        ["INDEX", "STATUS", "ITEM", "OUTCOME", "TASK"],
        cells,
        "It has no items.",
    )?)
}

#[derive(clap::Args)]
pub struct Inbox {
    /// For an agent, it defaults to its own
    #[arg(env = "RUNSTEAD_WORKFLOW", hide_env = true)]
    run: String,
    #[arg(env = "RUNSTEAD_NODE", hide_env = true)]
    node: String,
}

impl Inbox {
    pub async fn run(self, output: Output) -> Result<()> {
        let client = connect().await?;
        let replica = follow::snapshot(&client, &ids::workflow(&client, &self.run).await?).await?;
        ensure!(
            replica.rows().contains_key(&format!("node/{}", self.node)),
            "{} has no node {:?}",
            self.run,
            self.node
        );
        let lines =
            match replica.rows().get(&format!("steering/{}", self.node)).and_then(|row| row.value.as_ref()) {
                Some(row::Value::Steering(steering)) => &steering.lines[..],
                _ => &[],
            };
        // It lies in the attempt's own folder, so the next attempt hears everything again.
        let is_own = std::env::var("RUNSTEAD_NODE").is_ok_and(|node| node == self.node);
        let marker = std::env::var_os("RUNSTEAD_REPORT_FILE")
            .filter(|_| is_own)
            .map(|file| PathBuf::from(file).with_file_name("steering.seen"));
        let seen_count =
            marker.iter().find_map(|file| std::fs::read_to_string(file).ok()?.parse().ok()).unwrap_or(0);
        for line in lines.iter().skip(seen_count) {
            output.show(object(line), || {
                harmless(&format!("{}: {}", line.author, line.text.trim_end())).into_owned()
            })?;
        }
        Ok(marker.map_or(Ok(()), |file| std::fs::write(file, lines.len().to_string()))?)
    }
}
