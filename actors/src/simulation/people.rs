//! What people ask for. They look at the present state, so that most of it makes sense when it is sent.

use std::rc::Rc;

use runstead_domain::{
    board::{self, BoardState, Command as Board},
    connection::{Command as Card, ConnectionState},
    schedule::{Command as Schedule, ScheduleState},
    server::{Command as Server, ServerState},
    session::{Command as Session, SessionState},
    settings::{Command as Setting, Settings},
    workflow::{Command as Workflow, WorkflowState},
};
use runstead_proto::{
    json::{Defaults, to_json},
    v1::*,
};
use serde_json::{Value, json};

use super::{
    Life,
    asks::{Ask, call, tell},
    below, one_in, pause, pick, roll,
};
use crate::Hosted;

const SESSIONS: [&str; 3] = ["a", "b", "c"];
const SETTINGS: &str = "settings/main";
const BOARD: &str = "board/default";

fn catalog(names: &[&str]) -> Ask {
    let servers = names.iter().map(|name| (name.to_string(), json!({"url": "https://example.org/mcp"})));
    call!(add_to_catalog, "text": json!({"mcpServers": Value::from_iter(servers)}).to_string())
}

/// Short leases and deadlines, so that they pass within a few seconds.
pub async fn set_up(life: Life) {
    let limits =
        ["turn.lease_ms", "worker.lease_ms", "claim.lease_ms", "clarify.timeout_ms", "approval.timeout_ms"];
    let limits = limits
        .map(|key| (key, "4000"))
        .into_iter()
        .chain([("connection.timeout_ms", "10000"), ("worker.grace_ms", "500")]);
    let mut asks = Vec::from_iter(
        limits.map(|(key, value)| tell!(SETTINGS, Settings, Setting::SetConfig, "key": key, "value": value)),
    );
    asks.extend(SESSIONS.map(|id| tell!(format!("session/{id}"), SessionState, |request| Session::Create(request, None), "session_id": id)));
    asks.push(tell!(BOARD, BoardState, Board::UpdateBoard, "changes": {"backoff_ms": 500, "rate_limit_pause_ms": 500}));
    asks.push(catalog(&["app", "mail"]));
    for ask in asks.into_iter().map(Rc::new) {
        ask.clone().send(life.clone()).await;
        ask.answers.borrow()[0].as_ref().unwrap();
    }
    life.runtime.refresh_settings().await.unwrap();
}

pub async fn act(life: Life) {
    loop {
        pause(200).await;
        let ask = match below(16) {
            0..=3 => about_a_session(&life).await,
            4..=6 => about_a_task(&life).await,
            7..=8 => about_a_workflow(&life).await,
            9 => about_a_schedule(&life).await,
            10..=11 => about_a_connection(&life).await,
            12 => Some(about_settings()),
            _ => None,
        };
        let ask = ask.map(Rc::new).inspect(|ask| life.world.asks.borrow_mut().push(ask.clone()));
        // Otherwise an earlier one comes again, perhaps while it is still in flight.
        let Some(ask) =
            ask.or_else(|| pick(life.world.asks.borrow().iter().rev().take(1 << below(8)).cloned()))
        else {
            continue;
        };
        let (sender, delay_ms) = (life.clone(), if one_in(8) { 3000 } else { 1 });
        life.spawn(async move {
            pause(delay_ms).await;
            ask.send(sender).await;
        });
    }
}

/// A stream of this kind, one that `is_wanted` picks if there is such.
async fn some<K: Hosted>(
    life: &Life,
    kind: &str,
    is_wanted: impl Fn(&K) -> bool,
) -> Option<(String, String, std::sync::Arc<K>)> {
    let mut found = None;
    for _ in 0..6 {
        let name = pick(life.streams(kind).await)?;
        let state = life.runtime.latest::<K>(&name.parse().unwrap()).await.ok()?.state;
        if is_wanted(&found.insert((name.clone(), name[kind.len()..].to_owned(), state)).2) {
            break;
        }
    }
    found
}

fn message(role: &str, text: &str) -> Value {
    json!({"role": role, "parts": [{"text": text}]})
}

fn mark() -> String {
    format!("<{}>", roll())
}

async fn about_a_session(life: &Life) -> Option<Ask> {
    let (name, id, state) =
        some(life, "session/", |state: &SessionState| state.session().id.len() == 1).await?;
    let turn = state.summary(0).turn.filter(|turn| turn.status() == TurnStatus::Running);
    let (epoch, text, last) = (turn.map_or(0, |turn| turn.epoch), mark(), state.message_count());
    macro_rules! session {
        ($order:expr, $($fields:tt)*) => { tell!(name, SessionState, $order, $($fields)*) };
    }
    if let Some(prompt) = pick(state.open_prompts()).filter(|_| !one_in(3)) {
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
        (7, _) => call!(fork_session, "session_id": id, "title": "A fork"),
        (8, _) => session!(Session::SetTitle, "title": text),
        (9, _) => {
            let source = json!({"id": "imported", "imported_usage": {"input_tokens": below(99)}});
            let messages = json!([{"source_id": below(2).to_string(), "role": "user", "status": pick(["active", "compacted"])}]);
            tell!("session/imported", SessionState, Session::Import, "session": source, "messages": messages)
        }
        (10..=11, true) => session!(Session::AppendReply, "epoch": epoch, "text": "So "),
        (12, true) => session!(Session::FinishReply, "epoch": epoch),
        (13, true) => session!(Session::TakeInput, "epoch": epoch),
        (14, true) => session!(Session::NoteToolProgress, "epoch": epoch, "progress": {"tool_call_id": "1"}),
        (15, true) => session!(Session::InterruptTurn,),
        (_, true) => session!(Session::EndTurn, "epoch": epoch),
        (10, false) => session!(Session::Rewind, "message_id": last),
        (11, false) => session!(Session::Compact, "summary": message("user", "In short")),
        (12, false) => session!(Session::Archive, "undo": one_in(2)),
        (13, false) if one_in(6) => session!(Session::End,),
        (_, false) => session!(Session::BeginTurn,),
    })
}

async fn about_a_task(life: &Life) -> Option<Ask> {
    let state = life.runtime.latest::<BoardState>(&BOARD.parse().unwrap()).await.ok()?.state;
    let [task, other] = [(); 2].map(|()| pick(state.tasks_from("")));
    let (id, other_id, text) = (task.map_or("", |task| &task.id), other.map_or("", |task| &task.id), mark());
    macro_rules! board {
        ($order:expr, $($fields:tt)*) => { tell!(BOARD, BoardState, $order, "task_id": id, $($fields)*) };
    }
    Some(match task.map_or(0, |_| below(24)) {
        0..=7 => {
            let spec = json!({
                "title": "A task", "body": text, "assignee": pick(["default", "default", ""]), "blocked": one_in(5),
                "parent_ids": Vec::from_iter(other.filter(|_| one_in(3)).map(|task| &task.id)), "session_id": pick(["", "a"]),
            });
            tell!(BOARD, BoardState, Board::CreateTask, "spec": spec).marked(BOARD, &text)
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
            let blob = life.runtime.put_blob(&board::blob_scope("default"), "Notes".into()).await.ok()?;
            board!(Board::AttachFile, "attachment": {"name": "notes.txt", "blob": to_json(&blob, Defaults::Omit)})
        }
        22 => {
            let task = pick(state.tasks_from("").filter(|task| task.attachment_count > 0))?;
            tell!(BOARD, BoardState, Board::DetachFile, "task_id": task.id, "name": "notes.txt")
        }
        _ => {
            let task = json!({"id": format!("old-{}", below(9)), "title": "An old task", "status": "done"});
            tell!(BOARD, BoardState, Board::ImportTask, "task": task, "events": [{"kind": "noted"}])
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
    (middle["id"], middle["after"]) = (json!("b"), json!(["a"]));
    let nodes = json!([{"id": "a", "type": "agent", "goal": "Begin."}, middle, {"id": "c", "type": "agent", "goal": "End.", "after": ["b"]}]);
    json!({"graph_json": json!({"nodes": nodes}).to_string()})
}

fn origin() -> Value {
    json!({"session_id": pick(["", "b"])})
}

async fn about_a_workflow(life: &Life) -> Option<Ask> {
    let found = some(life, "workflow/", |run: &WorkflowState| !run.workflow().status().is_finished()).await;
    let Some((name, id, _)) = found.filter(|_| !one_in(4)) else {
        return Some(call!(run_workflow, "spec": graph(), "origin": origin()));
    };
    let node = pick(["a", "b", "c"]);
    Some(match below(10) {
        0..=2 => tell!(name, WorkflowState, Workflow::Release, "node_id": "b", "answer": "yes"),
        3 => tell!(name, WorkflowState, Workflow::Steer, "node_id": node, "text": "Hurry"),
        4 => tell!(name, WorkflowState, Workflow::Stop,),
        5 => tell!(name, WorkflowState, Workflow::Resume,),
        6 => tell!(name, WorkflowState, Workflow::Kill, "node_id": node),
        7 => tell!(name, WorkflowState, Workflow::Retry, "node_id": node),
        _ => {
            let patch = json!({"nodes": {"a": {"context": mark()}}}).to_string();
            let shorter = json!({"nodes": [{"id": "a", "type": "agent", "goal": "Begin."}]}).to_string();
            let amendment = pick([json!({"patch_json": patch}), json!({"graph_json": shorter}), graph()]);
            call!(amend_workflow, "workflow_id": id, "amendment": amendment)
        }
    })
}

async fn about_a_schedule(life: &Life) -> Option<Ask> {
    let Some((name, id, _)) = some::<ScheduleState>(life, "schedule/", |_| true).await.filter(|_| !one_in(3))
    else {
        let action = pick([json!({"task": {"title": "A chore"}}), json!({"workflow": graph()})]);
        let when = pick(["every 2s", "every 7m"]);
        let changes = json!({"when": when, "repeat": 2, "skip_missed": one_in(2), "skip_overlap": one_in(2), "action": action});
        return Some(call!(create_schedule, "changes": changes, "origin": origin()));
    };
    Some(match below(5) {
        0..=1 => tell!(name, ScheduleState, Schedule::Run,),
        2 => tell!(name, ScheduleState, Schedule::Remove,),
        _ => call!(update_schedule, "schedule_id": id, "changes": {"paused": one_in(2)}),
    })
}

async fn about_a_connection(life: &Life) -> Option<Ask> {
    let server = pick(["app", "mail"])?;
    if let Some((name, _, state)) = some::<ServerState>(life, "server/", |_| true).await {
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
        drop(news.map(|news| {
            life.runtime.tell::<ServerState>(&name.parse().unwrap(), crate::Request::plain(news))
        }));
    }
    let open = some(life, "connection/", |card: &ConnectionState| !card.connection().is_settled()).await;
    let Some((name, id, state)) = open.filter(|(.., card)| !card.connection().is_settled() && !one_in(8))
    else {
        return Some(match below(8) {
            0 => call!(disable_server, "name": server),
            1 => call!(disconnect_server, "name": server),
            _ => {
                let targets =
                    json!([{"name": server, "action": pick(["install", "install", "authorize", "enable"])}]);
                call!(open_connection, "session_id": pick(["", "c"]), "targets": targets, "force": one_in(2))
            }
        });
    };
    let target = &pick(&state.connection().targets)?.name;
    Some(match below(8) {
        0 => tell!(name, ConnectionState, Card::Interrupt,),
        1 => tell!(name, ConnectionState, Card::Retry, "names": [target]),
        _ => call!(answer_connection, "connection_id": id, "answers": [{"name": target, "skip": one_in(6)}]),
    })
}

fn about_settings() -> Ask {
    let name = format!("name-{}", below(2));
    match below(8) {
        0 => tell!(SETTINGS, Settings, Setting::CreateProfile, "name": name),
        1 => {
            let token = json!({"name": name, "holder": "agent", "permissions": ["read"], "secret_sha256": format!("{:064x}", roll())});
            tell!(SETTINGS, Settings, Setting::CreateToken, "token": token)
        }
        2 => tell!(SETTINGS, Settings, Setting::RevokeToken, "name": name),
        3 => {
            tell!(SETTINGS, Settings, Setting::SetConfig, "key": "clarify.timeout_ms", "value": one_in(2).then_some("3000"))
        }
        4 => call!(save_graph, "name": name, "graph_json": graph()["graph_json"]),
        5 => tell!(SETTINGS, Settings, Setting::RemoveGraph, "name": name),
        6 => catalog(&[&name]),
        _ => tell!(SETTINGS, Settings, Setting::RemoveFromCatalog, "name": name),
    }
}
