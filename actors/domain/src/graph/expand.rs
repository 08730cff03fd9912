//! From a source to one flat graph: variants chosen, values bound, includes inlined, defaults filled.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use runstead_proto::v1::Parameter;
use serde_json::{Value, json};

use super::{
    Findings, NODES, Object, Purpose, Source,
    binding::{self, Binder, GROWTH_BYTES, Use, Values},
    contract::{Contract, strings},
    grammar::{self, Type, VALUE_BYTES},
    refs,
    shape::{self, Checker},
    source::merge,
};

const PARAMETERS: usize = 256;
const INCLUDED_NODES: usize = 256;

pub(super) struct Expanded {
    pub graph: Object,
    /// The nodes that `where` leaves out. They are still in the graph, so that they are checked too.
    pub excluded: HashSet<String>,
    pub parameters: Vec<Parameter>,
}

struct Expander<'a> {
    findings: &'a mut Findings,
    purpose: Purpose,
    excluded: HashSet<String>,
    grown_bytes: usize,
}

/// One graph, the top one or an included one, as it is being expanded.
struct Level<'a> {
    /// Such as `alias__`.
    prefix: &'a str,
    contract: Contract,
    values: Values,
    uses: BTreeMap<String, Vec<Use>>,
    chosen: BTreeSet<String>,
}

fn id_of(node: &Object) -> &str {
    node.get("id").and_then(Value::as_str).unwrap_or_default()
}

pub(super) fn expand(source: &Source, purpose: Purpose, findings: &mut Findings) -> Expanded {
    check_launch(source, findings);
    let mut expander = Expander { findings, purpose, excluded: HashSet::new(), grown_bytes: 0 };
    let mut graph = source.graph.clone();
    let (mut nodes, mut level) = expander.graph(&mut graph, "", source.bindings.clone());
    let mut defaults = graph.shift_remove("defaults").unwrap_or_else(|| json!({}));
    if let Some(context) = defaults.get_mut("context") {
        expander.binder(&mut level).text("", "defaults.context", context, false);
    }
    let Expander { findings, excluded, grown_bytes, .. } = expander;
    level.contract.audit(source.bindings.keys(), &level.uses, &level.chosen, findings);
    level.contract.require_values(&level.values, &level.uses, purpose, findings);
    let mut parameters = level.contract.parameters(&level.uses, source.meta.as_ref());
    if parameters.len() > PARAMETERS {
        findings.defect("", "params", format!("a graph takes at most {PARAMETERS} values"));
        parameters.clear();
    }
    if grown_bytes + (defaults.to_string().len() + source.context.len()) * nodes.len() > 4 * GROWTH_BYTES
        || grown_bytes > GROWTH_BYTES
    {
        findings.defect(
            "",
            "",
            "the values add more than 2 MiB to the graph, or they and the defaults more than 8 MiB",
        );
    } else {
        nodes
            .iter_mut()
            .filter(|node| node["type"] == "agent")
            .for_each(|node| fill_defaults(node, &defaults));
    }
    graph.retain(|key, _| {
        !["params", "run_context", "include", "description", "provenance"].contains(&key.as_str())
    });
    graph.insert("nodes".to_owned(), nodes.into());
    graph.insert("launch_context".to_owned(), source.context.trim().into());
    graph.insert("passes_when_gates".to_owned(), source.passes_when_gates.into());
    Expanded { graph, excluded, parameters }
}

fn check_launch(source: &Source, findings: &mut Findings) {
    let mut checker = Checker { findings, node: "" };
    if let Some(mut meta) = source.meta.clone().filter(|meta| !meta.is_null()) {
        checker.value(&mut meta, &Type::Object(grammar::META), "meta");
    }
    checker.value(&mut source.context.as_str().into(), &Type::Text(VALUE_BYTES), "--context");
    if source.bindings.len() > PARAMETERS {
        return checker.findings.defect("", "--set", format!("a graph takes at most {PARAMETERS} values"));
    }
    for (key, value) in &source.bindings {
        let field = format!("--set {key}");
        if !grammar::is_identifier(key) {
            checker.findings.defect(
                "",
                &field,
                "a key has up to 64 letters, digits and `_`, and no digit first",
            );
        }
        checker.value(&mut value.as_str().into(), &Type::Filled(VALUE_BYTES), &field);
    }
}

/// A node's own value comes first, then its named shape, then `defaults`, then the shape `build`.
fn fill_defaults(node: &mut Object, defaults: &Value) {
    let fill_limits = |node: &mut Object, shape: &str| {
        let (max_turns, timeout) = grammar::shape_limits(shape);
        node.entry("max_turns").or_insert(max_turns.into());
        node.entry("timeout").or_insert(timeout.into());
    };
    if let Some(shape) = node.get("shape").and_then(Value::as_str).map(str::to_owned) {
        fill_limits(node, &shape);
    }
    for (key, default) in defaults.as_object().into_iter().flatten() {
        match (node.get_mut(key), default) {
            (Some(Value::String(own)), Value::String(shared)) if key == "context" => {
                *own = format!("{shared}\n\n{own}")
            }
            (Some(_), _) => {}
            (None, _) => drop(node.insert(key.clone(), default.clone())),
        }
    }
    fill_limits(node, "build");
}

impl Expander<'_> {
    fn binder<'a>(&'a mut self, level: &'a mut Level) -> Binder<'a> {
        let (findings, grown_bytes) = (&mut *self.findings, &mut self.grown_bytes);
        Binder { values: &level.values, uses: &mut level.uses, findings, grown_bytes }
    }

    /// Gives a graph's nodes and those that it includes, with ids that lack `prefix`.
    fn graph<'p>(
        &mut self,
        graph: &mut Object,
        prefix: &'p str,
        mut values: Values,
    ) -> (Vec<Object>, Level<'p>) {
        let place = if prefix.is_empty() {
            String::new()
        } else {
            format!("include {}: ", prefix.trim_end_matches("__"))
        };
        Checker { findings: self.findings, node: "" }.object(
            graph,
            grammar::GRAPH,
            place.trim_end_matches(": "),
        );
        let contract = Contract::of(graph, &place, self.findings);
        contract.complete(&mut values, self.purpose, self.findings);
        let mut level = Level { prefix, contract, values, uses: BTreeMap::new(), chosen: BTreeSet::new() };
        let mut written =
            graph.get_mut("nodes").and_then(Value::as_array_mut).map(std::mem::take).unwrap_or_default();
        if let Some(Value::Object(exit)) = graph.get_mut("on_exit") {
            exit.entry("type").or_insert("agent".into());
            let id = exit.entry("id").or_insert("on_exit".into()).clone();
            written.extend(graph.insert("on_exit".to_owned(), id));
        }
        let mut nodes = Vec::new();
        for (index, node) in written.into_iter().enumerate() {
            let Some(mut node) = shape::node(node, index, prefix, self.findings) else { continue };
            let name = format!("{prefix}{}", id_of(&node));
            self.choose_variant(&name, &mut node, &mut level);
            self.binder(&mut level).node(&name, &mut node);
            nodes.push(node);
        }
        let (own_count, mut exports) = (nodes.len(), BTreeMap::new());
        let entries =
            graph.get_mut("include").and_then(Value::as_array_mut).map(std::mem::take).unwrap_or_default();
        for entry in entries {
            let included = self.include(entry, graph, &mut level, &mut exports);
            nodes.extend(included);
            if nodes.len() - own_count > INCLUDED_NODES || nodes.len() > NODES {
                let message =
                    format!("includes add at most {INCLUDED_NODES} nodes, and a graph has at most {NODES}");
                self.findings.malformed("", "include", &message, "");
                nodes.truncate(own_count);
                break;
            }
        }
        for name in exports.keys().filter(|name| nodes.iter().any(|node| id_of(node) == *name)) {
            self.findings.defect(
                "",
                &format!("{place}include"),
                format!("the export {name} has the id of a node"),
            );
        }
        let resolve = |reference: &str| match refs::split(reference, |name| exports.get(name)) {
            Some((id, "")) => id.clone(),
            Some((id, path)) => format!("{id}.{path}"),
            None => reference.to_owned(),
        };
        nodes[..own_count]
            .iter_mut()
            .filter(|_| !exports.is_empty())
            .for_each(|node| refs::rewrite(node, &resolve));
        if let Some(Value::String(result)) = graph.get_mut("result") {
            *result = resolve(result);
        }
        (nodes, level)
    }

    /// Applies `where` and `by`. Every patch is checked, whichever is chosen.
    fn choose_variant(&mut self, name: &str, node: &mut Object, level: &mut Level) {
        if let Some(condition) = node.shift_remove("where") {
            let (slot, listed) = (condition["param"].as_str().unwrap_or_default(), &condition["in"]);
            if self
                .tune(name, "where", slot, strings(listed), level)
                .is_some_and(|value| !strings(listed).any(|own| own == value))
            {
                self.excluded.insert(name.to_owned());
            }
        }
        let Some(Value::Object(by)) = node.shift_remove("by") else { return };
        for (slot, patches) in by.iter().filter_map(|(slot, patches)| Some((slot, patches.as_object()?))) {
            let chosen = self.tune(name, "by", slot, patches.keys().map(String::as_str), level);
            let node_type = node["type"].clone();
            for (value, patch) in patches {
                let path = format!("by.{slot}.{value}");
                level.chosen.extend(binding::keys_in(patch));
                let mut fields = patch.as_object().cloned().unwrap_or_default();
                if ["id", "type", "where", "by"].iter().any(|key| fields.contains_key(*key)) {
                    self.findings.defect(name, &path, "a patch cannot change `id`, `type`, `where` or `by`");
                    continue;
                }
                let deleted: Object =
                    fields.clone().into_iter().filter(|(_, value)| value.is_null()).collect();
                fields.insert("type".to_owned(), node_type.clone());
                shape::keys_of_node(&mut fields, &path, &mut Checker { findings: self.findings, node: name });
                if chosen.as_ref() == Some(value) {
                    merge(node, fields.into_iter().chain(deleted).collect());
                }
            }
        }
    }

    /// The value of a tune, of which a node names these.
    fn tune<'v>(
        &mut self,
        name: &str,
        field: &str,
        slot: &str,
        named: impl Iterator<Item = &'v str>,
        level: &mut Level,
    ) -> Option<String> {
        level.chosen.insert(slot.to_owned());
        let Some(domain) = level.contract.domain(slot) else {
            self.findings.defect(name, field, format!("`params` has no tune {slot:?}"));
            return None;
        };
        for value in named.filter(|value| !domain.iter().any(|own| own == value)) {
            let message = format!("{value:?} is not in the domain of {slot}");
            self.findings.suggest(name, field, message, value, domain.iter().map(String::as_str));
        }
        level.values.get(slot).cloned()
    }

    /// Seeds are bound first and the inner graph after them, so no text is expanded twice.
    fn include(
        &mut self,
        mut entry: Value,
        outer: &mut Object,
        level: &mut Level,
        exports: &mut BTreeMap<String, String>,
    ) -> Vec<Object> {
        let alias = entry["as"].as_str().unwrap_or_default().to_owned();
        let (prefix, field) =
            (format!("{}{alias}__", level.prefix), format!("include {}{alias}", level.prefix));
        let Some(Value::Object(mut inner)) = entry.get_mut("graph").map(Value::take) else {
            let message = match entry["use"].as_str() {
                Some(name) => format!(
                    "the library has no graph {name:?}; `runstead workflow library` shows what it has"
                ),
                None => "it needs `use`, with the name of a graph in the library".to_owned(),
            };
            self.findings.malformed("", &field, &message, "");
            self.findings.spoil("", "include");
            return Vec::new();
        };
        let mut seeds = Values::new();
        for (key, seed) in entry.get_mut("seeds").and_then(Value::as_object_mut).into_iter().flatten() {
            self.binder(level).text("", &field, seed, false);
            // What is still to be bound must not look like a value that has braces.
            let is_open = |name: &str| self.purpose == Purpose::Check && name.starts_with("run.");
            let text = super::template::fill(seed.as_str().unwrap_or_default(), usize::MAX, |name| {
                is_open(name).then(|| "x".into())
            });
            seeds.insert(key.clone(), text);
        }
        let values = level.values.clone().into_iter().chain(seeds.clone()).collect();
        let (mut nodes, own) = self.graph(&mut inner, &prefix, values);
        // Its defaults are dropped, but may be all that uses one of its parameters.
        let chosen =
            own.chosen.iter().cloned().chain(inner.get("defaults").into_iter().flat_map(binding::keys_in));
        own.contract.audit(seeds.keys(), &own.uses, &chosen.collect(), self.findings);
        // What is neither seeded nor has a default is for the outer graph to take.
        for Parameter { name, default_value, .. } in own.contract.parameters(&own.uses, None) {
            if !seeds.contains_key(&name) && (default_value.is_none() || level.values.contains_key(&name)) {
                level
                    .uses
                    .entry(name)
                    .or_insert_with(|| vec![Use { node: String::new(), field: field.clone() }]);
            }
        }
        tighten_policy(outer, &inner);
        nodes.retain(|node| inner.get("on_exit").is_none_or(|exit| exit != id_of(node)));
        for (id, name) in entry["exports"].as_object().into_iter().flatten() {
            let name = name.as_str().unwrap_or_default().to_owned();
            if !nodes.iter().any(|node| id_of(node) == id) {
                self.findings.suggest(
                    "",
                    &field,
                    format!("it has no node {id:?} to export"),
                    id,
                    nodes.iter().map(id_of),
                );
            } else if exports.insert(name.clone(), format!("{alias}__{id}")).is_some() {
                self.findings.defect("", &field, format!("{name} is exported twice"));
            }
        }
        for node in &mut nodes {
            node.insert("id".to_owned(), format!("{alias}__{}", id_of(node)).into());
            refs::rewrite(node, &|reference| format!("{alias}__{reference}"));
        }
        nodes
    }
}

/// The outer graph takes on whatever the included one requires or forbids.
fn tighten_policy(outer: &mut Object, inner: &Object) {
    let Some(stricter) = inner.get("model_policy") else { return };
    let policy = outer.entry("model_policy").or_insert_with(|| json!({}));
    if !super::when::is_truthy(&policy["require_model"]) && !stricter["require_model"].is_null() {
        policy["require_model"] = stricter["require_model"].clone();
    }
    let both = [&*policy, stricter].into_iter().flat_map(|policy| strings(&policy["forbidden_models"]));
    policy["forbidden_models"] = both.map(str::to_owned).collect::<BTreeSet<_>>().into_iter().collect();
}
