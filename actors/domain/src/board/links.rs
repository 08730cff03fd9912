//! Links between tasks. A child waits until its parents are finished, and links never form a cycle.

use std::collections::{HashMap, VecDeque};

use runstead_proto::{
    Result,
    v1::{board_event::Kind as Happened, *},
};

use super::{Draft, abandoned::is_held_for_parents, table::illegal};
use crate::validate;

pub(super) const PARENTS: usize = 1000;
/// The limit on a parent's unfinished children, which all move in the commit that finishes it.
const CHILDREN: usize = 10_000;
/// How many finished ancestors the search for a cycle looks through when a link is added. A cycle beyond that
/// limit is missed, but cannot deadlock: it has a finished task in it, which nothing waits for, and reopening
/// the cycle's last finished task is refused.
const FINISHED_ANCESTORS: usize = 100;

/// The shortest path from `start` through parents to `goal`, including both. A graph library cannot
/// serve here, because the graph is not in memory: `parents_of` reads it from the store as it is needed.
pub(super) fn path_through_parents(
    start: &str,
    goal: &str,
    mut parents_of: impl FnMut(&str) -> Vec<String>,
) -> Option<Vec<String>> {
    let mut reached_from = HashMap::<String, String>::new();
    let mut frontier = VecDeque::from([start.to_owned()]);
    while let Some(id) = frontier.pop_front() {
        for parent in parents_of(&id) {
            if parent == goal {
                let back_to_start = std::iter::successors(Some(&id), |id| reached_from.get(*id));
                let mut path: Vec<_> = std::iter::once(&parent).chain(back_to_start).cloned().collect();
                path.reverse();
                return Some(path);
            }
            if parent != start && !reached_from.contains_key(&parent) {
                reached_from.insert(parent.clone(), id.clone());
                frontier.push_back(parent);
            }
        }
    }
    None
}

pub(super) fn cycle_error(ids: &[String]) -> Error {
    let path = ids.join(" -> ");
    Error::new(Reason::Cycle, format!("that would close a cycle, in which each waits for the next: {path}"))
        .with_value(path)
}

impl Draft<'_> {
    /// Checks that these tasks exist and can have another child.
    pub fn parents(&self, ids: &[String]) -> Result<Vec<Task>> {
        validate::count("parents", ids.len(), PARENTS)?;
        // Every parent is asked for before the first failure is returned, so that the engine can read all the
        // finished ones from the store at once.
        let found: Vec<_> = ids.iter().map(|id| (id, self.visible(id))).collect();
        let mut parents = Vec::new();
        for (id, parent) in found {
            let Some(parent) = parent else {
                let message = format!(
                    "the parent {id:?} is not a task of board {}; `runstead task list` shows what there is",
                    self.board.id
                );
                return Err(Error::new(Reason::UnknownParent, message).with_value(id));
            };
            let count = self.state.index.children.get(id.as_str()).map_or(0, |children| children.len());
            validate::room(&format!("unfinished children of {id}"), count, CHILDREN, "finish some first")?;
            parents.push(parent.into_owned());
        }
        Ok(parents)
    }

    pub fn link(&mut self, request: LinkTaskRequest) -> Result<Task> {
        let mut task = self.task(&request.task_id)?;
        let parent_id = request.parent_id;
        super::owned::require_unowned(&task, "linked")?;
        self.parents(std::slice::from_ref(&parent_id))?;
        if task.parent_ids.contains(&parent_id) {
            return Ok(task);
        }
        self.require_no_cycle_from_link(&task.id, &parent_id)?;
        let is_open = self.unfinished(&parent_id).is_some();
        if is_open && task.status().is_finished() {
            return Err(illegal(&task, "reopen it before it waits for another task"));
        }
        if is_open && task.status() == TaskStatus::Running && !self.is_by_own_run(&task) {
            return Err(illegal(&task, "reclaim it before it waits for another task"));
        }
        self.add_link(&mut task, parent_id)?;
        Ok(task)
    }

    fn require_no_cycle_from_link(&self, child_id: &str, parent_id: &str) -> Result<()> {
        if parent_id == child_id {
            return Err(cycle_error(&[child_id.to_owned(), child_id.to_owned()]));
        }
        let mut finished_count = 0;
        let parents_of = |id: &str| {
            if self.unfinished(id).is_none() {
                finished_count += 1;
                if finished_count > FINISHED_ANCESTORS {
                    return Vec::new();
                }
            }
            self.find(id).map_or_else(Vec::new, |task| task.parent_ids.clone())
        };
        let Some(mut path) = path_through_parents(parent_id, child_id, parents_of) else { return Ok(()) };
        path.insert(0, child_id.to_owned());
        Err(cycle_error(&path))
    }

    pub fn add_link(&mut self, task: &mut Task, parent_id: String) -> Result<()> {
        validate::room("parents of this task", task.parent_ids.len(), PARENTS, "unlink one")?;
        // A person may have forced the task to start without waiting for its parents. That decision did not
        // cover this new parent, so the task waits again.
        if self.unfinished(&parent_id).is_some() {
            task.ignores_parents = false;
        }
        task.abandoned_parent_ids.extend(self.abandoned_among(std::slice::from_ref(&parent_id)));
        task.parent_ids.push(parent_id.clone());
        self.place_again(task);
        self.record(task, Happened::Linked(parent_id));
        Ok(())
    }

    pub fn unlink(&mut self, request: &UnlinkTaskRequest) -> Result<Task> {
        let mut task = self.task(&request.task_id)?;
        let parent_id = &request.parent_id;
        self.require_operator("unlink tasks")?;
        if task.abandoned_parent_ids.contains(parent_id) {
            self.context.caller.require_person(&format!("let {} go on without {parent_id}", task.id))?;
            task.abandoned_parent_ids.retain(|id| id != parent_id);
            task.parent_ids.retain(|id| id != parent_id);
            self.place_again(&mut task);
            self.record(&mut task, Happened::Unlinked(parent_id.clone()));
            return Ok(task);
        }
        if !task.parent_ids.contains(parent_id) {
            let message = format!("{parent_id:?} is not a parent of {}", task.id);
            return Err(Error::new(Reason::UnknownParent, message).with_value(parent_id));
        }
        // Without this check, an agent could get round a person's hold on the parent by unlinking it.
        if let Some(parent) = self.unfinished(parent_id) {
            self.require_may_release(parent)?;
        }
        self.cut_link(parent_id, &task.id);
        self.task(&task.id)
    }

    /// Removes a link without checking the caller's rights, and works out the child's status again.
    pub fn cut_link(&mut self, parent_id: &str, child_id: &str) {
        let Some(mut child) = self.find(child_id).map(|child| child.into_owned()) else { return };
        child.parent_ids.retain(|id| id != parent_id);
        if !is_held_for_parents(&child) {
            self.place_again(&mut child);
        }
        self.record(&mut child, Happened::Unlinked(parent_id.to_owned()));
    }

    /// The ids of a task's unfinished children.
    pub fn children(&self, parent_id: &str) -> Vec<String> {
        let children = self.state.index.children.get(parent_id);
        children.into_iter().flat_map(|children| children.keys()).map(|id| id.to_string()).collect()
    }

    /// Works out the task's status again after a change to its parents, unless something else holds it.
    pub fn place_again(&self, task: &mut Task) {
        let is_queued = matches!(task.status(), TaskStatus::Todo | TaskStatus::Ready | TaskStatus::Review);
        if (is_queued && task.hold.is_none()) || is_held_for_parents(task) {
            self.place(task);
        }
    }

    /// Moves the children of a task that has just been finished or reopened into or out of `todo`.
    pub fn place_children_again(&mut self, parent_id: &str) {
        let reason = match self.unfinished(parent_id) {
            Some(_) => format!("its parent {parent_id} was reopened"),
            None => "its parents are finished".to_owned(),
        };
        for child_id in self.children(parent_id) {
            let is_misplaced =
                |child: &&Task| (child.status() == TaskStatus::Todo) != self.waits_for_parents(child);
            let Some(mut child) = self.unfinished(&child_id).filter(is_misplaced).cloned() else { continue };
            let before = child.status();
            self.place_again(&mut child);
            if child.status() != before {
                self.record(&mut child, Happened::Moved(TaskMoved { reason: reason.clone() }));
            }
        }
    }

    /// Refuses to reopen a finished task if it would then be in a cycle of unfinished tasks.
    pub fn require_no_cycle_through(&self, task: &Task) -> Result<()> {
        let parents_of = |id: &str| {
            let found = if id == task.id { Some(task) } else { self.unfinished(id) };
            found.map(|task| task.parent_ids.clone()).unwrap_or_default()
        };
        match path_through_parents(&task.id, &task.id, parents_of) {
            Some(cycle) => Err(cycle_error(&cycle)),
            None => Ok(()),
        }
    }
}
