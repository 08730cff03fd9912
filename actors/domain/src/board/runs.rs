//! Opening runs, and closing those whose holders stop, vanish or overrun.

use runstead_proto::{
    Result,
    blob::sha256,
    limits::{KIB, REMARK_BYTES, TASK_TEXT_BYTES},
    prefix, suffix,
    time::{Micros, Timestamp, micros, timestamp},
    v1::{board_event::Kind as Happened, *},
};

use super::{
    Draft, Placement, is_open,
    moves::Ending,
    queue::{Lane, Room, suits},
    table::Move,
};
use crate::{
    RunScope,
    settings::{DEFAULT_PROFILE, Setting},
    validate, wrong_state,
};

const STDERR_BYTES: usize = 4 * KIB;
const SESSION_ID_DIGITS: usize = 20;
/// A person is waiting, and the next agent loses little by taking a turn over.
const TURN_LEASE_MS: u32 = 15_000;
/// More follow in the next commit.
const TIMERS_PER_COMMIT: usize = 1000;

/// The id of the session that holds a run's output.
pub fn session_id(board_id: &str, task_id: &str, lease_id: u64) -> String {
    sha256(format!("{board_id}/{task_id}/{lease_id}").as_bytes())[..SESSION_ID_DIGITS].to_owned()
}

/// The owner judges what came of the run, so all of it is kept. An answer comes last, so a result
/// that is too long loses its start.
fn owned_ending(verdict: Verdict, error: String) -> Ending {
    let (outcome, Verdict { handoff, exit_code, mut report, .. }) = (verdict.outcome(), verdict);
    report
        .iter_mut()
        .for_each(|report| report.stderr_tail = suffix(&report.stderr_tail, STDERR_BYTES).to_owned());
    let outcome = if outcome == RunOutcome::Unspecified { RunOutcome::Failed } else { outcome };
    let ending = Ending::because(outcome, error);
    let result = suffix(&handoff.unwrap_or_default().result, TASK_TEXT_BYTES).to_owned();
    Ending { run: Run { exit_code, report, ..ending.run }, result, ..ending }
}

impl Draft<'_> {
    pub fn open_run(&self, task: &mut Task, worker: String, from: TaskStatus) -> Run {
        task.run_count = task.run_count.saturating_add(1);
        let profile = self.find(&task.id).map(|before| before.assignee.clone()).unwrap_or_default();
        Run {
            number: task.run_count,
            profile,
            worker,
            is_review: from == TaskStatus::Review,
            started_at: self.now(),
            ..Run::default()
        }
    }

    /// The only way into `running`.
    fn claim(&mut self, task: &mut Task, profile: &str, worker: String, holder: Lease) -> Lease {
        let (id, from) = (self.next_seq(), task.status());
        let has_output = !holder.worker_id.is_empty();
        let run = Run {
            profile: profile.to_owned(),
            session_id: if has_output { session_id(&self.board.id, &task.id, id) } else { String::new() },
            ..self.open_run(task, worker, from)
        };
        let own_cap = task.setup.as_ref().map(|setup| setup.max_runtime_ms).filter(|cap_ms| *cap_ms > 0);
        let cap_micros = Micros::from(own_cap.unwrap_or(self.board.max_runtime_ms)) * 1000;
        profile.clone_into(&mut task.assignee);
        task.set_status(TaskStatus::Running);
        task.started_at = task.started_at.or(self.now());
        (task.retry_at, task.deadline) = (None, Some(timestamp(self.context.now + cap_micros)));
        let lease = Lease { id, task_id: task.id.clone(), run: Some(run), ..holder };
        self.record(task, Happened::Claimed(lease.clone()));
        self.renews.push(id);
        lease
    }

    pub fn assign(&mut self, placements: Vec<Placement>) -> Result<()> {
        let (mut room, lease_ms) =
            (Room::of(self.state), self.context.settings.duration_ms(Setting::WORKER_LEASE));
        for Placement { task_id, worker } in placements {
            let Some(mut task) = self.unfinished(&task_id).filter(|task| self.state.can_start(task)).cloned()
            else {
                continue;
            };
            let lane = Lane::of(&task);
            let is_taken =
                |profile: &&str| suits(&task, &self.board.id, profile, &worker) && room.take(profile);
            if let Some(profile) = self.state.profile_for(&lane).filter(is_taken) {
                let lease_ms =
                    if task.kind() == TaskKind::Turn { lease_ms.min(TURN_LEASE_MS) } else { lease_ms };
                let holder = Lease { worker_id: worker.id.clone(), lease_ms, ..Lease::default() };
                self.claim(&mut task, profile, worker.name.clone(), holder);
            }
        }
        Ok(())
    }

    pub fn claim_by_hand(&mut self, request: &ClaimTaskRequest) -> Result<ClaimTaskResponse> {
        let mut task = self.task_for(&request.task_id, Move::Claim, false)?;
        super::require_active(&self.board)?;
        let default_ms = self.context.settings.duration_ms(Setting::CLAIM_LEASE);
        let lease_ms = validate::duration_ms("lease_ms", request.lease_ms, default_ms)?;
        let named = [&task.assignee, &self.board.default_assignee].into_iter().find(|name| !name.is_empty());
        let profile = named.map_or(DEFAULT_PROFILE, String::as_str).to_owned();
        let id = &task.id;
        let is_backing_off = task.retry_at.is_some() && !self.is_by_person();
        if self.state.lease_of(&task).is_some() || is_backing_off || !Room::of(self.state).take(&profile) {
            return Err(wrong_state(format!("{id} cannot start yet; `runstead task why {id}` says why")));
        }
        let worker = self.context.caller.author.name.clone();
        let lease = self.claim(&mut task, &profile, worker, Lease { lease_ms, ..Lease::default() });
        Ok(ClaimTaskResponse { task: Some(task), lease: Some(lease), ..Default::default() })
    }

    pub fn heartbeat(&mut self, request: HeartbeatTaskRequest) -> Result<()> {
        let mut task = self.task(&request.task_id)?;
        if !self.is_by_own_run(&task) {
            let message = format!("a heartbeat for {} needs the token of its run", task.id);
            return Err(Error::new(Reason::RunTokenRequired, message).with_value(task.id));
        }
        validate::labels([("the note", &request.note)])?;
        if !request.note.is_empty() {
            self.record(&mut task, Happened::Heartbeat(request.note));
        }
        Ok(())
    }

    /// Nothing that a worker says is refused, since it has no second verdict to offer.
    pub fn finish(&mut self, run: &RunScope, mut verdict: Verdict) -> Result<VerdictTaken> {
        let kept_folder = verdict.kept_folder.take();
        let left_files = std::mem::take(&mut verdict.left_files);
        let lease = self.state.lease_by_id(run.lease_id).filter(|lease| lease.task_id == run.task.id);
        let mut task = self.find(&run.task.id).map(|task| task.into_owned());
        self.frees_lease = true;
        match (lease, &mut task) {
            (Some(lease), Some(task)) if is_open(lease) => {
                *task = self.take_verdict(task.clone(), verdict)?
            }
            (Some(lease), _) => self.announce(Happened::LeaseReleased(lease.id)),
            (None, _) => {}
        }
        if let (Some(_), Some(task), Some(folder)) = (lease, &mut task, kept_folder) {
            self.keep_leftovers(task, folder, left_files);
        }
        Ok(VerdictTaken { run_token: String::new(), status: task.map_or(0, |task| task.status) })
    }

    fn take_verdict(&mut self, mut task: Task, verdict: Verdict) -> Result<Task> {
        let (mut outcome, mut error) = (verdict.outcome(), prefix(&verdict.error, REMARK_BYTES).to_owned());
        if task.is_owned() {
            return self.shift(task, owned_ending(verdict, error));
        } else if outcome == RunOutcome::Completed && self.waits_for_parents(&task) {
            (outcome, error) = (RunOutcome::Blocked, "it gained a parent that is not finished".to_owned());
        } else if outcome == RunOutcome::Completed && task.is_in_review() {
            return self.leave_review_to_person(task, verdict);
        } else if outcome == RunOutcome::Completed {
            let handoff = verdict.handoff.unwrap_or_default();
            match self.take_handoff(&mut task, Move::Complete, handoff) {
                Ok(ending) => {
                    return self.mark_done(
                        task,
                        Ending { run: Run { exit_code: verdict.exit_code, ..ending.run }, ..ending },
                    );
                }
                Err(refusal) => (outcome, error) = (RunOutcome::Failed, refusal.message),
            }
        } else if !matches!(
            outcome,
            RunOutcome::SpawnFailed
                | RunOutcome::ProtocolViolation
                | RunOutcome::RateLimited
                | RunOutcome::Released
        ) {
            outcome = RunOutcome::Failed;
        }
        let mut ending = Ending::because(outcome, error);
        ending.run.exit_code = verdict.exit_code;
        self.close(task, ending)
    }

    /// Ends a run that did not finish its task.
    fn close(&mut self, mut task: Task, ending: Ending) -> Result<Task> {
        match ending.run.outcome() {
            RunOutcome::RateLimited => self.requeue(&mut task, self.board.rate_limit_pause_ms),
            RunOutcome::Crashed | RunOutcome::Stale | RunOutcome::Released | RunOutcome::Blocked => {
                self.requeue(&mut task, 0)
            }
            _ => self.fail_attempt(&mut task, &ending.run.error),
        }
        self.shift(task, ending)
    }

    fn take_back(&mut self, lease: &Lease, outcome: RunOutcome, reason: String) -> Result<()> {
        self.frees_lease = true;
        match self.unfinished(&lease.task_id).filter(|_| is_open(lease)) {
            Some(task) => drop(self.close(task.clone(), Ending::because(outcome, reason))?),
            None => self.announce(Happened::LeaseReleased(lease.id)),
        }
        Ok(())
    }

    pub fn abandon(&mut self, worker_id: &str) -> Result<()> {
        let mut own = self.state.leases().filter(|lease| lease.worker_id == worker_id);
        own.try_for_each(|lease| self.take_back(lease, RunOutcome::Crashed, "its worker vanished".to_owned()))
    }

    pub fn expire(&mut self, lease_id: u64) -> Result<()> {
        let Some(lease) = self.state.lease_by_id(lease_id) else { return Ok(()) };
        self.take_back(lease, RunOutcome::Stale, format!("its holder was silent for {} ms", lease.lease_ms))
    }

    pub fn wake(&mut self) -> Result<()> {
        let (state, now) = (self.state, self.context.now);
        let has_passed = |time: &mut Timestamp| micros(Some(*time)) <= now;
        let due = state.index.timers.iter().take_while(|(time, _)| *time <= now).take(TIMERS_PER_COMMIT);
        for mut task in due.filter_map(|(_, id)| state.task(id)).map(|task| Task::clone(task)) {
            if task.deadline.take_if(has_passed).is_some() {
                self.close(
                    task,
                    Ending::because(RunOutcome::TimedOut, "it outlasted its runtime cap".to_owned()),
                )?;
                continue;
            }
            task.retry_at.take_if(has_passed);
            let has_started = task.start_at.take_if(has_passed).is_some();
            if task.status() == TaskStatus::Scheduled && task.hold.is_none() {
                self.gate(&mut task);
            }
            let reason = if has_started { "its start time has come" } else { "its back-off is over" };
            self.record(&mut task, Happened::Moved(TaskMoved { reason: reason.to_owned() }));
        }
        Ok(())
    }
}
