//! Attempts: handing each to the board as a task, and taking what came of it.

use runstead_proto::{
    prefix,
    v1::{workflow_event::Kind as Happened, *},
};
use serde_json::Value;

use super::{
    Draft,
    advance::Failure,
    harvest::{self, Harvest},
};
use crate::graph::NodeDef;

const BYTES_PER_TOKEN: usize = 4;
const NAME_BYTES: usize = 200;
const LONGEST_COMMAND_S: f64 = 300.0;
const SHORTEST_COMMAND_S: f64 = 1.0;
/// How long after its worker should have stopped an attempt the board takes it back.
const CAP_MARGIN_MS: u32 = 60_000;

impl Draft<'_> {
    /// Makes a new attempt with the item, kind, time and tries of `like`.
    pub fn start(&mut self, def: &NodeDef, like: Attempt) {
        self.totals.attempt_count += 1;
        let Attempt { item_position, kind, not_before, tries, .. } = like;
        let (number, node_id, status) =
            (self.totals.attempt_count, def.id.clone(), AttemptStatus::Waiting.into());
        let attempt =
            Attempt { number, node_id, item_position, kind, status, not_before, tries, ..Attempt::default() };
        let mut node = self.node(def);
        if let Some((fan_out, position)) = node.fan_out.as_mut().zip(item_position) {
            fan_out.started_count = fan_out.started_count.max(position + 1);
        }
        // Only a retry can come about while the run is ending.
        let may_start = attempt.tries.is_none() || self.state.plan.is_exit(def) || !self.is_aborting();
        if not_before.is_none() && may_start && self.can_afford(def, &attempt) {
            self.dispatch(def, node, attempt);
        } else {
            self.emit(Happened::AttemptDeferred(attempt), Some(node));
        }
    }

    fn can_afford(&self, def: &NodeDef, attempt: &Attempt) -> bool {
        attempt.kind() != AttemptKind::Agent || self.state.plan.is_exit(def) || !self.is_over_budget()
    }

    pub fn dispatch_due(&mut self, def: &NodeDef, may_start: bool) {
        let is_due = |attempt: &&Attempt| {
            attempt.status() == AttemptStatus::Waiting
                && (attempt.not_before.is_none() || self.has_passed(attempt.not_before))
        };
        for attempt in self.state.attempts_at(&def.id).filter(is_due).cloned().collect::<Vec<_>>() {
            if self.state.status_of(&def.id) != NodeStatus::Running {
                return;
            } else if may_start && self.can_afford(def, &attempt) {
                self.dispatch(def, self.node(def), attempt);
            } else if attempt.not_before.is_some() {
                self.emit(Happened::AttemptDeferred(Attempt { not_before: None, ..attempt }), None);
            }
        }
    }

    fn dispatch(&mut self, def: &NodeDef, mut node: Node, attempt: Attempt) {
        let (item, mut tries) = (
            attempt.item_position.map(|at| self.item(&def.id, at)),
            attempt.tries.clone().unwrap_or_default(),
        );
        let prompt = match attempt.kind() {
            AttemptKind::Agent => self.prompt(def, item.as_ref(), &tries),
            _ => Ok(String::new()),
        };
        let prompt = match prompt {
            Ok(prompt) => prompt,
            Err(failure) => return self.fail(def, failure),
        };
        (tries.count, node.attempt_count) =
            (tries.count.saturating_add(1), node.attempt_count.saturating_add(1));
        let attempt = Attempt {
            status: AttemptStatus::Queued.into(),
            task_id: format!("{}-{}", self.state.workflow.id, attempt.number),
            not_before: None,
            tries: Some(tries),
            prompt_bytes: prompt.len() as u32,
            ..attempt
        };
        node.task_id.clone_from(&attempt.task_id);
        let task = Some(self.task(def, &attempt, item.map(|item| item.index)));
        self.tell_board(
            Happened::AttemptDispatched(AttemptDispatched { attempt: Some(attempt), task, prompt }),
            Some(node),
        );
    }

    fn task(&self, def: &NodeDef, attempt: &Attempt, item_index: Option<u32>) -> Task {
        let (workflow, origin, wait) =
            (self.state.workflow(), self.state.origin(), def.wait().unwrap_or_default());
        let (command, timeout_s) = match attempt.kind() {
            AttemptKind::Probe => {
                (wait.until_argv.clone(), wait.every_s().clamp(SHORTEST_COMMAND_S, LONGEST_COMMAND_S))
            }
            AttemptKind::Precheck => {
                (def.fanout.iter().flat_map(|own| own.precheck_argv.clone()).collect(), LONGEST_COMMAND_S)
            }
            AttemptKind::Agent | AttemptKind::Unspecified => (Vec::new(), def.timeout),
        };
        let timeout_ms = ((timeout_s * 1000.0) as u32).max(1);
        let place = item_index.map(|index| format!("[{index}]")).unwrap_or_default();
        Task {
            id: attempt.task_id.clone(),
            title: format!("{}: {}{place}", prefix(&workflow.name, NAME_BYTES), def.id),
            kind: if command.is_empty() { TaskKind::Node } else { TaskKind::Probe }.into(),
            assignee: def.profile.as_ref().map_or(origin.profile, |name| name.to_lowercase()),
            tenant: origin.tenant,
            created_by: workflow.id.clone(),
            owner: self.context.stream.to_string(),
            setup: Some(TaskSetup {
                workspace: WorkspaceKind::Scratch.into(),
                command,
                model: def.for_worker.get("model").and_then(Value::as_str).unwrap_or_default().to_owned(),
                max_runtime_ms: timeout_ms + timeout_ms / 2 + CAP_MARGIN_MS,
                ..TaskSetup::default()
            }),
            node: Some(Box::new(NodeWork {
                workflow_id: workflow.id.clone(),
                node_id: def.id.clone(),
                item_index,
                attempt_number: attempt.number,
                try_number: attempt.tries.as_ref().map_or(1, |tries| tries.count),
                timeout_ms,
                max_turns: def.max_turns,
                options_json: self.state.plan.options_json(def),
            })),
            ..Task::default()
        }
    }

    fn withdraw(&mut self, attempt: &Attempt, Failure(class, error): &Failure) {
        let (number, task_id) = (attempt.number, attempt.task_id.clone());
        let ended = Happened::AttemptEnded(AttemptEnded {
            number,
            task_id,
            error_class: (*class).into(),
            error: error.clone(),
        });
        if attempt.task_id.is_empty() { self.emit(ended, None) } else { self.tell_board(ended, None) }
    }

    pub fn withdraw_all(&mut self, node_id: &str, cause: &Failure) {
        let attempts: Vec<_> = self.state.attempts_at(node_id).cloned().collect();
        attempts.iter().for_each(|attempt| self.withdraw(attempt, cause));
    }

    /// Takes back the node's tasks, and keeps an attempt in waiting for each.
    pub fn park_attempts(&mut self, node_id: &str, cause: &str) {
        let live =
            self.state.attempts_at(node_id).filter(|attempt| attempt.status() != AttemptStatus::Waiting);
        for attempt in live.cloned().collect::<Vec<_>>() {
            self.withdraw(&attempt, &Failure::new(ErrorClass::Cancelled, cause));
            self.totals.attempt_count += 1;
            let (has_begun, Attempt { node_id, item_position, kind, mut tries, .. }) =
                (attempt.status() == AttemptStatus::Running, attempt);
            tries
                .iter_mut()
                .filter(|_| has_begun)
                .for_each(|tries| tries.set_last_error_class(ErrorClass::Cancelled));
            let (number, status) = (self.totals.attempt_count, AttemptStatus::Waiting.into());
            self.emit(
                Happened::AttemptDeferred(Attempt {
                    number,
                    node_id,
                    item_position,
                    kind,
                    status,
                    tries,
                    ..Attempt::default()
                }),
                None,
            );
        }
    }

    /// News of an attempt that has been withdrawn meanwhile changes nothing, here or below.
    pub fn take_start(&mut self, number: u64, run: &Run) {
        let Some(mut attempt) = self.state.attempts.get(&number).map(|attempt| Attempt::clone(attempt))
        else {
            return;
        };
        let tries = attempt.tries.get_or_insert_default();
        tries.started_at = tries.started_at.or(run.started_at);
        let (worker, session_id) = (run.worker.clone(), run.session_id.clone());
        self.emit(
            Happened::AttemptStarted(Attempt {
                status: AttemptStatus::Running.into(),
                worker,
                session_id,
                ..attempt
            }),
            None,
        );
    }

    pub fn take_end(&mut self, number: u64, run: &Run, output: &str) {
        let plan = self.state.plan.clone();
        let Some(mut attempt) = self.state.attempts.get(&number).map(|attempt| Attempt::clone(attempt))
        else {
            return;
        };
        let Some(def) = plan.node(&attempt.node_id) else { return };
        // Whoever completes the task by hand may give only a summary.
        let output =
            if output.is_empty() && run.outcome() == RunOutcome::Completed { &run.summary } else { output };
        let harvest = match attempt.kind() {
            AttemptKind::Agent => harvest::harvest(run, output, def.answer_schema()),
            _ => harvest::mishap(run, "").map_or(Harvest::Whole(Value::Null), Harvest::Failed),
        };
        let Failure(class, error) = match &harvest {
            Harvest::Whole(_) => Failure(ErrorClass::Unspecified, String::new()),
            Harvest::Partial(_, failure) | Harvest::Failed(failure) => failure.clone(),
        };
        let tries = attempt.tries.get_or_insert_default();
        (tries.last_error_class, tries.last_error) = (class.into(), error.clone());
        let ended =
            AttemptEnded { number, task_id: attempt.task_id.clone(), error_class: class.into(), error };
        let node = self.charge(def, &attempt, run, output);
        self.emit(Happened::AttemptEnded(ended), node);
        match (attempt.kind(), harvest) {
            (AttemptKind::Probe, _) => self.take_probe(def, attempt, run, output),
            (AttemptKind::Precheck, Harvest::Failed(failure)) if failure.0 != ErrorClass::Crashed => {
                let failure = Failure::new(
                    ErrorClass::PrecheckSkipped,
                    format!("its precheck did not pass: {}", failure.1),
                );
                self.conclude_attempt(def, &attempt, NodeStatus::Skipped, Value::Null, Some(failure));
            }
            (_, Harvest::Failed(failure)) => {
                if let Some(failure) = self.try_again(def, &attempt, failure, harvest::made_progress(output))
                {
                    self.conclude_attempt(def, &attempt, NodeStatus::Failed, Value::Null, Some(failure));
                }
            }
            (AttemptKind::Precheck, _) => {
                self.start(
                    def,
                    Attempt { kind: AttemptKind::Agent.into(), tries: Some(Tries::default()), ..attempt },
                );
            }
            (_, Harvest::Partial(answer, failure))
                if def.harvest_policy.as_deref() != Some("validate") || harvest::has_leftovers(&answer) =>
            {
                self.conclude_attempt(def, &attempt, NodeStatus::Partial, answer, Some(failure));
            }
            (_, Harvest::Whole(answer) | Harvest::Partial(answer, _)) => {
                self.conclude_attempt(def, &attempt, NodeStatus::Done, answer, None);
            }
        }
    }

    /// The node with the attempt's cost added, if it had one.
    fn charge(&mut self, def: &NodeDef, attempt: &Attempt, run: &Run, output: &str) -> Option<Node> {
        let estimate = || (attempt.prompt_bytes as usize + output.len()).div_ceil(BYTES_PER_TOKEN) as u64;
        let reported = run.report.as_ref().and_then(|report| report.tokens);
        let tokens = reported.or_else(|| harvest::made_progress(output).then(estimate));
        let (tokens, node) = (tokens.filter(|_| attempt.kind() == AttemptKind::Agent)?, self.node(def));
        (self.totals.tokens, self.totals.paid_count) =
            (self.totals.tokens.saturating_add(tokens), self.totals.paid_count + 1);
        Some(Node { tokens: node.tokens.saturating_add(tokens), paid_count: node.paid_count + 1, ..node })
    }

    /// Settles the item or the node that the attempt was for.
    fn conclude_attempt(
        &mut self,
        def: &NodeDef,
        attempt: &Attempt,
        status: NodeStatus,
        answer: Value,
        failure: Option<Failure>,
    ) {
        let Failure(class, error) = failure.unwrap_or(Failure(ErrorClass::Unspecified, String::new()));
        if attempt.item_position.is_some() {
            let output_json = if status.is_success() { answer.to_string() } else { String::new() };
            let outcome = Item {
                status: status.into(),
                output_json,
                error_class: class.into(),
                error,
                ..Item::default()
            };
            self.settle_item(def, attempt, outcome);
        } else if status.is_success() {
            let has_leftovers = status == NodeStatus::Partial && harvest::has_leftovers(&answer);
            self.settle(
                def,
                Node {
                    status: status.into(),
                    error_class: class.into(),
                    error,
                    has_leftovers,
                    ..self.node(def)
                },
                &answer,
            );
        } else {
            self.fail(def, Failure(class, error));
        }
    }
}
