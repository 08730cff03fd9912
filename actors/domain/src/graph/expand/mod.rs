//! Turning a graph as it was written into one flat graph: variants are chosen, placeholders filled,
//! included graphs inlined and defaults added.

mod includes;
mod variants;

use std::collections::{BTreeMap, BTreeSet, HashSet};

use runstead_proto::v1::Parameter;
use serde_json::{Value, json};

use super::{
    Findings, Object, Purpose, Source,
    binding::{Binder, GROWTH_BYTES, TextKind, Use, Values},
    checker::{self, Checker},
    grammar::{self, Type, VALUE_BYTES},
    json::take_list,
    parameters::Declarations,
};

const MAX_PARAMETERS: usize = 256;
/// The keys of a graph that mean nothing once it has been expanded.
const SOURCE_ONLY_KEYS: [&str; 5] = ["params", "run_context", "include", "description", "provenance"];

/// One flat graph, which still has to be checked as a whole.
pub(super) struct Expanded {
    pub graph: Object,
    /// The nodes that `where` leaves out. They are still in the graph, so that they are checked too.
    pub excluded: HashSet<String>,
    pub parameters: Vec<Parameter>,
}

/// What is shared between the top graph and all that it includes.
struct Expander<'a> {
    findings: &'a mut Findings,
    purpose: Purpose,
    excluded: HashSet<String>,
    /// How much the values of placeholders have added so far.
    grown_bytes: usize,
}

/// The parameters of one graph, the top one or an included one, as it is being expanded.
struct Scope<'a> {
    /// What will be put before the ids of its nodes, such as `alias__`. The top graph has none.
    prefix: &'a str,
    declared: Declarations,
    values: Values,
    /// Where its placeholders stand, by key.
    uses: BTreeMap<String, Vec<Use>>,
    /// The keys that its `where` conditions and `by` patches use.
    variant_keys: BTreeSet<String>,
}

/// A node's id. It is never missing, because [`checker::check_node`] lets through only nodes that have an id.
fn id_of(node: &Object) -> &str {
    node.get("id").and_then(Value::as_str).unwrap_or_default()
}

pub(super) fn expand(source: &Source, purpose: Purpose, findings: &mut Findings) -> Expanded {
    check_launch(source, findings);
    let mut expander = Expander { findings, purpose, excluded: HashSet::new(), grown_bytes: 0 };
    let mut graph = source.graph.clone();
    let (mut nodes, mut scope) = expander.expand_graph(&mut graph, "", source.bindings.clone());
    let mut defaults = graph.shift_remove("defaults").unwrap_or_else(|| json!({}));
    if let Some(context) = defaults.get_mut("context") {
        expander.binder(&mut scope).bind_text("", "defaults.context", context, TextKind::Plain);
    }
    let Expander { findings, excluded, grown_bytes, .. } = expander;

    scope.declared.check_usage(source.bindings.keys(), &scope.uses, &scope.variant_keys, findings);
    if purpose == Purpose::Launch {
        scope.declared.require_values(&scope.values, &scope.uses, findings);
    }
    let mut parameters = scope.declared.parameters(&scope.uses, source.meta.as_ref());
    if parameters.len() > MAX_PARAMETERS {
        findings.defect("", "params", format!("a graph takes at most {MAX_PARAMETERS} values"));
        parameters.clear();
    }

    // The defaults and the launch's context may be copied into every node.
    let copied_bytes = (defaults.to_string().len() + source.context.len()) * nodes.len();
    if grown_bytes > GROWTH_BYTES || grown_bytes + copied_bytes > 4 * GROWTH_BYTES {
        let message = "the values add more than 2 MiB to the graph, or they and the defaults more than 8 MiB";
        findings.defect("", "", message);
    } else {
        for agent in nodes.iter_mut().filter(|node| node["type"] == "agent") {
            fill_defaults(agent, &defaults);
        }
    }

    graph.retain(|key, _| !SOURCE_ONLY_KEYS.contains(&key.as_str()));
    graph.insert("nodes".to_owned(), nodes.into());
    graph.insert("launch_context".to_owned(), source.context.trim().into());
    graph.insert("passes_when_gates".to_owned(), source.passes_when_gates.into());
    Expanded { graph, excluded, parameters }
}

/// Checks what comes with a graph: its `meta`, and the context and the values of the launch.
fn check_launch(source: &Source, findings: &mut Findings) {
    let mut checker = Checker { findings, node: "" };
    if let Some(mut meta) = source.meta.clone().filter(|meta| !meta.is_null()) {
        checker.check_value(&mut meta, &Type::Object(grammar::META), "meta");
    }
    checker.check_value(&mut source.context.as_str().into(), &Type::Text(VALUE_BYTES), "--context");
    if source.bindings.len() > MAX_PARAMETERS {
        checker.findings.defect("", "--set", format!("a graph takes at most {MAX_PARAMETERS} values"));
        return;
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
        checker.check_value(&mut value.as_str().into(), &Type::Filled(VALUE_BYTES), &field);
    }
}

/// Gives an agent the keys that it lacks. Its own value wins, then the limits of its `shape`, then the
/// graph's `defaults`, and last the limits of the shape `build`. A default context goes before its own.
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
            (None, _) => {
                node.insert(key.clone(), default.clone());
            }
        }
    }
    fill_limits(node, "build");
}

impl Expander<'_> {
    fn binder<'a>(&'a mut self, scope: &'a mut Scope) -> Binder<'a> {
        Binder {
            values: &scope.values,
            uses: &mut scope.uses,
            findings: self.findings,
            grown_bytes: &mut self.grown_bytes,
        }
    }

    /// Takes the nodes out of a graph, and returns them with the nodes of the graphs that it includes. Their
    /// ids do not have `prefix` yet.
    fn expand_graph<'p>(
        &mut self,
        graph: &mut Object,
        prefix: &'p str,
        mut values: Values,
    ) -> (Vec<Object>, Scope<'p>) {
        let field_prefix = if prefix.is_empty() {
            String::new()
        } else {
            format!("include {}: ", prefix.trim_end_matches("__"))
        };
        let mut checker = Checker { findings: self.findings, node: "" };
        checker.check_object(graph, grammar::GRAPH, field_prefix.trim_end_matches(": "));
        let declared = Declarations::of(graph, &field_prefix, self.findings);
        declared.complete(&mut values, self.purpose, self.findings);
        let mut scope =
            Scope { prefix, declared, values, uses: BTreeMap::new(), variant_keys: BTreeSet::new() };

        let mut written = take_list(graph, "nodes");
        // An `on_exit` that is written as a node joins the other nodes, and its id takes its place.
        if let Some(Value::Object(exit)) = graph.get_mut("on_exit") {
            exit.entry("type").or_insert("agent".into());
            let id = exit.entry("id").or_insert("on_exit".into()).clone();
            let exit_node = graph.insert("on_exit".to_owned(), id);
            written.extend(exit_node);
        }
        let mut nodes = Vec::new();
        for (index, node) in written.into_iter().enumerate() {
            let Some(mut node) = checker::check_node(node, index, prefix, self.findings) else { continue };
            let name = format!("{prefix}{}", id_of(&node));
            self.apply_where(&name, &mut node, &mut scope);
            self.apply_by(&name, &mut node, &mut scope);
            self.binder(&mut scope).bind_node(&name, &mut node);
            nodes.push(node);
        }
        self.add_includes(graph, &mut nodes, &mut scope, &field_prefix);
        (nodes, scope)
    }
}
