//! What waits for a person, and answering it.

use anyhow::{Context, Result, bail, ensure};
use futures::TryStreamExt;
use runstead_client::{
    Client, StreamName,
    v1::{self, inbox_item::Kind as Waiting, prompt::Kind, *},
};
use serde_json::{Map, Value};

use super::{
    connect::inbox as cards,
    held_slot, task,
    workflow::{gates, inbox as runs},
};
use crate::{
    home::connect,
    ids,
    output::{BOLD, DIM, Output, brief, indented, object, styled, word},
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
            let (mut json, until, details) = match waiting {
                Waiting::Prompt(prompt) => (
                    prompt_json(prompt),
                    format!("  until {}", when::show(prompt.deadline)),
                    describe(prompt),
                ),
                Waiting::Task(task) => (task::inbox::json(task), String::new(), task::inbox::describe(task)),
                Waiting::Connection(card) => (
                    cards::json(card),
                    format!("  until {}", when::show(card.deadline)),
                    cards::describe(card),
                ),
                Waiting::Gate(gate) => (gates::json(gate), String::new(), gates::describe(gate)),
                Waiting::Workflow(run) => (runs::json(run), String::new(), runs::describe(run)),
                Waiting::Schedule(own) => (held_slot::json(own), String::new(), held_slot::describe(own)),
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

/// The keys that every item begins with, and then what waits. The item's own id takes the first place.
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
    /// For a gate: an option or its number. For a blocked task: your words.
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
    /// Leave the remaining questions blank, or release a blocked task with no answer
    #[arg(long)]
    skip: bool,
    /// A remark to go with an approval's answer
    #[arg(long, value_name = "TEXT")]
    comment: Option<String>,
}

impl Answer {
    pub async fn run(self, output: Output) -> Result<()> {
        let client = connect().await?;
        let items = items(&client, String::new()).await?;
        let id = ids::pick("inbox item", &self.id, items.iter().map(|(item, _)| item.id.as_str()))?;
        let (item, waiting) = items.iter().find(|(item, _)| Some(item.id.as_str()) == id).with_context(|| {
            format!("nothing in the inbox has the id {:?}; it may be answered already or have timed out (see `runstead inbox`)", self.id)
        })?;
        let stream = item.stream.parse::<StreamName>()?;
        let prompt = match waiting {
            Waiting::Prompt(prompt) => prompt,
            _ if self.question.is_some() || self.comment.is_some() => {
                bail!("--question and --comment go only with a session's prompt")
            }
            Waiting::Gate(gate) => {
                let answer = self.answer.join(" ");
                return gates::release(&client, stream.id(), gate, answer, self.verbatim, output).await;
            }
            Waiting::Workflow(run) => {
                return runs::answer(&client, run, &self.answer.join(" "), output).await;
            }
            Waiting::Schedule(schedule) => {
                let word = if self.skip { "skip".to_owned() } else { self.answer.join(" ") };
                return held_slot::answer(&client, schedule, &word, output).await;
            }
            Waiting::Connection(card) => {
                let word = if self.skip { "skip".to_owned() } else { self.answer.join(" ") };
                return cards::answer(&client, card, &word, output).await;
            }
            Waiting::Task(task) => {
                return task::inbox::answer(&client, stream.id(), task, self.answer.join(" "), output).await;
            }
        };
        let mut request = AnswerPromptRequest {
            session_id: stream.id().to_owned(),
            prompt_id: prompt.id.clone(),
            skip: self.skip,
            comment: self.comment.clone().unwrap_or_default(),
            ..AnswerPromptRequest::default()
        };
        match &prompt.kind {
            Some(Kind::Clarify(clarify)) => request.answers = self.answers(clarify)?,
            _ => {
                request.set_choice(approval_choice(&self.answer.join(" ")));
            }
        }
        show_prompt(&client.call(request).await?.prompt.unwrap_or_default(), output)
    }

    fn answers(&self, clarify: &Clarify) -> Result<Vec<v1::Answer>> {
        let is_meant = |question: &&Question| {
            self.question.as_ref().map_or(question.answer.is_empty(), |id| *id == question.id)
        };
        let meant: Vec<_> = clarify.questions.iter().filter(is_meant).collect();
        ensure!(self.comment.is_none(), "--comment goes with approvals, and this item asks a question");
        match (&meant[..], &self.answer[..]) {
            (_, []) => Ok(Vec::new()),
            ([], _) => bail!("this item has no question {:?}", self.question.as_deref().unwrap_or_default()),
            ([only], words) if only.multi_select || words.iter().all(|word| names_a_choice(only, word)) => {
                Ok(vec![answer_to(only, words, self.verbatim)?])
            }
            ([only], words) => Ok(vec![answer_to(only, &[words.join(" ")], self.verbatim)?]),
            (several, words) => {
                ensure!(
                    words.len() <= several.len(),
                    "{} questions are open; quote an answer that has spaces",
                    several.len()
                );
                several
                    .iter()
                    .zip(words)
                    .map(|(question, word)| answer_to(question, std::slice::from_ref(word), self.verbatim))
                    .collect()
            }
        }
    }
}

pub fn answer_to(question: &Question, words: &[String], is_verbatim: bool) -> Result<v1::Answer> {
    let mut values = Vec::new();
    for word in words {
        let numbers =
            word.split(',').map(|piece| piece.trim().parse::<usize>().ok()).collect::<Option<Vec<_>>>();
        match numbers.filter(|_| takes_numbers(question) && !is_verbatim) {
            // An answer locks, so a slip must not pass for free text.
            Some(numbers) => {
                for number in numbers {
                    let choice = question.choices.get(number.wrapping_sub(1));
                    values.push(choice.with_context(|| format!("there is no choice {number}; to answer with that number, use `runstead answer --verbatim`"))?.clone());
                }
            }
            None => values.push(word.clone()),
        }
    }
    Ok(v1::Answer { question_id: question.id.clone(), values })
}

/// A number stands for that choice, unless the choices are numbers themselves.
fn takes_numbers(question: &Question) -> bool {
    !question.choices.is_empty() && question.choices.iter().all(|choice| choice.parse::<f64>().is_err())
}

fn names_a_choice(question: &Question, word: &String) -> bool {
    question.choices.contains(word) || (takes_numbers(question) && word.parse::<usize>().is_ok())
}

/// Unspecified for any other word.
pub fn approval_choice(word: &str) -> ApprovalChoice {
    match word.to_uppercase().as_str() {
        "Y" | "YES" => ApprovalChoice::Once,
        "N" | "NO" => ApprovalChoice::Deny,
        name => ApprovalChoice::from_str_name(&format!("APPROVAL_CHOICE_{name}")).unwrap_or_default(),
    }
}
