//! The commands that an agent runs. Each is on a tether, so that all it starts ends with it.

use std::{
    cell::RefCell,
    path::{Path, PathBuf},
    process::Stdio,
    rc::Rc,
    sync::{Arc, LazyLock},
    time::Duration,
};

use parking_lot::Mutex;
use regex::Regex;
use runstead_client::{
    Result,
    v1::{Error, Reason},
};
use runstead_proto::{limits::KIB, secrets::pattern};
use runstead_sandbox::{Grants, Sandbox};
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::unix::pipe,
    process::{Child, ChildStdin},
    sync::{Notify, watch},
};

use super::wrong_state;
use crate::host::{Host, Secrets};

const RUNNING: usize = 16;
const KEPT: usize = 64;
/// Of unread output, this much of the start and of the end is kept.
const END_BYTES: usize = 128 * KIB;
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);
static COLOURS: LazyLock<Regex> = LazyLock::new(|| pattern(r"\x1b\[[0-9;?]*[A-Za-z]"));
/// What the worker says of the run, for its commands to have too.
const RUN_VARIABLES: [&str; 13] = [
    "TMPDIR",
    "RUNSTEAD_TASK",
    "RUNSTEAD_BOARD",
    "RUNSTEAD_RUN",
    "RUNSTEAD_PROFILE",
    "RUNSTEAD_TENANT",
    "RUNSTEAD_WORKSPACE",
    "RUNSTEAD_ATTACHMENTS",
    "RUNSTEAD_BRANCH",
    "RUNSTEAD_WORKFLOW",
    "RUNSTEAD_WORKFLOW_DIR",
    "RUNSTEAD_NODE",
    "RUNSTEAD_ITEM",
];
/// With these a command can call `runstead` as the run, which is of use only with the network.
const GATEWAY_VARIABLES: [&str; 3] = ["RUNSTEAD_ADDR", "RUNSTEAD_CA_FILE", "RUNSTEAD_TOKEN"];

/// A command to start.
pub struct Order<'a> {
    pub command: &'a str,
    pub folder: &'a Path,
    pub takes_input: bool,
    /// What a person has allowed this one command beyond its sandbox.
    pub grants: Grants,
}

#[derive(Default)]
struct Unread {
    bytes: Vec<u8>,
    dropped_bytes: usize,
}

pub struct Process {
    pub id: String,
    pub command: String,
    pub is_beyond_sandbox: bool,
    /// The tether ends the tree when this closes.
    input: tokio::sync::Mutex<Option<ChildStdin>>,
    unread: Arc<Mutex<Unread>>,
    /// An end of what was taken from `unread`, which may be the start of a secret.
    held_back: RefCell<String>,
    stop: Arc<Notify>,
    exit_code: watch::Receiver<Option<i32>>,
}

#[derive(Default)]
pub struct Processes(RefCell<Vec<Rc<Process>>>);

pub fn shell() -> Option<PathBuf> {
    ["/bin/bash", "/usr/bin/bash", "/bin/sh"].into_iter().map(PathBuf::from).find(|path| path.is_file())
}

async fn follow(
    mut child: Child,
    mut output: pipe::Receiver,
    unread: Arc<Mutex<Unread>>,
    stop: Arc<Notify>,
    exit_code: watch::Sender<Option<i32>>,
) {
    let mut buffer = vec![0; 16 * KIB];
    loop {
        tokio::select! {
            () = stop.notified() => drop(child.id().and_then(|id| Pid::from_raw(id as i32)).map(|id| kill_process(id, Signal::TERM))),
            count = output.read(&mut buffer) => {
                let Ok(count @ 1..) = count else { break };
                let mut unread = unread.lock();
                unread.bytes.extend(&buffer[..count]);
                if let Some(excess) = unread.bytes.len().checked_sub(3 * END_BYTES).map(|over| over + END_BYTES) {
                    unread.bytes.drain(END_BYTES..END_BYTES + excess);
                    unread.dropped_bytes += excess;
                }
            }
        }
    }
    exit_code.send_replace(Some(child.wait().await.ok().and_then(|status| status.code()).unwrap_or(-1)));
}

fn environment(host: &Host, sandbox: &Sandbox) -> runstead_sandbox::Variables {
    let mut variables = sandbox.passed_variables(&[]);
    let mut own = RUN_VARIABLES.to_vec();
    if sandbox.has_network() {
        own.extend(GATEWAY_VARIABLES);
    }
    host.secrets.add(&variables);
    variables.extend(own.into_iter().filter_map(|name| Some((name.into(), std::env::var_os(name)?))));
    variables
}

impl Processes {
    pub fn start(&self, host: &Host, session_id: &str, order: Order) -> Result<Rc<Process>> {
        let Order { command, folder, takes_input, grants } = order;
        let is_beyond_sandbox = grants != Grants::default();
        let mut sandbox = host.sandbox.clone();
        sandbox.grants.add(grants);
        let mut all = self.0.borrow_mut();
        if all.iter().filter(|process| process.exit_code().is_none()).count() >= RUNNING {
            return Err(wrong_state(format!(
                "{RUNNING} commands are running, which is the limit; kill one with process_manage"
            )));
        }
        let unstartable = |cause: String| wrong_state(format!("the command cannot be started: {cause}"));
        let ((program, tether), shell) = host
            .setup
            .tether
            .split_first()
            .zip(shell())
            .ok_or_else(|| unstartable("there is no shell".to_owned()))?;
        let script = format!("exec \"$0\" -c \"$1\"{}", if takes_input { "" } else { " </dev/null" });
        let mut launch = tokio::process::Command::new(program);
        launch.env_clear().envs(environment(host, &sandbox));
        launch
            .args(tether)
            .arg(sandbox.to_argument().map_err(unstartable)?)
            .arg(&shell)
            .arg("-c")
            .arg(script)
            .arg(&shell)
            .arg(command)
            .current_dir(folder)
            .env("PWD", folder);
        launch.env("RUNSTEAD_SESSION", session_id).envs([
            ("TERM", "dumb"),
            ("NO_COLOR", "1"),
            ("GIT_TERMINAL_PROMPT", "0"),
        ]);
        // The tether says on its standard error why a sandbox could not be made.
        let (output, printing) = std::io::pipe().map_err(|cause| unstartable(cause.to_string()))?;
        let output =
            pipe::Receiver::from_owned_fd(output.into()).map_err(|cause| unstartable(cause.to_string()))?;
        let mut child = launch
            .stdin(Stdio::piped())
            .stdout(printing.try_clone().map_err(|cause| unstartable(cause.to_string()))?)
            .stderr(printing)
            .spawn()
            .map_err(|cause| unstartable(cause.to_string()))?;
        let (exiting, exit_code) = watch::channel(None);
        let process = Rc::new(Process {
            id: format!("proc_{}", &uuid::Uuid::now_v7().simple().to_string()[24..]),
            command: command.to_owned(),
            is_beyond_sandbox,
            held_back: RefCell::default(),
            input: child.stdin.take().into(),
            unread: Arc::default(),
            stop: Arc::default(),
            exit_code,
        });
        tokio::spawn(follow(child, output, process.unread.clone(), process.stop.clone(), exiting));
        if let Some(oldest) =
            all.iter().position(|old| old.exit_code().is_some()).filter(|_| all.len() >= KEPT)
        {
            all.remove(oldest);
        }
        all.extend(takes_input.then(|| process.clone()));
        Ok(process)
    }

    pub fn all(&self) -> Vec<Rc<Process>> {
        self.0.borrow().clone()
    }

    pub fn get(&self, id: &str) -> Result<Rc<Process>> {
        let gone = || {
            Error::new(
                Reason::NotFound,
                format!("there is no process {id:?}; each ends with the turn or run that started it"),
            )
        };
        self.all().into_iter().find(|process| process.id == id).ok_or_else(gone)
    }
}

impl Process {
    pub fn exit_code(&self) -> Option<i32> {
        *self.exit_code.borrow()
    }

    /// Says whether it has ended.
    pub async fn wait(&self, limit: Duration) -> bool {
        tokio::time::timeout(limit, self.exit_code.clone().wait_for(Option::is_some)).await.is_ok()
    }

    pub async fn kill(&self) {
        self.stop.notify_one();
        self.wait(WRITE_TIMEOUT).await;
    }

    pub async fn write(&self, data: &str) -> Result<()> {
        let writing = async { self.input.lock().await.as_mut()?.write_all(data.as_bytes()).await.ok() };
        tokio::time::timeout(WRITE_TIMEOUT, writing)
            .await
            .ok()
            .flatten()
            .ok_or_else(|| wrong_state("it has ended, or does not read its input"))
    }

    /// What it has printed since the last time, masked, and how many bytes more there were in the middle.
    pub fn take_output(&self, secrets: &Secrets) -> (String, usize) {
        let has_ended = self.exit_code().is_some();
        let Unread { bytes, dropped_bytes } = std::mem::take(&mut *self.unread.lock());
        let mut text = self.held_back.borrow_mut();
        text.push_str(&COLOURS.replace_all(&String::from_utf8_lossy(&bytes), ""));
        (secrets.take_masked(&mut text, has_ended), dropped_bytes)
    }
}
