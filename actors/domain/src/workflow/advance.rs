//! Starting and settling every node that can be, until nothing more can.

use runstead_proto::{
    prefix,
    v1::{workflow_event::Kind as Happened, *},
};
use serde_json::{Value, json};

use super::{
    Draft,
    edges::{Readiness, Upstream},
    limits::{ERROR_BYTES, OUTPUT_BYTES},
};
use crate::graph::{NodeDef, OnFail, descend, when};

/// Why a node or an item failed.
#[derive(Clone, PartialEq, Debug)]
pub(super) struct Failure(pub ErrorClass, pub String);

impl Failure {
    pub fn new(class: ErrorClass, error: impl AsRef<str>) -> Self {
        Self(class, prefix(error.as_ref(), ERROR_BYTES).to_owned())
    }
}

fn precondition(error: String) -> Failure {
    Failure::new(ErrorClass::Precondition, error)
}

impl Draft<'_> {
    pub fn advance(&mut self) {
        loop {
            let seq = self.next_seq();
            self.pass();
            if seq == self.next_seq() {
                self.conclude();
            }
            if seq == self.next_seq() {
                return;
            }
        }
    }

    fn pass(&mut self) {
        let (plan, mut upstream) = (self.state.plan.clone(), Upstream::default());
        let is_seated =
            |node: &&Node| node.r#type() == NodeType::Agent && node.status() == NodeStatus::Running;
        let mut free_seats = plan.concurrency().saturating_sub(self.state.nodes().filter(is_seated).count());
        let mut may_start =
            self.state.workflow.verdict() == WorkflowStatus::Unspecified && !self.is_aborting();
        for def in &plan.nodes {
            let (before, mut readiness) = (self.state.status_of(&def.id), Readiness::Waits);
            if before == NodeStatus::Pending && may_start && !plan.is_exit(def) {
                readiness = self.state.readiness(def, &upstream);
            }
            match readiness {
                Readiness::Pruned(why) => self.skip(def, NodeStatus::Skipped, why, &Value::Null),
                Readiness::Ready if !def.is_agent() || free_seats > 0 => self.open(def, &upstream),
                _ => {}
            }
            if matches!(self.state.status_of(&def.id), NodeStatus::Running | NodeStatus::Held) {
                self.tend(def, may_start || plan.is_exit(def));
            }
            match self.state.status_of(&def.id) {
                after if after == before => {}
                NodeStatus::Running if def.is_agent() => free_seats = free_seats.saturating_sub(1),
                NodeStatus::Failed => may_start &= !self.is_aborting(),
                _ => {}
            }
            upstream.pass(&self.state, def, readiness == Readiness::Stranded);
        }
    }

    fn tend(&mut self, def: &NodeDef, may_start: bool) {
        if def.is_gate() {
            self.tend_gate(def);
        } else if self.node(def).fan_out.is_some() {
            self.tend_items(def, may_start);
        }
        self.dispatch_due(def, may_start);
    }

    fn open(&mut self, def: &NodeDef, upstream: &Upstream) {
        let node = self.node(def);
        if node.suspended {
            let node = Node { status: NodeStatus::Running.into(), suspended: false, ..node };
            return self.change(node, "its run was taken up again");
        }
        if let Err(failure) = self.try_open(def, upstream) {
            self.fail(def, failure);
        }
    }

    fn try_open(&mut self, def: &NodeDef, upstream: &Upstream) -> Result<(), Failure> {
        self.require_whole_parents(def)?;
        self.require_values(def)?;
        let read = |reference: &str| self.value(reference).unwrap_or_default();
        let condition = def.when.as_deref().unwrap_or_default();
        let holds = def.when.as_ref().map_or(Ok(true), |text| when::parse(text)?.holds(&read));
        match holds.map_err(|cause| format!("`when` cannot be evaluated: {cause}, in {condition}")) {
            Err(error) if def.is_gate() && def.wait().is_none() => self.hold(def, &error),
            Err(error) => return Err(precondition(error)),
            Ok(false) => {
                let status = if def.on_skip.as_deref() == Some("pass") {
                    NodeStatus::Done
                } else {
                    NodeStatus::Skipped
                };
                let output = match def.is_gate() {
                    true => json!({"gate": "skipped", "when": condition}),
                    false => json!({"agent": "skipped"}),
                };
                self.skip(def, status, &format!("`when` is false: {condition}"), &output);
            }
            Ok(true) => match def.node_type() {
                NodeType::Agent => self.open_agent(def, self.inputs(def)?)?,
                NodeType::Gate => self.open_gate(def),
                NodeType::Join => self.complete(def, &self.joined(def, upstream)?),
                NodeType::Echo | NodeType::Unspecified => self.complete(def, &def.output),
            },
        }
        Ok(())
    }

    /// What a reference stands for. `None` if there is nothing at its path.
    pub fn value(&self, reference: &str) -> Option<Value> {
        let (start, path) = self.state.plan.resolve(reference)?;
        descend(&self.output(start), path).cloned()
    }

    fn require_whole_parents(&self, def: &NodeDef) -> Result<(), Failure> {
        match self.state.plan.data_parents(def).find(|parent| self.state.is_short(parent, def)) {
            Some(parent) => {
                Err(precondition(format!("{} is partial; `after_partial` would accept that", parent.id)))
            }
            None => Ok(()),
        }
    }

    fn require_values(&self, def: &NodeDef) -> Result<(), Failure> {
        for (id, paths) in &def.requires {
            if self.state.plan.node(id).is_some_and(|ancestor| self.state.is_short(ancestor, def)) {
                return Err(precondition(format!("it requires values of {id}, which is partial")));
            }
            let mut references = paths.iter().map(|path| format!("{id}.{path}"));
            if let Some(missing) =
                references.find(|reference| self.value(reference).is_none_or(|value| value.is_null()))
            {
                return Err(precondition(format!("it requires {missing}, which is missing or null")));
            }
        }
        Ok(())
    }

    fn joined(&self, def: &NodeDef, upstream: &Upstream) -> Result<Value, Failure> {
        let (plan, has_answer) =
            (&self.state.plan, |node: &NodeDef| self.state.status_of(&node.id).is_success());
        if !(def.joins_any() && plan.data_parents(def).any(has_answer))
            && let Some(lost) = plan.data_parents(def).find(|parent| upstream.is_lost(parent))
        {
            return Err(precondition(format!("{} failed or cannot run", lost.id)));
        }
        let live = def
            .keys
            .iter()
            .filter(|(_, reference)| plan.resolve(reference).is_some_and(|(start, _)| has_answer(start)));
        let read = |(label, reference): (&String, &String)| {
            let value = self
                .value(reference)
                .ok_or_else(|| precondition(format!("there is nothing at {reference}")))?;
            Ok((label.clone(), value))
        };
        live.map(read).collect::<Result<serde_json::Map<_, _>, _>>().map(Value::from)
    }

    pub fn begin(&mut self, node: Node, inputs: String) {
        self.emit(Happened::NodeOpened(NodeOpened { inputs }), Some(Node { started_at: self.now(), ..node }));
    }

    pub fn open_agent(&mut self, def: &NodeDef, inputs: String) -> Result<(), Failure> {
        let node = Node { status: NodeStatus::Running.into(), ..self.node(def) };
        match (&def.fanout, &def.consolidate) {
            (Some(fan_out), _) => return self.open_fan_out(def, fan_out, node, inputs),
            (_, Some(_)) => self.begin(Node { fan_out: Some(FanOut::default()), ..node }, inputs),
            _ => {
                self.begin(node, inputs);
                self.start(def, Attempt { kind: AttemptKind::Agent.into(), ..Attempt::default() });
            }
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

    /// Applies the node's `on_fail`.
    pub fn fail_with(&mut self, def: &NodeDef, Failure(class, error): Failure, output: &Value) {
        let is_caught = match def.on_fail() {
            OnFail::Run(_) => true,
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

    /// Whatever the node still has under way ends with it, in the same commit.
    pub fn settle(&mut self, def: &NodeDef, mut node: Node, output: &Value) {
        let output_json = if output.is_null() { String::new() } else { output.to_string() };
        if output_json.len() > OUTPUT_BYTES {
            return self
                .fail(def, Failure::new(ErrorClass::ItemRecord, "its output is over the limit of 512 KiB"));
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
        self.emit(Happened::NodeSettled(NodeSettled { output_json }), Some(node));
    }
}
