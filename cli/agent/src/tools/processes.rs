//! Starts the agent's shell commands in their sandbox, and collects their output.
//!
//! Each runs under the tether, a helper process that ends the command and all its descendants when the
//! tether's standard input closes or it gets SIGTERM.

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
    process::{Child, ChildStdin, Command},
    sync::{Notify, watch},
};

use super::wrong_state;
use crate::{run_context::RunContext, secrets::Secrets};

const MAX_RUNNING: usize = 16;
/// With this many background commands listed, the oldest that has ended is forgotten.
const MAX_KEPT: usize = 64;
/// When unread output grows too long, this many bytes of its start and of its end are kept.
const END_BYTES: usize = 128 * KIB;
/// How long a command has to accept input, or to end after it is killed.
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);
static COLOURS: LazyLock<Regex> = LazyLock::new(|| pattern(r"\x1b\[[0-9;?]*[A-Za-z]"));
/// The variables in which the worker describes the run. The agent's commands get them too.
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
pub struct CommandSpec<'a> {
    pub command: &'a str,
    pub folder: &'a Path,
    /// A background command is listed for `process_manage`, and can be sent input.
    pub is_background: bool,
    /// What a person has allowed this one command beyond its sandbox.
    pub grants: Grants,
}

/// Output that the model has not been given yet.
#[derive(Default)]
struct Unread {
    bytes: Vec<u8>,
    dropped_bytes: usize,
}

impl Unread {
    /// Once there is much, the middle is dropped.
    fn push(&mut self, bytes: &[u8]) {
        self.bytes.extend(bytes);
        if self.bytes.len() >= 3 * END_BYTES {
            let middle = END_BYTES..self.bytes.len() - END_BYTES;
            self.dropped_bytes += middle.len();
            self.bytes.drain(middle);
        }
    }
}

/// A command that the agent has started, running or ended.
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

/// The background commands, running or ended.
#[derive(Default)]
pub struct Processes(RefCell<Vec<Rc<Process>>>);

pub fn shell() -> Option<PathBuf> {
    ["/bin/bash", "/usr/bin/bash", "/bin/sh"].into_iter().map(PathBuf::from).find(|path| path.is_file())
}

/// Reads the output until its pipe closes, and then publishes the exit code.
async fn collect_output(
    mut child: Child,
    mut output: pipe::Receiver,
    unread: Arc<Mutex<Unread>>,
    stop: Arc<Notify>,
    exit_code: watch::Sender<Option<i32>>,
) {
    let mut buffer = vec![0; 16 * KIB];
    loop {
        tokio::select! {
            () = stop.notified() => terminate(&child),
            count = output.read(&mut buffer) => {
                let Ok(count @ 1..) = count else { break };
                unread.lock().push(&buffer[..count]);
            }
        }
    }
    let code = child.wait().await.ok().and_then(|status| status.code());
    exit_code.send_replace(Some(code.unwrap_or(-1)));
}

fn terminate(child: &Child) {
    if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id as i32)) {
        // This fails only if it has ended already.
        kill_process(pid, Signal::TERM).ok();
    }
}

/// The command line that runs the command in a shell, under the tether.
fn tethered_command(run: &RunContext, session_id: &str, spec: &CommandSpec) -> Result<Command, String> {
    let mut sandbox = run.sandbox.clone();
    sandbox.grants.add(spec.grants.clone());
    let shell = shell().ok_or("there is no shell")?;
    let (program, arguments) = run.setup.tether.split_first().ok_or("the tether's command line is empty")?;
    // The tether's input must stay open, so an outer shell gives a foreground command an empty one.
    let redirection = if spec.is_background { "" } else { " </dev/null" };
    let script = format!("exec \"$0\" -c \"$1\"{redirection}");

    let mut command = Command::new(program);
    command.args(arguments).arg(sandbox.to_argument()?);
    command.arg(&shell).arg("-c").arg(script).arg(&shell).arg(spec.command);
    command.current_dir(spec.folder).env_clear().envs(environment(run, &sandbox));
    command.env("PWD", spec.folder).env("RUNSTEAD_SESSION", session_id);
    command.envs([("TERM", "dumb"), ("NO_COLOR", "1"), ("GIT_TERMINAL_PROMPT", "0")]);
    Ok(command)
}

/// Standard output and standard error share one pipe, on which the tether also says why a sandbox could not
/// be made.
fn spawn(mut command: Command) -> std::io::Result<(Child, pipe::Receiver)> {
    let (reader, writer) = std::io::pipe()?;
    let output = pipe::Receiver::from_owned_fd(reader.into())?;
    let child = command.stdin(Stdio::piped()).stdout(writer.try_clone()?).stderr(writer).spawn()?;
    Ok((child, output))
}

fn environment(run: &RunContext, sandbox: &Sandbox) -> runstead_sandbox::Variables {
    let mut variables = sandbox.passed_variables(&[]);
    let mut own = RUN_VARIABLES.to_vec();
    if sandbox.has_network() {
        own.extend(GATEWAY_VARIABLES);
    }
    run.secrets.add(&variables);
    variables.extend(own.into_iter().filter_map(|name| Some((name.into(), std::env::var_os(name)?))));
    variables
}

impl Processes {
    pub fn start(&self, run: &RunContext, session_id: &str, spec: CommandSpec) -> Result<Rc<Process>> {
        let mut all = self.0.borrow_mut();
        if all.iter().filter(|process| process.exit_code().is_none()).count() >= MAX_RUNNING {
            return Err(wrong_state(format!(
                "{MAX_RUNNING} commands are running, which is the limit; kill one with process_manage"
            )));
        }
        let unstartable = |cause: String| wrong_state(format!("the command cannot be started: {cause}"));
        let command = tethered_command(run, session_id, &spec).map_err(unstartable)?;
        let (mut child, output) = spawn(command).map_err(|cause| unstartable(cause.to_string()))?;
        let (exiting, exit_code) = watch::channel(None);
        let process = Rc::new(Process {
            id: format!("proc_{}", &uuid::Uuid::now_v7().simple().to_string()[24..]),
            command: spec.command.to_owned(),
            is_beyond_sandbox: spec.grants != Grants::default(),
            held_back: RefCell::default(),
            input: child.stdin.take().into(),
            unread: Arc::default(),
            stop: Arc::default(),
            exit_code,
        });
        tokio::spawn(collect_output(child, output, process.unread.clone(), process.stop.clone(), exiting));
        if all.len() >= MAX_KEPT
            && let Some(oldest) = all.iter().position(|old| old.exit_code().is_some())
        {
            all.remove(oldest);
        }
        if spec.is_background {
            all.push(process.clone());
        }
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

    /// Waits for the command to end, for at most `limit`, and returns whether it has.
    pub async fn wait(&self, limit: Duration) -> bool {
        tokio::time::timeout(limit, self.exit_code.clone().wait_for(Option::is_some)).await.is_ok()
    }

    pub async fn kill(&self) {
        self.stop.notify_one();
        self.wait(WRITE_TIMEOUT).await;
    }

    pub async fn write(&self, data: &str) -> Result<()> {
        let writing = async { self.input.lock().await.as_mut()?.write_all(data.as_bytes()).await.ok() };
        match tokio::time::timeout(WRITE_TIMEOUT, writing).await {
            Ok(Some(())) => Ok(()),
            Ok(None) | Err(_) => Err(wrong_state("it has ended, or does not read its input")),
        }
    }

    /// Returns the masked output since the last call, and the number of bytes that were dropped from its
    /// middle.
    pub fn take_output(&self, secrets: &Secrets) -> (String, usize) {
        let has_ended = self.exit_code().is_some();
        let Unread { bytes, dropped_bytes } = std::mem::take(&mut *self.unread.lock());
        let mut text = self.held_back.borrow_mut();
        text.push_str(&COLOURS.replace_all(&String::from_utf8_lossy(&bytes), ""));
        (secrets.take_masked(&mut text, has_ended), dropped_bytes)
    }
}
