//! Deriving a workflow's status from its nodes, and ending it. It first gets a verdict, which is the status
//! that it will end with. Then its `on_exit` node runs, and only then does the verdict become its status.

use runstead_proto::{
    v1::{workflow_event::Kind as EventKind, *},
    word,
};
use serde_json::json;

use super::{Transaction, failure::Failure, inputs};
use crate::{graph::OnFail, notification::quoted};

const NAMED_FAILURES: usize = 5;

impl Transaction<'_> {
    /// All nodes but the `on_exit` node.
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

    /// Sets the status, or ends the workflow if nothing is left to do. It is called when no node can move.
    pub fn update_status(&mut self) {
        if self.state.workflow.verdict() != WorkflowStatus::Unspecified {
            self.finish();
            return;
        }
        let has_node = |status| self.ordinary_nodes().any(|node| node.status() == status);
        let has_tasks = self.state.attempts().any(|attempt| attempt.status() != AttemptStatus::Waiting);
        let has_due_attempt = self.state.attempts().any(|attempt| attempt.not_before.is_none());
        if has_tasks {
            self.set_status(WorkflowStatus::Running);
        } else if self.is_aborting() {
            self.end(WorkflowStatus::Failed, self.describe_failures() + ", which aborted the run");
        } else if has_due_attempt && self.is_over_budget() {
            let spent = self.totals.tokens;
            let cap = self.state.plan.budget.map_or(0, |budget| budget.tokens);
            let error =
                format!("it has used {spent} of its {cap} tokens, and another attempt would reach that");
            self.end(WorkflowStatus::Partial, error);
        } else if has_node(NodeStatus::Running) {
            self.set_status(WorkflowStatus::Running);
        } else if has_node(NodeStatus::Held) {
            self.set_status(WorkflowStatus::Held);
        } else if has_node(NodeStatus::Failed) {
            self.end(WorkflowStatus::Failed, self.describe_failures());
        } else if let Some(error) = self.state.describe_incomplete() {
            self.end(WorkflowStatus::Partial, error);
        } else {
            self.end(WorkflowStatus::Done, String::new());
        }
    }

    fn set_status(&mut self, status: WorkflowStatus) {
        self.save(Workflow { status: status.into(), ..self.workflow() });
    }

    fn describe_failures(&self) -> String {
        let describe = |node: &Node| format!("{} ({})", node.id, word(node.error_class()));
        let mut names: Vec<_> = self.failed_nodes().take(NAMED_FAILURES).map(describe).collect();
        let more = self.failed_nodes().count() - names.len();
        if more > 0 {
            names.push(format!("{more} more"));
        }
        format!("{} failed", names.join(", "))
    }

    /// Records the workflow's own row, if it has changed.
    pub fn save(&mut self, workflow: Workflow) {
        if workflow != *self.state.workflow {
            self.emit(EventKind::Changed(workflow), None);
        }
    }

    /// Gives the workflow its verdict. Running agents are suspended and open gates reset, so that it can be
    /// resumed later.
    pub fn end(&mut self, verdict: WorkflowStatus, error: String) {
        let plan = self.state.plan.clone();
        let cause = format!("its run ended as {}", word(verdict));
        for def in &plan.nodes {
            match self.state.status_of(&def.id) {
                NodeStatus::Running if def.is_agent() => {
                    self.suspend_attempts(&def.id, &cause);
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

    /// Runs the `on_exit` node, and then makes the verdict the status. A stop does not wait for that node.
    fn finish(&mut self) {
        let plan = self.state.plan.clone();
        let workflow = self.workflow();
        let is_out_of_budget =
            workflow.verdict() == WorkflowStatus::Partial && !self.state.are_all_nodes_settled();
        // A workflow that a restore has stopped starts nothing until a person says so.
        let is_restored = workflow.verdict() == WorkflowStatus::Stopped && workflow.in_inbox;
        let exit_id = if is_out_of_budget || is_restored { None } else { plan.on_exit.as_deref() };
        let exit = exit_id.and_then(|id| plan.node(id));
        if let Some(def) = exit.filter(|def| self.state.status_of(&def.id) == NodeStatus::Pending) {
            let facts = json!({
                "run_status": word(workflow.verdict()),
                "failed_node_ids": self.failed_nodes().map(|node| &node.id).collect::<Vec<_>>(),
                "error_classes": self.failed_nodes().map(|node| word(node.error_class())).collect::<Vec<_>>(),
            });
            if let Err(failure) = self.open_agent(def, inputs::block("run", &facts, usize::MAX)) {
                self.fail(def, failure);
            }
            return;
        }
        if workflow.status().is_finished() {
            return;
        }
        let is_exiting = exit.is_some_and(|def| !self.state.status_of(&def.id).is_settled());
        if is_exiting && workflow.verdict() != WorkflowStatus::Stopped {
            self.set_status(WorkflowStatus::Running);
            return;
        }
        let in_inbox =
            is_restored || matches!(workflow.verdict(), WorkflowStatus::Failed | WorkflowStatus::Partial);
        self.save(Workflow { status: workflow.verdict, finished_at: self.now(), in_inbox, ..workflow });
        self.notify(Self::ending_notice);
    }

    /// What the session that started the workflow is told of its end.
    fn ending_notice(&self) -> String {
        let workflow = self.state.workflow();
        let plan = &self.state.plan;
        let colon = if workflow.error.is_empty() { "" } else { ": " };
        let mut notice = format!("ended as {}{colon}{}.", word(workflow.status()), workflow.error);
        for node in self.failed_nodes().take(NAMED_FAILURES) {
            notice += &format!("\n\n{}: {}", node.id, node.error);
        }
        if let Some(def) = plan.result.as_deref().and_then(|id| plan.node(id))
            && self.state.status_of(&def.id).is_success()
        {
            let result = match self.output(def) {
                Ok(output) => quoted(&output.to_string()),
                Err(unreadable) => unreadable.error,
            };
            notice += &format!("\n\nIts result, from {}:\n{result}", def.id);
        }
        notice
    }
}
