//! The main loop of `runstead chat`. It shows the session's records as they arrive, and sends what a person
//! or a script types as messages, or as answers to the agent's questions.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use runstead_client::{
    Client,
    v1::{answer_inbox_response::Answered, *},
};
use serde_json::json;

use super::{
    console::{Console, UserInput},
    view::{View, warning},
};
use crate::{
    commands::{connect, inbox},
    output::{self, DIM, Exit, Output, harmless, object, styled, word},
    reply::Required,
};

/// How many of its latest messages a resumed session shows.
const SHOWN_ON_RESUMING: u64 = 20;
const CHECK_AGENT_EVERY: Duration = Duration::from_secs(1);
/// The first check does not warn, since an agent that was started at the same time needs a moment.
const WARN_AFTER_CHECKS: u32 = 2;
const GIVE_UP_AFTER_CHECKS: u32 = 20;
const EXIT_INTERRUPTED: u8 = 130;
/// The answers to an approval that a reason may follow on the same line.
const WORDS_BEFORE_A_REASON: [&str; 3] = ["deny", "no", "n"];

/// The state of one `runstead chat`.
struct Conversation {
    client: Client,
    output: Output,
    console: Console,
    view: View,
    /// Empty until the first message, so that leaving at once leaves nothing behind.
    session_id: String,
    new_session: CreateSessionRequest,
    frames: BoxStream<'static, runstead_client::Result<SubscribeResponse>>,
    /// Set while a turn is awaited. It is the `seq` that the replica must reach before the turn can count as
    /// over: usually that of the last message sent, or 0 for a turn that another client started.
    awaited_seq: Option<u64>,
    /// The prompt that was answered last. The replica may still show it as open.
    answered_id: String,
    /// The text and key of a message whose sending failed.
    unconfirmed: Option<(String, String)>,
    /// The agent's last note about a retry that was shown, so that it is not shown twice.
    shown_note: String,
    /// Set by `--query`: send one message, print its reply and exit.
    is_single_query: bool,
    /// Whether more lines may still be read. It is false for `--query`, and once the input has ended.
    has_input: bool,
    checks_with_no_agent: u32,
}

pub async fn run(
    client: Client,
    resumed: Option<String>,
    new_session: CreateSessionRequest,
    query: Option<String>,
    output: Output,
) -> Result<()> {
    let mut conversation = Conversation {
        client,
        output,
        console: Console::open(output)?,
        view: View::default(),
        session_id: String::new(),
        new_session,
        frames: futures::stream::pending().boxed(),
        awaited_seq: None,
        answered_id: String::new(),
        unconfirmed: None,
        shown_note: String::new(),
        is_single_query: query.is_some(),
        has_input: query.is_none(),
        checks_with_no_agent: 0,
    };
    let outcome = conversation.run(resumed, query).await;
    let Conversation { session_id, console, .. } = conversation;
    drop(console);
    if !session_id.is_empty() {
        output.remark(&format!("Resume with `runstead chat --session {session_id}`."))?;
    }
    outcome
}

/// Splits the answer to an approval into its first word and the rest. Only a denial takes more words, so
/// that a sentence such as "yes but not now" is never taken for an approval.
fn split_off_reason(line: &str) -> Result<(&str, &str)> {
    let (first, reason) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    let choice = first.trim_end_matches([',', '.', ':']);
    if !reason.is_empty() && !WORDS_BEFORE_A_REASON.contains(&choice.to_lowercase().as_str()) {
        bail!("answer once (or y), session, always, or deny (or n) with your reason if you like");
    }
    Ok((choice, reason.trim()))
}

impl Conversation {
    async fn run(&mut self, resumed: Option<String>, query: Option<String>) -> Result<()> {
        if self.is_interactive() {
            self.console
                .note(&styled(DIM, "Ctrl-C interrupts the agent, Ctrl-D leaves, and /help says more."))?;
        }
        if let Some(session_id) = resumed {
            self.open(session_id).await?;
        }
        if let Some(text) = query {
            self.send(text).await?;
        }
        let mut agent_checks = tokio::time::interval(CHECK_AGENT_EVERY);
        loop {
            self.show_state().await?;
            let has_caught_up = self.awaited_seq.is_some_and(|seq| self.view.replica.seq() >= seq);
            if has_caught_up && !self.view.is_busy() {
                self.awaited_seq = None;
                self.finish_turn().await?;
            }
            if self.awaited_seq.is_none() && !self.has_input {
                return Ok(());
            }
            let wants_line = self.has_input && (self.awaited_seq.is_none() || self.open_prompt().is_some());
            tokio::select! {
                response = self.frames.try_next() => self.apply(response?)?,
                _ = agent_checks.tick(), if self.awaited_seq.is_some() => {
                    self.check_for_agent().await?;
                    self.show_delay().await?;
                }
                input = self.console.read_input(wants_line) => match input? {
                    UserInput::Line(line) => self.handle_line(line).await?,
                    UserInput::Interrupt if self.view.is_busy() => self.interrupt().await?,
                    UserInput::End if !self.console.is_terminal() => self.has_input = false,
                    UserInput::Interrupt | UserInput::End => return Ok(()),
                },
            }
        }
    }

    /// Whether a person is typing messages on a terminal.
    fn is_interactive(&self) -> bool {
        self.console.is_terminal() && !self.is_single_query
    }

    /// A client that soon gives up, so that a person is told that the gateway is away and can type again.
    fn client_with_short_retry(&self) -> Client {
        self.client.retrying_for(Duration::from_secs(if self.console.is_terminal() { 5 } else { 30 }))
    }

    async fn open(&mut self, session_id: String) -> Result<()> {
        let stream = format!("session/{session_id}");
        self.view.replica = self.client.get(GetRequest { stream: stream.clone(), at_seq: None }).await?;
        let seq = self.view.replica.seq();
        let subscriptions = vec![Subscription { stream, start: Some(subscription::Start::AfterSeq(seq)) }];
        self.frames = self.client.subscribe(SubscribeRequest { subscriptions, no_follow: false });
        if self.is_interactive() {
            let request = ListMessagesRequest {
                session_id: session_id.clone(),
                at_seq: Some(seq),
                last: SHOWN_ON_RESUMING,
                ..Default::default()
            };
            for message in self.client.messages(request).try_collect::<Vec<_>>().await? {
                self.view.show_message(&message, &mut self.console)?;
            }
        }
        self.view.show_draft(&mut self.console)?;
        self.session_id = session_id;
        self.awaited_seq = if self.view.is_busy() { Some(seq) } else { None };
        Ok(())
    }

    /// Shows the subscription's next response, and applies it to the replica.
    fn apply(&mut self, response: Option<SubscribeResponse>) -> Result<()> {
        let response = response.context("the gateway ended the session's subscription")?;
        if let Some(subscribe_response::Kind::Frames(frames)) = &response.kind {
            for record in frames.decoded() {
                self.view.show_event(record?.event.required("event")?, &mut self.console)?;
            }
        }
        self.view.replica.apply(response)?;
        // A turn that was started elsewhere is awaited too.
        if self.awaited_seq.is_none() && self.view.is_busy() {
            self.awaited_seq = Some(0);
        }
        Ok(())
    }

    fn open_prompt(&self) -> Option<&Prompt> {
        self.view.prompts().first().copied().filter(|prompt| prompt.id != self.answered_id)
    }

    async fn show_state(&mut self) -> Result<()> {
        self.view.show_waiting(&mut self.console, self.output)?;
        let operation = self.view.announce_new_operation(&mut self.console, self.output)?;
        if let Some(operation) = operation
            && self.console.is_terminal()
        {
            // The connection operation's form takes over the terminal until the operation has settled.
            self.console = Console::plain(self.output)?;
            let shown = connect::show_operation(&self.client, operation).await;
            self.console = Console::open(self.output)?;
            if let Err(error) = shown {
                self.console.note(&warning(&format!("{error:#}")))?;
            }
        }
        let prompt = match self.open_prompt().and_then(|prompt| prompt.kind.as_ref()) {
            Some(prompt::Kind::Approval(_)) => "approve?",
            Some(prompt::Kind::Clarify(_)) => "answer>",
            None => ">",
        };
        Ok(self.console.set_state(self.view.status(), prompt)?)
    }

    async fn handle_line(&mut self, line: String) -> Result<()> {
        let outcome = match line.trim() {
            "" => Ok(()),
            "/exit" | "/quit" => {
                self.has_input = false;
                self.awaited_seq = None;
                Ok(())
            }
            "/help" => Ok(self.console.note(&styled(DIM, super::KEYS))?),
            text => match self.open_prompt().cloned() {
                Some(prompt) => self.answer(&prompt, text).await,
                None => self.send(line.clone()).await,
            },
        };
        match outcome {
            Err(error) if self.console.is_terminal() => {
                self.console.put_back(&line);
                Ok(self.console.note(&warning(&format!("Not sent: {error:#}")))?)
            }
            outcome => outcome,
        }
    }

    async fn send(&mut self, text: String) -> Result<()> {
        if self.session_id.is_empty() {
            let created = self.client_with_short_retry().call(self.new_session.clone()).await?;
            self.open(created.session.required("session")?.id).await?;
        }
        // A message that is sent again after a failure may have arrived the first time. With the same key it
        // is stored only once.
        let key = match self.unconfirmed.take() {
            Some((earlier_text, key)) if earlier_text == text => key,
            // Only the end of the random secret is kept, which is enough for a unique key.
            _ => format!("chat/{}", runstead_client::new_secret()?.split_off(24)),
        };
        self.unconfirmed = Some((text.clone(), key.clone()));
        if !self.is_interactive() {
            self.view.own_keys.push(key.clone());
        }
        let message = Some(Message { key, ..Message::from_text("user", text) });
        let request = AppendMessageRequest {
            session_id: self.session_id.clone(),
            message,
            wants_reply: true,
            ..Default::default()
        };
        self.awaited_seq =
            Some(self.client_with_short_retry().call(request).await?.receipt.required("receipt")?.seq);
        self.view.answer.clear();
        self.unconfirmed = None;
        Ok(())
    }

    async fn answer(&mut self, prompt: &Prompt, line: &str) -> Result<()> {
        let mut request = AnswerInboxRequest {
            stream: format!("session/{}", self.session_id),
            item_id: prompt.id.clone(),
            ..Default::default()
        };
        if let Some(prompt::Kind::Clarify(clarify)) = &prompt.kind {
            // A line answers one question, however many are open.
            if let Some(question) = clarify.questions.iter().find(|question| question.answer.is_empty()) {
                request.question_id.clone_from(&question.id);
            }
            request.words = vec![line.to_owned()];
        } else {
            let (choice, reason) = split_off_reason(line)?;
            request.words = vec![choice.to_owned()];
            request.comment = reason.to_owned();
        }
        let reply = self.client_with_short_retry().call(request).await?;
        let Some(Answered::Prompt(answered)) = reply.answered else {
            bail!("the gateway's reply has no `prompt`");
        };
        if answered.status() != PromptStatus::Open {
            self.answered_id = answered.id;
            return Ok(());
        }
        // The next line is for the next question, so the replica must have this answer first.
        while self.open_prompt() == Some(prompt) {
            let response = self.frames.try_next().await?;
            self.apply(response)?;
        }
        Ok(self.console.note(&inbox::describe(&answered))?)
    }

    async fn interrupt(&mut self) -> Result<()> {
        let request = InterruptTurnRequest { session_id: self.session_id.clone(), ..Default::default() };
        match self.client.retrying_for(Duration::ZERO).call(request).await {
            Ok(_) if !self.is_interactive() => Err(Exit(EXIT_INTERRUPTED).into()),
            Ok(_) => Ok(()),
            Err(error) => bail!("the turn could not be interrupted: {error}"),
        }
    }

    /// Shows the agent's heartbeat note, if it says that a call of the model failed and will be tried again.
    async fn show_delay(&mut self) -> Result<()> {
        let Some(TaskRef { board, id, .. }) = self.view.agent_call().and_then(|call| call.task.clone())
        else {
            return Ok(());
        };
        let request = GetTaskRequest { board, task_id: id, with_prompt: false };
        let read = self.client.retrying_for(Duration::ZERO).call(request).await;
        if let Ok(GetTaskResponse { lease: Some(Lease { note, .. }), .. }) = read
            && note.contains("trying again")
            && note != self.shown_note
        {
            self.console.note(&warning(&note))?;
            self.shown_note = note;
        }
        Ok(())
    }

    /// Returns why no agent is working on the turn, or `None` if one may be.
    async fn missing_agent(&self, workers: &[Worker]) -> Option<String> {
        let profile = &self.view.session()?.profile;
        let takes_the_turn = |offer: &Offer| {
            offer.profiles.contains(profile) && offer.kinds().any(|kind| kind == TaskKind::Turn)
        };
        if workers.iter().filter_map(|worker| worker.offer.as_ref()).any(takes_the_turn) {
            return None;
        }
        // A limited token sees only some of the workers, so an agent may be connected that is not in the
        // list.
        if let Ok(GetStatusResponse { token: Some(token), .. }) = self.client.call(GetStatusRequest {}).await
            && (!token.profiles.is_empty() || !token.boards.is_empty())
        {
            return None;
        }
        if self.view.is_running() {
            return Some("its agent has stopped; the next one goes on from here".to_owned());
        }
        let flag = if profile == "default" { String::new() } else { format!(" --profile {profile}") };
        Some(format!(
            "no agent is connected; start one with `runstead agent --base-url URL --model NAME{flag}`"
        ))
    }

    /// Warns once if no agent is there to reply. A script gives up after a while, and withdraws its turn.
    async fn check_for_agent(&mut self) -> Result<()> {
        let client = self.client.retrying_for(Duration::ZERO);
        let workers = client.list(ListWorkersRequest::default()).try_collect::<Vec<_>>().await;
        let problem = match &workers {
            _ if self.view.agent_call().is_none() => None,
            Ok(workers) => self.missing_agent(workers).await,
            Err(error) if error.is_transient() => {
                Some("the gateway is away; this goes on when it is back".to_owned())
            }
            Err(error) => Some(format!("the workers cannot be listed: {error}")),
        };
        let Some(problem) = problem else {
            self.checks_with_no_agent = 0;
            return Ok(());
        };
        self.checks_with_no_agent += 1;
        if self.checks_with_no_agent == WARN_AFTER_CHECKS {
            self.console.note(&warning(&problem))?;
        }
        let may_give_up = !self.console.is_terminal() && workers.is_ok() && !self.view.is_running();
        if may_give_up && self.checks_with_no_agent >= GIVE_UP_AFTER_CHECKS {
            let request = InterruptTurnRequest { session_id: self.session_id.clone(), ..Default::default() };
            self.client.call(request).await?;
            bail!(problem);
        }
        Ok(())
    }

    /// Shows how the turn ended. Unless the chat is interactive, a turn that did not complete is an error.
    async fn finish_turn(&mut self) -> Result<()> {
        // There is no turn if the reply was called off before an agent began.
        let turn = self.view.turn().cloned().unwrap_or_default();
        let answer = std::mem::take(&mut self.view.answer);
        let (status, error) = match (turn.status(), answer.last()) {
            (TurnStatus::Completed, Some(_)) => (TurnStatus::Completed, String::new()),
            (TurnStatus::Failed | TurnStatus::Interrupted, _) => (turn.status(), turn.reason),
            _ => (TurnStatus::Interrupted, "the reply was called off".to_owned()),
        };
        let mut reply = String::new();
        for piece in answer {
            reply += &self.client.fill(&self.session_id, piece).await?.text();
        }
        if self.output.json {
            let usage = object(&self.view.totals().and_then(|totals| totals.usage).unwrap_or_default());
            let json = json!({
                "id": self.session_id,
                "status": word(status),
                "reply": reply,
                "error": error,
                "usage": usage,
            });
            self.output.show(json, String::new)?;
        } else if !self.console.streams() && !reply.is_empty() {
            output::write(&format!("{}\n", harmless(reply.trim())))?;
        }
        let is_completed = status == TurnStatus::Completed;
        if self.is_interactive() {
            let ending = if is_completed { String::new() } else { format!("{}\n", warning(&error)) };
            self.console.note(&ending)?;
        } else if !is_completed {
            bail!(error);
        }
        Ok(())
    }
}
