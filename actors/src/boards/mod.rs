//! Sending commands to boards, and reading them. `service` has the calls that are about a board itself.

mod briefing;
mod listing;
mod reader;
mod service;

use std::sync::Arc;

pub use reader::{BoardReader, Chain};
use runstead_domain::{
    Caller, RunScope,
    board::{self, BoardState, Command},
};
use runstead_engine::{Actors, At};
use runstead_proto::{Command as ClientCommand, DEFAULT_BOARD, Result, StreamName, v1::RunTokenUse};
use runstead_store::Log;
pub use service::BoardService;

/// The stream that a request's `board` field means.
pub fn board_stream(caller: &Caller, board: &str) -> Result<StreamName> {
    match (board, caller.boards()) {
        ("", [only]) => StreamName::board(only),
        ("", _) => StreamName::board(DEFAULT_BOARD),
        _ => StreamName::board(board),
    }
}

/// The handle with which services send commands to boards and read them.
#[derive(Clone)]
pub struct Boards {
    pub actors: Actors<BoardState>,
    pub log: Arc<dyn Log>,
}

impl Boards {
    /// Runs a client's command that refers to nothing outside its board.
    pub async fn send<C: ClientCommand>(
        &self,
        caller: &Arc<Caller>,
        request: C,
        board: fn(&C) -> &str,
        into_command: fn(C) -> Command,
    ) -> Result<C::Response> {
        let stream = self.stream_for_command(caller, board(&request)).await?;
        self.actors.command(&stream, caller, request, into_command).await
    }

    /// The stream of the board that a command is for. A board's rules check that a calling run of its own is
    /// still live. They know nothing of another board's runs, so such a caller is checked here.
    pub async fn stream_for_command(&self, caller: &Caller, board: &str) -> Result<StreamName> {
        let stream = board_stream(caller, board)?;
        if let Some(run) = caller.run()
            && run.task.board != stream.id()
        {
            self.admit_run(run, RunTokenUse::Unspecified).await?;
        }
        Ok(stream)
    }

    /// Whether a run's token may still be used in this way.
    pub async fn admit_run(&self, run: &RunScope, token_use: RunTokenUse) -> Result<()> {
        self.read(&Caller::system(), &run.task.board).await?.at.state.admit_run(run, token_use)
    }

    /// Unlike other reads this loads the actor, since a large board is too expensive to fold each time.
    pub async fn read(&self, caller: &Caller, board: &str) -> Result<BoardReader<'_>> {
        let stream = board_stream(caller, board)?;
        let at = self.actors.loaded(&stream, caller).await?;
        at.state.require_visible(&stream, caller)?;
        Ok(self.reader_at(stream, at))
    }

    pub fn reader_at(&self, stream: StreamName, at: At<BoardState>) -> BoardReader<'_> {
        BoardReader { boards: self, stream, at }
    }

    /// Fails unless the board is there for the caller, and takes new work.
    pub async fn require_active(&self, caller: &Caller, board: &str) -> Result<()> {
        let reader = self.read(caller, board).await?;
        board::require_active(&reader.at.state.board(&reader.stream))
    }
}
