//! The calls about sessions that involve more than one stream. `reads` has those that change nothing,
//! and `pipeline` takes batches of commands.

mod pipeline;
mod reads;

use std::sync::Arc;

use runstead_domain::{
    Caller,
    session::{Command, SessionState, successor_title},
};
use runstead_engine::{Actors, Identity, Reply, Request, Resolved, error::stored};
use runstead_proto::{Command as ClientCommand, Result, StreamName, blob::sha256, v1::*};
use runstead_store::Log;
use runstead_views::{Listings, transcript};

/// 80 bits: too many to collide, and a short prefix is unique from the first digit on.
const GENERATED_ID_DIGITS: usize = 20;

#[derive(Clone)]
pub struct SessionService {
    pub(crate) actors: Actors<SessionState>,
    pub(crate) listings: Listings,
    pub(crate) log: Arc<dyn Log>,
}

impl SessionService {
    /// Runs a command that refers to nothing outside its session.
    pub async fn send<C: ClientCommand>(
        &self,
        caller: &Arc<Caller>,
        request: C,
        session_id: fn(&C) -> &str,
        into_command: fn(C) -> Command,
    ) -> Result<C::Response> {
        let stream = StreamName::session(session_id(&request))?;
        self.actors.command(&stream, caller, request, into_command).await
    }

    pub async fn import_session(
        &self,
        caller: &Arc<Caller>,
        request: ImportSessionRequest,
    ) -> Result<ImportSessionResponse> {
        self.send(
            caller,
            request,
            |request| request.session.as_ref().map_or("", |session| &session.id),
            Command::Import,
        )
        .await
    }

    /// The stream for the chosen id, or for one derived from the command id, so that a retry finds the same
    /// one.
    fn new_stream(
        &self,
        caller: &Caller,
        request: &impl ClientCommand,
        chosen_id: &str,
    ) -> Result<StreamName> {
        if !chosen_id.is_empty() {
            return StreamName::session(chosen_id);
        }
        StreamName::session(&self.actors.id_seed(caller, request)?[..GENERATED_ID_DIGITS])
    }

    fn stream_for_key(&self, caller: &Caller, key: &str) -> Result<StreamName> {
        let seed = format!("{}\n{}\n{key}", self.log.id().origin, caller.key_space());
        StreamName::session(&sha256(seed.as_bytes())[..GENERATED_ID_DIGITS])
    }

    pub async fn create_session(
        &self,
        caller: &Arc<Caller>,
        request: CreateSessionRequest,
    ) -> Result<CreateSessionResponse> {
        let stream = match request.key.as_str() {
            "" => self.new_stream(caller, &request, &request.session_id)?,
            key => self.stream_for_key(caller, key)?,
        };
        if request.parent_id.is_empty() {
            return self
                .actors
                .command(&stream, caller, request, |request| Command::Create(request, None))
                .await;
        }
        self.actors
            .resolving_command(&stream, caller, request, |request| self.resolve_child(caller, request))
            .await
    }

    /// A child has its parent's profile, and comes from the same task.
    async fn resolve_child(
        &self,
        caller: &Caller,
        mut request: CreateSessionRequest,
    ) -> Result<Resolved<SessionState>> {
        let parent = self.actors.visible(&StreamName::session(&request.parent_id)?, caller).await?.state;
        request.profile = parent.profile_for_child(&request.profile)?;
        Ok(Resolved::new(Command::Create(request, parent.session().task.clone())))
    }

    /// The fork copies its parent by an effect, so it completes even if the gateway dies meanwhile.
    pub async fn fork_session(
        &self,
        caller: &Arc<Caller>,
        request: ForkSessionRequest,
    ) -> Result<ForkSessionResponse> {
        let stream = self.new_stream(caller, &request, &request.fork_id)?;
        let reply = self
            .actors
            .resolve_and_run(&stream, caller, request, |request| self.resolve_fork(caller, request))
            .await?;
        let has_ended = |state: &SessionState| {
            state.session().copying.is_none() || !state.session().fork_error.is_empty()
        };
        let at = self.actors.until(&stream, has_ended).await?;
        let session = at.state.session();
        if !session.fork_error.is_empty() {
            let count = at.state.message_count();
            let message =
                format!("the fork {} got only {count} messages: {}", session.id, session.fork_error);
            return Err(Error::new(Reason::WrongState, message).with_value(&session.id));
        }
        let receipt = self.receipt_as_of_now(&stream, Reply { seq: at.seq, ..reply }).await?;
        Ok(ForkSessionResponse { receipt: Some(receipt), session: Some(session.clone()) })
    }

    async fn resolve_fork(
        &self,
        caller: &Caller,
        request: ForkSessionRequest,
    ) -> Result<Resolved<SessionState>> {
        let source = StreamName::session(&request.session_id)?;
        let parent = self.actors.visible_at(&source, caller, request.expected_seq()).await?;
        let mut fork = parent.state.fork(request.message_id)?;
        if request.message_id != 0 {
            // The fork gets what the model saw back then, before later rewinds and compactions.
            let seq = transcript::seq_of(&*self.log, &source, request.message_id).await?;
            let then = self.actors.visible_at(&source, caller, Some(seq.min(parent.seq))).await?;
            fork = fork.with_view_of(&then.state);
        }
        fork.chosen_id = request.fork_id;
        fork.title = request.title;
        if fork.title.is_empty() {
            fork.title = self.next_title(parent.state.session()).await?;
        }
        Ok(Resolved::new(Command::CreateFork(fork)).ignoring_expected_seq())
    }

    async fn next_title(&self, parent: &Session) -> Result<String> {
        self.listings.catch_up().await?;
        let siblings = self.listings.children(parent).await?;
        let titles: Vec<_> = siblings.iter().map(|sibling| sibling.title.as_str()).collect();
        Ok(successor_title(&parent.title, &titles))
    }

    /// A chain of continuations is one conversation, so it is archived as one.
    pub async fn archive_session(
        &self,
        caller: &Arc<Caller>,
        request: ArchiveSessionRequest,
    ) -> Result<ArchiveSessionResponse> {
        let stream = StreamName::session(&request.session_id)?;
        let identity = Identity::unary(caller, &request)?;
        let archive = |expected_seq| {
            Request::new(Command::ArchiveSession(request.clone()), identity.clone(), expected_seq)
        };
        let reply = self.actors.run(&stream, caller, archive(request.expected_seq()), 0).await?;
        self.listings.catch_up().await?;
        for id in self.listings.chain(stream.id()).await? {
            if id == stream.id() {
                continue;
            }
            // The named session has changed by now, so another's refusal must not read as this command's.
            if let Err(error) = self.actors.run(&StreamName::session(&id)?, caller, archive(None), 0).await
                && error.is_transient()
            {
                return Err(error);
            }
        }
        let receipt = self.receipt_as_of_now(&stream, reply.clone()).await?;
        reply.into_response::<ArchiveSessionRequest>(receipt)
    }

    /// For a command that went on to write more than its reply covers.
    async fn receipt_as_of_now(&self, stream: &StreamName, reply: Reply) -> Result<Receipt> {
        let position = self.log.latest_position().await.map_err(stored)?;
        Ok(self.actors.receipt(stream, &Reply { position, ..reply }))
    }
}
