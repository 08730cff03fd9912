//! Moving a workflow forward after a command: opening each node whose parents allow it, and settling each
//! that is finished, until nothing more changes. To open a node is to start it, and to settle it is to give
//! it its final status.

use std::collections::HashMap;

use runstead_proto::{
    prefix,
    v1::{workflow_event::Kind as EventKind, *},
};
use serde_json::{Value, json};

use super::{
    Transaction,
    failure::Failure,
    limits::{ERROR_BYTES, OUTPUT_BYTES, OUTPUT_DEPTH},
    readiness::{Readiness, Upstream},
};
use crate::graph::{NodeDef, OnFail, descend, json, when};

fn precondition(error: String) -> Failure {
    Failure::new(ErrorClass::Precondition, error)
}

impl Transaction<'_> {
    /// Goes through the nodes again and again, until a pass adds no event.
    pub fn advance(&mut self) {
        loop {
            let seq = self.next_seq();
            self.advance_each_node();
            if seq == self.next_seq() {
                self.update_status();
            }
            if seq == self.next_seq() {
                return;
            }
        }
    }

    /// One pass through the nodes, parents first.
    fn advance_each_node(&mut self) {
        let plan = self.state.plan.clone();
        let mut upstream = Upstream::default();
        let is_running_agent =
            |node: &&Node| node.r#type() == NodeType::Agent && node.status() == NodeStatus::Running;
        let running_count = self.state.nodes().filter(is_running_agent).count();
        let mut free_slots = plan.concurrency().saturating_sub(running_count);
        let mut may_start =
            self.state.workflow.verdict() == WorkflowStatus::Unspecified && !self.is_aborting();
        for def in &plan.nodes {
            let before = self.state.status_of(&def.id);
            let readiness = if before == NodeStatus::Pending && may_start && !plan.is_exit(def) {
                self.state.readiness(def, &upstream)
            } else {
                Readiness::Waiting
            };
            match readiness {
                Readiness::Pruned(why) => self.skip(def, NodeStatus::Skipped, why, &Value::Null),
                Readiness::Ready if !def.is_agent() || free_slots > 0 => self.open(def, &upstream),
                _ => {}
            }
            if matches!(self.state.status_of(&def.id), NodeStatus::Running | NodeStatus::Held) {
                self.advance_open_node(def, may_start || plan.is_exit(def));
            }
            match self.state.status_of(&def.id) {
                after if after == before => {}
                NodeStatus::Running if def.is_agent() => free_slots = free_slots.saturating_sub(1),
                NodeStatus::Failed if self.is_aborting() => may_start = false,
                _ => {}
            }
            upstream.push(&self.state, def, readiness == Readiness::Blocked);
        }
    }

    fn advance_open_node(&mut self, def: &NodeDef, may_start: bool) {
        if def.is_gate() {
            self.advance_gate(def);
        } else if self.node(def).fan_out.is_some()
            && let Err(failure) = self.advance_items(def, may_start)
        {
            self.fail(def, failure);
        }
        self.dispatch_due(def, may_start);
    }

    /// Starts a pending node, or lets one go on that was suspended when its workflow ended.
    fn open(&mut self, def: &NodeDef, upstream: &Upstream) {
        let node = self.node(def);
        if node.suspended {
            let node = Node { status: NodeStatus::Running.into(), suspended: false, ..node };
            self.change(node, "its run was taken up again");
        } else if let Err(failure) = self.try_open(def, upstream) {
            self.fail(def, failure);
        }
    }

    fn try_open(&mut self, def: &NodeDef, upstream: &Upstream) -> Result<(), Failure> {
        self.require_complete_parents(def)?;
        self.require_values(def)?;
        if let Some(condition) = &def.when {
            let values = self.condition_values(condition)?;
            let read = |reference: &str| values.get(reference).cloned().unwrap_or(Value::Null);
            match when::parse(condition).and_then(|parsed| parsed.holds(&read)) {
                Ok(true) => {}
                Ok(false) => {
                    self.skip_for_condition(def, condition);
                    return Ok(());
                }
                Err(cause) => {
                    let error = format!("`when` cannot be evaluated: {cause}, in {condition}");
                    // A gate that asks a person leaves the decision to that person. Any other node fails.
                    if !def.is_gate() || def.wait().is_some() {
                        return Err(precondition(error));
                    }
                    self.hold(def, &error);
                    return Ok(());
                }
            }
        }
        match def.node_type() {
            NodeType::Agent => self.open_agent(def, self.inputs(def)?)?,
            NodeType::Gate => self.open_gate(def),
            NodeType::Join => self.complete(def, &self.join_output(def, upstream)?),
            NodeType::Echo | NodeType::Unspecified => self.complete(def, &def.output),
        }
        Ok(())
    }

    /// The value of each reference in a condition that has one.
    fn condition_values<'c>(&self, condition: &'c str) -> Result<HashMap<&'c str, Value>, Failure> {
        let mut values = HashMap::new();
        for reference in when::paths(condition) {
            if let Some(value) = self.value(reference)? {
                values.insert(reference, value);
            }
        }
        Ok(values)
    }

    /// Settles a node whose `when` is false. With `on_skip: pass` it counts as done, so its children run.
    fn skip_for_condition(&mut self, def: &NodeDef, condition: &str) {
        let passes = def.on_skip.as_deref() == Some("pass");
        let status = if passes { NodeStatus::Done } else { NodeStatus::Skipped };
        let output = if def.is_gate() {
            json!({"gate": "skipped", "when": condition})
        } else {
            json!({"agent": "skipped"})
        };
        self.skip(def, status, &format!("`when` is false: {condition}"), &output);
    }

    /// The value of a reference such as `node.key`. It is `None` if there is nothing at its path.
    pub fn value(&self, reference: &str) -> Result<Option<Value>, Failure> {
        let Some((source, path)) = self.state.plan.resolve(reference) else { return Ok(None) };
        let output = self.output(source)?;
        Ok(descend(&output, path).cloned())
    }

    fn require_complete_parents(&self, def: &NodeDef) -> Result<(), Failure> {
        match self.state.plan.data_parents(def).find(|parent| self.state.is_too_partial_for(parent, def)) {
            Some(parent) => {
                Err(precondition(format!("{} is partial; `after_partial` would accept that", parent.id)))
            }
            None => Ok(()),
        }
    }

    /// Checks that every value which the node `requires` is there.
    fn require_values(&self, def: &NodeDef) -> Result<(), Failure> {
        for (id, paths) in &def.requires {
            if self.state.plan.node(id).is_some_and(|ancestor| self.state.is_too_partial_for(ancestor, def)) {
                return Err(precondition(format!("it requires values of {id}, which is partial")));
            }
            for path in paths {
                let reference = format!("{id}.{path}");
                if self.value(&reference)?.is_none_or(|value| value.is_null()) {
                    return Err(precondition(format!("it requires {reference}, which is missing or null")));
                }
            }
        }
        Ok(())
    }

    /// An object with the value of each of the join's `keys` whose node has succeeded.
    fn join_output(&self, def: &NodeDef, upstream: &Upstream) -> Result<Value, Failure> {
        let plan = &self.state.plan;
        let has_succeeded = |node: &NodeDef| self.state.status_of(&node.id).is_success();
        let has_enough = def.joins_any() && plan.data_parents(def).any(has_succeeded);
        if !has_enough
            && let Some(parent) = plan.data_parents(def).find(|parent| upstream.is_failed_or_blocked(parent))
        {
            return Err(precondition(format!("{} failed or cannot run", parent.id)));
        }
        let mut output = serde_json::Map::new();
        for (label, reference) in &def.keys {
            if !plan.resolve(reference).is_some_and(|(source, _)| has_succeeded(source)) {
                continue;
            }
            let Some(value) = self.value(reference)? else {
                return Err(precondition(format!("there is nothing at {reference}")));
            };
            output.insert(label.clone(), value);
        }
        Ok(output.into())
    }

    /// Records that a node has opened. `inputs` is the part of its prompts that has its parents' outputs.
    pub fn begin(&mut self, node: Node, inputs: String) {
        self.emit(
            EventKind::NodeOpened(NodeOpened { inputs }),
            Some(Node { started_at: self.now(), ..node }),
        );
    }

    pub fn open_agent(&mut self, def: &NodeDef, inputs: String) -> Result<(), Failure> {
        let node = Node { status: NodeStatus::Running.into(), ..self.node(def) };
        if let Some(fan_out) = &def.fanout {
            self.open_fan_out(def, fan_out, node, inputs)?;
        } else if def.consolidate.is_some() {
            self.begin(Node { fan_out: Some(FanOut::default()), ..node }, inputs);
        } else {
            self.begin(node, inputs);
            self.start_attempt(def, Attempt { kind: AttemptKind::Agent.into(), ..Attempt::default() });
        }
        Ok(())
    }

    pub fn complete(&mut self, def: &NodeDef, output: &Value) {
        self.settle(def, Node { status: NodeStatus::Done.into(), ..self.node(def) }, output);
    }

    fn skip(&mut self, def: &NodeDef, status: NodeStatus, why: &str, output: &Value) {
        let error = prefix(why, ERROR_BYTES).to_owned();
        self.settle(def, Node { status: status.into(), error, ..self.node(def) }, output);
    }

    pub fn fail(&mut self, def: &NodeDef, failure: Failure) {
        self.fail_with(def, failure, &Value::Null);
    }

    /// Fails a node. If its `on_fail` catches the failure, it is skipped instead, and keeps the error.
    pub fn fail_with(&mut self, def: &NodeDef, Failure { class, error }: Failure, output: &Value) {
        // `on_fail: skip` does not catch a fan-out that has no items, which aborts the workflow.
        let is_caught = match def.on_fail() {
            OnFail::Fallback(_) => true,
            OnFail::Skip => class != ErrorClass::FanoutEmpty,
            OnFail::Fail | OnFail::Abort => false,
        };
        let status = if is_caught { NodeStatus::Skipped } else { NodeStatus::Failed };
        self.settle(
            def,
            Node { status: status.into(), error_class: class.into(), error, ..self.node(def) },
            output,
        );
    }

    /// Records a node's final status and its output. Its open attempts and items end in the same commit.
    pub fn settle(&mut self, def: &NodeDef, mut node: Node, output: &Value) {
        let output_json = if output.is_null() { String::new() } else { output.to_string() };
        if output_json.len() > OUTPUT_BYTES {
            self.fail(def, Failure::new(ErrorClass::ItemRecord, "its output is over the limit of 512 KiB"));
            return;
        }
        if json::depth(output) > OUTPUT_DEPTH {
            let error = format!("its output nests deeper than the limit of {OUTPUT_DEPTH}");
            self.fail(def, Failure::new(ErrorClass::ItemRecord, &error));
            return;
        }
        let cause = if node.error_class() == ErrorClass::Killed {
            node.error.as_str()
        } else {
            "its node has settled"
        };
        self.withdraw_all(&def.id, &Failure::new(ErrorClass::Cancelled, cause));
        if let Some(fan_out) = &mut node.fan_out {
            fan_out.cancelled_count += fan_out.item_count.saturating_sub(fan_out.settled_count());
        }
        let node = Node {
            finished_at: self.now(),
            gate: None,
            wake_at: None,
            deadline: None,
            suspended: false,
            ..node
        };
        self.emit(EventKind::NodeSettled(NodeSettled { output_json }), Some(node));
    }
}
