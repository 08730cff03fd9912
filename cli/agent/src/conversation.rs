//! The turn that an agent holds in a session, and its copy of what the model sees.

use std::time::Duration;

use futures::TryStreamExt;
use runstead_client::{Client, Replica, Result, v1::*};
use runstead_proto::prefix;
use tokio::signal::unix::{SignalKind, signal};

use crate::{pairing, stop::Stop};

/// The task's lease is what notices a dead agent. This one must outlast the wait for the next.
const LEASE: Duration = Duration::from_secs(600);
const ERROR_BYTES: usize = 1000;

/// The right to write, as a request needs it.
#[derive(Clone)]
pub struct Hold {
    pub client: Client,
    pub session_id: String,
    pub epoch: u64,
}

pub struct Conversation {
    pub hold: Hold,
    pub session: Session,
    pub messages: Vec<Message>,
    /// An agent before this one began the turn.
    pub took_over: bool,
    /// How far that agent, or one that was interrupted, had come with a call.
    pub progress: Option<ToolProgress>,
}

macro_rules! row {
    ($replica:expr, $key:literal, $variant:ident) => {
        match $replica.rows().get($key).and_then(|row| row.value.clone()) {
            Some(row::Value::$variant(value)) => Some(value),
            _ => None,
        }
    };
}

/// A request of the turn's holder.
macro_rules! held {
    ($hold:expr, $request:ident { $($field:tt)* }) => {
        $hold.client.call($request { session_id: $hold.session_id.clone(), options: None, epoch: $hold.epoch, $($field)* })
    };
}
pub(crate) use held;

impl Conversation {
    /// Begins a turn, or takes over the one that an earlier agent left. For the task of a turn it gives
    /// `None` if that is no longer wanted.
    pub async fn begin(
        client: &Client,
        session_id: &str,
        turn_task_id: Option<&str>,
    ) -> Result<Option<Self>> {
        let (replica, epoch, took_over) = loop {
            let replica =
                client.get(GetRequest { stream: format!("session/{session_id}"), at_seq: None }).await?;
            let running = row!(replica, "turn", Turn).filter(|turn| turn.status() == TurnStatus::Running);
            let has_expired = row!(replica, "turn", Turn).is_some_and(|turn| turn.expired);
            let call = row!(replica, "agent_call", AgentCall).unwrap_or_default();
            if turn_task_id
                .is_some_and(|id| !call.wants_reply || call.task.as_ref().is_none_or(|task| task.id != id))
            {
                return Ok(None);
            }
            let left = running.filter(|turn| turn_task_id.is_none() || turn.epoch == call.epoch);
            let request = BeginTurnRequest {
                session_id: session_id.to_owned(),
                options: Some(CommandOptions {
                    command_id: String::new(),
                    expected_seq: Some(replica.seq()),
                }),
                lease_ms: LEASE.as_millis() as u32,
                take_over_epoch: left.as_ref().map_or(0, |turn| turn.epoch),
            };
            match client.call(request).await {
                Err(error) if error.reason() == Reason::SeqMismatch => {}
                // The session calls again once the other writer has finished.
                Err(error) if error.reason() == Reason::TurnHeld => return Ok(None),
                begun => break (replica, begun?.epoch, left.is_some() || has_expired),
            }
        };
        let mut conversation = Self {
            hold: Hold { client: client.clone(), session_id: session_id.to_owned(), epoch },
            session: row!(replica, "session", Session).unwrap_or_default(),
            messages: Vec::new(),
            took_over,
            progress: row!(replica, "tool_progress", ToolProgress),
        };
        if replica.rows().keys().any(|key| key.starts_with("reply/")) {
            conversation.hold.discard_reply().await?;
        }
        conversation.reload().await?;
        Ok(Some(conversation))
    }

    pub async fn reload(&mut self) -> Result<()> {
        let request = ListMessagesRequest { session_id: self.hold.session_id.clone(), ..Default::default() };
        self.hold.client.messages(request).try_collect().await.map(|messages| self.messages = messages)
    }

    pub async fn append(&mut self, message: Message) -> Result<()> {
        let added =
            held!(self.hold, AppendMessageRequest { message: Some(message.clone()), wants_reply: false })
                .await?;
        self.messages.push(Message { id: added.message_id, ..message });
        Ok(())
    }

    /// Its text and reasoning have been streamed.
    pub async fn finish_reply(&mut self, reply: Message) -> Result<()> {
        let mut rest = reply.clone();
        rest.parts.retain(|part| part.kind() == PartKind::Opaque);
        let id = held!(self.hold, FinishReplyRequest { message: Some(rest) }).await?.message_id;
        self.messages.push(Message { id, ..reply });
        Ok(())
    }

    pub async fn take_input(&mut self) -> Result<()> {
        if held!(self.hold, TakeInputRequest {}).await?.message_ids.is_empty() {
            Ok(())
        } else {
            self.reload().await
        }
    }

    /// The history stays, and the model starts afresh.
    pub async fn clear(&mut self) -> Result<()> {
        if let Some(first) = std::mem::take(&mut self.messages).first() {
            held!(self.hold, RewindRequest { message_id: first.id }).await?;
        }
        Ok(())
    }

    /// The calls of the latest reply that have no result.
    pub fn open_calls(&self) -> Vec<ToolCall> {
        let Some(position) = self.messages.iter().rposition(|message| message.role == "assistant") else {
            return Vec::new();
        };
        let calls = &self.messages[position].tool_calls;
        let results = pairing::results(calls, &self.messages[position + 1..]);
        calls
            .iter()
            .zip(results)
            .filter(|(_, result)| result.is_none())
            .map(|(call, _)| call.clone())
            .collect()
    }

    /// The ids of the latest reply's calls that have a result in the history, even if a rewind hides it.
    pub async fn calls_with_past_results(&self) -> Result<Vec<String>> {
        let Some(reply) = self.messages.iter().rfind(|message| message.role == "assistant") else {
            return Ok(Vec::new());
        };
        let request = ListMessagesRequest {
            session_id: self.hold.session_id.clone(),
            all: true,
            after_message_id: reply.id,
            ..Default::default()
        };
        let later: Vec<_> = self.hold.client.messages(request).try_collect().await?;
        let results = pairing::results(&reply.tool_calls, &later);
        let answered = reply.tool_calls.iter().zip(results).filter(|(_, result)| result.is_some());
        Ok(answered.map(|(call, _)| call.id.clone()).collect())
    }
}

impl Hold {
    /// Keeps a reply that was cut off in the history, and out of the model's view.
    pub async fn discard_reply(&self) -> Result<()> {
        let message = Some(Message { finish_reason: "interrupted".to_owned(), ..Message::default() });
        let message_id = held!(self, FinishReplyRequest { message }).await?.message_id;
        held!(self, RewindRequest { message_id }).await.map(drop)
    }

    /// Does the work for as long as the turn is held, and then closes the turn.
    pub async fn during(&self, work: impl Future<Output = Result<String, Stop>>) -> Result<String, Stop> {
        let mut signals = signal(SignalKind::terminate())
            .map_err(|cause| Stop::Failed(ErrorClass::Spawn, cause.to_string()))?;
        let outcome = tokio::select! {
            // The signal reaches its commands too, whose deaths must not pass for their results.
            biased;
            _ = signals.recv() => None,
            outcome = work => Some(outcome),
            reason = self.closed() => Some(Err(Stop::TurnLost(reason))),
            never = self.renew() => never,
        };
        let outcome = match outcome {
            Some(outcome) => outcome,
            None => Err(self.why_stopped().await),
        };
        match &outcome {
            Err(Stop::TurnLost(_) | Stop::Released) => {}
            Err(Stop::Failed(_, message)) => self.end(message).await,
            Ok(_) | Err(Stop::RunOver) => self.end("").await,
        }
        outcome
    }

    /// An answer stands even if someone closed the turn just before this.
    pub async fn end(&self, error: &str) {
        drop(held!(self, EndTurnRequest { error: prefix(error, ERROR_BYTES).to_owned() }).await);
    }

    /// A run that was revoked must not leave its approvals open.
    async fn why_stopped(&self) -> Stop {
        match self.client.retrying_for(Duration::ZERO).call(GetStatusRequest {}).await {
            Err(error) if error.reason() == Reason::RunOver => {
                Stop::Failed(ErrorClass::Cancelled, error.message)
            }
            _ => Stop::Released,
        }
    }

    async fn renew<T>(&self) -> T {
        loop {
            tokio::time::sleep(LEASE / 10).await;
            drop(held!(self, RenewTurnRequest {}).await);
        }
    }

    /// Waits for someone else to close or take the turn, and says why they did.
    async fn closed(&self) -> String {
        let (mut responses, mut replica) =
            (self.client.follow(format!("session/{}", self.session_id)), Replica::default());
        while let Ok(Some(response)) = responses.try_next().await
            && replica.apply(response).is_ok()
        {
            match row!(replica, "turn", Turn) {
                Some(turn) if turn.epoch > self.epoch => return "another writer took its turn".to_owned(),
                Some(turn) if turn.epoch == self.epoch && turn.status() != TurnStatus::Running => {
                    return turn.reason;
                }
                _ => {}
            }
        }
        // The next write meets the same refusal, and a call that is under way gets to finish.
        std::future::pending().await
    }
}
