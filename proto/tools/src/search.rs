use runstead_client::{Result, v1::*};
use runstead_proto::time::{Timestamp, timestamp};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    results::{merged, shown},
    tool::{Tool, declare},
    toolbox::Desk,
};

const MOST_HITS: u32 = 10;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Sort {
    Newest,
    Oldest,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Detail {
    Adaptive,
    Full,
}

/// Recalls past sessions, in the first of four modes that fits. With `session_id` and `around_message_id` it scrolls
/// there; with `session_id` it reads that session; with `query` it finds sessions; with none it lists recent ones.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Search {
    /// All its terms must occur. "A phrase", OR, NOT and prefix* work too.
    query: Option<String>,
    /// Default 3 hits, at most 10.
    limit: Option<u32>,
    /// Default: by relevance.
    sort: Option<Sort>,
    /// Roles with commas between them. Default user,assistant.
    role_filter: Option<String>,
    detail: Option<Detail>,
    /// Sessions started at or after this: a date, a time, or an age such as 24h, 7d or 2w.
    after: Option<String>,
    before: Option<String>,
    exclude_session_ids: Option<Vec<String>>,
    profile: Option<String>,
    session_id: Option<String>,
    around_message_id: Option<u64>,
    /// Messages on each side. Default 5, at most 20.
    window: Option<u32>,
}

/// A time with no offset is in UTC.
fn instant(name: &str, text: Option<&str>) -> Result<Option<Timestamp>> {
    let Some(text) = text.filter(|text| !text.is_empty()) else { return Ok(None) };
    let in_utc =
        |time: jiff::civil::DateTime| Some(time.to_zoned_datetime(jiff::tz::TimeZone::UTC).ok()?.timestamp());
    let ago = |age: jiff::Span| {
        Some(
            jiff::Timestamp::now()
                .to_zoned_datetime(jiff::tz::TimeZone::UTC)
                .checked_sub(age.abs())
                .ok()?
                .timestamp(),
        )
    };
    let time = text
        .parse::<jiff::Timestamp>()
        .ok()
        .or_else(|| in_utc(text.parse().ok()?))
        .or_else(|| ago(text.parse().ok()?));
    let time = time.ok_or_else(|| {
        Error::invalid(format!("`{name}` must be like 2026-01-31, 2026-01-31T09:00Z or 7d"))
    })?;
    Ok(Some(timestamp(time.as_microsecond())))
}

fn transcript(messages: &[Message]) -> Value {
    let line = |own: &Message| {
        let calls = (!own.tool_calls.is_empty()).then(
            || json!({"tool_calls": own.tool_calls.iter().map(|call| &*call.name).collect::<Vec<_>>()}),
        );
        merged(json!({"id": own.id, "role": own.role, "content": own.text()}), calls.unwrap_or_default())
    };
    messages.iter().map(line).collect()
}

fn heading(summary: Option<&SessionSummary>) -> Value {
    let SessionSummary { session, totals, .. } = summary.cloned().unwrap_or_default();
    let own = session.unwrap_or_default();
    let (when, count) =
        (own.started_at.map(|time| time.to_string()), totals.map_or(0, |totals| totals.message_count));
    merged(
        json!({"session_id": own.id, "when": when, "message_count": count}),
        shown(&Session {
            title: own.title,
            source: own.source,
            model: own.model,
            preview: own.preview,
            ..Default::default()
        }),
    )
}

fn hit(hit: &SearchHit) -> Value {
    let found = json!({
        "matched_role": hit.role, "match_message_id": hit.message_id, "snippet": hit.snippet,
        "messages": transcript(&hit.messages), "bookend_start": transcript(&hit.opening), "bookend_end": transcript(&hit.closing),
    });
    merged(heading(hit.summary.as_ref()), found)
}

impl Search {
    /// The arguments that were given and that the mode has no use for.
    fn unused(&self, is_read: bool, is_query: bool) -> Vec<&'static str> {
        let is_scroll = is_read && self.around_message_id.is_some();
        let all = [
            (
                is_scroll,
                [("around_message_id", self.around_message_id.is_some()), ("window", self.window.is_some())]
                    .to_vec(),
            ),
            (
                is_query,
                [
                    ("query", self.query.is_some()),
                    ("sort", self.sort.is_some()),
                    ("role_filter", self.role_filter.is_some()),
                    ("detail", self.detail.is_some()),
                ]
                .to_vec(),
            ),
            (
                !is_read,
                [
                    ("limit", self.limit.is_some()),
                    ("after", self.after.is_some()),
                    ("before", self.before.is_some()),
                    ("exclude_session_ids", self.exclude_session_ids.is_some()),
                ]
                .to_vec(),
            ),
        ];
        all.into_iter()
            .filter(|(is_used, _)| !is_used)
            .flat_map(|(_, names)| names)
            .filter(|(_, is_given)| *is_given)
            .map(|(name, _)| name)
            .collect()
    }
}

impl Tool for Search {
    declare!("session_search", Read);

    async fn run(self, desk: &Desk) -> Result<Value> {
        let (client, current_session_id) = (&desk.client, desk.scope.session_id.clone());
        let (session_id, query) =
            (self.session_id.clone().unwrap_or_default(), self.query.clone().unwrap_or_default());
        let (is_read, is_query) = (!session_id.is_empty(), session_id.is_empty() && !query.trim().is_empty());
        let (unused, limit) = (self.unused(is_read, is_query), self.limit.unwrap_or(0).min(MOST_HITS));
        let filter = Some(SearchFilter {
            profile: self.profile.unwrap_or_else(|| desk.scope.profile.clone()),
            after: instant("after", self.after.as_deref())?,
            before: instant("before", self.before.as_deref())?,
            exclude_session_ids: self.exclude_session_ids.unwrap_or_default(),
            current_session_id: current_session_id.clone(),
            include_subagents: false,
        });
        let result = match self.around_message_id {
            Some(around_message_id) if is_read => {
                let read = client
                    .call(ScrollRequest {
                        session_id,
                        around_message_id,
                        window: self.window.unwrap_or(0),
                        current_session_id,
                    })
                    .await?;
                json!({"mode": "scroll", "messages": transcript(&read.messages), "messages_before": read.messages_before, "messages_after": read.messages_after})
            }
            _ if is_read => {
                let read = client.call(ReadRequest { session_id }).await?;
                merged(
                    heading(read.summary.as_ref()),
                    json!({"mode": "read", "messages": transcript(&read.messages), "truncated": read.truncated}),
                )
            }
            _ if is_query => {
                let sort =
                    self.sort
                        .map(|sort| {
                            if matches!(sort, Sort::Newest) { SearchSort::Newest } else { SearchSort::Oldest }
                        })
                        .unwrap_or_default()
                        .into();
                let detail = if matches!(self.detail, Some(Detail::Full)) {
                    SearchDetail::Full
                } else {
                    SearchDetail::Unspecified
                }
                .into();
                let roles = self
                    .role_filter
                    .iter()
                    .flat_map(|roles| roles.split(','))
                    .map(|role| role.trim().to_owned())
                    .filter(|role| !role.is_empty())
                    .collect();
                let found = client
                    .call(DiscoverRequest { query, filter, limit, sort, roles, detail, ..Default::default() })
                    .await?;
                json!({"mode": "discover", "results": found.hits.iter().map(hit).collect::<Value>(), "truncated": found.truncated})
            }
            _ => {
                let recent =
                    client.call(BrowseRequest { filter, limit, ..Default::default() }).await?.sessions;
                json!({"mode": "browse", "results": recent.iter().map(Some).map(heading).collect::<Value>()})
            }
        };
        Ok(if unused.is_empty() { result } else { merged(result, json!({"unused_in_this_mode": unused})) })
    }
}
