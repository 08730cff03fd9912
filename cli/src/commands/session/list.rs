//! `runstead session list` and `runstead session show`.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt};
use runstead_client::{Client, v1::*};
use serde_json::{Map, Value, json};

use super::SessionId;
use crate::{
    commands::FOREVER,
    home::connect,
    output::{Output, brief, labelled_lines, object, word},
    reply::Required,
    when,
};

const TITLE_COLUMNS: usize = 60;

/// A summary as one flat object.
pub fn summary_json(summary: &SessionSummary) -> Map<String, Value> {
    let mut json = object(summary);
    let mut flat = Map::new();
    for part in ["session", "totals"] {
        if let Some(Value::Object(mut fields)) = json.shift_remove(part) {
            flat.append(&mut fields);
        }
    }
    flat.append(&mut json);
    flat
}

/// The title, or failing that how the session began.
pub fn headline(session: &Session) -> String {
    brief(if session.title.is_empty() { &session.preview } else { &session.title }, TITLE_COLUMNS)
}

fn cells(session: &Session, summary: &SessionSummary) -> [String; 6] {
    let totals = summary.totals.unwrap_or_default();
    let state = match summary.turn.as_ref().map(Turn::status) {
        _ if session.archived => "archived".to_owned(),
        _ if summary.open_prompt_count > 0 => "waiting".to_owned(),
        Some(TurnStatus::Running) => "running".to_owned(),
        _ => word(session.status()),
    };
    let title = headline(session);
    [
        session.id.clone(),
        state,
        session.profile.clone(),
        totals.message_count.to_string(),
        when::show_briefly(totals.last_active),
        title,
    ]
}

#[derive(clap::Args)]
pub struct List {
    /// Include archived sessions
    #[arg(long)]
    all: bool,
    /// Only this profile's sessions
    #[arg(long)]
    profile: Option<String>,
    /// Only sessions from this source, such as cli or cron
    #[arg(long)]
    source: Option<String>,
    /// Only this many of the most recent
    #[arg(long, value_name = "COUNT", conflicts_with = "follow")]
    limit: Option<usize>,
    /// Keep running, and print each session again when it changes
    #[arg(long, visible_alias = "watch")]
    follow: bool,
}

impl List {
    pub async fn run(self, output: Output) -> Result<()> {
        let client = connect().await?;
        if self.follow {
            return self.follow(&client, output).await;
        }
        let profile = self.profile.unwrap_or_default();
        let source = self.source.unwrap_or_default();
        let request = ListSessionsRequest {
            include_archived: self.all,
            profile,
            source,
            page_size: u32::MAX,
            ..Default::default()
        };
        let summaries: Vec<_> =
            client.list(request).take(self.limit.unwrap_or(usize::MAX)).try_collect().await?;
        let mut rows = Vec::new();
        for summary in &summaries {
            rows.push((summary.session.as_ref().required("session")?, summary));
        }
        let headings = ["ID", "STATUS", "PROFILE", "MSGS", "ACTIVE", "TITLE"];
        Ok(output.list(
            &rows,
            |(_, summary)| summary_json(summary),
            headings,
            |(session, summary)| cells(session, summary),
            "No sessions. Try `runstead session new` or `runstead import PATH`.",
        )?)
    }

    async fn follow(self, client: &Client, output: Output) -> Result<()> {
        let request =
            WatchSessionsRequest { profile: self.profile.unwrap_or_default(), cursor: String::new() };
        let mut changes = client.retrying_for(FOREVER).watch_sessions(request);
        let mut is_live = false;
        while let Some(change) = changes.try_next().await? {
            // Without --all, archived sessions are left out of the first listing. A session that is archived
            // later still gets a line.
            let is_shown = |session: &Session| {
                (self.all || is_live || !session.archived)
                    && self.source.as_ref().is_none_or(|source| *source == session.source)
            };
            for summary in &change.sessions {
                let session = summary.session.as_ref().required("session")?;
                if is_shown(session) {
                    output.show(summary_json(summary), || {
                        brief(&cells(session, summary).join("  "), usize::MAX)
                    })?;
                }
            }
            for id in change.purged_ids {
                output.show(json!({ "id": id, "status": "purged" }), || {
                    format!("{}  purged", brief(&id, usize::MAX))
                })?;
            }
            // The first cursor comes once all the existing sessions have been sent.
            is_live |= !change.cursor.is_empty();
        }
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct Show {
    #[command(flatten)]
    session: SessionId,
    /// As it was at this record
    #[arg(long, value_name = "SEQ")]
    at: Option<u64>,
}

impl Show {
    pub async fn run(self, output: Output) -> Result<()> {
        let (client, session_id) = self.session.open().await?;
        let mut response = client.call(GetSessionRequest { session_id, at_seq: self.at }).await?;
        let summary = response.summary.take().required("summary")?;
        let mut json = summary_json(&summary);
        json.extend(object(&response).into_iter().filter(|(key, _)| key != "summary"));
        let session = summary.session.required("session")?;
        let totals = summary.totals.unwrap_or_default();
        let when_set = |is_set: bool, text: String| if is_set { text } else { String::new() };
        let GetSessionResponse { active_count, compacted_count, rewound_count, tip_id, .. } = response;
        let usage = totals.usage.map(|usage| {
            format!("{} tokens in, {} out, ${:.4}", usage.input_tokens, usage.output_tokens, usage.cost_usd)
        });
        let turn =
            summary.turn.map(|turn| format!("{}, {} {}", turn.epoch, word(turn.status()), turn.reason));
        let lines = [
            ("id", session.id.clone()),
            ("title", session.title.clone()),
            ("status", word(session.status()) + if session.archived { ", archived" } else { "" }),
            ("profile", session.profile.clone()),
            ("source", session.source.clone()),
            ("model", session.model.clone()),
            (
                "parent",
                when_set(
                    !session.parent_id.is_empty(),
                    format!("{} ({})", session.parent_id, word(session.relation())),
                ),
            ),
            ("continued in", when_set(tip_id != session.id, tip_id)),
            ("started", when::show(session.started_at)),
            ("last active", when::show(totals.last_active)),
            (
                "ended",
                when_set(
                    session.ended_at.is_some(),
                    format!("{} {}", when::show(session.ended_at), session.end_reason),
                ),
            ),
            (
                "messages",
                format!("{active_count} active, {compacted_count} compacted, {rewound_count} rewound"),
            ),
            ("tool calls", totals.tool_call_count.to_string()),
            ("usage", usage.unwrap_or_default()),
            ("turn", turn.unwrap_or_default()),
            ("open prompts", when_set(summary.open_prompt_count > 0, summary.open_prompt_count.to_string())),
            ("seq", summary.seq.to_string()),
        ];
        Ok(output.show(json, || labelled_lines(&lines))?)
    }
}
