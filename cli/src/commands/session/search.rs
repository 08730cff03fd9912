//! `runstead session search`: full-text search of all sessions, with one hit shown for each.

use anyhow::Result;
use runstead_client::v1::*;
use runstead_proto::time::Timestamp;
use serde_json::json;

use super::list::headline;
use crate::{
    home::connect,
    ids,
    output::{BOLD, DIM, Output, brief, styled, word},
    when,
};

#[derive(clap::Args)]
pub struct Search {
    /// Words that must all occur in one message or title, punctuation included
    #[arg(allow_hyphen_values = true)]
    query: String,
    /// More words of the query
    #[arg(value_name = "WORD")]
    more: Vec<String>,
    /// Read "a phrase", OR, NOT and prefix* as operators. Without it, they are tried when the literal query finds nothing
    #[arg(long)]
    operators: bool,
    /// Never read operators
    #[arg(long, conflicts_with = "operators")]
    literal: bool,
    /// The most sessions to show, up to 100
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..=100))]
    limit: u32,
    #[arg(long, default_value = "relevance", value_parser = ["relevance", "newest", "oldest"])]
    sort: String,
    /// Only messages with these roles [default: all]
    #[arg(long, value_delimiter = ',')]
    role: Vec<String>,
    /// Only sessions started at or after this: a date, a time, or an age such as 7d
    #[arg(long, value_name = "WHEN", value_parser = when::parse_time)]
    after: Option<Timestamp>,
    /// Only sessions started before this
    #[arg(long, value_name = "WHEN", value_parser = when::parse_time)]
    before: Option<Timestamp>,
    /// Leave out this session and its relatives (repeatable)
    #[arg(long, value_name = "ID")]
    exclude: Vec<String>,
    /// Only this profile's sessions
    #[arg(long)]
    profile: Option<String>,
}

impl Search {
    pub async fn run(self, output: Output) -> Result<()> {
        let client = connect().await?;
        let mut filter = SearchFilter {
            profile: self.profile.unwrap_or_default(),
            after: self.after,
            before: self.before,
            include_subagents: true,
            ..Default::default()
        };
        for prefix in &self.exclude {
            filter.exclude_session_ids.push(ids::session(&client, prefix).await?);
        }
        let syntax = if self.operators {
            QuerySyntax::Operators
        } else if self.literal {
            QuerySyntax::Literal
        } else {
            QuerySyntax::Unspecified
        };
        let request = DiscoverRequest {
            query: [vec![self.query], self.more].concat().join(" "),
            syntax: syntax.into(),
            filter: Some(filter),
            limit: self.limit,
            sort: SearchSort::from_str_name(&format!("SEARCH_SORT_{}", self.sort.to_uppercase()))
                .unwrap_or_default()
                .into(),
            all_roles: self.role.is_empty(),
            roles: self.role,
            detail: SearchDetail::Snippet.into(),
            each_session: true,
            min_position: String::new(),
        };
        let nothing = format!("No session mentions {:?}.", request.query);
        let response = client.call(request).await?;
        for hit in &response.hits {
            show(hit, output)?;
        }
        if response.hits.is_empty() {
            output.remark(&nothing)?;
        } else if response.truncated {
            output.remark("There are more; raise --limit, or narrow the query.")?;
        }
        Ok(())
    }
}

fn show(hit: &SearchHit, output: Output) -> Result<()> {
    // A hit in a damaged session may have no summary. Its snippet says so, and it must not hide the others.
    let session = hit.summary.as_ref().and_then(|summary| summary.session.clone()).unwrap_or_default();
    let in_message = hit.message_id > 0;
    let json = json!({
        "id": session.id,
        "status": word(session.status()),
        "title": session.title,
        "profile": session.profile,
        "source": session.source,
        "started_at": session.started_at.map(|time| time.to_string()),
        "message_id": in_message.then_some(hit.message_id),
        "role": in_message.then_some(&hit.role),
        "message_status": in_message.then(|| word(hit.message_status())),
        "snippet": hit.snippet,
    });
    Ok(output.show(json, || {
        let place = match hit.message_status() {
            MessageStatus::Unspecified => "title".to_owned(),
            MessageStatus::Active => format!("#{} {}", hit.message_id, hit.role),
            hidden => format!("#{} {} ({})", hit.message_id, hit.role, word(hidden)),
        };
        let heading = format!(
            "{}  {}  {}",
            styled(BOLD, brief(&session.id, 200)),
            styled(DIM, when::show(session.started_at)),
            headline(&session)
        );
        format!("{heading}\n  {}  {}", styled(DIM, brief(&place, 80)), brief(&hit.snippet, 400))
    })?)
}
