//! The real binary, serving a temporary data folder on loopback.

use std::{
    ffi::OsString,
    io::{BufRead, BufReader, Write},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::atomic::{AtomicU32, Ordering},
};

use runstead_client::{Client, Options};
use rustix::process::{Pid, Signal, kill_process};

pub const BINARY: &str = env!("CARGO_BIN_EXE_runstead");

pub struct Gateway {
    pub home: PathBuf,
    /// After the first start, the URL that it listens on. A restart takes the same port.
    pub address: String,
    pub environment: Vec<(&'static str, OsString)>,
    child: Option<Child>,
    scratch: tempfile::TempDir,
}

/// On Linux each gateway gets a loopback address of its own, so that nothing else can take its port
/// while it restarts.
fn free_address() -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    let (count, process) = (COUNT.fetch_add(1, Ordering::Relaxed), std::process::id());
    match cfg!(target_os = "linux") {
        true => format!("127.{}.{}.{}:0", 1 + process % 250, count / 250, 2 + count % 250),
        false => "127.0.0.1:0".to_owned(),
    }
}

impl Gateway {
    pub fn unstarted() -> Self {
        let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let home = scratch.path().join("home");
        Self { home, address: free_address(), environment: Vec::new(), child: None, scratch }
    }

    pub fn started() -> Self {
        let mut gateway = Self::unstarted();
        gateway.start();
        gateway
    }

    /// A folder beside the data folder, which goes when the gateway does.
    pub fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(BINARY);
        for (name, _) in
            std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("RUNSTEAD_"))
        {
            command.env_remove(name);
        }
        command.env_remove("CLICOLOR_FORCE");
        command.args(arguments).env("RUNSTEAD_HOME", &self.home).env("TZ", "UTC");
        command.envs(self.environment.clone()).current_dir(self.scratch()).stdin(Stdio::null());
        command
    }

    /// Starts it without waiting for it to listen.
    pub fn spawn(&mut self) {
        let log = std::fs::File::options()
            .create(true)
            .append(true)
            .open(self.scratch().join("serve.log"))
            .unwrap();
        let listen = self.address.rsplit('/').next().unwrap();
        let mut command = self.command(&["serve", "--json", "--listen", listen]);
        self.child = Some(command.stdout(Stdio::piped()).stderr(log).spawn().unwrap());
    }

    pub fn start(&mut self) {
        self.spawn();
        let mut line = String::new();
        BufReader::new(self.child.as_mut().unwrap().stdout.take().unwrap()).read_line(&mut line).unwrap();
        assert!(!line.is_empty(), "the gateway did not start: {}", self.log());
        self.address =
            serde_json::from_str::<serde_json::Value>(&line).unwrap()["address"].as_str().unwrap().into();
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.scratch().join("serve.log")).unwrap_or_default()
    }

    /// Its memory, mapped files aside. Linux only.
    pub fn resident_kib(&self) -> Option<u64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.as_ref()?.id())).ok()?;
        status.lines().find_map(|line| line.strip_prefix("RssAnon:"))?.split_whitespace().next()?.parse().ok()
    }

    pub fn configure(&self, toml: &str) {
        std::fs::create_dir_all(&self.home).unwrap();
        std::fs::write(self.home.join("config.toml"), toml).unwrap();
    }

    /// The status code and body of a plain HTTP request.
    pub fn http_get(&self, path: &str, token: &str) -> (u16, String) {
        let mut socket = std::net::TcpStream::connect(self.address.trim_start_matches("http://")).unwrap();
        write!(socket, "GET {path} HTTP/1.0\r\nauthorization: Bearer {token}\r\n\r\n").unwrap();
        let response = std::io::read_to_string(socket).unwrap();
        (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.to_owned())
    }

    pub fn metric(&self, name: &str) -> f64 {
        let (_, metrics) = self.http_get("/metrics", &self.owner_token());
        metrics.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok()).unwrap()
    }

    /// The processor time that its threads have used. Linux only.
    #[allow(dead_code, reason = "only the benchmark reads it")]
    pub fn cpu_s(&self) -> f64 {
        let stat =
            std::fs::read_to_string(format!("/proc/{}/stat", self.child.as_ref().unwrap().id())).unwrap();
        let ticks = stat.rsplit(") ").next().unwrap().split(' ').skip(11).take(2);
        ticks.map(|ticks| ticks.parse::<f64>().unwrap() / 100.0).sum()
    }

    /// SIGKILL.
    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.kill().unwrap();
            child.wait().unwrap();
        }
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(self.child.as_ref().unwrap()), signal).unwrap();
    }

    /// SIGTERM, after which it must exit cleanly.
    pub fn stop(&mut self) {
        self.signal(Signal::TERM);
        assert!(self.child.take().unwrap().wait().unwrap().success(), "{}", self.log());
    }

    pub fn owner_token(&self) -> String {
        std::fs::read_to_string(self.home.join("owner.token")).unwrap().trim().to_owned()
    }

    pub async fn client(&self) -> Client {
        self.client_with(&self.owner_token()).await
    }

    pub async fn client_with(&self, token: &str) -> Client {
        Client::connect(Options::new(&self.address, token)).await.unwrap()
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("the gateway's log:\n{}", self.log());
        }
    }
}
