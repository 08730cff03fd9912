//! The loop: ask the model, make its calls, and take what people have said meanwhile.

use std::{cell::RefCell, fs, path::PathBuf, time::Duration};

use runstead_client::v1::*;
use tokio::sync::watch;

use crate::{
    answers::{Answers, Judgement},
    calls::{self, StandIn},
    compaction::Context,
    conversation::{Conversation, Hold, held},
    host::Host,
    instructions,
    model::{Delta, Patience, Trouble, wire},
    offer::Offer,
    stop::Stop,
    tell,
};

/// Deltas that come faster than this share a record.
const DELTA_EVERY: Duration = Duration::from_millis(25);
const OVERFLOWS: u32 = 4;
const LAST_STEP: &str = "[Runstead] This is your last step. Give your answer now, or on a task its verdict.";

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Chat,
    Card,
    Node,
    Subagent,
}

/// What one agent is to be.
#[derive(Clone)]
pub struct Brief {
    pub role: Role,
    pub model: String,
    /// In place of its role's preset.
    pub toolsets: Vec<String>,
    pub max_turns: u32,
    /// How many answers it may give before a verdict. With 0, an answer is enough.
    pub verdict_turns: u32,
    pub steering_file: Option<PathBuf>,
}

pub struct Agent<'a> {
    pub host: &'a Host,
    pub brief: Brief,
    pub conversation: Conversation,
    /// Where approvals are asked: a subagent's go to the session that a person is watching.
    pub root: Hold,
    pub offer: Offer,
    pub context: Context,
    instructions: String,
    steered_bytes: usize,
}

impl<'a> Agent<'a> {
    pub async fn new(
        host: &'a Host,
        brief: Brief,
        conversation: Conversation,
        parent: Option<&Agent<'_>>,
    ) -> Result<Self, Stop> {
        let offer = Offer::new(host, &brief, &conversation.hold, parent.map(|parent| &parent.offer)).await?;
        let context = Context::new(host.setup.settings.context_tokens);
        let instructions = instructions::write(host, &brief, &conversation, &offer, &context).await?;
        let context = context.besides(
            instructions.len() + offer.array.iter().map(|tool| tool.to_string().len()).sum::<usize>(),
        );
        let root = parent.map_or(&conversation.hold, |parent| &parent.root).clone();
        Ok(Self { host, brief, conversation, root, offer, context, instructions, steered_bytes: 0 })
    }

    /// Gives each call that an earlier agent left open its result.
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
            let stand_in = if rewound.contains(&call.id) {
                StandIn::Rewound
            } else if self.conversation.took_over {
                self.call(call, progress).await?;
                continue;
            } else if has_begun {
                StandIn::Interrupted
            } else if is_past_progress {
                StandIn::NotRun
            } else {
                StandIn::Unrecorded
            };
            self.abandon(call, progress, stand_in).await?;
        }
        Ok(())
    }

    /// Works until the model has answered.
    pub async fn work(&mut self) -> Result<String, Stop> {
        let mut turn_count = 0;
        let mut answers = Answers::default();
        loop {
            self.take_steering().await?;
            let is_at_cap = turn_count == self.brief.max_turns;
            // What a card says when it is made to stop is no sign that it is done.
            let was_made_to_stop = is_at_cap && turn_count > 1 && self.brief.role == Role::Card;
            if let Some(last) = self.conversation.messages.last()
                && last.role == "assistant"
                && last.finish_reason != "interrupted"
                && !was_made_to_stop
            {
                let is_review = self.brief.role == Role::Card && self.host.task.is_in_review();
                match answers.judge(last, &self.brief, is_review)? {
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
            self.think(turn_count > 1 && turn_count == self.brief.max_turns).await?;
            let calls = self.conversation.open_calls();
            self.context.call_count = calls.len();
            for call in calls {
                self.call(call, None).await?;
            }
        }
    }

    async fn take_steering(&mut self) -> Result<(), Stop> {
        self.conversation.take_input().await?;
        let written = self
            .brief
            .steering_file
            .as_ref()
            .and_then(|file| fs::read_to_string(file).ok())
            .unwrap_or_default();
        if let Some(news) = written.get(self.steered_bytes..).filter(|news| news.ends_with('\n')) {
            self.steered_bytes = written.len();
            self.conversation
                .append(Message::from_text("user", format!("[Sent while you work] {}", news.trim_end())))
                .await?;
        }
        Ok(())
    }

    /// Adds the model's next reply to the conversation.
    async fn think(&mut self, is_last: bool) -> Result<(), Stop> {
        let (mut patience, mut overflow_count) = (Patience::default(), 0);
        if self.context.is_nearly_full(&self.conversation.messages) {
            self.compact().await?;
        }
        let mut reply = loop {
            match self.stream_reply(is_last).await? {
                Ok(reply) => break reply,
                Err(mut failure) if failure.trouble == Trouble::Overflow => {
                    overflow_count += 1;
                    self.context.shrink(&self.conversation.messages);
                    if overflow_count > OVERFLOWS || !self.compact().await? {
                        failure.message += ", and compacting cannot make it fit; send less, disable toolsets, or use a larger context";
                        return Err(failure.into());
                    }
                }
                Err(failure) => patience.bear(failure, async |note| self.host.report(note).await).await?,
            }
        };
        self.host.count(reply.usage);
        self.context.learn(&self.conversation.messages, reply.usage);
        reply.tool_calls = calls::separate(reply.tool_calls, &self.conversation.messages);
        if !reply.tool_calls.is_empty() && !reply.text().trim().is_empty() {
            tell(reply.text().trim());
        }
        Ok(self.conversation.finish_reply(reply).await?)
    }

    /// One attempt, whose text goes to the log as it comes.
    async fn stream_reply(&self, is_last: bool) -> Result<Result<Message, crate::model::Failure>, Stop> {
        let (hold, unsent, (changed, mut changes)) =
            (&self.conversation.hold, RefCell::new(Delta::default()), watch::channel(()));
        let mut transcript = std::borrow::Cow::from(&self.conversation.messages);
        if is_last {
            transcript.to_mut().push(Message::from_text("user", LAST_STEP));
        }
        let (messages, kept) = (wire::messages(&self.instructions, &transcript), &unsent);
        let reading =
            self.host.model.complete(&self.brief.model, messages, &self.offer.array, move |delta| {
                if !delta.text.is_empty() || !delta.reasoning.is_empty() {
                    kept.borrow_mut().text += &delta.text;
                    kept.borrow_mut().reasoning += &delta.reasoning;
                    changed.send_replace(());
                }
            });
        let writing = async {
            let mut has_written = false;
            while changes.changed().await.is_ok() {
                let Delta { text, reasoning } = unsent.take();
                tokio::join!(
                    held!(hold, AppendReplyRequest { text, reasoning }),
                    tokio::time::sleep(DELTA_EVERY)
                )
                .0?;
                has_written = true;
            }
            Ok::<_, Error>(has_written)
        };
        let (reply, has_written) = tokio::try_join!(async { Ok(reading.await) }, writing)?;
        if reply.is_err() && has_written {
            hold.discard_reply().await?;
        }
        Ok(reply)
    }
}
