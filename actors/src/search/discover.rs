//! Finding the sessions that mention something.

use std::collections::HashSet;

use prost::Message as _;
use runstead_domain::{
    Caller, Kind,
    search::{Query, searchable_text},
    session::{SessionState, view::Ids},
};
use runstead_proto::{Result, StreamName, limits::MIB, v1::*};

use super::{around, filter::Filter};
use crate::{
    Runtime, blobs,
    projection::{Search, page_size},
};

const DEFAULT_HITS: u32 = 3;
const MOST_HITS: u32 = 100;
const MOST_ROLES: usize = 16;
const WINDOW: u64 = 5;
const BOOKEND: u64 = 3;
/// Hits stop here, well inside what a client with default limits takes.
const RESPONSE_BYTES: usize = 2 * MIB;

impl Runtime {
    pub async fn discover(&self, caller: &Caller, request: DiscoverRequest) -> Result<DiscoverResponse> {
        if request.roles.len() > MOST_ROLES {
            return Err(Error::new(Reason::TooLarge, format!("at most {MOST_ROLES} roles can be named")));
        }
        let (text, asked) = (&request.query, request.syntax());
        let (query, syntax) = match asked {
            QuerySyntax::Operators => (Query::with_operators(text)?, asked),
            _ => (Query::literal(text)?, QuerySyntax::Literal),
        };
        futures::try_join!(
            self.catalog.catch_up(&request.min_position),
            self.index.catch_up(&*self.log, "")
        )?;
        let response = self.discover_with(caller, &request, &query, syntax).await?;
        match Query::with_operators(text) {
            Ok(other) if asked == QuerySyntax::Unspecified && response.hits.is_empty() && other != query => {
                self.discover_with(caller, &request, &other, QuerySyntax::Operators).await
            }
            _ => Ok(response),
        }
    }

    async fn discover_with(
        &self,
        caller: &Caller,
        request: &DiscoverRequest,
        query: &Query,
        syntax: QuerySyntax,
    ) -> Result<DiscoverResponse> {
        let limit = page_size(request.limit, DEFAULT_HITS, MOST_HITS);
        let mut best = self.best_matches(caller, request, query, limit + 1).await?;
        let mut response =
            DiscoverResponse { hits: Vec::new(), syntax: syntax.into(), truncated: best.len() > limit };
        best.truncate(limit);
        for (rank, (session_id, message_id)) in best.into_iter().enumerate() {
            if response.encoded_len() >= RESPONSE_BYTES {
                response.truncated = true;
                break;
            }
            let window = match (request.detail(), rank) {
                (SearchDetail::Snippet, _) => None,
                (SearchDetail::Full, ..10) | (_, ..3) => Some(WINDOW),
                _ => Some(0),
            };
            match self.hit(caller, &session_id, message_id, query, window).await {
                // One damaged session is shown as such, and does not hide the other hits.
                Err(error) if matches!(error.reason(), Reason::Corrupt | Reason::NotFound) => {
                    let summary = self.catalog.summary(&session_id).await?;
                    response.hits.push(SearchHit {
                        summary,
                        message_id,
                        snippet: format!("({error})"),
                        ..SearchHit::default()
                    });
                }
                Err(error) if error.reason() == Reason::Purged => {}
                hit => response.hits.push(hit?),
            }
        }
        Ok(response)
    }

    /// Session and message ids, best first.
    async fn best_matches(
        &self,
        caller: &Caller,
        request: &DiscoverRequest,
        query: &Query,
        limit: usize,
    ) -> Result<Vec<(String, u64)>> {
        let asked = request.filter.clone().unwrap_or_default();
        let skipped = match asked.current_session_id.as_str() {
            "" => None,
            id => Some((
                id.to_owned(),
                self.state::<SessionState>(&StreamName::session(id)?, caller, None)
                    .await?
                    .state
                    .view()
                    .active(),
            )),
        };
        let filter = Filter::new(self, caller, asked).await?;
        let roles = match (request.all_roles, &request.roles[..]) {
            (true, _) => Vec::new(),
            (false, []) => vec!["user".to_owned(), "assistant".to_owned()],
            (false, roles) => roles.to_vec(),
        };
        let (mut ordinary, mut scheduled, mut lineages) = (Vec::new(), Vec::new(), HashSet::new());
        for found in self
            .index
            .search(&*self.log, Search { query: query.clone(), roles, sort: request.sort(), skipped })
            .await?
        {
            let Some(session) = self.catalog.session(&found.session_id).await? else { continue };
            let lineage = match filter.own_past.contains(&session.id) {
                true => filter.any_lineage_of(&session).await?,
                false => filter.lineage_of(&session).await?,
            };
            if !lineage.is_some_and(|root_id| lineages.insert(root_id) || request.each_session) {
                continue;
            }
            // Scheduled runs repeat themselves, and would crowd out conversations.
            let goes_last = session.source == "cron" && request.sort() == SearchSort::Unspecified;
            if goes_last { &mut scheduled } else { &mut ordinary }.push((session.id, found.message_id));
            if ordinary.len() == limit {
                break;
            }
        }
        Ok(ordinary.into_iter().chain(scheduled).take(limit).collect())
    }

    async fn hit(
        &self,
        caller: &Caller,
        session_id: &str,
        message_id: u64,
        query: &Query,
        window: Option<u64>,
    ) -> Result<SearchHit> {
        let at = self.state::<SessionState>(&StreamName::session(session_id)?, caller, None).await?;
        let session = &*at.state;
        let mut hit =
            SearchHit { summary: Some(session.summary(at.seq)), message_id, ..SearchHit::default() };
        match self.messages(session, &Ids::range(message_id, message_id), usize::MAX).await?.pop() {
            Some(mut message) => {
                blobs::fill_text(&*self.log, &session.blob_scope(), &mut message).await?;
                let (query, text) = (query.clone(), searchable_text(&message));
                let snippet = tokio::task::spawn_blocking(move || query.snippet(&text));
                hit.snippet = snippet.await.map_err(|_| crate::error::stopping())?;
                (hit.role, hit.message_status) = (message.role, message.status);
            }
            None => hit.snippet.clone_from(&session.session().title),
        }
        let Some(window) = window else { return Ok(hit) };
        let near = around(message_id, window, session);
        hit.messages = self.excerpts(session, &near).await?;
        if window > 0 {
            let all = session.view().all();
            let opening = all.slice(0, BOOKEND).without(&near);
            let closing =
                all.slice(all.count().saturating_sub(BOOKEND), BOOKEND).without(&near).without(&opening);
            (hit.opening, hit.closing) =
                (self.excerpts(session, &opening).await?, self.excerpts(session, &closing).await?);
        }
        Ok(hit)
    }
}
