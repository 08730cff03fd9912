//! Deciding which nodes keep their results and which run again, when a graph is amended or a node retried.

use runstead_proto::v1::{ErrorClass, GraphDiff, NodeStatus};

use super::WorkflowState;
use crate::graph::{Compiled, NodeDef, Plan};

/// What is done with a node.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Action {
    Keep,
    /// It runs again, but a fan-out keeps the items that are done.
    Continue,
    /// It runs again from the start.
    Restart,
}

/// What an amendment does. The lists have an entry for each node of the new plan, by position.
pub(super) struct Comparison {
    pub actions: Vec<Action>,
    pub fingerprints: Vec<String>,
    pub diff: GraphDiff,
}

impl WorkflowState {
    /// Whether the node is a reason why the workflow failed. A partial node counts if a child failed because
    /// it does not accept partial answers. A node that someone killed does not count.
    pub(super) fn caused_failure(&self, def: &NodeDef) -> bool {
        let has_refused = |child: &NodeDef| {
            let reads = self.plan.data_parents(child).any(|parent| parent.id == def.id)
                || child.requires.contains_key(&def.id);
            reads && self.is_too_partial_for(def, child) && self.status_of(&child.id) == NodeStatus::Failed
        };
        match self.status_of(&def.id) {
            NodeStatus::Failed => !self.was_killed(def),
            NodeStatus::Partial => self.plan.nodes.iter().any(has_refused),
            _ => false,
        }
    }

    fn was_killed(&self, def: &NodeDef) -> bool {
        self.node(&def.id).is_ok_and(|node| node.error_class() == ErrorClass::Killed)
    }

    /// The action for each node of `plan`, by position. A node that reads one which runs again is restarted,
    /// unless it was killed. For every other node, `choose` decides.
    pub(super) fn actions(&self, plan: &Plan, choose: impl Fn(&NodeDef) -> Action) -> Vec<Action> {
        let mut actions = Vec::new();
        // For each node so far, whether it may give a new result: it runs again, or it is pending behind
        // one that may. A node that failed for want of such a result gets another chance.
        let mut may_change = Vec::new();
        for def in &plan.nodes {
            let status = self.status_of(&def.id);
            let is_invalidated_by = |source: &NodeDef| {
                let runs_again = actions.get(source.position).is_some_and(|action| *action != Action::Keep);
                // A join that succeeded in spite of a failed parent has used nothing of that parent.
                let was_unused =
                    def.is_join() && status.is_success() && self.status_of(&source.id) == NodeStatus::Failed;
                let may_now_succeed =
                    status == NodeStatus::Failed && may_change.get(source.position) == Some(&true);
                (runs_again && !was_unused) || may_now_succeed
            };
            let referenced =
                def.references().into_iter().filter_map(|(_, reference)| plan.resolve(reference));
            let mut sources = plan.data_parents(def).chain(referenced.map(|(source, _)| source));
            let is_stale = sources.any(is_invalidated_by);

            let action = if is_stale && !self.was_killed(def) { Action::Restart } else { choose(def) };
            let follows_change = def.parents.iter().any(|parent| may_change.get(*parent) == Some(&true));
            may_change.push(action != Action::Keep || (status == NodeStatus::Pending && follows_change));
            actions.push(action);
        }
        actions
    }

    pub(super) fn compare(&self, Compiled { plan, plan_json, .. }: &Compiled) -> Comparison {
        let old_fingerprints = self.plan.fingerprints(&self.graph_json);
        let new_fingerprints = plan.fingerprints(plan_json);
        let actions = self.actions(plan, |def| {
            let Some(old_def) = self.plan.node(&def.id) else { return Action::Restart };
            let old = &old_fingerprints[old_def.position];
            let new = &new_fingerprints[def.position];
            if old.whole == new.whole {
                // A fingerprint, the hash of a node's definition, leaves out its limits on time, turns and
                // tokens. So they are compared here, and a failed node whose limits were raised runs again.
                let has_failed = self.caused_failure(old_def) || self.was_caught(old_def);
                if has_failed && def.allows_more_than(old_def) { Action::Continue } else { Action::Keep }
            } else if old.per_item == new.per_item {
                Action::Continue
            } else {
                Action::Restart
            }
        });

        let removed = self.plan.ids().filter(|id| plan.node(id).is_none()).map(str::to_owned).collect();
        let mut diff = GraphDiff { removed, ..GraphDiff::default() };
        for (def, action) in plan.nodes.iter().zip(&actions) {
            let (Some(old_def), Ok(node)) = (self.plan.node(&def.id), self.node(&def.id)) else {
                diff.added.push(def.id.clone());
                continue;
            };
            if old_fingerprints[old_def.position].own != new_fingerprints[def.position].own {
                diff.changed.push(def.id.clone());
            }
            let has_begun = node.status() != NodeStatus::Pending || node.suspended;
            if *action == Action::Keep {
                diff.unchanged.push(def.id.clone());
            } else if has_begun {
                diff.will_rerun.push(def.id.clone());
                if matches!(node.status(), NodeStatus::Running | NodeStatus::Held) {
                    diff.will_reset_running.push(def.id.clone());
                }
            }
        }
        let fingerprints = new_fingerprints.into_iter().map(|fingerprints| fingerprints.whole).collect();
        Comparison { actions, fingerprints, diff }
    }

    /// What amending the workflow to this graph would do.
    pub fn diff(&self, graph: &Compiled) -> GraphDiff {
        self.compare(graph).diff
    }
}
