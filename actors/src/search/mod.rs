//! The four shapes of session search.

mod discover;
mod excerpt;
mod filter;

use futures::TryStreamExt;
use runstead_domain::{
    Caller,
    session::{SessionState, view::Ids},
};
use runstead_proto::{Result, StreamName, v1::*};

use crate::{Runtime, projection::page_size};

const DEFAULT_WINDOW: u32 = 5;
const MOST_WINDOW: u32 = 20;
const READ_FIRST: u64 = 20;
const READ_LAST: u64 = 10;
const DEFAULT_BROWSED: u32 = 10;
const MOST_BROWSED: u32 = 100;

/// The ids within `window` of a message, as far as there are any.
fn around(id: u64, window: u64, session: &SessionState) -> Ids {
    Ids::range(id.saturating_sub(window).max(1), session.message_count().min(id + window))
}

impl Runtime {
    pub async fn scroll(&self, caller: &Caller, request: ScrollRequest) -> Result<ScrollResponse> {
        let at = self.state::<SessionState>(&StreamName::session(&request.session_id)?, caller, None).await?;
        let id = request.around_message_id;
        at.state.require_message(id)?;
        if request.current_session_id == request.session_id
            && at.state.view().status(id) == MessageStatus::Active
        {
            let message = format!("message {id} is in your own context already; scroll another session");
            return Err(Error::new(Reason::WrongState, message).with_value(id));
        }
        let window = page_size(request.window, DEFAULT_WINDOW, MOST_WINDOW) as u64;
        Ok(ScrollResponse {
            messages: self.excerpts(&at.state, &around(id, window, &at.state)).await?,
            messages_before: (id - 1).saturating_sub(window),
            messages_after: at.state.message_count().saturating_sub(id + window),
        })
    }

    pub async fn read_session(&self, caller: &Caller, request: ReadRequest) -> Result<ReadResponse> {
        let at = self.state::<SessionState>(&StreamName::session(&request.session_id)?, caller, None).await?;
        let active = at.state.view().active();
        let truncated = active.count() > READ_FIRST + READ_LAST;
        let ids = match truncated {
            true => active.slice(0, READ_FIRST).then(active.slice(active.count() - READ_LAST, READ_LAST)),
            false => active,
        };
        Ok(ReadResponse {
            summary: Some(at.state.summary(at.seq)),
            messages: self.excerpts(&at.state, &ids).await?,
            truncated,
        })
    }

    pub async fn browse(&self, caller: &Caller, request: BrowseRequest) -> Result<BrowseResponse> {
        self.catalog.catch_up(&request.min_position).await?;
        let mut filter = filter::Filter::new(self, caller, request.filter.unwrap_or_default()).await?;
        let (mut sessions, mut recent) = (Vec::new(), self.catalog.by_activity(None));
        while sessions.len() < page_size(request.limit, DEFAULT_BROWSED, MOST_BROWSED)
            && let Some((_, summary)) = recent.try_next().await?
        {
            let Some(session) = summary.session.as_ref().filter(|session| !session.archived) else {
                continue;
            };
            if let Some(root_id) = filter.lineage_of(session).await? {
                filter.exclude(root_id);
                sessions.push(summary);
            }
        }
        Ok(BrowseResponse { sessions })
    }
}
