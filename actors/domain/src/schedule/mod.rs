//! The rules of a schedule, which creates a task or launches a workflow (its action) at set times
//! (its slots).
//!
//! A slot that is due becomes a firing in the same commit that moves the schedule on to the next slot.
//! Starting the action is follow-up work that is derived from the firing. So each slot fires exactly
//! once, whenever the gateway stops.

mod decide;
mod timing;

use std::collections::BTreeMap;

use borsh::{BorshDeserialize, BorshSerialize};
use prost::Message as _;
use runstead_proto::{
    Result, StreamName,
    blob::Blob,
    time::{Micros, micros},
    v1::{row::Value, schedule_event::Kind as Happened, *},
};

pub use timing::is_stranded;

use crate::{
    Caller, Changes, Context, Decision, Effect, EffectId, Kind, Stamp, Undelivered, outbox::Outbox, row,
    settings,
};

/// One schedule, with the work that it still has to start or deliver.
#[derive(Clone, Default, PartialEq, Debug)]
pub struct ScheduleState {
    /// Its id is empty until it is created.
    schedule: Schedule,
    /// The firings whose actions have not been started, by id.
    firings: BTreeMap<u64, Firing>,
    outbox: Outbox,
}

/// An action that has been checked.
#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub struct Action {
    blob: Blob,
    /// The task's title or the graph's name.
    name: String,
    summary: String,
}

impl Action {
    pub fn new(action: &ScheduleAction, name: &str) -> Self {
        let name = crate::validate::one_line(name);
        let noun =
            if matches!(action.kind, Some(schedule_action::Kind::Task(_))) { "task" } else { "workflow" };
        Self { blob: Blob::new(action.encode_to_vec()), summary: format!("{noun}: {name}"), name }
    }
}

#[allow(clippy::large_enum_variant)]
#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub enum Command {
    /// Creates the schedule. The origin must come from [`Caller::origin`], which checks it.
    Create(ScheduleChanges, Action, Origin),
    Update(ScheduleChanges, Option<Action>),
    RunSchedule(RunScheduleRequest),
    ReleaseSlot(ReleaseSlotRequest),
    RemoveSchedule(RemoveScheduleRequest),
    /// Its next slot has come, or the clock may have been set back (see [`is_stranded`]).
    Wake,
    /// The store has just been restored. The reply is an `UpdateScheduleResponse`.
    HoldAfterRestore,
    /// A firing's action has been started, or could not be.
    CarriedOut(Firing),
    Delivered(Delivery),
}

pub enum Work {
    /// Start the schedule's action for this firing.
    Fire(Box<Schedule>, Firing),
    /// Deliver these records to the session that created the schedule.
    Tell(Undelivered),
}

/// The spec of the task that one firing creates. `key` is its idempotency key.
pub fn task_spec(spec: TaskSpec, origin: &Origin, key: String) -> Result<TaskSpec> {
    if !(spec.parent_ids.is_empty() && spec.key.is_empty() && spec.start_at.is_none()) {
        return Err(Error::invalid("a schedule's task cannot have parents, a key or a start time"));
    }
    let assignee = if spec.assignee.trim().is_empty() { origin.profile.clone() } else { spec.assignee };
    Ok(TaskSpec {
        assignee,
        key,
        tenant: origin.tenant.clone(),
        session_id: origin.session_id.clone(),
        ..spec
    })
}

/// Refuses work that a schedule started, which would otherwise be able to multiply itself for ever.
/// `schedule_id` is that of the work's task or workflow.
pub fn require_unscheduled(schedule_id: &str) -> Result<()> {
    if schedule_id.is_empty() {
        return Ok(());
    }
    Err(Error::denied("a schedule started this work, so it cannot set up another; just do the work"))
}

/// The caller that a schedule acts as: the run or the token that set its action. It fails once that token
/// is revoked, even if a newer token has the same name.
pub fn actor(schedule: &Schedule, settings: &settings::Settings) -> Result<Caller> {
    let lacks = |field: &str| crate::validate::damaged("schedule", format!("it has no {field}"));
    let origin = schedule.origin.as_ref().ok_or_else(|| lacks("origin"))?;
    let name = &origin.created_by.as_ref().ok_or_else(|| lacks("author"))?.name;
    if !origin.created_by_task_id.is_empty() {
        return Ok(Caller::heir_of_run(origin));
    }
    // A token that was created after the action was set only shares the name of the one that set it. The
    // owner's token is exempt, because a restore replaces it.
    let is_same = |token: &&Token| {
        settings.owner() == Some(token) || micros(token.created_at) <= micros(schedule.action_set_at)
    };
    let revoked = || {
        let message =
            format!("its token {name:?} is revoked; set its action again with `runstead schedule update`");
        Error::denied(message)
    };
    settings.tokens().get(name).filter(is_same).map(Caller::of).ok_or_else(revoked)
}

fn schedule_event(event: &Event) -> Option<&ScheduleEvent> {
    match event.kind.as_ref()? {
        event::Kind::Schedule(event) => Some(event),
        _ => None,
    }
}

fn schedule_row(schedule: &Schedule) -> Row {
    row("schedule", Value::Schedule(Box::new(schedule.clone())))
}

fn firing_key(id: u64) -> String {
    format!("firing/{id}")
}

fn firing_row(firing: &Firing) -> Row {
    row(firing_key(firing.id), Value::Firing(firing.clone()))
}

impl ScheduleState {
    pub fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    /// Who set the schedule's action, and where its work belongs. It is empty until the schedule is created.
    pub fn origin(&self) -> Origin {
        self.schedule.origin.clone().unwrap_or_default()
    }
}

impl Kind for ScheduleState {
    const ROW_VERSION: u32 = 1;
    type Command = Command;
    type Work = Work;
    type Settings = settings::Settings;

    fn admit(&self, stream: &StreamName, caller: &Caller, command: Option<&Command>) -> Result<()> {
        match &self.schedule.origin {
            Some(origin) if caller.sees_work_of(origin) => Ok(()),
            None if matches!(command, Some(Command::Create(..))) => Ok(()),
            _ => Err(Error::not_found("schedule", stream.id())),
        }
    }

    fn decide(&self, command: Command, context: &Context) -> Result<Decision> {
        self.decision_for(command, context)
    }

    fn check(&self, _: &StreamName, event: &Event) -> Result<(), String> {
        match schedule_event(event) {
            Some(ScheduleEvent { kind: Some(_), .. }) => Ok(()),
            _ => Err("its event is not one that this version knows for a schedule".to_owned()),
        }
    }

    fn apply(&mut self, event: &Event, stamp: &Stamp, changes: &mut Changes) {
        let Some(event) = schedule_event(event) else { return };
        self.outbox.note(&event.tell, stamp.seq, changes);
        if let Some(schedule) = &event.schedule {
            changes.upsert(schedule_row(schedule));
            self.schedule.clone_from(schedule);
        }
        match &event.kind {
            Some(Happened::Fired(firing)) => {
                changes.upsert(firing_row(firing));
                self.firings.insert(firing.id, firing.clone());
            }
            Some(Happened::CarriedOut(firing)) if self.firings.contains_key(&firing.id) => {
                self.firings.remove(&firing.id);
                changes.remove(firing_key(firing.id));
            }
            Some(Happened::Delivered(delivery)) => self.outbox.clear(delivery, changes),
            _ => {}
        }
    }

    fn rows(&self) -> Vec<Row> {
        let mut rows = Vec::new();
        if !self.schedule.id.is_empty() {
            rows.push(schedule_row(&self.schedule));
        }
        rows.extend(self.firings.values().map(firing_row));
        rows.extend(self.outbox.rows());
        rows
    }

    fn from_rows(rows: Vec<Row>) -> Self {
        let mut state = Self::default();
        for value in rows.into_iter().filter_map(|row| row.value) {
            match value {
                Value::Schedule(schedule) => state.schedule = *schedule,
                Value::Firing(firing) => {
                    state.firings.insert(firing.id, firing);
                }
                Value::Delivery(Delivery { target, seq }) => state.outbox.insert(&target, seq),
                _ => {}
            }
        }
        state
    }

    fn blob_scope(&self) -> String {
        settings::blob_scope(&self.origin().profile)
    }

    fn timer(&self) -> Option<(Micros, Command)> {
        self.schedule.next_at.map(|time| (micros(Some(time)), Command::Wake))
    }

    fn effects(&self) -> Vec<Effect<Work>> {
        let mut effects = Vec::new();
        // With the schedule itself as their target, firings are carried out one at a time.
        if let Some(firing) = self.firings.values().next()
            && let Ok(target) = StreamName::schedule(&self.schedule.id)
        {
            let work = Work::Fire(Box::new(self.schedule.clone()), firing.clone());
            effects.push(Effect { id: EffectId { seq: firing.id, index: 0 }, target, work });
        }
        for Effect { id, target, work } in self.outbox.effects() {
            effects.push(Effect { id, target, work: Work::Tell(work) });
        }
        effects
    }
}

#[cfg(test)]
mod tests;
