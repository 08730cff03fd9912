//! Tests that need programs or files from outside the Rust build. `tests/interop/run` installs the programs.

mod graphs;
mod grpcurl;
mod hermes;
mod mcp_clients;
mod mcp_servers;
mod python;
mod replicas;

use std::{
    path::{Path, PathBuf},
    process::{Child, Command},
};

use crate::{gateway::Gateway, helpers::kill_child};

/// A program that a test has started, and that ends with it.
struct Peer(Child);

impl Drop for Peer {
    fn drop(&mut self) {
        kill_child(&mut self.0);
    }
}

/// A script in one of the installed environments, with the gateway's data folder as its own.
fn python(gateway: &Gateway, environment: &str, script: &Path) -> Command {
    let mut command = Command::new(installed(&format!("{environment}/bin/python")));
    command.env_clear().env("RUNSTEAD_HOME", &gateway.home).env("PATH", std::env::var_os("PATH").unwrap());
    command.arg(script).current_dir(gateway.scratch());
    command
}

#[track_caller]
fn printed_by(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// A file of this folder.
fn interop_file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/interop").join(name)
}

/// A file that `tests/interop/run` has installed.
fn installed(name: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/interop").join(name);
    assert!(path.exists(), "{name} is not installed; run tests/interop/run");
    path
}
