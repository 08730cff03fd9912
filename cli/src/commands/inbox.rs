//! `runstead inbox` and `runstead answer`: listing what waits for a person, and answering it.

use anyhow::{Context, Result};
use futures::TryStreamExt;
use runstead_client::{
    Client,
    v1::{answer_inbox_response::Answered, inbox_item::Kind as Waiting, prompt::Kind, *},
};
use serde_json::{Map, Value};

use super::{
    connect::inbox as operations,
    held_slot, task,
    workflow::{self, gates, inbox as ended_workflows},
};
use crate::{
    home::connect,
    ids,
    output::{BOLD, DIM, Output, brief, indented, object, styled, word},
    reply::Required,
    when,
};

#[derive(clap::Args)]
pub struct Inbox {
    /// Only this profile's items
    #[arg(long)]
    profile: Option<String>,
}

async fn items(client: &Client, profile: String) -> Result<Vec<(InboxItem, Waiting)>> {
    let items: Vec<_> =
        client.list(ListInboxRequest { profile, ..ListInboxRequest::default() }).try_collect().await?;
    Ok(items.into_iter().filter_map(|mut item| item.kind.take().map(|waiting| (item, waiting))).collect())
}

impl Inbox {
    pub async fn run(self, output: Output) -> Result<()> {
        let items = items(&connect().await?, self.profile.unwrap_or_default()).await?;
        for (item, waiting) in &items {
            let choices = item.choices.join(" | ");
            let (mut json, until, details) = match waiting {
                Waiting::Prompt(prompt) => (
                    prompt_json(prompt),
                    format!("  until {}", when::show(prompt.deadline)),
                    describe(prompt),
                ),
                Waiting::Task(task) => {
                    (task::inbox::json(task), String::new(), task::inbox::describe(task, &choices))
                }
                Waiting::Connection(operation) => (
                    operations::json(operation),
                    format!("  until {}", when::show(operation.deadline)),
                    operations::describe(operation, &choices),
                ),
                Waiting::Gate(gate) => (gates::json(gate), String::new(), gates::describe(gate)),
                Waiting::Workflow(ended) => {
                    (ended_workflows::json(ended), String::new(), ended_workflows::describe(ended, &choices))
                }
                Waiting::Schedule(own) => {
                    (held_slot::json(own), String::new(), held_slot::describe(own, &choices))
                }
            };
            json.extend(object(item));
            output.show(json, || {
                let context = brief(&format!("{}  {}{until}", item.stream, item.title), 400);
                format!("{}  {}\n{details}\n", styled(BOLD, brief(&item.id, 100)), styled(DIM, context))
            })?;
        }
        Ok(output.remark(if items.is_empty() {
            "Nothing waits for you."
        } else {
            "Answer with `runstead answer ID ANSWER`."
        })?)
    }
}

/// An item as JSON: the keys that every item begins with, and then `waiting` under `key`. The `id` is a
/// placeholder that keeps the first place, and `runstead inbox` fills it in.
pub fn open_item(kind: &str, key: &str, waiting: Map<String, Value>) -> Map<String, Value> {
    let fields =
        [("id", Value::Null), ("kind", kind.into()), ("status", "open".into()), (key, waiting.into())];
    fields.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
}

pub fn prompt_json(prompt: &Prompt) -> Map<String, Value> {
    let mut json = object(prompt);
    json.shift_insert(
        1,
        "kind".to_owned(),
        if matches!(prompt.kind, Some(Kind::Approval(_))) { "approval" } else { "clarify" }.into(),
    );
    json
}

/// A prompt in full, indented: nobody should approve what they could not read.
pub fn describe(prompt: &Prompt) -> String {
    let lines = match &prompt.kind {
        Some(Kind::Clarify(clarify)) => clarify
            .questions
            .iter()
            .flat_map(|question| question_lines(question, clarify.questions.len() > 1))
            .collect(),
        Some(Kind::Approval(approval)) => {
            let choices = approval.choices().map(word).collect::<Vec<_>>().join(" | ");
            let outcome = if prompt.status() == PromptStatus::Open {
                choices
            } else {
                format!("→ {} {}", word(approval.choice()), approval.comment)
            };
            let covers = (approval.pattern != approval.action)
                .then(|| format!("session and always cover: {}", approval.pattern));
            [
                Some(format!("Approve: {}", approval.action)),
                Some(approval.description.clone()),
                covers,
                Some(outcome),
            ]
            .into_iter()
            .flatten()
            .collect()
        }
        None => Vec::new(),
    };
    let text = lines.into_iter().filter(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
    indented(&text, 2)
}

fn question_lines(question: &Question, is_in_batch: bool) -> Vec<String> {
    let label = if is_in_batch { format!("[{}] ", question.id) } else { String::new() };
    let mut lines =
        vec![format!("{label}{}{}", question.text, if question.multi_select { " (choose any)" } else { "" })];
    if !question.answer.is_empty() {
        lines.push(format!("  → {}", question.answer.join(", ")));
        return lines;
    }
    for (choice, number) in question.choices.iter().zip(1..) {
        lines.push(format!(
            "  {number}. {choice}{}",
            if number == 1 && question.choices.len() > 1 { " (recommended)" } else { "" }
        ));
    }
    lines
}

pub fn show_prompt(prompt: &Prompt, output: Output) -> Result<()> {
    Ok(output.show(prompt_json(prompt), || {
        format!("{}  {}\n{}", styled(BOLD, brief(&prompt.id, 64)), word(prompt.status()), describe(prompt))
    })?)
}

#[derive(clap::Args)]
pub struct Answer {
    /// The item, as `runstead inbox` shows it
    id: String,
    /// For an approval: once, session, always or deny. For a question: your words, or a choice or its
    /// number (several for a multi-select). For a batch: one answer per open question, in order.
    /// For a gate: an option or its number. For a blocked task: your words. For a task that is held after
    /// a restore or an import, or for an abandoned parent: release or archive.
    /// For a review: approve, or changes and what they are. For a connection card: approve, skip,
    /// continue or cancel. For a run that has ended: resume or dismiss. For a held slot: run or skip
    #[arg(required_unless_present = "skip")]
    answer: Vec<String>,
    /// Answer only this question of a batch
    #[arg(long, value_name = "ID")]
    question: Option<String>,
    /// Take the answer as written, though it is a number or none of a gate's options
    #[arg(long, visible_alias = "other")]
    verbatim: bool,
    /// Leave the remaining questions blank, or unblock a task with no answer if it takes your own words
    #[arg(long)]
    skip: bool,
    /// A remark to go with an approval's answer, or with a held task's release or archive
    #[arg(long, value_name = "TEXT")]
    comment: Option<String>,
}

impl Answer {
    pub async fn run(self, output: Output) -> Result<()> {
        let client = connect().await?;
        let items = items(&client, String::new()).await?;
        let id = ids::pick("inbox item", &self.id, items.iter().map(|(item, _)| item.id.as_str()))?;
        let (item, _) = items.iter().find(|(item, _)| Some(item.id.as_str()) == id).with_context(|| {
            format!("nothing in the inbox has the id {:?}; it may be answered already or have timed out (see `runstead inbox`)", self.id)
        })?;
        let request = AnswerInboxRequest {
            stream: item.stream.clone(),
            options: None,
            item_id: item.id.clone(),
            words: self.answer.clone(),
            question_id: self.question.clone().unwrap_or_default(),
            verbatim: self.verbatim,
            other: self.verbatim,
            skip: self.skip,
            comment: self.comment.clone().unwrap_or_default(),
        };
        match client.call(request).await?.answered.required("answered")? {
            Answered::Prompt(prompt) => show_prompt(&prompt, output),
            Answered::Task(task) => task::show_changed(Some(task), output),
            Answered::Workflow(ended) => workflow::show_changed(Some(ended), output),
            Answered::Schedule(schedule) => held_slot::show_answered(&schedule, self.was("skip"), output),
            Answered::Connection(operation) => {
                operations::show_answered(&operation, self.was("approve"), output)
            }
        }
    }

    /// Whether the person answered with this choice. The gateway's reply does not say which choice was made,
    /// and what is printed depends on the choice.
    fn was(&self, choice: &str) -> bool {
        if self.skip {
            return choice == "skip";
        }
        self.answer.join(" ").trim().eq_ignore_ascii_case(choice)
    }
}
