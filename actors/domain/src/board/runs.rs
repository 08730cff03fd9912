//! Starting and ending runs. A run is one attempt at a task, and has a lease that its worker must renew. This
//! file ends a run when its worker reports a verdict or is lost, or when the run exceeds its time limit.

use runstead_proto::{
    Result,
    blob::sha256,
    limits::{KIB, REMARK_BYTES, TASK_TEXT_BYTES},
    prefix, suffix,
    time::{Micros, Timestamp, micros, timestamp},
    v1::{board_event::Kind as Happened, *},
};

use super::{
    Assignment, Draft, is_open,
    moves::Ending,
    queue::{Capacity, QueueKey, suits},
    table::Move,
};
use crate::{
    RunScope,
    settings::{DEFAULT_PROFILE, Setting},
    validate, wrong_state,
};

const STDERR_BYTES: usize = 4 * KIB;
const SESSION_ID_DIGITS: usize = 20;
/// The longest lease on a session's turn. It is short because a person is waiting, and because the next
/// agent loses little by taking the turn over.
const TURN_LEASE_MS: u32 = 15_000;
/// The most timers that one command handles. The next command takes the rest.
const TIMERS_PER_COMMIT: usize = 1000;

/// The id of the session that holds a run's output.
pub fn session_id(board_id: &str, task_id: &str, lease_id: u64) -> String {
    sha256(format!("{board_id}/{task_id}/{lease_id}").as_bytes())[..SESSION_ID_DIGITS].to_owned()
}

/// The end of a run whose task another stream owns. The owner judges the outcome, so the whole verdict
/// is kept. An agent's answer comes last in its output, so a result that is too long loses its start.
fn owned_ending(verdict: Verdict, error: String) -> Ending {
    let outcome = match verdict.outcome() {
        RunOutcome::Unspecified => RunOutcome::Failed,
        outcome => outcome,
    };
    let Verdict { handoff, exit_code, mut report, .. } = verdict;
    if let Some(report) = &mut report {
        report.stderr_tail = suffix(&report.stderr_tail, STDERR_BYTES).to_owned();
    }
    let ending = Ending::because(outcome, error);
    let result = suffix(&handoff.unwrap_or_default().result, TASK_TEXT_BYTES).to_owned();
    Ending { run: Run { exit_code, report, ..ending.run }, result, ..ending }
}

impl Draft<'_> {
    /// Counts a new run of the task, and returns the run. Its profile is the assignee from before this move.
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

    /// Opens a run and its lease, which is the only way into `running`. `holder` has the worker's id and
    /// the lease's length.
    fn claim(&mut self, task: &mut Task, profile: &str, worker: String, holder: Lease) -> Lease {
        let id = self.next_seq();
        let from = task.status();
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
        task.retry_at = None;
        task.deadline = Some(timestamp(self.context.now + cap_micros));
        let lease = Lease { id, task_id: task.id.clone(), run: Some(run), ..holder };
        self.record(task, Happened::Claimed(lease.clone()));
        self.renews.push(id);
        lease
    }

    /// Starts a run for each assignment that is still possible.
    pub fn assign(&mut self, assignments: Vec<Assignment>) -> Result<()> {
        let mut capacity = Capacity::of(self.state);
        let lease_ms = self.context.settings.duration_ms(Setting::WORKER_LEASE);
        for Assignment { task_id, worker } in assignments {
            let Some(mut task) = self.unfinished(&task_id).filter(|task| self.state.can_start(task)).cloned()
            else {
                continue;
            };
            let queue = QueueKey::of(&task);
            let Some(profile) = self.state.profile_for(&queue) else { continue };
            if !suits(&task, &self.board.id, profile, &worker) || !capacity.take(profile) {
                continue;
            }
            let lease_ms = if task.kind() == TaskKind::Turn { lease_ms.min(TURN_LEASE_MS) } else { lease_ms };
            let holder = Lease { worker_id: worker.id.clone(), lease_ms, ..Lease::default() };
            self.claim(&mut task, profile, worker.name.clone(), holder);
        }
        Ok(())
    }

    /// Starts a run for a caller that is not a connected worker. The caller keeps the lease with heartbeats.
    pub fn claim_by_hand(&mut self, request: &ClaimTaskRequest) -> Result<ClaimTaskResponse> {
        let mut task = self.task_for(&request.task_id, Move::Claim)?;
        super::require_active(&self.board)?;
        let default_ms = self.context.settings.duration_ms(Setting::CLAIM_LEASE);
        let lease_ms = validate::duration_ms("lease_ms", request.lease_ms, default_ms)?;
        let named = [&task.assignee, &self.board.default_assignee].into_iter().find(|name| !name.is_empty());
        let profile = named.map_or(DEFAULT_PROFILE, String::as_str).to_owned();
        let id = &task.id;
        let is_backing_off = task.retry_at.is_some() && !self.is_by_person();
        if self.state.lease_of(&task).is_some() || is_backing_off || !Capacity::of(self.state).take(&profile)
        {
            return Err(wrong_state(format!("{id} cannot start yet; `runstead task why {id}` says why")));
        }
        let worker = self.context.caller.author.name.clone();
        let lease = self.claim(&mut task, &profile, worker, Lease { lease_ms, ..Lease::default() });
        Ok(ClaimTaskResponse { task: Some(task), lease: Some(lease), ..Default::default() })
    }

    /// Records a run's progress note, if it has one. [`Self::execute`] has renewed the lease already, as it
    /// does for every command from a run.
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

    /// Takes a worker's verdict on a run that has stopped, and frees the lease. The run's process has exited
    /// and cannot correct its verdict, so an invalid handoff fails the run and does not refuse the command. A
    /// verdict on a run that is already over changes no status.
    pub fn finish(&mut self, run: &RunScope, mut verdict: Verdict) -> Result<VerdictTaken> {
        let kept_folder = verdict.kept_folder.take();
        let left_files = std::mem::take(&mut verdict.left_files);
        let lease = self.state.lease_by_id(run.lease_id).filter(|lease| lease.task_id == run.task.id);
        self.frees_lease = true;
        let Some(mut task) = self.find(&run.task.id).map(|task| task.into_owned()) else {
            // The task was deleted while its worker was stopping.
            if let Some(lease) = lease {
                self.record_without_task(Happened::LeaseReleased(lease.id));
            }
            return Ok(VerdictTaken::default());
        };
        if let Some(lease) = lease {
            if is_open(lease) {
                task = self.take_verdict(task, verdict)?;
            } else {
                self.record_without_task(Happened::LeaseReleased(lease.id));
            }
            if let Some(folder) = kept_folder {
                self.keep_leftovers(&mut task, folder, left_files);
            }
        }
        Ok(VerdictTaken { run_token: String::new(), status: task.status })
    }

    fn take_verdict(&mut self, mut task: Task, verdict: Verdict) -> Result<Task> {
        let error = prefix(&verdict.error, REMARK_BYTES).to_owned();
        if task.is_owned() {
            return self.record_move(task, owned_ending(verdict, error));
        }
        let mut ending = match verdict.outcome() {
            RunOutcome::Completed if self.waits_for_parents(&task) => {
                Ending::because(RunOutcome::Blocked, "it gained a parent that is not finished".to_owned())
            }
            RunOutcome::Completed if task.is_in_review() => {
                return self.leave_review_to_person(task, verdict);
            }
            RunOutcome::Completed => {
                match self.take_handoff(&mut task, Move::Complete, verdict.handoff.unwrap_or_default()) {
                    Ok(mut ending) => {
                        ending.run.exit_code = verdict.exit_code;
                        return self.mark_done(task, ending);
                    }
                    Err(refusal) => Ending::because(RunOutcome::Failed, refusal.message),
                }
            }
            outcome @ (RunOutcome::SpawnFailed
            | RunOutcome::ProtocolViolation
            | RunOutcome::RateLimited
            | RunOutcome::Released) => Ending::because(outcome, error),
            _ => Ending::because(RunOutcome::Failed, error),
        };
        ending.run.exit_code = verdict.exit_code;
        self.end_unfinished_run(task, ending)
    }

    /// Ends a run that did not finish its task. An outcome that is no fault of the run, such as a lost
    /// worker, requeues the task without counting a failed attempt.
    fn end_unfinished_run(&mut self, mut task: Task, ending: Ending) -> Result<Task> {
        match ending.run.outcome() {
            RunOutcome::RateLimited => self.requeue(&mut task, self.board.rate_limit_pause_ms),
            RunOutcome::Crashed | RunOutcome::Stale | RunOutcome::Released | RunOutcome::Blocked => {
                self.requeue(&mut task, 0)
            }
            _ => self.fail_attempt(&mut task, &ending.run.error),
        }
        self.record_move(task, ending)
    }

    /// Ends a lease whose holder is gone, and its run if that is still under way.
    fn end_lease(&mut self, lease: &Lease, outcome: RunOutcome, reason: String) -> Result<()> {
        self.frees_lease = true;
        match self.unfinished(&lease.task_id) {
            Some(task) if is_open(lease) => {
                self.end_unfinished_run(task.clone(), Ending::because(outcome, reason))?;
            }
            _ => self.record_without_task(Happened::LeaseReleased(lease.id)),
        }
        Ok(())
    }

    /// Ends every lease of a worker that the gateway has lost.
    pub fn abandon(&mut self, worker_id: &str) -> Result<()> {
        for lease in self.state.leases().filter(|lease| lease.worker_id == worker_id) {
            self.end_lease(lease, RunOutcome::Crashed, "its worker vanished".to_owned())?;
        }
        Ok(())
    }

    pub fn expire(&mut self, lease_id: u64) -> Result<()> {
        let Some(lease) = self.state.lease_by_id(lease_id) else { return Ok(()) };
        self.end_lease(lease, RunOutcome::Stale, format!("its holder was silent for {} ms", lease.lease_ms))
    }

    /// Handles the runtime caps, back-offs and start times that have passed.
    pub fn wake(&mut self) -> Result<()> {
        let state = self.state;
        let now = self.context.now;
        let has_passed = |time: &mut Timestamp| micros(Some(*time)) <= now;
        let due = state.index.timers.iter().take_while(|(time, _)| *time <= now).take(TIMERS_PER_COMMIT);
        for mut task in due.filter_map(|(_, id)| state.task(id)).map(|task| Task::clone(task)) {
            if task.deadline.take_if(has_passed).is_some() {
                self.end_unfinished_run(
                    task,
                    Ending::because(RunOutcome::TimedOut, "it outlasted its runtime cap".to_owned()),
                )?;
                continue;
            }
            task.retry_at.take_if(has_passed);
            let has_started = task.start_at.take_if(has_passed).is_some();
            if task.status() == TaskStatus::Scheduled && task.hold.is_none() {
                self.place(&mut task);
            }
            let reason = if has_started { "its start time has come" } else { "its back-off is over" };
            self.record(&mut task, Happened::Moved(TaskMoved { reason: reason.to_owned() }));
        }
        Ok(())
    }
}
