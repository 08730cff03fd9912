//! Setting up and reading schedules. `actions` checks what one is to start, and starts it.

mod actions;

use std::sync::Arc;

pub use actions::Actions;
use runstead_domain::{
    Caller,
    schedule::{Command, ScheduleState},
    workflow::id_from,
};
use runstead_engine::{Actors, Resolved, error::stored_field};
use runstead_proto::{Command as ClientCommand, Result, StreamName, v1::*};
use runstead_views::Listings;

use crate::origins::Origins;

pub struct ScheduleService {
    pub(crate) actors: Actors<ScheduleState>,
    pub(crate) actions: Actions,
    pub(crate) origins: Origins,
    pub(crate) listings: Listings,
}

impl ScheduleService {
    /// Runs a command that refers to nothing outside its schedule.
    pub async fn send<C: ClientCommand>(
        &self,
        caller: &Arc<Caller>,
        request: C,
        schedule_id: fn(&C) -> &str,
        into_command: fn(C) -> Command,
    ) -> Result<C::Response> {
        let stream = StreamName::schedule(schedule_id(&request))?;
        self.actors.command(&stream, caller, request, into_command).await
    }

    pub async fn create_schedule(
        &self,
        caller: &Arc<Caller>,
        request: CreateScheduleRequest,
    ) -> Result<CreateScheduleResponse> {
        let stream = StreamName::schedule(&id_from("sc", &[&self.actors.id_seed(caller, &request)?]))?;
        self.actors
            .resolving_command(&stream, caller, request, |request| self.resolve_create(caller, request))
            .await
    }

    async fn resolve_create(
        &self,
        caller: &Caller,
        request: CreateScheduleRequest,
    ) -> Result<Resolved<ScheduleState>> {
        let origin = self.origins.check(caller, request.origin).await?;
        let changes = request.changes.ok_or_else(actions::no_action)?;
        let asked = changes.action.as_ref().ok_or_else(actions::no_action)?;
        let action = self.actions.check(caller, asked, &origin).await?;
        Ok(Resolved::new(Command::Create(changes, action, origin)))
    }

    pub async fn update_schedule(
        &self,
        caller: &Arc<Caller>,
        request: UpdateScheduleRequest,
    ) -> Result<UpdateScheduleResponse> {
        let stream = StreamName::schedule(&request.schedule_id)?;
        let resolve = |request: UpdateScheduleRequest| {
            self.resolve_update(caller, &stream, request.changes.unwrap_or_default())
        };
        self.actors.resolving_command(&stream, caller, request, resolve).await
    }

    async fn resolve_update(
        &self,
        caller: &Caller,
        stream: &StreamName,
        changes: ScheduleChanges,
    ) -> Result<Resolved<ScheduleState>> {
        let Some(asked) = &changes.action else { return Ok(Resolved::new(Command::Update(changes, None))) };
        let schedule = self.actors.visible(stream, caller).await?.state;
        let origin = stored_field("the schedule's origin", schedule.schedule().origin.as_ref())?;
        // A session that has been purged hears nothing, and must not keep its schedule from being changed.
        if let Err(error) = self.origins.require_listener(caller, &origin.session_id).await
            && error.reason() != Reason::Purged
        {
            return Err(error);
        }
        let action = self.actions.check(caller, asked, origin).await?;
        Ok(Resolved::new(Command::Update(changes, Some(action))))
    }

    pub async fn get_schedule(
        &self,
        caller: &Caller,
        request: GetScheduleRequest,
    ) -> Result<GetScheduleResponse> {
        let at = self.actors.visible(&StreamName::schedule(&request.schedule_id)?, caller).await?;
        let schedule = at.state.schedule().clone();
        Ok(GetScheduleResponse {
            action: Some(self.actions.read(&schedule).await?),
            schedule: Some(schedule),
        })
    }

    pub async fn list_schedules(
        &self,
        caller: &Caller,
        request: ListSchedulesRequest,
    ) -> Result<ListSchedulesResponse> {
        self.listings.list_schedules(caller, request).await
    }
}
