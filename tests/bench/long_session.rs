//! Measures whether a long session is slower than a new session on the same gateway.

use std::time::Instant;

use prost::Message;
use runstead_client::{Client, v1::GetRequest};
use serde_json::json;

use crate::{
    Bench,
    gateway::Gateway,
    report::Sample,
    runstead::{new_session, pipelined, unary, wait_for_search},
    streams::IN_FLIGHT,
};

/// An append to the long session may take 20% longer than one to a new session.
const TARGET: f64 = 1.0 / 1.2;
const STEPS: usize = 4;

/// Returns the size of a session's state. An actor's state is exactly its rows, so their sizes are summed.
async fn state_bytes(client: &Client, session_id: &str) -> usize {
    let state =
        client.get(GetRequest { stream: format!("session/{session_id}"), at_seq: None }).await.unwrap();
    state.rows().values().map(Message::encoded_len).sum()
}

pub async fn run(bench: &Bench) {
    let gateway = &mut Gateway::started();
    let length = bench.scaled(1_000_000);
    let Bench { trials, report, .. } = bench;
    report.heading("a new session");
    let client = gateway.client().await;
    let long = new_session(&client).await;
    let short = new_session(&client).await;
    unary(&client, &short, 10).await;
    let mut growth = Vec::new();
    for step in 1..=STEPS {
        // Some of the history comes with command ids, so that there are receipts to look through.
        unary(&client, &long, length / STEPS / 50).await;
        pipelined(&client, &long, length / STEPS - length / STEPS / 50, IN_FLIGHT).await;
        wait_for_search(gateway).await;
        growth.push(json!({ "events": step * length / STEPS, "state_bytes": state_bytes(&client, &long).await, "gateway_kib": gateway.resident_kib() }));
    }
    for (name, count, is_unary) in [
        ("long session, unary with ids", length / 250, true),
        ("long session, pipelined", length / 20, false),
    ] {
        let mut own = Vec::new();
        let mut fresh = Vec::new();
        for trial in 0..2 * trials {
            let mut sides = [(long.clone(), &mut own), (new_session(&client).await, &mut fresh)];
            sides.rotate_left(trial % 2);
            for (session_id, samples) in sides {
                let started = Instant::now();
                let latencies = if is_unary {
                    unary(&client, &session_id, count).await
                } else {
                    pipelined(&client, &session_id, count, IN_FLIGHT).await
                };
                samples.push(Sample::since(started, count, latencies));
                wait_for_search(gateway).await;
            }
        }
        report.row(name, &own, &fresh, Some((TARGET * 1000.0).ceil() / 1000.0));
    }
    for step in growth {
        report.fact("long session, growing", step);
    }
    for (name, session_id) in
        [("short session, loaded after a restart", &short), ("long session, loaded after a restart", &long)]
    {
        gateway.stop();
        gateway.start();
        wait_for_search(gateway).await;
        let before = gateway.resident_kib();
        let started = Instant::now();
        unary(&client, session_id, 1).await;
        let first_append_ms = started.elapsed().as_millis() as u64;
        let added_kib =
            gateway.resident_kib().zip(before).map(|(after, before)| after.saturating_sub(before));
        report.fact(name, json!({ "first_append_ms": first_append_ms, "added_kib": added_kib, "state_bytes": state_bytes(&client, session_id).await }));
    }
}
