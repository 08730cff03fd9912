//! A session's state as rows, which are what a subscriber receives and what a snapshot holds.

use runstead_proto::v1::{row::Value, *};

use super::SessionState;
use crate::row;

pub(super) fn reply_key(kind: PartKind) -> &'static str {
    if kind == PartKind::Reasoning { "reply/reasoning" } else { "reply/text" }
}

pub(super) fn reply(kind: PartKind, text: &str) -> Row {
    Row { text: text.to_owned(), ..row(reply_key(kind), Value::Reply(ReplyDraft { kind: kind.into() })) }
}

pub(super) fn input(seq: u64, message: &Message) -> Row {
    row(format!("input/{seq}"), Value::Input(QueuedInput { seq, message: Some(message.clone()) }))
}

pub(super) fn prompt(prompt: &Prompt) -> Row {
    row(format!("prompt/{}", prompt.id), Value::Prompt(prompt.clone()))
}

pub(super) fn todo(todo: &Todo) -> Row {
    row(format!("todo/{}", todo.id), Value::Todo(todo.clone()))
}

pub(super) fn grant(grant: &Grant) -> Row {
    row(format!("grant/{}", grant.seq), Value::Grant(grant.clone()))
}

pub(super) fn connection(connection: &Connection) -> Row {
    row("connection", Value::Connection(Box::new(connection.clone())))
}

pub(super) fn agent_call(call: &AgentCall) -> Row {
    row("agent_call", Value::AgentCall(call.clone()))
}

pub(super) fn tool_progress(progress: &ToolProgress) -> Row {
    row("tool_progress", Value::ToolProgress(progress.clone()))
}

pub(super) fn turn(turn: &Turn) -> Row {
    row("turn", Value::Turn(turn.clone()))
}

impl SessionState {
    pub(super) fn session_row(&self) -> Row {
        row("session", Value::Session(self.session.clone()))
    }

    pub(super) fn totals_row(&self) -> Row {
        row("totals", Value::Totals(self.totals))
    }

    pub(super) fn view_row(&self) -> Option<Row> {
        (self.view != View::default()).then(|| row("view", Value::View(self.view.clone())))
    }

    pub(super) fn todo_order_row(&self) -> Option<Row> {
        (self.todo_order != TodoOrder::default()).then(|| row("todos", Value::Todos(self.todo_order.clone())))
    }

    pub(super) fn all_rows(&self) -> Vec<Row> {
        if !self.exists() {
            return Vec::new();
        }
        let mut rows = vec![self.session_row(), self.totals_row()];
        rows.extend(self.view_row());
        rows.extend(self.turn.iter().map(turn));
        rows.extend(self.reply.iter().map(|(kind, text)| reply(*kind, text)));
        rows.extend(self.inputs.iter().map(|(seq, message)| input(*seq, message)));
        rows.extend(self.prompts.values().map(prompt));
        rows.extend(self.todo_order_row());
        rows.extend(self.todos.values().map(todo));
        rows.extend(self.grants.values().map(grant));
        rows.extend(self.connection().map(connection));
        rows.extend(self.agent_call.iter().map(agent_call));
        rows.extend(self.tool_progress.iter().map(tool_progress));
        rows
    }

    pub(super) fn with_row(mut self, row: Row) -> Self {
        match row.value {
            Some(Value::Session(session)) => self.session = session,
            Some(Value::Totals(totals)) => self.totals = totals,
            Some(Value::View(view)) => self.view = view,
            Some(Value::Turn(turn)) => self.turn = Some(turn),
            Some(Value::Reply(draft)) => {
                self.reply.insert(draft.kind(), row.text);
            }
            Some(Value::Input(input)) => {
                if let Some(message) = input.message {
                    self.inputs.insert(input.seq, message);
                }
            }
            Some(Value::Prompt(prompt)) => {
                self.prompts.insert(prompt.id.clone(), prompt);
            }
            Some(Value::Todos(order)) => self.todo_order = order,
            Some(Value::Todo(todo)) => {
                self.todos.insert(todo.id.clone(), todo);
            }
            Some(Value::Grant(grant)) => {
                self.grants.insert(grant.seq, grant);
            }
            Some(Value::Connection(connection)) => self.connection = Some(connection),
            Some(Value::AgentCall(call)) => self.agent_call = Some(call),
            Some(Value::ToolProgress(progress)) => self.tool_progress = Some(progress),
            _ => {}
        }
        self
    }
}
