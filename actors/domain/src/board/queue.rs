//! Matching the tasks that could start with the workers that would take them.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, HashMap},
    path::Path,
    sync::Arc,
};

use borsh::{BorshDeserialize, BorshSerialize};
use runstead_proto::{Result, StreamName, home_board, v1::*};

use super::{BoardState, create::check_path};
use crate::{
    Caller,
    settings::{DEFAULT_PROFILE, Settings},
    validate,
};

const OFFER_ENTRIES: usize = 256;

/// What decides which workers would take a task, but for its path: those can all differ, and
/// dispatch looks at every lane.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub(super) struct Lane {
    pub is_review: bool,
    needs_person: bool,
    pub assignee: String,
    kind: TaskKind,
    /// A probe's program.
    pub program: Option<String>,
    has_path: bool,
}

/// Empty for scratch.
pub(super) fn path_of(task: &Task) -> &str {
    task.setup.as_ref().map_or("", |setup| &setup.workspace_path)
}

fn allows_path(worker: &Worker, task: &Task) -> bool {
    let mut roots = worker.offer.iter().flat_map(|offer| &offer.roots);
    path_of(task).is_empty() || roots.any(|root| Path::new(path_of(task)).starts_with(root))
}

/// Whether the worker would take the task, as this profile.
pub(super) fn suits(task: &Task, board_id: &str, profile: &str, worker: &Worker) -> bool {
    Lane::of(task).may_suit(board_id, profile, worker) && allows_path(worker, task)
}

impl Lane {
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
        list.iter()
            .try_for_each(|entry| validate::filled("an entry of the offer", entry, validate::LABEL_BYTES))?;
    }
    offer.kinds.sort_unstable();
    offer.kinds.dedup();
    offer.kinds.iter().try_for_each(|kind| validate::known::<TaskKind>("kind of task", *kind).map(drop))?;
    offer.roots.iter().try_for_each(|root| check_path("a root", root, true))?;
    offer.profiles.iter().try_for_each(|name| settings.profile(caller, name).map(drop))?;
    for id in &offer.boards {
        StreamName::board(id).and_then(|_| super::require_ordinary(id))?;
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

#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub struct Placement {
    pub task_id: String,
    pub worker: Arc<Worker>,
}

/// What a board's caps leave.
pub(super) struct Room {
    left: usize,
    per_profile: usize,
    used: HashMap<String, usize>,
}

impl Room {
    pub fn of(state: &BoardState) -> Self {
        let cap = |pick: fn(&Board) -> u32| {
            state.board.as_ref().map(pick).filter(|cap| *cap > 0).map_or(usize::MAX, |cap| cap as usize)
        };
        let (per_profile, mut used) = (cap(|board| board.max_running_per_profile), HashMap::new());
        if per_profile != usize::MAX {
            for run in state.leases().filter_map(|lease| lease.run.as_ref()) {
                *used.entry(run.profile.clone()).or_default() += 1;
            }
        }
        Self { left: cap(|board| board.max_running).saturating_sub(state.leases.len()), per_profile, used }
    }

    pub fn is_full(&self) -> bool {
        self.left == 0
    }

    pub fn take(&mut self, profile: &str) -> bool {
        let used = self.used.entry(profile.to_owned()).or_default();
        let has_room = self.left > 0 && *used < self.per_profile;
        if has_room {
            (self.left, *used) = (self.left - 1, *used + 1);
        }
        has_room
    }
}

impl BoardState {
    /// The profile that would run these tasks. `None` if no worker is to have them.
    pub(super) fn profile_for<'a>(&'a self, lane: &'a Lane) -> Option<&'a str> {
        let board = self.board.as_ref()?;
        if board.archived || lane.needs_person || (lane.is_review && board.manual_review) {
            return None;
        }
        [&lane.assignee, &board.default_assignee]
            .into_iter()
            .map(String::as_str)
            .find(|name| !name.is_empty())
    }

    /// Whether a dispatcher has anything to do here.
    pub fn has_work(&self) -> bool {
        !self.leases.is_empty() || self.index.queue.keys().any(|lane| self.profile_for(lane).is_some())
    }

    /// Fills vacancies: ready tasks before reviews, then by priority and age, each to the freest worker.
    pub fn plan(&self, vacancies: &mut [Vacancy]) -> Vec<Placement> {
        let (board_id, mut room) = (self.board.as_ref().map_or("", |board| &board.id), Room::of(self));
        let (mut lanes, mut heads, mut placements) = (Vec::new(), BinaryHeap::new(), Vec::new());
        for (lane, tasks) in &self.index.queue {
            let Some(profile) = self.profile_for(lane) else { continue };
            let takers: Vec<_> = (0..vacancies.len())
                .filter(|index| lane.may_suit(board_id, profile, &vacancies[*index].worker))
                .collect();
            let mut tasks = tasks.iter().peekable();
            heads.extend(tasks.peek().map(|(rank, _)| Reverse((lane.is_review, **rank, lanes.len()))));
            lanes.push((profile, takers, tasks));
        }
        while let Some(Reverse((is_review, _, number))) = heads.pop() {
            let (profile, takers, tasks) = &mut lanes[number];
            takers.retain(|index| vacancies[*index].free_slots > 0);
            let Some((_, task)) = tasks.next().filter(|_| !takers.is_empty()) else { continue };
            let allowed = takers.iter().copied().filter(|index| allows_path(&vacancies[*index].worker, task));
            if let Some(freest) = allowed.max_by_key(|index| vacancies[*index].free_slots) {
                if !room.take(profile) {
                    continue;
                }
                vacancies[freest].free_slots -= 1;
                placements
                    .push(Placement { task_id: task.id.clone(), worker: vacancies[freest].worker.clone() });
            }
            heads.extend(tasks.peek().map(|(rank, _)| Reverse((is_review, **rank, number))));
        }
        placements
    }
}
