//! Inlining the graphs that a graph lists under `include`.
//!
//! An included node gets the id `ALIAS__ID`. An entry's `seeds` are values for the included graph's
//! parameters, and its `exports` are short names by which the outer graph refers to included nodes.

use std::collections::{BTreeMap, BTreeSet};

use runstead_proto::v1::Parameter;
use serde_json::{Value, json};

use super::{Expander, Scope, id_of};
use crate::graph::{
    MAX_NODES, Object, Purpose,
    binding::{self, TextKind, Use, Values},
    json::{strings, take_list},
    library, refs, template,
    when::is_truthy,
};

const MAX_INCLUDED_NODES: usize = 256;

/// The id of the node that each exported name stands for.
type Exports = BTreeMap<String, String>;

impl Expander<'_> {
    /// Appends the included nodes to the graph's own `nodes`, and replaces exported names with ids.
    pub(super) fn add_includes(
        &mut self,
        graph: &mut Object,
        nodes: &mut Vec<Object>,
        scope: &mut Scope,
        field_prefix: &str,
    ) {
        let own_count = nodes.len();
        let mut exports = Exports::new();
        for entry in take_list(graph, "include") {
            nodes.extend(self.include(entry, graph, scope, &mut exports));
            if nodes.len() - own_count > MAX_INCLUDED_NODES || nodes.len() > MAX_NODES {
                let message = format!(
                    "includes add at most {MAX_INCLUDED_NODES} nodes, and a graph has at most {MAX_NODES}"
                );
                self.findings.malformed("", "include", &message, "");
                nodes.truncate(own_count);
                break;
            }
        }
        if exports.is_empty() {
            return;
        }
        for name in exports.keys() {
            if nodes.iter().any(|node| id_of(node) == name) {
                let message = format!("the export {name} has the id of a node");
                self.findings.defect("", &format!("{field_prefix}include"), message);
            }
        }
        let resolve = |reference: &str| match refs::split(reference, |name| exports.get(name)) {
            Some((id, "")) => id.clone(),
            Some((id, path)) => format!("{id}.{path}"),
            None => reference.to_owned(),
        };
        for node in &mut nodes[..own_count] {
            refs::rewrite(node, &resolve);
        }
        if let Some(Value::String(result)) = graph.get_mut("result") {
            *result = resolve(result);
        }
    }

    /// Returns the nodes of one entry of `include`. The seeds are filled first and the inner graph after
    /// them, so that no text is filled twice.
    fn include(
        &mut self,
        mut entry: Value,
        outer: &mut Object,
        scope: &mut Scope,
        exports: &mut Exports,
    ) -> Vec<Object> {
        // The grammar has dropped any entry that lacks an alias.
        let Some(alias) = entry["as"].as_str().map(str::to_owned) else { return Vec::new() };
        let prefix = format!("{}{alias}__", scope.prefix);
        let field = format!("include {}{alias}", scope.prefix);
        let Some(Value::Object(mut inner)) = entry.get_mut("graph").map(Value::take) else {
            let message = match entry["use"].as_str() {
                Some(name) => library::not_found(name).message,
                None => "it needs `use`, with the name of a graph in the library".to_owned(),
            };
            self.findings.malformed("", &field, &message, "");
            self.findings.mark_dropped("", "include");
            return Vec::new();
        };
        let seeds = self.seeds(&mut entry, &field, scope);
        let mut values = scope.values.clone();
        values.extend(seeds.clone());
        let (mut nodes, mut inner_scope) = self.expand_graph(&mut inner, &prefix, values);

        // An included graph's `defaults` are ignored, but a parameter that only they refer to must not be
        // reported as unused.
        if let Some(defaults) = inner.get("defaults") {
            inner_scope.variant_keys.extend(binding::keys_in(defaults));
        }
        let Scope { declared, uses, variant_keys, .. } = inner_scope;
        declared.check_usage(seeds.keys(), &uses, &variant_keys, self.findings);
        // A parameter with no seed becomes one of the outer graph, unless it is left at its default.
        for Parameter { name, default_value, .. } in declared.parameters(&uses, None) {
            let is_left_at_default = default_value.is_some() && !scope.values.contains_key(&name);
            if !seeds.contains_key(&name) && !is_left_at_default {
                let place = Use { node: String::new(), field: field.clone() };
                scope.uses.entry(name).or_insert(vec![place]);
            }
        }
        tighten_model_policy(outer, &inner);

        if let Some(exit_id) = inner.get("on_exit") {
            nodes.retain(|node| exit_id != id_of(node));
        }
        for (id, name) in entry["exports"].as_object().into_iter().flatten() {
            let Value::String(name) = name else { continue };
            if !nodes.iter().any(|node| id_of(node) == id) {
                let message = format!("it has no node {id:?} to export");
                self.findings.suggest("", &field, message, id, nodes.iter().map(id_of));
                continue;
            }
            let earlier = exports.insert(name.clone(), format!("{alias}__{id}"));
            if earlier.is_some() {
                self.findings.defect("", &field, format!("{name} is exported twice"));
            }
        }
        for node in &mut nodes {
            node.insert("id".to_owned(), format!("{alias}__{}", id_of(node)).into());
            refs::rewrite(node, &|reference| format!("{alias}__{reference}"));
        }
        nodes
    }

    /// An entry's `seeds`, with the outer graph's values filled in.
    fn seeds(&mut self, entry: &mut Value, field: &str, scope: &mut Scope) -> Values {
        let mut seeds = Values::new();
        let Some(Value::Object(written)) = entry.get_mut("seeds") else { return seeds };
        for (key, seed) in written {
            self.binder(scope).bind_text("", field, seed, TextKind::Plain);
            let Value::String(text) = seed else { continue };
            // In a check, placeholders may have no value yet. Their braces would be reported as braces in
            // the seed's value, so a letter stands in for each.
            let text = template::fill(text, usize::MAX, |name| {
                let has_no_value_yet = self.purpose == Purpose::Check && name.starts_with("run.");
                has_no_value_yet.then(|| "x".into())
            });
            seeds.insert(key.clone(), text);
        }
        seeds
    }
}

/// Adds to the outer graph's `model_policy` whatever the included graph's requires or forbids.
fn tighten_model_policy(outer: &mut Object, inner: &Object) {
    let Some(included) = inner.get("model_policy") else { return };
    let policy = outer.entry("model_policy").or_insert_with(|| json!({}));
    if !is_truthy(&policy["require_model"]) && !included["require_model"].is_null() {
        policy["require_model"] = included["require_model"].clone();
    }
    let both = strings(&policy["forbidden_models"]).chain(strings(&included["forbidden_models"]));
    let forbidden: BTreeSet<_> = both.map(str::to_owned).collect();
    policy["forbidden_models"] = forbidden.into_iter().collect();
}
