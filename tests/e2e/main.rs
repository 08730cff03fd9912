//! The real binary, end to end. Ignored tests are slow, or need outside programs or root; `.ci/run` runs them
//! too.

#![allow(clippy::unwrap_used)]

mod access;
mod agent;
mod bad_input;
mod boards;
#[path = "../cluster/mod.rs"]
mod cluster;
mod connections;
#[path = "../faults/mod.rs"]
mod faults;
#[path = "../fixtures/mod.rs"]
mod fixtures;
mod fleet;
#[path = "../support/gateway.rs"]
mod gateway;
mod helpers;
mod http;
mod import;
mod import_tasks;
mod inbox;
#[path = "../interop/mod.rs"]
mod interop;
mod layering;
#[path = "../limits/mod.rs"]
mod limits;
mod maintenance;
mod mcp;
mod notifications;
#[path = "../support/postgres.rs"]
mod postgres;
mod probes;
#[path = "../../gateway/src/adapters/raw.rs"]
mod raw;
#[path = "../support/relay.rs"]
mod relay;
mod restores;
mod retries;
#[cfg(target_os = "linux")]
mod sandbox;
mod schedules;
mod search;
#[path = "../support/seeds.rs"]
mod seeds;
mod serving;
mod sessions;
#[cfg(target_os = "linux")]
#[path = "../support/skip.rs"]
mod skip;
mod survivors;
mod terminal;
mod tiers;
mod trace;
mod tui;
mod verdicts;
mod worker_protocol;
mod workers;
mod workflow_helpers;
mod workflow_input;
mod workflows;
