//! Choosing how many threads a command's async runtime has, and running the command on it.

use std::{sync::Arc, thread, time::Duration};

use anyhow::Result;
use tokio::runtime::Builder;

/// Each thread's stack. In a debug build, connecting to a server needs more than the usual 2 MiB. Only the
/// part that is used takes memory.
const STACK_BYTES: usize = 8 << 20;
/// How long the runtime waits for its threads at exit. A thread that is blocked on standard input must not
/// keep the process alive.
const LAST_WAIT: Duration = Duration::from_millis(200);

/// The threads of the async runtime.
#[derive(Clone, Copy)]
pub enum Threads {
    OnePerCore,
    Pool(u16),
    /// A single thread, which serves calls and runs the actors too.
    One,
}

impl Threads {
    /// The threads for `runstead serve`, where `asked` is its `--threads`. With several threads on
    /// PostgreSQL, each command to the gateway moves between threads four times. On two cores that costs more
    /// than a second thread gains, since the search indexer needs a core too.
    pub fn of_gateway(asked: Option<u16>, is_on_postgresql: bool) -> Self {
        let is_small = thread::available_parallelism().is_ok_and(|cores| cores.get() <= 2);
        match asked {
            Some(1) => Self::One,
            Some(count) => Self::Pool(count),
            None if is_on_postgresql && is_small => Self::One,
            None => Self::OnePerCore,
        }
    }

    pub fn run(self, command: impl Future<Output = Result<()>>) -> Result<()> {
        let mut builder =
            if let Self::One = self { Builder::new_current_thread() } else { Builder::new_multi_thread() };
        if let Self::Pool(count) = self {
            builder.worker_threads(count.into());
        }
        let runtime = Arc::new(builder.enable_all().thread_stack_size(STACK_BYTES).build()?);
        // The future is large. Unless it is boxed, each function that it passes through keeps a copy on the
        // stack.
        let command = Box::pin(command);
        let outcome = match self {
            Self::One => runstead_actors::block_on_with_actors(&runtime, command),
            _ => runtime.block_on(command),
        };
        if let Some(runtime) = Arc::into_inner(runtime) {
            runtime.shutdown_timeout(LAST_WAIT);
        }
        outcome
    }
}
