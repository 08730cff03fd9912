//! Hearing of what other nodes write, and of shards that change hands.

use std::{collections::BTreeSet, time::Duration};

use runstead_proto::{Result, StreamName};
use runstead_store::{Position, Shards, StoreError};
use tokio::time::sleep;

use crate::{Hosted, Runtime, effects::each_kind, error::stored};

const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(200);

/// `position` must be no later than anything that this node has read.
pub async fn follow_others(runtime: Runtime, position: Position) {
    if let Some(shards) = runtime.log.shards() {
        tokio::join!(
            follow_journal(&runtime, shards, position),
            follow_shards(&runtime, shards),
            forget_idle_mirrors(&runtime)
        );
    }
}

async fn follow_journal(runtime: &Runtime, shards: &Shards, mut position: Position) {
    loop {
        match hear(runtime, shards, position).await {
            Ok(reached) => position = reached,
            Err(_) => sleep(PAUSE_AFTER_FAILURE).await,
        }
    }
}

async fn hear(runtime: &Runtime, shards: &Shards, position: Position) -> Result<Position> {
    let (reached, changes) = match shards.news(position).await {
        Err(StoreError::Trimmed(_) | StoreError::Corrupt(_)) => {
            let end = runtime.log.latest_position().await.map_err(stored)?;
            return read_all_again(runtime).await.map(|()| end);
        }
        news => news.map_err(stored)?,
    };
    let streams: BTreeSet<StreamName> =
        changes.iter().filter_map(|change| change.stream.parse().ok()).collect();
    streams.iter().for_each(|stream| runtime.hub.nudge(stream));
    for board in streams.iter().filter(|stream| stream.is_board() && runtime.has_had_workers()) {
        runtime.observe_board(board.id()).await?;
    }
    Ok(reached)
}

async fn read_all_again(runtime: &Runtime) -> Result<()> {
    runtime.hub.nudge_all();
    if runtime.has_had_workers() { runtime.observe_every_board().await } else { Ok(()) }
}

async fn follow_shards(runtime: &Runtime, shards: &Shards) {
    loop {
        let moved = shards.moved();
        each_kind!(K => K::registry(runtime).wake_all());
        runtime.due_changed.notify_one();
        runtime.close_stations_of_others();
        // A commit of this node's that seemed to fail may be in the log, unannounced.
        match read_all_again(runtime).await {
            Ok(()) => moved.await,
            Err(_) => drop(tokio::time::timeout(5 * PAUSE_AFTER_FAILURE, moved).await),
        }
    }
}

async fn forget_idle_mirrors(runtime: &Runtime) {
    let idle_after = Duration::from_micros(runtime.idle_micros as u64).max(Duration::from_secs(1));
    loop {
        sleep(idle_after).await;
        each_kind!(K => K::registry(runtime).mirrors.forget_idle(idle_after));
    }
}
