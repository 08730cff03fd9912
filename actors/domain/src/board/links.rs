//! Dependencies between tasks.

use std::collections::{HashMap, VecDeque};

use runstead_proto::{
    Result,
    v1::{board_event::Kind as Happened, *},
};

use super::{Draft, abandoned::is_held_for_parents, table::illegal};
use crate::validate;

pub(super) const PARENTS: usize = 1000;
/// A parent's unfinished children, which all move in the commit that finishes it.
const CHILDREN: usize = 10_000;
/// Finished ancestors that a link's search for a cycle looks through. A cycle beyond them holds
/// nothing up, and reopening its tasks is refused.
const FINISHED_ANCESTORS: usize = 100;

/// The shortest way from `start` up through parents to `goal`, with both ends.
pub(super) fn way_up(
    start: &str,
    goal: &str,
    mut parents_of: impl FnMut(&str) -> Vec<String>,
) -> Option<Vec<String>> {
    let (mut reached_from, mut frontier) =
        (HashMap::<String, String>::new(), VecDeque::from([start.to_owned()]));
    while let Some(id) = frontier.pop_front() {
        for parent in parents_of(&id) {
            if parent == goal {
                let down = std::iter::successors(Some(&id), |id| reached_from.get(*id));
                let mut way: Vec<_> = std::iter::once(&parent).chain(down).cloned().collect();
                way.reverse();
                return Some(way);
            }
            if parent != start && !reached_from.contains_key(&parent) {
                reached_from.insert(parent.clone(), id.clone());
                frontier.push_back(parent);
            }
        }
    }
    None
}

pub(super) fn cycle(way: &[String]) -> Error {
    let path = way.join(" -> ");
    Error::new(Reason::Cycle, format!("that would close a cycle, in which each waits for the next: {path}"))
        .with_value(path)
}

impl Draft<'_> {
    /// Checks that these tasks exist and can have another child.
    pub fn parents(&self, ids: &[String]) -> Result<Vec<Task>> {
        validate::count("parents", ids.len(), PARENTS)?;
        // All are asked for before the first is missed, so that one lookup serves.
        let found: Vec<_> = ids.iter().map(|id| (id, self.visible(id))).collect();
        let check = |(id, parent): (&String, Option<std::borrow::Cow<Task>>)| {
            let unknown = || {
                let message = format!(
                    "the parent {id:?} is not a task of board {}; `runstead task list` shows what there is",
                    self.board.id
                );
                Error::new(Reason::UnknownParent, message).with_value(id)
            };
            let parent = parent.ok_or_else(unknown)?.into_owned();
            let count = self.state.index.children.get(id.as_str()).map_or(0, |children| children.len());
            validate::room(&format!("unfinished children of {id}"), count, CHILDREN, "finish some first")
                .map(|()| parent)
        };
        found.into_iter().map(check).collect()
    }

    pub fn link(&mut self, request: LinkTaskRequest) -> Result<Task> {
        let (mut task, parent_id) = (self.task(&request.task_id)?, request.parent_id);
        super::owned::require_unowned(&task, "linked")?;
        self.parents(std::slice::from_ref(&parent_id))?;
        if task.parent_ids.contains(&parent_id) {
            return Ok(task);
        }
        let mut finished_count = 0;
        let parents_of = |id: &str| {
            finished_count += usize::from(self.unfinished(id).is_none());
            let is_searched = self.unfinished(id).is_some() || finished_count <= FINISHED_ANCESTORS;
            is_searched
                .then(|| self.find(id))
                .flatten()
                .map(|task| task.parent_ids.clone())
                .unwrap_or_default()
        };
        let way = if parent_id == task.id {
            Some(vec![task.id.clone()])
        } else {
            way_up(&parent_id, &task.id, parents_of)
        };
        if let Some(way) = way {
            return Err(cycle(&[std::slice::from_ref(&task.id), &way].concat()));
        }
        let is_open = self.unfinished(&parent_id).is_some();
        if is_open && task.status().is_finished() {
            return Err(illegal(&task, "reopen it before it waits for another task"));
        }
        if is_open && task.status() == TaskStatus::Running && !self.is_by_own_run(&task) {
            return Err(illegal(&task, "reclaim it before it waits for another task"));
        }
        self.add_link(&mut task, parent_id).map(|()| task)
    }

    pub fn add_link(&mut self, task: &mut Task, parent_id: String) -> Result<()> {
        validate::room("parents of this task", task.parent_ids.len(), PARENTS, "unlink one")?;
        task.ignores_parents &= self.unfinished(&parent_id).is_none();
        task.abandoned_parent_ids.extend(self.abandoned_among(std::slice::from_ref(&parent_id)));
        task.parent_ids.push(parent_id.clone());
        self.regate(task);
        self.record(task, Happened::Linked(parent_id));
        Ok(())
    }

    pub fn unlink(&mut self, request: &UnlinkTaskRequest) -> Result<Task> {
        let (mut task, parent_id) = (self.task(&request.task_id)?, &request.parent_id);
        self.require_operator("unlink tasks")?;
        if task.abandoned_parent_ids.contains(parent_id) {
            self.context.caller.require_person(&format!("let {} go on without {parent_id}", task.id))?;
            task.abandoned_parent_ids.retain(|id| id != parent_id);
            task.parent_ids.retain(|id| id != parent_id);
            self.regate(&mut task);
            self.record(&mut task, Happened::Unlinked(parent_id.clone()));
            return Ok(task);
        }
        if !task.parent_ids.contains(parent_id) {
            let message = format!("{parent_id:?} is not a parent of {}", task.id);
            return Err(Error::new(Reason::UnknownParent, message).with_value(parent_id));
        }
        // Otherwise this would be a way round a person's hold on the parent.
        self.unfinished(parent_id).map_or(Ok(()), |parent| self.require_leave(parent))?;
        self.cut_link(parent_id, &task.id);
        self.task(&task.id)
    }

    pub fn cut_link(&mut self, parent_id: &str, child_id: &str) {
        let Some(mut child) = self.find(child_id).map(|child| child.into_owned()) else { return };
        child.parent_ids.retain(|id| id != parent_id);
        if !is_held_for_parents(&child) {
            self.regate(&mut child);
        }
        self.record(&mut child, Happened::Unlinked(parent_id.to_owned()));
    }

    pub fn children(&self, parent_id: &str) -> Vec<String> {
        let children = self.state.index.children.get(parent_id);
        children.into_iter().flat_map(|children| children.keys()).map(|id| id.to_string()).collect()
    }

    /// Moves a task that waits for nothing but its parents or a worker.
    pub fn regate(&self, task: &mut Task) {
        let is_queued = matches!(task.status(), TaskStatus::Todo | TaskStatus::Ready | TaskStatus::Review);
        if (is_queued && task.hold.is_none()) || is_held_for_parents(task) {
            self.gate(task);
        }
    }

    pub fn regate_children(&mut self, parent_id: &str) {
        let reason = match self.unfinished(parent_id) {
            Some(_) => format!("its parent {parent_id} was reopened"),
            None => "its parents are finished".to_owned(),
        };
        for child_id in self.children(parent_id) {
            let is_misplaced =
                |child: &&Task| (child.status() == TaskStatus::Todo) != self.waits_for_parents(child);
            let Some(mut child) = self.unfinished(&child_id).filter(is_misplaced).cloned() else { continue };
            let before = child.status();
            self.regate(&mut child);
            if child.status() != before {
                self.record(&mut child, Happened::Moved(TaskMoved { reason: reason.clone() }));
            }
        }
    }

    /// For a finished task that is about to be unfinished again.
    pub fn require_no_cycle_through(&self, task: &Task) -> Result<()> {
        let parents_of = |id: &str| {
            let found = if id == task.id { Some(task) } else { self.unfinished(id) };
            found.map(|task| task.parent_ids.clone()).unwrap_or_default()
        };
        way_up(&task.id, &task.id, parents_of).map_or(Ok(()), |way| Err(cycle(&way)))
    }
}
