//! Searching sessions by their text and titles.

use runstead_client::{Client, v1::*};
use serde_json::json;

use crate::{gateway::Gateway, helpers::*};

fn import(gateway: &Gateway, sessions: &[serde_json::Value]) {
    gateway.file("sessions.jsonl", sessions.iter().map(|session| format!("{session}\n")).collect::<String>());
    gateway.run(&["import", "sessions.jsonl"]);
}

async fn found(client: &Client, request: DiscoverRequest) -> Vec<String> {
    let hits = client.call(DiscoverRequest { limit: 10, ..request }).await.unwrap().hits;
    hits.into_iter()
        .map(|hit| format!("{}#{}", hit.summary.unwrap().session.unwrap().id, hit.message_id))
        .collect()
}

#[test]
fn text_that_is_there_is_found_and_nothing_else() {
    let mut gateway = Gateway::started();
    let cases = [
        ("src/main.rs", json!("Why does ./src/main.rs:12 fail?"), "src and main and rs"),
        ("don't", json!("I don’t know"), "don t"),
        ("--dry-run", json!("pass --dry-run first"), "a dry run"),
        ("50%", json!("about 50% done"), "50 of them"),
        ("ada@example.org", json!("write to <ada@example.org>"), "ada example org"),
        ("満潮", json!([{ "type": "text", "text": "明日の満潮は何時ですか" }]), "潮満"),
        ("Rust", json!("这是Rust语言"), "Rusty"),
        ("NOT NULL", json!("id TEXT NOT NULL"), "null"),
        ("\"open", json!("an \"open quote"), "open"),
        ("C++", json!("written in C++20"), "C"),
        ("needle", json!(format!("{} needle", "hay ".repeat(40_000))), "needles"),
    ];
    let session =
        |id: String, content| json!({ "id": id, "messages": [{ "role": "user", "content": content }] });
    let sessions = cases.iter().flat_map(|(query, hit, miss)| {
        [session(format!("hit {query}"), hit.clone()), session(format!("miss {query}"), json!(miss))]
    });
    import(&gateway, &sessions.collect::<Vec<_>>());
    let check = |gateway: &Gateway| {
        for (query, ..) in &cases {
            assert_eq!(gateway.column(&["session", "search", query], "id"), [format!("hit {query}")]);
        }
    };
    check(&gateway);
    assert!(gateway.column(&["session", "search", "needle"], "snippet")[0].ends_with("hay needle"));
    assert_eq!(gateway.json(&["session", "search", "--operators", "needl* NOT hay"]).len(), 1);
    assert_eq!(gateway.json(&["session", "search", "rust OR rusty"]).len(), 2);
    assert_eq!(gateway.json(&["session", "search", "--literal", "rust OR rusty"]).len(), 0);
    gateway.refuses(&["session", "search", "--operators", "\"open"], "never closed");
    gateway.refuses(&["session", "search", " "], "nothing to look for");

    gateway.kill();
    std::fs::write(gateway.home.join("search/meta.json"), "lost").unwrap();
    gateway.start();
    check(&gateway);
}

/// A gateway with six sessions of 40 messages, one a day. Message 20 of each is about the tide.
fn with_tide_sessions() -> Gateway {
    let gateway = Gateway::started();
    let session = |id: &str, day: i64, extra: serde_json::Value, role: &str| {
        let message = |number: i64| json!({ "role": if number == 20 { role } else { "user" }, "timestamp": day * 86_400 + number, "content": if number == 20 { "the tide turns" } else { "filler" } });
        let mut session = json!({ "id": id, "source": "cli", "started_at": day * 86_400, "messages": (1..=40).map(message).collect::<Vec<_>>() });
        session.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
        session
    };
    import(
        &gateway,
        &[
            session("root", 1, json!({ "end_reason": "compression" }), "user"),
            session("next", 2, json!({ "parent_session_id": "root" }), "user"),
            session("titled", 3, json!({ "title": "Tide tables" }), "user"),
            session("nightly", 4, json!({ "source": "cron" }), "user"),
            session("helper", 5, json!({ "source": "subagent" }), "user"),
            session("tooling", 6, json!({}), "tool"),
        ],
    );
    gateway
}

fn ids(messages: &[Message]) -> Vec<u64> {
    messages.iter().map(|message| message.id).collect()
}

#[tokio::test]
async fn discover_scroll_read_and_browse_follow_their_filters() {
    let gateway = with_tide_sessions();
    let client = gateway.client().await;
    let tide = DiscoverRequest { query: "tide".into(), ..Default::default() };
    let filtered =
        |filter| DiscoverRequest { filter: Some(filter), sort: SearchSort::Oldest.into(), ..tide.clone() };
    let day = |day: i64| Some(runstead_proto::time::timestamp(day * 86_400_000_000));
    assert_eq!(found(&client, tide.clone()).await, ["titled#0", "next#20", "nightly#20"]);
    assert_eq!(
        found(&client, DiscoverRequest { sort: SearchSort::Newest.into(), ..tide.clone() }).await,
        ["nightly#20", "titled#20", "next#20"]
    );
    assert_eq!(
        found(&client, DiscoverRequest { roles: vec!["tool".into()], ..tide.clone() }).await,
        ["titled#0", "tooling#20"]
    );
    assert_eq!(
        found(&client, filtered(SearchFilter { after: day(2), before: day(4), ..Default::default() })).await,
        ["next#20", "titled#0"]
    );
    // Excluding a session excludes its lineage: the original and its forks, subagents and continuations.
    let without_lineage = SearchFilter {
        exclude_session_ids: vec!["next".into()],
        include_subagents: true,
        ..Default::default()
    };
    assert_eq!(found(&client, filtered(without_lineage)).await, ["titled#0", "nightly#20", "helper#20"]);

    let from_within =
        filtered(SearchFilter { current_session_id: "titled".into(), after: day(3), ..Default::default() });
    let scroll = |around_message_id| ScrollRequest {
        session_id: "titled".into(),
        around_message_id,
        window: 2,
        current_session_id: "titled".into(),
    };
    assert_eq!(
        (found(&client, from_within.clone()).await, reason(client.call(scroll(20)).await)),
        (vec!["nightly#20".into()], Some(Reason::WrongState))
    );
    let summary = Some(Message::from_text("user", "so far"));
    client
        .call(CompactRequest {
            session_id: "titled".into(),
            last_message_id: 25,
            summary,
            ..Default::default()
        })
        .await
        .unwrap();
    assert_eq!(found(&client, from_within).await, ["titled#20", "nightly#20"]);

    let hit = client.call(filtered(SearchFilter::default())).await.unwrap().hits.remove(0);
    assert_eq!(
        (ids(&hit.opening), ids(&hit.messages), ids(&hit.closing)),
        (vec![1, 2, 3], (15..=25).collect(), vec![38, 39, 40])
    );
    let scrolled = client.call(scroll(20)).await.unwrap();
    assert_eq!(
        (scrolled.messages_before, ids(&scrolled.messages), scrolled.messages_after),
        (17, (18..=22).collect(), 19)
    );
    let read = client.call(ReadRequest { session_id: "root".into() }).await.unwrap();
    assert_eq!((ids(&read.messages), read.truncated), ((1..=20).chain(31..=40).collect(), true));
    let filter = Some(SearchFilter { current_session_id: "titled".into(), ..Default::default() });
    let browsed = client.call(BrowseRequest { filter, ..Default::default() }).await.unwrap().sessions;
    assert_eq!(
        browsed.into_iter().map(|summary| summary.session.unwrap().id).collect::<Vec<_>>(),
        ["tooling", "nightly", "next"]
    );
}

#[test]
fn a_new_title_replaces_the_old_one_in_search() {
    let gateway = with_tide_sessions();
    assert_eq!(gateway.column(&["session", "search", "tables"], "id"), ["titled"]);
    gateway.run(&["session", "title", "titled", "Moon phases"]);
    assert_eq!(
        (
            gateway.column(&["session", "search", "tables"], "id").len(),
            gateway.column(&["session", "search", "moon"], "id")
        ),
        (0, vec!["titled".into()])
    );
}
