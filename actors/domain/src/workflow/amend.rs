//! Running nodes again, after an amendment, a retry or a resumption. Finished work is kept unless its
//! definition has changed, or it depends on something that runs again.

use runstead_proto::{
    Result,
    blob::Blob,
    prefix,
    v1::{workflow_event::Kind as EventKind, *},
    word,
};

use super::{
    Transaction, WorkflowState,
    compare::{Action, Comparison},
    failure::Failure,
    limits::PIECE_BYTES,
    require_profiles,
};
use crate::{
    graph::{Compiled, NodeDef},
    validate, wrong_state,
};

impl Transaction<'_> {
    /// Records the workflow's next revision, in the event that `event` makes, and then its graph.
    pub fn install(&mut self, graph: &Compiled, workflow: Workflow, event: fn(Workflow) -> EventKind) {
        let source = Blob::new(graph.source_json.clone());
        let revised = Workflow {
            name: validate::one_line(&graph.plan.name),
            revision: workflow.revision + 1,
            source: Some(source.reference()),
            ..workflow
        };
        self.emit(event(revised), None);
        self.blobs.push(source);
        // A graph can be too large for one record, so it is written in pieces.
        let mut rest = graph.plan_json.as_str();
        while !rest.is_empty() {
            let first = rest.len() == graph.plan_json.len();
            let piece = prefix(rest, PIECE_BYTES);
            rest = &rest[piece.len()..];
            let written = EventKind::GraphWritten(GraphWritten { first, last: rest.is_empty() });
            self.record(written, None, String::new(), piece.to_owned());
        }
    }

    /// Makes a node pending, and withdraws its attempts for `cause`. Of its first `earlier_item_count`
    /// items, those that are done will be reused when it opens again.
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
            self.emit(EventKind::NodeReset(NodeReset {}), Some(node));
        }
    }

    fn carry_out(&mut self, def: &NodeDef, action: Action, fingerprint: String, cause: &Failure) {
        let node = self.node(def);
        let item_count = match node.fan_out {
            Some(progress) if def.fanout.is_some() => progress.item_count,
            _ => node.earlier_item_count,
        };
        match action {
            Action::Continue => self.reset(def, fingerprint, item_count, cause),
            Action::Restart => self.reset(def, fingerprint, 0, cause),
            Action::Keep if node.position == def.position as u32 => {}
            Action::Keep => {
                self.change(Node { position: def.position as u32, ..node }, "it has moved in the graph")
            }
        }
    }

    /// Clears the verdict of a workflow that has ended, so that it goes on.
    fn reopen(&mut self) -> Result<()> {
        let plan = self.state.plan.clone();
        let workflow = self.workflow();
        if workflow.superseded {
            return Err(wrong_state(format!(
                "a newer run has taken the lane of {}, so it cannot go on",
                workflow.id
            )));
        }
        require_profiles(&plan, self.context.caller)?;
        self.require_person_if_restored()?;
        self.totals.retry_count = 0;
        let had_verdict = workflow.verdict() != WorkflowStatus::Unspecified;
        self.save(Workflow {
            status: WorkflowStatus::Running.into(),
            verdict: WorkflowStatus::Unspecified.into(),
            error: String::new(),
            finished_at: None,
            in_inbox: false,
            ..workflow
        });
        // The `on_exit` node runs again when the workflow next ends.
        if had_verdict && let Some(def) = plan.on_exit.as_deref().and_then(|id| plan.node(id)) {
            self.reset(
                def,
                self.node(def).fingerprint,
                0,
                &Failure::new(ErrorClass::Cancelled, "its run was taken up again"),
            );
        }
        Ok(())
    }

    /// Replaces the graph. `revision` is the one that the new graph was made from.
    pub fn amend(&mut self, graph: &Compiled, revision: u32) -> Result<AmendWorkflowResponse> {
        let caller = self.context.caller;
        let workflow = self.workflow();
        self.require_control()?;
        require_profiles(&graph.plan, caller)?;
        // If a person launched a workflow with gates that ask people, only a person may amend it. Otherwise
        // an agent could get past such a gate by taking it out of the graph.
        let was_launched_by_person =
            self.state.origin().created_by.is_some_and(|author| author.holder() == Holder::Person);
        let asks_people = self.state.plan.nodes.iter().any(|def| def.is_gate() && def.wait().is_none());
        if was_launched_by_person && asks_people {
            caller.require_person("amend a person's run that has gates for people")?;
        }
        if revision != workflow.revision {
            let message = format!("{} was amended meanwhile; look at it, and send this again", workflow.id);
            return Err(Error::new(Reason::SeqMismatch, message).with_value(self.context.seq));
        }
        let Comparison { actions, fingerprints, diff } = self.state.compare(graph);
        let runs_again =
            |(def, action): (&NodeDef, &Action)| *action != Action::Keep && !graph.plan.is_exit(def);
        let has_new_work = graph.plan.nodes.iter().zip(&actions).any(runs_again);
        let should_reopen = match workflow.verdict() {
            WorkflowStatus::Unspecified | WorkflowStatus::Stopped => false,
            WorkflowStatus::Partial if !self.state.are_all_nodes_settled() => true,
            WorkflowStatus::Done => has_new_work,
            // Removing a node that failed can change the verdict too.
            _ => has_new_work || !diff.removed.is_empty(),
        };
        self.install(graph, workflow, EventKind::Amended);
        let cause = Failure::new(ErrorClass::StaleGraph, format!("{} amended its graph", caller.signature()));
        for id in &diff.removed {
            self.withdraw_all(id, &cause);
            self.emit(EventKind::NodeRemoved(id.clone()), None);
        }
        for ((def, action), fingerprint) in graph.plan.nodes.iter().zip(actions).zip(fingerprints) {
            self.carry_out(def, action, fingerprint, &cause);
        }
        if should_reopen {
            self.reopen()?;
        }
        self.advance();
        Ok(AmendWorkflowResponse { workflow: Some(self.workflow()), diff: Some(diff), ..Default::default() })
    }

    /// Runs again the nodes that `choose` picks, and those that depend on them.
    fn rerun(&mut self, choose: impl Fn(&WorkflowState, &NodeDef) -> Action) {
        let plan = self.state.plan.clone();
        let cause = Failure::new(ErrorClass::Cancelled, "a node before it runs again");
        let actions = self.state.actions(&plan, |def| choose(&self.state, def));
        for (def, action) in plan.nodes.iter().zip(actions) {
            self.carry_out(def, action, self.node(def).fingerprint, &cause);
        }
    }

    /// Resumes a workflow that has ended, and tries again what failed in it.
    pub fn resume(&mut self) -> Result<()> {
        let Workflow { id, .. } = self.state.workflow();
        match self.state.workflow.verdict() {
            WorkflowStatus::Unspecified => return Ok(()),
            WorkflowStatus::Done => return Err(self.already_ended_error()),
            WorkflowStatus::Partial if self.is_over_budget() => {
                return Err(wrong_state(format!(
                    r#"{id} has no budget left; raise it with `runstead workflow amend {id} --patch '{{"budget": {{"tokens": N}}}}'`"#
                )));
            }
            WorkflowStatus::Partial if self.state.are_all_nodes_settled() => {
                self.rerun(
                    |state, def| if state.is_incomplete(def) { Action::Continue } else { Action::Keep },
                );
            }
            WorkflowStatus::Failed => {
                let plan = &self.state.plan;
                if !plan.nodes.iter().any(|def| self.state.caused_failure(def) && !plan.is_exit(def)) {
                    let message = format!(
                        "only killed nodes hold {id} up; `runstead workflow retry {id} NODE` runs one again"
                    );
                    return Err(wrong_state(message));
                }
                self.rerun(
                    |state, def| if state.caused_failure(def) { Action::Continue } else { Action::Keep },
                );
            }
            _ => {}
        }
        self.reopen()
    }

    /// Runs a settled node again. For a node that is pausing between attempts, it ends the pause.
    pub fn retry(&mut self, node_id: &str) -> Result<()> {
        let attempts = self.state.attempts_at(node_id);
        let paused: Vec<_> = attempts.filter(|attempt| attempt.not_before.is_some()).cloned().collect();
        if self.state.status_of(node_id) == NodeStatus::Running && !paused.is_empty() {
            for attempt in paused {
                self.emit(EventKind::AttemptDeferred(Attempt { not_before: None, ..attempt }), None);
            }
            return Ok(());
        }
        let node = self.state.node(node_id)?;
        if !node.status().is_settled() {
            let message =
                format!("{node_id} is {}; only a node that has settled can run again", word(node.status()));
            return Err(wrong_state(message));
        }
        // A fan-out that still lacks items keeps those that are done. One that has all that it needs starts
        // over, because keeping them would leave the retry nothing to run.
        let quorum = self.state.plan.node(node_id).and_then(|def| def.fanout.as_ref()?.quorum);
        let lacks_items = node.fan_out.is_some_and(|progress| {
            progress.done_count < quorum.unwrap_or(u32::MAX).min(progress.item_count)
        });
        let action = if lacks_items { Action::Continue } else { Action::Restart };
        self.rerun(|_, def| if def.id == node_id { action } else { Action::Keep });
        if self.state.plan.on_exit.as_deref() == Some(node_id) {
            // The `on_exit` node runs again without changing the verdict.
            require_profiles(&self.state.plan, self.context.caller)
        } else {
            self.reopen()
        }
    }
}
