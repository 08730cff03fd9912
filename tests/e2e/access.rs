//! What a token may see: one that is limited to a profile, one that is revoked, and that of a run.

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use prost::Message as _;
use runstead_client::v1::*;
use serde_json::json;

use crate::{
    fleet::{WorkerProcess, each},
    gateway::Gateway,
    helpers::*,
    probes::*,
};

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

/// The generated ids of things that the limited token may not see.
struct HiddenIds {
    prompt: String,
    workflow: String,
    schedule: String,
    operation: String,
}

impl HiddenIds {
    /// Ids that name nothing.
    fn absent() -> Self {
        Self {
            prompt: "no-prompt-yet".into(),
            workflow: "wf_none".into(),
            schedule: "sc_none".into(),
            operation: "co_none".into(),
        }
    }

    /// Puts a fixed word in place of each id, so that answers about different ids can be compared.
    fn mask(&self, text: &str) -> String {
        text.replace(&self.prompt, "PROMPT")
            .replace(&self.workflow, "WORKFLOW")
            .replace(&self.schedule, "SCHEDULE")
            .replace(&self.operation, "OPERATION")
    }
}

/// Clears the fields of a response that count everyone's writes, and so change in any case.
fn without_counters(method: &str, response: Bytes) -> Bytes {
    match method {
        // A feed's cursor counts the whole log's commits.
        "WatchSessions" => {
            let mut response = WatchSessionsResponse::decode(response).unwrap();
            response.cursor.clear();
            response.encode_to_vec().into()
        }
        // A receipt counts the whole board's records.
        "UpdateTasks" => {
            let mut response = UpdateTasksResponse::decode(response).unwrap();
            response.receipt = None;
            response.encode_to_vec().into()
        }
        _ => response,
    }
}

/// Calls every RPC with requests that try to access the hidden data, and returns each request with its
/// answer.
async fn survey(gateway: &Gateway, token: &str, blob: &BlobRef, hidden: &HiddenIds) -> Vec<String> {
    let workflow_and_schedule = [hidden.workflow.clone(), hidden.schedule.clone()];
    let mut answers = Vec::new();
    for method in methods() {
        let name = method.name();
        for id in ["hidden", "purged"] {
            let requests = [
                probes(name, id, "theirs", &hidden.prompt, blob),
                task_probes(name, id, "theirs", blob),
                workflow_probes(name, &workflow_and_schedule, id, "theirs"),
                connection_probes(name, &hidden.operation, id, "theirs"),
            ]
            .concat();
            assert!(
                !requests.is_empty(),
                "{name} has no probe; add one that reaches for another profile's data"
            );
            for request in requests {
                let answer = call(gateway, token, &method, &request)
                    .await
                    .map(|response| without_counters(name, response));
                answers.push(hidden.mask(&format!("{name} {request}: {answer:?}")));
            }
        }
    }
    answers
}

/// Gives the profile `theirs` and the board `private` one of everything, with a worker that stays connected.
async fn create_hidden_data(gateway: &Gateway, content: &str) -> (HiddenIds, WorkerProcess) {
    let owner = gateway.client().await;
    gateway.run(&["profile", "create", "theirs"]);
    for id in ["hidden", "purged"] {
        gateway.run(&["session", "new", "--id", id, "--profile", "theirs", "--title", "classified"]);
        let options = Some(CommandOptions { command_id: "shared".into(), expected_seq: None });
        owner.call(AppendMessageRequest { options, ..append(id, "user", content) }).await.unwrap();
    }
    gateway.run(&["purge", "session/purged"]);
    let prompt_id = gateway.column(&["session", "ask", "hidden", "classified?"], "id").remove(0);
    gateway.run(&["board", "create", "private"]);
    gateway.file("classified.txt", content);
    // On the other board, even the token's own profile's tasks are out of its reach.
    for (board, assignee) in [("default", "theirs"), ("private", "mine")] {
        import_task(&owner, board, "hidden", assignee, TaskStatus::Blocked).await;
        import_task(&owner, board, "purged", assignee, TaskStatus::Done).await;
        gateway.run(&["task", "attach", "hidden", "classified.txt", "--board", board]);
    }
    let worker = gateway.worker(&["--profile", "mine", "--board", "private"], "echo classified");
    gateway.run(&[
        "task",
        "wait",
        &gateway.run(&["task", "create", "classified", "-a", "mine", "--board", "private"]),
    ]);
    let graph = json!({"nodes": [{"id": "g", "type": "gate", "question": "classified"}, {"id": "a", "type": "agent", "goal": "classified"}]});
    let workflow = gateway.launch(&graph, &["--profile", "theirs"]);
    gateway.launch(&graph, &["--profile", "mine", "--board", "private"]);
    let schedule = gateway.run(&["schedule", "create", "1h", "--task", "classified", "--profile", "theirs"]);
    gateway.file("app.env", "KEY=classified");
    gateway.run(&["connect", "install", "app", "--profile", "theirs", "--env-file", "app.env", "--yes"]);
    let operation =
        gateway.column(&["connect", "enable", "app", "--profile", "theirs", "--no-wait"], "id").remove(0);
    (HiddenIds { prompt: prompt_id, workflow, schedule, operation }, worker)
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

    gateway.catalog(json!({"app": gateway.scripted_server("plain")}));
    let before = survey(&gateway, &token, &blob, &HiddenIds::absent()).await;
    let mut feed = limited.watch_sessions(WatchSessionsRequest::default());
    feed.next().await;

    let (hidden, _worker) = create_hidden_data(&gateway, &content).await;
    let untouched = gateway.json(&["session", "show", "hidden"]);
    for (before, after) in before.iter().zip(survey(&gateway, &token, &blob, &hidden).await) {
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
    let mut frames = bot.follow("session/s");
    let pipeline = bot.pipeline();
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
        for id in [&earlier, &parent] {
            gateway.run(&["task", "wait", id]);
        }
        parent
    });
    let id = gateway.task(
        "next",
        &["--tenant", "acme", "--parent", &ours, "--parent", &theirs, "--dir", "/for/no/worker"],
    );
    gateway.task("question of rival", &["--tenant", "rival", "--blocked"]);
    let claim = gateway.json(&["task", "claim", &id]).remove(0);
    let prompt = claim["prompt"].as_str().unwrap();
    let token = claim["run_token"].as_str().unwrap();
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
