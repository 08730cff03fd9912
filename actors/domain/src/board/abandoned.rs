//! Parents that are archived or deleted before they are done. Their children lack the work that they
//! need, so only a person can let them start.

use runstead_proto::v1::{board_event::Kind as Happened, *};

use super::Draft;

/// The most parents that a hold's reason lists by id.
const NAMED_PARENTS: usize = 10;

pub(super) fn is_held_for_parents(task: &Task) -> bool {
    task.hold.as_ref().is_some_and(|hold| hold.kind() == BlockKind::AbandonedParent)
}

/// Clears the list of abandoned parents of a task that is held for them, because a person is releasing it.
pub(super) fn do_without_parents(task: &mut Task) {
    if is_held_for_parents(task) {
        task.abandoned_parent_ids.clear();
    }
}

impl Draft<'_> {
    /// Those of these parents that were archived before they were done.
    pub fn abandoned_among(&self, parent_ids: &[String]) -> Vec<String> {
        let is_abandoned = |id: &&String| self.find(id).is_some_and(|parent| parent.abandoned);
        parent_ids.iter().filter(is_abandoned).cloned().collect()
    }

    /// Blocks the task until a person releases it, with a reason that names its abandoned parents.
    pub fn hold_for_abandoned_parents(&self, task: &mut Task) {
        let ids = &task.abandoned_parent_ids;
        let mut names = ids[..ids.len().min(NAMED_PARENTS)].join(", ");
        if ids.len() > NAMED_PARENTS {
            names += &format!(" and {} more", ids.len() - NAMED_PARENTS);
        }
        let reason = format!(
            "it needs the work of {names}, archived or deleted unfinished. Reopen that, unlink it, or \
             release this task to go on without"
        );
        // If the task already has this same hold, it keeps it. A new hold would get a new id, and so appear
        // in the inbox as a new item.
        if is_held_for_parents(task) && task.hold.as_ref().is_some_and(|hold| hold.reason == reason) {
            return;
        }
        self.put_on_persons_hold(task, BlockKind::AbandonedParent, reason);
    }

    /// Holds the children of a parent that has just been abandoned, or is about to be deleted unfinished.
    pub fn hold_children(&mut self, parent_id: &str) {
        for child_id in self.children(parent_id) {
            // A child that ignores its parents has been released by a person already.
            let Some(mut child) = self.unfinished(&child_id).filter(|child| !child.ignores_parents).cloned()
            else {
                continue;
            };
            child.abandoned_parent_ids.push(parent_id.to_owned());
            self.place_again(&mut child);
            let reason = format!("its parent {parent_id} will not be done");
            self.record(&mut child, Happened::Moved(TaskMoved { reason }));
        }
    }

    /// Lifts the holds that a parent caused by being abandoned, now that it has been reopened.
    pub fn release_children(&mut self, parent_id: &str) {
        for child_id in self.children(parent_id) {
            let lacks_it = |child: &&Task| child.abandoned_parent_ids.iter().any(|id| id == parent_id);
            let Some(mut child) = self.unfinished(&child_id).filter(lacks_it).cloned() else { continue };
            child.abandoned_parent_ids.retain(|id| id != parent_id);
            self.place_again(&mut child);
            let reason = format!("its parent {parent_id} was reopened");
            self.record(&mut child, Happened::Moved(TaskMoved { reason }));
        }
    }
}
