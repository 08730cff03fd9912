//! Applying a workflow's events to its state, and converting that state to and from the rows that clients
//! replicate and snapshots store.

use std::sync::Arc;

use prost::Message as _;
use runstead_proto::v1::{row::Value, workflow_event::Kind as EventKind, *};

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
    /// `text` is the text of the event's record, which only a piece of the graph has.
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
        let Some(event_kind) = &event.kind else { return };
        let node = event.node.as_ref();
        match event_kind {
            EventKind::Launched(workflow) | EventKind::Amended(workflow) | EventKind::Changed(workflow) => {
                changes.upsert(workflow_row(workflow));
                self.workflow = Arc::new(workflow.clone());
            }
            EventKind::GraphWritten(piece) => self.write_graph(*piece, text, changes),
            EventKind::NodeRemoved(id) => {
                if self.nodes.remove(id.as_str()).is_some() {
                    changes.remove(node_key(id));
                }
                if self.steering.remove(id.as_str()).is_some() {
                    changes.remove(steering_key(id));
                }
            }
            EventKind::NodeOpened(opened) => {
                let Some(node) = node else { return };
                changes.store(keys::inputs(&node.id), opened.inputs.clone());
            }
            EventKind::NodeSettled(settled) => {
                let Some(node) = node else { return };
                changes.store(keys::output(&node.id), settled.output_json.clone());
            }
            EventKind::ItemsListed(saved) | EventKind::ItemsSettled(saved) => {
                let Some(node) = node else { return };
                for item in &saved.items {
                    changes.store(keys::item(&node.id, item.position), item.encode_to_vec());
                    if item.arrival > 0 {
                        changes.store(
                            keys::arrival(&node.id, item.arrival),
                            item.position.to_be_bytes().to_vec(),
                        );
                    }
                }
            }
            EventKind::AttemptDeferred(attempt)
            | EventKind::AttemptStarted(attempt)
            | EventKind::AttemptDispatched(AttemptDispatched { attempt: Some(attempt), .. }) => {
                changes.upsert(attempt_row(attempt));
                self.attempts.insert(attempt.number, Arc::new(attempt.clone()));
            }
            EventKind::AttemptEnded(ended) => {
                if self.attempts.remove(&ended.number).is_some() {
                    changes.remove(attempt_key(ended.number));
                }
            }
            EventKind::Steered(NodeSteered { node_id, line, .. }) => {
                let steering = Arc::make_mut(self.steering.entry(node_id.as_str().into()).or_default());
                steering.node_id.clone_from(node_id);
                steering.lines.extend(line.clone());
                changes.upsert(steering_row(steering));
            }
            EventKind::Delivered(delivery) => self.outbox.clear(delivery, changes),
            EventKind::NodeReset(_)
            | EventKind::NodeChanged(_)
            | EventKind::Noticed(_)
            | EventKind::AttemptDispatched(_) => {}
        }
    }

    fn write_graph(&mut self, piece: GraphWritten, text: &str, changes: &mut Changes) {
        if piece.first {
            self.graph_json = Arc::default();
            self.plan = Arc::default();
            changes.upsert(graph_row(""));
        }
        changes.append(GRAPH, self.graph_json.len());
        Arc::make_mut(&mut self.graph_json).push_str(text);
        if piece.last {
            self.read_graph();
        }
    }

    /// Parses the graph's text into the plan. The plan is left empty if that fails, as it does when only some
    /// of the graph's pieces have been applied. Applying an event cannot fail, so `decide` is what reports a
    /// damaged graph, with the parser's error.
    fn read_graph(&mut self) {
        self.plan = match Plan::parse(&self.graph_json) {
            Ok(plan) => Arc::new(plan),
            Err(_) => Arc::default(),
        };
    }

    pub(super) fn all_rows(&self) -> Vec<Row> {
        let mut rows = Vec::new();
        if self.exists() {
            rows.push(workflow_row(&self.workflow));
        }
        if self.totals != WorkflowTotals::default() {
            rows.push(totals_row(self.totals));
        }
        if !self.graph_json.is_empty() {
            rows.push(graph_row(&self.graph_json));
        }
        rows.extend(self.nodes.values().map(|node| node_row(node)));
        rows.extend(self.attempts().map(attempt_row));
        rows.extend(self.steering.values().map(|steering| steering_row(steering)));
        rows.extend(self.outbox.rows());
        rows
    }

    pub(super) fn with_rows(rows: Vec<Row>) -> Self {
        let mut state = Self::default();
        for Row { key, text, value } in rows {
            match value {
                Some(Value::Workflow(workflow)) => state.workflow = workflow.into(),
                Some(Value::WorkflowTotals(totals)) => state.totals = totals,
                Some(Value::Node(node)) => {
                    state.nodes.insert(node.id.as_str().into(), node.into());
                }
                Some(Value::Attempt(attempt)) => {
                    state.attempts.insert(attempt.number, attempt.into());
                }
                Some(Value::Steering(steering)) => {
                    state.steering.insert(steering.node_id.as_str().into(), steering.into());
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
