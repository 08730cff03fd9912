//! The systems with which Runstead is compared. Each runs on loopback, with its data on the same disk as
//! Runstead's.

pub mod engines;
pub mod hermes;
pub mod postgresql;
pub mod raw;
pub mod valkey;

use std::{
    net::{TcpListener, TcpStream},
    process::{Child, Command},
    time::{Duration, Instant},
};

use tempfile::TempDir;

pub fn scratch() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// A script of this folder, in the environment that `tests/bench/run` installs.
pub fn python(script: &str) -> Command {
    let root = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
    let mut command = Command::new(format!("{root}/target/bench/venv/bin/python"));
    command.arg("-B").arg(format!("{root}/tests/bench/peers/{script}"));
    command
}

pub fn version_of(program: &str) -> String {
    let output = Command::new(program).arg("--version").output();
    let output = output.unwrap_or_else(|cause| panic!("{program}: {cause}; tests/bench/run installs it"));
    String::from_utf8_lossy(&output.stdout).split(" sha=").next().unwrap().trim().to_owned()
}

/// A child process that is killed when this value is dropped.
pub struct Process(pub Child);

impl Process {
    pub fn start(command: &mut Command) -> Self {
        Self(command.spawn().unwrap_or_else(|cause| panic!("{command:?}: {cause}")))
    }

    pub fn listening_on(port: u16, command: &mut Command) -> Self {
        let process = Self::start(command);
        let deadline = Instant::now() + Duration::from_secs(60);
        while TcpStream::connect(("127.0.0.1", port)).is_err() {
            assert!(Instant::now() < deadline, "{command:?} did not start");
            std::thread::sleep(Duration::from_millis(20));
        }
        process
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}
