//! Starting and withdrawing attempts. An attempt is one try at a node, or at one item of a fan-out. It is
//! dispatched by giving the board a task, which a worker then runs.

use runstead_proto::{
    prefix,
    v1::{workflow_event::Kind as EventKind, *},
};
use serde_json::Value;

use super::{Transaction, failure::Failure};
use crate::graph::NodeDef;

/// How much of the workflow's name goes into a task's title.
const NAME_BYTES: usize = 200;
const LONGEST_COMMAND_S: f64 = 300.0;
const SHORTEST_COMMAND_S: f64 = 1.0;
/// A worker should stop an attempt at its timeout. In case it does not, the board ends the task after one and
/// a half times the timeout, plus this margin.
const RUNTIME_MARGIN_MS: u32 = 60_000;

/// The command that an attempt runs, which is empty for an agent, and its timeout in seconds.
fn command_and_timeout_s(def: &NodeDef, kind: AttemptKind) -> (Vec<String>, f64) {
    match (kind, def.wait(), &def.fanout) {
        (AttemptKind::Probe, Some(wait), _) => {
            (wait.until_argv.clone(), wait.every_s().clamp(SHORTEST_COMMAND_S, LONGEST_COMMAND_S))
        }
        (AttemptKind::Precheck, _, Some(fan_out)) => (fan_out.precheck_argv.clone(), LONGEST_COMMAND_S),
        _ => (Vec::new(), def.timeout),
    }
}

impl Transaction<'_> {
    /// A waiting attempt with the next number, and the item, kind, start time and tries of `template`.
    fn new_attempt(&mut self, node_id: &str, template: Attempt) -> Attempt {
        self.totals.attempt_count += 1;
        Attempt {
            number: self.totals.attempt_count,
            node_id: node_id.to_owned(),
            status: AttemptStatus::Waiting.into(),
            item_position: template.item_position,
            kind: template.kind,
            not_before: template.not_before,
            tries: template.tries,
            ..Attempt::default()
        }
    }

    /// Makes a new attempt like `template`, and dispatches it at once unless it has to wait.
    pub fn start_attempt(&mut self, def: &NodeDef, template: Attempt) {
        let attempt = self.new_attempt(&def.id, template);
        let mut node = self.node(def);
        if let Some(progress) = &mut node.fan_out
            && let Some(position) = attempt.item_position
        {
            progress.started_count = progress.started_count.max(position + 1);
        }
        // A first attempt is made only when work may start, but a retry can come while the workflow aborts.
        let is_first = attempt.tries.is_none();
        let may_start = is_first || self.state.plan.is_exit(def) || !self.is_aborting();
        if attempt.not_before.is_none() && may_start && self.can_afford(def, &attempt) {
            self.dispatch(def, node, attempt);
        } else {
            self.emit(EventKind::AttemptDeferred(attempt), Some(node));
        }
    }

    /// Whether the workflow's budget of model tokens allows this attempt. An attempt that runs a command
    /// costs none, and the `on_exit` node runs whatever the budget says.
    fn can_afford(&self, def: &NodeDef, attempt: &Attempt) -> bool {
        attempt.kind() != AttemptKind::Agent || self.state.plan.is_exit(def) || !self.is_over_budget()
    }

    /// Dispatches the node's waiting attempts whose time has come.
    pub fn dispatch_due(&mut self, def: &NodeDef, may_start: bool) {
        let is_due = |attempt: &&Attempt| {
            attempt.status() == AttemptStatus::Waiting
                && (attempt.not_before.is_none() || self.has_passed(attempt.not_before))
        };
        let due: Vec<_> = self.state.attempts_at(&def.id).filter(is_due).cloned().collect();
        for attempt in due {
            // Dispatching an earlier one may have failed the node.
            if self.state.status_of(&def.id) != NodeStatus::Running {
                return;
            }
            if may_start && self.can_afford(def, &attempt) {
                self.dispatch(def, self.node(def), attempt);
            } else if attempt.not_before.is_some() {
                // The attempt is due but may not start. Its start time is cleared, because a time in the past
                // would make the workflow's timer fire again and again.
                self.emit(EventKind::AttemptDeferred(Attempt { not_before: None, ..attempt }), None);
            }
        }
    }

    /// Gives the board the attempt's task, or fails the node if that cannot be made.
    fn dispatch(&mut self, def: &NodeDef, node: Node, attempt: Attempt) {
        if let Err(failure) = self.try_dispatch(def, node, attempt) {
            self.fail(def, failure);
        }
    }

    fn try_dispatch(&mut self, def: &NodeDef, mut node: Node, attempt: Attempt) -> Result<(), Failure> {
        let item = attempt.item_position.map(|position| self.item(&def.id, position)).transpose()?;
        // A first attempt has no tries yet.
        let mut tries = attempt.tries.clone().unwrap_or_default();
        let prompt = match attempt.kind() {
            AttemptKind::Agent => self.prompt(def, item.as_ref(), &tries)?,
            _ => String::new(),
        };
        tries.count = tries.count.saturating_add(1);
        let attempt = Attempt {
            status: AttemptStatus::Queued.into(),
            task_id: format!("{}-{}", self.state.workflow.id, attempt.number),
            not_before: None,
            tries: Some(tries),
            prompt_bytes: prompt.len() as u32,
            ..attempt
        };
        node.attempt_count = node.attempt_count.saturating_add(1);
        node.task_id.clone_from(&attempt.task_id);
        let task = self.task(def, &attempt, item.map(|item| item.index));
        let dispatched = AttemptDispatched { attempt: Some(attempt), task: Some(task), prompt };
        self.tell_board(EventKind::AttemptDispatched(dispatched), Some(node));
        Ok(())
    }

    fn task(&self, def: &NodeDef, attempt: &Attempt, item_index: Option<u32>) -> Task {
        let workflow = self.state.workflow();
        let origin = self.state.origin();
        let (command, timeout_s) = command_and_timeout_s(def, attempt.kind());
        let timeout_ms = ((timeout_s * 1000.0) as u32).max(1);
        let index_suffix = item_index.map(|index| format!("[{index}]")).unwrap_or_default();
        let kind = if command.is_empty() { TaskKind::Node } else { TaskKind::Probe };
        Task {
            id: attempt.task_id.clone(),
            title: format!("{}: {}{index_suffix}", prefix(&workflow.name, NAME_BYTES), def.id),
            kind: kind.into(),
            assignee: def.profile.as_ref().map_or(origin.profile, |name| name.to_lowercase()),
            tenant: origin.tenant,
            created_by: workflow.id.clone(),
            owner: self.context.stream.to_string(),
            setup: Some(TaskSetup {
                workspace: WorkspaceKind::Scratch.into(),
                command,
                model: def.for_worker.get("model").and_then(Value::as_str).unwrap_or_default().to_owned(),
                max_runtime_ms: timeout_ms + timeout_ms / 2 + RUNTIME_MARGIN_MS,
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

    /// Ends an attempt that has no result yet. If it has a task, the board is told to take that back.
    fn withdraw(&mut self, attempt: &Attempt, cause: &Failure) {
        let ended = EventKind::AttemptEnded(AttemptEnded {
            number: attempt.number,
            task_id: attempt.task_id.clone(),
            error_class: cause.class.into(),
            error: cause.error.clone(),
        });
        if attempt.task_id.is_empty() { self.emit(ended, None) } else { self.tell_board(ended, None) }
    }

    pub fn withdraw_all(&mut self, node_id: &str, cause: &Failure) {
        let attempts: Vec<_> = self.state.attempts_at(node_id).cloned().collect();
        for attempt in &attempts {
            self.withdraw(attempt, cause);
        }
    }

    /// Takes back the node's tasks, and leaves a waiting attempt for each, in case the workflow is resumed.
    pub fn suspend_attempts(&mut self, node_id: &str, cause: &str) {
        let is_dispatched = |attempt: &&Attempt| attempt.status() != AttemptStatus::Waiting;
        let dispatched: Vec<_> = self.state.attempts_at(node_id).filter(is_dispatched).cloned().collect();
        for mut attempt in dispatched {
            self.withdraw(&attempt, &Failure::new(ErrorClass::Cancelled, cause));
            // This makes the next prompt say that earlier work was cut short.
            if attempt.status() == AttemptStatus::Running
                && let Some(tries) = &mut attempt.tries
            {
                tries.set_last_error_class(ErrorClass::Cancelled);
            }
            let waiting = self.new_attempt(node_id, Attempt { not_before: None, ..attempt });
            self.emit(EventKind::AttemptDeferred(waiting), None);
        }
    }
}
