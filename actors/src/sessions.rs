//! Operations on sessions that involve more than one actor, or wait for one.

use std::sync::Arc;

use prost::Message as _;
use runstead_domain::{
    Caller,
    session::{Command, SessionState, successor_title},
};
use runstead_proto::{Command as _, Result, StreamName, blob::sha256, v1::*};

use crate::{
    Identity, Reply, Request, Runtime,
    error::{corrupt, stored},
    transcript,
};

/// 80 bits: too many to collide, and a short prefix is unique from the first digit on.
const GENERATED_ID_DIGITS: usize = 20;

impl Runtime {
    /// The chosen id, or one that follows from the command id, so that a retry finds the same stream.
    fn new_stream(&self, chosen_id: &str, identity: &Identity) -> Result<StreamName> {
        match chosen_id {
            "" => StreamName::session(&self.id_seed(identity)[..GENERATED_ID_DIGITS]),
            chosen_id => StreamName::session(chosen_id),
        }
    }

    /// Hex digits that follow from the command id, or are random if there is none.
    pub(crate) fn id_seed(&self, identity: &Identity) -> String {
        match identity {
            Identity::Unary { key, .. } => sha256(&[&self.log.id().origin.as_bytes()[..], key].concat()),
            _ => sha256(uuid::Uuid::now_v7().as_bytes()),
        }
    }

    /// Work that tells a session writes to it in the caller's stead. Empty names none.
    pub async fn require_listener(&self, caller: &Caller, session_id: &str) -> Result<()> {
        if session_id.is_empty() || caller.prints_to(session_id) {
            return Ok(());
        }
        caller.require(Permission::WriteSessions)?;
        self.state::<SessionState>(&StreamName::session(session_id)?, caller, None)
            .await?
            .state
            .require_not_own_log(caller)
    }

    pub async fn create_session(
        &self,
        caller: Arc<Caller>,
        mut request: CreateSessionRequest,
    ) -> Result<(StreamName, Reply)> {
        let identity = Identity::unary(&caller, &mut request)?;
        let stream = match request.key.as_str() {
            "" => self.new_stream(&request.session_id, &identity)?,
            key => {
                let seed = format!("{}\n{}\n{key}", self.log.id().origin, caller.key_space());
                StreamName::session(&sha256(seed.as_bytes())[..GENERATED_ID_DIGITS])?
            }
        };
        let mut task = None;
        if !request.parent_id.is_empty() {
            let parent =
                self.state::<SessionState>(&StreamName::session(&request.parent_id)?, &caller, None).await?;
            request.profile = parent.state.profile_for_child(&request.profile)?;
            task.clone_from(&parent.state.session().task);
        }
        let (size_bytes, expected_seq) = (request.encoded_len(), request.expected_seq());
        let request = Request::<SessionState>::new(Command::Create(request, task), identity, expected_seq);
        self.run(&stream, caller, request, size_bytes).await.map(|reply| (stream, reply))
    }

    /// The fork copies its parent by an effect, so it completes even if the gateway dies meanwhile.
    pub async fn fork_session(
        &self,
        caller: Arc<Caller>,
        mut request: ForkSessionRequest,
    ) -> Result<ForkSessionResponse> {
        let identity = Identity::unary(&caller, &mut request)?;
        let (source, stream) =
            (StreamName::session(&request.session_id)?, self.new_stream(&request.fork_id, &identity)?);
        let at_seq = request.expected_seq();
        let parent = self.state::<SessionState>(&source, &caller, at_seq).await?;
        let mut fork = parent.state.fork(request.message_id)?;
        if request.message_id != 0 {
            // What the model saw back then, before later rewinds and compactions.
            let seq = transcript::seq_of(&*self.log, &source, request.message_id).await?;
            let then = self.state::<SessionState>(&source, &caller, Some(seq.min(parent.seq))).await?;
            fork = fork.with_view_of(&then.state);
        }
        fork.chosen_id = request.fork_id;
        fork.title = if request.title.is_empty() {
            self.next_title(parent.state.session()).await?
        } else {
            request.title
        };
        let mut live = self.hub.join(&stream);
        let create = Request::<SessionState>::new(Command::CreateFork(fork), identity, None);
        let reply = self.run(&stream, caller.clone(), create, 0).await?;
        loop {
            let at = self.state::<SessionState>(&stream, &caller, None).await?;
            let session = at.state.session();
            if !session.fork_error.is_empty() {
                let (id, count) = (&session.id, at.state.message_count());
                let message = format!("the fork {id} got only {count} messages: {}", session.fork_error);
                return Err(Error::new(Reason::WrongState, message).with_value(id));
            }
            if session.copying.is_none() {
                let position = self.log.latest_position().await.map_err(stored)?;
                let receipt = self.receipt(&stream, &Reply { seq: at.seq, position, ..reply });
                return Ok(ForkSessionResponse { receipt: Some(receipt), session: Some(session.clone()) });
            }
            live.next().await;
        }
    }

    async fn next_title(&self, parent: &Session) -> Result<String> {
        self.catalog.catch_up("").await?;
        let siblings = self.catalog.children(parent).await?;
        Ok(successor_title(
            &parent.title,
            &siblings.iter().map(|sibling| sibling.title.as_str()).collect::<Vec<_>>(),
        ))
    }

    /// A chain of continuations is one conversation, so it is archived as one.
    pub async fn archive_session(
        &self,
        caller: Arc<Caller>,
        mut request: ArchiveSessionRequest,
    ) -> Result<Reply> {
        let (stream, identity) =
            (StreamName::session(&request.session_id)?, Identity::unary(&caller, &mut request)?);
        let archive = |expected_seq| {
            Request::<SessionState>::new(Command::Archive(request.clone()), identity.clone(), expected_seq)
        };
        let reply = self.run(&stream, caller.clone(), archive(request.expected_seq()), 0).await?;
        self.catalog.catch_up("").await?;
        for id in self.catalog.chain(stream.id()).await?.iter().filter(|id| *id != stream.id()) {
            // The named session has changed by now, so another's refusal must not read as this command's.
            let outcome = self.run(&StreamName::session(id)?, caller.clone(), archive(None), 0).await;
            outcome.err().filter(Error::is_transient).map_or(Ok(()), Err)?;
        }
        Ok(Reply { position: self.log.latest_position().await.map_err(stored)?, ..reply })
    }

    pub async fn get_session(
        &self,
        caller: &Caller,
        request: GetSessionRequest,
    ) -> Result<GetSessionResponse> {
        let at = self
            .state::<SessionState>(&StreamName::session(&request.session_id)?, caller, request.at_seq)
            .await?;
        // Only the tip needs the catalog, and a session must stay readable when nothing can be written.
        if let Err(error) = self.catalog.catch_up("").await {
            tracing::warn!(%error, "a session's tip may be stale");
        }
        let view = at.state.view();
        let (active_count, rewound_count) = (view.active().count(), view.rewound().count());
        Ok(GetSessionResponse {
            summary: Some(at.state.summary(at.seq)),
            active_count,
            compacted_count: view.all().count().saturating_sub(active_count + rewound_count),
            rewound_count,
            tip_id: self.catalog.chain(&request.session_id).await?.pop().unwrap_or(request.session_id),
        })
    }

    pub async fn get_prompt(
        &self,
        caller: Arc<Caller>,
        request: GetPromptRequest,
    ) -> Result<GetPromptResponse> {
        let stream = StreamName::session(&request.session_id)?;
        let mut live = self.hub.join(&stream);
        loop {
            let state = self.state::<SessionState>(&stream, &caller, None).await?.state;
            let prompt = state.open_prompts().find(|prompt| prompt.id == request.prompt_id).cloned();
            // Held while waiting, it would make the actor copy its state.
            drop(state);
            match prompt {
                None => break,
                Some(_) if request.wait => drop(live.next().await),
                Some(_) => return Ok(GetPromptResponse { prompt }),
            }
        }
        // A settled prompt is cold data, which the actor looks up.
        let size_bytes = request.encoded_len();
        let reply = self
            .run(&stream, caller, Request::<SessionState>::plain(Command::GetPrompt(request)), size_bytes)
            .await?;
        GetPromptResponse::decode(reply.body).map_err(|cause| corrupt("the prompt", cause))
    }
}
