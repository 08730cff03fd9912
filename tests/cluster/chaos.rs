//! Three gateways under load, through the loss of nodes and of the database.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, Instant},
};

use futures::TryStreamExt;
use rustix::process::Signal;

use super::*;
use crate::faults::{
    board_kills::{Dice, SCRIPT, check_journal, check_log, create_tasks},
    kills::outrun_a_stalled_subscriber,
    load::{self, Load, SESSIONS},
};

const RESUMES_WITHIN: Duration = Duration::from_secs(15);
const WORKERS: usize = 3;

async fn done_count(client: &Client) -> u64 {
    client.call(GetBoardRequest::default()).await.unwrap().summary.unwrap().counts["done"]
}

/// Every session is written to, and more tasks finish than the workers can have had in hand.
async fn resumes(what: &str, load: &Load, witness: &Gateway) {
    let (since, client) = (Instant::now(), witness.client().await);
    let goal = done_count(&client).await + 2 * WORKERS as u64 + 1;
    tokio::join!(load.advance(), until(async || done_count(&client).await >= goal));
    println!("work resumed {:.1?} after {what}", since.elapsed());
    assert!(since.elapsed() < RESUMES_WITHIN);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn every_guarantee_holds_while_nodes_are_killed_and_frozen_and_the_database_restarts() {
    let mut server = Postgres::started();
    let (mut nodes, desk) = (nodes::<3>(&server).await, &mut Gateway::on_sled());
    nodes[0].run(&["board", "set", "--backoff", "100ms"]);
    let mut workers = Vec::new();
    for first in 0..WORKERS {
        desk.environment = vec![("RUNSTEAD_ADDR", addresses(&nodes, first).into())];
        workers.push(desk.worker_with(&["--slots", "2", "--", "sh", "-c", SCRIPT], SHARED_TOKEN));
    }
    let (client, is_over) = (client_of_all(&nodes, 0).await, AtomicBool::new(false));
    let load =
        Load::start(async |number| client_of_all(&nodes, number).await, Duration::from_millis(5)).await;
    let creating = create_tasks(client.clone(), Dice(1), async |_| {
        tokio::time::sleep(Duration::from_millis(40)).await;
        !is_over.load(Relaxed)
    });
    let faults = async {
        resumes("the start", &load, &nodes[0]).await;
        for stream in ["board/default".to_owned(), format!("session/{}", SESSIONS[1])] {
            let victim = owner_of(&nodes, &stream).await;
            nodes[victim].kill();
            resumes("a SIGKILL", &load, &nodes[(victim + 1) % 3]).await;
            until(async || shard_counts(&nodes[(victim + 1) % 3].client().await).await == [32, 32]).await;
            nodes[victim].start();
            settled(&nodes).await;

            let victim = owner_of(&nodes, &stream).await;
            nodes[victim].signal(Signal::STOP);
            resumes("a SIGSTOP", &load, &nodes[(victim + 1) % 3]).await;
            until(async || shard_counts(&nodes[(victim + 1) % 3].client().await).await == [32, 32]).await;
            nodes[victim].signal(Signal::CONT);
            settled(&nodes).await;
        }
        server.crash();
        until(async || nodes.iter().all(|node| node.http_get("/healthz", "").0 == 503)).await;
        server.start(&[]);
        resumes("a restart of the database", &load, &nodes[0]).await;
        settled(&nodes).await;
        is_over.store(true, Relaxed);
    };
    let (parents, ()) = tokio::join!(creating, faults);
    load::check(load.finish().await, &client).await;
    until(async || done_count(&client).await == parents.len() as u64).await;
    let records: Vec<_> = client.records("board/default", u64::MAX).try_collect().await.unwrap();
    let (_, lost_count) = check_log(&records, &parents);
    check_journal(&desk.written("journal").await, &parents);
    assert_eq!(lost_count, 0, "a worker that fails over keeps its runs");
    assert!(nodes[0].run(&["verify"]).ends_with("0 problems."));
    let bystander = &nodes[(owner_of(&nodes, "session/flood").await + 1) % 3];
    outrun_a_stalled_subscriber(bystander, &bystander.client().await).await;
}
