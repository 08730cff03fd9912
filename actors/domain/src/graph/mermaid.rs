//! Drawing a graph as a Mermaid flowchart.

use std::fmt::Write as _;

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

/// Whatever could mean something to Mermaid or to a browser becomes a numbered entity.
fn escaped(text: &str) -> String {
    let text = crate::validate::one_line(text);
    let shown = if text.len() > DETAIL_BYTES { format!("{}…", prefix(&text, DETAIL_BYTES)) } else { text };
    let is_plain = |c: char| c.is_alphanumeric() || " _-.,?'=!/…".contains(c);
    shown.chars().map(|c| if is_plain(c) { c.to_string() } else { format!("#{};", u32::from(c)) }).collect()
}

fn detail(plan: &Plan, node: &NodeDef) -> Option<String> {
    match (&node.fanout, &node.consolidate, node.wait()) {
        (Some(own), ..) => Some(
            own.items_from
                .as_ref()
                .map_or_else(|| format!("{} items", own.items.len()), |from| format!("each of {from}")),
        ),
        (_, Some(own), _) => Some(format!("batches of {}", own.batch())),
        (.., Some(wait)) if wait.until_argv.is_empty() => {
            wait.wait_s.map(|seconds| format!("waits {seconds} s"))
        }
        (.., Some(wait)) => Some(format!("until {}", wait.until_argv.join(" "))),
        _ if plan.is_exit(node) => Some("on exit".to_owned()),
        _ => Some(node.question.clone()).filter(|question| !question.is_empty()),
    }
}

impl Plan {
    /// Those of `states` that have begun are coloured by status.
    pub fn mermaid(&self, states: &[Node]) -> String {
        let mut lines = vec!["flowchart TD".to_owned()];
        for node in &self.nodes {
            let (open, close) = match node.node_type() {
                NodeType::Gate => ("{{", "}}"),
                NodeType::Echo => ("[/", "/]"),
                NodeType::Join => ("((", "))"),
                _ if node.fanout.is_some() || node.consolidate.is_some() => ("[[", "]]"),
                _ => ("[", "]"),
            };
            let condition = node.when.as_ref().map(|when| format!("when {when}"));
            let label = [Some(node.id.clone()), detail(self, node), condition];
            let label: Vec<_> = label.iter().flatten().map(|line| escaped(line)).collect();
            // An id such as `end` would be a keyword.
            let mut line = format!("  n{}{open}\"{}\"{close}", node.position, label.join("<br>"));
            let status = states.iter().find(|state| state.id == node.id).map(Node::status);
            if let Some((status, _)) = COLOURS.iter().find(|(own, _)| Some(*own) == status) {
                let _ = write!(line, ":::{}", word(status));
            }
            lines.push(line);
        }
        for (node, parent) in
            self.nodes.iter().flat_map(|node| self.parents(node).map(move |parent| (node, parent)))
        {
            let arrow = match (node.guarded.contains(&parent.position), node.order_only.contains(&parent.id))
            {
                (true, _) => "-. on failure .->",
                (false, true) => "-.->",
                (false, false) => "-->",
            };
            lines.push(format!("  n{} {arrow} n{}", parent.position, node.position));
        }
        let used = COLOURS.iter().filter(|(status, _)| states.iter().any(|state| state.status() == *status));
        lines
            .extend(used.map(|(status, fill)| format!("  classDef {} fill:{fill},color:#000", word(status))));
        lines.join("\n")
    }

    /// From the text of a run's row `graph`.
    pub fn of_run(graph_json: &str) -> Option<Self> {
        Self::parse(graph_json).ok()
    }
}
