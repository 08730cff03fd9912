//! Turns. One writer at a time holds a session's turn and streams its reply, while user input is queued.
//!
//! Each turn has an epoch, which is a fencing token: a number that rises with every turn. A writer sends it
//! with every command, so one that has lost its turn is refused. An epoch of 0 means that the sender holds no
//! turn.

use runstead_proto::{
    Result,
    limits::{INLINE_FIELD_BYTES, MIB},
    prefix,
    time::timestamp,
    v1::{session_event::Kind as Happened, *},
};

use super::{SessionState, event, messages};
use crate::{Context, Decision, settings::Setting, validate, wrong_state};

/// The limit on the text and reasoning of one streamed reply, which is in memory until it is finished.
const REPLY_BYTES: usize = 8 * MIB;

impl SessionState {
    /// Refuses anyone but the holder of the running turn. It starts a decision that renews the turn's lease.
    pub(super) fn decision_for_writer(&self, epoch: u64) -> Result<Decision> {
        let message = match &self.turn {
            _ if epoch == 0 => return Err(Error::invalid("this needs the epoch that BeginTurn gave")),
            Some(turn) if turn.epoch == epoch && turn.status() == TurnStatus::Running => {
                return Ok(Decision { renews: vec![epoch], ..Decision::default() });
            }
            Some(turn) if turn.epoch == epoch && !turn.reason.is_empty() => {
                format!("turn {epoch} is over ({}); stop writing", turn.reason)
            }
            Some(turn) if turn.epoch == epoch => format!("turn {epoch} is over; stop writing"),
            Some(turn) if turn.epoch > epoch => {
                format!("turn {epoch} was followed by turn {}; stop writing", turn.epoch)
            }
            _ => format!("turn {epoch} never began; call BeginTurn"),
        };
        Err(Error::new(Reason::TurnLost, message).with_value(epoch))
    }

    /// Starts the decision for a command that anyone may send, and that a writer may tie to its turn.
    pub(super) fn decision_for_anyone(&self, epoch: u64) -> Result<Decision> {
        if epoch != 0 {
            return self.decision_for_writer(epoch);
        }
        self.require_open()?;
        Ok(Decision::default())
    }

    /// Starts the decision for a change to the transcript. The turn's writer may make one between replies,
    /// and anyone may between turns.
    pub(super) fn decision_for_sole_writer(&self, epoch: u64) -> Result<Decision> {
        let decision = self.decision_for_anyone(epoch)?;
        match self.running_turn() {
            Some(turn) if epoch == 0 => Err(held(turn)),
            _ if !self.reply.is_empty() => {
                Err(wrong_state("a reply is being streamed; call FinishReply first"))
            }
            _ => Ok(decision),
        }
    }

    pub(super) fn begin_turn(&self, request: &BeginTurnRequest, context: &Context) -> Result<Decision> {
        self.decision_for_anyone(request.take_over_epoch)?;
        let took_over = request.take_over_epoch != 0;
        if !took_over && let Some(turn) = self.running_turn() {
            return Err(held(turn));
        }
        let default_ms = context.settings.duration_ms(Setting::TURN_LEASE);
        let lease_ms = validate::duration_ms("lease_ms", request.lease_ms, default_ms)?;
        let epoch = self.next_epoch();
        let mut decision = Decision { renews: vec![epoch], ..Decision::default() };
        decision.record(Happened::TurnBegan(TurnBegan { epoch, lease_ms, took_over }));
        self.note_agents_turn(epoch, context, &mut decision);
        decision.replying(&BeginTurnResponse { receipt: None, epoch })
    }

    pub(super) fn end_turn(&self, request: EndTurnRequest, context: &Context) -> Result<Decision> {
        let mut decision = self.decision_for_writer(request.epoch)?;
        let status = if request.error.is_empty() { TurnStatus::Completed } else { TurnStatus::Failed };
        // A long error must not keep a turn from ending.
        let reason = prefix(&request.error, validate::LABEL_BYTES).to_owned();
        let input_message_ids = self.close_turn(status, reason, context, &mut decision);
        self.note_agents_reply(request.epoch, &mut decision);
        decision.replying(&EndTurnResponse { receipt: None, input_message_ids })
    }

    pub(super) fn interrupt_turn(
        &self,
        request: InterruptTurnRequest,
        context: &Context,
    ) -> Result<Decision> {
        validate::labels([("the reason", &request.reason)])?;
        let interrupted = self.running_turn().is_some_and(|turn| [0, turn.epoch].contains(&request.epoch));
        let mut decision = Decision::default();
        if interrupted {
            let reason = if request.reason.is_empty() {
                format!("interrupted by {}", context.caller.author.name)
            } else {
                request.reason
            };
            self.interrupt_connection(&mut decision);
            self.close_turn(TurnStatus::Interrupted, reason, context, &mut decision);
        }
        let was_wanted = (interrupted || request.epoch == 0) && self.call_off_agent(&mut decision);
        decision.replying(&InterruptTurnResponse { receipt: None, interrupted: interrupted || was_wanted })
    }

    pub(super) fn expire_turn(&self, epoch: u64, context: &Context) -> Decision {
        let mut decision = Decision::default();
        if let Some(turn) = self.running_turn().filter(|turn| turn.epoch == epoch) {
            let reason = format!("its writer was silent for {} ms", turn.lease_ms);
            self.record_close(
                TurnClosed { status: TurnStatus::Interrupted.into(), reason, expired: true },
                context,
                &mut decision,
            );
        }
        decision
    }

    /// Closes the running turn, and returns the ids of the messages that its queued input becomes.
    pub(super) fn close_turn(
        &self,
        status: TurnStatus,
        reason: String,
        context: &Context,
        decision: &mut Decision,
    ) -> Vec<u64> {
        self.record_close(TurnClosed { status: status.into(), reason, expired: false }, context, decision)
    }

    /// The only way out of a running turn. It keeps an unfinished reply as a message, cancels the turn's
    /// prompts, and adds the queued input to the transcript.
    fn record_close(&self, closed: TurnClosed, context: &Context, decision: &mut Decision) -> Vec<u64> {
        let mut next_id = self.message_count() + 1;
        let status = closed.status();
        if !self.reply.is_empty() {
            let finish_reason = if status == TurnStatus::Completed { "stop" } else { "interrupted" };
            let rest = Message {
                finish_reason: finish_reason.to_owned(),
                time: Some(timestamp(context.now)),
                ..Message::default()
            };
            let mut message = self.whole_reply(rest);
            decision.blobs.extend(message.spill());
            end_reply(decision, message);
            next_id += 1;
        }
        self.withdraw_prompts(|prompt| prompt.epoch != 0, PromptStatus::Cancelled, decision);
        decision.record(Happened::TurnClosed(closed));
        self.admit_input(next_id, decision)
    }

    pub(super) fn take_input(&self, request: &TakeInputRequest) -> Result<Decision> {
        // The second check accepts an epoch of 0 between turns, but only a turn's writer may take input.
        self.decision_for_writer(request.epoch)?;
        let mut decision = self.decision_for_sole_writer(request.epoch)?;
        let message_ids = self.admit_input(self.message_count() + 1, &mut decision);
        decision.replying(&TakeInputResponse { receipt: None, message_ids })
    }

    /// Adds the queued input to the transcript with ids from `first_id` on, and returns those ids.
    fn admit_input(&self, first_id: u64, decision: &mut Decision) -> Vec<u64> {
        let mut ids = Vec::new();
        for (id, (&queued_at_seq, message)) in (first_id..).zip(&self.inputs) {
            let message = Some(Message { id, ..message.clone() });
            decision.record(Happened::MessageAdded(MessageAdded {
                message,
                ends_reply: false,
                queued_at_seq,
            }));
            ids.push(id);
        }
        ids
    }

    pub(super) fn append_reply(&self, request: &AppendReplyRequest) -> Result<Decision> {
        let mut decision = self.decision_for_writer(request.epoch)?;
        let size_bytes =
            self.reply.values().chain([&request.text, &request.reasoning]).map(String::len).sum();
        if size_bytes > REPLY_BYTES {
            return Err(Error::too_large("the streamed reply", size_bytes, REPLY_BYTES));
        }
        for (kind, mut rest) in
            [(PartKind::Reasoning, &request.reasoning[..]), (PartKind::Text, &request.text[..])]
        {
            while !rest.is_empty() {
                let piece = prefix(rest, INLINE_FIELD_BYTES);
                decision.emit(event(
                    Happened::ReplyExtended(ReplyExtended { kind: kind.into() }),
                    piece.to_owned(),
                ));
                rest = &rest[piece.len()..];
            }
        }
        Ok(decision)
    }

    pub(super) fn finish_reply(&self, request: FinishReplyRequest, context: &Context) -> Result<Decision> {
        let mut decision = self.decision_for_writer(request.epoch)?;
        // A reply that was streamed whole needs no message here.
        let rest = request.message.unwrap_or_default();
        if !["", "assistant"].contains(&rest.role.as_str()) {
            return Err(Error::invalid(format!("a reply has the role assistant, not {:?}", rest.role))
                .with_value(rest.role));
        }
        self.require_new_key(&rest.key, context)?;
        let message = messages::prepare(self.whole_reply(rest), context, &mut decision)?;
        let message_id = message.id;
        end_reply(&mut decision, message);
        decision.replying(&FinishReplyResponse { receipt: None, message_id })
    }

    /// The reply as one message: the reasoning and text that were streamed, and then what `rest` has.
    fn whole_reply(&self, mut rest: Message) -> Message {
        let streamed = |kind| Some(Part::new(kind, self.reply.get(&kind)?.as_str()));
        rest.parts.splice(..0, [PartKind::Reasoning, PartKind::Text].into_iter().filter_map(streamed));
        Message { id: self.message_count() + 1, role: "assistant".to_owned(), ..messages::fresh(rest) }
    }
}

fn end_reply(decision: &mut Decision, message: Message) {
    decision.record(Happened::MessageAdded(MessageAdded {
        message: Some(message),
        ends_reply: true,
        queued_at_seq: 0,
    }));
}

/// The error for a command that must wait until this turn has ended.
pub(super) fn held(turn: &Turn) -> Error {
    let epoch = turn.epoch;
    let writer = turn.writer.as_ref().map_or("", |writer| &writer.name);
    let message = format!("{writer:?} holds turn {epoch}; wait for it to end, or interrupt it");
    Error::new(Reason::TurnHeld, message).with_value(epoch)
}
