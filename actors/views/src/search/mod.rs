//! Searching sessions: `discover` finds those that mention something, `scroll` and `read` show the messages
//! of one, and `browse` lists the recent ones.
//!
//! A lineage is an original session with all of its forks, subagents and continuations.

mod discover;
mod excerpt;
mod filter;

use std::sync::Arc;

use filter::Filter;
use futures::TryStreamExt;
use runstead_domain::{
    Caller,
    session::{SessionState, view::Ids},
};
use runstead_engine::{At, StateReader, page};
use runstead_proto::{Result, StreamName, v1::*};
use runstead_store::Log;

use crate::{Index, Listings, transcript};

const DEFAULT_WINDOW: u32 = 5;
const MAX_WINDOW: u32 = 20;
const READ_FIRST: u64 = 20;
const READ_LAST: u64 = 10;
const DEFAULT_BROWSED: u32 = 10;
const MAX_BROWSED: u32 = 100;

/// The ids within `window` of a message, as far as there are any.
fn around(id: u64, window: u64, session: &SessionState) -> Ids {
    Ids::range(id.saturating_sub(window).max(1), session.message_count().min(id + window))
}

/// The service that answers the calls for searching sessions.
#[derive(Clone)]
pub struct Search {
    pub log: Arc<dyn Log>,
    pub sessions: StateReader<SessionState>,
    pub listings: Listings,
    pub index: Arc<Index>,
}

impl Search {
    async fn session(&self, caller: &Caller, id: &str) -> Result<At<SessionState>> {
        self.sessions.visible(&StreamName::session(id)?, caller).await
    }

    async fn excerpts(&self, session: &SessionState, ids: &Ids) -> Result<Vec<Message>> {
        let messages = transcript::with_status(&*self.log, session, ids, usize::MAX).await?;
        Ok(messages.into_iter().map(excerpt::of).collect())
    }

    pub async fn scroll(&self, caller: &Caller, request: ScrollRequest) -> Result<ScrollResponse> {
        let session = self.session(caller, &request.session_id).await?.state;
        let id = request.around_message_id;
        session.require_message(id)?;
        if request.current_session_id == request.session_id
            && session.view().status(id) == MessageStatus::Active
        {
            let message = format!("message {id} is in your own context already; scroll another session");
            return Err(Error::new(Reason::WrongState, message).with_value(id));
        }
        let window = page::bounded(request.window, DEFAULT_WINDOW, MAX_WINDOW) as u64;
        Ok(ScrollResponse {
            messages: self.excerpts(&session, &around(id, window, &session)).await?,
            messages_before: (id - 1).saturating_sub(window),
            messages_after: session.message_count().saturating_sub(id + window),
        })
    }

    pub async fn read(&self, caller: &Caller, request: ReadRequest) -> Result<ReadResponse> {
        let at = self.session(caller, &request.session_id).await?;
        let mut ids = at.state.view().active();
        let truncated = ids.count() > READ_FIRST + READ_LAST;
        if truncated {
            ids = ids.slice(0, READ_FIRST).then(ids.slice(ids.count() - READ_LAST, READ_LAST));
        }
        let messages = self.excerpts(&at.state, &ids).await?;
        Ok(ReadResponse { summary: Some(at.state.summary(at.seq)), messages, truncated })
    }

    /// Lists recent sessions. Each lineage appears once, as its most recently active session that passes the
    /// filter and is not archived.
    pub async fn browse(&self, caller: &Caller, request: BrowseRequest) -> Result<BrowseResponse> {
        self.listings.catch_up_to(&request.min_position).await?;
        let mut filter = Filter::new(&self.listings, caller, request.filter.unwrap_or_default()).await?;
        let limit = page::bounded(request.limit, DEFAULT_BROWSED, MAX_BROWSED);
        let mut sessions = Vec::new();
        let mut recent = self.listings.sessions_by_activity(None);
        while sessions.len() < limit
            && let Some((_, summary)) = recent.try_next().await?
        {
            if let Some(session) = &summary.session
                && !session.archived
                && let Some(root_id) = filter.lineage_if_shown(session).await?
            {
                filter.exclude(root_id);
                sessions.push(summary);
            }
        }
        Ok(BrowseResponse { sessions })
    }
}
