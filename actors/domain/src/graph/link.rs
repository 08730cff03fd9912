//! The last step of compiling a graph: checking it as a whole, putting parents before their children, and
//! taking out the nodes that `where` excludes.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::Value;

use super::{
    Findings, NodeDef, Object, Plan, Purpose,
    json::take_list,
    node_rules::{self, UNENFORCED_WARNING},
    order::topological_order,
    plan::{CONCURRENCY, ITEM_CONCURRENCY},
    refs,
};

/// Deserialises the graph into a [`Plan`], or reports why it cannot as a defect.
fn read_plan(graph: &Object, findings: &mut Findings) -> Option<Plan> {
    match Plan::deserialize(graph) {
        Ok(plan) => Some(plan.indexed()),
        Err(cause) => {
            findings.defect("", "", cause.to_string());
            None
        }
    }
}

/// Returns the JSON of the plan, or `None` if there are defects.
pub(super) fn link(
    mut graph: Object,
    excluded: &HashSet<String>,
    purpose: Purpose,
    findings: &mut Findings,
) -> Option<String> {
    let launch_context = graph.shift_remove("launch_context");
    let launch_context = launch_context.as_ref().and_then(Value::as_str).unwrap_or_default();
    graph.entry("name").or_insert("workflow".into());
    let plan = read_plan(&graph, findings)?;
    check_graph(&plan, &graph, findings);
    for node in &plan.nodes {
        node_rules::check(&plan, node, purpose, findings);
    }
    let order = topological_order(&plan, findings);
    if !findings.defects.is_empty() {
        return None;
    }

    let removed = removed_ids(&plan, &order, excluded);
    let is_removed =
        |reference: &str| plan.resolve(reference).is_some_and(|(node, _)| removed.contains(&node.id));
    let mut written = take_list(&mut graph, "nodes");
    let mut nodes = Vec::new();
    // The launch's context goes only to agents that have no agent among their ancestors.
    let mut follows_agent = HashSet::new();
    for node in order.into_iter().filter(|node| !removed.contains(&node.id)) {
        let Value::Object(mut fields) = written[node.position].take() else { continue };
        let mut parents = plan.parents(node).filter(|parent| !removed.contains(&parent.id));
        if parents.any(|parent| parent.is_agent() || follows_agent.contains(&parent.id)) {
            follows_agent.insert(&node.id);
        } else if node.is_agent() && !launch_context.is_empty() {
            let context = format!("{}\n\n{launch_context}", node.context);
            fields.insert("context".to_owned(), context.trim_start().into());
        }
        refs::remove(&mut fields, &is_removed);
        nodes.push(fields);
    }
    for key in ["result", "on_exit"] {
        if graph.get(key).and_then(Value::as_str).is_some_and(is_removed) {
            graph.shift_remove(key);
        }
    }
    graph.insert("nodes".to_owned(), nodes.into());

    if !removed.is_empty() {
        let remaining = read_plan(&graph, findings)?;
        check_remaining(&remaining, &is_removed, findings);
    }
    findings.defects.is_empty().then(|| Value::Object(graph).to_string())
}

/// The excluded nodes, and with them each node that has lost all the parents whose outputs it takes, or
/// all the nodes whose fallback it is. `order` has parents first.
fn removed_ids(plan: &Plan, order: &[&NodeDef], excluded: &HashSet<String>) -> HashSet<String> {
    let mut removed = excluded.clone();
    for node in order {
        let has_lost_all = |parents: Vec<&NodeDef>| {
            !parents.is_empty() && parents.iter().all(|parent| removed.contains(&parent.id))
        };
        if has_lost_all(plan.data_parents(node).collect()) || has_lost_all(plan.fallback_for(node).collect())
        {
            removed.insert(node.id.clone());
        }
    }
    removed
}

/// Checks the graph's top-level keys.
fn check_graph(plan: &Plan, graph: &Object, findings: &mut Findings) {
    if plan.nodes.iter().all(|node| plan.is_exit(node)) && !findings.was_dropped("", "include") {
        findings.defect("", "nodes", "a graph needs at least one node");
    }
    if let Some(id) = &plan.result
        && let Some(node) = named_node(plan, "result", id, findings)
        && (node.is_gate() || plan.is_exit(node))
    {
        findings.defect(
            "",
            "result",
            format!("{id} cannot be the result, since it is a gate or runs on exit"),
        );
    }
    if let Some(id) = &plan.on_exit
        && let Some(node) = named_node(plan, "on_exit", id, findings)
    {
        let is_simple_agent = node.is_agent() && node.fanout.is_none() && node.on_fail.is_none();
        let has_children = plan.nodes.iter().any(|other| other.parents.contains(&node.position));
        if !is_simple_agent || has_children || !node.parents.is_empty() {
            let message =
                format!("{id} must be an agent with no `after`, `fanout` or `on_fail`, and none after it");
            findings.defect("", "on_exit", message);
        }
    }
    for (key, cap) in [("concurrency", CONCURRENCY), ("item_concurrency", ITEM_CONCURRENCY)] {
        if graph.get(key).and_then(Value::as_u64).is_some_and(|asked| asked > cap as u64) {
            findings.warn("", key, format!("it is held to the limit of {cap}"));
        }
    }
    if graph.get("max_seats").and_then(Value::as_u64).is_some_and(|seats| (1..4).contains(&seats)) {
        findings.defect("", "max_seats", "it must be 0, or from 4 to 64");
    }
    for key in ["model_policy", "requires_plugin"].into_iter().filter(|key| graph.contains_key(*key)) {
        findings.warn("", key, UNENFORCED_WARNING);
    }
}

/// The node that a top-level key names. It reports a defect if there is none.
fn named_node<'a>(plan: &'a Plan, key: &str, id: &str, findings: &mut Findings) -> Option<&'a NodeDef> {
    let node = plan.node(id);
    if node.is_none() {
        findings.suggest("", key, format!("there is no node {id:?}"), id, plan.ids());
    }
    node
}

/// Checks that the nodes which `where` leaves still come after all that they read.
fn check_remaining(plan: &Plan, is_removed: &dyn Fn(&str) -> bool, findings: &mut Findings) {
    if plan.nodes.iter().all(|node| plan.is_exit(node)) {
        findings.defect("", "nodes", "with these values, `where` leaves no node");
    }
    for node in &plan.nodes {
        let is_ancestor = plan.ancestors(node);
        let mut references = node.references();
        if let Some(consolidate) = &node.consolidate {
            references.push(("consolidate.from", &consolidate.from));
        }
        for (field, reference) in references {
            let is_reached = plan.resolve(reference).is_some_and(|(start, _)| is_ancestor[start.position]);
            // In a condition, the output of a node that is not there is None.
            let reads_as_none = field == "when" && is_removed(reference);
            if !is_reached && !reads_as_none {
                let message = format!("with these values, `where` cuts it off from {reference}");
                findings.defect(&node.id, field, message);
            }
        }
    }
}
