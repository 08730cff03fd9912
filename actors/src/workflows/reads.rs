//! Reading a workflow, with its outputs and items. No read loads its actor.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, future::ready};
use prost::Message as _;
use runstead_domain::{
    Caller,
    workflow::{WorkflowState, keys},
};
use runstead_engine::{At, cursor, error::stored, page, rows};
use runstead_proto::{Result, StreamName, limits::MIB, prefix, system_board, v1::*};

use super::WorkflowService;

const LISTED_ATTEMPTS: usize = 256;
const NODES_BYTES: usize = 2 * MIB;
const OUTPUT_BYTES: usize = 3 * MIB;
const BRIEF_BYTES: usize = 100;

fn brief(node: &Node) -> Node {
    let gate = node.gate.as_ref().map(|gate| Gate {
        node_id: gate.node_id.clone(),
        hold_id: gate.hold_id,
        question: prefix(&gate.question, BRIEF_BYTES).to_owned(),
        ..Gate::default()
    });
    Node { gate, error: prefix(&node.error, BRIEF_BYTES).to_owned(), ..node.clone() }
}

fn too_large(node: &Node) -> Error {
    let message = format!("the output of {} is over 3 MiB; read it with `runstead workflow items`", node.id);
    Error::new(Reason::TooLarge, message).with_value(&node.id)
}

impl WorkflowService {
    pub async fn list_workflows(
        &self,
        caller: &Caller,
        request: ListWorkflowsRequest,
    ) -> Result<ListWorkflowsResponse> {
        self.listings.list_workflows(caller, request).await
    }

    pub async fn get_workflow(
        &self,
        caller: &Caller,
        request: GetWorkflowRequest,
    ) -> Result<GetWorkflowResponse> {
        let At { state, seq } = self.read(caller, &request.workflow_id).await?;
        let mut nodes = Vec::new();
        let mut size_bytes = 0;
        for node in state.nodes() {
            size_bytes += node.encoded_len();
            nodes.push(if size_bytes > NODES_BYTES { brief(node) } else { node.clone() });
        }
        Ok(GetWorkflowResponse {
            workflow: Some(state.workflow().clone()),
            totals: Some(state.totals()),
            nodes,
            attempts: state.attempts().take(LISTED_ATTEMPTS).cloned().collect(),
            obstacles: self.obstacles(caller, &state).await?,
            result_node_id: state.plan().result.clone().unwrap_or_default(),
            seq,
        })
    }

    pub async fn await_workflow(
        &self,
        caller: &Caller,
        AwaitWorkflowRequest { workflow_id, timeout_ms }: AwaitWorkflowRequest,
    ) -> Result<AwaitWorkflowResponse> {
        self.read(caller, &workflow_id).await?;
        let stream = StreamName::workflow(&workflow_id)?;
        let stops_running =
            self.actors.until(&stream, |state| state.workflow().status() != WorkflowStatus::Running);
        let limit = if timeout_ms == 0 { Duration::MAX } else { Duration::from_millis(timeout_ms.into()) };
        let at = match tokio::time::timeout(limit, stops_running).await {
            Ok(at) => at?,
            Err(_) => self.actors.latest(&stream).await?,
        };
        Ok(AwaitWorkflowResponse { workflow: Some(at.state.workflow().clone()) })
    }

    /// What keeps the oldest queued attempt of each node from starting.
    async fn obstacles(&self, caller: &Caller, state: &WorkflowState) -> Result<Vec<NodeObstacle>> {
        let mut oldest = BTreeMap::new();
        for attempt in state.attempts().filter(|attempt| attempt.status() == AttemptStatus::Queued) {
            oldest.entry(&attempt.node_id).or_insert(&attempt.task_id);
        }
        if oldest.is_empty() {
            return Ok(Vec::new());
        }
        let board = self.boards.read(caller, &system_board(&state.origin().board)).await?;
        let workers = self.dispatcher.workers().await;
        let explain = |(node_id, task_id): (&String, &String)| {
            let task = board.at.state.task(task_id).filter(|task| task.status() == TaskStatus::Ready)?;
            let obstacle = board.at.state.explain(&board.stream, task, &workers, caller).pop()?;
            Some(NodeObstacle { node_id: node_id.clone(), obstacle: Some(obstacle) })
        };
        Ok(oldest.into_iter().filter_map(explain).collect())
    }

    pub async fn get_node_output(
        &self,
        caller: &Caller,
        request: GetNodeOutputRequest,
    ) -> Result<GetNodeOutputResponse> {
        let stream = StreamName::workflow(&request.workflow_id)?;
        let mut at = self.read(caller, stream.id()).await?;
        loop {
            let node = at.state.node(&request.node_id)?.clone();
            if !node.status().is_settled() {
                return Ok(GetNodeOutputResponse { node: Some(node), output_json: String::new() });
            }
            if node.fan_out.is_some_and(|fan_out| fan_out.output_bytes > OUTPUT_BYTES as u64) {
                return Err(too_large(&node));
            }
            let mut rows = HashMap::new();
            for key in at.state.output_keys(&node) {
                if let Some(row) = self.log.row(stream.as_str(), &key).await.map_err(stored)? {
                    rows.insert(key, row);
                }
            }
            // The rows can be ahead of the state, if the node has run again meanwhile. Then both are read
            // anew.
            at = self.read(caller, stream.id()).await?;
            if *at.state.node(&node.id)? != node {
                continue;
            }
            let output = at.state.output(&node.id, |key| rows.get(&key).cloned())?;
            let output_json = output.map(|output| output.to_string()).unwrap_or_default();
            if output_json.len() > OUTPUT_BYTES {
                return Err(too_large(&node));
            }
            return Ok(GetNodeOutputResponse { node: Some(node), output_json });
        }
    }

    pub async fn list_items(&self, caller: &Caller, request: ListItemsRequest) -> Result<ListItemsResponse> {
        let stream = StreamName::workflow(&request.workflow_id)?;
        let at = self.read(caller, stream.id()).await?;
        let node = at.state.node(&request.node_id)?;
        let listing = format!("the items of {}", request.node_id);
        let after = cursor::resolve_page(&listing, &request.page_token)?;
        // Rows beyond the count are left from an earlier, wider fan-out.
        let count = node.fan_out.map_or(0, |fan_out| fan_out.item_count);
        let items = rows::all(&*self.log, stream.as_str(), rows::under(keys::items(&node.id), after))
            .and_then(|(key, row)| ready(at.state.read_item(node, row).map(|item| (key, item))))
            .try_take_while(|(_, item)| ready(Ok(item.position < count)));
        let (items, next_page_token) =
            page::take(&listing, items.boxed(), page::size(request.page_size), |_| true).await?;
        // A row can be ahead of the disk, and this waits for the commits in flight.
        self.actors.latest(&stream).await?;
        Ok(ListItemsResponse { items, next_page_token })
    }
}
