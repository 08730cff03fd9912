//! `runstead watch`: prints any stream's records, one a line, and goes on printing new ones.

use anyhow::Result;
use futures::TryStreamExt;
use runstead_client::{
    Replica,
    v1::{Record, SubscribeRequest, Subscription, subscribe_response::Kind, subscription::Start},
};
use runstead_proto::json::{Defaults, to_json};
use serde_json::{Map, Value, json};

use super::FOREVER;
use crate::{
    home::connect,
    ids,
    output::{BOLD, DIM, Output, author_name, brief, styled, word},
    when,
};

const DETAIL_COLUMNS: usize = 160;

#[derive(clap::Args)]
pub struct Watch {
    #[arg(value_name = "KIND/ID")]
    stream: String,
    /// Start after this record [default: 0, the beginning]
    #[arg(long, value_name = "SEQ", group = "start")]
    after: Option<u64>,
    /// Resume after a cursor, which is checked against this log's history
    #[arg(long, group = "start")]
    cursor: Option<String>,
    /// Start with the current rows, in place of the records so far
    #[arg(long, group = "start")]
    snapshot: bool,
    /// Stop at the last record
    #[arg(long)]
    no_follow: bool,
}

impl Watch {
    pub async fn run(self, output: Output) -> Result<()> {
        let client = connect().await?;
        let stream = ids::stream(&client, &self.stream).await?;
        let start = match self.cursor {
            Some(cursor) => Some(Start::Cursor(cursor)),
            None if self.snapshot => None,
            None => Some(Start::AfterSeq(self.after.unwrap_or(0))),
        };
        let request = SubscribeRequest {
            subscriptions: vec![Subscription { stream: stream.clone(), start }],
            no_follow: self.no_follow,
        };
        let mut responses =
            if self.no_follow { client } else { client.retrying_for(FOREVER) }.subscribe(request);
        let mut snapshot = Replica::default();
        while let Some(response) = responses.try_next().await? {
            match response.kind {
                Some(Kind::Snapshot(page)) => {
                    let is_last = page.last;
                    snapshot.apply_page(page)?;
                    if is_last {
                        show_snapshot(&stream, &snapshot, &response.cursor, output)?;
                    }
                }
                Some(Kind::Frames(frames)) => {
                    for (record, number) in frames.decoded().zip(1..) {
                        // The response's cursor is that of its last record.
                        let cursor =
                            if number == frames.records.len() { Some(&response.cursor) } else { None };
                        show_record(&stream, &record?, cursor, output)?;
                    }
                }
                Some(Kind::CaughtUp(_)) | None => {}
            }
        }
        Ok(())
    }
}

fn show_snapshot(stream: &str, snapshot: &Replica, cursor: &str, output: Output) -> Result<()> {
    let rows: Vec<_> = snapshot.rows().values().map(|row| to_json(row, Defaults::Omit)).collect();
    let json = json!({
        "stream": stream,
        "seq": snapshot.seq(),
        "type": "snapshot",
        "rows": rows,
        "cursor": cursor,
    });
    Ok(output.show(json, || {
        let line = |(key, row): (&String, &Map<String, Value>)| {
            let values = row.iter().filter(|(name, _)| *name != "key").map(|(_, value)| value.to_string());
            format!(
                "\n        {}  {}",
                styled(BOLD, brief(key, DETAIL_COLUMNS)),
                brief(&values.collect::<Vec<_>>().join(" "), DETAIL_COLUMNS)
            )
        };
        format!(
            "{:>6}  snapshot{}",
            snapshot.seq(),
            snapshot.rows().keys().zip(&rows).map(line).collect::<String>()
        )
    })?)
}

fn show_record(stream: &str, record: &Record, cursor: Option<&String>, output: Output) -> Result<()> {
    let mut json = to_json(record, Defaults::Omit);
    // An event is `{kind: {name: details}}`, beside its text if it has any.
    let event = json
        .get("event")
        .and_then(Value::as_object)
        .and_then(|event| event.values().find_map(Value::as_object)?.iter().next());
    let (name, details) = match event {
        Some((name, _)) if output.json => (name.clone(), String::new()),
        Some((name, details)) => (name.clone(), details.to_string()),
        None => (String::new(), String::new()),
    };
    json.shift_insert(0, "stream".to_owned(), stream.into());
    json.shift_insert(2, "type".to_owned(), name.as_str().into());
    json.insert("ends_commit".to_owned(), record.ends_commit.into());
    if let Some(cursor) = cursor {
        json.insert("cursor".to_owned(), cursor.as_str().into());
    }
    Ok(output.show(json, || {
        let details = describe(record, details);
        let author = author_name(record.author.as_ref());
        let context =
            styled(DIM, format_args!("{}  {}", when::show(record.time), brief(author, DETAIL_COLUMNS)));
        format!("{:>6}  {context}  {}  {}", record.seq, styled(BOLD, name), brief(&details, DETAIL_COLUMNS))
    })?)
}

/// What a record is about, in one line. `details` is its event as JSON.
fn describe(record: &Record, details: String) -> String {
    if let Some(message) = record.clone().into_message() {
        return format!("#{} {}: {}", message.id, message.role, super::session::one_line_summary(&message));
    }
    if let Some(event) = &record.event
        && !event.text.is_empty()
    {
        return Value::from(event.text.as_str()).to_string();
    }
    if let Some(task) = record.board_event().and_then(|event| event.task.as_ref()) {
        return format!("{} {}  {details}", task.id, word(task.status()));
    }
    if let Some(node) = record.workflow_event().and_then(|event| event.node.as_ref()) {
        return format!("{} {}  {details}", node.id, word(node.status()));
    }
    details
}
