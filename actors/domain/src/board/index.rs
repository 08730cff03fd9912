//! The indexes over a board's unfinished tasks. They are derived from its tasks and leases, and not stored.

use std::{cmp::Reverse, ops::Bound, sync::Arc};

use imbl::{OrdMap, OrdSet};
use runstead_proto::{
    time::{Micros, micros},
    v1::{Task, TaskStatus},
};

use super::{BoardState, queue::QueueKey, records};

/// A task's place in its column: highest priority first, then oldest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub struct Rank {
    pub priority: Reverse<i64>,
    pub created: Micros,
    pub created_seq: u64,
}

impl Rank {
    const FIRST: Self = Self { priority: Reverse(i64::MAX), created: Micros::MIN, created_seq: 0 };

    pub fn of(task: &Task) -> Self {
        Self {
            priority: Reverse(task.priority),
            created: micros(task.created_at),
            created_seq: records(task).created,
        }
    }
}

/// A task's place in the inbox: since when it has waited, and its id.
pub type WaitingSince = (Micros, Arc<str>);

#[derive(Clone, Default, PartialEq, Debug)]
pub(super) struct Index {
    /// The tasks of each status.
    columns: OrdMap<TaskStatus, OrdMap<Rank, Arc<Task>>>,
    /// The tasks that could start now, in one queue for each set of tasks that the same workers would take.
    pub queues: OrdMap<QueueKey, OrdMap<Rank, Arc<Task>>>,
    /// The ids of the unfinished children of each parent. The parent itself may be finished.
    pub children: OrdMap<Arc<str>, OrdMap<Arc<str>, ()>>,
    /// Each task's next start time, end of back-off or deadline.
    pub timers: OrdSet<(Micros, Arc<str>)>,
    /// The tasks that are held or in review, and so may be waiting for a person.
    waiting: OrdSet<WaitingSince>,
}

impl Index {
    pub fn count(&self, status: TaskStatus) -> u64 {
        self.columns.get(&status).map_or(0, OrdMap::len) as u64
    }
}

fn insert<G: Ord + Clone, K: Ord + Clone, V: Clone>(
    groups: &mut OrdMap<G, OrdMap<K, V>>,
    group: G,
    key: K,
    value: V,
) {
    groups.entry(group).or_default().insert(key, value);
}

/// Removes a group along with its last member, so that equal boards have equal indexes.
fn remove<G: Ord + Clone, K: Ord + Clone, V: Clone>(
    groups: &mut OrdMap<G, OrdMap<K, V>>,
    group: &G,
    key: &K,
) {
    if groups.get_mut(group).is_some_and(|members| members.remove(key).is_some() && members.is_empty()) {
        groups.remove(group);
    }
}

fn next_timer(task: &Task) -> Option<Micros> {
    [task.start_at, task.retry_at, task.deadline].into_iter().flatten().map(|time| micros(Some(time))).min()
}

fn waiting_since(task: &Task) -> Option<Micros> {
    match task.status() {
        TaskStatus::Blocked | TaskStatus::Triage => task.hold.as_ref().map(|hold| micros(hold.since)),
        TaskStatus::Review => task.review.as_ref().map(|review| micros(review.requested_at)),
        _ => None,
    }
}

fn awaits_worker(task: &Task) -> bool {
    matches!(task.status(), TaskStatus::Ready | TaskStatus::Review) && task.retry_at.is_none()
}

impl BoardState {
    /// Inserts or replaces the task with this id, or with `None` removes it, and updates every index. The
    /// task's lease must be up to date already, because a task that has a lease is not queued.
    pub(super) fn put(&mut self, id: &str, task: Option<Arc<Task>>) {
        let id: Arc<str> = self.tasks.get_key_value(id).map_or_else(|| id.into(), |(id, _)| id.clone());
        let old = match &task {
            Some(task) => self.tasks.insert(id.clone(), task.clone()),
            None => self.tasks.remove(&id),
        };
        let can_start = task.as_ref().is_some_and(|task| self.can_start(task));
        let index = &mut self.index;
        let old_parents = old.as_ref().map_or(&[][..], |task| &task.parent_ids);
        let parents = task.as_ref().map_or(&[][..], |task| &task.parent_ids);
        if old_parents != parents {
            for parent in old_parents {
                remove(&mut index.children, &parent.as_str().into(), &id);
            }
            for parent in parents {
                insert(&mut index.children, parent.as_str().into(), id.clone(), ());
            }
        }
        if let Some(old) = old {
            remove(&mut index.columns, &old.status(), &Rank::of(&old));
            if awaits_worker(&old) {
                remove(&mut index.queues, &QueueKey::of(&old), &Rank::of(&old));
            }
            if let Some(time) = next_timer(&old) {
                index.timers.remove(&(time, id.clone()));
            }
            if let Some(time) = waiting_since(&old) {
                index.waiting.remove(&(time, id.clone()));
            }
        }
        if let Some(task) = task {
            if let Some(time) = next_timer(&task) {
                index.timers.insert((time, id.clone()));
            }
            if let Some(time) = waiting_since(&task) {
                index.waiting.insert((time, id));
            }
            if can_start {
                insert(&mut index.queues, QueueKey::of(&task), Rank::of(&task), task.clone());
            }
            insert(&mut index.columns, task.status(), Rank::of(&task), task);
        }
    }

    pub(super) fn can_start(&self, task: &Task) -> bool {
        awaits_worker(task) && self.lease_of(task).is_none()
    }

    /// The unfinished tasks with this status, in the order of dispatch.
    pub fn column(&self, status: TaskStatus, after: Option<Rank>) -> impl Iterator<Item = &Arc<Task>> {
        let start = after.map_or(Bound::Included(Rank::FIRST), Bound::Excluded);
        let column = self.index.columns.get(&status);
        column
            .into_iter()
            .flat_map(move |column| column.range((start, Bound::Unbounded)))
            .map(|(_, task)| task)
    }

    /// The tasks that wait for a person, oldest first.
    pub fn inbox(&self, from: WaitingSince) -> impl Iterator<Item = (&WaitingSince, &Arc<Task>)> {
        let waiting =
            self.index.waiting.range(from..).filter_map(|place| Some((place, self.tasks.get(&place.1)?)));
        waiting.filter(|(_, task)| self.awaits_person(task))
    }

    /// Whether the task is held, or is in a review that no worker will be given.
    pub fn awaits_person(&self, task: &Task) -> bool {
        waiting_since(task).is_some()
            && (task.hold.is_some() || self.profile_for(&QueueKey::of(task)).is_none())
    }
}
