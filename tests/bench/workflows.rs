//! Workflows: a wide fan-out beside a narrow one, and many workflows that wait for people.

use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};
use runstead_client::{Client, v1::*};
use serde_json::{Value, json};

use crate::{
    Bench,
    boards::{assigned, connected},
    gateway::Gateway,
    report::{Report, Sample},
};

const MAX_COST_RATIO: f64 = 12.0;
const LAUNCHES_IN_FLIGHT: usize = 64;

async fn launch(client: &Client, graph: &Value) -> String {
    let spec = Some(WorkflowSpec {
        graph: Some(workflow_spec::Graph::GraphJson(graph.to_string())),
        ..Default::default()
    });
    client.call(RunWorkflowRequest { spec, ..Default::default() }).await.unwrap().workflow.unwrap().id
}

/// Runs a fan-out on a fresh gateway, with a worker that answers at once. Returns the wall time, the
/// gateway's CPU time and the bytes of records.
async fn fan_out(count: usize) -> [f64; 3] {
    let gateway = Gateway::started();
    let client = gateway.client().await;
    let mut work = connected(&client, TaskKind::Node).await;
    let cpu_s = gateway.cpu_s();
    let started = Instant::now();
    let graph = json!({"nodes": [
        {"id": "fan", "type": "agent", "goal": "Look at item {item}.", "fanout": {"items": Vec::from_iter(0..count)}},
        {"id": "sum", "type": "agent", "goal": "Sum up.", "after": ["fan"]},
    ]});
    let workflow_id = launch(&client, &graph).await;
    let jobs = stream::unfold(&mut work, |work| async { Some((assigned(work).await, work)) });
    let answer = async |job: runstead_client::Job| {
        let handoff = Some(Handoff { result: "```json\n{\"fine\": true}\n```".into(), ..Handoff::default() });
        job.reporter
            .finish(Verdict { outcome: RunOutcome::Completed.into(), handoff, ..Verdict::default() })
            .await
            .unwrap();
    };
    jobs.take(count + 1).for_each_concurrent(None, answer).await;
    client.call(AwaitWorkflowRequest { workflow_id: workflow_id.clone(), timeout_ms: 0 }).await.unwrap();
    let read = GetWorkflowRequest { workflow_id };
    let costs = [
        started.elapsed().as_secs_f64(),
        gateway.cpu_s() - cpu_s,
        gateway.metric("runstead_record_bytes_total"),
    ];
    assert_eq!(client.call(read).await.unwrap().nodes[0].fan_out.unwrap().done_count as usize, count);
    costs
}

async fn widths(narrow: usize, trials: usize, report: &Report) {
    let mut pairs = Vec::new();
    for _ in 0..trials {
        pairs.push([fan_out(narrow).await, fan_out(10 * narrow).await]);
    }
    for (index, name) in ["wall seconds", "gateway CPU seconds", "bytes of records"].into_iter().enumerate() {
        pairs.sort_by(|one, other| {
            (one[1][index] / one[0][index]).total_cmp(&(other[1][index] / other[0][index]))
        });
        let round = |value: f64| (value * 100.0).round() / 100.0;
        let ratio = |[narrow, wide]: [[f64; 3]; 2]| round(wide[index] / narrow[index]);
        let median = pairs[trials / 2];
        let range = [ratio(pairs[0]), ratio(pairs[trials - 1])];
        let facts = json!({
            "narrow": round(median[0][index]), "wide": round(median[1][index]), "ratio": ratio(median), "range": range,
            "target": MAX_COST_RATIO, "met": ratio(median) <= MAX_COST_RATIO,
        });
        report.fact(&format!("workflows: fan-out of {} beside {narrow}, {name}", 10 * narrow), facts);
    }
}

/// Compares a gateway that has `count` workflows held at a gate with an empty gateway, over the same idle
/// period.
async fn held(count: usize, idle: Duration, report: &Report) {
    let [mut full, empty] = [(); 2].map(|()| {
        let mut gateway = Gateway::unstarted();
        gateway.configure("unload_after_ms = 1000");
        gateway.start();
        gateway
    });
    let client = full.client().await;
    let started = Instant::now();
    let graph = json!({"nodes": [
        {"id": "ask", "type": "gate", "question": "Go on?", "hold_timeout": 86_400},
        {"id": "then", "type": "agent", "goal": "Go on.", "after": ["ask"]},
    ]});
    let ids: Vec<_> = stream::iter(0..count)
        .map(|_| launch(&client, &graph))
        .buffer_unordered(LAUNCHES_IN_FLIGHT)
        .collect()
        .await;
    let launches = crate::report::side(&[Sample::since(started, count, Vec::new())]);
    report.fact("workflows: launches a second", launches["per_second"].as_f64().unwrap().round().into());
    for moment in ["as launched", "after a restart"] {
        let inbox = ListInboxRequest { page_size: 1000, ..Default::default() };
        assert_eq!(client.list(inbox).try_collect::<Vec<_>>().await.unwrap().len(), count);
        tokio::time::sleep(Duration::from_secs(5)).await;
        let before = [full.cpu_s(), empty.cpu_s()];
        tokio::time::sleep(idle).await;
        let [full_ms, empty_ms] =
            [full.cpu_s() - before[0], empty.cpu_s() - before[1]].map(|seconds| (seconds * 1000.0).round());
        let facts = json!({
            "idle_s": idle.as_secs(), "cpu_ms": full_ms, "cpu_ms_with_no_runs": empty_ms,
            "loaded_actors": full.metric("runstead_loaded_actors"), "resident_kib": full.resident_kib(),
        });
        report.fact(&format!("workflows: {count} held runs, {moment}"), facts);
        full.stop();
        full.start();
    }
    let release = ReleaseGateRequest {
        workflow_id: ids[count / 2].clone(),
        node_id: "ask".into(),
        answer: "yes".into(),
        ..Default::default()
    };
    assert_eq!(client.call(release).await.unwrap().workflow.unwrap().status(), WorkflowStatus::Running);
}

pub async fn run(bench: &Bench) {
    widths(bench.scaled(1000), bench.trials, &bench.report).await;
    held(bench.scaled(10_000), Duration::from_secs(bench.scaled(60) as u64), &bench.report).await;
}
