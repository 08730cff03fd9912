//! Runs the domain's rules on a log: one generic actor for every kind, and what reads from it.
//!
//! [`Runtime`] is the way in. A command goes through its `registry` to an `actor`, which drives a
//! synchronous `host`. Reads (`subscription`, `transcript`, `projection`, `search`) follow the log,
//! `dispatch` hands the tasks of `boards` to workers, `delivery` carries records between streams,
//! `servers` does the work of `connections`, and `cluster` shares all this between nodes.

mod actor;
mod blobs;
mod boards;
mod clock;
mod cluster;
mod connections;
mod cursor;
mod delivery;
mod dispatch;
mod effects;
mod error;
mod fold;
mod history;
mod host;
mod hub;
mod machine;
mod maintenance;
mod metrics;
mod projection;
mod registry;
mod restore;
mod rows;
mod run_token;
mod runtime;
mod scheduler;
mod schedules;
mod search;
mod servers;
mod sessions;
mod state;
mod subscription;
mod transcript;
mod verify;
mod webhook;
mod workflows;

pub use boards::board_stream;
pub use cluster::Peers;
pub use effects::Hosted;
pub use host::{Identity, Producer, Reply, Request};
pub use machine::block_on_with_actors;
use machine::now;
pub use maintenance::{backup, can_be_purged};
pub use registry::Pending;
pub use restore::{Held, hold_restored_work};
pub use runtime::{Options, Runtime};
pub use servers::Launcher;
pub use state::At;
pub use verify::verify;
pub use webhook::Webhook;

#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
