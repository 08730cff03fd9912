//! The rules for a schedule's commands. A slot is a time at which the schedule is due, and a firing is
//! the start of its action, for a slot or by hand.

use runstead_proto::{
    Result,
    time::{Micros, Timestamp, micros, timestamp},
    v1::{schedule::Timing, schedule_event::Kind as Happened, *},
};

use super::{
    Action, Command, ScheduleState,
    timing::{self, GRACE, SECOND},
};
use crate::{Caller, Context, Decision, origin, validate, wrong_state};

const WAITING_FIRINGS: usize = 100;
/// With `skip_missed`, a late slot still fires within half the time to the next, but never later than this.
const LONGEST_GRACE: Micros = 2 * 3600 * SECOND;

/// What a command does to the schedule's action.
#[derive(Clone, Copy, PartialEq)]
enum ActionChange {
    Kept,
    ReplacedOrRemoved,
}

fn record(decision: &mut Decision, happened: Happened, schedule: Option<Schedule>) {
    emit(decision, ScheduleEvent { kind: Some(happened), schedule, tell: String::new() });
}

fn emit(decision: &mut Decision, event: ScheduleEvent) {
    decision.emit(Event { kind: Some(event::Kind::Schedule(Box::new(event))), text: String::new() });
}

/// Sends a notice to the session that created the schedule, if one did.
fn notify(decision: &mut Decision, schedule: &Schedule, text: &str) {
    if let Some(session) = schedule.origin.as_ref().and_then(origin::listener) {
        let notice = format!("[Runstead] Schedule {} ({}) {text}", schedule.id, schedule.name);
        emit(
            decision,
            ScheduleEvent { kind: Some(Happened::Noticed(notice)), schedule: None, tell: session },
        );
    }
}

/// Sets the schedule's next slot. It is completed if there is none, or if it has fired as often as it may.
fn await_slot(schedule: &mut Schedule, slot: Option<Micros>) {
    let has_firings_left = schedule.repeat == 0 || schedule.fired_count < schedule.repeat;
    schedule.next_at = if has_firings_left { slot.map(timestamp) } else { None };
    let status = if schedule.next_at.is_some() { ScheduleStatus::Active } else { ScheduleStatus::Completed };
    schedule.set_status(status);
}

/// A firing that begins now. Its id is the `seq` of the command's first record.
fn new_firing(slot: Option<Timestamp>, context: &Context) -> Firing {
    Firing { id: context.seq + 1, slot, fired_at: Some(timestamp(context.now)), ..Firing::default() }
}

/// The schedule with these changes made. It keeps its next slot unless its timing has changed.
fn changed(mut schedule: Schedule, changes: ScheduleChanges, now: Micros) -> Result<Schedule> {
    let text = |text: Option<String>| text.map(|text| validate::one_line(&text));
    let mut when = text(changes.when);
    let zone_name = text(changes.time_zone);
    schedule.name = text(changes.name).unwrap_or(schedule.name);
    validate::filled("the name", &schedule.name, validate::LABEL_BYTES)?;
    if let Some(when) = &when {
        validate::labels([("`when`", when)])?;
    }
    let zone = timing::zone(zone_name.as_deref().unwrap_or(&schedule.time_zone))?;
    let zone_name = zone.iana_name().unwrap_or("UTC");
    let is_rezoned = schedule.time_zone != zone_name;
    zone_name.clone_into(&mut schedule.time_zone);
    // When only the time zone changes, a `when` that is a date is parsed again in the new zone. A relative
    // one such as `in 30m` is not, because that would restart its delay.
    let is_date = matches!(schedule.timing, Some(Timing::OnceAt(_)))
        && schedule.when.starts_with(|c: char| c.is_ascii_digit());
    if when.is_none() && is_rezoned && is_date {
        when = Some(schedule.when.clone());
    }
    let old_timing = schedule.timing.clone();
    if let Some(when) = when {
        schedule.timing = Some(timing::parse(&when, &zone, now)?);
        schedule.when = when;
    }
    schedule.repeat = changes.repeat.unwrap_or(schedule.repeat);
    schedule.skip_missed = changes.skip_missed.unwrap_or(schedule.skip_missed);
    schedule.skip_overlap = changes.skip_overlap.unwrap_or(schedule.skip_overlap);
    let is_retimed =
        old_timing != schedule.timing || (is_rezoned && matches!(schedule.timing, Some(Timing::Cron(_))));
    let slot = if schedule.next_at.is_some() && !is_retimed {
        Some(micros(schedule.next_at))
    } else {
        timing::next_slot(&schedule, now)
    };
    let is_paused = changes.paused.unwrap_or(schedule.status() == ScheduleStatus::Paused);
    await_slot(&mut schedule, slot);
    if is_paused && schedule.next_at.is_some() {
        schedule.next_at = None;
        schedule.set_status(ScheduleStatus::Paused);
    }
    Ok(schedule)
}

impl ScheduleState {
    pub(super) fn decision_for(&self, command: Command, context: &Context) -> Result<Decision> {
        self.require_allowed(&command, context)?;
        let mut decision = Decision::default();
        match command {
            Command::Create(changes, action, origin) => return self.create(changes, action, origin, context),
            Command::Update(changes, action) => return self.update(changes, action, context),
            Command::RemoveSchedule(_) => return self.remove(),
            Command::RunSchedule(_) => return self.fire_by_hand(context),
            Command::ReleaseSlot(request) => return self.release_slot(request.skip, context),
            Command::HoldAfterRestore => return self.hold_after_restore(context),
            Command::Wake => self.wake(&mut decision, context),
            Command::CarriedOut(firing) => self.take_outcome(&mut decision, firing),
            Command::Delivered(delivery) => record(&mut decision, Happened::Delivered(delivery), None),
        }
        Ok(decision)
    }

    fn require_allowed(&self, command: &Command, context: &Context) -> Result<()> {
        match command {
            Command::Update(..) | Command::RunSchedule(_) | Command::ReleaseSlot(_)
                if self.schedule.status() == ScheduleStatus::Removed =>
            {
                Err(wrong_state(format!("{} has been removed", context.stream.id())))
            }
            Command::Update(_, None) | Command::RunSchedule(_) | Command::ReleaseSlot(_) => {
                self.require_may_change(context.caller, ActionChange::Kept)
            }
            Command::Update(..) | Command::RemoveSchedule(_) => {
                self.require_may_change(context.caller, ActionChange::ReplacedOrRemoved)
            }
            _ => Ok(()),
        }
    }

    /// A task's run may change only a schedule whose action its own task set. A limited token may replace or
    /// remove another token's action, but not fire or retime it, because the action runs with the other
    /// token's permissions.
    fn require_may_change(&self, caller: &Caller, change: ActionChange) -> Result<()> {
        let keeps_action = change == ActionChange::Kept;
        let origin = self.origin();
        let is_allowed = match caller.run() {
            Some(run) => run.task.id == origin.created_by_task_id,
            None if keeps_action && caller.is_limited() => origin.created_by.as_ref() == Some(&caller.author),
            None => true,
        };
        if is_allowed {
            return Ok(());
        }
        Err(Error::denied(format!(
            "token {:?} is limited, and did not set the action of {}",
            caller.author.name, self.schedule.id
        )))
    }

    fn create(
        &self,
        changes: ScheduleChanges,
        action: Action,
        origin: Origin,
        context: &Context,
    ) -> Result<Decision> {
        let id = context.stream.id();
        if !self.schedule.id.is_empty() {
            return Err(Error::new(Reason::AlreadyExists, format!("there is already a schedule {id}")));
        }
        if changes.when.is_none() {
            return Err(Error::invalid("a schedule needs a `when`"));
        }
        let new = Schedule {
            id: id.to_owned(),
            name: action.name.clone(),
            time_zone: "UTC".to_owned(),
            origin: Some(origin),
            created_at: Some(timestamp(context.now)),
            ..Default::default()
        };
        let mut schedule = changed(new, changes, context.now)?;
        let mut decision = Decision::default();
        set_action(&mut schedule, action, context, &mut decision);
        record(&mut decision, Happened::Created(ScheduleSaved {}), Some(schedule.clone()));
        decision.replying(&CreateScheduleResponse { receipt: None, schedule: Some(schedule) })
    }

    fn update(
        &self,
        changes: ScheduleChanges,
        action: Option<Action>,
        context: &Context,
    ) -> Result<Decision> {
        let mut schedule = changed(self.schedule.clone(), changes, context.now)?;
        let mut decision = Decision::default();
        if let Some(action) = action {
            set_action(&mut schedule, action, context, &mut decision);
        }
        self.save(&mut decision, &schedule);
        decision.replying(&UpdateScheduleResponse { receipt: None, schedule: Some(schedule) })
    }

    fn remove(&self) -> Result<Decision> {
        let schedule =
            Schedule { status: ScheduleStatus::Removed.into(), next_at: None, ..self.schedule.clone() };
        let mut decision = Decision::default();
        self.save(&mut decision, &schedule);
        decision.replying(&RemoveScheduleResponse { receipt: None, schedule: Some(schedule) })
    }

    fn fire_by_hand(&self, context: &Context) -> Result<Decision> {
        validate::room("firings that wait", self.firings.len(), WAITING_FIRINGS, "let them be carried out")?;
        let firing = new_firing(None, context);
        let mut decision = Decision::default();
        record(&mut decision, Happened::Fired(firing.clone()), None);
        decision.replying(&RunScheduleResponse { receipt: None, firing: Some(firing) })
    }

    /// Records the schedule if it has changed. If it has not, no blob is stored either.
    fn save(&self, decision: &mut Decision, schedule: &Schedule) {
        if *schedule == self.schedule {
            decision.blobs.clear();
        } else {
            record(decision, Happened::Changed(ScheduleSaved {}), Some(schedule.clone()));
        }
    }

    /// Fires or skips the slot that is due, and moves on to the next. If the next slot was worked out by a
    /// clock that was far ahead, it is worked out again instead.
    fn wake(&self, decision: &mut Decision, context: &Context) {
        if timing::is_stranded(&self.schedule, context.now) {
            let mut schedule = Schedule { last_slot: None, ..self.schedule.clone() };
            let slot = timing::next_slot(&schedule, context.now);
            await_slot(&mut schedule, slot);
            return self.save(decision, &schedule);
        }
        if self.schedule.next_at.is_none() || micros(self.schedule.next_at) > context.now {
            return;
        }
        let mut schedule = self.schedule.clone();
        let (slot, next) = timing::due_slot(&self.schedule, context.now);
        let grace = next.map_or(GRACE, |next| ((next - slot) / 2).clamp(GRACE, LONGEST_GRACE));
        let is_too_late = schedule.skip_missed && context.now - slot > grace;
        // While an earlier slot's action has still not been started, later slots are recorded as missed, so
        // that firings do not pile up.
        let fires = !is_too_late && !self.firings.values().any(|firing| firing.slot.is_some());
        schedule.last_slot = Some(timestamp(slot));
        if fires {
            schedule.fired_count = schedule.fired_count.saturating_add(1);
        }
        await_slot(&mut schedule, next);
        let happened = if fires {
            Happened::Fired(new_firing(schedule.last_slot, context))
        } else {
            Happened::Missed(timestamp(slot))
        };
        record(decision, happened, Some(schedule.clone()));
        // A schedule that was meant to fire once, and did, ends without a notice.
        if schedule.status() == ScheduleStatus::Completed && !(fires && next.is_none()) {
            let last = if fires { "has fired for the last time" } else { "has missed its last slot" };
            notify(decision, &schedule, &format!("{last}, and is completed."));
        }
    }

    /// Holds, for a person to decide, a slot that was due or firing at the time of the backup, because it may
    /// have run since. The reply has the schedule only if a slot is held.
    fn hold_after_restore(&self, context: &Context) -> Result<Decision> {
        let mut decision = Decision::default();
        let mut schedule = self.schedule.clone();
        for firing in self.firings.values() {
            schedule.held_slot = firing.slot.or(firing.fired_at);
            record(&mut decision, Happened::CarriedOut(firing.clone()), None);
        }
        if schedule.next_at.is_some() && micros(schedule.next_at) <= context.now {
            let (slot, next) = timing::due_slot(&schedule, context.now);
            schedule.last_slot = Some(timestamp(slot));
            schedule.held_slot = schedule.last_slot;
            schedule.fired_count = schedule.fired_count.saturating_add(1);
            await_slot(&mut schedule, next);
        }
        self.save(&mut decision, &schedule);
        let is_held = schedule.held_slot.is_some() && schedule.status() != ScheduleStatus::Removed;
        decision.replying(&UpdateScheduleResponse { receipt: None, schedule: is_held.then_some(schedule) })
    }

    fn release_slot(&self, skip: bool, context: &Context) -> Result<Decision> {
        context.caller.require_person("release a slot that a restore has held")?;
        let mut schedule = self.schedule.clone();
        let Some(slot) = schedule.held_slot.take() else {
            return Err(Error::new(
                Reason::AlreadyAnswered,
                format!("{} has no slot that is held", schedule.id),
            ));
        };
        let mut decision = Decision::default();
        let happened =
            if skip { Happened::Missed(slot) } else { Happened::Fired(new_firing(Some(slot), context)) };
        record(&mut decision, happened, Some(schedule.clone()));
        decision.replying(&ReleaseSlotResponse { receipt: None, schedule: Some(schedule) })
    }

    /// Records what came of starting a firing's action, unless that has been recorded already.
    fn take_outcome(&self, decision: &mut Decision, firing: Firing) {
        if !self.firings.contains_key(&firing.id) {
            return;
        }
        let mut schedule = self.schedule.clone();
        let is_same_error =
            schedule.last_firing.as_ref().is_some_and(|earlier| earlier.error == firing.error);
        schedule.last_firing = Some(firing.clone());
        if !firing.started_id.is_empty() {
            schedule.last_started_id.clone_from(&firing.started_id);
        }
        record(decision, Happened::CarriedOut(firing.clone()), Some(schedule));
        // A failure that repeats at every slot is reported only the first time.
        if !firing.error.is_empty() && !is_same_error {
            notify(decision, &self.schedule, &format!("could not start its action: {}", firing.error));
        }
    }
}

/// Gives the schedule its action. From now on, the schedule acts as this caller.
fn set_action(schedule: &mut Schedule, action: Action, context: &Context, decision: &mut Decision) {
    schedule.action = Some(action.blob.reference());
    schedule.summary = action.summary;
    schedule.action_set_at = Some(timestamp(context.now));
    let origin = schedule.origin.get_or_insert_default();
    origin.created_by = Some(context.caller.author.clone());
    origin.created_by_task_id = context.caller.run().map(|run| run.task.id.clone()).unwrap_or_default();
    decision.blobs.push(action.blob);
}
