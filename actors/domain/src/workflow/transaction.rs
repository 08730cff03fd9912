//! The work of one command on a workflow. Each event is applied at once to a copy of the state, so that later
//! steps of the same command see it. Nothing is stored until the engine commits the resulting decision.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    rc::Rc,
};

use bytes::Bytes;
use runstead_proto::{
    Result, StreamName,
    blob::Blob,
    system_board,
    time::{Micros, Timestamp, micros, timestamp},
    v1::{workflow_event::Kind as EventKind, *},
};
use serde_json::Value;

use super::{Command, WorkflowState, corrupt, failure::Failure, keys, outputs::decode_item};
use crate::{Changes, Context, Decision, Need, graph::NodeDef};

/// One command in progress on a workflow. The other files of this module add the rules as its methods.
pub(super) struct Transaction<'a> {
    /// The state as the events so far leave it.
    pub state: WorkflowState,
    pub context: &'a Context<'a>,
    /// A change to these goes into the next event.
    pub totals: WorkflowTotals,
    pub blobs: Vec<Blob>,
    events: Vec<Event>,
    /// The cold rows, which are stored apart from the state, that those events write.
    written: HashMap<Vec<u8>, Option<Bytes>>,
    /// A cache of parsed outputs, by node.
    outputs: RefCell<HashMap<String, Rc<Value>>>,
    /// The cold rows that were asked for, and that the context does not have.
    needs: RefCell<Vec<Need>>,
    /// A dry run only finds out which rows the engine must look up, so it goes on past those that it lacks.
    is_dry_run: bool,
}

impl<'a> Transaction<'a> {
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
            is_dry_run: false,
        }
    }

    /// Runs the command without keeping its events, and returns the cold rows that it asked for and lacked.
    pub fn dry_run(mut self, command: &Command) -> Vec<Need> {
        self.is_dry_run = true;
        // A refusal comes again when the command is decided, and is reported then.
        self.execute(command).ok();
        self.needs.into_inner()
    }

    pub fn decide(mut self, command: &Command) -> Result<Decision> {
        let reply = self.execute(command)?;
        Ok(Decision { events: self.events, blobs: self.blobs, reply: reply.into(), renews: Vec::new() })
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

    /// The time since `since`, or 0 if there is none.
    pub fn elapsed_micros(&self, since: Option<Timestamp>) -> Micros {
        if since.is_none() {
            return 0;
        }
        self.context.now.saturating_sub(micros(since)).max(0)
    }

    pub fn workflow(&self) -> Workflow {
        self.state.workflow().clone()
    }

    /// A copy of the node's state. It is empty for a node that this command has not added yet.
    pub fn node(&self, def: &NodeDef) -> Node {
        self.state.nodes.get(def.id.as_str()).map(|node| Node::clone(node)).unwrap_or_default()
    }

    /// Reads a cold row. In a dry run, one that the engine has not looked up reads as absent.
    pub fn read_row(&self, key: Vec<u8>) -> Option<Bytes> {
        if let Some(written) = self.written.get(&key) {
            return written.clone();
        }
        let found = self.context.found.rows.get(&key).cloned();
        if found.is_none() {
            self.needs.borrow_mut().push(Need::Row(key));
        }
        found
    }

    /// Reads a cold row that must exist. It is `None` only in a dry run. `what` names it in the failure.
    pub fn required_row(&self, key: Vec<u8>, what: &str) -> Result<Option<Bytes>, Failure> {
        match self.read_row(key) {
            None if !self.is_dry_run => Err(Failure::unreadable(corrupt(what, "it is missing"))),
            row => Ok(row),
        }
    }

    /// An item of a fan-out. In a dry run, an empty one stands in until it has been looked up.
    pub fn item(&self, node_id: &str, position: u32) -> Result<Item, Failure> {
        match self.required_row(keys::item(node_id, position), &format!("an item of {node_id}"))? {
            Some(row) => decode_item(node_id, row).map_err(Failure::unreadable),
            None => Ok(Item { position, ..Item::default() }),
        }
    }

    /// A node's output, which is null until it has settled.
    pub fn output(&self, def: &NodeDef) -> Result<Rc<Value>, Failure> {
        if let Some(cached) = self.outputs.borrow().get(&def.id) {
            return Ok(cached.clone());
        }
        let lacks_row = Cell::new(false);
        let read = |key: Vec<u8>| {
            let row = self.read_row(key);
            if row.is_none() {
                lacks_row.set(true);
            }
            row
        };
        let output = self.state.output(&def.id, read).map_err(Failure::unreadable)?;
        if lacks_row.get() && !self.is_dry_run {
            return Err(Failure::unreadable(corrupt(&format!("the output of {}", def.id), "it is missing")));
        }
        let output = Rc::new(output.unwrap_or(Value::Null));
        self.outputs.borrow_mut().insert(def.id.clone(), output.clone());
        Ok(output)
    }

    /// The sequence number that the next event's record will have.
    pub fn next_seq(&self) -> u64 {
        self.context.seq + self.events.len() as u64 + 1
    }

    /// Adds an event. `node` is the node as the event leaves it, if it changes one.
    pub fn emit(&mut self, kind: EventKind, node: Option<Node>) {
        self.record(kind, node, String::new(), String::new());
    }

    /// Adds an event that is also delivered to the board which has this workflow's tasks.
    pub fn tell_board(&mut self, kind: EventKind, node: Option<Node>) {
        // The board's name was checked at launch. One that names no stream has nobody to tell.
        match StreamName::board(&system_board(&self.state.origin().board)) {
            Ok(board) => self.record(kind, node, board.to_string(), String::new()),
            Err(_) => self.emit(kind, node),
        }
    }

    /// Queues a message in the session that started the workflow, if one did.
    pub fn notify(&mut self, text: impl FnOnce(&Self) -> String) {
        if let Some(session) = crate::origin::listener(&self.state.origin()) {
            let Workflow { id, name, .. } = self.state.workflow();
            let notice = format!("[Runstead] Workflow run {id} ({name}) {}", text(self));
            self.record(EventKind::Noticed(notice), None, session, String::new());
        }
    }

    /// Records a change to a node that neither opens nor settles it.
    pub fn change(&mut self, node: Node, reason: &str) {
        self.emit(EventKind::NodeChanged(NodeChanged { reason: reason.to_owned() }), Some(node));
    }

    /// Adds an event and applies it. `tell` is the stream that it is delivered to, and `text` is the text of
    /// its record. Either may be empty.
    pub fn record(&mut self, kind: EventKind, node: Option<Node>, tell: String, text: String) {
        if let Some(node) = &node {
            self.outputs.get_mut().remove(&node.id);
        }
        let totals = (self.totals != self.state.totals).then_some(self.totals);
        let event = WorkflowEvent { kind: Some(kind), node, totals, tell };
        let mut changes = Changes::default();
        self.state.apply_event(&event, &text, self.next_seq(), &mut changes);
        self.written.extend(changes.keyed);
        self.events.push(Event { kind: Some(event::Kind::Workflow(Box::new(event))), text });
    }
}
