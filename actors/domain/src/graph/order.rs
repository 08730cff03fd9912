//! Sorting a graph's nodes so that parents come first, and reporting cycles.
//!
//! petgraph's `toposort` cannot serve. This order is stored and shown, so it must follow the order in
//! which the nodes were written, and petgraph leaves the order of unrelated nodes open. It also stops at
//! one node of the first cycle, where an author needs the whole path of each.

use super::{Findings, NodeDef, Plan};

/// The nodes with parents first, and otherwise as they were written. The `on_exit` node is last.
pub(super) fn topological_order<'a>(plan: &'a Plan, findings: &mut Findings) -> Vec<&'a NodeDef> {
    let mut order = Vec::new();
    let mut is_seen = vec![false; plan.nodes.len()];
    let (exit, others): (Vec<_>, Vec<_>) = plan.nodes.iter().partition(|node| plan.is_exit(node));
    for start in others.into_iter().chain(exit) {
        if is_seen[start.position] {
            continue;
        }
        is_seen[start.position] = true;
        // A depth-first search. Each node on the stack has the parents that it has yet to visit.
        let mut stack = vec![(start, plan.parents(start))];
        while let Some((node, unvisited)) = stack.last_mut() {
            let Some(parent) = unvisited.next() else {
                order.push(*node);
                stack.pop();
                continue;
            };
            if !is_seen[parent.position] {
                is_seen[parent.position] = true;
                stack.push((parent, plan.parents(parent)));
            } else if let Some(from) = stack.iter().position(|(node, _)| node.position == parent.position) {
                let cycle: Vec<_> = stack[from..].iter().map(|(node, _)| *node).collect();
                report_cycle(parent, &cycle, findings);
            }
        }
    }
    order
}

fn report_cycle(first: &NodeDef, cycle: &[&NodeDef], findings: &mut Findings) {
    let ids: Vec<_> = cycle.iter().map(|node| node.id.as_str()).collect();
    let mut message = format!("it waits for itself: {} -> {}", ids.join(" -> "), first.id);
    if cycle.iter().any(|node| !node.fallback_for.is_empty()) {
        message += " (a node waits for those whose `on_fail` names it)";
    }
    findings.defect(&first.id, "after", message);
}
