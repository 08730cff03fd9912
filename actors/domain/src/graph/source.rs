//! A graph as it was written, with all that is needed to compile it again: the graphs that it includes, and
//! the values and options of its launch.

use std::collections::BTreeMap;

use runstead_proto::{
    limits::MIB,
    v1::{Finding, WorkflowSpec},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    MAX_NODES, Object,
    json::{defect, parse_object},
    library,
};

const INCLUDE_DEPTH: usize = 4;
/// The limit for a graph together with those that it includes.
const TOTAL_BYTES: usize = 3 * MIB;
/// Each include counts for this much more than its size, which limits how many there can be.
const INCLUDE_OVERHEAD_BYTES: usize = TOTAL_BYTES / MAX_NODES;

/// A workflow's graph before it is compiled. A workflow stores it as JSON, so that it can be amended.
#[derive(Clone, Default, Debug, Serialize, Deserialize)]
#[serde(default)]
pub struct Source {
    pub(super) graph: Object,
    /// What a library file says about its graph: a description, tags and descriptions of parameters.
    pub(super) meta: Option<Value>,
    /// The values of the `{run.KEY}` placeholders.
    pub(super) bindings: BTreeMap<String, String>,
    /// Text that the launch adds to the context of the first agents.
    pub(super) context: String,
    /// Whether a gate that has only a `when` passes if that is true, and does not wait for a person.
    pub(super) passes_when_gates: bool,
}

/// The entries of `include` that are objects.
fn includes(graph: &mut Object) -> impl Iterator<Item = &mut Object> {
    graph
        .get_mut("include")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
        .filter_map(Value::as_object_mut)
}

/// Finds the first entry of `include`, at any depth, whose graph has not been read from the library. It
/// leaves in `names` the library names of the includes that lead to that entry, and then the entry's own.
fn first_unresolved<'a>(graph: &'a mut Object, names: &mut Vec<String>) -> Option<&'a mut Object> {
    for entry in includes(graph) {
        let name = entry.get("use").and_then(Value::as_str).map(library::plain_name);
        let is_unresolved = name.is_some() && !entry.contains_key("graph");
        // An include that is written out in place has no name.
        names.push(name.unwrap_or_default().to_owned());
        if is_unresolved {
            return Some(entry);
        }
        if let Some(inner) = entry.get_mut("graph").and_then(Value::as_object_mut)
            && let Some(found) = first_unresolved(inner, names)
        {
            return Some(found);
        }
        names.pop();
    }
    None
}

impl Source {
    /// Reads a bare graph, or `{meta, graph}`.
    pub fn parse(text: &str) -> Result<Self, Finding> {
        let mut file = parse_object("the graph", text)?;
        if file.contains_key("nodes") || !file.get("graph").is_some_and(Value::is_object) {
            return Ok(Self { graph: file, ..Self::default() });
        }
        let meta = file.shift_remove("meta");
        let graph = file.shift_remove("graph");
        match (file.keys().next(), graph) {
            (None, Some(Value::Object(graph))) => Ok(Self { graph, meta, ..Self::default() }),
            (stray, _) => {
                Err(defect(stray.map_or("", String::as_str), "beside `graph` there can only be `meta`"))
            }
        }
    }

    /// Takes the values and options of a launch from its spec.
    #[must_use]
    pub fn bound(self, spec: &WorkflowSpec) -> Self {
        Self {
            bindings: spec.bindings.clone(),
            context: spec.context.clone(),
            passes_when_gates: spec.pass_when_gates,
            ..self
        }
    }

    /// Reads a source as a workflow stores it. It returns `None` if the bytes cannot be decoded.
    pub fn stored(bytes: &[u8]) -> serde_json::Result<Self> {
        serde_json::from_slice(bytes)
    }

    pub fn graph_json(&self) -> String {
        Value::Object(self.graph.clone()).to_string()
    }

    /// Puts each included graph inside this one. `read` gives a library graph's text, if there is one. The
    /// outer error is that of `read`, and the inner one is a defect of the graph.
    pub async fn include<E, F: Future<Output = Result<Option<String>, E>>>(
        mut self,
        read: impl Fn(String) -> F,
    ) -> Result<Result<Self, Finding>, E> {
        let mut size_bytes = self.graph_json().len();
        while size_bytes <= TOTAL_BYTES {
            let mut names = Vec::new();
            let Some(entry) = first_unresolved(&mut self.graph, &mut names) else { return Ok(Ok(self)) };
            let Some((name, outer_names)) = names.split_last() else { return Ok(Ok(self)) };
            let chain = names.join(" -> ");
            if outer_names.contains(name) {
                return Ok(Err(defect("include", format!("the includes go round in a cycle: {chain}"))));
            }
            if outer_names.len() >= INCLUDE_DEPTH {
                let message = format!("includes nest at most {INCLUDE_DEPTH} deep: {chain}");
                return Ok(Err(defect("include", message)));
            }
            // A graph that the library lacks stays null, and is reported later with the other defects.
            let mut included = Value::Null;
            if let Some(text) = read(name.clone()).await? {
                size_bytes += text.len();
                match Self::parse(&text) {
                    Ok(inner) => included = inner.graph.into(),
                    Err(cause) => {
                        let message =
                            format!("the library's graph {name:?} cannot be read: {}", cause.message);
                        return Ok(Err(defect("include", message)));
                    }
                }
            }
            entry.insert("graph".to_owned(), included);
            size_bytes += INCLUDE_OVERHEAD_BYTES;
        }
        Ok(Err(defect("include", "with what it includes, the graph is over the limit of 3 MiB")))
    }
}
