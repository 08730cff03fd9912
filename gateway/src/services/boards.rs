use std::sync::Arc;

use futures::TryStreamExt;
use runstead_actors::board_stream;
use runstead_client::stubs::{
    board_service_server::BoardService, task_service_server::TaskService,
    worker_service_server::WorkerService,
};
use runstead_domain::{
    Caller,
    board::{BoardState, Command as Order},
};
use runstead_proto::{Command, Result, StreamName, home_board, v1::*};
use tonic::{Request, Response, Status, Streaming, async_trait};

use super::{Answer, Answers, Services, answer, open, service, unchecked, unreadable};
use crate::{access::Access, status::status};

impl Services {
    async fn tell_board<C: Command>(
        &self,
        request: Request<C>,
        board: fn(&C) -> &str,
        order: fn(C) -> Order,
    ) -> Answer<C::Response> {
        let (access, command) = open(request)?;
        let stream = board_stream(&access.caller, board(&command)).map_err(status)?;
        // A board checks its own runs as it decides, and knows nothing of another board's.
        if let Some(run) = access.caller.run().filter(|run| run.task.board != stream.id()) {
            self.runtime.require_running(run).await.map_err(status)?;
        }
        answer(self.runtime.command::<BoardState, C>(&stream, access.caller, command, order).await)
    }
}

/// The caller, and the stream that a request's `board` means to them.
fn addressed<T>(request: &Request<T>, board: &str) -> Result<(Arc<Caller>, StreamName), Status> {
    let access = request.extensions().get::<Access>().ok_or_else(unchecked)?;
    Ok((access.caller.clone(), board_stream(&access.caller, board).map_err(status)?))
}

service! {
    BoardService
    queries {
        get_board: GetBoardRequest => GetBoardResponse,
        list_boards: ListBoardsRequest => ListBoardsResponse,
    }

    async fn update_board(&self, request: Request<UpdateBoardRequest>) -> Answer<UpdateBoardResponse> {
        // A system board needs no creating, so a slip in its name must not make one.
        let (caller, stream) = addressed(&request, &request.get_ref().board)?;
        self.runtime.get_board(&caller, GetBoardRequest { board: home_board(stream.id()).to_owned() }).await.map_err(status)?;
        self.tell_board(request, |request| &request.board, Order::UpdateBoard).await
    }

    async fn create_board(&self, request: Request<CreateBoardRequest>) -> Answer<CreateBoardResponse> {
        self.runtime.require_room_for_board().await.map_err(status)?;
        self.tell_board(request, |request| &request.board, Order::CreateBoard).await
    }
}

service! {
    TaskService
    commands by tell_board(board) {
        update_task: UpdateTaskRequest as Order::UpdateTask,
        move_task: MoveTaskRequest as Order::MoveTask,
        specify_task: SpecifyTaskRequest as Order::SpecifyTask,
        decompose_task: DecomposeTaskRequest as Order::DecomposeTask,
        link_task: LinkTaskRequest as Order::LinkTask,
        unlink_task: UnlinkTaskRequest as Order::UnlinkTask,
        comment_on_task: CommentOnTaskRequest as Order::CommentOnTask,
        attach_file: AttachFileRequest as Order::AttachFile,
        detach_file: DetachFileRequest as Order::DetachFile,
        delete_task: DeleteTaskRequest as Order::DeleteTask,
        heartbeat_task: HeartbeatTaskRequest as Order::HeartbeatTask,
        complete_task: CompleteTaskRequest as Order::CompleteTask,
        block_task: BlockTaskRequest as Order::BlockTask,
        unblock_task: UnblockTaskRequest as Order::UnblockTask,
        request_review: RequestReviewRequest as Order::RequestReview,
        request_changes: RequestChangesRequest as Order::RequestChanges,
        import_task: ImportTaskRequest as Order::ImportTask,
    }
    queries {
        get_task: GetTaskRequest => GetTaskResponse,
        explain_task: ExplainTaskRequest => ExplainTaskResponse,
        list_tasks: ListTasksRequest => ListTasksResponse,
        list_runs: ListRunsRequest => ListRunsResponse,
        list_comments: ListCommentsRequest => ListCommentsResponse,
        list_task_records: ListTaskRecordsRequest => ListTaskRecordsResponse,
    }

    async fn create_task(&self, request: Request<CreateTaskRequest>) -> Answer<CreateTaskResponse> {
        let (caller, stream) = addressed(&request, &request.get_ref().board)?;
        let session_id = request.get_ref().spec.as_ref().map_or("", |spec| &spec.session_id);
        self.runtime.require_listener(&caller, session_id).await.map_err(status)?;
        let created = self.tell_board(request, |request| &request.board, Order::CreateTask).await?.into_inner();
        let warning = match created.task.as_ref().filter(|_| !created.existing) {
            Some(task) => self.runtime.warning_for(&stream, task).await,
            None => None,
        };
        Ok(Response::new(CreateTaskResponse { warning, ..created }))
    }

    async fn update_tasks(&self, request: Request<UpdateTasksRequest>) -> Answer<UpdateTasksResponse> {
        let (access, request) = open(request)?;
        answer(self.runtime.update_tasks(access.caller, request).await)
    }

    async fn claim_task(&self, request: Request<ClaimTaskRequest>) -> Answer<ClaimTaskResponse> {
        let (_, stream) = addressed(&request, &request.get_ref().board)?;
        let mut claim = self.tell_board(request, |request| &request.board, Order::ClaimTask).await?.into_inner();
        answer(self.runtime.brief_claimant(&stream, &mut claim).await.map(|()| claim))
    }
}

#[async_trait]
impl WorkerService for Services {
    type WorkStream = Answers<WorkResponse>;

    async fn work(&self, request: Request<Streaming<WorkRequest>>) -> Answer<Self::WorkStream> {
        let (access, requests) = open(request)?;
        let responses = self.runtime.work(&access.caller, requests.map_err(|status| unreadable(&status)));
        Ok(Response::new(access.guard(responses)))
    }

    async fn list_workers(&self, request: Request<ListWorkersRequest>) -> Answer<ListWorkersResponse> {
        let (access, request) = open(request)?;
        Ok(Response::new(self.runtime.list_workers(&access.caller, &request).await))
    }
}
