//! Several gateways on a PostgreSQL that each test starts for itself.

mod chaos;
mod groups;
mod migration;
mod nodes;
mod outages;
mod receipts;
mod releases;
mod starting;

use runstead_client::{Client, Options, v1::*};
use runstead_store::{Node, PostgresLog, PostgresOptions};

use crate::{
    gateway::{Gateway, SHARED_TOKEN},
    helpers::until,
    postgres::Postgres,
};

/// Joins the database with the storage layer alone, in this process and with no gateway.
async fn join_as_log(server: &Postgres, started_micros: i64) -> PostgresLog {
    let node = Node { address: "alone".into(), takes_shards: true, started_micros, ..Node::default() };
    PostgresLog::join(
        &server.url.parse().unwrap(),
        PostgresOptions { node, vault_key: [0; 32], connections: 2 },
    )
    .await
    .unwrap()
}

/// Starts `N` nodes at once, and waits until they have divided the shards among them.
async fn nodes<const N: usize>(server: &Postgres) -> [Gateway; N] {
    let mut nodes = [(); N].map(|()| Gateway::node_of(&server.url));
    for node in &mut nodes {
        node.spawn();
    }
    for node in &mut nodes {
        node.await_start();
    }
    await_even_shards(&nodes).await;
    nodes
}

/// Waits until every node sees all 64 shards shared out evenly.
async fn await_even_shards(nodes: &[Gateway]) {
    for node in nodes {
        let client = node.client().await;
        let is_even = |counts: Vec<usize>| {
            counts.len() == nodes.len()
                && counts.iter().sum::<usize>() == 64
                && counts.iter().all(|count| *count >= 64 / nodes.len())
        };
        until(async || is_even(shard_counts(&client).await)).await;
    }
}

async fn shard_counts(client: &Client) -> Vec<usize> {
    let cluster = client.call(GetStatusRequest {}).await.unwrap().cluster.unwrap();
    cluster.nodes.iter().map(|node| node.shards.len()).collect()
}

/// Returns the addresses of all nodes, beginning with that of the node at index `first`.
fn addresses(nodes: &[Gateway], first: usize) -> String {
    nodes
        .iter()
        .cycle()
        .skip(first)
        .take(nodes.len())
        .map(|node| &*node.address)
        .collect::<Vec<_>>()
        .join(",")
}

async fn client_of_all(nodes: &[Gateway], first: usize) -> Client {
    Client::connect(Options::new(addresses(nodes, first), SHARED_TOKEN)).await.unwrap()
}

/// The index of the node that owns a stream.
async fn owner_of(nodes: &[Gateway], stream: &str) -> usize {
    let cluster = client_of_all(nodes, 0).await.call(GetStatusRequest {}).await.unwrap().cluster.unwrap();
    let owner =
        cluster.nodes.iter().find(|node| node.shards.contains(&(crc32fast::hash(stream.as_bytes()) % 64)));
    nodes.iter().position(|node| node.address == owner.unwrap().address).unwrap()
}
