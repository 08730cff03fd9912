use std::collections::BTreeMap;

use futures::TryStreamExt;
use runstead_client::{Result, v1::*};
use runstead_proto::word;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    results::{all_shown, merged, parsed, shown},
    tool::{Object, Tool},
    toolbox::{Desk, waiting},
};

const LISTED: u32 = 50;

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected an object, or one as JSON text")]
pub enum Graph {
    Object(Object),
    Text(String),
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a string, or an object of strings")]
pub enum RunContext {
    Bindings(BTreeMap<String, String>),
    Text(String),
}

/// Runs a graph of agents, fan-outs and gates, which survives any crash and never repeats finished work. A graph is
/// like {"name": "x", "nodes": [{"id": "a", "type": "agent", "goal": "..."}, {"id": "b", "type": "agent", "goal": "...",
/// "after": ["a"]}]}; the resource runstead://manual/graphs has the grammar. Only a person answers a gate.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Action {
    /// Gives every defect of a graph.
    Validate { graph: Option<Graph>, from: Option<String>, run_context: Option<RunContext> },
    /// Launches a graph, and returns at once.
    Run {
        graph: Option<Graph>,
        /// A graph of the library, in place of `graph`.
        from: Option<String>,
        /// The values of {run.KEY}, or text for the first agents.
        run_context: Option<RunContext>,
        /// While a run with this key is unfinished, no other is launched.
        lane_key: Option<String>,
        board: Option<String>,
    },
    /// Reads a run with its nodes, and its result once it has one.
    Status { run_id: String },
    /// The same, once the run has ended or holds for a person.
    Wait {
        run_id: String,
        /// Default 50, at most 1,800.
        wait_seconds: Option<u32>,
    },
    /// Lists the latest runs.
    List {},
    /// Reads what a node gave.
    Output { run_id: String, node: String },
    /// Says something to an agent node.
    Steer { run_id: String, node: String, text: String },
    /// Reads what has been said to your own node or task.
    Inbox {},
    /// Says what an amendment would run again.
    Diff { run_id: String, graph: Option<Graph>, patch: Option<Graph> },
    /// Changes a run's graph. Only what changed, and what comes after it, runs again.
    Amend {
        run_id: String,
        graph: Option<Graph>,
        /// {"nodes": {ID: {FIELD: VALUE}}}, in place of `graph`.
        patch: Option<Graph>,
    },
    /// Ends a run's work, keeping what has finished.
    Stop { run_id: String },
    /// Takes up a run that stopped, failed or is partial.
    Resume { run_id: String },
    /// Fails one node.
    Kill { run_id: String, node: String },
    /// Runs one node again, and what comes after it.
    Retry { run_id: String, node: String },
    /// Lists the library, or reads one graph of it.
    Library { from: Option<String>, tags: Option<Vec<String>> },
    /// Stores a graph in the library.
    Save { graph: Graph, name: Option<String>, tags: Option<Vec<String>> },
}

impl Graph {
    fn into_json(self) -> String {
        match self {
            Self::Object(object) => Value::from(object).to_string(),
            Self::Text(text) => text,
        }
    }
}

pub fn spec(graph: Option<Graph>, from: Option<String>, context: Option<RunContext>) -> Result<WorkflowSpec> {
    let graph = Some(match (graph, from) {
        (Some(graph), None) => workflow_spec::Graph::GraphJson(graph.into_json()),
        (None, Some(name)) => workflow_spec::Graph::LibraryName(name),
        _ => return Err(Error::invalid("give `graph` or `from`, and not both")),
    });
    Ok(match context {
        None => WorkflowSpec { graph, ..Default::default() },
        Some(RunContext::Bindings(bindings)) => WorkflowSpec { graph, bindings, ..Default::default() },
        Some(RunContext::Text(context)) => WorkflowSpec { graph, context, ..Default::default() },
    })
}

fn amendment(graph: Option<Graph>, patch: Option<Graph>) -> Result<Option<Amendment>> {
    let graph = Some(match (graph, patch) {
        (Some(graph), None) => amendment::Graph::GraphJson(graph.into_json()),
        (None, Some(patch)) => amendment::Graph::PatchJson(patch.into_json()),
        _ => return Err(Error::invalid("give `graph` or `patch`, and not both")),
    });
    Ok(Some(Amendment { graph, bindings: BTreeMap::new() }))
}

fn heading(workflow: Option<Workflow>) -> Value {
    let own = workflow.unwrap_or_default();
    merged(
        json!({"run_id": own.id, "status": word(own.status())}),
        shown(&Workflow {
            name: own.name,
            error: own.error,
            created_at: own.created_at,
            ..Default::default()
        }),
    )
}

pub async fn status(desk: &Desk, workflow_id: String) -> Result<Value> {
    let run = desk.client.call(GetWorkflowRequest { workflow_id: workflow_id.clone() }).await?;
    let node = |node: &Node| {
        shown(&Node {
            fingerprint: String::new(),
            position: 0,
            started_at: None,
            paid_count: 0,
            ..node.clone()
        })
    };
    let mut status = json!({"nodes": run.nodes.iter().map(node).collect::<Value>(), "obstacles": all_shown(&run.obstacles), "totals": run.totals.as_ref().map(shown)});
    let last = run.nodes.iter().find(|node| node.id == run.result_node_id).or(run.nodes.last());
    if let Some(node) = last.filter(|node| node.status() == NodeStatus::Done) {
        let output = desk.client.call(GetNodeOutputRequest { workflow_id, node_id: node.id.clone() }).await;
        status["result"] = json!({"node": node.id, "output": output.map_or_else(|error| error.message.into(), |output| parsed(&output.output_json))});
    }
    Ok(merged(heading(run.workflow), status))
}

impl Tool for Action {
    const NAME: &'static str = "workflow";

    fn needs(action: &str) -> Permission {
        match action {
            "validate" | "status" | "wait" | "list" | "output" | "inbox" | "diff" | "library" => {
                Permission::Read
            }
            "save" => Permission::ManageSettings,
            _ => Permission::WriteWorkflows,
        }
    }

    async fn run(self, desk: &Desk) -> Result<Value> {
        let (client, options) = (&desk.client, None);
        Ok(match self {
            Self::Validate { graph, from, run_context } => {
                let checked = client
                    .call(ValidateWorkflowRequest {
                        spec: Some(spec(graph, from, run_context)?),
                        for_launch: false,
                    })
                    .await?;
                merged(json!({"valid": checked.defects.is_empty()}), shown(&checked))
            }
            Self::Run { graph, from, run_context, lane_key, board } => {
                let (spec, lane_key) = (Some(spec(graph, from, run_context)?), lane_key.unwrap_or_default());
                let launched = client
                    .call(RunWorkflowRequest { options, spec, origin: desk.origin(board), lane_key })
                    .await?;
                merged(
                    heading(launched.workflow),
                    json!({"deduped": launched.deduped, "warnings": all_shown(&launched.warnings)}),
                )
            }
            Self::Status { run_id } => status(desk, run_id).await?,
            Self::Wait { run_id, wait_seconds } => {
                let has_rested = waiting(
                    wait_seconds,
                    client.call(AwaitWorkflowRequest { workflow_id: run_id.clone(), timeout_ms: 0 }),
                )
                .await?
                .is_some();
                merged(status(desk, run_id).await?, json!({"timed_out": !has_rested}))
            }
            Self::List {} => {
                let runs = client
                    .call(ListWorkflowsRequest { page_size: LISTED, ..Default::default() })
                    .await?
                    .workflows;
                json!({"runs": runs.into_iter().map(|run| merged(heading(run.workflow), json!({"nodes": run.counts}))).collect::<Value>()})
            }
            Self::Output { run_id, node } => {
                let read = client.call(GetNodeOutputRequest { workflow_id: run_id, node_id: node }).await?;
                json!({"node": read.node.as_ref().map(shown), "output": parsed(&read.output_json)})
            }
            Self::Steer { run_id, node, text } => heading(
                client
                    .call(SteerNodeRequest { workflow_id: run_id, options, node_id: node, text })
                    .await?
                    .workflow,
            ),
            Self::Inbox {} => {
                let own = desk.own_task.clone().ok_or_else(|| {
                    Error::new(Reason::WrongState, "only the run of a node or a task has an inbox")
                })?;
                let comments = client
                    .call(ListCommentsRequest { board: own.board, task_id: own.id, ..Default::default() })
                    .await?
                    .comments;
                json!({"messages": all_shown(comments.iter().rev().filter(|comment| comment.steers_run > 0))})
            }
            Self::Diff { run_id, graph, patch } => shown(
                &client
                    .call(DiffWorkflowRequest { workflow_id: run_id, amendment: amendment(graph, patch)? })
                    .await?,
            ),
            Self::Amend { run_id, graph, patch } => {
                let amended = client
                    .call(AmendWorkflowRequest {
                        workflow_id: run_id,
                        options,
                        amendment: amendment(graph, patch)?,
                    })
                    .await?;
                merged(
                    heading(amended.workflow),
                    json!({"diff": amended.diff.as_ref().map(shown), "warnings": all_shown(&amended.warnings)}),
                )
            }
            Self::Stop { run_id } => {
                heading(client.call(StopWorkflowRequest { workflow_id: run_id, options }).await?.workflow)
            }
            Self::Resume { run_id } => {
                heading(client.call(ResumeWorkflowRequest { workflow_id: run_id, options }).await?.workflow)
            }
            Self::Kill { run_id, node } => heading(
                client.call(KillNodeRequest { workflow_id: run_id, options, node_id: node }).await?.workflow,
            ),
            Self::Retry { run_id, node } => heading(
                client.call(RetryNodeRequest { workflow_id: run_id, options, node_id: node }).await?.workflow,
            ),
            Self::Library { from: Some(_), tags: Some(_) } => {
                return Err(Error::invalid("give `from` or `tags`, and not both"));
            }
            Self::Library { from: Some(name), .. } => {
                json!({"graph": parsed(&client.call(GetGraphRequest { source: Some(get_graph_request::Source::Name(name)) }).await?.graph_json)})
            }
            Self::Library { tags, .. } => {
                let graphs = client
                    .list(ListGraphsRequest { tags: tags.unwrap_or_default(), page_token: String::new() });
                json!({"graphs": graphs.map_ok(|graph| shown(&LibraryGraph { source: None, ..graph })).try_collect::<Vec<_>>().await?})
            }
            Self::Save { graph, name, tags } => {
                let request = SaveGraphRequest {
                    options,
                    name: name.unwrap_or_default(),
                    graph_json: graph.into_json(),
                    tags: tags.unwrap_or_default(),
                };
                json!({"name": client.call(request).await?.graph.unwrap_or_default().name})
            }
        })
    }
}
