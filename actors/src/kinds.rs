//! The actors of every kind, for work on a stream whose kind is known only from its name.

use runstead_domain::{
    board::BoardState, connection::ConnectionState, schedule::ScheduleState, server::ServerState,
    session::SessionState, settings::Settings, workflow::WorkflowState,
};
use runstead_engine::{Actors, AnyActors};
use runstead_proto::StreamKind;

#[derive(Clone)]
pub struct Kinds {
    pub sessions: Actors<SessionState>,
    pub boards: Actors<BoardState>,
    pub workflows: Actors<WorkflowState>,
    pub schedules: Actors<ScheduleState>,
    pub connections: Actors<ConnectionState>,
    pub servers: Actors<ServerState>,
    pub settings: Actors<Settings>,
}

impl Kinds {
    pub fn of(&self, kind: StreamKind) -> &dyn AnyActors {
        match kind {
            StreamKind::Session => &self.sessions,
            StreamKind::Board => &self.boards,
            StreamKind::Workflow => &self.workflows,
            StreamKind::Schedule => &self.schedules,
            StreamKind::Connection => &self.connections,
            StreamKind::Server => &self.servers,
            StreamKind::Settings => &self.settings,
        }
    }
}
