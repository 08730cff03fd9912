//! Finding the sessions that mention something.
//!
//! A lineage is an original session with all of its forks, subagents and continuations.

use std::collections::HashSet;

use prost::Message as _;
use runstead_domain::{
    Caller, Kind,
    search::{Query, searchable_text},
    session::view::Ids,
};
use runstead_engine::{blobs, machine::off_thread, page};
use runstead_proto::{Result, limits::MIB, v1::*};

use super::{Search, around, filter::Filter};
use crate::{
    index::{IndexQuery, Match},
    transcript,
};

const DEFAULT_HITS: u32 = 3;
const MAX_HITS: u32 = 100;
const MAX_ROLES: usize = 16;
/// Messages shown on each side of a match.
const WINDOW: u64 = 5;
/// Messages shown from a session's start, and from its end.
const BOOKEND: u64 = 3;
/// Hits stop here, well inside what a client with default limits takes.
const RESPONSE_BYTES: usize = 2 * MIB;

impl Search {
    pub async fn discover(&self, caller: &Caller, request: DiscoverRequest) -> Result<DiscoverResponse> {
        if request.roles.len() > MAX_ROLES {
            return Err(Error::new(Reason::TooLarge, format!("at most {MAX_ROLES} roles can be named")));
        }
        let asked = request.syntax();
        let (query, syntax) = match asked {
            QuerySyntax::Operators => (Query::with_operators(&request.query)?, asked),
            _ => (Query::literal(&request.query)?, QuerySyntax::Literal),
        };
        futures::try_join!(self.listings.catch_up_to(&request.min_position), self.index.catch_up())?;
        let response = self.discover_with(caller, &request, &query, syntax).await?;
        // With no syntax named, text that finds nothing as it stands may have been meant as operators.
        if asked == QuerySyntax::Unspecified
            && response.hits.is_empty()
            && let Ok(other) = Query::with_operators(&request.query)
            && other != query
        {
            return self.discover_with(caller, &request, &other, QuerySyntax::Operators).await;
        }
        Ok(response)
    }

    async fn discover_with(
        &self,
        caller: &Caller,
        request: &DiscoverRequest,
        query: &Query,
        syntax: QuerySyntax,
    ) -> Result<DiscoverResponse> {
        let limit = page::bounded(request.limit, DEFAULT_HITS, MAX_HITS);
        let mut best = self.best_matches(caller, request, query, limit + 1).await?;
        let mut response =
            DiscoverResponse { hits: Vec::new(), syntax: syntax.into(), truncated: best.len() > limit };
        best.truncate(limit);
        for (rank, Match { session_id, message_id }) in best.into_iter().enumerate() {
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
                    let summary = self.listings.summary(&session_id).await?;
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

    /// Returns one match for each lineage, or for each session with `each_session`. The best comes first.
    async fn best_matches(
        &self,
        caller: &Caller,
        request: &DiscoverRequest,
        query: &Query,
        limit: usize,
    ) -> Result<Vec<Match>> {
        let asked = request.filter.clone().unwrap_or_default();
        let mut skipped = None;
        if !asked.current_session_id.is_empty() {
            let current = self.session(caller, &asked.current_session_id).await?;
            skipped = Some((asked.current_session_id.clone(), current.state.view().active()));
        }
        let filter = Filter::new(&self.listings, caller, asked).await?;
        let roles = if request.all_roles {
            Vec::new()
        } else if request.roles.is_empty() {
            vec!["user".to_owned(), "assistant".to_owned()]
        } else {
            request.roles.clone()
        };
        let query = IndexQuery { query: query.clone(), roles, sort: request.sort(), skipped };
        let mut ordinary = Vec::new();
        let mut scheduled = Vec::new();
        let mut lineages = HashSet::new();
        for found in self.index.search(query).await? {
            let Some(session) = self.listings.session(&found.session_id).await? else { continue };
            let Some(root_id) = filter.lineage_if_match_shown(&session).await? else { continue };
            let is_new_lineage = lineages.insert(root_id);
            if !is_new_lineage && !request.each_session {
                continue;
            }
            // Scheduled sessions repeat themselves, and would crowd out conversations.
            if session.source == "cron" && request.sort() == SearchSort::Unspecified {
                scheduled.push(found);
            } else {
                ordinary.push(found);
            }
            if ordinary.len() == limit {
                break;
            }
        }
        Ok(ordinary.into_iter().chain(scheduled).take(limit).collect())
    }

    /// `window` is how many messages to show on each side of the match. `None` shows only a snippet.
    async fn hit(
        &self,
        caller: &Caller,
        session_id: &str,
        message_id: u64,
        query: &Query,
        window: Option<u64>,
    ) -> Result<SearchHit> {
        let at = self.session(caller, session_id).await?;
        let session = &*at.state;
        let mut hit =
            SearchHit { summary: Some(session.summary(at.seq)), message_id, ..SearchHit::default() };
        let only_match = Ids::range(message_id, message_id);
        match transcript::with_status(&*self.log, session, &only_match, usize::MAX).await?.pop() {
            Some(mut message) => {
                blobs::fill_text(&*self.log, &session.blob_scope(), &mut message).await?;
                let query = query.clone();
                let text = searchable_text(&message);
                hit.snippet = off_thread(move || query.snippet(&text)).await?;
                hit.role = message.role;
                hit.message_status = message.status;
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
            hit.opening = self.excerpts(session, &opening).await?;
            hit.closing = self.excerpts(session, &closing).await?;
        }
        Ok(hit)
    }
}
