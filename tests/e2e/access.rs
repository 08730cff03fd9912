use std::collections::BTreeSet;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use prost::Message as _;
use prost_reflect::{DescriptorPool, DynamicMessage, MethodDescriptor};
use runstead_client::{error_of, v1::*};
use serde_json::{Value, json};
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};

use crate::{fleet::each, gateway::Gateway, helpers::*};

/// Passes bytes through, so that any method can be called from its descriptor.
#[derive(Clone, Copy)]
struct Raw;

impl Codec for Raw {
    type Encode = Vec<u8>;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Raw {
    type Item = Vec<u8>;
    type Error = tonic::Status;

    fn encode(&mut self, item: Vec<u8>, buffer: &mut EncodeBuf<'_>) -> Result<(), tonic::Status> {
        bytes::BufMut::put_slice(buffer, &item);
        Ok(())
    }
}

impl Decoder for Raw {
    type Item = Bytes;
    type Error = tonic::Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, tonic::Status> {
        Ok(Some(bytes::Buf::copy_to_bytes(buffer, bytes::Buf::remaining(buffer))))
    }
}

fn methods() -> Vec<MethodDescriptor> {
    let pool = DescriptorPool::decode(runstead_proto::DESCRIPTORS).unwrap();
    pool.services().flat_map(|service| service.methods().collect::<Vec<_>>()).collect()
}

/// A call's first response.
async fn call(
    gateway: &Gateway,
    token: &str,
    method: &MethodDescriptor,
    request: &Value,
) -> Result<Bytes, Error> {
    let request = DynamicMessage::deserialize(method.input(), request).unwrap().encode_to_vec();
    let mut grpc = tonic::client::Grpc::new(gateway.channel().await);
    grpc.ready().await.unwrap();
    let path = format!("/{}/{}", method.parent_service().full_name(), method.name()).parse().unwrap();
    let responses =
        grpc.streaming(bearing(token, stream::iter([request])), path, Raw).await.map_err(error_of)?;
    Ok(responses.into_inner().message().await.map_err(error_of)?.unwrap_or_default())
}

/// Requests that reach for the session `id` of `profile`, for every method there is.
fn probes(method: &str, id: &str, profile: &str, prompt_id: &str, blob: &BlobRef) -> Vec<Value> {
    let (stream, message) = (format!("session/{id}"), json!({ "role": "user", "parts": [{ "text": "x" }] }));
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
        | "SetTodos" | "Rewind" | "Compact" | "Scroll" | "Read" => vec![json!({ "session_id": id })],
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
        "Discover" => filters
            .map(|filter| json!({ "query": "classified", "all_roles": true, "limit": 1, "filter": filter }))
            .into(),
        "Browse" => filters.map(|filter| json!({ "filter": filter })).into(),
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
        "CreateProfile" | "UpdateProfile" => vec![json!({ "name": profile })],
        "GetStatus" | "Verify" | "Backup" | "ListProfiles" | "ListConfig" | "SetConfig" | "CreateToken"
        | "RevokeToken" | "ListTokens" => vec![json!({})],
        _ => Vec::new(),
    }
}

/// Requests that reach for the task `id` of `profile`, on a board that the token shares and on one that it does not.
fn task_probes(method: &str, id: &str, profile: &str, blob: &BlobRef) -> Vec<Value> {
    let probes = |board: &str| {
        let (stream, task) = (format!("board/{board}"), json!({ "board": board, "id": id }));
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
            "Get" => vec![json!({ "stream": stream })],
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

async fn import_task(
    client: &runstead_client::Client,
    board: &str,
    id: &str,
    assignee: &str,
    status: TaskStatus,
) {
    let task = Task {
        id: id.into(),
        title: "classified".into(),
        assignee: assignee.into(),
        status: status.into(),
        ..Task::default()
    };
    client
        .call(ImportTaskRequest { board: board.into(), task: Some(task), ..Default::default() })
        .await
        .unwrap();
}

/// The strongest form of seeing nothing: every answer is the same as before the other profile existed.
#[tokio::test]
async fn a_token_limited_to_one_profile_sees_nothing_of_another_through_any_call() {
    let gateway = Gateway::started();
    let owner = gateway.client().await;
    gateway.run(&["profile", "create", "mine"]);
    let token = gateway.run(&[
        "token",
        "create",
        "limited",
        "--tier",
        "operate",
        "--permission",
        "work",
        "--profile",
        "mine",
        "--board",
        "default",
    ]);
    import_task(&owner, "default", "own", "mine", TaskStatus::Triage).await;
    let limited = gateway.client_with(&token).await;
    create(&limited, "mine.own").await;
    // An import names its own parent, which may come to exist elsewhere.
    let child = Session {
        id: "mine.child".into(),
        parent_id: "hidden".into(),
        relation: Relation::Continuation.into(),
        ..Default::default()
    };
    limited.call(ImportSessionRequest { session: Some(child), ..Default::default() }).await.unwrap();
    let content = "classified ".repeat(10_000);
    let blob = BlobRef {
        sha256: runstead_proto::blob::sha256(content.as_bytes()),
        size_bytes: content.len() as u64,
        preview: String::new(),
    };
    let survey = async |prompt_id: &str| {
        let mut answers = Vec::new();
        for (method, id) in methods().iter().flat_map(|method| [(method, "hidden"), (method, "purged")]) {
            let requests = [
                probes(method.name(), id, "theirs", prompt_id, &blob),
                task_probes(method.name(), id, "theirs", &blob),
            ]
            .concat();
            assert!(
                !requests.is_empty(),
                "{} has no probe; add one that reaches for another profile's data",
                method.name()
            );
            for request in requests {
                let answer =
                    call(&gateway, &token, method, &request).await.map(|bytes| match method.name() {
                        // A feed's cursor counts the whole log's commits.
                        "WatchSessions" => WatchSessionsResponse {
                            cursor: String::new(),
                            ..WatchSessionsResponse::decode(bytes).unwrap()
                        }
                        .encode_to_vec()
                        .into(),
                        // A receipt counts the whole board's records.
                        "UpdateTasks" => UpdateTasksResponse {
                            receipt: None,
                            ..UpdateTasksResponse::decode(bytes).unwrap()
                        }
                        .encode_to_vec()
                        .into(),
                        _ => bytes,
                    });
                answers.push(format!("{} {request}: {answer:?}", method.name()).replace(prompt_id, "PROMPT"));
            }
        }
        answers
    };
    let before = survey("no-prompt-yet").await;
    let mut feed = limited.watch_sessions(WatchSessionsRequest::default());
    feed.next().await;

    gateway.run(&["profile", "create", "theirs"]);
    for id in ["hidden", "purged"] {
        gateway.run(&["session", "new", "--id", id, "--profile", "theirs", "--title", "classified"]);
        let options = Some(CommandOptions { command_id: "shared".into(), expected_seq: None });
        owner.call(AppendMessageRequest { options, ..append(id, "user", &content) }).await.unwrap();
    }
    gateway.run(&["purge", "session/purged"]);
    let prompt_id = gateway.column(&["session", "ask", "hidden", "classified?"], "id").remove(0);
    gateway.run(&["board", "create", "private"]);
    gateway.file("classified.txt", &content);
    // On the other board, even the token's own profile's tasks are out of its reach.
    for (board, assignee) in [("default", "theirs"), ("private", "mine")] {
        import_task(&owner, board, "hidden", assignee, TaskStatus::Blocked).await;
        import_task(&owner, board, "purged", assignee, TaskStatus::Done).await;
        gateway.run(&["task", "attach", "hidden", "classified.txt", "--board", board]);
    }
    let _worker = gateway.worker(&["--profile", "mine", "--board", "private"], "echo classified");
    gateway.run(&[
        "task",
        "wait",
        &gateway.run(&["task", "create", "classified", "-a", "mine", "--board", "private"]),
    ]);
    let untouched = gateway.json(&["session", "show", "hidden"]);
    for (before, after) in before.iter().zip(survey(&prompt_id).await) {
        assert_eq!(*before, after);
    }
    assert_eq!(gateway.http_get("/metrics", &token).0, 403);
    limited
        .call(ArchiveSessionRequest { session_id: "mine.child".into(), ..Default::default() })
        .await
        .unwrap();
    let change = feed.try_next().await.unwrap().unwrap();
    assert!(
        change.purged_ids.is_empty()
            && change.sessions.iter().all(|summary| summary.session.as_ref().unwrap().profile == "mine")
    );
    assert_eq!(gateway.json(&["session", "show", "hidden"]), untouched);
}

#[tokio::test]
async fn every_method_needs_a_token_and_each_tier_gets_exactly_its_own() {
    let gateway = Gateway::started();
    let refused_for = async |token: &str, expected: Reason| {
        let mut refused = BTreeSet::new();
        for method in methods() {
            let outcome = call(&gateway, token, &method, &json!({})).await;
            assert_ne!(reason(outcome.clone()), Some(Reason::Internal), "{} is not routed", method.name());
            refused.extend((reason(outcome) == Some(expected)).then(|| method.name().to_owned()));
        }
        refused
    };
    assert_eq!(refused_for("rst_wrong", Reason::TokenInvalid).await.len(), methods().len());
    assert!(refused_for(&gateway.owner_token(), Reason::PermissionDenied).await.is_empty());
    let operate =
        refused_for(&gateway.run(&["token", "create", "a", "--tier", "operate"]), Reason::PermissionDenied)
            .await;
    let owners = [
        "Backup",
        "CreateProfile",
        "CreateToken",
        "ImportRecords",
        "ListTokens",
        "Purge",
        "RevokeToken",
        "SetConfig",
        "UpdateProfile",
        "Verify",
    ];
    assert_eq!(Vec::from_iter(&operate), owners);
    let read = refused_for(&gateway.run(&["token", "create", "b"]), Reason::PermissionDenied).await;
    let only_reads = |name: &str| {
        ["Get", "List", "Watch", "Subscribe", "Discover", "Scroll", "Read", "Browse", "Explain"]
            .iter()
            .any(|verb| name.starts_with(verb))
    };
    let expected = methods()
        .into_iter()
        .map(|method| method.name().to_owned())
        .filter(|name| !only_reads(name) || operate.contains(name));
    assert_eq!(read, expected.collect());
}

#[tokio::test]
async fn revoking_a_token_ends_its_streams_and_no_secret_is_stored() {
    let mut gateway = Gateway::unstarted();
    gateway.environment.push(("RUNSTEAD_LOG", "trace".into()));
    gateway.start();
    let owner = gateway.client().await;
    create(&owner, "s").await;
    let token = Some(Token {
        name: "bot".into(),
        holder: Holder::Agent.into(),
        tier: Tier::Operate.into(),
        ..Default::default()
    });
    let request = CreateTokenRequest {
        token,
        options: Some(CommandOptions { command_id: "1".into(), expected_seq: None }),
    };
    let secret = owner.call(request.clone()).await.unwrap().secret;
    assert_eq!(owner.call(request).await.unwrap().secret, "");

    let bot = gateway.client_with(&secret).await;
    let prompt_id = gateway.column(&["session", "request-approval", "s", "anything"], "id").remove(0);
    let approve = AnswerPromptRequest {
        session_id: "s".into(),
        prompt_id,
        choice: ApprovalChoice::Once.into(),
        ..Default::default()
    };
    assert_eq!(reason(bot.call(approve).await), Some(Reason::PermissionDenied));
    let (mut frames, pipeline) = (bot.follow("session/s"), bot.pipeline());
    frames.next().await.unwrap().unwrap();
    pipeline.send(append("s", "user", "before")).await.unwrap().await.unwrap();
    gateway.run(&["token", "revoke", "bot"]);
    assert_eq!(reason(frames.try_collect::<Vec<_>>().await), Some(Reason::TokenInvalid));
    assert_eq!(
        reason(pipeline.send(append("s", "user", "after")).await.unwrap().await),
        Some(Reason::TokenInvalid)
    );
    assert_eq!(
        (texts(&owner, "s").await, gateway.column(&["token", "list"], "id")),
        (vec!["before".into()], vec!["owner".into()])
    );

    gateway.stop();
    let holding = |secret: &str| {
        files(gateway.scratch())
            .into_iter()
            .filter(|(_, bytes)| holds(bytes, secret))
            .map(|(path, _)| path)
            .collect::<Vec<_>>()
    };
    assert_eq!(
        (holding(&secret), holding(&gateway.owner_token())),
        (Vec::new(), vec![gateway.home.join("owner.token")])
    );
}

#[tokio::test]
async fn a_run_is_told_and_shown_nothing_of_another_tenant() {
    let gateway = Gateway::started();
    let _worker = gateway.worker(&[], "echo findings of $RUNSTEAD_TENANT");
    let [ours, theirs] = ["acme", "rival"].map(|tenant| {
        let [earlier, parent] = ["earlier", "parent"]
            .map(|title| gateway.task(&format!("{title} of {tenant}"), &["--tenant", tenant]));
        [&earlier, &parent].into_iter().for_each(|id| drop(gateway.run(&["task", "wait", id])));
        parent
    });
    let id = gateway.task(
        "next",
        &["--tenant", "acme", "--parent", &ours, "--parent", &theirs, "--dir", "/for/no/worker"],
    );
    gateway.task("question of rival", &["--tenant", "rival", "--blocked"]);
    let claim = gateway.json(&["task", "claim", &id]).remove(0);
    let (prompt, token) = (claim["prompt"].as_str().unwrap(), claim["run_token"].as_str().unwrap());
    assert!(
        prompt.contains("earlier of acme")
            && prompt.contains("Result: findings of acme")
            && !prompt.contains("rival"),
        "{prompt}"
    );

    let as_run = |arguments: &[&str]| {
        let output = gateway
            .command(&[arguments, &["--json"]].concat())
            .env("RUNSTEAD_TOKEN", token)
            .output()
            .unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    let views = [
        &["task", "list", "--all"][..],
        &["session", "list"],
        &["session", "search", "findings"],
        &["inbox"],
        &["board", "show"],
    ];
    let seen = views.map(as_run);
    assert!(
        seen.iter().all(|text| !text.contains("rival"))
            && seen[..3].iter().all(|text| text.contains("of acme")),
        "{seen:?}"
    );
    let their_session = each(&gateway.show(&theirs)["runs"], "session_id").remove(0);
    assert!(
        as_run(&["session", "replay", &their_session]).contains("no session")
            && as_run(&["task", "show", &theirs]).contains("no task")
    );
    assert!(as_run(&["watch", "board/default"]).contains("sees only some"));

    let run = gateway.client_with(token).await;
    let child = run.call(CreateSessionRequest::default()).await.unwrap().session.unwrap();
    let mut frames = run.follow(format!("session/{}", child.id));
    frames.next().await.unwrap().unwrap();
    let options = Some(CommandOptions { command_id: "once".into(), expected_seq: None });
    let complete = CompleteTaskRequest { task_id: id, options, ..Default::default() };
    for is_repeat in [false, true] {
        assert_eq!(run.call(complete.clone()).await.unwrap().receipt.unwrap().repeat, is_repeat);
    }
    assert_eq!(reason(frames.try_collect::<Vec<_>>().await), Some(Reason::RunOver));
    assert_eq!(reason(run.call(append(&child.id, "user", "late")).await), Some(Reason::RunOver));
}
