//! A graph that is ready to run. Runs store it as JSON, so reading it must stay lenient for good.

use std::collections::{BTreeMap, HashMap};

use runstead_proto::{blob::sha256, v1::NodeType};
use serde::Deserialize;
use serde_json::Value;

use super::{Object, grammar, refs, when};

pub(super) const CONCURRENCY: usize = 64;
pub(super) const ITEM_CONCURRENCY: usize = 256;
const FINGERPRINT_DIGITS: usize = 16;
/// Changing these does not make finished work stale.
const UNHASHED: [&str; 9] = [
    "max_turns",
    "timeout",
    "run_budget",
    "shape",
    "budget",
    "require_route",
    "route_verified",
    "substrate_substituted",
    "resume_hint",
];

#[derive(Clone, Default, PartialEq, Debug, Deserialize)]
#[serde(default)]
pub struct Plan {
    pub name: String,
    /// Once linked, parents come first.
    pub(crate) nodes: Vec<NodeDef>,
    concurrency: Option<usize>,
    item_concurrency: Option<usize>,
    pub(crate) budget: Option<Budget>,
    pub result: Option<String>,
    pub(crate) on_exit: Option<String>,
    pub(crate) passes_when_gates: bool,
    #[serde(flatten)]
    pub(super) rest: Object,
    #[serde(skip)]
    positions: HashMap<String, usize>,
}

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
    /// A gate's is an object, and a join's a word.
    wait: Value,
    pub output: Value,
    pub keys: BTreeMap<String, String>,
    /// The keys that mean nothing to the engine.
    #[serde(flatten)]
    pub for_worker: Object,
    /// By position: `after`, then `guarded`.
    #[serde(skip)]
    pub parents: Vec<usize>,
    /// By position: the nodes whose `on_fail` names this one.
    #[serde(skip)]
    pub guarded: Vec<usize>,
    #[serde(skip)]
    pub position: usize,
}

#[derive(Clone, Copy, PartialEq, Debug, Deserialize)]
pub(crate) struct Budget {
    pub tokens: u64,
}

#[derive(Clone, Copy, PartialEq, Debug, Deserialize)]
#[serde(default)]
pub(crate) struct Retry {
    pub transient: u32,
    pub bounded: u32,
}

impl Default for Retry {
    fn default() -> Self {
        Self { transient: 2, bounded: 1 }
    }
}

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

#[derive(Clone, Default, Deserialize)]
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

    /// From the gate's opening. The default comes on top of the timer, so that a long one can end.
    pub fn timeout_s(&self) -> f64 {
        self.timeout_s.unwrap_or(3600.0 + self.wait_s.unwrap_or(0.0))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum OnFail<'a> {
    Fail,
    Skip,
    Abort,
    Run(&'a str),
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

    pub fn wait(&self) -> Option<Wait> {
        self.wait.is_object().then(|| Wait::deserialize(&self.wait).unwrap_or_default())
    }

    pub fn joins_any(&self) -> bool {
        self.wait == "any"
    }

    /// It reads as a router, with nothing to ask or to wait for.
    pub fn has_only_when(&self) -> bool {
        let asks = !self.question.is_empty() || !self.options.is_empty() || self.hold_timeout.is_some();
        self.is_gate() && self.when.is_some() && !asks && self.wait.is_null()
    }

    pub fn on_fail(&self) -> OnFail<'_> {
        match self.on_fail.as_deref() {
            None => OnFail::Fail,
            Some("skip") => OnFail::Skip,
            Some("abort") => OnFail::Abort,
            Some(id) => OnFail::Run(id),
        }
    }

    pub fn answer_schema(&self) -> &Value {
        self.fanout
            .as_ref()
            .map(|fan_out| &fan_out.schema)
            .filter(|own| !own.is_null())
            .unwrap_or(&self.schema)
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

    /// The references whose values it reads, each with its field.
    pub fn references(&self) -> Vec<(&'static str, &str)> {
        let fields: [(_, Vec<&str>); 5] = [
            ("inputs", self.inputs.iter().map(String::as_str).collect()),
            ("requires", self.requires.keys().map(String::as_str).collect()),
            ("keys", self.keys.values().map(String::as_str).collect()),
            ("when", self.when.as_deref().map(when::paths).unwrap_or_default()),
            (
                "fanout.items_from",
                self.fanout.iter().filter_map(|fan_out| fan_out.items_from.as_deref()).collect(),
            ),
        ];
        fields.into_iter().flat_map(|(field, list)| list.into_iter().map(move |each| (field, each))).collect()
    }
}

/// What tells whether a node's work is still the same.
#[derive(Clone)]
pub(crate) struct Fingerprints {
    /// Of its own definition.
    pub own: String,
    /// Of that and its parents' fingerprints.
    pub whole: String,
    /// The same, but for which items it has and how many must succeed.
    pub per_item: String,
}

fn short_hash(text: &str) -> String {
    sha256(text.as_bytes())[..FINGERPRINT_DIGITS].to_owned()
}

impl Plan {
    pub(crate) fn parse(json: &str) -> Result<Self, String> {
        serde_json::from_str(json)
            .map(Self::indexed)
            .map_err(|cause| format!("the graph cannot be read: {cause}"))
    }

    /// Edges to nodes that do not exist are left out.
    pub(super) fn indexed(mut self) -> Self {
        self.positions =
            self.nodes.iter().enumerate().rev().map(|(at, node)| (node.id.clone(), at)).collect();
        for position in 0..self.nodes.len() {
            if let OnFail::Run(fallback) = self.nodes[position].on_fail()
                && let Some(&fallback) = self.positions.get(fallback)
            {
                self.nodes[fallback].guarded.push(position);
            }
        }
        for (position, node) in self.nodes.iter_mut().enumerate() {
            let listed = node.after.iter().filter_map(|id| self.positions.get(id));
            for parent in listed.chain(&node.guarded) {
                node.parents.extend((!node.parents.contains(parent)).then_some(parent));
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

    /// The node that a reference starts at, and the path that is left.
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

    /// By position, whether that node is an ancestor.
    pub(crate) fn ancestors(&self, node: &NodeDef) -> Vec<bool> {
        let (mut is_ancestor, mut open) = (vec![false; self.nodes.len()], vec![node.position]);
        while let Some(position) = open.pop() {
            for &parent in &self.nodes[position].parents {
                open.extend((!std::mem::replace(&mut is_ancestor[parent], true)).then_some(parent));
            }
        }
        is_ancestor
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

    /// What a node's worker is handed.
    pub(crate) fn options_json(&self, node: &NodeDef) -> String {
        let mut options = node.for_worker.clone();
        let shared = grammar::GRAPH_OPTIONS.iter().filter_map(|(key, _)| self.rest.get_key_value(*key));
        let shared: Object = shared.map(|(key, value)| (key.clone(), value.clone())).collect();
        options.extend((!shared.is_empty()).then(|| ("graph".to_owned(), shared.into())));
        Value::from(options).to_string()
    }

    /// By position. `json` is what the plan was read from.
    pub(crate) fn fingerprints(&self, json: &str) -> Vec<Fingerprints> {
        let mut graph = serde_json::from_str::<Value>(json).unwrap_or_default();
        graph.sort_all_objects();
        let written = graph.get_mut("nodes").and_then(Value::as_array_mut).into_iter().flatten();
        let mut all = Vec::<Fingerprints>::new();
        for (node, written) in self.nodes.iter().zip(written) {
            let mut parents: Vec<_> = self.parents(node).collect();
            parents.sort_by_key(|parent| &parent.id);
            let inherited = parents.iter().filter_map(|parent| all.get(parent.position));
            let inherited: String = inherited.flat_map(|parent| ["\u{241F}", &parent.whole]).collect();
            let mut hash_without = |pointer: &str, keys: &[&str]| {
                let object = written.pointer_mut(pointer).and_then(Value::as_object_mut);
                object.into_iter().for_each(|object| object.retain(|key, _| !keys.contains(&key.as_str())));
                short_hash(&written.to_string())
            };
            let own = hash_without("", &UNHASHED);
            let per_item = hash_without("/fanout", &["items", "quorum", "quorum_drain_s", "ledger"]);
            let with_parents = |own: &str| short_hash(&format!("{own}{inherited}"));
            all.push(Fingerprints { whole: with_parents(&own), per_item: with_parents(&per_item), own });
        }
        all
    }
}
