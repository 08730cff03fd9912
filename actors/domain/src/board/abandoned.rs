//! Parents that are archived or deleted before they are done. Their children lack the work that they
//! need, so only a person can let them start.

use runstead_proto::v1::{board_event::Kind as Happened, *};

use super::Draft;

const NAMED_PARENTS: usize = 10;

pub(super) fn is_held_for_parents(task: &Task) -> bool {
    task.hold.as_ref().is_some_and(|hold| hold.kind() == BlockKind::AbandonedParent)
}

/// For a person who releases the task knowing what it lacks.
pub(super) fn do_without_parents(task: &mut Task) {
    if is_held_for_parents(task) {
        task.abandoned_parent_ids.clear();
    }
}

impl Draft<'_> {
    pub fn abandoned_among(&self, parent_ids: &[String]) -> Vec<String> {
        let is_abandoned = |id: &&String| self.find(id).is_some_and(|parent| parent.abandoned);
        parent_ids.iter().filter(is_abandoned).cloned().collect()
    }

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
        // A new hold would be a new item in the inbox.
        if is_held_for_parents(task) && task.hold.as_ref().is_some_and(|hold| hold.reason == reason) {
            return;
        }
        self.put_on_persons_hold(task, BlockKind::AbandonedParent, reason);
    }

    /// For a parent that has just been abandoned, or is about to be deleted unfinished.
    pub fn tell_children_of_abandonment(&mut self, parent_id: &str) {
        for child_id in self.children(parent_id) {
            // A person has sent such a child past its parents already.
            let Some(mut child) = self.unfinished(&child_id).filter(|child| !child.ignores_parents).cloned()
            else {
                continue;
            };
            child.abandoned_parent_ids.push(parent_id.to_owned());
            self.regate(&mut child);
            let reason = format!("its parent {parent_id} will not be done");
            self.record(&mut child, Happened::Moved(TaskMoved { reason }));
        }
    }

    /// For a parent that has just been reopened.
    pub fn tell_children_of_return(&mut self, parent_id: &str) {
        for child_id in self.children(parent_id) {
            let lacks_it = |child: &&Task| child.abandoned_parent_ids.iter().any(|id| id == parent_id);
            let Some(mut child) = self.unfinished(&child_id).filter(lacks_it).cloned() else { continue };
            child.abandoned_parent_ids.retain(|id| id != parent_id);
            self.regate(&mut child);
            let reason = format!("its parent {parent_id} was reopened");
            self.record(&mut child, Happened::Moved(TaskMoved { reason }));
        }
    }
}
