//! Drawing a graph as a Mermaid flowchart.

use runstead_proto::{
    prefix,
    v1::{Node, NodeStatus, NodeType},
    word,
};

use super::{NodeDef, Plan};

const DETAIL_BYTES: usize = 60;
const COLOURS: [(NodeStatus, &str); 6] = [
    (NodeStatus::Running, "#cfe2ff"),
    (NodeStatus::Held, "#fff3cd"),
    (NodeStatus::Done, "#d1e7dd"),
    (NodeStatus::Partial, "#ffe5d0"),
    (NodeStatus::Failed, "#f8d7da"),
    (NodeStatus::Skipped, "#e9ecef"),
];

/// Shortens text for a label, and escapes as a numbered entity each character that Mermaid or a browser could
/// interpret.
fn escaped(text: &str) -> String {
    let text = crate::validate::one_line(text);
    let shown = if text.len() > DETAIL_BYTES { format!("{}…", prefix(&text, DETAIL_BYTES)) } else { text };
    let is_plain = |c: char| c.is_alphanumeric() || " _-.,?'=!/…".contains(c);
    shown.chars().map(|c| if is_plain(c) { c.to_string() } else { format!("#{};", u32::from(c)) }).collect()
}

/// The second line of a node's label.
fn detail(plan: &Plan, node: &NodeDef) -> Option<String> {
    if let Some(fan_out) = &node.fanout {
        return Some(match &fan_out.items_from {
            Some(from) => format!("each of {from}"),
            None => format!("{} items", fan_out.items.len()),
        });
    }
    if let Some(consolidate) = &node.consolidate {
        return Some(format!("batches of {}", consolidate.batch()));
    }
    match node.wait() {
        Some(wait) if wait.until_argv.is_empty() => wait.wait_s.map(|seconds| format!("waits {seconds} s")),
        Some(wait) => Some(format!("until {}", wait.until_argv.join(" "))),
        None if plan.is_exit(node) => Some("on exit".to_owned()),
        None if node.question.is_empty() => None,
        None => Some(node.question.clone()),
    }
}

fn node_line(plan: &Plan, node: &NodeDef, states: &[Node]) -> String {
    let (open, close) = match node.node_type() {
        NodeType::Gate => ("{{", "}}"),
        NodeType::Echo => ("[/", "/]"),
        NodeType::Join => ("((", "))"),
        _ if node.fanout.is_some() || node.consolidate.is_some() => ("[[", "]]"),
        _ => ("[", "]"),
    };
    let condition = node.when.as_ref().map(|when| format!("when {when}"));
    let label = [Some(node.id.clone()), detail(plan, node), condition];
    let label: Vec<_> = label.iter().flatten().map(|line| escaped(line)).collect();
    // Nodes are named by position, because an id such as `end` would be a keyword of Mermaid.
    let line = format!("  n{}{open}\"{}\"{close}", node.position, label.join("<br>"));
    match states.iter().find(|state| state.id == node.id).map(Node::status) {
        Some(status) if COLOURS.iter().any(|(coloured, _)| *coloured == status) => {
            format!("{line}:::{}", word(status))
        }
        _ => line,
    }
}

fn edge_line(parent: &NodeDef, child: &NodeDef) -> String {
    let arrow = if child.fallback_for.contains(&parent.position) {
        "-. on failure .->"
    } else if child.order_only.contains(&parent.id) {
        "-.->"
    } else {
        "-->"
    };
    format!("  n{} {arrow} n{}", parent.position, child.position)
}

impl Plan {
    /// The flowchart's text. A node that `states` shows to have begun is coloured by its status.
    pub fn mermaid(&self, states: &[Node]) -> String {
        let mut lines = vec!["flowchart TD".to_owned()];
        for node in &self.nodes {
            lines.push(node_line(self, node, states));
        }
        for node in &self.nodes {
            for parent in self.parents(node) {
                lines.push(edge_line(parent, node));
            }
        }
        for (status, fill) in COLOURS {
            if states.iter().any(|state| state.status() == status) {
                lines.push(format!("  classDef {} fill:{fill},color:#000", word(status)));
            }
        }
        lines.join("\n")
    }
}
