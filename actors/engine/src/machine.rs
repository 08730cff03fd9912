//! What the engine takes from the machine: time, entropy and threads. A simulation stands in for all three.

use std::{sync::Arc, thread};

use actix::{Arbiter, ArbiterHandle, System};
use runstead_proto::{
    Result,
    time::Micros,
    v1::{Error, Reason},
};
use tokio::sync::oneshot;

use crate::{Tasks, clock, error::task_failed, simulation};

pub fn is_simulated() -> bool {
    simulation::now().is_some()
}

/// The current time. Only code that does I/O reads it, and passes it to the rules and to each stream's
/// `Host`.
pub fn now() -> Micros {
    simulation::now().unwrap_or_else(clock::now)
}

pub fn entropy() -> u64 {
    if is_simulated() {
        return simulation::random_u64();
    }
    uuid::Uuid::now_v7().as_u128() as u64
}

/// Runs `work` on a blocking thread, because it takes long enough to hold up other calls.
pub async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    if is_simulated() {
        return Ok(work());
    }
    tokio::task::spawn_blocking(work).await.map_err(task_failed)
}

/// Runs `work` on this thread alone. An [`Engine`](crate::Engine) that it starts has its actors here too,
/// so that a command never changes threads on its way to the log.
pub fn block_on_with_actors<T>(tokio: &Arc<tokio::runtime::Runtime>, work: impl Future<Output = T>) -> T {
    let runner = System::with_tokio_rt(|| tokio.clone());
    let outcome = runner.block_on(work);
    let _inside = tokio.enter();
    drop(runner);
    outcome
}

/// Actors cannot start on a plain tokio runtime, so unless this thread runs actix they get their own.
pub(crate) async fn start_actix(tasks: &Tasks) -> Result<(System, Vec<ArbiterHandle>)> {
    if let Some(arbiter) = Arbiter::try_current() {
        return Ok((System::current(), vec![arbiter]));
    }
    let (sender, receiver) = oneshot::channel();
    let running = tasks.token();
    let run = move || {
        run_actix(sender);
        drop(running);
    };
    let failed =
        |cause: String| Error::new(Reason::Internal, format!("the actor threads did not start: {cause}"));
    thread::Builder::new().name("actors".to_owned()).spawn(run).map_err(|cause| failed(cause.to_string()))?;
    receiver.await.map_err(|cause| failed(cause.to_string()))
}

/// Runs an actix system on half of the cores, until it is stopped.
fn run_actix(started: oneshot::Sender<(System, Vec<ArbiterHandle>)>) {
    let thread_count = thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2));
    let runner = System::new();
    let others: Vec<_> = (1..thread_count).map(|_| Arbiter::new()).collect();
    let system = System::current();
    let mut arbiters: Vec<_> = others.iter().map(Arbiter::handle).collect();
    arbiters.push(system.arbiter().clone());
    if started.send((system.clone(), arbiters)).is_err() {
        system.stop();
    }
    if let Err(cause) = runner.run() {
        tracing::error!(%cause, "the actors' thread failed");
    }
    for arbiter in others {
        // A thread that panicked has said so already.
        arbiter.join().ok();
    }
}
