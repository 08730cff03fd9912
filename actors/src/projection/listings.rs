//! Lists and feeds, read from the catalog. Each shows only the profiles that its caller may see.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use async_stream::try_stream;
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use prost::Message;
use runstead_domain::{Caller, board::BoardState};
use runstead_proto::{DEFAULT_BOARD, Result, StreamName, is_system_board, limits::PAGE_BYTES, v1::*};

use super::{
    Catalog, DEFAULT_PAGE, MOST_PAGE,
    catalog::{BOARDS, BY_ACTIVITY, Entry, decode, entry_key},
    page_size,
};
use crate::{Runtime, boards::seen_by, cursor, error::stored, rows::Keyed};

const CHANGES_PER_READ: usize = 1024;

impl Catalog {
    /// Every session, most recently active first.
    pub fn by_activity(&self, after: Option<Vec<u8>>) -> Keyed<'_, SessionSummary> {
        let summarise = move |(key, id): (_, bytes::Bytes)| async move {
            Ok(self.summary(&String::from_utf8_lossy(&id)).await?.map(|summary| (key, summary)))
        };
        self.rows(BY_ACTIVITY.to_vec(), after).try_filter_map(summarise).boxed()
    }

    /// Every board, by id. The default board has no record until it is first used.
    pub async fn boards(&self) -> Result<BTreeMap<Vec<u8>, BoardSummary>> {
        let unused = BoardState::default().summary(&StreamName::board(DEFAULT_BOARD)?, 0);
        let (mut boards, mut rows) =
            (BTreeMap::from([(DEFAULT_BOARD.into(), unused)]), self.rows(BOARDS.to_vec(), None));
        while let Some((key, summary)) = rows.try_next().await? {
            boards.insert(key[BOARDS.len()..].to_vec(), decode(summary)?);
        }
        Ok(boards)
    }

    fn by_id(&self, id_prefix: &str, after: Option<Vec<u8>>) -> Keyed<'_, SessionSummary> {
        let summarise =
            |(key, entry)| async { Ok(decode::<Entry>(entry)?.summary.map(|summary| (key, summary))) };
        self.rows(entry_key(id_prefix), after).try_filter_map(summarise).boxed()
    }
}

/// A page of the wanted items, and the next page's token. The token names the page's last item,
/// never one that was passed over.
pub async fn page<T: Message>(
    listing: &str,
    mut items: Keyed<'_, T>,
    size: usize,
    is_wanted: impl Fn(&T) -> bool,
) -> Result<(Vec<T>, String)> {
    let (mut page, mut size_bytes, mut last_key) = (Vec::new(), 0, Vec::new());
    while let Some((key, item)) = items.try_next().await? {
        if !is_wanted(&item) {
            continue;
        }
        if page.len() == size || size_bytes >= PAGE_BYTES {
            return Ok((page, cursor::page_token(listing, &last_key)));
        }
        size_bytes += item.encoded_len();
        last_key = key;
        page.push(item);
    }
    Ok((page, String::new()))
}

/// A page of things that are all at hand, in the order of their names.
pub async fn page_of<T: prost::Message>(
    listing: &str,
    token: &str,
    mut all: Vec<T>,
    name: fn(&T) -> &str,
) -> Result<(Vec<T>, String)> {
    let after = cursor::resolve_page(listing, token)?;
    all.sort_by(|one, other| name(one).cmp(name(other)));
    let keyed = all.into_iter().map(|item| (name(&item).as_bytes().to_vec(), item));
    let later: Vec<_> =
        keyed.filter(|(key, _)| after.as_ref().is_none_or(|after| key > after)).map(Ok).collect();
    page(listing, futures::stream::iter(later).boxed(), MOST_PAGE as usize, |_| true).await
}

impl Runtime {
    /// Whether a session's profile and task are ones that the caller sees and asked for. Asking for
    /// no profile means all.
    pub(crate) fn profile_filter<'a>(
        &self,
        caller: &'a Caller,
        asked: &str,
    ) -> Result<impl Fn(&str, Option<&TaskRef>) -> bool + use<'a>> {
        if !asked.is_empty() {
            self.settings().profile(caller, asked)?;
        }
        let asked = asked.to_owned();
        Ok(move |profile: &str, task: Option<&TaskRef>| {
            caller.sees_origin(profile, task) && (asked.is_empty() || asked == profile)
        })
    }

    pub async fn list_sessions(
        &self,
        caller: &Caller,
        request: ListSessionsRequest,
    ) -> Result<ListSessionsResponse> {
        let in_profile = self.profile_filter(caller, &request.profile)?;
        let listing = if request.id_prefix.is_empty() { "sessions" } else { "sessions by id" };
        let after = cursor::resolve_page(listing, &request.page_token)?;
        self.catalog.catch_up(&request.min_position).await?;
        let all = match request.id_prefix.as_str() {
            "" => self.catalog.by_activity(after),
            prefix => self.catalog.by_id(prefix, after),
        };
        let is_wanted = |session: &Session| {
            in_profile(&session.profile, session.task.as_ref())
                && (request.include_archived || !session.archived)
                && (request.source.is_empty() || request.source == session.source)
                && (request.except_source.is_empty() || request.except_source != session.source)
        };
        let size = page_size(request.page_size, DEFAULT_PAGE, MOST_PAGE);
        let (sessions, next_page_token) =
            page(listing, all, size, |summary| summary.session.as_ref().is_some_and(is_wanted)).await?;
        Ok(ListSessionsResponse { sessions, next_page_token })
    }

    pub async fn list_boards(
        &self,
        caller: &Caller,
        request: ListBoardsRequest,
    ) -> Result<ListBoardsResponse> {
        const LISTING: &str = "boards";
        let after = cursor::resolve_page(LISTING, &request.page_token)?;
        self.catalog.catch_up(&request.min_position).await?;
        let mut all = self.catalog.boards().await?;
        all.retain(|id, _| after.as_ref().is_none_or(|after| id > after));
        let is_wanted = |board: &Board| {
            caller.sees_board(&board.id)
                && (request.include_archived || !board.archived)
                && (request.include_system || !is_system_board(&board.id))
        };
        let all = futures::stream::iter(all).map(|(id, summary)| Ok((id, seen_by(caller, summary))));
        let size = page_size(request.page_size, DEFAULT_PAGE, MOST_PAGE);
        let (boards, next_page_token) =
            page(LISTING, all.boxed(), size, |summary| summary.board.as_ref().is_some_and(is_wanted)).await?;
        Ok(ListBoardsResponse { boards, next_page_token })
    }

    pub fn watch_sessions(
        &self,
        caller: Arc<Caller>,
        request: WatchSessionsRequest,
    ) -> BoxStream<'static, Result<WatchSessionsResponse>> {
        let runtime = self.clone();
        Box::pin(try_stream! {
            let (log, catalog) = (&*runtime.log, &runtime.catalog);
            let in_profile = runtime.profile_filter(&caller, &request.profile)?;
            catalog.catch_up("").await?;
            let (mut progress, mut response) = (catalog.progress.watch(), Filling::default());
            let mut position = catalog.position();
            if request.cursor.is_empty() {
                let mut all = catalog.by_id("", None);
                while let Some((_, summary)) = all.try_next().await? {
                    if summary.session.as_ref().is_some_and(|session| in_profile(&session.profile, session.task.as_ref()))
                        && let Some(full) = response.add(summary)
                    {
                        yield full;
                    }
                }
            } else {
                position = cursor::resolve_position(log, &request.cursor).await?;
            }
            yield response.finish(cursor::position(log.id(), position));
            loop {
                drop(progress.wait_for(|projected| *projected > Some(position)).await);
                let projected = catalog.position();
                let mut changes = log.changes(position, CHANGES_PER_READ).await.map_err(stored)?;
                changes.retain(|change| change.position <= projected);
                position = changes.last().map_or(projected, |change| change.position);
                let streams = changes.iter().filter_map(|change| change.stream.parse().ok()).filter(StreamName::is_session);
                let mut has_news = false;
                for stream in streams.collect::<BTreeSet<_>>() {
                    let Some(entry) = catalog.entry(stream.id()).await?.filter(|entry| in_profile(&entry.profile, entry.task.as_ref())) else { continue };
                    has_news = true;
                    match entry.summary.map(|summary| response.add(summary)) {
                        Some(Some(full)) => yield full,
                        Some(None) => {}
                        None => response.response.purged_ids.push(stream.id().to_owned()),
                    }
                }
                if has_news {
                    yield response.finish(cursor::position(log.id(), position));
                }
            }
        })
    }
}

/// A feed's next response.
#[derive(Default)]
struct Filling {
    response: WatchSessionsResponse,
    size_bytes: usize,
}

impl Filling {
    /// Gives the response, with no cursor, once it is full.
    fn add(&mut self, summary: SessionSummary) -> Option<WatchSessionsResponse> {
        self.size_bytes += summary.encoded_len();
        self.response.sessions.push(summary);
        (self.size_bytes >= PAGE_BYTES).then(|| self.finish(String::new()))
    }

    fn finish(&mut self, cursor: String) -> WatchSessionsResponse {
        WatchSessionsResponse { cursor, ..std::mem::take(self).response }
    }
}
