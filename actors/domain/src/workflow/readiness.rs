//! Deciding from its parents whether a pending node can start, must wait, is skipped or can never run.

use runstead_proto::v1::{ErrorClass, NodeStatus};

use super::WorkflowState;
use crate::graph::NodeDef;

/// What a pending node's parents allow it to do.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Readiness {
    Waiting,
    /// A parent that it needs has failed, or is blocked itself. The node stays pending.
    Blocked,
    /// Its branch was not taken, so it is skipped for this reason.
    Pruned(&'static str),
    Ready,
}

/// What a pass through the nodes, parents first, has learnt of those that it has visited, by position.
#[derive(Default)]
pub(super) struct Upstream {
    is_failed_or_blocked: Vec<bool>,
    /// Whether a child that lists the node under `order_only` can stop waiting for it.
    is_order_satisfied: Vec<bool>,
}

impl Upstream {
    pub fn is_failed_or_blocked(&self, def: &NodeDef) -> bool {
        self.is_failed_or_blocked.get(def.position) == Some(&true)
    }

    fn is_order_satisfied(&self, def: &NodeDef) -> bool {
        self.is_order_satisfied.get(def.position) == Some(&true)
    }

    /// Adds the next node.
    pub fn push(&mut self, state: &WorkflowState, def: &NodeDef, is_blocked: bool) {
        let status = state.status_of(&def.id);
        let is_failed_or_blocked = is_blocked || status == NodeStatus::Failed;
        let is_order_satisfied = if is_failed_or_blocked {
            // With `order_only` edges from A to B to C, B's failure does not free C while A is unsettled.
            let mut ordered_after =
                state.plan.parents(def).filter(|parent| def.order_only.contains(&parent.id));
            ordered_after.all(|parent| self.is_order_satisfied(parent))
        } else {
            status.is_settled()
        };
        self.is_failed_or_blocked.push(is_failed_or_blocked);
        self.is_order_satisfied.push(is_order_satisfied);
    }
}

impl WorkflowState {
    /// Whether the node failed, and its `on_fail` made it skipped.
    pub(super) fn was_caught(&self, def: &NodeDef) -> bool {
        self.node(&def.id).is_ok_and(|node| {
            node.status() == NodeStatus::Skipped && node.error_class() != ErrorClass::Unspecified
        })
    }

    /// Whether `parent` ended as partial in a way that `child` does not accept. A parent that only reads or
    /// reviews, and says that no work is left, is as good as a complete one.
    pub(super) fn is_too_partial_for(&self, parent: &NodeDef, child: &NodeDef) -> bool {
        if child.after_partial || child.is_join() {
            return false;
        }
        let Ok(node) = self.node(&parent.id) else { return false };
        let only_reads = ["recon", "review"].contains(&parent.shape.as_str())
            && !["repo", "publishes"].iter().any(|key| parent.for_worker.contains_key(*key));
        node.status() == NodeStatus::Partial && (node.has_leftovers || !only_reads)
    }

    /// Whether `child` consolidates the items of `parent`, and can begin on those that have finished.
    fn can_start_on_items(&self, parent: &NodeDef, child: &NodeDef) -> bool {
        if child.consolidate.as_ref().is_none_or(|consolidate| consolidate.from != parent.id) {
            return false;
        }
        let Ok(node) = self.node(&parent.id) else { return false };
        let has_items = node.fan_out.is_some_and(|progress| progress.success_count() > 0);
        // A reference to the fan-out's output has a value only when all its items have settled.
        let mut referenced =
            child.references().into_iter().filter_map(|(_, reference)| self.plan.resolve(reference));
        let needs_whole_output = referenced.any(|(source, _)| source.id == parent.id);
        node.status() != NodeStatus::Failed && has_items && !needs_whole_output
    }

    pub(super) fn readiness(&self, def: &NodeDef, upstream: &Upstream) -> Readiness {
        let plan = &self.plan;
        let status = |parent: &NodeDef| self.status_of(&parent.id);
        if def.joins_any() && plan.data_parents(def).any(|parent| status(parent).is_success()) {
            return Readiness::Ready;
        }
        let mut must_wait = false;
        for parent in plan.parents(def).filter(|parent| !self.can_start_on_items(parent, def)) {
            if def.order_only.contains(&parent.id) {
                must_wait |= !upstream.is_order_satisfied(parent);
            } else if !upstream.is_failed_or_blocked(parent) {
                must_wait |= !status(parent).is_settled();
            } else if !def.is_join() && !def.fallback_for.contains(&parent.position) {
                return Readiness::Blocked;
            }
        }
        if must_wait {
            return Readiness::Waiting;
        }
        if !def.fallback_for.is_empty() {
            return self.fallback_readiness(def, upstream);
        }
        let is_skipped =
            |parent| status(parent) == NodeStatus::Skipped && !self.can_start_on_items(parent, def);
        let has_data_parents = plan.data_parents(def).next().is_some();
        if has_data_parents && plan.data_parents(def).all(is_skipped) {
            return Readiness::Pruned("all its parents were skipped");
        }
        Readiness::Ready
    }

    /// A node that others name as their `on_fail` runs only if one of them failed.
    fn fallback_readiness(&self, def: &NodeDef, upstream: &Upstream) -> Readiness {
        if self.plan.fallback_for(def).any(|primary| self.was_caught(primary)) {
            Readiness::Ready
        } else if self.plan.fallback_for(def).any(|primary| upstream.is_failed_or_blocked(primary)) {
            Readiness::Blocked
        } else {
            Readiness::Pruned("no node that names it as `on_fail` failed")
        }
    }
}
