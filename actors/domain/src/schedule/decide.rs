use runstead_proto::{
    Result,
    time::{Micros, micros, timestamp},
    v1::{schedule::Timing, schedule_event::Kind as Happened, *},
};

use super::{
    Action, Command, ScheduleState,
    timing::{self, GRACE, SECOND},
};
use crate::{Caller, Context, Decision, origin, validate, wrong_state};

const WAITING_FIRINGS: usize = 100;
const LONGEST_GRACE: Micros = 2 * 3600 * SECOND;

fn record(decision: &mut Decision, happened: Happened, schedule: Option<Schedule>) {
    tell(decision, happened, schedule, String::new());
}

fn tell(decision: &mut Decision, happened: Happened, schedule: Option<Schedule>, tell: String) {
    let event = ScheduleEvent { kind: Some(happened), schedule, tell };
    decision.emit(Event { kind: Some(event::Kind::Schedule(Box::new(event))), text: String::new() });
}

fn notify(decision: &mut Decision, schedule: &Schedule, text: &str) {
    if let Some(session) = schedule.origin.as_ref().and_then(origin::listener) {
        let notice = format!("[Runstead] Schedule {} ({}) {text}", schedule.id, schedule.name);
        tell(decision, Happened::Noticed(notice), None, session);
    }
}

fn await_slot(schedule: &mut Schedule, slot: Option<Micros>) {
    schedule.next_at =
        slot.filter(|_| schedule.repeat == 0 || schedule.fired_count < schedule.repeat).map(timestamp);
    schedule.set_status(if schedule.next_at.is_some() {
        ScheduleStatus::Active
    } else {
        ScheduleStatus::Completed
    });
}

fn changed(mut schedule: Schedule, changes: ScheduleChanges, now: Micros) -> Result<Schedule> {
    let text = |text: Option<String>| text.map(|text| validate::one_line(&text));
    let (when, zone_name) = (text(changes.when), text(changes.time_zone));
    schedule.name = text(changes.name).unwrap_or(schedule.name);
    validate::filled("the name", &schedule.name, validate::LABEL_BYTES)?;
    validate::labels([("`when`", when.as_deref().unwrap_or_default())])?;
    let zone = timing::zone(zone_name.as_deref().unwrap_or(&schedule.time_zone))?;
    let before = (
        schedule.timing.clone(),
        std::mem::replace(&mut schedule.time_zone, zone.iana_name().unwrap_or("UTC").to_owned()),
    );
    let is_rezoned = before.1 != schedule.time_zone;
    // A date is read again in a new zone, but `in 30m` must not start over.
    let is_date = matches!(schedule.timing, Some(Timing::OnceAt(_)))
        && schedule.when.starts_with(|c: char| c.is_ascii_digit());
    if let Some(when) = when.or_else(|| (is_rezoned && is_date).then(|| schedule.when.clone())) {
        (schedule.timing, schedule.when) = (Some(timing::parse(&when, &zone, now)?), when);
    }
    schedule.repeat = changes.repeat.unwrap_or(schedule.repeat);
    schedule.skip_missed = changes.skip_missed.unwrap_or(schedule.skip_missed);
    schedule.skip_overlap = changes.skip_overlap.unwrap_or(schedule.skip_overlap);
    let is_retimed =
        before.0 != schedule.timing || (is_rezoned && matches!(schedule.timing, Some(Timing::Cron(_))));
    let kept = schedule.next_at.filter(|_| !is_retimed).map(|time| micros(Some(time)));
    let (is_paused, slot) = (
        changes.paused.unwrap_or(schedule.status() == ScheduleStatus::Paused),
        kept.or_else(|| timing::next_slot(&schedule, now)),
    );
    await_slot(&mut schedule, slot);
    if is_paused && schedule.next_at.take().is_some() {
        schedule.set_status(ScheduleStatus::Paused);
    }
    Ok(schedule)
}

impl ScheduleState {
    pub(super) fn decision_for(&self, command: Command, context: &Context) -> Result<Decision> {
        let (mut decision, id) = (Decision::default(), context.stream.id());
        match &command {
            Command::Update(..) | Command::Run(_) | Command::Release(_)
                if self.schedule.status() == ScheduleStatus::Removed =>
            {
                return Err(wrong_state(format!("{id} has been removed")));
            }
            Command::Update(_, None) | Command::Run(_) | Command::Release(_) => {
                self.require_say(context.caller, true)?
            }
            Command::Update(..) | Command::Remove(_) => self.require_say(context.caller, false)?,
            _ => {}
        }
        match command {
            Command::Create(..) if !self.schedule.id.is_empty() => {
                return Err(Error::new(Reason::AlreadyExists, format!("there is already a schedule {id}")));
            }
            Command::Create(changes, ..) if changes.when.is_none() => {
                return Err(Error::invalid("a schedule needs a `when`"));
            }
            Command::Create(changes, action, origin) => {
                let (created_at, time_zone) = (Some(timestamp(context.now)), "UTC".to_owned());
                let new = Schedule {
                    id: id.to_owned(),
                    name: action.name.clone(),
                    time_zone,
                    origin: Some(origin),
                    created_at,
                    ..Default::default()
                };
                let schedule = Some(with_action(
                    changed(new, changes, context.now)?,
                    Some(action),
                    context,
                    &mut decision,
                ));
                record(&mut decision, Happened::Created(ScheduleSaved {}), schedule.clone());
                return decision.replying(&CreateScheduleResponse { receipt: None, schedule });
            }
            Command::Update(changes, action) => {
                let schedule = with_action(
                    changed(self.schedule.clone(), changes, context.now)?,
                    action,
                    context,
                    &mut decision,
                );
                self.save(&mut decision, &schedule);
                return decision
                    .replying(&UpdateScheduleResponse { receipt: None, schedule: Some(schedule) });
            }
            Command::Remove(_) => {
                let schedule = Schedule {
                    status: ScheduleStatus::Removed.into(),
                    next_at: None,
                    ..self.schedule.clone()
                };
                self.save(&mut decision, &schedule);
                return decision
                    .replying(&RemoveScheduleResponse { receipt: None, schedule: Some(schedule) });
            }
            Command::Run(_) => {
                validate::room(
                    "firings that wait",
                    self.firings.len(),
                    WAITING_FIRINGS,
                    "let them be carried out",
                )?;
                let firing = Firing {
                    id: context.seq + 1,
                    fired_at: Some(timestamp(context.now)),
                    ..Firing::default()
                };
                record(&mut decision, Happened::Fired(firing.clone()), None);
                return decision.replying(&RunScheduleResponse { receipt: None, firing: Some(firing) });
            }
            Command::Release(request) => return self.release_slot(request.skip, context),
            Command::HoldAfterRestore => return self.hold_after_restore(context),
            Command::Wake => self.wake(&mut decision, context),
            Command::CarriedOut(firing) => self.take_outcome(&mut decision, firing),
            Command::Delivered(delivery) => record(&mut decision, Happened::Delivered(delivery), None),
        }
        Ok(decision)
    }

    /// Firing another token's action would lend the caller that token's reach.
    fn require_say(&self, caller: &Caller, keeps_action: bool) -> Result<()> {
        let origin = self.origin();
        let has_say = match caller.run() {
            Some(run) => run.task.id == origin.created_by_task_id,
            None => {
                !(keeps_action && caller.is_limited()) || origin.created_by.as_ref() == Some(&caller.author)
            }
        };
        let message = format!(
            "token {:?} is limited, and did not set the action of {}",
            caller.author.name, self.schedule.id
        );
        if has_say { Ok(()) } else { Err(Error::denied(message)) }
    }

    fn save(&self, decision: &mut Decision, schedule: &Schedule) {
        if *schedule == self.schedule {
            decision.blobs.clear();
        } else {
            record(decision, Happened::Changed(ScheduleSaved {}), Some(schedule.clone()));
        }
    }

    fn wake(&self, decision: &mut Decision, context: &Context) {
        if timing::is_stranded(&self.schedule, context.now) {
            let mut schedule = Schedule { last_slot: None, ..self.schedule.clone() };
            let slot = timing::next_slot(&schedule, context.now);
            await_slot(&mut schedule, slot);
            return self.save(decision, &schedule);
        }
        if crate::Kind::timer(self).is_none_or(|(time, _)| time > context.now) {
            return;
        }
        let (mut schedule, (slot, next)) =
            (self.schedule.clone(), timing::due_slot(&self.schedule, context.now));
        let grace = next.map_or(GRACE, |next| ((next - slot) / 2).clamp(GRACE, LONGEST_GRACE));
        let is_too_late = schedule.skip_missed && context.now - slot > grace;
        // A firing that could not be carried out yet stands for the slots that come meanwhile.
        let fires = !is_too_late && !self.firings.values().any(|firing| firing.slot.is_some());
        (schedule.last_slot, schedule.fired_count) =
            (Some(timestamp(slot)), schedule.fired_count.saturating_add(fires.into()));
        await_slot(&mut schedule, next);
        let firing = Firing {
            id: context.seq + 1,
            slot: schedule.last_slot,
            fired_at: Some(timestamp(context.now)),
            ..Firing::default()
        };
        record(
            decision,
            if fires { Happened::Fired(firing) } else { Happened::Missed(timestamp(slot)) },
            Some(schedule.clone()),
        );
        if schedule.status() == ScheduleStatus::Completed && !(fires && next.is_none()) {
            let last = if fires { "has fired for the last time" } else { "has missed its last slot" };
            notify(decision, &schedule, &format!("{last}, and is completed."));
        }
    }

    /// What was due or being started at the backup may have run since. Gives the schedule if there is any.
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
        let firing = Firing {
            id: context.seq + 1,
            slot: Some(slot),
            fired_at: Some(timestamp(context.now)),
            ..Firing::default()
        };
        let mut decision = Decision::default();
        let happened = if skip { Happened::Missed(slot) } else { Happened::Fired(firing) };
        record(&mut decision, happened, Some(schedule.clone()));
        decision.replying(&ReleaseSlotResponse { receipt: None, schedule: Some(schedule) })
    }

    fn take_outcome(&self, decision: &mut Decision, firing: Firing) {
        if !self.firings.contains_key(&firing.id) {
            return;
        }
        let mut schedule = self.schedule.clone();
        let earlier = schedule.last_firing.replace(firing.clone()).unwrap_or_default();
        if !firing.started_id.is_empty() {
            schedule.last_started_id.clone_from(&firing.started_id);
        }
        record(decision, Happened::CarriedOut(firing.clone()), Some(schedule));
        // Once is enough for a failure that repeats at every slot.
        if !firing.error.is_empty() && firing.error != earlier.error {
            notify(decision, &self.schedule, &format!("could not start its action: {}", firing.error));
        }
    }
}

/// Whoever sets the action is whom the schedule acts as.
fn with_action(
    mut schedule: Schedule,
    action: Option<Action>,
    context: &Context,
    decision: &mut Decision,
) -> Schedule {
    if let Some(Action { blob, summary, .. }) = action {
        (schedule.action, schedule.summary) = (Some(blob.reference()), summary);
        schedule.action_set_at = Some(timestamp(context.now));
        let origin = schedule.origin.get_or_insert_default();
        origin.created_by = Some(context.caller.author.clone());
        origin.created_by_task_id = context.caller.run().map(|run| run.task.id.clone()).unwrap_or_default();
        decision.blobs.push(blob);
    }
    schedule
}
