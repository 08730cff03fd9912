//! Which failures are tried again, how often and how soon. Every path here is finite.

use runstead_proto::v1::{Attempt, ErrorClass, Tries};

use super::{Draft, advance::Failure};
use crate::graph::NodeDef;

/// Transient and bounded retries of all nodes together.
const RETRIES_PER_RUN: u32 = 6;
const LOSSES: u32 = 10;
const FIRST_PAUSE_S: f64 = 5.0;
const LATER_PAUSE_S: f64 = 20.0;
const RATE_LIMIT_PAUSE_S: f64 = 300.0;

/// Whether what was spent, with one more attempt at the mean cost, reaches the cap.
fn reaches(cap: u64, tokens: u64, paid_count: u64) -> bool {
    tokens.saturating_add(tokens.checked_div(paid_count).unwrap_or(0)) >= cap
}

impl Draft<'_> {
    pub fn is_over_budget(&self) -> bool {
        self.state
            .plan
            .budget
            .is_some_and(|budget| reaches(budget.tokens, self.totals.tokens, self.totals.paid_count))
    }

    pub fn is_over_own_budget(&self, def: &NodeDef) -> bool {
        def.budget
            .zip(self.state.node(&def.id).ok())
            .is_some_and(|(budget, node)| reaches(budget.tokens, node.tokens, node.paid_count))
    }

    pub fn own_budget_failure(&self, def: &NodeDef) -> Failure {
        let (spent, cap) = (self.node(def).tokens, def.budget.map_or(0, |budget| budget.tokens));
        Failure::new(ErrorClass::BudgetExhausted, format!("it has used {spent} of its {cap} tokens"))
    }

    /// Starts the next attempt, or gives the failure that stands.
    pub fn try_again(
        &mut self,
        def: &NodeDef,
        attempt: &Attempt,
        failure: Failure,
        made_progress: bool,
    ) -> Option<Failure> {
        let mut tries = attempt.tries.clone().unwrap_or_default();
        match self.pause_s(def, &mut tries, failure, made_progress) {
            Ok(_) if self.is_over_own_budget(def) => Some(self.own_budget_failure(def)),
            Ok(pause_s) => {
                let not_before = self.in_seconds(pause_s).filter(|_| pause_s > 0.0);
                self.start(def, Attempt { not_before, tries: Some(tries), ..attempt.clone() });
                None
            }
            Err(failure) => Some(failure),
        }
    }

    fn pause_s(
        &mut self,
        def: &NodeDef,
        tries: &mut Tries,
        failure: Failure,
        made_progress: bool,
    ) -> Result<f64, Failure> {
        use ErrorClass::*;
        let may_retry = !self.state.plan.is_exit(def);
        let has_allowance = may_retry && self.totals.retry_count < RETRIES_PER_RUN;
        let is_bounded = match failure.0 {
            Transport | EarlyDeath | CapExhausted | Timeout | MalformedTurn => made_progress,
            class => class == LeaseBusy,
        };
        match failure.0 {
            // A worker that vanishes says nothing about the work, so it draws on no allowance.
            Crashed if tries.lost_count + 1 < LOSSES => {
                tries.lost_count += 1;
                Ok(0.0)
            }
            Schema if may_retry && tries.correction.is_empty() => {
                tries.correction = failure.1;
                Ok(0.0)
            }
            Ratelimit
                if may_retry && f64::from(tries.rate_limit_count + 1) * RATE_LIMIT_PAUSE_S <= def.timeout =>
            {
                tries.rate_limit_count += 1;
                Ok(RATE_LIMIT_PAUSE_S)
            }
            _ if is_bounded && has_allowance && tries.bounded_count < def.retry.bounded => {
                (tries.bounded_count, self.totals.retry_count) =
                    (tries.bounded_count + 1, self.totals.retry_count + 1);
                Ok(FIRST_PAUSE_S)
            }
            Transport | Unknown
                if !made_progress && has_allowance && tries.transient_count < def.retry.transient =>
            {
                (tries.transient_count, self.totals.retry_count) =
                    (tries.transient_count + 1, self.totals.retry_count + 1);
                Ok(if tries.transient_count == 1 { FIRST_PAUSE_S } else { LATER_PAUSE_S })
            }
            Transport | Unknown if !made_progress && tries.transient_count > 0 => {
                Err(Failure(TransportExhausted, failure.1))
            }
            _ => Err(failure),
        }
    }
}
