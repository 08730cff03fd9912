//! Programs and files that others made.

mod graphs;
mod grpcurl;
mod hermes;
mod mcp_servers;

use std::path::{Path, PathBuf};

/// A file of this folder.
fn own(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/interop").join(name)
}

/// A file that `tests/interop/run` has installed.
fn installed(name: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/interop").join(name);
    assert!(path.exists(), "{name} is not installed; run tests/interop/run");
    path
}
