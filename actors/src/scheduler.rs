//! Waking unloaded actors when they are due, and periodic housekeeping.

use std::time::Duration;

use runstead_domain::{
    Caller,
    schedule::{self, ScheduleState},
};
use runstead_proto::{Result, StreamName, time::Micros, v1::ListSchedulesRequest};

use crate::{
    Hosted, Runtime,
    actor::Mail,
    clock,
    effects::with_kind,
    error::{report, stored},
    now,
    projection::Catalog,
};

const PAGE: usize = 512;
/// The wall clock can jump, and an actor that failed to load deserves another try.
const LONGEST_SLEEP_MICROS: Micros = 30_000_000;
const PAUSE_AFTER_FAILURE_MICROS: Micros = 1_000_000;
const SHORTEST_SLEEP: Duration = Duration::from_millis(50);
const CLOCK_CHECK_EVERY: Duration = Duration::from_secs(30);
const SWEEP_EVERY: Duration = Duration::from_secs(600);
/// How far back a feed's cursor stays valid.
const JOURNAL_COMMITS: u64 = 100_000;

pub async fn wake_due_actors(runtime: Runtime) {
    loop {
        let next_due = wake_those_due(&runtime).await.unwrap_or_else(|error| {
            report("the due index cannot be read", &error);
            Some(now() + PAUSE_AFTER_FAILURE_MICROS)
        });
        let sleep_micros =
            next_due.map_or(LONGEST_SLEEP_MICROS, |due| (due - now()).clamp(0, LONGEST_SLEEP_MICROS));
        let changed = async {
            runtime.due_changed.notified().await;
            tokio::time::sleep(SHORTEST_SLEEP).await;
        };
        drop(tokio::time::timeout(Duration::from_micros(sleep_micros as u64), changed).await);
    }
}

/// Gives the first time that is still to come.
async fn wake_those_due(runtime: &Runtime) -> Result<Option<Micros>> {
    let mut after = None;
    loop {
        let page = runtime.log.due(after.take(), PAGE).await.map_err(stored)?;
        for (due, name) in page {
            if due > now() {
                return Ok(Some(due));
            }
            let stream: StreamName = name.parse()?;
            with_kind!(stream, K => if runtime.owns(&name) && !K::registry(runtime).is_loaded(&stream) {
                K::registry(runtime).send(runtime, &stream, Mail::Wake);
            });
            after = Some((due, name));
        }
        if after.is_none() {
            return Ok(None);
        }
    }
}

/// The due index would wake such a schedule only when its slot came, which may be a year off.
pub async fn rescue_stranded_schedules(runtime: Runtime) {
    let mut checked_at = None;
    loop {
        let correction_count = Some(clock::correction_count());
        if checked_at != correction_count {
            match wake_stranded(&runtime).await {
                Ok(()) => checked_at = correction_count,
                Err(error) => report("the schedules cannot be checked against the clock", &error),
            }
        }
        tokio::time::sleep(CLOCK_CHECK_EVERY).await;
    }
}

async fn wake_stranded(runtime: &Runtime) -> Result<()> {
    let mut request = ListSchedulesRequest::default();
    loop {
        let page = runtime.list_schedules(&Caller::system(), request.clone()).await?;
        for stranded in page.schedules.iter().filter(|own| schedule::is_stranded(own, now())) {
            runtime
                .order::<ScheduleState>(&StreamName::schedule(&stranded.id)?, schedule::Command::Wake)
                .await?;
        }
        if page.next_page_token.is_empty() {
            return Ok(());
        }
        request.page_token = page.next_page_token;
    }
}

pub async fn sweep_periodically(runtime: Runtime) {
    loop {
        // One node sweeps for all.
        runtime.tenure(Catalog::STREAM).await;
        let projected = runtime.catalog.position().min(runtime.index.position());
        if let Err(error) = runtime.log.sweep(now(), projected.saturating_sub(JOURNAL_COMMITS)).await {
            tracing::warn!(%error, "housekeeping failed");
        }
        if let Err(error) = runtime.sweep_vault().await {
            tracing::warn!(%error, "the vault was not swept");
        }
        tokio::time::sleep(SWEEP_EVERY).await;
    }
}
