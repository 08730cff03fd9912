//! Matching the tasks that could start with the workers that would take them. Each worker has an offer, which
//! lists the profiles, boards, kinds of task, programs and folders that it accepts.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, HashMap},
    path::Path,
    sync::Arc,
};

use borsh::{BorshDeserialize, BorshSerialize};
use runstead_proto::{Result, StreamName, home_board, v1::*};

use super::{
    BoardState,
    create::{PathKind, check_path},
};
use crate::{
    Caller,
    settings::{DEFAULT_PROFILE, Settings},
    validate,
};

const OFFER_ENTRIES: usize = 256;

/// Names a queue: all that decides which workers would take a task, except its workspace's path. Each
/// task may have another path, and dispatch visits every queue, so paths would make it slow.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub(super) struct QueueKey {
    pub is_review: bool,
    needs_person: bool,
    pub assignee: String,
    kind: TaskKind,
    /// The program of a probe, which is a task that runs a command in place of an agent.
    pub program: Option<String>,
    has_path: bool,
}

/// The path of the task's workspace, which is empty for a scratch workspace.
pub(super) fn path_of(task: &Task) -> &str {
    task.setup.as_ref().map_or("", |setup| &setup.workspace_path)
}

fn allows_path(worker: &Worker, task: &Task) -> bool {
    let mut roots = worker.offer.iter().flat_map(|offer| &offer.roots);
    path_of(task).is_empty() || roots.any(|root| Path::new(path_of(task)).starts_with(root))
}

/// Whether the worker would take the task, as this profile.
pub(super) fn suits(task: &Task, board_id: &str, profile: &str, worker: &Worker) -> bool {
    QueueKey::of(task).may_suit(board_id, profile, worker) && allows_path(worker, task)
}

impl QueueKey {
    pub fn of(task: &Task) -> Self {
        Self {
            is_review: task.is_in_review(),
            needs_person: task.needs_persons_review(),
            assignee: task.assignee.clone(),
            kind: task.kind(),
            program: task.setup.as_ref().and_then(|setup| setup.command.first().cloned()),
            has_path: !path_of(task).is_empty(),
        }
    }

    /// Whether the worker would take this queue's tasks, provided that it allows their paths.
    fn may_suit(&self, board_id: &str, profile: &str, worker: &Worker) -> bool {
        let Some(offer) = &worker.offer else { return false };
        offer.profiles.iter().any(|own| own == profile)
            && (offer.boards.is_empty() || offer.boards.iter().any(|own| own == home_board(board_id)))
            && offer.kinds().any(|own| own == self.kind)
            && self.program.as_ref().is_none_or(|program| offer.programs.contains(program))
            && !(self.has_path && offer.roots.is_empty())
    }
}

/// A worker's offer with its defaults filled in, if its token allows it.
pub fn checked_offer(mut offer: Offer, caller: &Caller, settings: &Settings) -> Result<Offer> {
    for list in [&offer.profiles, &offer.programs, &offer.roots, &offer.boards] {
        validate::count("entries in a list of the offer", list.len(), OFFER_ENTRIES)?;
        for entry in list {
            validate::filled("an entry of the offer", entry, validate::LABEL_BYTES)?;
        }
    }
    offer.kinds.sort_unstable();
    offer.kinds.dedup();
    for kind in &offer.kinds {
        validate::known::<TaskKind>("kind of task", *kind)?;
    }
    for root in &offer.roots {
        check_path("a root", root, PathKind::Absolute)?;
    }
    for name in &offer.profiles {
        settings.profile(caller, name)?;
    }
    for id in &offer.boards {
        StreamName::board(id)?;
        super::require_ordinary(id)?;
        if !caller.sees_board(id) {
            return Err(Error::not_found("board", id));
        }
    }
    if offer.kinds.is_empty() {
        offer.push_kinds(TaskKind::Card);
    }
    if offer.profiles.is_empty() {
        offer.profiles = if caller.profiles().is_empty() {
            vec![DEFAULT_PROFILE.to_owned()]
        } else {
            caller.profiles().into()
        };
    }
    if offer.boards.is_empty() {
        offer.boards = caller.boards().into();
    }
    Ok(offer)
}

/// A worker with slots to fill.
pub struct Vacancy {
    pub worker: Arc<Worker>,
    pub free_slots: usize,
}

/// A task, and the worker that is to run it.
#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub struct Assignment {
    pub task_id: String,
    pub worker: Arc<Worker>,
}

/// How many more runs a board's caps allow.
pub(super) struct Capacity {
    /// What is left of the cap on the whole board.
    left: usize,
    per_profile: usize,
    /// The runs of each profile.
    used: HashMap<String, usize>,
}

impl Capacity {
    pub fn of(state: &BoardState) -> Self {
        // A cap of 0 means that there is none.
        let cap = |cap: u32| if cap == 0 { usize::MAX } else { cap as usize };
        let board = state.board.as_ref();
        let total = cap(board.map_or(0, |board| board.max_running));
        let per_profile = cap(board.map_or(0, |board| board.max_running_per_profile));
        let mut used = HashMap::new();
        if per_profile != usize::MAX {
            for run in state.leases().filter_map(|lease| lease.run.as_ref()) {
                *used.entry(run.profile.clone()).or_default() += 1;
            }
        }
        Self { left: total.saturating_sub(state.leases.len()), per_profile, used }
    }

    pub fn is_full(&self) -> bool {
        self.left == 0
    }

    /// Counts one more run of this profile if the caps allow it, and returns whether it was counted.
    pub fn take(&mut self, profile: &str) -> bool {
        let used = self.used.entry(profile.to_owned()).or_default();
        let has_room = self.left > 0 && *used < self.per_profile;
        if has_room {
            self.left -= 1;
            *used += 1;
        }
        has_room
    }
}

impl BoardState {
    /// The profile that would run this queue's tasks, or `None` if they are not to go to any worker.
    pub(super) fn profile_for<'a>(&'a self, queue: &'a QueueKey) -> Option<&'a str> {
        let board = self.board.as_ref()?;
        if board.archived || queue.needs_person || (queue.is_review && board.manual_review) {
            return None;
        }
        [&queue.assignee, &board.default_assignee]
            .into_iter()
            .map(String::as_str)
            .find(|name| !name.is_empty())
    }

    /// Whether a dispatcher has anything to do here.
    pub fn has_work(&self) -> bool {
        !self.leases.is_empty() || self.index.queues.keys().any(|queue| self.profile_for(queue).is_some())
    }

    /// Chooses tasks for the free slots: ready tasks before reviews, then by priority and age. Each goes
    /// to the worker with the most free slots among those that would take it.
    pub fn plan(&self, vacancies: &mut [Vacancy]) -> Vec<Assignment> {
        let Some(board) = &self.board else { return Vec::new() };
        let mut capacity = Capacity::of(self);
        // For each queue: its profile, the indexes of the vacancies that suit it, and its remaining tasks.
        let mut queues = Vec::new();
        // The queues are merged through a heap, which has the rank of each one's next task and its index.
        let mut heads = BinaryHeap::new();
        for (queue, tasks) in &self.index.queues {
            let Some(profile) = self.profile_for(queue) else { continue };
            let takers: Vec<_> = (0..vacancies.len())
                .filter(|index| queue.may_suit(&board.id, profile, &vacancies[*index].worker))
                .collect();
            let mut tasks = tasks.iter().peekable();
            if let Some((rank, _)) = tasks.peek() {
                heads.push(Reverse((queue.is_review, **rank, queues.len())));
            }
            queues.push((profile, takers, tasks));
        }
        let mut assignments = Vec::new();
        // A queue that has no free worker, or whose profile is at its cap, is not put back on the heap.
        while let Some(Reverse((is_review, _, queue_index))) = heads.pop() {
            let (profile, takers, tasks) = &mut queues[queue_index];
            takers.retain(|index| vacancies[*index].free_slots > 0);
            if takers.is_empty() {
                continue;
            }
            let Some((_, task)) = tasks.next() else { continue };
            let allowed = takers.iter().copied().filter(|index| allows_path(&vacancies[*index].worker, task));
            if let Some(freest) = allowed.max_by_key(|index| vacancies[*index].free_slots) {
                if !capacity.take(profile) {
                    continue;
                }
                let vacancy = &mut vacancies[freest];
                vacancy.free_slots -= 1;
                assignments.push(Assignment { task_id: task.id.clone(), worker: vacancy.worker.clone() });
            }
            if let Some((rank, _)) = tasks.peek() {
                heads.push(Reverse((is_review, **rank, queue_index)));
            }
        }
        assignments
    }
}
