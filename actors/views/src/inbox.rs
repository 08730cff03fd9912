//! The inbox as a listing. Tasks that wait come from their boards, and all other items from the listings'
//! rows.

use futures::{StreamExt, TryStreamExt, stream};
use runstead_domain::{Caller, board::BoardState, inbox};
use runstead_engine::{StateReader, cursor, page};
use runstead_proto::{Result, StreamName, time::Micros, v1::*};

use crate::{
    Listings,
    listings::{decode, keys},
    settings::ProfileFilter,
};

const LISTING: &str = "the inbox";
/// A task waits for a person only in one of these columns.
const WAITING_COLUMNS: [&str; 3] = ["blocked", "triage", "review"];

/// Items with the keys that order them.
type Items = Vec<(Vec<u8>, InboxItem)>;

#[derive(Clone)]
pub struct Inbox {
    pub listings: Listings,
    pub boards: StateReader<BoardState>,
}

/// Which items a call wants.
struct Query<'a> {
    caller: &'a Caller,
    profiles: ProfileFilter<'a>,
    after: Option<Vec<u8>>,
    /// One more than a page, which shows whether there is a next one.
    limit: usize,
}

impl Inbox {
    pub async fn list(&self, caller: &Caller, request: ListInboxRequest) -> Result<ListInboxResponse> {
        let size = page::size(request.page_size);
        let query = Query {
            caller,
            profiles: self.listings.settings.profile_filter(caller, &request.profile)?,
            after: cursor::resolve_page(LISTING, &request.page_token)?,
            limit: size + 1,
        };
        self.listings.catch_up_to(&request.min_position).await?;
        let mut items = self.listed_items(&query).await?;
        for (board_id, summary) in self.listings.boards().await? {
            if !caller.sees_board(&board_id) || !may_have_items(&summary) {
                continue;
            }
            match self.waiting_tasks(&query, &board_id).await {
                Ok(waiting) => items.extend(waiting),
                // One damaged board must not take the whole inbox with it.
                Err(error) if matches!(error.reason(), Reason::Corrupt | Reason::Purged) => {}
                Err(error) => return Err(error),
            }
            items.sort_by(|(one, _), (other, _)| one.cmp(other));
            items.truncate(query.limit);
        }
        let items = stream::iter(items).map(Ok).boxed();
        let (items, next_page_token) = page::take(LISTING, items, size, |_| true).await?;
        Ok(ListInboxResponse { items, next_page_token })
    }

    async fn listed_items(&self, query: &Query<'_>) -> Result<Items> {
        let mut items = Items::new();
        let mut rows = self.listings.rows(keys::INBOX, query.after.clone());
        while items.len() < query.limit
            && let Some((key, row)) = rows.try_next().await?
        {
            let item: InboxItem = decode(row)?;
            if self.is_wanted(&item, &query.profiles).await? {
                // The row may have been written by a version with other choices.
                items.push((key, inbox::with_choices(item)));
            }
        }
        Ok(items)
    }

    async fn is_wanted(&self, item: &InboxItem, profiles: &ProfileFilter<'_>) -> Result<bool> {
        let stream: StreamName = item.stream.parse()?;
        Ok(match &item.kind {
            Some(inbox_item::Kind::Prompt(_)) => {
                let owner = self.listings.owner_of_session(stream.id()).await?;
                owner.is_some_and(|(profile, task)| profiles.passes(&profile, task.as_ref()))
            }
            Some(inbox_item::Kind::Gate(_) | inbox_item::Kind::Workflow(_)) => {
                let summary = self.listings.workflow(stream.id()).await?;
                profiles.passes_work(summary.and_then(|summary| summary.workflow?.origin).as_ref())
            }
            Some(inbox_item::Kind::Connection(operation)) => {
                profiles.passes(&operation.profile, operation.task.as_ref())
            }
            Some(inbox_item::Kind::Schedule(schedule)) => profiles.passes_work(schedule.origin.as_ref()),
            Some(inbox_item::Kind::Task(_)) | None => false,
        })
    }

    async fn waiting_tasks(&self, query: &Query<'_>, board_id: &str) -> Result<Items> {
        let stream = StreamName::board(board_id)?;
        let board = self.boards.loaded(&stream, query.caller).await?.state;
        let start = query.after.as_deref().and_then(keys::time_in_inbox).unwrap_or(Micros::MIN);
        let mut items = Items::new();
        for ((since, id), task) in board.inbox((start, "".into())) {
            if !query.caller.sees_task(task) || !query.profiles.is_asked_for(&task.assignee) {
                continue;
            }
            let key = keys::inbox(*since, &format!("{id}\0{board_id}"));
            if query.after.as_ref().is_none_or(|after| key > *after) {
                items.push((key, inbox::task_item(&stream, task)));
            }
            if items.len() == query.limit {
                break;
            }
        }
        Ok(items)
    }
}

fn may_have_items(summary: &BoardSummary) -> bool {
    let is_active = summary.board.as_ref().is_some_and(|board| !board.archived);
    is_active && WAITING_COLUMNS.iter().any(|status| summary.counts.get(*status) > Some(&0))
}
