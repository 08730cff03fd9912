//! Sessions: messages, forks, streamed replies, prompts and listings, also across kills.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::Stdio;

use futures::TryStreamExt;
use runstead_client::{Replica, v1::*};
use serde_json::json;

use crate::{gateway::Gateway, helpers::*};

#[test]
fn a_session_from_the_command_line() {
    let gateway = Gateway::started();
    let id = gateway.run(&["session", "new", "--title", "Plan"]);
    let short = &id[..6];
    for (role, text) in [("user", "one"), ("assistant", "two"), ("user", "--three"), ("assistant", "four")] {
        gateway.run(&["session", "append", short, "--role", role, text]);
    }
    assert!(
        gateway
            .output(&["session", "append", short, "--role", "user", "-"], "five\n".as_bytes())
            .status
            .success()
    );
    // The summary is message 6, and replaces messages 1 and 2. The rewind then hides message 5, "five".
    gateway.run(&["session", "compact", short, "summary", "--to", "2"]);
    gateway.run(&["session", "rewind", short, "5"]);
    assert_eq!(gateway.column(&["session", "replay", short], "text"), ["summary", "--three", "four"]);
    let statuses = gateway.column(&["session", "replay", short, "--all"], "status");
    assert_eq!(statuses, ["compacted", "compacted", "active", "active", "rewound", "active"]);
    // `replay --at` counts records. Record 1 created the session, so record 3 is the second message.
    assert_eq!(gateway.column(&["session", "replay", short, "--at", "3"], "text"), ["one", "two"]);
    assert_eq!(gateway.column(&["session", "replay", short, "--last", "1"], "text"), ["four"]);
    // A paced replay shows messages in the order in which they were written, so the summary comes last.
    assert_eq!(
        gateway.column(&["session", "replay", short, "--pace=1000"], "text"),
        ["--three", "four", "summary"]
    );
    assert_eq!(gateway.run(&["session", "replay", short]).lines().count(), 3);
    assert_eq!(
        gateway.column(&["watch", &format!("session/{short}"), "--after", "7", "--no-follow"], "type"),
        ["compacted", "rewound"]
    );

    // Unlike `replay --at`, `fork --at` counts messages.
    let forks = ["3", "5"].map(|at| gateway.json(&["session", "fork", short, "--at", at]).remove(0));
    assert_eq!(forks.each_ref().map(|fork| fork["title"].clone()), ["Plan #2", "Plan #3"]);
    assert_eq!(
        gateway.column(&["session", "replay", forks[0]["id"].as_str().unwrap()], "text"),
        ["one", "two", "--three"]
    );
    // The rewind came after message 6, so a fork at that message still has "five".
    let at_summary = gateway.run(&["session", "fork", short, "--at", "6"]);
    assert_eq!(
        gateway.column(&["session", "replay", &at_summary], "text"),
        ["summary", "--three", "four", "five\n"]
    );
    gateway.run(&["session", "end", short]);
    gateway.refuses(&["session", "append", short, "late"], "has ended");
    let next = gateway.run(&["session", "new", "--continues", short]);
    assert_eq!(gateway.column(&["session", "show", short], "tip_id"), [next.as_str()]);
    gateway.run(&["session", "archive", &next]);
    // Archiving a continuation also archives the session that it continues, which leaves the three forks.
    assert_eq!(
        (gateway.json(&["session", "list"]).len(), gateway.json(&["session", "list", "--all"]).len()),
        (3, 5)
    );
}

#[test]
fn todos_nest() {
    let gateway = Gateway::started();
    gateway.run(&["session", "new", "--id", "s"]);
    gateway.run(&["session", "todos", "s", "--set", "a", "--content", "Ship"]);
    gateway.run(&["session", "todos", "s", "--set", "b", "--content", "Rest"]);
    let list = gateway.run(&[
        "session",
        "todos",
        "s",
        "--set",
        "c",
        "--content",
        "Test",
        "--parent",
        "a",
        "--status",
        "completed",
    ]);
    assert_eq!(list, "[ ] Ship  a\n  [x] Test  c\n[ ] Rest  b");
}

#[tokio::test]
async fn joining_or_reconnecting_in_mid_reply_gives_the_whole_text_once() {
    let mut gateway = Gateway::started();
    let client = gateway.client().await;
    create(&client, "s").await;
    let epoch =
        client.call(BeginTurnRequest { session_id: "s".into(), ..Default::default() }).await.unwrap().epoch;
    let delta = |text: &str| {
        client.call(AppendReplyRequest {
            session_id: "s".into(),
            epoch,
            text: text.into(),
            ..Default::default()
        })
    };
    delta("alpha, ").await.unwrap();
    let mut responses = client.follow("session/s");
    let mut replica = Replica::default();
    let mut follower =
        gateway.command(&["session", "replay", "s", "--follow"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut printed = BufReader::new(follower.stdout.take().unwrap());
    printed.skip_until(b',').unwrap();
    for (text, whole) in [("béta, ", "alpha, béta, "), ("gamma", "alpha, béta, gamma")] {
        let seq = delta(text).await.unwrap().receipt.unwrap().seq;
        while replica.seq() < seq {
            replica.apply(responses.try_next().await.unwrap().unwrap()).unwrap();
        }
        assert_eq!(replica.rows()["reply/text"].text, whole);
        gateway.kill();
        gateway.start();
    }
    client.call(FinishReplyRequest { session_id: "s".into(), epoch, ..Default::default() }).await.unwrap();
    assert_eq!(printed.lines().next().unwrap().unwrap(), " béta, gamma");
    assert_eq!(texts(&client, "s").await, ["alpha, béta, gamma"]);
    follower.kill().and(follower.wait()).unwrap();
}

#[tokio::test]
async fn a_turn_whose_writer_vanished_closes_by_itself_after_a_restart() {
    let mut gateway = Gateway::started();
    let client = gateway.client().await;
    create(&client, "s").await;
    let pipeline = client.pipeline();
    let begun = pipeline
        .send(BeginTurnRequest { session_id: "s".into(), lease_ms: 1000, ..Default::default() })
        .await
        .unwrap();
    pipeline
        .send(AppendReplyRequest {
            session_id: "s".into(),
            epoch: 1,
            text: "half".into(),
            ..Default::default()
        })
        .await
        .unwrap();
    let queued = pipeline.send(append("s", "user", "are you there?")).await.unwrap();
    assert!(begun.await.unwrap().epoch == 1 && queued.await.unwrap().queued);
    gateway.kill();
    gateway.start();
    until(async || texts(&client, "s").await == ["half", "are you there?"]).await;
    assert_eq!(gateway.json(&["session", "show", "s"])[0]["turn"]["status"], "interrupted");
    assert_eq!(
        reason(client.call(RenewTurnRequest { session_id: "s".into(), epoch: 1, options: None }).await),
        Some(Reason::TurnLost)
    );
}

#[tokio::test]
async fn a_streamed_program_can_be_interrupted_from_another_client() {
    let gateway = Gateway::started();
    gateway.run(&["session", "new", "--id", "s"]);
    let mut writer = gateway
        .command(&["session", "stream", "s"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    // The input stops in the middle of a character.
    writer.stdin.as_mut().unwrap().write_all(&"so far€".as_bytes()[..8]).unwrap();
    until(async || gateway.run(&["session", "replay", "s"]).ends_with("so far …")).await;
    assert_eq!(gateway.column(&["session", "interrupt", "s"], "status"), ["interrupted"]);
    let output = writer.wait_with_output().unwrap();
    assert!(!output.status.success() && holds(&output.stderr, "interrupted by owner"));
    assert!(gateway.run(&["session", "replay", "s"]).ends_with("[interrupted] so far"));
}

#[tokio::test]
async fn prompts_survive_a_kill_and_are_answered_from_the_inbox() {
    let mut gateway = Gateway::started();
    let client = gateway.client().await;
    create(&client, "s").await;
    let question = |id: &str, multi_select| Question {
        id: id.into(),
        text: "Which?".into(),
        choices: vec!["red".into(), "blue".into()],
        multi_select,
        answer: Vec::new(),
    };
    let questions = vec![question("one", false), question("many", true), question("words", false)];
    let batch = client
        .call(AskRequest { session_id: "s".into(), questions, ..Default::default() })
        .await
        .unwrap()
        .prompt
        .unwrap()
        .id;
    let mut asker = gateway
        .command(&["session", "request-approval", "s", "make deploy", "--wait", "--json"])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    until(async || gateway.json(&["inbox"]).len() == 2).await;
    gateway.kill();
    gateway.start();

    assert_eq!(gateway.column(&["inbox"], "kind"), ["clarify", "approval"]);
    assert!(gateway.run(&["inbox"]).contains("1. red (recommended)"));
    let snapshot = client.get(GetRequest { stream: "session/s".into(), at_seq: None }).await.unwrap();
    assert!(snapshot.rows().contains_key(&format!("prompt/{batch}")));
    gateway.refuses(&["answer", &batch, "7"], "no choice 7");
    gateway.run(&["answer", &batch, "--question", "many", "2,1"]);
    let answered = gateway.json(&["answer", &batch[..8], "1", "my own words"]).remove(0);
    let answers: Vec<_> = answered["clarify"]["questions"]
        .as_array()
        .unwrap()
        .iter()
        .map(|question| question["answer"].clone())
        .collect();
    assert_eq!(answers, [json!(["red"]), json!(["blue", "red"]), json!(["my own words"])]);
    gateway.refuses(&["answer", &batch, "1"], "answered already");

    let approval = gateway.column(&["inbox"], "id").remove(0);
    gateway.refuses(&["answer", &approval, "maybe"], "once, session, always, deny");
    gateway.run(&["answer", &approval, "always"]);
    let mut said = String::new();
    asker.stdout.take().unwrap().read_to_string(&mut said).unwrap();
    assert!(asker.wait().unwrap().success() && said.contains(r#""choice":"always""#));
    until(async || {
        gateway.json(&["profile", "show", "default"])[0]["allowed_patterns"] == json!(["make deploy"])
    })
    .await;
    create(&client, "other").await;
    assert_eq!(
        gateway.column(&["session", "request-approval", "other", "make deploy"], "status"),
        ["answered"]
    );
    gateway.run(&["config", "set", "approval.timeout_ms", "100"]);
    gateway.refuses(&["session", "request-approval", "other", "rm -rf .", "--wait"], "timed_out");
}

#[tokio::test]
async fn the_live_list_resumes_and_pages_miss_nothing() {
    let mut gateway = Gateway::started();
    let client = gateway.client().await;
    for number in 0..7 {
        create(&client, &number.to_string()).await;
    }
    let ids = |summaries: Vec<SessionSummary>| {
        summaries.into_iter().map(|summary| summary.session.unwrap().id).collect::<String>()
    };
    let listed =
        client.list(ListSessionsRequest { page_size: 2, ..Default::default() }).try_collect().await.unwrap();
    assert_eq!(ids(listed), "6543210");
    let mut feed = client.watch_sessions(WatchSessionsRequest::default());
    assert_eq!(ids(feed.try_next().await.unwrap().unwrap().sessions), "0123456");
    gateway.kill();
    gateway.start();
    let position = client.call(append("3", "user", "hi")).await.unwrap().receipt.unwrap().position;
    // A resumed feed begins with an empty response.
    for changed in ["", "3"] {
        assert_eq!(ids(feed.try_next().await.unwrap().unwrap().sessions), changed);
    }
    let latest = client
        .call(ListSessionsRequest { page_size: 1, min_position: position, ..Default::default() })
        .await
        .unwrap();
    assert_eq!(ids(latest.sessions), "3");
}

#[tokio::test]
async fn a_retried_create_makes_one_session_and_pages_stay_at_their_seq() {
    let gateway = Gateway::started();
    let client = gateway.client().await;
    let request = CreateSessionRequest {
        options: Some(CommandOptions { command_id: "1".into(), expected_seq: None }),
        ..Default::default()
    };
    let racing = futures::future::try_join_all((0..4).map(|_| client.call(request.clone()))).await.unwrap();
    assert_eq!(racing.iter().filter(|response| !response.receipt.as_ref().unwrap().repeat).count(), 1);
    let [id] = &gateway.column(&["session", "list"], "id")[..] else { panic!("there is one session") };
    let pipeline = client.pipeline();
    for number in 1..300 {
        pipeline.send(append(id, "user", number.to_string())).await.unwrap();
    }
    pipeline.send(append(id, "user", "300")).await.unwrap().await.unwrap();
    let mut messages = client.list(ListMessagesRequest {
        session_id: id.clone(),
        page_size: 70,
        after_message_id: 100,
        ..Default::default()
    });
    let first = messages.try_next().await.unwrap().unwrap();
    client
        .call(RewindRequest { session_id: id.clone(), message_id: 150, ..Default::default() })
        .await
        .unwrap();
    let rest: Vec<_> = messages.map_ok(|message| message.text()).try_collect().await.unwrap();
    assert_eq!((first.id, rest), (101, (102..=300).map(|number| number.to_string()).collect()));
}

#[tokio::test]
async fn a_listing_can_leave_out_one_source() {
    let gateway = Gateway::started();
    let client = gateway.client().await;
    for source in ["cli", "cron"] {
        gateway.run(&["session", "new", "--id", source, "--source", source]);
    }
    let listed =
        client.call(ListSessionsRequest { except_source: "cron".into(), ..Default::default() }).await;
    assert_eq!(
        Vec::from_iter(listed.unwrap().sessions.into_iter().map(|each| each.session.unwrap().id)),
        ["cli"]
    );
}
