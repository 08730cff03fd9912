//! Tasks as items of the inbox.

use anyhow::{Context, Result};
use runstead_client::{Client, v1::*};
use serde_json::{Map, Value};

use super::show_changed;
use crate::{
    commands::inbox::open_item,
    output::{Output, indented, object, word},
};

pub fn json(task: &Task) -> Map<String, Value> {
    let kind = if task.hold.is_some() { "block" } else { "review" };
    open_item(kind, "task", object(task))
}

pub fn describe(task: &Task) -> String {
    let text = match &task.hold {
        None => format!(
            "{}Review it with `runstead task show {}`, then answer `approve`, or `changes` and what they are",
            task.reviewers_words().map(|words| format!("{words}\n")).unwrap_or_default(),
            task.id
        ),
        Some(hold) if hold.kind() == BlockKind::NeedsInput => hold.reason.clone(),
        Some(hold) if hold.kind() == BlockKind::Unspecified => format!("Blocked: {}", hold.reason),
        Some(hold) => format!("Blocked ({}): {}", word(hold.kind()), hold.reason),
    };
    indented(&text, 2)
}

pub async fn answer(client: &Client, board: &str, task: &Task, answer: String, output: Output) -> Result<()> {
    let (board, task_id, review_id) =
        (board.to_owned(), task.id.clone(), task.records.unwrap_or_default().run);
    let changed = match &task.hold {
        Some(hold) => {
            client
                .call(UnblockTaskRequest { board, options: None, task_id, answer, hold_id: hold.id })
                .await?
                .task
        }
        None if answer.eq_ignore_ascii_case("approve") => {
            client.call(CompleteTaskRequest { board, task_id, review_id, ..Default::default() }).await?.task
        }
        None => {
            // Taking any other word for a rejection would pay for a run on "yes".
            let reason = answer
                .strip_prefix("changes ")
                .context("answer a review with `approve`, or with `changes` and what they are")?;
            client
                .call(RequestChangesRequest {
                    board,
                    task_id,
                    reason: reason.to_owned(),
                    review_id,
                    ..Default::default()
                })
                .await?
                .task
        }
    };
    show_changed(changed, output)
}
