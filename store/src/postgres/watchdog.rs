//! Detects that the threads which serve requests have hung.
//!
//! A node's lease is renewed on a thread of its own, which would go on even if the rest of the node stood
//! still. That thread asks the watchdog first, so that a hung node loses its shards to the others.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::{Result, StoreError};

const TICK_EVERY: Duration = Duration::from_secs(1);
/// Far longer than any task should run without yielding.
const HUNG_AFTER: Duration = Duration::from_secs(20);

pub struct Watchdog {
    last_tick: Arc<Mutex<Instant>>,
}

impl Watchdog {
    /// Starts a task on the caller's runtime that ticks until the watchdog is dropped.
    pub fn for_current_runtime() -> Self {
        let last_tick = Arc::new(Mutex::new(Instant::now()));
        let weak = Arc::downgrade(&last_tick);
        tokio::spawn(async move {
            loop {
                match weak.upgrade() {
                    Some(last_tick) => *last_tick.lock() = Instant::now(),
                    None => return,
                }
                tokio::time::sleep(TICK_EVERY).await;
            }
        });
        Self { last_tick }
    }

    /// Fails if the runtime has not run the ticking task for too long.
    pub fn check(&self) -> Result<()> {
        if self.last_tick.lock().elapsed() < HUNG_AFTER {
            return Ok(());
        }
        let seconds = HUNG_AFTER.as_secs();
        Err(StoreError::Unavailable(format!(
            "this node has stood still for {seconds} seconds, and lets its lease go"
        )))
    }
}
