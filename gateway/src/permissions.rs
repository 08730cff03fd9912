//! What each route asks of a token. A route that is not listed here is not served.

use runstead_proto::v1::Permission::{self, *};

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Requirement {
    Nothing,
    AnyToken,
    OneOf(&'static [Permission]),
}

pub fn requirement(path: &str) -> Option<Requirement> {
    let Some((service, method)) = path.strip_prefix("/runstead.v1.").and_then(|rest| rest.split_once('/'))
    else {
        return match path {
            crate::CALLBACK_PATH
            | "/healthz"
            | "/grpc.health.v1.Health/Check"
            | "/grpc.health.v1.Health/Watch" => Some(Requirement::Nothing),
            "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"
            | "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo" => Some(Requirement::AnyToken),
            "/metrics" => Some(Requirement::OneOf(&[Read])),
            _ => None,
        };
    };
    let permissions: &[Permission] = match (service, method) {
        ("AdminService", "GetStatus") => return Some(Requirement::AnyToken),
        ("StreamService", "Subscribe" | "Get" | "ListEvents" | "Trace")
        | ("BlobService", "GetBlob")
        | ("AdminService", "GetLogTail")
        | ("InboxService", "ListInbox")
        | ("SearchService", "Discover" | "Scroll" | "Read" | "Browse")
        | ("SettingsService", "ListProfiles" | "ListConfig" | "ResolveToolsets")
        | (
            "SessionService",
            "GetSession" | "GetPrompt" | "ListMessages" | "ListSessions" | "WatchSessions",
        ) => &[Read],
        ("BoardService", "GetBoard" | "ListBoards")
        | ("WorkerService", "ListWorkers")
        | (
            "TaskService",
            "GetTask" | "ExplainTask" | "ListTasks" | "ListRuns" | "ListComments" | "ListTaskRecords",
        ) => &[Read],
        ("BoardService", "CreateBoard" | "UpdateBoard")
        | ("TaskService", "CreateTask" | "UpdateTask" | "UpdateTasks" | "MoveTask" | "DeleteTask")
        | ("TaskService", "SpecifyTask" | "DecomposeTask" | "LinkTask" | "UnlinkTask" | "ImportTask")
        | ("TaskService", "CommentOnTask" | "AttachFile" | "DetachFile" | "HeartbeatTask")
        | ("TaskService", "CompleteTask" | "BlockTask" | "RequestReview" | "RequestChanges") => &[WriteTasks],
        ("TaskService", "UnblockTask") => &[WriteTasks, Answer],
        ("TaskService", "ClaimTask") | ("WorkerService", "Work") => &[Work],
        ("BlobService", "PutBlob") => &[WriteSessions, WriteTasks, Work],
        (
            "SessionService",
            "CreateSession" | "SetTitle" | "EndSession" | "ArchiveSession" | "ForkSession",
        )
        | (
            "SessionService",
            "BeginTurn" | "RenewTurn" | "EndTurn" | "InterruptTurn" | "TakeInput" | "Pipeline",
        )
        | ("SessionService", "AppendMessage" | "AppendReply" | "FinishReply" | "Rewind" | "Compact")
        | ("SessionService", "NoteToolProgress")
        | ("SessionService", "Ask" | "RequestApproval" | "SetTodos" | "ImportSession") => &[WriteSessions],
        ("SessionService", "AnswerPrompt") | ("WorkflowService", "ReleaseGate") => &[Answer],
        (
            "WorkflowService",
            "ValidateWorkflow" | "DiffWorkflow" | "GetWorkflow" | "AwaitWorkflow" | "ListWorkflows",
        )
        | ("WorkflowService", "GetNodeOutput" | "ListItems")
        | ("LibraryService", "ListGraphs" | "GetGraph")
        | ("ScheduleService", "GetSchedule" | "ListSchedules") => &[Read],
        ("WorkflowService", "RunWorkflow" | "SteerNode" | "AmendWorkflow" | "StopWorkflow")
        | ("WorkflowService", "ResumeWorkflow" | "DismissWorkflow" | "KillNode" | "RetryNode")
        | ("ScheduleService", "ReleaseSlot")
        | ("ScheduleService", "CreateSchedule" | "UpdateSchedule" | "RunSchedule" | "RemoveSchedule") => {
            &[WriteWorkflows]
        }
        ("ConnectionService", "GetConnection")
        | ("ToolService", "ListCatalog" | "ListServers" | "ListConnectors" | "ListTools") => &[Read],
        ("ConnectionService", "OpenConnection") | ("ToolService", "CallTool") => &[UseTools],
        ("ConnectionService", "InterruptConnection" | "WakeConnection") => &[UseTools, Answer],
        ("ConnectionService", "AnswerConnection" | "RetryTargets" | "CompleteLogin")
        | ("ToolService", "DisableServer" | "DisconnectServer") => &[Answer],
        ("ToolService", "AddToCatalog" | "RemoveFromCatalog")
        | ("LibraryService", "SaveGraph" | "RemoveGraph") => &[ManageSettings],
        ("SettingsService", "CreateProfile" | "UpdateProfile" | "SetConfig" | "PreviewConfig") => {
            &[ManageSettings]
        }
        ("SettingsService", "CreateToken" | "RevokeToken" | "ListTokens") => &[ManageTokens],
        ("AdminService", "Verify" | "Backup" | "Purge" | "ImportRecords") => &[ManageStore],
        _ => return None,
    };
    Some(Requirement::OneOf(permissions))
}
