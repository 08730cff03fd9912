//! Runstead's services. Each gRPC service has a struct of the same name here, which holds only the
//! handles that it uses. [`Runtime`] wires them to the engine and the views.
//!
//! The modules are listed from the bottom up: each uses only those of the groups above it.

// Handles and small parts that services share.
mod kinds;
mod log_tail;
mod operations;
mod run_token;
mod settings;

mod boards;
mod delivery;
mod sessions;
mod verify;

mod access;
mod dispatch;
mod origins;
mod servers;

// The other services.
mod admin;
mod blobs;
mod connections;
mod inbox;
mod streams;
mod tasks;
mod workflows;

mod schedules;

// What runs by itself, or for another node.
mod cluster;
mod hooks;
mod restore;
mod scheduler;
mod webhook;

mod runtime;

pub use admin::{backup, can_be_purged};
pub use log_tail::LogTail;
pub use restore::{Held, hold_restored_work};
pub use runstead_engine::{cluster::Peers, machine::block_on_with_actors};
pub use runtime::{Options, Runtime};
pub use servers::Launcher;
pub use verify::verify;
pub use webhook::Webhook;

#[cfg(test)]
#[path = "../../tests/support/properties.rs"]
mod properties;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
