//! Creating a board, and changing its settings.

use runstead_proto::{
    DEFAULT_BOARD, Result, is_system_board,
    time::Timestamp,
    v1::{board_event::Kind as Happened, *},
};

use super::{Draft, create::profile_name, require_whole_board};
use crate::{validate, wrong_state};

/// The highest value of `max_attempts`, which limits a task's failed runs, and of `max_returns`, which limits
/// how often it goes back to the queue.
const MAX_TRIES: u32 = 1000;

/// A board with the default settings.
pub(super) fn new_board(id: &str, created_at: Option<Timestamp>) -> Board {
    Board {
        id: id.to_owned(),
        created_at,
        max_attempts: 2,
        max_returns: 20,
        backoff_ms: 1000,
        rate_limit_pause_ms: 300_000,
        max_runtime_ms: 4 * 60 * 60 * 1000,
        ..Board::default()
    }
}

/// Checks a limit on a task's attempts or returns.
pub(super) fn retry_limit(what: &str, count: u32) -> Result<u32> {
    if (1..=MAX_TRIES).contains(&count) {
        return Ok(count);
    }
    Err(Error::invalid(format!("{what} is {count}; it must be from 1 to {MAX_TRIES}")).with_value(count))
}

/// Refuses a system board, which Runstead manages by itself.
pub(crate) fn require_ordinary(board_id: &str) -> Result<()> {
    if is_system_board(board_id) {
        let message = format!("{board_id} is a system board, which has only the tasks of workflow runs");
        return Err(Error::invalid(message).with_value(board_id));
    }
    Ok(())
}

impl Draft<'_> {
    pub fn create_board(&mut self, request: CreateBoardRequest) -> Result<CreateBoardResponse> {
        require_whole_board(self.context.caller, "create one")?;
        let id = &self.board.id;
        require_ordinary(id)?;
        if self.state.board.is_some() || id == DEFAULT_BOARD {
            let message = format!("there is already a board {id:?}; choose another name");
            return Err(Error::new(Reason::AlreadyExists, message).with_value(id));
        }
        let board = self.save_board(request.changes.unwrap_or_default())?;
        Ok(CreateBoardResponse { receipt: None, board: Some(board) })
    }

    pub fn update_board(&mut self, request: UpdateBoardRequest) -> Result<UpdateBoardResponse> {
        require_whole_board(self.context.caller, "change its settings")?;
        let board = self.save_board(request.changes.unwrap_or_default())?;
        Ok(UpdateBoardResponse { receipt: None, board: Some(board) })
    }

    /// Applies the changes, and records the board if it is new or has changed. A setting that `changes`
    /// leaves out keeps its value.
    fn save_board(&mut self, changes: BoardChanges) -> Result<Board> {
        let old = self.board.clone().into_owned();
        if old.manual_review && changes.manual_review == Some(false) {
            self.context.caller.require_person("take reviews away from people")?;
        }
        if changes.archived == Some(true) {
            require_ordinary(&old.id)?;
        }
        let duration =
            |what, asked: Option<u32>, old_ms| validate::duration_ms(what, asked.unwrap_or(old_ms), 0);
        let board = Board {
            description: changes.description.unwrap_or(old.description),
            archived: changes.archived.unwrap_or(old.archived),
            default_assignee: profile_name(&changes.default_assignee.unwrap_or(old.default_assignee))?,
            max_running: changes.max_running.unwrap_or(old.max_running),
            max_running_per_profile: changes.max_running_per_profile.unwrap_or(old.max_running_per_profile),
            manual_review: changes.manual_review.unwrap_or(old.manual_review),
            max_attempts: retry_limit("max_attempts", changes.max_attempts.unwrap_or(old.max_attempts))?,
            max_returns: retry_limit("max_returns", changes.max_returns.unwrap_or(old.max_returns))?,
            backoff_ms: duration("backoff_ms", changes.backoff_ms, old.backoff_ms)?,
            rate_limit_pause_ms: duration(
                "rate_limit_pause_ms",
                changes.rate_limit_pause_ms,
                old.rate_limit_pause_ms,
            )?,
            max_runtime_ms: duration("max_runtime_ms", changes.max_runtime_ms, old.max_runtime_ms)?,
            ..old
        };
        validate::labels([("the description", &board.description)])?;
        if self.state.board.as_ref() != Some(&board) {
            self.record_without_task(Happened::BoardSaved(board.clone()));
        }
        Ok(board)
    }
}

/// Refuses a board that is archived.
pub fn require_active(Board { id, archived, .. }: &Board) -> Result<()> {
    if *archived {
        return Err(wrong_state(format!(
            "board {id} is archived; bring it back with `runstead board archive {id} --undo`"
        )));
    }
    Ok(())
}
