//! A workflow with a fan-out, a timer and a gate, with the gateway killed after each of its records in turn.

use std::time::Duration;

use futures::TryStreamExt;
use runstead_client::v1::{subscription::Start, workflow_event::Kind as EventKind, *};
use serde_json::{Value, json};

use crate::{gateway::Gateway, helpers::frames, workflow_helpers::*};

const STARTS: [&str; 5] = ["end", "fan.0", "fan.1", "fan.2", "list"];

fn graph() -> Value {
    json!({"item_concurrency": 2, "result": "all", "nodes": [
        plain("list", &[]),
        agent("fan", &["list"], json!({"fanout": {"items_from": "list.all"}})),
        {"id": "timer", "type": "gate", "after": ["fan"], "wait": {"wait_s": 0.3}},
        {"id": "ask", "type": "gate", "after": ["timer"]},
        plain("end", &["ask"]),
        {"id": "all", "type": "join", "after": ["end"], "keys": {"items": "fan.items", "timer": "timer.answer", "ask": "ask.answer", "end": "end"}},
    ]})
}

fn from_start(id: &str, no_follow: bool) -> SubscribeRequest {
    SubscribeRequest {
        subscriptions: vec![Subscription {
            stream: format!("workflow/{id}"),
            start: Some(Start::AfterSeq(0)),
        }],
        no_follow,
    }
}

/// Kills the gateway on seeing the record that `is_stage` picks, and says whether there was one.
async fn run_with_one_kill(
    gateway: &mut Gateway,
    mut is_stage: impl FnMut(&Record) -> bool,
    recovery_ms: u64,
) -> bool {
    gateway.file("started", "");
    let id = gateway.launch(&graph(), &[]);
    let client = gateway.client().await.retrying_for(Duration::from_secs(120));
    let mut responses = client.subscribe(from_start(&id, false));
    let mut seen = Vec::new();
    let mut was_killed = false;
    'following: loop {
        for bytes in frames(responses.try_next().await.unwrap().unwrap()) {
            let record = <Record as prost::Message>::decode(bytes.clone()).unwrap();
            seen.push(bytes);
            if !was_killed && is_stage(&record) {
                was_killed = true;
                gateway.kill();
                // And once more while it recovers.
                gateway.spawn();
                tokio::time::sleep(Duration::from_millis(recovery_ms)).await;
                gateway.kill();
                gateway.start();
            }
            match record.workflow_event().and_then(|event| event.kind.as_ref()) {
                Some(EventKind::Changed(workflow)) if workflow.status() == WorkflowStatus::Held => {
                    gateway.run(&["workflow", "release", &id, "ask", "yes"]);
                }
                Some(EventKind::Changed(workflow)) if workflow.status().is_finished() => break 'following,
                _ => {}
            }
        }
    }
    let items = json!([{"from": "fan.0"}, {"from": "fan.1"}, {"from": "fan.2"}]);
    assert_eq!(
        gateway.settles(&id, "done")["result"],
        json!({"ask": "yes", "end": {"from": "end"}, "items": items, "timer": "timer"})
    );
    assert_eq!(gateway.starts(), STARTS);
    let stored: Vec<_> = client.subscribe(from_start(&id, true)).map_ok(frames).try_concat().await.unwrap();
    assert!(stored.starts_with(&seen), "a record that was shown is gone");
    was_killed
}

#[tokio::test]
async fn a_workflow_gives_the_same_result_wherever_the_gateway_is_killed() {
    let mut gateway = Gateway::started();
    gateway.script("list", r#"answer '{"all": [1, 2, 3]}'"#);
    let _agents = gateway.agents(&[]);
    let mut stage_count = 0;
    loop {
        let mut commit_count = 0;
        let is_stage = |record: &Record| {
            commit_count += u64::from(record.ends_commit);
            commit_count > stage_count
        };
        if !run_with_one_kill(&mut gateway, is_stage, stage_count % 5 * 40).await {
            break;
        }
        stage_count += 1;
    }
    assert!(stage_count >= 15, "{stage_count}");
    gateway.run(&["verify"]);
}

#[tokio::test]
async fn a_timer_keeps_its_deadline_across_a_restart() {
    let mut gateway = Gateway::started();
    let timer = |id: &str, wait_s: u32| json!({"id": id, "type": "gate", "wait": {"wait_s": wait_s}});
    let id = gateway.launch(&json!({"nodes": [timer("long", 5000), timer("short", 1)]}), &[]);
    let before = gateway.status(&id)["nodes"][0].clone();
    gateway.kill();
    gateway.start();
    crate::helpers::until(async || nodes(&gateway.status(&id)) == "long:running short:done").await;
    assert!(before["wake_at"].is_string() && before == gateway.status(&id)["nodes"][0]);
}
