//! Which failed attempts are tried again, how often and how soon, and the token budgets that limit them.
//! Every kind of retry has a limit, so no node is tried for ever.

use runstead_proto::v1::{Attempt, ErrorClass, Tries, WorkflowTotals};

use super::{Transaction, failure::Failure};
use crate::graph::NodeDef;

/// The limit for the transient and bounded retries of all nodes together.
const RETRIES_PER_WORKFLOW: u32 = 6;
/// A node or an item fails when this many of its workers have vanished.
const MAX_LOST_WORKERS: u32 = 10;
const FIRST_PAUSE_S: f64 = 5.0;
const LATER_PAUSE_S: f64 = 20.0;
const RATE_LIMIT_PAUSE_S: f64 = 300.0;

/// Whether the `tokens` that `paid_count` attempts have spent, plus one more attempt at their mean cost,
/// reach the cap.
fn reaches(cap: u64, tokens: u64, paid_count: u64) -> bool {
    tokens.saturating_add(tokens.checked_div(paid_count).unwrap_or(0)) >= cap
}

impl Transaction<'_> {
    pub fn is_over_budget(&self) -> bool {
        let WorkflowTotals { tokens, paid_count, .. } = self.totals;
        self.state.plan.budget.is_some_and(|budget| reaches(budget.tokens, tokens, paid_count))
    }

    pub fn is_over_node_budget(&self, def: &NodeDef) -> bool {
        let Some(budget) = def.budget else { return false };
        self.state.node(&def.id).is_ok_and(|node| reaches(budget.tokens, node.tokens, node.paid_count))
    }

    pub fn node_budget_failure(&self, def: &NodeDef) -> Failure {
        let spent = self.node(def).tokens;
        let cap = def.budget.map_or(0, |budget| budget.tokens);
        Failure::new(ErrorClass::BudgetExhausted, format!("it has used {spent} of its {cap} tokens"))
    }

    /// Starts the next attempt. If none is allowed, it returns the failure that the node or item ends with.
    pub fn try_again(
        &mut self,
        def: &NodeDef,
        attempt: &Attempt,
        failure: Failure,
        made_progress: bool,
    ) -> Result<(), Failure> {
        let mut tries = attempt.tries.clone().unwrap_or_default();
        let pause_s = self.count_retry(def, &mut tries, failure, made_progress)?;
        if self.is_over_node_budget(def) {
            return Err(self.node_budget_failure(def));
        }
        let not_before = if pause_s > 0.0 { self.in_seconds(pause_s) } else { None };
        self.start_attempt(def, Attempt { not_before, tries: Some(tries), ..attempt.clone() });
        Ok(())
    }

    /// Counts a retry against the limit for this kind of failure, and returns the pause before it in seconds.
    /// If no retry is left, it returns the failure.
    ///
    /// A transient retry follows a failure in which the agent produced nothing. A bounded retry follows one
    /// that cut its work short.
    fn count_retry(
        &mut self,
        def: &NodeDef,
        tries: &mut Tries,
        failure: Failure,
        made_progress: bool,
    ) -> Result<f64, Failure> {
        use ErrorClass::*;
        let may_retry = !self.state.plan.is_exit(def);
        let has_allowance = may_retry && self.totals.retry_count < RETRIES_PER_WORKFLOW;
        let is_bounded = match failure.class {
            Transport | EarlyDeath | CapExhausted | Timeout | MalformedTurn => made_progress,
            LeaseBusy => true,
            _ => false,
        };
        match failure.class {
            // Losing a worker is no fault of the node, so this retry has its own limit, and does not count
            // against the node's or the workflow's retries.
            Crashed if tries.lost_count + 1 < MAX_LOST_WORKERS => {
                tries.lost_count += 1;
                Ok(0.0)
            }
            // An answer that does not fit its schema gets one retry, whose prompt says what was wrong.
            Schema if may_retry && tries.correction.is_empty() => {
                tries.correction = failure.error;
                Ok(0.0)
            }
            Ratelimit
                if may_retry && f64::from(tries.rate_limit_count + 1) * RATE_LIMIT_PAUSE_S <= def.timeout =>
            {
                tries.rate_limit_count += 1;
                Ok(RATE_LIMIT_PAUSE_S)
            }
            _ if is_bounded && has_allowance && tries.bounded_count < def.retry.bounded => {
                tries.bounded_count += 1;
                self.totals.retry_count += 1;
                Ok(FIRST_PAUSE_S)
            }
            Transport | Unknown
                if !made_progress && has_allowance && tries.transient_count < def.retry.transient =>
            {
                tries.transient_count += 1;
                self.totals.retry_count += 1;
                Ok(if tries.transient_count == 1 { FIRST_PAUSE_S } else { LATER_PAUSE_S })
            }
            Transport | Unknown if !made_progress && tries.transient_count > 0 => {
                Err(Failure { class: TransportExhausted, error: failure.error })
            }
            _ => Err(failure),
        }
    }
}
