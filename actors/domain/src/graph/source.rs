//! A graph as it was written, with all that is needed to compile it again.

use std::{
    collections::{BTreeMap, HashSet},
    fmt,
};

use runstead_proto::{
    limits::{GRAPH_BYTES, MIB},
    v1::{Amendment, Finding, WorkflowSpec, amendment},
};
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::Value;

use super::{Object, findings::nearest};

const INCLUDE_DEPTH: usize = 4;
/// A graph with those that it includes.
const WHOLE_BYTES: usize = 3 * MIB;
/// Well within what the JSON parser takes, since graphs are put inside one another.
const JSON_DEPTH: usize = 100;

#[derive(Clone, Default, Debug, Serialize, Deserialize)]
#[serde(default)]
pub struct Source {
    pub(super) graph: Object,
    pub(super) meta: Option<Value>,
    pub(super) bindings: BTreeMap<String, String>,
    pub(super) context: String,
    pub(super) passes_when_gates: bool,
}

fn defect(field: &str, message: impl Into<String>) -> Finding {
    Finding { field: field.to_owned(), message: message.into(), ..Finding::default() }
}

/// Any JSON in which no object has a key twice. Otherwise the last would silently win.
struct Unambiguous;

impl<'de> Deserialize<'de> for Unambiguous {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self)
    }
}

macro_rules! scalars {
    ($($visit:ident($($value:ty)?),)*) => {$(
        fn $visit<E>(self $(, _: $value)?) -> Result<Self, E> {
            Ok(self)
        }
    )*};
}

impl<'de> de::Visitor<'de> for Unambiguous {
    type Value = Self;

    scalars!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str), visit_unit(),);

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("JSON")
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut list: A) -> Result<Self, A::Error> {
        while list.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut object: A) -> Result<Self, A::Error> {
        let mut keys = HashSet::new();
        while let Some(key) = object.next_key::<String>()? {
            if let Some(key) = keys.replace(key) {
                return Err(de::Error::custom(format!(
                    "the key {:?} is there twice",
                    runstead_proto::prefix(&key, 80)
                )));
            }
            object.next_value::<Self>()?;
        }
        Ok(self)
    }
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(list) => 1 + list.iter().map(depth).max().unwrap_or(0),
        Value::Object(object) => 1 + object.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

fn parse_object(what: &str, text: &str) -> Result<Object, Finding> {
    let text = text.trim_start_matches('\u{FEFF}');
    if text.len() > GRAPH_BYTES {
        return Err(defect(
            "",
            format!("{what} is {} bytes, over the limit of {GRAPH_BYTES} (1 MiB)", text.len()),
        ));
    }
    let parsed = serde_json::from_str::<Unambiguous>(text).and_then(|_| serde_json::from_str::<Value>(text));
    let value = parsed.map_err(|cause| {
        let line = text.lines().nth(cause.line().saturating_sub(1)).unwrap_or_default();
        // The parser counts bytes, and editors count characters.
        let column = line.char_indices().take_while(|(offset, _)| *offset < cause.column()).count().max(1);
        let words = cause.to_string();
        let words = words.rsplit_once(" at line ").map_or(&*words, |(words, _)| words);
        let message = format!("{what} is not valid JSON: {words}");
        Finding { line: cause.line().max(1) as u32, column: column as u32, ..defect("", message) }
    })?;
    match value {
        _ if depth(&value) > JSON_DEPTH => {
            Err(defect("", format!("{what} nests deeper than the limit of {JSON_DEPTH}")))
        }
        Value::Object(object) => Ok(object),
        other => {
            Err(defect("", format!("{what} must be an object, not {}", super::findings::quoted(&other))))
        }
    }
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

/// The first include that has yet to be given its graph, and the names that lead to it.
fn first_open<'a>(graph: &'a mut Object, names: &mut Vec<String>) -> Option<&'a mut Object> {
    for entry in includes(graph) {
        let name =
            entry.get("use").and_then(Value::as_str).map(|name| super::library::plain_name(name).to_owned());
        let is_open = name.is_some() && !entry.contains_key("graph");
        names.push(name.unwrap_or_default());
        if is_open {
            return Some(entry);
        }
        if let Some(inner) = entry.get_mut("graph").and_then(Value::as_object_mut)
            && let Some(open) = first_open(inner, names)
        {
            return Some(open);
        }
        names.pop();
    }
    None
}

impl Source {
    /// Takes a bare graph, or `{meta, graph}`.
    pub fn parse(text: &str) -> Result<Self, Finding> {
        let mut file = parse_object("the graph", text)?;
        if file.contains_key("nodes") || !file.get("graph").is_some_and(Value::is_object) {
            return Ok(Self { graph: file, ..Self::default() });
        }
        let (meta, graph) = (file.shift_remove("meta"), file.shift_remove("graph"));
        match (file.keys().next(), graph) {
            (None, Some(Value::Object(graph))) => Ok(Self { graph, meta, ..Self::default() }),
            (stray, _) => {
                Err(defect(stray.map_or("", String::as_str), "beside `graph` there can only be `meta`"))
            }
        }
    }

    /// Takes all but the graph from a spec.
    #[must_use]
    pub fn bound(self, spec: &WorkflowSpec) -> Self {
        Self {
            bindings: spec.bindings.clone(),
            context: spec.context.clone(),
            passes_when_gates: spec.pass_when_gates,
            ..self
        }
    }

    pub fn stored(bytes: &[u8]) -> Option<Self> {
        serde_json::from_slice(bytes).ok()
    }

    pub(super) fn to_stored(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    pub fn graph_json(&self) -> String {
        serde_json::to_string(&self.graph).unwrap_or_default()
    }

    /// Puts each included graph inside this one. `read` gives a library graph's text, if there is one.
    pub async fn include<E, F: Future<Output = Result<Option<String>, E>>>(
        mut self,
        read: impl Fn(String) -> F,
    ) -> Result<Result<Self, Finding>, E> {
        let (mut names, mut size_bytes) = (Vec::new(), self.graph_json().len());
        while size_bytes <= WHOLE_BYTES {
            names.clear();
            let Some(entry) = first_open(&mut self.graph, &mut names) else { return Ok(Ok(self)) };
            let (way, name) = (names.join(" -> "), names.pop().unwrap_or_default());
            if names.contains(&name) {
                return Ok(Err(defect("include", format!("the includes go round in a cycle: {way}"))));
            }
            if names.len() >= INCLUDE_DEPTH {
                return Ok(Err(defect(
                    "include",
                    format!("includes nest at most {INCLUDE_DEPTH} deep: {way}"),
                )));
            }
            // One that is not there is reported with the graph's other defects.
            let inner = read(name).await?.map(|text| (text.len(), Self::parse(&text)));
            let (length, inner) = inner.map_or((0, None), |(length, inner)| (length, inner.ok()));
            entry.insert("graph".to_owned(), inner.map_or(Value::Null, |inner| inner.graph.into()));
            size_bytes += length + WHOLE_BYTES / super::NODES;
        }
        Ok(Err(defect("include", "with what it includes, the graph is over the limit of 3 MiB")))
    }

    pub fn amended(mut self, amendment: Amendment) -> Result<Self, Finding> {
        self.bindings.extend(amendment.bindings);
        let patch = match amendment.graph {
            None => return Ok(self),
            Some(amendment::Graph::GraphJson(text)) => {
                let Self { graph, meta, .. } = Self::parse(&text)?;
                return Ok(Self { graph, meta, ..self });
            }
            Some(amendment::Graph::PatchJson(text)) => parse_object("the patch", &text)?,
        };
        let mut patch = match patch.get("patch").and_then(Value::as_object).filter(|_| patch.len() == 1) {
            Some(inner) => inner.clone(),
            None => patch,
        };
        let malformed = || defect("nodes", r#"a patch has the form {"nodes": {ID: {FIELD: VALUE}}}"#);
        let nodes = patch.shift_remove("nodes").map(serde_json::from_value::<BTreeMap<String, Object>>);
        for (id, fields) in nodes.transpose().map_err(|_| malformed())?.unwrap_or_default() {
            let mut others = Vec::new();
            let Some(node) = find_node(&mut self.graph, "", &id, &mut others) else {
                let suggestion =
                    nearest(&id, others.iter().map(String::as_str)).unwrap_or_default().to_owned();
                let message = "there is no such node; to add one, amend with the whole graph";
                return Err(Finding {
                    node: runstead_proto::prefix(&id, 200).to_owned(),
                    suggestion,
                    ..defect("", message)
                });
            };
            merge(node, fields);
        }
        merge(&mut self.graph, patch);
        Ok(self)
    }
}

/// Shallow. Null deletes.
pub(super) fn merge(object: &mut Object, patch: Object) {
    for (key, value) in patch {
        match value {
            Value::Null => object.shift_remove(&key),
            value => object.insert(key, value),
        };
    }
}

/// The node that ends up with this id, which may be in an included graph.
fn find_node<'a>(
    graph: &'a mut Object,
    prefix: &str,
    id: &str,
    others: &mut Vec<String>,
) -> Option<&'a mut Object> {
    for (key, value) in graph {
        let entries = value.as_array_mut().into_iter().flatten().filter_map(Value::as_object_mut);
        for entry in entries {
            let name =
                |key: &str| format!("{prefix}{}", entry.get(key).and_then(Value::as_str).unwrap_or_default());
            let (own_id, inner_prefix) = (name("id"), name("as") + "__");
            match key.as_str() {
                "nodes" if own_id == id => return Some(entry),
                "nodes" => others.push(own_id),
                "include" => {
                    let inner = entry.get_mut("graph").and_then(Value::as_object_mut);
                    if let Some(node) = inner.and_then(|inner| find_node(inner, &inner_prefix, id, others)) {
                        return Some(node);
                    }
                }
                _ => {}
            }
        }
    }
    None
}
