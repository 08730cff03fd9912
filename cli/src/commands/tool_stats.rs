//! `tool stats`: what became of tool calls, counted from the results in the log.

use std::collections::BTreeMap;

use anyhow::Result;
use futures::TryStreamExt;
use runstead_client::{Client, v1::*};
use runstead_proto::time::micros;
use serde_json::json;

use crate::{ids, output::Output, when};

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
struct Tally {
    count: u64,
    /// By outcome. Results that another agent wrote have none.
    outcomes: BTreeMap<String, u64>,
    durations_ms: Vec<u64>,
}

impl Tally {
    fn success(&self) -> u64 {
        self.outcomes.get("ok").copied().unwrap_or(0)
    }

    fn failures(&self) -> impl Iterator<Item = (&String, &u64)> {
        self.outcomes.iter().filter(|(outcome, _)| *outcome != "ok")
    }

    fn failure(&self) -> u64 {
        self.failures().map(|(_, count)| count).sum()
    }

    fn median_ms(&self) -> Option<u64> {
        self.durations_ms.get(self.durations_ms.len() / 2).copied()
    }
}

impl Stats {
    pub async fn run(self, client: &Client, output: Output) -> Result<()> {
        let since = self
            .last
            .map_or(i64::MIN, |last_ms| jiff::Timestamp::now().as_microsecond() - i64::from(last_ms) * 1000);
        let sessions: Vec<_> = match self.session {
            Some(prefix) => Vec::from_iter(
                client
                    .call(GetSessionRequest {
                        session_id: ids::session(client, &prefix).await?,
                        at_seq: None,
                    })
                    .await?
                    .summary,
            ),
            None => {
                let request = ListSessionsRequest {
                    include_archived: true,
                    profile: self.profile.unwrap_or_default(),
                    ..Default::default()
                };
                client.list(request).try_collect().await?
            }
        };
        let mut tallies = BTreeMap::<String, Tally>::new();
        let is_meant = |summary: &SessionSummary| {
            summary
                .totals
                .is_some_and(|totals| totals.tool_call_count > 0 && micros(totals.last_active) >= since)
        };
        for session in sessions.into_iter().filter(is_meant).filter_map(|summary| summary.session) {
            // What a fork copied is counted in its parent.
            let since = if session.relation() == Relation::Fork {
                since.max(micros(session.started_at))
            } else {
                since
            };
            let mut messages =
                client.list(ListMessagesRequest { session_id: session.id, all: true, ..Default::default() });
            while let Some(mut message) = messages.try_next().await? {
                if message.role == "tool" && micros(message.time) >= since {
                    let tally = tallies.entry(message.tool_name).or_default();
                    tally.count += 1;
                    message
                        .attributes
                        .remove("outcome")
                        .into_iter()
                        .for_each(|outcome| *tally.outcomes.entry(outcome).or_default() += 1);
                    tally.durations_ms.extend(
                        message.attributes.get("duration_ms").and_then(|text| text.parse::<u64>().ok()),
                    );
                }
            }
        }
        let mut rows = Vec::from_iter(tallies);
        rows.iter_mut().for_each(|(_, tally)| tally.durations_ms.sort_unstable());
        rows.sort_by_key(|(_, tally)| std::cmp::Reverse(tally.count));
        let json = |(name, tally): &(String, Tally)| {
            let failures = BTreeMap::from_iter(tally.failures());
            let row = json!({"id": name, "count": tally.count, "success": tally.success(), "failure": tally.failure(), "median_ms": tally.median_ms(), "failures": failures});
            row.as_object().cloned().unwrap_or_default()
        };
        let cells = |(name, tally): &(String, Tally)| {
            let failures: Vec<_> =
                tally.failures().map(|(outcome, count)| format!("{outcome} {count}")).collect();
            let median = tally.median_ms().map(|median| format!("{median} ms")).unwrap_or_default();
            [
                name.clone(),
                tally.count.to_string(),
                tally.success().to_string(),
                tally.failure().to_string(),
                median,
                failures.join(", "),
            ]
        };
        Ok(output.list(
            &rows,
            json,
            ["TOOL", "CALLS", "OK", "FAILED", "MEDIAN", "FAILURES"],
            cells,
            "No tool has been called.",
        )?)
    }
}
