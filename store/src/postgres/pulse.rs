//! Whether the threads that serve still run. A node that hangs must not keep its lease.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::{Result, StoreError};

const BEAT_EVERY: Duration = Duration::from_secs(1);
/// Far longer than any step should take.
const HUNG_AFTER: Duration = Duration::from_secs(20);

pub struct Pulse(Arc<Mutex<Instant>>);

impl Pulse {
    pub fn of_this_runtime() -> Self {
        let last_beat = Arc::new(Mutex::new(Instant::now()));
        let watched = Arc::downgrade(&last_beat);
        tokio::spawn(async move {
            while watched.upgrade().map(|last_beat| *last_beat.lock() = Instant::now()).is_some() {
                tokio::time::sleep(BEAT_EVERY).await;
            }
        });
        Self(last_beat)
    }

    pub fn require_beating(&self) -> Result<()> {
        if self.0.lock().elapsed() < HUNG_AFTER {
            return Ok(());
        }
        let seconds = HUNG_AFTER.as_secs();
        Err(StoreError::Away(format!(
            "this node has stood still for {seconds} seconds, and lets its lease go"
        )))
    }
}
