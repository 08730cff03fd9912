//! When a node's parents let it start.

use runstead_proto::v1::{ErrorClass, Node, NodeStatus};

use super::WorkflowState;
use crate::graph::NodeDef;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Readiness {
    Waits,
    /// A parent that it needs has failed, or can never run.
    Stranded,
    Pruned(&'static str),
    Ready,
}

/// What one pass through the nodes, parents first, knows of those that it has been through.
#[derive(Default)]
pub(super) struct Upstream {
    /// By position: it has failed, or can never run.
    is_lost: Vec<bool>,
    /// By position: a node that is only ordered after it need wait no longer.
    is_cleared: Vec<bool>,
}

impl Upstream {
    pub fn is_lost(&self, def: &NodeDef) -> bool {
        self.is_lost.get(def.position) == Some(&true)
    }

    fn is_cleared(&self, def: &NodeDef) -> bool {
        self.is_cleared.get(def.position) == Some(&true)
    }

    pub fn pass(&mut self, state: &WorkflowState, def: &NodeDef, is_stranded: bool) {
        let status = state.status_of(&def.id);
        let is_lost = is_stranded || status == NodeStatus::Failed;
        let mut ordering = state.plan.parents(def).filter(|parent| def.order_only.contains(&parent.id));
        let is_cleared =
            if is_lost { ordering.all(|parent| self.is_cleared(parent)) } else { status.is_settled() };
        self.is_lost.push(is_lost);
        self.is_cleared.push(is_cleared);
    }
}

impl WorkflowState {
    /// Whether the node failed, and its `on_fail` made it skipped.
    pub(super) fn was_caught(&self, def: &NodeDef) -> bool {
        self.node(&def.id).is_ok_and(|node| {
            node.status() == NodeStatus::Skipped && node.error_class() != ErrorClass::Unspecified
        })
    }

    /// A partial reading or review with nothing left over is as good as a whole one.
    pub(super) fn is_short(&self, parent: &NodeDef, def: &NodeDef) -> bool {
        let only_reads = ["recon", "review"].contains(&parent.shape.as_str())
            && !["repo", "publishes"].iter().any(|key| parent.for_worker.contains_key(*key));
        let is_short =
            |node: &Node| node.status() == NodeStatus::Partial && (node.has_leftovers || !only_reads);
        !def.after_partial && !def.is_join() && self.node(&parent.id).is_ok_and(is_short)
    }

    /// Whether the node consolidates this parent, and can begin on the items that have come.
    fn feeds(&self, parent: &NodeDef, def: &NodeDef) -> bool {
        let has_items = |node: &Node| {
            node.status() != NodeStatus::Failed && node.fan_out.is_some_and(|own| own.success_count() > 0)
        };
        let reads_whole = || {
            let mut starts =
                def.references().into_iter().filter_map(|(_, reference)| self.plan.resolve(reference));
            starts.any(|(start, _)| start.id == parent.id)
        };
        def.consolidate.as_ref().is_some_and(|own| own.from == parent.id)
            && self.node(&parent.id).is_ok_and(has_items)
            && !reads_whole()
    }

    pub(super) fn readiness(&self, def: &NodeDef, upstream: &Upstream) -> Readiness {
        let (status, data_parents) =
            (|parent: &NodeDef| self.status_of(&parent.id), self.plan.data_parents(def));
        if def.joins_any() && data_parents.clone().any(|parent| status(parent).is_success()) {
            return Readiness::Ready;
        }
        let mut waits = false;
        for parent in self.plan.parents(def).filter(|parent| !self.feeds(parent, def)) {
            if def.order_only.contains(&parent.id) {
                waits |= !upstream.is_cleared(parent);
            } else if !upstream.is_lost(parent) {
                waits |= !status(parent).is_settled();
            } else if !(def.is_join() || def.guarded.contains(&parent.position)) {
                return Readiness::Stranded;
            }
        }
        let guarded = || def.guarded.iter().map(|position| &self.plan.nodes[*position]);
        let is_dead = |parent| status(parent) == NodeStatus::Skipped && !self.feeds(parent, def);
        if waits {
            Readiness::Waits
        } else if guarded().any(|guarded| self.was_caught(guarded)) {
            Readiness::Ready
        } else if guarded().any(|guarded| upstream.is_lost(guarded)) {
            Readiness::Stranded
        } else if !def.guarded.is_empty() {
            Readiness::Pruned("no node that names it as `on_fail` failed")
        } else if data_parents.clone().next().is_some() && data_parents.clone().all(is_dead) {
            Readiness::Pruned("all its parents were skipped")
        } else {
            Readiness::Ready
        }
    }
}
