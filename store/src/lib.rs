//! An append-only log of named streams, with keyed rows and blobs. It knows bytes, not the domain.
//!
//! [`Log`] is the contract. [`SledLog`] is the embedded back end, [`PostgresLog`] the one that several
//! nodes share by [`Shards`], and [`MemoryLog`] one that fails on demand. [`conformance`] holds what
//! every back end must pass. The [`Vault`] keeps secrets in any of them.

mod blob;
mod claims;
pub mod conformance;
mod entry;
mod error;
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
