//! Random requests from simulated people. Each is chosen from the current state, so that most are valid.

use std::rc::Rc;

use runstead_domain::{
    Kind,
    board::{self, Command as Board},
    connection::{Command as Operation, ConnectionState},
    schedule::Command as Schedule,
    server::Command as Server,
    session::{Command as Session, SessionState},
    settings::Command as Setting,
    workflow::{Command as Workflow, WorkflowState},
};
use runstead_engine::{Actors, Request};
use runstead_proto::{
    json::{Defaults, to_json},
    v1::*,
};
use serde_json::{Value, json};

use super::{
    Gateway, below, one_in, pause, pick, random_u64,
    requests::{Retryable, call, tell},
};

const SESSIONS: [&str; 3] = ["a", "b", "c"];
const SETTINGS: &str = "settings/main";
const BOARD: &str = "board/default";

fn catalog(names: &[&str]) -> Retryable {
    let servers = names.iter().map(|name| (name.to_string(), json!({"url": "https://example.org/mcp"})));
    call!(tool.add_to_catalog, "text": json!({"mcpServers": Value::from_iter(servers)}).to_string())
}

/// Short leases and deadlines, so that they pass within a few seconds.
pub async fn set_up(gateway: Gateway) {
    let limits =
        ["turn.lease_ms", "worker.lease_ms", "claim.lease_ms", "clarify.timeout_ms", "approval.timeout_ms"];
    let limits = limits
        .map(|key| (key, "4000"))
        .into_iter()
        .chain([("connection.timeout_ms", "10000"), ("worker.grace_ms", "500")]);
    let mut requests = Vec::from_iter(
        limits.map(|(key, value)| tell!(SETTINGS, settings, Setting::SetConfig, "key": key, "value": value)),
    );
    requests.extend(SESSIONS.map(|id| tell!(format!("session/{id}"), sessions, |request| Session::Create(request, None), "session_id": id)));
    requests.push(
        tell!(BOARD, boards, Board::UpdateBoard, "changes": {"backoff_ms": 500, "rate_limit_pause_ms": 500}),
    );
    requests.push(catalog(&["app", "mail"]));
    for request in requests.into_iter().map(Rc::new) {
        request.clone().send(gateway.clone()).await;
        request.answers.borrow()[0].as_ref().unwrap();
    }
    gateway.runtime.settings.refresh().await.unwrap();
}

pub async fn act(gateway: Gateway) {
    loop {
        pause(200).await;
        let request = match below(16) {
            0..=3 => about_a_session(&gateway).await,
            4..=6 => about_a_task(&gateway).await,
            7..=8 => about_a_workflow(&gateway).await,
            9 => about_a_schedule(&gateway).await,
            10..=11 => about_a_connection(&gateway).await,
            12 => Some(about_settings()),
            _ => None,
        };
        let mut sent = gateway.world.requests.borrow_mut();
        let request = match request {
            Some(request) => {
                let request = Rc::new(request);
                sent.push(request.clone());
                Some(request)
            }
            // An earlier one comes again, perhaps while it is still in flight.
            None => pick(sent.iter().rev().take(1 << below(8)).cloned()),
        };
        let Some(request) = request else { continue };
        let sender = gateway.clone();
        let delay_ms = if one_in(8) { 3000 } else { 1 };
        gateway.spawn(async move {
            pause(delay_ms).await;
            request.send(sender).await;
        });
    }
}

/// The name, id and state of a stream with this prefix. It tries a few for one that `is_wanted`.
async fn pick_stream<K: Kind>(
    gateway: &Gateway,
    actors: &Actors<K>,
    prefix: &str,
    is_wanted: impl Fn(&K) -> bool,
) -> Option<(String, String, std::sync::Arc<K>)> {
    let mut found = None;
    for _ in 0..6 {
        let name = pick(gateway.streams(prefix).await)?;
        let id = name[prefix.len()..].to_owned();
        let state = actors.latest(&name.parse().unwrap()).await.ok()?.state;
        let is_last_try = is_wanted(&state);
        found = Some((name, id, state));
        if is_last_try {
            break;
        }
    }
    found
}

fn message(role: &str, text: &str) -> Value {
    json!({"role": role, "parts": [{"text": text}]})
}

/// A text that no other request has.
fn mark() -> String {
    format!("<{}>", random_u64())
}

async fn about_a_session(gateway: &Gateway) -> Option<Retryable> {
    let (name, id, state) =
        pick_stream(gateway, &gateway.kinds().sessions, "session/", |state: &SessionState| {
            state.session().id.len() == 1
        })
        .await?;
    let turn = state.summary(0).turn.filter(|turn| turn.status() == TurnStatus::Running);
    let epoch = turn.map_or(0, |turn| turn.epoch);
    let text = mark();
    let last = state.message_count();
    macro_rules! session {
        ($command:expr, $($fields:tt)*) => { tell!(name, sessions, $command, $($fields)*) };
    }
    if let Some(prompt) = pick(state.open_prompts())
        && !one_in(3)
    {
        return Some(match &prompt.kind {
            Some(prompt::Kind::Clarify(asked)) => {
                let answers = json!([{"question_id": pick(&asked.questions)?.id, "values": ["yes"]}]);
                session!(Session::AnswerPrompt, "prompt_id": prompt.id, "answers": answers)
            }
            _ => {
                session!(Session::AnswerPrompt, "prompt_id": prompt.id, "choice": pick(["once", "session", "always", "deny"]))
            }
        });
    }
    Some(match (below(20), epoch > 0) {
        (0..=1, _) => session!(Session::AppendMessage, "epoch": epoch, "message": message("tool", &text))
            .marked(&name, &text),
        (2, _) => {
            session!(Session::AppendMessage, "message": message("user", "Hello"), "wants_reply": one_in(2))
        }
        (3..=4, _) => {
            session!(Session::Ask, "epoch": epoch, "questions": [{"text": "This?"}, {"text": "That?"}])
        }
        (5, _) => {
            session!(Session::RequestApproval, "epoch": epoch, "approval": {"action": "ls", "pattern": text})
        }
        (6, _) => {
            session!(Session::SetTodos, "epoch": epoch, "todos": [{"id": below(3).to_string(), "content": text}])
        }
        (7, _) => call!(session.fork_session, "session_id": id, "title": "A fork"),
        (8, _) => session!(Session::SetTitle, "title": text),
        (9, _) => {
            let source = json!({"id": "imported", "imported_usage": {"input_tokens": below(99)}});
            let messages = json!([{"source_id": below(2).to_string(), "role": "user", "status": pick(["active", "compacted"])}]);
            tell!("session/imported", sessions, Session::Import, "session": source, "messages": messages)
        }
        (10..=11, true) => session!(Session::AppendReply, "epoch": epoch, "text": "So "),
        (12, true) => session!(Session::FinishReply, "epoch": epoch),
        (13, true) => session!(Session::TakeInput, "epoch": epoch),
        (14, true) => session!(Session::NoteToolProgress, "epoch": epoch, "progress": {"tool_call_id": "1"}),
        (15, true) => session!(Session::InterruptTurn,),
        (_, true) => session!(Session::EndTurn, "epoch": epoch),
        (10, false) => session!(Session::Rewind, "message_id": last),
        (11, false) => session!(Session::Compact, "summary": message("user", "In short")),
        (12, false) => session!(Session::ArchiveSession, "undo": one_in(2)),
        (13, false) if one_in(6) => session!(Session::EndSession,),
        (_, false) => session!(Session::BeginTurn,),
    })
}

async fn about_a_task(gateway: &Gateway) -> Option<Retryable> {
    let state = gateway.kinds().boards.latest(&BOARD.parse().unwrap()).await.ok()?.state;
    let [task, other] = [(); 2].map(|()| pick(state.tasks_from("")));
    let id = task.map_or("", |task| &task.id);
    let other_id = other.map_or("", |task| &task.id);
    let text = mark();
    macro_rules! board {
        ($command:expr, $($fields:tt)*) => { tell!(BOARD, boards, $command, "task_id": id, $($fields)*) };
    }
    let choice = if task.is_some() { below(24) } else { 0 };
    Some(match choice {
        0..=7 => {
            let parent_ids = if other.is_some() && one_in(3) { vec![other_id] } else { Vec::new() };
            let spec = json!({
                "title": "A task", "body": text, "assignee": pick(["default", "default", ""]), "blocked": one_in(5),
                "parent_ids": parent_ids, "session_id": pick(["", "a"]),
            });
            tell!(BOARD, boards, Board::CreateTask, "spec": spec).marked(BOARD, &text)
        }
        8 => board!(Board::CommentOnTask, "text": text, "steer": one_in(2)).marked(BOARD, &text),
        9 => board!(Board::UpdateTask, "changes": {"priority": below(3), "assignee": "default"}),
        10..=11 => {
            board!(Board::MoveTask, "move": pick(["promote", "schedule", "hold", "triage", "reclaim", "reopen", "archive"]))
        }
        12 => board!(Board::LinkTask, "parent_id": other_id),
        13 => board!(Board::UnlinkTask, "parent_id": task?.parent_ids.first()?),
        14 => board!(Board::BlockTask, "reason": "Wait"),
        15 => board!(Board::UnblockTask,),
        16 => board!(Board::CompleteTask, "force": true),
        17 => board!(Board::ClaimTask,),
        18 => board!(Board::RequestChanges, "reason": "Again", "force": true),
        19 => board!(Board::RequestReview, "force": true, "handoff": {"summary": "Look"}),
        20 => board!(Board::DeleteTask,),
        21 => {
            let blob =
                gateway.runtime.blob.store(&board::blob_scope("default"), "Notes".into()).await.ok()?;
            board!(Board::AttachFile, "attachment": {"name": "notes.txt", "blob": to_json(&blob, Defaults::Omit)})
        }
        22 => {
            let task = pick(state.tasks_from("").filter(|task| task.attachment_count > 0))?;
            tell!(BOARD, boards, Board::DetachFile, "task_id": task.id, "name": "notes.txt")
        }
        _ => {
            let task = json!({"id": format!("old-{}", below(9)), "title": "An old task", "status": "done"});
            tell!(BOARD, boards, Board::ImportTask, "task": task, "events": [{"kind": "noted"}])
        }
    })
}

fn graph() -> Value {
    let middle = pick([
        json!({"type": "agent", "goal": "Go on.", "on_fail": "skip"}),
        json!({"type": "agent", "goal": "Do {item}.", "fanout": {"items": [1, 2, 3], "quorum": 2}}),
        json!({"type": "gate", "question": "Go on?"}),
        json!({"type": "gate", "options": ["yes"], "default_option": "yes", "hold_timeout": 3}),
        json!({"type": "gate", "wait": {"wait_s": 2}}),
    ]);
    let mut middle = middle.unwrap();
    middle["id"] = json!("b");
    middle["after"] = json!(["a"]);
    let nodes = json!([{"id": "a", "type": "agent", "goal": "Begin."}, middle, {"id": "c", "type": "agent", "goal": "End.", "after": ["b"]}]);
    json!({"graph_json": json!({"nodes": nodes}).to_string()})
}

fn origin() -> Value {
    json!({"session_id": pick(["", "b"])})
}

async fn about_a_workflow(gateway: &Gateway) -> Option<Retryable> {
    let found = pick_stream(gateway, &gateway.kinds().workflows, "workflow/", |state: &WorkflowState| {
        !state.workflow().status().is_finished()
    })
    .await;
    if found.is_none() || one_in(4) {
        return Some(
            call!(workflow.run_workflow, "spec": graph(), "origin": origin(), "lane_key": pick(["", "", "lane"])),
        );
    }
    let (name, id, _) = found?;
    let node = pick(["a", "b", "c"]);
    Some(match below(10) {
        0..=2 => tell!(name, workflows, Workflow::ReleaseGate, "node_id": "b", "answer": "yes"),
        3 => tell!(name, workflows, Workflow::SteerNode, "node_id": node, "text": "Hurry"),
        4 => tell!(name, workflows, Workflow::StopWorkflow,),
        5 => tell!(name, workflows, Workflow::ResumeWorkflow,),
        6 => tell!(name, workflows, Workflow::KillNode, "node_id": node),
        7 => tell!(name, workflows, Workflow::RetryNode, "node_id": node),
        _ => {
            let patch = json!({"nodes": {"a": {"context": mark()}}}).to_string();
            let shorter = json!({"nodes": [{"id": "a", "type": "agent", "goal": "Begin."}]}).to_string();
            let amendment = pick([json!({"patch_json": patch}), json!({"graph_json": shorter}), graph()]);
            call!(workflow.amend_workflow, "workflow_id": id, "amendment": amendment)
        }
    })
}

async fn about_a_schedule(gateway: &Gateway) -> Option<Retryable> {
    let found = pick_stream(gateway, &gateway.kinds().schedules, "schedule/", |_| true).await;
    if found.is_none() || one_in(3) {
        let action = pick([json!({"task": {"title": "A chore"}}), json!({"workflow": graph()})]);
        let when = pick(["every 2s", "every 7m"]);
        let changes = json!({"when": when, "repeat": 2, "skip_missed": one_in(2), "skip_overlap": one_in(2), "action": action});
        return Some(call!(schedule.create_schedule, "changes": changes, "origin": origin()));
    }
    let (name, id, _) = found?;
    Some(match below(5) {
        0..=1 => tell!(name, schedules, Schedule::RunSchedule,),
        2 => tell!(name, schedules, Schedule::RemoveSchedule,),
        _ => call!(schedule.update_schedule, "schedule_id": id, "changes": {"paused": one_in(2)}),
    })
}

async fn about_a_connection(gateway: &Gateway) -> Option<Retryable> {
    let server = pick(["app", "mail"])?;
    if let Some((name, _, state)) = pick_stream(gateway, &gateway.kinds().servers, "server/", |_| true).await
    {
        // A browser's callback and a refreshed grant come without a command id.
        let own = state.server();
        let news =
            match own.attempt.as_ref().filter(|attempt| attempt.stage() == AttemptStage::AwaitingLogin) {
                Some(attempt) => Some(Server::CallBack {
                    state_sha256: attempt.state_sha256.clone(),
                    outcome: Ok("code".into()),
                }),
                None => one_in(4)
                    .then(|| Server::Refresh { from: own.grant_id.clone(), to: one_in(2).then(mark) }),
            };
        if let Some(news) = news {
            gateway.kinds().servers.tell(&name.parse().unwrap(), Request::plain(news));
        }
    }
    let open =
        pick_stream(gateway, &gateway.kinds().connections, "connection/", |state: &ConnectionState| {
            !state.connection().is_settled()
        })
        .await;
    let Some((name, id, state)) = open.filter(|(.., state)| !state.connection().is_settled() && !one_in(8))
    else {
        return Some(match below(8) {
            0 => call!(tool.disable_server, "name": server),
            1 => call!(tool.disconnect_server, "name": server),
            _ => {
                let targets =
                    json!([{"name": server, "action": pick(["install", "install", "authorize", "enable"])}]);
                call!(connection.open_connection, "session_id": pick(["", "c"]), "targets": targets, "force": one_in(2))
            }
        });
    };
    let target = &pick(&state.connection().targets)?.name;
    Some(match below(8) {
        0 => tell!(name, connections, Operation::InterruptConnection,),
        1 => tell!(name, connections, Operation::RetryTargets, "names": [target]),
        _ => {
            call!(connection.answer_connection, "connection_id": id, "answers": [{"name": target, "skip": one_in(6)}])
        }
    })
}

fn about_settings() -> Retryable {
    let name = format!("name-{}", below(2));
    match below(8) {
        0 => tell!(SETTINGS, settings, Setting::CreateProfile, "name": name),
        1 => {
            let token = json!({"name": name, "holder": "agent", "permissions": ["read"], "secret_sha256": format!("{:064x}", random_u64())});
            tell!(SETTINGS, settings, Setting::CreateToken, "token": token)
        }
        2 => tell!(SETTINGS, settings, Setting::RevokeToken, "name": name),
        3 => {
            tell!(SETTINGS, settings, Setting::SetConfig, "key": "clarify.timeout_ms", "value": one_in(2).then_some("3000"))
        }
        4 => call!(library.save_graph, "name": name, "graph_json": graph()["graph_json"]),
        5 => tell!(SETTINGS, settings, Setting::RemoveGraph, "name": name),
        6 => catalog(&[&name]),
        _ => tell!(SETTINGS, settings, Setting::RemoveFromCatalog, "name": name),
    }
}
