//! The task that renews this node's lease, and takes and gives up shards until the node has its share.
//!
//! A lease is the node's row in the table `nodes`, with the time until which it holds. When it expires,
//! another node deletes the row, which frees its shards. Leases only decide when a shard may be taken. What
//! makes that safe is the shard's epoch, which is raised whenever the shard is taken, and checked by every
//! append.
//!
//! A *tenure* is one unbroken period in which this node owns a shard. The *view* is this node's latest copy
//! of the list of nodes and of the shards' owners.

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use tokio::{
    runtime::Builder,
    sync::{mpsc, oneshot},
    time::{timeout, timeout_at},
};
use tokio_postgres::Row;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{
    Shared,
    database::Database,
    notifications::NOTIFY_SHARDS_MOVED,
    schema::{Header, fresh_incarnation},
    watchdog::Watchdog,
    writer::Job,
};
use crate::{
    Node, Owner, Result, StoreError, Tenure,
    shards::{RENEWAL_TIMEOUT, SHARD_COUNT, View},
};

const RENEW_EVERY: Duration = Duration::from_secs(1);
const RETRY_EVERY: Duration = Duration::from_millis(200);

/// A lease that ends far in the future counts as expired too. It was written before the database's clock went
/// back, and has not been renewed since.
const HAS_EXPIRED: &str = "lease_until NOT BETWEEN now() AND now() + interval '1 minute'";
/// Returns no row if another node has taken this address, unless `$7` says that this one is only now joining.
const RENEW: &str = "INSERT INTO runstead.nodes AS own VALUES ($1, $2, $3, $4, $5, now() + make_interval(secs => $6)) \
    ON CONFLICT (address) DO UPDATE SET (certificate, version, started_micros, takes_shards, lease_until) = \
        ($2, $3, $4, $5, excluded.lease_until) WHERE own.started_micros = $4 OR $7 RETURNING 1";
const TERMINATE_WRITERS: &str = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity \
    WHERE datname = current_database() AND usename = current_user AND application_name = ANY ($1) AND xact_start IS NOT NULL";
const TAKE_FREE_SHARDS: &str = "UPDATE runstead.shards SET owner = $1, epoch = epoch + 1 WHERE id = ANY (ARRAY(\
    SELECT id FROM runstead.shards WHERE owner IS NULL ORDER BY id LIMIT $2 FOR UPDATE SKIP LOCKED)) RETURNING id, epoch";
const RETAKE_OWN_SHARDS: &str =
    "UPDATE runstead.shards SET epoch = epoch + 1 WHERE owner = $1 AND id = ANY ($2) RETURNING id, epoch";

/// What a node that is shutting down asks of the task. The sender is dropped once that is done.
pub enum LeaseRequest {
    GiveUpShards(oneshot::Sender<()>),
    Leave(oneshot::Sender<()>),
}

/// The state of the task that renews the lease.
pub struct LeaseKeeper {
    pub shared: Arc<Shared>,
    /// A connection of its own, so that a renewal never waits behind other queries.
    pub database: Database,
    pub node: Node,
    /// The queue of this node's writer.
    pub jobs: mpsc::UnboundedSender<Job>,
    /// Whether a renewal has succeeded. Only until then may this node replace another's row at its address.
    pub has_joined: bool,
}

/// The name of a node's writing connection in `pg_stat_activity`. It holds a hash of the address, because
/// PostgreSQL cuts long names short.
pub fn writer_name(address: &str) -> String {
    format!("runstead writer {:08x}", crc32fast::hash(address.as_bytes()))
}

fn decode_node(row: &Row) -> Result<Arc<Node>> {
    Ok(Arc::new(Node {
        address: row.try_get("address")?,
        certificate: row.try_get("certificate")?,
        version: row.try_get("version")?,
        started_micros: row.try_get("started_micros")?,
        takes_shards: row.try_get("takes_shards")?,
    }))
}

/// The shards that this node owns in the view.
fn own_shards(view: &View) -> Vec<usize> {
    (0..SHARD_COUNT).filter(|shard| matches!(view.owners[*shard], Owner::Here(_))).collect()
}

impl LeaseKeeper {
    /// Runs the task on a thread of its own, so that a busy node does not miss a renewal. It runs for as long
    /// as the guard is kept.
    pub fn spawn(self, requests: mpsc::UnboundedReceiver<LeaseRequest>) -> Result<DropGuard> {
        // A connection is driven by the runtime that opened it, so the new runtime must open its own.
        self.database.close_idle_connections();
        let stop = CancellationToken::new();
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let work =
            stop.clone().run_until_cancelled_owned(self.run(requests, Watchdog::for_current_runtime()));
        thread::Builder::new().name("lease-keeper".to_owned()).spawn(move || runtime.block_on(work))?;
        Ok(stop.drop_guard())
    }

    async fn run(mut self, mut requests: mpsc::UnboundedReceiver<LeaseRequest>, watchdog: Watchdog) {
        loop {
            let pause = if self.shared.is_unavailable() { RETRY_EVERY } else { RENEW_EVERY };
            let request = tokio::select! {
                Some(request) = requests.recv() => Some(request),
                _ = timeout(pause, self.shared.shards_moved.notified()) => None,
            };
            // The sender is kept until the end of this round, since dropping it is the answer.
            let _done = match request {
                Some(LeaseRequest::Leave(_done)) => {
                    // If this fails, the lease expires by itself.
                    let _ = timeout(RENEWAL_TIMEOUT, self.leave()).await;
                    return;
                }
                Some(LeaseRequest::GiveUpShards(done)) => {
                    if self.another_node_takes_shards() {
                        self.node.takes_shards = false;
                    }
                    Some(done)
                }
                None => None,
            };
            match self.refresh_before_deadline(&watchdog).await {
                Ok(()) => {}
                Err(error @ StoreError::Fatal(_)) => {
                    self.shared.mark_unavailable(StoreError::Unavailable(error.to_string()));
                    self.shared.fatal_error.send_replace(Some(error));
                    return;
                }
                Err(error @ StoreError::Unavailable(_)) => self.shared.mark_unavailable(error),
                Err(other) => self.shared.mark_unavailable(StoreError::Unavailable(other.to_string())),
            }
        }
    }

    fn another_node_takes_shards(&self) -> bool {
        let view = self.shared.view.borrow();
        view.nodes.iter().any(|node| node.takes_shards && node.address != self.node.address)
    }

    /// Refreshes, and fails if that is not done by the time at which this node must stop using its shards.
    async fn refresh_before_deadline(&mut self, watchdog: &Watchdog) -> Result<()> {
        watchdog.check()?;
        let was_unavailable = self.shared.is_unavailable();
        let start = if was_unavailable { Instant::now() } else { self.shared.view.borrow().renewed_at };
        let deadline = start + RENEWAL_TIMEOUT;
        let refresh = async {
            match self.refresh().await {
                // One lost connection does not mean that the database is down, so a new one is tried.
                Err(StoreError::Unavailable(_)) if !was_unavailable => self.refresh().await,
                outcome => outcome,
            }
        };
        if let Ok(outcome) = timeout_at(deadline.into(), refresh).await {
            return outcome;
        }
        self.database.close_idle_connections();
        Err(StoreError::Unavailable(format!("it has not answered for {} seconds", RENEWAL_TIMEOUT.as_secs())))
    }

    /// One round: renews the lease, reads who owns each shard, and takes or gives up shards to reach this
    /// node's share.
    pub async fn refresh(&mut self) -> Result<()> {
        self.require_same_log().await?;
        let renewed_at = Instant::now();
        let nodes = self.renew().await?;
        let mut view = View { nodes, owners: Vec::new(), renewed_at };
        let interrupted = self.read_owners(&mut view).await?;
        if !interrupted.is_empty() {
            self.retake(&mut view, &interrupted).await?;
        }
        let own = own_shards(&view);
        let share = self.share(&view);
        if own.len() < share && view.owners.contains(&Owner::Nobody) {
            self.take_free_shards(&mut view, share - own.len()).await?;
        }
        self.shared.mark_available();
        self.shared.publish_view(view);
        if own.len() > share {
            self.hand_over(&own[share..]).await?;
        }
        Ok(())
    }

    /// Fills in the view's owners. It returns the shards that the database lists under this node's address,
    /// but for which the node has no tenure, because the tenure has ended or belonged to an earlier process.
    async fn read_owners(&self, view: &mut View) -> Result<Vec<i32>> {
        let rows =
            self.database.query("SELECT id, owner, epoch FROM runstead.shards ORDER BY id", &[]).await?;
        let mut interrupted = Vec::new();
        for row in rows {
            let shard: i32 = row.try_get(0)?;
            let owner_address: Option<&str> = row.try_get(1)?;
            let epoch: i64 = row.try_get(2)?;
            let owner = if owner_address == Some(&self.node.address) {
                let known = self.shared.view.borrow().owner(shard as usize);
                match known {
                    Owner::Here(tenure) if tenure.epoch == epoch => Owner::Here(tenure),
                    _ => {
                        interrupted.push(shard);
                        Owner::Nobody
                    }
                }
            } else {
                match view.nodes.iter().find(|node| owner_address == Some(&node.address)) {
                    Some(node) => Owner::There(node.clone()),
                    None => Owner::Nobody,
                }
            };
            view.owners.push(owner);
        }
        Ok(interrupted)
    }

    /// Takes this node's own shards again under new epochs. An append that is still in flight under an old
    /// epoch is waited for, or else refused.
    async fn retake(&self, view: &mut View, shards: &[i32]) -> Result<()> {
        // With no shard in use, any transaction of this address's writer is a stale one.
        if own_shards(view).is_empty() {
            self.terminate_writer(&self.node.address).await?;
        }
        let taken = self.database.query(RETAKE_OWN_SHARDS, &[&self.node.address, &shards]).await?;
        self.begin_tenures(view, &taken)
    }

    async fn take_free_shards(&self, view: &mut View, count: usize) -> Result<()> {
        let taken = self.database.query(TAKE_FREE_SHARDS, &[&self.node.address, &(count as i64)]).await?;
        self.begin_tenures(view, &taken)?;
        if !taken.is_empty() {
            self.notify_others().await?;
        }
        Ok(())
    }

    /// Marks shards that were just taken as this node's. `taken` has the id and the new epoch of each.
    fn begin_tenures(&self, view: &mut View, taken: &[Row]) -> Result<()> {
        if !taken.is_empty() {
            // Their previous owners can no longer commit, so every receipt that they staged is there by now.
            self.shared.staged_receipts.inherit();
        }
        for row in taken {
            let shard: i32 = row.try_get(0)?;
            view.owners[shard as usize] = Owner::Here(Tenure { epoch: row.try_get(1)?, ..Tenure::default() });
        }
        Ok(())
    }

    /// Ends a node's writing connection if it is in a transaction. A node that froze in the middle of a
    /// commit would otherwise hold its locks for ever.
    async fn terminate_writer(&self, address: &str) -> Result<()> {
        self.database.query(TERMINATE_WRITERS, &[&[writer_name(address)].as_slice()]).await?;
        Ok(())
    }

    /// Fails for good if the database no longer holds the history that this node has seen. If the journal has
    /// gone back, as after a failover that lost commits, the log first gets a new incarnation, so that the
    /// other nodes notice too.
    async fn require_same_log(&self) -> Result<()> {
        let known_end = *self.shared.position.borrow();
        let id = self.shared.id;
        let end = self.database.journal_end().await?;
        if end < known_end {
            let sql = "UPDATE runstead.log SET incarnation = $1 WHERE incarnation = $2 AND origin = $3";
            let origin = id.origin.as_bytes().as_slice();
            self.database.query(sql, &[&fresh_incarnation(), &i64::from(id.incarnation), &origin]).await?;
        }
        let header = Header::read(&**self.database.connection().await?).await?;
        if header.id != id {
            let message = "the database was restored, or has lost commits, so what this node holds is void; start it again";
            return Err(StoreError::Fatal(message.to_owned()));
        }
        self.shared.advance_position(end);
        Ok(())
    }

    /// Extends this node's lease and removes the nodes whose leases have expired. It returns those that
    /// remain.
    async fn renew(&mut self) -> Result<Vec<Arc<Node>>> {
        self.extend_own_lease().await?;
        let sql = format!("SELECT *, {HAS_EXPIRED} AS has_expired FROM runstead.nodes ORDER BY address");
        let mut live = Vec::new();
        for row in self.database.query(&sql, &[]).await? {
            let node = decode_node(&row)?;
            if row.try_get("has_expired")? {
                self.remove_expired(&node.address).await?;
            } else {
                live.push(node);
            }
        }
        let is_new_or_changed = !self.shared.view.borrow().nodes.iter().any(|known| **known == self.node);
        if is_new_or_changed {
            self.notify_others().await?;
        }
        self.has_joined = true;
        Ok(live)
    }

    async fn extend_own_lease(&self) -> Result<()> {
        let Node { address, certificate, version, started_micros, takes_shards } = &self.node;
        let lease_seconds = 2.0 * RENEWAL_TIMEOUT.as_secs_f64();
        let is_joining = !self.has_joined;
        let renewed = self
            .database
            .query(
                RENEW,
                &[address, certificate, version, started_micros, takes_shards, &lease_seconds, &is_joining],
            )
            .await?;
        if renewed.is_empty() {
            return Err(StoreError::Fatal(format!(
                "another node has started as {address}; give each its own address with --advertise"
            )));
        }
        Ok(())
    }

    /// Deleting a node's row frees its shards.
    async fn remove_expired(&self, address: &str) -> Result<()> {
        self.terminate_writer(address).await?;
        let sql = format!("DELETE FROM runstead.nodes WHERE address = $1 AND {HAS_EXPIRED}");
        self.database.query(&sql, &[&address]).await?;
        tracing::warn!(address, "a node's lease has run out, and its shards are free");
        self.notify_others().await
    }

    /// How many shards this node should own. The shares of all nodes differ by at most one, and add up to
    /// every shard.
    fn share(&self, view: &View) -> usize {
        let takers: Vec<_> = view.nodes.iter().filter(|node| node.takes_shards).collect();
        let Some(rank) = takers.iter().position(|node| node.address == self.node.address) else { return 0 };
        SHARD_COUNT / takers.len() + usize::from(rank < SHARD_COUNT % takers.len())
    }

    /// Waits until every commit that is queued now has been stored or has failed.
    async fn wait_for_commits(&self) {
        let (sender, done) = oneshot::channel();
        // Both fail only if the writer has stopped, and then there is nothing to wait for.
        let _ = self.jobs.send(Job::Barrier(sender));
        let _ = done.await;
    }

    /// Frees shards for other nodes to take. New commands wait for the next owner, while those that were
    /// already decided here still commit.
    async fn hand_over(&self, shards: &[usize]) -> Result<()> {
        // Each guard ends a tenure when it is dropped, even if this call is cancelled.
        let mut tenure_guards = Vec::new();
        self.shared.view.send_modify(|view| {
            for shard in shards {
                let previous = std::mem::replace(&mut view.owners[*shard], Owner::Nobody);
                if let Owner::Here(tenure) = previous {
                    tenure_guards.push(tenure.ended.drop_guard());
                }
            }
        });
        self.wait_for_commits().await;
        drop(tenure_guards);
        // The writer may have admitted more commits just before the tenures ended.
        self.wait_for_commits().await;
        let ids: Vec<_> = shards.iter().map(|shard| *shard as i32).collect();
        let sql = "UPDATE runstead.shards SET owner = NULL WHERE owner = $1 AND id = ANY ($2)";
        self.database.query(sql, &[&self.node.address, &ids]).await?;
        self.notify_others().await
    }

    async fn leave(&self) -> Result<()> {
        self.wait_for_commits().await;
        self.shared.end_tenures();
        let sql = "DELETE FROM runstead.nodes WHERE address = $1 AND started_micros = $2";
        self.database.query(sql, &[&self.node.address, &self.node.started_micros]).await?;
        self.notify_others().await
    }

    async fn notify_others(&self) -> Result<()> {
        self.database.query(NOTIFY_SHARDS_MOVED, &[]).await?;
        Ok(())
    }
}
