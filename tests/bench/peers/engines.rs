//! Workflow engines, each with a Python worker and a Python client in processes of their own.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Command, Stdio},
    time::Duration,
};

use super::{Process, free_port, python, scratch, version_of};
use crate::{gateway::Gateway, report::Sample};

pub struct Engine {
    pub version: String,
    client: Process,
    /// The worker, and the server unless it is a gateway.
    _others: Vec<Process>,
    _data: Box<dyn std::any::Any>,
}

impl Engine {
    fn new(script: &str, addresses: &[&str], server: Option<Process>, data: impl std::any::Any) -> Self {
        let start = |role: &str| {
            Process::start(
                python(script).arg(role).args(addresses).stdin(Stdio::piped()).stdout(Stdio::piped()),
            )
        };
        let others = [start("work")].into_iter().chain(server).collect();
        Self { version: String::new(), client: start("launch"), _others: others, _data: Box::new(data) }
    }

    pub fn runstead() -> Self {
        let gateway = Gateway::started();
        Self::new("steps_runstead.py", &[&gateway.address.clone(), &gateway.owner_token()], None, gateway)
    }

    pub fn restate() -> Self {
        let folder = scratch();
        let [node, admin, ingress, worker] = [(); 4].map(|()| free_port());
        let config = format!(
            "disable-telemetry = true\nlisten-mode = 'tcp'\nbind-ip = '127.0.0.1'\nadvertised-host = '127.0.0.1'\n\
             bind-port = {node}\nlog-filter = 'error'\n\
             [admin]\ndisable-web-ui = true\nbind-port = {admin}\n[ingress]\nbind-port = {ingress}\n"
        );
        std::fs::write(folder.path().join("restate.toml"), config).unwrap();
        let mut command = Command::new("restate-server");
        command
            .args(["--no-logo", "--config-file", "restate.toml"])
            .env("DO_NOT_TRACK", "1")
            .current_dir(folder.path())
            .stdout(Stdio::null());
        let server = Process::listening_on(admin, &mut command);
        let ports = [admin, ingress, worker].map(|port| port.to_string());
        let engine =
            Self::new("steps_restate.py", &ports.each_ref().map(String::as_str), Some(server), folder);
        Self { version: version_of("restate-server"), ..engine }
    }

    pub fn temporal() -> Self {
        let folder = scratch();
        let port = free_port();
        let mut command = Command::new("temporal");
        command.args(["server", "start-dev", "--ip", "127.0.0.1", "--headless", "--port", &port.to_string()]);
        command.args([
            "--db-filename",
            "temporal.db",
            "--dynamic-config-value",
            "frontend.enableServerVersionCheck=false",
        ]);
        command.env("TEMPORAL_VERSION_CHECK_DISABLED", "1").current_dir(folder.path());
        let server = Process::listening_on(port, command.stdout(Stdio::null()).stderr(Stdio::null()));
        let engine = Self::new("steps_temporal.py", &[&format!("127.0.0.1:{port}")], Some(server), folder);
        Self { version: version_of("temporal"), ..engine }
    }

    /// Keeps this many workflows going, and starts no new one after `duration`.
    pub fn steps(&mut self, at_once: usize, duration: Duration) -> Sample {
        let mut line = String::new();
        writeln!(self.client.0.stdin.as_mut().unwrap(), "{at_once} {}", duration.as_secs_f64()).unwrap();
        BufReader::new(self.client.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        Sample::parse(line.as_bytes())
    }
}
