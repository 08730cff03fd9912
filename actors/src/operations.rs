//! Reading a connection operation, and reporting to it on the work that it asked for.

use runstead_domain::connection::{Command, ConnectionState, Report, Try};
use runstead_engine::{Actors, error::stored_field};
use runstead_proto::{
    Result, StreamName,
    v1::{AnswerConnectionResponse, Connection},
};

/// What became of attempts at an operation's targets.
pub type Reports = Vec<(Try, Report)>;

#[derive(Clone)]
pub struct Operations {
    pub actors: Actors<ConnectionState>,
}

impl Operations {
    pub async fn get(&self, stream: &StreamName) -> Result<Connection> {
        Ok(self.actors.latest(stream).await?.state.connection().clone())
    }

    /// Sends the reports to the operation, and returns its state after them.
    pub async fn report(&self, stream: &StreamName, reports: Reports) -> Result<Connection> {
        let reply = self.actors.run_own(stream, Command::Report(reports)).await?;
        stored_field("the operation", reply.decode::<AnswerConnectionResponse>()?.connection)
    }
}
