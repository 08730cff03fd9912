//! `runstead status`: the gateway's state and load, its nodes, and what the caller's token may do.

use anyhow::Result;
use runstead_client::v1::{Cluster, ClusterNode, GetStatusRequest};

use crate::{
    home::connect,
    output::{Output, counted, labelled_lines, object, word},
    reply::Required,
    when,
};

fn shards(cluster: &Cluster) -> String {
    match cluster.shard_count as usize - cluster.nodes.iter().map(|node| node.shards.len()).sum::<usize>() {
        0 => cluster.shard_count.to_string(),
        unowned => format!("{}, of which {unowned} have no owner", cluster.shard_count),
    }
}

fn node(node: &ClusterNode) -> (&'static str, String) {
    let shards = counted(node.shards.len() as u64, "shard");
    let started = when::show(node.started_at);
    (
        if node.answered { "this node" } else { "node" },
        format!("{}, {shards}, version {}, started {started}", node.address, node.version),
    )
}

pub async fn run(output: Output) -> Result<()> {
    let status = connect().await?.call(GetStatusRequest {}).await?;
    let state = match (status.write_problem.is_empty(), &status.cluster) {
        (true, _) => "serving",
        (false, None) => "read_only",
        (false, Some(_)) => "unavailable",
    };
    let mut json = object(&status);
    json.shift_insert(0, "status".to_owned(), state.into());
    let token = status.token.required("token")?;
    let count = |pick: fn(&runstead_client::v1::Load) -> u64| {
        status.load.as_ref().map(|load| pick(load).to_string()).unwrap_or_default()
    };
    Ok(output.show(json, || {
        let mut lines = vec![
            ("status", state.to_owned()),
            ("problem", status.write_problem.clone()),
            ("version", status.version.clone()),
            ("started", when::show(status.started_at)),
            ("log", status.log_id.clone()),
            ("sessions", count(|load| load.session_count)),
            ("workers", count(|load| load.worker_count)),
            ("loaded actors", count(|load| load.loaded_actor_count)),
            ("subscriptions", count(|load| load.subscription_count)),
            ("your token", format!("{} ({})", token.name, word(token.holder()))),
            ("permissions", token.permissions().map(word).collect::<Vec<_>>().join(", ")),
            ("limited to", token.profiles.join(", ")),
            ("on boards", token.boards.join(", ")),
        ];
        if let Some(cluster) = &status.cluster {
            lines.push(("shards", shards(cluster)));
            lines.extend(cluster.nodes.iter().map(node));
        }
        labelled_lines(&lines)
    })?)
}
