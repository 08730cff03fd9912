//! A session's effects: copying a fork's messages, following a connection operation, ordering an agent's
//! turn from a board, and saving an approval that is to hold for the whole profile.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use runstead_domain::{
    Caller, Effect, Kind,
    board::BoardState,
    connection::{self, ConnectionState},
    session::{self, Command, SessionState, Work, view::Ids},
    settings,
};
use runstead_engine::{
    Actors, Audience, Hooks, Request, StateReader, blobs, error::retry_on_failure, records,
};
use runstead_proto::{Result, StreamName, limits::PAGE_BYTES, v1::*};
use runstead_store::{Log, Position};
use runstead_views::{Index, Listings, transcript};

use crate::settings::SettingsService;

const MESSAGES_PER_COPY: u64 = 1024;
/// How many of a session's latest records are searched for its request for a connection operation. Few are
/// needed, since the operation is opened right after the request.
const RECENT_RECORDS: u64 = 32;

pub struct SessionHooks {
    pub log: Arc<dyn Log>,
    pub sessions: StateReader<SessionState>,
    pub boards: Actors<BoardState>,
    pub connections: Actors<ConnectionState>,
    pub settings: SettingsService,
    pub listings: Listings,
    pub index: Arc<Index>,
}

#[async_trait]
impl Hooks<SessionState> for SessionHooks {
    async fn perform(&self, source: &StreamName, effect: &Effect<Work>) -> Result<Command> {
        let target = &effect.target;
        match &effect.work {
            Work::CopyMessages(span) => {
                Ok(Command::TakeCopies(retry_on_failure(self.copies(target, *span).await)?))
            }
            Work::Follow(shown) => Ok(Command::ShowConnection(self.follow(source, target, shown).await?)),
            Work::Order { task_id, order, then } => {
                let request = Request::effect(*order.clone(), source, effect.id);
                let ordered = self.boards.run(target, &Arc::new(Caller::system()), request, 0).await;
                let Err(refusal) = retry_on_failure(ordered)? else { return Ok(*then.clone()) };
                let run =
                    Run { outcome: RunOutcome::SpawnFailed.into(), error: refusal.message, ..Run::default() };
                Ok(Command::AgentEnded { task_id: task_id.clone(), run })
            }
            Work::SaveGrant(update) => {
                let request =
                    Request::effect(settings::Command::UpdateProfile((**update).clone()), source, effect.id);
                let error = match retry_on_failure(self.settings.run_own(request).await)? {
                    Ok(_) => String::new(),
                    Err(refusal) => refusal.message,
                };
                Ok(Command::ConfirmGrant(GrantSaved { grant_seq: effect.id.seq, error }))
            }
        }
    }

    fn cause_in_target(&self, report: &Command) -> Option<u64> {
        match report {
            Command::ShowConnection(operation) => Some(operation.seq),
            _ => None,
        }
    }

    fn committed(&self, stream: &StreamName, position: Position, first_seq: u64, records: &[Bytes]) {
        self.index.offer(stream, position, first_seq, records);
    }

    async fn audience(&self, stream: &StreamName) -> Audience {
        match self.listings.owner_of_session(stream.id()).await {
            Ok(Some((profile, task))) => Box::new(move |caller| caller.sees_origin(&profile, task.as_ref())),
            // If the session's owner cannot be found, only callers with no limits may know of it.
            Ok(None) | Err(_) => Box::new(|caller| !caller.is_limited()),
        }
    }
}

impl SessionHooks {
    /// The next of the parent's messages that a fork is to copy.
    async fn copies(&self, parent: &StreamName, span: Span) -> Result<Vec<Message>> {
        let ids = Ids::range(span.first, span.last).slice(0, MESSAGES_PER_COPY);
        let messages = transcript::read(&*self.log, parent, &ids, PAGE_BYTES).await?;
        // A copy whose blob is gone could never commit.
        let hashes: Vec<_> =
            messages.iter().flat_map(Message::blobs).map(|blob| blob.sha256.as_str()).collect();
        if !hashes.is_empty() {
            let scope = self.sessions.latest(parent).await?.state.blob_scope();
            for sha256 in hashes {
                blobs::require(&*self.log, &scope, sha256).await?;
            }
        }
        Ok(messages)
    }

    /// Returns what the session is to show next of its operation. One that is gone counts as settled.
    async fn follow(
        &self,
        session: &StreamName,
        stream: &StreamName,
        shown: &Connection,
    ) -> Result<Connection> {
        match retry_on_failure(self.next_state(session, stream, shown).await)? {
            Ok(operation) => Ok(operation),
            Err(_) => Ok(Connection {
                status: ConnectionStatus::Settled.into(),
                seq: shown.seq + 1,
                ..shown.clone()
            }),
        }
    }

    async fn next_state(
        &self,
        session: &StreamName,
        stream: &StreamName,
        shown: &Connection,
    ) -> Result<Connection> {
        if shown.seq == 0 {
            let asked_seq = self.seq_of_first_copy(session, &shown.id).await?;
            let open = Request::after(connection::Command::Open(shown.clone()), session, asked_seq);
            self.connections.run(stream, &Arc::new(Caller::system()), open, 0).await?;
        }
        // An empty report changes nothing, but is refused if the operation is gone.
        let command = if shown.interrupting {
            connection::Command::InterruptConnection(InterruptConnectionRequest::default())
        } else {
            connection::Command::Report(Vec::new())
        };
        self.connections.run_own(stream, command).await?;
        let at = self.connections.until(stream, |state| state.connection().seq > shown.seq).await?;
        Ok(at.state.connection().clone())
    }

    /// The record with which the session asked for the operation, or 0 if that is too far back.
    async fn seq_of_first_copy(&self, session: &StreamName, operation_id: &str) -> Result<u64> {
        let last_seq = self.sessions.latest(session).await?.seq;
        for record in records::ending_at(&*self.log, session, last_seq, RECENT_RECORDS).await? {
            let happened = record.event.as_ref().and_then(session::happened);
            if matches!(happened, Some(session_event::Kind::ConnectionShown(copy)) if copy.id == operation_id)
            {
                return Ok(record.seq);
            }
        }
        Ok(0)
    }
}
