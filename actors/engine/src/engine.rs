//! What the actors of every kind share.

use std::{sync::Arc, time::Duration};

use actix::{ArbiterHandle, System};
use runstead_proto::Result;
use runstead_store::Log;
use tokio::sync::Notify;

use crate::{
    Cluster, Hub, Metrics, Tasks,
    admission::Admission,
    cluster::{Peers, SettingsSeq},
    machine,
};

pub struct EngineOptions {
    /// How long an actor with nothing to do stays in memory.
    pub idle_after: Duration,
    /// Needed if the log is shared.
    pub peers: Option<Arc<dyn Peers>>,
    pub settings_seq: SettingsSeq,
}

/// The log, threads, background tasks and limits that all actors of one gateway share.
pub struct Engine {
    pub log: Arc<dyn Log>,
    pub hub: Hub,
    pub tasks: Tasks,
    pub cluster: Cluster,
    pub metrics: Metrics,
    pub idle_after: Duration,
    /// Notified when an actor that has a deadline unloads, so that the scheduler will wake it in time.
    pub due_changed: Arc<Notify>,
    pub(crate) admission: Admission,
    pub(crate) arbiters: Vec<ArbiterHandle>,
    system: System,
}

impl Engine {
    pub async fn start(log: Arc<dyn Log>, options: EngineOptions) -> Result<Arc<Self>> {
        let tasks = Tasks::new();
        let (system, arbiters) = machine::start_actix(&tasks).await?;
        let metrics = Metrics::default();
        let cluster =
            Cluster::new(log.clone(), options.peers, options.settings_seq, metrics.node_calls.clone());
        Ok(Arc::new(Self {
            log,
            hub: Hub::default(),
            tasks,
            cluster,
            metrics,
            idle_after: options.idle_after,
            due_changed: Arc::default(),
            admission: Admission::default(),
            arbiters,
            system,
        }))
    }

    /// Ends every actor and background task. All that was acknowledged is durable already.
    pub async fn stop(&self) {
        self.tasks.cancel();
        self.admission.close();
        self.system.stop();
        self.tasks.wait().await;
    }
}
