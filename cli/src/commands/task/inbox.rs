//! Tasks as items of the inbox.

use runstead_client::v1::*;
use serde_json::{Map, Value};

use crate::{
    commands::inbox::open_item,
    output::{indented, object, word},
};

pub fn json(task: &Task) -> Map<String, Value> {
    let kind = if task.hold.is_some() { "block" } else { "review" };
    open_item(kind, "task", object(task))
}

pub fn describe(task: &Task, choices: &str) -> String {
    let mut text = match &task.hold {
        None => format!(
            "{}Review it with `runstead task show {}`, then answer `approve`, or `changes` and what they are",
            task.reviewers_words().map(|words| format!("{words}\n")).unwrap_or_default(),
            task.id
        ),
        Some(hold) if hold.kind() == BlockKind::NeedsInput => hold.reason.clone(),
        Some(hold) if hold.kind() == BlockKind::Unspecified => format!("Blocked: {}", hold.reason),
        Some(hold) => format!("Blocked ({}): {}", word(hold.kind()), hold.reason),
    };
    // A review's text already explains its choices.
    if task.hold.is_some() && !choices.is_empty() {
        text += &format!("\n{choices}");
    }
    indented(&text, 2)
}
