//! Pages of sessions, boards, workflows and schedules. Each shows only what its caller may see.

use std::collections::BTreeMap;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use runstead_domain::{Caller, board::BoardState};
use runstead_engine::{cursor, page, rows::Keyed};
use runstead_proto::{DEFAULT_BOARD, Result, StreamName, is_system_board, v1::*};

use super::{
    Listings, decode, decode_id,
    keys::{self, SessionEntry, WorkEntry},
};

impl Listings {
    /// Every session, most recently active first.
    pub(crate) fn sessions_by_activity(&self, after: Option<Vec<u8>>) -> Keyed<'_, SessionSummary> {
        let look_up = move |(key, id): (_, Bytes)| async move {
            let summary = self.summary(decode_id(&id)?).await?;
            Ok(summary.map(|summary| (key, summary)))
        };
        self.rows(keys::SESSIONS_BY_ACTIVITY, after).try_filter_map(look_up).boxed()
    }

    pub(super) fn sessions_by_id(
        &self,
        id_prefix: &str,
        after: Option<Vec<u8>>,
    ) -> Keyed<'_, SessionSummary> {
        let unpack = |(key, row)| async {
            let entry: SessionEntry = decode(row)?;
            Ok(entry.summary.map(|summary| (key, summary)))
        };
        self.rows(keys::by_id(keys::SESSIONS, id_prefix), after).try_filter_map(unpack).boxed()
    }

    pub async fn list_sessions(
        &self,
        caller: &Caller,
        request: ListSessionsRequest,
    ) -> Result<ListSessionsResponse> {
        let profiles = self.settings.profile_filter(caller, &request.profile)?;
        let listing = if request.id_prefix.is_empty() { "sessions" } else { "sessions by id" };
        let after = cursor::resolve_page(listing, &request.page_token)?;
        self.catch_up_to(&request.min_position).await?;
        let all = match request.id_prefix.as_str() {
            "" => self.sessions_by_activity(after),
            prefix => self.sessions_by_id(prefix, after),
        };
        let is_wanted = |summary: &SessionSummary| {
            let Some(session) = &summary.session else { return false };
            profiles.passes_session(session)
                && (request.include_archived || !session.archived)
                && (request.source.is_empty() || request.source == session.source)
                && (request.except_source.is_empty() || request.except_source != session.source)
        };
        let (sessions, next_page_token) =
            page::take(listing, all, page::size(request.page_size), is_wanted).await?;
        Ok(ListSessionsResponse { sessions, next_page_token })
    }

    /// Every board, by id.
    pub async fn boards(&self) -> Result<BTreeMap<String, BoardSummary>> {
        // The default board has no record until it is first used.
        let unused = BoardState::default().summary(&StreamName::board(DEFAULT_BOARD)?, 0);
        let mut boards = BTreeMap::from([(DEFAULT_BOARD.to_owned(), unused)]);
        let mut rows = self.rows(keys::BOARDS, None);
        while let Some((key, summary)) = rows.try_next().await? {
            boards.insert(decode_id(&key[keys::BOARDS.len()..])?.to_owned(), decode(summary)?);
        }
        Ok(boards)
    }

    pub async fn list_boards(
        &self,
        caller: &Caller,
        request: ListBoardsRequest,
    ) -> Result<ListBoardsResponse> {
        const LISTING: &str = "boards";
        let after = cursor::resolve_page(LISTING, &request.page_token)?;
        self.catch_up_to(&request.min_position).await?;
        let mut later = Vec::new();
        for (id, summary) in self.boards().await? {
            let key = id.into_bytes();
            if after.as_ref().is_none_or(|after| key > *after) {
                later.push(Ok((key, caller.view_of_board(summary))));
            }
        }
        let is_wanted = |summary: &BoardSummary| {
            let Some(board) = &summary.board else { return false };
            caller.sees_board(&board.id)
                && (request.include_archived || !board.archived)
                && (request.include_system || !is_system_board(&board.id))
        };
        let later = futures::stream::iter(later).boxed();
        let (boards, next_page_token) =
            page::take(LISTING, later, page::size(request.page_size), is_wanted).await?;
        Ok(ListBoardsResponse { boards, next_page_token })
    }

    fn workflows_by_age(&self, after: Option<Vec<u8>>) -> Keyed<'_, WorkflowSummary> {
        let look_up = move |(key, id): (_, Bytes)| async move {
            let summary = self.workflow(decode_id(&id)?).await?;
            Ok(summary.map(|summary| (key, summary)))
        };
        self.rows(keys::WORKFLOWS_BY_AGE, after).try_filter_map(look_up).boxed()
    }

    fn workflows_by_id(&self, id_prefix: &str, after: Option<Vec<u8>>) -> Keyed<'_, WorkflowSummary> {
        let unpack = |(key, row)| async {
            let entry: WorkEntry = decode(row)?;
            Ok(entry.summary.map(|summary| (key, summary)))
        };
        self.rows(keys::by_id(keys::WORKFLOWS, id_prefix), after).try_filter_map(unpack).boxed()
    }

    pub async fn list_workflows(
        &self,
        caller: &Caller,
        request: ListWorkflowsRequest,
    ) -> Result<ListWorkflowsResponse> {
        let profiles = self.settings.profile_filter(caller, "")?;
        let listing = if request.id_prefix.is_empty() { "workflow runs" } else { "workflow runs by id" };
        let after = cursor::resolve_page(listing, &request.page_token)?;
        self.catch_up_to(&request.min_position).await?;
        let all = match request.id_prefix.as_str() {
            "" => self.workflows_by_age(after),
            prefix => self.workflows_by_id(prefix, after),
        };
        let is_wanted = |summary: &WorkflowSummary| {
            let Some(workflow) = &summary.workflow else { return false };
            profiles.passes_work(workflow.origin.as_ref())
                && (request.statuses.is_empty() || request.statuses.contains(&workflow.status))
                && (request.name.is_empty() || request.name == workflow.name)
        };
        let (workflows, next_page_token) =
            page::take(listing, all, page::size(request.page_size), is_wanted).await?;
        Ok(ListWorkflowsResponse { workflows, next_page_token })
    }

    pub async fn list_schedules(
        &self,
        caller: &Caller,
        request: ListSchedulesRequest,
    ) -> Result<ListSchedulesResponse> {
        const LISTING: &str = "schedules";
        let profiles = self.settings.profile_filter(caller, "")?;
        let after = cursor::resolve_page(LISTING, &request.page_token)?;
        self.catch_up_to(&request.min_position).await?;
        let unpack = |(key, row)| async { Ok((key, decode::<Schedule>(row)?)) };
        let all = self.rows(keys::by_id(keys::SCHEDULES, &request.id_prefix), after).and_then(unpack).boxed();
        let is_wanted = |schedule: &Schedule| profiles.passes_work(schedule.origin.as_ref());
        let (schedules, next_page_token) =
            page::take(LISTING, all, page::size(request.page_size), is_wanted).await?;
        Ok(ListSchedulesResponse { schedules, next_page_token })
    }
}
