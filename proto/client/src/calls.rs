//! The unary calls, by their request types.

use runstead_proto::{Command, v1::*};

/// A request for [`crate::Client::call`].
pub trait Call: prost::Message + Clone + 'static {
    type Response: prost::Message + Default + 'static;
    #[doc(hidden)]
    const PATH: &'static str;
    #[doc(hidden)]
    const IS_REPEATABLE: bool = true;

    #[doc(hidden)]
    fn prepare(&mut self) {}

    /// The messages that the request carries, and where their blobs belong.
    #[doc(hidden)]
    fn messages(&mut self) -> Option<(blob_scope::Kind, &mut [Message])> {
        None
    }
}

fn give_id(command: &mut impl Command) {
    let options = command.options_mut().get_or_insert_default();
    if options.command_id.is_empty() {
        // Ids that rise with time keep a stream's receipts side by side in the store.
        options.command_id = uuid::Uuid::now_v7().simple().to_string();
    }
}

macro_rules! calls {
    ($($service:literal { $($method:literal: $request:ident => $response:ident $($has_id:ident)? $({ $($extra:item)* })?,)* })*) => {
        $($(impl Call for $request {
            type Response = $response;
            const PATH: &'static str = concat!("/runstead.v1.", $service, "/", $method);

            $(fn prepare(&mut self) {
                $has_id(self);
            })?

            $($($extra)*)?
        })*)*
    };
}

macro_rules! carries {
    ($field:ident) => {
        fn messages(&mut self) -> Option<(blob_scope::Kind, &mut [Message])> {
            Some((
                blob_scope::Kind::Stream(format!("session/{}", self.session_id)),
                self.$field.as_mut_slice(),
            ))
        }
    };
}

calls! {
    "SessionService" {
        "CreateSession": CreateSessionRequest => CreateSessionResponse give_id,
        "SetTitle": SetTitleRequest => SetTitleResponse give_id,
        "EndSession": EndSessionRequest => EndSessionResponse give_id,
        "ArchiveSession": ArchiveSessionRequest => ArchiveSessionResponse give_id,
        "AppendMessage": AppendMessageRequest => AppendMessageResponse give_id { carries!(message); },
        "BeginTurn": BeginTurnRequest => BeginTurnResponse give_id,
        "RenewTurn": RenewTurnRequest => RenewTurnResponse,
        "EndTurn": EndTurnRequest => EndTurnResponse give_id,
        "InterruptTurn": InterruptTurnRequest => InterruptTurnResponse give_id,
        "TakeInput": TakeInputRequest => TakeInputResponse give_id,
        "AppendReply": AppendReplyRequest => AppendReplyResponse give_id,
        "FinishReply": FinishReplyRequest => FinishReplyResponse give_id { carries!(message); },
        "Ask": AskRequest => AskResponse give_id,
        "RequestApproval": RequestApprovalRequest => RequestApprovalResponse give_id,
        "AnswerPrompt": AnswerPromptRequest => AnswerPromptResponse give_id,
        "NoteToolProgress": NoteToolProgressRequest => NoteToolProgressResponse give_id,
        "SetTodos": SetTodosRequest => SetTodosResponse give_id,
        "Rewind": RewindRequest => RewindResponse give_id,
        "Compact": CompactRequest => CompactResponse give_id { carries!(summary); },
        "ForkSession": ForkSessionRequest => ForkSessionResponse give_id,
        "ImportSession": ImportSessionRequest => ImportSessionResponse give_id {
            fn messages(&mut self) -> Option<(blob_scope::Kind, &mut [Message])> {
                Some((blob_scope::Kind::Profile(self.session.as_ref()?.profile.clone()), &mut self.messages))
            }
        },
        "GetSession": GetSessionRequest => GetSessionResponse,
        "GetPrompt": GetPromptRequest => GetPromptResponse,
        "ListMessages": ListMessagesRequest => ListMessagesResponse,
        "ListSessions": ListSessionsRequest => ListSessionsResponse,
    }
    "BoardService" {
        "CreateBoard": CreateBoardRequest => CreateBoardResponse give_id,
        "UpdateBoard": UpdateBoardRequest => UpdateBoardResponse give_id,
        "GetBoard": GetBoardRequest => GetBoardResponse,
        "ListBoards": ListBoardsRequest => ListBoardsResponse,
    }
    "TaskService" {
        "CreateTask": CreateTaskRequest => CreateTaskResponse give_id,
        "UpdateTask": UpdateTaskRequest => UpdateTaskResponse give_id,
        "UpdateTasks": UpdateTasksRequest => UpdateTasksResponse give_id,
        "MoveTask": MoveTaskRequest => MoveTaskResponse give_id,
        "SpecifyTask": SpecifyTaskRequest => SpecifyTaskResponse give_id,
        "DecomposeTask": DecomposeTaskRequest => DecomposeTaskResponse give_id,
        "LinkTask": LinkTaskRequest => LinkTaskResponse give_id,
        "UnlinkTask": UnlinkTaskRequest => UnlinkTaskResponse give_id,
        "CommentOnTask": CommentOnTaskRequest => CommentOnTaskResponse give_id,
        "AttachFile": AttachFileRequest => AttachFileResponse give_id,
        "DetachFile": DetachFileRequest => DetachFileResponse give_id,
        "DeleteTask": DeleteTaskRequest => DeleteTaskResponse give_id,
        "ClaimTask": ClaimTaskRequest => ClaimTaskResponse give_id,
        "HeartbeatTask": HeartbeatTaskRequest => HeartbeatTaskResponse give_id,
        "CompleteTask": CompleteTaskRequest => CompleteTaskResponse give_id,
        "BlockTask": BlockTaskRequest => BlockTaskResponse give_id,
        "UnblockTask": UnblockTaskRequest => UnblockTaskResponse give_id,
        "RequestReview": RequestReviewRequest => RequestReviewResponse give_id,
        "RequestChanges": RequestChangesRequest => RequestChangesResponse give_id,
        "ImportTask": ImportTaskRequest => ImportTaskResponse give_id,
        "GetTask": GetTaskRequest => GetTaskResponse,
        "ExplainTask": ExplainTaskRequest => ExplainTaskResponse,
        "ListTasks": ListTasksRequest => ListTasksResponse,
        "ListRuns": ListRunsRequest => ListRunsResponse,
        "ListComments": ListCommentsRequest => ListCommentsResponse,
        "ListTaskRecords": ListTaskRecordsRequest => ListTaskRecordsResponse,
    }
    "StreamService" {
        "ListEvents": ListEventsRequest => ListEventsResponse,
        "Trace": TraceRequest => TraceResponse,
    }
    "WorkerService" {
        "ListWorkers": ListWorkersRequest => ListWorkersResponse,
    }
    "WorkflowService" {
        "RunWorkflow": RunWorkflowRequest => RunWorkflowResponse give_id,
        "ReleaseGate": ReleaseGateRequest => ReleaseGateResponse give_id,
        "SteerNode": SteerNodeRequest => SteerNodeResponse give_id,
        "AmendWorkflow": AmendWorkflowRequest => AmendWorkflowResponse give_id,
        "StopWorkflow": StopWorkflowRequest => StopWorkflowResponse give_id,
        "ResumeWorkflow": ResumeWorkflowRequest => ResumeWorkflowResponse give_id,
        "DismissWorkflow": DismissWorkflowRequest => DismissWorkflowResponse give_id,
        "KillNode": KillNodeRequest => KillNodeResponse give_id,
        "RetryNode": RetryNodeRequest => RetryNodeResponse give_id,
        "ValidateWorkflow": ValidateWorkflowRequest => ValidateWorkflowResponse,
        "DiffWorkflow": DiffWorkflowRequest => DiffWorkflowResponse,
        "GetWorkflow": GetWorkflowRequest => GetWorkflowResponse,
        "AwaitWorkflow": AwaitWorkflowRequest => AwaitWorkflowResponse,
        "ListWorkflows": ListWorkflowsRequest => ListWorkflowsResponse,
        "GetNodeOutput": GetNodeOutputRequest => GetNodeOutputResponse,
        "ListItems": ListItemsRequest => ListItemsResponse,
    }
    "LibraryService" {
        "SaveGraph": SaveGraphRequest => SaveGraphResponse give_id,
        "RemoveGraph": RemoveGraphRequest => RemoveGraphResponse give_id,
        "ListGraphs": ListGraphsRequest => ListGraphsResponse,
        "GetGraph": GetGraphRequest => GetGraphResponse,
    }
    "ScheduleService" {
        "CreateSchedule": CreateScheduleRequest => CreateScheduleResponse give_id,
        "UpdateSchedule": UpdateScheduleRequest => UpdateScheduleResponse give_id,
        "RunSchedule": RunScheduleRequest => RunScheduleResponse give_id,
        "ReleaseSlot": ReleaseSlotRequest => ReleaseSlotResponse give_id,
        "RemoveSchedule": RemoveScheduleRequest => RemoveScheduleResponse give_id,
        "GetSchedule": GetScheduleRequest => GetScheduleResponse,
        "ListSchedules": ListSchedulesRequest => ListSchedulesResponse,
    }
    "ConnectionService" {
        "OpenConnection": OpenConnectionRequest => OpenConnectionResponse give_id,
        "AnswerConnection": AnswerConnectionRequest => AnswerConnectionResponse give_id,
        "RetryTargets": RetryTargetsRequest => RetryTargetsResponse give_id,
        "InterruptConnection": InterruptConnectionRequest => InterruptConnectionResponse give_id,
        "GetConnection": GetConnectionRequest => GetConnectionResponse,
        "WakeConnection": WakeConnectionRequest => WakeConnectionResponse,
        "CompleteLogin": CompleteLoginRequest => CompleteLoginResponse,
    }
    "ToolService" {
        "AddToCatalog": AddToCatalogRequest => AddToCatalogResponse give_id,
        "RemoveFromCatalog": RemoveFromCatalogRequest => RemoveFromCatalogResponse give_id,
        "DisableServer": DisableServerRequest => DisableServerResponse give_id,
        "DisconnectServer": DisconnectServerRequest => DisconnectServerResponse give_id,
        "ListCatalog": ListCatalogRequest => ListCatalogResponse,
        "ListServers": ListServersRequest => ListServersResponse,
        "ListConnectors": ListConnectorsRequest => ListConnectorsResponse,
        "ListTools": ListToolsRequest => ListToolsResponse,
        "CallTool": CallToolRequest => CallToolResponse { const IS_REPEATABLE: bool = false; },
    }
    "InboxService" {
        "ListInbox": ListInboxRequest => ListInboxResponse,
    }
    "SearchService" {
        "Discover": DiscoverRequest => DiscoverResponse,
        "Scroll": ScrollRequest => ScrollResponse,
        "Read": ReadRequest => ReadResponse,
        "Browse": BrowseRequest => BrowseResponse,
    }
    "SettingsService" {
        "CreateProfile": CreateProfileRequest => CreateProfileResponse give_id,
        "UpdateProfile": UpdateProfileRequest => UpdateProfileResponse give_id,
        "ListProfiles": ListProfilesRequest => ListProfilesResponse,
        "CreateToken": CreateTokenRequest => CreateTokenResponse give_id,
        "RevokeToken": RevokeTokenRequest => RevokeTokenResponse give_id,
        "ListTokens": ListTokensRequest => ListTokensResponse,
        "SetConfig": SetConfigRequest => SetConfigResponse give_id,
        "ResolveToolsets": ResolveToolsetsRequest => ResolveToolsetsResponse,
        "PreviewConfig": PreviewConfigRequest => PreviewConfigResponse,
        "ListConfig": ListConfigRequest => ListConfigResponse,
    }
    "AdminService" {
        "GetLogTail": GetLogTailRequest => GetLogTailResponse,
        "GetStatus": GetStatusRequest => GetStatusResponse,
        "Purge": PurgeRequest => PurgeResponse,
        "ImportRecords": ImportRecordsRequest => ImportRecordsResponse,
    }
}

impl crate::Client {
    /// Creates a token and gives its secret, which is made here and never sent.
    pub async fn create_token(&self, token: Token) -> crate::Result<String> {
        let secret = crate::new_secret()?;
        let token = Token { secret_sha256: runstead_proto::token::secret_sha256(&secret), ..token };
        self.call(CreateTokenRequest { token: Some(token), options: None }).await.map(|_| secret)
    }
}
