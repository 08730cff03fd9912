//! `runstead workers`: lists the workers that are connected to the gateway.

use anyhow::Result;
use futures::TryStreamExt;
use runstead_client::v1::*;

use crate::{
    home::connect,
    output::{Output, object},
    reply::Required,
    sandbox, when,
};

pub async fn run(output: Output) -> Result<()> {
    let workers: Vec<_> = connect().await?.list(ListWorkersRequest::default()).try_collect().await?;
    let mut rows = Vec::new();
    for worker in &workers {
        rows.push((worker, worker.offer.as_ref().required("offer")?));
    }
    Ok(output.list(
        &rows,
        |(worker, _)| object(*worker),
        ["NAME", "PROFILES", "BUSY", "BOARDS", "SANDBOX", "CONNECTED", "ALLOWS"],
        |(worker, offer)| cells(worker, offer),
        "No workers. Start one with `runstead agent`, or `runstead worker -- COMMAND`.",
    )?)
}

/// A worker's line in the table. Its offer says which tasks it takes.
fn cells(worker: &Worker, offer: &Offer) -> [String; 7] {
    let boards = if offer.boards.is_empty() { "all".to_owned() } else { offer.boards.join(", ") };
    [
        worker.name.clone(),
        offer.profiles.join(", "),
        format!("{}/{}", worker.busy_slots, worker.slots),
        boards,
        sandbox::name(worker.confinement.as_ref()),
        when::show(worker.connected_at),
        [&offer.roots[..], &offer.programs[..]].concat().join(", "),
    ]
}
