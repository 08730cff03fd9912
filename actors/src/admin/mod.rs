//! What the owner asks of the gateway and the store as a whole: its status, a check, a backup, a purge or
//! an import.

mod backup;
mod import;
mod purge;

use std::sync::Arc;

pub use backup::backup;
use futures::stream::BoxStream;
use prometheus_client::{metrics::gauge::Gauge, registry::Registry};
pub use purge::{Purge, Purger, can_be_purged};
use runstead_domain::{Caller, session::SessionState};
use runstead_engine::{Actors, Cluster, Metrics, cursor, error::stored};
use runstead_proto::{Result, time::Timestamp, v1::*};
use runstead_store::Log;
use runstead_views::{CurrentSettings, Index, Listings};

use crate::{dispatch::Dispatcher, log_tail::LogTail, verify::verify};

pub struct AdminService {
    pub(crate) log: Arc<dyn Log>,
    pub(crate) cluster: Cluster,
    pub(crate) settings: CurrentSettings,
    pub(crate) sessions: Actors<SessionState>,
    pub(crate) listings: Listings,
    pub(crate) index: Arc<Index>,
    pub(crate) dispatcher: Arc<Dispatcher>,
    pub(crate) purger: Purger,
    pub(crate) node: NodeFacts,
    pub(crate) metrics: Metrics,
    pub(crate) sampled: SampledMetrics,
}

/// What the status says of this process.
pub struct NodeFacts {
    pub started_at: Timestamp,
    pub confinement: Confinement,
    pub log_tail: LogTail,
}

/// The metrics that are measured when they are read, instead of being updated as things happen.
#[derive(Default)]
pub struct SampledMetrics {
    shards: Gauge,
    search_lag: Gauge,
}

impl AdminService {
    pub async fn get_status(&self, caller: &Caller, _: GetStatusRequest) -> Result<GetStatusResponse> {
        let mut status = GetStatusResponse {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            log_id: cursor::log_name(self.log.id()),
            started_at: Some(self.node.started_at),
            token: Some(self.token_of(caller)),
            write_problem: self.write_problem().map(|problem| problem.message).unwrap_or_default(),
            task: caller.run().map(|run| run.task.clone()),
            confinement: Some(self.node.confinement.clone()),
            load: None,
            cluster: None,
        };
        if caller.is_limited() {
            return Ok(status);
        }
        status.cluster = self.cluster.describe();
        if self.cluster.require_store().is_ok() {
            status.load = Some(self.load().await?);
        }
        Ok(status)
    }

    /// The caller's token, with every permission that it has. A run token is not stored, so a description of
    /// it is built from the caller.
    fn token_of(&self, caller: &Caller) -> Token {
        let mut token = match self.settings.get().tokens().get(&caller.author.name) {
            Some(token) => token.clone(),
            None => Token {
                name: caller.author.name.clone(),
                holder: caller.author.holder,
                profiles: caller.profiles().into(),
                boards: caller.boards().into(),
                ..Token::default()
            },
        };
        token.permissions = caller.permissions().iter().map(|permission| i32::from(*permission)).collect();
        token
    }

    async fn load(&self) -> Result<Load> {
        Ok(Load {
            session_count: self.listings.session_count().await?,
            loaded_actor_count: self.metrics.loaded_actors.get().max(0) as u64,
            subscription_count: self.metrics.subscriptions.get().max(0) as u64,
            worker_count: self.dispatcher.workers().await.len() as u64,
        })
    }

    /// Why writes are being refused, if they are.
    pub fn write_problem(&self) -> Option<Error> {
        self.log.write_problem().map(stored)
    }

    pub async fn get_log_tail(&self, caller: &Caller, _: GetLogTailRequest) -> Result<GetLogTailResponse> {
        caller.require_unlimited("the gateway's logs")?;
        Ok(GetLogTailResponse { lines: self.node.log_tail.lines() })
    }

    pub async fn verify(
        &self,
        _: &Caller,
        _: VerifyRequest,
    ) -> Result<BoxStream<'static, Result<VerifyResponse>>> {
        Ok(verify(self.log.clone()))
    }

    pub async fn backup(
        &self,
        _: &Caller,
        _: BackupRequest,
    ) -> Result<BoxStream<'static, Result<BackupResponse>>> {
        Ok(backup(self.log.clone()))
    }

    pub async fn purge(&self, _: &Caller, request: PurgeRequest) -> Result<PurgeResponse> {
        self.purger.purge(request.stream.parse()?).await
    }

    pub fn register_metrics(&self, registry: &mut Registry) {
        self.metrics.register(registry);
        self.dispatcher.register_metrics(registry);
        let SampledMetrics { shards, search_lag } = &self.sampled;
        registry.register("shards", "Shards of a shared store that this node owns", shards.clone());
        registry.register("search_lag_commits", "Commits that search has yet to index", search_lag.clone());
    }

    /// To be called before the metrics are read.
    pub fn sample_metrics(&self) {
        let this_node =
            self.cluster.describe().and_then(|cluster| cluster.nodes.into_iter().find(|node| node.answered));
        self.sampled.shards.set(this_node.map_or(0, |node| node.shards.len() as i64));
        let lag = self.log.position().borrow().saturating_sub(self.index.position());
        self.sampled.search_lag.set(lag as i64);
    }
}
