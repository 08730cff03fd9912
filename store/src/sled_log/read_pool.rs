//! The few threads that read from sled. Each thread that has used sled holds back pages that were
//! evicted, so tokio's pool, which grows to hundreds under a burst, would cost hundreds of megabytes.

use std::{num::NonZero, sync::Arc, thread};

use crossbeam_channel::Sender;
use tokio::sync::oneshot;

use super::{Shared, folder::unpanicking};
use crate::{Result, StoreError};

/// Even with fewer cores, so that a read which waits for the disk holds up no other.
const FEWEST_THREADS: usize = 4;

/// Its queue has one entry for each caller that waits. The threads end with it.
pub struct ReadPool(Sender<Box<dyn FnOnce() + Send>>);

impl ReadPool {
    pub fn start() -> Result<Self> {
        let (reads, queue) = crossbeam_channel::unbounded::<Box<dyn FnOnce() + Send>>();
        for _ in 0..thread::available_parallelism().map_or(0, NonZero::get).max(FEWEST_THREADS) {
            let queue = queue.clone();
            thread::Builder::new()
                .name("log-reader".to_owned())
                .spawn(move || queue.iter().for_each(|read| read()))?;
        }
        Ok(Self(reads))
    }

    pub async fn run<T: Send + 'static>(
        &self,
        shared: &Arc<Shared>,
        read: impl FnOnce(&Shared) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        // Weak, so that a read which nobody awaits does not keep the folder locked.
        let (shared, (sender, receiver)) = (Arc::downgrade(shared), oneshot::channel());
        let job = move || {
            let wanted = shared.upgrade().filter(|_| !sender.is_closed());
            let outcome = wanted.map(|shared| unpanicking(|| read(&shared)));
            drop(outcome.map(|outcome| sender.send(outcome)));
        };
        self.0.send(Box::new(job)).map_err(|_| StoreError::Closed)?;
        receiver.await.map_err(|_| StoreError::Closed)?
    }
}
