//! An append-only log of named streams, with keyed rows and blobs. It knows bytes, not the domain.
//!
//! [`Log`] is the contract, [`SledLog`] the embedded back end, and [`MemoryLog`] one that fails on
//! demand. [`conformance`] holds what every back end must pass. The [`Vault`] keeps secrets in any of them.

mod blob;
pub mod conformance;
mod error;
mod log;
mod memory;
mod sled_log;
mod vault;

pub use blob::BlobKey;
pub use error::{Result, StoreError};
pub use log::*;
pub use memory::{Fault, MemoryLog};
pub use sled_log::{SledLog, SledOptions};
pub use vault::Vault;
