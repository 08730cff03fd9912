use futures::TryStreamExt;
use runstead_actors::{Identity, board_stream};
use runstead_client::stubs::{
    board_service_server::BoardService, task_service_server::TaskService,
    worker_service_server::WorkerService,
};
use runstead_domain::board::{BoardState, Command as Order};
use runstead_proto::{Command, Result, StreamName, v1::*};
use tonic::{Request, Response, Status, Streaming, async_trait};

use super::{Answer, Answers, Services, answer, open, unreadable};
use crate::status::status;

impl Services {
    async fn tell_board<C: Command>(
        &self,
        request: Request<C>,
        board: fn(&C) -> &str,
        order: fn(C) -> Order,
    ) -> Result<(StreamName, C::Response), Status> {
        let (access, mut command) = open(request)?;
        let stream = board_stream(&access.caller, board(&command)).map_err(status)?;
        let identity = Identity::unary(&access.caller, &mut command).map_err(status)?;
        let (size_bytes, expected_seq) = (command.encoded_len(), command.expected_seq());
        let request = runstead_actors::Request::<BoardState>::new(order(command), identity, expected_seq);
        let reply = self.runtime.run(&stream, access.caller, request, size_bytes).await;
        self.acknowledge::<C>(&stream, reply).map(|response| (stream, response.into_inner()))
    }
}

/// Implements a service whose plain methods pass a command to a board, or a query to the runtime.
macro_rules! service {
    (
        $service:ident
        commands { $($command:ident: $request:ident as $order:ident,)* }
        queries { $($query:ident: $asked:ident => $answered:ident,)* }
        $($other:tt)*
    ) => {
        #[async_trait]
        impl $service for Services {
            $(async fn $command(&self, request: Request<$request>) -> Answer<<$request as Command>::Response> {
                Ok(Response::new(self.tell_board(request, |request| &request.board, Order::$order).await?.1))
            })*

            $(async fn $query(&self, request: Request<$asked>) -> Answer<$answered> {
                let (access, request) = open(request)?;
                answer(self.runtime.$query(&access.caller, request).await)
            })*

            $($other)*
        }
    };
}

service! {
    BoardService
    commands {
        update_board: UpdateBoardRequest as UpdateBoard,
    }
    queries {
        get_board: GetBoardRequest => GetBoardResponse,
        list_boards: ListBoardsRequest => ListBoardsResponse,
    }

    async fn create_board(&self, request: Request<CreateBoardRequest>) -> Answer<CreateBoardResponse> {
        self.runtime.require_room_for_board().await.map_err(status)?;
        Ok(Response::new(self.tell_board(request, |request| &request.board, Order::CreateBoard).await?.1))
    }
}

service! {
    TaskService
    commands {
        update_task: UpdateTaskRequest as UpdateTask,
        move_task: MoveTaskRequest as MoveTask,
        specify_task: SpecifyTaskRequest as SpecifyTask,
        decompose_task: DecomposeTaskRequest as DecomposeTask,
        link_task: LinkTaskRequest as LinkTask,
        unlink_task: UnlinkTaskRequest as UnlinkTask,
        comment_on_task: CommentOnTaskRequest as CommentOnTask,
        attach_file: AttachFileRequest as AttachFile,
        detach_file: DetachFileRequest as DetachFile,
        delete_task: DeleteTaskRequest as DeleteTask,
        heartbeat_task: HeartbeatTaskRequest as HeartbeatTask,
        complete_task: CompleteTaskRequest as CompleteTask,
        block_task: BlockTaskRequest as BlockTask,
        unblock_task: UnblockTaskRequest as UnblockTask,
        request_review: RequestReviewRequest as RequestReview,
        request_changes: RequestChangesRequest as RequestChanges,
        import_task: ImportTaskRequest as ImportTask,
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
        let (stream, created) = self.tell_board(request, |request| &request.board, Order::CreateTask).await?;
        let new_task = created.task.as_ref().filter(|_| !created.existing);
        let warning = new_task.and_then(|task| self.runtime.warning_for(&stream, task));
        Ok(Response::new(CreateTaskResponse { warning, ..created }))
    }

    async fn update_tasks(&self, request: Request<UpdateTasksRequest>) -> Answer<UpdateTasksResponse> {
        let (access, request) = open(request)?;
        answer(self.runtime.update_tasks(access.caller, request).await)
    }

    async fn claim_task(&self, request: Request<ClaimTaskRequest>) -> Answer<ClaimTaskResponse> {
        let (stream, mut claim) = self.tell_board(request, |request| &request.board, Order::ClaimTask).await?;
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
        Ok(Response::new(self.runtime.list_workers(&access.caller, &request)))
    }
}
