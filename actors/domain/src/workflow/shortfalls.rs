//! Nodes that let their children run, though part of their work failed. They keep a run from being done.

use runstead_proto::{v1::*, word};

use super::WorkflowState;
use crate::graph::{NodeDef, OnFail};

const NAMED_NODES: usize = 5;

impl WorkflowState {
    /// Whether part of the node's work failed, and the graph does not say that this will do.
    pub(super) fn falls_short(&self, def: &NodeDef) -> bool {
        let Ok(node) = self.node(&def.id) else { return false };
        if self.plan.is_exit(def) || matches!(def.on_fail(), OnFail::Skip | OnFail::Run(_)) {
            return false;
        }
        let takes_partial = |child: &NodeDef| child.after_partial && child.parents.contains(&def.position);
        let is_partial_taken = || self.plan.nodes.iter().any(takes_partial);
        match (node.status(), node.fan_out) {
            (NodeStatus::Partial, _) => !is_partial_taken(),
            (NodeStatus::Done, Some(items)) => {
                let quorum = def.fanout.as_ref().and_then(|own| own.quorum);
                let has_quorum = quorum.is_some_and(|quorum| items.success_count() >= quorum);
                !has_quorum && (items.failed_count > 0 || (items.partial_count > 0 && !is_partial_taken()))
            }
            _ => false,
        }
    }

    /// Names what is lacking. `None` if nothing is.
    pub(super) fn shortfalls(&self) -> Option<String> {
        let short = self.plan.nodes.iter().filter(|def| self.falls_short(def));
        let short: Vec<_> = short.filter_map(|def| self.node(&def.id).ok()).collect();
        let mut parts: Vec<_> = short.iter().take(NAMED_NODES).map(|node| describe(node)).collect();
        if short.len() > NAMED_NODES {
            parts.push(format!("{} more nodes fell short", short.len() - NAMED_NODES));
        }
        (!parts.is_empty()).then(|| parts.join("; "))
    }

    /// A partial run did, unless it is its budget that ran out.
    pub(super) fn went_to_its_end(&self) -> bool {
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
