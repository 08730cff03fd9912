//! Handling the board's reports that a worker has started or ended an attempt's task. An ended attempt is
//! charged to the budget, and then it is tried again or its node or item is settled.
//!
//! A report about an attempt that has been withdrawn meanwhile changes nothing.

use runstead_proto::v1::{workflow_event::Kind as EventKind, *};
use serde_json::Value;

use super::{
    Transaction,
    answer::{self, Outcome},
    failure::Failure,
};
use crate::graph::NodeDef;

/// For estimating the cost of an attempt whose worker reports none.
const BYTES_PER_TOKEN: usize = 4;

impl Transaction<'_> {
    fn attempt(&self, number: u64) -> Option<Attempt> {
        self.state.attempts.get(&number).map(|attempt| Attempt::clone(attempt))
    }

    pub fn on_attempt_started(&mut self, number: u64, run: &Run) {
        let Some(mut attempt) = self.attempt(number) else { return };
        let tries = attempt.tries.get_or_insert_default();
        tries.started_at = tries.started_at.or(run.started_at);
        attempt.set_status(AttemptStatus::Running);
        attempt.worker.clone_from(&run.worker);
        attempt.session_id.clone_from(&run.session_id);
        self.emit(EventKind::AttemptStarted(attempt), None);
    }

    pub fn on_attempt_ended(&mut self, number: u64, run: &Run, output: &str) {
        let plan = self.state.plan.clone();
        let Some(mut attempt) = self.attempt(number) else { return };
        let Some(def) = plan.node(&attempt.node_id) else { return };
        // Whoever completes the task by hand may give only a summary.
        let output =
            if output.is_empty() && run.outcome() == RunOutcome::Completed { &run.summary } else { output };
        let outcome = match attempt.kind() {
            AttemptKind::Agent => answer::evaluate(run, output, def.answer_schema()),
            _ => answer::run_failure(run, "").map_or(Outcome::Complete(Value::Null), Outcome::Failed),
        };
        let Failure { class, error } = match &outcome {
            Outcome::Complete(_) => Failure::default(),
            Outcome::Partial(_, failure) | Outcome::Failed(failure) => failure.clone(),
        };
        let tries = attempt.tries.get_or_insert_default();
        tries.set_last_error_class(class);
        tries.last_error.clone_from(&error);
        let ended =
            AttemptEnded { number, task_id: attempt.task_id.clone(), error_class: class.into(), error };
        let node = self.charge(def, &attempt, run, output);
        self.emit(EventKind::AttemptEnded(ended), node);
        match attempt.kind() {
            AttemptKind::Probe => self.on_probe_ended(def, attempt, run, output),
            AttemptKind::Precheck => self.on_precheck_ended(def, attempt, outcome, output),
            AttemptKind::Agent | AttemptKind::Unspecified => {
                self.on_agent_ended(def, &attempt, outcome, output)
            }
        }
    }

    /// A precheck is a command that decides whether an item's agent runs at all.
    fn on_precheck_ended(&mut self, def: &NodeDef, attempt: Attempt, outcome: Outcome, output: &str) {
        match outcome {
            // The worker was lost before the precheck had a result, so the item is not skipped, and the
            // precheck runs again.
            Outcome::Failed(failure) if failure.class == ErrorClass::Crashed => {
                self.retry_or_fail(def, &attempt, failure, output);
            }
            Outcome::Failed(failure) => {
                let error = format!("its precheck did not pass: {}", failure.error);
                let failure = Failure::new(ErrorClass::PrecheckSkipped, error);
                self.settle_work(def, &attempt, NodeStatus::Skipped, Value::Null, failure);
            }
            Outcome::Complete(_) | Outcome::Partial(..) => {
                let agent =
                    Attempt { kind: AttemptKind::Agent.into(), tries: Some(Tries::default()), ..attempt };
                self.start_attempt(def, agent);
            }
        }
    }

    fn on_agent_ended(&mut self, def: &NodeDef, attempt: &Attempt, outcome: Outcome, output: &str) {
        // With this policy, a partial answer counts as done unless it says that work is left.
        let accepts_partial = def.harvest_policy.as_deref() == Some("validate");
        match outcome {
            Outcome::Failed(failure) => self.retry_or_fail(def, attempt, failure, output),
            Outcome::Partial(answer, failure) if !accepts_partial || answer::has_leftovers(&answer) => {
                self.settle_work(def, attempt, NodeStatus::Partial, answer, failure);
            }
            Outcome::Complete(answer) | Outcome::Partial(answer, _) => {
                self.settle_work(def, attempt, NodeStatus::Done, answer, Failure::default());
            }
        }
    }

    fn retry_or_fail(&mut self, def: &NodeDef, attempt: &Attempt, failure: Failure, output: &str) {
        if let Err(failure) = self.try_again(def, attempt, failure, answer::made_progress(output)) {
            self.settle_work(def, attempt, NodeStatus::Failed, Value::Null, failure);
        }
    }

    /// Adds an attempt's tokens to the totals, and returns its node with them added too. It returns `None`
    /// for an attempt that cost nothing.
    fn charge(&mut self, def: &NodeDef, attempt: &Attempt, run: &Run, output: &str) -> Option<Node> {
        if attempt.kind() != AttemptKind::Agent {
            return None;
        }
        let tokens = match run.report.as_ref().and_then(|report| report.tokens) {
            Some(reported) => reported,
            None if answer::made_progress(output) => {
                (attempt.prompt_bytes as usize + output.len()).div_ceil(BYTES_PER_TOKEN) as u64
            }
            None => return None,
        };
        self.totals.tokens = self.totals.tokens.saturating_add(tokens);
        self.totals.paid_count += 1;
        let node = self.node(def);
        Some(Node { tokens: node.tokens.saturating_add(tokens), paid_count: node.paid_count + 1, ..node })
    }

    /// Settles the item or the node that the attempt was for.
    fn settle_work(
        &mut self,
        def: &NodeDef,
        attempt: &Attempt,
        status: NodeStatus,
        answer: Value,
        failure: Failure,
    ) {
        let Failure { class, error } = failure;
        if let Some(position) = attempt.item_position {
            let output_json = if status.is_success() { answer.to_string() } else { String::new() };
            match self.item(&def.id, position) {
                Ok(listed) => {
                    let item = Item {
                        status: status.into(),
                        output_json,
                        error_class: class.into(),
                        error,
                        ..listed
                    };
                    self.settle_item(def, attempt, item);
                }
                Err(unreadable) => self.fail(def, unreadable),
            }
        } else if status.is_success() {
            let has_leftovers = status == NodeStatus::Partial && answer::has_leftovers(&answer);
            let node = Node {
                status: status.into(),
                error_class: class.into(),
                error,
                has_leftovers,
                ..self.node(def)
            };
            self.settle(def, node, &answer);
        } else {
            self.fail(def, Failure { class, error });
        }
    }
}
