//! Operations on sessions that involve more than one actor, or wait for one.

use std::sync::Arc;

use prost::Message as _;
use runstead_domain::{
    Caller,
    session::{Command, SessionState, successor_title},
};
use runstead_proto::{Result, StreamName, blob::sha256, v1::*};

use crate::{Identity, Reply, Request, Runtime, error::corrupt, transcript};

/// 80 bits: too many to collide, and a short prefix is unique from the first digit on.
const GENERATED_ID_DIGITS: usize = 20;

impl Runtime {
    /// The chosen id, or one that follows from the command id, so that a retry finds the same stream.
    fn new_stream(&self, chosen_id: &str, identity: &Identity) -> Result<StreamName> {
        let seed = match identity {
            _ if !chosen_id.is_empty() => return StreamName::session(chosen_id),
            Identity::Unary { key, .. } => [&self.log.id().origin.as_bytes()[..], key].concat(),
            _ => uuid::Uuid::now_v7().as_bytes().to_vec(),
        };
        StreamName::session(&sha256(&seed)[..GENERATED_ID_DIGITS])
    }

    pub async fn create_session(
        &self,
        caller: Arc<Caller>,
        mut request: CreateSessionRequest,
    ) -> Result<(StreamName, Reply)> {
        let identity = Identity::unary(&caller, &mut request)?;
        let stream = self.new_stream(&request.session_id, &identity)?;
        if !request.parent_id.is_empty() {
            let parent =
                self.state::<SessionState>(&StreamName::session(&request.parent_id)?, &caller, None).await?;
            request.profile = parent.state.profile_for_child(&request.profile)?;
        }
        let (size_bytes, expected_seq) =
            (request.encoded_len(), request.options.as_ref().and_then(|o| o.expected_seq));
        let request = Request::<SessionState>::new(Command::Create(request), identity, expected_seq);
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
        let at_seq = request.options.and_then(|options| options.expected_seq);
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
            if session.copying.is_none() {
                let position = *self.log.position().borrow();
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
        let reply = self
            .run(&stream, caller.clone(), archive(request.options.as_ref().and_then(|o| o.expected_seq)), 0)
            .await?;
        self.catalog.catch_up("").await?;
        for id in self.catalog.chain(stream.id()).await?.iter().filter(|id| *id != stream.id()) {
            self.run(&StreamName::session(id)?, caller.clone(), archive(None), 0).await?;
        }
        Ok(Reply { position: *self.log.position().borrow(), ..reply })
    }

    pub async fn get_session(
        &self,
        caller: &Caller,
        request: GetSessionRequest,
    ) -> Result<GetSessionResponse> {
        let at = self
            .state::<SessionState>(&StreamName::session(&request.session_id)?, caller, request.at_seq)
            .await?;
        self.catalog.catch_up("").await?;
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
            let ask = Request::<SessionState>::plain(Command::GetPrompt(request.clone()));
            let reply = self.run(&stream, caller.clone(), ask, request.encoded_len()).await?;
            let response =
                GetPromptResponse::decode(reply.body).map_err(|cause| corrupt("the prompt", cause))?;
            if !request.wait
                || response.prompt.as_ref().is_none_or(|prompt| prompt.status() != PromptStatus::Open)
            {
                return Ok(response);
            }
            live.next().await;
        }
    }
}
