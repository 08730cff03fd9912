//! Creating, forking, titling, ending and archiving a session.

use borsh::{BorshDeserialize, BorshSerialize};
use runstead_proto::{
    Result, StreamName,
    blob::Field,
    limits::{KIB, MESSAGE_BYTES},
    time::timestamp,
    v1::{session_event::Kind as Happened, *},
};

use super::{SessionState, messages};
use crate::{Caller, Context, Decision, settings::DEFAULT_PROFILE, validate};

pub(super) const TITLE_CHARS: usize = 100;
/// A longer system prompt becomes a blob, because it is in the session's row, which should stay small.
const INLINE_SYSTEM_PROMPT_BYTES: usize = 4 * KIB;

/// What a fork starts from.
#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub struct NewFork {
    /// Empty when the gateway made the id up.
    pub chosen_id: String,
    pub title: String,
    parent: Session,
    view: View,
    through_message_id: u64,
}

impl NewFork {
    /// Takes the view, which says which messages the model sees, from `then`. That is the parent's state just
    /// after the fork's last message.
    #[must_use]
    pub fn with_view_of(self, then: &SessionState) -> Self {
        Self { view: then.view().forked_at(self.through_message_id), ..self }
    }
}

impl SessionState {
    /// The profile of a child session. It must be its parent's, so that following a session's parents
    /// and children never leads into another profile.
    pub fn profile_for_child(&self, asked: &str) -> Result<String> {
        let Session { id, profile, .. } = &self.session;
        if asked.is_empty() || asked == profile {
            return Ok(profile.clone());
        }
        Err(Error::invalid(format!("the parent {id} is in profile {profile}, so its child must be too"))
            .with_value(asked))
    }

    /// A fork of this state that ends at `message_id`, or with 0 at the last message.
    pub fn fork(&self, message_id: u64) -> Result<NewFork> {
        self.require_copied()?;
        let (view, through_message_id) = if message_id == 0 {
            (self.view().trimmed(), self.message_count())
        } else {
            self.require_message(message_id)?;
            (self.view().forked_at(message_id), message_id)
        };
        Ok(NewFork {
            chosen_id: String::new(),
            title: String::new(),
            parent: self.session.clone(),
            view,
            through_message_id,
        })
    }

    pub(super) fn create(
        &self,
        request: CreateSessionRequest,
        task: Option<TaskRef>,
        context: &Context,
    ) -> Result<Decision> {
        validate::labels([("the key", &request.key)])?;
        if !request.key.is_empty() && !request.session_id.is_empty() {
            return Err(Error::invalid("give a session_id or a key, and not both"));
        }
        // A key always leads to the same id, so this is the session that an earlier request created.
        if !request.key.is_empty() && self.exists() {
            let session = Some(self.session.clone());
            return Decision::default().replying(&CreateSessionResponse { receipt: None, session });
        }
        self.require_absent()?;
        let relation = match (request.parent_id.is_empty(), validate::known("relation", request.relation)?) {
            (true, Relation::Unspecified) => Relation::Unspecified,
            (true, _) => return Err(Error::invalid("a relation needs a parent_id")),
            (false, Relation::Fork) => return Err(Error::invalid("a fork is made with ForkSession")),
            (false, Relation::Continuation) => Relation::Continuation,
            (false, _) => Relation::Subagent,
        };
        let session = Session {
            profile: request.profile,
            title: clean_title(&request.title)?,
            source: request.source,
            model: request.model,
            system_prompt: (!request.system_prompt.is_empty())
                .then(|| Part::new(PartKind::Text, request.system_prompt)),
            parent_id: request.parent_id,
            relation: relation.into(),
            attributes: request.attributes,
            task,
            ..Session::default()
        };
        let mut decision = Decision::default();
        let session = begin(session, None, context, &mut decision)?;
        decision.replying(&CreateSessionResponse { receipt: None, session: Some(session) })
    }

    pub(super) fn create_fork(&self, fork: NewFork, context: &Context) -> Result<Decision> {
        self.require_absent()?;
        let NewFork { parent, through_message_id, .. } = fork;
        let session = Session {
            id: context.stream.id().to_owned(),
            title: clean_title(&fork.title)?,
            parent_id: parent.id.clone(),
            relation: Relation::Fork.into(),
            status: SessionStatus::Open.into(),
            started_at: Some(timestamp(context.now)),
            copying: (through_message_id > 0).then_some(ForkCopy { through_message_id }),
            profile: parent.profile,
            source: parent.source,
            model: parent.model,
            system_prompt: parent.system_prompt,
            attributes: parent.attributes,
            task: parent.task.or_else(|| Some(context.caller.run()?.task.clone())),
            ..Session::default()
        };
        let mut decision = Decision::default();
        decision.record(Happened::Created(SessionCreated { session: Some(session), view: Some(fork.view) }));
        Ok(decision)
    }

    /// Adds the next messages that were read from a fork's parent. The last one, or an error, ends the
    /// copying.
    pub(super) fn take_copies(&self, copies: Result<Vec<Message>>) -> Decision {
        let mut decision = Decision::default();
        let Some(ForkCopy { through_message_id }) = self.session.copying else { return decision };
        let (copies, error) = match copies {
            Ok(copies) => (copies, String::new()),
            Err(error) => (Vec::new(), error.message),
        };
        let mut last_id = self.message_count();
        for message in copies {
            if message.id == last_id + 1 && message.id <= through_message_id {
                last_id = message.id;
                // A copy is marked active, because the view that the fork began with already says which
                // messages are hidden. It has no usage, because the parent has counted that.
                messages::add(
                    &mut decision,
                    Message { status: MessageStatus::Active.into(), usage: None, ..message },
                );
            }
        }
        if last_id == through_message_id || !error.is_empty() {
            decision.record(Happened::ForkCopied(ForkCopied { error }));
        }
        decision
    }

    pub(super) fn set_title(&self, request: &SetTitleRequest) -> Result<Decision> {
        let mut title = clean_title(&request.title)?;
        let mut decision = Decision::default();
        if request.only_if_blank && !self.session.title.is_empty() {
            title.clone_from(&self.session.title);
        }
        if title != self.session.title {
            decision.record(Happened::Titled(SessionTitled { title: title.clone() }));
        }
        decision.replying(&SetTitleResponse { receipt: None, title })
    }

    pub(super) fn end(&self, request: EndSessionRequest, context: &Context) -> Result<Decision> {
        self.require_copied()?;
        validate::labels([("the reason", &request.reason)])?;
        let mut decision = Decision::default();
        self.finish(
            SessionEnded { reason: request.reason, time: Some(timestamp(context.now)) },
            context,
            &mut decision,
        );
        Ok(decision)
    }

    /// Interrupts the running turn and ends the session, unless it has ended already.
    pub(super) fn finish(&self, ended: SessionEnded, context: &Context, decision: &mut Decision) {
        if self.session.status() == SessionStatus::Ended {
            return;
        }
        if self.running_turn().is_some() {
            self.close_turn(TurnStatus::Interrupted, "the session ended".to_owned(), context, decision);
        }
        self.record_end(ended, decision);
    }

    /// Ends the session, and cancels all that it waits for. The running turn must have been closed first.
    pub(super) fn record_end(&self, ended: SessionEnded, decision: &mut Decision) {
        self.withdraw_prompts(|prompt| prompt.epoch == 0, PromptStatus::Cancelled, decision);
        self.interrupt_connection(decision);
        self.call_off_agent(decision);
        decision.record(Happened::Ended(ended));
    }

    pub(super) fn archive(&self, request: &ArchiveSessionRequest) -> Decision {
        let mut decision = Decision::default();
        if self.session.archived == request.undo {
            decision.record(Happened::Archived(SessionArchived { archived: !request.undo }));
        }
        decision
    }

    fn require_absent(&self) -> Result<()> {
        if !self.exists() {
            return Ok(());
        }
        let id = &self.session.id;
        Err(Error::new(
            Reason::AlreadyExists,
            format!("there is already a session {id:?}; choose another id"),
        )
        .with_value(id))
    }
}

/// The profile of a new session, given the one that was asked for.
pub(super) fn profile_for<'a>(asked: &'a str, caller: &'a Caller) -> &'a str {
    match (asked, caller.profiles()) {
        ("", [only]) => only,
        ("", _) => DEFAULT_PROFILE,
        _ => asked,
    }
}

/// Checks a new session, fills in what was left out, and records its creation.
pub(super) fn begin(
    mut session: Session,
    view: Option<View>,
    context: &Context,
    decision: &mut Decision,
) -> Result<Session> {
    session.id = context.stream.id().to_owned();
    session.profile =
        context.settings.profile(context.caller, profile_for(&session.profile, context.caller))?.name.clone();
    session.task = session.task.or_else(|| Some(context.caller.run()?.task.clone()));
    session.set_status(SessionStatus::Open);
    session.started_at.get_or_insert(timestamp(context.now));
    validate::time("started_at", session.started_at)?;
    validate::labels([("the source", &session.source), ("the model", &session.model)])?;
    validate::attributes(&session.attributes)?;
    if !session.parent_id.is_empty() {
        StreamName::session(&session.parent_id)?;
    }
    if let Some(prompt) = &mut session.system_prompt {
        messages::check_part(prompt, context)?;
        validate::size("the system prompt", &prompt.text, MESSAGE_BYTES)?;
        if prompt.inline_bytes() > INLINE_SYSTEM_PROMPT_BYTES {
            decision.blobs.push(prompt.spill());
        }
    }
    decision.record(Happened::Created(SessionCreated { session: Some(session.clone()), view }));
    Ok(session)
}

/// Checks a session id that the caller chose. All profiles share one set of ids, so a token that is limited
/// to some must begin the id with one of them. Otherwise it could find out which ids others have taken.
pub(super) fn check_chosen_id(id: &str, caller: &Caller) -> Result<()> {
    if !id.is_empty() && caller.run().is_some() {
        return Err(Error::denied("a run cannot choose a session's id; leave it out").with_value(id));
    }
    let is_own = id.split_once('.').is_some_and(|(profile, _)| caller.sees(profile));
    match caller.profiles().first() {
        Some(profile) if !id.is_empty() && !is_own => {
            let message =
                format!("a token limited to profiles can only choose session ids like \"{profile}.{id}\"");
            Err(Error::denied(message).with_value(id))
        }
        _ => Ok(()),
    }
}

fn clean_title(title: &str) -> Result<String> {
    let title = validate::one_line(title);
    validate::count("characters in a title", title.chars().count(), TITLE_CHARS)?;
    Ok(title)
}

/// `Title #2`, or the first number after that which `taken` lacks. An empty title stays empty.
pub fn successor_title(title: &str, taken: &[&str]) -> String {
    if title.is_empty() {
        return String::new();
    }
    let numbered =
        title.rsplit_once(" #").and_then(|(base, number)| Some((base, number.parse::<u32>().ok()?)));
    let (base, number) = numbered.unwrap_or((title, 1));
    let candidate = |number: u64| {
        let suffix = format!(" #{number}");
        base.chars().take(TITLE_CHARS - suffix.len()).chain(suffix.chars()).collect::<String>()
    };
    let mut number = u64::from(number) + 1;
    while taken.contains(&candidate(number).as_str()) {
        number += 1;
    }
    candidate(number)
}
