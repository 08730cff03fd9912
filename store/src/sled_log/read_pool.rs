//! A small, fixed pool of threads that read from sled.
//!
//! Each thread that has used sled delays the freeing of pages that were evicted from its cache. tokio's pool
//! for blocking calls grows to hundreds of threads under a burst, which would cost hundreds of megabytes.

use std::{num::NonZero, sync::Arc, thread};

use crossbeam_channel::Sender;
use tokio::sync::oneshot;

use super::{Shared, folder::catch_sled_panic};
use crate::{Result, StoreError};

/// The pool has this many threads even on fewer cores, so that a read which waits for the disk does not hold
/// up the others.
const FEWEST_THREADS: usize = 4;

/// The queue needs no bound, because it has one job for each caller that waits. The threads end when the pool
/// is dropped.
pub struct ReadPool(Sender<Box<dyn FnOnce() + Send>>);

impl ReadPool {
    pub fn start() -> Result<Self> {
        let (reads, queue) = crossbeam_channel::unbounded::<Box<dyn FnOnce() + Send>>();
        let thread_count = thread::available_parallelism().map_or(0, NonZero::get).max(FEWEST_THREADS);
        for _ in 0..thread_count {
            let queue = queue.clone();
            thread::Builder::new().name("log-reader".to_owned()).spawn(move || {
                for read in queue {
                    read();
                }
            })?;
        }
        Ok(Self(reads))
    }

    pub async fn run<T: Send + 'static>(
        &self,
        shared: &Arc<Shared>,
        read: impl FnOnce(&Shared) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        // The job holds a weak reference, so that a read which nobody awaits does not keep the folder locked.
        let shared = Arc::downgrade(shared);
        let (sender, receiver) = oneshot::channel();
        let job = move || {
            let Some(shared) = shared.upgrade() else { return };
            if sender.is_closed() {
                return;
            }
            let outcome = catch_sled_panic(|| read(&shared));
            // The reference goes before the answer does, since the caller may then close and reopen the
            // store.
            drop(shared);
            // The caller may have stopped waiting.
            let _ = sender.send(outcome);
        };
        self.0.send(Box::new(job)).map_err(|_| StoreError::Closed)?;
        receiver.await.map_err(|_| StoreError::Closed)?
    }
}
