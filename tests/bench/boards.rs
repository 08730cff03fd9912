//! Benchmarks of boards: Runstead against Hermes Agent's `kanban_db`, and a large board against a small one.

use std::{
    cell::RefCell,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use runstead_client::{Client, Job, Work, WorkEvent, v1::*};
use serde_json::json;

use crate::{
    Bench,
    gateway::Gateway,
    peers::hermes,
    report::{Sample, interleaved, side},
};

const SLOTS: usize = 64;
const ASSIGNMENT_P99_MS: f64 = 20.0;

async fn create(client: &Client, board: &str, assignee: &str, number: usize) -> Task {
    let spec = TaskSpec {
        title: format!("task {number}"),
        assignee: assignee.into(),
        priority: (number % 7) as i64,
        ..TaskSpec::default()
    };
    client
        .call(CreateTaskRequest { board: board.into(), options: None, spec: Some(spec) })
        .await
        .unwrap()
        .task
        .unwrap()
}

pub async fn connected(client: &Client, kind: TaskKind) -> Work {
    let offer = Some(Offer { kinds: vec![kind.into()], ..Offer::default() });
    let mut work = client.work(Hello { slots: SLOTS as u32, offer, ..Hello::default() });
    assert!(matches!(work.next().await.unwrap(), WorkEvent::Connected(_)));
    work
}

pub async fn assigned(work: &mut Work) -> Job {
    let WorkEvent::Assigned(job) = work.next().await.unwrap() else { panic!("the worker was disconnected") };
    job
}

async fn complete(job: Job) {
    let handoff = Some(Handoff { summary: "done".into(), ..Handoff::default() });
    let verdict = Verdict { outcome: RunOutcome::Completed.into(), handoff, ..Verdict::default() };
    assert_eq!(job.reporter.finish(verdict).await.unwrap(), TaskStatus::Done);
}

/// Times create-claim-complete cycles. Each task is created by a call of its own, and its cycle lasts from
/// sending that call until the worker's verdict is durable.
async fn cycles(client: &Client, work: &mut Work, board: &str, count: usize) -> Sample {
    let started = Instant::now();
    let sent_at = RefCell::new(Vec::new());
    let creating = stream::iter(0..count)
        .inspect(|_| sent_at.borrow_mut().push(Instant::now()))
        .map(|number| create(client, board, "default", number))
        .buffer_unordered(SLOTS)
        .count();
    let finish = async |job: Job| {
        let number: usize = job.assignment.task.as_ref().unwrap().title["task ".len()..].parse().unwrap();
        complete(job).await;
        sent_at.borrow()[number].elapsed()
    };
    let jobs = stream::unfold(work, |work| async { Some((assigned(work).await, work)) });
    let (_, latencies) =
        tokio::join!(creating, jobs.take(count).map(finish).buffer_unordered(count).collect());
    Sample::since(started, count, latencies)
}

/// Times from before a task's creation is sent until the worker has the assignment. This includes the commits
/// of both the creation and the claim.
async fn time_to_assignment(client: &Client, work: &mut Work, count: usize) -> Sample {
    let started = Instant::now();
    let mut latencies = Vec::new();
    for number in 0..count {
        tokio::time::sleep(Duration::from_millis(10)).await;
        let sent = Instant::now();
        let (_, (job, latency)) = tokio::join!(create(client, "default", "default", number), async {
            (assigned(work).await, sent.elapsed())
        });
        latencies.push(latency);
        complete(job).await;
    }
    Sample::since(started, count, latencies)
}

/// Fills a board with unfinished tasks, which are all in memory and in every index, and returns their ids.
async fn filled(client: &Client, board: &str, count: usize) -> Vec<String> {
    client.call(CreateBoardRequest { board: board.into(), ..Default::default() }).await.unwrap();
    stream::iter(0..count)
        .map(|number| create(client, board, "absent", number))
        .buffer_unordered(SLOTS)
        .map(|task| task.id)
        .collect()
        .await
}

/// Times a mix of edits, comments and listings, on tasks from all over the board.
async fn mixed(client: &Client, board: &str, ids: &[String], in_flight: usize, count: usize) -> Sample {
    let command = async |number: usize| {
        let sent = Instant::now();
        let board = board.to_owned();
        let task_id = ids[number * 7919 % ids.len()].clone();
        let changes = Some(TaskChanges {
            priority: Some(jiff::Timestamp::now().as_microsecond() % 1000),
            ..TaskChanges::default()
        });
        match number % 5 {
            0 | 1 => {
                client.call(UpdateTaskRequest { board, options: None, task_id, changes }).await.unwrap();
            }
            2 | 3 => {
                let comment =
                    CommentOnTaskRequest { board, task_id, text: "noted".into(), ..Default::default() };
                client.call(comment).await.unwrap();
            }
            _ => {
                client.call(ListTasksRequest { board, page_size: 10, ..Default::default() }).await.unwrap();
            }
        }
        sent.elapsed()
    };
    let started = Instant::now();
    let latencies = stream::iter(0..count).map(command).buffer_unordered(in_flight).collect().await;
    Sample::since(started, count, latencies)
}

pub async fn beside_hermes(bench: &Bench) {
    let gateway = Gateway::started();
    let client = gateway.client().await;
    let report = &bench.report;
    let mut work = connected(&client, TaskKind::Card).await;
    let hermes_count = bench.scaled(800);
    let [own, peer] = interleaved(bench.trials, async |side| match side {
        0 => {
            crate::runstead::settled(
                std::slice::from_ref(&gateway),
                cycles(&client, &mut work, "default", bench.scaled(20_000)),
            )
            .await
        }
        _ => tokio::task::spawn_blocking(move || hermes::cycles(hermes_count)).await.unwrap(),
    })
    .await;
    report.heading("Hermes Agent 0.19.0");
    report.row("task cycles, 64 slots, vs Hermes", &own, &peer, Some(15.0));
}

pub async fn large_beside_small(bench: &Bench) {
    let mut gateway = Gateway::started();
    let client = gateway.client().await;
    let report = &bench.report;
    let trials = bench.trials;
    let mut work = connected(&client, TaskKind::Card).await;
    let latency = side(&[time_to_assignment(&client, &mut work, bench.scaled(1000)).await]);
    let is_met = latency["p99_ms"].as_f64().unwrap() < ASSIGNMENT_P99_MS;
    let facts = json!({ "p50_ms": latency["p50_ms"], "p99_ms": latency["p99_ms"], "target_p99_ms": ASSIGNMENT_P99_MS, "met": is_met });
    report.fact("boards: from create to assignment", facts);

    let boards = [
        ("large", filled(&client, "large", bench.scaled(100_000)).await),
        ("small", filled(&client, "small", 1000).await),
    ];
    report.heading("a board of 1,000 tasks");
    for (name, in_flight) in [
        ("boards: large, 1 command at a time", Some(1)),
        ("boards: large, 64 at a time", Some(SLOTS)),
        ("boards: large, cycles", None),
    ] {
        let mut samples = [Vec::new(), Vec::new()];
        for index in (0..2 * trials).map(|turn| turn.div_ceil(2) % 2) {
            let (board, ids) = &boards[index];
            samples[index].push(match in_flight {
                Some(in_flight) => {
                    mixed(&client, board, ids, in_flight, bench.scaled(2000 + 300 * in_flight)).await
                }
                None => cycles(&client, &mut work, board, bench.scaled(10_000)).await,
            });
        }
        report.row(name, &samples[0], &samples[1], Some(0.5));
        let slowest = samples.map(|samples| {
            samples.iter().flat_map(|sample| &sample.latencies).max().map(Duration::as_millis)
        });
        if in_flight.is_some() {
            report.fact("  slowest command", json!({ "large_ms": slowest[0], "small_ms": slowest[1] }));
        }
    }
    drop(work);
    gateway.stop();
    gateway.start();
    let before = gateway.resident_kib();
    let started = Instant::now();
    create(&client, "large", "absent", 0).await;
    let added_kib = gateway.resident_kib().zip(before).map(|(after, before)| after.saturating_sub(before));
    report.fact(
        "boards: large, after a restart",
        json!({ "first_command_ms": started.elapsed().as_millis(), "added_kib": added_kib }),
    );
}
