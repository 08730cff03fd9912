//! Waking unloaded actors when they are due, and periodic housekeeping.

use std::{sync::Arc, time::Duration};

use runstead_domain::{Caller, schedule};
use runstead_engine::{
    Cluster, clock,
    error::{report, stored},
    now,
};
use runstead_proto::{Result, StreamName, time::Micros, v1::ListSchedulesRequest};
use runstead_store::Log;
use runstead_views::{Index, Listings};
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use crate::{kinds::Kinds, servers::Servers};

const DUE_PER_READ: usize = 512;
/// The due times are read at least this often, since the clock can jump and a failed load needs a retry.
const LONGEST_SLEEP_MICROS: Micros = 30_000_000;
const PAUSE_AFTER_FAILURE_MICROS: Micros = 1_000_000;
const SHORTEST_SLEEP: Duration = Duration::from_millis(50);
const CLOCK_CHECK_EVERY: Duration = Duration::from_secs(30);
const SWEEP_EVERY: Duration = Duration::from_secs(600);
/// How far back a feed's cursor stays valid.
const JOURNAL_COMMITS: u64 = 100_000;

/// Wakes each unloaded actor of this node when the log's index of due times says so.
pub struct Scheduler {
    pub log: Arc<dyn Log>,
    pub cluster: Cluster,
    pub kinds: Kinds,
    pub listings: Listings,
    /// Notified when an actor that has a deadline unloads.
    pub due_changed: Arc<Notify>,
}

impl Scheduler {
    pub async fn run(self) {
        tokio::join!(self.wake_due_actors(), self.wake_stranded_schedules());
    }

    async fn wake_due_actors(&self) {
        loop {
            let sleep_micros = match self.wake_those_due().await {
                Ok(Some(next_due)) => (next_due - now()).clamp(0, LONGEST_SLEEP_MICROS),
                Ok(None) => LONGEST_SLEEP_MICROS,
                Err(error) => {
                    report("the due index cannot be read", &error);
                    PAUSE_AFTER_FAILURE_MICROS
                }
            };
            let changed = async {
                self.due_changed.notified().await;
                sleep(SHORTEST_SLEEP).await;
            };
            timeout(Duration::from_micros(sleep_micros as u64), changed).await.ok();
        }
    }

    /// Wakes the actors that are due now, and returns the next due time.
    async fn wake_those_due(&self) -> Result<Option<Micros>> {
        let mut after = None;
        loop {
            let page = self.log.due(after.take(), DUE_PER_READ).await.map_err(stored)?;
            if page.is_empty() {
                return Ok(None);
            }
            for (due, name) in page {
                if due > now() {
                    return Ok(Some(due));
                }
                let stream: StreamName = name.parse()?;
                let actors = self.kinds.of(stream.kind());
                if self.cluster.owns(&name) && !actors.is_loaded(&stream) {
                    actors.wake(&stream);
                }
                after = Some((due, name));
            }
        }
    }

    /// A schedule that last fired by a clock that was far ahead has its next slot far ahead too, and the
    /// due index would not wake it before then. So they are checked at the start, and after each correction.
    async fn wake_stranded_schedules(&self) {
        let mut checked_for = None;
        loop {
            let correction_count = Some(clock::correction_count());
            if checked_for != correction_count {
                match self.wake_those_stranded().await {
                    Ok(()) => checked_for = correction_count,
                    Err(error) => report("the schedules cannot be checked against the clock", &error),
                }
            }
            sleep(CLOCK_CHECK_EVERY).await;
        }
    }

    async fn wake_those_stranded(&self) -> Result<()> {
        let mut request = ListSchedulesRequest::default();
        loop {
            let page = self.listings.list_schedules(&Caller::system(), request.clone()).await?;
            for listed in page.schedules {
                if schedule::is_stranded(&listed, now()) {
                    self.kinds
                        .schedules
                        .run_own(&StreamName::schedule(&listed.id)?, schedule::Command::Wake)
                        .await?;
                }
            }
            if page.next_page_token.is_empty() {
                return Ok(());
            }
            request.page_token = page.next_page_token;
        }
    }
}

/// Removes old receipts, the old part of the journal, and secrets that nothing refers to.
pub struct Sweeper {
    pub log: Arc<dyn Log>,
    pub cluster: Cluster,
    pub listings: Listings,
    pub index: Arc<Index>,
    pub servers: Arc<Servers>,
}

impl Sweeper {
    pub async fn run(self) {
        loop {
            // Only the node that writes the listings does the housekeeping, for the whole cluster.
            self.cluster.until_owned(Listings::STREAM).await;
            let in_every_view = self.listings.position().min(self.index.position());
            if let Err(error) = self.log.sweep(now(), in_every_view.saturating_sub(JOURNAL_COMMITS)).await {
                tracing::warn!(%error, "housekeeping failed");
            }
            if let Err(error) = self.servers.sweep_vault().await {
                tracing::warn!(%error, "the vault was not swept");
            }
            sleep(SWEEP_EVERY).await;
        }
    }
}
