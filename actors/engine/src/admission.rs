//! The bound on the commands that are queued or committing. Actors' mailboxes have none of their own.

use std::{sync::Arc, time::Duration};

use runstead_proto::{
    Result,
    limits::{KIB, MIB},
    v1::{Error, Reason},
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::error::stopping;

const ADMITTED_BYTES: usize = 256 * MIB;
/// What a command costs beyond its own size.
const COMMAND_OVERHEAD_BYTES: usize = 2 * KIB;
const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// A budget of bytes. Each batch of commands holds its share until it has been answered.
pub struct Admission(Arc<Semaphore>);

impl Default for Admission {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(ADMITTED_BYTES)))
    }
}

impl Admission {
    /// Waits for room for this many commands, of this size in all.
    pub async fn admit(&self, command_count: usize, size_bytes: usize) -> Result<OwnedSemaphorePermit> {
        let cost = (size_bytes + command_count * COMMAND_OVERHEAD_BYTES).min(ADMITTED_BYTES) as u32;
        if let Ok(permit) = self.0.clone().try_acquire_many_owned(cost) {
            return Ok(permit);
        }
        match tokio::time::timeout(LONGEST_WAIT, self.0.clone().acquire_many_owned(cost)).await {
            Ok(permit) => permit.map_err(|_| stopping()),
            Err(_) => Err(Error::new(
                Reason::Overloaded,
                "the gateway has too many commands waiting; try again shortly",
            )),
        }
    }

    pub fn close(&self) {
        self.0.close();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_command_is_refused_while_others_take_all_the_room() {
        let admission = Admission::default();
        let everything = admission.admit(1, usize::MAX / 2).await.unwrap();
        assert_eq!(admission.admit(1, 0).await.unwrap_err().reason(), Reason::Overloaded);
        drop(everything);
        assert!(admission.admit(1, 0).await.is_ok());
    }
}
