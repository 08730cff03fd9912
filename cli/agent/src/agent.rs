//! The loop: ask the model, make its calls, and take what people have said meanwhile.

use std::{cell::RefCell, fs, path::PathBuf, time::Duration};

use runstead_client::v1::*;
use tokio::sync::watch;

use crate::{
    calls,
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
const UNFIT_REPLY: &str =
    "[Runstead] Your reply was empty or cut off. Go on with the work, or give your whole answer, briefly.";
const NO_VERDICT: &str = "[Runstead] This task ends only with a verdict. Go on with the work, and end with kanban_complete, \
    kanban_request_changes, kanban_request_review or kanban_block.";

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
        for call in self.conversation.open_calls() {
            let progress = self.conversation.progress.take_if(|progress| progress.tool_call_id == call.id);
            match self.conversation.took_over {
                true => self.call(call, progress).await?,
                false => self.abandon(call, progress).await?,
            }
        }
        Ok(())
    }

    /// Works until the model has answered.
    pub async fn work(&mut self) -> Result<String, Stop> {
        let (mut turn_count, mut answer_count, mut has_been_unfit) = (0, 0, false);
        loop {
            self.take_steering().await?;
            let is_at_cap = turn_count == self.brief.max_turns;
            let answer = self
                .conversation
                .messages
                .last()
                .filter(|last| last.role == "assistant" && last.finish_reason != "interrupted");
            // What a card says when it is made to stop is no sign that it is done.
            if let Some(answer) =
                answer.filter(|_| !(is_at_cap && turn_count > 1 && self.brief.role == Role::Card))
            {
                let is_cut = self.brief.role != Role::Chat
                    && ["length", "content_filter"].contains(&answer.finish_reason.as_str());
                answer_count += 1;
                let reminder = match (is_cut || answer.text().trim().is_empty(), self.brief.verdict_turns) {
                    (true, _) if std::mem::replace(&mut has_been_unfit, true) => {
                        return Err(Stop::Failed(
                            ErrorClass::MalformedTurn,
                            "the model's answer was empty or cut off twice".to_owned(),
                        ));
                    }
                    (true, _) => UNFIT_REPLY,
                    (false, 0) => return Ok(answer.text()),
                    (false, allowed) if answer_count < allowed => NO_VERDICT,
                    (false, allowed) => {
                        return Err(Stop::Failed(
                            ErrorClass::IncompleteWork,
                            format!("it answered {allowed} times, and gave no verdict"),
                        ));
                    }
                };
                self.conversation.append(Message::from_text("user", reminder)).await?;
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
