//! A real PostgreSQL on loopback. Its programs come from PATH, or else from Debian's folder.

use std::{
    os::unix::{fs::chown, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::atomic::{AtomicU32, Ordering},
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, geteuid, kill_process};

/// The user id under which the server runs when the tests run as root, since PostgreSQL refuses to run as
/// root.
const NOBODY: u32 = 65_534;

fn program(name: &str) -> Command {
    let on_path: Vec<_> = std::env::split_paths(&std::env::var_os("PATH").unwrap()).collect();
    let debian = std::fs::read_dir("/usr/lib/postgresql")
        .into_iter()
        .flatten()
        .map(|entry| entry.unwrap().path().join("bin"));
    let found =
        on_path.into_iter().chain(debian.max()).find_map(|folder| folder.join("initdb").canonicalize().ok());
    let mut command = Command::new(found.expect("PostgreSQL's initdb is on PATH").with_file_name(name));
    command.current_dir("/").stdin(Stdio::null());
    command
}

fn unprivileged(name: &str) -> Command {
    let mut command = program(name);
    if geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

fn give_to_server_user(path: &Path) {
    if geteuid().is_root() {
        chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
    }
}

#[track_caller]
fn succeed(command: &mut Command) -> Vec<u8> {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

#[track_caller]
pub fn sql(url: &str, statement: &str) -> String {
    String::from_utf8(succeed(program("psql").args(["-XAtq", "-c", statement, url])))
        .unwrap()
        .trim()
        .to_owned()
}

/// A database of its own for one test. It is dropped with this value.
pub struct Database {
    pub url: String,
    server_url: String,
    name: String,
}

impl Database {
    pub fn create(server_url: &str) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("test_{}_{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
        sql(server_url, &format!("CREATE DATABASE {name}"));
        Self {
            url: format!("{}/{name}", server_url.rsplit_once('/').unwrap().0),
            server_url: server_url.to_owned(),
            name,
        }
    }

    /// The output of `pg_dump`, in which text inside binary values stays readable.
    pub fn dump(&self) -> Vec<u8> {
        succeed(program("pg_dump").arg(&self.url).env("PGOPTIONS", "-c bytea_output=escape"))
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        // The server may have stopped already, and then there is nothing to clean up.
        program("psql")
            .args(["-Xc", &format!("DROP DATABASE {} (FORCE)", self.name), &self.server_url])
            .output()
            .ok();
    }
}

/// A server of its own for one test. It has PostgreSQL's default settings, so every commit is synced.
pub struct Postgres {
    pub url: String,
    port: u16,
    host: String,
    child: Option<Child>,
    folder: tempfile::TempDir,
}

impl Postgres {
    pub fn unstarted() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let address = crate::gateway::free_address();
        let socket = std::net::TcpListener::bind(address).unwrap().local_addr().unwrap();
        give_to_server_user(folder.path());
        let server = Self {
            url: format!("postgres://runstead@{socket}/postgres"),
            port: socket.port(),
            host: socket.ip().to_string(),
            child: None,
            folder,
        };
        succeed(
            unprivileged("initdb")
                .args(["--no-sync", "-U", "runstead", "-E", "UTF8", "--no-locale"])
                .arg(server.data()),
        );
        server.file("pg_hba.conf", "host all all 127.0.0.0/8 trust");
        server
    }

    pub fn started() -> Self {
        let mut server = Self::unstarted();
        server.start(&[]);
        server
    }

    fn data(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    /// Writes a file of its data folder.
    pub fn file(&self, name: &str, content: &str) -> PathBuf {
        let path = self.data().join(name);
        std::fs::write(&path, content).unwrap();
        std::fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o600)).unwrap();
        give_to_server_user(&path);
        path
    }

    pub fn start(&mut self, settings: &[&str]) {
        let mut command = unprivileged("postgres");
        let port = self.port.to_string();
        command.arg("-D").arg(self.data()).args(["-h", &self.host, "-p", &port, "-k", ""]);
        command.args(settings.iter().flat_map(|setting| ["-c", setting]));
        let log = self.folder.path().join("log");
        self.child = Some(command.stderr(std::fs::File::create(&log).unwrap()).spawn().unwrap());
        let deadline = Instant::now() + Duration::from_secs(60);
        while !program("pg_isready")
            .args(["-h", &self.host, "-p", &port, "-U", "runstead"])
            .output()
            .unwrap()
            .status
            .success()
        {
            assert!(Instant::now() < deadline, "{}", std::fs::read_to_string(log).unwrap());
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    /// The processor time of all its processes, present and past. Linux only.
    #[allow(dead_code, reason = "only the benchmark reads it")]
    pub fn cpu_s(&self) -> f64 {
        let id = self.child.as_ref().unwrap().id();
        let children = std::fs::read_to_string(format!("/proc/{id}/task/{id}/children")).unwrap();
        children.split_whitespace().map(|id| id.parse().unwrap()).chain([id]).map(crate::gateway::cpu_s).sum()
    }

    pub fn dump_to(&self, file: &Path) {
        succeed(program("pg_dump").args(["--format=custom", "--no-owner", &self.url, "--file"]).arg(file));
    }

    pub fn restore(&self, file: &Path) {
        succeed(program("pg_restore").args(["--no-owner", "--dbname", &self.url]).arg(file));
    }

    /// Stops it with no checkpoint, so that the next start recovers as after a crash.
    pub fn crash(&mut self) {
        if let Some(mut child) = self.child.take() {
            kill_process(Pid::from_child(&child), Signal::QUIT).unwrap();
            child.wait().unwrap();
        }
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.crash();
    }
}
