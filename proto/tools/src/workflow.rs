//! The `workflow` tool, with which an agent validates, launches, reads and controls workflows, and uses the
//! library of graphs.
//!
//! In the tool's arguments and descriptions, a "run" is one execution of a graph, which the code calls a
//! workflow. Elsewhere in the code, a run is a worker's attempt at a task.

use std::collections::BTreeMap;

use futures::TryStreamExt;
use runstead_client::{Client, Result, v1::*};
use runstead_proto::word;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    context::ToolContext,
    results::{merged, parse_json_field, required, to_array, to_value},
    tool::wait_up_to,
    tool::{Object, Tool},
};

const LIST_LIMIT: u32 = 50;

// A graph or a patch to one, which the gateway parses. This is no doc comment, since that would be repeated
// in the schema.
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
    /// Lists every defect of a graph.
    Validate { graph: Option<Graph>, from: Option<String>, run_context: Option<RunContext> },
    /// Starts a run of a graph, and returns its run_id at once.
    Run {
        graph: Option<Graph>,
        /// A graph of the library, in place of `graph`.
        from: Option<String>,
        /// An object of values for {run.KEY}, or text to add to the context of the graph's first agent nodes.
        run_context: Option<RunContext>,
        /// Prevents duplicates: while a run with this key is unfinished, no other starts.
        lane_key: Option<String>,
        /// The task board whose workers run its nodes. Default: yours.
        board: Option<String>,
    },
    /// Reads a run with its nodes, and its result once it has one.
    Status { run_id: String },
    /// As status, once the run has ended or waits for a person.
    Wait {
        run_id: String,
        /// Default 50, at most 1,800.
        wait_seconds: Option<u32>,
    },
    /// Lists the latest runs.
    List {},
    /// Reads a node's output.
    Output { run_id: String, node: String },
    /// Sends a message to an agent node.
    Steer { run_id: String, node: String, text: String },
    /// Reads the messages sent to your own node or task.
    Inbox {},
    /// Previews which nodes amend would run again.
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
    /// Continues a run that stopped, failed or ended with work undone.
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

/// A spec that has the `run_context` argument, and no graph yet.
pub fn spec_with_context(run_context: Option<RunContext>) -> WorkflowSpec {
    match run_context {
        None => WorkflowSpec::default(),
        Some(RunContext::Bindings(bindings)) => WorkflowSpec { bindings, ..Default::default() },
        Some(RunContext::Text(context)) => WorkflowSpec { context, ..Default::default() },
    }
}

fn spec(graph: Option<Graph>, from: Option<String>, run_context: Option<RunContext>) -> Result<WorkflowSpec> {
    let graph = match (graph, from) {
        (Some(graph), None) => workflow_spec::Graph::GraphJson(graph.into_json()),
        (None, Some(name)) => workflow_spec::Graph::LibraryName(name),
        _ => return Err(Error::invalid("give `graph` or `from`, and not both")),
    };
    Ok(WorkflowSpec { graph: Some(graph), ..spec_with_context(run_context) })
}

fn amendment(graph: Option<Graph>, patch: Option<Graph>) -> Result<Amendment> {
    let graph = match (graph, patch) {
        (Some(graph), None) => amendment::Graph::GraphJson(graph.into_json()),
        (None, Some(patch)) => amendment::Graph::PatchJson(patch.into_json()),
        _ => return Err(Error::invalid("give `graph` or `patch`, and not both")),
    };
    Ok(Amendment { graph: Some(graph), bindings: BTreeMap::new() })
}

/// The id, status and name of the workflow in a reply. Most results begin with these.
fn summary(workflow: Option<Workflow>) -> Result<Value> {
    let workflow = required(workflow, "workflow")?;
    let identity = json!({"run_id": workflow.id, "status": word(workflow.status())});
    let Workflow { name, error, created_at, .. } = workflow;
    Ok(merged(identity, to_value(&Workflow { name, error, created_at, ..Default::default() })))
}

/// A node without the fields that a model has no use for, such as `paid_count`, the number of attempts that
/// its token count covers.
fn node_result(node: &Node) -> Value {
    to_value(&Node {
        fingerprint: String::new(),
        position: 0,
        started_at: None,
        paid_count: 0,
        ..node.clone()
    })
}

/// A workflow with its nodes. Once the graph's result node is done, or its last node if it names none,
/// `result` has that node's `output`, or an `error` if the output is too large.
pub async fn status(client: &Client, workflow_id: String) -> Result<Value> {
    let read = client.call(GetWorkflowRequest { workflow_id: workflow_id.clone() }).await?;
    let mut status = json!({
        "nodes": read.nodes.iter().map(node_result).collect::<Value>(),
        "obstacles": to_array(&read.obstacles),
        "totals": read.totals.as_ref().map(to_value),
    });
    let result_node = read.nodes.iter().find(|node| node.id == read.result_node_id).or(read.nodes.last());
    if let Some(node) = result_node
        && node.status() == NodeStatus::Done
    {
        let request = GetNodeOutputRequest { workflow_id, node_id: node.id.clone() };
        status["result"] = match client.call(request).await {
            Ok(read) => {
                let output = parse_json_field(&read.output_json, "output_json")?;
                json!({"node": node.id, "output": output})
            }
            // The rest of the status is still of use when the output is too large to read whole.
            Err(error) if error.reason() == Reason::TooLarge => {
                json!({"node": node.id, "error": error.message})
            }
            Err(error) => return Err(error),
        };
    }
    Ok(merged(summary(read.workflow)?, status))
}

async fn validate(client: &Client, spec: WorkflowSpec) -> Result<Value> {
    let checked = client.call(ValidateWorkflowRequest { spec: Some(spec), for_launch: false }).await?;
    Ok(merged(json!({"valid": checked.defects.is_empty()}), to_value(&checked)))
}

async fn launch(client: &Client, spec: WorkflowSpec, origin: Origin, lane_key: String) -> Result<Value> {
    let request = RunWorkflowRequest { options: None, spec: Some(spec), origin: Some(origin), lane_key };
    let launched = client.call(request).await?;
    let details = json!({"deduped": launched.deduped, "warnings": to_array(&launched.warnings)});
    Ok(merged(summary(launched.workflow)?, details))
}

async fn wait(client: &Client, workflow_id: String, wait_seconds: Option<u32>) -> Result<Value> {
    let request = AwaitWorkflowRequest { workflow_id: workflow_id.clone(), timeout_ms: 0 };
    let timed_out = wait_up_to(wait_seconds, client.call(request)).await?.is_none();
    Ok(merged(status(client, workflow_id).await?, json!({"timed_out": timed_out})))
}

async fn list(client: &Client) -> Result<Value> {
    let listed = client.call(ListWorkflowsRequest { page_size: LIST_LIMIT, ..Default::default() }).await?;
    let mut workflows = Vec::new();
    for WorkflowSummary { workflow, counts } in listed.workflows {
        workflows.push(merged(summary(workflow)?, json!({"nodes": counts})));
    }
    Ok(json!({"runs": workflows}))
}

async fn node_output(client: &Client, workflow_id: String, node_id: String) -> Result<Value> {
    let read = client.call(GetNodeOutputRequest { workflow_id, node_id }).await?;
    let output = parse_json_field(&read.output_json, "output_json")?;
    Ok(json!({"node": read.node.as_ref().map(to_value), "output": output}))
}

/// The comments that were sent to steer the agent's own task, oldest first. A comment's `steers_run` is the
/// number of the attempt at the task that it was sent to, and 0 for an ordinary comment.
async fn steering_comments(context: &ToolContext) -> Result<Value> {
    let Some(task) = context.own_task.clone() else {
        return Err(Error::new(Reason::WrongState, "only the run of a node or a task has an inbox"));
    };
    let request = ListCommentsRequest { board: task.board, task_id: task.id, ..Default::default() };
    let comments = context.client.call(request).await?.comments;
    Ok(json!({"messages": to_array(comments.iter().rev().filter(|comment| comment.steers_run > 0))}))
}

async fn amend(client: &Client, workflow_id: String, amendment: Amendment) -> Result<Value> {
    let request = AmendWorkflowRequest { workflow_id, options: None, amendment: Some(amendment) };
    let amended = client.call(request).await?;
    let details =
        json!({"diff": amended.diff.as_ref().map(to_value), "warnings": to_array(&amended.warnings)});
    Ok(merged(summary(amended.workflow)?, details))
}

/// Reads the graph with this name, or else lists the graphs that have these tags.
async fn library(client: &Client, name: Option<String>, tags: Option<Vec<String>>) -> Result<Value> {
    if let Some(name) = name {
        if tags.is_some() {
            return Err(Error::invalid("give `from` or `tags`, and not both"));
        }
        let read =
            client.call(GetGraphRequest { source: Some(get_graph_request::Source::Name(name)) }).await?;
        // The library keeps a graph as it was written, which may be with a byte-order mark.
        let graph_json = read.graph_json.trim_start_matches('\u{FEFF}');
        return Ok(json!({"graph": parse_json_field(graph_json, "graph_json")?}));
    }
    let request = ListGraphsRequest { tags: tags.unwrap_or_default(), page_token: String::new() };
    let without_source = |graph| to_value(&LibraryGraph { source: None, ..graph });
    let graphs: Vec<_> = client.list(request).map_ok(without_source).try_collect().await?;
    Ok(json!({"graphs": graphs}))
}

impl Tool for Action {
    const NAME: &'static str = "workflow";

    fn permission(action: &str) -> Permission {
        match action {
            "validate" | "status" | "wait" | "list" | "output" | "inbox" | "diff" | "library" => {
                Permission::Read
            }
            "save" => Permission::ManageSettings,
            _ => Permission::WriteWorkflows,
        }
    }

    async fn run(self, context: &ToolContext) -> Result<Value> {
        let client = &context.client;
        match self {
            Self::Validate { graph, from, run_context } => {
                validate(client, spec(graph, from, run_context)?).await
            }
            Self::Run { graph, from, run_context, lane_key, board } => {
                let spec = spec(graph, from, run_context)?;
                launch(client, spec, context.origin(board), lane_key.unwrap_or_default()).await
            }
            Self::Status { run_id } => status(client, run_id).await,
            Self::Wait { run_id, wait_seconds } => wait(client, run_id, wait_seconds).await,
            Self::List {} => list(client).await,
            Self::Output { run_id, node } => node_output(client, run_id, node).await,
            Self::Steer { run_id, node, text } => {
                let request = SteerNodeRequest { workflow_id: run_id, options: None, node_id: node, text };
                summary(client.call(request).await?.workflow)
            }
            Self::Inbox {} => steering_comments(context).await,
            Self::Diff { run_id, graph, patch } => {
                let request =
                    DiffWorkflowRequest { workflow_id: run_id, amendment: Some(amendment(graph, patch)?) };
                Ok(to_value(&client.call(request).await?))
            }
            Self::Amend { run_id, graph, patch } => amend(client, run_id, amendment(graph, patch)?).await,
            Self::Stop { run_id } => {
                let request = StopWorkflowRequest { workflow_id: run_id, options: None };
                summary(client.call(request).await?.workflow)
            }
            Self::Resume { run_id } => {
                let request = ResumeWorkflowRequest { workflow_id: run_id, options: None };
                summary(client.call(request).await?.workflow)
            }
            Self::Kill { run_id, node } => {
                let request = KillNodeRequest { workflow_id: run_id, options: None, node_id: node };
                summary(client.call(request).await?.workflow)
            }
            Self::Retry { run_id, node } => {
                let request = RetryNodeRequest { workflow_id: run_id, options: None, node_id: node };
                summary(client.call(request).await?.workflow)
            }
            Self::Library { from, tags } => library(client, from, tags).await,
            Self::Save { graph, name, tags } => {
                let request = SaveGraphRequest {
                    options: None,
                    name: name.unwrap_or_default(),
                    graph_json: graph.into_json(),
                    tags: tags.unwrap_or_default(),
                };
                let saved = required(client.call(request).await?.graph, "graph")?;
                Ok(json!({"name": saved.name}))
            }
        }
    }
}
