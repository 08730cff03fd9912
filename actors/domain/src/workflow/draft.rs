//! One command's work in progress: the run as its events so far would leave it.

use std::{cell::RefCell, collections::HashMap, rc::Rc};

use bytes::Bytes;
use prost::Message;
use runstead_proto::{
    Result, StreamName,
    blob::Blob,
    system_board,
    time::{Micros, Timestamp, micros, timestamp},
    v1::{workflow_event::Kind as Happened, *},
};
use serde_json::Value;

use super::{Command, WorkflowState, keys};
use crate::{Changes, Context, Decision, Need, graph::NodeDef};

pub(super) struct Draft<'a> {
    pub state: WorkflowState,
    pub context: &'a Context<'a>,
    /// A change to these goes into the next event.
    pub totals: WorkflowTotals,
    pub blobs: Vec<Blob>,
    events: Vec<Event>,
    /// The cold rows of those events.
    written: HashMap<Vec<u8>, Option<Bytes>>,
    outputs: RefCell<HashMap<String, Rc<Value>>>,
    needs: RefCell<Vec<Need>>,
}

impl<'a> Draft<'a> {
    pub fn new(state: &WorkflowState, context: &'a Context<'a>) -> Self {
        Self {
            state: state.clone(),
            context,
            totals: state.totals,
            blobs: Vec::new(),
            events: Vec::new(),
            written: HashMap::new(),
            outputs: RefCell::default(),
            needs: RefCell::default(),
        }
    }

    /// Gives the encoded response.
    pub fn run(&mut self, command: &Command) -> Result<Vec<u8>> {
        macro_rules! with_workflow {
            ($response:ident, $change:expr) => {{
                self.require_control()?;
                $change?;
                self.advance();
                return Ok($response { receipt: None, workflow: Some(self.workflow()) }.encode_to_vec());
            }};
        }
        match command {
            Command::Launch(launch) => return Ok(self.launch(launch)?.encode_to_vec()),
            Command::Amend { graph, revision } => return Ok(self.amend(graph, *revision)?.encode_to_vec()),
            Command::Release(request) => with_workflow!(ReleaseGateResponse, self.release(request)),
            Command::Steer(request) => with_workflow!(SteerNodeResponse, self.steer(request)),
            Command::Stop(_) => with_workflow!(StopWorkflowResponse, self.stop()),
            Command::Resume(_) => with_workflow!(ResumeWorkflowResponse, self.resume()),
            Command::Dismiss(_) => with_workflow!(DismissWorkflowResponse, self.dismiss()),
            Command::HoldAfterRestore => return Ok(self.hold_after_restore()?.encode_to_vec()),
            Command::Kill(request) => with_workflow!(KillNodeResponse, self.kill(&request.node_id)),
            Command::Retry(request) => with_workflow!(RetryNodeResponse, self.retry(&request.node_id)),
            Command::Started { number, run } => self.take_start(*number, run),
            Command::Ended { number, run, output } => {
                self.take_end(*number, run, output);
                self.advance();
            }
            Command::Wake => self.advance(),
            Command::Delivered(delivery) => self.emit(Happened::Delivered(delivery.clone()), None),
        }
        Ok(Vec::new())
    }

    pub fn into_needs(self) -> Vec<Need> {
        self.needs.into_inner()
    }

    pub fn into_decision(self, reply: Vec<u8>) -> Decision {
        Decision { events: self.events, blobs: self.blobs, reply: reply.into(), renews: Vec::new() }
    }

    pub fn now(&self) -> Option<Timestamp> {
        Some(timestamp(self.context.now))
    }

    pub fn in_seconds(&self, seconds: f64) -> Option<Timestamp> {
        Some(timestamp(self.context.now.saturating_add((seconds * 1e6) as Micros)))
    }

    pub fn has_passed(&self, time: Option<Timestamp>) -> bool {
        time.is_some() && micros(time) <= self.context.now
    }

    pub fn elapsed_micros(&self, since: Option<Timestamp>) -> Micros {
        since.map_or(0, |_| self.context.now.saturating_sub(micros(since)).max(0))
    }

    pub fn workflow(&self) -> Workflow {
        self.state.workflow().clone()
    }

    pub fn node(&self, def: &NodeDef) -> Node {
        self.state.nodes.get(def.id.as_str()).map(|node| Node::clone(node)).unwrap_or_default()
    }

    /// In a rehearsal, a row that has yet to be looked up reads as absent.
    pub fn cold(&self, key: Vec<u8>) -> Option<Bytes> {
        if let Some(written) = self.written.get(&key) {
            return written.clone();
        }
        let found = self.context.found.rows.get(&key).cloned();
        if found.is_none() {
            self.needs.borrow_mut().push(Need::Row(key));
        }
        found
    }

    pub fn item(&self, node_id: &str, position: u32) -> Item {
        let stored = self.cold(keys::item(node_id, position)).and_then(|row| Item::decode(row).ok());
        Item { position, ..stored.unwrap_or_default() }
    }

    /// Null if the node has none.
    pub fn output(&self, def: &NodeDef) -> Rc<Value> {
        let read = || Rc::new(self.state.output(&def.id, |key| self.cold(key)).unwrap_or_default());
        self.outputs.borrow_mut().entry(def.id.clone()).or_insert_with(read).clone()
    }

    pub fn next_seq(&self) -> u64 {
        self.context.seq + self.events.len() as u64 + 1
    }

    pub fn emit(&mut self, happened: Happened, node: Option<Node>) {
        self.record(happened, node, String::new(), String::new());
    }

    pub fn tell_board(&mut self, happened: Happened, node: Option<Node>) {
        let board = StreamName::board(&system_board(&self.state.origin().board));
        self.record(
            happened,
            node,
            board.map(|stream| stream.to_string()).unwrap_or_default(),
            String::new(),
        );
    }

    /// Queues a message in the session that started the run, if one did.
    pub fn notify(&mut self, text: impl FnOnce(&Self) -> String) {
        if let Some(session) = crate::origin::listener(&self.state.origin()) {
            let Workflow { id, name, .. } = self.state.workflow();
            let notice = format!("[Runstead] Workflow run {id} ({name}) {}", text(self));
            self.record(Happened::Noticed(notice), None, session, String::new());
        }
    }

    pub fn change(&mut self, node: Node, reason: &str) {
        self.emit(Happened::NodeChanged(NodeChanged { reason: reason.to_owned() }), Some(node));
    }

    pub fn record(&mut self, happened: Happened, node: Option<Node>, tell: String, text: String) {
        node.iter().for_each(|node| drop(self.outputs.get_mut().remove(&node.id)));
        let totals = (self.totals != self.state.totals).then_some(self.totals);
        let (event, mut changes) =
            (WorkflowEvent { kind: Some(happened), node, totals, tell }, Changes::default());
        self.state.apply_event(&event, &text, self.next_seq(), &mut changes);
        self.written.extend(changes.keyed);
        self.events.push(Event { kind: Some(event::Kind::Workflow(Box::new(event))), text });
    }
}
