//! The tools that keep their state in the agent's session.

use runstead_client::{Result, v1::*};
use runstead_proto::word;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    results::merged,
    tool::{Tool, declare},
    toolbox::{Desk, waiting},
};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Asked {
    id: Option<String>,
    question: String,
    choices: Option<Vec<String>>,
    multi_select: Option<bool>,
}

/// Asks a person, on whichever surface they use. It returns with their answer, or after `wait_seconds` with the
/// question still open. Give `question`, `questions` or `prompt_id`.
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
    questions: Vec<Asked>,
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
    /// Gives the prompt's id.
    async fn open(self, desk: &Desk) -> Result<String> {
        let has_extras = !self.choices.is_empty() || self.multi_select;
        let asked = match (self.question, self.questions.is_empty(), self.prompt_id) {
            (Some(question), true, None) => {
                vec![Asked {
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
        let question = |own: Asked| Question {
            id: own.id.unwrap_or_default(),
            text: own.question,
            choices: own.choices.unwrap_or_default(),
            multi_select: own.multi_select.unwrap_or_default(),
            answer: Vec::new(),
        };
        let request = AskRequest {
            session_id: desk.session_id().await?,
            epoch: desk.scope.epoch,
            questions: asked.into_iter().map(question).collect(),
            ..Default::default()
        };
        Ok(desk.client.call(request).await?.prompt.unwrap_or_default().id)
    }
}

impl Tool for Ask {
    declare!("clarify", WriteSessions);

    async fn run(self, desk: &Desk) -> Result<Value> {
        let (wait_seconds, is_batch) = (self.wait_seconds, !self.questions.is_empty());
        let (prompt_id, session_id) = (self.open(desk).await?, desk.session_id().await?);
        let read = |wait| {
            desk.client.call(GetPromptRequest {
                session_id: session_id.clone(),
                prompt_id: prompt_id.clone(),
                wait,
            })
        };
        waiting(wait_seconds, read(true)).await?;
        let prompt = read(false).await?.prompt.unwrap_or_default();
        let mut result = json!({"prompt_id": prompt.id, "status": word(prompt.status()), "timed_out": prompt.status() == PromptStatus::TimedOut});
        if prompt.status() == PromptStatus::Open {
            result["next_action"] =
                "Nobody has answered yet. Call again with only this prompt_id to go on waiting.".into();
        }
        let questions = if let Some(prompt::Kind::Clarify(clarify)) = &prompt.kind {
            &clarify.questions[..]
        } else {
            &[]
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

    async fn run(self, desk: &Desk) -> Result<Value> {
        let session_id = desk.session_id().await?;
        if let Some(items) = self.todos {
            let todos = items.into_iter().map(Item::into_todo).collect();
            desk.client
                .call(SetTodosRequest {
                    session_id: session_id.clone(),
                    epoch: desk.scope.epoch,
                    todos,
                    merge: self.merge,
                    options: None,
                })
                .await?;
        }
        let replica =
            desk.client.get(GetRequest { stream: format!("session/{session_id}"), at_seq: None }).await?;
        let value = |key: &str| replica.rows().get(key).and_then(|row| row.value.clone());
        let order =
            if let Some(row::Value::Todos(order)) = value("todos") { order } else { TodoOrder::default() };
        let todos: Vec<_> = order
            .ids
            .iter()
            .filter_map(|id| {
                if let row::Value::Todo(todo) = value(&format!("todo/{id}"))? { Some(todo) } else { None }
            })
            .collect();
        let statuses =
            [TodoStatus::Pending, TodoStatus::InProgress, TodoStatus::Completed, TodoStatus::Cancelled];
        let counts = statuses
            .map(|status| (word(status), todos.iter().filter(|todo| todo.status() == status).count()));
        let item = |todo: &Todo| json!({"id": todo.id, "content": todo.content, "status": word(todo.status()), "parent": todo.parent_id});
        let summary = merged(json!({"total": todos.len()}), counts.into_iter().collect());
        Ok(
            json!({"todos": todos.iter().map(item).collect::<Value>(), "summary": summary, "revision": order.revision}),
        )
    }
}
