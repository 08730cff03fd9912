//! Finding incomplete nodes: those that let their children run although part of their work failed. A workflow
//! that has one ends as partial, and not as done.

use runstead_proto::{v1::*, word};

use super::WorkflowState;
use crate::graph::{NodeDef, OnFail};

const NAMED_NODES: usize = 5;

impl WorkflowState {
    /// Whether part of the node's work failed, and no `on_fail`, `after_partial` or `quorum` allows for that.
    pub(super) fn is_incomplete(&self, def: &NodeDef) -> bool {
        let Ok(node) = self.node(&def.id) else { return false };
        if self.plan.is_exit(def) || matches!(def.on_fail(), OnFail::Skip | OnFail::Fallback(_)) {
            return false;
        }
        let takes_partial = |child: &NodeDef| child.after_partial && child.parents.contains(&def.position);
        let is_partial_taken = || self.plan.nodes.iter().any(takes_partial);
        match (node.status(), node.fan_out) {
            (NodeStatus::Partial, _) => !is_partial_taken(),
            (NodeStatus::Done, Some(items)) => {
                let quorum = def.fanout.as_ref().and_then(|fan_out| fan_out.quorum);
                let has_quorum = quorum.is_some_and(|quorum| items.success_count() >= quorum);
                !has_quorum && (items.failed_count > 0 || (items.partial_count > 0 && !is_partial_taken()))
            }
            _ => false,
        }
    }

    /// A message that names the incomplete nodes. It is `None` if there are none.
    pub(super) fn describe_incomplete(&self) -> Option<String> {
        let defs = self.plan.nodes.iter().filter(|def| self.is_incomplete(def));
        let nodes: Vec<_> = defs.filter_map(|def| self.node(&def.id).ok()).collect();
        if nodes.is_empty() {
            return None;
        }
        let mut parts: Vec<_> = nodes.iter().take(NAMED_NODES).map(|node| describe(node)).collect();
        if nodes.len() > NAMED_NODES {
            parts.push(format!("{} more nodes fell short", nodes.len() - NAMED_NODES));
        }
        Some(parts.join("; "))
    }

    /// The `on_exit` node does not count. A partial workflow with unsettled nodes is one whose budget ran
    /// out.
    pub(super) fn are_all_nodes_settled(&self) -> bool {
        self.plan.nodes.iter().all(|def| self.plan.is_exit(def) || self.status_of(&def.id).is_settled())
    }
}

fn describe(node: &Node) -> String {
    let Some(items) = node.fan_out else {
        return format!("{} is partial ({})", node.id, word(node.error_class()));
    };
    let count = items.failed_count + items.partial_count;
    let more = if count as usize > node.failed_items.len() { ", and more" } else { "" };
    format!(
        "{count} of {} items of {} failed: {}{more}",
        items.item_count,
        node.id,
        node.failed_items.join(", ")
    )
}
