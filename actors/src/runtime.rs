use std::{ops::Deref, path::PathBuf, sync::Arc, time::Duration};

use actix::System;
use runstead_domain::{
    Caller,
    board::BoardState,
    connection::ConnectionState,
    schedule::ScheduleState,
    server::ServerState,
    session::SessionState,
    settings::{self, Settings},
    workflow::WorkflowState,
};
use runstead_proto::{
    Command, Result, StreamName,
    limits::{KIB, MIB},
    time::Micros,
    v1::{Confinement, Error, Load, PreviewConfigRequest, PreviewConfigResponse, Reason, Receipt},
};
use runstead_store::{Log, Tenure, Vault};
use tokio::sync::{Notify, OnceCell, OwnedSemaphorePermit, Semaphore, watch};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    At, Hosted, Identity, Peers, Pending, Producer, Reply, Request, Webhook,
    actor::Mail,
    cluster::{self, Errand},
    cursor,
    dispatch::Roster,
    error::{report, stopping, stored},
    hub::Hub,
    machine,
    metrics::Metrics,
    projection::{Catalog, Index},
    registry::{Batch, Registry},
    run_token::Signer,
    scheduler,
    servers::{Launcher, Stations},
};

/// Commands that may be queued or committing at once.
const ADMITTED_BYTES: usize = 256 * MIB;
/// What a command costs beyond its own size.
const COMMAND_OVERHEAD_BYTES: usize = 2 * KIB;
const ADMISSION_WAIT: Duration = Duration::from_secs(5);

pub struct Options {
    /// Where the search index lives. It is rebuilt if lost. `None` keeps it in memory.
    pub index_folder: Option<PathBuf>,
    /// How long an actor with nothing to do stays in memory.
    pub idle_after: Duration,
    /// Encrypts the vault and signs run tokens. It must outlast a restart, and stay out of the log.
    pub secret_key: [u8; 32],
    /// Where inbox items and finished workflow runs are announced.
    pub webhook: Option<Webhook>,
    /// Where a browser reaches the gateway's callback for logins.
    pub callback_url: String,
    pub launcher: Launcher,
    /// What the launcher confines with.
    pub confinement: Confinement,
    /// The data folder and the secret files, for workers on this host to hide from their commands.
    pub private_paths: Vec<String>,
    /// Needed if the log is shared.
    pub peers: Option<Arc<dyn Peers>>,
}

/// Every actor of one log, and all that reads from it. Cheap to clone.
#[derive(Clone)]
pub struct Runtime(Arc<Shared>);

#[doc(hidden)]
pub struct Shared {
    pub(crate) log: Arc<dyn Log>,
    pub(crate) session_actors: Registry<SessionState>,
    pub(crate) settings_actors: Registry<Settings>,
    pub(crate) board_actors: Registry<BoardState>,
    pub(crate) workflow_actors: Registry<WorkflowState>,
    pub(crate) schedule_actors: Registry<ScheduleState>,
    pub(crate) connection_actors: Registry<ConnectionState>,
    pub(crate) server_actors: Registry<ServerState>,
    pub(crate) stations: Stations,
    pub(crate) vault: Vault,
    pub(crate) private_paths: Vec<String>,
    confinement: Confinement,
    pub(crate) roster: parking_lot::Mutex<Roster>,
    /// Set once every board has been shown to the roster.
    pub(crate) boards_observed: OnceCell<()>,
    pub(crate) peers: Option<Arc<dyn Peers>>,
    pub(crate) sole_tenure: Tenure,
    pub(crate) signer: Signer,
    pub(crate) hub: Hub,
    pub(crate) catalog: Catalog,
    pub(crate) index: Index,
    pub(crate) metrics: Metrics,
    pub(crate) idle_micros: Micros,
    /// An actor with a deadline has unloaded.
    pub(crate) due_changed: Notify,
    pub(crate) stopping: CancellationToken,
    pub(crate) tasks: TaskTracker,
    pub(crate) tokio: tokio::runtime::Handle,
    settings: watch::Sender<At<Settings>>,
    admission: Arc<Semaphore>,
    system: System,
}

impl Deref for Runtime {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Runtime {
    pub async fn start(log: Arc<dyn Log>, options: Options) -> Result<Self> {
        let (tasks, position) = (TaskTracker::new(), *log.position().borrow());
        let (system, arbiters) = machine::start_actix(&tasks).await?;
        let runtime = Self(Arc::new(Shared {
            session_actors: Registry::new(arbiters.clone()),
            board_actors: Registry::new(arbiters.clone()),
            workflow_actors: Registry::new(arbiters.clone()),
            schedule_actors: Registry::new(arbiters.clone()),
            connection_actors: Registry::new(arbiters.clone()),
            server_actors: Registry::new(arbiters.clone()),
            stations: Stations::new(options.callback_url, options.launcher),
            vault: Vault::new(log.clone(), options.secret_key),
            private_paths: options.private_paths,
            confinement: options.confinement,
            settings_actors: Registry::new(arbiters),
            roster: parking_lot::Mutex::default(),
            boards_observed: OnceCell::new(),
            signer: Signer::new(&options.secret_key, log.id()),
            peers: options.peers,
            sole_tenure: Tenure::default(),
            hub: Hub::default(),
            catalog: Catalog::new(log.clone()),
            index: Index::default(),
            metrics: Metrics::default(),
            idle_micros: options.idle_after.as_micros().try_into().unwrap_or(Micros::MAX / 2),
            due_changed: Notify::new(),
            stopping: CancellationToken::new(),
            tasks,
            tokio: tokio::runtime::Handle::current(),
            settings: watch::Sender::new(At::default()),
            admission: Arc::new(Semaphore::new(ADMITTED_BYTES)),
            system,
            log,
        }));
        let started = async {
            runtime.refresh_settings().await?;
            crate::webhook::start(&runtime, options.webhook).await?;
            // Search has threads of its own, and no rule depends on it.
            if machine::is_simulated() { Ok(()) } else { Index::start(&runtime, options.index_folder) }
        };
        if let Err(error) = started.await {
            runtime.stop().await;
            return Err(error);
        }
        runtime.spawn(runtime.clone().follow_settings());
        runtime.spawn(cluster::follow_others(runtime.clone(), position));
        runtime.spawn(Catalog::follow(runtime.clone()));
        runtime.spawn(scheduler::wake_due_actors(runtime.clone()));
        runtime.spawn(scheduler::rescue_stranded_schedules(runtime.clone()));
        runtime.spawn(scheduler::sweep_periodically(runtime.clone()));
        Ok(runtime)
    }

    /// Ends every actor and background task. All that was acknowledged is durable already.
    pub async fn stop(&self) {
        self.stopping.cancel();
        self.admission.close();
        self.system.stop();
        self.tasks.close();
        self.tasks.wait().await;
        self.stations.clear();
    }

    /// Runs a background task until it ends or the runtime stops.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn_on(self.stopping.clone().run_until_cancelled_owned(task), &self.tokio);
    }

    /// Waits for room for `command_count` commands of this size.
    pub(crate) async fn admit(
        &self,
        command_count: usize,
        size_bytes: usize,
    ) -> Result<OwnedSemaphorePermit> {
        let cost = (size_bytes + command_count * COMMAND_OVERHEAD_BYTES).min(ADMITTED_BYTES) as u32;
        if let Ok(permit) = self.admission.clone().try_acquire_many_owned(cost) {
            return Ok(permit);
        }
        match tokio::time::timeout(ADMISSION_WAIT, self.admission.clone().acquire_many_owned(cost)).await {
            Ok(permit) => permit.map_err(|_| stopping()),
            Err(_) => Err(Error::new(
                Reason::Overloaded,
                "the gateway has too many commands waiting; try again shortly",
            )),
        }
    }

    /// Queues commands for one stream, behind those queued before. It waits only for admission.
    pub async fn submit<K: Hosted>(
        &self,
        stream: &StreamName,
        caller: Arc<Caller>,
        producer: Option<Arc<Producer>>,
        requests: Vec<Request<K>>,
        size_bytes: usize,
    ) -> Result<Pending> {
        let admission = self.admit(requests.len(), size_bytes).await?;
        let (batch, pending) = Batch::new(caller, producer, requests, Some(admission));
        K::registry(self).send(self, stream, Mail::Commands(batch));
        Ok(pending)
    }

    /// Runs one command, of about this size, and waits until it is durable.
    pub async fn run<K: Hosted>(
        &self,
        stream: &StreamName,
        caller: Arc<Caller>,
        request: Request<K>,
        size_bytes: usize,
    ) -> Result<Reply> {
        let mut outcomes = self.submit(stream, caller, None, vec![request], size_bytes).await?.await?;
        outcomes.pop().unwrap_or_else(|| Err(stopping()))
    }

    /// Sends a command of Runstead's own. It needs no admission, since few are in flight at once.
    pub(crate) fn tell<K: Hosted>(&self, stream: &StreamName, request: Request<K>) -> Pending {
        let (batch, pending) = Batch::new(Arc::new(Caller::system()), None, vec![request], None);
        K::registry(self).send(self, stream, Mail::Commands(batch));
        pending
    }

    /// The same, waiting for its outcome.
    pub(crate) async fn order<K: Hosted>(&self, stream: &StreamName, command: K::Command) -> Result<Reply> {
        self.tell::<K>(stream, Request::plain(command)).await?.pop().unwrap_or_else(|| Err(stopping()))
    }

    pub fn response<C: Command>(&self, stream: &StreamName, reply: Reply) -> Result<C::Response> {
        let receipt = self.receipt(stream, &reply);
        reply.into_response::<C>(receipt)
    }

    /// Runs a client's command once, however often it is sent.
    pub async fn command<K: Hosted, C: Command>(
        &self,
        stream: &StreamName,
        caller: Arc<Caller>,
        mut command: C,
        order: impl FnOnce(C) -> K::Command,
    ) -> Result<C::Response> {
        let identity = Identity::unary(&caller, &mut command)?;
        let (size_bytes, expected_seq) = (command.encoded_len(), command.expected_seq());
        let request = Request::<K>::new(order(command), identity, expected_seq);
        self.response::<C>(stream, self.run(stream, caller, request, size_bytes).await?)
    }

    pub fn receipt(&self, stream: &StreamName, reply: &Reply) -> Receipt {
        let position = cursor::position(self.log.id(), reply.position);
        Receipt { stream: stream.to_string(), seq: reply.seq, repeat: reply.repeat, position }
    }

    /// The durable settings.
    pub fn settings(&self) -> Arc<Settings> {
        self.settings.borrow().state.clone()
    }

    pub fn watch_settings(&self) -> watch::Receiver<At<Settings>> {
        self.settings.subscribe()
    }

    pub(crate) fn settings_seq(&self) -> u64 {
        self.settings.borrow().seq
    }

    /// Runs a command on the settings. Its change is in force on return, on every node that answers.
    pub async fn change_settings(&self, caller: Arc<Caller>, request: Request<Settings>) -> Result<Reply> {
        let reply = self.run(&StreamName::settings(), caller, request, 0).await?;
        self.refresh_settings().await?;
        self.everywhere_else::<()>(|| Errand::TakeSettings).await;
        Ok(reply)
    }

    /// Makes sure of the default profile, and that the owner's token has this secret.
    pub async fn install_owner(&self, secret_sha256: String) -> Result<()> {
        self.order::<Settings>(&StreamName::settings(), settings::Command::InstallOwner { secret_sha256 })
            .await?;
        self.refresh_settings().await
    }

    /// Whether any token has or had this secret.
    pub async fn has_known_secret(&self, secret_sha256: &str) -> Result<bool> {
        let (stream, mut seq) = (StreamName::settings(), 0);
        loop {
            let records = self.log.read(stream.as_str(), seq, MIB).await.map_err(stored)?;
            let is_found =
                records.iter().any(|record| String::from_utf8_lossy(record).contains(secret_sha256));
            if is_found || records.is_empty() {
                return self.refresh_settings().await.map(|()| is_found);
            }
            seq += records.len() as u64;
        }
    }

    pub(crate) async fn refresh_settings(&self) -> Result<()> {
        let latest = self.latest::<Settings>(&StreamName::settings()).await?;
        self.settings.send_if_modified(|known| {
            let is_newer = latest.seq > known.seq;
            if is_newer {
                *known = latest;
            }
            is_newer
        });
        Ok(())
    }

    /// Covers a change whose caller left before it was in force.
    async fn follow_settings(self) {
        let mut live = self.hub.join(&StreamName::settings());
        loop {
            match self.refresh_settings().await {
                Ok(()) => drop(live.next().await),
                Err(error) => {
                    report("the settings cannot be read", &error);
                    drop(tokio::time::timeout(Duration::from_secs(1), live.next()).await);
                }
            }
        }
    }

    pub fn confinement(&self) -> Confinement {
        self.confinement.clone()
    }

    pub fn log_id(&self) -> String {
        let id = self.log.id();
        format!("{}.{:08x}", id.origin, id.incarnation)
    }

    /// Why writes are being refused, if they are.
    pub fn write_problem(&self) -> Option<Error> {
        self.log.write_problem().map(stored)
    }

    pub async fn preview_config(&self, request: PreviewConfigRequest) -> Result<PreviewConfigResponse> {
        let at = self.latest::<Settings>(&StreamName::settings()).await?;
        let [old_value, new_value] = at.state.preview(&request.key, request.value)?;
        Ok(PreviewConfigResponse { old_value, new_value, seq: at.seq })
    }

    pub async fn load(&self) -> Result<Load> {
        Ok(Load {
            session_count: self.catalog.session_count().await?,
            loaded_actor_count: self.metrics.loaded_actors.get().max(0) as u64,
            subscription_count: self.metrics.subscriptions.get().max(0) as u64,
            worker_count: self.workers().await.len() as u64,
        })
    }

    /// Updates the metrics that no event moves.
    pub fn sample_metrics(&self) {
        let own = self.cluster().into_iter().flat_map(|cluster| cluster.nodes).find(|node| node.answered);
        self.metrics.shards.set(own.map_or(0, |node| node.shards.len() as i64));
        self.metrics
            .search_lag
            .set(self.log.position().borrow().saturating_sub(self.index.position()) as i64);
    }

    pub fn register_metrics(&self, registry: &mut prometheus_client::registry::Registry) {
        self.metrics.register(registry);
    }
}
