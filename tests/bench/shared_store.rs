//! Runstead on PostgreSQL, beside plain inserts into the same database.

use std::time::Duration;

use runstead_client::v1::GetStatusRequest;
use serde_json::json;

use crate::{
    Bench,
    gateway::Gateway,
    peers::postgresql::Events,
    postgres::{Database, sql},
    report::interleaved,
    runstead::{Calls, appends, settled},
    streams::{CLIENTS, IN_FLIGHT},
};

/// Starts this many nodes, and waits until they have shared out the shards.
async fn nodes(url: &str, count: usize) -> Vec<Gateway> {
    let mut nodes: Vec<_> = (0..count).map(|_| Gateway::node_of(url)).collect();
    for node in &mut nodes {
        node.start();
    }
    let client = nodes[0].client().await;
    loop {
        let known = client.call(GetStatusRequest::default()).await.unwrap().cluster.unwrap().nodes;
        if known.iter().filter(|node| node.shards.len() >= 64 / count).count() == count {
            return nodes;
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

pub async fn beside_inserts(bench: &Bench) {
    let events = Events::start();
    let each = bench.scaled(1500);
    let node = nodes(&events.server.url, 1).await;
    let [own, peer, unary] = interleaved(bench.trials, async |side| match side {
        0 => settled(&node, appends(&node, CLIENTS, each, Calls::Streamed(1))).await,
        1 => events.inserts(CLIENTS, each).await,
        _ => bench.extra(settled(&node, appends(&node, CLIENTS, each / 2, Calls::Unary))).await,
    })
    .await;
    bench.report.heading(&events.version);
    bench.report.row("64 clients on PostgreSQL, vs its inserts", &own, &peer, Some(1.0));
    bench.report.row("the same with unary calls, vs its inserts", &unary, &peer, None);
}

/// Compares three gateways with one, and measures what an append costs PostgreSQL's primary. That cost bounds
/// the throughput of any number of gateways.
pub async fn with_more_gateways(bench: &Bench) {
    let events = Events::start();
    let databases = [(); 2].map(|()| Database::create(&events.server.url));
    let sides = [nodes(&databases[0].url, 3).await, nodes(&databases[1].url, 1).await];
    let written = || sql(&events.server.url, "SELECT pg_current_wal_lsn() - '0/0'").parse::<f64>().unwrap();
    bench.report.heading("one gateway on PostgreSQL");
    for (name, clients, each, in_flight) in
        [("1 client", 1, 3000, 1), ("64 clients", CLIENTS, 1000, 1), ("pipelined", 6, 50_000, IN_FLIGHT)]
    {
        let each = bench.scaled(each);
        let mut costs = [[0.0; 3]; 2];
        let [three, one] = interleaved(bench.trials, async |side| {
            let used = || {
                [
                    events.server.cpu_s() * 1e6,
                    sides[side].iter().map(Gateway::cpu_s).sum::<f64>() * 1e6,
                    written(),
                ]
            };
            let before = used();
            let trial = appends(&sides[side], clients, each, Calls::Streamed(in_flight));
            let sample = settled(&sides[side], trial).await;
            for (cost, (after, before)) in costs[side].iter_mut().zip(used().into_iter().zip(before)) {
                *cost += (after - before) / (bench.trials * sample.count) as f64;
            }
            sample
        })
        .await;
        bench.report.row(&format!("{name}, 3 gateways vs 1"), &three, &one, None);
        for (count, [database, gateways, wal]) in
            [3, 1].into_iter().zip(costs.map(|costs| costs.map(f64::round)))
        {
            let facts = json!({ "database_cpu_us": database, "gateways_cpu_us": gateways, "wal_bytes": wal });
            bench.report.fact(&format!("{name}, cost of an append with {count}"), facts);
        }
    }
}
