//! Background tasks, which all end when the engine stops.

use runstead_proto::Result;
use tokio::{runtime::Handle, sync::oneshot};
use tokio_util::{
    sync::CancellationToken,
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};

use crate::error::stopping;

/// Spawns and tracks background tasks. Cheap to clone.
#[derive(Clone)]
pub struct Tasks {
    stopping: CancellationToken,
    tracker: TaskTracker,
    tokio: Handle,
}

impl Tasks {
    pub(crate) fn new() -> Self {
        Self { stopping: CancellationToken::new(), tracker: TaskTracker::new(), tokio: Handle::current() }
    }

    /// Runs a task until it ends or the engine stops. It can be called from any thread.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tracker.spawn_on(self.stopping.clone().run_until_cancelled_owned(task), &self.tokio);
    }

    /// For work that must not be dropped half way because its caller has hung up.
    pub async fn run_to_end<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        self.spawn_for_outcome(work).await.unwrap_or_else(|_| Err(stopping()))
    }

    /// Runs async work for a plain thread, and blocks until it is done.
    pub fn block_on<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        if self.is_stopping() {
            return Err(stopping());
        }
        self.spawn_for_outcome(work).blocking_recv().unwrap_or_else(|_| Err(stopping()))
    }

    fn spawn_for_outcome<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> oneshot::Receiver<T> {
        let (sender, receiver) = oneshot::channel();
        self.spawn(async move {
            // Whoever asked may have left.
            sender.send(work.await).ok();
        });
        receiver
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.is_cancelled()
    }

    /// The engine's stop waits until the token is dropped. A plain thread holds one while it runs.
    pub fn token(&self) -> TaskTrackerToken {
        self.tracker.token()
    }

    pub(crate) fn cancel(&self) {
        self.stopping.cancel();
    }

    pub(crate) async fn wait(&self) {
        self.tracker.close();
        self.tracker.wait().await;
    }
}
