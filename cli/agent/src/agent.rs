//! The agent's loop: ask the model, make the tool calls in its reply, and add what people have said
//! meanwhile, until the model gives an answer.

use std::{borrow::Cow, cell::RefCell, fs, path::PathBuf, time::Duration};

use runstead_client::v1::*;
use tokio::sync::watch;

use crate::{
    answers::{AnswerCounts, Judgement},
    calls::{self, AbandonReason},
    compaction::ContextWindow,
    conversation::{Conversation, HeldTurn, call_in_turn},
    instructions,
    model::{Backoff, Delta, Failure, FailureKind, wire},
    offered_tools::OfferedTools,
    print_progress,
    run_context::RunContext,
    stop::Stop,
};

/// Pieces of a streamed reply that come faster than this are written to the session together.
const DELTA_EVERY: Duration = Duration::from_millis(25);
/// How often one request may be refused as too long, and be sent again after compacting.
const MAX_OVERFLOWS: u32 = 4;
const LAST_STEP: &str = "[Runstead] This is your last step. Give your answer now, or on a task its verdict.";

/// What an agent works on: a chat with a person, a kanban card, a workflow's node, or a piece of another
/// agent's work.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Chat,
    Card,
    Node,
    Subagent,
}

/// The role, the model and the limits of one agent.
#[derive(Clone)]
pub struct AgentConfig {
    pub role: Role,
    pub model: String,
    /// If there are any, they are used in place of its role's preset.
    pub toolsets: Vec<String>,
    /// The most calls of the model.
    pub max_turns: u32,
    /// How many answers it may give without a verdict, a call such as `kanban_complete`, before it fails.
    /// With 0, an answer is enough.
    pub verdict_turns: u32,
    /// The file to which the worker appends the comments that people make during the run.
    pub steering_file: Option<PathBuf>,
}

/// One agent or subagent, at work in one turn of its session.
pub struct Agent<'a> {
    pub run: &'a RunContext,
    pub config: AgentConfig,
    pub conversation: Conversation,
    /// The turn in which approvals are asked. A subagent has its parent's, since that is the session that a
    /// person is watching.
    pub root_turn: HeldTurn,
    pub offered: OfferedTools,
    pub context: ContextWindow,
    instructions: String,
    /// How much of the steering file the model has been given.
    steered_bytes: usize,
}

impl<'a> Agent<'a> {
    pub async fn new(
        run: &'a RunContext,
        config: AgentConfig,
        conversation: Conversation,
        parent: Option<&Agent<'_>>,
    ) -> Result<Self, Stop> {
        let offered =
            OfferedTools::new(run, &config, &conversation.held_turn, parent.map(|parent| &parent.offered))
                .await?;
        let context = ContextWindow::new(run.setup.settings.context_tokens);
        let instructions = instructions::write(run, &config, &conversation, &offered, &context).await?;
        let tool_bytes: usize = offered.definitions.iter().map(|tool| tool.to_string().len()).sum();
        let context = context.with_fixed_bytes(instructions.len() + tool_bytes);
        let root_turn = parent.map_or(&conversation.held_turn, |parent| &parent.root_turn).clone();
        Ok(Self { run, config, conversation, root_turn, offered, context, instructions, steered_bytes: 0 })
    }

    /// Records a result for each tool call that an earlier agent left without one. If this agent took over
    /// that agent's turn, the call is resumed. Otherwise the result says what is known of the call.
    pub async fn recover(&mut self) -> Result<(), Stop> {
        let calls = self.conversation.open_calls();
        if calls.is_empty() {
            return Ok(());
        }
        let rewound = self.conversation.calls_with_past_results().await?;
        // Calls run in order, so those after the one that an agent had reached never began.
        let mut is_past_progress = false;
        for call in calls {
            let progress = self.conversation.progress.take_if(|progress| progress.tool_call_id == call.id);
            let has_begun = progress.as_ref().is_some_and(|progress| progress.running);
            is_past_progress |= progress.is_some();
            let reason = if rewound.contains(&call.id) {
                AbandonReason::Rewound
            } else if self.conversation.took_over {
                self.call(call, progress).await?;
                continue;
            } else if has_begun {
                AbandonReason::Interrupted
            } else if is_past_progress {
                AbandonReason::NotRun
            } else {
                AbandonReason::Unrecorded
            };
            self.abandon(call, progress, reason).await?;
        }
        Ok(())
    }

    /// Works until the model has answered.
    pub async fn work(&mut self) -> Result<String, Stop> {
        let mut turn_count = 0;
        let mut answers = AnswerCounts::default();
        loop {
            self.take_steering().await?;
            let is_at_cap = turn_count == self.config.max_turns;
            // At its last allowed step, the model is told to answer at once. Such a forced answer does not
            // show that a card's work is done, so it is not accepted as the result.
            let was_made_to_stop = is_at_cap && turn_count > 1 && self.config.role == Role::Card;
            if let Some(last) = self.conversation.messages.last()
                && last.role == "assistant"
                && last.finish_reason != "interrupted"
                && !was_made_to_stop
            {
                let is_review = self.config.role == Role::Card && self.run.task.is_in_review();
                match answers.judge(last, &self.config, is_review)? {
                    Judgement::Final => return Ok(last.text()),
                    Judgement::Remind(reminder) => {
                        self.conversation.append(Message::from_text("user", reminder)).await?;
                    }
                }
            }
            if is_at_cap {
                return Err(Stop::Failed(
                    ErrorClass::CapExhausted,
                    format!("it reached its cap of {turn_count} model calls with no answer"),
                ));
            }
            turn_count += 1;
            self.add_reply(turn_count > 1 && turn_count == self.config.max_turns).await?;
            let calls = self.conversation.open_calls();
            self.context.call_count = calls.len();
            for call in calls {
                self.call(call, None).await?;
            }
        }
    }

    /// Adds what people have sent to the session, or commented on the task, since the last reply.
    async fn take_steering(&mut self) -> Result<(), Stop> {
        self.conversation.take_input().await?;
        let Some(file) = &self.config.steering_file else { return Ok(()) };
        // If it cannot be read now, the next step reads it again from the same place.
        let Ok(written) = fs::read_to_string(file) else { return Ok(()) };
        // With no line break at its end, the worker is still writing it.
        if let Some(unread) = written.get(self.steered_bytes..)
            && unread.ends_with('\n')
        {
            self.steered_bytes = written.len();
            let text = format!("[Sent while you work] {}", unread.trim_end());
            self.conversation.append(Message::from_text("user", text)).await?;
        }
        Ok(())
    }

    /// Adds the model's next reply to the conversation, compacting and retrying as needed. With `is_last`,
    /// the model is told that this is its last step.
    async fn add_reply(&mut self, is_last: bool) -> Result<(), Stop> {
        let mut backoff = Backoff::default();
        let mut overflow_count = 0;
        if self.context.is_nearly_full(&self.conversation.messages) {
            self.compact().await?;
        }
        let mut reply = loop {
            match self.stream_reply(is_last).await? {
                Ok(reply) => break reply,
                Err(mut failure) if failure.kind == FailureKind::Overflow => {
                    overflow_count += 1;
                    self.context.shrink(&self.conversation.messages);
                    if overflow_count > MAX_OVERFLOWS || !self.compact().await? {
                        failure.message += ", and compacting cannot make it fit; send less, \
                            disable toolsets, or use a larger context";
                        return Err(failure.into());
                    }
                }
                Err(failure) => {
                    backoff.wait_to_retry(failure, async |note| self.run.report(note).await).await?
                }
            }
        };
        self.run.add_usage(reply.usage);
        self.context.learn(&self.conversation.messages, reply.usage);
        reply.tool_calls = calls::separate(reply.tool_calls, &self.conversation.messages);
        if !reply.tool_calls.is_empty() && !reply.text().trim().is_empty() {
            print_progress(reply.text().trim());
        }
        Ok(self.conversation.finish_reply(reply).await?)
    }

    /// One request to the model, whose text is written to the session as it comes. The outer error is the
    /// gateway's, and the inner one the model's.
    async fn stream_reply(&self, is_last: bool) -> Result<Result<Message, Failure>, Stop> {
        let mut transcript = Cow::from(&self.conversation.messages);
        if is_last {
            transcript.to_mut().push(Message::from_text("user", LAST_STEP));
        }
        let messages = wire::messages(&self.instructions, &transcript);

        let held_turn = &self.conversation.held_turn;
        let unsent = &RefCell::new(Delta::default());
        // The callback owns the sender, so the channel closes when the reply ends.
        let (changed, mut changes) = watch::channel(());
        let on_delta = move |delta: Delta| {
            if !delta.text.is_empty() || !delta.reasoning.is_empty() {
                unsent.borrow_mut().text += &delta.text;
                unsent.borrow_mut().reasoning += &delta.reasoning;
                changed.send_replace(());
            }
        };
        let reading =
            self.run.model.complete(&self.config.model, messages, &self.offered.definitions, on_delta);
        let writing = async {
            let mut has_written = false;
            while changes.changed().await.is_ok() {
                let Delta { text, reasoning } = unsent.take();
                let appending = call_in_turn!(held_turn, AppendReplyRequest { text, reasoning });
                let (appended, ()) = tokio::join!(appending, tokio::time::sleep(DELTA_EVERY));
                appended?;
                has_written = true;
            }
            Ok::<_, Error>(has_written)
        };
        let (reply, has_written) = tokio::try_join!(async { Ok(reading.await) }, writing)?;
        if reply.is_err() && has_written {
            held_turn.discard_reply().await?;
        }
        Ok(reply)
    }
}
