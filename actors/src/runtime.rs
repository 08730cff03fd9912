//! Wiring: it makes each part, gives it the handles that it uses, and starts what runs by itself.

use std::{path::PathBuf, sync::Arc, time::Duration};

use runstead_engine::{Actors, At, Engine, EngineOptions, cluster::Peers, machine, now};
use runstead_proto::{Result, time::timestamp, v1::Confinement};
use runstead_store::{Log, Position, Vault};
use runstead_views::{CurrentSettings, Inbox, Index, Indexer, ListingWriter, Listings, Search, States};
use tokio::sync::watch;

use crate::{
    access::Authorizer,
    admin::{AdminService, NodeFacts, Purger, SampledMetrics},
    blobs::BlobService,
    boards::{BoardService, Boards},
    cluster::{ChangeFollower, NodeService},
    connections::ConnectionService,
    delivery::Deliverer,
    dispatch::{Dispatcher, WorkerService},
    hooks::{
        BoardHooks, ConnectionHooks, ScheduleHooks, ServerHooks, SessionHooks, SettingsHooks, WorkflowHooks,
    },
    inbox::InboxService,
    kinds::Kinds,
    log_tail::LogTail,
    operations::Operations,
    origins::Origins,
    run_token::Signer,
    scheduler::{Scheduler, Sweeper},
    schedules::{Actions, ScheduleService},
    servers::{Apps, Attempts, Connections, Launcher, Logins, Secrets, Servers, ToolService},
    sessions::SessionService,
    settings::SettingsService,
    streams::{PageReader, StreamService},
    tasks::TaskService,
    webhook::{Announcements, Announcer, Webhook},
    workflows::{Graphs, LibraryService, WorkflowService},
};

pub struct Options {
    /// Where the search index lives. It is rebuilt if lost. `None` keeps it in memory.
    pub index_folder: Option<PathBuf>,
    /// How long an actor with nothing to do stays in memory.
    pub idle_after: Duration,
    /// Encrypts the vault and signs run tokens. It must outlast a restart, and stay out of the log.
    pub secret_key: [u8; 32],
    /// Where inbox items and finished workflows are announced.
    pub webhook: Option<Webhook>,
    /// Where a browser reaches the gateway's callback for logins.
    pub callback_url: String,
    pub launcher: Launcher,
    /// What the launcher confines with.
    pub confinement: Confinement,
    /// The data folder and the secret files, for workers on this machine to hide from their commands.
    pub private_paths: Vec<String>,
    pub log_tail: LogTail,
    /// Needed if the log is shared.
    pub peers: Option<Arc<dyn Peers>>,
}

/// Every service of one log. The gateway's generated code finds a gRPC service's struct by its name.
pub struct Runtime {
    pub admin: AdminService,
    pub blob: BlobService,
    pub board: BoardService,
    pub connection: ConnectionService,
    pub inbox: InboxService,
    pub library: LibraryService,
    pub schedule: ScheduleService,
    pub search: Search,
    pub session: SessionService,
    pub settings: SettingsService,
    pub stream: StreamService,
    pub task: TaskService,
    pub tool: ToolService,
    pub worker: WorkerService,
    pub workflow: WorkflowService,

    pub authorizer: Authorizer,
    /// It answers the other nodes of a shared log.
    pub node: NodeService,
    pub(crate) parts: Parts,
    /// The engine uses the hooks for as long as these are kept.
    _hooks: Vec<Arc<dyn Send + Sync>>,
}

/// What several services are made of. No service is given the whole.
pub(crate) struct Parts {
    pub engine: Arc<Engine>,
    pub kinds: Kinds,
    pub listings: Listings,
    log: Arc<dyn Log>,
    index: Arc<Index>,
    settings: SettingsService,
    current_settings: CurrentSettings,
    signer: Signer,
    boards: Boards,
    dispatcher: Arc<Dispatcher>,
    servers: Arc<Servers>,
}

impl Runtime {
    pub async fn start(log: Arc<dyn Log>, options: Options) -> Result<Arc<Self>> {
        let position = *log.position().borrow();
        let parts =
            Parts::new(log, options.idle_after, options.peers, options.secret_key, options.launcher).await?;
        let node = NodeFacts {
            started_at: timestamp(now()),
            confinement: options.confinement,
            log_tail: options.log_tail,
        };
        let worker = parts.worker(options.private_paths);
        let runtime = Self {
            admin: parts.admin(node),
            blob: BlobService::new(
                parts.log.clone(),
                parts.kinds.clone(),
                parts.boards.clone(),
                parts.current_settings.clone(),
            ),
            board: BoardService { boards: parts.boards.clone(), listings: parts.listings.clone() },
            connection: parts.connection(),
            inbox: InboxService {
                view: parts.inbox(),
                kinds: parts.kinds.clone(),
                boards: parts.boards.clone(),
            },
            library: parts.library(),
            schedule: parts.schedule(),
            search: parts.search(),
            session: parts.session(),
            settings: parts.settings.clone(),
            stream: parts.stream(worker.clone()),
            task: parts.task(),
            tool: parts.tool(),
            worker,
            workflow: parts.workflow(),
            authorizer: parts.authorizer(),
            node: parts.node(),
            _hooks: parts.set_hooks(options.callback_url),
            parts,
        };
        if let Err(error) = runtime.parts.start_tasks(position, options.webhook, options.index_folder).await {
            runtime.stop().await;
            return Err(error);
        }
        Ok(Arc::new(runtime))
    }

    /// Ends every actor and background task. All that was acknowledged is durable already.
    pub async fn stop(&self) {
        self.parts.engine.stop().await;
        self.parts.servers.connections.close_all();
    }
}

impl Parts {
    async fn new(
        log: Arc<dyn Log>,
        idle_after: Duration,
        peers: Option<Arc<dyn Peers>>,
        secret_key: [u8; 32],
        launcher: Launcher,
    ) -> Result<Self> {
        let in_force = watch::Sender::new(At::default());
        let current_settings = CurrentSettings(in_force.subscribe());
        let for_cluster = current_settings.clone();
        let settings_seq = Box::new(move || for_cluster.seq());
        let engine = Engine::start(log.clone(), EngineOptions { idle_after, peers, settings_seq }).await?;
        let Engine { cluster, tasks, .. } = &*engine;
        let kinds = Kinds {
            sessions: Actors::new(&engine, in_force.subscribe()),
            boards: Actors::new(&engine, in_force.subscribe()),
            workflows: Actors::new(&engine, in_force.subscribe()),
            schedules: Actors::new(&engine, in_force.subscribe()),
            connections: Actors::new(&engine, in_force.subscribe()),
            servers: Actors::new(&engine, in_force.subscribe()),
            settings: Actors::new(&engine, in_force.subscribe()),
        };
        let signer = Signer::new(&secret_key, log.id());
        let boards = Boards { actors: kinds.boards.clone(), log: log.clone() };
        let servers = Servers {
            actors: kinds.servers.clone(),
            log: log.clone(),
            secrets: Secrets(Arc::new(Vault::new(log.clone(), secret_key))),
            settings: current_settings.clone(),
            cluster: cluster.clone(),
            tasks: tasks.clone(),
            launcher,
            connections: Connections::default(),
        };
        Ok(Self {
            listings: Listings::new(log.clone(), current_settings.clone()),
            index: Arc::new(Index::new(log.clone())),
            settings: SettingsService {
                actors: kinds.settings.clone(),
                in_force,
                cluster: cluster.clone(),
                log: log.clone(),
            },
            dispatcher: Dispatcher::new(
                boards.clone(),
                signer.clone(),
                current_settings.clone(),
                cluster.clone(),
                tasks.clone(),
            ),
            servers: Arc::new(servers),
            engine,
            kinds,
            log,
            current_settings,
            signer,
            boards,
        })
    }

    fn set_hooks(&self, callback_url: String) -> Vec<Arc<dyn Send + Sync>> {
        let kinds = &self.kinds;
        let deliverer = Deliverer {
            log: self.log.clone(),
            sessions: kinds.sessions.clone(),
            boards: kinds.boards.clone(),
            workflows: kinds.workflows.clone(),
        };
        let attempts =
            Attempts { servers: self.servers.clone(), operations: self.operations(), callback_url };
        let session_hooks = SessionHooks {
            log: self.log.clone(),
            sessions: kinds.sessions.reader(),
            boards: kinds.boards.clone(),
            connections: kinds.connections.clone(),
            settings: self.settings.clone(),
            listings: self.listings.clone(),
            index: self.index.clone(),
        };
        vec![
            kinds.sessions.set_hooks(session_hooks),
            kinds
                .boards
                .set_hooks(BoardHooks { deliverer: deliverer.clone(), dispatcher: self.dispatcher.clone() }),
            kinds.workflows.set_hooks(WorkflowHooks { deliverer: deliverer.clone() }),
            kinds.schedules.set_hooks(ScheduleHooks { deliverer, actions: self.actions() }),
            kinds.connections.set_hooks(ConnectionHooks { attempts: attempts.clone(), apps: self.apps() }),
            kinds.servers.set_hooks(ServerHooks { attempts }),
            kinds.settings.set_hooks(SettingsHooks),
        ]
    }

    /// `position` is where the journal ended before anything was read.
    async fn start_tasks(
        &self,
        position: Position,
        webhook: Option<Webhook>,
        index_folder: Option<PathBuf>,
    ) -> Result<()> {
        let tasks = &self.engine.tasks;
        self.settings.refresh().await?;
        self.announcer().start(webhook, tasks).await?;
        // Search has threads of its own, and no rule depends on it.
        if !machine::is_simulated() {
            self.indexer(index_folder).start()?;
        }
        tasks.spawn(self.settings.clone().follow());
        tasks.spawn(self.change_follower().run(position));
        tasks.spawn(self.listing_writer().run());
        tasks.spawn(self.scheduler().run());
        tasks.spawn(self.sweeper().run());
        Ok(())
    }

    fn admin(&self, node: NodeFacts) -> AdminService {
        AdminService {
            log: self.log.clone(),
            cluster: self.engine.cluster.clone(),
            settings: self.current_settings.clone(),
            sessions: self.kinds.sessions.clone(),
            listings: self.listings.clone(),
            index: self.index.clone(),
            dispatcher: self.dispatcher.clone(),
            purger: self.purger(),
            node,
            metrics: self.engine.metrics.clone(),
            sampled: SampledMetrics::default(),
        }
    }

    fn connection(&self) -> ConnectionService {
        ConnectionService {
            operations: self.operations(),
            sessions: self.kinds.sessions.clone(),
            servers: self.kinds.servers.reader(),
            logins: Logins { servers: self.servers.clone(), operations: self.operations() },
            secrets: self.servers.secrets.clone(),
            settings: self.current_settings.clone(),
            log: self.log.clone(),
            cluster: self.engine.cluster.clone(),
            hub: self.engine.hub.clone(),
        }
    }

    fn library(&self) -> LibraryService {
        LibraryService {
            graphs: self.graphs(),
            settings: self.settings.clone(),
            workflows: self.kinds.workflows.reader(),
        }
    }

    fn schedule(&self) -> ScheduleService {
        ScheduleService {
            actors: self.kinds.schedules.clone(),
            actions: self.actions(),
            origins: self.origins(),
            listings: self.listings.clone(),
        }
    }

    fn search(&self) -> Search {
        Search {
            log: self.log.clone(),
            sessions: self.kinds.sessions.reader(),
            listings: self.listings.clone(),
            index: self.index.clone(),
        }
    }

    fn session(&self) -> SessionService {
        SessionService {
            actors: self.kinds.sessions.clone(),
            listings: self.listings.clone(),
            log: self.log.clone(),
        }
    }

    fn stream(&self, workers: WorkerService) -> StreamService {
        let pages = PageReader {
            listings: self.listings.clone(),
            inbox: self.inbox(),
            boards: self.boards.clone(),
            workers,
            tools: self.tool(),
        };
        StreamService { log: self.log.clone(), kinds: self.kinds.clone(), pages }
    }

    fn tool(&self) -> ToolService {
        ToolService {
            servers: self.servers.clone(),
            settings: self.settings.clone(),
            sessions: self.session(),
        }
    }

    fn task(&self) -> TaskService {
        TaskService {
            boards: self.boards.clone(),
            origins: self.origins(),
            dispatcher: self.dispatcher.clone(),
            signer: self.signer.clone(),
        }
    }

    fn worker(&self, private_paths: Vec<String>) -> WorkerService {
        WorkerService {
            dispatcher: self.dispatcher.clone(),
            sessions: self.kinds.sessions.clone(),
            private_paths,
        }
    }

    fn workflow(&self) -> WorkflowService {
        WorkflowService {
            actors: self.kinds.workflows.clone(),
            log: self.log.clone(),
            graphs: self.graphs(),
            origins: self.origins(),
            listings: self.listings.clone(),
            boards: self.boards.clone(),
            dispatcher: self.dispatcher.clone(),
        }
    }

    fn authorizer(&self) -> Authorizer {
        Authorizer {
            boards: self.boards.clone(),
            signer: self.signer.clone(),
            cluster: self.engine.cluster.clone(),
        }
    }

    fn node(&self) -> NodeService {
        NodeService {
            cluster: self.engine.cluster.clone(),
            hub: self.engine.hub.clone(),
            kinds: self.kinds.clone(),
            settings: self.settings.clone(),
            listings: self.listings.clone(),
            purger: self.purger(),
            dispatcher: self.dispatcher.clone(),
            servers: self.servers.clone(),
            apps: self.apps(),
        }
    }

    fn actions(&self) -> Actions {
        Actions {
            log: self.log.clone(),
            settings: self.current_settings.clone(),
            boards: self.boards.clone(),
            workflows: self.kinds.workflows.clone(),
            graphs: self.graphs(),
        }
    }

    fn apps(&self) -> Apps {
        Apps { servers: self.servers.clone(), operations: self.operations() }
    }

    fn graphs(&self) -> Graphs {
        Graphs { log: self.log.clone(), settings: self.current_settings.clone() }
    }

    fn inbox(&self) -> Inbox {
        Inbox { listings: self.listings.clone(), boards: self.kinds.boards.reader() }
    }

    fn operations(&self) -> Operations {
        Operations { actors: self.kinds.connections.clone() }
    }

    fn origins(&self) -> Origins {
        Origins {
            sessions: self.kinds.sessions.reader(),
            boards: self.boards.clone(),
            settings: self.current_settings.clone(),
        }
    }

    fn purger(&self) -> Purger {
        Purger {
            log: self.log.clone(),
            cluster: self.engine.cluster.clone(),
            tasks: self.engine.tasks.clone(),
            kinds: self.kinds.clone(),
            listings: self.listings.clone(),
            index: self.index.clone(),
        }
    }

    fn announcer(&self) -> Announcer {
        Announcer {
            log: self.log.clone(),
            cluster: self.engine.cluster.clone(),
            announcements: Announcements {
                sessions: self.kinds.sessions.reader(),
                boards: self.kinds.boards.reader(),
                workflows: self.kinds.workflows.reader(),
            },
        }
    }

    fn change_follower(&self) -> ChangeFollower {
        ChangeFollower {
            log: self.log.clone(),
            hub: self.engine.hub.clone(),
            kinds: self.kinds.clone(),
            dispatcher: self.dispatcher.clone(),
            servers: self.servers.clone(),
            due_changed: self.engine.due_changed.clone(),
            idle_after: self.engine.idle_after,
        }
    }

    fn indexer(&self, folder: Option<PathBuf>) -> Indexer {
        Indexer {
            index: self.index.clone(),
            sessions: self.kinds.sessions.reader(),
            tasks: self.engine.tasks.clone(),
            folder,
        }
    }

    fn listing_writer(&self) -> ListingWriter {
        ListingWriter {
            listings: self.listings.clone(),
            states: States {
                sessions: self.kinds.sessions.reader(),
                boards: self.kinds.boards.reader(),
                workflows: self.kinds.workflows.reader(),
                schedules: self.kinds.schedules.reader(),
                connections: self.kinds.connections.reader(),
            },
            cluster: self.engine.cluster.clone(),
        }
    }

    fn scheduler(&self) -> Scheduler {
        Scheduler {
            log: self.log.clone(),
            cluster: self.engine.cluster.clone(),
            kinds: self.kinds.clone(),
            listings: self.listings.clone(),
            due_changed: self.engine.due_changed.clone(),
        }
    }

    fn sweeper(&self) -> Sweeper {
        Sweeper {
            log: self.log.clone(),
            cluster: self.engine.cluster.clone(),
            listings: self.listings.clone(),
            index: self.index.clone(),
            servers: self.servers.clone(),
        }
    }
}
