//! Helpers for the tests of access control. They call any method from its descriptor, and build probes:
//! requests that try to access what a token may not see. These are unrelated to tasks of the kind `probe`.

use bytes::Bytes;
use futures::stream;
use prost::Message as _;
use prost_reflect::{DescriptorPool, DynamicMessage, MethodDescriptor};
use runstead_client::{error_of, v1::*};
use serde_json::{Value, json};

use crate::{gateway::Gateway, helpers::bearing, raw::Raw};

pub fn methods() -> Vec<MethodDescriptor> {
    let pool = DescriptorPool::decode(runstead_proto::DESCRIPTORS).unwrap();
    pool.services().flat_map(|service| service.methods().collect::<Vec<_>>()).collect()
}

/// A call's first response.
pub async fn call(
    gateway: &Gateway,
    token: &str,
    method: &MethodDescriptor,
    request: &Value,
) -> Result<Bytes, Error> {
    let request = DynamicMessage::deserialize(method.input(), request).unwrap().encode_to_vec();
    call_encoded(gateway, token, method, request).await
}

pub async fn call_encoded(
    gateway: &Gateway,
    token: &str,
    method: &MethodDescriptor,
    request: Vec<u8>,
) -> Result<Bytes, Error> {
    let mut grpc = tonic::client::Grpc::new(gateway.channel().await);
    grpc.ready().await.unwrap();
    let path = format!("/{}/{}", method.parent_service().full_name(), method.name()).parse().unwrap();
    let responses =
        grpc.streaming(bearing(token, stream::iter([request])), path, Raw).await.map_err(error_of)?;
    Ok(responses.into_inner().message().await.map_err(error_of)?.unwrap_or_default())
}

/// Requests that try to access the session `id` of `profile`, for every method there is.
pub fn probes(method: &str, id: &str, profile: &str, prompt_id: &str, blob: &BlobRef) -> Vec<Value> {
    let stream = format!("session/{id}");
    let message = json!({ "role": "user", "parts": [{ "text": "x" }] });
    let stolen = json!({ "role": "user", "parts": [{ "blob": { "sha256": blob.sha256, "size_bytes": blob.size_bytes } }] });
    let scopes = [json!({ "stream": stream }), json!({ "profile": profile })];
    let filters = [
        json!({}),
        json!({ "profile": profile }),
        json!({ "current_session_id": id }),
        json!({ "exclude_session_ids": [id] }),
    ];
    match method {
        "SetTitle" | "EndSession" | "ArchiveSession" | "BeginTurn" | "RenewTurn" | "EndTurn"
        | "InterruptTurn" | "TakeInput" | "AppendReply" | "FinishReply" | "Ask" | "RequestApproval"
        | "NoteToolProgress" | "SetTodos" | "Rewind" | "Compact" | "Scroll" | "Read" => {
            vec![json!({ "session_id": id })]
        }
        "GetSession" | "ListMessages" => {
            vec![json!({ "session_id": id }), json!({ "session_id": id, "at_seq": 99 })]
        }
        "GetPrompt" | "AnswerPrompt" => vec![
            json!({ "session_id": id, "prompt_id": prompt_id }),
            json!({ "session_id": "mine.own", "prompt_id": prompt_id }),
        ],
        "AppendMessage" => vec![
            json!({ "session_id": id, "message": message, "options": { "command_id": "shared" } }),
            json!({ "session_id": id, "message": message, "options": { "expected_seq": 99 } }),
            json!({ "session_id": "mine.own", "message": stolen }),
        ],
        "CreateSession" => {
            vec![json!({ "session_id": id }), json!({ "parent_id": id }), json!({ "profile": profile })]
        }
        "ForkSession" => {
            vec![json!({ "session_id": id }), json!({ "session_id": "mine.own", "fork_id": id })]
        }
        "ImportSession" => vec![
            json!({ "session": { "id": id } }),
            json!({ "session": { "id": "mine.new", "profile": profile } }),
        ],
        "Pipeline" => vec![
            json!({ "producer_id": "p", "commands": [{ "counter": 1, "append_message": { "session_id": id, "message": message } }] }),
        ],
        "ListSessions" => vec![
            json!({ "include_archived": true, "page_size": 1 }),
            json!({ "profile": profile }),
            json!({ "id_prefix": id }),
        ],
        "WatchSessions" | "ListInbox" => vec![json!({}), json!({ "profile": profile })],
        "WatchListings" => vec![
            json!({ "inbox": {} }),
            json!({ "inbox": { "profile": profile } }),
            json!({ "sessions": { "include_archived": true } }),
            json!({ "boards": {} }),
            json!({ "workflows": {} }),
            json!({ "schedules": {} }),
            json!({ "tasks": {} }),
            json!({ "tasks": { "board": "private" } }),
            json!({ "workers": {} }),
            json!({ "servers": { "profile": profile } }),
            json!({ "inbox": {}, "streams": { "subscriptions": [{ "stream": stream }] } }),
        ],
        "AnswerInbox" => vec![json!({ "stream": stream, "item_id": prompt_id, "words": ["yes"] })],
        "Discover" => filters
            .map(|filter| json!({ "query": "classified", "all_roles": true, "limit": 1, "filter": filter }))
            .into(),
        "Browse" => filters.map(|filter| json!({ "filter": filter })).into(),
        "ListEvents" | "Trace" => vec![json!({ "stream": stream })],
        "Get" => vec![
            json!({ "stream": stream }),
            json!({ "stream": stream, "at_seq": 99 }),
            json!({ "stream": "settings/main" }),
        ],
        "Subscribe" => [
            json!({ "stream": stream }),
            json!({ "stream": stream, "after_seq": 99 }),
            json!({ "stream": "settings/main" }),
        ]
        .map(|subscription| json!({ "subscriptions": [subscription] }))
        .into(),
        "PutBlob" => scopes.map(|scope| json!({ "scope": scope })).into(),
        "GetBlob" => scopes
            .into_iter()
            .chain([json!({ "profile": "mine" })])
            .map(|scope| json!({ "scope": scope, "sha256": blob.sha256 }))
            .collect(),
        "Purge" | "ImportRecords" => vec![json!({ "stream": stream })],
        "ResolveToolsets" => vec![json!({ "profile": profile })],
        "CreateProfile" | "UpdateProfile" => vec![json!({ "name": profile })],
        "GetStatus" | "GetLogTail" | "PreviewConfig" | "Verify" | "Backup" | "ListProfiles"
        | "ListConfig" | "SetConfig" | "CreateToken" | "RevokeToken" | "ListTokens" => vec![json!({})],
        _ => Vec::new(),
    }
}

/// Requests that try to access the task `id` of `profile`, both on a board that the token may use and on one
/// that it may not.
pub fn task_probes(method: &str, id: &str, profile: &str, blob: &BlobRef) -> Vec<Value> {
    let probes = |board: &str| {
        let stream = format!("board/{board}");
        let task = json!({ "board": board, "id": id });
        match method {
            "UpdateTask" | "SpecifyTask" | "DecomposeTask" | "UnlinkTask" | "CommentOnTask"
            | "AttachFile" | "DetachFile" | "DeleteTask" | "ClaimTask" | "HeartbeatTask" | "CompleteTask"
            | "BlockTask" | "UnblockTask" | "RequestReview" | "RequestChanges" | "GetTask"
            | "ExplainTask" | "ListRuns" | "ListComments" | "ListTaskRecords" => {
                vec![json!({ "board": board, "task_id": id })]
            }
            "MoveTask" => vec![json!({ "board": board, "task_id": id, "move": "TASK_MOVE_ARCHIVE" })],
            "UpdateTasks" => vec![json!({ "board": board, "task_ids": [id], "changes": { "priority": 1 } })],
            "LinkTask" => vec![
                json!({ "board": board, "task_id": id, "parent_id": "own" }),
                json!({ "board": board, "task_id": "own", "parent_id": id }),
            ],
            "CreateTask" => {
                [json!({ "title": "x", "parent_ids": [id] }), json!({ "title": "x", "assignee": profile })]
                    .map(|spec| json!({ "board": board, "spec": spec }))
                    .into()
            }
            // A task's item is named by the `seq` of its hold, which is one of the board's first.
            "AnswerInbox" => {
                (1..8).map(|seq| json!({ "stream": stream, "item_id": format!("{id}.{seq}") })).collect()
            }
            "ImportTask" => vec![json!({ "board": board, "task": { "id": id } })],
            "ListTasks" => vec![
                json!({ "board": board, "include_archived": true, "page_size": 1 }),
                json!({ "board": board, "id_prefix": id }),
            ],
            "CreateBoard" | "UpdateBoard" | "GetBoard" => vec![json!({ "board": board })],
            "ListBoards" | "ListWorkers" => vec![json!({})],
            "Work" => [json!({ "profiles": [profile] }), json!({ "boards": ["private"] })]
                .map(|offer| json!({ "hello": { "worker_id": "w", "offer": offer } }))
                .into(),
            "Get" | "ListEvents" | "Trace" => vec![json!({ "stream": stream })],
            "Subscribe" => vec![json!({ "subscriptions": [{ "stream": stream, "after_seq": 0 }] })],
            "GetBlob" => [
                json!({ "stream": stream }),
                json!({ "task": task }),
                json!({ "task": { "board": board, "id": "own" } }),
            ]
            .map(|scope| json!({ "scope": scope, "sha256": blob.sha256 }))
            .into(),
            _ => Vec::new(),
        }
    };
    ["default", "private"].into_iter().flat_map(probes).collect()
}

/// Requests that try to access a workflow run and a schedule of `profile`, or for its session `id`.
pub fn workflow_probes(method: &str, [run, schedule]: &[String; 2], id: &str, profile: &str) -> Vec<Value> {
    let spec = json!({ "graph_json": r#"{"nodes": [{"id": "g", "type": "gate"}]}"# });
    let origins = [json!({ "profile": profile }), json!({ "board": "private" }), json!({ "session_id": id })];
    let streams = [format!("workflow/{run}"), format!("schedule/{schedule}")];
    match method {
        "GetWorkflow" | "AwaitWorkflow" | "StopWorkflow" | "ResumeWorkflow" | "DismissWorkflow"
        | "DiffWorkflow" | "AmendWorkflow" | "GetGraph" => {
            vec![json!({ "workflow_id": run })]
        }
        "GetNodeOutput" | "ListItems" | "ReleaseGate" | "SteerNode" | "KillNode" | "RetryNode" => {
            vec![json!({ "workflow_id": run, "node_id": "g" })]
        }
        "GetSchedule" | "UpdateSchedule" | "RunSchedule" | "ReleaseSlot" | "RemoveSchedule" => {
            vec![json!({ "schedule_id": schedule })]
        }
        "RunWorkflow" => origins.map(|origin| json!({ "spec": spec, "origin": origin })).into(),
        "CreateSchedule" => {
            let changes = json!({ "when": "1h", "action": { "workflow": spec } });
            origins.map(|origin| json!({ "changes": changes, "origin": origin })).into()
        }
        "CreateTask" => vec![json!({ "spec": { "title": "x", "session_id": id } })],
        "ListTasks" => ["_default", "_private"].map(|board| json!({ "board": board })).into(),
        "ListWorkflows" | "ListSchedules" => vec![json!({ "page_size": 1 }), json!({ "id_prefix": "wf_" })],
        "Get" | "ListEvents" | "Trace" => streams.map(|stream| json!({ "stream": stream })).into(),
        "Subscribe" => {
            streams.map(|stream| json!({ "subscriptions": [{ "stream": stream, "after_seq": 0 }] })).into()
        }
        "AnswerInbox" => {
            streams.map(|stream| json!({ "stream": stream, "item_id": run, "words": ["resume"] })).into()
        }
        "ValidateWorkflow" | "ListGraphs" | "SaveGraph" | "RemoveGraph" => vec![json!({})],
        _ => Vec::new(),
    }
}

/// Requests that try to access a connection operation of `profile`, its server `app`, or its session `id`.
pub fn connection_probes(method: &str, card: &str, id: &str, profile: &str) -> Vec<Value> {
    let streams = [format!("connection/{card}"), format!("server/{profile}.app")];
    let whose = [json!({ "profile": profile }), json!({})];
    let with =
        |name: &str| whose.clone().map(|whose| json!({ "profile": whose["profile"], "name": name })).into();
    match method {
        "GetConnection" | "AnswerConnection" | "RetryTargets" | "InterruptConnection" | "WakeConnection" => {
            vec![json!({ "connection_id": card })]
        }
        "OpenConnection" => {
            let targets = json!([{ "name": "app", "action": "CONNECTION_ACTION_ENABLE" }]);
            vec![
                json!({ "targets": targets }),
                json!({ "targets": targets, "profile": profile }),
                json!({ "targets": targets, "session_id": id }),
            ]
        }
        "ListServers" | "ListConnectors" | "ListTools" => whose.into(),
        "DisableServer" | "DisconnectServer" => with("app"),
        "CallTool" => with("mcp__app__env"),
        "CompleteLogin" => vec![json!({ "redirect_url": "?code=x&state=dGhlaXJzLmFwcA.x" })],
        "Get" | "ListEvents" | "Trace" => streams.map(|stream| json!({ "stream": stream })).into(),
        "Subscribe" => {
            streams.map(|stream| json!({ "subscriptions": [{ "stream": stream, "after_seq": 0 }] })).into()
        }
        "AnswerInbox" => {
            streams.map(|stream| json!({ "stream": stream, "item_id": card, "words": ["cancel"] })).into()
        }
        "ListCatalog" | "AddToCatalog" | "RemoveFromCatalog" => vec![json!({})],
        _ => Vec::new(),
    }
}
