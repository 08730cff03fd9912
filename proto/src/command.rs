//! What the requests that change a stream have in common.

use crate::v1::*;

/// A request that changes a stream, at most once per command id.
pub trait Command: prost::Name + Clone + Default + 'static {
    type Response: prost::Message + Default + 'static;

    fn expected_seq(&self) -> Option<u64>;
    fn options_mut(&mut self) -> &mut Option<CommandOptions>;
    fn receipt_mut(response: &mut Self::Response) -> &mut Option<Receipt>;
}

/// A command that `SessionService.Pipeline` takes.
pub trait Pipelined: Command {
    fn wrap(self) -> pipelined_command::Command;
    fn wrap_reply(response: Self::Response) -> pipelined_reply::Reply;
    fn unwrap_reply(reply: pipelined_reply::Reply) -> crate::Result<Self::Response>;
}

macro_rules! commands {
    ($($request:ident => $response:ident $(as $variant:ident)?,)*) => {$(
        impl Command for $request {
            type Response = $response;

            fn expected_seq(&self) -> Option<u64> {
                self.options.as_ref()?.expected_seq
            }

            fn options_mut(&mut self) -> &mut Option<CommandOptions> {
                &mut self.options
            }

            fn receipt_mut(response: &mut $response) -> &mut Option<Receipt> {
                &mut response.receipt
            }
        }

        $(impl Pipelined for $request {
            fn wrap(self) -> pipelined_command::Command {
                pipelined_command::Command::$variant(self)
            }

            fn wrap_reply(response: $response) -> pipelined_reply::Reply {
                pipelined_reply::Reply::$variant(response)
            }

            fn unwrap_reply(reply: pipelined_reply::Reply) -> crate::Result<$response> {
                match reply {
                    pipelined_reply::Reply::$variant(response) => Ok(response),
                    pipelined_reply::Reply::Error(error) => Err(error),
                    _ => Err(Error::new(Reason::Internal, "the gateway answered with another command's reply")),
                }
            }
        })?
    )*};
}

commands! {
    AppendMessageRequest => AppendMessageResponse as AppendMessage,
    AppendReplyRequest => AppendReplyResponse as AppendReply,
    FinishReplyRequest => FinishReplyResponse as FinishReply,
    BeginTurnRequest => BeginTurnResponse as BeginTurn,
    RenewTurnRequest => RenewTurnResponse as RenewTurn,
    EndTurnRequest => EndTurnResponse as EndTurn,
    TakeInputRequest => TakeInputResponse as TakeInput,
    NoteToolProgressRequest => NoteToolProgressResponse,
    SetTodosRequest => SetTodosResponse as SetTodos,
    CreateSessionRequest => CreateSessionResponse,
    SetTitleRequest => SetTitleResponse,
    EndSessionRequest => EndSessionResponse,
    ArchiveSessionRequest => ArchiveSessionResponse,
    InterruptTurnRequest => InterruptTurnResponse,
    AskRequest => AskResponse,
    RequestApprovalRequest => RequestApprovalResponse,
    AnswerPromptRequest => AnswerPromptResponse,
    RewindRequest => RewindResponse,
    CompactRequest => CompactResponse,
    ForkSessionRequest => ForkSessionResponse,
    ImportSessionRequest => ImportSessionResponse,
    CreateProfileRequest => CreateProfileResponse,
    UpdateProfileRequest => UpdateProfileResponse,
    CreateTokenRequest => CreateTokenResponse,
    RevokeTokenRequest => RevokeTokenResponse,
    SetConfigRequest => SetConfigResponse,
    CreateBoardRequest => CreateBoardResponse,
    UpdateBoardRequest => UpdateBoardResponse,
    CreateTaskRequest => CreateTaskResponse,
    UpdateTaskRequest => UpdateTaskResponse,
    UpdateTasksRequest => UpdateTasksResponse,
    MoveTaskRequest => MoveTaskResponse,
    SpecifyTaskRequest => SpecifyTaskResponse,
    DecomposeTaskRequest => DecomposeTaskResponse,
    LinkTaskRequest => LinkTaskResponse,
    UnlinkTaskRequest => UnlinkTaskResponse,
    CommentOnTaskRequest => CommentOnTaskResponse,
    AttachFileRequest => AttachFileResponse,
    DetachFileRequest => DetachFileResponse,
    DeleteTaskRequest => DeleteTaskResponse,
    ClaimTaskRequest => ClaimTaskResponse,
    HeartbeatTaskRequest => HeartbeatTaskResponse,
    CompleteTaskRequest => CompleteTaskResponse,
    BlockTaskRequest => BlockTaskResponse,
    UnblockTaskRequest => UnblockTaskResponse,
    RequestReviewRequest => RequestReviewResponse,
    RequestChangesRequest => RequestChangesResponse,
    ImportTaskRequest => ImportTaskResponse,
    RunWorkflowRequest => RunWorkflowResponse,
    ReleaseGateRequest => ReleaseGateResponse,
    SteerNodeRequest => SteerNodeResponse,
    AmendWorkflowRequest => AmendWorkflowResponse,
    StopWorkflowRequest => StopWorkflowResponse,
    ResumeWorkflowRequest => ResumeWorkflowResponse,
    DismissWorkflowRequest => DismissWorkflowResponse,
    KillNodeRequest => KillNodeResponse,
    RetryNodeRequest => RetryNodeResponse,
    SaveGraphRequest => SaveGraphResponse,
    RemoveGraphRequest => RemoveGraphResponse,
    CreateScheduleRequest => CreateScheduleResponse,
    UpdateScheduleRequest => UpdateScheduleResponse,
    RunScheduleRequest => RunScheduleResponse,
    ReleaseSlotRequest => ReleaseSlotResponse,
    RemoveScheduleRequest => RemoveScheduleResponse,
    OpenConnectionRequest => OpenConnectionResponse,
    AnswerConnectionRequest => AnswerConnectionResponse,
    RetryTargetsRequest => RetryTargetsResponse,
    InterruptConnectionRequest => InterruptConnectionResponse,
    AddToCatalogRequest => AddToCatalogResponse,
    RemoveFromCatalogRequest => RemoveFromCatalogResponse,
    DisableServerRequest => DisableServerResponse,
    DisconnectServerRequest => DisconnectServerResponse,
}
