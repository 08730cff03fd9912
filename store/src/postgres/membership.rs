//! The PostgreSQL side of [`Shards`](crate::Shards): following the commits of other nodes, and leaving.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use tokio::sync::{mpsc, oneshot};

use super::{Shared, lease::LeaseRequest, reader::POSITIONS_PER_READ};
use crate::{Change, Position, Result, shards::Membership};

/// The longest that a node goes without reading the journal, in case a notification is lost.
const POLL_EVERY: Duration = Duration::from_millis(500);
const CHANGES_PER_READ: usize = 4096;

pub struct PostgresMembership {
    pub shared: Arc<Shared>,
    /// The queue of the task that renews this node's lease.
    pub lease_requests: mpsc::UnboundedSender<LeaseRequest>,
}

impl PostgresMembership {
    /// Sends a request, and waits until it is done.
    async fn request(&self, request: fn(oneshot::Sender<()>) -> LeaseRequest) {
        let (sender, done) = oneshot::channel();
        // The task answers by dropping the sender. If it has stopped, the failed send drops it too.
        let _ = self.lease_requests.send(request(sender));
        let _ = done.await;
    }
}

#[async_trait]
impl Membership for PostgresMembership {
    async fn remote_changes(&self, after: Position) -> Result<(Position, Vec<Change>)> {
        // The journal is read whether the notification or the timeout comes first.
        let _ = tokio::time::timeout(POLL_EVERY, self.shared.others_have_written.notified()).await;
        let (reached, changes) =
            self.shared.journal(after, CHANGES_PER_READ, self.shared.started_micros).await?;
        let may_have_more = changes.len() >= CHANGES_PER_READ || reached - after >= POSITIONS_PER_READ as u64;
        if may_have_more {
            // The next call then does not wait.
            self.shared.others_have_written.notify_one();
        }
        Ok((reached, changes))
    }

    async fn give_up_shards(&self) {
        self.request(LeaseRequest::GiveUpShards).await;
    }

    async fn leave(&self) {
        self.request(LeaseRequest::Leave).await;
    }
}
