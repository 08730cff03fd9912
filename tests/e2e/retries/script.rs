//! A script that sends every command once, successfully, so that the test can then repeat each. When the
//! script ends, all work has ended, and what the commands referred to has been changed or removed.

use std::time::Duration;

use runstead_client::v1::TargetState;
use serde_json::{Value, json};

use super::Sender;
use crate::{connections::Operation, gateway::Gateway, helpers::until, workflow_helpers::plain};

/// A session that other commands name, and that is purged before they are repeated.
const DOOMED: &str = "doomed";
/// A graph in the library that commands name, and that is removed before they are repeated.
const LIBRARY_GRAPH: &str = "doomed";

pub async fn send_every_command() -> Sender {
    let (gateway, held_schedule_id) = gateway_with_a_held_slot().await;
    let mut sender = Sender::new(gateway);
    sender.gateway.run(&["session", "new", "--id", DOOMED]);
    sender.gateway.run(&["session", "append", DOOMED, "--role", "user", "Hello"]);
    sender.send("SaveGraph", json!({"name": LIBRARY_GRAPH, "graph_json": gate_graph()})).await;

    schedules(&mut sender, &held_schedule_id).await;
    settings(&mut sender).await;
    sessions(&mut sender).await;
    turns(&mut sender).await;
    prompts(&mut sender).await;
    task_edits(&mut sender).await;
    task_verdicts(&mut sender).await;
    workflows(&mut sender).await;
    lanes(&mut sender).await;
    connections(&mut sender).await;

    sender.send("RemoveGraph", json!({"name": LIBRARY_GRAPH})).await;
    sender.gateway.run(&["purge", &format!("session/{DOOMED}")]);
    sender
}

/// Returns a gateway, and the id of a schedule that has a held slot. Only a restore holds a slot, so the
/// gateway is restored from a backup.
async fn gateway_with_a_held_slot() -> (Gateway, String) {
    let source = Gateway::started();
    let schedule_id = source.run(&["schedule", "create", "every 2s", "--task", "timed"]);
    source.run(&["backup", "backup"]);
    // The next slot must have passed by the time of the restore.
    tokio::time::sleep(Duration::from_secs(2)).await;
    let (restored, _) = source.restored("backup");
    (restored, schedule_id)
}

fn gate_graph() -> String {
    json!({"nodes": [{"id": "ask", "type": "gate", "question": "Go on?"}]}).to_string()
}

fn message(role: &str) -> Value {
    json!({"role": role, "parts": [{"text": "Some words"}]})
}

async fn schedules(sender: &mut Sender, held_id: &str) {
    sender.send("ReleaseSlot", json!({"schedule_id": held_id, "skip": true})).await;
    sender.send("RemoveSchedule", json!({"schedule_id": held_id})).await;

    let action = json!({"workflow": {"library_name": LIBRARY_GRAPH}});
    let request =
        json!({"changes": {"when": "every 9h", "action": action}, "origin": {"session_id": DOOMED}});
    let id = sender.send("CreateSchedule", request).await["schedule"]["id"].take();
    sender.send("UpdateSchedule", json!({"schedule_id": id, "changes": {"action": action}})).await;
    sender
        .send(
            "UpdateSchedule",
            json!({"schedule_id": id, "changes": {"action": {"task": {"title": "A chore"}}}}),
        )
        .await;
    sender.send("RunSchedule", json!({"schedule_id": id})).await;
}

async fn settings(sender: &mut Sender) {
    sender.send("CreateProfile", json!({"name": "other"})).await;
    sender.send("UpdateProfile", json!({"name": "other", "description": "Another"})).await;
    sender.send("CreateToken", json!({"token": {"name": "brief", "holder": "agent", "tier": "read"}})).await;
    sender.send("RevokeToken", json!({"name": "brief"})).await;
    sender.send("SetConfig", json!({"key": "clarify.timeout_ms", "value": "600000"})).await;
}

async fn sessions(sender: &mut Sender) {
    sender.send("CreateSession", json!({"parent_id": DOOMED, "relation": "subagent"})).await;
    sender.send("CreateSession", json!({"key": "a key"})).await;
    sender.send("ForkSession", json!({"session_id": DOOMED})).await;
    sender.send("ImportSession", json!({"session": {"id": "imported"}})).await;

    let id = sender.send("CreateSession", json!({})).await["session"]["id"].take();
    sender.send("SetTitle", json!({"session_id": id, "title": "A title"})).await;
    for role in ["user", "assistant", "user"] {
        sender.send("AppendMessage", json!({"session_id": id, "message": message(role)})).await;
    }
    sender.send("Rewind", json!({"session_id": id, "message_id": 3})).await;
    sender.send("Compact", json!({"session_id": id, "summary": message("user")})).await;
    sender.send("SetTodos", json!({"session_id": id, "todos": [{"id": "1", "content": "Look"}]})).await;
    sender.send("ArchiveSession", json!({"session_id": id})).await;
    sender.send("EndSession", json!({"session_id": id})).await;
}

async fn turns(sender: &mut Sender) {
    let id = sender.gateway.run(&["session", "new"]);
    let epoch = sender.send("BeginTurn", json!({"session_id": id})).await["epoch"].take();
    let turn = json!({"session_id": id, "epoch": epoch});
    sender.send("RenewTurn", turn.clone()).await;
    sender.send("TakeInput", turn.clone()).await;
    sender
        .send(
            "NoteToolProgress",
            json!({"session_id": id, "epoch": epoch, "progress": {"tool_call_id": "1"}}),
        )
        .await;
    sender.send("AppendReply", json!({"session_id": id, "epoch": epoch, "text": "So"})).await;
    sender.send("FinishReply", turn.clone()).await;
    sender.send("EndTurn", turn).await;

    sender.send("BeginTurn", json!({"session_id": id})).await;
    sender.send("InterruptTurn", json!({"session_id": id})).await;
}

async fn prompts(sender: &mut Sender) {
    let id = sender.gateway.run(&["session", "new"]);
    let asked = sender.send("Ask", json!({"session_id": id, "questions": [{"text": "Which?"}]})).await;
    let answer =
        json!({"stream": format!("session/{id}"), "item_id": asked["prompt"]["id"], "words": ["That"]});
    sender.send("AnswerInbox", answer).await;

    let asked = sender.send("RequestApproval", json!({"session_id": id, "approval": {"action": "ls"}})).await;
    sender
        .send("AnswerPrompt", json!({"session_id": id, "prompt_id": asked["prompt"]["id"], "choice": "once"}))
        .await;
}

async fn new_task(sender: &mut Sender, spec: Value) -> Value {
    sender.send("CreateTask", json!({"spec": spec})).await["task"]["id"].take()
}

async fn task_edits(sender: &mut Sender) {
    sender.send("CreateBoard", json!({"board": "other"})).await;
    sender.send("UpdateBoard", json!({"board": "other", "changes": {"max_running": 3}})).await;
    sender.send("ImportTask", json!({"task": {"id": "old", "title": "Old", "status": "done"}})).await;

    let rough = new_task(sender, json!({"title": "Rough", "triage": true})).await;
    sender.send("SpecifyTask", json!({"task_id": rough, "body": "In detail"})).await;
    let large = new_task(sender, json!({"title": "Large", "triage": true})).await;
    sender.send("DecomposeTask", json!({"task_id": large, "subtasks": [{"title": "A part"}]})).await;

    let id = new_task(sender, json!({"title": "A task", "session_id": DOOMED})).await;
    sender.send("UpdateTask", json!({"task_id": id, "changes": {"priority": 1}})).await;
    sender.send("UpdateTasks", json!({"task_ids": [id, rough], "changes": {"priority": 2}})).await;
    sender.send("LinkTask", json!({"task_id": id, "parent_id": rough})).await;
    sender.send("UnlinkTask", json!({"task_id": id, "parent_id": rough})).await;
    sender.send("CommentOnTask", json!({"task_id": id, "text": "A remark"})).await;

    sender.gateway.file("notes.txt", "Notes");
    sender.gateway.run(&["task", "attach", rough.as_str().unwrap(), "notes.txt"]);
    let blob = json!({"sha256": runstead_proto::blob::sha256(b"Notes"), "size_bytes": 5});
    sender
        .send("AttachFile", json!({"task_id": id, "attachment": {"name": "notes.txt", "blob": blob}}))
        .await;
    sender.send("DetachFile", json!({"task_id": id, "name": "notes.txt"})).await;
    sender.send("MoveTask", json!({"task_id": id, "move": "archive"})).await;
    sender.send("DeleteTask", json!({"task_id": id})).await;
}

async fn task_verdicts(sender: &mut Sender) {
    let id = new_task(sender, json!({"title": "Work", "assignee": "default"})).await;
    sender.send("BlockTask", json!({"task_id": id, "reason": "Wait"})).await;
    sender.send("UnblockTask", json!({"task_id": id})).await;
    let claim = sender.send("ClaimTask", json!({"task_id": id})).await;
    // The run is over when these are repeated, and its token still gets their first replies.
    let run_token = claim["run_token"].as_str().unwrap();
    sender.send_as(run_token.to_owned(), "HeartbeatTask", json!({"task_id": id, "note": "Alive"})).await;
    let request = json!({"task_id": id, "handoff": {"summary": "Look"}});
    sender.send_as(run_token.to_owned(), "RequestReview", request).await;
    sender.send("RequestChanges", json!({"task_id": id, "reason": "Again"})).await;
    sender.send("CompleteTask", json!({"task_id": id, "force": true, "handoff": {"summary": "Done"}})).await;
}

async fn workflows(sender: &mut Sender) {
    let request = json!({"spec": {"library_name": LIBRARY_GRAPH}, "origin": {"session_id": DOOMED}});
    let id = sender.send("RunWorkflow", request).await["workflow"]["id"].take();
    sender.send("ReleaseGate", json!({"workflow_id": id, "node_id": "ask", "answer": "yes"})).await;

    // No worker is connected, so the node stays queued.
    let graph_json = json!({"nodes": [plain("work", &[])]}).to_string();
    let id = sender.send("RunWorkflow", json!({"spec": {"graph_json": graph_json}})).await["workflow"]["id"]
        .take();
    let workflow = json!({"workflow_id": id});
    let node = json!({"workflow_id": id, "node_id": "work"});
    let patch_json = json!({"nodes": {"work": {"context": "More"}}}).to_string();
    sender.send("SteerNode", json!({"workflow_id": id, "node_id": "work", "text": "Hurry"})).await;
    sender.send("AmendWorkflow", json!({"workflow_id": id, "amendment": {"patch_json": patch_json}})).await;
    sender.send("StopWorkflow", workflow.clone()).await;
    sender.send("ResumeWorkflow", workflow.clone()).await;
    sender.send("KillNode", node.clone()).await;
    sender.send("RetryNode", node.clone()).await;
    sender.send("KillNode", node).await;
    sender.send("DismissWorkflow", workflow).await;
}

/// Each launch is repeated after a later workflow has taken its lane and ended.
async fn lanes(sender: &mut Sender) {
    let launch = json!({"spec": {"graph_json": gate_graph()}, "lane_key": "nightly"});
    for _ in 0..3 {
        let id = sender.send("RunWorkflow", launch.clone()).await["workflow"]["id"].take();
        assert_eq!(sender.send("RunWorkflow", launch.clone()).await["deduped"], true);
        sender.send("ReleaseGate", json!({"workflow_id": id, "node_id": "ask", "answer": "yes"})).await;
    }
}

async fn connections(sender: &mut Sender) {
    let servers = json!({"app": sender.gateway.scripted_server("plain"), "broken": {"command": "false"}});
    sender.send("AddToCatalog", json!({"text": json!({"mcpServers": servers}).to_string()})).await;

    let request = json!({"session_id": DOOMED, "targets": [{"name": "app", "action": "install"}]});
    let id = sender.send("OpenConnection", request).await["connection"]["id"].take();
    let answers = json!([{"name": "app", "values": {"KEY": "a secret"}}]);
    sender.send("AnswerConnection", json!({"connection_id": id, "answers": answers})).await;
    until(async || sender.gateway.run(&["tool", "list"]).contains("mcp__app__")).await;
    sender
        .call(&sender.gateway.owner_token(), "GetConnection", &json!({"connection_id": id, "wait": true}))
        .await;
    sender.send("DisableServer", json!({"name": "app"})).await;
    sender.send("DisconnectServer", json!({"name": "app"})).await;
    sender.send("RemoveFromCatalog", json!({"name": "app"})).await;

    let operation = Operation::install(&sender.gateway, &["broken"], &[]).await;
    operation.ends("broken", TargetState::Failed).await;
    sender.send("RetryTargets", json!({"connection_id": operation.id, "names": ["broken"]})).await;
    operation.ends("broken", TargetState::Failed).await;
    sender.send("InterruptConnection", json!({"connection_id": operation.id})).await;
}
