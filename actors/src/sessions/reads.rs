//! Reading a session, its prompts and its messages, and listing sessions.

use std::sync::Arc;

use futures::stream::BoxStream;
use prost::Message as _;
use runstead_domain::{
    Caller,
    session::{Command, SessionState},
};
use runstead_engine::{Request, cursor, page};
use runstead_proto::{Result, StreamName, limits::PAGE_BYTES, v1::*};
use runstead_views::transcript;

use super::SessionService;

const DEFAULT_PAGE_MESSAGES: u32 = 200;
const MAX_PAGE_MESSAGES: u32 = 5000;

/// Where a page of messages ended. Later pages are read from the same state, so none is missed.
struct Place {
    seq: u64,
    given_count: u64,
}

impl Place {
    fn of_token(listing: &str, token: &str) -> Result<Option<Self>> {
        let Some(bytes) = cursor::resolve_page(listing, token)? else { return Ok(None) };
        let ([seq, given_count], []) = bytes.as_chunks() else { return Err(cursor::invalid(listing, token)) };
        Ok(Some(Self { seq: u64::from_be_bytes(*seq), given_count: u64::from_be_bytes(*given_count) }))
    }

    fn token(&self, listing: &str) -> String {
        cursor::page_token(listing, &[self.seq.to_be_bytes(), self.given_count.to_be_bytes()].concat())
    }
}

impl SessionService {
    pub async fn get_session(
        &self,
        caller: &Caller,
        request: GetSessionRequest,
    ) -> Result<GetSessionResponse> {
        let stream = StreamName::session(&request.session_id)?;
        let at = self.actors.visible_at(&stream, caller, request.at_seq).await?;
        // Only `tip_id`, the session's latest continuation, comes from the listings. Updating them needs a
        // write, and a session must stay readable when nothing can be written.
        if let Err(error) = self.listings.catch_up().await {
            tracing::warn!(%error, "a session's tip may be stale");
        }
        let view = at.state.view();
        let active_count = view.active().count();
        let rewound_count = view.rewound().count();
        Ok(GetSessionResponse {
            summary: Some(at.state.summary(at.seq)),
            active_count,
            compacted_count: view.all().count().saturating_sub(active_count + rewound_count),
            rewound_count,
            tip_id: self.listings.chain(&request.session_id).await?.pop().unwrap_or(request.session_id),
        })
    }

    pub async fn get_prompt(
        &self,
        caller: &Arc<Caller>,
        request: GetPromptRequest,
    ) -> Result<GetPromptResponse> {
        let stream = StreamName::session(&request.session_id)?;
        let mut commits = self.actors.listen(&stream);
        while let Some(prompt) = self.open_prompt(&stream, caller, &request.prompt_id).await? {
            if !request.wait {
                return Ok(GetPromptResponse { prompt: Some(prompt) });
            }
            commits.next().await;
        }
        // A settled prompt is cold data, which the actor looks up.
        let size_bytes = request.encoded_len();
        self.actors
            .run(&stream, caller, Request::plain(Command::GetPrompt(request)), size_bytes)
            .await?
            .decode()
    }

    async fn open_prompt(&self, stream: &StreamName, caller: &Caller, id: &str) -> Result<Option<Prompt>> {
        let session = self.actors.visible(stream, caller).await?.state;
        Ok(session.open_prompts().find(|prompt| prompt.id == id).cloned())
    }

    pub async fn list_messages(
        &self,
        caller: &Caller,
        request: ListMessagesRequest,
    ) -> Result<ListMessagesResponse> {
        let stream = StreamName::session(&request.session_id)?;
        let listing = format!("the {} messages of {stream}", if request.all { "whole" } else { "active" });
        let resumed = Place::of_token(&listing, &request.page_token)?;
        let at_seq = resumed.as_ref().map(|place| place.seq).or(request.at_seq);
        let at = self.actors.visible_at(&stream, caller, at_seq).await?;
        let ids = if request.all { at.state.view().all() } else { at.state.view().active() };
        let skipped_count = match resumed {
            Some(place) => place.given_count,
            None => skipped_at_first(&request, &at.state, ids.count())?,
        };
        let size = page::bounded(request.page_size, DEFAULT_PAGE_MESSAGES, MAX_PAGE_MESSAGES);
        let wanted = ids.slice(skipped_count, size as u64);
        let messages = transcript::with_status(&*self.log, &at.state, &wanted, PAGE_BYTES).await?;
        let end = Place { seq: at.seq, given_count: skipped_count.saturating_add(messages.len() as u64) };
        let next_page_token = if end.given_count < ids.count() { end.token(&listing) } else { String::new() };
        Ok(ListMessagesResponse { messages, seq: at.seq, next_page_token })
    }

    pub async fn list_sessions(
        &self,
        caller: &Caller,
        request: ListSessionsRequest,
    ) -> Result<ListSessionsResponse> {
        self.listings.list_sessions(caller, request).await
    }

    pub async fn watch_sessions(
        &self,
        caller: &Arc<Caller>,
        request: WatchSessionsRequest,
    ) -> Result<BoxStream<'static, Result<WatchSessionsResponse>>> {
        Ok(self.listings.clone().watch_sessions(caller.clone(), request))
    }
}

/// How many of the listed messages come before the first page.
fn skipped_at_first(request: &ListMessagesRequest, session: &SessionState, listed_count: u64) -> Result<u64> {
    match (request.after_message_id, request.last) {
        (0, 0) => Ok(0),
        (0, last) => Ok(listed_count.saturating_sub(last)),
        (after, 0) if request.all => {
            session.require_message(after)?;
            Ok(after)
        }
        (after, 0) => Ok(session.position_in_view(after)? + 1),
        _ => Err(Error::invalid("give after_message_id or last, not both")),
    }
}
