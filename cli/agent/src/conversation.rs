//! The agent's side of its session: the turn that gives it the right to write there, and its copy of the
//! messages that the model sees.

use std::time::Duration;

use futures::TryStreamExt;
use runstead_client::{Client, Replica, Result, v1::*};
use runstead_proto::prefix;
use tokio::signal::unix::{SignalKind, signal};

use crate::{pairing, required, stop::Stop};

/// How long the turn lasts unless it is renewed. The gateway notices a dead agent by the separate lease on
/// its task, so this one only has to outlast the wait for the next agent.
const LEASE: Duration = Duration::from_secs(600);
const ERROR_BYTES: usize = 1000;

/// A turn that this agent holds. Each write to the session names the turn's number, its epoch, and is refused
/// once another writer has taken the turn.
#[derive(Clone)]
pub struct HeldTurn {
    pub client: Client,
    pub session_id: String,
    pub epoch: u64,
}

/// A session whose turn this agent holds, with the messages that the model sees.
pub struct Conversation {
    pub held_turn: HeldTurn,
    pub session: Session,
    pub messages: Vec<Message>,
    /// An agent before this one began the turn.
    pub took_over: bool,
    /// How far that agent, or one that was interrupted, had come with a call.
    pub progress: Option<ToolProgress>,
}

/// The value of one row of a session's replica, if it is there.
macro_rules! row {
    ($replica:expr, $key:literal, $variant:ident) => {
        match $replica.rows().get($key).and_then(|row| row.value.clone()) {
            Some(row::Value::$variant(value)) => Some(value),
            _ => None,
        }
    };
}

/// Sends a request with the session's id and the turn's epoch filled in.
macro_rules! call_in_turn {
    ($held_turn:expr, $request:ident { $($field:tt)* }) => {
        $held_turn.client.call($request {
            session_id: $held_turn.session_id.clone(),
            options: None,
            epoch: $held_turn.epoch,
            $($field)*
        })
    };
}
pub(crate) use call_in_turn;

impl Conversation {
    /// Begins a turn, or takes over the one that an earlier agent left. It gives `None` if another writer
    /// holds the turn, or if the session no longer wants a reply from the task `turn_task_id`.
    pub async fn begin(
        client: &Client,
        session_id: &str,
        turn_task_id: Option<&str>,
    ) -> Result<Option<Self>> {
        let (replica, epoch, took_over) = loop {
            let replica =
                client.get(GetRequest { stream: format!("session/{session_id}"), at_seq: None }).await?;
            let turn = row!(replica, "turn", Turn);
            let has_expired = turn.as_ref().is_some_and(|turn| turn.expired);
            let mut left_turn = turn.filter(|turn| turn.status() == TurnStatus::Running);
            if let Some(task_id) = turn_task_id {
                let Some(call) = row!(replica, "agent_call", AgentCall) else { return Ok(None) };
                if !call.wants_reply || call.task.as_ref().is_none_or(|task| task.id != task_id) {
                    return Ok(None);
                }
                // Only a turn that an agent began for this same task is taken over.
                left_turn = left_turn.filter(|turn| turn.epoch == call.epoch);
            }
            let request = BeginTurnRequest {
                session_id: session_id.to_owned(),
                options: Some(CommandOptions {
                    command_id: String::new(),
                    expected_seq: Some(replica.seq()),
                }),
                lease_ms: LEASE.as_millis() as u32,
                take_over_epoch: left_turn.as_ref().map_or(0, |turn| turn.epoch),
            };
            match client.call(request).await {
                // The session has changed since it was read, so it is read again.
                Err(error) if error.reason() == Reason::SeqMismatch => {}
                // Giving up is safe, since the session asks for an agent again once the other writer has
                // finished.
                Err(error) if error.reason() == Reason::TurnHeld => return Ok(None),
                begun => break (replica, begun?.epoch, left_turn.is_some() || has_expired),
            }
        };
        let mut conversation = Self {
            held_turn: HeldTurn { client: client.clone(), session_id: session_id.to_owned(), epoch },
            session: required(row!(replica, "session", Session), "session")?,
            messages: Vec::new(),
            took_over,
            progress: row!(replica, "tool_progress", ToolProgress),
        };
        // An earlier agent died while it was streaming a reply.
        if replica.rows().keys().any(|key| key.starts_with("reply/")) {
            conversation.held_turn.discard_reply().await?;
        }
        conversation.reload().await?;
        Ok(Some(conversation))
    }

    pub async fn reload(&mut self) -> Result<()> {
        let request =
            ListMessagesRequest { session_id: self.held_turn.session_id.clone(), ..Default::default() };
        self.messages = self.held_turn.client.messages(request).try_collect().await?;
        Ok(())
    }

    pub async fn append(&mut self, message: Message) -> Result<()> {
        let added = call_in_turn!(
            self.held_turn,
            AppendMessageRequest { message: Some(message.clone()), wants_reply: false }
        )
        .await?;
        self.messages.push(Message { id: added.message_id, ..message });
        Ok(())
    }

    /// Completes a reply whose text and reasoning have been streamed to the session already.
    pub async fn finish_reply(&mut self, reply: Message) -> Result<()> {
        let mut rest = reply.clone();
        rest.parts.retain(|part| part.kind() == PartKind::Opaque);
        let id = call_in_turn!(self.held_turn, FinishReplyRequest { message: Some(rest) }).await?.message_id;
        self.messages.push(Message { id, ..reply });
        Ok(())
    }

    /// Adds the messages that people have sent to the session during this turn.
    pub async fn take_input(&mut self) -> Result<()> {
        let taken = call_in_turn!(self.held_turn, TakeInputRequest {}).await?;
        if !taken.message_ids.is_empty() {
            self.reload().await?;
        }
        Ok(())
    }

    /// Takes every message out of the model's view. The session's history keeps them.
    pub async fn clear(&mut self) -> Result<()> {
        if let Some(first) = std::mem::take(&mut self.messages).first() {
            call_in_turn!(self.held_turn, RewindRequest { message_id: first.id }).await?;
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
            session_id: self.held_turn.session_id.clone(),
            all: true,
            after_message_id: reply.id,
            ..Default::default()
        };
        let later: Vec<_> = self.held_turn.client.messages(request).try_collect().await?;
        let results = pairing::results(&reply.tool_calls, &later);
        let answered = reply.tool_calls.iter().zip(results).filter(|(_, result)| result.is_some());
        Ok(answered.map(|(call, _)| call.id.clone()).collect())
    }
}

impl HeldTurn {
    /// Keeps a reply that was cut off in the history, and out of the model's view.
    pub async fn discard_reply(&self) -> Result<()> {
        let message = Some(Message { finish_reason: "interrupted".to_owned(), ..Message::default() });
        let message_id = call_in_turn!(self, FinishReplyRequest { message }).await?.message_id;
        call_in_turn!(self, RewindRequest { message_id }).await?;
        Ok(())
    }

    /// Does the work for as long as the turn is held, and then closes the turn.
    pub async fn during(&self, work: impl Future<Output = Result<String, Stop>>) -> Result<String, Stop> {
        let mut signals = signal(SignalKind::terminate())
            .map_err(|cause| Stop::Failed(ErrorClass::Spawn, cause.to_string()))?;
        let outcome = tokio::select! {
            // SIGTERM is looked at first. It reaches the agent's commands too, and their deaths must not be
            // recorded as their results.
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

    /// Ends the turn, with an error unless that is empty.
    pub async fn end(&self, error: &str) {
        // A refusal is ignored: an answer stands even if someone closed the turn just before this.
        call_in_turn!(self, EndTurnRequest { error: prefix(error, ERROR_BYTES).to_owned() }).await.ok();
    }

    /// Finds out why the worker sent SIGTERM. A run that was revoked counts as failed, so that its turn is
    /// ended and its approvals do not stay open.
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
            // A lost turn is noticed by `closed`, and any other failure is tried again next time.
            call_in_turn!(self, RenewTurnRequest {}).await.ok();
        }
    }

    /// Waits for someone else to close or take the turn, and says why they did.
    async fn closed(&self) -> String {
        let mut responses = self.client.follow(format!("session/{}", self.session_id));
        let mut replica = Replica::default();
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
        // The session can no longer be followed. The next write will meet the same refusal, so a tool call
        // that is under way is left to finish.
        std::future::pending().await
    }
}
