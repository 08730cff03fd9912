//! An append-only log of named streams, with keyed rows and blobs. It stores bytes, and knows nothing of
//! what they mean.
//!
//! [`Log`] is the trait that every back end implements, and [`conformance`] holds the tests that each must
//! pass. [`SledLog`] is embedded in one process. [`PostgresLog`] is shared by several nodes, which divide
//! the streams between them as [`Shards`]. [`MemoryLog`] is for tests, and fails on demand. The [`Vault`]
//! keeps encrypted secrets in any of them.

mod blob;
mod claims;
pub mod conformance;
mod error;
mod item;
mod lists;
mod log;
mod memory;
mod postgres;
mod shards;
mod sled_log;
mod trust;
mod vault;

pub use blob::BlobKey;
pub use error::{Result, StoreError};
pub use log::*;
pub use memory::{Fault, MemoryLog};
pub use postgres::{Migrated, PostgresLog, PostgresOptions, PostgresUrl};
pub use shards::{Node, Owner, Shards, Tenure};
pub use sled_log::{SledLog, SledOptions};
pub use trust::Trust;
pub use vault::Vault;
