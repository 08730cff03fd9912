//! The actors of one kind, and the handle that reaches them.
//!
//! A client's command enters through `commands`. The `registry` finds or starts its stream's `actor`,
//! which decides it, or by `forwarding` sends it to the node that owns the stream. `state` and
//! `subscription` read, from the actor, a `mirror` or the log.

mod actor;
mod any;
mod batch;
mod commands;
mod effects;
mod forwarding;
mod hooks;
mod mirror;
mod registry;
mod state;
mod subscription;

use std::sync::{Arc, OnceLock, Weak};

use actor::Mail;
pub use any::AnyActors;
use batch::Batch;
pub use batch::Pending;
pub use commands::Resolved;
pub use forwarding::Forward;
pub use hooks::{Audience, Hooks};
use mirror::Mirrors;
use registry::Registry;
use runstead_domain::{Caller, Kind};
use runstead_proto::{Result, StreamName};
pub use state::{At, StateReader};
use tokio::sync::watch;

use crate::{Engine, Listener, Producer, Reply, Request};

/// The handle to every actor of the kind `K`, loaded or not. Cheap to clone.
#[derive(Clone)]
pub struct Actors<K: Kind>(Arc<Shared<K>>);

struct Shared<K: Kind> {
    engine: Arc<Engine>,
    /// What the rules are given in their context.
    settings: watch::Receiver<At<K::Settings>>,
    /// The hooks of one kind hold the handles of others, so a strong reference would never be freed.
    hooks: OnceLock<Weak<dyn Hooks<K>>>,
    registry: Registry<K>,
    mirrors: Mirrors<K>,
}

impl<K: Kind> Actors<K> {
    pub fn new(engine: &Arc<Engine>, settings: watch::Receiver<At<K::Settings>>) -> Self {
        Self(Arc::new(Shared {
            engine: engine.clone(),
            settings,
            hooks: OnceLock::new(),
            registry: Registry::default(),
            mirrors: Mirrors::default(),
        }))
    }

    /// Installs the kind's hooks, without which no actor starts. They are used while the returned value is
    /// kept.
    #[must_use]
    pub fn set_hooks(&self, hooks: impl Hooks<K>) -> Arc<dyn Send + Sync> {
        let hooks = Arc::new(hooks);
        self.0.hooks.get_or_init(|| Arc::downgrade(&hooks) as Weak<dyn Hooks<K>>);
        hooks
    }

    fn engine(&self) -> &Engine {
        &self.0.engine
    }

    /// `None` once the gateway is being taken down.
    fn hooks(&self) -> Option<Arc<dyn Hooks<K>>> {
        self.0.hooks.get()?.upgrade()
    }

    /// Queues commands for one stream, behind those queued before. It waits only for admission.
    pub async fn submit(
        &self,
        stream: &StreamName,
        caller: Arc<Caller>,
        producer: Option<Arc<Producer>>,
        requests: Vec<Request<K>>,
        size_bytes: usize,
    ) -> Result<Pending> {
        let admission = self.engine().admission.admit(requests.len(), size_bytes).await?;
        let (batch, pending) = Batch::new(caller, producer, requests, Some(admission));
        self.send(stream, Mail::Commands(batch));
        Ok(pending)
    }

    /// Runs one request, of about this size, and waits until it is durable.
    pub async fn run(
        &self,
        stream: &StreamName,
        caller: &Arc<Caller>,
        request: Request<K>,
        size_bytes: usize,
    ) -> Result<Reply> {
        self.submit(stream, caller.clone(), None, vec![request], size_bytes).await?.last().await
    }

    /// Queues commands of Runstead's own. They need no admission, since few are in flight at once.
    pub fn submit_own(&self, stream: &StreamName, requests: Vec<Request<K>>) -> Pending {
        let (batch, pending) = Batch::new(Arc::new(Caller::system()), None, requests, None);
        self.send(stream, Mail::Commands(batch));
        pending
    }

    /// Runs a command of Runstead's own, and waits until it is durable.
    pub async fn run_own(&self, stream: &StreamName, command: K::Command) -> Result<Reply> {
        self.submit_own(stream, vec![Request::plain(command)]).last().await
    }

    /// Sends a command of Runstead's own whose outcome nobody needs.
    pub fn tell(&self, stream: &StreamName, request: Request<K>) {
        self.submit_own(stream, vec![request]);
    }

    /// Hears of each commit to the stream from now on.
    pub fn listen(&self, stream: &StreamName) -> Listener {
        self.engine().hub.join(stream)
    }
}
