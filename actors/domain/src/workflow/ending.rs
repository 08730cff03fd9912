//! A run's status, and how it ends.

use runstead_proto::{
    v1::{workflow_event::Kind as Happened, *},
    word,
};
use serde_json::json;

use super::{Draft, advance::Failure, inputs};
use crate::{graph::OnFail, letters::quoted};

const NAMED_FAILURES: usize = 5;

impl Draft<'_> {
    fn ordinary_nodes(&self) -> impl Iterator<Item = &Node> {
        self.state.nodes().filter(|node| self.state.plan.on_exit.as_ref() != Some(&node.id))
    }

    fn failed_nodes(&self) -> impl Iterator<Item = &Node> {
        self.ordinary_nodes().filter(|node| node.status() == NodeStatus::Failed)
    }

    /// Whether a failure keeps anything new from starting.
    pub fn is_aborting(&self) -> bool {
        let aborts =
            |node: &Node| self.state.plan.node(&node.id).is_some_and(|def| def.on_fail() == OnFail::Abort);
        self.failed_nodes().any(|node| node.error_class() == ErrorClass::FanoutEmpty || aborts(node))
    }

    /// Called when no node can move.
    pub fn conclude(&mut self) {
        if self.state.workflow.verdict() != WorkflowStatus::Unspecified {
            return self.finish();
        }
        let has = |status| self.ordinary_nodes().any(|node| node.status() == status);
        let is_live = self.state.attempts().any(|attempt| attempt.status() != AttemptStatus::Waiting);
        let is_refused =
            self.state.attempts().any(|attempt| attempt.not_before.is_none()) && self.is_over_budget();
        let status = match () {
            () if is_live => WorkflowStatus::Running,
            () if self.is_aborting() => {
                return self.end(WorkflowStatus::Failed, self.failures() + ", which aborted the run");
            }
            () if is_refused => {
                let (spent, cap) =
                    (self.totals.tokens, self.state.plan.budget.map_or(0, |budget| budget.tokens));
                let error =
                    format!("it has used {spent} of its {cap} tokens, and another attempt would reach that");
                return self.end(WorkflowStatus::Partial, error);
            }
            () if has(NodeStatus::Running) => WorkflowStatus::Running,
            () if has(NodeStatus::Held) => WorkflowStatus::Held,
            () if has(NodeStatus::Failed) => return self.end(WorkflowStatus::Failed, self.failures()),
            () => match self.state.shortfalls() {
                Some(error) => return self.end(WorkflowStatus::Partial, error),
                None => return self.end(WorkflowStatus::Done, String::new()),
            },
        };
        self.save(Workflow { status: status.into(), ..self.workflow() });
    }

    fn failures(&self) -> String {
        let describe = |node: &Node| format!("{} ({})", node.id, word(node.error_class()));
        let mut names: Vec<_> = self.failed_nodes().take(NAMED_FAILURES).map(describe).collect();
        let more = self.failed_nodes().count() - names.len();
        names.extend((more > 0).then(|| format!("{more} more")));
        format!("{} failed", names.join(", "))
    }

    pub fn save(&mut self, workflow: Workflow) {
        if workflow != *self.state.workflow {
            self.emit(Happened::Changed(workflow), None);
        }
    }

    /// Gives the run its verdict, and puts aside all that is under way so that it can go on later.
    pub fn end(&mut self, verdict: WorkflowStatus, error: String) {
        let (plan, cause) = (self.state.plan.clone(), format!("its run ended as {}", word(verdict)));
        for def in &plan.nodes {
            match self.state.status_of(&def.id) {
                NodeStatus::Running if def.is_agent() => {
                    self.park_attempts(&def.id, &cause);
                    self.change(
                        Node { status: NodeStatus::Pending.into(), suspended: true, ..self.node(def) },
                        &cause,
                    );
                }
                NodeStatus::Running | NodeStatus::Held => {
                    self.reset(
                        def,
                        self.node(def).fingerprint,
                        0,
                        &Failure::new(ErrorClass::Cancelled, &cause),
                    );
                }
                _ => {}
            }
        }
        self.save(Workflow { verdict: verdict.into(), error, ..self.workflow() });
    }

    /// Runs the `on_exit` node, and then lets the verdict stand. A stop does not wait for that node.
    fn finish(&mut self) {
        let (plan, workflow) = (self.state.plan.clone(), self.workflow());
        let is_out_of_budget = workflow.verdict() == WorkflowStatus::Partial && !self.state.went_to_its_end();
        // A run that a restore has stopped starts nothing until a person says so.
        let is_restored = workflow.verdict() == WorkflowStatus::Stopped && workflow.in_inbox;
        let exit_id = if is_out_of_budget || is_restored { None } else { plan.on_exit.as_deref() };
        let exit = exit_id.and_then(|id| plan.node(id));
        if let Some(def) = exit.filter(|def| self.state.status_of(&def.id) == NodeStatus::Pending) {
            let facts = json!({
                "run_status": word(workflow.verdict()),
                "failed_node_ids": self.failed_nodes().map(|node| &node.id).collect::<Vec<_>>(),
                "error_classes": self.failed_nodes().map(|node| word(node.error_class())).collect::<Vec<_>>(),
            });
            return self
                .open_agent(def, inputs::block("run", &facts, usize::MAX))
                .unwrap_or_else(|failure| self.fail(def, failure));
        }
        if workflow.status().is_finished() {
            return;
        }
        let is_exiting = exit.is_some_and(|def| !self.state.status_of(&def.id).is_settled());
        if is_exiting && workflow.verdict() != WorkflowStatus::Stopped {
            return self.save(Workflow { status: WorkflowStatus::Running.into(), ..workflow });
        }
        let in_inbox =
            is_restored || matches!(workflow.verdict(), WorkflowStatus::Failed | WorkflowStatus::Partial);
        self.save(Workflow { status: workflow.verdict, finished_at: self.now(), in_inbox, ..workflow });
        self.notify(Self::obituary);
    }

    fn obituary(&self) -> String {
        let (workflow, plan) = (self.state.workflow(), &self.state.plan);
        let colon = if workflow.error.is_empty() { "" } else { ": " };
        let result = plan.result.as_deref().and_then(|id| plan.node(id));
        let result = result.filter(|def| self.state.status_of(&def.id).is_success());
        let result = result.map(|def| {
            format!("\n\nIts result, from {}:\n{}", def.id, quoted(&self.output(def).to_string()))
        });
        let causes =
            self.failed_nodes().take(NAMED_FAILURES).map(|node| format!("\n\n{}: {}", node.id, node.error));
        let rest: String = causes.chain(result).collect();
        format!("ended as {}{colon}{}.{rest}", word(workflow.status()), workflow.error)
    }
}
