//! A session's todo list, in which an item may have another as its parent.

use runstead_proto::{
    Result,
    limits::{BATCH_ITEMS, ID_BYTES},
    v1::{session_event::Kind as Happened, *},
};

use super::SessionState;
use crate::{Decision, validate};

const TODOS: usize = 256;
const CONTENT_CHARS: usize = 4000;

impl SessionState {
    /// Replaces the list, or with `merge` changes the items that are named and adds those that are new.
    pub(super) fn set_todos(&self, request: SetTodosRequest) -> Result<Decision> {
        let mut decision = self.decision_for_anyone(request.epoch)?;
        validate::count("todos in one request", request.todos.len(), BATCH_ITEMS)?;
        let mut list: Vec<Todo> = Vec::new();
        if request.merge {
            list.extend(self.todo_order.ids.iter().filter_map(|id| self.todos.get(id).cloned()));
        }
        for todo in request.todos {
            validate::filled("a todo's id", &todo.id, ID_BYTES)?;
            validate::known::<TodoStatus>("status", todo.status)?;
            match list.iter_mut().find(|listed| listed.id == todo.id) {
                Some(listed) if request.merge => patch(listed, todo),
                Some(listed) => *listed = todo,
                None if todo.content.is_empty() => {
                    let message = format!("there is no todo {:?} yet, and a new one needs content", todo.id);
                    return Err(Error::invalid(message).with_value(todo.id));
                }
                None => list.push(todo),
            }
        }
        validate::count("todos", list.len(), TODOS)?;
        for index in 0..list.len() {
            if !has_valid_parent(&list, index) {
                list[index].parent_id = None;
            }
            let todo = &mut list[index];
            validate::filled(&format!("the content of todo {:?}", todo.id), &todo.content, usize::MAX)?;
            validate::count("characters in a todo", todo.content.chars().count(), CONTENT_CHARS)?;
            todo.set_status(todo.status().max(TodoStatus::Pending));
            if self.todos.get(&todo.id) != Some(todo) {
                decision.record(Happened::TodoSet(TodoSet { todo: Some(todo.clone()) }));
            }
        }
        let ids: Vec<_> = list.into_iter().map(|todo| todo.id).collect();
        let mut revision = self.todo_order.revision;
        if !decision.events.is_empty() || ids != self.todo_order.ids {
            revision = revision.saturating_add(1);
            decision
                .record(Happened::TodosRevised(TodosRevised { order: Some(TodoOrder { revision, ids }) }));
        }
        decision.replying(&SetTodosResponse { receipt: None, revision })
    }
}

fn patch(listed: &mut Todo, change: Todo) {
    if change.status() != TodoStatus::Unspecified {
        listed.status = change.status;
    }
    if !change.content.is_empty() {
        listed.content = change.content;
    }
    if change.parent_id.is_some() {
        listed.parent_id = change.parent_id;
    }
}

/// Whether the item's parent is in the list, and the item is not its own ancestor.
fn has_valid_parent(list: &[Todo], index: usize) -> bool {
    let parent =
        |child: &usize| list.iter().position(|todo| Some(&todo.id) == list[*child].parent_id.as_ref());
    let mut ancestors = std::iter::successors(parent(&index), parent).take(list.len()).peekable();
    ancestors.peek().is_some() && ancestors.all(|ancestor| ancestor != index)
}
