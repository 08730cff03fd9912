//! The `session_search` tool, with which an agent finds, lists and reads past sessions.

use jiff::tz::TimeZone;
use runstead_client::{Result, v1::*};
use runstead_proto::time::{Timestamp, timestamp};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    context::ToolContext,
    results::{merged, to_value},
    tool::{Tool, declare},
};

const MAX_HITS: u32 = 10;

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

/// What a call does, which depends on the arguments that it has.
enum Mode {
    /// Reads the messages around one message.
    Scroll { session_id: String, around_message_id: u64 },
    /// Reads one session.
    Read { session_id: String },
    /// Finds the sessions that match a query.
    Discover { query: String },
    /// Lists recent sessions.
    Browse,
}

/// Reads an instant, a date or time in UTC, or an age such as `7d`.
fn parse_time(text: &str) -> Option<jiff::Timestamp> {
    if let Ok(instant) = text.parse::<jiff::Timestamp>() {
        return Some(instant);
    }
    if let Ok(time) = text.parse::<jiff::civil::DateTime>() {
        return Some(time.to_zoned_datetime(TimeZone::UTC).ok()?.timestamp());
    }
    let age: jiff::Span = text.parse().ok()?;
    let now = jiff::Timestamp::now().to_zoned_datetime(TimeZone::UTC);
    Some(now.checked_sub(age.abs()).ok()?.timestamp())
}

fn time_argument(name: &str, text: Option<&str>) -> Result<Option<Timestamp>> {
    let Some(text) = text.filter(|text| !text.is_empty()) else { return Ok(None) };
    let Some(time) = parse_time(text) else {
        return Err(Error::invalid(format!("`{name}` must be like 2026-01-31, 2026-01-31T09:00Z or 7d")));
    };
    Ok(Some(timestamp(time.as_microsecond())))
}

fn transcript(messages: &[Message]) -> Value {
    messages.iter().map(message_result).collect()
}

fn message_result(message: &Message) -> Value {
    let mut result = json!({"id": message.id, "role": message.role, "content": message.text()});
    if !message.tool_calls.is_empty() {
        result["tool_calls"] = message.tool_calls.iter().map(|call| call.name.as_str()).collect();
    }
    result
}

/// The facts that identify a session. They are empty for a hit in a damaged session, which may have no
/// summary and must not hide the other hits.
fn session_result(summary: Option<&SessionSummary>) -> Value {
    let SessionSummary { session, totals, .. } = summary.cloned().unwrap_or_default();
    let Session { id, started_at, title, source, model, preview, .. } = session.unwrap_or_default();
    let facts = json!({
        "session_id": id,
        "when": started_at.map(|time| time.to_string()),
        "message_count": totals.map_or(0, |totals| totals.message_count),
    });
    merged(facts, to_value(&Session { title, source, model, preview, ..Default::default() }))
}

fn hit_result(hit: &SearchHit) -> Value {
    let found = json!({
        "matched_role": hit.role,
        "match_message_id": hit.message_id,
        "snippet": hit.snippet,
        "messages": transcript(&hit.messages),
        "bookend_start": transcript(&hit.opening),
        "bookend_end": transcript(&hit.closing),
    });
    merged(session_result(hit.summary.as_ref()), found)
}

impl Search {
    fn mode(&self) -> Mode {
        let session_id = self.session_id.clone().filter(|id| !id.is_empty());
        let query = self.query.clone().filter(|query| !query.trim().is_empty());
        match (session_id, self.around_message_id, query) {
            (Some(session_id), Some(around_message_id), _) => Mode::Scroll { session_id, around_message_id },
            (Some(session_id), None, _) => Mode::Read { session_id },
            (None, _, Some(query)) => Mode::Discover { query },
            (None, _, None) => Mode::Browse,
        }
    }

    /// The arguments that were given and that the mode has no use for.
    fn unused_arguments(&self, mode: &Mode) -> Vec<&'static str> {
        let mut ignored = Vec::new();
        if !matches!(mode, Mode::Scroll { .. }) {
            ignored.push(("around_message_id", self.around_message_id.is_some()));
            ignored.push(("window", self.window.is_some()));
        }
        if !matches!(mode, Mode::Discover { .. }) {
            ignored.push(("query", self.query.is_some()));
            ignored.push(("sort", self.sort.is_some()));
            ignored.push(("role_filter", self.role_filter.is_some()));
            ignored.push(("detail", self.detail.is_some()));
        }
        if matches!(mode, Mode::Scroll { .. } | Mode::Read { .. }) {
            ignored.push(("limit", self.limit.is_some()));
            ignored.push(("after", self.after.is_some()));
            ignored.push(("before", self.before.is_some()));
            ignored.push(("exclude_session_ids", self.exclude_session_ids.is_some()));
        }
        ignored.into_iter().filter(|(_, is_given)| *is_given).map(|(name, _)| name).collect()
    }

    fn filter(&self, context: &ToolContext) -> Result<SearchFilter> {
        Ok(SearchFilter {
            profile: self.profile.clone().unwrap_or_else(|| context.scope.profile.clone()),
            after: time_argument("after", self.after.as_deref())?,
            before: time_argument("before", self.before.as_deref())?,
            exclude_session_ids: self.exclude_session_ids.clone().unwrap_or_default(),
            current_session_id: context.scope.session_id.clone(),
            include_subagents: false,
        })
    }

    /// With 0, the gateway uses its default.
    fn limit(&self) -> u32 {
        self.limit.unwrap_or(0).min(MAX_HITS)
    }

    fn discover_request(&self, query: String, filter: SearchFilter) -> DiscoverRequest {
        let sort = match self.sort {
            Some(Sort::Newest) => SearchSort::Newest,
            Some(Sort::Oldest) => SearchSort::Oldest,
            None => SearchSort::Unspecified,
        };
        let detail = match self.detail {
            Some(Detail::Full) => SearchDetail::Full,
            Some(Detail::Adaptive) | None => SearchDetail::Unspecified,
        };
        let roles = self.role_filter.as_deref().unwrap_or("").split(',').map(str::trim);
        DiscoverRequest {
            query,
            filter: Some(filter),
            limit: self.limit(),
            sort: sort.into(),
            roles: roles.filter(|role| !role.is_empty()).map(str::to_owned).collect(),
            detail: detail.into(),
            ..Default::default()
        }
    }
}

impl Tool for Search {
    declare!("session_search", Read);

    async fn run(self, context: &ToolContext) -> Result<Value> {
        let client = &context.client;
        let mode = self.mode();
        let unused = self.unused_arguments(&mode);
        let filter = self.filter(context)?;
        let mut result = match mode {
            Mode::Scroll { session_id, around_message_id } => {
                let request = ScrollRequest {
                    session_id,
                    around_message_id,
                    window: self.window.unwrap_or(0),
                    current_session_id: context.scope.session_id.clone(),
                };
                let read = client.call(request).await?;
                json!({
                    "mode": "scroll",
                    "messages": transcript(&read.messages),
                    "messages_before": read.messages_before,
                    "messages_after": read.messages_after,
                })
            }
            Mode::Read { session_id } => {
                let read = client.call(ReadRequest { session_id }).await?;
                let messages = transcript(&read.messages);
                merged(
                    session_result(read.summary.as_ref()),
                    json!({"mode": "read", "messages": messages, "truncated": read.truncated}),
                )
            }
            Mode::Discover { query } => {
                let found = client.call(self.discover_request(query, filter)).await?;
                let results: Value = found.hits.iter().map(hit_result).collect();
                json!({"mode": "discover", "results": results, "truncated": found.truncated})
            }
            Mode::Browse => {
                let request =
                    BrowseRequest { filter: Some(filter), limit: self.limit(), ..Default::default() };
                let recent = client.call(request).await?.sessions;
                let results: Value = recent.iter().map(|summary| session_result(Some(summary))).collect();
                json!({"mode": "browse", "results": results})
            }
        };
        if !unused.is_empty() {
            result["unused_in_this_mode"] = unused.into();
        }
        Ok(result)
    }
}
