//! The real binary, end to end. Ignored tests need outside programs or root; `.ci/run` runs them too.

#![allow(clippy::unwrap_used)]

mod access;
mod bad_input;
#[path = "../faults/mod.rs"]
mod faults;
#[path = "../support/gateway.rs"]
mod gateway;
mod helpers;
mod import;
#[path = "../interop/mod.rs"]
mod interop;
mod maintenance;
mod search;
mod serving;
mod sessions;
