//! The task that renews this node's lease, and takes and gives up shards until it has its share.
//!
//! The lease decides when a shard may be taken. Its epoch, raised by every taking and checked by
//! every append, is what makes that safe.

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
    pulse::Pulse,
    schema::{Header, fresh_incarnation},
    writer::Job,
};
use crate::{
    Node, Owner, Result, StoreError, Tenure,
    shards::{AWAY_AFTER, SHARD_COUNT, View},
};

const RENEW_EVERY: Duration = Duration::from_secs(1);
const RETRY_EVERY: Duration = Duration::from_millis(200);

/// A lease that lies far ahead was written before the database's clock went back, and never since.
const HAS_LAPSED: &str = "lease_until NOT BETWEEN now() AND now() + interval '1 minute'";
const RENEW: &str = "INSERT INTO runstead.nodes AS own VALUES ($1, $2, $3, $4, $5, now() + make_interval(secs => $6)) \
    ON CONFLICT (address) DO UPDATE SET (certificate, version, started_micros, takes_shards, lease_until) = \
        ($2, $3, $4, $5, excluded.lease_until) WHERE own.started_micros = $4 OR $7 RETURNING 1";
/// One that is frozen inside a commit would hold its locks for ever.
const END_WRITERS: &str = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity \
    WHERE datname = current_database() AND usename = current_user AND application_name = ANY ($1) AND xact_start IS NOT NULL";
const TAKE: &str = "UPDATE runstead.shards SET owner = $1, epoch = epoch + 1 WHERE id = ANY (ARRAY(\
    SELECT id FROM runstead.shards WHERE owner IS NULL ORDER BY id LIMIT $2 FOR UPDATE SKIP LOCKED)) RETURNING id, epoch";
const TAKE_ANEW: &str =
    "UPDATE runstead.shards SET epoch = epoch + 1 WHERE owner = $1 AND id = ANY ($2) RETURNING id, epoch";

pub enum Wish {
    GiveUpShards(oneshot::Sender<()>),
    Leave(oneshot::Sender<()>),
}

pub struct Keeper {
    pub shared: Arc<Shared>,
    pub database: Database,
    pub node: Node,
    pub jobs: mpsc::UnboundedSender<Job>,
    pub has_joined: bool,
}

/// What a node's writer is called in `pg_stat_activity`, which cuts names short.
pub fn writer_name(address: &str) -> String {
    format!("runstead writer {:08x}", crc32fast::hash(address.as_bytes()))
}

fn node(row: &Row) -> Result<Arc<Node>> {
    Ok(Arc::new(Node {
        address: row.try_get("address")?,
        certificate: row.try_get("certificate")?,
        version: row.try_get("version")?,
        started_micros: row.try_get("started_micros")?,
        takes_shards: row.try_get("takes_shards")?,
    }))
}

impl Keeper {
    /// So that a long step of the node's does not make it miss a renewal. It runs for as long as the guard is kept.
    pub fn run_on_own_thread(self, wishes: mpsc::UnboundedReceiver<Wish>) -> Result<DropGuard> {
        // A connection is driven by the runtime that opened it.
        self.database.forget_connections();
        let (stop, runtime) = (CancellationToken::new(), Builder::new_current_thread().enable_all().build()?);
        let work = stop.clone().run_until_cancelled_owned(self.run(wishes, Pulse::of_this_runtime()));
        thread::Builder::new().name("keeper".to_owned()).spawn(move || runtime.block_on(work))?;
        Ok(stop.drop_guard())
    }

    async fn run(mut self, mut wishes: mpsc::UnboundedReceiver<Wish>, pulse: Pulse) {
        loop {
            let pause = if self.shared.problem.borrow().is_some() { RETRY_EVERY } else { RENEW_EVERY };
            let wish = tokio::select! {
                Some(wish) = wishes.recv() => Some(wish),
                _ = timeout(pause, self.shared.shards_moved.notified()) => None,
            };
            let _done = match wish {
                Some(Wish::Leave(_done)) => return drop(timeout(AWAY_AFTER, self.leave()).await),
                Some(Wish::GiveUpShards(done)) => {
                    let is_heir = |node: &Arc<Node>| node.takes_shards && node.address != self.node.address;
                    self.node.takes_shards &= !self.shared.view.borrow().nodes.iter().any(is_heir);
                    Some(done)
                }
                None => None,
            };
            match self.keep_in_time(&pulse).await {
                Ok(()) => {}
                Err(error @ StoreError::Unfit(_)) => {
                    self.shared.go_away(StoreError::Away(error.to_string()));
                    return drop(self.shared.dismissal.send_replace(Some(error)));
                }
                Err(StoreError::Away(cause)) => self.shared.go_away(StoreError::Away(cause)),
                Err(other) => self.shared.go_away(StoreError::Away(other.to_string())),
            }
        }
    }

    async fn keep_in_time(&mut self, pulse: &Pulse) -> Result<()> {
        pulse.require_beating()?;
        let is_away = self.shared.problem.borrow().is_some();
        let deadline =
            if is_away { Instant::now() } else { self.shared.view.borrow().renewed_at } + AWAY_AFTER;
        // A lost connection says little until a new one has been tried.
        let twice = async {
            match self.keep().await {
                Err(StoreError::Away(_)) if !is_away => self.keep().await,
                outcome => outcome,
            }
        };
        timeout_at(deadline.into(), twice).await.unwrap_or_else(|_| {
            self.database.forget_connections();
            Err(StoreError::Away(format!("it has not answered for {} seconds", AWAY_AFTER.as_secs())))
        })
    }

    /// One round.
    pub async fn keep(&mut self) -> Result<()> {
        self.require_same_log().await?;
        let mut view = View { renewed_at: Instant::now(), nodes: self.renew().await?, owners: Vec::new() };
        let (mut lapsed, address) = (Vec::new(), &self.node.address);
        for row in
            self.database.query("SELECT id, owner, epoch FROM runstead.shards ORDER BY id", &[]).await?
        {
            let (id, owner, epoch): (i32, Option<&str>, i64) =
                (row.try_get(0)?, row.try_get(1)?, row.try_get(2)?);
            let (is_own, known) = (owner == Some(address), self.shared.view.borrow().owner(id as usize));
            view.owners.push(match (known, view.nodes.iter().find(|node| owner == Some(&node.address))) {
                (Owner::Here(tenure), _) if is_own && tenure.epoch == epoch => Owner::Here(tenure),
                (_, Some(node)) if !is_own => Owner::There(node.clone()),
                _ => {
                    lapsed.extend(is_own.then_some(id));
                    Owner::Nobody
                }
            });
        }
        let own = |view: &View| {
            Vec::from_iter((0..SHARD_COUNT).filter(|shard| matches!(view.owners[*shard], Owner::Here(_))))
        };
        if !lapsed.is_empty() {
            if own(&view).is_empty() {
                self.database.query(END_WRITERS, &[&[writer_name(address)].as_slice()]).await?;
            }
            self.begin_tenures(&mut view, &self.database.query(TAKE_ANEW, &[address, &lapsed]).await?)?;
        }
        let (own, share) = (own(&view), self.share(&view));
        if own.len() < share && view.owners.contains(&Owner::Nobody) {
            let taken = self.database.query(TAKE, &[address, &((share - own.len()) as i64)]).await?;
            self.begin_tenures(&mut view, &taken)?;
            if !taken.is_empty() {
                self.tell_others().await?;
            }
        }
        self.shared.come_back();
        self.shared.show(view);
        match own.get(share..) {
            None | Some([]) => Ok(()),
            Some(surplus) => self.hand_over(surplus).await,
        }
    }

    /// The shards' earlier writers are fenced by now, so what they left loose is all there.
    fn begin_tenures(&self, view: &mut View, taken: &[Row]) -> Result<()> {
        if !taken.is_empty() {
            self.shared.loose.inherit();
        }
        for row in taken {
            view.owners[row.try_get::<_, i32>(0)? as usize] =
                Owner::Here(Tenure { epoch: row.try_get(1)?, ..Tenure::default() });
        }
        Ok(())
    }

    /// A log that has gone back, as after a failover that lost commits, becomes another.
    async fn require_same_log(&self) -> Result<()> {
        let (known_end, id) = (*self.shared.position.borrow(), self.shared.id);
        let end: i64 = self.database.value("SELECT runstead.journal_end()", &[]).await?.unwrap_or(0);
        if (end as u64) < known_end {
            let sql = "UPDATE runstead.log SET incarnation = $1 WHERE incarnation = $2 AND origin = $3";
            self.database
                .query(sql, &[&fresh_incarnation(), &i64::from(id.incarnation), &&id.origin.as_bytes()[..]])
                .await?;
        }
        if Header::read(&**self.database.connection().await?).await?.id != id {
            let message = "the database was restored, or has lost commits, so what this node holds is void; start it again";
            return Err(StoreError::Unfit(message.to_owned()));
        }
        self.shared.advance(end as u64);
        Ok(())
    }

    /// Gives the nodes whose leases last. Removing the others frees their shards.
    async fn renew(&mut self) -> Result<Vec<Arc<Node>>> {
        let Node { address, certificate, version, started_micros, takes_shards } = &self.node;
        let (lease_s, is_joining) = (2.0 * AWAY_AFTER.as_secs_f64(), !self.has_joined);
        if self
            .database
            .query(
                RENEW,
                &[address, certificate, version, started_micros, takes_shards, &lease_s, &is_joining],
            )
            .await?
            .is_empty()
        {
            return Err(StoreError::Unfit(format!(
                "another node has started as {address}; give each its own address with --advertise"
            )));
        }
        let rows = self
            .database
            .query(&format!("SELECT *, {HAS_LAPSED} AS has_lapsed FROM runstead.nodes ORDER BY address"), &[])
            .await?;
        let (lapsed, live): (Vec<_>, Vec<_>) =
            rows.iter().partition(|row| row.try_get("has_lapsed").unwrap_or(false));
        for node in lapsed.into_iter().map(node) {
            let address = &node?.address;
            self.database.query(END_WRITERS, &[&[writer_name(address)].as_slice()]).await?;
            self.database
                .query(&format!("DELETE FROM runstead.nodes WHERE address = $1 AND {HAS_LAPSED}"), &[address])
                .await?;
            tracing::warn!(address, "a node's lease has run out, and its shards are free");
            self.tell_others().await?;
        }
        if !self.shared.view.borrow().nodes.iter().any(|known| **known == self.node) {
            self.tell_others().await?;
        }
        self.has_joined = true;
        live.into_iter().map(node).collect()
    }

    /// Shares differ by at most one, and add up to all.
    fn share(&self, view: &View) -> usize {
        let takers: Vec<_> = view.nodes.iter().filter(|node| node.takes_shards).collect();
        let rank = takers.iter().position(|node| node.address == self.node.address);
        rank.map_or(0, |rank| SHARD_COUNT / takers.len() + usize::from(rank < SHARD_COUNT % takers.len()))
    }

    async fn drain(&self) {
        let (sender, drained) = oneshot::channel();
        drop(self.jobs.send(Job::Drain(sender)));
        drop(drained.await);
    }

    /// New commands wait for the next owner, while those that were decided here still commit.
    async fn hand_over(&self, shards: &[usize]) -> Result<()> {
        let mut endings = Vec::new();
        self.shared.view.send_modify(|view| {
            for shard in shards {
                if let Owner::Here(tenure) = std::mem::replace(&mut view.owners[*shard], Owner::Nobody) {
                    endings.push(tenure.ended.drop_guard());
                }
            }
        });
        self.drain().await;
        drop(endings);
        self.drain().await;
        let ids: Vec<_> = shards.iter().map(|shard| *shard as i32).collect();
        self.database
            .query(
                "UPDATE runstead.shards SET owner = NULL WHERE owner = $1 AND id = ANY ($2)",
                &[&self.node.address, &ids],
            )
            .await?;
        self.tell_others().await
    }

    async fn leave(&self) -> Result<()> {
        self.drain().await;
        self.shared.end_tenures();
        let sql = "DELETE FROM runstead.nodes WHERE address = $1 AND started_micros = $2";
        self.database.query(sql, &[&self.node.address, &self.node.started_micros]).await?;
        self.tell_others().await
    }

    async fn tell_others(&self) -> Result<()> {
        self.database.query(super::hints::SHARDS_MOVED, &[]).await.map(drop)
    }
}
