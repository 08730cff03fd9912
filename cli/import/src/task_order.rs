//! Orders tasks so that each comes after its parents, which is the order in which a board accepts them.
//!
//! A library's topological sort would refuse a graph with a cycle. An import must instead leave out just the
//! link that closes each cycle, name it, and otherwise keep the order of the source.

use std::collections::{HashMap, HashSet};

/// A dependency in the source: the child waits for the parent.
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
    /// The parents that the search has not looked at, with the next one last.
    remaining_parents: Vec<String>,
}

impl Visit {
    fn new(id: String, mut parents: Vec<String>) -> Self {
        // The search pops parents off the end, and must meet them in the order of the source.
        parents.reverse();
        Self { task: OrderedTask { id, parent_ids: Vec::new() }, remaining_parents: parents }
    }
}

/// Returns the tasks, each after its parents. A link that would close a cycle, or whose parent or child is
/// missing, is left out and passed to `on_dropped` with the reason.
pub fn parents_first(
    ids: &[String],
    links: Vec<Link>,
    mut on_dropped: impl FnMut(Link, &str),
) -> Vec<OrderedTask> {
    // The parents of each task that the search has not reached yet.
    let mut unvisited: HashMap<&str, Vec<String>> = ids.iter().map(|id| (id.as_str(), Vec::new())).collect();
    for link in links {
        let has_parent = unvisited.contains_key(link.parent_id.as_str());
        match unvisited.get_mut(link.child_id.as_str()) {
            Some(parents) if has_parent => parents.push(link.parent_id),
            Some(_) => on_dropped(link, "the parent is missing"),
            None if has_parent => on_dropped(link, "the child is missing"),
            None => on_dropped(link, "both the parent and the child are missing"),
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
                // The parent was reached and is not finished, so it is on the path, and itself waits for this
                // task.
                on_dropped(Link { parent_id, child_id: visit.task.id.clone() }, "it closes a cycle");
            }
            path.push(visit);
        }
    }
    ordered
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dangling_links_are_reported_in_the_order_of_the_source_and_name_the_missing_task() {
        let ids = ["child", "first", "second"].map(str::to_owned);
        let pairs =
            [("gone", "child"), ("first", "child"), ("first", "gone"), ("second", "child"), ("gone", "lost")];
        let links =
            pairs.map(|(parent, child)| Link { parent_id: parent.to_owned(), child_id: child.to_owned() });
        let mut reasons = Vec::new();

        let ordered = parents_first(&ids, Vec::from(links), |_, reason| reasons.push(reason.to_owned()));

        assert_eq!(
            reasons,
            ["the parent is missing", "the child is missing", "both the parent and the child are missing"]
        );
        let ordered_ids: Vec<_> = ordered.iter().map(|task| task.id.as_str()).collect();
        assert_eq!(ordered_ids, ["first", "second", "child"]);
        assert_eq!(ordered[2].parent_ids, ["first", "second"]);
    }
}
