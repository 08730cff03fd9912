//! Reading a run, with its outputs and items. No read loads the run's actor.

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
use runstead_proto::{Result, StreamName, limits::MIB, prefix, system_board, v1::*};

use crate::{
    At, Runtime, cursor,
    error::stored,
    projection::{DEFAULT_PAGE, MOST_PAGE, page, page_size},
    rows,
};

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

impl Runtime {
    pub(crate) async fn read_workflow(&self, caller: &Caller, id: &str) -> Result<At<WorkflowState>> {
        self.state(&StreamName::workflow(id)?, caller, None).await
    }

    pub async fn get_workflow(
        &self,
        caller: &Caller,
        request: GetWorkflowRequest,
    ) -> Result<GetWorkflowResponse> {
        let (At { state, seq }, mut size_bytes) =
            (self.read_workflow(caller, &request.workflow_id).await?, 0);
        let fit = |node: &Node| {
            size_bytes += node.encoded_len();
            if size_bytes > NODES_BYTES { brief(node) } else { node.clone() }
        };
        Ok(GetWorkflowResponse {
            workflow: Some(state.workflow().clone()),
            totals: Some(state.totals()),
            nodes: state.nodes().map(fit).collect(),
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
        self.read_workflow(caller, &workflow_id).await?;
        let stream = StreamName::workflow(&workflow_id)?;
        let rests =
            self.until(&stream, |run: &WorkflowState| run.workflow().status() != WorkflowStatus::Running);
        let limit = if timeout_ms == 0 { Duration::MAX } else { Duration::from_millis(timeout_ms.into()) };
        let at = match tokio::time::timeout(limit, rests).await {
            Ok(at) => at?,
            Err(_) => self.latest(&stream).await?,
        };
        Ok(AwaitWorkflowResponse { workflow: Some(at.state.workflow().clone()) })
    }

    async fn obstacles(&self, caller: &Caller, state: &WorkflowState) -> Result<Vec<NodeObstacle>> {
        let mut oldest = BTreeMap::new();
        for attempt in state.attempts().filter(|attempt| attempt.status() == AttemptStatus::Queued) {
            oldest.entry(&attempt.node_id).or_insert(&attempt.task_id);
        }
        if oldest.is_empty() {
            return Ok(Vec::new());
        }
        let board = self.read_board(caller, &system_board(&state.origin().board)).await?;
        let workers = self.workers().await;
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
        let mut at = self.read_workflow(caller, stream.id()).await?;
        loop {
            let (node, mut rows) = (at.state.node(&request.node_id)?.clone(), HashMap::new());
            if node.status().is_settled()
                && node.fan_out.is_some_and(|own| own.output_bytes > OUTPUT_BYTES as u64)
            {
                return Err(too_large(&node));
            }
            for key in at.state.output_keys(&node) {
                rows.extend(self.log.row(stream.as_str(), &key).await.map_err(stored)?.map(|row| (key, row)));
            }
            // Cold rows can be ahead of the state, if the node has run again meanwhile.
            at = self.read_workflow(caller, stream.id()).await?;
            if *at.state.node(&node.id)? == node || !node.status().is_settled() {
                let output = at
                    .state
                    .output(&node.id, |key| rows.get(&key).cloned())
                    .filter(|_| node.status().is_settled());
                let output_json = output.map(|output| output.to_string()).unwrap_or_default();
                if output_json.len() > OUTPUT_BYTES {
                    return Err(too_large(&node));
                }
                return Ok(GetNodeOutputResponse { node: Some(node), output_json });
            }
        }
    }

    pub async fn list_items(&self, caller: &Caller, request: ListItemsRequest) -> Result<ListItemsResponse> {
        let (stream, listing) =
            (StreamName::workflow(&request.workflow_id)?, format!("the items of {}", request.node_id));
        let at = self.read_workflow(caller, stream.id()).await?;
        let (node, after) =
            (at.state.node(&request.node_id)?, cursor::resolve_page(&listing, &request.page_token)?);
        let count = node.fan_out.unwrap_or_default().item_count;
        let items = rows::all(&*self.log, stream.as_str(), rows::under(keys::items(&node.id), after))
            .try_filter_map(|(key, row)| ready(Ok(at.state.read_item(node, row).map(|item| (key, item)))))
            .try_take_while(|(_, item)| ready(Ok(item.position < count)));
        let size = page_size(request.page_size, DEFAULT_PAGE, MOST_PAGE);
        let (items, next_page_token) = page(&listing, items.boxed(), size, |_| true).await?;
        // A cold row can be ahead of the disk.
        self.latest::<WorkflowState>(&stream).await?;
        Ok(ListItemsResponse { items, next_page_token })
    }
}
