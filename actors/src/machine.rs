//! What the runtime takes from the machine: time, entropy and threads. A simulation stands in for all three.

use std::{sync::Arc, thread};

use actix::{Arbiter, ArbiterHandle, System};
use runstead_proto::{
    Result,
    time::Micros,
    v1::{Error, Reason},
};
use tokio::sync::oneshot;
use tokio_util::task::TaskTracker;

use crate::error::stopping;

/// The time, if this thread runs a simulation.
fn simulated_time() -> Option<Micros> {
    #[cfg(test)]
    return crate::simulation::now();
    #[cfg(not(test))]
    None
}

pub fn is_simulated() -> bool {
    simulated_time().is_some()
}

/// Only the edges read it; rules and the host are told the time.
pub fn now() -> Micros {
    simulated_time().unwrap_or_else(crate::clock::now)
}

pub fn entropy() -> u64 {
    #[cfg(test)]
    if is_simulated() {
        return crate::simulation::roll();
    }
    uuid::Uuid::now_v7().as_u128() as u64
}

pub async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    if is_simulated() { Ok(work()) } else { tokio::task::spawn_blocking(work).await.map_err(|_| stopping()) }
}

/// Runs `work` on this thread alone. A [`Runtime`](crate::Runtime) that it starts has its actors here too,
/// so that a command never changes threads on its way to the log.
pub fn block_on_with_actors<T>(tokio: &Arc<tokio::runtime::Runtime>, work: impl Future<Output = T>) -> T {
    let runner = System::with_tokio_rt(|| tokio.clone());
    let outcome = runner.block_on(work);
    let _inside = tokio.enter();
    drop(runner);
    outcome
}

/// Actors cannot start on a plain tokio runtime, so unless this thread runs actix they get their own.
pub async fn start_actix(tasks: &TaskTracker) -> Result<(System, Vec<ArbiterHandle>)> {
    if let Some(arbiter) = Arbiter::try_current() {
        return Ok((System::current(), vec![arbiter]));
    }
    let thread_count = thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2));
    let ((sender, receiver), running) = (oneshot::channel(), tasks.token());
    let run = move || {
        let runner = System::new();
        let others: Vec<_> = (1..thread_count).map(|_| Arbiter::new()).collect();
        let system = System::current();
        let arbiters = others.iter().map(Arbiter::handle).chain([system.arbiter().clone()]).collect();
        drop(sender.send((system, arbiters)));
        drop(runner.run());
        others.into_iter().for_each(|arbiter| drop(arbiter.join()));
        drop(running);
    };
    let failed =
        |cause: String| Error::new(Reason::Internal, format!("the actor threads did not start: {cause}"));
    thread::Builder::new().name("actors".to_owned()).spawn(run).map_err(|cause| failed(cause.to_string()))?;
    receiver.await.map_err(|cause| failed(cause.to_string()))
}
