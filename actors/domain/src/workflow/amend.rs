//! Running nodes again: after an amendment, a retry or a resumption. Finished work is kept unless it
//! has changed, or rests on something that runs again.

use runstead_proto::{
    Result,
    blob::Blob,
    v1::{workflow_event::Kind as Happened, *},
    word,
};

use super::{Draft, WorkflowState, advance::Failure, limits::PIECE_BYTES, require_profiles};
use crate::{
    graph::{Compiled, NodeDef, Plan},
    validate, wrong_state,
};

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Kept,
    /// A fan-out keeps the items that are done.
    Continued,
    Redone,
}

/// What an amendment does to each node of the new plan, by position.
struct Comparison {
    fates: Vec<Fate>,
    fingerprints: Vec<String>,
    diff: GraphDiff,
}

impl WorkflowState {
    /// Whether the node is why the run failed. A partial one is, if a child refused its answer.
    fn is_failure(&self, def: &NodeDef) -> bool {
        let refused = |child: &NodeDef| {
            let reads = self.plan.data_parents(child).any(|parent| parent.id == def.id)
                || child.requires.contains_key(&def.id);
            reads && self.is_short(def, child) && self.status_of(&child.id) == NodeStatus::Failed
        };
        match self.status_of(&def.id) {
            NodeStatus::Failed => !self.was_killed(def),
            NodeStatus::Partial => self.plan.nodes.iter().any(refused),
            _ => false,
        }
    }

    fn was_killed(&self, def: &NodeDef) -> bool {
        self.node(&def.id).is_ok_and(|node| node.error_class() == ErrorClass::Killed)
    }

    /// Adds what rests on them to the nodes that are chosen for their own sake.
    fn fates(&self, plan: &Plan, own: impl Fn(&NodeDef) -> Fate) -> Vec<Fate> {
        // A pending node is touched if something before it runs again, since it may now run too.
        let (mut fates, mut is_touched) = (Vec::new(), Vec::new());
        for def in &plan.nodes {
            let status = self.status_of(&def.id);
            let named =
                def.references().into_iter().filter_map(|(_, reference)| Some(plan.resolve(reference)?.0));
            let is_stale = plan.data_parents(def).chain(named).any(|source| {
                // A join that went on without it has used nothing of it.
                let went_without =
                    def.is_join() && status.is_success() && self.status_of(&source.id) == NodeStatus::Failed;
                let is_redone = fates.get(source.position).is_some_and(|fate| *fate != Fate::Kept);
                (is_redone && !went_without)
                    || (status == NodeStatus::Failed && is_touched.get(source.position) == Some(&true))
            });
            let fate = if is_stale && !self.was_killed(def) { Fate::Redone } else { own(def) };
            let follows_touched = || def.parents.iter().any(|parent| is_touched.get(*parent) == Some(&true));
            is_touched.push(fate != Fate::Kept || (status == NodeStatus::Pending && follows_touched()));
            fates.push(fate);
        }
        fates
    }

    fn compare(&self, Compiled { plan, plan_json, .. }: &Compiled) -> Comparison {
        let (before, after) = (self.plan.fingerprints(&self.graph_json), plan.fingerprints(plan_json));
        let earlier = |def: &NodeDef| self.plan.node(&def.id).map(|old| (old, &before[old.position]));
        let fates = self.fates(plan, |def| match (earlier(def), &after[def.position]) {
            (Some((old, was)), is) if was.whole == is.whole => {
                let is_unblocked =
                    (self.is_failure(old) || self.was_caught(old)) && def.allows_more_than(old);
                if is_unblocked { Fate::Continued } else { Fate::Kept }
            }
            (Some((_, was)), is) if was.per_item == is.per_item => Fate::Continued,
            _ => Fate::Redone,
        });
        let removed = self.plan.ids().filter(|id| plan.node(id).is_none()).map(str::to_owned).collect();
        let mut diff = GraphDiff { removed, ..GraphDiff::default() };
        for (def, fate) in plan.nodes.iter().zip(&fates) {
            let (Some((_, was)), Ok(node)) = (earlier(def), self.node(&def.id)) else {
                diff.added.push(def.id.clone());
                continue;
            };
            let reruns = *fate != Fate::Kept && (node.status() != NodeStatus::Pending || node.suspended);
            let lists = [
                (&mut diff.changed, was.own != after[def.position].own),
                (&mut diff.will_rerun, reruns),
                (
                    &mut diff.will_reset_running,
                    reruns && matches!(node.status(), NodeStatus::Running | NodeStatus::Held),
                ),
                (&mut diff.unchanged, *fate == Fate::Kept),
            ];
            lists.into_iter().filter(|(_, belongs)| *belongs).for_each(|(list, _)| list.push(def.id.clone()));
        }
        Comparison { fates, fingerprints: after.into_iter().map(|own| own.whole).collect(), diff }
    }

    pub fn diff(&self, graph: &Compiled) -> GraphDiff {
        self.compare(graph).diff
    }
}

impl Draft<'_> {
    /// Records the run's next revision, with its graph.
    pub fn install(&mut self, graph: &Compiled, workflow: Workflow, happened: fn(Workflow) -> Happened) {
        let source = Blob::new(graph.source_json.clone());
        let (name, revision) = (validate::one_line(&graph.plan.name), workflow.revision + 1);
        self.emit(happened(Workflow { name, revision, source: Some(source.reference()), ..workflow }), None);
        self.blobs.push(source);
        let mut rest = graph.plan_json.as_str();
        while !rest.is_empty() {
            let (first, piece) =
                (rest.len() == graph.plan_json.len(), runstead_proto::prefix(rest, PIECE_BYTES));
            rest = &rest[piece.len()..];
            let written = Happened::GraphWritten(GraphWritten { first, last: rest.is_empty() });
            self.record(written, None, String::new(), piece.to_owned());
        }
    }

    pub fn reset(&mut self, def: &NodeDef, fingerprint: String, earlier_item_count: u32, cause: &Failure) {
        self.withdraw_all(&def.id, cause);
        let node = Node {
            id: def.id.clone(),
            r#type: def.node_type().into(),
            status: NodeStatus::Pending.into(),
            position: def.position as u32,
            parent_ids: self.state.plan.parents(def).map(|parent| parent.id.clone()).collect(),
            fingerprint,
            earlier_item_count,
            ..Node::default()
        };
        if node != self.node(def) {
            self.emit(Happened::NodeReset(NodeReset {}), Some(node));
        }
    }

    fn carry_out(&mut self, def: &NodeDef, fate: Fate, fingerprint: String, cause: &Failure) {
        let node = self.node(def);
        let item_count = node
            .fan_out
            .filter(|_| def.fanout.is_some())
            .map_or(node.earlier_item_count, |own| own.item_count);
        match fate {
            Fate::Continued => self.reset(def, fingerprint, item_count, cause),
            Fate::Redone => self.reset(def, fingerprint, 0, cause),
            Fate::Kept if node.position == def.position as u32 => {}
            Fate::Kept => {
                self.change(Node { position: def.position as u32, ..node }, "it has moved in the graph")
            }
        }
    }

    /// Takes up a run that has a verdict.
    fn reopen(&mut self) -> Result<()> {
        let (plan, workflow) = (self.state.plan.clone(), self.workflow());
        if workflow.superseded {
            return Err(wrong_state(format!(
                "a newer run has taken the lane of {}, so it cannot go on",
                workflow.id
            )));
        }
        require_profiles(&plan, self.context.caller)?;
        self.require_person_if_restored()?;
        self.totals.retry_count = 0;
        let (status, verdict) = (WorkflowStatus::Running.into(), WorkflowStatus::Unspecified.into());
        let has_ended = workflow.verdict != verdict;
        self.save(Workflow {
            status,
            verdict,
            error: String::new(),
            finished_at: None,
            in_inbox: false,
            ..workflow
        });
        if let Some(def) = plan.on_exit.as_deref().and_then(|id| plan.node(id)).filter(|_| has_ended) {
            self.reset(
                def,
                self.node(def).fingerprint,
                0,
                &Failure::new(ErrorClass::Cancelled, "its run was taken up again"),
            );
        }
        Ok(())
    }

    pub fn amend(&mut self, graph: &Compiled, revision: u32) -> Result<AmendWorkflowResponse> {
        let (caller, workflow) = (self.context.caller, self.workflow());
        self.require_control().and_then(|()| require_profiles(&graph.plan, caller))?;
        let is_a_persons =
            self.state.origin().created_by.is_some_and(|author| author.holder() == Holder::Person);
        if is_a_persons && self.state.plan.nodes.iter().any(|def| def.is_gate() && def.wait().is_none()) {
            caller.require_person("amend a person's run that has gates for people")?;
        }
        if revision != workflow.revision {
            let message = format!("{} was amended meanwhile; look at it, and send this again", workflow.id);
            return Err(Error::new(Reason::SeqMismatch, message).with_value(self.context.seq));
        }
        let Comparison { fates, fingerprints, diff } = self.state.compare(graph);
        let is_news = |(def, fate): (&NodeDef, &Fate)| *fate != Fate::Kept && !graph.plan.is_exit(def);
        let goes_on = match workflow.verdict() {
            WorkflowStatus::Unspecified | WorkflowStatus::Stopped => false,
            WorkflowStatus::Partial if !self.state.went_to_its_end() => true,
            verdict => {
                graph.plan.nodes.iter().zip(&fates).any(is_news)
                    || (verdict != WorkflowStatus::Done && !diff.removed.is_empty())
            }
        };
        self.install(graph, workflow, Happened::Amended);
        let cause = Failure::new(ErrorClass::StaleGraph, format!("{} amended its graph", caller.signature()));
        for id in &diff.removed {
            self.withdraw_all(id, &cause);
            self.emit(Happened::NodeRemoved(id.clone()), None);
        }
        for ((def, fate), fingerprint) in graph.plan.nodes.iter().zip(fates).zip(fingerprints) {
            self.carry_out(def, fate, fingerprint, &cause);
        }
        if goes_on {
            self.reopen()?;
        }
        self.advance();
        Ok(AmendWorkflowResponse { workflow: Some(self.workflow()), diff: Some(diff), ..Default::default() })
    }

    fn redo(&mut self, own: impl Fn(&WorkflowState, &NodeDef) -> Fate) {
        let plan = self.state.plan.clone();
        let cause = Failure::new(ErrorClass::Cancelled, "a node before it runs again");
        for (def, fate) in plan.nodes.iter().zip(self.state.fates(&plan, |def| own(&self.state, def))) {
            self.carry_out(def, fate, self.node(def).fingerprint, &cause);
        }
    }

    pub fn resume(&mut self) -> Result<()> {
        let Workflow { id, .. } = self.state.workflow();
        match self.state.workflow.verdict() {
            WorkflowStatus::Unspecified => return Ok(()),
            WorkflowStatus::Done => return Err(self.has_ended()),
            WorkflowStatus::Partial if self.is_over_budget() => {
                return Err(wrong_state(format!(
                    r#"{id} has no budget left; raise it with `runstead workflow amend {id} --patch '{{"budget": {{"tokens": N}}}}'`"#
                )));
            }
            WorkflowStatus::Partial if self.state.went_to_its_end() => {
                self.redo(|state, def| if state.falls_short(def) { Fate::Continued } else { Fate::Kept });
            }
            WorkflowStatus::Failed => {
                let plan = &self.state.plan;
                if !plan.nodes.iter().any(|def| self.state.is_failure(def) && !plan.is_exit(def)) {
                    let message = format!(
                        "only killed nodes hold {id} up; `runstead workflow retry {id} NODE` runs one again"
                    );
                    return Err(wrong_state(message));
                }
                self.redo(|state, def| if state.is_failure(def) { Fate::Continued } else { Fate::Kept });
            }
            _ => {}
        }
        self.reopen()
    }

    pub fn retry(&mut self, node_id: &str) -> Result<()> {
        let is_pausing = |attempt: &&Attempt| {
            attempt.not_before.is_some() && self.state.status_of(node_id) == NodeStatus::Running
        };
        let pausing: Vec<_> = self.state.attempts_at(node_id).filter(is_pausing).cloned().collect();
        if !pausing.is_empty() {
            pausing.into_iter().for_each(|attempt| {
                self.emit(Happened::AttemptDeferred(Attempt { not_before: None, ..attempt }), None)
            });
            return Ok(());
        }
        let node = self.state.node(node_id)?;
        if !node.status().is_settled() {
            let message =
                format!("{node_id} is {}; only a node that has settled can run again", word(node.status()));
            return Err(wrong_state(message));
        }
        let quorum = self.state.plan.node(node_id).and_then(|def| def.fanout.as_ref()?.quorum);
        let is_whole =
            node.fan_out.is_none_or(|own| own.done_count >= quorum.unwrap_or(u32::MAX).min(own.item_count));
        let fate = if is_whole { Fate::Redone } else { Fate::Continued };
        self.redo(|_, def| if def.id == node_id { fate } else { Fate::Kept });
        match self.state.plan.on_exit.as_deref() == Some(node_id) {
            true => require_profiles(&self.state.plan, self.context.caller),
            false => self.reopen(),
        }
    }
}
