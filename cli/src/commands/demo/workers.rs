//! The demo's workers. They speak the real protocol, but only print a few lines, slowly, and do no work.

use std::time::Duration;

use crate::reply::Required;

use anyhow::Result;
use runstead_client::{Client, Job, WorkEvent, v1::*};
use serde_json::json;

const SLOTS: u32 = 4;
const LINE_EVERY: Duration = Duration::from_millis(450);
const CARD_STEPS: [&str; 5] = [
    "reading the task",
    "looking at what its parents left",
    "working",
    "checking the result",
    "writing the summary",
];
const HARBOURS: [&str; 8] =
    ["Brest", "Cherbourg", "Dover", "Falmouth", "Ostend", "Saint-Malo", "Texel", "Whitby"];

/// The scripted answer for a node of `graph.json`.
fn answer(node: &NodeWork) -> String {
    let index = node.item_index.unwrap_or(0);
    let value = match node.node_id.as_str() {
        "plan" => json!({"harbours": HARBOURS}),
        "survey" => json!({"highest_m": f64::from(48 + index * 37 % 60) / 10.0, "scripted": true}),
        "weather" => json!({"surge": "Thursday, about 40 cm", "scripted": true}),
        "draft" => json!({"headline": "Spring tides, with a surge on Thursday", "scripted": true}),
        _ => json!({"published": true, "scripted": true}),
    };
    format!("```json\n{value}\n```")
}

async fn run(client: Client, Job { assignment, mut reporter, .. }: Job) -> Result<()> {
    let task = assignment.task.required("task")?;
    let board = assignment.board;
    let own = client.with_token(&assignment.run_token)?;
    let mut prompt = assignment.prompt;
    let (steps, pace) = if task.node.is_some() { (&CARD_STEPS[2..], 1) } else { (&CARD_STEPS[..], 4) };
    for step in steps {
        reporter
            .write(RunOutput {
                text: format!("[scripted] {step}\n"),
                prompt: std::mem::take(&mut prompt),
                ..Default::default()
            })
            .await?;
        tokio::time::sleep(LINE_EVERY * pace).await;
    }
    reporter.write(RunOutput { last: true, ..Default::default() }).await?;
    // One card blocks on its first run, so that the inbox has a task's question to show.
    if task.title.contains("datum") && task.run_count == 1 {
        let reason = "Shall the charts keep the old datum, or take the gauge's?".to_owned();
        let kind = BlockKind::NeedsInput.into();
        own.call(BlockTaskRequest { board, options: None, task_id: task.id, reason, kind }).await?;
    }
    let result = task.node.as_deref().map(answer).unwrap_or_default();
    let handoff =
        Some(Handoff { summary: "Done by a scripted worker.".to_owned(), result, ..Default::default() });
    reporter.finish(Verdict { outcome: RunOutcome::Completed.into(), handoff, ..Default::default() }).await?;
    Ok(())
}

/// Takes these profiles' cards and workflow nodes, and pretends to do each.
pub async fn work(client: Client, profiles: Vec<String>) {
    let offer =
        Offer { profiles, kinds: vec![TaskKind::Card.into(), TaskKind::Node.into()], ..Default::default() };
    let mut work = client.work(Hello {
        name: "scripted worker".to_owned(),
        offer: Some(offer),
        slots: SLOTS,
        ..Default::default()
    });
    while let Ok(event) = work.next().await {
        if let WorkEvent::Assigned(job) = event {
            tokio::spawn(run(client.clone(), job));
        }
    }
}
