//! Calling an agent to answer in a session.
//!
//! A call puts a task of the kind `turn` on a system board, where an agent claims that task. The call is
//! `Ordering` until the board has the task, then `Ordered`, and `Withdrawing` if the reply is no longer
//! wanted. It lasts as long as its task, so a session never has two agents at once.

use runstead_proto::{
    DEFAULT_BOARD, Result, StreamName,
    blob::sha256,
    limits::KIB,
    prefix, system_board,
    v1::{session_event::Kind as Happened, *},
};

use super::{SessionState, Work};
use crate::{Context, Decision, Effect, EffectId, board, validate};

/// A turn fails once this many agents in a row have ended without replying, so that a turn which crashes its
/// agent is not retried for ever.
const LOST_AGENTS: u32 = 5;
const CHANGED_ARGUMENTS_BYTES: usize = 16 * KIB;
const TASK_ID_DIGITS: usize = 12;

impl SessionState {
    /// A call whose task will have the board and tenant of `place`. Its id is the `seq` of the decision's
    /// next record.
    fn new_call(&self, place: TaskRef, context: &Context, decision: &Decision) -> AgentCall {
        let id = context.seq + decision.events.len() as u64 + 1;
        let task_id = format!("turn-{}-{id}", &sha256(self.session.id.as_bytes())[..TASK_ID_DIGITS]);
        AgentCall {
            id,
            task: Some(TaskRef { id: task_id, ..place }),
            status: AgentCallStatus::Ordering.into(),
            wants_reply: true,
            ..AgentCall::default()
        }
    }

    /// Changes the current call, if there is one, and records it if it has changed.
    fn revise_call(&self, decision: &mut Decision, revise: impl FnOnce(&mut AgentCall)) {
        let Some(mut call) = self.agent_call.clone() else { return };
        revise(&mut call);
        if Some(&call) != self.agent_call.as_ref() {
            decision.record(Happened::AgentCalled(call));
        }
    }

    fn call_of(&self, task_id: &str) -> Option<&AgentCall> {
        self.agent_call.as_ref().filter(|call| call.task.as_ref().is_some_and(|task| task.id == task_id))
    }

    /// Whether a writer other than this call's agent holds the turn.
    fn is_held_by_other(&self, call: &AgentCall) -> bool {
        self.running_turn().is_some_and(|turn| turn.epoch != call.epoch)
    }

    /// Asks for an agent's reply. If a call is already open, that call is reused.
    pub(super) fn call_agent(&self, context: &Context, decision: &mut Decision) -> Result<()> {
        context.caller.require(Permission::WriteTasks)?;
        if self.agent_call.is_some() {
            self.revise_call(decision, |call| {
                call.wants_reply = true;
                call.lost_count = 0;
            });
            return Ok(());
        }
        // The task goes where the session's own task is, so that its run can see the session. Otherwise it
        // goes to one of the caller's boards, so that its run cannot reach a board that the caller cannot.
        let own = || TaskRef {
            board: context.caller.boards().first().map_or(DEFAULT_BOARD, String::as_str).to_owned(),
            ..TaskRef::default()
        };
        let place = self.session.task.clone().unwrap_or_else(own);
        let call = self.new_call(TaskRef { board: system_board(&place.board), ..place }, context, decision);
        decision.record(Happened::AgentCalled(call));
        Ok(())
    }

    /// Notes the epoch of a turn that the called agent has just begun.
    pub(super) fn note_agents_turn(&self, epoch: u64, context: &Context, decision: &mut Decision) {
        if context.caller.run().is_some_and(|run| self.call_of(&run.task.id).is_some()) {
            self.revise_call(decision, |call| call.epoch = epoch);
        }
    }

    /// Notes that the agent has ended its turn. If input is still queued, another reply is wanted.
    pub(super) fn note_agents_reply(&self, epoch: u64, decision: &mut Decision) {
        self.revise_call(decision, |call| {
            if call.epoch == epoch {
                call.wants_reply = !self.inputs.is_empty();
                call.lost_count = 0;
            }
        });
    }

    /// Cancels the request for a reply, and returns whether a reply was wanted. The task is withdrawn, unless
    /// its agent holds the turn: that agent sees the turn close, and leaves by itself.
    pub(super) fn call_off_agent(&self, decision: &mut Decision) -> bool {
        self.revise_call(decision, |call| {
            let is_in_turn = self.running_turn().is_some_and(|turn| turn.epoch == call.epoch);
            call.wants_reply = false;
            if call.status() == AgentCallStatus::Ordered && !is_in_turn {
                call.set_status(AgentCallStatus::Withdrawing);
            }
        });
        self.agent_call.as_ref().is_some_and(|call| call.wants_reply)
    }

    /// Notes that the board has the call's task. If the reply was cancelled meanwhile, the task is withdrawn.
    pub(super) fn confirm_order(&self, task_id: &str) -> Decision {
        let mut decision = Decision::default();
        if self.call_of(task_id).is_some_and(|call| call.status() == AgentCallStatus::Ordering) {
            self.revise_call(&mut decision, |call| {
                let is_needed = call.wants_reply || call.epoch != 0;
                call.set_status(if is_needed {
                    AgentCallStatus::Ordered
                } else {
                    AgentCallStatus::Withdrawing
                });
            });
        }
        decision
    }

    /// Handles the end of the call's task. If a reply is still wanted, another agent is called, or else the
    /// turn fails. News of an earlier call's task is ignored.
    pub(super) fn take_agents_end(&self, task_id: &str, run: &Run, context: &Context) -> Decision {
        let mut decision = Decision::default();
        let Some(call) = self.call_of(task_id) else { return decision };
        let Some(task) = &call.task else { return decision };
        let has_replied = self.turn.as_ref().is_some_and(|turn| {
            turn.epoch == call.epoch && matches!(turn.status(), TurnStatus::Completed | TurnStatus::Failed)
        });
        let is_final =
            matches!(run.outcome(), RunOutcome::SpawnFailed | RunOutcome::TimedOut | RunOutcome::Interrupted);
        let lost_count = if has_replied { 0 } else { call.lost_count + 1 };
        if call.wants_reply && !is_final && lost_count < LOST_AGENTS {
            let next = self.new_call(task.clone(), context, &decision);
            let epoch = if has_replied { 0 } else { call.epoch };
            decision.record(Happened::AgentCalled(AgentCall { epoch, lost_count, ..next }));
            return decision;
        }
        // Every client looks at the turn to learn what went wrong, so if no turn is running, one is begun
        // only to be closed as failed.
        if call.wants_reply && !self.is_held_by_other(call) {
            if self.running_turn().is_none() {
                let epoch = self.next_epoch();
                decision.record(Happened::TurnBegan(TurnBegan { epoch, ..TurnBegan::default() }));
            }
            let reason = if is_final {
                format!("its agent could not answer: {}", run.error)
            } else {
                format!("it lost its agent {LOST_AGENTS} times; the last time, {}", run.error)
            };
            let reason = prefix(&reason, validate::LABEL_BYTES).to_owned();
            self.close_turn(TurnStatus::Failed, reason, context, &mut decision);
        }
        decision.record(Happened::AgentDismissed(call.id));
        decision
    }

    /// The work of creating the call's task on its board, or of withdrawing it.
    pub(super) fn order_effect(&self) -> Option<Effect<Work>> {
        let call = self.agent_call.as_ref()?;
        let Session { id, profile, .. } = &self.session;
        let TaskRef { board, id: task_id, tenant } = call.task.clone()?;
        let (index, order, then) = match call.status() {
            AgentCallStatus::Ordering if !self.is_held_by_other(call) => {
                let task = Task {
                    id: task_id.clone(),
                    title: format!("A turn of session {id}"),
                    kind: TaskKind::Turn.into(),
                    assignee: profile.clone(),
                    tenant,
                    session_id: id.clone(),
                    owner: format!("session/{id}"),
                    setup: Some(TaskSetup {
                        workspace: WorkspaceKind::Scratch.into(),
                        ..TaskSetup::default()
                    }),
                    ..Task::default()
                };
                let order =
                    board::Command::CreateOwnedTask { task, body: format!("Answer in session {id}.") };
                (0, order, super::Command::AgentOrdered { task_id: task_id.clone() })
            }
            AgentCallStatus::Withdrawing => {
                let reason = "the reply was called off".to_owned();
                let run =
                    Run { outcome: RunOutcome::Released.into(), error: reason.clone(), ..Run::default() };
                let order = board::Command::Withdraw { task_id: task_id.clone(), reason };
                (1, order, super::Command::AgentEnded { task_id: task_id.clone(), run })
            }
            _ => return None,
        };
        let work = Work::Order { task_id, order: Box::new(order), then: Box::new(then) };
        Some(Effect { id: EffectId { seq: call.id, index }, target: StreamName::board(&board).ok()?, work })
    }

    /// Records how far the writer has got with a tool call, so that another agent could take it over.
    pub(super) fn note_tool_progress(&self, request: NoteToolProgressRequest) -> Result<Decision> {
        let mut decision = self.decision_for_writer(request.epoch)?;
        let progress = validate::required("progress", request.progress)?;
        validate::filled("tool_call_id", &progress.tool_call_id, validate::LABEL_BYTES)?;
        validate::labels([("tool_name", &progress.tool_name), ("awaited_id", &progress.awaited_id)])?;
        validate::size("changed_arguments", &progress.changed_arguments, CHANGED_ARGUMENTS_BYTES)?;
        decision.record(Happened::ToolProgressed(progress));
        Ok(decision)
    }
}
