//! Folding events into state, and the state as rows.

use std::sync::Arc;

use prost::Message as _;
use runstead_proto::v1::{row::Value, workflow_event::Kind as Happened, *};

use super::{WorkflowState, keys};
use crate::{Changes, graph::Plan, row};

const GRAPH: &str = "graph";

fn workflow_row(workflow: &Workflow) -> Row {
    row("workflow", Value::Workflow(Box::new(workflow.clone())))
}

fn totals_row(totals: WorkflowTotals) -> Row {
    row("totals", Value::WorkflowTotals(totals))
}

fn graph_row(json: &str) -> Row {
    Row { key: GRAPH.to_owned(), text: json.to_owned(), value: None }
}

fn node_key(id: &str) -> String {
    format!("node/{id}")
}

fn node_row(node: &Node) -> Row {
    row(node_key(&node.id), Value::Node(Box::new(node.clone())))
}

fn attempt_key(number: u64) -> String {
    format!("attempt/{number}")
}

fn attempt_row(attempt: &Attempt) -> Row {
    row(attempt_key(attempt.number), Value::Attempt(attempt.clone()))
}

fn steering_key(node_id: &str) -> String {
    format!("steering/{node_id}")
}

fn steering_row(steering: &NodeSteering) -> Row {
    row(steering_key(&steering.node_id), Value::Steering(steering.clone()))
}

impl WorkflowState {
    pub(super) fn apply_event(&mut self, event: &WorkflowEvent, text: &str, seq: u64, changes: &mut Changes) {
        self.outbox.note(&event.tell, seq, changes);
        if let Some(totals) = event.totals {
            self.totals = totals;
            changes.upsert(totals_row(totals));
        }
        if let Some(node) = &event.node {
            changes.upsert(node_row(node));
            self.nodes.insert(node.id.as_str().into(), Arc::new(node.clone()));
        }
        let (Some(happened), node_id) = (&event.kind, event.node.as_ref().map_or("", |node| &node.id)) else {
            return;
        };
        match happened {
            Happened::Launched(workflow) | Happened::Amended(workflow) | Happened::Changed(workflow) => {
                changes.upsert(workflow_row(workflow));
                self.workflow = Arc::new(workflow.clone());
            }
            Happened::GraphWritten(piece) => self.write_graph(*piece, text, changes),
            Happened::NodeRemoved(id) => {
                self.nodes.remove(id.as_str()).inspect(|_| changes.remove(node_key(id)));
                self.steering.remove(id.as_str()).inspect(|_| changes.remove(steering_key(id)));
            }
            Happened::NodeOpened(opened) => changes.store(keys::inputs(node_id), opened.inputs.clone()),
            Happened::NodeSettled(settled) => {
                changes.store(keys::output(node_id), settled.output_json.clone())
            }
            Happened::ItemsListed(saved) | Happened::ItemsSettled(saved) => {
                for item in &saved.items {
                    changes.store(keys::item(node_id, item.position), item.encode_to_vec());
                    if item.arrival > 0 {
                        changes.store(
                            keys::arrival(node_id, item.arrival),
                            item.position.to_be_bytes().to_vec(),
                        );
                    }
                }
            }
            Happened::AttemptDeferred(attempt)
            | Happened::AttemptStarted(attempt)
            | Happened::AttemptDispatched(AttemptDispatched { attempt: Some(attempt), .. }) => {
                changes.upsert(attempt_row(attempt));
                self.attempts.insert(attempt.number, Arc::new(attempt.clone()));
            }
            Happened::AttemptEnded(ended) => {
                self.attempts.remove(&ended.number).inspect(|_| changes.remove(attempt_key(ended.number)));
            }
            Happened::Steered(NodeSteered { node_id, line, .. }) => {
                let steering = Arc::make_mut(self.steering.entry(node_id.as_str().into()).or_default());
                steering.node_id.clone_from(node_id);
                steering.lines.extend(line.clone());
                changes.upsert(steering_row(steering));
            }
            Happened::Delivered(delivery) => self.outbox.clear(delivery, changes),
            Happened::NodeReset(_)
            | Happened::NodeChanged(_)
            | Happened::Noticed(_)
            | Happened::AttemptDispatched(_) => {}
        }
    }

    fn write_graph(&mut self, piece: GraphWritten, text: &str, changes: &mut Changes) {
        if piece.first {
            (self.graph_json, self.plan) = Default::default();
            changes.upsert(graph_row(""));
        }
        changes.append(GRAPH, self.graph_json.len());
        Arc::make_mut(&mut self.graph_json).push_str(text);
        if piece.last {
            self.read_graph();
        }
    }

    /// Half way through its pieces, a graph is no JSON, and the plan is empty.
    fn read_graph(&mut self) {
        self.plan = Arc::new(Plan::parse(&self.graph_json).unwrap_or_default());
    }

    pub(super) fn all_rows(&self) -> Vec<Row> {
        let singles = [
            self.exists().then(|| workflow_row(&self.workflow)),
            (self.totals != WorkflowTotals::default()).then(|| totals_row(self.totals)),
            (!self.graph_json.is_empty()).then(|| graph_row(&self.graph_json)),
        ];
        let rows = singles.into_iter().flatten().chain(self.nodes.values().map(|node| node_row(node)));
        rows.chain(self.attempts().map(attempt_row))
            .chain(self.steering.values().map(|steering| steering_row(steering)))
            .chain(self.outbox.rows())
            .collect()
    }

    pub(super) fn with_rows(rows: Vec<Row>) -> Self {
        let mut state = Self::default();
        for Row { key, text, value } in rows {
            match value {
                Some(Value::Workflow(workflow)) => state.workflow = workflow.into(),
                Some(Value::WorkflowTotals(totals)) => state.totals = totals,
                Some(Value::Node(node)) => drop(state.nodes.insert(node.id.as_str().into(), node.into())),
                Some(Value::Attempt(attempt)) => drop(state.attempts.insert(attempt.number, attempt.into())),
                Some(Value::Steering(own)) => {
                    drop(state.steering.insert(own.node_id.as_str().into(), own.into()))
                }
                Some(Value::Delivery(Delivery { target, seq })) => state.outbox.insert(&target, seq),
                _ if key == GRAPH => state.graph_json = Arc::new(text),
                _ => {}
            }
        }
        state.read_graph();
        state
    }
}
