//! Faults of the disk under the embedded store.

mod disk;
mod sync;
