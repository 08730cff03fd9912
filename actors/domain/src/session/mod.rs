//! The rules of a session, which is one conversation: its state, its commands, and how the engine drives
//! them. The state holds only what is live, such as the turn and the open prompts. The transcript stays in
//! the log.

mod agent;
mod apply;
mod connection;
mod import;
pub mod keys;
mod lifecycle;
mod messages;
mod output;
mod prompts;
mod rows;
mod todos;
mod turns;
pub mod view;

use std::collections::BTreeMap;

use borsh::{BorshDeserialize, BorshSerialize};
pub use lifecycle::{NewFork, successor_title};
pub use output::Output;
pub use prompts::approves;
use runstead_proto::{
    Result, StreamName,
    time::{Micros, micros},
    v1::{session_event::Kind as Happened, *},
};

use crate::{
    Caller, Changes, Context, Decision, Effect, EffectId, Kind, Liveness, Need, Stamp, settings, wrong_state,
};

/// The live state of one session.
#[derive(Clone, Default, PartialEq, Debug)]
pub struct SessionState {
    /// Its id is empty until the session is created.
    session: Session,
    totals: Totals,
    /// Which of the messages the model sees.
    view: View,
    turn: Option<Turn>,
    /// The unfinished reply's text and reasoning.
    reply: BTreeMap<PartKind, String>,
    /// User messages that wait for the turn to end, by the `seq` of the record that queued each.
    inputs: BTreeMap<u64, Message>,
    /// The questions and approvals that are open.
    prompts: BTreeMap<String, Prompt>,
    todo_order: TodoOrder,
    todos: BTreeMap<String, Todo>,
    /// Approvals that also cover later requests, by the `seq` of the record that gave each.
    grants: BTreeMap<u64, Grant>,
    /// A copy of its open connection operation.
    connection: Option<Box<Connection>>,
    /// The open request for an agent to answer in this session.
    agent_call: Option<AgentCall>,
    /// How far the turn's writer has got with its current tool call.
    tool_progress: Option<ToolProgress>,
}

/// What a session can be asked to do. Most variants that take a request have the name of its RPC.
#[allow(clippy::large_enum_variant)]
#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub enum Command {
    /// The task is the one that the parent session belongs to, if there is one.
    Create(CreateSessionRequest, Option<TaskRef>),
    Import(ImportSessionRequest),
    CreateFork(NewFork),
    SetTitle(SetTitleRequest),
    EndSession(EndSessionRequest),
    ArchiveSession(ArchiveSessionRequest),
    AppendMessage(AppendMessageRequest),
    BeginTurn(BeginTurnRequest),
    RenewTurn(RenewTurnRequest),
    EndTurn(EndTurnRequest),
    InterruptTurn(InterruptTurnRequest),
    TakeInput(TakeInputRequest),
    AppendReply(AppendReplyRequest),
    FinishReply(FinishReplyRequest),
    NoteToolProgress(NoteToolProgressRequest),
    Ask(AskRequest),
    RequestApproval(RequestApprovalRequest),
    AnswerPrompt(AnswerPromptRequest),
    GetPrompt(GetPromptRequest),
    SetTodos(SetTodosRequest),
    Rewind(RewindRequest),
    Compact(CompactRequest),
    /// Readies the session to record the output of a task's run, creating it if need be.
    OpenOutput(Output),
    AppendOutput(String),
    CloseOutput,
    ExpirePrompts,
    ExpireTurn {
        epoch: u64,
    },
    /// The result of [`Work::CopyMessages`].
    TakeCopies(Result<Vec<Message>>),
    /// The result of [`Work::SaveGrant`].
    ConfirmGrant(GrantSaved),
    /// Reserves the session for a connection operation, since it can have only one open. [`Work::Follow`]
    /// then opens the operation itself.
    OpenConnection(Connection),
    /// The result of [`Work::Follow`].
    ShowConnection(Connection),
    /// The task that calls an agent to answer has been created on its board.
    AgentOrdered {
        task_id: String,
    },
    /// The task that calls an agent to answer has ended, with this run.
    AgentEnded {
        task_id: String,
        run: Run,
    },
}

/// The follow-up work that a session needs from the gateway.
#[derive(Clone, Debug)]
pub enum Work {
    /// Read some of these messages, from the first on, out of the target session.
    CopyMessages(Span),
    /// Send this to the settings.
    SaveGrant(Box<UpdateProfileRequest>),
    /// Open or interrupt this connection operation, as this copy of it says, and wait for it to change.
    Follow(Box<Connection>),
    /// Send `order`, which creates or withdraws an agent's task, to the board. Then send `then` to the
    /// session.
    Order { task_id: String, order: Box<crate::board::Command>, then: Box<Command> },
}

impl SessionState {
    pub fn exists(&self) -> bool {
        !self.session.id.is_empty()
    }

    pub fn session(&self) -> &Session {
        &self.session
    }

    pub fn message_count(&self) -> u64 {
        self.totals.message_count
    }

    pub fn last_active(&self) -> Option<runstead_proto::time::Timestamp> {
        self.totals.last_active
    }

    pub fn view(&self) -> view::Viewed<'_> {
        view::Viewed { view: &self.view, message_count: self.message_count() }
    }

    pub fn open_prompts(&self) -> impl Iterator<Item = &Prompt> {
        self.prompts.values()
    }

    pub fn summary(&self, seq: u64) -> SessionSummary {
        SessionSummary {
            session: Some(self.session.clone()),
            totals: Some(self.totals),
            turn: self.turn.clone(),
            open_prompt_count: self.prompts.len() as u32,
            seq,
        }
    }

    fn running_turn(&self) -> Option<&Turn> {
        self.turn.as_ref().filter(|turn| turn.status() == TurnStatus::Running)
    }

    fn next_epoch(&self) -> u64 {
        self.turn.as_ref().map_or(0, |turn| turn.epoch).saturating_add(1)
    }

    /// Refuses a fork whose messages are still being copied from its parent.
    fn require_copied(&self) -> Result<()> {
        match self.session.copying {
            Some(_) => Err(wrong_state(format!(
                "session {} is still being forked; try again shortly",
                self.session.id
            ))),
            None => Ok(()),
        }
    }

    fn require_open(&self) -> Result<()> {
        self.require_copied()?;
        if self.session.status() != SessionStatus::Ended {
            return Ok(());
        }
        let id = &self.session.id;
        let message =
            format!("session {id} has ended; to carry on from it, run `runstead session fork {id}`");
        Err(Error::new(Reason::SessionEnded, message).with_value(id))
    }

    /// The work of copying a fork's remaining messages from its parent.
    fn copy_effect(&self) -> Option<Effect<Work>> {
        let copying = self.session.copying?;
        let remaining = Span { first: self.message_count() + 1, last: copying.through_message_id };
        Some(Effect {
            id: EffectId { seq: self.totals.last_message_seq, index: 0 },
            target: StreamName::session(&self.session.parent_id).ok()?,
            work: Work::CopyMessages(remaining),
        })
    }

    /// The work of saving a grant of the choice "always" in the session's profile.
    fn save_grant_effect(&self, grant: &Grant) -> Effect<Work> {
        let request = UpdateProfileRequest {
            name: self.session.profile.clone(),
            allow_patterns: vec![grant.pattern.clone()],
            ..UpdateProfileRequest::default()
        };
        Effect {
            id: EffectId { seq: grant.seq, index: 0 },
            target: StreamName::settings(),
            work: Work::SaveGrant(Box::new(request)),
        }
    }
}

impl Decision {
    fn record(&mut self, happened: Happened) {
        self.emit(event(happened, String::new()));
    }
}

fn event(happened: Happened, text: String) -> Event {
    Event { kind: Some(event::Kind::Session(SessionEvent { kind: Some(happened) })), text }
}

/// The session event inside an event.
pub fn happened(event: &Event) -> Option<&Happened> {
    match event.kind.as_ref()? {
        event::Kind::Session(event) => event.kind.as_ref(),
        _ => None,
    }
}

impl Kind for SessionState {
    const ROW_VERSION: u32 = 1;
    type Command = Command;
    type Work = Work;
    type Settings = settings::Settings;

    fn admit(&self, stream: &StreamName, caller: &Caller, command: Option<&Command>) -> Result<()> {
        if self.exists() && caller.sees_session(&self.session) {
            return if command.is_some() { self.require_not_own_log(caller) } else { Ok(()) };
        }
        // Only a command that creates the session has a `chosen_id`. That id is empty if the caller left the
        // choice open.
        let chosen_id = match command {
            Some(Command::Create(request, _)) => Some(request.session_id.as_str()),
            Some(Command::CreateFork(fork)) => Some(fork.chosen_id.as_str()),
            Some(Command::Import(_)) => Some(stream.id()),
            Some(Command::OpenOutput(_)) => Some(""),
            _ => None,
        };
        // This is checked whether or not the id is taken, so that the answer does not reveal which.
        if let Some(id) = chosen_id {
            lifecycle::check_chosen_id(id, caller)?;
        }
        if chosen_id.is_some() && !self.exists() {
            Ok(())
        } else {
            Err(Error::not_found("session", stream.id()))
        }
    }

    fn needs(&self, command: &Command, context: &Context) -> Vec<Need> {
        match command {
            Command::AppendMessage(AppendMessageRequest { message, .. })
            | Command::FinishReply(FinishReplyRequest { message, .. })
            | Command::Compact(CompactRequest { summary: message, .. }) => {
                messages::needs(message, &self.session.profile)
            }
            Command::Import(request) => self.import_needs(request, context),
            Command::AnswerPrompt(AnswerPromptRequest { prompt_id, .. })
            | Command::GetPrompt(GetPromptRequest { prompt_id, .. }) => self.prompt_needs(prompt_id),
            _ => Vec::new(),
        }
    }

    fn decide(&self, command: Command, context: &Context) -> Result<Decision> {
        match command {
            Command::Create(request, task) => self.create(request, task, context),
            Command::Import(request) => self.import(request, context),
            Command::CreateFork(fork) => self.create_fork(fork, context),
            Command::SetTitle(request) => self.set_title(&request),
            Command::EndSession(request) => self.end(request, context),
            Command::ArchiveSession(request) => Ok(self.archive(&request)),
            Command::AppendMessage(request) => self.append_message(request, context),
            Command::BeginTurn(request) => self.begin_turn(&request, context),
            Command::RenewTurn(request) => self.decision_for_writer(request.epoch),
            Command::EndTurn(request) => self.end_turn(request, context),
            Command::InterruptTurn(request) => self.interrupt_turn(request, context),
            Command::TakeInput(request) => self.take_input(&request),
            Command::AppendReply(request) => self.append_reply(&request),
            Command::FinishReply(request) => self.finish_reply(request, context),
            Command::NoteToolProgress(request) => self.note_tool_progress(request),
            Command::Ask(request) => self.ask(request, context),
            Command::RequestApproval(request) => self.request_approval(request, context),
            Command::AnswerPrompt(request) => self.answer_prompt(request, context),
            Command::GetPrompt(request) => self.get_prompt(&request, context),
            Command::SetTodos(request) => self.set_todos(request),
            Command::Rewind(request) => self.rewind(&request),
            Command::Compact(request) => self.compact(request, context),
            Command::OpenOutput(output) => self.open_output(output, context),
            Command::AppendOutput(text) => self.append_output(text),
            Command::CloseOutput => self.close_output(context),
            Command::ExpirePrompts => Ok(self.expire_prompts(context)),
            Command::ExpireTurn { epoch } => Ok(self.expire_turn(epoch, context)),
            Command::TakeCopies(copies) => Ok(self.take_copies(copies)),
            Command::ConfirmGrant(saved) => Ok(self.confirm_grant(saved)),
            Command::OpenConnection(connection) => self.open_connection(connection),
            Command::ShowConnection(connection) => Ok(self.show_connection(connection)),
            Command::AgentOrdered { task_id } => Ok(self.confirm_order(&task_id)),
            Command::AgentEnded { task_id, run } => Ok(self.take_agents_end(&task_id, &run, context)),
        }
    }

    fn check(&self, stream: &StreamName, event: &Event) -> Result<(), String> {
        let next_id = self.message_count() + 1;
        match (happened(event), self.exists()) {
            (None, _) => Err("its event is not one that this version knows for a session".to_owned()),
            (Some(Happened::Created(SessionCreated { session: Some(session), .. })), false) => {
                if session.id == stream.id() {
                    Ok(())
                } else {
                    Err(format!("it creates session {:?}", session.id))
                }
            }
            (Some(Happened::Created(_)), true) => Err("it creates the session a second time".to_owned()),
            (Some(_), false) => Err("it comes before the session's creation".to_owned()),
            (Some(Happened::MessageAdded(added)), true)
                if added.message.as_ref().map(|m| m.id) != Some(next_id) =>
            {
                Err(format!("its message should have the id {next_id}"))
            }
            (Some(_), true) => Ok(()),
        }
    }

    fn apply(&mut self, event: &Event, stamp: &Stamp, changes: &mut Changes) {
        if let Some(happened) = happened(event) {
            self.apply_event(happened, &event.text, stamp, changes);
        }
    }

    fn rows(&self) -> Vec<Row> {
        self.all_rows()
    }

    fn from_rows(rows: Vec<Row>) -> Self {
        rows.into_iter().fold(Self::default(), Self::with_row)
    }

    fn blob_scope(&self) -> String {
        settings::blob_scope(&self.session.profile)
    }

    fn timer(&self) -> Option<(Micros, Command)> {
        let deadline = self.prompts.values().map(|prompt| micros(prompt.deadline)).min()?;
        Some((deadline, Command::ExpirePrompts))
    }

    fn lease_ids(&self) -> Vec<u64> {
        Vec::from_iter(self.running_turn().map(|turn| turn.epoch))
    }

    fn lease(&self, epoch: u64) -> Option<Liveness<Command>> {
        let turn = self.running_turn().filter(|turn| turn.epoch == epoch)?;
        Some(Liveness {
            period_micros: Micros::from(turn.lease_ms) * 1000,
            on_expiry: Command::ExpireTurn { epoch },
        })
    }

    fn effects(&self) -> Vec<Effect<Work>> {
        let unsaved = self.grants.values().filter(|grant| grant.saving);
        let mut effects = Vec::from_iter(self.copy_effect());
        effects.extend(unsaved.map(|grant| self.save_grant_effect(grant)));
        effects.extend(self.follow_effect());
        effects.extend(self.order_effect());
        effects
    }
}

#[cfg(test)]
mod tests;
