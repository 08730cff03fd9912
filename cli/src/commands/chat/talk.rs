//! The conversation: frames from the gateway on one side, and a person or a script on the other.

use std::time::Duration;

use anyhow::{Result, bail};
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use runstead_client::{Client, v1::*};
use serde_json::json;

use super::{
    console::{Console, Heard},
    view::{View, warning},
};
use crate::{
    commands::{connect, inbox},
    output::{self, DIM, Exit, Output, harmless, object, styled, word},
};

const SHOWN_ON_RESUMING: u64 = 20;
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// In looks. An agent that was started at the same time needs a moment.
const WARN_AFTER: u32 = 2;
const GIVE_UP_AFTER: u32 = 20;
const INTERRUPTED: u8 = 130;

struct Talk {
    client: Client,
    output: Output,
    console: Console,
    view: View,
    /// Empty until the first message, so that leaving at once leaves nothing behind.
    session_id: String,
    new_session: CreateSessionRequest,
    frames: BoxStream<'static, runstead_client::Result<SubscribeResponse>>,
    /// While a turn is awaited: the record of the last message that was sent for it.
    awaited_seq: Option<u64>,
    answered_id: String,
    /// The text and key of a message whose sending failed.
    unconfirmed: Option<(String, String)>,
    shown_note: String,
    is_single: bool,
    has_input: bool,
    looks_with_no_agent: u32,
}

pub async fn talk(
    client: Client,
    resumed: Option<String>,
    new_session: CreateSessionRequest,
    query: Option<String>,
    output: Output,
) -> Result<()> {
    let mut talk = Talk {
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
        is_single: query.is_some(),
        has_input: query.is_none(),
        looks_with_no_agent: 0,
    };
    let outcome = talk.run(resumed, query).await;
    let Talk { session_id, console, .. } = talk;
    drop(console);
    if !session_id.is_empty() {
        output.remark(&format!("Resume with `runstead chat --session {session_id}`."))?;
    }
    outcome
}

impl Talk {
    async fn run(&mut self, resumed: Option<String>, query: Option<String>) -> Result<()> {
        if self.console.is_terminal() && !self.is_single {
            self.console
                .note(&styled(DIM, "Ctrl-C interrupts the agent, Ctrl-D leaves, and /help says more."))?;
        }
        if let Some(session_id) = resumed {
            self.open(session_id).await?;
        }
        if let Some(text) = query {
            self.send(text).await?;
        }
        let mut looks = tokio::time::interval(LOOK_EVERY);
        loop {
            self.show_state().await?;
            if self
                .awaited_seq
                .take_if(|seq| self.view.replica.seq() >= *seq && !self.view.is_busy())
                .is_some()
            {
                self.conclude().await?;
            }
            if self.awaited_seq.is_none() && !self.has_input {
                return Ok(());
            }
            let wants_line = self.has_input && (self.awaited_seq.is_none() || self.open_prompt().is_some());
            tokio::select! {
                response = self.frames.try_next() => self.take(response?.unwrap_or_default())?,
                _ = looks.tick(), if self.awaited_seq.is_some() => {
                    self.look_for_agent().await?;
                    self.show_delay().await?;
                }
                heard = self.console.hear(wants_line) => match heard? {
                    Heard::Line(line) => self.take_line(line).await?,
                    Heard::Interrupt if self.view.is_busy() => self.interrupt().await?,
                    Heard::End if !self.console.is_terminal() => self.has_input = false,
                    Heard::Interrupt | Heard::End => return Ok(()),
                },
            }
        }
    }

    /// A person is told when the gateway is away, and keeps their keyboard.
    fn impatient(&self) -> Client {
        self.client.retrying_for(Duration::from_secs(if self.console.is_terminal() { 5 } else { 30 }))
    }

    async fn open(&mut self, session_id: String) -> Result<()> {
        let stream = format!("session/{session_id}");
        self.view.replica = self.client.get(GetRequest { stream: stream.clone(), at_seq: None }).await?;
        let seq = self.view.replica.seq();
        let subscriptions = vec![Subscription { stream, start: Some(subscription::Start::AfterSeq(seq)) }];
        self.frames = self.client.subscribe(SubscribeRequest { subscriptions, no_follow: false });
        if self.console.is_terminal() && !self.is_single {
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
        (self.session_id, self.awaited_seq) = (session_id, self.view.is_busy().then_some(seq));
        Ok(())
    }

    fn take(&mut self, response: SubscribeResponse) -> Result<()> {
        if let Some(subscribe_response::Kind::Frames(frames)) = &response.kind {
            for record in frames.decoded() {
                self.view.show_event(record?.event.unwrap_or_default(), &mut self.console)?;
            }
        }
        self.view.replica.apply(response)?;
        self.awaited_seq = self.awaited_seq.or(self.view.is_busy().then_some(0));
        Ok(())
    }

    fn open_prompt(&self) -> Option<&Prompt> {
        self.view.prompts().first().copied().filter(|prompt| prompt.id != self.answered_id)
    }

    async fn show_state(&mut self) -> Result<()> {
        self.view.show_waiting(&mut self.console, self.output)?;
        if let Some(card) =
            self.view.take_card(&mut self.console, self.output)?.filter(|_| self.console.is_terminal())
        {
            // The card takes the terminal until it has settled.
            self.console = Console::plain(self.output)?;
            let shown = connect::show_card(&self.client, card).await;
            self.console = Console::open(self.output)?;
            shown.or_else(|error| self.console.note(&warning(&format!("{error:#}"))))?;
        }
        let prompt = match self.open_prompt().and_then(|prompt| prompt.kind.as_ref()) {
            Some(prompt::Kind::Approval(_)) => "approve?",
            Some(prompt::Kind::Clarify(_)) => "answer>",
            None => ">",
        };
        Ok(self.console.set_state(self.view.status(), prompt)?)
    }

    async fn take_line(&mut self, line: String) -> Result<()> {
        let outcome = match self.open_prompt().cloned() {
            _ if line.trim().is_empty() => Ok(()),
            _ if ["/exit", "/quit"].contains(&line.trim()) => {
                (self.has_input, self.awaited_seq) = (false, None);
                Ok(())
            }
            _ if line.trim() == "/help" => Ok(self.console.note(&styled(DIM, super::KEYS))?),
            Some(prompt) => self.answer(&prompt, line.trim()).await,
            None => self.send(line.clone()).await,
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
            let created = self.impatient().call(self.new_session.clone()).await?;
            self.open(created.session.unwrap_or_default().id).await?;
        }
        // A message that is sent again after a failure may have arrived the first time.
        let earlier_key = self.unconfirmed.take().filter(|(earlier, _)| *earlier == text).map(|(_, key)| key);
        let key = earlier_key.unwrap_or(format!("chat/{}", runstead_client::new_secret()?.split_off(24)));
        self.unconfirmed = Some((text.clone(), key.clone()));
        if self.is_single || !self.console.is_terminal() {
            self.view.own_keys.push(key.clone());
        }
        let message = Some(Message { key, ..Message::from_text("user", text) });
        let request = AppendMessageRequest {
            session_id: self.session_id.clone(),
            message,
            wants_reply: true,
            ..Default::default()
        };
        self.awaited_seq = Some(self.impatient().call(request).await?.receipt.unwrap_or_default().seq);
        self.view.answer.clear();
        self.unconfirmed = None;
        Ok(())
    }

    async fn answer(&mut self, prompt: &Prompt, line: &str) -> Result<()> {
        let mut request = AnswerPromptRequest {
            session_id: self.session_id.clone(),
            prompt_id: prompt.id.clone(),
            ..Default::default()
        };
        match &prompt.kind {
            Some(prompt::Kind::Clarify(clarify)) => {
                let open = clarify.questions.iter().find(|question| question.answer.is_empty());
                request.answers = Vec::from_iter(
                    open.map(|question| inbox::answer_to(question, &[line.to_owned()], false)).transpose()?,
                );
            }
            _ => {
                let (first, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
                // Only a denial takes more words, so that a sentence never passes for leave.
                let choice = inbox::approval_choice(first.trim_end_matches([',', '.', ':']));
                if choice == ApprovalChoice::Unspecified
                    || (choice != ApprovalChoice::Deny && !rest.is_empty())
                {
                    bail!("answer once (or y), session, always, or deny (or n) with your reason if you like");
                }
                (request.choice, request.comment) = (choice.into(), rest.trim().to_owned());
            }
        }
        let answered = self.impatient().call(request).await?.prompt.unwrap_or_default();
        if answered.status() != PromptStatus::Open {
            self.answered_id = answered.id;
            return Ok(());
        }
        // The next line is for the next question, so the rows must have this answer first.
        while self.open_prompt() == Some(prompt) {
            let response = self.frames.try_next().await?;
            self.take(response.unwrap_or_default())?;
        }
        Ok(self.console.note(&inbox::describe(&answered))?)
    }

    async fn interrupt(&mut self) -> Result<()> {
        let request = InterruptTurnRequest { session_id: self.session_id.clone(), ..Default::default() };
        match self.client.retrying_for(Duration::ZERO).call(request).await {
            Ok(_) if self.is_single || !self.console.is_terminal() => Err(Exit(INTERRUPTED).into()),
            Ok(_) => Ok(()),
            Err(error) => bail!("the turn could not be interrupted: {error}"),
        }
    }

    /// The agent says in its heartbeat when it waits out a failure of the model's.
    async fn show_delay(&mut self) -> Result<()> {
        let Some(TaskRef { board, id, .. }) = self.view.agent_call().and_then(|call| call.task.clone())
        else {
            return Ok(());
        };
        let read = self
            .client
            .retrying_for(Duration::ZERO)
            .call(GetTaskRequest { board, task_id: id, with_prompt: false })
            .await;
        if let Some(Lease { note, .. }) = read
            .ok()
            .and_then(|task| task.lease)
            .filter(|lease| lease.note.contains("trying again") && lease.note != self.shown_note)
        {
            self.console.note(&warning(&note))?;
            self.shown_note = note;
        }
        Ok(())
    }

    async fn look_for_agent(&mut self) -> Result<()> {
        let profile = self.view.session().map(|session| session.profile.clone()).unwrap_or_default();
        let is_able = |offer: &Offer| {
            offer.profiles.contains(&profile) && offer.kinds().any(|kind| kind == TaskKind::Turn)
        };
        let workers = self
            .client
            .retrying_for(Duration::ZERO)
            .list(ListWorkersRequest::default())
            .try_collect::<Vec<_>>()
            .await;
        // A limited token sees only some of the workers.
        let is_limited = async || {
            self.client.call(GetStatusRequest {}).await.is_ok_and(|status| {
                status.token.is_some_and(|token| !token.profiles.is_empty() || !token.boards.is_empty())
            })
        };
        let problem = match &workers {
            _ if self.view.agent_call().is_none() => None,
            Ok(workers)
                if workers.iter().filter_map(|worker| worker.offer.as_ref()).any(is_able)
                    || is_limited().await =>
            {
                None
            }
            Ok(_) if self.view.is_running() => {
                Some("its agent has stopped; the next one goes on from here".to_owned())
            }
            Ok(_) => {
                let flag = if profile == "default" { String::new() } else { format!(" --profile {profile}") };
                Some(format!(
                    "no agent is connected; start one with `runstead agent --base-url URL --model NAME{flag}`"
                ))
            }
            Err(_) => Some("the gateway is away; this goes on when it is back".to_owned()),
        };
        self.looks_with_no_agent = if problem.is_some() { self.looks_with_no_agent + 1 } else { 0 };
        match (problem, self.looks_with_no_agent) {
            (Some(problem), WARN_AFTER) => Ok(self.console.note(&warning(&problem))?),
            (Some(problem), GIVE_UP_AFTER..)
                if !self.console.is_terminal() && workers.is_ok() && !self.view.is_running() =>
            {
                self.client
                    .call(InterruptTurnRequest { session_id: self.session_id.clone(), ..Default::default() })
                    .await?;
                bail!(problem)
            }
            _ => Ok(()),
        }
    }

    /// Says how the turn ended. One that failed ends a script.
    async fn conclude(&mut self) -> Result<()> {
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
            self.output.show(json!({"id": self.session_id, "status": word(status), "reply": reply, "error": error, "usage": usage}), String::new)?;
        } else if !self.console.streams() && !reply.is_empty() {
            output::write(&format!("{}\n", harmless(reply.trim())))?;
        }
        match (status, self.console.is_terminal() && !self.is_single) {
            (TurnStatus::Completed, false) => Ok(()),
            (_, false) => bail!(error),
            (TurnStatus::Completed, true) => Ok(self.console.note("")?),
            (_, true) => Ok(self.console.note(&format!("{}\n", warning(&error)))?),
        }
    }
}
