//! Telling other nodes to look. `NOTIFY` takes a lock that all commits share, so it is never part of
//! an append. A lost hint costs a delay, since every node also looks by itself.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::{TryStreamExt, stream};
use tokio_postgres::AsyncMessage;

use super::{PostgresUrl, Shared};
use crate::{Result, StoreError};

pub const SHARDS_MOVED: &str = "NOTIFY runstead_shards";
const LISTEN: &str = "SET synchronous_commit = off; LISTEN runstead_shards; LISTEN runstead_journal";
const BETWEEN_HINTS: Duration = Duration::from_millis(2);
const RECONNECT_AFTER: Duration = Duration::from_millis(200);

pub async fn exchange(shared: Arc<Shared>, url: PostgresUrl) {
    loop {
        let Err(error) = shared.database.unless_away(converse(&shared, &url)).await;
        tracing::debug!(%error, "hints are interrupted");
        tokio::time::sleep(RECONNECT_AFTER).await;
    }
}

async fn converse(shared: &Shared, url: &PostgresUrl) -> Result<Infallible> {
    let (client, mut connection) =
        url.config.clone().application_name("runstead hints").connect(url.tls.clone()).await?;
    let own = shared.started_micros.to_string();
    let hear = async {
        let mut messages = stream::poll_fn(|context| connection.poll_message(context));
        while let Some(message) = messages.try_next().await? {
            match message {
                AsyncMessage::Notification(hint) if hint.channel() == "runstead_shards" => {
                    shared.shards_moved.notify_one()
                }
                AsyncMessage::Notification(hint) if hint.payload() != own => {
                    shared.others_have_written.notify_one()
                }
                _ => {}
            }
        }
        Err(StoreError::Closed)
    };
    let tell = async {
        client.batch_execute(LISTEN).await?;
        shared.shards_moved.notify_one();
        loop {
            shared.has_written.notified().await;
            if shared.view.borrow().nodes.len() > 1 {
                client.batch_execute(&format!("NOTIFY runstead_journal, '{own}'")).await?;
            }
            tokio::time::sleep(BETWEEN_HINTS).await;
        }
    };
    tokio::select! {
        ended = hear => ended,
        ended = tell => ended,
    }
}
