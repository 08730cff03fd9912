//! A compiled graph, ready to run, with the definition of each node. The fields are the keys of the graph's
//! JSON. Workflows store that JSON, so every later version must go on reading it.

use std::collections::{BTreeMap, HashMap};

use runstead_proto::v1::NodeType;
use serde::Deserialize;
use serde_json::Value;

use super::{Object, grammar, refs, when};

/// The most agents of one workflow that run at once, whatever its graph asks for.
pub(super) const CONCURRENCY: usize = 64;
/// The most items of one fan-out that run at once, whatever its graph asks for.
pub(super) const ITEM_CONCURRENCY: usize = 256;

/// A workflow's graph after its includes, parameters and defaults have been resolved.
#[derive(Clone, Default, PartialEq, Debug, Deserialize)]
#[serde(default)]
pub struct Plan {
    pub name: String,
    /// In a compiled plan, parents come before their children. A node's index here is its `position`.
    pub(crate) nodes: Vec<NodeDef>,
    concurrency: Option<usize>,
    item_concurrency: Option<usize>,
    pub(crate) budget: Option<Budget>,
    pub result: Option<String>,
    pub(crate) on_exit: Option<String>,
    /// Whether a gate that has only a `when` passes if that is true, and does not wait for a person.
    pub(crate) passes_when_gates: bool,
    /// The graph's other top-level keys, some of which are passed on to workers.
    #[serde(flatten)]
    pub(super) rest: Object,
    #[serde(skip)]
    positions: HashMap<String, usize>,
}

/// A node as the graph defines it. Its state in a workflow is a `Node`.
#[derive(Clone, Default, PartialEq, Debug, Deserialize)]
#[serde(default)]
pub(crate) struct NodeDef {
    pub id: String,
    r#type: String,
    pub after: Vec<String>,
    pub order_only: Vec<String>,
    pub after_partial: bool,
    pub requires: BTreeMap<String, Vec<String>>,
    pub when: Option<String>,
    pub on_skip: Option<String>,
    pub goal: Option<String>,
    pub context: String,
    pub schema: Value,
    pub shape: String,
    pub max_turns: u32,
    pub timeout: f64,
    pub inputs: Vec<String>,
    pub on_fail: Option<String>,
    pub retry: Retry,
    pub harvest_policy: Option<String>,
    pub budget: Option<Budget>,
    pub fanout: Option<FanOutDef>,
    pub consolidate: Option<Consolidate>,
    pub rework: Value,
    pub profile: Option<String>,
    pub question: String,
    pub options: Vec<String>,
    pub default_option: Option<String>,
    pub hold_timeout: Option<f64>,
    wait: Option<WaitField>,
    pub output: Value,
    pub keys: BTreeMap<String, String>,
    /// The keys that the rules do not interpret, and pass on to the worker.
    #[serde(flatten)]
    pub for_worker: Object,
    /// The positions of the nodes that it waits for: those in `after`, and then those in `fallback_for`.
    #[serde(skip)]
    pub parents: Vec<usize>,
    /// The positions of the nodes whose `on_fail` names this one.
    #[serde(skip)]
    pub fallback_for: Vec<usize>,
    #[serde(skip)]
    pub position: usize,
}

/// The key `wait` means one thing on a gate and another on a join.
#[derive(Clone, PartialEq, Debug, Deserialize)]
#[serde(untagged)]
enum WaitField {
    Gate(Wait),
    /// `terminal` or `any`.
    Join(String),
}

#[derive(Clone, Copy, PartialEq, Debug, Deserialize)]
pub(crate) struct Budget {
    pub tokens: u64,
}

/// How often an agent is tried again.
#[derive(Clone, Copy, PartialEq, Debug, Deserialize)]
#[serde(default)]
pub(crate) struct Retry {
    /// After failures in which it produced nothing.
    pub transient: u32,
    /// After failures that cut its work short.
    pub bounded: u32,
}

impl Default for Retry {
    fn default() -> Self {
        Self { transient: 2, bounded: 1 }
    }
}

/// A node's `fanout`, which runs its agent once for each item of a list.
#[derive(Clone, Default, PartialEq, Debug, Deserialize)]
#[serde(default)]
pub(crate) struct FanOutDef {
    pub items: Vec<Value>,
    pub items_from: Option<String>,
    pub goal: Option<String>,
    pub schema: Value,
    pub quorum: Option<u32>,
    pub quorum_drain_s: Option<f64>,
    pub precheck_argv: Vec<String>,
    pub ledger: Value,
}

/// A node's `consolidate`, which runs its agent on the results of the fan-out `from`, a batch at a time.
#[derive(Clone, PartialEq, Debug, Deserialize)]
pub(crate) struct Consolidate {
    pub from: String,
    batch: Option<u32>,
}

impl Consolidate {
    pub fn batch(&self) -> u32 {
        self.batch.unwrap_or(1)
    }
}

/// What a gate waits for in place of a person: a time, a command that succeeds, or one after the other.
#[derive(Clone, Default, PartialEq, Debug, Deserialize)]
#[serde(default)]
pub(crate) struct Wait {
    pub wait_s: Option<f64>,
    pub until_argv: Vec<String>,
    every_s: Option<f64>,
    timeout_s: Option<f64>,
}

impl Wait {
    pub fn every_s(&self) -> f64 {
        self.every_s.unwrap_or(60.0)
    }

    /// The seconds from the gate's opening until it fails. The default is an hour more than `wait_s`, so
    /// that a long timer can end.
    pub fn timeout_s(&self) -> f64 {
        self.timeout_s.unwrap_or(3600.0 + self.wait_s.unwrap_or(0.0))
    }
}

/// What a node's failure leads to, as its `on_fail` says.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum OnFail<'a> {
    Fail,
    Skip,
    Abort,
    /// The agent with this id runs in its place.
    Fallback(&'a str),
}

impl NodeDef {
    pub fn node_type(&self) -> NodeType {
        NodeType::from_str_name(&format!("NODE_TYPE_{}", self.r#type.to_uppercase())).unwrap_or_default()
    }

    pub fn is_agent(&self) -> bool {
        self.r#type == "agent"
    }

    pub fn is_gate(&self) -> bool {
        self.r#type == "gate"
    }

    pub fn is_join(&self) -> bool {
        self.r#type == "join"
    }

    /// What a gate waits for, unless that is a person.
    pub fn wait(&self) -> Option<&Wait> {
        match &self.wait {
            Some(WaitField::Gate(wait)) => Some(wait),
            _ => None,
        }
    }

    /// Whether it is a join that goes on as soon as one parent has succeeded.
    pub fn joins_any(&self) -> bool {
        matches!(&self.wait, Some(WaitField::Join(mode)) if mode == "any")
    }

    /// Whether it is a gate with a condition, and nothing to ask or to wait for.
    pub fn has_only_when(&self) -> bool {
        let asks = !self.question.is_empty() || !self.options.is_empty() || self.hold_timeout.is_some();
        self.is_gate() && self.when.is_some() && !asks && self.wait.is_none()
    }

    pub fn on_fail(&self) -> OnFail<'_> {
        match self.on_fail.as_deref() {
            None => OnFail::Fail,
            Some("skip") => OnFail::Skip,
            Some("abort") => OnFail::Abort,
            Some(id) => OnFail::Fallback(id),
        }
    }

    pub fn answer_schema(&self) -> &Value {
        match &self.fanout {
            Some(fan_out) if !fan_out.schema.is_null() => &fan_out.schema,
            _ => &self.schema,
        }
    }

    /// Whether it allows more time, turns or tokens than `earlier` did.
    pub fn allows_more_than(&self, earlier: &Self) -> bool {
        let limits = |node: &Self| {
            let tokens = node.budget.map_or(f64::MAX, |budget| budget.tokens as f64);
            let run_budget = node.for_worker.get("run_budget").and_then(Value::as_f64).unwrap_or(f64::MAX);
            [node.timeout, node.max_turns.into(), tokens, run_budget]
        };
        limits(self).into_iter().zip(limits(earlier)).any(|(now, before)| now > before)
    }

    /// The references to other nodes' outputs that it reads, each after the name of its field.
    pub fn references(&self) -> Vec<(&'static str, &str)> {
        let mut references = Vec::new();
        references.extend(self.inputs.iter().map(|reference| ("inputs", reference.as_str())));
        references.extend(self.requires.keys().map(|reference| ("requires", reference.as_str())));
        references.extend(self.keys.values().map(|reference| ("keys", reference.as_str())));
        if let Some(condition) = &self.when {
            references.extend(when::paths(condition).into_iter().map(|reference| ("when", reference)));
        }
        if let Some(FanOutDef { items_from: Some(reference), .. }) = &self.fanout {
            references.push(("fanout.items_from", reference));
        }
        references
    }
}

impl Plan {
    /// Reads a plan as a workflow stores it, in the text of its row `graph`.
    pub fn parse(json: &str) -> Result<Self, String> {
        serde_json::from_str(json)
            .map(Self::indexed)
            .map_err(|cause| format!("the graph cannot be read: {cause}"))
    }

    /// Fills in the fields that hold positions. Edges to nodes that do not exist are left out, and of two
    /// nodes with one id, the first is the one that is found.
    pub(super) fn indexed(mut self) -> Self {
        self.positions =
            self.nodes.iter().enumerate().rev().map(|(at, node)| (node.id.clone(), at)).collect();
        for position in 0..self.nodes.len() {
            if let OnFail::Fallback(fallback) = self.nodes[position].on_fail()
                && let Some(&fallback) = self.positions.get(fallback)
            {
                self.nodes[fallback].fallback_for.push(position);
            }
        }
        for (position, node) in self.nodes.iter_mut().enumerate() {
            let listed = node.after.iter().filter_map(|id| self.positions.get(id));
            for parent in listed.chain(&node.fallback_for) {
                if !node.parents.contains(parent) {
                    node.parents.push(*parent);
                }
            }
            node.position = position;
        }
        self
    }

    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    pub(crate) fn node(&self, id: &str) -> Option<&NodeDef> {
        self.positions.get(id).map(|position| &self.nodes[*position])
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = &str> {
        self.nodes.iter().map(|node| node.id.as_str())
    }

    pub(crate) fn nearest_id(&self, written: &str) -> Option<&str> {
        super::findings::nearest(written, self.ids())
    }

    /// Splits a reference such as `node.key.0` into its node and the path into that node's output.
    pub(crate) fn resolve<'r>(&self, reference: &'r str) -> Option<(&NodeDef, &'r str)> {
        refs::split(reference, |id| self.node(id))
    }

    pub(crate) fn parents<'a>(&'a self, node: &'a NodeDef) -> impl Iterator<Item = &'a NodeDef> + Clone {
        node.parents.iter().map(|position| &self.nodes[*position])
    }

    /// The parents whose outputs it takes.
    pub(crate) fn data_parents<'a>(&'a self, node: &'a NodeDef) -> impl Iterator<Item = &'a NodeDef> + Clone {
        self.parents(node).filter(|parent| !node.order_only.contains(&parent.id))
    }

    /// The nodes whose `on_fail` names this one.
    pub(crate) fn fallback_for<'a>(&'a self, node: &'a NodeDef) -> impl Iterator<Item = &'a NodeDef> {
        node.fallback_for.iter().map(|position| &self.nodes[*position])
    }

    /// For each position, whether the node there is an ancestor of this one.
    pub(crate) fn ancestors(&self, node: &NodeDef) -> Vec<bool> {
        self.reachable(node, |child| self.parents(child).collect())
    }

    /// For each position, whether the output of the node there can flow to this one.
    pub(crate) fn data_ancestors(&self, node: &NodeDef) -> Vec<bool> {
        self.reachable(node, |child| self.data_parents(child).collect())
    }

    fn reachable<'a>(&self, start: &'a NodeDef, step: impl Fn(&'a NodeDef) -> Vec<&'a NodeDef>) -> Vec<bool> {
        let mut is_reached = vec![false; self.nodes.len()];
        let mut unvisited = vec![start];
        while let Some(node) = unvisited.pop() {
            for next in step(node) {
                if !is_reached[next.position] {
                    is_reached[next.position] = true;
                    unvisited.push(next);
                }
            }
        }
        is_reached
    }

    pub(crate) fn is_exit(&self, node: &NodeDef) -> bool {
        self.on_exit.as_ref() == Some(&node.id)
    }

    pub(crate) fn concurrency(&self) -> usize {
        self.concurrency.unwrap_or(4).min(CONCURRENCY)
    }

    pub(crate) fn item_concurrency(&self) -> usize {
        self.item_concurrency.unwrap_or(8).min(ITEM_CONCURRENCY)
    }

    /// The options that are passed to a node's worker: the node's own, and the graph's under `graph`.
    pub(crate) fn options_json(&self, node: &NodeDef) -> String {
        let mut options = node.for_worker.clone();
        let shared = grammar::GRAPH_OPTIONS.iter().filter_map(|(key, _)| self.rest.get_key_value(*key));
        let shared: Object = shared.map(|(key, value)| (key.clone(), value.clone())).collect();
        if !shared.is_empty() {
            options.insert("graph".to_owned(), shared.into());
        }
        Value::from(options).to_string()
    }
}
