//! Operations on boards that take more than one command to an actor, and all reading of them.

mod briefing;
mod listing;
mod reader;

use std::{sync::Arc, time::Duration};

use prost::Message as _;
pub(crate) use reader::Reader;
use runstead_domain::{
    Caller, RunScope,
    board::{self, BoardState, Command},
};
use runstead_proto::{
    Command as _, DEFAULT_BOARD, Result, StreamName, is_system_board,
    limits::{BATCH_ITEMS, PAGE_BYTES, REQUEST_BYTES},
    v1::*,
};

use crate::{Identity, Reply, Request, Runtime, error::corrupt, run_token};

const BOARDS: usize = 1000;
/// How soon a stream that a run opened notices the run's end.
const RUN_CHECK_EVERY: Duration = Duration::from_millis(500);

/// The stream that a request's `board` field means.
pub fn board_stream(caller: &Caller, board: &str) -> Result<StreamName> {
    match (board, caller.boards()) {
        ("", [only]) => StreamName::board(only),
        ("", _) => StreamName::board(DEFAULT_BOARD),
        _ => StreamName::board(board),
    }
}

/// Counts would tell of tasks that the caller may not see.
pub(crate) fn seen_by(caller: &Caller, mut summary: BoardSummary) -> BoardSummary {
    if !caller.sees_every_task() {
        summary = BoardSummary { board: summary.board, ..BoardSummary::default() };
    }
    summary
}

impl Runtime {
    pub async fn require_room_for_board(&self) -> Result<()> {
        self.catalog.catch_up("").await?;
        if self
            .catalog
            .boards()
            .await?
            .keys()
            .filter(|id| !is_system_board(&String::from_utf8_lossy(id)))
            .count()
            < BOARDS
        {
            return Ok(());
        }
        Err(Error::new(Reason::LimitReached, format!("there are already {BOARDS} boards; purge one"))
            .with_value(BOARDS))
    }

    pub async fn get_board(&self, caller: &Caller, request: GetBoardRequest) -> Result<GetBoardResponse> {
        let board = self.read_board(caller, &request.board).await?;
        Ok(GetBoardResponse {
            summary: Some(seen_by(caller, board.at.state.summary(&board.stream, board.at.seq))),
        })
    }

    /// Each task's change is a command of its own, and they share a commit.
    pub async fn update_tasks(
        &self,
        caller: Arc<Caller>,
        mut request: UpdateTasksRequest,
    ) -> Result<UpdateTasksResponse> {
        let (board, identity) =
            (self.read_board(&caller, &request.board).await?, Identity::unary(&caller, &mut request)?);
        if let Some(run) = caller.run().filter(|run| run.task.board != board.stream.id()) {
            self.require_running(run).await?;
        }
        if request.expected_seq().is_some() {
            return Err(Error::invalid(
                "expected_seq suits one command, and this is several; use UpdateTask",
            ));
        }
        let size_bytes =
            request.task_ids.len() * request.changes.as_ref().map_or(0, TaskChanges::encoded_len);
        if request.task_ids.len() > BATCH_ITEMS || size_bytes > REQUEST_BYTES {
            let message = format!(
                "one call changes at most {BATCH_ITEMS} tasks, with 16 MiB of changes in all; split it"
            );
            return Err(Error::new(Reason::TooLarge, message).with_value(request.task_ids.len()));
        }
        let update = |(index, task_id): (usize, &String)| {
            let update = UpdateTaskRequest {
                task_id: task_id.clone(),
                changes: request.changes.clone(),
                ..Default::default()
            };
            Request::<BoardState>::new(Command::UpdateTask(update), identity.part(index), None)
        };
        let updates = request.task_ids.iter().enumerate().map(update).collect();
        let outcomes = self.submit(&board.stream, caller, None, updates, size_bytes).await?.await?;
        let (mut last, mut results) = (Reply { seq: board.at.seq, ..Reply::default() }, Vec::new());
        let mut response_bytes = 0;
        for (id, outcome) in request.task_ids.into_iter().zip(outcomes) {
            let outcome = match outcome {
                Ok(reply) => {
                    last = reply;
                    let updated = UpdateTaskResponse::decode(last.body.clone())
                        .map_err(|cause| corrupt("the reply", cause))?;
                    response_bytes += last.body.len();
                    let brief =
                        |Task { id, title, status, .. }| Task { id, title, status, ..Task::default() };
                    updated.task.map(|task| {
                        task_result::Outcome::Task(if response_bytes > PAGE_BYTES {
                            brief(task)
                        } else {
                            task
                        })
                    })
                }
                Err(error) => Some(task_result::Outcome::Error(error)),
            };
            results.push(TaskResult { id, outcome });
        }
        Ok(UpdateTasksResponse { receipt: Some(self.receipt(&board.stream, &last)), results })
    }

    /// Adds what is derived from a claim, and so is never stored with its reply.
    pub async fn brief_claimant(&self, stream: &StreamName, claim: &mut ClaimTaskResponse) -> Result<()> {
        let Some((task, lease)) = claim.task.as_ref().zip(claim.lease.as_ref()) else { return Ok(()) };
        claim.run_token = self.signer.sign(&run_token::scope(stream.id(), task, lease));
        claim.prompt = self.read_board(&Caller::system(), stream.id()).await?.briefing(task).await?.prompt();
        Ok(())
    }

    /// Set when a new task would wait for ever with the workers that there are.
    pub async fn warning_for(&self, stream: &StreamName, task: &Task) -> Option<Obstacle> {
        let warning = board::no_worker(stream.id(), task, self.roster.lock().connected())
            .filter(|_| task.status() != TaskStatus::Triage)?;
        match self.log.shards() {
            Some(_) => board::no_worker(stream.id(), task, self.workers().await.iter()),
            None => Some(warning),
        }
    }

    pub async fn get_task(&self, caller: &Caller, request: GetTaskRequest) -> Result<GetTaskResponse> {
        let board = self.read_board(caller, &request.board).await?;
        let task = board.task(caller, &request.task_id).await?;
        Ok(GetTaskResponse {
            body: board.body(&task).await?,
            result: board.result(&task).await?,
            lease: board.at.state.lease_of(&task).map(|lease| Lease::clone(lease)),
            child_ids: board.child_ids(caller, &task).await?,
            attachments: board.attachments(&task).await?,
            prompt: if request.with_prompt {
                board.briefing_for(caller, &task).await?.prompt()
            } else {
                String::new()
            },
            task: Some(task),
        })
    }

    pub async fn explain_task(
        &self,
        caller: &Caller,
        request: ExplainTaskRequest,
    ) -> Result<ExplainTaskResponse> {
        let board = self.read_board(caller, &request.board).await?;
        let task = board.task(caller, &request.task_id).await?;
        let obstacles = board.at.state.explain(&board.stream, &task, &self.workers().await, caller);
        Ok(ExplainTaskResponse { task: Some(task), obstacles })
    }

    /// The bearer of a run's token, whose run may have ended.
    pub fn run_caller(&self, token: &str) -> Option<Caller> {
        self.signer.open(token).map(Caller::of_run)
    }

    pub async fn require_running(&self, run: &RunScope) -> Result<()> {
        self.read_board(&Caller::system(), &run.task.board).await?.at.state.require_running(run).map(drop)
    }

    pub async fn require_leased(&self, run: &RunScope, may_be_revoked: bool) -> Result<()> {
        self.read_board(&Caller::system(), &run.task.board)
            .await?
            .at
            .state
            .require_leased(run, may_be_revoked)
    }

    /// Waits for a run to end, and gives the refusal that its token then gets.
    pub async fn run_ended(&self, run: &RunScope) -> Error {
        loop {
            tokio::time::sleep(RUN_CHECK_EVERY).await;
            if let Err(error) = self.require_running(run).await {
                return error;
            }
        }
    }
}
