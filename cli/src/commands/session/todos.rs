//! `runstead session todos`: shows a session's todo list as a tree, or changes one item.

use anyhow::Result;
use runstead_client::v1::{row::Value, *};

use super::SessionId;
use crate::output::{DIM, Output, brief, object, styled};

#[derive(clap::Args)]
pub struct Todos {
    #[command(flatten)]
    session: SessionId,
    /// Add or change the item with this id
    #[arg(long, value_name = "ITEM")]
    set: Option<String>,
    /// Its text
    #[arg(long, requires = "set")]
    content: Option<String>,
    /// Its status
    #[arg(long, requires = "set", value_parser = ["pending", "in_progress", "completed", "cancelled"])]
    status: Option<String>,
    /// The item that it nests under
    #[arg(long, value_name = "ITEM", requires = "set")]
    parent: Option<String>,
}

impl Todos {
    pub async fn run(self, output: Output) -> Result<()> {
        let (client, session_id) = self.session.open().await?;
        let stream = format!("session/{session_id}");
        if let Some(id) = self.set {
            let status = self
                .status
                .and_then(|word| TodoStatus::from_str_name(&format!("TODO_STATUS_{}", word.to_uppercase())));
            let todo = Todo {
                id,
                content: self.content.unwrap_or_default(),
                status: status.unwrap_or_default().into(),
                parent_id: self.parent,
            };
            client
                .call(SetTodosRequest { session_id, todos: vec![todo], merge: true, ..Default::default() })
                .await?;
        }
        let state = client.get(GetRequest { stream, at_seq: None }).await?;
        let value = |key: &str| state.rows().get(key)?.value.as_ref();
        let mut todos = Vec::new();
        if let Some(Value::Todos(order)) = value("todos") {
            for id in &order.ids {
                if let Some(Value::Todo(todo)) = value(&format!("todo/{id}")) {
                    todos.push(todo);
                }
            }
        }
        if todos.is_empty() {
            return Ok(output.remark("No todos. Add one with --set ITEM --content TEXT.")?);
        }
        show(&todos, None, 0, output)
    }
}

fn show(todos: &[&Todo], parent_id: Option<&String>, depth: usize, output: Output) -> Result<()> {
    for todo in todos.iter().filter(|todo| todo.parent_id.as_ref() == parent_id) {
        let mark = match todo.status() {
            TodoStatus::Completed => 'x',
            TodoStatus::InProgress => '>',
            TodoStatus::Cancelled => '-',
            TodoStatus::Pending | TodoStatus::Unspecified => ' ',
        };
        let line = || {
            format!(
                "{}[{mark}] {}  {}",
                "  ".repeat(depth),
                brief(&todo.content, usize::MAX),
                styled(DIM, brief(&todo.id, 200))
            )
        };
        output.show(object(*todo), line)?;
        show(todos, Some(&todo.id), depth + 1, output)?;
    }
    Ok(())
}
