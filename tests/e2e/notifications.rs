//! Messages to the session that started something, and the webhook.

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::mpsc,
    time::Duration,
};

use runstead_client::v1::*;
use serde_json::{Value, json};

use crate::{gateway::Gateway, helpers::*};

fn graph_with_gate() -> Value {
    json!({"name": "asking", "result": "e", "nodes": [{"id": "ask", "type": "gate", "question": "Ship?"}, {"id": "e", "type": "echo", "after": ["ask"], "output": "shipped"}]})
}

#[tokio::test]
async fn a_session_hears_of_its_workflows_tasks_and_schedules_after_its_turn() {
    let mut gateway = Gateway::started();
    let client = gateway.client().await;
    create(&client, "chat").await;
    let hears = async |count: usize| {
        until(async || texts(&client, "chat").await.len() >= count).await;
        texts(&client, "chat").await.remove(count - 1)
    };
    let id = gateway.launch(&graph_with_gate(), &["--session", "chat"]);
    gateway.kill();
    gateway.start();
    assert!(hears(1).await.contains("holds at the gate ask.\n\nShip?"));
    gateway.run(&["workflow", "release", &id, "ask", "yes"]);
    assert!(hears(2).await.ends_with("ended as done.\n\nIts result, from e:\n\"shipped\""));

    let [quiet, loud] = ["quiet", "loud"].map(|title| gateway.task(title, &["--session", "chat"]));
    gateway.run(&["task", "complete", &quiet, "--summary", "[SILENT] nothing new"]);
    gateway.run(&["task", "block", &loud, "Which branch?"]);
    assert!(hears(3).await.ends_with("is waiting for a person.\n\nWhich branch?"));
    gateway.run(&["task", "complete", &loud, "--result", "merged"]);
    assert!(hears(4).await.ends_with("is done.\n\nmerged"));

    gateway.run(&["board", "create", "old"]);
    let schedule =
        gateway.run(&["schedule", "create", "1h", "--task", "x", "--board", "old", "--session", "chat"]);
    gateway.run(&["board", "archive", "old"]);
    client.call(BeginTurnRequest { session_id: "chat".into(), ..Default::default() }).await.unwrap();
    gateway.refuses(&["schedule", "run", &schedule], "archived");
    until(async || {
        gateway.run(&["watch", "chat", "--no-follow", "--json"]).contains("could not start its action")
    })
    .await;
    assert_eq!(texts(&client, "chat").await.len(), 4);
    gateway.refuses(&["workflow", "run", "graph.json", "--session", "absent"], "no session");
}

type Call = (BTreeMap<String, String>, String);

/// Starts a webhook receiver that fails the first call. Returns its URL, and the headers and body of each
/// call.
fn receiver() -> (String, mpsc::Receiver<Call>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (sender, calls) = mpsc::channel();
    let url = format!("http://{}/hook", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for (number, socket) in listener.incoming().enumerate() {
            let mut socket = BufReader::new(socket.unwrap());
            let lines = socket.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            let headers: BTreeMap<_, _> = lines
                .filter_map(|line| {
                    line.split_once(": ").map(|(name, value)| (name.to_owned(), value.to_owned()))
                })
                .collect();
            let length = headers.get("content-length").map_or(0, |length| length.parse().unwrap());
            let body = std::io::read_to_string(socket.by_ref().take(length)).unwrap_or_default();
            let status = if number == 0 { 503 } else { 200 };
            // The gateway may have been killed, and the test may have ended.
            write!(socket.get_mut(), "HTTP/1.1 {status} \r\nconnection: close\r\ncontent-length: 0\r\n\r\n")
                .ok();
            sender.send((headers, body)).ok();
        }
    });
    (url, calls)
}

#[tokio::test]
async fn the_webhook_announces_inbox_items_and_finished_workflows_signed_and_across_a_crash() {
    const SECRET: &str = "whsec_MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=";
    let (url, calls) = receiver();
    let mut gateway = Gateway::unstarted();
    gateway.configure(&format!("[webhook]\nurl = '{url}'\nsecret_file = '../secret'"));
    gateway.file("secret", "short");
    gateway.refuses(&["serve", "--listen", "127.0.0.1:0"], "at least 16 bytes");
    gateway.file("secret", format!("{SECRET}\r\n"));
    gateway.environment.push(("NO_PROXY", "127.0.0.1".into()));
    gateway.start();
    let id = gateway.launch(&graph_with_gate(), &[]);
    let next = || calls.recv_timeout(Duration::from_secs(60)).unwrap();
    let refused = next();
    gateway.kill();
    gateway.start();
    gateway.run(&["workflow", "release", &id, "ask", "yes"]);
    gateway.task("stuck", &["--blocked"]);
    gateway.run(&["session", "ask", &gateway.run(&["session", "new"]), "Why?"]);
    let mut taken: Vec<Call> = Vec::new();
    while taken.len() < 4 {
        taken.push(next());
        taken.dedup_by_key(|(headers, _)| headers["webhook-id"].clone());
    }
    assert_eq!((&refused.0["webhook-id"], &refused.1), (&taken[0].0["webhook-id"], &taken[0].1));
    let verifier = standardwebhooks::Webhook::new(SECRET).unwrap();
    let bodies = taken.iter().map(|(headers, body)| {
        let headers =
            headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        assert!(
            verifier.verify(body.as_bytes(), &headers).is_ok() && verifier.verify(b"{}", &headers).is_err()
        );
        serde_json::from_str(body).unwrap()
    });
    let [gate, finished, task, prompt]: [Value; 4] = Vec::from_iter(bodies).try_into().unwrap();
    assert_eq!([&gate["type"], &gate["data"]["gate"]["question"]], ["inbox.item", "Ship?"]);
    assert_eq!(
        [&finished["type"], &finished["data"]["id"], &finished["data"]["status"]],
        ["workflow.finished", &id, "done"]
    );
    assert_eq!(
        [&task["data"]["title"], &prompt["data"]["prompt"]["clarify"]["questions"][0]["text"]],
        ["stuck", "Why?"]
    );
    assert!(
        !gateway.log().contains("whsec_")
            && files(gateway.dumped_home()).values().all(|bytes| !holds(bytes, "MDEyMzQ1Njc4OWFi"))
    );
}
