//! Recording the output of a task's run in a session. The output is kept as streamed replies, in a turn that
//! Runstead holds on behalf of the worker.

use borsh::{BorshDeserialize, BorshSerialize};
use runstead_proto::{
    Result,
    limits::MIB,
    time::timestamp,
    v1::{session_event::Kind as Happened, *},
};

use super::{SessionState, lifecycle, messages, turns};
use crate::{Caller, Context, Decision, validate, wrong_state};

/// A long output becomes several messages, so that the actor holds little of it.
const MESSAGE_BYTES: usize = MIB;

/// Describes the run whose output a session records.
#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub struct Output {
    pub task: TaskRef,
    pub profile: String,
    pub title: String,
    pub prompt: String,
    pub lease_ms: u32,
}

impl SessionState {
    /// Makes sure that the session exists and has a turn for the output. If that turn is already running,
    /// this renews the turn's lease, and finishes the current message once that is long.
    pub(super) fn open_output(&self, output: Output, context: &Context) -> Result<Decision> {
        let mut decision = Decision::default();
        if !self.exists() {
            let session = Session {
                profile: output.profile,
                title: validate::one_line(&output.title).chars().take(lifecycle::TITLE_CHARS).collect(),
                source: "task".to_owned(),
                task: Some(output.task),
                ..Session::default()
            };
            lifecycle::begin(session, None, context, &mut decision)?;
            if !output.prompt.is_empty() {
                let prompt = messages::fresh(Message::from_text("user", output.prompt));
                let prompt = messages::prepare(prompt, context, &mut decision)?;
                messages::add(&mut decision, Message { id: 1, ..prompt });
            }
        } else if self.session.task != Some(output.task) {
            return Err(wrong_state(format!("session {} is not this run's", self.session.id)));
        } else if self.running_turn().is_some() {
            let epoch = self.output_epoch()?;
            let streamed_bytes: usize = self.reply.values().map(String::len).sum();
            if streamed_bytes < MESSAGE_BYTES {
                return self.decision_for_writer(epoch);
            }
            return self.finish_reply(FinishReplyRequest { epoch, ..Default::default() }, context);
        } else {
            self.require_open()?;
        }
        let epoch = self.next_epoch();
        decision.record(Happened::TurnBegan(TurnBegan {
            epoch,
            lease_ms: output.lease_ms,
            took_over: false,
        }));
        Ok(Decision { renews: vec![epoch], ..decision })
    }

    pub(super) fn append_output(&self, text: String) -> Result<Decision> {
        self.append_reply(&AppendReplyRequest { epoch: self.output_epoch()?, text, ..Default::default() })
    }

    pub(super) fn close_output(&self, context: &Context) -> Result<Decision> {
        let mut decision = self.decision_for_writer(self.output_epoch()?)?;
        self.close_turn(TurnStatus::Completed, String::new(), context, &mut decision);
        self.record_end(
            SessionEnded { reason: "its run ended".to_owned(), time: Some(timestamp(context.now)) },
            &mut decision,
        );
        Ok(decision)
    }

    /// Refuses a run's command to a session that is recording a run's output. The run could otherwise end
    /// the session, and so stop the record of what it does.
    pub fn require_not_own_log(&self, caller: &Caller) -> Result<()> {
        if caller.run().is_none() || self.output_epoch().is_err() {
            return Ok(());
        }
        let message =
            format!("session {} is recording a run's output; start a child session", self.session.id);
        Err(Error::denied(message))
    }

    /// The epoch of the running turn, if Runstead itself holds it.
    fn output_epoch(&self) -> Result<u64> {
        match self.running_turn() {
            Some(turn) if turn.writer.as_ref().is_some_and(|writer| writer.holder() == Holder::System) => {
                Ok(turn.epoch)
            }
            Some(turn) => Err(turns::held(turn)),
            None => Err(wrong_state("the session is not open for output")),
        }
    }
}
