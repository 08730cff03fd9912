//! What the engine is told about each kind: how its effects are performed, and who observes its states.

mod session;

use std::{convert::Infallible, sync::Arc};

use async_trait::async_trait;
use runstead_domain::{
    Effect, Kind,
    board::{self, BoardState},
    connection::{self, ConnectionState},
    schedule::{self, ScheduleState},
    server::{self, ServerState},
    settings::{self, Settings},
    workflow::{self, WorkflowState},
};
use runstead_engine::{At, Audience, Hooks, error::retry_on_failure};
use runstead_proto::{Result, StreamName, v1::Firing};
pub use session::SessionHooks;

use crate::{
    delivery::Deliverer,
    dispatch::Dispatcher,
    schedules::Actions,
    servers::{Apps, Attempts, CreateAccounts},
};

type EffectOf<K> = Effect<<K as Kind>::Work>;

pub struct SettingsHooks;

#[async_trait]
impl Hooks<Settings> for SettingsHooks {
    async fn perform(&self, _: &StreamName, effect: &Effect<Infallible>) -> Result<settings::Command> {
        match effect.work {}
    }
}

pub struct BoardHooks {
    pub deliverer: Deliverer,
    pub dispatcher: Arc<Dispatcher>,
}

#[async_trait]
impl Hooks<BoardState> for BoardHooks {
    async fn perform(&self, source: &StreamName, effect: &EffectOf<BoardState>) -> Result<board::Command> {
        Ok(board::Command::Delivered(self.deliverer.deliver(source, &effect.target, &effect.work).await?))
    }

    fn observes(&self) -> bool {
        true
    }

    fn observes_forwarded_commands(&self) -> bool {
        self.dispatcher.has_had_workers()
    }

    fn observe(&self, stream: &StreamName, at: At<BoardState>) {
        self.dispatcher.observe(stream, at);
    }

    async fn audience(&self, stream: &StreamName) -> Audience {
        let stream = stream.clone();
        Box::new(move |caller| caller.sees_board(stream.id()))
    }
}

pub struct WorkflowHooks {
    pub deliverer: Deliverer,
}

#[async_trait]
impl Hooks<WorkflowState> for WorkflowHooks {
    async fn perform(
        &self,
        source: &StreamName,
        effect: &EffectOf<WorkflowState>,
    ) -> Result<workflow::Command> {
        Ok(workflow::Command::Delivered(self.deliverer.deliver(source, &effect.target, &effect.work).await?))
    }
}

pub struct ScheduleHooks {
    pub deliverer: Deliverer,
    pub actions: Actions,
}

#[async_trait]
impl Hooks<ScheduleState> for ScheduleHooks {
    async fn perform(
        &self,
        source: &StreamName,
        effect: &EffectOf<ScheduleState>,
    ) -> Result<schedule::Command> {
        match &effect.work {
            schedule::Work::Tell(seqs) => {
                Ok(schedule::Command::Delivered(self.deliverer.deliver(source, &effect.target, seqs).await?))
            }
            schedule::Work::Fire(schedule, firing) => {
                let started = retry_on_failure(self.actions.start(source, schedule, firing.clone()).await)?;
                let firing =
                    started.unwrap_or_else(|refusal| Firing { error: refusal.message, ..firing.clone() });
                Ok(schedule::Command::CarriedOut(firing))
            }
        }
    }
}

pub struct ConnectionHooks {
    pub attempts: Attempts,
    pub apps: Apps,
}

#[async_trait]
impl Hooks<ConnectionState> for ConnectionHooks {
    async fn perform(
        &self,
        source: &StreamName,
        effect: &EffectOf<ConnectionState>,
    ) -> Result<connection::Command> {
        let reports = match &effect.work {
            connection::Work::Attempt(target) => {
                self.attempts.request(source, &effect.target, target).await?
            }
            connection::Work::CreateAccounts(targets) => {
                let request = CreateAccounts { operation: source.clone(), targets: targets.clone() };
                self.apps.create_accounts(&effect.target, request).await?
            }
            connection::Work::Watch => {
                self.apps.watch_accounts(source).await?;
                Vec::new()
            }
        };
        Ok(connection::Command::Report(reports))
    }
}

pub struct ServerHooks {
    pub attempts: Attempts,
}

#[async_trait]
impl Hooks<ServerState> for ServerHooks {
    async fn perform(&self, source: &StreamName, effect: &EffectOf<ServerState>) -> Result<server::Command> {
        let attempt_id = effect.work.clone();
        self.attempts.make(source, &attempt_id).await?;
        Ok(server::Command::End { attempt_id })
    }

    fn observes(&self) -> bool {
        true
    }

    fn observe(&self, stream: &StreamName, at: At<ServerState>) {
        self.attempts.servers.close_link_before(stream, at.state.server().revision);
    }
}
