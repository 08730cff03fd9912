//! `LISTEN` and `NOTIFY`, by which a node tells the others that the journal has grown or shards have moved.
//!
//! `NOTIFY` takes a lock that all commits share, so it is never part of an append. A lost notification costs
//! only a delay, since every node also polls.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::{TryStreamExt, stream};
use tokio_postgres::AsyncMessage;

use super::{PostgresUrl, Shared};
use crate::{Result, StoreError};

pub const NOTIFY_SHARDS_MOVED: &str = "NOTIFY runstead_shards";
const LISTEN: &str = "SET synchronous_commit = off; LISTEN runstead_shards; LISTEN runstead_journal";
/// Commits within this time of each other share one notification.
const BETWEEN_NOTIFICATIONS: Duration = Duration::from_millis(2);
const RECONNECT_AFTER: Duration = Duration::from_millis(200);

/// Sends and receives notifications for ever, and reconnects after any error.
pub async fn run(shared: Arc<Shared>, url: PostgresUrl) {
    loop {
        let Err(error) = shared.database.while_available(run_connection(&shared, &url)).await;
        tracing::debug!(%error, "notifications are interrupted");
        tokio::time::sleep(RECONNECT_AFTER).await;
    }
}

async fn run_connection(shared: &Shared, url: &PostgresUrl) -> Result<Infallible> {
    let (client, mut connection) =
        url.config.clone().application_name("runstead hints").connect(url.tls.clone()).await?;
    // A notification about the journal names its sender, so that a node can ignore its own. The time at which
    // a node started serves as its id.
    let own_id = shared.started_micros.to_string();
    let receive = async {
        let mut messages = stream::poll_fn(|context| connection.poll_message(context));
        while let Some(message) = messages.try_next().await? {
            let AsyncMessage::Notification(notification) = message else { continue };
            if notification.channel() == "runstead_shards" {
                shared.shards_moved.notify_one();
            } else if notification.payload() != own_id {
                shared.others_have_written.notify_one();
            }
        }
        Err(StoreError::Closed)
    };
    let send = async {
        client.batch_execute(LISTEN).await?;
        // Shards may have moved while this node was not listening.
        shared.shards_moved.notify_one();
        loop {
            shared.has_written.notified().await;
            let has_other_nodes = shared.view.borrow().nodes.len() > 1;
            if has_other_nodes {
                client.batch_execute(&format!("NOTIFY runstead_journal, '{own_id}'")).await?;
            }
            tokio::time::sleep(BETWEEN_NOTIFICATIONS).await;
        }
    };
    tokio::select! {
        ended = receive => ended,
        ended = send => ended,
    }
}
