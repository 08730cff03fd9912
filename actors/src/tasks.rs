//! The calls about tasks that take more than one board's rule: those that refer to a session, change
//! several tasks or add what workers there are, and all reading.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use prost::Message;
use runstead_domain::{
    Caller,
    board::{Command, records},
};
use runstead_engine::{Identity, Reply, Request, Resolved, cursor, error::stored_field, page};
use runstead_proto::{
    Command as _, Result,
    limits::{BATCH_ITEMS, PAGE_BYTES, REQUEST_BYTES},
    v1::*,
};

use crate::{
    boards::{Boards, Chain, board_stream},
    dispatch::Dispatcher,
    origins::Origins,
    run_token::{self, Signer},
};

pub struct TaskService {
    pub(crate) boards: Boards,
    pub(crate) origins: Origins,
    pub(crate) dispatcher: Arc<Dispatcher>,
    pub(crate) signer: Signer,
}

impl TaskService {
    pub async fn create_task(
        &self,
        caller: &Arc<Caller>,
        request: CreateTaskRequest,
    ) -> Result<CreateTaskResponse> {
        let stream = self.boards.stream_for_command(caller, &request.board).await?;
        let session_id = request.spec.as_ref().map_or("", |spec| &spec.session_id).to_owned();
        let actors = &self.boards.actors;
        let mut response = if session_id.is_empty() {
            actors.command(&stream, caller, request, Command::CreateTask).await?
        } else {
            let resolve = |request| async {
                self.origins.require_listener(caller, &session_id).await?;
                Ok(Resolved::new(Command::CreateTask(request)))
            };
            actors.resolving_command(&stream, caller, request, resolve).await?
        };
        // The warning is about the workers that there are now, so it is not stored with the reply.
        if !response.existing
            && let Some(task) = &response.task
        {
            response.warning = self.dispatcher.warning_for(&stream, task).await;
        }
        Ok(response)
    }

    /// Claims a task, which opens a run. The run token and the prompt are derived afterwards, and so are
    /// never stored with the reply.
    pub async fn claim_task(
        &self,
        caller: &Arc<Caller>,
        request: ClaimTaskRequest,
    ) -> Result<ClaimTaskResponse> {
        let stream = board_stream(caller, &request.board)?;
        let mut claim =
            self.boards.send(caller, request, |request| &request.board, Command::ClaimTask).await?;
        if let (Some(task), Some(lease)) = (&claim.task, &claim.lease) {
            claim.run_token = self.signer.sign(&run_token::scope(stream.id(), task, lease));
            let board = self.boards.read(&Caller::system(), stream.id()).await?;
            claim.prompt = board.briefing(task).await?.prompt();
        }
        Ok(claim)
    }

    /// Each task's change is a command of its own, and they share a commit.
    pub async fn update_tasks(
        &self,
        caller: &Arc<Caller>,
        request: UpdateTasksRequest,
    ) -> Result<UpdateTasksResponse> {
        let board = self.boards.read(caller, &request.board).await?;
        let stream = self.boards.stream_for_command(caller, &request.board).await?;
        let size_bytes = check_batch(&request)?;
        let identity = Identity::unary(caller, &request)?;
        let mut updates = Vec::new();
        for (index, task_id) in request.task_ids.iter().enumerate() {
            let update = UpdateTaskRequest {
                task_id: task_id.clone(),
                changes: request.changes.clone(),
                ..Default::default()
            };
            updates.push(Request::new(Command::UpdateTask(update), identity.part(index), None));
        }
        let outcomes =
            self.boards.actors.submit(&stream, caller.clone(), None, updates, size_bytes).await?.await?;

        let mut last_reply = Reply { seq: board.at.seq, ..Reply::default() };
        let mut results = Vec::new();
        let mut response_bytes = 0;
        for (id, outcome) in request.task_ids.into_iter().zip(outcomes) {
            let outcome = match outcome {
                Ok(reply) => {
                    let task = stored_field("the task", reply.decode::<UpdateTaskResponse>()?.task)?;
                    response_bytes += reply.body.len();
                    last_reply = reply;
                    task_result::Outcome::Task(if response_bytes > PAGE_BYTES { brief(task) } else { task })
                }
                Err(error) => task_result::Outcome::Error(error),
            };
            results.push(TaskResult { id, outcome: Some(outcome) });
        }
        Ok(UpdateTasksResponse { receipt: Some(self.boards.actors.receipt(&stream, &last_reply)), results })
    }

    pub async fn get_task(&self, caller: &Caller, request: GetTaskRequest) -> Result<GetTaskResponse> {
        let board = self.boards.read(caller, &request.board).await?;
        let task = board.task(caller, &request.task_id).await?;
        let mut prompt = String::new();
        if request.with_prompt {
            prompt = board.briefing_for(caller, &task).await?.prompt();
        }
        Ok(GetTaskResponse {
            body: board.body(&task).await?,
            result: board.result(&task).await?,
            lease: board.at.state.lease_of(&task).map(|lease| Lease::clone(lease)),
            child_ids: board.child_ids(caller, &task).await?,
            attachments: board.attachments(&task).await?,
            prompt,
            task: Some(task),
        })
    }

    pub async fn explain_task(
        &self,
        caller: &Caller,
        request: ExplainTaskRequest,
    ) -> Result<ExplainTaskResponse> {
        let board = self.boards.read(caller, &request.board).await?;
        let task = board.task(caller, &request.task_id).await?;
        let workers = self.dispatcher.workers().await;
        let obstacles = board.at.state.explain(&board.stream, &task, &workers, caller);
        Ok(ExplainTaskResponse { task: Some(task), obstacles })
    }

    pub async fn list_tasks(&self, caller: &Caller, request: ListTasksRequest) -> Result<ListTasksResponse> {
        self.boards.read(caller, &request.board).await?.list_tasks(caller, request).await
    }

    pub async fn list_runs(&self, caller: &Caller, request: ListRunsRequest) -> Result<ListRunsResponse> {
        let board = self.boards.read(caller, &request.board).await?;
        let task = board.task(caller, &request.task_id).await?;
        let page = HistoryPage {
            listing: format!("the runs of {}", task.id),
            size: request.page_size,
            token: &request.page_token,
        };
        let (runs, next_page_token) = page.read(records(&task).run, |seq| board.runs(&task.id, seq)).await?;
        Ok(ListRunsResponse { runs, next_page_token })
    }

    pub async fn list_comments(
        &self,
        caller: &Caller,
        request: ListCommentsRequest,
    ) -> Result<ListCommentsResponse> {
        let board = self.boards.read(caller, &request.board).await?;
        let task = board.task(caller, &request.task_id).await?;
        let page = HistoryPage {
            listing: format!("the comments of {}", task.id),
            size: request.page_size,
            token: &request.page_token,
        };
        let (comments, next_page_token) =
            page.read(records(&task).comment, |seq| board.comments(&task.id, seq)).await?;
        Ok(ListCommentsResponse { comments, next_page_token })
    }

    pub async fn list_task_records(
        &self,
        caller: &Caller,
        request: ListTaskRecordsRequest,
    ) -> Result<ListTaskRecordsResponse> {
        let board = self.boards.read(caller, &request.board).await?;
        let task = board.task(caller, &request.task_id).await?;
        let page = HistoryPage {
            listing: format!("the records of {}", task.id),
            size: request.page_size,
            token: &request.page_token,
        };
        let (records, next_page_token) =
            page.read(records(&task).last, |seq| board.history(&task.id, seq)).await?;
        Ok(ListTaskRecordsResponse { records, next_page_token })
    }
}

/// Returns the size of the commands that the request stands for.
fn check_batch(request: &UpdateTasksRequest) -> Result<usize> {
    if request.expected_seq().is_some() {
        return Err(Error::invalid("expected_seq suits one command, and this is several; use UpdateTask"));
    }
    let count = request.task_ids.len();
    let size_bytes = count * request.changes.as_ref().map_or(0, TaskChanges::encoded_len);
    if count > BATCH_ITEMS || size_bytes > REQUEST_BYTES {
        let message =
            format!("one call changes at most {BATCH_ITEMS} tasks, with 16 MiB of changes in all; split it");
        return Err(Error::new(Reason::TooLarge, message).with_value(count));
    }
    Ok(size_bytes)
}

fn brief(Task { id, title, status, .. }: Task) -> Task {
    Task { id, title, status, ..Task::default() }
}

/// A page that is asked for of a task's runs, comments or records.
struct HistoryPage<'a> {
    listing: String,
    size: u32,
    token: &'a str,
}

impl HistoryPage<'_> {
    /// `chain_from` reads backwards from a `seq`. A token holds the `seq` of the last item that was given.
    async fn read<'a, T: Message + 'a>(
        &self,
        latest_seq: u64,
        chain_from: impl FnOnce(u64) -> Chain<'a, T>,
    ) -> Result<(Vec<T>, String)> {
        let items = match cursor::resolve_page(&self.listing, self.token)? {
            None => chain_from(latest_seq),
            Some(place) => {
                let given_seq = place.first_chunk().map_or(0, |seq| u64::from_be_bytes(*seq));
                chain_from(given_seq.min(latest_seq)).skip(1).boxed()
            }
        };
        let items = items.map_ok(|(seq, item)| (seq.to_be_bytes().to_vec(), item)).boxed();
        page::take(&self.listing, items, page::size(self.size), |_| true).await
    }
}
