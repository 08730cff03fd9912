//! The real binary, serving a temporary data folder on loopback.
//!
//! With `TEST_POSTGRES_URL` set, a gateway is a node that owns no shard of a database of its own on
//! that server, and a second node behind it owns them all. The two start, stop and die together.

use std::{
    ffi::OsString,
    io::{BufRead, BufReader, Write},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::atomic::{AtomicU32, Ordering},
};

use runstead_client::{Client, Options};
use rustix::process::{Pid, Signal, kill_process};

use crate::postgres::{Database, sql};

pub const BINARY: &str = env!("CARGO_BIN_EXE_runstead");

pub const VAULT_KEY: &str = "00112233445566778899aabbccddeeff00112233445566778899aabbccddeeff";
pub const SHARED_TOKEN: &str = "rst_the-owner-of-every-gateway-of-a-test-on-postgresql";

/// A gateway process for one test, with its temporary data folder.
pub struct Gateway {
    pub binary: PathBuf,
    pub home: PathBuf,
    /// After the first start, the URL that it listens on. A restart takes the same port.
    pub address: String,
    pub environment: Vec<(&'static str, OsString)>,
    /// The database that `serve` uses. Without one, it uses sled.
    pub store_url: Option<String>,
    /// More arguments for `serve`.
    pub flags: Vec<&'static str>,
    child: Option<Child>,
    /// With `TEST_POSTGRES_URL`, the node that owns the shards, and their database.
    behind: Option<(Box<Gateway>, Database)>,
    scratch: tempfile::TempDir,
}

/// On Linux each gateway gets a loopback address of its own, so that nothing else can take its port
/// while it restarts.
pub fn free_address() -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    let count = COUNT.fetch_add(1, Ordering::Relaxed);
    let process = std::process::id();
    if cfg!(target_os = "linux") {
        format!("127.{}.{}.{}:0", 1 + process % 250, count / 250, 2 + count % 250)
    } else {
        "127.0.0.1:0".to_owned()
    }
}

/// The processor time of a process, and of its children that have ended. Linux only.
pub fn cpu_s(process_id: u32) -> f64 {
    let stat = std::fs::read_to_string(format!("/proc/{process_id}/stat")).unwrap_or_default();
    let ticks = stat.rsplit(") ").next().unwrap().split(' ').skip(11).take(4);
    ticks.map(|ticks| ticks.parse::<f64>().unwrap() / 100.0).sum()
}

/// A line of a process's status, such as `RssAnon`. Linux only.
pub fn memory_kib(process: &Child, name: &str) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.id())).ok()?;
    status.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().nth(1)?.parse().ok()
}

impl Gateway {
    pub fn on_sled() -> Self {
        Self::on_sled_in(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    pub fn on_sled_in(scratch: tempfile::TempDir) -> Self {
        let home = scratch.path().join("home");
        Self {
            binary: BINARY.into(),
            home,
            address: free_address(),
            environment: Vec::new(),
            store_url: None,
            flags: Vec::new(),
            child: None,
            behind: None,
            scratch,
        }
    }

    pub fn node_of(url: &str) -> Self {
        let mut node = Self::on_sled();
        node.store_url = Some(url.to_owned());
        node.reserve_port();
        node
    }

    /// Picks the port in advance. Other nodes know this one by its address, so a restart needs the same one,
    /// even if the node was killed before it printed it.
    fn reserve_port(&mut self) {
        if self.store_url.is_some() && self.address.ends_with(":0") {
            let probe = std::net::TcpListener::bind(self.address.rsplit('/').next().unwrap()).unwrap();
            self.address = probe.local_addr().unwrap().to_string();
        }
    }

    pub fn unstarted() -> Self {
        let Ok(server) = std::env::var("TEST_POSTGRES_URL") else { return Self::on_sled() };
        let database = Database::create(&server);
        let mut front = Self::node_of(&database.url);
        front.behind = Some((Box::new(Self::node_of(&database.url)), database));
        front
    }

    /// This process, and the one behind it.
    fn nodes(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(self.behind.as_ref().map(|(owner, _)| &**owner))
    }

    /// Puts all that a shared store holds into the data folder, for a test to search.
    pub fn dumped_home(&self) -> &Path {
        if let Some((_, database)) = &self.behind {
            std::fs::write(self.home.join("dump"), database.dump()).unwrap();
        }
        &self.home
    }

    /// The content of each blob.
    pub fn blobs(&self) -> Vec<Vec<u8>> {
        let Some(url) = &self.store_url else {
            let files = std::fs::read_dir(self.home.join("store/blobs")).unwrap();
            return files.map(|file| std::fs::read(file.unwrap().path()).unwrap()).collect();
        };
        let rows = sql(url, "SELECT encode(value, 'hex') FROM runstead.blobs");
        rows.lines().map(|row| hex::decode(row).unwrap()).collect()
    }

    /// Deletes every blob from under the gateway.
    pub fn lose_blobs(&self) {
        if let Some(url) = &self.store_url {
            sql(url, "DELETE FROM runstead.links; DELETE FROM runstead.blobs");
            return;
        }
        for file in std::fs::read_dir(self.home.join("store/blobs")).unwrap() {
            std::fs::remove_file(file.unwrap().path()).unwrap();
        }
    }

    /// Starts the node that owns the shards. It has this one's settings, except for the built-in agent, TLS
    /// and the address to listen on.
    fn start_behind(&mut self) {
        let Some((owner, _)) = &mut self.behind else { return };
        let text = std::fs::read_to_string(self.home.join("config.toml")).unwrap_or_default();
        let mut config: toml::Table = text.parse().unwrap_or_default();
        config.retain(|key, _| !["agent", "tls", "listen"].contains(&key));
        config
            .entry("public_url")
            .or_insert(format!("http://{}", self.address.rsplit('/').next().unwrap()).into());
        if let Some(file) = config.get_mut("webhook").and_then(|webhook| webhook.get_mut("secret_file")) {
            *file = self.home.join(file.as_str().unwrap()).to_str().unwrap().into();
        }
        owner.configure(&config.to_string());
        owner.environment.clone_from(&self.environment);
        owner.spawn();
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
        let mut command = Command::new(&self.binary);
        for (name, _) in
            std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("RUNSTEAD_"))
        {
            command.env_remove(name);
        }
        command.env_remove("CLICOLOR_FORCE");
        command.args(arguments).env("RUNSTEAD_HOME", &self.home).env("TZ", "UTC");
        // With no gateway running, these open the store themselves.
        if self.child.is_none()
            && matches!(arguments, ["verify" | "backup", ..])
            && let Some(url) = &self.store_url
        {
            command.env("RUNSTEAD_STORE", url);
        }
        command.envs(self.environment.clone()).current_dir(self.scratch()).stdin(Stdio::null());
        command
    }

    /// Starts it without waiting for it to listen.
    pub fn spawn(&mut self) {
        self.reserve_port();
        let log = std::fs::File::options()
            .create(true)
            .append(true)
            .open(self.scratch().join("serve.log"))
            .unwrap();
        let listen = self.address.rsplit('/').next().unwrap();
        let mut command = self.command(&["serve", "--json", "--listen", listen]);
        command.args(&self.flags);
        if let Some(url) = &self.store_url {
            command.envs([
                ("RUNSTEAD_STORE", &**url),
                ("RUNSTEAD_VAULT_KEY", VAULT_KEY),
                ("RUNSTEAD_TOKEN", SHARED_TOKEN),
            ]);
            command.envs(self.environment.clone());
            if self.behind.is_some() {
                command.arg("--no-shards");
            }
        }
        self.start_behind();
        self.child = Some(command.stdout(Stdio::piped()).stderr(log).spawn().unwrap());
    }

    pub fn start(&mut self) {
        self.spawn();
        self.await_start();
    }

    pub fn await_start(&mut self) {
        if let Some((owner, _)) = &mut self.behind {
            owner.await_start();
        }
        let mut line = String::new();
        BufReader::new(self.child.as_mut().unwrap().stdout.take().unwrap()).read_line(&mut line).unwrap();
        assert!(!line.is_empty(), "the gateway did not start: {}", self.log());
        self.address =
            serde_json::from_str::<serde_json::Value>(&line).unwrap()["address"].as_str().unwrap().into();
    }

    pub fn log(&self) -> String {
        self.nodes()
            .filter_map(|node| std::fs::read_to_string(node.scratch().join("serve.log")).ok())
            .collect()
    }

    /// Its memory, mapped files aside. Linux only.
    pub fn resident_kib(&self) -> Option<u64> {
        memory_kib(self.child.as_ref()?, "RssAnon")
    }

    /// The most that it ever had, mapped files included. Linux only.
    pub fn peak_kib(&self) -> Option<u64> {
        self.nodes().filter_map(|node| memory_kib(node.child.as_ref()?, "VmHWM")).max()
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
        let value = |node: &Self| {
            let (_, metrics) = node.http_get("/metrics", &self.owner_token());
            metrics.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse::<f64>().ok())
        };
        self.nodes().filter_map(value).reduce(|one, other| one + other).unwrap()
    }

    pub fn process_id(&self) -> u32 {
        self.child.as_ref().unwrap().id()
    }

    /// The processor time that its threads have used. Linux only.
    pub fn cpu_s(&self) -> f64 {
        cpu_s(self.process_id())
    }

    /// Sends SIGKILL, and waits for the process to end.
    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.kill().unwrap();
            child.wait().unwrap();
        }
        if let Some((owner, _)) = &mut self.behind {
            owner.kill();
        }
    }

    pub fn signal(&self, signal: Signal) {
        for node in self.nodes() {
            kill_process(Pid::from_child(node.child.as_ref().unwrap()), signal).unwrap();
        }
    }

    /// Sends SIGTERM, and asserts that it exits cleanly.
    pub fn stop(&mut self) {
        kill_process(Pid::from_child(self.child.as_ref().unwrap()), Signal::TERM).unwrap();
        assert!(self.exit_status().success(), "{}", self.log());
        if let Some((owner, _)) = &mut self.behind {
            owner.stop();
        }
    }

    pub fn exit_status(&mut self) -> std::process::ExitStatus {
        self.child.take().unwrap().wait().unwrap()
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
            eprintln!(
                "the log of {}:\n{}",
                self.address,
                std::fs::read_to_string(self.scratch().join("serve.log")).unwrap_or_default()
            );
        }
    }
}
