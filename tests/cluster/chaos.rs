//! Three gateways under load, through the loss of nodes and of the database.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, Instant},
};

use futures::{TryStreamExt, future::join_all};
use rustix::process::Signal;

use super::*;
use crate::{
    faults::{
        board_kills::{Parents, SCRIPT, check_journal, check_log, create_tasks},
        kills::outrun_a_stalled_subscriber,
        load::{self, Load, SESSIONS},
    },
    seeds::{Random, seeds},
};

const RESUMES_WITHIN: Duration = Duration::from_secs(15);
const WORKERS: usize = 3;

async fn done_count(client: &Client) -> u64 {
    client.call(GetBoardRequest::default()).await.unwrap().summary.unwrap().counts["done"]
}

/// Asserts that work resumes in time after the fault `what`: every session is written to, and more tasks
/// finish than the workers could have been running already.
async fn resumes(what: &str, load: &Load, witness: &Gateway) {
    let since = Instant::now();
    let client = witness.client().await;
    let goal = done_count(&client).await + 2 * WORKERS as u64 + 1;
    tokio::join!(load.advance(), until(async || done_count(&client).await >= goal));
    println!("work resumed {:.1?} after {what}", since.elapsed());
    assert!(since.elapsed() < RESUMES_WITHIN);
}

/// Creates about 25 tasks a second. The seeds share one run of this long test, each with tasks of its own.
async fn create_tasks_until(client: &Client, is_over: &AtomicBool) -> Parents {
    let seeds: Vec<u64> = seeds().collect();
    let pause = Duration::from_millis(40 * seeds.len() as u64);
    let creators = seeds.into_iter().map(|seed| {
        create_tasks(client.clone(), Random(seed), async move |_| {
            tokio::time::sleep(pause).await;
            !is_over.load(Relaxed)
        })
    });
    join_all(creators).await.into_iter().flatten().collect()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn every_guarantee_holds_while_nodes_are_killed_and_frozen_and_the_database_restarts() {
    let mut server = Postgres::started();
    let mut nodes = nodes::<3>(&server).await;
    // This gateway never starts. It gives the workers a folder and an environment.
    let mut worker_host = Gateway::on_sled();
    nodes[0].run(&["board", "set", "--backoff", "100ms"]);
    let mut workers = Vec::new();
    for first in 0..WORKERS {
        worker_host.environment = vec![("RUNSTEAD_ADDR", addresses(&nodes, first).into())];
        workers.push(worker_host.worker_with(&["--slots", "2", "--", "sh", "-c", SCRIPT], SHARED_TOKEN));
    }
    let client = client_of_all(&nodes, 0).await;
    let is_over = AtomicBool::new(false);
    let load =
        Load::start(async |number| client_of_all(&nodes, number).await, Duration::from_millis(5)).await;
    let creating = create_tasks_until(&client, &is_over);
    let faults = async {
        resumes("the start", &load, &nodes[0]).await;
        for stream in ["board/default".to_owned(), format!("session/{}", SESSIONS[1])] {
            let victim = owner_of(&nodes, &stream).await;
            nodes[victim].kill();
            resumes("a SIGKILL", &load, &nodes[(victim + 1) % 3]).await;
            until(async || shard_counts(&nodes[(victim + 1) % 3].client().await).await == [32, 32]).await;
            nodes[victim].start();
            await_even_shards(&nodes).await;

            let victim = owner_of(&nodes, &stream).await;
            nodes[victim].signal(Signal::STOP);
            resumes("a SIGSTOP", &load, &nodes[(victim + 1) % 3]).await;
            until(async || shard_counts(&nodes[(victim + 1) % 3].client().await).await == [32, 32]).await;
            nodes[victim].signal(Signal::CONT);
            await_even_shards(&nodes).await;
        }
        server.crash();
        until(async || nodes.iter().all(|node| node.http_get("/healthz", "").0 == 503)).await;
        server.start(&[]);
        resumes("a restart of the database", &load, &nodes[0]).await;
        await_even_shards(&nodes).await;
        is_over.store(true, Relaxed);
    };
    let (parents, ()) = tokio::join!(creating, faults);
    load::check(load.finish().await, &client).await;
    until(async || done_count(&client).await == parents.len() as u64).await;
    let records: Vec<_> = client.records("board/default", u64::MAX).try_collect().await.unwrap();
    let (_, lost_count) = check_log(&records, &parents);
    check_journal(&worker_host.written("journal").await, &parents);
    assert_eq!(lost_count, 0, "a worker that fails over keeps its runs");
    assert!(nodes[0].run(&["verify"]).ends_with("0 problems."));
    let bystander = &nodes[(owner_of(&nodes, "session/flood").await + 1) % 3];
    outrun_a_stalled_subscriber(bystander, &bystander.client().await).await;
}
