//! Orders tasks so that each comes after its parents, which is the order in which a board accepts them.
//!
//! A library's topological sort would refuse a graph with a cycle. An import must instead leave out just the
//! link that closes each cycle, name it, and otherwise keep the order of the source.

use std::collections::{HashMap, HashSet};

pub struct Link {
    pub parent_id: String,
    pub child_id: String,
}

pub struct OrderedTask {
    pub id: String,
    /// The parents whose links were kept.
    pub parent_ids: Vec<String>,
}

/// A task on the path of the depth-first search.
struct Visit {
    task: OrderedTask,
    /// The parents that have yet to be looked at, with the next one last.
    remaining_parents: Vec<String>,
}

impl Visit {
    fn new(id: String, remaining_parents: Vec<String>) -> Self {
        Self { task: OrderedTask { id, parent_ids: Vec::new() }, remaining_parents }
    }
}

/// Gives the tasks, each after its parents. A link that would close a cycle, or whose task is missing, is
/// left out and given to `on_dropped` with the reason.
pub fn parents_first(
    ids: &[String],
    links: Vec<Link>,
    mut on_dropped: impl FnMut(Link, &str),
) -> Vec<OrderedTask> {
    // The parents of each task that the search has not reached yet.
    let mut unvisited: HashMap<&str, Vec<String>> = ids.iter().map(|id| (id.as_str(), Vec::new())).collect();
    for link in links.into_iter().rev() {
        if unvisited.contains_key(link.parent_id.as_str())
            && let Some(parents) = unvisited.get_mut(link.child_id.as_str())
        {
            parents.push(link.parent_id);
        } else {
            on_dropped(link, "one of the two is missing");
        }
    }
    let mut ordered = Vec::new();
    let mut finished = HashSet::new();
    for id in ids {
        let Some(parents) = unvisited.remove(id.as_str()) else { continue };
        // The path is a list and not the call stack, because a chain of tasks can be very long.
        let mut path = vec![Visit::new(id.clone(), parents)];
        while let Some(mut visit) = path.pop() {
            let Some(parent_id) = visit.remaining_parents.pop() else {
                finished.insert(visit.task.id.clone());
                ordered.push(visit.task);
                continue;
            };
            if let Some(grandparents) = unvisited.remove(parent_id.as_str()) {
                visit.task.parent_ids.push(parent_id.clone());
                path.push(visit);
                path.push(Visit::new(parent_id, grandparents));
                continue;
            }
            if finished.contains(&parent_id) {
                visit.task.parent_ids.push(parent_id);
            } else {
                // A task that was reached and is not finished is on the path.
                on_dropped(Link { parent_id, child_id: visit.task.id.clone() }, "it closes a cycle");
            }
            path.push(visit);
        }
    }
    ordered
}
