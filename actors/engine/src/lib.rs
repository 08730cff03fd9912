//! Runs any [`Kind`](runstead_domain::Kind) of actor on a log. It names no kind: what is particular to
//! one arrives through its [`Hooks`].
//!
//! An [`Engine`] holds what all kinds share, and [`Actors`] is the handle to the actors of one kind. A
//! command goes through that handle to its stream's actix actor, which drives a synchronous [`host`].

mod actors;
mod admission;
pub mod blobs;
pub mod clock;
pub mod cluster;
pub mod cursor;
mod engine;
pub mod error;
pub mod fold;
pub mod host;
mod hub;
pub mod machine;
mod metrics;
pub mod page;
pub mod records;
pub mod rows;
pub mod simulation;
mod tasks;

pub use actors::{Actors, AnyActors, At, Audience, Forward, Hooks, Pending, Resolved, StateReader};
pub use cluster::Cluster;
pub use engine::{Engine, EngineOptions};
pub use host::{Identity, Producer, Reply, Request};
pub use hub::{Hub, Listener};
pub use machine::now;
pub use metrics::Metrics;
pub use tasks::Tasks;
