//! `runstead tool stats`: what became of each tool's calls, counted from the results in sessions.

use std::collections::BTreeMap;

use anyhow::Result;
use futures::TryStreamExt;
use runstead_client::{Client, v1::*};
use runstead_proto::time::micros;
use serde_json::{Map, Value};

use crate::{ids, output::Output, reply::Required, when};

#[derive(clap::Args)]
pub struct Stats {
    /// Only this session's calls
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// Only this profile's calls
    #[arg(long, value_name = "NAME", conflicts_with = "session")]
    profile: Option<String>,
    /// Only the calls of the last stretch of time, such as 7d
    #[arg(long, value_name = "DURATION", value_parser = when::parse_duration_ms)]
    last: Option<u32>,
}

#[derive(Default)]
struct CallCounts {
    count: u64,
    /// The number of calls with each outcome. Only the built-in agent's results record an outcome.
    outcomes: BTreeMap<String, u64>,
    durations_ms: Vec<u64>,
}

impl CallCounts {
    fn add(&mut self, result: &Message) {
        self.count += 1;
        if let Some(outcome) = result.attributes.get("outcome") {
            *self.outcomes.entry(outcome.clone()).or_default() += 1;
        }
        if let Some(text) = result.attributes.get("duration_ms")
            && let Ok(duration_ms) = text.parse()
        {
            self.durations_ms.push(duration_ms);
        }
    }
    fn success(&self) -> u64 {
        self.outcomes.get("ok").copied().unwrap_or(0)
    }

    fn failures(&self) -> impl Iterator<Item = (&String, &u64)> {
        self.outcomes.iter().filter(|(outcome, _)| *outcome != "ok")
    }

    fn failure(&self) -> u64 {
        self.failures().map(|(_, count)| count).sum()
    }

    /// The durations must have been sorted.
    fn median_ms(&self) -> Option<u64> {
        self.durations_ms.get(self.durations_ms.len() / 2).copied()
    }
}

impl Stats {
    async fn sessions(&self, client: &Client) -> Result<Vec<SessionSummary>> {
        if let Some(prefix) = &self.session {
            let request = GetSessionRequest { session_id: ids::session(client, prefix).await?, at_seq: None };
            return Ok(vec![client.call(request).await?.summary.required("summary")?]);
        }
        let request = ListSessionsRequest {
            include_archived: true,
            profile: self.profile.clone().unwrap_or_default(),
            ..Default::default()
        };
        Ok(client.list(request).try_collect().await?)
    }

    pub async fn run(self, client: &Client, output: Output) -> Result<()> {
        let now = jiff::Timestamp::now().as_microsecond();
        let since = self.last.map_or(i64::MIN, |last_ms| now - i64::from(last_ms) * 1000);
        let mut by_tool = BTreeMap::<String, CallCounts>::new();
        for summary in self.sessions(client).await? {
            let has_calls = summary
                .totals
                .is_some_and(|totals| totals.tool_call_count > 0 && micros(totals.last_active) >= since);
            if !has_calls {
                continue;
            }
            let session = summary.session.required("session")?;
            // A fork starts with copies of its parent's messages. Those are counted in the parent, and are
            // skipped here.
            let since = if session.relation() == Relation::Fork {
                since.max(micros(session.started_at))
            } else {
                since
            };
            let mut messages =
                client.list(ListMessagesRequest { session_id: session.id, all: true, ..Default::default() });
            while let Some(message) = messages.try_next().await? {
                if message.role == "tool" && micros(message.time) >= since {
                    by_tool.entry(message.tool_name.clone()).or_default().add(&message);
                }
            }
        }
        let mut rows = Vec::from_iter(by_tool);
        for (_, counts) in &mut rows {
            counts.durations_ms.sort_unstable();
        }
        rows.sort_by_key(|(_, counts)| std::cmp::Reverse(counts.count));
        let headings = ["TOOL", "CALLS", "OK", "FAILED", "MEDIAN", "FAILURES"];
        Ok(output.list(&rows, json, headings, cells, "No tool has been called.")?)
    }
}

fn json((name, counts): &(String, CallCounts)) -> Map<String, Value> {
    let failures = counts.failures().map(|(outcome, count)| (outcome.clone(), *count));
    Map::from_iter([
        ("id".to_owned(), name.as_str().into()),
        ("count".to_owned(), counts.count.into()),
        ("success".to_owned(), counts.success().into()),
        ("failure".to_owned(), counts.failure().into()),
        ("median_ms".to_owned(), counts.median_ms().into()),
        ("failures".to_owned(), failures.collect()),
    ])
}

fn cells((name, counts): &(String, CallCounts)) -> [String; 6] {
    let failures: Vec<_> = counts.failures().map(|(outcome, count)| format!("{outcome} {count}")).collect();
    let median = counts.median_ms().map(|median| format!("{median} ms")).unwrap_or_default();
    [
        name.clone(),
        counts.count.to_string(),
        counts.success().to_string(),
        counts.failure().to_string(),
        median,
        failures.join(", "),
    ]
}
