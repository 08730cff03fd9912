//! The gateway, tested with curl and with the Python client as installed from its wheel.

use std::{fs::File, process::Command};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::{Peer, interop_file, printed_by, python};
use crate::{fleet::each, gateway::Gateway, helpers::until, http::events};

fn driver(gateway: &Gateway, what: &str) -> Command {
    let mut command = python(gateway, "client", &interop_file("python_client.py"));
    command.arg(what);
    command
}

fn example(gateway: &Gateway, name: &str) -> Command {
    python(gateway, "client", &interop_file(&format!("../../proto/python/examples/{name}.py")))
}

impl Peer {
    fn printing_to(gateway: &Gateway, name: &str, command: &mut Command) -> Self {
        Self(command.stdout(File::create(gateway.scratch().join(name)).unwrap()).spawn().unwrap())
    }

    async fn succeeds(&mut self) -> bool {
        until(async || self.0.try_wait().unwrap().is_some()).await;
        self.0.wait().unwrap().success()
    }
}

fn curl(gateway: &Gateway, name: &str, last_id: &str, no_follow: bool) -> Peer {
    let request =
        json!({"subscriptions": [{"stream": "session/chat", "after_seq": 0}], "no_follow": no_follow});
    let mut command = Command::new("curl");
    command.args([
        "--silent",
        "--no-buffer",
        "--noproxy",
        "*",
        "--oauth2-bearer",
        &gateway.owner_token(),
        "--data",
        &request.to_string(),
    ]);
    command.args([
        "--header",
        &format!("Last-Event-ID: {last_id}"),
        &format!("{}/v1/StreamService/Subscribe", gateway.address),
    ]);
    Peer::printing_to(gateway, name, &mut command)
}

#[tokio::test]
#[ignore = "needs what tests/interop/run installs"]
async fn python_and_curl_follow_a_session_across_a_kill_with_no_gap_or_repeat() {
    let mut gateway = Gateway::started();
    gateway.run(&["session", "new", "--id", "chat"]);
    let folder = gateway.scratch().to_owned();
    let read = |name: &str| String::from_utf8_lossy(&std::fs::read(folder.join(name)).unwrap()).into_owned();
    let mut follower = Peer::printing_to(&gateway, "seqs", &mut driver(&gateway, "follow"));
    let mut first = curl(&gateway, "first", "", false);
    gateway.written("seqs").await;
    let mut surface = Peer::printing_to(&gateway, "surface", example(&gateway, "surface").arg("chat"));
    until(async || gateway.metric("runstead_subscriptions") == 3.0).await;
    let mut writer = Peer(driver(&gateway, "write").spawn().unwrap());
    until(async || events(&read("first")).len() > 20).await;
    gateway.kill();
    assert!(!first.succeeds().await && writer.0.try_wait().unwrap().is_none());
    gateway.start();
    assert!(writer.succeeds().await && follower.succeeds().await && surface.succeeds().await);

    let words: String = (0..300).map(|number| format!("é{number} ")).collect();
    assert_eq!(
        (read("surface"), gateway.column(&["session", "replay", "chat"], "text")),
        (format!("{words}\n"), vec![words])
    );
    let all: Vec<u64> =
        (1..=gateway.json(&["watch", "chat", "--after", "0", "--no-follow"]).len() as u64).collect();
    assert_eq!(read("seqs").lines().map(|seq| seq.parse().unwrap()).collect::<Vec<u64>>(), all);
    let before = events(&read("first"));
    assert!(
        curl(&gateway, "second", &before.iter().rfind(|event| !event.id.is_empty()).unwrap().id, true)
            .succeeds()
            .await
    );
    let seqs: Vec<_> =
        before.into_iter().chain(events(&read("second"))).flat_map(|event| event.seqs()).collect();
    assert_eq!(seqs, all);
}

#[test]
#[ignore = "needs what tests/interop/run installs"]
fn python_moves_large_messages_holds_a_turn_raises_typed_errors_and_replays() {
    let gateway = Gateway::started();
    gateway.run(&["session", "new", "--id", "chat"]);
    printed_by(&mut driver(&gateway, "calls"));
    let replay = printed_by(&mut example(&gateway, "replay"));
    assert!(
        replay.contains("4 reply_extended 'At '\n")
            && replay.ends_with("user: When is high tide?\nassistant: At noon.\n"),
        "{replay}"
    );
}

#[test]
#[ignore = "needs what tests/interop/run installs"]
fn python_ends_clearly_on_bad_addresses_closes_signals_and_unruly_functions() {
    let gateway = Gateway::started();
    printed_by(driver(&gateway, "edges").env("GATEWAY_PID", gateway.process_id().to_string()));
}

#[tokio::test]
#[ignore = "needs what tests/interop/run installs"]
async fn the_example_worker_does_a_card_and_a_workflows_node() {
    let gateway = Gateway::started();
    let _worker = Peer(example(&gateway, "worker").spawn().unwrap());
    let id = gateway.task("Tides", &[]);
    let result: Value =
        serde_json::from_str(gateway.reaches(&id, "done").await["result"].as_str().unwrap()).unwrap();
    assert!(
        result["words"].as_u64() > Some(3)
            && gateway.run(&["task", "log", &id]).contains("Counting for Tides")
    );
    let schema =
        json!({"type": "object", "required": ["words"], "properties": {"words": {"type": "integer"}}});
    gateway.launch(
        &json!({"nodes": [{"id": "a", "type": "agent", "goal": "Count", "schema": schema}]}),
        &["--wait"],
    );
}

#[tokio::test]
#[ignore = "needs what tests/interop/run installs"]
async fn a_python_worker_reports_each_outcome_outlasts_a_kill_and_gives_its_tasks_back() {
    let mut gateway = Gateway::started();
    gateway.run(&["board", "set", "--backoff", "100ms", "--rate-limit-pause", "100ms"]);
    let mut worker = Peer(driver(&gateway, "work").stderr(std::process::Stdio::null()).spawn().unwrap());
    for (title, status, outcomes) in [
        ("fails", "done", &["failed", "completed"][..]),
        ("limited", "done", &["rate_limited", "completed"]),
        ("asks", "blocked", &["blocked"]),
    ] {
        assert_eq!(
            each(&gateway.reaches(&gateway.task(title, &[]), status).await["runs"], "outcome"),
            outcomes
        );
    }
    let [steered, revoked, released] = [(); 3].map(|()| gateway.task("waits", &[]));
    for id in [&steered, &revoked, &released] {
        until(async || gateway.output(&["task", "log", id], b"").stdout.starts_with(b"waiting")).await;
    }
    gateway.kill();
    gateway.start();
    gateway.run(&["task", "steer", &steered, "north"]);
    let task = gateway.reaches(&steered, "done").await;
    assert_eq!(
        (&task["result"], &task["run_count"], &*gateway.run(&["task", "log", &steered])),
        (&json!("north"), &json!(1), "waiting\nsteered")
    );
    gateway.run(&["task", "block", &revoked, "stop"]);
    gateway.reaches(&revoked, "blocked").await;
    kill_process(Pid::from_child(&worker.0), Signal::TERM).unwrap();
    assert!(worker.succeeds().await);
    assert_eq!(each(&gateway.show(&released)["runs"], "outcome"), ["released"]);
}
