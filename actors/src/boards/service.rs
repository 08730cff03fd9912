//! Creating, changing and listing boards.

use std::sync::Arc;

use runstead_domain::{
    Caller,
    board::{BoardState, Command},
};
use runstead_engine::Resolved;
use runstead_proto::{Command as ClientCommand, Result, home_board, is_system_board, v1::*};
use runstead_views::Listings;

use super::{Boards, board_stream};

const BOARDS: usize = 1000;

pub struct BoardService {
    pub(crate) boards: Boards,
    pub(crate) listings: Listings,
}

impl BoardService {
    /// Runs a command that refers to nothing outside its board.
    pub async fn send<C: ClientCommand>(
        &self,
        caller: &Arc<Caller>,
        request: C,
        board: fn(&C) -> &str,
        into_command: fn(C) -> Command,
    ) -> Result<C::Response> {
        self.boards.send(caller, request, board, into_command).await
    }

    pub async fn create_board(
        &self,
        caller: &Arc<Caller>,
        request: CreateBoardRequest,
    ) -> Result<CreateBoardResponse> {
        let stream = board_stream(caller, &request.board)?;
        self.boards
            .actors
            .resolving_command(&stream, caller, request, |request| self.resolve_create(request))
            .await
    }

    async fn resolve_create(&self, request: CreateBoardRequest) -> Result<Resolved<BoardState>> {
        self.listings.catch_up().await?;
        let count = self.listings.boards().await?.keys().filter(|id| !is_system_board(id)).count();
        if count >= BOARDS {
            let message = format!("there are already {BOARDS} boards; purge one");
            return Err(Error::new(Reason::LimitReached, message).with_value(BOARDS));
        }
        Ok(Resolved::new(Command::CreateBoard(request)))
    }

    pub async fn update_board(
        &self,
        caller: &Arc<Caller>,
        request: UpdateBoardRequest,
    ) -> Result<UpdateBoardResponse> {
        let stream = board_stream(caller, &request.board)?;
        let resolve = |request| async {
            // A system board comes into being on first use. Its ordinary board must exist, so that a mistyped
            // name does not create one.
            self.boards.read(caller, home_board(stream.id())).await?;
            Ok(Resolved::new(Command::UpdateBoard(request)))
        };
        self.boards.actors.resolving_command(&stream, caller, request, resolve).await
    }

    pub async fn get_board(&self, caller: &Caller, request: GetBoardRequest) -> Result<GetBoardResponse> {
        let board = self.boards.read(caller, &request.board).await?;
        let summary = board.at.state.summary(&board.stream, board.at.seq);
        Ok(GetBoardResponse { summary: Some(caller.view_of_board(summary)) })
    }

    pub async fn list_boards(
        &self,
        caller: &Caller,
        request: ListBoardsRequest,
    ) -> Result<ListBoardsResponse> {
        self.listings.list_boards(caller, request).await
    }
}
