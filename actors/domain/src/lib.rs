//! Runstead's rules, a module per kind of actor. Nothing here does I/O, reads a clock or draws a
//! random number: those arrive in a [`Context`], and what came of them is recorded in events.

mod access;
pub mod board;
pub mod catalog;
pub mod connection;
pub mod graph;
pub mod history;
pub mod inbox;
mod kind;
mod notification;
mod origin;
mod outbox;
pub mod schedule;
pub mod search;
pub mod server;
pub mod session;
pub mod settings;
mod validate;
pub mod workflow;

pub use access::{Caller, RunScope};
pub use kind::*;
pub use notification::Notification;
pub use outbox::Undelivered;

#[cfg(test)]
#[path = "../../../tests/support/properties.rs"]
mod properties;
