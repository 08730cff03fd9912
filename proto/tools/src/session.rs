//! The two tools that keep their state in the agent's session: `clarify`, which asks a person a question,
//! and `todo_list`.

use runstead_client::{Replica, Result, v1::*};
use runstead_proto::word;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    context::ToolContext,
    results::{merged, required},
    tool::wait_up_to,
    tool::{Tool, declare},
};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewQuestion {
    id: Option<String>,
    question: String,
    choices: Option<Vec<String>>,
    multi_select: Option<bool>,
}

/// Asks a person a question. It returns with their answer, or after `wait_seconds` with the question still
/// open. Give `question`, `questions` or `prompt_id`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Ask {
    question: Option<String>,
    /// Put the one that you recommend first. The person can always answer in their own words.
    #[serde(default)]
    choices: Vec<String>,
    #[serde(default)]
    multi_select: bool,
    /// Up to five, asked together.
    #[serde(default)]
    questions: Vec<NewQuestion>,
    /// Wait again for a question that was left open.
    prompt_id: Option<String>,
    /// Default 50, at most 1,800.
    wait_seconds: Option<u32>,
}

fn response(question: &Question) -> Value {
    let answer = if question.multi_select { json!(question.answer) } else { question.answer.concat().into() };
    json!({"id": question.id, "question": question.text, "choices_offered": question.choices, "user_response": answer})
}

impl Ask {
    /// Asks the questions, unless the call names a prompt that is already open. It returns the prompt's id.
    async fn open(self, context: &ToolContext) -> Result<String> {
        let has_extras = !self.choices.is_empty() || self.multi_select;
        let questions = match (self.question, self.questions.is_empty(), self.prompt_id) {
            (Some(question), true, None) => {
                vec![NewQuestion {
                    id: None,
                    question,
                    choices: Some(self.choices),
                    multi_select: Some(self.multi_select),
                }]
            }
            (None, false, None) if !has_extras => self.questions,
            (None, true, Some(id)) if !has_extras => return Ok(id),
            _ => {
                return Err(Error::invalid(
                    "give one of `question`, `questions` and `prompt_id`; `choices` and `multi_select` go with a question",
                ));
            }
        };
        let question = |asked: NewQuestion| Question {
            id: asked.id.unwrap_or_default(),
            text: asked.question,
            choices: asked.choices.unwrap_or_default(),
            multi_select: asked.multi_select.unwrap_or(false),
            answer: Vec::new(),
        };
        let request = AskRequest {
            session_id: context.session_id().await?,
            epoch: context.scope.epoch,
            questions: questions.into_iter().map(question).collect(),
            ..Default::default()
        };
        let asked = context.client.call(request).await?;
        Ok(required(asked.prompt, "prompt")?.id)
    }
}

impl Tool for Ask {
    declare!("clarify", WriteSessions);

    async fn run(self, context: &ToolContext) -> Result<Value> {
        let wait_seconds = self.wait_seconds;
        let is_batch = !self.questions.is_empty();
        let prompt_id = self.open(context).await?;
        let session_id = context.session_id().await?;
        let read = |wait| {
            context.client.call(GetPromptRequest {
                session_id: session_id.clone(),
                prompt_id: prompt_id.clone(),
                wait,
            })
        };
        wait_up_to(wait_seconds, read(true)).await?;
        let prompt = required(read(false).await?.prompt, "prompt")?;
        let mut result = json!({
            "prompt_id": prompt.id,
            "status": word(prompt.status()),
            "timed_out": prompt.status() == PromptStatus::TimedOut,
        });
        if prompt.status() == PromptStatus::Open {
            result["next_action"] =
                "Nobody has answered yet. Call again with only this prompt_id to go on waiting.".into();
        }
        let questions = match &prompt.kind {
            Some(prompt::Kind::Clarify(clarify)) => clarify.questions.as_slice(),
            _ => &[],
        };
        Ok(match questions {
            [only] if !is_batch => merged(result, response(only)),
            all => merged(result, json!({"responses": all.iter().map(response).collect::<Value>()})),
        })
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Status {
    Pending,
    InProgress,
    Completed,
    Cancelled,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Item {
    id: String,
    content: Option<String>,
    status: Option<Status>,
    /// The id of the item that it nests under.
    parent: Option<String>,
}

/// Your durable list of things to do, in order of priority. With no arguments it reads the list.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Todos {
    /// Replaces the list.
    todos: Option<Vec<Item>>,
    /// Patch the items by id instead, and add new ones at the end.
    #[serde(default)]
    merge: bool,
}

impl Item {
    fn into_todo(self) -> Todo {
        let status = match self.status {
            None => TodoStatus::Unspecified,
            Some(Status::Pending) => TodoStatus::Pending,
            Some(Status::InProgress) => TodoStatus::InProgress,
            Some(Status::Completed) => TodoStatus::Completed,
            Some(Status::Cancelled) => TodoStatus::Cancelled,
        };
        Todo {
            id: self.id,
            content: self.content.unwrap_or_default(),
            status: status.into(),
            parent_id: self.parent,
        }
    }
}

impl Tool for Todos {
    declare!("todo_list", WriteSessions);

    async fn run(self, context: &ToolContext) -> Result<Value> {
        let session_id = context.session_id().await?;
        if let Some(items) = self.todos {
            let todos = items.into_iter().map(Item::into_todo).collect();
            let request = SetTodosRequest {
                session_id: session_id.clone(),
                epoch: context.scope.epoch,
                todos,
                merge: self.merge,
                options: None,
            };
            context.client.call(request).await?;
        }
        let session =
            context.client.get(GetRequest { stream: format!("session/{session_id}"), at_seq: None }).await?;
        Ok(todo_list(&session))
    }
}

/// Reads the list from the session's rows. The row `todos` has the order, and `todo/ID` has each item.
fn todo_list(session: &Replica) -> Value {
    let row_value = |key: &str| session.rows().get(key).and_then(|row| row.value.as_ref());
    let order = match row_value("todos") {
        Some(row::Value::Todos(order)) => order.clone(),
        _ => TodoOrder::default(),
    };
    let mut todos = Vec::new();
    for id in &order.ids {
        if let Some(row::Value::Todo(todo)) = row_value(&format!("todo/{id}")) {
            todos.push(todo);
        }
    }
    let mut summary = json!({"total": todos.len()});
    for status in [TodoStatus::Pending, TodoStatus::InProgress, TodoStatus::Completed, TodoStatus::Cancelled]
    {
        summary[word(status)] = todos.iter().filter(|todo| todo.status() == status).count().into();
    }
    let items: Value = todos.into_iter().map(todo_result).collect();
    json!({"todos": items, "summary": summary, "revision": order.revision})
}

fn todo_result(todo: &Todo) -> Value {
    json!({"id": todo.id, "content": todo.content, "status": word(todo.status()), "parent": todo.parent_id})
}
